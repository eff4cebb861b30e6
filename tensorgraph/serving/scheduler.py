"""Where and when a call runs: at once on the event loop, on a worker thread, or in a batch.

Callers limit their time by cancelling. A cancelled call that is in a loop stops at the program's next poll.
"""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorgraph.graph.errors import CancelledError, ResourceExhaustedError
from tensorgraph.kernels import callback, settings
from tensorgraph.serving import config, metrics
from tensorgraph.serving.failures import invalid
from tensorgraph.serving.signature import Arrays, Signature

Run = Callable[[Signature, Arrays], Awaitable[Arrays]]


class Scheduler:
    def __init__(self, flags: Any) -> None:
        self._workers = ThreadPoolExecutor(flags.rest_api_num_threads or max(16, 4 * settings.threads_wanted()), "call")
        if flags.batching_parameters_file and not flags.enable_batching:
            raise invalid("--batching_parameters_file needs --enable_batching.")
        self.run: Run = Batcher(self.run_alone, flags).run if flags.enable_batching else self.run_alone

    async def run_alone(self, signature: Signature, arrays: Arrays) -> Arrays:
        if runner := signature.quick(arrays):
            return signature(arrays, runner)
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set():
                raise CancelledError(None, None, "Nobody waits for the call any more.")

        def work() -> Arrays:
            with signature.lock or contextlib.nullcontext(), callback.polling(check):
                check()
                return signature(arrays)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._workers, work)
        finally:
            abandoned.set()


@dataclass
class Batch:
    members: list[tuple[Arrays, int, asyncio.Future[Arrays | None]]] = field(default_factory=list)  # With their rows.
    rows: int = 0
    full: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Batcher:
    """Joins calls of one signature that differ only in their first axis. A batch grows until its turn comes.

    If it then fails or is too slow, its members run alone, and only the guilty one fails again.
    """

    def __init__(self, run_alone: Run, flags: Any) -> None:
        parameters = config.read(flags.batching_parameters_file, "BatchingParameters")

        def setting(name: str, default: int, least: int = 1) -> int:
            if (value := getattr(parameters, name).value if parameters.HasField(name) else default) < least:
                raise invalid(f"The batching parameter {name} must be at least {least}, not {value}.")
            return value

        self._run_alone, self._patience = run_alone, flags.rest_api_timeout_in_ms / 1000 / 4
        self._wait = setting("batch_timeout_micros", 0, 0) / 1e6
        self._size = setting("max_execution_batch_size", setting("max_batch_size", 1000))
        self._most, self._waiting = setting("max_enqueued_batches", 10) * self._size, dict[Signature, int]()
        self._turns = asyncio.Semaphore(setting("num_batch_threads", settings.threads_wanted()))
        self._open: dict[Any, Batch] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # The event loop holds them only weakly.

    async def run(self, signature: Signature, arrays: Arrays) -> Arrays:
        firsts = {x.shape[:1] for x in arrays.values()}
        if not signature.can_batch or len(firsts) > 1 or not 0 < (rows := sum(*firsts)) <= self._size:
            return await self._run_alone(signature, arrays)
        if (waiting := self._waiting.get(signature, 0) + rows) > self._most:
            raise ResourceExhaustedError(None, None, "The queue is full: it has reached max_enqueued_batches.")
        self._waiting[signature] = waiting
        batch = self._open.get(key := (signature, *[x.shape[1:] for x in arrays.values()]))
        if batch is None or batch.rows + rows > self._size:
            if batch is not None:
                batch.full.set()
            batch = self._open[key] = Batch()
            self._tasks.add(task := asyncio.create_task(self._process(key, batch)))
            task.add_done_callback(self._tasks.discard)
        batch.members.append((arrays, rows, part := asyncio.get_running_loop().create_future()))
        batch.rows += rows
        if batch.rows == self._size:
            batch.full.set()
        try:
            return await part or await self._run_alone(signature, arrays)
        finally:
            if not part.cancelled():
                batch.answered.set()

    async def _process(self, key: Any, batch: Batch) -> None:
        signature, parts = key[0], list[Arrays]()
        with contextlib.suppress(TimeoutError):
            await (asyncio.wait_for(batch.full.wait(), self._wait) if self._wait else asyncio.sleep(0))
        async with self._turns:
            if self._open.get(key) is batch:
                del self._open[key]
            if left := self._waiting.pop(signature) - batch.rows:
                self._waiting[signature] = left
            members = [member for member in batch.members if not member[2].cancelled()]
            with contextlib.suppress(Exception):
                parts = await self._joined(signature, members) if len(members) > 1 else []
            for (_, _, future), part in itertools.zip_longest(members, parts):
                if not future.cancelled():
                    future.set_result(part)
            if len(members) == 1:  # It runs alone, and uses up this turn, so that the next batch grows meanwhile.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(self._patience, 1)):
                        await batch.answered.wait()

    async def _joined(self, signature: Signature, members: list[Any]) -> list[Arrays]:
        metrics.batch_requests.observe(len(members))
        arrays = {name: np.concatenate([member[0][name] for member in members]) for name in signature.inputs}
        ends = [0, *itertools.accumulate(member[1] for member in members)]
        async with asyncio.timeout(self._patience):
            results = await self._run_alone(signature, arrays)
        if any(y.shape[:1] != (ends[-1],) for y in results.values()):
            signature.can_batch = False
            return []
        return [{name: y[start:end] for name, y in results.items()} for start, end in itertools.pairwise(ends)]
