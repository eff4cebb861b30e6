"""Calls of machine code that is not ours: users' kernels, and the functions of native libraries.

A program knows such a function by a symbol, which is bound when the program is loaded. So cached code holds no address.
"""

import ctypes
import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check
from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import DType, int32
from tensorgraph.graph.errors import UnknownError
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.loops.arrays import Buffer, ExternalCall
from tensorgraph.loops.expr import Expr
from tensorgraph.primitives.elementwise import Pointwise

UNIT = "routine.external."  # How the symbols start of those whose code is linked into a program.
EXTERNALS: dict[str, "External"] = {}  # By symbol. None is ever dropped, since a loaded program may call it.
_word, _DATA = ctypes.c_int64.from_address, object.__basicsize__  # `array.ctypes.data` takes ten times as long.


class External:
    """A C function `int f(*inputs, *results, *numbers)` of pointers and then int64s, which gives 0 if all went well."""

    status: DType = int32
    may_fail = True
    is_imported = True  # Programs find it by its address in this process, and do not hold its code.

    def __init__(self, label: str, symbol: str, address: int = 0) -> None:
        self.label, self.symbol, self._address = label, symbol, address
        EXTERNALS[symbol] = self

    @property
    def address(self) -> int:
        return self._address

    def error(self, status: int) -> BaseException:
        return UnknownError(None, None, f"{self.label} failed with status {status}.")

    def __call__(self, inputs: Sequence[Tensor], results: Sequence[Spec], numbers: Sequence[Any]) -> list[Tensor]:
        """Calls it now, or from the program that is being specialised. Sizes are ints or int64 scalars."""
        if state.builder is None:
            arrays = [np.empty(spec.dims, spec.dtype.numpy) for spec in results]
            self.run([*(np.require(x._array, None, ["C", "A"]) for x in inputs), *arrays], list(map(int, numbers)))
            return [EagerTensor(array, spec.dtype) for array, spec in zip(arrays, results)]
        primitive = Native(self, len(inputs), tuple((spec.dtype, len(spec.dims)) for spec in results))
        args = *inputs, *(size for spec in results for size in spec.dims), *numbers
        *outputs, status = primitive(*args)
        if self.may_fail:
            Succeeded(self.label.replace("{", "{{").replace("}", "}}") + " failed.", self)(status == 0, status)
        return outputs

    def run(self, arrays: Sequence[np.ndarray], numbers: Sequence[int]) -> None:
        """Calls it on contiguous arrays."""
        function = _prototype(self.status, len(arrays) + len(numbers))(self.address)
        if status := function(*[_word(id(array) + _DATA) for array in arrays], *numbers):
            raise self.error(status)


@functools.cache
def _prototype(status: DType, count: int) -> Any:
    return ctypes.CFUNCTYPE(np.ctypeslib.as_ctypes_type(status.numpy), *[ctypes.c_int64] * count)


@functools.cache
def imported(label: str, address: int) -> External:
    """The function at an address. Its symbol comes from its label, so that it is the same in the next process."""
    symbols = (f"imported.{hashlib.sha256(label.encode()).hexdigest()[:16]}_{k}" for k in itertools.count())
    return External(label, next(symbol for symbol in symbols if symbol not in EXTERNALS), address)


def imports_of(code: Sequence[bytes]) -> list[External]:
    """The functions that some object files call and do not hold, so that they run only in this process."""
    known = [function for function in list(EXTERNALS.values()) if function.is_imported]
    return [function for function in known if any(f"{function.symbol}\0".encode() in file for file in code)]


@dataclass(frozen=True, eq=False)
class Native(Primitive):
    """Takes `inputs` tensors, the sizes of the results, and the function's numbers. Gives the status last."""

    function: External
    inputs: int
    results: tuple[tuple[DType, int], ...] = field(repr=False)  # Dtypes and ranks.
    multiple = True
    operands = property(lambda self: self.inputs)
    name = property(lambda self: self.function.label)

    def infer(self, *args: Any) -> list[Spec]:
        sizes = iter(args[self.inputs :])
        results = [Spec(dtype, tuple(itertools.islice(sizes, rank))) for dtype, rank in self.results]
        return [*results, Spec(self.function.status)]

    def lower(self, others: Sequence[Buffer], *args: Any) -> ExternalCall:
        """Takes its inputs as buffers. Defines the first result, and on the way the others."""
        numbers = args[self.inputs + sum(rank for _, rank in self.results) :]
        return ExternalCall(self.function.symbol, args[: self.inputs], numbers, others)

    def __str__(self) -> str:
        return f"Native{{{self.name}}}"


@dataclass(frozen=True)
class Succeeded(Check):
    """Raises the error that a function's status stands for."""

    function: External = field(repr=False)

    def reference(self, condition: Any, *numbers: int) -> list[Any]:
        if not condition:
            raise self.function.error(*numbers)
        return []


@dataclass(frozen=True)
class Element(Pointwise):
    """A user's function of scalars that cannot fail, as part of a loop."""

    function: External
    dtype: DType
    name = property(lambda self: self.function.label)

    def result_dtype(self, *args: Tensor) -> DType:
        return self.dtype

    def element(self, *args: Expr) -> Expr:
        return Expr("call", self.dtype, self.function.symbol, *args)

    def reference(self, *args: np.ndarray) -> np.ndarray:
        arrays = [np.array(x, order="C") for x in np.broadcast_arrays(*args)]
        result = np.empty(arrays[0].shape, self.dtype.numpy)
        self.function.run([*arrays, result], [result.size, *[1] * len(args)])
        return result

    def __str__(self) -> str:
        return self.name
