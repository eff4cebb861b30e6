"""Interceptors: functions that stand between a model and the constructors of its random variables.

The active ones are part of the thread's trace context, so a `tf.function` has separate traces for them.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from tensorgraph.graph.context import state, user_source, using

Constructor = Callable[..., Any]


class _Active:
    """An interceptor as a part of the trace context, where it counts by identity, or a method by its object's."""

    def __init__(self, interceptor: Callable[..., Any]) -> None:
        self.interceptor = interceptor
        self.name = f"the interceptor {getattr(interceptor, '__name__', type(interceptor).__name__)}"
        self.inlines = isinstance(interceptor, _Collector)  # What a trace gave it would be of no use outside.
        self._key = interceptor if inspect.ismethod(interceptor) else id(interceptor)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Active) and self._key == other._key


@contextlib.contextmanager
def interception(interceptor: Callable[..., Any]) -> Iterator[Any]:
    """A block in which this thread makes each random variable by `interceptor(constructor, *args, **kwargs)`.

    Calling `constructor` passes the call on to the interceptors of the blocks around this one.
    """
    if not callable(interceptor) or isinstance(interceptor, type):
        raise TypeError(f"An interceptor is a function or an instance of Interceptor, not {interceptor!r}.")
    with using(trace_context=(*state.trace_context, _Active(interceptor))):
        yield interceptor


def interceptable(func: Constructor) -> Constructor:
    """Decorates a function, so that interceptors get its calls as they get those of the built-in constructors."""

    def constructor(*args: Any, **kwargs: Any) -> Any:
        context = state.trace_context
        for k in reversed(range(len(context))):
            if isinstance(context[k], _Active):
                with using(trace_context=context[:k] + context[k + 1 :]):
                    return context[k].interceptor(constructor, *args, **kwargs)
        return func(*args, **kwargs)

    already = getattr(func, "__code__", None) is constructor.__code__
    return func if already else functools.update_wrapper(constructor, func, updated=())


class Interceptor:
    """An interceptor in two steps, either of which a subclass may override."""

    def before(self, constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        """Returns the `(constructor, args, kwargs)` to call. None leaves them as they are."""
        return constructor, args, kwargs

    def after(self, rv: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Returns what the model gets for a random variable that these arguments made. None leaves it as it is."""
        return rv

    def __call__(self, constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        constructor, args, kwargs = self.before(constructor, *args, **kwargs) or (constructor, args, kwargs)
        rv = constructor(*args, **kwargs)
        return rv if (result := self.after(rv, *args, **kwargs)) is None else result


class _Collector(Interceptor):
    """Keeps random variables by name. Under it a `tf.function` runs as part of its caller."""

    def __init__(self) -> None:
        self.result: dict[str, Any] = {}

    def _entry(self, rv: Any) -> Any:
        return rv

    def before(self, constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        if (name := kwargs.get("name")) in self.result:
            raise ValueError(f"Duplicate name: the random variable at {user_source()} is the second called {name!r}.")

    def after(self, rv: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (name := kwargs.get("name")) is not None:
            self.result[name] = self._entry(rv)
        return rv


class _Strict(_Collector):
    def before(self, constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(name := kwargs.get("name"), str) or not name:
            kind = getattr(constructor, "__name__", "random variable")
            raise ValueError(f'The {kind} at {user_source()} has no name. Give it one with name="...".')
        return super().before(constructor, *args, **kwargs)


class VariableDescription(NamedTuple):
    """The class of a random variable's distribution, and the shape of its value."""

    Dist: type
    shape: Any


class CollectVariablesInfo(_Strict):
    """`result` maps the name of each random variable, in order, to its distribution class and its shape."""

    def _entry(self, rv: Any) -> VariableDescription:
        return VariableDescription(type(rv.distribution), rv.shape)


@contextlib.contextmanager
def tape() -> Iterator[dict[str, Any]]:
    """A block that gives a dict, to which each named random variable is added as it is made."""
    with interception(_Collector()) as collector:
        yield collector.result


@contextlib.contextmanager
def condition(**values: Any) -> Iterator[None]:
    """A block in which the random variables of these names have these values. Each name must be met."""
    met: dict[Any, None] = {}

    def set_value(constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        met[name := kwargs.get("name")] = None
        return constructor(*args, **kwargs | ({"value": values[name]} if name in values else {}))

    with interception(set_value):
        yield
    check_names(values, [name for name in met if name is not None])


def check_names(given: Collection[str], known: Collection[str], kind: str = "random variable") -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"The model has no {kind} named {name!r}. It has: {', '.join(known) or 'none'}.")


class _Run(_Strict):
    def __init__(self, values: dict[str, Any], default: Callable[..., Any]) -> None:
        super().__init__()
        self._values, self._default, self._builder = values, default, state.builder

    def before(self, constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        if state.builder is not self._builder:
            raise ValueError(
                f"{kwargs.get('name')!r} is made in a branch or a loop on tensors, at {user_source()}. A model makes "
                "the same variables in every run, so compute the parameters there and make the variable afterwards."
            )
        super().before(constructor, *args, **kwargs)
        if kwargs.get("value") is None:
            kwargs["value"] = self._values.get(name := kwargs["name"], functools.partial(self._default, name))
        return constructor, args, kwargs


def in_model() -> bool:
    """Whether a model's own code is running, as opposed to a constructor that it has called."""
    return any(isinstance(part, _Active) and isinstance(part.interceptor, _Run) for part in state.trace_context)


def changing() -> tuple[_Active, ...]:
    """The active interceptors, but for those that only collect."""
    return tuple(part for part in state.trace_context if isinstance(part, _Active) and not part.inlines)


def run(
    model: Callable[[], Any], values: dict[str, Any], default: Callable[..., Any], own: tuple[_Active, ...] = ()
) -> dict[str, Any]:
    """A model's random variables, under its `own` interceptors and the active ones that do more than collect.

    A variable has the value that an active interceptor gives it, or else the one in `values`, or else the model's, or
    else `default(name, distribution, shape)`. Values are filled in last of all, so that no interceptor can lose one.
    """
    values = {name: x for name, x in values.items() if x is not None}

    def without_value(constructor: Constructor, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("name") in values:
            kwargs.pop("value", None)
        return constructor(*args, **kwargs)

    collector = _Run(values, default)
    around = [part for part in state.trace_context if part not in own and not getattr(part, "inlines", False)]
    with using(trace_context=(_Active(collector), *around, _Active(without_value), *own)):
        if inspect.isgenerator(model()):
            raise TypeError("A model is a plain function. Leave out `yield`: a constructor returns its variable.")
    return collector.result
