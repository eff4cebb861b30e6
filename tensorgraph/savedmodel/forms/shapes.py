"""Constants, sizes, and the ops that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Size, dims, rank, require
from tensorgraph.graph.convert import convert, from_array
from tensorgraph.graph.dtypes import DType, as_dtype, int32, int64
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import UNKNOWN, Spec, dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import creation
from tensorgraph.ops.arguments import as_axis, with_axis
from tensorgraph.ops.shapes import squeeze as squeezed
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import static
from tensorgraph.savedmodel.exporting import number, op, ranked, saves, vector
from tensorgraph.savedmodel.flows import Node
from tensorgraph.savedmodel.importing import loads, size_of, sizes_of


def shape_vector(x: Tensor, dtype: DType = int64) -> Tensor:
    """For a rule that saves: the shape of a tensor of any rank."""
    return op("Shape", x, out=Spec(dtype, (UNKNOWN if x.ndim is None else x.ndim,)))


@loads("Const")
def constant(*, value: np.ndarray) -> Tensor:
    dtype = as_dtype(value.dtype)
    if value.size > 256 and dtype.kind != "s" and not any(value.strides):  # One value, repeated.
        return views.broadcast(from_array(np.array(value.flat[0], value.dtype), dtype), value.shape)
    return from_array(value, dtype)


@saves(Size)
def save_size(primitive: Size, x: Tensor) -> Tensor:
    window = [vector([k]) for k in (primitive.axis, primitive.axis + 1, 1)]
    return op("StridedSlice", shape_vector(x), *window, shrink_axis_mask=1)


@loads("Shape")
def shape(x: Tensor, *, out_type: DType = int32) -> Tensor:
    return slicing.stack([number(size, out_type) for size in dims(x)]) if rank(x) else convert([], out_type)


@loads("ShapeN")
def shapes(*tensors: Tensor, out_type: DType = int32) -> list[Tensor]:
    return [shape(x, out_type=out_type) for x in tensors]


@loads("Size")
def size(x: Tensor, *, out_type: DType = int32) -> Tensor:
    return number(math.prod(dims(x)), out_type)


loads("Rank")(lambda x: convert(rank(x), int32))
loads("Identity", pure=False, references=1)(lambda x: x)
loads("Snapshot", "PreventGradient", "PlaceholderWithDefault", "DeepCopy", "GuaranteeConst")(lambda x: x)
loads("StopGradient")(lambda x: views.stop_gradient(x))
loads("NoOp", "ControlTrigger")(lambda: [])


@loads("Placeholder", "PlaceholderV2", pure=False)
def unfed(*, node: Node) -> None:
    raise OperandError(f"The placeholder {node.name} is needed, but it is given no value.")


@saves(views.Identity)
def save_identity(primitive: views.Identity, x: Tensor) -> Tensor:
    return op("StopGradient" if primitive.stops else "Identity", x)


@saves(views.EnsureShape)
def save_ensure_shape(primitive: views.EnsureShape, x: Tensor, *sizes: Any) -> Tensor:
    checked = op("EnsureShape", x, shape=TensorShape([n if type(n) is int and n >= 0 else None for n in sizes]))
    for axis, wanted in enumerate(sizes):
        if isinstance(wanted, Tensor):
            fits = (number(wanted) == Size(axis)(checked)) | (wanted == -1)
            require(fits, "Expected a tensor of shape {}, but got shape {}.", sizes, dims(checked))
    return checked


@loads("EnsureShape")
def ensure_shape(x: Tensor, *, shape: TensorShape) -> Tensor:
    return views.ensure_shape(x, dims_of(shape))


@saves(views.Reshape)
def save_reshape(primitive: views.Reshape, x: Tensor, *sizes: Any) -> Tensor:
    return op("Reshape", x, vector(sizes))


loads("Reshape")(lambda x, sizes: views.reshape(x, sizes_of(sizes)))
loads("ExpandDims")(lambda x, axis: with_axis(x, as_axis(axis, rank(x) + 1)))


@loads("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    if not squeeze_dims:
        return squeezed(x)
    axes = [as_axis(axis, rank(x)) for axis in squeeze_dims]
    return views.reshape(x, [size for axis, size in enumerate(dims(x)) if axis not in axes])


@saves(views.Transpose)
def save_transpose(primitive: views.Transpose, x: Tensor) -> Tensor:
    return op("Transpose", x, vector(primitive.permutation, int32))


loads("Transpose")(lambda x, order: views.permute(x, [as_axis(k, rank(x)) for k in static(order)]))


@saves(views.Broadcast)
def save_broadcast(primitive: views.Broadcast, x: Tensor, *sizes: Any) -> Tensor:
    return op("Fill", vector(sizes), x) if x.dims == () else op("BroadcastTo", x, vector(sizes))


loads("BroadcastTo")(lambda x, sizes: views.broadcast(x, sizes_of(sizes)))
loads("Fill")(lambda sizes, x: views.broadcast(x, sizes_of(sizes)))


@saves(slicing.Concat)
def save_concat(primitive: slicing.Concat, *parts: Tensor) -> Tensor:
    return op("ConcatV2", *parts, number(primitive.axis, int32)) if parts[1:] else op("Identity", *parts)


@loads("ConcatV2")
def concat(*args: Tensor) -> Tensor:
    axis = static(args[-1])
    return slicing.Concat(axis if axis >= 0 else as_axis(axis, rank(args[0])))(*args[:-1])


@loads("Pack")
def pack(*tensors: Tensor, axis: int = 0) -> Tensor:
    return slicing.stack(tensors, as_axis(axis, rank(tensors[0]) + 1))


@saves(slicing.Pad)
def save_pad(primitive: slicing.Pad, x: Tensor, fill: Tensor, *amounts: Any) -> Tensor:
    count = len(amounts) // 2
    pairs = vector([amount for pair in zip(amounts, amounts[count:]) for amount in pair])
    return op("PadV2", x, views.reshape(pairs, [count, 2]), fill)


@loads("Pad", "PadV2")
def pad(x: Tensor, pairs: Tensor, fill: Tensor | None = None) -> Tensor:
    amounts = sizes_of(pairs)
    return slicing.Pad()(x, views.zeros([], x.dtype) if fill is None else fill, *amounts[::2], *amounts[1::2])


@saves(views.Iota)
def save_iota(primitive: views.Iota, count: Any) -> Tensor:
    dtype = int32 if primitive.dtype is int32 else int64
    numbers = op("Range", *[number(n, dtype) for n in (0, count, 1)], out=ranked(dtype, 1))
    return ew.cast(numbers, primitive.dtype)


@loads("Range")
def numbers(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if start.dtype.is_integer and (constant_value(start), constant_value(delta)) == (0, 1):
        return views.Iota(start.dtype)(size_of(limit))
    return creation.range_(start, limit, delta)
