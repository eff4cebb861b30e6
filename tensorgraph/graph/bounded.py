"""The one kind of cache, and the way to empty those that depend on how code is made."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

_caches: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_changes, _lock = 0, threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Bounded(dict[Any, Any]):
    """A dict that drops its oldest entry to stay within a limit. Threads may share it."""

    __slots__ = ("__weakref__", "limit")

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        while len(self) > self.limit:
            with contextlib.suppress(RuntimeError, StopIteration):  # Another thread has changed it meanwhile.
                self.pop(next(iter(self)), None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return type(self), (self.limit,)


def holds_code(cache: Any) -> Any:
    """Returns a cache of compiled programs, which `forget_code` will clear."""
    _caches[id(cache)] = cache
    return cache


def fill(cache: Any, key: Any, make: Callable[[], Any]) -> Any:
    """Makes an entry for such a cache, and keeps it unless the way to make code has changed meanwhile."""
    changes, value = _changes, make()
    with _lock:
        if changes == _changes:
            cache[key] = value
    return value


def forget_code() -> None:
    """After a change to how code is made: the next call of each function compiles again, from the same trace."""
    global _changes
    with _lock:
        for reference in _caches.valuerefs():
            if (cache := reference()) is not None:
                cache.clear()
        _changes += 1
