"""What became of a function, from its trace to its machine code."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.context import state
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.printer import Printer
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import loader
from tensorgraph.kernels.compiled import Compiled
from tensorgraph.kernels.cpu import target
from tensorgraph.kernels.cpu.program import Emitter, emit_program
from tensorgraph.kernels.inspection import diagram, layout, text
from tensorgraph.kernels.inspection.text import counted, printable, tally, where, wrapped
from tensorgraph.passes.boundary import Host, is_array
from tensorgraph.passes.memory import byte_count
from tensorgraph.passes.order import assigned_by

WIDEST = 200  # Characters of a line that lists the arguments or the results of a graph, unless it is shown in full.
MOST_IN_HTML = 2000  # Lines of a section.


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
                return lines + wrapped(
                    f"... and {len(names) or len(rest):,} more{': ' * any(names)}{tally(names)}", "  "
                )
            lines += [
                text.shortened(line, WIDEST) if room < math.inf and not entry.name else line for line in entry.lines
            ]
        return lines


class Explanation:
    """How a function was compiled for some arguments. It shows as text, and in a notebook as HTML."""

    def __init__(
        self, title: str, traces: Sequence[str], compiled: Compiled, args: Sequence[Tensor], names: Sequence[str]
    ) -> None:
        self._title, self._names, self._on_gpu = title, names, state.device is not None
        self._program, _ = compiled.program(args)
        optimised, self._fused, self._plan = self._program.optimised
        self._graphs = {"traced": compiled.graph, "optimised": optimised, "kernels": self._fused}
        self._numbers = text.kernel_numbers(self._fused)
        self._printers = {"traced": Printer(), "optimised": Printer(), "kernels": Printer(self._remark)}
        on_host = [node for node in self._fused.walk() if isinstance(node.primitive, Host)]
        self._summary = (
            f"{counted(_size(compiled.graph), 'traced node')} became {counted(len(self._numbers), 'kernel')} for the "
            f"{'GPU' if self._on_gpu else 'CPU'}"
            + f" and {counted(len(on_host), 'call')} into Python" * any(on_host)
            + "."
        )
        callbacks = [Entry([printable(f"  {n.primitive.primitive} at {n.source}")], text.ops_of(n)) for n in on_host]
        self._sections = [
            *[Section("Traces, the latest first:", _plain(traces[::-1]), 8)] * bool(traces),
            *_programs(compiled, self._program, names),
            Section("Traced graph:", self._listing("traced"), 24),
            Section("Passes:", [Entry(list(self._passes()))], 1),
            Section("Optimised graph:", self._listing("optimised"), 24),
            Section(f"Kernels: {len(self._numbers)}", self._listing("kernels"), 120),
            Section(f"Arena: {self._plan.arena_bytes:,} bytes", [Entry([line]) for line in self._memory()], 10),
            Section("On the host:" + " nothing" * (not on_host), callbacks, 40),
        ]

    def text(self, full: bool = False) -> str:
        """What `explain` prints. Long lists end in a count of what is left out, unless `full` is true."""
        parts = [[s.title, *s.lines(math.inf if full else s.room)] for s in self._sections]
        return "\n\n".join(map("\n".join, [[text.shortened(printable(self._title), WIDEST), self._summary], *parts]))

    def html(self) -> str:
        """A fragment of HTML with the picture of the kernels. It needs no scripts and no other files."""
        body = [text.folded("Picture of the kernels", self.svg(), True)]
        for section in self._sections:
            lines = map(_dimmed, section.lines(MOST_IN_HTML))
            style = f"{text.MONOSPACE};font-size:12px;margin:0;white-space:pre;background:none;color:inherit"
            listing = f'<pre style="{style}">' + "\n".join(lines) + "</pre>"
            body.append(text.folded(section.title.rstrip(":"), listing, False))
        return text.framed(text.shortened(self._title, WIDEST), self._summary, "".join(body))

    def svg(self, graph: str = "kernels") -> str:
        """A picture of the "traced" graph, the "optimised" one or the "kernels". A large graph is cut short."""
        return layout.svg(self._boxes(graph, diagram.MOST_BOXES), self._title)

    def dot(self, graph: str = "kernels") -> str:
        """The whole of one of those graphs in Graphviz's language."""
        return diagram.dot(self._boxes(graph, math.inf), self._title)

    def code(self) -> str:
        """The generated code, as LLVM's assembly language. Comments in `main` mark where each kernel is started."""
        if self._on_gpu:
            raise UnimplementedError(None, None, 'Only code for the CPU is shown. Explain under tf.device("/CPU:0").')
        with loader.lock:
            return emit_program(self._fused, self._plan, target.host(), _Annotator)[0]

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def _boxes(self, graph: str, most: float) -> list[diagram.Box]:
        if graph not in self._graphs:
            raise ValueError(f"The graph is one of {', '.join(map(repr, self._graphs))}, not {graph!r}.")
        names = dict(zip(self._graphs[graph].inputs, self._names))
        return diagram.Diagram(self._printers[graph], names, self._numbers, self._notes, most).of(self._graphs[graph])

    def _listing(self, graph: str) -> list[Entry]:
        entries = []
        for line, node in self._printers[graph].lines(self._graphs[graph]):
            indent = " " * (len(line) - len(line.lstrip(" ")) + 4)
            notes = [indent + printable(note) for note in (self._notes(node) if node and graph == "kernels" else ())]
            name = str(node.primitive) if node in self._numbers else node.type if node else ""
            entries.append(Entry([printable(line), *notes], name))
        return entries

    def _remark(self, node: Node) -> str:
        stages = getattr(getattr(node.primitive, "work", None), "stages", ())
        sizes = [[var.extent if isinstance(var.extent, int) else "?" for var in stage.vars] for stage in stages]
        loops = " ".join("x".join(map(str, shape)) or "1" for shape in sizes)
        return ", ".join(filter(None, [loops, self._called(node) if node in self._numbers else ""]))

    def _called(self, part: str | Node) -> str:
        if isinstance(part, str):
            return part
        return (
            f"kernel {self._numbers[part]}" if part in self._numbers else f"{text.ops_of(part)} at {where(part.source)}"
        )

    def _notes(self, node: Node) -> list[str]:
        """The lines of the user's code, what the passes have noted, and what runs at the same time."""
        shown = node in self._numbers or isinstance(node.primitive, Host)
        lines = [f"{where(source)}  {text.code_at(source)}".rstrip() for source in text.lines_of(node) if shown]
        for noted in dict.fromkeys([*text.origins(node), node]):
            lines += ["".join(map(self._called, parts)) for parts in getattr(noted, "notes", ())]
        if group := self._plan.together.get(node):
            others = [self._span(lane) for lane in group.lanes if node not in lane]
            lines.append(f"runs at the same time as {', '.join(others)}")
        return list(dict.fromkeys(lines))

    def _span(self, lane: Sequence[Node]) -> str:
        first, last = self._numbers[lane[0]], self._numbers[lane[-1]]
        return f"kernel {first}" if first == last else f"kernels {first} to {last}"

    def _passes(self) -> Iterator[str]:
        optimised, changes = self._graphs["optimised"], self._graphs["optimised"].changes
        count, removed = _size(optimised), sum(step == "prune" for step, _, _ in changes)
        sizes = {"specialise": (_size(self._graphs["traced"]), count + removed), "prune": (count + removed, count)}
        for name in ("specialise", "prune", "hoist"):
            before, after = sizes.get(name, (count, count))
            verbs = dict.fromkeys(verb for step, verb, _ in changes if step == name)
            yield f"  {name:<12}" + (
                f"{before:,} -> {counted(after, 'node')}" if verbs or before != after else "no change"
            )
            for verb in verbs:
                yield from wrapped(f"{verb}: {tally(op for _, done, op in changes if done == verb)}", " " * 14)
        fused = {origin for node in self._numbers for origin in text.origins(node)}
        yield f"  fuse        {counted(len(fused), 'node')} -> {counted(len(self._numbers), 'kernel')}"
        groups = counted(len(set(self._plan.together.values())), "group")
        together = f"{counted(len(self._plan.together), 'kernel')} in {groups} run beside others"
        yield f"  order       {together if self._plan.together else 'one kernel at a time'}"
        if self._plan.arena and not self._on_gpu:
            values = f"{counted(len(self._plan.arena), 'value')} of {sum(map(byte_count, self._plan.arena)):,} bytes"
            yield f"  memory      {values} -> an arena of {self._plan.arena_bytes:,}"

    def _memory(self) -> list[str]:
        """A row for each result of a kernel, the largest first."""
        if self._on_gpu:
            return [
                "  That is the plan for a CPU. A GPU takes each buffer from a pool, and returns it after its last use."
            ]
        plan, printer = self._plan, self._printers["kernels"]
        last = {x: node for node in self._fused.walk() for x in node.args if isinstance(x, Value)}
        returned = set(self._fused.outputs).union(*(r.outputs for n in self._fused.walk() for r in n.primitive.regions))

        def row(x: Value, node: Node) -> list[str]:
            home = "a counted block" if x in plan.blocks else "the caller's memory" if x in plan.direct else "the stack"
            end = "returned" if x in returned else self._called(last[x]) if x in last else ""
            size = f"{byte_count(x):,}" if _is_fixed(x) else "?"
            return [
                printer.declare(x),
                size,
                f"arena + {plan.arena[x]:,}" if x in plan.arena else home,
                self._called(node),
                end,
            ]

        made = [(x, node) for node in self._numbers for x in node.outputs]
        made.sort(key=lambda pair: -byte_count(pair[0]) if _is_fixed(pair[0]) else -math.inf)
        rows = [["value", "bytes", "lives in", "made by", "last read by"], *(row(*pair) for pair in made)]
        assigned = {x for node in self._numbers for x in assigned_by(node)}
        return [f"  Updated in place: {counted(len(assigned), 'variable')}"] * bool(assigned) + text.columns(
            rows, "<><<<"
        ) * bool(made)


class _Annotator(Emitter):
    def __init__(self, graph: Graph, *rest: Any) -> None:
        super().__init__(graph, *rest)
        self.numbers = text.kernel_numbers(graph)

    def kernel(self, node: Node, dying: list[Value]) -> None:
        self.code.line(f"; kernel {self.numbers[node]}")
        super().kernel(node, dying)


def _programs(compiled: Compiled, current: Any, names: Sequence[str]) -> list[Section]:
    """One trace has several programs if its sizes vary, or if the same variable is passed twice."""
    programs, lines = compiled.programs(), []
    varied = [k for k in range(len(names)) if len({types[k] for types in programs}) > 1]
    for number, (types, program) in enumerate(programs.items(), 1):
        lines.append(
            f"{number}{' (this one)' * (program is current)}: for "
            + ", ".join(f"`{names[k]}` as {_type(types[k], names)}" for k in varied)
        )
    return [Section(f"Programs of this trace: {len(programs)}", _plain(lines[::-1]), 4)] if varied else []


def _type(spec: Spec | int, names: Sequence[str]) -> str:
    if isinstance(spec, int):
        return f"`{names[spec]}` again"
    return str(spec._replace(dims=tuple(size if size >= 0 else f"n{-size}" for size in spec.dims)))


def _plain(lines: Sequence[str]) -> list[Entry]:
    return [Entry([printable(f"  {line}")]) for line in lines]


def _size(graph: Graph) -> int:
    return sum(1 for _ in graph.walk())


def _is_fixed(value: Value) -> bool:
    return is_array(value.spec) and is_static(value.dims)


def _dimmed(line: str) -> str:
    code, mark, remark = map(text.escaped, line.partition("  # "))
    return code + f'<span style="opacity:.6">{mark}{remark}</span>' * bool(mark)
