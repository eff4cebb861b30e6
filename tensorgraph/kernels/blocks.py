"""Python values to the run time's blocks, and back."""

import ctypes
from typing import Any

import numpy as np

from tensorgraph.graph.errors import ResourceExhaustedError
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels.cpu.runtime import DIMS, ITEMS, KIND, LENGTH, LIST, OBJECT, OBJECT_WORD, header_bytes
from tensorgraph.kernels.loader import the_runtime
from tensorgraph.passes.boundary import is_array

WORDS = ctypes.POINTER(ctypes.c_int64)


class Owner:
    """Holds a reference to a block for the array that views it."""

    __slots__ = ("__array_interface__", "block", "release")
    __array_interface__: dict[str, Any]

    def __init__(self, block: int) -> None:
        self.block, self.release = block, the_runtime().release

    def __del__(self) -> None:
        self.release(self.block)


def out_of_memory() -> ResourceExhaustedError:
    return ResourceExhaustedError(None, None, "Out of memory: a tensor of the compiled function is too large.")


def take(block: int, spec: Spec) -> Any:
    """The value of a block, in exchange for a reference to it. An array is not copied."""
    owner, words = Owner(block), ctypes.cast(block, WORDS)
    if is_array(spec):
        rank, dtype = len(spec.dims), spec.dtype.numpy
        data, shape = (block + header_bytes(rank), False), tuple(words[DIMS : DIMS + rank])
        owner.__array_interface__ = {"data": data, "shape": shape, "typestr": dtype.str, "version": 3}
        array = np.asarray(owner)
        return array if array.dtype == dtype else array.view(dtype)
    if spec.is_list:
        return tuple(borrow(item, spec.element) if item else None for item in words[ITEMS : ITEMS + words[LENGTH]])
    return ctypes.cast(words[OBJECT_WORD], ctypes.py_object).value


def borrow(block: int, spec: Spec) -> Any:
    """The value of a block that someone else holds."""
    the_runtime().retain(block)
    return take(block, spec)


def give(value: Any, spec: Spec) -> int:
    """A new block with a value."""
    sizes = value.shape if spec.dims else ()
    data = value.nbytes if is_array(spec) else 8 * len(value) if spec.is_list else 0
    if not (block := the_runtime().allocate(header_bytes(len(sizes)) + data)):
        raise out_of_memory()
    words = ctypes.cast(block, WORDS)
    for axis, length in enumerate(sizes):
        words[DIMS + axis] = length
    if is_array(spec):
        np.copyto(borrow(block, spec), value)
    elif spec.is_list:
        words[KIND], words[LENGTH] = LIST, 0
        for k, item in enumerate(value):
            words[ITEMS + k], words[LENGTH] = 0 if item is None else give(item, spec.element), k + 1
    else:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        words[KIND], words[OBJECT_WORD] = OBJECT, id(value)
    return block
