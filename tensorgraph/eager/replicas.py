"""What variables, ops and files need to know of distribution strategies, which `distribute/` provides."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from tensorgraph.graph.context import state, using


class Place:
    """Inside a strategy's scope, and perhaps in one of its replicas. It is part of the key of every trace."""

    index: int | None = None  # Of the replica, among those of this process.
    number = 0  # The same among those of all workers.

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy

    def _total(self, count: Any) -> Any:
        """How many things all the replicas have, if this one has `count`."""
        return count

    def _replicas(self) -> int:
        """Among how many a loss is shared."""
        return 1


OUTSIDE = Place(None)
ALONE = Place(None)  # For traces that are saved. A distributed variable is then only its first copy.
workers: Any = None  # The processes of the job, once a strategy has joined them.
_is_saving = contextvars.ContextVar("is_saving", default=False)


def place() -> Place:
    for part in state.trace_context:
        if isinstance(part, Place):
            return part
    return OUTSIDE


def context_at(where: Place) -> tuple[Any, ...]:
    others = [part for part in state.trace_context if not isinstance(part, Place)]
    return tuple(others) if where is OUTSIDE else (*others, where)


def at(where: Place) -> contextlib.AbstractContextManager[None]:
    return using(trace_context=context_at(where))


def is_chief() -> bool:
    """Whether this process writes logs and checkpoints: it is the first worker, or the only one."""
    return workers is None or workers.rank == 0


@contextlib.contextmanager
def saving() -> Iterator[bool]:
    """A block that saves something, outside any strategy's scope. It gives whether this process is to write.

    Other workers leave it only once the chief has left its own, so they can then read what was written.
    """
    waits, token = workers is not None and not _is_saving.get(), _is_saving.set(True)
    try:
        with at(OUTSIDE), workers.following_the_chief() if waits else contextlib.nullcontext():
            yield is_chief()
    finally:
        _is_saving.reset(token)
