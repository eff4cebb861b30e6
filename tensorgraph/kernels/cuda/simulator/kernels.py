"""Runs a kernel's source in Numba's simulator, on pointers that check every access."""

import math
import queue
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda, njit

from tensorgraph.kernels.cuda.source import PLAIN, defined, users_in


class Pointer:
    """To the start of some elements, which end where the allocation does."""

    def __init__(self, items: np.ndarray) -> None:
        self.items, self.address = items, items.ctypes.data

    def _checked(self, offset: int, count: int = 1) -> int:
        if not 0 <= offset <= len(self.items) - count:
            raise IndexError(f"an access at {offset}, where there are {len(self.items)} elements")
        if (self.address + offset * self.items.itemsize) % (count * self.items.itemsize):
            raise ValueError(f"a misaligned access to {count} elements at {offset}")
        return offset

    def __getitem__(self, offset: int) -> Any:
        return self.items[self._checked(offset)]

    def __setitem__(self, offset: int, value: Any) -> None:
        if isinstance(value, np.generic) and value.dtype != self.items.dtype:
            raise TypeError(f"a {value.dtype} is stored among {self.items.dtype}")
        self.items[self._checked(offset)] = value

    def load(self, offset: int, count: int) -> tuple[Any, ...]:
        return tuple(self.items[self._checked(offset, count) : offset + count])

    def store(self, offset: int, values: Sequence[Any]) -> None:
        for k, value in enumerate(values, self._checked(offset, len(values))):
            self[k] = value

    def view(self, example: int, shape: Sequence[int], kind: Any) -> np.ndarray:
        count = math.prod(shape)
        whole = self.items[: self.items.nbytes // kind().itemsize * kind().itemsize // self.items.itemsize].view(kind)
        return whole[example * count :][:count].reshape(shape)


def _as_on_a_gpu(user: Any) -> Any:
    """Python has other types than Numba, and raises at log(0). So only a function that asks for its thread stays so."""
    if getattr(user, "together", False):
        return cuda.jit(device=True)(user.function)
    return njit(error_model="numpy", boundscheck=True)(user.function)


class Kernel:
    def __init__(self, text: str, set_conditional: Callable[[int, int], None]) -> None:
        self._mail: dict[Any, queue.SimpleQueue[Any]] = {}
        self._shared, self._waits = np.empty(0, np.uint8), "syncthreads" in text or "shuffle" in text
        self.function = defined(
            text,
            PLAIN
            | {"load2": lambda p, at: p.load(at, 2), "load4": lambda p, at: p.load(at, 4), "store": Pointer.store}
            | {"view": Pointer.view, **{name: _as_on_a_gpu(user) for name, user in users_in(text).items()}}
            | {"shared": self.shared, "shuffle_xor": self.shuffle_xor, "set_conditional": set_conditional},
        )

    def shared(self, offset: int, kind: Any) -> Pointer:
        rest = self._shared[offset:]
        return Pointer(rest[: len(rest) // 8 * 8].view(kind))

    def shuffle_xor(self, mask: int, value: Any, distance: int) -> Any:
        """Numba's simulator has no warps. This waits for the one partner alone, so it hides no missing barrier."""
        thread = self.function.__globals__["cuda"].threadIdx.x
        self._mail[thread ^ distance, distance].put(value)
        return self._mail[thread, distance].get(timeout=60)

    def __call__(self, grid: int, block: int, shared_bytes: int, arguments: Sequence[Any]) -> None:
        self._shared = np.full(shared_bytes, 0xFF, np.uint8)
        for place in [(thread, 1 << k) for thread in range(block) for k in range(5)]:
            self._mail[place] = queue.SimpleQueue()

        def thread() -> None:
            self.function.__globals__["cuda"] = cuda  # The simulator has put its own in place of this global.
            with np.errstate(all="ignore"):
                self.function(*arguments)

        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5 if self._waits else interval)  # The simulator spins while its threads take turns.
        try:
            cuda.jit(thread)[grid, block]()
        finally:
            sys.setswitchinterval(interval)
