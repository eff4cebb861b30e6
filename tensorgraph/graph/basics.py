"""The three primitives that the graph itself needs: constants, sizes and run-time checks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.errors import NotYetKnown, OperandError
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Spec, Sym, equal
from tensorgraph.graph.tensor import EagerTensor, Tensor

SMALL = 256  # Values of at most this many elements are computed while the graph is built.


class Constant(Primitive):
    def __init__(self, array: np.ndarray, dtype: DType) -> None:
        self.array, self.dtype = array, dtype
        by_value = array.size <= SMALL and dtype.kind != "s"
        self._key = (dtype, array.shape, array.tobytes() if by_value else id(array))

    def infer(self) -> Spec:
        return Spec(self.dtype, self.array.shape)

    def reference(self) -> np.ndarray:
        return self.array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        return f"Constant{{{self.array.tolist()!r}}}" if self.array.size <= 4 else "Constant"


@dataclass(frozen=True)
class Size(Primitive):
    """The size of one axis."""

    axis: int

    def infer(self, x: Tensor) -> Spec:
        return Spec(int64)

    def reference(self, x: np.ndarray) -> int:
        return x.shape[self.axis]


@dataclass(frozen=True)
class Check(Primitive):
    """Raises unless a bool scalar is true. The sizes that follow it fill the message."""

    message: str
    operands = 1
    effect = Effect.RAISE
    multiple = True

    def infer(self, condition: Tensor, *numbers: Dim) -> list[Spec]:
        return []

    def reference(self, condition: Any, *numbers: int) -> list[Any]:
        if not condition:
            raise OperandError(self.message.format(*numbers))
        return []


def require(condition: Any, message: str, *details: Any) -> None:
    """Raises now if the condition is false, or at run time if it is a Sym or a symbolic scalar.

    Each `{}` of the message takes a detail: text, an integer in any form, or a tuple of sizes.
    """
    if condition is True or condition is UNKNOWN or (isinstance(condition, Tensor) and condition.known):
        return
    failed = isinstance(condition, bool | np.bool_ | EagerTensor)
    numbers: list[Any] = []

    def show(detail: Any) -> str:
        if isinstance(detail, tuple | list):
            return "[" + ", ".join(map(show, detail)) + "]"
        if isinstance(detail, Sym) and detail is not UNKNOWN:
            detail = detail.value
        if isinstance(detail, EagerTensor):
            return str(int(detail))
        if isinstance(detail, Tensor):
            numbers.append(detail)
            return "None" if failed else "{}"
        return str(detail) if failed else str(detail).replace("{", "{{").replace("}", "}}")

    if not failed:
        check = Check(message.format(*map(show, details)))
        check(condition.value if isinstance(condition, Sym) else condition, *numbers)
    elif not condition:
        raise OperandError(message.format(*map(show, details)))


def same_size(a: Dim, b: Dim, message: str, *details: Any) -> Dim:
    """Requires two sizes to be equal, and returns the one that says more."""
    require(equal(a, b), message, *details)
    return b if a is UNKNOWN or isinstance(b, int) else a


def rank(x: Tensor) -> int:
    if x.dims is None:
        raise NotYetKnown("This op needs the rank of its operand, which is unknown.")
    return len(x.dims)


def dims(x: Tensor) -> tuple[Any, ...]:
    """The sizes of a tensor, to compute with: ints where they are known, else int64 scalars."""
    if type(x) is EagerTensor:
        return x._array.shape
    return tuple(x.dims[i] if isinstance(x.dims[i], int) else Size(i)(x) for i in range(rank(x)))
