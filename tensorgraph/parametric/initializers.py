"""NNabla's initializers. Without a NumPy generator as `rng`, they follow `tf.random.set_seed`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorgraph as tf


@dataclass
class ConstantInitializer:
    """One value everywhere."""

    value: float = 0

    def __call__(self, shape: Sequence[int]) -> Any:
        return np.full(shape, self.value)


@dataclass
class NormalInitializer:
    """Normal numbers with mean 0 and the standard deviation `sigma`."""

    sigma: float = 1.0
    rng: Any = None

    def __call__(self, shape: Sequence[int]) -> Any:
        return self.rng.normal(0, self.sigma, shape) if self.rng else tf.random.normal(shape, 0, self.sigma)


@dataclass
class UniformInitializer:
    """Uniform numbers between the two of `lim`."""

    lim: tuple[float, float] = (-1, 1)
    rng: Any = None

    def __call__(self, shape: Sequence[int]) -> Any:
        return self.rng.uniform(*self.lim, shape) if self.rng else tf.random.uniform(shape, *self.lim)


def glorot(fan_in: int, fan_out: int, rng: Any) -> UniformInitializer:
    limit = math.sqrt(6 / (fan_in + fan_out))
    return UniformInitializer((-limit, limit), rng)
