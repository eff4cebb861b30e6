"""Arrays, shapes and dtypes to and from their messages."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorgraph.formats import messages
from tensorgraph.graph.dtypes import DType, as_dtype, string, zero_of
from tensorgraph.graph.errors import OperandError, UnimplementedError
from tensorgraph.graph.shapes import TensorShape

# The typed list of a TensorProto for each dtype. The narrow integers share `int_val`.
_LISTS = {
    "float16": "half_val", "bfloat16": "half_val", "float32": "float_val", "float64": "double_val",
    "complex64": "scomplex_val", "complex128": "dcomplex_val", "int64": "int64_val", "uint32": "uint32_val",
    "uint64": "uint64_val", "bool": "bool_val", "string": "string_val",
}  # fmt: skip
MAX_RANK = 64  # NumPy's.
MAX_CONSTANT = 1 << 31  # The bytes of a TensorProto, once its last value is repeated.


def dtype_from_proto(number: int) -> DType:
    try:
        return as_dtype(number)
    except TypeError:
        raise UnimplementedError(None, None, f"TensorFlow's dtype number {number} is not supported.") from None


def is_plain(number: int) -> bool:
    """Whether this is the number of a dtype of ours whose elements are values, and not handles."""
    try:
        return as_dtype(number).kind != "h"
    except TypeError:
        return False


def is_possible(sizes: Sequence[int], dtype: DType) -> bool:
    """Whether an array can have this shape, memory permitting."""
    return len(sizes) <= MAX_RANK and min([0, *sizes]) == 0 and math.prod(filter(None, sizes)) * dtype.size < 1 << 63


def shape_to_proto(shape: TensorShape | Iterable[int | None] | None) -> Any:
    sizes = TensorShape(shape).dims
    if sizes is None:
        return messages.TensorShapeProto(unknown_rank=True)
    return messages.TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in sizes])


def shape_from_proto(proto: Any) -> TensorShape:
    return TensorShape(None if proto.unknown_rank else [None if d.size < 0 else d.size for d in proto.dim])


def to_proto(array: np.ndarray) -> Any:
    """A TensorProto of an array of numbers, or of `bytes` objects."""
    dtype = as_dtype(array.dtype)
    proto = messages.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(array.shape))
    if dtype is string:
        proto.string_val.extend(array.ravel().tolist())
    else:
        proto.tensor_content = array.tobytes()
    return proto


def to_listed_proto(array: np.ndarray) -> Any:
    """Like `to_proto`, with the elements in the typed list."""
    dtype, values = as_dtype(array.dtype), array.ravel()
    proto = messages.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape_to_proto(array.shape))
    if (field := _LISTS.get(dtype.name, "int_val")) == "half_val" or dtype.is_complex:
        values = values.view(dtype.real_dtype.numpy if dtype.is_complex else np.uint16)
    getattr(proto, field).extend(values.tolist())
    return proto


def from_proto(proto: Any) -> np.ndarray:
    """The read-only array that a TensorProto holds. `as_dtype(array.dtype)` is its dtype."""
    dtype, shape = dtype_from_proto(proto.dtype), shape_from_proto(proto.tensor_shape)
    if dtype.kind == "h" or not shape.is_fully_defined():
        raise OperandError(f"A TensorProto cannot hold a {dtype.name} tensor of shape {shape}.")
    sizes, content = shape.as_list(), proto.tensor_content
    if not is_possible(sizes, dtype):
        raise OperandError(f"No tensor can have the shape {shape}.")
    count = math.prod(sizes)
    if count * dtype.size > MAX_CONSTANT:
        raise OperandError(f"A constant of shape {shape} is over the limit of {MAX_CONSTANT} bytes.")
    if content:
        if dtype is string or len(content) != count * dtype.size:
            raise OperandError(f"{len(content)} bytes are not a {dtype.name} tensor of shape {shape}.")
        return np.frombuffer(content, dtype.numpy).reshape(sizes)
    values = _listed(proto, dtype)
    if len(values) > max(count, 1):
        raise OperandError(f"{len(values)} values are too many for a tensor of shape {shape}.")
    if len(values) == 0:
        values = np.full(1, zero_of(dtype), dtype.numpy)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), sizes)
    return np.pad(values, (0, count - len(values)), "edge").reshape(sizes)  # The last value repeats.


def _listed(proto: Any, dtype: DType) -> np.ndarray:
    field = _LISTS.get(dtype.name, "int_val")
    values = list(getattr(proto, field))
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype.numpy)
    if dtype.is_complex:
        return np.array(values[: len(values) // 2 * 2], dtype.real_dtype.numpy).view(dtype.numpy)
    return np.array(values, np.int32 if field == "int_val" else dtype.numpy).astype(dtype.numpy, copy=False)
