"""The one kind of cache."""

from collections import OrderedDict
from typing import Any


class Bounded(OrderedDict[Any, Any]):
    """A dict that drops its oldest entry to stay within a limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if len(self) > self.limit:
            self.popitem(last=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return type(self), (self.limit,)
