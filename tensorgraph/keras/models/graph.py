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
        flat = isinstance(inputs, dict) and len(inputs) == len(self.starts)
        self.input_names = sorted(inputs) if flat else [x.name for x in self.starts]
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
        symbols, names = list(self.starts), self.input_names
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
        made = [x for call in self.calls for x in symbols_in(call.outputs)]
        numbers = {x: k for k, x in enumerate(made)}
        numbers |= {x: numbers[call.outputs] for x, call in self.starts.items()}

        def described(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: described(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return {"__tuple__": described(list(value))} if isinstance(value, tuple) else [*map(described, value)]
            return {"__tensor__": numbers[value]} if isinstance(value, KerasTensor) else value

        calls = [[self.operations.index(call.layer), list(call.args), call.kwargs] for call in self.calls]
        wiring = described({"calls": calls, "inputs": self.inputs, "outputs": self.outputs})
        return serialize({"layers": self.operations, **wiring})


def ends_from_config(config: Any) -> tuple[Any, Any]:
    """The inputs and the outputs, after making the layers and the calls that `Graph.get_config` described."""
    layers, symbols = deserialize(config["layers"]), list[KerasTensor]()

    def filled(value: Any) -> Any:
        match value:
            case {"__tensor__": number}:
                return symbols[number]
            case {"__tuple__": items}:
                return tuple(filled(items))
            case dict():
                return {key: filled(item) for key, item in value.items()}
        return list(map(filled, value)) if isinstance(value, list) else value

    for position, args, kwargs in deserialize(config["calls"]):
        layer = layers[position]
        symbols += symbols_in(layer.output if isinstance(layer, InputLayer) else layer(*filled(args), **filled(kwargs)))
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
