"""Ops on whole lists, which compile as loops over the items. Also the sums and zeros of cotangents."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.context import hooks
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64, variant, zero_of
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Spec, as_operand, is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import add
from tensorgraph.primitives.families import Linear
from tensorgraph.primitives.lists import Item, ListGet, ListGetOr, ListHas, ListLength, ListSet, empty_list
from tensorgraph.primitives.loop import loop, repeat


@dataclass(frozen=True)
class ListStack(Linear):
    """The first items of a list as one tensor, with zeros for the missing ones.

    The sizes are their number and, optionally, their shape. Without it the list decides: its first item if
    it has any, else its declared shape with 0 for what is not known.
    """

    operands = 1

    def infer(self, items: Tensor, count: Dim, *sizes: Dim) -> Spec:
        element = items.spec.element
        return Spec(element.dtype, (count, *(sizes or element.dims)) if sizes or element.dims is not None else None)

    def execute(self, items: Any, count: int, *sizes: int) -> Sequence[Tensor]:
        element, present = items.spec.element, [x for x in items._array[:count] if x is not None]
        shape = sizes or (present[0].shape if present else _declared(element))
        result = np.full((count, *shape), zero_of(element.dtype), element.dtype.numpy)
        for index, item in enumerate(items._array[:count]):
            if item is not None:
                require(item.shape == shape, "Expected a tensor of shape {}, but got shape {}.", shape, item.shape)
                result[index, ...] = item
        return [EagerTensor(result, element.dtype)]

    def transpose(self, cotangent: Tensor, *args: Any) -> Tensor:
        return ListUnstack()(cotangent)

    def batch(self, batch: Any, items: Tensor, count: Any, *sizes: Any) -> Tensor:
        declared = items.spec.element.dims
        if sizes or (declared and is_static(declared[1:])):  # An empty list does not know the batch's size.
            sizes = (batch.size, *(sizes or declared[1:]))
        return views.move_axis(self(items, count, *sizes), 1, 0)

    def expand(self, items: Tensor, count: Any, *sizes: Any) -> Tensor | None:
        element = items.spec.element
        if items.spec.empty:
            return views.zeros([count, *(sizes or _declared(element))], element.dtype)
        if element.dims is None or element.dtype.kind == "s":
            return None
        if not sizes:
            sizes = _first_shape(items, count) if UNKNOWN in element.dims else element.dims
            sizes = tuple(map(as_operand, sizes))

        def place(index: Tensor, whole: Tensor) -> list[Tensor]:
            item = views.reshape(ListGetOr()(items, views.zeros(sizes, element.dtype), index), [1, *sizes])
            return [slicing.Update()(whole, item, index, *[0] * len(sizes), 1, *sizes, *[1] * (len(sizes) + 1))]

        whole = views.zeros([count, *sizes], element.dtype)
        return views.EnsureShape()(repeat(count, [whole], place)[0], count, *sizes)


def _declared(element: Spec) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else 0 for size in element.dims or ())


def _first_shape(items: Tensor, count: Any) -> tuple[Any, ...]:
    def missing(index: Tensor) -> Tensor:
        return (index < count) & ~ListHas()(items, index)

    first = loop(missing(convert(0, int64)), [], lambda index: [missing(index + 1)])[0]
    measured = branch(
        ListHas()(items, first),
        lambda: [convert(size, int64) for size in dims(ListGet()(items, first))],
        lambda: [convert(size, int64) for size in _declared(items.spec.element)],
    )
    return tuple(size if known is UNKNOWN else known for known, size in zip(items.spec.element.dims, measured))


@dataclass(frozen=True)
class ListUnstack(Linear):
    """The rows of a tensor as a list."""

    def infer(self, x: Tensor) -> Spec:
        require(x.dims != (), "Cannot unstack a scalar.")
        return Spec(variant, (), Spec(x.dtype, x.dims and x.dims[1:]))

    def reference(self, x: np.ndarray) -> tuple[Any, ...]:
        return tuple(x[index, ...] for index in range(len(x)))

    def transpose(self, cotangent: Tensor, x: Tensor) -> Tensor:
        return _stack_like(cotangent, x) if x.dims is None else ListStack()(cotangent, *dims(x))

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return self(views.move_axis(x, 0, 1))

    def expand(self, x: Tensor) -> Tensor | None:
        count, start = dims(x)[0], empty_list(self.infer(x).element)
        return repeat(count, [start], lambda index, items: [ListSet()(items, slicing.row(x, index), index)])[0]


@deferrable
def _stack_like(items: Tensor, x: Tensor) -> Tensor:
    return ListStack()(items, dims(x)[0], *dims(x)[1:])


@dataclass(frozen=True)
class ListAdd(Primitive):
    """The sum of two cotangents of a list."""

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        return a.spec.join(b.spec)

    def reference(self, a: Any, b: Any) -> Any:
        if a is None or b is None:
            return b if a is None else a
        if isinstance(a, tuple):
            return tuple(itertools.starmap(self.reference, itertools.zip_longest(a, b)))
        return np.asarray(a + b)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [*cotangents, *cotangents]

    def batch(self, batch: Any, a: Tensor, b: Tensor) -> Tensor:
        return self(*batch.spread(a, b))

    def expand(self, a: Tensor, b: Tensor) -> Tensor:
        if a.spec.empty or b.spec.empty:
            return b if a.spec.empty else a

        def add_item(index: Tensor, total: Tensor) -> Sequence[Tensor]:
            return branch(
                ListHas()(b, index), lambda: [Item(ListGet()(b, index), index).add_to(total)], lambda: [total]
            )

        return repeat(ListLength()(b), [a], add_item)[0]


def zero_cotangent(x: Tensor) -> Tensor:
    spec = x.spec
    if spec.is_list:
        return empty_list(spec.element)
    if not spec.is_variable:
        return views.zeros_like(x)
    if is_static(spec.element.dims):
        return views.zeros(spec.element.dims, spec.element.dtype)
    return views.zeros_like(variables.read(x))


hooks.zero_cotangent = zero_cotangent
hooks.add_cotangents = lambda a, b: ListAdd()(a, b) if a.dtype is variant else add(a, b)
