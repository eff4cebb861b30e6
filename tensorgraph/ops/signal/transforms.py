"""Fourier and cosine transforms."""

import math
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import complex64, float32, float64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_axes, as_scalar, as_sizes, larger, positions
from tensorgraph.ops.rearranging import roll
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.fft import Fft, Irfft, Rfft


def fitted(x: Tensor, sizes: Any) -> Tensor:
    """Crops the last axes to these sizes, or pads their ends with zeros."""
    require(rank(x) >= len(sizes), "Expected at least {} axes, but got shape {}.", len(sizes), x.dims)
    shape, zeros = [*dims(x)[: rank(x) - len(sizes)], *sizes], [0] * rank(x)
    if all(isinstance(size, int) and size == own for size, own in zip(sizes, x.dims[-len(sizes) :])):
        return x
    missing = [larger(size - own, 0) for size, own in zip(sizes, dims(x)[-len(sizes) :])]
    padded = slicing.Pad()(x, convert(0, x.dtype), *zeros, *zeros[len(sizes) :], *missing)
    return slicing.Slice()(padded, *zeros, *shape, *[1] * rank(x))


@deferrable
def _fft(x: Any, count: int, inverse: bool) -> Tensor:
    precise = isinstance(x, np.ndarray) and x.dtype == np.complex128
    return Fft(count, inverse)(convert(x, hint=None if precise else complex64))


@deferrable
def _rfft(x: Any, count: int, fft_length: Any) -> Tensor:
    x = convert(x, hint=float32)
    return Rfft(count)(x if fft_length is None else fitted(x, as_sizes(fft_length, count, "fft_length")))


@deferrable
def _irfft(x: Any, count: int, fft_length: Any) -> Tensor:
    x = convert(x, hint=complex64)
    if fft_length is None:
        return Irfft(count)(x, 2 * (dims(x)[-1] - 1) if rank(x) else 0)
    *rest, length = as_sizes(fft_length, count, "fft_length")
    return Irfft(count)(fitted(x, [*rest, length // 2 + 1]), length)


def fft(input: Any, name: str | None = None) -> Tensor:
    """The Fourier transform of a complex tensor over the last axis."""
    return _fft(input, 1, False)


def ifft(input: Any, name: str | None = None) -> Tensor:
    """The inverse of fft."""
    return _fft(input, 1, True)


def rfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Half the spectrum over the last axis of a real tensor, padded or cropped to `fft_length`."""
    return _rfft(input_tensor, 1, fft_length)


def irfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of rfft. An odd length needs `fft_length`."""
    return _irfft(input_tensor, 1, fft_length)


def fft2d(input: Any, name: str | None = None) -> Tensor:
    """The Fourier transform of a complex tensor over the last two axes."""
    return _fft(input, 2, False)


def ifft2d(input: Any, name: str | None = None) -> Tensor:
    """The inverse of fft2d."""
    return _fft(input, 2, True)


def rfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Half the spectrum over the last two axes of a real tensor, padded or cropped to `fft_length`."""
    return _rfft(input_tensor, 2, fft_length)


def irfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of rfft2d. An odd length needs `fft_length`."""
    return _irfft(input_tensor, 2, fft_length)


def fft3d(input: Any, name: str | None = None) -> Tensor:
    """The Fourier transform of a complex tensor over the last three axes."""
    return _fft(input, 3, False)


def ifft3d(input: Any, name: str | None = None) -> Tensor:
    """The inverse of fft3d."""
    return _fft(input, 3, True)


def rfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Half the spectrum over the last three axes of a real tensor, padded or cropped to `fft_length`."""
    return _rfft(input_tensor, 3, fft_length)


def irfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of rfft3d. An odd length needs `fft_length`."""
    return _irfft(input_tensor, 3, fft_length)


@deferrable
def _shift(x: Tensor, axes: Any, direction: int) -> Tensor:
    axes = as_axes(axes, rank(x))
    return roll(x, [dims(x)[axis] // 2 * direction for axis in axes], axes)


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves the zero frequency to the middle of some axes: by default all."""
    return _shift(convert(x), axes, 1)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """The inverse of fftshift."""
    return _shift(convert(x), axes, -1)


@deferrable
def dct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Tensor:
    """The discrete cosine transform of type 1 to 4, scaled as SciPy's. `n` pads or crops the input."""
    require(type in (1, 2, 3, 4), "The type of a DCT must be 1, 2, 3 or 4, not {}.", type)
    require(norm is None or (norm == "ortho" and type > 1), "A DCT of type {} has no norm {}.", type, norm)
    x = views.move_axis(convert(input), axis, -1)
    x = x if n is None else fitted(x, as_sizes([n]))
    size = dims(x)[-1]
    # Each type is a weighted sum of x[j] * cos(pi * (j + a) * (k + b) / period): one FFT of twice the period.
    period, a, b = size - (type == 1), 0.5 * (type in (2, 4)), 0.5 * (type in (3, 4))
    k, end, dtype = positions(size, dtype=float64), as_scalar(period, float64), ew.complex_dtype(x.dtype)
    edge = 0.5 ** (0.5 if norm else 1)
    before: Any = 1.0 if a else 1 - (1 - edge) * ew.cast((k == 0) | (k == end), float64)
    after: Any = ew.sqrt((2 if b else 2 - ew.cast(k == 0, float64)) / as_scalar(size, float64)) if norm else 2.0

    def turn(weight: Any, steps: Tensor) -> Tensor:
        angle = -math.pi * steps / end
        return ew.cast(ew.make_complex(weight * special.cos(angle), weight * special.sin(angle)), dtype)

    spectrum = fft(fitted(ew.cast(x, dtype) * turn(before, b * k), [2 * period]))
    return views.move_axis(ew.real(fitted(spectrum, [size]) * turn(after, a * (k + b))), -1, axis)


def idct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: str | None = None, name: str | None = None
) -> Tensor:
    """The inverse of dct with norm="ortho". Without a norm, it is larger by twice the period."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm)
