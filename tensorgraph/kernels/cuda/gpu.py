"""One GPU, as the driver gives it to us.

All work goes to the legacy default stream. So it is in order with itself, with every free, and with what PyTorch
and CuPy do by default.
"""

import contextlib
import ctypes
import functools
import gc
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.absent import how_to_install
from tensorgraph.graph.errors import OpError, ResourceExhaustedError, UnavailableError
from tensorgraph.kernels import loader
from tensorgraph.kernels.cuda.compiler import compile_kernel
from tensorgraph.kernels.cuda.libraries import OLDEST_DRIVER, C, Driver, made
from tensorgraph.kernels.cuda.source import Geometry, Source

Command = Callable[[Any], Any]  # Puts work on the stream that it is given. It holds addresses, but no memory.
INSTALL = how_to_install("cuda")
STAGED_BYTES = 2**16  # Up to here an upload does not wait for the GPU.


class Platform:
    """Where the libraries and the machine code come from. The simulator is the other one."""

    geometry = Geometry()
    compile = staticmethod(compile_kernel)

    def library(self, name: str) -> Any:
        if name == "cuda":
            return ctypes.CDLL("libcuda.so.1")
        from cuda import pathfinder

        try:
            return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
        except pathfinder.DynamicLibNotFoundError as error:
            raise UnavailableError(None, None, f"This op needs NVIDIA's library {name}. {INSTALL}") from error


def open_driver(platform: Platform) -> tuple[Driver, int]:
    """The driver and the number of its GPUs, or an UnavailableError that says why there are none."""
    try:
        driver = Driver(platform.library("cuda"))
        if (version := made(driver.cuDriverGetVersion, kind=ctypes.c_int)) < OLDEST_DRIVER:
            problem = f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, and 13.0 is needed."
        else:
            driver.cuInit(0)
            return driver, made(driver.cuDeviceGetCount, kind=ctypes.c_int)
    except (OSError, OpError) as error:
        problem = f"NVIDIA's driver cannot be used: {error}"
    raise UnavailableError(None, None, problem)


class Gpu:
    """Each thread calls `enter` before anything else. It takes none of the GPU's memory until then."""

    def __init__(self, platform: Platform, driver: Driver, ordinal: int) -> None:
        self.platform, self.driver, self.ordinal, self.geometry = platform, driver, ordinal, platform.geometry
        self.name = ""  # As `Tensor.device` gives it. The number depends on which GPUs are visible.
        self.handle = made(driver.cuDeviceGet, ordinal, kind=ctypes.c_int)
        self.lock = threading.RLock()  # For the libraries' handles and workspace, and the memory of graphs.
        self.idle_streams: list[int] = []  # For capturing. They are kept, since the libraries remember theirs.
        self.scratch: dict[int, list[Any]] = {}  # By size, weak references to the memory that graphs share.
        self._functions: dict[Source, int] = {}

    def __deepcopy__(self, memo: Any) -> "Gpu":
        return self

    @functools.cached_property
    def capability(self) -> tuple[int, int]:
        parts = C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        major, minor = (made(self.driver.cuDeviceGetAttribute, part, self.handle, kind=ctypes.c_int) for part in parts)
        return major, minor

    @functools.cached_property
    def context(self) -> int:
        context = made(self.driver.cuDevicePrimaryCtxRetain, self.handle)
        self.driver.cuCtxSetCurrent(context)
        self.set_pool(C.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 2**64 - 1)  # Or each wait gives the free memory back.
        return context

    def enter(self) -> None:
        self.driver.cuCtxSetCurrent(self.context)

    def visit(self, function: Callable[..., Any], *args: Any) -> None:
        """Calls the driver in this GPU's context, from a thread that may be busy with another."""
        self.driver.cuCtxPushCurrent_v2(self.context)
        try:
            function(*args)
        finally:
            self.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def clean_up(self, name: str, *args: Any, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """For a finalizer, which may run in any thread, at exit, or after a fork has left the driver behind."""
        if not is_finalizing():
            with contextlib.suppress(OpError):
                self.visit(getattr(self.driver, name), *args)

    def details(self) -> dict[str, Any]:
        self.driver.cuDeviceGetName(name := ctypes.create_string_buffer(256), len(name), self.handle)
        return {"device_name": name.value.decode(), "compute_capability": self.capability}

    @property
    def pool(self) -> int:
        return made(self.driver.cuDeviceGetMemPool, self.handle)

    def set_pool(self, attribute: int, value: int) -> None:
        self.driver.cuMemPoolSetAttribute(self.pool, attribute, ctypes.byref(ctypes.c_uint64(value)))

    def allocate(self, size: int) -> int:
        """The pool cannot regroup what is freed until the host has waited, and a failure may leave it larger."""
        for _ in range(2):
            with contextlib.suppress(ResourceExhaustedError):
                return made(self.driver.cuMemAllocAsync, size, None, kind=ctypes.c_uint64)
            gc.collect()
            self.synchronize()
            self.driver.cuMemPoolTrimTo(self.pool, 0)
        message = f"Out of memory: GPU {self.ordinal} has no room for a tensor of {size:,} bytes."
        raise ResourceExhaustedError(None, None, message)

    def memory_info(self) -> dict[str, int]:
        self.enter()
        found, value = {}, ctypes.c_uint64()
        for name, attribute in (
            ("current", C.CU_MEMPOOL_ATTR_USED_MEM_CURRENT),
            ("peak", C.CU_MEMPOOL_ATTR_USED_MEM_HIGH),
        ):
            self.driver.cuMemPoolGetAttribute(self.pool, attribute, ctypes.byref(value))
            found[name] = value.value
        return found

    def reset_peak(self) -> None:
        self.enter()
        self.set_pool(C.CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0)

    def synchronize(self) -> None:
        self.enter()
        self.driver.cuStreamSynchronize(None)

    def upload(self, address: int, array: np.ndarray) -> None:
        if array.nbytes > STAGED_BYTES:
            self.driver.cuMemcpyHtoD_v2(address, array.ctypes.data, array.nbytes)
        elif array.nbytes:  # The driver has taken pageable memory, as this copy is, by the time that it returns.
            self.driver.cuMemcpyHtoDAsync_v2(address, array.tobytes(), array.nbytes, None)

    def download(self, array: np.ndarray, address: int) -> None:
        if array.nbytes:
            self.visit(self.driver.cuMemcpyDtoH_v2, array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> Command:
        return lambda stream: size and self.driver.cuMemcpyDtoDAsync_v2(target, source, size, stream)

    def clear(self, address: int, size: int) -> Command:
        """Of a whole allocation, which is rounded up."""
        return lambda stream: size and self.driver.cuMemsetD32Async(address, 0, -(-size // 4), stream)

    def function(self, source: Source) -> int:
        if source not in self._functions:
            with loader.lock:
                try:
                    name, image = self.platform.compile(source, self.capability)
                except ImportError as error:  # numba-cuda can be there without NVIDIA's compiler.
                    raise UnavailableError(None, None, f"Part of the cuda extra is missing. {INSTALL}") from error
                module = made(self.driver.cuModuleLoadData, image)
                self._functions[source] = made(self.driver.cuModuleGetFunction, module, name)
        return self._functions[source]

    def launch(self, source: Source, arguments: Sequence[int], threads: int = 0, shared_bytes: int = 0) -> Command:
        """At least so many threads in whole blocks, or the largest grid. With none given, one thread."""
        function, block, count = self.function(source), 1 if threads == 0 else self.geometry.block, len(arguments)
        grid = max(1, min(-(-threads // block), self.geometry.blocks))
        words = (ctypes.c_int64 * (2 * count))()  # A pointer to each argument, and then the arguments.
        start = ctypes.addressof(words) + 8 * count
        words[:] = [*range(start, start + 8 * count, 8), *arguments]
        launch = self.driver.cuLaunchKernel
        return lambda stream: launch(function, grid, 1, 1, block, 1, 1, shared_bytes, stream, words, None)


class Memory:
    """An allocation from the GPU's pool. Work that is on the stream may go on using it after it is freed."""

    __slots__ = ("__weakref__", "address", "gpu")

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu, self.address = gpu, 0
        if size:
            self.address = gpu.allocate(min(-(-size // 4) * 4, 2**62))

    def __del__(self) -> None:
        if self.address:
            self.gpu.clean_up("cuMemFreeAsync", self.address, None)
