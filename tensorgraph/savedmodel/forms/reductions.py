"""Reductions, running totals, softmax and sorting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, as_dtype, int32, int64
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import sorting
from tensorgraph.ops.arguments import as_axis, with_any_rank
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import reductions, views
from tensorgraph.primitives.deferred import static
from tensorgraph.savedmodel.exporting import number, op, ops, ranked, result_spec, saves, vector
from tensorgraph.savedmodel.forms.shapes import shape_vector
from tensorgraph.savedmodel.importing import loads, made_by, sizes_of

REDUCTIONS = {"add": "Sum", "mul": "Prod", "max": "Max", "min": "Min"}
LOGICAL = {"max": "Any", "min": "All"}
SCANS = {"add": "Cumsum", "mul": "Cumprod", "logaddexp": "CumulativeLogsumexp"}
POSITIONS = {"max": "ArgMax", "min": "ArgMin"}


@saves(reductions.Reduce)
def save_reduce(primitive: reductions.Reduce, x: Tensor) -> Tensor:
    return op((LOGICAL if x.dtype.is_bool else REDUCTIONS)[primitive.op], x, vector(primitive.axes, int32))


@saves(views.Unbroadcast)
def save_unbroadcast(primitive: views.Unbroadcast, x: Tensor, *sizes: Any) -> Tensor:
    if x.dims is not None and all(type(size) is int for size in sizes):
        extra = rank(x) - len(sizes)
        axes = [*range(extra), *(extra + k for k, size in enumerate(sizes) if size == 1)]
        return views.reshape(reductions.reduce("add", x, axes), sizes)
    target = vector(sizes)
    summed = ops("BroadcastGradientArgs", shape_vector(x), target, out=[ranked(int64, 1)] * 2)[1]
    return op("Reshape", op("Sum", x, summed, out=Spec(x.dtype, None)), target)


@dataclass(frozen=True)
class BroadcastAxes(Primitive):
    """The axes along which the first of two shapes is broadcast. A gradient sums over them, and reshapes."""

    def infer(self, shape: Tensor, other: Tensor) -> Spec:
        return ranked(shape.dtype, 1)

    def reference(self, shape: Any, other: Any) -> np.ndarray:
        sizes = [*[1] * (len(other) - len(shape)), *shape]
        return np.flatnonzero(np.equal(sizes, 1) & (not np.array_equal(shape, other))).astype(shape.dtype)

    def expand(self, shape: Tensor, other: Tensor) -> Tensor | None:
        values = constant_value(shape), constant_value(other)
        return None if any(value is None for value in values) else convert(self.reference(*values))


saves(BroadcastAxes)(lambda primitive, *shapes: ops("BroadcastGradientArgs", *shapes, out=[result_spec()] * 2)[0])


@loads("BroadcastGradientArgs")
def broadcast_axes(a: Tensor, b: Tensor) -> list[Tensor]:
    known = [BroadcastAxes().expand(*pair) for pair in [(a, b), (b, a)]]
    return known if known[0] is not None else [BroadcastAxes()(a, b), BroadcastAxes()(b, a)]  # type: ignore[return-value]


def _unbroadcast(x: Tensor, shape: Tensor, other: Tensor) -> Tensor:
    """Sums over the BroadcastAxes, which may be among the leading axes alone, and keeps them."""
    sizes = sizes_of(shape)
    count = max(len(sizes), len(sizes_of(other)))
    return views.Unbroadcast()(x, *[1] * (count - len(sizes)), *sizes, *dims(x)[count:])


def axes_of(x: Tensor, axes: Tensor) -> list[int]:
    return sorted({as_axis(axis, rank(x)) for axis in np.ravel(static(axes)).tolist()})


def _reduce(how: str) -> Any:
    def reduce(x: Tensor, axes: Any, *, keep_dims: bool = False) -> Tensor:
        if how == "add" and (broadcast := made_by(axes, BroadcastAxes)):
            return with_any_rank(_unbroadcast, x, *broadcast.args)
        return reductions.reduce(how, x, axes_of(x, axes), keep_dims)

    return reduce


@saves(reductions.ArgReduce)
def save_position(primitive: reductions.ArgReduce, x: Tensor) -> Tensor:
    return op(POSITIONS[primitive.op], x, number(primitive.axis, int32))


def _position(how: str) -> Any:
    def position(x: Tensor, axis: Tensor, *, output_type: DType = int64) -> Tensor:
        return ew.cast(reductions.ArgReduce(how, *axes_of(x, axis))(x), output_type)

    return position


@saves(reductions.Scan)
def save_scan(primitive: reductions.Scan, x: Tensor) -> Tensor:
    return op(SCANS[primitive.op], x, number(primitive.axis, int32), reverse=primitive.reverse)


def _scan(how: str) -> Any:
    def scan(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        return reductions.scan(how, x, axes_of(x, axis)[0], exclusive, reverse)

    return scan


for _table, _rule in ((REDUCTIONS, _reduce), (LOGICAL, _reduce), (POSITIONS, _position), (SCANS, _scan)):
    for _how, _kind in _table.items():
        loads(_kind)(_rule(_how))


@saves(reductions.Softmax)
def save_softmax(primitive: reductions.Softmax, x: Tensor) -> Tensor:
    return op("LogSoftmax" if primitive.log else "Softmax", x)


loads("Softmax")(lambda x: reductions.Softmax()(x))
loads("LogSoftmax")(lambda x: reductions.Softmax(log=True)(x))


@saves(reductions.ArgSort)
def save_argsort(primitive: reductions.ArgSort, x: Tensor) -> Tensor:
    """TopKV2 sorts only downward and has no place for NaN, so it gets integers that are in the same order."""
    if x.dtype.is_floating:
        dtype = as_dtype(f"int{8 * x.dtype.size}")
        bits = ew.Bitcast(dtype)(views.stop_gradient(x))
        x = ew.where(x != x, dtype.max, ew.where(bits < 0, convert(dtype.min, dtype) - bits, bits))
    keys = x if primitive.descending else ~x
    return ops("TopKV2", keys, number(dims(x)[-1], int32), out=[x.spec, result_spec()])[1]


@loads("TopK", "TopKV2", attrs=["k"])
def top_k(x: Tensor, k: Tensor, *, index_type: DType = int32) -> list[Tensor]:
    values, indices = sorting.top_k(x, k)
    return [values, ew.cast(indices, index_type)]
