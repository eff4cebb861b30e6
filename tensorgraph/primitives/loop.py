"""While: one node that runs a region as long as it says so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.backprop import dense, influenced, pull_back
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Cotangents
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.lists import ListGet, ListNew, ListSet
from tensorgraph.primitives.regions import Backward, Control, add_result, append, copied, share_variables
from tensorgraph.primitives.views import zeros


@dataclass(frozen=True, eq=False)
class While(Control):
    """The condition is computed once in front of the node, and then at the end of the body.

    operands      whether to start,      *invariants, *carries
    body inputs   the iteration number,  *invariants, *carries
    body outputs  whether to go on,      *carries
    results       the iterations made,   *carries
    """

    body: Graph

    @property
    def regions(self) -> tuple[Graph]:
        return (self.body,)

    @property
    def first_carry(self) -> int:
        """The position of the first carry among the operands, and among the inputs of the body."""
        return len(self.body.inputs) - len(self.body.outputs) + 1

    def flows(self, node: Node) -> list[tuple[Sequence[Value], Sequence[Value]]]:
        carries = self.body.inputs[self.first_carry :]
        return [(node.args[1:], self.body.inputs[1:]), (self.body.outputs[1:], carries), (carries, node.outputs[1:])]

    def infer(self, *args: Tensor) -> list[Spec]:
        return [Spec(int64), *(value.spec for value in self.body.inputs[self.first_carry :])]

    def apply(self, *args: Tensor) -> Sequence[Tensor]:
        if state.builder is not None:
            return super().apply(*args)
        invariants = args[1 : self.first_carry]
        return _run(args[0], args[self.first_carry :], lambda i, *xs: replay(self.body, [i, *invariants, *xs]))

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """Runs the iterations backward, carrying the carries' cotangents and the invariants' sums."""
        first, args, body = self.first_carry, node.args, copied(self.body)
        node.primitive = While(body)
        active = self._active(body, wanted, cotangents)
        sources = [body.inputs[k] for k in active]
        starts = [
            dense(None, args[k]) if k < first else dense(cotangents[k - first + 1], node.outputs[k - first + 1])
            for k in active
        ]
        count = node.outputs[0]
        with LoopBackward(node, body) as builder:
            step = builder.input(Spec(int64))
            builder.given[body.inputs[0]] = count - 1 - step
            carries = [builder.input(x.spec.element if x.spec.is_variable else x.spec) for x in sources]
            targets = [body.outputs[k - first + 1] if k >= first else body.inputs[k] for k in active]
            results = [step + 1 < count, *pull_back(body.nodes, zip(targets, carries), sources, zeros=True)]
        by_position = dict(zip(active, close_loop(count > 0, starts, builder, results)[1:]))
        return [by_position.get(k) for k in range(len(args))]

    def _active(self, body: Graph, wanted: Sequence[bool], cotangents: Cotangents) -> list[int]:
        """The positions of the inputs that depend on a wanted operand and reach a result with a cotangent."""
        pairs = list(zip(body.inputs[self.first_carry :], body.outputs[1:]))
        sources = {x for x, want in zip(body.inputs, wanted) if want}
        while True:
            reached, path = influenced(body.nodes, sources)
            if not (more := {x for x, y in pairs if id(y) in reached} - sources):
                break
            sources |= more
        needed = {x for (x, _), cotangent in zip(pairs, cotangents[1:]) if cotangent is not None}
        while True:
            used = {y for x, y in pairs if x in needed}
            for node in reversed(path):
                if not used.isdisjoint(node.outputs):
                    used.update(arg for arg in node.args if id(arg) in reached)
            if not (more := used.intersection(body.inputs) - needed):
                return [k for k, x in enumerate(body.inputs) if x in needed and x in sources]
            needed |= more

    def batch(self, batch: Any, *args: Tensor) -> Sequence[Any]:
        first, mapped = self.first_carry, [False, *batch.mapped[1:]]
        while True:  # A carry is mapped if it is so at the start or after any iteration.
            ragged, *after = batch.of(mapped).varying(self.body)
            carried = [a or b for a, b in zip(mapped[first:], after)]
            if carried == mapped[first:]:
                break
            mapped[first:] = carried
        ragged, inner = ragged or batch.mapped[0], batch.of(mapped)
        start, *operands = batch.spread(*args, wanted=[ragged, *mapped[1:]])
        invariants, carries = operands[: first - 1], operands[first - 1 :]
        if ragged:
            return self._until_all_end(inner, start, invariants, carries)
        specs = [batch.spec(x.spec, m) for x, m in zip(self.body.inputs[first:], carried)]
        wanted = [False, *carried]
        results = loop(start, carries, lambda i, *xs: inner.replay(self.body, [i, *invariants, *xs], wanted), specs)
        return batch.of(wanted).results(results)

    def _until_all_end(
        self, batch: Any, start: Tensor, invariants: Sequence[Tensor], carries: Sequence[Tensor]
    ) -> list[Tensor]:
        """Beside the carries go the results, which each example leaves as they are when it ends."""
        batch.require_maskable(self.effect, [x.spec for x in self.body.inputs], self.infer())
        carried = batch.of(batch.mapped[self.first_carry :])

        def step(i: Tensor, going: Tensor, counts: Tensor, *values: Tensor) -> list[Tensor]:
            middle = len(values) // 2
            inputs = batch.restricted(going, [i, *invariants, *values[:middle]])
            more, *carries = batch.replay(self.body, inputs, [True, *carried.mapped])
            results = [batch.select(going, new, old) for new, old in zip(carried.spread(*carries), values[middle:])]
            return [batch.any(going & more), going & more, counts + cast(going, int64), *carries, *results]

        initial = [start, zeros([batch.size], int64), *carries, *carried.spread(*carries)]
        _, _, counts, *values = loop(batch.any(start), initial, step)
        return [counts, *values[len(carries) :]]


class LoopBackward(Backward):
    """A loop keeps a value in one more carry: a list with an item for each iteration."""

    def __init__(self, node: Node, body: Graph) -> None:
        first = node.primitive.first_carry
        super().__init__(body, dict(zip(body.inputs[1:first], node.args[1:first])))
        self.node = node
        self.invariant = set(self.given)
        for inner in body.nodes:
            varies = any(isinstance(arg, Value) and arg not in self.invariant for arg in inner.args)
            if not (varies or inner.primitive.effect or inner.primitive.multiple):
                self.invariant.update(inner.outputs)

    def is_cheap(self, node: Node) -> bool:
        return super().is_cheap(node) or self.invariant.issuperset(node.outputs)  # It will be hoisted.

    def kept(self, value: Value) -> int | None:
        counter = self.forward.inputs[0]
        for position, output in enumerate(self.forward.outputs):
            node = output.node
            if node and node.primitive == ListSet() and node.args[1] is value and node.args[2] is counter:
                return position
        return None

    def keep(self, value: Value) -> None:
        body, node = self.forward, self.node
        start = append(node.outputs[0].graph, ListNew(value.spec), 0, first=True)
        node.args = (*node.args, start)
        body.inputs.append(Value(start.spec._replace(empty=False), body))
        body.outputs.append(append(body, ListSet(), body.inputs[-1], value, body.inputs[0]))
        add_result(node, body.inputs[-1].spec)

    def retrieve(self, position: int) -> Tensor:
        return ListGet(certain=True)(self.node.outputs[position], self.forward.inputs[0])


def close_loop(start: Tensor, carries: Sequence[Tensor], builder: Builder, results: Sequence[Any]) -> list[Tensor]:
    """Adds a While of a traced body, whose inputs so far are the iteration number and the carries."""
    body = builder.graph
    body.outputs = [builder.lift(result) for result in results]
    share_variables([builder])
    body.inputs[1:1] = [inner for _, inner in builder.captures.values()]
    return While(body)(start, *builder.captured, *carries)


def loop(
    start: Tensor, carries: Sequence[Tensor], body: Callable[..., Sequence[Tensor]], specs: Sequence[Spec] = ()
) -> list[Tensor]:
    """Repeats `go_on, *carries = body(iteration, *carries)`, and returns the iterations made and the carries.

    The body is traced again for as long as it returns a carry of a wider type than it took, or than `specs`.
    """
    if state.builder is None:
        return _run(start, carries, body)
    specs = list(specs) or [carry.spec.forgetting(lambda size: True) for carry in carries]
    while True:
        with Builder("body") as builder:
            results = body(builder.input(Spec(int64)), *map(builder.input, specs))
        for spec, result in zip(specs, results[1:], strict=True):
            if result.dtype is not spec.dtype:
                raise DTypeError(f"A loop variable starts as {spec.dtype.name} and becomes {result.dtype.name}.")
        wider = [spec.join(result.spec) for spec, result in zip(specs, results[1:])]
        if wider == specs:
            return close_loop(start, carries, builder, results)
        specs = wider


def repeat(count: Any, carries: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """Does `carries = body(iteration, *carries)` a number of times."""
    count = convert(count, int64)
    return loop(count > 0, carries, lambda i, *xs: [i + 1 < count, *body(i, *xs)])[1:]


def _run(going: Tensor, carries: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    count = 0
    while going:
        going, *carries = body(convert(count, int64), *carries)
        count += 1
    return [convert(count, int64), *carries]
