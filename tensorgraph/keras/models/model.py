"""Model, functional or subclassed, and Sequential."""

import json
from collections.abc import Mapping
from typing import Any, Self

import tensorgraph as tf
from tensorgraph.keras.backend import automatic_name
from tensorgraph.keras.configs import custom_object_scope, deserialize, is_ours, remade, serialize
from tensorgraph.keras.layers.core import Input, InputLayer
from tensorgraph.keras.layers.layer import Layer, each, placeholders
from tensorgraph.keras.models import files, summary
from tensorgraph.keras.models.graph import Graph, ends_from_config
from tensorgraph.keras.models.trainable import Trainable
from tensorgraph.keras.symbols import KerasTensor, infer, symbols_in
from tensorgraph.keras.weights import distinct


class _Derived:
    """A property that gives way to an attribute, since subclasses like to use these names."""

    def __init__(self, read: Any, doc: str | None = None) -> None:
        self.read, self.__doc__ = read, doc

    def __get__(self, model: Any, owner: Any = None) -> Any:
        return self if model is None else self.read(model)


class Model(Trainable):
    """A layer that can be trained and saved.

    `Model(inputs, outputs)` is the layers that lead from placeholders of `Input` to others. A subclass instead
    holds its layers in attributes, and overrides `call`.
    """

    _wiring: Any = None
    _first_specs: Any = None  # The specs of the first inputs.

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        if inputs is None and outputs is None:
            return super().__init__(**kwargs)
        graph = Graph(inputs, outputs)
        self._operations = graph.operations
        name = kwargs.pop("name", None) or automatic_name("Functional")
        super().__init__(name=name, autocast=False, **kwargs)
        self._wiring, self.built = graph, True
        self.output_names = [x.origin.layer.name for x in symbols_in(outputs)]

    def build(self, input_shape: Any) -> None:
        """Makes the weights of all its layers, for inputs of this shape."""
        if is_ours(type(self).build) and not self._latest_pass()[0] and not self.built:
            self.built = True
            infer(self, [placeholders(input_shape, self.dtype)], {})

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if self._wiring is None:
            raise NotImplementedError(f"{type(self).__name__} must define a call method, or get inputs and outputs.")
        outputs = self._wiring.run(inputs, mask)
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs

    def _after_call(self, first: Any, mask: Any, outputs: Any) -> None:
        if self._first_specs is None and all(tf.is_tensor(x) and x.ndim for x in tf.nest.flatten(first)):
            self._first_specs = each(
                lambda x: tf.TensorSpec([None, *x.shape[1:]], self.dtype if x.dtype.is_floating else x.dtype), first
            )
        super()._after_call(first, mask, outputs)

    def _connected(self) -> Graph:
        if self._wiring is None:
            raise AttributeError(f"The model {self.name} has no placeholders, since it did not start from keras.Input.")
        return self._wiring

    inputs = _Derived(lambda self: symbols_in(self._connected().inputs), doc="The input placeholders, in a list.")
    outputs = _Derived(lambda self: symbols_in(self._connected().outputs), doc="The output placeholders, in a list.")
    input = _Derived(lambda self: _bare(self._connected().inputs), doc="The input placeholders, as they were given.")
    output = _Derived(lambda self: _bare(self._connected().outputs), doc="The output placeholders, as they were given.")
    input_shape = _Derived(lambda self: each(lambda x: x.shape, self.input))
    output_shape = _Derived(lambda self: each(lambda x: x.shape, self.output))

    distribute_strategy = _Derived(
        lambda self: self._replicated_by or tf.distribute.get_strategy(),
        doc="The strategy in whose scope it was made or compiled. Its loops divide each batch among the replicas.",
    )

    @property
    def layers(self) -> list[Any]:
        """The layers directly in it."""
        return self._held(Layer) if self._wiring is None else list(self._wiring.layers)

    def _held(self, kind: Any) -> list[Any]:
        listed = vars(self).get("_operations", ())
        return distinct([*(layer for layer in listed if isinstance(layer, kind)), *super()._held(kind)])

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """The layer of this name, or at this position."""
        layers = self.layers
        found = [layer for layer in layers if layer.name == name] if index is None else layers[index:][:1]
        if (name is None) == (index is None) or not found:
            names = [layer.name for layer in layers]
            raise ValueError(f"name={name!r} and index={index} do not choose one of the layers {names}.")
        return found[0]

    summary = summary.summary
    export, save, save_weights, load_weights = files.export, files.save, files.save_weights, files.load_weights
    _serving_function = files.serving_function

    def _input_specs(self) -> Any:
        if self._wiring is None:
            return self._first_specs
        inputs = self._wiring.inputs
        specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(symbols_in(inputs), self._wiring.input_names)]
        return _bare(tf.nest.pack_sequence_as(inputs, specs))

    def _trackable_children(self) -> Mapping[str, Any]:
        """With a function to call, so that `tf.saved_model.save` writes a model that can be used."""
        steps, specs = self._compiled_steps, self._input_specs()
        if steps.serve is None and specs is not None:
            steps.serve = files.serving_function(self, [specs])
        return {**vars(self), "__call__": steps.serve}

    def get_config(self) -> dict[str, Any]:
        if self._wiring is None or not is_ours(type(self).__init__):
            return super().get_config()
        return {"name": self.name, "trainable": self.trainable, **self._wiring.get_config()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        if "calls" not in config:
            return super().from_config(config, custom_objects)
        with custom_object_scope(custom_objects or {}):
            model = cls(*ends_from_config(config), name=config["name"])
        model._trainable = config["trainable"]
        return model

    def to_json(self, **kwargs: Any) -> str:
        """The architecture, for `model_from_json`. The arguments go to `json.dumps`."""
        return json.dumps(serialize(self), **kwargs)


def _bare(structure: Any) -> Any:
    return structure[0] if isinstance(structure, list | tuple) and len(structure) == 1 else structure


class Sequential(Model):
    """Layers of which each takes the output of the one before. With an `Input` first, it is built at once."""

    def __init__(self, layers: Any = None, trainable: bool = True, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)
        self._operations: list[Any] = []
        self._ends: list[Any] = []  # If it has an Input: that, and the output of each layer.
        for layer in layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    @property
    def layers(self) -> list[Any]:
        return list(self._operations)

    def add(self, layer: Any) -> None:
        """Appends a layer."""
        if isinstance(layer, KerasTensor) and isinstance(layer.origin.layer, InputLayer):
            layer = layer.origin.layer
        if not isinstance(layer, Layer) or (isinstance(layer, InputLayer) and (self._operations or self._ends)):
            raise ValueError(f"A Sequential model takes layers, and one Input before them, but got {layer!r}.")
        if any(other.name == layer.name and other is not layer for other in self._operations):
            raise ValueError(f"The layers of a model need different names, but several are called {layer.name!r}.")
        if isinstance(layer, InputLayer):
            return self._connect(layer.output)
        first = not (self._operations or self._ends)
        if first and layer._given_shape is not None:
            self._connect(Input(layer._given_shape, dtype=layer.dtype))
        elif first and isinstance(layer, Model) and layer._wiring and len(layer.inputs) == 1:
            self._connect(Input(batch_shape=layer.inputs[0].shape, dtype=layer.inputs[0].dtype))
        if self._ends:
            self._ends.append(layer(self._ends[-1]))
        self._operations.append(layer)
        self._changed()

    def pop(self) -> Any:
        """Removes the last layer, and returns it."""
        if not self.layers:
            raise ValueError("The model has no layers.")
        del self._ends[len(self.layers) :]
        layer = self._operations.pop()
        self._changed()
        return layer

    def _connect(self, start: KerasTensor) -> None:
        ends = [start]
        for layer in self.layers:
            ends.append(layer(ends[-1]))
        self._ends = ends
        self._changed()

    def _changed(self) -> None:
        self._wiring = Graph(self._ends[0], self._ends[-1]) if self._ends else None
        self.built = bool(self._ends and self.layers)
        vars(self).pop("_compiled_steps", None)
        self._announce()

    def _trackable_children(self) -> Mapping[str, Any]:
        """In Keras's checkpoints, the layers are those of a functional model, after its input."""
        return {**super()._trackable_children(), "_functional": {"_operations": [None, *self.layers]}}

    def _connected(self) -> Graph:
        if self._wiring is None and isinstance(self._first_specs, tf.TensorSpec):
            self._connect(Input(batch_shape=tuple(self._first_specs.shape), dtype=self._first_specs.dtype))
        return super()._connected()

    def build(self, input_shape: Any = None) -> None:
        if not self._latest_pass()[0] and not self._ends:
            if input_shape is None:
                raise ValueError("A Sequential model without an Input needs an input_shape to be built.")
            self._connect(Input(batch_shape=tuple(input_shape), dtype=self.dtype))

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        if not self.layers:
            raise ValueError(f"The Sequential model {self.name} has no layers. Add some first.")
        x = inputs if self._wiring is None else self._wiring.accepted(inputs, mask)[0]
        for layer in self.layers:
            takes_mask = mask is not None and "mask" in layer._call_signature.parameters
            x, mask = layer(x, mask=mask) if takes_mask else layer(x), None  # Later masks travel with the tensors.
        return x

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        if not is_ours(cls.__init__):
            return super().from_config(config, custom_objects)
        model = super().from_config({**config, "trainable": True}, custom_objects)
        model._trainable = config.get("trainable", True)  # Each layer has its own say.
        return model

    def get_config(self) -> dict[str, Any]:
        if not is_ours(type(self).__init__):
            return Layer.get_config(self)
        start = [self._ends[0].origin.layer] if self._ends else []
        return {"name": self.name, "trainable": self.trainable, "layers": serialize([*start, *self.layers])}


def model_from_json(json_string: str, custom_objects: Any = None) -> Any:
    """The model that `to_json` described, with new weights."""
    return deserialize(json.loads(json_string), custom_objects)


def clone_model(model: Model) -> Any:
    """A model of the same architecture, with new weights."""
    return files.built_like(remade(model), model._input_specs())
