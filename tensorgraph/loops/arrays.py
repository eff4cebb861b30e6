"""What a primitive's `lower` takes and returns."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.loops import scalar
from tensorgraph.loops.expr import Expr, Idx, as_expr, as_index

Shape: TypeAlias = tuple[Idx, ...]  # So is an index into one.


class Array:
    """The function from an index to an element. It is computed wherever it is read."""

    def __init__(self, dtype: DType, shape: Sequence[Idx], at: Callable[[Shape], Expr]) -> None:
        self.dtype, self.shape = dtype, tuple(shape)
        self._at = functools.cache(at)

    def __getitem__(self, index: Sequence[Idx]) -> Expr:
        return self._at(tuple(index))

    def broadcast(self, index: Shape, shape: Shape) -> Expr:
        """The element that NumPy's broadcasting puts at an index of a larger shape."""
        return self[broadcast_index(index, shape, self.shape)]

    def stored(self) -> "Buffer":
        """The same elements, computed once and kept in memory."""
        return Buffer(self.dtype, self.shape, self)

    def in_memory(self) -> "Buffer":
        """A buffer that starts with the same elements. It may have another shape, which saves a copy."""
        index = scalar.loop_vars("i", self.shape)[1]
        element = self[index]
        in_order = element.op == "load" and element.args[1] == offset(index, self.shape)
        return element.args[0] if in_order and element.args[0].dtype is self.dtype else self.stored()


class Buffer(Array):
    """An array in row-major memory. `definition` says how to fill it, if it does not exist yet."""

    def __init__(self, dtype: DType, shape: Sequence[Idx], definition: Any = None, order: int = 0) -> None:
        self.dtype, self.shape = dtype, tuple(shape)
        self.definition: Array | Writes | Routine | None = definition
        self.order = order

    def __getitem__(self, index: Sequence[Idx]) -> Expr:
        at = offset(index, self.shape)
        if self.dtype.is_complex:
            return scalar.pair(*[Expr("load", self.dtype.real_dtype, self, 2 * at + k) for k in (0, 1)])
        return Expr("load", self.dtype, self, at)

    def stored(self) -> "Buffer":
        return self


@dataclass(frozen=True)
class Part:
    """For each index of `domain`, `writes(index)` gives pairs of a position and the value to put there."""

    domain: Shape
    writes: Callable[[Shape], Sequence[tuple[Shape, Expr]]]
    combine: str | None = None  # A scalar op that merges the value with what is there.
    in_order: bool = False  # Positions may repeat, so the order of the domain must be kept.


@dataclass(frozen=True)
class Writes:
    """Defines a buffer as `base`, if there is one, overwritten by parts."""

    base: Array | None
    parts: Sequence[Part]


@dataclass(frozen=True)
class Routine:
    """Defines a buffer by an irregular kernel of the back end: name(out, *scratch, *inputs, *numbers)."""

    name: str
    inputs: Sequence[Buffer]
    numbers: Sequence[Idx]
    scratch: Sequence[Buffer] = ()


@dataclass(frozen=True)
class ExternalCall(Routine):
    """Calls a symbol as name(*inputs, *results, *numbers). Of `out` and `scratch`, the last gets what it returns."""


def offset(index: Sequence[Idx], shape: Sequence[Idx]) -> Idx:
    return _offset(tuple(index), tuple(shape))


@functools.lru_cache(1024)
def _offset(index: Shape, shape: Shape) -> Idx:
    total = 0
    for position, size in zip(index, shape, strict=True):
        total = total * size + position
    return total


def unravel(position: Idx, shape: Sequence[Idx]) -> Shape:
    """The inverse of `offset`."""
    if 0 in shape:
        return (0,) * len(shape)
    above = [position // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(above[axis] - (above[axis - 1] * size if axis else 0) for axis, size in enumerate(shape))


def broadcast_index(index: Shape, shape: Shape, smaller: Shape) -> Shape:
    skipped = len(shape) - len(smaller)
    return tuple(
        0 if size == 1 else i if size == full else i * is_not(size, 1)
        for i, full, size in zip(index[skipped:], shape[skipped:], smaller)
    )


def is_not(a: Idx, b: Idx) -> Idx:
    """1 if two sizes differ at run time, else 0."""
    if isinstance(a - b, int):
        return int(a != b)
    return as_index(scalar.cast(scalar.ne(as_expr(a), as_expr(b)), int64))


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """The items, with any number of others in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])
