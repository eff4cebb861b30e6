"""Special functions that stay accurate at the extremes, and the noise that samplers start from."""

import math
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.math import lgamma, log, log1p

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def times(weight: Any, logarithm: Any) -> Any:
    """A zero weight gives zero, even against log(0). Unlike `xlogy`, it keeps its derivative there."""
    return tf.math.multiply_no_nan(logarithm, weight)


def log1p_square(z: Any) -> Any:
    return tf.where(abs(z) > 1e9, 2 * log(abs(z)), log1p(z * z))


def log_rising(a: Any, b: Any) -> Any:
    """lgamma(a + b) - lgamma(a). For a large `a` the two would cancel, so Stirling's series takes over."""
    series = (a - 0.5) * log1p(b / a) + b * (log(a + b) - 1) - b / (12 * a * (a + b))
    return tf.where(a > 1e4, series, lgamma(a + b) - lgamma(a))


def log_beta(a: Any, b: Any) -> Any:
    small, large = tf.where(a < b, a, b), tf.where(a < b, b, a)
    return lgamma(small) - log_rising(large, small)


def ndtr(z: Any) -> Any:
    return tf.math.erfc(z * -math.sqrt(0.5)) / 2


def log_ndtr(z: Any) -> Any:
    """The logarithm of the standard normal distribution function, in float64."""
    w = 1 / (z * z)
    series = log1p(-w * (1 - 3 * w * (1 - 5 * w * (1 - 7 * w * (1 - 9 * w)))))
    far = series - z * z / 2 - log(-z) - LOG_ROOT_TWO_PI
    return tf.where(z < -30, far, log(ndtr(z)))


def as_seed(seed: Any) -> Any:
    """A seed for stateless ops, from an integer, a pair, or None for the next that `tf.random` has."""
    if seed is None:
        return tf.random.uniform([2], 0, 2**62, tf.int64)
    seed = tf.convert_to_tensor(seed, dtype_hint=tf.int64)
    if not seed.dtype.is_integer or seed.shape not in ([], [2]):
        raise TypeError(f"A seed is an integer or a pair of them, not {seed.dtype.name} of shape {seed.shape}.")
    return tf.cast(seed if seed.shape.rank else tf.stack([0, seed]), tf.int64)


def split(seed: Any) -> list[Any]:
    return tf.unstack(tf.random.split(seed))


def uniform(shape: Any, seed: Any) -> Any:
    """In float64, and never 0 or 1."""
    return tf.random.stateless_uniform(shape, seed, dtype=tf.float64) + 2.0**-53


def log_gamma(shape: Any, seed: Any, concentration: Any) -> Any:
    """The logarithms of Gamma samples, which for a small concentration would themselves underflow."""
    first, second = split(seed)
    larger = tf.random.stateless_gamma(shape, first, concentration + 1, dtype=tf.float64)
    return log(larger) + log(uniform(shape, second)) / concentration


def tiny(dtype: Any) -> float:
    return float(np.finfo(dtype.as_numpy_dtype).tiny)
