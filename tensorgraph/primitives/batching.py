"""Running a graph on many examples at once, for `vectorized_map`.

A value is shared by all examples, or else mapped: it has the examples along a new first axis. In a mapped
list every item has that axis. A primitive's rule, `batch(batch, *args)`, is called if an operand is mapped or
if it has an effect that must happen for each example. It returns mapped results, but for those it wraps in
`Shared`, or None to be run in a loop.

Where examples would differ in shape or in the items of a list, or would see each other's assignments, the
whole graph runs in a loop instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tensorgraph.graph.basics import Check, Size, dims, rank
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import NotYetKnown
from tensorgraph.graph.ir import Graph, Node
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import UNKNOWN, Spec, is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops.arrays import replaced
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.call import Call
from tensorgraph.primitives.deferred import Deferred, deferrable
from tensorgraph.primitives.elementwise import cast, coerce, where
from tensorgraph.primitives.indexing import Gather, Scatter
from tensorgraph.primitives.lists import ListGet, ListHas, ListLength, ListNew, ListSet, empty_list
from tensorgraph.primitives.loop import While, repeat
from tensorgraph.primitives.reductions import reduce
from tensorgraph.primitives.regions import announce_variables
from tensorgraph.primitives.stacking import ListStack

Function = Callable[..., Sequence[Tensor]]


class Shared(NamedTuple):
    """A result of a rule that is the same for every example."""

    tensor: Tensor


class Unbatchable(Exception):
    """The examples must go through the whole graph one at a time."""


@dataclass(frozen=True)
class Batch:
    """The number of examples and which arguments are mapped, with the steps that rules have in common."""

    size: Any
    mapped: Sequence[bool]
    looped: list[str] = field(default_factory=list)  # The primitives met so far that have no rule.
    shared = Shared

    @classmethod
    def along(cls, args: Sequence[Any], mapped: Sequence[bool]) -> "Batch":
        """The batch whose size is that of the first mapped argument."""
        return cls(leading_size(args[mapped.index(True)]), mapped)

    def of(self, mapped: Sequence[bool]) -> "Batch":
        return replace(self, mapped=mapped)

    def spec(self, spec: Spec, mapped: bool = True) -> Spec:
        """The type of a value when it is mapped."""
        if mapped and spec.is_list:
            return spec._replace(element=self.spec(spec.element))
        if not mapped or spec.dims is None:
            return spec
        return Spec(spec.dtype, (self.size if isinstance(self.size, int) else UNKNOWN, *spec.dims))

    def spread(self, *args: Tensor, wanted: Sequence[bool] | None = None) -> list[Tensor]:
        """The leading arguments, with the shared ones repeated for each example: all, or those `wanted`."""
        triples = zip(args, self.mapped, wanted or [True] * len(args))
        return [self._repeated(x) if want and not mapped else x for x, mapped, want in triples]

    def _repeated(self, x: Tensor) -> Tensor:
        if x.dtype.kind != "h":
            return _for_each(x, self.size)
        if not x.spec.is_list:
            raise Unbatchable
        start = ListNew(self.spec(x.spec.element))(ListLength()(x))

        def copy(k: Tensor, items: Tensor) -> Sequence[Tensor]:
            with_item = lambda: [ListSet()(items, self._repeated(ListGet()(x, k)), k)]  # noqa: E731
            return branch(ListHas()(x, k), with_item, lambda: [items])

        return start if x.spec.empty else repeat(ListLength()(x), [start], copy)[0]

    def aligned(self, *args: Tensor) -> list[Tensor]:
        """Operands that broadcast against each other as those of one example do."""
        widest = max(rank(x) - mapped for x, mapped in zip(args, self.mapped))
        return [self.widened(x, widest) if mapped else x for x, mapped in zip(args, self.mapped)]

    def widened(self, x: Tensor, count: int) -> Tensor:
        """A mapped tensor whose examples have leading axes of size 1 added, up to `count` axes."""
        missing = count + 1 - rank(x)
        return views.reshape(x, [self.size, *[1] * missing, *dims(x)[1:]]) if missing > 0 else x

    def merged(self, x: Tensor, axis: int = 0) -> Tensor:
        """The examples of a mapped tensor, concatenated along one of their axes."""
        shape = dims(x)[1:]
        axis %= len(shape)
        return views.reshape(views.move_axis(x, 0, axis), replaced(shape, axis, self.size * shape[axis]))

    def split(self, x: Tensor, each: Any, axis: int = 0) -> Tensor:
        """Undoes `merged`, given the size of the axis in one example."""
        axis %= rank(x)
        return views.move_axis(views.reshape(x, replaced(dims(x), axis, self.size, each)), axis, 0)

    def any(self, mask: Tensor) -> Tensor:
        return reduce("max", views.reshape(mask, [self.size]))

    def last(self, mask: Tensor) -> Tensor:
        """The position of the last example that is true, or 0."""
        return reduce("max", where(views.reshape(mask, [self.size]), views.Iota(int64)(self.size), 0))

    def select(self, mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The examples of `a` where the mask is true. `b` may be mapped or shared."""
        return where(views.reshape(mask, [self.size, *[1] * (rank(a) - 1)]), a, b)

    def restricted(self, mask: Tensor, args: Sequence[Tensor]) -> list[Tensor]:
        """Operands in which an example that the mask has stands in for each that it lacks.

        So a region meets only values that it would meet anyway: no check fails, no loop runs forever and no
        NaN enters a gradient on account of an example that does not take it.
        """
        last = self.last(mask)
        return [self.select(mask, x, slicing.row(x, last)) if m else x for x, m in zip(args, self.mapped)]

    def require_maskable(self, effect: Effect, operands: Sequence[Spec], results: Sequence[Spec]) -> None:
        """Gives up unless a region can run for all examples, and its results be selected afterwards."""
        selectable = all(spec.dtype.kind != "h" and is_static(spec.dims) for spec in results)
        ranked = all(s.dtype.kind != "h" and s.dims is not None for s, m in zip(operands, self.mapped) if m)
        empty = type(self.size) is int and self.size == 0
        if effect & Effect.WORLD or empty or not selectable or not ranked:
            raise Unbatchable

    def results(self, tensors: Sequence[Tensor]) -> list[Any]:
        """What a rule returns, if `mapped` describes its results."""
        return [x if mapped else Shared(x) for x, mapped in zip(tensors, self.mapped)]

    def replay(self, graph: Graph, args: Sequence[Tensor], wanted: Sequence[bool] | None = None) -> list[Tensor]:
        """Applies a graph to the examples. Its outputs are mapped: all, or those `wanted`."""
        outputs, mapped = self._replay(graph, args)
        return self.of(mapped).spread(*outputs, wanted=wanted)

    def varying(self, graph: Graph) -> list[bool]:
        """Which outputs of a graph are mapped, if its inputs are as this batch says."""
        with _builder(graph.name) as builder:
            inputs = [builder.input(self.spec(x.spec, mapped)) for x, mapped in zip(graph.inputs, self.mapped)]
            return self._replay(graph, inputs)[1]

    def _replay(self, graph: Graph, args: Sequence[Tensor]) -> tuple[list[Tensor], list[bool]]:
        env: dict[Any, Any] = {}
        mapped = set()

        def bind(values: Sequence[Any], results: Sequence[Any]) -> None:
            for value, result in zip(values, results, strict=True):
                if isinstance(result, Shared):
                    result = result.tensor
                else:
                    mapped.add(value)
                promised = self.spec(value.spec, value in mapped).dims if value.narrowed else None
                env[value] = views.ensure_shape(result, promised)

        bind(graph.inputs, self.results(args))
        outer = state.source
        try:
            for node in graph.nodes:
                state.source = node.source or outer
                batch = self.of([arg in mapped for arg in node.args])
                bind(node.outputs, batch._apply(node, [env.get(arg, arg) for arg in node.args]))
        finally:
            state.source = outer
        return [env[y] for y in graph.outputs], [y in mapped for y in graph.outputs]

    def _apply(self, node: Node, args: Sequence[Any]) -> Sequence[Any]:
        primitive, specs = node.primitive, [y.spec for y in node.outputs]
        if not any(self.mapped) and not primitive.effect & (Effect.WRITE | Effect.WORLD):
            return list(map(Shared, primitive.apply(*args)))
        sizes_vary = primitive.operands is not None and any(self.mapped[primitive.operands :])
        rule = _ANY_SIZES.get(type(primitive), None if sizes_vary else type(primitive).batch)
        try:
            results = rule and rule(primitive, self, *args)
        except NotYetKnown:
            if primitive.effect or not state.builder.defers:
                raise
            return self.deferred(primitive.name, primitive.apply, specs, args)
        if results is not None:
            return results if primitive.multiple else [results]
        if not sizes_vary and primitive.name not in self.looped:
            self.looped.append(primitive.name)
        handles = [x for x, mapped in zip(args, self.mapped) if mapped and x.dtype.kind == "h"]
        handles += [y for y in node.outputs if y.dtype.kind == "h"]
        if handles or primitive.effect & Effect.WRITE or (sizes_vary and not all(is_static(s.dims) for s in specs)):
            raise Unbatchable
        return self.loop(primitive.apply, specs, args)

    def loop(self, function: Function, specs: Sequence[Spec], args: Sequence[Any]) -> list[Tensor]:
        """Calls a function on one example after another, and stacks the results."""

        def step(k: Tensor, *lists: Tensor) -> list[Tensor]:
            results = function(*[slicing.row(x, k) if mapped else x for x, mapped in zip(args, self.mapped)])
            return [ListSet()(items, result, k) for items, result in zip(lists, results)]

        return [ListStack()(items, self.size) for items in repeat(self.size, list(map(empty_list, specs)), step)]

    def deferred(self, label: str, function: Function, specs: Sequence[Spec], args: Sequence[Any]) -> Sequence[Tensor]:
        """Leaves the vectorising of a pure function until the ranks are known."""
        numbers, flags = [x if type(x) is int else None for x in args], self.mapped

        def later(*tensors: Tensor) -> Sequence[Tensor]:
            given = iter(tensors)
            args = [next(given) if number is None else number for number in numbers]
            batch = Batch.along(args, flags)
            try:
                return batch.call(function, *args, defers=False)
            except NotYetKnown:  # It needs a value, such as an axis, that differs between the examples.
                if state.builder is not None:
                    raise
                return batch.loop(function, specs, args)

        tensors = [x for x in args if type(x) is not int]
        return Deferred(f"vectorized {label}", later, list(map(self.spec, specs)))(*tensors)

    def call(
        self, function: Function, *args: Any, defers: bool = True, tracer: Builder | None = None
    ) -> Sequence[Tensor]:
        """Traces a function on one example, and applies it to all. Every result is mapped."""
        with tracer or _builder("example", defers) as builder:
            inputs = [builder.input(_example(x.spec)) if m else x for x, m in zip(args, self.mapped)]
            graph = builder.finish(function(*inputs))
        operands = [x for x, mapped in zip(args, self.mapped) if mapped]
        batch = self.of([True] * len(operands) + [False] * len(builder.captured))
        operands += builder.captured
        announce_variables(builder)
        try:
            with _builder("vectorized", defers) as builder:
                whole = builder.finish(batch.replay(graph, operands))
        except Unbatchable:
            with _builder("mapped", defers) as builder:
                specs = [y.spec for y in graph.outputs]
                whole = builder.finish(batch.loop(lambda *xs: replay(graph, xs), specs, operands))
        if any(isinstance(node.primitive, While) for node in whole.walk()):  # Worth compiling, if eager.
            return Call(whole)(*builder.captured)
        return replay(whole, builder.captured)


def leading_size(x: Tensor) -> Any:
    return Size(0)(x) if x.dims is None else dims(x)[0]


def _builder(name: str, defers: bool = True) -> Builder:
    builder = Builder(name)
    builder.defers = defers and (state.builder is None or state.builder.defers)
    return builder


def _example(spec: Spec) -> Spec:
    if spec.is_list:
        return spec._replace(element=_example(spec.element))
    return Spec(spec.dtype, spec.dims and spec.dims[1:]).forgetting(lambda size: True)


@deferrable
def _for_each(x: Tensor, size: Any) -> Tensor:
    return views.broadcast(x, [size, *dims(x)])


def _size(size: Size, batch: Batch, x: Tensor) -> Shared:
    return Shared(Size(size.axis + 1)(x))


def _check(check: Check, batch: Batch, condition: Tensor, *numbers: Any) -> Sequence[Tensor]:
    """Reports an example that fails."""
    failed = ~batch.spread(condition)[0]
    chosen = views.Iota(int64)(batch.size) == batch.last(failed)
    picked = [
        reduce("add", where(chosen, cast(views.reshape(number, [batch.size]), int64), 0)) if mapped else number
        for number, mapped in zip(numbers, batch.mapped[1:])
    ]
    return check(~batch.any(failed), *picked)


def _slice(primitive: slicing.Slice, batch: Batch, x: Tensor, *sizes: Any) -> Tensor | None:
    """A window that starts elsewhere in each example is a gather."""
    moving, counted, stepping = slicing.thirds(batch.mapped[1:])
    if any(counted) or any(stepping):
        return None
    if not any(moving):
        return primitive.batch(batch, x, *sizes)

    def gathered(x: Tensor, *sizes: Any) -> list[Tensor]:
        windows = list(enumerate(zip(moving, *slicing.thirds(sizes))))
        for axis, (moves, start, count, step) in sorted(windows, key=lambda window: window[1][0]):
            if moves:
                x = Gather(axis)(x, cast(start, int64) + views.Iota(int64)(count) * coerce(step, int64))
            else:
                x = slicing.slice_axis(x, axis, start, count, step)
        return [x]

    return batch.call(gathered, x, *sizes, defers=False)[0]


def _update(primitive: slicing.Update, batch: Batch, x: Tensor, update: Tensor, *sizes: Any) -> Tensor | None:
    """And writing to one is a scatter."""
    moving, counted, stepping = slicing.thirds(batch.mapped[2:])
    if any(counted) or any(stepping):
        return None
    if not any(moving):
        return primitive.batch(batch, x, update, *sizes)

    def scattered(x: Tensor, update: Tensor, *sizes: Any) -> list[Tensor]:
        count = math.prod(dims(x))
        positions = slicing.Slice()(views.reshape_like(views.Iota(int64)(count), x), *sizes)
        flat = Scatter(0, "add" if primitive.adds else "set")(views.reshape(x, [count]), positions, update)
        return [views.reshape_like(flat, x)]

    return batch.call(scattered, x, update, *sizes, defers=False)[0]


# The rules that take mapped sizes too, and that need primitives which their own files cannot import.
_ANY_SIZES: dict[type, Any] = {Size: _size, Check: _check, slicing.Slice: _slice, slicing.Update: _update}
