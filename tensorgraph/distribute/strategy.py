"""What all strategies do. They differ only in their devices and their workers."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorgraph.distribute import combining
from tensorgraph.distribute.extended import StrategyExtended
from tensorgraph.distribute.options import InputContext, InputOptions, InputReplicationMode, ValueContext
from tensorgraph.distribute.replicas import ReplicaContext, Team, note_device
from tensorgraph.distribute.values import DistributedValues, PerReplica, ReduceOp, regroup, select
from tensorgraph.distribute.variables import distributed
from tensorgraph.eager import devices
from tensorgraph.eager.replicas import ALONE, OUTSIDE, Place, at, context_at, place
from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.variable import Variable
from tensorgraph.function.function import Function
from tensorgraph.function.trace import converted
from tensorgraph.graph import nest
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.ops.reductions import reduce_sum
from tensorgraph.ops.shapes import size
from tensorgraph.primitives import views
from tensorgraph.primitives.elementwise import cast, maximum


def _inputs() -> Any:
    """It brings all of tf.data, which a program that only asks whether there is a strategy need not wait for."""
    return importlib.import_module("tensorgraph.distribute.inputs")


class Strategy:
    """Runs a step once in each replica, on that replica's part of the data, and keeps their variables alike."""

    cluster_resolver: Any = None
    _mirrors = True

    def __init__(self, names: Sequence[Any], workers: Any = None) -> None:
        """There is a replica for each device here, on each of the workers. A name of None leaves the device open."""
        self._names, self._workers = names, workers
        rank, count = (workers.rank, workers.size) if workers else (0, 1)
        self._numbers = range(rank * len(names), (rank + 1) * len(names))
        self.num_replicas_in_sync = count * len(names)
        self.extended, self._across = StrategyExtended(self), Place(self)
        self._contexts = functools.cache(lambda role: [ReplicaContext(self, k, role) for k in range(len(names))])

    @contextlib.contextmanager
    def _on_device(self, index: int) -> Iterator[None]:
        """Unlike `tf.device`, it also holds inside a trace."""
        try:
            with devices.device(self._names[index] or ""):
                note_device()
                yield
        finally:
            note_device()

    def _variable(self, make: Callable[..., Variable], /, *args: Any, **kwargs: Any) -> Variable:
        first = make(*args, **kwargs)
        return distributed(self, first) if self._mirrors else first

    @contextlib.contextmanager
    def scope(self) -> Iterator["Strategy"]:
        """A block in which new variables, and so models, optimizers and metrics, belong to this strategy."""
        if (current := place().strategy) not in (None, self, DEFAULT):
            raise RuntimeError(f"Cannot enter the scope of {self!r} inside that of {current!r}.")
        with contextlib.ExitStack() as stack:
            if current is not self and place() is not ALONE:
                stack.enter_context(at(self._across))
                stack.enter_context(self._on_device(0))
            yield self

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn` in each replica. It gets that replica's part of each PerReplica, and the results become such."""
        if hasattr(args, "get_next"):
            args = (args.get_next(),)
        if not isinstance(args, list | tuple):
            raise ValueError(f"`args` must be a list or a tuple, but it is {args!r}.")
        if isinstance(fn, Function) and len(self._names) > 1 and state.builder is None:
            around = vars(fn).setdefault("_around", {})  # By strategy, one function for all replicas.
            around[self] = around.get(self) or Function(self._run)
            return around[self](fn.python_function, tuple(args), kwargs)
        return self._run(fn, args, kwargs)

    def _run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, role: str = "run") -> Any:
        if place() is ALONE:
            raise ValueError("A function that calls strategy.run holds collective ops, so it cannot be saved.")
        if place().index is not None:
            raise RuntimeError("strategy.run cannot be called inside a replica.")
        with self.scope():
            return Team(self).run(self._contexts(role), self._plain(fn), (tuple(args), kwargs or {}))

    def _plain(self, fn: Any) -> Any:
        """Several replicas cannot meet inside traces of their own."""
        return fn.python_function if isinstance(fn, Function) and len(self._names) > 1 else fn

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: Any = None) -> Any:
        """The sum or the mean over all replicas, and with `axis` over that too, for each tensor of a structure."""
        mean, (leaves, tree) = ReduceOp(reduce_op) is ReduceOp.MEAN, nest.split(value)
        self._check_across("reduce", "all_reduce")
        columns = list(map(self._column, leaves))
        if axis is None:
            if mean and self._workers is None and not any(isinstance(x, DistributedValues) for x in leaves):
                return value
            totals = combining.sums(self._workers, columns)
            return tree.build(_divided(total, self.num_replicas_in_sync) if mean else total for total in totals)
        parts = [[reduce_sum(x, axis) for x in column] for column in columns]
        counts = [list(map(_terms, *pair)) for pair in zip(columns, parts)] if mean else []
        totals = combining.sums(self._workers, parts + counts)
        means = [x / cast(count, x.dtype) for x, count in zip(totals, totals[len(parts) :])]
        return tree.build(means if mean else totals)

    def gather(self, value: Any, axis: int) -> Any:
        """The values of all replicas joined along an axis, for each tensor of a structure."""
        self._check_across("gather", "all_gather")
        return nest.map_structure(lambda x: combining.joined(self._workers, self._column(x), int(axis)), value)

    def _check_across(self, method: str, instead: str) -> None:
        if place().index is not None:
            raise RuntimeError(
                f"strategy.{method} works outside strategy.run. Inside, the replica context has {instead}."
            )

    def _column(self, value: Any) -> Sequence[Any]:
        return value.values if isinstance(value, DistributedValues) else [value] * len(self._names)

    def _first(self, value: Any) -> Any:
        """The value of the first replica of all."""
        value = select(value, 0)
        if self._workers is None:
            return value
        if isinstance(value, IndexedSlices):
            kept = slice(0 if self._workers.rank else None)
            return self.reduce("SUM", IndexedSlices(value.values[kept], value.indices[kept], value.dense_shape))
        return self.reduce("SUM", views.zeros_like(convert(value)) if self._workers.rank else value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value, or the structure, of each replica of this process. One that they share comes once."""
        leaves, tree = nest.split(value)
        if not any(isinstance(x, DistributedValues) for x in leaves):
            return (value,)
        return tuple(tree.build(self._column(x)[k] for x in leaves) for k in range(len(self._names)))

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        """An argument for `run`, with what `value_fn` gives for each replica."""
        values = [value_fn(ValueContext(number, self.num_replicas_in_sync)) for number in self._numbers]
        return PerReplica(values) if len(values) > 1 and not nest.is_nested(values[0]) else regroup(values)

    def experimental_distribute_dataset(self, dataset: Any, options: InputOptions | None = None) -> Any:
        """Divides each batch among all replicas. Every worker gives the same dataset, of global batches."""
        if options and options.experimental_replication_mode is not InputReplicationMode.PER_WORKER:
            raise NotImplementedError("Only distribute_datasets_from_function can make a pipeline for each replica.")
        return _inputs().from_global_batches(self, dataset)

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: InputOptions | None = None
    ) -> Any:
        """Each worker makes its own dataset, whose batches go to its replicas in turn."""
        return _inputs().from_function(self, dataset_fn, (options or InputOptions()).experimental_replication_mode)

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def make_input_iterator(
        self, input_fn: Callable[..., Any], replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    ) -> Any:
        """The older form of `iter(distribute_datasets_from_function(input_fn))`. `run` takes it as its `args`."""
        return iter(_inputs().from_function(self, input_fn, replication_mode))

    make_input_fn_iterator = make_input_iterator

    def _prepared(self, dataset: Any) -> Any:
        """For a loop that divides global batches by itself."""
        if self._workers is None or _inputs().can_read_alike(self._workers, dataset):
            return dataset
        return _inputs().from_global_batches(self, dataset)

    def _for_all_replicas(self) -> contextlib.AbstractContextManager[None]:
        """A block in which one replica assigns to every copy of a variable."""
        return contextlib.nullcontext() if place().index is None else at(self._across)

    def _check_alike(self, variables: Sequence[Variable], owner: str = "") -> None:
        for variable in variables if self._workers else ():
            if variable.distribute_strategy is None:
                raise ValueError(
                    f"{variable.name}{owner} was made outside strategy.scope(), so it may differ between workers."
                )

    def _agreed(self, values: Any) -> Any:
        """The means over the workers, unless the trace is one to be saved."""
        return values if place() is ALONE or self._workers is None else self.reduce("MEAN", values)

    def _share(self, value: Any, purpose: str) -> list[Any]:
        """A Python value from each worker."""
        return self._workers.share(value, purpose) if self._workers else [value]

    def __deepcopy__(self, memo: Any) -> "Strategy":
        return self

    def __reduce__(self) -> Any:
        """Its variables become plain ones in a pickle."""
        return _default, ()


def _divided(total: Any, count: int) -> Any:
    if isinstance(total, IndexedSlices):
        return IndexedSlices(total.values / count, total.indices, total.dense_shape)
    return None if total is None else total / count


def _terms(x: Any, total: Any) -> Any:
    """How many elements went into each of a sum's."""
    return size(x, int64) // maximum(size(total, int64), convert(1, int64))


class OneDeviceStrategy(Strategy):
    """One replica on one device, with plain variables."""

    _mirrors = False

    def __init__(self, device: Any) -> None:
        devices.device(device)  # It raises if there is none.
        super().__init__([device])


class _Default(OneDeviceStrategy):
    """What `get_strategy` gives outside any scope."""

    def __init__(self) -> None:
        super().__init__(None)

    def scope(self) -> Any:
        return contextlib.nullcontext(self)

    def _run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, role: str = "run") -> Any:
        return converted(fn)(*args, **kwargs or {})

    def experimental_distribute_dataset(self, dataset: Any, options: InputOptions | None = None) -> Any:
        return dataset


DEFAULT = _Default()
_ONLY_REPLICA = DEFAULT._contexts("run")[0]


def _default() -> Strategy:
    return DEFAULT


def get_strategy() -> Strategy:
    """The strategy whose scope or `run` this is in, or else the default one, which has one replica."""
    return place().strategy or DEFAULT


def has_strategy() -> bool:
    """Whether this is in a strategy's scope or `run`."""
    return get_strategy() is not DEFAULT


def get_replica_context() -> ReplicaContext | None:
    """The context of the replica that is running. It is None inside a scope but outside `run`."""
    where = place()
    return where if isinstance(where, ReplicaContext) else None if where.strategy else _ONLY_REPLICA


def in_cross_replica_context() -> bool:
    """Whether this is inside a scope but outside `run`, or in the function of a `merge_call`."""
    return get_replica_context() is None


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters a strategy's scope from now on in this thread, or with None leaves it."""
    state.trace_context = context_at(OUTSIDE if strategy in (None, DEFAULT) else strategy._across)
