"""A GPU made of NumPy and Numba's simulator, for NUMBA_ENABLE_CUDASIM=1.

It stands in for the C functions of the driver, cuBLAS and cuDNN, so all of the back end runs as it would on a GPU. It
is strict: what NVIDIA's documents forbid or leave undefined is an error here, with its reason.
"""

import collections
import contextlib
import ctypes
import json
import re
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tensorgraph.kernels.cuda import libraries
from tensorgraph.kernels.cuda.gpu import Platform
from tensorgraph.kernels.cuda.simulator.cublas import FakeCublas
from tensorgraph.kernels.cuda.simulator.cudnn import FakeCudnn
from tensorgraph.kernels.cuda.simulator.driver import FakeDriver, Refused
from tensorgraph.kernels.cuda.source import Geometry, Source

UNKNOWN_ERROR = 999


class Simulator(Platform):
    geometry = Geometry(block=4, warp=2, blocks=2, busy=8, share=1, wide=4, shared_bytes=256)

    def __init__(self) -> None:
        self.calls: collections.deque[tuple[Any, ...]] = collections.deque(maxlen=10_000)  # Names and arguments.
        self.driver = driver = FakeDriver()
        self._lock = threading.RLock()
        self._fakes = {
            "cuda": (driver, libraries.DRIVER),
            "cublas": (FakeCublas(driver), libraries.CUBLAS),
            "cudnn": (FakeCudnn(driver), libraries.CUDNN),
        }

    def compile(self, source: Source, capability: tuple[int, int]) -> list[bytes]:
        return [b"kernel", json.dumps(source).encode()]

    def library(self, name: str) -> Any:
        fake, signatures = self._fakes[name]
        return SimpleNamespace(**{name: self._exported(fake, name, letters) for name, letters in signatures.items()})

    def _exported(self, fake: Any, name: str, letters: str) -> Callable[..., Any]:
        """A C function, so that the arguments are converted as they would be for the real one."""
        method = getattr(fake, name)
        # A collection may run finalizers in one of a kernel's threads, while the launch has the lock.
        lock: Any = contextlib.nullcontext() if re.search("Ctx|Free|Destroy|Synchronize", name) else self._lock

        def function(*args: Any) -> int:
            with lock:
                self.calls.append((name, *args))
                try:
                    return method(*args) or 0
                except BaseException as error:
                    self.driver.reason = ctypes.create_string_buffer(f"{type(error).__name__}: {error}".encode())
                    return error.status if isinstance(error, Refused) else UNKNOWN_ERROR

        return libraries.prototype(letters)(function)
