"""The one kind of cache."""

import contextlib
from typing import Any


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
