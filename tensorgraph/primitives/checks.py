"""The parts that the rules of primitives share."""

import math
from typing import Any

import numpy as np

from tensorgraph.graph.basics import require
from tensorgraph.graph.context import hooks
from tensorgraph.graph.dtypes import DType, float64
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Dims, Sym, equal
from tensorgraph.graph.tensor import Tensor

NUMBERS, REALS, INEXACT, ANY = "iufc", "iuf", "fc", "biufcs"
_KIND_NAMES = {"b": "bool", "i": "integer", "f": "float", "c": "complex", "s": "string"}


def in_words(kinds: str) -> str:
    return " or ".join(name for kind, name in _KIND_NAMES.items() if kind in kinds)


def common_dtype(primitive: Primitive, kinds: str, *operands: Tensor) -> DType:
    """The one dtype of the operands, which must be of one of `kinds`."""
    dtype = operands[0].dtype
    for other in operands[1:]:
        if other.dtype is not dtype:
            raise DTypeError(
                f"{primitive.name} needs operands of one dtype, but got {dtype.name} and {other.dtype.name}. "
                "Tensors are never converted silently; use tf.cast."
            )
    if dtype.kind not in kinds:
        raise DTypeError(f"{primitive.name} takes {in_words(kinds)} tensors, not {dtype.name}.")
    return dtype


def with_rank(primitive: Primitive, x: Tensor, rank: int, what: str = "its operand") -> Dims:
    """The sizes of a tensor that must have this rank."""
    if x.dims is None:
        return (UNKNOWN,) * rank
    require(len(x.dims) == rank, "{} needs rank {} of {}, but got shape {}.", primitive.name, rank, what, x.dims)
    return x.dims


def not_negative(primitive: Primitive, sizes: Dims) -> Dims:
    for size in sizes:
        if not is_measured(size):
            require(size >= 0, "{} got a negative size in {}.", primitive.name, sizes)
    return sizes


def countable(primitive: Primitive, sizes: Dims) -> Dims:
    """Refuses sizes whose product, or a sum of such products, could wrap around in int64 and pass for a small one."""
    unsure = [size for size in sizes if isinstance(size, Sym)]
    if not unsure or (UNKNOWN not in unsure and not all(map(is_measured, unsure))):
        total = math.prod(hooks.cast(n.value, float64) if isinstance(n, Sym) else float(n) for n in sizes)
        require(abs(total) < 2.0**52, "{} got the shape {}, which is too large.", primitive.name, sizes)
    return sizes


def is_measured(size: Dim) -> bool:
    """Whether this is the run-time size of some tensor's axis, and so not negative."""
    if not isinstance(size, Sym) or size is UNKNOWN or size.value.known is None:
        return False
    return size.value.known.item() is size.value  # Not the gap in a shape that is partly known.


def choose(condition: Any, a: Dim, b: Dim) -> Dim:
    """`a if condition else b`, for sizes."""
    if not isinstance(condition, Sym):
        return a if condition else b
    return b + condition.as_number() * (a - b)


def broadcast_dims(primitive: Primitive, *shapes: Dims | None) -> Dims | None:
    """The shape that operands broadcast to."""
    result: Dims = ()
    if None in shapes:
        return None
    for shape in filter(None, shapes):
        if shape != result:
            rank = max(len(shape), len(result))
            pairs = zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape)
            result = tuple(_broadcast(a, b, primitive, (result, shape)) for a, b in pairs)
    return result


def _broadcast(a: Dim, b: Dim, primitive: Primitive, shapes: tuple[Dims, Dims]) -> Dim:
    if a == b or a == 1 or b == 1:
        return b if a == 1 else a
    fits = equal(a, b) | equal(a, 1) | equal(b, 1)
    require(fits, "{} got incompatible shapes {} and {}, which do not broadcast.", primitive.name, *shapes)
    return a if isinstance(a, int) else b if isinstance(b, int) else choose(equal(a, 1), b, a)


def wide(x: np.ndarray) -> np.ndarray:
    """Halves as float32, which references accumulate in."""
    return x.astype(np.float32) if x.itemsize == 2 and x.dtype.kind not in "iu" else x
