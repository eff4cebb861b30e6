"""Normalizations."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph import computations
from tensorgraph.keras.backend import epsilon
from tensorgraph.keras.layers.layer import Layer, if_training


class Along(Layer):
    """A layer whose weights have an element for each position along `axis`, which may be several."""

    axis: Any = -1
    supports_masking = True

    def build(self, input_shape: Any) -> None:
        rank, named = len(input_shape), [] if self.axis is None else tf.nest.flatten(self.axis)
        if not all(-rank <= axis < rank for axis in named):
            raise ValueError(f"axis={self.axis} is out of range for inputs of shape {input_shape}.")
        self._axes = sorted(axis % rank for axis in named)
        self._others = [axis for axis in range(rank) if axis not in self._axes]
        self._shape = [input_shape[axis] for axis in self._axes]

    def _spread(self, weight: Any) -> Any:
        """A weight in the shape that broadcasts against the inputs."""
        rank, size = len(self._axes) + len(self._others), dict(zip(self._axes, self._shape))
        return (
            None
            if weight is None
            else tf.reshape(weight, [size.get(k, 1) for k in range(min(size, default=rank), rank)])
        )


class Standardizing(Along):
    axis: Any
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Any = "zeros"
    gamma_initializer: Any = "ones"
    beta_regularizer: Any = None
    gamma_regularizer: Any = None
    beta_constraint: Any = None
    gamma_constraint: Any = None

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.gamma = self._weight("gamma", self._shape) if self.scale else None
        self.beta = self._weight("beta", self._shape) if self.center else None


class BatchNormalization(Standardizing):
    """Normalizes each channel by the batch's moments in training. Otherwise, or when frozen, by moving averages.

    Under a strategy the moments are those of each replica's rows, or with `synchronized` those of the global batch.
    """

    axis: Any
    momentum: float = 0.99
    _: KW_ONLY
    moving_mean_initializer: Any = "zeros"
    moving_variance_initializer: Any = "ones"
    synchronized: bool = False

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.moving_mean = self._weight("moving_mean", self._shape, trainable=False, aggregation="mean")
        self.moving_variance = self._weight("moving_variance", self._shape, trainable=False, aggregation="mean")

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        def normalized(training: bool) -> Any:
            x, weights = tf.cast(inputs, self.dtype), (self.gamma, self.beta, self.moving_mean, self.moving_variance)
            options: Any = self.momentum, self.epsilon, training, mask, self.synchronized
            return computations.batch_normalize(x, self._others, *weights, *options)

        return if_training(self.trainable and training, lambda: normalized(True), lambda: normalized(False))


class LayerNormalization(Standardizing):
    """Normalizes each example by its own moments over `axis`."""

    def call(self, inputs: Any) -> Any:
        gamma, beta = self._spread(self.gamma), self._spread(self.beta)
        return computations.normalize(tf.cast(inputs, self.dtype), self._axes, self.epsilon, gamma, beta)


class GroupNormalization(Standardizing):
    """Normalizes each example within groups of channels. With `groups=-1`, each channel is a group."""

    groups: int = 32

    def call(self, inputs: Any) -> Any:
        [axis], [channels], shape = self._axes, self._shape, computations.sizes(inputs)
        groups = channels if self.groups == -1 else self.groups
        if channels % groups:
            raise ValueError(f"groups={groups} must divide the {channels} channels.")
        grouped = tf.reshape(inputs, [*shape[:axis], groups, channels // groups, *shape[axis + 1 :]])
        axes = [k for k in range(1, len(shape) + 1) if k != axis]
        y = tf.reshape(computations.normalize(grouped, axes, self.epsilon), shape)
        y = y if self.gamma is None else y * self._spread(self.gamma)
        return y if self.beta is None else y + self._spread(self.beta)


class RMSNormalization(Along):
    """Divides by the root of the mean square over `axis`, and multiplies by a learned scale."""

    axis: Any
    epsilon: float = 1e-6

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.scale = self.add_weight(self._shape, "ones", name="scale")

    def call(self, inputs: Any) -> Any:
        squares = tf.reduce_mean(tf.square(inputs), self._axes, keepdims=True)
        return inputs * tf.math.rsqrt(squares + self.epsilon) * self._spread(self.scale)


class UnitNormalization(Along):
    """Scales the vectors along `axis` to length 1."""

    def call(self, inputs: Any) -> Any:
        return tf.math.l2_normalize(inputs, self._axes, 1e-24)


def _pooled(parts: Iterable[tuple[Any, Any, Any]]) -> tuple[Any, Any, Any]:
    """The count, the mean and the variance of a whole, from those of its parts."""
    count, mean, spread = 0, 0.0, 0.0
    for n, own_mean, variance in parts:
        shift, count = own_mean - mean, count + n
        mean, spread = mean + shift * n / count, spread + n * (variance + shift**2 * (1 - n / count))
    return count, mean, spread / max(count, 1)


class Normalization(Along):
    """Standardizes features by a mean and a variance that are given, or that `adapt` takes from data."""

    axis: Any
    mean: Any = None
    variance: Any = None
    invert: bool = False

    def _setup(self) -> None:
        if (self.mean is None) != (self.variance is None):
            raise ValueError("Normalization needs both mean and variance, or neither.")
        self._adapts = self.mean is None

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        if self._adapts:
            self.mean = self.adapt_mean = self.add_weight(self._shape, "zeros", trainable=False, name="mean")
            self.variance = self.adapt_variance = self.add_weight(self._shape, "ones", trainable=False, name="variance")
            self.count = self.add_weight((), "zeros", tf.int64, trainable=False, name="count")

    def adapt(self, data: Any) -> None:
        """Takes the moments from an array, or from a dataset of batches. Workers pool theirs."""
        if not self._adapts:
            raise ValueError("A Normalization that was given its mean and variance cannot adapt.")
        moments = _pooled(map(self._moments, data if isinstance(data, tf.data.Dataset) else [data]))
        if not moments[0]:
            raise ValueError("Normalization cannot adapt to empty data.")
        if strategy := self.count.distribute_strategy:
            moments = _pooled(strategy._share(moments, "adapt a layer"))
        self.set_weights([*moments[1:], 0])

    def _moments(self, batch: Any) -> tuple[Any, Any, Any]:
        x = np.asarray(batch, np.float64)
        if not self.built:
            self.build(x.shape)
        return x.size // np.prod(self._shape, dtype=int), x.mean(tuple(self._others)), x.var(tuple(self._others))

    def call(self, inputs: Any) -> Any:
        mean, variance = (
            self._spread(tf.broadcast_to(tf.cast(x, self.dtype), self._shape)) for x in (self.mean, self.variance)
        )
        x, deviation = tf.cast(inputs, self.dtype), tf.maximum(tf.sqrt(variance), epsilon())
        return x * deviation + mean if self.invert else (x - mean) / deviation

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"mean": None, "variance": None} if self._adapts else {})
