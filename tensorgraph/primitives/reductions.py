"""Ops that combine the elements along axes: reductions, running totals, softmax and sorting."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, float32, int32, int64
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Routine, Shape, replaced
from tensorgraph.loops.expr import Expr
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.checks import NUMBERS, REALS, common_dtype, wide
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.families import Composite, Fused

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum, "logaddexp": np.logaddexp}


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines with "add", "mul", "max" or "min", and drops the axes. On bools the last two are any and all."""

    op: str
    axes: tuple[int, ...]  # Sorted, and not negative.

    @property
    def name(self) -> str:
        return "reduce_" + {"add": "sum", "mul": "prod"}.get(self.op, self.op)

    def infer(self, x: Tensor) -> Spec:
        dtype = common_dtype(self, NUMBERS if self.op in ("add", "mul") else "b" + REALS, x)
        return Spec(dtype, tuple(x.dims[axis] for axis in range(rank(x)) if axis not in self.axes))

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = wide(x)
        return UFUNCS[self.op].reduce(x, self.axes, x.dtype, initial=_identity(self.op, x.dtype))

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [x], cotangent = node.args, keep_axes(cotangents[0], self.axes)
        if self.op == "add":
            return [views.broadcast(cotangent, dims(x))]
        if self.op == "mul":
            return [ew.multiply_no_nan(ew.conjugate(_product_of_others(x, self.axes)), cotangent)]
        chosen = ew.cast(x == keep_axes(node.outputs[0], self.axes), x.dtype)  # Ties share the cotangent.
        return [ew.multiply_no_nan(chosen / reduce("add", chosen, self.axes, keep=True), cotangent)]

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return reduce(self.op, x, [axis + 1 for axis in self.axes])

    def expand(self, x: Tensor) -> Tensor | None:
        """As two real sums, a long complex one is cut into chunks, which keeps it accurate."""
        in_parts = x.dtype.is_complex and self.op == "add"
        return ew.make_complex(self(ew.real(x)), self(ew.imag(x))) if in_parts else None

    def lower(self, shape: Shape, x: Array) -> Array | None:
        if x.dtype.is_complex:
            return None

        def at(index: Shape) -> Expr:
            def element(inner: Shape) -> Expr:
                kept, gone = iter(index), iter(inner)
                return x[[next(gone if axis in self.axes else kept) for axis in range(len(x.shape))]]

            return scalar.reduce(self.op, [x.shape[axis] for axis in self.axes], element)

        return Array(x.dtype, shape, at)


@functools.cache
def _identity(op: str, dtype: np.dtype) -> Any:
    return scalar.identity(op, as_dtype(dtype))


def reduce(op: str, x: Tensor, axes: Sequence[int] | None = None, keep: bool = False) -> Tensor:
    axes = tuple(range(rank(x)) if axes is None else sorted(axes))
    result = Reduce(op, axes)(x)
    return keep_axes(result, axes) if keep else result


def keep_axes(reduced: Tensor, axes: Sequence[int]) -> Tensor:
    """Puts the reduced axes back, with size 1."""
    sizes = list(dims(reduced))
    for axis in axes:
        sizes.insert(axis, 1)
    return views.reshape(reduced, sizes)


def _product_of_others(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Without dividing, so that it holds at zeros."""
    order = [*(axis for axis in range(rank(x)) if axis not in axes), *axes]
    moved = views.permute(x, order)
    last = rank(x) - len(axes)
    rows = views.reshape(moved, [*dims(moved)[:last], math.prod(dims(moved)[last:])])
    others = scan("mul", rows, last, exclusive=True) * scan("mul", rows, last, exclusive=True, reverse=True)
    return views.permute(views.reshape_like(others, moved), np.argsort(order).tolist())


@dataclass(frozen=True)
class ArgReduce(Primitive):
    """The first position of the "max" or "min" along an axis. A NaN beats every number."""

    op: str
    axis: int

    def infer(self, x: Tensor) -> Spec:
        common_dtype(self, "b" + REALS, x)
        require(x.dims[self.axis] > 0, "arg{} got an empty axis {} in shape {}.", self.op, self.axis, x.dims)
        return Spec(int64, replaced(x.dims, self.axis))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.argmax if self.op == "max" else np.argmin)(wide(x), self.axis)

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return replace(self, axis=self.axis + 1)(x)

    def expand(self, x: Tensor) -> Tensor:
        size = dims(x)[self.axis]
        dtype = int32 if isinstance(size, int) and size < 2**31 else int64
        positions = views.reshape(views.Iota(dtype)(size), replaced([1] * rank(x), self.axis, size))
        best = (x == reduce(self.op, x, [self.axis], keep=True)) | (x != x)
        return ew.cast(reduce("min", ew.where(best, positions, dtype.max), [self.axis]), int64)


@dataclass(frozen=True)
class Scan(Primitive):
    """The running "add", "mul" or "logaddexp" along an axis, from the far end if `reverse`."""

    op: str
    axis: int
    reverse: bool = False

    def infer(self, x: Tensor) -> Spec:
        return Spec(common_dtype(self, "f" if self.op == "logaddexp" else NUMBERS, x), x.dims)

    def reference(self, x: np.ndarray) -> np.ndarray:
        x, flipped = wide(x), (self.axis,) if self.reverse else ()
        return np.flip(UFUNCS[self.op].accumulate(np.flip(x, flipped), self.axis, x.dtype), flipped)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [x], [y], [cotangent] = node.args, node.outputs, cotangents
        back = replace(self, reverse=not self.reverse)
        if self.op == "add":
            return [back(cotangent)]
        if self.op == "logaddexp":  # Stays among logarithms, so each sign of the cotangent goes alone.
            logs = [ew.where(c > 0, ew.log(c) - y, -math.inf) for c in (cotangent, -cotangent)]
            return [ew.exp(back(logs[0]) + x) - ew.exp(back(logs[1]) + x)]
        # Dividing by x fails at a zero, and only the first zero has any influence.
        zero, sum_back = x == 0, replace(back, op="add")
        first = zero & (replace(self, op="add")(ew.cast(zero, int64)) == 1)
        at_first = sum_back(ew.conjugate(self(ew.where(first, 1, x))) * cotangent)
        elsewhere = sum_back(ew.conjugate(y) * cotangent) / ew.conjugate(ew.where(zero, 1, x))
        return [ew.where(first, at_first, elsewhere)]

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return replace(self, axis=self.axis + 1)(x)

    def expand(self, x: Tensor) -> Tensor | None:
        return ew.cast(self(ew.cast(x, float32)), x.dtype) if scalar.is_half(x.dtype) else None

    def lower(self, shape: Shape, x: Array) -> Array:
        outer, inner = math.prod(shape[: self.axis]), math.prod(shape[self.axis + 1 :])
        numbers = [outer, shape[self.axis], inner, int(self.reverse)]
        return Buffer(x.dtype, shape, Routine(f"scan_{self.op}", [x.stored()], numbers))


def scan(op: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    if exclusive:
        amounts = replaced([0] * (2 * rank(x)), axis + rank(x) * reverse, 1)
        start = convert(-math.inf if op == "logaddexp" else scalar.identity(op, x.dtype), x.dtype)
        x = slicing.slice_axis(slicing.Pad()(x, start, *amounts), axis, int(reverse), dims(x)[axis])
    return Scan(op, axis, reverse)(x)


@dataclass(frozen=True)
class Softmax(Composite):
    """Softmax along the last axis, or its logarithm."""

    log: bool = False
    compile_above = 2**16

    def infer(self, x: Tensor) -> Spec:
        require(x.dims != (), "softmax needs at least one axis, but got a scalar.")
        return Spec(common_dtype(self, "f", x), x.dims)

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return self(x)

    def expand(self, x: Tensor) -> Tensor:
        if scalar.is_half(x.dtype):
            return ew.cast(self(ew.cast(x, float32)), x.dtype)
        shifted = x - _along_last("max", x)
        if self.log:
            return shifted - ew.log(_along_last("add", ew.exp(shifted)))
        powers = ew.exp(shifted)
        return powers * (1 / _along_last("add", powers))

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [Fused(_log_softmax_vjp if self.log else _softmax_vjp, self.compile_above)(*node.outputs, *cotangents)]


def _softmax_vjp(y: Tensor, cotangent: Tensor) -> Tensor:
    return y * (cotangent - _along_last("add", cotangent * y))


def _log_softmax_vjp(y: Tensor, cotangent: Tensor) -> Tensor:
    return cotangent - ew.exp(y) * _along_last("add", cotangent)


@deferrable
def _along_last(op: str, x: Tensor) -> Tensor:
    return reduce(op, x, [rank(x) - 1], keep=True)


@dataclass(frozen=True)
class ArgSort(Primitive):
    """The positions that sort the last axis. Ties keep their order, and NaN counts as the largest value."""

    descending: bool = False

    def infer(self, x: Tensor) -> Spec:
        common_dtype(self, REALS, x)
        require(x.dims != (), "Cannot sort a scalar.")
        return Spec(int32, x.dims)

    def reference(self, x: np.ndarray) -> np.ndarray:
        if not self.descending:
            return np.argsort(wide(x), kind="stable")
        return x.shape[-1] - 1 - np.argsort(wide(x)[..., ::-1], kind="stable")[..., ::-1]

    def batch(self, batch: Any, x: Tensor) -> Tensor:
        return self(x)

    def expand(self, x: Tensor) -> Tensor | None:
        return self(ew.cast(x, float32)) if scalar.is_half(x.dtype) else None

    def lower(self, shape: Shape, x: Array) -> Array:
        numbers = [math.prod(shape[:-1]), shape[-1], int(self.descending)]
        return Buffer(int32, shape, Routine("argsort", [x.stored()], numbers, [Buffer(int32, shape[-1:])]))
