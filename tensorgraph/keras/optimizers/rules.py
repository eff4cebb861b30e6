"""The update rules.

With IndexedSlices, plain SGD and Adagrad touch only the rows that were used. The others have moments that decay
in every row, so they add the rows into zeros and go on as for any gradient.
"""

from typing import Any

import tensorgraph as tf
from tensorgraph.keras.configs import Computed
from tensorgraph.keras.optimizers.optimizer import Optimizer, current_rate, summed


def _follow(average: Any, value: Any, decay: Any) -> Any:
    """Moves an average towards a value, and returns it."""
    return average.assign_add((value - average) * tf.cast(1 - decay, average.dtype))


def _like(variable: Any, *numbers: Any) -> list[Any]:
    return [tf.cast(number, variable.dtype) for number in numbers]


class SGD(Optimizer):
    """Gradient descent, with momentum if that is not zero."""

    learning_rate: Any = Computed(0.01, current_rate)
    momentum: Any = 0.0
    nesterov: bool = False

    _numbers = ("momentum",)

    def _slot_names(self) -> list[list[str]]:
        return [["momentum"] * tf.is_tensor(self.momentum)]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if not tf.is_tensor(self.momentum):
            return self.assign_sub(variable, tf.scalar_mul(learning_rate, gradient))
        [momentum], velocity = _like(variable, self.momentum), self._slot(variable, "momentum")
        step = learning_rate * gradient
        velocity.assign(momentum * velocity - step)
        variable.assign_add(momentum * velocity - step if self.nesterov else velocity)


class Adam(Optimizer):
    """Steps by the average gradient over the root of the average square, both corrected for starting at zero."""

    learning_rate: Any
    beta_1: Any = 0.9
    beta_2: Any = 0.999
    epsilon: Any = 1e-7
    amsgrad: bool = False

    _numbers = ("beta_1", "beta_2", "epsilon")

    def _slot_names(self) -> list[list[str]]:
        return [["momentum", "velocity"], ["velocity_hat"] * self.amsgrad]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, count = tf.convert_to_tensor(gradient), tf.cast(self.iterations + 1, tf.float64)
        correction = tf.sqrt(1 - self.beta_2**count) / (1 - self.beta_1**count)
        correction, epsilon = _like(variable, correction, self.epsilon)
        mean = _follow(self._slot(variable, "momentum"), gradient, self.beta_1)
        square = _follow(self._slot(variable, "velocity"), tf.square(gradient), self.beta_2)
        if self.amsgrad:
            largest = self._slot(variable, "velocity_hat")
            square = largest.assign(tf.maximum(largest, square))
        variable.assign_sub(mean * (learning_rate * correction) / (tf.sqrt(square) + epsilon))


class AdamW(Adam):
    """Adam with weight decay, which shrinks the variables directly and not through the loss."""

    learning_rate: Any
    weight_decay: Any = 0.004


class Adamax(Optimizer):
    """Adam with a decaying maximum of the gradient in place of the root of its average square."""

    learning_rate: Any
    beta_1: Any = 0.9
    beta_2: Any = 0.999
    epsilon: Any = 1e-7

    _numbers = ("beta_1", "beta_2", "epsilon")

    def _slot_names(self) -> list[list[str]]:
        return [["momentum", "norm"]]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, count = tf.convert_to_tensor(gradient), tf.cast(self.iterations + 1, tf.float64)
        correction, beta_2, epsilon = _like(variable, 1 - self.beta_1**count, self.beta_2, self.epsilon)
        mean, norm = _follow(self._slot(variable, "momentum"), gradient, self.beta_1), self._slot(variable, "norm")
        norm.assign(tf.maximum(beta_2 * norm, tf.abs(gradient)))
        variable.assign_sub(mean * (learning_rate / correction) / (norm + epsilon))


class RMSprop(Optimizer):
    """Divides the gradient by the root of its average square, or with `centered` of its variance."""

    learning_rate: Any
    rho: Any = 0.9
    momentum: Any = 0.0
    epsilon: Any = 1e-7
    centered: bool = False

    _numbers = ("rho", "momentum", "epsilon")

    def _slot_names(self) -> list[list[str]]:
        return [["velocity"], ["momentum"] * tf.is_tensor(self.momentum), ["average_gradient"] * self.centered]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, (momentum, epsilon) = tf.convert_to_tensor(gradient), _like(variable, self.momentum, self.epsilon)
        square = _follow(self._slot(variable, "velocity"), tf.square(gradient), self.rho)
        if self.centered:
            square = square - tf.square(_follow(self._slot(variable, "average_gradient"), gradient, self.rho))
        step = learning_rate * gradient / tf.sqrt(square + epsilon)
        if tf.is_tensor(self.momentum):
            velocity = self._slot(variable, "momentum")
            step = velocity.assign(momentum * velocity + step)
        variable.assign_sub(step)


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    learning_rate: Any
    initial_accumulator_value: float = 0.1
    epsilon: Any = 1e-7

    _numbers = ("epsilon",)

    def _slot_names(self) -> list[list[str]]:
        return [["accumulator"]]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        total, [epsilon] = self._slot(variable, "accumulator"), _like(variable, self.epsilon)
        if isinstance(gradient := summed(gradient), tf.IndexedSlices):
            values, rows = gradient.values, gradient.indices
            sums = tf.gather(total, rows) + tf.square(values)
            total.scatter_update(tf.IndexedSlices(sums, rows))
            variable.scatter_sub(tf.IndexedSlices(learning_rate * values / tf.sqrt(sums + epsilon), rows))
        else:
            variable.assign_sub(learning_rate * gradient / tf.sqrt(total.assign_add(tf.square(gradient)) + epsilon))


class Adadelta(Optimizer):
    """Scales the gradient by the size of recent steps over the size of recent gradients."""

    learning_rate: Any
    rho: Any = 0.95
    epsilon: Any = 1e-7

    _numbers = ("rho", "epsilon")

    def _slot_names(self) -> list[list[str]]:
        return [["accumulated_grad", "accumulated_delta_var"]]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient, [epsilon] = tf.convert_to_tensor(gradient), _like(variable, self.epsilon)
        square = _follow(self._slot(variable, "accumulated_grad"), tf.square(gradient), self.rho)
        steps = self._slot(variable, "accumulated_delta_var")
        step = tf.sqrt(steps + epsilon) * gradient / tf.sqrt(square + epsilon)
        _follow(steps, tf.square(step), self.rho)
        variable.assign_sub(learning_rate * step)
