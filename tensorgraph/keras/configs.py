"""Objects that are described by their constructor's arguments, and how those go to and from JSON.

A class of ours declares each argument once, as an annotated attribute. Its constructor, its signature and its
config follow from that. A class's own arguments come first, and then those that it inherits.
As in dataclasses, those after `_: KW_ONLY` can only be given by name.
"""

import contextlib
import contextvars
import functools
import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

import tensorgraph as tf

_FAMILIES = "activations constraints initializers layers losses metrics models ops optimizers regularizers".split()
_MODULES = {f"keras.{name}" for name in (*_FAMILIES, "optimizers.schedules")}
_custom: dict[str, Any] = {}
_scoped = contextvars.ContextVar[dict[str, Any]]("custom_objects")
_remaking = contextvars.ContextVar[bool]("remaking")


def is_ours(definition: Any) -> bool:
    """Whether a class or a method is from this package, and not from a user's subclass."""
    return str(getattr(definition, "__module__", "")).startswith("tensorgraph.keras.")


class Computed:
    """The default of an argument whose attribute is read, and perhaps set, by a function."""

    def __init__(self, default: Any, read: Callable[[Any], Any], write: Any = None) -> None:
        self.default, self.read, self.write = default, read, write

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self.default if instance is None else self.read(instance)

    def __set__(self, instance: Any, value: Any) -> None:
        self.write(instance, value)


@functools.cache
def _declared(cls: Any) -> inspect.Signature:
    ours = [base for base in cls.__mro__ if is_ours(base)]
    found: dict[str, inspect.Parameter] = {}
    for base in ours:
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        for name, annotation in inspect.get_annotations(base).items():
            if annotation is KW_ONLY:
                kind = inspect.Parameter.KEYWORD_ONLY
            elif name[0] != "_" and name not in getattr(cls, "_not_arguments", ()):
                default = getattr(ours[0], name, inspect.Parameter.empty)
                found.setdefault(name, inspect.Parameter(name, kind, default=default))
    return inspect.Signature(sorted(found.values(), key=lambda parameter: parameter.kind))


def arguments(cls: type) -> Mapping[str, Any]:
    return _declared(cls).parameters


class _Signature:
    """Shows `help` and `inspect` the declared arguments of a class that has no constructor of its own."""

    def __get__(self, instance: Any, owner: Any) -> inspect.Signature | None:
        return _declared(owner) if instance is None and is_ours(owner.__init__) else None


class Configurable:
    __signature__ = _Signature()
    _made_by: functools.partial

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if not is_ours(cls.__init__):
            vars(self)["_made_by"] = functools.partial(cls, *args, **kwargs)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._take(args, kwargs)
        self._setup()

    def _take(self, args: Any, kwargs: dict[str, Any]) -> None:
        cls: Any = type(self)
        try:
            bound = _declared(cls).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}(): {error}") from None
        given = set(bound.arguments)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            # A subclass may have set the attribute already, or have a property of that name.
            if name in given or not (name in vars(self) or isinstance(getattr(cls, name, None), property)):
                setattr(self, name, value)

    def _setup(self) -> None:
        """Checks and completes the arguments, which are attributes by now."""

    def get_config(self) -> dict[str, Any]:
        """The arguments that make another object like this one, in a form that JSON can hold."""
        cls = type(self)
        config = {name: getattr(self, name) for name in arguments(cls)}
        if "_made_by" in vars(self) and is_ours(cls.get_config):
            signature = inspect.signature(cls.__init__)
            given = signature.bind(self, *self._made_by.args, **self._made_by.keywords).arguments
            rest = next((p.name for p in signature.parameters.values() if p.kind is p.VAR_KEYWORD), None)
            named = {key: config[key] for key in ("name", "trainable") if rest and key in config}
            config = given.pop(rest or "", {}) | dict(list(given.items())[1:]) | named
        return serialize(config)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        """The object that `get_config` described."""
        return cls(**deserialize(dict(config), custom_objects))


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but it is {value!r}.")
    return value


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, able to branch and loop on tensors when we call it in a trace."""
    return tf.autograph.to_graph(function) if tf.inside_function() else function


def serialize(obj: Any) -> Any:
    """A description in dicts, lists, strings and numbers. Functions and classes go by their names."""
    if isinstance(obj, Mapping):
        return {key: serialize(value) for key, value in obj.items()}
    if isinstance(obj, list | tuple | tf.TensorShape):
        return (list if isinstance(obj, list) else tuple)(map(serialize, obj))
    if isinstance(obj, tf.DType):
        return obj.name
    if isinstance(obj, slice) or obj is ...:
        return {"class_name": "__slice__", "config": None if obj is ... else [obj.start, obj.stop, obj.step]}
    if hasattr(obj, "get_config"):
        return {**_named(type(obj)), "config": serialize(obj.get_config())}
    if callable(obj):
        named = _named(obj if hasattr(obj, "__name__") else type(obj))
        if named["module"] in ("keras.activations", "keras.losses", "keras.metrics"):
            return named["class_name"]
        return {"module": named["module"], "class_name": "function", "config": named["class_name"]}
    return np.asarray(obj).tolist() if hasattr(obj, "__array__") else obj


def _named(obj: Any) -> dict[str, Any]:
    name = obj.__name__
    module: str | None
    if is_ours(obj):
        module = max(
            (module for module in _MODULES if f"{obj.__module__}.".startswith(f"tensorgraph.{module}.")), key=len
        )
    else:
        module = "nn" if getattr(tf.nn, name, None) is obj else None
    if module is None and _remaking.get(False):
        _scoped.get()[name := f"{name}#{id(obj)}"] = obj
    return {"module": module, "class_name": next((key for key, known in _custom.items() if known is obj), name)}


def remade(obj: Any, **changes: Any) -> Any:
    """A new object from the config of another. Within one process, users' classes and functions need no names."""
    token = _remaking.set(True)
    try:
        with custom_object_scope({}):
            return obj.from_config(serialize(obj.get_config()) | changes)
    finally:
        _remaking.reset(token)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """The inverse of `serialize`. It finds only our own names and custom objects, and imports nothing else."""
    if custom_objects:
        with custom_object_scope(custom_objects):
            return deserialize(config)
    if isinstance(config, list | tuple):
        return type(config)(map(deserialize, config))
    if not isinstance(config, dict):
        return config
    if not config.keys() >= {"class_name", "config"}:
        return {key: deserialize(value) for key, value in config.items()}
    name, inner = config["class_name"], config["config"]
    if name == "__slice__":
        return ... if inner is None else slice(*inner)
    if name == "function":
        return _find(config.get("module"), inner)
    cls = _find(config.get("module"), name)
    return cls.from_config(inner) if hasattr(cls, "from_config") else cls(**inner)


def _find(module: Any, name: str) -> Any:
    if name in (custom := _custom | _scoped.get({})):
        return custom[name]
    if module not in (*_MODULES, "nn"):
        raise ValueError(
            f"{name!r} is not built in. Pass it in custom_objects, or mark it with register_keras_serializable."
        )
    public = importlib.import_module(f"tensorgraph.{module}")
    names = [*public.__all__, *getattr(public, "_UNLISTED", ())]
    alike = [known for known in names if known.lower() == name.replace("_", "").lower()]
    if name in ("get", "serialize", "deserialize") or not (name in names or alike):
        raise ValueError(f"{module} has nothing called {name!r}.")
    return getattr(public, name if name in names else alike[0])


def family(module: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The functions `get` and `deserialize` of a public module."""
    module = module.removeprefix("tensorgraph.")

    def get(identifier: Any) -> Any:
        """The object for a name, a config or a class. An object, a function or None stands for itself."""
        if isinstance(identifier, dict):
            return deserialize({"module": module, "config": {}, **identifier})
        found = _find(module, identifier) if isinstance(identifier, str) else identifier
        if not (found is None or callable(found) or isinstance(found, Configurable)):
            raise ValueError(f"{identifier!r} is not one of {module}, nor the name of one.")
        return found() if isinstance(found, type) else found

    def restore(config: Any, custom_objects: Any = None) -> Any:
        """The object that `serialize` described."""
        with custom_object_scope(custom_objects or {}):
            return get(config)

    return get, restore


@contextlib.contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any]) -> Iterator[None]:
    """A block in which configs may name these classes and functions."""
    token = _scoped.set({**_scoped.get({}), **custom_objects})
    try:
        yield
    finally:
        _scoped.reset(token)


def get_custom_objects() -> dict[str, Any]:
    """The classes and functions that configs may always name. Add to it as to any dict."""
    return _custom


def register_keras_serializable(package: str = "Custom", name: str | None = None) -> Callable[[Any], Any]:
    """A decorator that lets configs name a class or a function of your own."""

    def register(obj: Any) -> Any:
        _custom[f"{package}>{name or obj.__name__}"] = obj
        return obj

    return register
