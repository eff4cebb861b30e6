"""What an explanation says, as lines of text."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.printer import Printer
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.kernels.inspection import text
from tensorgraph.kernels.inspection.text import counted, printable, tally, where, wrapped
from tensorgraph.passes.boundary import Host, is_array
from tensorgraph.passes.memory import byte_count
from tensorgraph.passes.order import assigned_by
from tensorgraph.passes.pipeline import Optimised


class Entry(NamedTuple):
    """Some lines that are shown or left out together, and what to count them as if they are left out."""

    lines: list[str]
    name: str = ""


class Section(NamedTuple):
    title: str
    entries: Sequence[Entry]
    room: int  # For lines, in the short text.

    def lines(self, room: float) -> list[str]:
        lines: list[str] = []
        for k, entry in enumerate(self.entries):
            if len(lines) >= room and len(rest := self.entries[k:]) > 3:
                names = [entry.name for entry in rest if entry.name]
                left_out = f"{len(names):,} more: {tally(names)}" if names else f"{len(rest):,} more"
                return lines + wrapped(f"... and {left_out}", "  ")
            lines += entry.lines if entry.name or room == math.inf else map(text.shortened, entry.lines)
        return lines


def listed(lines: Iterable[str]) -> list[Entry]:
    return [Entry([printable(f"  {line}")]) for line in lines]


class Facts:
    """About one program. Values keep their numbers from one section to the next."""

    def __init__(self, traced: Graph, program: Optimised, on_gpu: bool) -> None:
        self.fused, self.plan, self.on_gpu = program.fused, program.plan, on_gpu
        self.graphs = {"traced": traced, "optimised": program.graph, "kernels": program.fused}
        self.printers = {"traced": Printer(), "optimised": Printer(), "kernels": Printer(self._remark)}
        self.numbers = text.kernel_numbers(self.fused)
        self.hosted = [node for node in self.fused.walk() if isinstance(node.primitive, Host)]

    def summary(self) -> str:
        kernels = f"{counted(len(self.numbers), 'kernel')} for the {'GPU' if self.on_gpu else 'CPU'}"
        calls = f" and {counted(len(self.hosted), 'call')} into Python" if self.hosted else ""
        return f"{counted(_size(self.graphs['traced']), 'traced node')} became {kernels}{calls}."

    def sections(self) -> list[Section]:
        """Programs read the last four, so their titles, their order and the form of their lines stay."""
        calls = [Entry([printable(f"  {n.primitive.primitive} at {n.source}")], text.ops_of(n)) for n in self.hosted]
        return [
            Section("Traced graph:", self._listing("traced"), 24),
            Section("Passes:", [Entry(list(self._passes()))], 1),
            Section("Optimised graph:", self._listing("optimised"), 24),
            Section(f"Kernels: {len(self.numbers)}", self._listing("kernels"), 130),
            Section(f"Arena: {self.plan.arena_bytes:,} bytes", [Entry([line]) for line in self._memory()], 10),
            Section("On the host:" if calls else "On the host: nothing", calls, 40),
        ]

    def notes(self, node: Node) -> list[str]:
        """The lines of the user's code, what the passes have noted, and what runs at the same time."""
        sources = text.lines_of(node) if node in self.numbers or isinstance(node.primitive, Host) else []
        lines = [f"{where(source)}  {text.code_at(source)}".rstrip() for source in sources]
        for noted in (*text.origins(node), node):
            lines += ["".join(map(self._called, parts)) for parts in getattr(noted, "notes", ())]
        if group := self.plan.together.get(node):
            spans = [(self.numbers[lane[0]], self.numbers[lane[-1]]) for lane in group.lanes if node not in lane]
            others = [f"kernel {first}" if first == last else f"kernels {first} to {last}" for first, last in spans]
            lines.append(f"runs at the same time as {', '.join(others)}")
        return list(dict.fromkeys(lines))

    def _called(self, part: str | Node) -> str:
        if isinstance(part, str):
            return part
        if part in self.numbers:
            return f"kernel {self.numbers[part]}"
        return f"{text.ops_of(part)} at {where(part.source)}"

    def _listing(self, graph: str) -> list[Entry]:
        entries = []
        for line, node in self.printers[graph].lines(self.graphs[graph]):
            indent = " " * (len(line) - len(line.lstrip(" ")) + 4)
            notes = [indent + note for note in self.notes(node)] if node and graph == "kernels" else []
            name = str(node.primitive) if node in self.numbers else node.type if node else ""
            entries.append(Entry(list(map(printable, [line, *notes])), name))
        return entries

    def _remark(self, node: Node) -> str:
        stages = getattr(getattr(node.primitive, "work", None), "stages", ())
        sizes = [[var.extent if isinstance(var.extent, int) else "?" for var in stage.vars] for stage in stages]
        loops = " ".join("x".join(map(str, shape)) or "1" for shape in sizes)
        return ", ".join(filter(None, [loops, self._called(node) if node in self.numbers else ""]))

    def _passes(self) -> Iterator[str]:
        changes, plan = self.graphs["optimised"].changes, self.plan
        last, removed = _size(self.graphs["optimised"]), sum(step == "prune" for step, _, _ in changes)
        sizes = [_size(self.graphs["traced"]), last + removed, last, last]
        for name, before, after in zip(["specialise", "prune", "hoist"], sizes, sizes[1:]):
            verbs = dict.fromkeys(verb for step, verb, _ in changes if step == name)
            outcome = f"{before:,} -> {counted(after, 'node')}" if verbs or before != after else "no change"
            yield f"  {name:<12}{outcome}"
            for verb in verbs:
                yield from wrapped(f"{verb}: {tally(op for _, done, op in changes if done == verb)}", " " * 14)
        fused = {origin for node in self.numbers for origin in text.origins(node)}
        yield f"  fuse        {counted(len(fused), 'node')} -> {counted(len(self.numbers), 'kernel')}"
        together = (
            f"{len(plan.together):,} kernels run side by side, in {counted(len({*plan.together.values()}), 'step')}"
        )
        yield f"  order       {together if plan.together else 'one kernel at a time'}"
        if plan.arena and not self.on_gpu:
            values = f"{counted(len(plan.arena), 'value')} of {sum(map(byte_count, plan.arena)):,} bytes in all"
            yield f"  memory      {values} -> an arena of {plan.arena_bytes:,}"

    def _memory(self) -> Iterator[str]:
        """A row for each result of a kernel, the largest first."""
        if self.on_gpu:
            yield "  That is the plan for a CPU. A GPU takes each buffer from a pool, until its last use."
            return
        plan, nodes = self.plan, list(self.fused.walk())
        if assigned := {x for node in nodes for x in assigned_by(node)}:
            yield f"  Updated in place: {counted(len(assigned), 'variable')}"
        ends = {x: self._called(node) for node in nodes for x in node.args if isinstance(x, Value)}
        for region in (self.fused, *(region for node in nodes for region in node.primitive.regions)):
            ends |= {y: "returned" for y in region.outputs if y.graph is region}
        made = {y: self._called(node) for node in self.numbers for y in node.outputs}
        sizes = {y: byte_count(y) if is_array(y.spec) and is_static(y.dims) else math.inf for y in made}
        rows = [["value", "bytes", "lives in", "made by", "last read by"]]
        for y in sorted(made, key=lambda y: -sizes[y]):
            home = "a counted block" if y in plan.blocks else "the caller's memory" if y in plan.direct else "the stack"
            home = f"arena + {plan.arena[y]:,}" if y in plan.arena else home
            size = "?" if sizes[y] == math.inf else f"{sizes[y]:,}"
            rows.append([self.printers["kernels"].declare(y), size, home, made[y], ends.get(y, "")])
        yield from text.columns(rows, "<><<<") if made else ()


def programs(by_types: dict[Any, Any], current: Any, names: Sequence[str]) -> Section:
    """One trace has several programs if its sizes vary, or if the same variable is passed twice."""

    def typed(name: str, spec: Spec | int) -> str:
        if isinstance(spec, int):
            return f"`{name}` the same as `{names[spec]}`"
        return f"`{name}`: {spec._replace(dims=tuple(size if size >= 0 else f'n{-size}' for size in spec.dims))}"

    varied = [k for k in range(len(names)) if len({types[k] for types in by_types}) > 1]
    lines = [
        f"{number}{' (this one)' * (program is current)}: for {', '.join(typed(names[k], types[k]) for k in varied)}"
        for number, (types, program) in enumerate(by_types.items(), 1)
    ]
    return Section("Programs of this trace, the latest first:", listed(lines[::-1] if varied else ()), 4)


def _size(graph: Graph) -> int:
    return sum(1 for _ in graph.walk())
