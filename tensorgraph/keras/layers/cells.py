"""Recurrent cells: `output, states = cell(inputs, states)` is one step in time."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import tensorgraph as tf
from tensorgraph import computations
from tensorgraph.keras.configs import converted
from tensorgraph.keras.layers.core import positive
from tensorgraph.keras.layers.layer import Layer, if_training
from tensorgraph.keras.layers.noise import check_rate
from tensorgraph.keras.random import new_generator

Step = Callable[[Any, list[Any]], tuple[Any, list[Any]]]


def zero_states(cell: Any, batch_size: Any, dtype: Any) -> Any:
    if hasattr(cell, "get_initial_state"):
        return cell.get_initial_state(batch_size=batch_size)
    sizes = cell.state_size if isinstance(cell.state_size, list | tuple) else [cell.state_size]
    return [tf.zeros([batch_size, *tf.TensorShape(size)], dtype) for size in sizes]


class Recurrent(Layer):
    """The arguments that a built-in cell and its layer share."""

    units: int
    activation: Any = "tanh"
    use_bias: bool = True
    kernel_initializer: Any = "glorot_uniform"
    recurrent_initializer: Any = "orthogonal"
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    recurrent_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    recurrent_constraint: Any = None
    bias_constraint: Any = None
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    seed: int | None = None


class Gated(Recurrent):
    units: int
    activation: Any
    recurrent_activation: Any = "sigmoid"


class Cell(Recurrent):
    """A cell whose work on its inputs does not depend on its states, so that it can do all of time at once."""

    _gates = _states = 1

    def _setup(self) -> None:
        positive(self, "units")
        check_rate("dropout", self.dropout)
        check_rate("recurrent_dropout", self.recurrent_dropout)
        self.state_size, self.output_size = [self.units] * 2 if self._states == 2 else self.units, self.units
        self._generator: Any = new_generator(self.seed) if self.dropout or self.recurrent_dropout else None

    def build(self, input_shape: Any) -> None:
        width = self._gates * self.units
        self.kernel = self._weight("kernel", (input_shape[-1], width))
        self.recurrent_kernel = self._weight("recurrent_kernel", (self.units, width), "recurrent")
        self.bias: Any = self._add_bias(width) if self.use_bias else None

    def _add_bias(self, width: int) -> Any:
        return self._weight("bias", (width,))

    def get_initial_state(self, batch_size: Any = None) -> list[Any]:
        """Zeros."""
        return [tf.zeros([batch_size, self.units], self.dtype) for _ in range(self._states)]

    def call(self, inputs: Any, states: Any, training: Any = False) -> tuple[Any, list[Any]]:
        projected, step = self._prepared(inputs, training)
        return step(projected, tf.nest.flatten(states))

    def _prepared(self, inputs: Any, training: Any) -> tuple[Any, Step]:
        """For inputs [..., batch, features]: their product with the kernel, and the step that takes it.

        Dropout is drawn here, so it is the same at every time step.
        """
        batch, features = computations.sizes(inputs)[-2:]
        x, keep = tf.cast(inputs, self.dtype), self._kept([batch, features], self.dropout, training)
        projected = tf.matmul(x if keep is None else x * keep, self.kernel)
        if self.bias is not None:
            projected += self.bias if self.bias.ndim == 1 else self.bias[0]
        keep = self._kept([batch, self.units], self.recurrent_dropout, training)

        def step(projected: Any, states: list[Any]) -> tuple[Any, list[Any]]:
            states = self._next(projected, states, keep)
            return states[0], states

        return projected, step

    def _kept(self, shape: list[Any], rate: float, training: Any) -> Any:
        if not rate:
            return None
        ones, drop = tf.ones(shape, self.dtype), tf.nn.experimental.general_dropout
        return if_training(training, lambda: drop(ones, rate, self._generator.uniform), lambda: ones)

    def _next(self, projected: Any, states: list[Any], keep: Any) -> list[Any]:
        raise NotImplementedError


class SimpleRNNCell(Cell):
    """h = activation(inputs @ kernel + h @ recurrent_kernel + bias)."""

    def _next(self, projected: Any, states: list[Any], keep: Any) -> list[Any]:
        return [computations.simple_step(projected, states[0], self.recurrent_kernel, converted(self.activation), keep)]


class LSTMCell(Gated, Cell):
    """Long short-term memory. Its states are h and c. `unit_forget_bias` starts the forget gate's bias at 1."""

    _: KW_ONLY
    unit_forget_bias: bool = True
    _gates, _states = 4, 2

    def _add_bias(self, width: int) -> Any:
        def with_ones(shape: Any, dtype: Any) -> Any:
            i, _, c, o = tf.split(self.bias_initializer(shape, dtype), 4)
            return tf.concat([i, tf.ones_like(i), c, o], 0)

        return self._weight("bias", (width,), initializer=with_ones if self.unit_forget_bias else self.bias_initializer)

    def _next(self, projected: Any, states: list[Any], keep: Any) -> list[Any]:
        (h, c), (activation, gate) = states, map(converted, (self.activation, self.recurrent_activation))
        return list(computations.lstm_step(projected, h, c, self.recurrent_kernel, activation, gate, keep))


class GRUCell(Gated, Cell):
    """A gated recurrent unit. With `reset_after`, the bias has a second row, for the recurrent product."""

    _: KW_ONLY
    reset_after: bool = True
    _gates = 3

    def _add_bias(self, width: int) -> Any:
        return self._weight("bias", (2, width) if self.reset_after else (width,))

    def _next(self, projected: Any, states: list[Any], keep: Any) -> list[Any]:
        weights = self.recurrent_kernel, self.bias[1] if self.reset_after and self.use_bias else None
        activation, gate = map(converted, (self.activation, self.recurrent_activation))
        return [computations.gru_step(projected, states[0], *weights, activation, gate, self.reset_after, keep)]


class StackedRNNCells(Layer):
    """Cells on top of each other, as one. Its states are a list with those of each cell."""

    cells: Any

    state_size = property(lambda self: [cell.state_size for cell in self.cells])
    output_size = property(lambda self: getattr(self.cells[-1], "output_size", tf.nest.flatten(self.state_size[-1])[0]))

    def get_initial_state(self, batch_size: Any = None) -> list[Any]:
        """Those of each cell. A cell that has one state gives it without a list around it."""
        return [_bare(zero_states(cell, batch_size, self.dtype)) for cell in self.cells]

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        after = []
        for cell, own in zip(self.cells, states, strict=True):
            inputs, own = cell(inputs, as_list(own))
            after.append(_bare(as_list(own)))
        return inputs, after


def as_list(states: Any) -> list[Any]:
    return list(states) if isinstance(states, list | tuple) else [states]


def _bare(states: Any) -> Any:
    return states[0] if len(states) == 1 else states
