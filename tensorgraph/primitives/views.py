"""Primitives that compute nothing: each element of the result is an element of an operand."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.context import hooks
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, int64, zero_of
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Dims, Spec, equal
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Shape, is_not, offset, unravel
from tensorgraph.loops.expr import Expr, Idx, as_expr
from tensorgraph.primitives.checks import choose, countable, is_measured, not_negative, wide, with_rank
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


def assume_rank(x: Tensor, count: int) -> Tensor:
    """Gives a tensor of unknown rank this one, which is checked at run time. Any other stays as it is."""
    return x if x.dims is not None else EnsureShape()(x, *[-1] * count)


def _quotient(above: Sequence[Dim], below: Sequence[Dim]) -> Dim:
    """Of the products of some sizes. A zero below cancels one above."""
    if all(isinstance(n, int) and n for n in below):
        return math.prod(above) // math.prod(below)
    zeros = [sum(choose(equal(n, 0), 1, 0) for n in sizes) for sizes in (above, below)]
    top, bottom = (math.prod(choose(equal(n, 0), 1, n) for n in sizes) for sizes in (above, below))
    return choose(zeros[0] > zeros[1], 0, top // bottom)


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
        rest = _quotient(old, [choose(equal(n, -1), 1, n) if n in unsure else n for n in new])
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
    return broadcast(convert(zero_of(dtype), dtype), sizes)


@deferrable
def broadcast_like(x: Tensor, like: Tensor) -> Tensor:
    return broadcast(x, dims(like))


def zeros_like(x: Tensor) -> Tensor:
    return broadcast_like(convert(zero_of(x.dtype), x.dtype), x)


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


hooks.ensure_shape = ensure_shape
