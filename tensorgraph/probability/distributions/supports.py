"""Where distributions live. A continuous support is also a smooth map onto it from all real numbers."""

import math
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.math import is_finite, log, log_sigmoid


class Support:
    bounds: tuple[Any, ...] = ()  # The parameters that it depends on.
    ends: Any = -math.inf, math.inf  # Of one that holds single numbers.

    def contains(self, x: Any) -> Any:
        """Whether each event is in the support."""
        raise NotImplementedError


class Real(Support):
    """All finite numbers, and the base of the continuous supports."""

    def contains(self, x: Any) -> Any:
        return is_finite(x)

    def forward(self, u: Any) -> Any:
        """From real numbers to the support."""
        return tf.convert_to_tensor(u)

    def inverse(self, x: Any) -> Any:
        """From the support to real numbers."""
        return tf.convert_to_tensor(x)

    def forward_log_det_jacobian(self, u: Any) -> Any:
        """The logarithm of the factor by which `forward` stretches volume, for each event."""
        return tf.zeros_like(u)

    def inverse_event_shape(self, shape: Any) -> Any:
        """The shape of the real numbers for a value of this shape."""
        return tf.TensorShape(shape)


class RealVector(Real):
    def contains(self, x: Any) -> Any:
        return tf.reduce_all(is_finite(x), -1)

    def forward_log_det_jacobian(self, u: Any) -> Any:
        return tf.reduce_sum(tf.zeros_like(u), -1)


class Above(Real):
    def __init__(self, low: Any = 0.0, closed: bool = True) -> None:
        self.bounds, self.ends, self._closed = (low,), (low, math.inf), closed

    def contains(self, x: Any) -> Any:
        return (x >= self.bounds[0] if self._closed else x > self.bounds[0]) & (x < math.inf)

    def forward(self, u: Any) -> Any:
        return tf.exp(u) + self.bounds[0]

    def inverse(self, x: Any) -> Any:
        return log(x - self.bounds[0])

    def forward_log_det_jacobian(self, u: Any) -> Any:
        return tf.convert_to_tensor(u)


class Between(Real):
    """Either bound may be infinite."""

    def __init__(self, low: Any, high: Any) -> None:
        self.bounds = self.ends = low, high

    def contains(self, x: Any) -> Any:
        return (x >= self.bounds[0]) & (x <= self.bounds[1]) & is_finite(x)

    def _by_bounds(self, both: Any, only_low: Any, only_high: Any, neither: Any) -> Any:
        low, high = map(is_finite, self.bounds)
        return tf.where(low, tf.where(high, both, only_low), tf.where(high, only_high, neither))

    def forward(self, u: Any) -> Any:
        low, high = self.bounds
        u = tf.convert_to_tensor(u, low.dtype)
        # Measured from the nearer bound, the value keeps its digits and cannot be rounded past either.
        gap = (high - low) * tf.sigmoid(tf.where(u < 0, u, -u))
        return self._by_bounds(tf.where(u < 0, low + gap, high - gap), low + tf.exp(u), high - tf.exp(-u), u)

    def inverse(self, x: Any) -> Any:
        above, below = log(x - self.bounds[0]), -log(self.bounds[1] - x)
        return self._by_bounds(above + below, above, below, x)

    def forward_log_det_jacobian(self, u: Any) -> Any:
        low, high = self.bounds
        u = tf.convert_to_tensor(u, low.dtype)
        return self._by_bounds(log(high - low) + log_sigmoid(u) + log_sigmoid(-u), u, -u, tf.zeros_like(u))


class Simplex(Real):
    """Vectors of shares that add up to 1. Each real number decides one share of what the earlier ones have left."""

    def contains(self, x: Any) -> Any:
        return tf.reduce_all(x >= 0, -1) & (abs(tf.reduce_sum(x, -1) - 1) < 1e-4)

    def log_forward(self, u: Any) -> Any:
        u = tf.convert_to_tensor(u)
        z, zero = u - _even_odds(u), tf.reduce_sum(tf.zeros_like(u), -1, keepdims=True)
        return tf.concat([log_sigmoid(z), zero], -1) + tf.concat([zero, tf.cumsum(log_sigmoid(-z), -1)], -1)

    def forward(self, u: Any) -> Any:
        return tf.exp(self.log_forward(u))

    def inverse(self, x: Any) -> Any:
        x = tf.convert_to_tensor(x)
        z = log(x[..., :-1]) - log(tf.cumsum(x[..., 1:], -1, reverse=True))
        return z + _even_odds(z)

    def forward_log_det_jacobian(self, u: Any) -> Any:
        return tf.reduce_sum(self.log_forward(u), -1)

    def inverse_event_shape(self, shape: Any) -> Any:
        return tf.TensorShape([*shape[:-1], shape[-1] - 1])


def _even_odds(u: Any) -> np.ndarray:
    """The shifts that make zeros stand for equal shares."""
    return np.log(np.arange(u.shape[-1], 0, -1))


class Counts(Support):
    """The whole numbers from 0 to `most`."""

    def __init__(self, most: Any = math.inf) -> None:
        self.bounds, self.ends = (most,), (0, most)

    def contains(self, x: Any) -> Any:
        return (x >= 0) & (x <= self.bounds[0]) & (x - tf.floor(x) == 0)


class Partitions(Counts):
    """Vectors of counts that add up to a total."""

    def contains(self, x: Any) -> Any:
        return tf.reduce_all(Counts().contains(x), -1) & (tf.reduce_sum(x, -1) == self.bounds[0])


class Point(Support):
    def __init__(self, at: Any) -> None:
        self.bounds, self.ends = (at,), (at, at)

    def contains(self, x: Any) -> Any:
        return x == self.bounds[0]
