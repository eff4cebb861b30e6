"""Lowers a specialised graph to kernels, and returns a graph of those and of the nodes that are left.

A value is computed where it is read, as part of the reader's expression, if it is a view or if each of its
elements is read once. So is one that costs less to compute again than to store. Any other gets a stage, which
`schedule` may join to an earlier kernel. A value that only its own kernel reads then needs no memory.

Reading a variable copies nothing: the value is the variable's own memory. Before anything may write that
memory, each value that still depends on it is computed.
"""

from collections import ChainMap, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import Spec, Sym
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Part, Writes
from tensorgraph.loops.expr import Expr, Idx, as_index, walk
from tensorgraph.loops.nest import Stage, flat, likely
from tensorgraph.passes.boundary import Host, is_array, is_native_variable
from tensorgraph.passes.kernel import Steps, filling, loaded_by
from tensorgraph.passes.reads import MANY, Reads
from tensorgraph.passes.split import split_reduction
from tensorgraph.primitives import variables
from tensorgraph.primitives.lists import ListGet

DEEPEST = 24  # Nodes in a row that may be inlined into one another.
TALLEST = 96  # The same for scalar operations, since what walks an expression is recursive.
LARGE = 2**15  # Elements from which memory costs more than arithmetic.
_CHEAP = frozenset("add sub mul neg abs max min select lt le eq ne and or".split())


class Lazy(NamedTuple):
    """How to compute a value, and what that drags along."""

    array: Any
    origins: Sequence[Node] = ()
    variables: frozenset[Buffer] = frozenset()  # Those whose memory it reads.
    depth: int = 0


def fuse(graph: Graph) -> Graph:
    return Fuser(graph, None).run()


class Fuser:
    """Lowers one region."""

    def __init__(self, graph: Graph, outer: "Fuser | None") -> None:
        self.graph, self.is_top, self.reads = graph, outer is None, Reads(graph)
        self.lazy: ChainMap[Value, Lazy] = outer.lazy.new_child() if outer else ChainMap()
        self.steps: Steps = Steps(graph.name, outer.steps if outer else None)
        self.aliases: dict[Buffer, list[Value]] = defaultdict(list)  # For each variable, the values that read it.
        self.position = 0

    def run(self) -> Graph:
        self.steps.graph.inputs = list(map(self.declared, self.graph.inputs))
        for node in self.graph.nodes:
            self.lower(node)
            self.position += 1
        given = set(self.graph.inputs if self.is_top else ())  # The caller has these already.
        return self.steps.finish([self.buffer(y, as_is=y in given) for y in self.graph.outputs])

    def declared(self, value: Value) -> Value:
        """The name in the fused graph of a value that no kernel makes."""
        if value not in self.lazy:
            spec = value.spec.element if is_native_variable(value.spec) else value.spec
            buffer = Buffer(spec.dtype, self.shape(spec) if is_array(spec) else ())
            self.steps.declare(buffer, value.spec)
            self.lazy[value] = Lazy(buffer)
        return self.steps.values[self.lazy[value].array]

    def shape(self, spec: Spec) -> tuple[Idx, ...]:
        return tuple(self.size(size.value) if isinstance(size, Sym) else size for size in spec.dims)

    def size(self, value: Value) -> Idx:
        if value not in self.lazy:  # It comes right after the tensor that it measures.
            self.declared(value)
        return as_index(Expr("size", int64, self.buffer(value)[()]))

    def buffer(self, value: Value, as_is: bool = False, why: str = "") -> Buffer:
        """A value in memory that no assignment changes. `why` says, for `explain`, what kept it from being inlined."""
        array, origins, read, _ = self.lazy[value]
        if array in self.steps.values and (read or not (as_is or self.steps.is_portable(array))):
            array = Array(array.dtype, array.shape, array.__getitem__)
        buffer = array.stored()
        self.steps.define(buffer, origins)
        self.lazy[value] = Lazy(buffer)
        if why and value.node is not None:
            self.steps.why_stored[buffer] = f"{value.node.type} {why}"
        return buffer

    def lower(self, node: Node) -> None:
        primitive = node.primitive
        if primitive == variables.read:
            memory = self.lazy[node.args[0]].array
            self.lazy[node.outputs[0]] = Lazy(memory, variables=frozenset([memory]))
            self.aliases[memory] += node.outputs
        elif primitive == variables.assign:
            self.assign(node)
        elif isinstance(primitive, Constant) and _is_uniform(array := primitive.array):
            element = scalar.const(array.flat[0], primitive.dtype)
            self.lazy[node.outputs[0]] = Lazy(Array(primitive.dtype, array.shape, lambda index: element))
        elif primitive.lower is None:
            self.keep(node)
        elif primitive.multiple:
            self.call(node)
        else:
            self.compute(node)

    def arguments(self, node: Node) -> tuple[list[Lazy], list[Idx]]:
        operands = [self.lazy[x] for x in node.args[: node.primitive.operands]]
        return operands, [n if type(n) is int else as_index(self.buffer(n)[()]) for n in node.args[len(operands) :]]

    def call(self, node: Node) -> None:
        """A routine that fills several buffers."""
        operands, sizes = self.arguments(node)
        first, *others = results = [Buffer(y.dtype, self.shape(y.spec)) for y in node.outputs]
        arrays = [x.array.in_memory() for x in operands]
        for array, x in zip(arrays, operands):
            self.steps.define(array, x.origins)
        first.definition = node.primitive.lower(others, *arrays, *sizes)
        self.steps.define(first, [node])
        self.lazy.update(zip(node.outputs, map(Lazy, results)))

    def compute(self, node: Node) -> None:
        [result], primitive, (operands, sizes) = node.outputs, node.primitive, self.arguments(node)
        array = primitive.lower(self.shape(result.spec), *[x.array for x in operands], *sizes)
        if array is None:
            node.primitive = Host(primitive)
            return self.keep(node)
        origins = [*dict.fromkeys(origin for x in operands for origin in x.origins), node]
        read = frozenset[Buffer]().union(*[x.variables for x in operands])
        depth = 1 + max([x.depth for x in operands], default=0)
        why = ""
        if isinstance(array, Buffer):  # An assignment may have the parts written straight to the variable.
            inline = self.reads.count[result] <= 1 and self.is_assigned_next(result)
        elif (element := array[scalar.loop_vars("i", array.shape)[1]]).reduces:
            array, inline, why = split_reduction(array), False, "is a reduction"
        else:
            shallow = depth < DEEPEST and element.height < TALLEST
            count = self.reads.count[result]
            inline = shallow and (primitive.view or count <= 1 or (count < MANY and _is_cheap(array)))
            why = "" if inline else self.how_read(result) if shallow else "ends a chain that is too long to inline"
        self.lazy[result] = Lazy(array, origins, read, depth)
        if not inline:
            self.buffer(result, why=why)
        else:
            for memory in read:
                self.aliases[memory].append(result)

    def how_read(self, value: Value) -> str:
        if self.reads.last[value] == len(self.graph.nodes):
            return "is a result"
        return f"is read {count} times" if (count := self.reads.count[value]) < MANY else "may be read many times"

    def is_assigned_next(self, value: Value) -> bool:
        following = self.graph.nodes[self.position + 1 : self.position + 2]
        return any(node.primitive == variables.assign and node.args[1] is value for node in following)

    def assign(self, node: Node) -> None:
        memory: Buffer = self.lazy[node.args[0]].array
        value = node.args[1]
        self.settle([memory], self.position + 1)
        array, origins = self.lazy[value].array, [*self.lazy[value].origins, node]
        pending = array.definition if isinstance(array, Buffer) and array not in self.steps.values else None
        if isinstance(pending, Writes) and pending.base is memory:
            plain = [Stage.of(memory, Part(part.domain, part.writes)) for part in pending.parts]
            if memory not in loaded_by(plain):
                return self.steps.write(memory, [Stage.of(memory, part) for part in pending.parts], None, origins)
        stage = filling(memory, array)
        # The parts of a complex number are stored in turn, so the second must not read the first.
        targets = () if memory.dtype.is_complex else {store.target for store in stage.stores}
        if pending or any(load.args[0] is memory and load not in targets for load in stage.loads()):
            stage = filling(memory, self.buffer(value, why="would read what the assignment overwrites"))
        self.steps.place(stage, origins, ordered=True)

    def settle(self, memories: Collection[Buffer], position: int) -> None:
        """Computes the values that read these variables and are used from `position` on."""
        for value in [x for memory in memories for x in self.aliases.pop(memory, ())]:
            if self.lazy[value].variables and self.reads.last[value] >= position:
                self.buffer(value, why="must be computed before a variable changes")

    def keep(self, node: Node) -> None:
        """Passes on a node that is not a kernel."""
        primitive, effect = node.primitive, node.primitive.effect
        inside = [node, *(inner for region in primitive.regions for inner in region.walk())]
        written = [x for inner in inside if inner.primitive.effect & Effect.WRITE for x in inner.args]
        changed = [self.lazy[x].array for x in written if isinstance(x, Value) and x.spec.is_variable]
        changed = self.steps.variables() if effect & Effect.WORLD else changed
        if changed:
            self.settle(changed, self.position)
        args = [x if type(x) is int else self.steps.values[self.buffer(x)] for x in node.args]
        if primitive.regions:
            primitive = type(primitive)(*[Fuser(region, self).run() for region in primitive.regions])
        kept = Node(primitive, args, list(map(self.declared, node.outputs)), node.source)
        self.steps.keep(kept, changed, bool(effect), early=isinstance(primitive, ListGet) and not node.guarded)


def _is_cheap(array: Array) -> bool:
    """Whether a large array is a little arithmetic on no more memory than it would take itself, read in order."""
    variables, index = scalar.loop_vars("i", array.shape)
    if likely(array.shape) < LARGE:
        return False
    moving = [expr for expr in walk([array[index]]) if expr.vars and expr.op != "var"]
    large = [expr for expr in moving if expr.op == "load" and len(expr.vars) == len(variables)]
    arithmetic = [expr.op for expr in moving if expr.op != "load"]
    return (
        len(arithmetic) <= 4
        and _CHEAP.issuperset(arithmetic)
        and sum(load.dtype.size for load in large) <= array.dtype.size
        and all(load.args[1] == flat(variables) for load in large)
    )


def _is_uniform(array: np.ndarray) -> bool:
    return 0 < array.size <= 4096 and array.tobytes() == array.flat[:1].tobytes() * array.size
