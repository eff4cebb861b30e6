"""The processes of a job, which `mpiexec` or a scheduler has started. No other file uses mpi4py."""

import atexit
import contextlib
import ctypes
import functools
import math
import os
import pickle
import socket
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorgraph.distribute.exchange import FINISHED, NAP_MICROSECONDS, Exchange
from tensorgraph.eager import devices, replicas
from tensorgraph.graph.absent import needs
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.dtypes import as_dtype, int64
from tensorgraph.graph.errors import AbortedError
from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.kernels import settings
from tensorgraph.primitives.collectives import AllReduce

with needs("mpi", "MultiWorkerMirroredStrategy"):
    import threadpoolctl
    from mpi4py import MPI

_ENDED = 2**63 - 1
_PATIENCE = 3.0  # Seconds for which a worker that saves while it handles an exception waits for the chief.


class Workers:
    """All of them have one, and make it together."""

    def __init__(self) -> None:
        self.rank, self.size, self._pid = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size, os.getpid()
        self._comm = MPI.COMM_WORLD.Dup()  # So that the user's own messages cannot be taken for ours.
        self._comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        self._clock, self._heard = ctypes.c_int64(), np.zeros(1, np.int64)  # It counts exchanges, and saves since.
        self.all_reduce = functools.cache(functools.partial(Exchange, MPI, self._comm, self._clock))  # For a dtype.
        self._unheard: list[Any] = []  # The chief's word of each save, which a worker that does not save never reads.
        sys.excepthook = functools.partial(self._fail, sys.excepthook)
        atexit.register(self._finish)
        self._share_the_machine()

    def share(self, value: Any, purpose: str) -> list[Any]:
        """The Python value of each worker."""
        mine = np.frombuffer(pickle.dumps(value), np.uint8)
        ends = self.sum(np.where(np.arange(self.size) == self.rank, len(mine), 0), purpose).cumsum()
        parts = self.sum(np.pad(mine, (ends[self.rank] - len(mine), ends[-1] - ends[self.rank])), purpose)
        return [pickle.loads(part.data) for part in np.split(parts, ends[:-1])]

    def sum(self, vector: np.ndarray, purpose: str) -> np.ndarray:
        """Now, even while a function is traced."""
        with eagerly():
            return AllReduce(purpose, self).execute(EagerTensor(vector, as_dtype(vector.dtype)))[0]._array

    @contextlib.contextmanager
    def following_the_chief(self) -> Iterator[None]:
        """The chief waits for nobody, so it may also save by itself. The clock tells such saves from this one."""
        try:
            yield
        finally:
            self._clock.value += 1
            self._tell(self._clock.value)
        # If only this worker has failed, the chief is not saving, but waiting for it in a step.
        if self.rank and self._hear(self._clock.value, _PATIENCE if sys.exception() else math.inf) == _ENDED:
            raise RuntimeError(f"Worker {self.rank} is saving, but the chief, which alone writes, has ended without.")

    def _tell(self, now: int) -> None:
        self._unheard = [request for request in self._unheard if not request.Test()]
        self._unheard += [self._comm.Isend(np.array([now]), rank) for rank in range(1, self.size) if self.rank == 0]

    def _hear(self, now: int, seconds: float = math.inf) -> int:
        deadline = time.monotonic() + seconds
        while self._heard[0] < now and time.monotonic() < deadline:
            if self._comm.Iprobe(0):
                self._comm.Recv(self._heard, 0)
            else:
                time.sleep(NAP_MICROSECONDS / 1e6)
        return self._heard[0]

    def _share_the_machine(self) -> None:
        """Workers that may run on the same cores divide them, and each takes one of the GPUs."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        everyone = self.share((host := socket.gethostname(), cores), "start")
        threads = max(1, len(cores) // sum(name == host and bool(cores & theirs) for name, theirs in everyone))
        if threads < len(cores):
            threadpoolctl.threadpool_limits(settings.get_intra_op_parallelism_threads() or threads)
            try:
                settings.set_intra_op_parallelism_threads(settings.get_intra_op_parallelism_threads() or threads)
            except RuntimeError:
                warnings.warn("The workers will compete for cores. Make the strategy before any op.", stacklevel=5)
        if gpus := devices.list_logical_devices("GPU"):
            devices.set_default_device(gpus[sum(name == host for name, _ in everyone[: self.rank]) % len(gpus)])
        self.hosts = [name for name, _ in everyone]

    def _fail(self, report: Any, *error: Any) -> None:
        """The others would wait for this one for ever."""
        report(*error)
        self._abort(f"has failed with {error[0].__name__}")

    def _abort(self, reason: str) -> None:
        if os.getpid() == self._pid:
            print(f"tensorgraph: worker {self.rank} of {self.size} {reason}, so the job ends.", file=sys.stderr)
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
            time.sleep(0.2)  # The launcher passes nothing on once it has been told.
            MPI.COMM_WORLD.Abort(1)
            os._exit(1)  # MPICH only asks the launcher, and returns.

    def _finish(self) -> None:
        if os.getpid() != self._pid or MPI.Is_finalized():
            return
        self._tell(_ENDED)
        try:
            self.all_reduce(int64).run([np.empty(0), np.empty(0)], [0, FINISHED])
        except AbortedError:
            self._abort("has exited while others were waiting for it")
        self._hear(_ENDED if self.rank else 0)
        MPI.Request.Waitall(self._unheard)


def joined() -> Workers | None:
    """None if this process is the whole job."""
    if replicas.workers is None and MPI.COMM_WORLD.size > 1:
        replicas.workers = Workers()
    return replicas.workers
