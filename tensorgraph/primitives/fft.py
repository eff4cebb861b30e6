"""Discrete Fourier transforms over the last `count` axes. They run on the host, in NumPy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.spec import Dim, Dims, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.checks import common_dtype
from tensorgraph.primitives.families import Linear


@dataclass(frozen=True)
class Fourier(Linear):
    count: int
    operands = 1

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-self.count, 0))

    def check(self, x: Tensor, kind: str) -> Dims:
        if common_dtype(self, kind, x).size < 4:
            raise DTypeError(f"{self.name} needs at least single precision, not {x.dtype.name}.")
        require(rank(x) >= self.count, "{} needs {} axes, but got shape {}.", self.name, self.count, x.dims)
        for size in x.dims[-self.count :]:
            require(size > 0, "{} got an empty axis in shape {}.", self.name, x.dims)
        return x.dims

    def batch(self, batch: Any, x: Tensor, *sizes: Any) -> Tensor:
        return self(x, *sizes)

    def points(self, signal: Tensor, dtype: DType) -> Tensor:
        return ew.cast(convert(math.prod(dims(signal)[-self.count :]), int64), dtype)


@dataclass(frozen=True)
class Fft(Fourier):
    inverse: bool = False

    def infer(self, x: Tensor) -> Spec:
        return Spec(x.dtype, self.check(x, "c"))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.fft.ifftn if self.inverse else np.fft.fftn)(x, axes=self.axes)

    def transpose(self, cotangent: Tensor, x: Tensor) -> Tensor:
        back, points = Fft(self.count, not self.inverse)(cotangent), self.points(x, x.dtype)
        return back / points if self.inverse else back * points


@dataclass(frozen=True)
class Rfft(Fourier):
    """Of a real signal: the last axis keeps only the frequencies that are not negative."""

    def infer(self, x: Tensor) -> Spec:
        *rest, length = self.check(x, "f")
        return Spec(ew.complex_dtype(x.dtype), (*rest, length // 2 + 1))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.fft.rfftn(x, axes=self.axes)

    def transpose(self, cotangent: Tensor, x: Tensor) -> Tensor:
        length = dims(x)[-1]
        halved = cotangent / _occurrences(length, cotangent.dtype)
        return Irfft(self.count)(halved, length) * self.points(x, x.dtype)


@dataclass(frozen=True)
class Irfft(Fourier):
    """The inverse of Rfft. The size is the length of the result's last axis."""

    def infer(self, x: Tensor, length: Dim) -> Spec:
        *rest, bins = self.check(x, "c")
        require(length > 0, "fft_length must be positive, not {}.", length)
        same_size(bins, length // 2 + 1, "{} frequencies do not make a signal of length {}.", bins, length)
        return Spec(x.dtype.real_dtype, (*rest, length))

    def reference(self, x: np.ndarray, length: int) -> np.ndarray:
        return np.fft.irfftn(x, (*x.shape[-self.count : -1], length), self.axes)

    def transpose(self, cotangent: Tensor, x: Tensor, length: Any) -> Tensor:
        return Rfft(self.count)(cotangent) * (_occurrences(length, x.dtype) / self.points(cotangent, x.dtype))


def _occurrences(length: Any, dtype: DType) -> Tensor:
    """How many frequencies of the whole spectrum each one of the half spectrum stands for."""
    bins = views.Iota(int64)(length // 2 + 1)
    return ew.cast((bins > 0) & (2 * bins < length), dtype) + 1
