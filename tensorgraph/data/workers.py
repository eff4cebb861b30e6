"""Work ahead of the reader, in threads that end with their iterator.

The standard library's pool would hold up the interpreter's exit for a generator that never returns, and
does not come back after a fork.
"""

import atexit
import collections
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorgraph.data.stages import Element, OneToOne, Stage, State
from tensorgraph.graph.context import on_device
from tensorgraph.graph.errors import AbortedError, CancelledError

_NAME = "tensorgraph-data"
_PATIENCE = 2.0  # Seconds that a fork or an exit waits for work in progress.
_unfinished: set["Task"] = set()


class Task:
    """A call whose result or error is kept for the reader."""

    __slots__ = ("error", "lock", "result", "work")

    def __init__(self, *work: Any) -> None:
        self.work, self.lock = work, threading.Lock()
        self.result: Any = None
        self.error: BaseException | None = None
        self.lock.acquire()

    def run(self) -> None:
        try:
            result = self.work[0](*self.work[1:])
        except BaseException as error:
            self.finish(None, error)
        else:
            self.finish(result, None)

    def finish(self, result: Any, error: BaseException | None) -> "Task":
        self.result, self.error, self.work = result, error, ()
        _unfinished.discard(self)
        self.lock.release()
        return self

    def wait(self, seconds: float = -1) -> None:
        if self.lock.acquire(timeout=seconds):
            self.lock.release()


class Workers:
    def __init__(self, count: int) -> None:
        self.tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self.process, stopped = os.getpid(), threading.Event()
        for _ in range(count):
            threading.Thread(target=_serve, args=(self.tasks, stopped), name=_NAME, daemon=True).start()
        weakref.finalize(self, _stop, self.tasks, stopped)


def _serve(tasks: queue.SimpleQueue, stopped: threading.Event) -> None:
    while (task := tasks.get()) is not None:
        if stopped.is_set():
            task.finish(None, CancelledError(None, None, "The iterator was closed."))
        else:
            with on_device(None):
                task.run()
        del task
    tasks.put(None)  # For the next thread.


def _stop(tasks: queue.SimpleQueue, stopped: threading.Event) -> None:
    stopped.set()
    tasks.put(None)


def _settle() -> None:
    """Waits until no stage is in the middle of an element."""
    deadline = time.monotonic() + _PATIENCE * (threading.current_thread().name != _NAME)
    while (tasks := _unfinished.copy()) and (left := deadline - time.monotonic()) > 0:
        tasks.pop().wait(left)


def _abandon() -> None:
    for task in _unfinished.copy():
        task.finish(None, AbortedError(None, None, "The process forked while this element was being made."))


atexit.register(_settle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_settle, after_in_child=_abandon)


class Ahead(OneToOne):
    """Has tasks pending, whose results it gives in order."""

    threads = 1
    refill: Callable[[State], None]

    def start(self) -> State:
        # In this order, a checkpoint waits for the tasks before it looks at the source that they read.
        return State(pending=collections.deque(), source=self.source.start(), ended=False)

    def submit(self, at: State, *work: Any) -> None:
        if at._workers is None or at._workers.process != os.getpid():
            at._workers = Workers(self.threads)
        at.pending.append(task := Task(*work))
        _unfinished.add(task)
        at._workers.tasks.put(task)

    def next(self, at: State) -> Element | None:
        if at.ended:
            return None
        self.refill(at)
        at.pending[0].wait()
        task = at.pending.popleft()
        if task.error is not None:
            raise task.error
        if task.result is None:
            at.pending, at.source, at.ended, at._workers = None, None, True, None
        return task.result


@dataclass(eq=False)
class Prefetch(Ahead):
    source: Stage
    size: int

    def refill(self, at: State) -> None:
        while len(at.pending) <= self.size:
            self.submit(at, self.source.next, at.source)


@dataclass(eq=False)
class ParallelMap(Ahead):
    source: Stage
    function: Callable[[Element], Element]
    threads: int

    def refill(self, at: State) -> None:
        while len(at.pending) < self.threads:
            try:
                element = self.source.next(at.source)
            except Exception as error:  # It is raised in its turn.
                at.pending.append(Task().finish(None, error))
                return
            if element is None:
                at.pending.append(Task().finish(None, None))
                return
            self.submit(at, self.function, element)
