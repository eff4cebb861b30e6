"""Primitives that take a part of a tensor, or make one out of parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.backprop import Sparse
from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.context import hooks
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Dims, Spec, equal
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Part, Shape, Writes, replaced
from tensorgraph.loops.expr import Expr, Idx
from tensorgraph.primitives.checks import ANY, common_dtype, countable, not_negative, with_rank
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.views import View, assume_rank, broadcast, reshape, unbroadcast, zeros, zeros_like


def thirds(sizes: Sequence[Any]) -> tuple[Sequence[Any], ...]:
    count = len(sizes) // 3
    return sizes[:count], sizes[count : 2 * count], sizes[2 * count :]


def _check_window(primitive: Primitive, x: Tensor, sizes: Sequence[Dim]) -> Dims:
    starts, counts, steps = thirds(sizes)
    shape = with_rank(primitive, x, len(starts))
    for axis, (size, start, count, step) in enumerate(zip(shape, starts, counts, steps)):
        if (start, count, step) != (0, size, 1):
            last = start + (count - 1) * step
            fits = (count >= 0) & (start >= 0) & (start < size)
            fits = equal(count, 0) | fits & (last >= 0) & (last < size)
            problem = "Cannot take {} elements from position {} of axis {} of a tensor of shape {}."
            require(fits, problem, count, start, axis, shape)
    return tuple(counts)


def _numpy_window(sizes: Sequence[int]) -> tuple[Any, ...]:
    ends = [(start, start + count * step, step) for start, count, step in zip(*thirds(sizes))]
    return (*[slice(a, b if b >= 0 else None, c) if a != b else slice(0) for a, b, c in ends], ...)


def _in_window(index: Shape, sizes: Sequence[Idx]) -> Shape:
    starts, _, steps = thirds(sizes)
    return tuple(start + i * step for i, start, step in zip(index, starts, steps))


@dataclass(frozen=True)
class Slice(View):
    """A strided window. The sizes are the starts of all axes, then their counts, then their steps."""

    def infer(self, x: Tensor, *sizes: Dim) -> Spec:
        return Spec(x.dtype, _check_window(self, x, sizes))

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        return x[_numpy_window(sizes)]

    def transpose(self, cotangent: Tensor, x: Tensor, *sizes: Any) -> Sparse:
        return Window(cotangent, sizes)

    def batch(self, batch: Any, x: Tensor, *sizes: Any) -> Tensor:
        starts, counts, steps = thirds(sizes)
        return self(x, 0, *starts, batch.size, *counts, 1, *steps)

    def source(self, index: Shape, new: Shape, old: Shape, *sizes: Idx) -> Shape:
        return _in_window(index, sizes)


def window(x: Tensor, axis: int, start: Any, count: Any, step: Any = 1) -> tuple[Any, ...]:
    """The sizes for a Slice or an Update along one axis."""
    shape = dims(x)
    zero, one = [0] * len(shape), [1] * len(shape)
    return (*replaced(zero, axis, start), *replaced(shape, axis, count), *replaced(one, axis, step))


def slice_axis(x: Tensor, axis: int, start: Any, count: Any, step: Any = 1) -> Tensor:
    return Slice()(x, *window(x, axis, start, count, step))


@deferrable
def row(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, for an index that is not negative."""
    return reshape(slice_axis(x, 0, index, 1), dims(x)[1:])


@dataclass(frozen=True)
class Update(Primitive):
    """A tensor whose window, given as for Slice, is replaced by the second operand or has it added."""

    adds: bool = False
    operands = 2

    def infer(self, x: Tensor, update: Tensor, *sizes: Dim) -> Spec:
        counts = _check_window(self, x, sizes)
        for a, b in zip(counts, with_rank(self, update, len(counts), "the update")):
            same_size(a, b, "Cannot write a tensor of shape {} to a slice of shape {}.", update.dims, counts)
        return Spec(common_dtype(self, ANY, x, update), with_rank(self, x, len(counts)))

    def reference(self, x: np.ndarray, update: np.ndarray, *sizes: int) -> np.ndarray:
        result, where = x.copy(), _numpy_window(sizes)
        result[where] = result[where] + update if self.adds else update
        return result

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [cotangent], sizes = cotangents, node.args[2:]
        inside = Slice()(cotangent, *sizes)
        return [cotangent if self.adds else self(cotangent, zeros_like(inside), *sizes), inside]

    def batch(self, batch: Any, x: Tensor, update: Tensor, *sizes: Any) -> Tensor:
        starts, counts, steps = thirds(sizes)
        return self(*batch.spread(x, update), 0, *starts, batch.size, *counts, 1, *steps)

    def lower(self, shape: Shape, x: Array, update: Array, *sizes: Idx) -> Array:
        part = Part(update.shape, lambda i: [(_in_window(i, sizes), update[i])], "add" if self.adds else None)
        return Buffer(x.dtype, shape, Writes(x, [part]))


@dataclass
class Window(Sparse):
    """The cotangent of a slice."""

    values: Tensor
    sizes: Sequence[Any]

    def add_to(self, total: Tensor) -> Tensor:
        return Update(adds=True)(total, self.values, *self.sizes)


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    moves = True

    def infer(self, *parts: Tensor) -> Spec:
        dtype, ranked = common_dtype(self, ANY, *parts), [x.dims for x in parts if x.dims is not None]
        if not ranked:
            return Spec(dtype, None)
        shape = list(ranked[0])
        for other in ranked:
            problem = ("Cannot concatenate shapes {} and {} along axis {}.", ranked[0], other, self.axis)
            require(len(other) == len(shape) > self.axis, *problem)
            shape = [a if k == self.axis else same_size(a, b, *problem) for k, (a, b) in enumerate(zip(shape, other))]
        shape[self.axis] = sum(UNKNOWN if x.dims is None else x.dims[self.axis] for x in parts)
        return Spec(dtype, tuple(shape))

    def reference(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return _split_like(cotangents[0], node.args, self.axis)

    def batch(self, batch: Any, *parts: Tensor) -> Tensor:
        return Concat(self.axis + 1)(*batch.spread(*parts))

    def lower(self, shape: Shape, *parts: Array) -> Array:
        def place(*group: tuple[Array, Idx]) -> Part:
            axis = self.axis
            return Part(group[0][0].shape, lambda i: [(replaced(i, axis, at + i[axis]), x[i]) for x, at in group])

        starts = [0]
        for x in parts:
            starts.append(starts[-1] + x.shape[self.axis])
        placed = list(zip(parts, starts))
        alike = len(parts) <= 4 and len({x.shape for x in parts}) == 1  # Then one loop can compute them all.
        return Buffer(parts[0].dtype, shape, Writes(None, [place(*placed)] if alike else list(map(place, placed))))


@deferrable
def _split_like(whole: Tensor, parts: Sequence[Tensor], axis: int) -> list[Tensor]:
    pieces, start = [], 0
    for part in parts:
        pieces.append(slice_axis(whole, axis, start, dims(part)[axis]))
        start = start + dims(part)[axis]
    return pieces


@deferrable
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    for x in tensors:
        fits = rank(x) == rank(tensors[0]) and x.shape.is_compatible_with(tensors[0].shape)
        require(fits, "Cannot stack tensors of shapes {} and {}.", tensors[0].dims, x.dims)
    return Concat(axis)(*[reshape(x, (*dims(x)[:axis], 1, *dims(x)[axis:])) for x in tensors])


@dataclass(frozen=True)
class Pad(Primitive):
    """Surrounds a tensor with a scalar. The sizes are the amounts before each axis, then those after."""

    operands = 2

    def infer(self, x: Tensor, fill: Tensor, *amounts: Dim) -> Spec:
        count = len(not_negative(self, amounts)) // 2
        with_rank(self, fill, 0, "the fill value")
        for amount in amounts:
            countable(self, (amount,))
        sizes = zip(with_rank(self, x, count), amounts[:count], amounts[count:])
        return Spec(common_dtype(self, ANY, x, fill), tuple(map(sum, sizes)))

    def reference(self, x: np.ndarray, fill: np.ndarray, *amounts: int) -> np.ndarray:
        result = np.full(list(map(sum, zip(x.shape, amounts, amounts[x.ndim :]))), fill, x.dtype)
        result[_numpy_window([*amounts[: x.ndim], *x.shape, *[1] * x.ndim])] = x
        return result

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [cotangent], (x, fill, *amounts) = cotangents, node.args
        count = len(amounts) // 2
        sizes = dims(assume_rank(x, count))
        inside = (*amounts[:count], *sizes, *[1] * count)
        border = unbroadcast(Update()(cotangent, zeros(sizes, x.dtype), *inside), fill) if wanted[1] else None
        return [Slice()(cotangent, *inside), border]

    def batch(self, batch: Any, x: Tensor, fill: Tensor, *amounts: Any) -> Tensor:
        count = len(amounts) // 2
        if not batch.mapped[1]:
            return self(x, fill, 0, *amounts[:count], 0, *amounts[count:])
        [x] = batch.spread(x)
        sizes = [size + before + after for size, before, after in zip(dims(x)[1:], amounts, amounts[count:])]
        filled = broadcast(batch.widened(fill, count), [batch.size, *sizes])
        return Update()(filled, x, 0, *amounts[:count], *dims(x), *[1] * (count + 1))

    def lower(self, shape: Shape, x: Array, fill: Array, *amounts: Idx) -> Array:
        def at(index: Shape) -> Expr:
            source = [i - before for i, before in zip(index, amounts)]
            conditions = [c for i, size in zip(source, x.shape) for c in scalar.inside(i, size)]
            return scalar.when(conditions, x[source], fill[()])

        return Array(x.dtype, shape, at)


hooks.stack = stack
