"""Constraints: functions that an optimizer applies to a weight after each step."""

from typing import Any

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.backend import epsilon
from tensorgraph.keras.configs import Configurable, family, serialize

__all__ = [
    "Constraint", "MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm", "deserialize", "get", "max_norm", "min_max_norm",
    "non_neg", "serialize", "unit_norm",
]  # fmt: skip
__getattr__ = absent(__name__)
get, deserialize = family(__name__)


class Constraint(Configurable):
    """The base class. A subclass overrides `__call__`."""

    def __call__(self, w: Any) -> Any:
        return w


class NonNeg(Constraint):
    """Sets negative elements to zero."""

    def __call__(self, w: Any) -> Any:
        return tf.nn.relu(w)


def _with_norms(w: Any, axis: Any, low: float, high: float, rate: float = 1.0) -> Any:
    norms = tf.sqrt(tf.reduce_sum(tf.square(w), axis, keepdims=True))
    wanted = rate * tf.clip_by_value(norms, low, high) + (1 - rate) * norms
    return w * (wanted / (norms + epsilon()))


class MaxNorm(Constraint):
    """Shortens the vectors along `axis` that are longer than `max_value`."""

    max_value: float = 2
    axis: Any = 0

    def __call__(self, w: Any) -> Any:
        return _with_norms(w, self.axis, 0, self.max_value)


class UnitNorm(Constraint):
    """Gives the vectors along `axis` the length 1."""

    axis: Any = 0

    def __call__(self, w: Any) -> Any:
        return _with_norms(w, self.axis, 1, 1)


class MinMaxNorm(Constraint):
    """Moves the lengths of the vectors along `axis` towards a range, by the fraction `rate` of the way."""

    min_value: float = 0.0
    max_value: float = 1.0
    rate: float = 1.0
    axis: Any = 0

    def __call__(self, w: Any) -> Any:
        return _with_norms(w, self.axis, self.min_value, self.max_value, self.rate)


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm
