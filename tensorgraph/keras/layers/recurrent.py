"""The one recurrent layer, which runs any cell over time, and the layers that are it with a built-in cell."""

from dataclasses import KW_ONLY
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import scan, sizes, with_rank
from tensorgraph.keras.configs import arguments, one_of, remade
from tensorgraph.keras.layers.cells import (
    Cell,
    Gated,
    GRUCell,
    LSTMCell,
    Recurrent,
    SimpleRNNCell,
    StackedRNNCells,
    as_list,
    zero_states,
)
from tensorgraph.keras.layers.layer import Layer, each, shapes_of
from tensorgraph.keras.weights import new_variable


def _swapped(x: Any) -> Any:
    """Between [batch, time, ...] and [time, batch, ...]."""
    return tf.transpose(x, [1, 0, *range(2, x.ndim)])


class RNN(Layer):
    """Runs a cell, or a list of cells on top of each other, over inputs [batch, time, ...].

    A cell has `state_size` and `call(inputs, states)`. A masked step keeps the states and repeats the output.
    With `stateful`, each batch starts from the states that the one before it ended with.
    """

    cell: Any
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    stateful: bool = False
    unroll: bool = False
    zero_output_for_mask: bool = False

    states = None

    def _setup(self) -> None:
        if isinstance(self.cell, list | tuple):
            self.cell = StackedRNNCells(list(self.cell), dtype=self.dtype)
        if not (callable(self.cell) and hasattr(self.cell, "state_size")):
            raise ValueError(f"A cell needs a call method and a state_size, which {self.cell!r} lacks.")

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        single = not any(isinstance(item, list | tuple | str) for item in sequences_shape)
        if single and len(sequences_shape) < 3:
            raise ValueError(f"{self.name} takes inputs [batch, time, features], but got the shape {sequences_shape}.")
        if single and isinstance(self.cell, Cell) and not self.cell.built:
            self.cell.build((sequences_shape[0], *sequences_shape[2:]))
        if self.stateful:
            if not single or sequences_shape[0] is None:
                raise ValueError("A stateful RNN needs one input with a known batch size: Input(batch_shape=...).")
            start = self.get_initial_state(sequences_shape[0])
            states = each(lambda x: new_variable(x.shape, "zeros", x.dtype, trainable=False, name="state"), start)
            vars(self)["states"] = states  # They are saved, but they are not weights.

    def get_initial_state(self, batch_size: Any) -> list[Any]:
        """The states that a sequence starts from, unless others are given."""
        return as_list(zero_states(self.cell, batch_size, self.dtype))

    def reset_state(self) -> None:
        """Sets the states of a stateful layer to zero."""
        for state in tf.nest.flatten(self.states or []):
            state.assign(tf.zeros_like(state))

    reset_states = reset_state

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None, training: Any = False) -> Any:
        start = self.states or self.get_initial_state(sizes(tf.nest.flatten(sequences)[0])[0])
        given = tf.nest.flatten(start if initial_state is None else initial_state)
        wanted = tf.nest.flatten(start)
        if len(given) != len(wanted) or not all(a.shape.is_compatible_with(b.shape) for a, b in zip(given, wanted)):
            raise ValueError(f"{self.name} has states of shapes {shapes_of(wanted)}, but got {shapes_of(given)}.")
        states = tf.nest.pack_sequence_as(start, [tf.cast(a, b.dtype) for a, b in zip(given, wanted)])

        def in_order(x: Any) -> Any:
            return _swapped(tf.reverse(x, [1]) if self.go_backwards else x)

        mask = tf.nest.flatten(mask)[0]
        mask = None if mask is None else in_order(tf.cast(mask, tf.bool))
        result, states = self._run(self.cell, each(in_order, sequences), states, mask, training, self.return_sequences)
        if mask is not None and self.zero_output_for_mask:
            kept = mask if self.return_sequences else mask[-1]
            result = each(lambda y: tf.where(with_rank(kept, y.ndim), y, 0), result)
        for variable, state in zip(tf.nest.flatten(self.states or []), tf.nest.flatten(states)):
            variable.assign(state)
        result = each(_swapped, result) if self.return_sequences else result
        return (result, *states) if self.return_state else result

    def _run(self, cell: Any, inputs: Any, states: Any, mask: Any, training: Any, sequences: bool) -> tuple[Any, Any]:
        """All outputs or the last, and the states. Stacked cells go one after the other, each in its fastest way."""
        if type(cell) is StackedRNNCells:
            after = []
            for k, (inner, own) in enumerate(zip(cell.cells, states), 1):
                inputs, ended = self._run(inner, inputs, as_list(own), mask, training, sequences or k < len(states))
                after.append(tf.nest.pack_sequence_as(own, tf.nest.flatten(ended)))
            return inputs, after
        step = cell
        if type(cell).call is Cell.call:
            if not cell.built:
                cell.build(tuple(inputs.shape[1:]))
            inputs, step = cell._prepared(inputs, training)
        outputs, last, states = scan(step, inputs, states, mask, unroll=self.unroll, sequences=sequences)
        return outputs if sequences else states[0] if step is not cell and mask is None else last, states

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return tf.nest.flatten(mask)[0] if self.return_sequences else None


class WithOwnCell(RNN):
    """An RNN that makes its cell from its own arguments. `use_cudnn` is a hint: there is one way, the fast one."""

    _cell_class: type[Cell]
    _not_arguments = ("cell",)
    _: KW_ONLY
    use_cudnn: Any = "auto"

    def _setup(self) -> None:
        own = arguments(self._cell_class).keys() - {"name", "activity_regularizer"}
        self.cell = self._cell_class(**{name: getattr(self, name) for name in own})


class SimpleRNN(Recurrent, WithOwnCell):
    """RNN(SimpleRNNCell(...))."""

    _cell_class = SimpleRNNCell


class LSTM(Gated, WithOwnCell):
    """RNN(LSTMCell(...))."""

    _: KW_ONLY
    unit_forget_bias: bool = True
    _cell_class = LSTMCell


class GRU(Gated, WithOwnCell):
    """RNN(GRUCell(...))."""

    _: KW_ONLY
    reset_after: bool = True
    _cell_class = GRUCell


_MERGES = {
    "concat": lambda a, b: tf.concat([a, b], -1),
    "sum": tf.add,
    "mul": tf.multiply,
    "ave": lambda a, b: (a + b) / 2,
}


class Bidirectional(Layer):
    """Runs a copy of an RNN in each direction. `merge_mode=None` returns both outputs. Forward states come first."""

    layer: Any
    merge_mode: str | None = "concat"
    backward_layer: Any = None

    def _setup(self) -> None:
        one_of("merge_mode", self.merge_mode, *_MERGES, None)
        model, backward = self.layer, self.backward_layer
        if not hasattr(model, "go_backwards"):
            raise ValueError(f"Bidirectional wraps a recurrent layer, not {model!r}.")

        name = model.name.removeprefix("forward_")

        self.layer = self.forward_layer = remade(model, name=f"forward_{name}")
        self._attached.pop("backward_layer", None)  # So that its weights come second.
        self.backward_layer = backward or remade(model, name=f"backward_{name}", go_backwards=not model.go_backwards)
        for option, same in (("go_backwards", False), ("return_sequences", True), ("return_state", True)):
            if (getattr(self.backward_layer, option) == getattr(model, option)) != same:
                raise ValueError(f"The two layers of a Bidirectional must {'agree' if same else 'differ'} in {option}.")
        self.forward_layer.zero_output_for_mask = self.backward_layer.zero_output_for_mask = model.return_sequences

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
        half = len(initial_state or ()) // 2
        starts = (None, None) if initial_state is None else (initial_state[:half], initial_state[half:])
        (forward, *states), (backward, *more) = (
            as_list(layer(sequences, initial_state=start, mask=mask))
            for layer, start in zip((self.forward_layer, self.backward_layer), starts)
        )
        if self.forward_layer.return_sequences:
            backward = tf.reverse(backward, [1])
        outputs = (forward, backward) if self.merge_mode is None else (_MERGES[self.merge_mode](forward, backward),)
        results = (*outputs, *states, *more)
        return results if len(results) > 1 else results[0]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return [mask] * (1 if self.merge_mode else 2) if self.forward_layer.return_sequences else None

    def reset_state(self) -> None:
        """Sets the states of stateful layers to zero."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    reset_states = reset_state
