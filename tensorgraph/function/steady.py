"""The short way for a call like an earlier one: straight into native code, or after one lookup."""

import itertools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.function.arguments import Arguments, Kwargs
from tensorgraph.function.tracebacks import shortened
from tensorgraph.graph.bounded import Bounded, fill, holds_code
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.spec import is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor

MAX_ENTRIES = 1024
_PLAIN = frozenset([int, bool, str, bytes, type(None)])
_run_eagerly = False


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every tf.function run as plain Python, which helps to debug it."""
    global _run_eagerly
    _run_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """Whether `run_functions_eagerly` is on."""
    return _run_eagerly


def _describe(values: Any, key: list[Any], data: list[Any], objects: list[Any]) -> None:
    """Extends a key that tells apart more calls than traces do, but is quick to make."""
    for x in values:
        kind = type(x)
        if kind is EagerTensor:
            key += x._array.shape, x.dtype
            data.append(x)
        elif kind in _PLAIN:
            key += kind, x
        elif kind is float:
            key += kind, x.hex()
        elif kind is np.ndarray and x.dtype.kind in "biufc":
            key += kind, x.shape, x.dtype.str
            data.append(x)
        elif isinstance(x, EagerTensor) and x.dtype.kind != "h":  # It is on a device.
            key += kind, x.dims, x.dtype
            data.append(x)
        elif kind is dict or isinstance(x, list | tuple):
            key += kind, tuple(x) if kind is dict else len(x)
            _describe(x.values() if kind is dict else x, key, data, objects)
        else:
            key.append(id(x))
            objects.append(x)


class KnownCalls(Bounded):
    """`latest` is the native function that the last call went through. It gives NotImplemented for other calls."""

    __slots__ = ("latest",)
    latest: Callable[..., Any]

    def __init__(self, limit: int = MAX_ENTRIES) -> None:
        super().__init__(limit)
        self.clear()
        holds_code(self)

    def clear(self) -> None:
        super().clear()
        self.latest = lambda *args: NotImplemented


class SteadyCalls:
    """A callable that remembers, for the arguments of an eager call, all that the next such call needs."""

    _steady: KnownCalls
    _calls: int

    def _call(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, Any, Arguments | None]:
        """The long way. Returns the result, the trace and its arguments, which are None if none ran."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._calls += 1
            if state.__dict__["idle"] and not kwargs and not _run_eagerly:  # noqa: SIM102
                if (result := self._steady.latest(*args)) is not NotImplemented:
                    return result
            return self._look_up(args, kwargs)
        except Exception as error:
            shortened(error)
            raise

    def _look_up(self, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
        if state.builder or state.recorders or state.interpreting or _run_eagerly:
            return self._call(args, kwargs)[0]
        parts: list[Any] = [state.trace_context]
        data: list[Any] = []
        objects: list[Any] = []
        _describe(args, parts, data, objects)
        if kwargs:
            parts.append(None)
            _describe([kwargs], parts, data, objects)
        if entry := self._steady.get(key := tuple(parts)):
            runner, rest, pack, check, order, guarded, _ = entry
            if guarded:
                self._steady.latest = guarded  # Not after the call, during which the cache may be cleared.
                if (result := guarded(*args)) is not NotImplemented:
                    return result
            if check:
                check()
            feed = [*map(convert, data), *rest]
            return pack(runner(*(feed if order is None else order(feed))))
        result, concrete, arguments = self._call(args, kwargs)
        # A tensor that is passed twice, by key or by name, could have gone either way into the graph.
        ambiguous = len(set(map(id, data))) < len(data) and any(part is dict for part in parts)
        if arguments is not None and not ambiguous and arguments.by_identity().issuperset(map(id, objects)):
            flat = not kwargs and state.idle and all(type(x) is EagerTensor for x in args)
            self._learn(key, concrete, arguments, data, objects, flat)
        return result

    def _learn(
        self, key: Any, concrete: Any, arguments: Arguments, data: list[Any], objects: list[Any], flat: bool
    ) -> None:
        inputs = [*arguments.tensors, *concrete.captured_inputs]
        unfed: dict[int, list[int]] = {}
        for k, x in enumerate(data):
            unfed.setdefault(id(x), []).append(k)
        positions: list[int] = []
        rest: list[Tensor] = []
        for source, tensor in itertools.zip_longest(arguments.sources, inputs):
            if unfed.get(id(source)):
                positions.append(unfed[id(source)].pop(0))
            else:
                positions.append(len(data) + len(rest))
                rest.append(tensor)
        if any(unfed.values()) or not all(map(_keeps_its_type, rest)):  # An argument was converted, say.
            return
        order = None if positions == sorted(positions) else operator.itemgetter(*positions)
        cache = self._steady
        watchers = [weakref.ref(x, lambda _: cache.pop(key, None)) for x in objects]  # The key has their ids.

        def entry() -> tuple[Any, ...]:
            runner, check = concrete.call.compiled.specialised(inputs), self._checker(concrete)
            native = flat and order is None and hasattr(runner, "guarded")
            guarded = runner.guarded(data, rest, check, concrete.pack) if native else None
            return runner, tuple(rest), concrete.pack, check, order, guarded, watchers

        fill(cache, key, entry)

    def _checker(self, concrete: Any) -> Callable[[], None] | None:
        return None


def _keeps_its_type(x: Tensor) -> bool:
    return not x.spec.is_variable or is_static(x.spec.element.dims)
