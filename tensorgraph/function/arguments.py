"""The arguments of a call, as a trace sees them: tensors by their type, all else by value or by identity."""

import contextlib
import inspect
import types
import weakref
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.eager.variable import Variable
from tensorgraph.graph import nest
from tensorgraph.graph.convert import convert
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import Tensor

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_PLAIN = (int, bool, str, bytes, type(None))
Kwargs = dict[str, Any]


class Parameters:
    """Gives every spelling of a call the same `args` and `kwargs`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self.signature = inspect.signature(function, follow_wrapped=False)
        except ValueError:  # Some builtins do not say.
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        # A wrapper that takes anything gets the names of what it wraps, though it need not follow them.
        variadic = all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self.signature.parameters.values())
        self._wraps = variadic and hasattr(function, "__wrapped__")
        if self._wraps:
            with contextlib.suppress(ValueError):
                self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.names = [p.name for p in parameters if p.kind in _POSITIONAL]
        self._keyword_only = any(p.kind is p.KEYWORD_ONLY for p in parameters)

    def bind(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[tuple[Any, ...], Kwargs]:
        if not (kwargs or self._keyword_only) and len(args) == len(self.names):
            return args, kwargs
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            if self._wraps:
                return args, kwargs
            raise
        if not self._wraps:
            bound.apply_defaults()
        return bound.args, bound.kwargs

    def label(self, path: tuple[Any, ...]) -> list[str]:
        """The parameter's name for a path into `(args, kwargs)`, and the keys below it."""
        group, first, *rest = path
        if group == 0:
            first = self.names[first] if first < len(self.names) else f"args_{first - len(self.names)}"
        return [first, *map(str, rest)]


class VariableKind(NamedTuple):
    spec: Spec
    trainable: bool
    first: int  # The first leaf that is the same variable.

    def __repr__(self) -> str:
        return f"Variable({self.spec.element}, trainable={self.trainable}, alias_id={self.first})"


class Identity:
    """An object as a key, by identity. It is held weakly if it can be."""

    def __init__(self, target: Any) -> None:
        self.id, self._class = id(target), type(target).__name__
        try:
            self.ref: Callable[[], Any] = weakref.ref(target)
        except TypeError:
            self.ref = lambda: target

    @property
    def is_weak(self) -> bool:
        return type(self.ref) is weakref.ref

    def __hash__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.id == other.id and self.ref() is other.ref()

    def __repr__(self) -> str:
        return f"<{self._class} at {self.id:#x}>"


class Constant(NamedTuple):
    """A Python value as a key. The class keeps 1, 1.0 and True apart."""

    cls: type
    value: Any

    def __repr__(self) -> str:
        return self.value if self.cls is float else repr(self.value)


def constant_kind(value: Any) -> Any:
    cls = type(value)
    if cls in _PLAIN:
        return Constant(cls, value)
    if cls is float:
        return Constant(cls, repr(value))  # NaN equals itself, and the two zeros differ.
    if cls is set:
        return Constant(cls, frozenset(value))
    if cls is types.MethodType:
        return Constant(cls, (value.__func__, Identity(value.__self__)))
    return Identity(value) if cls.__hash__ in (None, object.__hash__) else Constant(cls, value)


class Arguments:
    """`kinds` has a Spec, a VariableKind or a constant for each leaf, and `tensors` what the graph is fed.

    With `pin_variables`, a variable is an object like any other, which the trace captures.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: Kwargs, pin_variables: bool = False) -> None:
        self.leaves, self.tree = nest.split((args, kwargs), expand_composites=True)
        self.tensors: list[Any] = []  # None for a TensorSpec.
        self.sources: list[Any] = []  # The leaf that each of those was made of.
        self.variables: dict[int, int] = {}  # By the id of a handle, its first leaf.
        self.kinds = tuple([self._kind(k, leaf, pin_variables) for k, leaf in enumerate(self.leaves)])

    def _kind(self, position: int, leaf: Any, pin_variables: bool) -> Any:
        tensor: Any
        kind: Any
        if isinstance(leaf, Variable):
            if pin_variables or leaf.distribute_strategy:  # Which of its copies is meant depends on the replica.
                return Identity(leaf)
            first = self.variables.setdefault(id(leaf.handle), position)
            tensor, kind = leaf.handle, VariableKind(leaf.handle.spec, leaf.trainable, first)
        elif isinstance(leaf, TensorSpec):
            tensor, kind = None, Spec(leaf.dtype, dims_of(leaf.shape))
        elif isinstance(leaf, Tensor) or hasattr(type(leaf), "__array__"):
            tensor = convert(leaf)
            kind = tensor.spec
        else:
            return constant_kind(leaf)
        self.tensors.append(tensor)
        self.sources.append(leaf)
        return kind

    def by_identity(self) -> set[int]:
        """The ids of the leaves that are variables, or other objects whose end can be watched for."""
        pairs = zip(self.leaves, self.kinds)
        return {id(x) for x, kind in pairs if type(kind) is VariableKind or (type(kind) is Identity and kind.is_weak)}


def covers(general: Collection[Any], kinds: Collection[Any]) -> bool:
    """Whether a trace for the first kinds serves the second."""
    return all(
        a.covers(b) if type(a) is type(b) is Spec else type(a) is type(b) and a == b for a, b in zip(general, kinds)
    )


def fit(value: Any, wanted: Any, name: str) -> Any:
    """An argument converted to the structure and the TensorSpecs that a signature declares for it."""
    if isinstance(wanted, TensorSpec):
        ready = type(value) is np.ndarray and wanted.dtype.is_numeric and value.dtype == wanted.dtype.numpy
        try:
            value = value if ready or isinstance(value, TensorSpec) else convert(value, wanted.dtype)
        except (TypeError, ValueError) as error:
            raise TypeError(f"The argument `{name}` must be a {wanted}. {error}") from None
        if not wanted.is_compatible_with(value):
            raise TypeError(
                f"The argument `{name}` must have dtype {wanted.dtype.name} and shape {wanted.shape}, "
                f"but it has dtype {value.dtype.name} and shape {value.shape}."
            )
        return value
    if not nest.is_nested(wanted):
        return _fit_composite(value, wanted, name)
    keyed = hasattr(wanted, "keys")
    alike = nest.is_nested(value) and hasattr(value, "keys") == keyed and len(value) == len(wanted)
    if not alike or (keyed and value.keys() != wanted.keys()):
        raise TypeError(
            f"The argument `{name}` must have the structure {nest.split(wanted)[1]}, but it has {nest.split(value)[1]}."
        )
    keys = sorted(wanted) if keyed else range(len(wanted))
    parts = [fit(value[key], wanted[key], f"{name}[{key!r}]") for key in keys]
    return nest.pack_sequence_as(wanted, nest.flatten(parts))


def _fit_composite(value: Any, wanted: Any, name: str) -> Any:
    specs, tree = nest.split(wanted, expand_composites=True)
    if not any(isinstance(spec, TensorSpec) for spec in specs):
        return value
    leaves, found = nest.split(value, expand_composites=True)
    if found != tree:
        raise TypeError(f"The argument `{name}` must have the structure {tree}, but it has {found}.")
    return tree.build(fit(leaf, spec, name) for leaf, spec in zip(leaves, specs))
