"""Variables: the mutable state of a program.

A variable is a name for `handle`, the resource tensor that graphs capture and tapes differentiate by. Nothing
that holds the handle holds the variable, so it is freed with its last Python reference.
`ops.assignment` adds indexing and the scatter methods.
"""

import contextlib
import contextvars
import enum
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from tensorgraph.eager.naming import scoped
from tensorgraph.eager.replicas import place
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.context import note_variable, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Node, Value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec, dims_of, is_static
from tensorgraph.graph.tensor import CPU_NAME, EagerTensor, Tensor, TensorLike, show
from tensorgraph.primitives import variables, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import Elementwise, add, subtract


class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable are combined."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


class VariableAggregation(enum.Enum):
    """How the updates to a distributed variable are combined."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


_creators = contextvars.ContextVar[tuple[Callable[..., Any], ...]]("variable_creators", default=())
_serials = itertools.count()


@contextlib.contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """A block in which `Variable(...)` returns `variable_creator(next_creator, **arguments)`."""
    token = _creators.set((*_creators.get(), variable_creator))
    try:
        yield
    finally:
        _creators.reset(token)


class _Intercepted(type):
    """Sends calls of Variable itself, but not of its subclasses, through the creators and then the strategy."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        make = super().__call__
        if state.trace_context and cls is Variable and (strategy := place().strategy):
            make = functools.partial(strategy._variable, make)
        if cls is not Variable or not _creators.get():
            return make(*args, **kwargs)
        for creator in _creators.get():
            make = functools.partial(creator, make)
        bound = inspect.signature(Variable.__init__).bind(None, *args, **kwargs)
        bound.apply_defaults()
        return make(**{name: value for name, value in bound.arguments.items() if name != "self"})


def _of_value(function: Any) -> Callable[..., Any]:
    """A method that is `function` of the variable's value."""
    return lambda self: function(self.read_value())


def _not_in_place(self: "Variable", other: Any) -> NoReturn:
    raise RuntimeError(
        "An operator such as += would rebind the name and leave the variable unchanged. "
        "Use assign, assign_add or assign_sub, or write `result = variable + value`."
    )


class Variable(TensorLike, metaclass=_Intercepted):
    """A tensor that can be assigned to. It lives as long as Python refers to it.

    `initial_value` may be a function that returns it. Sizes that `shape` leaves None may change on
    assignment. `constraint` is kept for optimizers to apply.
    """

    __hash__: Any = None
    distribute_strategy: Any = None  # The strategy that keeps a copy of it in each replica, if any does.
    _device = CPU_NAME  # Where it was made. Its value moves to the device that uses it.

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: None = None,
        dtype: Any = None,
        import_scope: None = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        synchronization: VariableSynchronization | None = VariableSynchronization.AUTO,
        aggregation: VariableAggregation | None = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool | None = True,
    ) -> None:
        if variable_def is not None or import_scope is not None:
            raise ValueError("variable_def and import_scope belong to TensorFlow 1; give an initial_value.")
        if experimental_enable_variable_lifting is False:
            raise ValueError("experimental_enable_variable_lifting=False is not supported.")
        if initial_value is None:
            raise ValueError("A Variable needs an initial_value.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"The constraint of a Variable must be callable, but it is {constraint!r}.")
        self._synchronization = VariableSynchronization(synchronization or 0)
        self._aggregation = VariableAggregation(aggregation or 0)
        on_read = self._synchronization is VariableSynchronization.ON_READ
        self._trainable = not on_read if trainable is None else bool(trainable)
        self._name, self._constraint = f"{scoped(name or 'Variable')}:0", constraint

        value = convert(initial_value() if callable(initial_value) else initial_value, dtype)
        if state.builder is not None and isinstance(value, Value):
            value = state.builder.evaluate(value)
        if shape is not None and not value.shape.is_compatible_with(shape):
            raise ValueError(f"The initial value has shape {value.shape}, which does not fit {shape}.")
        spec = value.spec if shape is None else Spec(value.dtype, dims_of(shape))
        self.handle: Tensor = variables.new_handle(variables.aligned_copy(value._array), spec)  # DLPack may share it.
        self.dtype, self._serial = value.dtype, next(_serials)
        if state.device is not None and value.dtype.kind != "s":
            self._device = state.device.name
        if state.builder is not None:
            state.builder.variable_created(self)

    @classmethod
    def _from_handle(cls, handle: Tensor, like: "Variable") -> "Variable":
        """A variable that is `like` in all but its handle."""
        made = object.__new__(type(like))
        vars(made).update(vars(like), handle=handle)
        return made

    name = property(operator.attrgetter("_name"))
    trainable = property(operator.attrgetter("_trainable"))
    constraint = property(operator.attrgetter("_constraint"))
    synchronization = property(operator.attrgetter("_synchronization"))
    aggregation = property(operator.attrgetter("_aggregation"))
    device = property(operator.attrgetter("_device"))
    ndim = property(operator.attrgetter("shape.rank"))

    @property
    def shape(self) -> TensorShape:
        return self.handle.spec.element.shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Checks that the variable may have this shape."""
        self.shape.assert_is_compatible_with(shape)

    def read_value(self) -> Tensor:
        """The value now. Later assignments do not change it."""
        thread = state.__dict__
        if thread["builder"] or thread["device"] is not None:
            note_variable(self)
            return variables.read(self.handle)
        outputs = variables.read.execute(self.handle)  # The same with fewer calls.
        for recorder in thread["recorders"]:
            recorder.note_variable(self)
            recorder.record(Node(variables.read, (self.handle,), outputs))
        return outputs[0]

    _as_tensor = value = read_value

    def numpy(self) -> Any:
        """A copy of the value: a NumPy array, or a scalar for rank 0."""
        if state.builder is not None:
            raise NotImplementedError(
                f"The value of {self.name} is not known while a function is traced. Use the variable as a "
                "tensor, or read it under tf.init_scope()."
            )
        return EagerTensor(self.handle._array.array, self.dtype).numpy()

    def assign(self, value: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True) -> Any:
        """Replaces the value. Every update returns the variable, or None without `read_value`."""
        value = convert(value, self.dtype)
        with locked(self.handle):
            variables.assign(self.handle, value)
        return self if read_value else None

    def assign_add(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Adds a tensor of the same shape."""
        self._combine(add, delta)
        return self if read_value else None

    def assign_sub(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtracts a tensor of the same shape."""
        self._combine(subtract, delta)
        return self if read_value else None

    def _combine(self, op: Elementwise, delta: Any) -> None:
        delta = convert(delta, self.dtype)
        if (quietly := state.idle) and self.dtype in op.direct:
            storage, array = self.handle._array, delta._array
            with storage.lock:
                if storage.array.shape == array.shape:
                    return storage.replace(np.asarray(quietly(op.reference, storage.array, array)))
        self._update(_combined, op, delta)

    def _update(self, function: Callable[..., Tensor], *args: Any) -> Self:
        """Assigns `function(value, *args)`, with no other thread's update in between."""
        with locked(self.handle):
            variables.assign(self.handle, function(variables.read(self.handle), *args))
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.read_value().__array__(dtype, copy)  # type: ignore[attr-defined]

    def __dlpack__(self, **options: Any) -> Any:
        """A copy of the value."""
        if type(value := self.read_value()) is not EagerTensor:
            return value.__dlpack__(**options | {"copy": True})  # type: ignore[attr-defined]
        return self.__array__().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.read_value().__dlpack_device__()  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self.read_value())

    __bool__, __int__, __float__, __complex__ = map(_of_value, (bool, int, float, complex))
    __index__, __iter__ = map(_of_value, (operator.index, iter))
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _not_in_place

    def __format__(self, format_spec: str) -> str:
        return format(self.read_value(), format_spec) if format_spec else str(self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A copy of any depth has a value of its own."""
        handle = attributes["handle"]
        fresh = variables.new_handle(handle._array.array, handle.spec.element)
        vars(self).update(attributes, handle=fresh, _serial=next(_serials))

    def __repr__(self) -> str:
        value = "" if isinstance(self.handle, Value) else f", numpy={show(self.handle._array.array)}"
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}{value}>"


def locked(handle: Tensor) -> Any:
    """A block in which no other thread updates the variable."""
    return handle._array.lock if state.builder is None else contextlib.nullcontext()


def _combined(value: Tensor, op: Callable[[Tensor, Tensor], Tensor], delta: Tensor) -> Tensor:
    return op(value, delta if value.dims == delta.dims and is_static(value.dims) else _fitted(delta, value))


@deferrable
def _fitted(delta: Tensor, value: Tensor) -> Tensor:
    problem = "Cannot update a variable of shape {} with a tensor of shape {}."
    fits = rank(delta) == rank(value) and delta.shape.is_compatible_with(value.shape)
    require(fits, problem, value.dims, delta.dims)
    return views.EnsureShape()(delta, *dims(value))
