"""The inference requests under way: how many there may be, and for how long."""

import asyncio
import time
from typing import Any

from tensorgraph.graph.errors import CancelledError, ResourceExhaustedError
from tensorgraph.serving import metrics
from tensorgraph.serving.failures import for_client


class Pending(dict[Any, float]):
    """The task and the start of each, oldest first. All have one time limit, so one timer serves them all."""

    def __init__(self, most: int, seconds: float) -> None:
        self.most, self.seconds, self.is_watched = most, seconds, False

    def watch(self) -> None:
        overdue = time.perf_counter() - self.seconds
        while self and self[task := next(iter(self))] <= overdue:
            del self[task]
            task.cancel()
        self.is_watched = bool(self)
        if self:
            asyncio.get_running_loop().call_later(next(iter(self.values())) - overdue, self.watch)


class Request:
    """A block that answers one, and counts it. Every failure comes out of it as an OpError."""

    __slots__ = ("_labels", "_pending", "_start", "_task")

    def __init__(self, pending: Pending, *labels: str) -> None:
        """The labels are those of `metrics.record`."""
        self._pending, self._labels = pending, labels

    def __enter__(self) -> None:
        pending = self._pending
        if len(pending) >= pending.most:
            metrics.record(self._labels, ResourceExhaustedError.error_code)
            raise ResourceExhaustedError(None, None, f"The queue is full: {pending.most} requests are pending.")
        self._task: Any = asyncio.current_task()
        pending[self._task] = self._start = time.perf_counter()
        if not pending.is_watched:
            pending.is_watched = True
            asyncio.get_running_loop().call_later(pending.seconds, pending.watch)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._pending.pop(self._task, None) is None:  # The timer has cancelled it.
            self._task.uncancel()
            error = TimeoutError()
        if error is None:
            metrics.record(self._labels, 0, time.perf_counter() - self._start)
        elif isinstance(error, Exception):
            metrics.record(self._labels, (public := for_client(error)).error_code)
            raise public from None
        else:
            metrics.record(self._labels, CancelledError.error_code)
