"""FTRL-Proximal, from McMahan and others, "Ad Click Prediction: a View from the Trenches" (2013)."""

from typing import Any

import tensorgraph as tf
from tensorgraph.keras.optimizers.optimizer import Optimizer, summed


class Ftrl(Optimizer):
    """Computes each weight anew from the sums of its gradients and their squares. An L1 penalty gives exact zeros.

    So it forgets most of what a weight started as, which suits linear models that start at zero.
    """

    learning_rate: Any
    learning_rate_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1_regularization_strength: Any = 0.0
    l2_regularization_strength: Any = 0.0
    l2_shrinkage_regularization_strength: Any = 0.0
    beta: Any = 0.0

    _numbers = (*(f"{kind}_regularization_strength" for kind in ("l1", "l2", "l2_shrinkage")), "beta")
    _by_rows = False  # Keras computes every row of an embedding, and TensorFlow's estimators only those that were used.

    def _setup(self) -> None:
        super()._setup()
        if self.learning_rate_power > 0:
            raise ValueError(f"learning_rate_power must not be positive, but is {self.learning_rate_power}.")
        for name, value in ({"initial_accumulator_value": self.initial_accumulator_value} | self._first_values).items():
            if value < 0:
                raise ValueError(f"{name} must not be negative, but is {value}.")

    def _slot_names(self) -> list[list[str]]:
        return [["accumulator", "linear"]]

    def _power(self, squares: Any) -> Any:
        return tf.sqrt(squares) if self.learning_rate_power == -0.5 else squares**-self.learning_rate_power

    def _curvature(self, squares: Any, rate: Any) -> Any:
        l2, beta = (tf.cast(x, squares.dtype) for x in (self.l2_regularization_strength, self.beta))
        return (self._power(squares) + beta) / rate + 2 * l2

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        state = variable, self._slot(variable, "accumulator"), self._slot(variable, "linear")
        if self._by_rows and isinstance(gradient := summed(gradient), tf.IndexedSlices):
            old = [tf.gather(x, gradient.indices) for x in state]
            for x, new in zip(state, self._next(gradient.values, learning_rate, *old)):
                x.scatter_update(tf.IndexedSlices(new, gradient.indices))
        else:
            for x, new in zip(state, self._next(tf.convert_to_tensor(gradient), learning_rate, *state)):
                x.assign(new)

    def _next(self, gradient: Any, rate: Any, weights: Any, squares: Any, linear: Any) -> tuple[Any, Any, Any]:
        l1 = tf.cast(self.l1_regularization_strength, weights.dtype)
        shrinkage = tf.cast(2 * self.l2_shrinkage_regularization_strength, weights.dtype)
        grown = squares + tf.square(gradient)
        linear = linear + gradient + (shrinkage - (self._power(grown) - self._power(squares)) / rate) * weights
        excess = tf.clip_by_value(linear, -l1, l1) - linear
        return tf.math.divide_no_nan(excess, self._curvature(grown, rate)), grown, linear

    def _adopt(self, variable: Any) -> None:
        """Sets the sum of gradients to one that gives the weights as they are, so that steps go on from them."""
        rate, l1 = (tf.cast(x, variable.dtype) for x in (self.learning_rate, self.l1_regularization_strength))
        excess = variable * self._curvature(self._slot(variable, "accumulator"), rate)
        self._slot(variable, "linear").assign(-excess - l1 * tf.sign(variable))
