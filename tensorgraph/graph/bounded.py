"""The one kind of cache, and the way to empty those that depend on how code is made."""

import contextlib
import weakref
from typing import Any

_caches: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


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


def forget_code() -> None:
    """After a change to how code is made: the next call of each function compiles again, from the same trace."""
    for reference in _caches.valuerefs():
        if (cache := reference()) is not None:
            cache.clear()
