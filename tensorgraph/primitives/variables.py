"""Reading and assigning variables. A variable's handle is a tensor, whose cotangent is that of its value."""

import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import require, same_size
from tensorgraph.graph.dtypes import resource
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Effect, Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor

CACHE_LINE = 64


class _Memory(np.ndarray):
    """NumPy makes the base of a view skip arrays of its own type, and then the view would not count as a reference."""


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """It starts on a cache line, so that no vector of it straddles two."""
    if array.nbytes < 16 * CACHE_LINE or array.dtype == object:
        return np.array(array, order="C")
    memory = _Memory(array.nbytes + CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % CACHE_LINE)
    copy[...] = array
    return copy


class Storage:
    """The value of a variable. Reads share the array, and compiled code writes in place when none is alive."""

    __slots__ = ("__weakref__", "array", "lock", "owned")

    def __init__(self, array: np.ndarray) -> None:
        self.lock = threading.RLock()  # Held from the read to the write of an update.
        self.replace(array)

    def replace(self, array: np.ndarray) -> None:
        self.array = array
        self.owned = False  # Whether the memory was allocated here, so that only this array can reach it.

    def writable(self) -> np.ndarray:
        if not self.owned or sys.getrefcount(self.array) > 2:  # This attribute and the argument.
            self.array, self.owned = aligned_copy(self.array), True
        return self.array

    def spare(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """The array, as room for the next value, if it has this shape and nothing else can see it change."""
        array = self.array
        if type(array) is not np.ndarray or array.shape != shape or not array.flags.carray:
            return None
        private = array.flags.owndata or isinstance(array.base, _Memory)
        # The attribute, the name and the argument. From Python 3.14 on, passing the name would not count.
        return array if private and sys.getrefcount(self.array) == 3 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.array,)


def new_handle(array: np.ndarray, spec: Spec) -> Handle:
    return Handle(Storage(array), Spec(resource, (), spec))


@dataclass(frozen=True)
class ReadVariable(Primitive):
    effect = Effect.READ
    sparse_cotangent = True

    def infer(self, handle: Tensor) -> Spec:
        return handle.spec.element

    def execute(self, handle: Any) -> Sequence[Tensor]:
        with handle._array.lock:  # Wait for a compiled call that is writing in place.
            return [EagerTensor(handle._array.array, handle.spec.element.dtype)]

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return cotangents


@dataclass(frozen=True)
class AssignVariable(Primitive):
    effect = Effect.WRITE
    multiple = True

    def infer(self, handle: Tensor, value: Tensor) -> list[Spec]:
        spec = handle.spec.element
        if value.dtype is not spec.dtype:
            raise DTypeError(f"Cannot assign a {value.dtype.name} tensor to a {spec.dtype.name} variable.")
        if spec.dims is not None and value.dims is not None and spec.dims != value.dims:
            problem = ("Cannot assign a tensor of shape {} to a variable of shape {}.", value.dims, spec.dims)
            require(len(spec.dims) == len(value.dims), *problem)
            for size, given in zip(spec.dims, value.dims):
                if size is not UNKNOWN:
                    same_size(size, given, *problem)
        return []

    def execute(self, handle: Any, value: Tensor) -> Sequence[Tensor]:
        self.infer(handle, value)
        handle._array.replace(value._array)
        return []


read, assign = ReadVariable(), AssignVariable()
