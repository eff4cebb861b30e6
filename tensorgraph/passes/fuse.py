"""Lowers a specialised graph to kernels, and returns a graph of those and of the nodes that are left.

A value is computed where it is read, as part of the reader's expression, if it is a view or if each of its
elements is read once. Any other gets a stage, which `schedule` may join to an earlier kernel. A value that only
its own kernel reads then needs no memory.

Reading a variable copies nothing: the value is the variable's own memory. Before anything may write that
memory, each value that still depends on it is computed.
"""

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec, Sym, is_static
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Part, Routine, Writes
from tensorgraph.loops.expr import Expr, Idx, as_index, walk
from tensorgraph.loops.nest import Nest, Stage
from tensorgraph.passes.boundary import Host, is_array, is_native_variable
from tensorgraph.passes.schedule import Schedule, Step
from tensorgraph.passes.split import split_reduction
from tensorgraph.primitives import variables, views
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.elementwise import Pointwise
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.reductions import Reduce

MANY = 2
DEEPEST = 24  # Nodes in a row that may be inlined into one another.
_READ_ONCE = (Reduce, views.Unbroadcast, views.Concat, views.Update, views.Pad, variables.AssignVariable)


@dataclass(frozen=True, eq=False)
class Kernel(Primitive):
    """`buffers` stand for the node's arguments and then its results. It may write arguments that are variables."""

    work: Nest | Routine
    buffers: Sequence[Buffer]
    origins: Sequence[Node]
    reuses: bool = False  # The first argument is what the result starts as.
    multiple = True

    def __str__(self) -> str:
        return "Kernel{" + " ".join(dict.fromkeys(node.type for node in self.origins)) + "}"


@dataclass
class Lazy:
    """How to compute a value, and what that drags along."""

    array: Array
    origins: list[Node] = field(default_factory=list)
    variables: frozenset[Buffer] = frozenset()  # Those whose memory it reads.
    depth: int = 0


def fuse(graph: Graph) -> Graph:
    return Fuser(graph, None).run()


class Fuser:
    """Lowers one region."""

    def __init__(self, graph: Graph, outer: "Fuser | None") -> None:
        self.old, self.new, self.outer = graph, Graph(graph.name), outer
        self.lazy: ChainMap[Value, Lazy] = outer.lazy.new_child() if outer else ChainMap()
        self.values: dict[Buffer, Value] = outer.values if outer else {}  # Of the buffers that exist.
        self.readers: dict[Buffer, set[Any]] = outer.readers if outer else defaultdict(set)
        self.arguments: dict[Value, Any] = outer.arguments if outer else {}  # Of the whole program.
        self.numbers: Any = outer.numbers if outer else itertools.count(1)
        self.schedule = Schedule()
        self.reads, self.last_use = _count_reads(graph)
        self.aliases: list[Value] = []  # The values that read the memory of variables.

    def run(self) -> Graph:
        for value in sorted(self.old.inputs, key=lambda value: value.dims != ()):  # Sizes first.
            self.declare(value)
        self.new.inputs = [self.values[self.buffer(value)] for value in self.old.inputs]
        if self.outer is None:
            self.arguments.update(zip(self.new.inputs, [self.lazy[value].array for value in self.old.inputs]))
        for position, node in enumerate(self.old.nodes):
            self.lower(node, position)
        results = [
            self.buffer(value, as_is=self.outer is None and value.node is None) for value in self.old.outputs
        ]
        for buffer in results:
            self.readers[buffer].add(None)
        self.new.outputs = [self.values[buffer] for buffer in results]
        self.new.nodes = [self.finish(step) for step in self.schedule.steps()]
        return self.new

    def declare(self, value: Value) -> Buffer:
        """A buffer for a value that no kernel makes."""
        spec = value.spec.element if is_native_variable(value.spec) else value.spec
        buffer = Buffer(spec.dtype, (), order=next(self.numbers))
        self.values[buffer] = Value(value.spec.forgetting(lambda size: True), self.new)
        self.lazy[value] = Lazy(buffer)
        if is_array(spec):
            buffer.shape = self.shape(spec)
        return buffer

    def shape(self, spec: Spec) -> tuple[Idx, ...]:
        return tuple(self.size(size.value) if isinstance(size, Sym) else size for size in spec.dims)

    def size(self, value: Value) -> Idx:
        if value not in self.lazy:  # It is measured right after the tensor that has it.
            self.declare(value)
        return as_index(Expr("size", int64, self.buffer(value)[()]))

    def buffer(self, value: Value, as_is: bool = False) -> Buffer:
        """A value in memory of its own. That of an argument will do, if its shape is fixed or `as_is`."""
        lazy = self.lazy[value]
        array = lazy.array
        if array in self.values and (lazy.variables or not (as_is or self.describes_itself(array))):
            array = Array(array.dtype, array.shape, array.__getitem__)
        buffer = array.stored()
        self.define(buffer, lazy.origins)
        self.lazy[value] = Lazy(buffer)
        return buffer

    def describes_itself(self, buffer: Any) -> bool:
        """Whether a buffer can be passed on without its sizes. All but the program's own arguments know them."""
        value = self.values[buffer]
        return value not in self.arguments or not is_array(value.spec) or is_static(value.dims)

    def lower(self, node: Node, position: int) -> None:
        primitive = node.primitive
        if primitive == variables.read:
            memory: Any = self.lazy[node.args[0]].array
            self.lazy[node.outputs[0]] = Lazy(memory, [node], frozenset([memory]))
            self.aliases.append(node.outputs[0])
        elif primitive == variables.assign:
            self.assign(node, position)
        elif isinstance(primitive, Constant) and _is_uniform(primitive.array):
            element = scalar.const(primitive.array.flat[0], primitive.dtype)
            self.lazy[node.outputs[0]] = Lazy(
                Array(primitive.dtype, primitive.array.shape, lambda index: element)
            )
        elif primitive.lower is None:
            self.keep(node, position)
        else:
            self.compute(node, position)

    def compute(self, node: Node, position: int) -> None:
        [result], primitive = node.outputs, node.primitive
        operands = [self.lazy[x] for x in node.args[: primitive.operands]]
        sizes = [n if type(n) is int else as_index(self.buffer(n)[()]) for n in node.args[len(operands) :]]
        array = primitive.lower(self.shape(result.spec), *[x.array for x in operands], *sizes)
        if array is None:
            node.primitive = Host(primitive, [result.spec])
            return self.keep(node, position)
        origins = [*dict.fromkeys(origin for x in operands for origin in x.origins), node]
        read = frozenset().union(*[x.variables for x in operands])
        depth = 1 + max([x.depth for x in operands], default=0)
        if isinstance(array, Buffer):
            inline = self.reads[result] == 1 and self.next_is_assignment(result, position)
        elif array[scalar.loop_vars("i", array.shape)[1]].reduces:
            array, inline = split_reduction(array), False
        else:
            inline = depth < DEEPEST and (primitive.view or self.reads[result] < MANY)
        self.lazy[result] = Lazy(array, origins, read, depth)
        if not inline:
            self.buffer(result)
        elif read:
            self.aliases.append(result)

    def next_is_assignment(self, value: Value, position: int) -> bool:
        following = self.old.nodes[position + 1 : position + 2]
        return any(node.primitive == variables.assign and node.args[1] is value for node in following)

    def assign(self, node: Node, position: int) -> None:
        memory: Any = self.lazy[node.args[0]].array
        self.settle({memory}, position + 1)
        lazy = self.lazy[node.args[1]]
        pending = getattr(lazy.array, "definition", None) if lazy.array not in self.values else None
        if isinstance(pending, Writes) and pending.base is memory:
            stages = [Stage.of(memory, part) for part in pending.parts]
            plain = [Stage.of(memory, Part(part.domain, part.writes)) for part in pending.parts]
            if not any(load.args[0] is memory for stage in plain for load in stage.loads()):
                return self.write(memory, stages, None, [*lazy.origins, node])  # Only the parts are touched.
        stage = _filling(memory, lazy.array)
        targets = {store.target for store in stage.stores}
        if pending or any(load.args[0] is memory and load not in targets for load in stage.loads()):
            stage, lazy = _filling(memory, self.buffer(node.args[1])), self.lazy[node.args[1]]
        self.place(stage, [*lazy.origins, node], ordered=True)

    def settle(self, memories: set[Buffer] | None, position: int) -> None:
        """Computes the values that are used from `position` on and read these variables, or any."""
        remaining = []
        for value in self.aliases:
            read = self.lazy[value].variables
            if (
                read
                and (memories is None or not read.isdisjoint(memories))
                and self.last_use[value] >= position
            ):
                self.buffer(value)
            elif read and self.last_use[value] >= position:
                remaining.append(value)
        self.aliases = remaining

    def keep(self, node: Node, position: int) -> None:
        """Passes on a node that is not a kernel."""
        primitive = node.primitive
        inside = [node, *(inner for region in primitive.regions for inner in region.walk())]
        leaves = [inner for inner in inside if not inner.primitive.regions]
        if primitive.effect & Effect.WORLD:
            touched = [buffer for value, buffer in self.arguments.items() if value.spec.is_variable]
        else:
            handles = [x for inner in leaves if inner.primitive.effect & Effect.WRITE for x in inner.args]
            touched = [self.lazy[x].array for x in handles if isinstance(x, Value) and x.spec.is_variable]
        changed: Any = dict.fromkeys(touched)
        if changed:
            self.settle(set(changed), position)
        args = [x if type(x) is int else self.buffer(x) for x in node.args]
        reads = [x for x in args if isinstance(x, Buffer)]
        regions = [Fuser(region, self).run() for region in primitive.regions]
        if regions:
            primitive = If(*regions) if isinstance(primitive, If) else While(*regions)
            free = {value for region in regions for value in region.free_values()}
            reads += [buffer for buffer, value in self.values.items() if value in free]
        results = [self.buffer(y) if y in self.lazy else self.declare(y) for y in node.outputs]
        kept = Node(
            primitive, [self.values.get(x, x) for x in args], [self.values[y] for y in results], node.source
        )
        barrier = bool(node.primitive.effect)
        self.note(self.schedule.append(kept, reads, [*results, *changed], barrier), reads, [])

    def define(self, buffer: Buffer, origins: list[Node]) -> None:
        """Adds the steps that fill a buffer, unless it exists."""
        if buffer in self.values:
            return
        how, buffer.order = buffer.definition, next(self.numbers)
        sizes = tuple(size if isinstance(size, int) else UNKNOWN for size in buffer.shape)
        self.values[buffer] = Value(Spec(buffer.dtype, sizes), self.new)
        if isinstance(how, Array):
            self.place(_filling(buffer, how), origins, ordered=any(node.guarded for node in origins))
        elif isinstance(how, Writes):
            stages = [Stage.of(buffer, part) for part in how.parts]
            base = how.base
            shared = any(load.args[0] is base for stage in stages for load in stage.loads())
            if base is None or (isinstance(base, Buffer) and not shared and self.may_take(base, origins)):
                self.write(buffer, stages, base, origins)
            else:
                self.write(buffer, [_filling(buffer, base), *stages], None, origins)
        elif isinstance(how, Routine):
            for scratch in how.scratch:
                self.define(scratch, origins)
            reads = [*how.inputs, *_loaded([*how.numbers, *buffer.shape])]
            for operand in reads:
                self.define(operand, origins)
            self.note(self.schedule.append(how, reads, [buffer, *how.scratch]), reads, origins)

    def may_take(self, base: Buffer, origins: list[Node]) -> bool:
        """Whether a buffer's memory can be handed on. A variable's stays with the variable."""
        self.define(base, origins)
        return not self.values[base].spec.is_variable and self.describes_itself(base)

    def place(self, stage: Stage, origins: list[Node], ordered: bool) -> None:
        reads = [load.args[0] for load in stage.loads()]
        for buffer in reads:
            self.define(buffer, origins)
        self.note(self.schedule.place(stage, ordered), reads, origins)

    def write(self, buffer: Buffer, stages: list[Stage], base: Any, origins: list[Node]) -> None:
        reads = [load.args[0] for stage in stages for load in stage.loads()] + _loaded(buffer.shape)
        reads += [] if base is None else [base]
        for other in reads:
            self.define(other, origins)
        step = self.schedule.append(Nest(stages), reads, [buffer])
        step.reuses = base
        self.note(step, reads, origins)

    def note(self, step: Step, reads: Sequence[Buffer], origins: list[Node]) -> None:
        step.origins += origins
        for buffer in reads:
            self.readers[buffer].add(step)

    def finish(self, step: Step) -> Node:
        node = step.work if isinstance(step.work, Node) else self.kernel(step)
        for output in node.outputs:
            output.node = node
        return node

    def kernel(self, step: Step) -> Node:
        results = [buffer for buffer in step.writes if not self.values[buffer].spec.is_variable]
        if step.open:
            nest, private = step.work, [buffer for buffer in results if self.readers[buffer] <= {step}]
            loaded = [{load.args[0] for load in stage.loads()} for stage in nest.stages]
            for stage, own in zip(nest.stages, loaded):
                for buffer in {store.buffer for store in stage.stores}.intersection(private):
                    if not any(buffer in other for other in loaded if other is not own):
                        nest.unstored.add(buffer)
            nest.rows = [buffer for buffer in private if buffer not in nest.unstored]
            results = [buffer for buffer in results if buffer not in private]
        else:
            private = []
        first = [] if step.reuses is None else [step.reuses]
        args = [
            b
            for b in dict.fromkeys([*first, *step.reads, *step.writes])
            if b not in results and b not in private
        ]
        kernel = Kernel(step.work, args + results, list(dict.fromkeys(step.origins)), bool(first))
        source = next((node.source for node in reversed(step.origins) if node.source), None)
        return Node(kernel, [self.values[b] for b in args], [self.values[b] for b in results], source)


def _filling(buffer: Buffer, array: Array) -> Stage:
    return Stage.of(buffer, Part(buffer.shape, lambda index: [(index, array[index])]))


def _loaded(indices: Sequence[Idx]) -> list[Buffer]:
    return [expr.args[0] for expr in walk(indices) if expr.op == "load"]


def _is_uniform(array: np.ndarray) -> bool:
    return 0 < array.size <= 4096 and array.tobytes() == array.flat[:1].tobytes() * array.size


def _count_reads(graph: Graph) -> tuple[dict[Value, int], dict[Value, int]]:
    """For each value, how often each of its elements is read, up to MANY, and the position of its last user."""
    reads: dict[Value, int] = defaultdict(int, dict.fromkeys(graph.outputs, MANY))
    last_use: dict[Value, int] = defaultdict(int, dict.fromkeys(graph.outputs, len(graph.nodes)))
    for position, node in reversed(list(enumerate(graph.nodes))):
        primitive = node.primitive
        operands = set(node.args[: primitive.operands])
        for value in set(node.uses()):
            last_use.setdefault(value, position)
            if value not in operands or isinstance(primitive, views.Broadcast):
                reads[value] += MANY
            elif isinstance(primitive, views.View):
                reads[value] += reads[node.outputs[0]]
            elif isinstance(primitive, Pointwise):
                reads[value] += 1 if _unsqueezed(value) == _unsqueezed(node.outputs[0]) else MANY
            else:
                reads[value] += 1 if isinstance(primitive, _READ_ONCE) else MANY
    return reads, last_use


def _unsqueezed(value: Value) -> list[Any]:
    return [size for size in value.dims if size != 1]
