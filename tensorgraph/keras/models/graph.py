"""The calls between the inputs and the outputs of a functional model: their order, running them, and their config."""

import collections
from typing import Any

import tensorgraph as tf
from tensorgraph.keras.configs import deserialize, serialize
from tensorgraph.keras.layers.core import InputLayer
from tensorgraph.keras.layers.layer import mask_of
from tensorgraph.keras.ops import Operation
from tensorgraph.keras.symbols import Call, KerasTensor, substituted, symbols_in


class Graph:
    def __init__(self, inputs: Any, outputs: Any) -> None:
        for role, structure in (("inputs", inputs), ("outputs", outputs)):
            if not all(isinstance(x, KerasTensor) and x.origin for x in tf.nest.flatten(structure)):
                raise ValueError(f"The {role} of a model must come from keras.Input or from layers, not {structure!r}.")
        # An input from the middle of another model gets an input layer of its own.
        self.starts = {x: _start(x) for x in symbols_in(inputs)}
        self.inputs, self.outputs = inputs, outputs
        self.calls, seen = self._search()
        self.operations = self._by_depth(seen)
        self.layers = [layer for layer in self.operations if not isinstance(layer, Operation)]
        if twice := [name for name, n in collections.Counter(layer.name for layer in self.layers).items() if n > 1]:
            raise ValueError(f"The layers of a model need different names, but several are called {twice[0]!r}.")

    def origin(self, x: KerasTensor) -> Call:
        return self.starts.get(x, x.origin)

    def _search(self) -> tuple[list[Call], list[Call]]:
        """Depth first from the outputs. The calls as they are finished, which is an order to run in, and as found."""
        found: dict[Call, None] = {}
        finished, stack = [], [(x, False) for x in reversed([*symbols_in(self.outputs), *symbols_in(self.inputs)])]
        while stack:
            x, done = stack.pop()
            call = self.origin(x)
            if done:
                finished.append(call)
            elif call not in found:
                if isinstance(call.layer, InputLayer) and x not in self.starts:
                    raise ValueError(f"The outputs depend on {x!r}, which is not among the inputs of the model.")
                found[call] = None
                stack += [(x, True), *((before, False) for before in reversed(call.inputs))]
        return finished, list(found)

    def _by_depth(self, found: list[Call]) -> list[Any]:
        """The layers, those furthest from the outputs first. This is Keras's order, and so that of the weights."""
        depth: dict[Any, int] = collections.defaultdict(int)
        for call in reversed(self.calls):
            depth[call] = depth[call.layer] = max(depth[call], depth[call.layer])
            for before in map(self.origin, call.inputs):
                depth[before] = max(depth[before], depth[call] + 1)
        return sorted(dict.fromkeys(call.layer for call in found), key=lambda layer: -depth[layer])

    def accepted(self, given: Any, mask: Any) -> list[Any]:
        """A tensor for each input, of its dtype and rank. A dict may go by the names of the inputs."""
        symbols = symbols_in(self.inputs)
        names = sorted(self.inputs) if isinstance(self.inputs, dict) else [x.name for x in symbols]
        if isinstance(given, dict):
            mask = None  # They travel with the tensors.
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"The model's input {missing[0]!r} is missing. It got {list(given)}.")
            given = [given[name] for name in names]
        tensors = tf.nest.flatten(given)
        if len(symbols) == 1 and not all(map(tf.is_tensor, tensors)):
            tensors = [given]
        if len(tensors) != len(symbols):
            raise ValueError(f"The model has the {len(symbols)} inputs {names}, but got {len(tensors)}.")
        return list(map(_like, tensors, symbols, map(mask_of, tensors) if mask is None else tf.nest.flatten(mask)))

    def run(self, given: Any, mask: Any) -> Any:
        values = dict(zip(self.starts, self.accepted(given, mask)))
        for call in self.calls:
            if call.inputs:
                args, kwargs = substituted((call.args, call.kwargs), values)
                results = tf.nest.flatten(call.layer(*args, **kwargs))
                for symbol, y in zip(tf.nest.flatten(call.outputs), results):
                    values.setdefault(symbol, y)  # It may be one of the inputs too.
        return substituted(self.outputs, values)

    def get_config(self) -> dict[str, Any]:
        """Layers go by their position, and placeholders by the order in which the calls make them."""
        numbers: dict[KerasTensor, Any] = {}
        for symbol in (x for call in self.calls for x in symbols_in(call.outputs)):
            numbers[symbol] = {"__tensor__": len(numbers)}
        numbers |= {key: numbers[call.outputs] for key, call in self.starts.items()}
        calls = [
            [self.operations.index(call.layer), *substituted((call.args, call.kwargs), numbers)] for call in self.calls
        ]
        ends = substituted({"inputs": self.inputs, "outputs": self.outputs}, numbers)
        return serialize({"layers": self.operations, "calls": calls, **ends})

    @staticmethod
    def ends_from_config(config: dict[str, Any]) -> tuple[Any, Any]:
        layers, symbols = deserialize(config["layers"]), []

        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return (
                    symbols[value["__tensor__"]] if "__tensor__" in value else {k: filled(v) for k, v in value.items()}
                )
            return type(value)(map(filled, value)) if isinstance(value, list | tuple) else value

        for position, args, kwargs in deserialize(config["calls"]):
            layer = layers[position]
            symbols += symbols_in(
                layer.output if isinstance(layer, InputLayer) else layer(*filled(args), **filled(kwargs))
            )
        return filled(config["inputs"]), filled(config["outputs"])


def _start(x: KerasTensor) -> Call:
    return (
        x.origin
        if isinstance(x.origin.layer, InputLayer)
        else InputLayer(batch_shape=x.shape, dtype=x.dtype).output.origin
    )


def _like(x: Any, symbol: KerasTensor, mask: Any) -> Any:
    x = x if isinstance(x, tf.Tensor) and x.dtype == symbol.dtype else tf.cast(x, symbol.dtype)
    if x.ndim is None:
        x = tf.ensure_shape(x, symbol.shape)
    elif x.ndim == symbol.ndim + 1 and x.shape[-1] == 1:
        x = x[..., 0]
    elif x.ndim == symbol.ndim - 1 and symbol.shape[-1] == 1:
        x = x[..., None]
    if not x.shape[1:].is_compatible_with(symbol.shape[1:]):
        raise ValueError(f"The model's input {symbol.name!r} has the shape {symbol.shape}, but got {x.shape}.")
    if mask is not None and mask is not mask_of(x):
        x = tf.identity(x)
        x._keras_mask = mask
    return x
