"""Layers that are random in training, and do nothing otherwise."""

import math
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras.configs import one_of
from tensorgraph.keras.layers.layer import Layer, if_training
from tensorgraph.keras.random import new_generator


def check_rate(name: str, rate: float) -> None:
    if not 0 <= rate < 1:
        raise ValueError(f"{name} must be at least 0 and less than 1, but it is {rate}.")


class Noise(Layer):
    seed: int | None = None
    supports_masking = True

    def _setup(self) -> None:
        check_rate("rate", getattr(self, "rate", 0))
        self._generator = new_generator(self.seed)

    def _trackable_children(self) -> dict[str, Any]:
        """At a rate of zero there is no state to save, and real Keras then takes all that a checkpoint holds."""
        return {**vars(self), "_generator": self._generator if getattr(self, "rate", 1) else None}

    def call(self, inputs: Any, training: Any = False) -> Any:
        return if_training(training, lambda: self._noisy(inputs), lambda: inputs)

    def _noisy(self, x: Any) -> Any:
        raise NotImplementedError


class Dropout(Noise):
    """Zeroes a fraction `rate` of the elements, and scales up the rest. Axes of 1 in `noise_shape` drop together."""

    rate: float
    noise_shape: Any = None

    def _noisy(self, x: Any) -> Any:
        return tf.nn.experimental.general_dropout(x, self.rate, self._generator.uniform, self.noise_shape)


class SpatialDropout(Noise):
    rate: float
    data_format: str | None = None

    def _noisy(self, x: Any) -> Any:
        first = one_of("data_format", self.data_format, None, "channels_last", "channels_first") == "channels_first"
        space = [1] * (len(x.shape) - 2)
        shape = [None, None, *space] if first else [None, *space, None]
        return tf.nn.experimental.general_dropout(x, self.rate, self._generator.uniform, shape)


class SpatialDropout1D(SpatialDropout):
    """Dropout of whole channels of sequences."""

    rate: float
    seed: int | None
    _ndim = 3


class SpatialDropout2D(SpatialDropout):
    """Dropout of whole channels of images."""

    _ndim = 4


class GaussianNoise(Noise):
    """Adds normally distributed noise."""

    stddev: float

    def _noisy(self, x: Any) -> Any:
        return x + self._generator.normal(sizes(x), 0, self.stddev, x.dtype)


class GaussianDropout(Noise):
    """Multiplies by normally distributed noise, with the mean and the variance of Dropout's."""

    rate: float

    def _noisy(self, x: Any) -> Any:
        return x * self._generator.normal(sizes(x), 1, math.sqrt(self.rate / (1 - self.rate)), x.dtype)
