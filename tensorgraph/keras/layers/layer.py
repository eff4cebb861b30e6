"""Layer: weights that are made on the first call, and a call that passes `training` and masks along."""

import contextvars
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import numpy as np

import tensorgraph as tf
from tensorgraph.keras import activations, constraints, initializers, regularizers
from tensorgraph.keras.backend import automatic_name, floatx
from tensorgraph.keras.configs import Computed, Configurable, arguments, converted, is_ours
from tensorgraph.keras.symbols import Call, KerasTensor, infer
from tensorgraph.keras.weights import assign_all, distinct, new_variable

each = tf.nest.map_structure
_BY_SUFFIX = {  # An argument whose name ends so may be given by name or by config.
    "activation": activations,
    "constraint": constraints,
    "initializer": initializers,
    "regularizer": regularizers,
}
clock = itertools.count(1)  # Orders layers, their attachment to others, and passes.


class Pass(NamedTuple):
    """One call of an outermost layer, as the layers inside it see it."""

    number: int
    training: Any
    replica: int


_pass = contextvars.ContextVar[Pass | None]("pass", default=None)


def _replica() -> int:
    return getattr(tf.distribute.get_replica_context(), "index", 0)


def mask_of(x: Any) -> Any:
    return getattr(x, "_keras_mask", None)


def shapes_of(structure: Any) -> Any:
    return each(lambda x: tuple(x.shape) if getattr(x, "ndim", None) is not None else None, structure)


def placeholders(shapes: Any, dtype: Any) -> Any:
    """For a shape, or a list or dict of them."""
    if isinstance(shapes, dict):
        return {key: placeholders(shape, dtype) for key, shape in shapes.items()}
    several = any(isinstance(item, list | tuple | tf.TensorShape) for item in shapes)
    return [placeholders(shape, dtype) for shape in shapes] if several else KerasTensor(shapes, dtype)


def if_training(training: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if tf.is_symbolic_tensor(training):
        return tf.cond(training, then, otherwise)
    return then() if training else otherwise()


def _set_trainable(layer: "Layer", value: bool) -> None:
    # A new layer thaws none of those that it is given.
    for inner in layer._all_layers() if "_name" in vars(layer) or not value else ():
        _mark(inner, bool(value))


def _mark(layer: "Layer", trainable: bool) -> None:
    """The variables know too, so that tapes and modules around the layer agree."""
    layer._trainable = trainable
    for variable in layer._own_weights():
        variable._trainable = vars(variable).setdefault("_learns", variable.trainable) and trainable


def _building(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def wrapped(self: "Layer", *args: Any, **kwargs: Any) -> None:
        with tf.init_scope(), tf.distribute.get_strategy()._for_all_replicas():  # Only the first one gets here.
            build(self, *args, **kwargs)
        self.built = True
        for inner in () if self._trainable else self._all_layers():  # It may have got parts since it was frozen.
            if inner is self or "_trainable" not in vars(inner):
                _mark(inner, False)

    return wrapped


class Layer(Configurable, tf.Module):
    """The base class. A subclass makes its weights in `build(input_shape)`, and computes in `call`.

    Layers, metrics and variables in its attributes belong to it, also inside lists, tuples and dicts.
    """

    _: KW_ONLY
    activity_regularizer: Any = None
    trainable: Any = Computed(True, lambda layer: layer._trainable, _set_trainable)
    dtype: Any = None
    name: Any = None

    built = supports_masking = False
    input_spec = None  # type: Any
    _attached: dict[str, int]  # When each attribute that may hold state was first set.
    _added_weights: list[Any]
    _passes: dict[int, tuple[int, list[Any]]]  # By replica: the latest pass, and the losses added in it.
    _calls: list[Call]  # Those on placeholders.
    _given_shape: Any  # Sequential reads it.
    _trainable = True
    _ndim: int | None = None  # The rank that the input must have.
    _output_shape: Any = None  # That of the first call.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls, *args, **kwargs)
        vars(self).update(_born=next(clock), _attached={}, _added_weights=[], _calls=[], _passes={})
        return self

    def __init__(self, *args: Any, autocast: bool = True, input_shape: Any = None, **kwargs: Any) -> None:
        if "input_dim" in kwargs and "input_dim" not in arguments(type(self)):
            input_shape = (kwargs.pop("input_dim"),)
        self.autocast, self._given_shape = autocast, input_shape
        self._take(args, kwargs)
        for name in arguments(type(self)):
            if family := _BY_SUFFIX.get(name.rpartition("_")[2]):
                setattr(self, name, family.get(getattr(self, name)))
        self.dtype = tf.as_dtype(self.dtype or floatx()).name
        self._name = self._scope_name = self.name = self.name or automatic_name(type(self).__name__)
        self._setup()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _building(cls.build)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, tf.Module | tf.Variable | list | tuple | dict):
            self._attached.setdefault(name, next(clock))
        super().__setattr__(name, value)

    def _optional_children(self) -> dict[str, Any]:
        """Keras's checkpoints have no random state."""
        own = vars(self).get("_generator")
        return {"_generator": own} if isinstance(own, tf.random.Generator) else {}

    # What it holds.

    def _held(self, kind: Any) -> list[Any]:
        """What the attributes hold of one kind, in the order in which it was attached. That orders the weights."""
        found = [
            (max(time, getattr(leaf, "_born", 0)), leaf)
            for name, time in self._attached.items()
            for leaf in _leaves(vars(self).get(name))
            if isinstance(leaf, kind)
        ]
        return distinct(leaf for _, leaf in sorted(found, key=lambda pair: pair[0]))

    def _all_layers(self, within: tuple[Any, ...] = ()) -> Iterator["Layer"]:
        """This layer and then those in it, at any depth. One that is shared comes more than once."""
        if self not in within:
            yield self
            for layer in self._held(Layer):
                yield from layer._all_layers((*within, self))

    def _own_weights(self) -> list[Any]:
        own = list(self._added_weights)
        for held in self._held(tf.Variable | tf.Module):
            if not isinstance(held, Configurable):  # Metrics and optimizers have state, but no weights.
                own += held.variables if isinstance(held, tf.Module) else [held]
        return sorted(own, key=lambda variable: not getattr(variable, "_learns", variable.trainable))

    @property
    def weights(self) -> list[Any]:
        """Its own variables, the trainable ones first, and then those of each layer in it."""
        return distinct(variable for layer in self._all_layers() for variable in layer._own_weights())

    @property
    def trainable_weights(self) -> list[Any]:
        """The weights that training changes. A layer that is not `trainable` has none."""
        return [variable for variable in self.weights if variable.trainable] if self._trainable else []

    @property
    def non_trainable_weights(self) -> list[Any]:
        trained = set(map(id, self.trainable_weights))
        return [variable for variable in self.weights if id(variable) not in trained]

    variables = weights  # type: Any
    trainable_variables = trainable_weights  # type: Any
    non_trainable_variables = non_trainable_weights  # type: Any
    compute_dtype = variable_dtype = property(lambda self: self.dtype)

    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
        aggregation: str = "none",
        name: str | None = None,
    ) -> Any:
        """A new variable of this layer. By default floats start Glorot-uniform, and other dtypes at zero."""
        dtype = tf.as_dtype(dtype or self.dtype)
        if initializer is None:
            initializer = "glorot_uniform" if dtype.is_floating else "zeros"
        name = name or f"variable_{len(self._added_weights)}"
        options = {
            "constraint": constraints.get(constraint),
            "aggregation": tf.VariableAggregation[aggregation.upper()],
        }
        variable = new_variable(
            () if shape is None else shape, initializer, dtype, trainable=trainable, name=name, **options
        )
        variable.regularizer, variable.path = regularizers.get(regularizer), f"{self.name}/{name}"
        variable._learns, variable._trainable = trainable, trainable and self._trainable
        self._added_weights.append(variable)
        return variable

    def _weight(self, name: str, shape: Any, prefix: str = "", **options: Any) -> Any:
        """A weight with the initializer, regularizer and constraint of the arguments that start with its name."""
        for role in ("initializer", "regularizer", "constraint"):
            options.setdefault(role, getattr(self, f"{prefix or name}_{role}", None))
        return self.add_weight(shape, name=name, **options)

    def get_weights(self) -> list[np.ndarray]:
        """The values of `weights`."""
        return [variable.numpy() for variable in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assigns to `weights`. If one value does not fit, nothing changes."""
        assign_all(self.weights, weights, f"the layer {self.name}")

    def count_params(self) -> int:
        """How many numbers its weights have."""
        if not self.built:
            raise ValueError(f"The layer {self.name} has not been built. Call it, or call its build method.")
        return sum(math.prod(variable.shape) for variable in self.weights)

    def add_loss(self, loss: Any) -> None:
        """Adds a term to `losses`, until the next call of the outermost layer."""
        for term in tf.nest.flatten(loss):
            if not tf.is_tensor(term):
                raise ValueError(f"add_loss takes tensors, in a layer's call method, but got {term!r}.")
            self._latest_pass()[1].append(tf.convert_to_tensor(term))

    def _latest_pass(self) -> tuple[int, list[Any]]:
        """Replicas take turns in the middle of their passes, so each has its own."""
        return self._passes.setdefault(_replica(), (0, []))

    @property
    def losses(self) -> list[Any]:
        """The terms that were added in the latest call, and then the penalties of the weights' regularizers."""
        passes = [layer._latest_pass() for layer in distinct(self._all_layers())]
        added = [term for number, terms in passes if number >= passes[0][0] for term in terms]
        penalized = [v for v in self.trainable_weights if getattr(v, "regularizer", None) is not None]
        usable = [term for term in added if tf.inside_function() or not tf.is_symbolic_tensor(term)]
        return usable + [converted(v.regularizer)(tf.convert_to_tensor(v)) for v in penalized]

    @property
    def metrics(self) -> list[Any]:
        """The metrics in its attributes, and in those of the layers in it."""
        held = (module for layer in self._all_layers() for module in layer._held(Configurable))
        return distinct(module for module in held if hasattr(module, "update_state"))

    # Building and calling.

    @_building
    def build(self, input_shape: Any) -> None:
        """Makes the weights. With a parameter `x_shape`, it gets the shape of the argument `x` of `call`."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Computes the outputs. It gets `training` and `mask` if it has parameters of those names."""
        raise NotImplementedError(f"{type(self).__name__} must define a call method.")

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """The masks of the outputs. With `supports_masking` they are by default those of the inputs."""
        return previous_mask if self.supports_masking else None

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The shapes of the outputs, found by tracing a call."""
        return shapes_of(infer(self, [placeholders(input_shape, self.dtype)], {}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "_name" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
        leaves = tf.nest.flatten((args, kwargs))
        if any(isinstance(leaf, KerasTensor) for leaf in leaves):
            return self._call_on_placeholders(args, kwargs)
        args, kwargs = tf.nest.pack_sequence_as((args, kwargs), list(map(self._as_input, leaves)))
        try:
            return self._call_on_tensors(list(args), kwargs)
        except Exception as error:
            error.add_note(f"In the layer {self.name}, called on shapes {shapes_of(args)}.")
            raise

    def _call_on_placeholders(self, args: Any, kwargs: Any) -> Any:
        outputs = infer(self, args, kwargs)
        if isinstance(outputs, KerasTensor) and not is_ours(type(self).compute_output_shape):
            outputs = KerasTensor(self.compute_output_shape(shapes_of(args[0])), outputs.dtype)
        self._calls.append(Call(self, args, kwargs, outputs))
        return outputs

    def _as_input(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            x = tf.convert_to_tensor(x)
        if not (self.autocast and isinstance(x, tf.Tensor) and x.dtype.is_floating) or x.dtype == self.dtype:
            return x
        cast = tf.cast(x, self.dtype) if tf.as_dtype(self.dtype).is_floating else x
        cast._keras_mask = mask_of(x)
        return cast

    @functools.cached_property
    def _call_signature(self) -> Any:
        return inspect.signature(self.call)

    def _call_on_tensors(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        parameters, outer = self._call_signature.parameters, _pass.get()
        names = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        given = dict(zip(names, args)) | kwargs
        first = args[0] if args else given.get(names[0]) if names else None
        training = given.get("training")
        if training is None and outer is not None:
            training = outer.training
        if training is None and "training" in parameters and isinstance(parameters["training"].default, bool):
            training = parameters["training"].default

        # What the caller left out: `training`, the mask of the first argument, and `x_mask` for an argument x.
        kwargs.pop("training", None)
        mask = _masks(first) if given.get("mask") is None else given["mask"]
        implied = {f"{name}_mask": _masks(x) for name, x in given.items() if given.get(f"{name}_mask") is None}
        for name, value in {**implied, "mask": mask, "training": training}.items():
            if name in names[: len(args)]:
                args[names.index(name)] = value
            elif name in parameters and (value is not None or parameters[name].default is inspect.Parameter.empty):
                kwargs[name] = value

        self._check_inputs(first)
        current = Pass(outer.number, training, outer.replica) if outer else Pass(next(clock), training, _replica())
        if self._passes.get(current.replica, (0,))[0] != current.number:
            self._passes[current.replica] = current.number, []
        token = _pass.set(current)
        try:
            if not self.built:
                self._build_for(first, given)
            outputs = converted(self.call)(*args, **kwargs)
        finally:
            _pass.reset(token)
        self._after_call(first, mask, outputs)
        return outputs

    def _build_for(self, first: Any, given: dict[str, Any]) -> None:
        names = list(inspect.signature(self.build).parameters)
        named = {name: shapes_of(given[name[:-6]]) for name in names if name[-6:] == "_shape" and name[:-6] in given}
        if len(names) > 1 and named:
            self.build(**named)
        else:
            self.build(*[shapes_of(first)][: len(names)])

    def _check_inputs(self, first: Any) -> None:
        if self._ndim is not None and first.shape.rank != self._ndim:
            raise ValueError(f"{self.name} takes inputs with {self._ndim} axes, but got the shape {first.shape}.")
        for spec, x in zip(tf.nest.flatten(self.input_spec), tf.nest.flatten(first)) if self.input_spec else ():
            spec.check(x, self.name)

    def _after_call(self, first: Any, mask: Any, outputs: Any) -> None:
        leaves = tf.nest.flatten(outputs)
        if self._output_shape is None:
            vars(self)["_output_shape"] = shapes_of(outputs)
        for y in filter(tf.is_tensor, leaves) if self.activity_regularizer is not None else ():
            penalty = converted(self.activity_regularizer)(y)
            self.add_loss(penalty / tf.cast(tf.shape(y)[0], y.dtype) if y.shape.rank else penalty)
        if mask is not None or type(self).compute_mask is not Layer.compute_mask:
            for y, own in zip(leaves, tf.nest.flatten(converted(self.compute_mask)(first, mask))):
                if own is not None and isinstance(y, tf.Tensor) and mask_of(y) is None:
                    y._keras_mask = own

    # In a functional model.

    def _first_call(self) -> Call:
        if not self._calls:
            raise AttributeError(f"The layer {self.name} has not been called on a keras.Input, or on what follows one.")
        return self._calls[0]

    @property
    def input(self) -> Any:
        """The placeholders that it was first called on."""
        inputs = self._first_call().inputs
        return inputs[0] if len(inputs) == 1 else inputs

    @property
    def output(self) -> Any:
        """The placeholders that its first call returned."""
        return self._first_call().outputs

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return {key: value for key, value in config.items() if key != "activity_regularizer" or value is not None}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_passes": {}}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


def _leaves(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple | dict):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


def _masks(structure: Any) -> Any:
    """The masks of a structure's tensors, or None if none has one."""
    if not tf.nest.is_nested(structure):
        return mask_of(structure)
    return each(mask_of, structure) if any(mask_of(x) is not None for x in tf.nest.flatten(structure)) else None
