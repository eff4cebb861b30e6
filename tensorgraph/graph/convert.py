"""From Python and NumPy data to tensors, by TensorFlow's dtype rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph import dtypes
from tensorgraph.graph.basics import Constant
from tensorgraph.graph.context import hooks, state
from tensorgraph.graph.dtypes import DType, as_dtype, float32
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import EagerTensor, Tensor, TensorLike

# The kinds of dtype that Python data of each kind may be given.
_FITS = {"b": "biufc", "i": "biufc", "u": "biufc", "f": "fc", "c": "c", "s": "s"}
_NUMERIC = {np.dtype(name): as_dtype(name) for name in "float32 float64 int32 int64 uint8 bool".split()}


class ConversionError(DTypeError, ValueError):
    """A value cannot be a tensor of the dtype asked for."""


def convert(value: Any, dtype: Any = None, hint: Any = None) -> Tensor:
    """A tensor for `value`. `dtype` is required of it; `hint` is used if the data fits it."""
    if dtype is not None and type(dtype) is not DType:
        dtype = as_dtype(dtype)
    if isinstance(value, TensorLike):
        tensor = value._as_tensor()
        if dtype is not None and tensor.dtype is not dtype:
            if _yields(tensor, dtype):
                return hooks.cast(tensor, dtype)
            raise ConversionError(
                f"Expected a tensor of dtype {dtype.name}, but got {tensor.dtype.name}. "
                "Tensors are never converted silently; use tf.cast."
            )
        return tensor
    if type(value) is float and dtype is hint is None:
        dtype = float32
    if type(value) in (float, int) and dtype is not None and dtype.kind == "f":
        return from_array(state.quietly(np.array, value, dtype.numpy), dtype)
    if type(value) is np.ndarray and hint is None and (own := _NUMERIC.get(value.dtype)) and (dtype or own) is own:
        return from_array(value.copy(), own)
    if isinstance(value, list | tuple) and (inside := first_tensor(value)) is not None:
        return hooks.stack([convert(item, dtype or inside.dtype) for item in value])
    if state.device is not None and hasattr(value, "__cuda_array_interface__"):
        return convert(state.device.copied(value), dtype)
    return from_array(*to_array(value, dtype, hint and as_dtype(hint)))


def convert_alike(*values: Any, hint: Any = None) -> list[Tensor]:
    """Converts operands that must share a dtype. Tensors decide it, then arrays, then the first value."""
    leader = first_tensor(values)
    if state.builder is not None and any(getattr(value, "weak", False) for value in values):
        tensors = [x for x in values if isinstance(x, TensorLike)]
        for dtype in [x.dtype for x in tensors] + [float32] * (float in map(type, values)):
            if dtype.kind in "fc" and all(x.dtype is dtype or _yields(x, dtype) for x in tensors):
                return [convert(value, dtype) for value in values]
    if leader is not None:
        return [v._as_tensor() if isinstance(v, TensorLike) else convert(v, leader.dtype) for v in values]
    first = next((v for v in values if isinstance(v, np.ndarray | np.generic)), values[0])
    dtype = to_array(first, None, hint and as_dtype(hint))[1]
    return [convert(value, dtype) for value in values]


def as_number(x: Any) -> Tensor:
    """Marks a new symbolic scalar, such as a length or a counter, that mixes with floats as a number does."""
    x.weak = True
    return x


def _yields(x: TensorLike, dtype: DType) -> bool:
    """A float only narrows, since it has lost the digits that a wider one would have had."""
    return x.weak and dtype.kind in "fc" and (x.dtype.is_integer or dtype.real_dtype.size <= x.dtype.size)


def from_array(array: np.ndarray, dtype: DType) -> Tensor:
    """A tensor of an array that nobody will change."""
    thread = state.__dict__
    if thread["builder"] is None and thread["device"] is None:
        return EagerTensor(array, dtype)
    return Constant(array, dtype)()


def first_tensor(values: Sequence[Any]) -> TensorLike | None:
    """The first tensor or variable in nested lists."""
    if len(values) > 8 and set(map(type, values)) <= {int, float}:
        return None
    for value in values:
        if isinstance(value, TensorLike):
            return value
        if isinstance(value, list | tuple) and (found := first_tensor(value)) is not None:
            return found
    return None


def to_array(value: Any, dtype: DType | None = None, hint: DType | None = None) -> tuple[np.ndarray, DType]:
    """A fresh array of data that holds no tensors, and its dtype."""
    try:
        array = np.asarray(value)
    except UnicodeError:  # Text and bytes together.
        array = np.array(value, object)
    except ValueError as error:
        raise ValueError(f"Cannot make a tensor of a sequence that is not rectangular: {error}") from None
    if array.dtype.kind in "OSUT":
        array = _strings_or_numbers(value)
    natural = dtypes.int64 if isinstance(value, TensorShape) and not array.size else as_dtype(array.dtype)
    typed = _has_own_dtype(value)
    fits = _FITS[natural.kind] if array.size else "biufcs"
    if dtype is None and hint is not None and hint.kind in fits and hint.is_bool == natural.is_bool:
        dtype = hint
    if dtype is None:
        dtype = natural if typed else _python_dtype(array, natural)
    elif dtype.kind not in fits and not (typed and "s" not in (natural.kind, dtype.kind)):
        raise ConversionError(f"Cannot convert {_brief(value)} to a tensor of dtype {dtype.name}.")
    return state.quietly(np.array, array, dtype.numpy, order="C"), dtype


def _has_own_dtype(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return hasattr(value, "__array__") or isinstance(value, memoryview)


def _python_dtype(array: np.ndarray, natural: DType) -> DType:
    if natural is dtypes.float64:
        return dtypes.float32
    if natural is dtypes.int64 and (not array.size or -(2**31) <= array.min() <= array.max() < 2**31):
        return dtypes.int32
    return natural


def _strings_or_numbers(value: Any) -> np.ndarray:
    """Goes through the original objects, because NumPy's own string types drop trailing zero bytes."""
    objects = np.array(value, object)
    items = objects.ravel().tolist()
    if all(isinstance(item, str | bytes) for item in items):
        objects.flat[:] = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
        return objects
    if all(isinstance(item, int | float | np.number) for item in items):
        numbers = np.array(objects.tolist())
        if numbers.dtype != object:
            return numbers
    raise ConversionError(f"Cannot convert {_brief(value)} to a tensor: it must be all numbers or all strings.")


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
