"""Changing the dtype of a tensor, and the parts of complex numbers."""

from typing import Any

import numpy as np

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import DType, as_dtype, complex128, float32, float64, uint8
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import positions, with_axis
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.reductions import reduce


@shortcuts.cast
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """`x` in another dtype. Floats round toward zero, and complex numbers lose their imaginary part."""
    if isinstance(x, IndexedSlices):
        return IndexedSlices(cast(x.values, dtype), x.indices, x.dense_shape)
    dtype = as_dtype(dtype)
    double = dtype in (float64, complex128)  # Python's floats then keep all of their digits.
    return ew.cast(convert(x, hint=float64 if double else None), dtype)


def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Like `cast`, but values that the dtype cannot hold become the nearest that it can."""
    x, dtype = convert(value), as_dtype(dtype)
    if x.dtype.is_complex and dtype.is_complex:
        return ew.make_complex(*(saturate_cast(part(x), dtype.real_dtype) for part in (real, imag)))
    x, target = ew.real(x), dtype.real_dtype
    for clip, bound, own in ((ew.maximum, target.min, x.dtype.min), (ew.minimum, target.max, x.dtype.max)):
        exact = min(int(bound), int(own), key=abs)
        limit = np.array(exact if x.dtype.is_integer else float(exact), x.dtype.numpy)
        if abs(int(limit)) > abs(exact):  # It was rounded outward.
            limit = np.nextafter(limit, np.zeros_like(limit))
        x = clip(x, convert(limit))
    return ew.cast(x, dtype)


@deferrable
def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    """The same bytes as another dtype. A narrower one adds a last axis, and a wider one consumes it."""
    x, dtype = convert(input), as_dtype(type)
    if x.dtype.kind not in "biufc" or not dtype.is_numeric:
        raise DTypeError(f"Cannot bitcast {x.dtype.name} to {dtype.name}.")
    x = ew.cast(x, uint8) if x.dtype.is_bool else x
    if x.dtype.size == dtype.size and not (x.dtype.is_complex or dtype.is_complex):
        return x if x.dtype is dtype else ew.Bitcast(dtype)(x)
    shape = dims(x)
    if x.dtype.size > dtype.size:
        shape = (*shape, x.dtype.size // dtype.size)
    elif x.dtype.size < dtype.size:
        ratio, problem = dtype.size // x.dtype.size, "A bitcast from {} to {} needs a last axis of size {}."
        require(bool(shape) and shape[-1] == ratio, problem, x.dtype.name, dtype.name, ratio)
        shape = shape[:-1]
    x = slicing.stack([real(x), imag(x)], rank(x)) if x.dtype.is_complex else x
    flat = _regroup(views.reshape(x, [-1]), dtype.real_dtype)
    if dtype.is_complex:
        flat = ew.make_complex(*(slicing.slice_axis(flat, 0, k, dims(flat)[0] // 2, 2) for k in (0, 1)))
    return views.reshape(flat, shape)


def _regroup(x: Tensor, dtype: DType) -> Tensor:
    """A vector's bytes as a vector of another real dtype. The lowest byte comes first."""
    small, large = sorted((x.dtype.size, dtype.size))
    source, target, wide = (as_dtype(f"uint{8 * size}") for size in (x.dtype.size, dtype.size, large))
    bits, shifts = ew.Bitcast(source)(x), positions(large // small, dtype=wide) * (8 * small)
    if source is wide:
        bits = views.reshape(ew.cast(ew.right_shift(with_axis(bits, 1), shifts), target), [-1])
    else:
        parts = views.reshape(ew.cast(bits, wide), [-1, large // small])
        bits = reduce("add", ew.left_shift(parts, shifts), [1])
    return ew.Bitcast(dtype)(bits)


def complex_(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """The complex numbers with these parts."""
    return ew.make_complex(*convert_alike(real, imag, hint=float32))


def real(input: Any, name: str | None = None) -> Tensor:
    """The real part."""
    return ew.real(convert(input))


def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part, which is zero for a real tensor."""
    x = convert(input)
    return ew.imag(x) if x.dtype.is_complex else views.zeros_like(x)


def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate."""
    return ew.conjugate(convert(x))


def angle(input: Any, name: str | None = None) -> Tensor:
    """The argument of each number, in radians."""
    x = convert(input)
    if x.dtype.is_complex:
        return ew.where(x == 0, 0, special.atan2(ew.imag(x), ew.real(x)))
    return ew.where(x < 0, convert(np.pi, x.dtype), 0)
