"""TensorFlow 1's ways to make and name variables, and its GraphDef. There are no sessions and no collections."""

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tensorgraph.eager import variable
from tensorgraph.eager.naming import name_scope
from tensorgraph.eager.variable import VariableAggregation, VariableSynchronization
from tensorgraph.formats.messages import GraphDef
from tensorgraph.graph.absent import absent
from tensorgraph.graph.dtypes import as_dtype, float32
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.ops.initializers import random_uniform_initializer, zeros_initializer

__all__ = ["AUTO_REUSE", "GraphDef", "Variable", "get_variable", "get_variable_scope", "variable_scope"]

AUTO_REUSE = "auto"

_named = weakref.WeakValueDictionary[str, variable.Variable]()  # A name does not keep its variable alive.


def _refuse(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value:
            raise NotImplementedError(f"`{name}` needs TensorFlow 1's graphs, which tensorgraph does not have.")


class _MakesPlainVariables(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, variable.Variable)


class Variable(metaclass=_MakesPlainVariables):
    """Makes a `tf.Variable`, from TensorFlow 1's arguments."""

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Any = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: None = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        shape: Any = None,
    ) -> Any:
        _refuse(collections=collections)
        made = variable.Variable(
            initial_value, trainable, validate_shape, caching_device, name, variable_def, dtype, import_scope,
            constraint, synchronization, aggregation, shape,
        )  # fmt: skip
        made.set_shape(expected_shape)
        return made


@dataclasses.dataclass
class VariableScope:
    """A prefix for `get_variable`, with its defaults."""

    name: str = ""
    reuse: Any = False
    initializer: Any = None
    dtype: Any = float32
    constraint: Any = None
    custom_getters: tuple[Callable[..., Any], ...] = ()
    opened: set[str] = dataclasses.field(default_factory=set, repr=False)  # The names of the scopes inside.

    def reuse_variables(self) -> None:
        """From now on, `get_variable` finds variables instead of making them."""
        self.reuse = True

    def full_name(self, name: str) -> str:
        return "/".join(filter(None, [self.name, name]))


_scope = contextvars.ContextVar[VariableScope]("variable_scope")


def get_variable_scope() -> VariableScope:
    """The innermost scope."""
    if _scope.get(None) is None:
        _scope.set(VariableScope())
    return _scope.get()


@contextlib.contextmanager
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Callable[..., Any] | None = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """A block inside the current scope, or in an earlier one. `default_name` is numbered until it is new."""
    _refuse(regularizer=regularizer, partitioner=partitioner)
    outer = get_variable_scope()
    if isinstance(name_or_scope, VariableScope):
        scope, name = dataclasses.replace(name_or_scope, opened=set()), name_or_scope.name.rpartition("/")[2]
    else:
        name = _unused(default_name, outer.opened) if name_or_scope is None else name_or_scope
        outer.opened.add(name)
        scope = dataclasses.replace(outer, name=outer.full_name(name), opened=set())
    given = {"initializer": initializer, "dtype": dtype, "constraint": constraint, "reuse": reuse or None}
    vars(scope).update({key: value for key, value in given.items() if value is not None})
    scope.custom_getters += (custom_getter,) if custom_getter else ()
    token = _scope.set(scope)
    try:
        with name_scope(name) if auxiliary_name_scope and name else contextlib.nullcontext():
            yield scope
    finally:
        _scope.reset(token)


def _unused(name: str | None, taken: set[str]) -> str:
    if name is None:
        raise TypeError("variable_scope needs a name, a scope or a default_name.")
    numbered = [name, *(f"{name}_{k + 1}" for k in range(len(taken)))]
    return next(candidate for candidate in numbered if candidate not in taken)


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Callable[..., Any] | None = None,
    constraint: Any = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
) -> Any:
    """A new variable named after the scope or, under `reuse`, the living one of that name, if any."""
    _refuse(regularizer=regularizer, collections=collections, partitioner=partitioner)
    scope, getter = get_variable_scope(), _find_or_make
    for custom in (*scope.custom_getters, *([custom_getter] if custom_getter else [])):
        getter = functools.partial(custom, getter)
    initializer = scope.initializer if initializer is None else initializer
    return getter(
        name=scope.full_name(name),
        shape=shape,
        dtype=scope.dtype if dtype is None and (initializer is None or callable(initializer)) else dtype,
        initializer=initializer,
        reuse=scope.reuse,
        trainable=trainable,
        constraint=constraint or scope.constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )


def _find_or_make(name: str, shape: Any, dtype: Any, initializer: Any, reuse: Any, **options: Any) -> Any:
    shape = TensorShape(shape)
    found = _named.get(name) if reuse else None
    if found is None:
        first = _first_value(name, shape, dtype, initializer)
        found = variable.Variable(first, name=name + "/", dtype=dtype, **options)
    if not found.shape.is_compatible_with(shape) or (dtype is not None and found.dtype != dtype):
        raise ValueError(
            f"The variable {name} has shape {found.shape} and dtype {found.dtype.name}, "
            f"but {shape} and {as_dtype(dtype or found.dtype).name} were asked for."
        )
    _named[name] = found
    return found


def _first_value(name: str, shape: TensorShape, dtype: Any, initializer: Any) -> Any:
    if initializer is not None and not callable(initializer):
        return initializer
    if not shape.is_fully_defined():
        if initializer is not None and not inspect.signature(initializer).parameters:
            return initializer
        raise ValueError(f"The new variable {name} needs a fully defined shape, but got {shape}.")
    sizes = shape.as_list()
    if initializer is None and as_dtype(dtype).is_floating:  # Glorot's.
        fans = math.prod(sizes[:-2]) * sum(sizes[-2:]) if len(sizes) > 1 else 2 * math.prod(sizes)
        limit = math.sqrt(6 / max(fans, 2))
        initializer = random_uniform_initializer(-limit, limit)
    initializer = initializer or zeros_initializer
    return (initializer() if isinstance(initializer, type) else initializer)(sizes, dtype=dtype)


__getattr__ = absent(__name__)
