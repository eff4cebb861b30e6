"""Turns definitions of buffers into steps, and steps into the nodes of a fused graph."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec, is_static
from tensorgraph.loops.arrays import Array, Buffer, Part, Routine, Writes
from tensorgraph.loops.expr import Idx, walk
from tensorgraph.loops.nest import Nest, Stage
from tensorgraph.passes.boundary import is_array
from tensorgraph.passes.schedule import Schedule, Step


@dataclass(frozen=True, eq=False)
class Kernel(Primitive):
    """`buffers` stand for the node's arguments and then its results. It may write arguments that are variables."""

    work: Nest | Routine
    buffers: Sequence[Buffer]
    origins: Sequence[Node]
    reuses: bool = False  # The first argument is what the result starts as.
    multiple = True

    def stored(self) -> set[Buffer]:
        stages = self.work.stages if isinstance(self.work, Nest) else ()
        return {store.buffer for stage in stages for store in stage.stores}

    def __str__(self) -> str:
        return "Kernel{" + " ".join(dict.fromkeys(node.type for node in self.origins)) + "}"


class Steps:
    """Builds one region of the fused graph. There a value is only a name for a buffer, which has the real shape."""

    def __init__(self, name: str, outer: "Steps | None") -> None:
        self.graph, self._schedule = Graph(name), Schedule()
        self.top: Graph = outer.top if outer else self.graph
        self.values: dict[Buffer, Value] = outer.values if outer else {}  # Of the buffers that exist.
        self._buffers: dict[Value, Buffer] = outer._buffers if outer else {}
        self._readers: dict[Buffer, set[Step | None]] = outer._readers if outer else defaultdict(set)
        self._numbers: Any = outer._numbers if outer else itertools.count(1)
        self.why_stored: dict[Buffer, str] = {}

    def declare(self, buffer: Buffer, spec: Spec) -> Value:
        buffer.order = next(self._numbers)
        self.values[buffer] = value = Value(spec.forgetting(lambda size: True), self.graph)
        self._buffers[value] = buffer
        return value

    def variables(self) -> list[Buffer]:
        return [self._buffers[value] for value in self.top.inputs if value.spec.is_variable]

    def is_portable(self, buffer: Buffer) -> bool:
        """Whether a buffer can be passed on without its sizes. All but the program's own arguments know them."""
        value = self.values[buffer]
        return not is_array(value.spec) or is_static(value.dims) or value not in set(self.top.inputs)

    def define(self, buffer: Buffer, origins: Sequence[Node]) -> None:
        """Adds the steps that fill a buffer, unless it exists."""
        if buffer in self.values:
            return
        how = buffer.definition
        self.declare(buffer, Spec(buffer.dtype, tuple(n if isinstance(n, int) else UNKNOWN for n in buffer.shape)))
        if isinstance(how, Array):
            self.place(filling(buffer, how), origins, ordered=any(node.guarded for node in origins))
        elif isinstance(how, Writes):
            stages, base = [Stage.of(buffer, part) for part in how.parts], how.base
            if base is None and len(stages) == 1 and set(_loaded(buffer.shape)) <= set(loaded_by(stages)):
                return self.place(stages[0], origins, ordered=any(node.guarded for node in origins))
            if base is not None and not self._may_take(base, stages, origins):
                stages, base = [filling(buffer, base), *stages], None
            self.write(buffer, stages, base, origins)
        elif isinstance(how, Routine):
            sizes = [*how.numbers, *(size for made in (buffer, *how.scratch) for size in made.shape)]
            reads = self._defined([*how.scratch, *how.inputs, *_loaded(sizes)], origins)
            self._note(self._schedule.append(how, reads, [buffer, *how.scratch]), reads, origins)

    def _may_take(self, base: Array, stages: Sequence[Stage], origins: Sequence[Node]) -> bool:
        """Whether the stages can write over the memory of `base`. A variable's stays with the variable."""
        if not isinstance(base, Buffer) or base in loaded_by(stages):
            return False
        self.define(base, origins)
        return not self.values[base].spec.is_variable and self.is_portable(base)

    def place(self, stage: Stage, origins: Sequence[Node], ordered: bool) -> None:
        """Adds a stage that fills a whole buffer, to an earlier kernel if it can."""
        reads = self._defined(loaded_by([stage]), origins)
        self._note(self._schedule.place(stage, ordered), reads, origins)

    def write(self, buffer: Buffer, stages: list[Stage], base: Any, origins: Sequence[Node]) -> None:
        """Adds a kernel of its own for stages that write parts of a buffer, which starts as `base`."""
        reads = self._defined([*loaded_by(stages), *_loaded(buffer.shape), *filter(None, [base])], origins)
        step = self._schedule.append(Nest(stages), reads, [buffer])
        step.reuses = base
        self._note(step, reads, origins)

    def keep(self, node: Node, changed: Iterable[Buffer], has_effect: bool, early: bool) -> None:
        """Adds a node that is not a kernel, and may change some variables. One that costs nothing may go `early`."""
        reads = [self._buffers[value] for value in node.uses()]
        writes = [*map(self._buffers.__getitem__, node.outputs), *changed]
        self._note(self._schedule.append(node, reads, writes, has_effect, early), reads, [])

    def _defined(self, buffers: list[Buffer], origins: Sequence[Node]) -> list[Buffer]:
        for buffer in buffers:
            self.define(buffer, origins)
        return buffers

    def _note(self, step: Step, reads: Iterable[Buffer], origins: Sequence[Node]) -> None:
        step.origins += origins
        for buffer in reads:
            self._readers[buffer].add(step)

    def finish(self, results: Sequence[Buffer]) -> Graph:
        for buffer in results:
            self._readers[buffer].add(None)
        self.graph.outputs = [self.values[buffer] for buffer in results]
        nodes: dict[Step, Node] = {}
        for step in self._schedule.steps():
            nodes[step] = node = step.work if isinstance(step.work, Node) else self._kernel(step)
            self.graph.nodes.append(node)
            for output in node.outputs:
                output.node = node
            if node is not step.work:
                self._note_refusals(step, nodes)
        return self.graph

    def _note_refusals(self, step: Step, nodes: dict[Step, Node]) -> None:
        for other, why in step.apart.items():
            if not isinstance(other.work, Node):
                stored = [f"{self.why_stored[b]}; " for b in other.writes if b in step.reads and b in self.why_stored]
                later = ["this one must also wait for ", nodes[why]] if isinstance(why, Step) else [why]
                reason = ["its reader needs later values too, and joined those"] if why is step else later
                nodes[step].note("not fused with ", nodes[other], ": ", *stored[:1], *reason)

    def _kernel(self, step: Step) -> Node:
        made = [buffer for buffer in step.writes if not self.values[buffer].spec.is_variable]
        private = [buffer for buffer in made if step.open and self._readers[buffer] <= {step}]
        for buffer in private:
            later = [stage for stage in step.work.stages if all(store.buffer is not buffer for store in stage.stores)]
            (step.work.rows.append if buffer in loaded_by(later) else step.work.unstored.add)(buffer)
        used = dict.fromkeys(filter(None, [step.reuses, *step.reads, *step.writes]))
        args, results = [b for b in used if b not in made], [b for b in made if b not in private]
        kernel = Kernel(step.work, args + results, list(dict.fromkeys(step.origins)), step.reuses is not None)
        source = next((node.source for node in reversed(step.origins) if node.source), None)
        return Node(kernel, [self.values[b] for b in args], [self.values[b] for b in results], source)


def filling(buffer: Buffer, array: Array) -> Stage:
    return Stage.of(buffer, Part(buffer.shape, lambda index: [(index, array[index])]))


def loaded_by(stages: Iterable[Stage]) -> list[Buffer]:
    return [load.args[0] for stage in stages for load in stage.loads()]


def _loaded(indices: Sequence[Idx]) -> list[Buffer]:
    return [expr.args[0] for expr in walk(indices) if expr.op == "load"]
