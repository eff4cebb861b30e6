"""Regularizers: functions from a weight or an output to a penalty, which is added to the loss."""

from typing import Any

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import Configurable, family, serialize

__all__ = ["L1", "L1L2", "L2", "Regularizer", "deserialize", "get", "l1", "l1_l2", "l2", "serialize"]
__getattr__ = absent(__name__)
get, deserialize = family(__name__)


class Regularizer(Configurable):
    """The base class. A subclass overrides `__call__`."""

    def __call__(self, x: Any) -> Any:
        return 0.0


class L1(Regularizer):
    """l1 * sum(|x|)."""

    l1: float = 0.01

    def __call__(self, x: Any) -> Any:
        return self.l1 * tf.reduce_sum(tf.abs(x))


class L2(Regularizer):
    """l2 * sum(x ** 2)."""

    l2: float = 0.01

    def __call__(self, x: Any) -> Any:
        return self.l2 * tf.reduce_sum(tf.square(x))


class L1L2(Regularizer):
    """The sum of both penalties."""

    l1: float = 0.0
    l2: float = 0.0

    def __call__(self, x: Any) -> Any:
        return L1(self.l1 or 0.0)(x) + L2(self.l2 or 0.0)(x)


l1, l2, l1_l2 = L1, L2, L1L2
