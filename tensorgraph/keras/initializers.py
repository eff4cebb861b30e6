"""Initializers: `initializer(shape, dtype)` is the first value of a weight. One with a seed repeats itself."""

import math
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras import random
from tensorgraph.keras.backend import floatx
from tensorgraph.keras.configs import Configurable, family, one_of, serialize

__all__ = [
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Identity", "Initializer", "LecunNormal",
    "LecunUniform", "Ones", "Orthogonal", "RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling",
    "Zeros", "constant", "deserialize", "get", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "identity",
    "lecun_normal", "lecun_uniform", "ones", "orthogonal", "random_normal", "random_uniform", "serialize",
    "truncated_normal", "variance_scaling", "zeros",
]  # fmt: skip
__getattr__ = absent(__name__)
_UNLISTED = ["normal", "one", "uniform", "zero"]
get, deserialize = family(__name__)

_TRUNCATED_STDDEV = 0.87962566103423978  # Of a standard normal distribution that is cut off at -2 and 2.


class Initializer(Configurable):
    """The base class. A subclass overrides `__call__`."""

    def __call__(self, shape: Any, dtype: Any = None) -> Any:
        return self._make(tuple(shape), tf.as_dtype(dtype or floatx()))

    def _make(self, shape: tuple[int, ...], dtype: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype=None).")


class Zeros(Initializer):
    """Zeros."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.zeros(shape, dtype)


class Ones(Initializer):
    """Ones."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.ones(shape, dtype)


class Constant(Initializer):
    """A number, or an array that broadcasts to the shape."""

    value: Any = 0.0

    def _make(self, shape: Any, dtype: Any) -> Any:
        return tf.broadcast_to(tf.cast(self.value, dtype), shape)


class Identity(Initializer):
    """The identity matrix, times `gain`."""

    gain: float = 1.0

    def _make(self, shape: Any, dtype: Any) -> Any:
        if len(shape) != 2:
            raise ValueError(f"Identity makes matrices, not the shape {shape}.")
        return self.gain * tf.eye(shape[0], shape[1], dtype=dtype)


class RandomNormal(Initializer):
    """Normally distributed numbers."""

    mean: float = 0.0
    stddev: float = 0.05
    seed: int | None = None

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """Normally distributed numbers, within two standard deviations of the mean."""

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class RandomUniform(Initializer):
    """Numbers spread evenly over [minval, maxval)."""

    minval: float = -0.05
    maxval: float = 0.05
    seed: int | None = None

    def _make(self, shape: Any, dtype: Any) -> Any:
        return random.uniform(shape, self.minval, self.maxval, dtype, self.seed)


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain`. The last axis has the columns."""

    gain: float = 1.0
    seed: int | None = None

    def _make(self, shape: Any, dtype: Any) -> Any:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, not the shape {shape}.")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = tf.linalg.qr(random.normal((max(rows, columns), min(rows, columns)), 0, 1, tf.float32, self.seed))
        q *= tf.sign(tf.linalg.diag_part(r))  # So that every such matrix is as likely as any other.
        return tf.cast(self.gain * tf.reshape(tf.transpose(q) if rows < columns else q, shape), dtype)


class _ByFan(Initializer):
    seed: int | None = None
    input_axes: Any = None
    output_axes: Any = None

    _rule: tuple[float, str, str]  # VarianceScaling's scale, mode and distribution.

    def _make(self, shape: Any, dtype: Any) -> Any:
        scale, mode, distribution = self._rule
        if self.input_axes is None or self.output_axes is None:
            fans = np.multiply(shape[-2:] or [1], math.prod(shape[:-2]))
        else:
            fans = np.array([np.take(shape, axes).prod() for axes in (self.input_axes, self.output_axes)])
        fan = {"fan_in": fans[0], "fan_out": fans[-1], "fan_avg": fans.mean()}[mode]
        stddev = math.sqrt(scale / max(1, fan))
        if distribution == "uniform":
            return random.uniform(shape, -stddev * math.sqrt(3), stddev * math.sqrt(3), dtype, self.seed)
        if distribution == "untruncated_normal":
            return random.normal(shape, 0, stddev, dtype, self.seed)
        return random.truncated_normal(shape, 0, stddev / _TRUNCATED_STDDEV, dtype, self.seed)


class VarianceScaling(_ByFan):
    """Numbers whose variance is `scale` over the number of inputs, of outputs, or the mean of the two."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"

    def _setup(self) -> None:
        one_of("mode", self.mode, "fan_in", "fan_out", "fan_avg")
        one_of("distribution", self.distribution, "truncated_normal", "normal", "untruncated_normal", "uniform")
        if self.scale <= 0:
            raise ValueError(f"scale must be positive, but it is {self.scale}.")
        self._rule = self.scale, self.mode, self.distribution


class GlorotUniform(_ByFan):
    """Uniform, with the variance 2 / (inputs + outputs)."""

    _rule = 1, "fan_avg", "uniform"


class GlorotNormal(_ByFan):
    """Truncated normal, with the variance 2 / (inputs + outputs)."""

    _rule = 1, "fan_avg", "truncated_normal"


class HeUniform(_ByFan):
    """Uniform, with the variance 2 / inputs."""

    _rule = 2, "fan_in", "uniform"


class HeNormal(_ByFan):
    """Truncated normal, with the variance 2 / inputs."""

    _rule = 2, "fan_in", "truncated_normal"


class LecunUniform(_ByFan):
    """Uniform, with the variance 1 / inputs."""

    _rule = 1, "fan_in", "uniform"


class LecunNormal(_ByFan):
    """Truncated normal, with the variance 1 / inputs."""

    _rule = 1, "fan_in", "truncated_normal"


zeros = zero = Zeros
ones = one = Ones
random_normal = normal = RandomNormal
random_uniform = uniform = RandomUniform
constant, identity, orthogonal = Constant, Identity, Orthogonal
truncated_normal, variance_scaling = TruncatedNormal, VarianceScaling
glorot_uniform, he_uniform, lecun_uniform = GlorotUniform, HeUniform, LecunUniform
glorot_normal, he_normal, lecun_normal = GlorotNormal, HeNormal, LecunNormal
