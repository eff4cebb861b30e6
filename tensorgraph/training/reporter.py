"""How values get from anywhere in a model to `trainer.observation`, and how they are averaged."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

import tensorgraph as tf
from tensorgraph.training.replicas import Parts, averaged, is_divided, on_replicas
from tensorgraph.training.serialization import Serializer

Observation = dict[str, Any]


class _Active(threading.local):
    reporter: "Reporter | None" = None


_active = _Active()


class Reporter:
    """In a `with` block, it collects what is reported in `observation`, and names the observers."""

    def __init__(self) -> None:
        self.observation: Observation = {}
        self._observers: list[tuple[str, Any]] = []
        self._prefixes: dict[int, tuple[str, Any]] = {}  # By id, with the observer so that the id stays its own.
        self._outer: list[Reporter | None] = [None]  # For each open block, the reporter that was active before.
        self._default = ""  # The prefix for a value without an observer.
        self._graph: tf.Graph | None = None  # A trace that returns what is reported in it, which is `_traced`.
        self._traced: Observation = {}

    def __enter__(self) -> Self:
        self._outer.append(_active.reporter)
        _active.reporter = self
        return self

    def __exit__(self, *error: Any) -> None:
        _active.reporter = self._outer.pop()

    def add_observer(self, name: str, observer: Any) -> None:
        """What `observer` reports gets the prefix `name/`, and what its module `part` reports, `name/part/`."""
        self._observers.append((name, observer))

    def _prefix(self, observer: Any) -> str | None:
        if id(observer) not in self._prefixes:  # Modules may be added at any time.
            for name, root in self._observers:
                for path, part in parts(root, name):
                    self._prefixes.setdefault(id(part), (f"{path}/", part))
        if id(observer) in self._prefixes:
            return self._prefixes[id(observer)][0]
        outer = next((outer for outer in reversed(self._outer) if outer is not self), None)
        return outer._prefix(observer) if outer else None

    def _named(self, values: Mapping[str, Any], observer: Any) -> Observation:
        prefix = self._default if observer is None else self._prefix(observer) or self._default
        if not prefix and observer is not None:
            raise ValueError(f"{observer!r} reports, but has no name. Give it one with trainer.reporter.add_observer.")
        return {prefix + key: value for key, value in values.items()}


def parts(root: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The root, and each module and variable in it with the shortest path to it."""
    queue, seen = [(name, root)], {id(root)}
    for path, item in queue:
        members: Any = ()
        if isinstance(item, Mapping | list | tuple):
            members = item.items() if isinstance(item, Mapping) else enumerate(item)
        else:
            yield path, item
            members = vars(item).items() if isinstance(item, tf.Module) else ()
        for key, member in members:
            if isinstance(member, tf.Module | tf.Variable | Mapping | list | tuple) and id(member) not in seen:
                seen.add(id(member))
                queue.append((f"{path}/{str(key).lstrip('_')}", member))


def report(values: Mapping[str, Any], observer: Any = None) -> None:
    """Adds values to the observation of this iteration, eagerly or from compiled code.

    The keys get the observer's name as a prefix. Without one, it is `main/` in the step of an updater or an
    evaluator, and none elsewhere. Outside a trainer, nothing happens.
    """
    reporter = _active.reporter
    if tf.executing_eagerly():
        if reporter is not None:
            reporter.observation.update(reporter._named(values, observer))
    elif reporter is not None and reporter._graph is _current_graph():
        reporter._traced |= reporter._named(values, observer)
    else:  # In a branch, a loop or another function, whose results are not ours to add to.
        keys = list(values)
        tf.numpy_function(
            lambda *now: report(dict(zip(keys, map(tf.constant, now))), observer), list(values.values()), []
        )


def _current_graph() -> tf.Graph:
    return tf.identity(0).graph


class Step:
    """A compiled function of a batch, which passes what it reports on to the active reporter."""

    EXACT_TRACES = 4  # After so many shapes of batch, one trace takes the sizes that vary at run time.

    def __init__(self, function: Callable[..., Any], target: Any, strategy: Any = None, data: Any = None) -> None:
        """With a strategy, each replica gets its rows of a batch of `data`, and their reports are averaged."""
        self.keys: list[str] = []  # Of the results of all its traces.
        self._reporter = reporter = Reporter()
        reporter._default = "main/"
        for name, observer in by_name(target).items():
            reporter.add_observer(name, observer)

        def in_replica(part: tuple[Any, ...]) -> Observation:
            own, _active.reporter = Reporter(), reporter  # A replica may have a thread of its own.
            own._default, own._graph = reporter._default, reporter._graph
            with own:
                function(*part)
            return averaged(own._traced | own.observation)

        def step(*batch: Any) -> list[tf.Tensor | None]:  # A list is quicker to return than a dict.
            reporter._graph, reporter._traced = None if tf.executing_eagerly() else _current_graph(), {}
            if strategy is None:
                function(*batch)
            else:
                reports = on_replicas(strategy, in_replica, Parts(batch) if is_divided(data) else batch, "mean")
                reporter._traced = strategy.experimental_local_results(reports)[0]
            if len(self._compiled.concrete_functions()) + 1 == self.EXACT_TRACES:
                self._compiled = general
            self.keys += [key for key in reporter._traced if key not in self.keys]
            return list(map(reporter._traced.get, self.keys))

        step.__name__ = function.__name__.strip("_")
        self._compiled, general = tf.function(step), tf.function(step, reduce_retracing=True)

    def __call__(self, batch: tuple[Any, ...]) -> None:
        reporter = self._reporter
        reporter.observation = {}
        outer, _active.reporter = _active.reporter, reporter  # A `with` block would cost two calls in each step.
        reporter._outer[0] = outer
        try:
            results = self._compiled(*batch)
        finally:
            _active.reporter = outer
        if outer is not None:
            for key, value in zip(self.keys, results):
                if value is not None:
                    outer.observation[key] = value
            outer.observation |= reporter.observation  # What a branch reports replaces the default from before it.

    def variables(self) -> list[tf.Variable]:
        """Those of the traces so far."""
        return [variable for trace in self._compiled.concrete_functions() for variable in trace.variables]

    def trace(self, batch: tuple[Any, ...]) -> Any:
        """The concrete function for a batch. Tracing makes the variables, but runs no step."""
        with self._reporter:
            return self._compiled.get_concrete_function(*batch)


def strategy_for(target: Any) -> Any:
    """The strategy whose scope is open, or else that in whose scope the target was made, if any."""
    if tf.distribute.has_strategy():
        return tf.distribute.get_strategy()
    members = (item for _, item in parts(target, "") if isinstance(item, tf.Variable | tf.Module))
    found = (x.distribute_strategy if isinstance(x, tf.Variable) else vars(x).get("_replicated_by") for x in members)
    return next((strategy for strategy in found if isinstance(strategy, tf.distribute.Strategy)), None)


def by_name(things: Any) -> dict[str, Any]:
    """Datasets, optimizers and targets come as a dict, or as one thing, which is called `main`."""
    return things if type(things) is dict else {} if things is None else {"main": things}


def as_number(value: Any) -> float | None:
    """A reported value as a float, or None if it is not one number."""
    try:
        if isinstance(value, tf.Tensor):
            return None if value.dtype is tf.string else float(value)  # type: ignore[arg-type]
        return None if isinstance(item := np.asarray(value).item(), str | bytes) else float(item)
    except (TypeError, ValueError):
        return None


class Means:
    """The running mean of each number in a series of observations."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}

    def add(self, observation: Observation, weight: float = 1) -> None:
        for key, value in observation.items():
            if (number := as_number(value)) is not None:
                sums = self._sums.setdefault(key, [0.0, 0])
                sums[0] += weight * number
                sums[1] += weight

    def pop(self) -> dict[str, float]:
        """The means so far. It then starts again."""
        sums, self._sums = self._sums, {}
        return {key: total / weight for key, (total, weight) in sums.items()}

    def serialize(self, serializer: Serializer) -> None:
        self._sums = serializer("sums", self._sums)
