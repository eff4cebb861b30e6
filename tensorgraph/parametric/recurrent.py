"""Recurrent layers, over inputs [time, batch, I] and from states [layers, directions, batch, H].

`weight_l0` is [directions, gates, H, I + H], and `weight` [layers - 1, directions, gates, H, directions * H + H]:
the input's columns come before the state's. `bias` is [layers, directions, gates, H]. `rnn` has no axis of gates.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.computations import gru_step, lstm_step, scan, simple_step
from tensorgraph.parametric.directory import Parameters, Place
from tensorgraph.parametric.initializers import glorot

Cell = Callable[[Any, Any, Any, list[Any]], list[Any]]  # (projected input, state's kernel, its bias, states) -> states


def _default(rng: Any, shape: Sequence[int]) -> np.ndarray:
    *outer, units, columns = shape
    return np.concatenate([glorot(n, units, rng)((*outer, units, n)) for n in (columns - units, units)], -1)


def _layers(
    cell: Cell,
    gates: Sequence[int],  # The stored gates, in the order in which the cell takes them.
    x: Any,
    states: list[Any],
    get: Callable[[tf.DType], Parameters],
    initializers: tuple[Any, Any, Any, Any],
    num_layers: int | None,
    dropout: float,
    bidirectional: bool,
    with_bias: bool,
) -> tuple[tf.Tensor, ...]:
    x, states = tf.convert_to_tensor(x), list(map(tf.convert_to_tensor, states))
    parameter, directions, given = get(x.dtype), 1 + bidirectional, states[0].shape
    if len(x.shape) != 3 or len(given) != 4 or given[1] != directions or num_layers not in (None, given[0]):
        wanted = f"[{num_layers or 'layers'}, {directions}, batch, units]"
        raise ValueError(f"Expected an input [time, batch, features] and states {wanted}, not {x.shape} and {given}.")
    layers, units = given[0], given[3]
    *chosen, b_init, rng = initializers
    w0_init, w_init = (functools.partial(_default, rng) if each is None else each for each in chosen)
    rows, biases = ([units], [units]) if len(gates) == 1 else ([len(gates), units], [4, units])
    weights = [parameter("weight_l0", [directions, *rows, x.shape[2] + units], w0_init)]
    if layers > 1:
        weights += tf.unstack(parameter("weight", [layers - 1, directions, *rows, (directions + 1) * units], w_init))
    shape = [layers, directions, *biases]
    bias = parameter("bias", shape, b_init) if with_bias else tf.zeros(shape, x.dtype)

    def ordered(stored: tf.Tensor) -> tf.Tensor:
        return stored if len(gates) == 1 else tf.concat([stored[gate] for gate in gates], 0)

    def run(x: tf.Tensor, layer: int, direction: int) -> tuple[Any, Any]:
        w, b = tf.transpose(ordered(weights[layer][direction])), bias[layer, direction]
        recurrent = w[-units:]

        def step(projected: tf.Tensor, before: list[Any]) -> tuple[Any, Any]:
            after = cell(projected, recurrent, b[-1], before)
            return after[0], after

        first = [state[layer, direction] for state in states]
        return scan(step, tf.tensordot(x, w[:-units], 1) + ordered(b), first, reverse=direction == 1)[::2]

    finals: list[Any] = []
    for layer in range(layers):
        x = tf.nn.dropout(x, dropout) if layer and dropout else x
        outputs, lasts = zip(*(run(x, layer, direction) for direction in range(directions)))
        x = tf.concat(outputs, -1)
        finals += lasts
    return x, *(tf.reshape(tf.stack(each), [layers, directions, -1, units]) for each in zip(*finals))


def rnn(
    x: Any,
    h: Any,
    params: Place = None,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int | None = None,
    nonlinearity: str = "tanh",
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, ...]:
    """Elman's network. Returns the outputs [time, batch, directions * H] and the last `h`."""
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f'The nonlinearity is "tanh" or "relu", not {nonlinearity!r}.')

    def cell(projected: Any, kernel: Any, _: Any, states: list[Any]) -> list[Any]:
        return [simple_step(projected, states[0], kernel, tf.tanh if nonlinearity == "tanh" else tf.nn.relu)]

    get, inits = functools.partial(Parameters, params, name, fixed=fix_parameters), (w0_init, w_init, b_init, rng)
    return _layers(cell, [0], x, [h], get, inits, num_layers, dropout * training, bidirectional, with_bias)


def lstm(
    x: Any,
    h: Any,
    c: Any,
    params: Place = None,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int | None = None,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, ...]:
    """An LSTM with the gates input, forget, candidate and output. Returns the outputs, and the last `h` and `c`."""

    def cell(projected: Any, kernel: Any, _: Any, states: list[Any]) -> list[Any]:
        return list(lstm_step(projected, states[0], states[1], kernel, tf.tanh, tf.sigmoid))

    get, inits = functools.partial(Parameters, params, name, fixed=fix_parameters), (w0_init, w_init, b_init, rng)
    return _layers(cell, range(4), x, [h, c], get, inits, num_layers, dropout * training, bidirectional, with_bias)


def gru(
    x: Any,
    h: Any,
    params: Place = None,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int | None = None,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, ...]:
    """A GRU with the gates reset, update and candidate. Returns the outputs and the last `h`.

    The fourth bias is added to the state's share of the candidate, before the reset.
    """

    def cell(projected: Any, kernel: Any, bias: Any, states: list[Any]) -> list[Any]:
        bias = tf.pad(bias, [[2 * bias.shape[0], 0]])
        return [gru_step(projected, states[0], kernel, bias, tf.tanh, tf.sigmoid, reset_after=True)]

    get, inits = functools.partial(Parameters, params, name, fixed=fix_parameters), (w0_init, w_init, b_init, rng)
    return _layers(cell, [1, 0, 2], x, [h], get, inits, num_layers, dropout * training, bidirectional, with_bias)


def lstm_cell(
    x: Any,
    h: Any,
    c: Any,
    state_size: int,
    params: Place = None,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """One step of an LSTM, with `W` [I + H, 4, H] and `b` [4, H]. Returns the next `h` and `c`."""
    x = tf.convert_to_tensor(x)
    get, inputs = Parameters(params, name, x.dtype, fix_parameters), x.shape[-1] + state_size
    w = get("W", [inputs, 4, state_size], glorot(inputs, 4 * state_size, None) if w_init is None else w_init)
    w, b = tf.reshape(w, [inputs, -1]), tf.reshape(get("b", [4, state_size], b_init), [-1])
    return lstm_step(x @ w[:-state_size] + b, tf.convert_to_tensor(h), c, w[-state_size:], tf.tanh, tf.sigmoid)
