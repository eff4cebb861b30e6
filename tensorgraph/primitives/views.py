"""Primitives that compute nothing: each element of the result is an element of an operand."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.backprop import Sparse
from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.context import hooks
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Dims, Spec, equal
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Part, Shape, Writes, is_not, offset, replaced, unravel
from tensorgraph.loops.expr import Expr, Idx, as_expr
from tensorgraph.primitives.checks import (
    ANY,
    choose,
    common_dtype,
    countable,
    is_measured,
    not_negative,
    wide,
    with_rank,
)
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.families import Linear


class View(Linear):
    """Reads its operand at `source(index, shape, x.shape, *sizes)`."""

    operands = 1
    view = moves = True
    source: Any

    def lower(self, shape: Shape, x: Array, *sizes: Idx) -> Array:
        return Array(x.dtype, shape, lambda index: x[self.source(index, shape, x.shape, *sizes)])


@dataclass(frozen=True)
class Identity(Linear):
    """The same value as a new tensor, which gradients pass through unless it `stops` them."""

    stops: bool = False
    view = moves = sparse_cotangent = True

    def infer(self, x: Tensor) -> Spec:
        return x.spec

    def reference(self, x: Any) -> Any:
        return x

    def transpose(self, cotangent: Any, x: Tensor) -> Any:
        return None if self.stops else cotangent

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return self(x)

    def expand(self, x: Tensor) -> Tensor:
        return x


identity, stop_gradient = Identity(), Identity(stops=True)


@dataclass(frozen=True)
class EnsureShape(View):
    """Checks a tensor against sizes, of which -1 matches any."""

    def infer(self, x: Tensor, *sizes: Dim) -> Spec:
        wanted = tuple(UNKNOWN if size == -1 else size for size in sizes)
        if x.dims is None:
            return Spec(x.dtype, wanted)
        problem = ("Expected a tensor of shape {}, but got shape {}.", wanted, x.dims)
        require(len(x.dims) == len(wanted), *problem)
        return Spec(x.dtype, tuple(b if a is UNKNOWN else same_size(a, b, *problem) for a, b in zip(wanted, x.dims)))

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        return x

    def transpose(self, cotangent: Tensor, *args: Any) -> Tensor:
        return cotangent

    def batch(self, batch: Any, x: Tensor, *sizes: Any) -> Tensor:
        return self(x, -1, *sizes)

    def source(self, index: Shape, *rest: Any) -> Shape:
        return index


def ensure_shape(x: Tensor, sizes: Dims | None) -> Tensor:
    return x if sizes is None else EnsureShape()(x, *[-1 if size is UNKNOWN else size for size in sizes])


@dataclass(frozen=True)
class Reshape(View):
    """The same elements in another shape. One size may be -1, and takes up the rest."""

    def infer(self, x: Tensor, *sizes: Dim) -> Spec:
        problem = ("Cannot reshape a tensor of shape {} to {}.", x.dims, sizes)
        require(sizes.count(-1) <= 1 and not any(isinstance(n, int) and n < -1 for n in sizes), *problem)
        old, new = list((UNKNOWN,) if x.dims is None else x.dims), list(sizes)
        for size in sizes:  # Cancel run-time sizes and zeros, so that the rest may come out as a number.
            if (is_measured(size) or size == 0) and size in old:
                old.remove(size)
                new.remove(size)
        total = math.prod(old)
        unsure = [-1] if -1 in new else [n for n in new if not isinstance(n, int) and not is_measured(n)]
        if not unsure:
            if equal(total, math.prod(new)) is not True:
                require(equal(math.prod(x.dims or old), math.prod(countable(self, sizes))), *problem)
            return Spec(x.dtype, sizes)
        given = math.prod(choose(equal(n, -1), 1, n) if n in unsure else n for n in new)
        rest = total // choose(equal(given, 0), 1, given)
        result = tuple(choose(equal(n, -1), rest, n) if n in unsure else n for n in sizes)
        require(equal(math.prod(x.dims or old), math.prod(countable(self, result))), *problem)
        return Spec(x.dtype, not_negative(self, result))

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        if 0 in sizes:  # NumPy cannot tell what -1 stands for then.
            sizes = self.infer(EagerTensor(x, int64), *sizes).dims
        return x.reshape(sizes)

    def transpose(self, cotangent: Tensor, x: Tensor, *sizes: Any) -> Tensor:
        return reshape_like(cotangent, x)

    def batch(self, batch: Any, x: Tensor, *sizes: Any) -> Tensor:
        if x.dims is not None and all(type(size) is int for size in (*x.dims[1:], *sizes)) and all(sizes):
            rest = math.prod(x.dims[1:]) // abs(math.prod(sizes))  # An empty batch would leave -1 open.
            sizes = tuple(rest if size == -1 else size for size in sizes)
        return self(x, batch.size, *sizes)

    def source(self, index: Shape, new: Shape, old: Shape, *sizes: Idx) -> Shape:
        """Only the runs of axes that are really merged or split go through a flat offset."""
        result: list[Idx] = []
        start = 0
        for end in range(1, len(new) + 1):
            ends = range(len(result) + 1, len(old) + 1)
            count = math.prod(new[start:end])
            last = next((k for k in ends if math.prod(old[len(result) : k]) == count), None)
            if last is not None and end < len(new):
                result += unravel(offset(index[start:end], new[start:end]), old[len(result) : last])
                start = end
        return (*result, *unravel(offset(index[start:], new[start:]), old[len(result) :]))


def reshape(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    return Reshape()(x, *sizes)


@deferrable
def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    return reshape(x, dims(like))


@dataclass(frozen=True)
class Transpose(View):
    permutation: tuple[int, ...]

    def infer(self, x: Tensor) -> Spec:
        order = self.permutation
        require(sorted(order) == list(range(len(order))), "{} is not a permutation of the axes.", order)
        sizes = with_rank(self, x, len(order))
        return Spec(x.dtype, tuple(sizes[axis] for axis in order))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.permutation)

    def transpose(self, cotangent: Tensor, x: Tensor) -> Tensor:
        return permute(cotangent, self.source(range(len(self.permutation))))

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return permute(x, [0, *(axis + 1 for axis in self.permutation)])

    def source(self, index: Sequence[Idx], *shapes: Shape) -> Shape:
        return tuple(index[self.permutation.index(axis)] for axis in range(len(index)))


def permute(x: Tensor, permutation: Sequence[int]) -> Tensor:
    return Transpose(tuple(permutation))(x)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(rank(x)))
    order.insert(destination % len(order), order.pop(source))
    return x if order == sorted(order) else permute(x, order)


@dataclass(frozen=True)
class Broadcast(View):
    def infer(self, x: Tensor, *sizes: Dim) -> Spec:
        problem = ("Cannot broadcast a tensor of shape {} to {}.", x.dims, sizes)
        require(len(x.dims or ()) <= len(sizes), *problem)
        for old, new in zip(reversed(x.dims or ()), reversed(sizes)):
            if old != 1 and old != new:
                require(equal(old, new) | equal(old, 1), *problem)
        return Spec(x.dtype, countable(self, not_negative(self, sizes)))

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        if x.ndim and math.prod(sizes) >= 4096:
            return np.broadcast_to(x, sizes)
        result = np.empty(sizes, x.dtype)
        result[...] = x
        return result

    def transpose(self, cotangent: Tensor, x: Tensor, *sizes: Any) -> Tensor:
        return unbroadcast(cotangent, x)

    def batch(self, batch: Any, x: Tensor, *sizes: Any) -> Tensor:
        return self(batch.widened(x, len(sizes)), batch.size, *sizes)

    def lower(self, shape: Shape, x: Array, *sizes: Idx) -> Array:
        return Array(x.dtype, shape, lambda index: x.broadcast(index, shape))


def broadcast(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    return Broadcast()(x, *sizes)


def zeros(sizes: Sequence[Any], dtype: DType) -> Tensor:
    return broadcast(convert(b"" if dtype.kind == "s" else 0, dtype), sizes)


@deferrable
def broadcast_like(x: Tensor, like: Tensor) -> Tensor:
    return broadcast(x, dims(like))


def zeros_like(x: Tensor) -> Tensor:
    return broadcast_like(convert(b"" if x.dtype.kind == "s" else 0, x.dtype), x)


@dataclass(frozen=True)
class Unbroadcast(Linear):
    """Sums a tensor down to a shape that broadcasts to its own. Which axes those are may show only at run time."""

    operands = 1

    def infer(self, x: Tensor, *sizes: Dim) -> Spec:
        extra = len(x.dims or sizes) - len(sizes)
        problem = ("A gradient of shape {} does not belong to a tensor of shape {}.", x.dims, sizes)
        require(extra >= 0, *problem)
        for old, new in zip((x.dims or ())[extra:], sizes):
            if new != 1 and old != new:
                require(equal(old, new) | equal(new, 1), *problem)
        return Spec(x.dtype, sizes)

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        return np.add.reduce(wide(x), _spread_axes(x.ndim, sizes)).reshape(sizes)

    def transpose(self, cotangent: Tensor, x: Tensor, *sizes: Any) -> Tensor:
        return broadcast_like(cotangent, x)

    def batch(self, batch: Any, x: Tensor, *sizes: Any) -> Tensor:
        return reshape(self(x, batch.size, *[1] * (rank(x) - 1 - len(sizes)), *sizes), [batch.size, *sizes])

    def lower(self, shape: Shape, x: Array, *sizes: Idx) -> Array:
        extra = len(x.shape) - len(shape)
        summed = [
            old if new == 1 else 1 + is_not(old, new) * (old - 1) for old, new in zip(x.shape, (1,) * extra + shape)
        ]

        def at(index: Shape) -> Expr:
            return scalar.reduce("add", summed, lambda r: x[[i + j for i, j in zip((0,) * extra + index, r)]])

        return Array(x.dtype, shape, at)


@functools.lru_cache(1024)
def _spread_axes(rank: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
    extra = rank - len(sizes)
    return (*range(extra), *(extra + axis for axis, size in enumerate(sizes) if size == 1))


@deferrable
def unbroadcast(cotangent: Tensor, x: Tensor) -> Tensor:
    """The part of a broadcast result's cotangent that belongs to the operand `x`."""
    if x.dims == cotangent.dims and x.dims is not None and UNKNOWN not in x.dims:
        return cotangent
    return Unbroadcast()(cotangent, *dims(x))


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
        sizes = dims(x if x.dims is not None else EnsureShape()(x, *[-1] * count))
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


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2 and so on."""

    dtype: DType
    operands = 0
    view = True

    def infer(self, size: Dim) -> Spec:
        return Spec(self.dtype, countable(self, not_negative(self, (size,))))

    def reference(self, size: int) -> np.ndarray:
        return np.arange(size).astype(self.dtype.numpy, copy=False)

    def lower(self, shape: Shape, size: Idx) -> Array:
        return Array(self.dtype, shape, lambda index: scalar.cast(as_expr(index[0]), self.dtype))


hooks.stack, hooks.ensure_shape = stack, ensure_shape
