"""Random numbers. `seed` is None for the global stream, a SeedGenerator, or an int that always gives the same ones."""

from typing import Any

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.backend import floatx

__all__ = ["SeedGenerator", "normal", "truncated_normal", "uniform"]
__getattr__ = absent(__name__)


def fresh_seed() -> int:
    """`tf.random.set_seed` decides it."""
    with tf.init_scope():
        return int(tf.random.uniform([], 0, 2**62, tf.int64).numpy())


def new_generator(seed: int | None) -> Any:
    """A stream of a layer's own, whose state checkpoints hold."""
    with tf.init_scope():
        return tf.random.Generator.from_seed(fresh_seed() if seed is None else seed)


class SeedGenerator:
    """A stream that gives new numbers each time that it is passed as a seed."""

    def __new__(cls, seed: int | None = None) -> Any:
        return new_generator(seed)


def _draw(distribution: str, shape: Any, first: Any, second: Any, dtype: Any, seed: Any) -> Any:
    dtype = tf.as_dtype(dtype or floatx())
    if seed is None or isinstance(seed, tf.random.Generator):
        return getattr(seed or tf.random, distribution)(shape, first, second, dtype)
    return getattr(tf.random, f"stateless_{distribution}")(shape, [seed, 0], first, second, dtype)


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
    """Normally distributed numbers."""
    return _draw("normal", shape, mean, stddev, dtype, seed)


def truncated_normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
    """Normally distributed numbers, within two standard deviations of the mean."""
    return _draw("truncated_normal", shape, mean, stddev, dtype, seed)


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
    """Numbers spread evenly over [minval, maxval)."""
    return _draw("uniform", shape, minval, maxval, dtype, seed)
