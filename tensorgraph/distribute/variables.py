"""Variables that were made in a strategy's scope: a plain variable for each replica, behind one name."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensorgraph.distribute.values import DistributedValues, PerReplica, select
from tensorgraph.eager.replicas import ALONE, place
from tensorgraph.eager.variable import Variable, VariableAggregation, VariableSynchronization
from tensorgraph.graph.context import eagerly, note_variable, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.assignment import UPDATES
from tensorgraph.ops.indexing import getitem
from tensorgraph.primitives import views

_LINEAR = ("assign", "assign_add", "assign_sub", "scatter_add", "scatter_sub", "__getitem__")
Update = Callable[..., Any]  # (a plain variable, *operands)


class DistributedVariable(Variable, DistributedValues):
    """In a replica it stands for that replica's copy."""

    distribute_strategy: Any

    @property
    def handle(self) -> Tensor:  # type: ignore[override]
        return self._local.handle

    @property
    def _local(self) -> Variable:
        return self.values[self._index or 0]

    @property
    def _index(self) -> int | None:
        """Of the replica that is running, or None across them."""
        where = place()
        return 0 if where is ALONE else where.index if where.strategy is self.distribute_strategy else None

    def _write(self, name: str, update: Update, *operands: Any) -> None:
        raise NotImplementedError

    def _on_each(self, update: Update, *operands: Any) -> None:
        for index, own in enumerate(self.values):
            with self.distribute_strategy._on_device(index):
                update(own, *select(operands, index))

    def __getitem__(self, key: Any) -> Tensor:
        def assign(value: Any, name: str | None = None) -> Any:
            self._write("__getitem__", lambda own, value: own[key].assign(value), value)
            return self

        (result := getitem(self, key)).assign = assign
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Another process gets a plain variable."""
        with eagerly():
            plain = copy.copy(self.values[0]).assign(self.read_value())
        return object.__new__, (Variable,), _attributes(self) | {"handle": plain.handle}

    def __copy__(self, memo: Any = None) -> "DistributedVariable":
        made = object.__new__(type(self))
        values = tuple(map(copy.copy, self.values))
        vars(made).update(vars(self), values=values, _serial=values[0]._serial)
        return made

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"{type(self).__name__}:{{\n" + ",\n".join(f"  {k}: {v!r}" for k, v in enumerate(self.values)) + "\n}"


class MirroredVariable(DistributedVariable):
    """Every update reaches all copies. Those that replicas make are first combined, if it has an `aggregation`."""

    def _write(self, name: str, update: Update, *operands: Any) -> None:
        if self._index is None:
            # An operand may be this very variable, which must be read before any copy changes.
            return self._on_each(update, *[convert(x) if isinstance(x, Variable) else x for x in operands])
        if self.aggregation is VariableAggregation.NONE or place() is ALONE:
            return update(self._local, *operands)
        if name not in _LINEAR and self.aggregation is not VariableAggregation.ONLY_FIRST_REPLICA:
            raise NotImplementedError(f"The replicas' {name} of {self.name} cannot be combined by {self.aggregation}.")

        def merged(strategy: Any, *operands: Any) -> None:
            self._on_each(update, *[_aggregated(self, x) for x in operands])

        *indices, value = operands
        value = value if hasattr(value, "indices") else convert(value, self.dtype)
        context: Any = place()
        context.merge_call(merged, (*indices, value))


class SyncOnReadVariable(DistributedVariable):
    """Each replica updates its own copy. Reading it outside of them combines the copies by its `aggregation`."""

    def read_value(self) -> Tensor:
        if self._index is not None:
            return super().read_value()
        note_variable(self)
        return _aggregated(self, PerReplica(own.read_value() for own in self.values))

    _as_tensor = value = read_value

    def numpy(self) -> Any:
        return super().numpy() if state.builder is not None else self.read_value().numpy()

    def _write(self, name: str, update: Update, *operands: Any) -> None:
        if self._index is not None:
            return update(self._local, *operands)
        if self.aggregation is not VariableAggregation.SUM:
            return self._on_each(update, *operands)
        if not name.startswith("assign"):
            raise NotImplementedError(f"{self.name} is a sum over replicas, so {name} works only inside strategy.run.")
        strategy, value = self.distribute_strategy, convert(operands[0], self.dtype)
        if self.dtype.is_integer:
            parts = [views.zeros_like(value) if number else value for number in strategy._numbers]
        else:
            parts = [value / strategy.num_replicas_in_sync] * len(self.values)
        self._on_each(update, PerReplica(parts))


def _aggregated(variable: DistributedVariable, value: Any) -> Any:
    strategy, how = variable.distribute_strategy, variable.aggregation
    if how is VariableAggregation.NONE:
        raise ValueError(f"{variable.name} has no aggregation, so it can be read only inside strategy.run.")
    if how is VariableAggregation.ONLY_FIRST_REPLICA:
        return strategy._first(value)
    if how is VariableAggregation.MEAN and variable.dtype.is_integer:
        raise ValueError(f"The replicas' values of {variable.name} have no mean, since it is {variable.dtype.name}.")
    return strategy.reduce(how.name, value, None)


def _updating(name: str) -> Any:
    plain = getattr(Variable, name)
    signature = inspect.signature(plain)
    count = sum(parameter.default is parameter.empty for parameter in signature.parameters.values())

    @functools.wraps(plain)
    def method(self: DistributedVariable, *args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(self, *args, **kwargs).arguments
        if state.builder is not None:
            state.builder.note_variable(self)  # So that a trace that is saved is known to depend on a strategy.
        self._write(name, plain, *list(arguments.values())[1:count])
        return self if arguments.get("read_value", True) else None

    return method


for _name in ("assign", "assign_add", "assign_sub", *UPDATES):
    setattr(DistributedVariable, _name, _updating(_name))


def _attributes(variable: Variable) -> dict[str, Any]:
    return {name: x for name, x in vars(variable).items() if name not in ("handle", "values", "distribute_strategy")}


def distributed(strategy: Any, first: Variable) -> DistributedVariable:
    """With the value of a new variable, or if there are several workers, that of the chief's."""
    with eagerly():
        if (workers := strategy._workers) is not None:
            mine = first.name, first.dtype.name, first.shape, None if workers.rank else first.numpy()
            (*chiefs, value), *others = workers.share(mine, "make a variable")
            for rank, (name, dtype, shape, _) in enumerate(others, 1):
                if (dtype, str(shape)) != (chiefs[1], str(chiefs[2])):
                    raise ValueError(
                        f"All workers must make the same variables, but worker 0 makes {chiefs[0]} as {chiefs[1]} of "
                        f"shape {chiefs[2]}, where worker {rank} makes {name} as {dtype} of shape {shape}."
                    )
            first.assign(value)
        values = (first, *(copy.copy(first) for _ in strategy._numbers[1:]))
    for index, own in enumerate(values):
        own._device = strategy.extended.worker_devices[index]
        own._name = own.name.replace(":0", f"/replica_{index}:0") if index else own.name
    on_read = first.synchronization is VariableSynchronization.ON_READ
    made: Any = object.__new__(SyncOnReadVariable if on_read else MirroredVariable)
    vars(made).update(_attributes(first), values=values, distribute_strategy=strategy)
    return made
