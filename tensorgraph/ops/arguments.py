"""Reading the arguments that say where and how many: axes, sizes and shapes.

A size is a Python int where its value is known, and else an int64 scalar, as `dims` gives them.
The same arithmetic then serves eager calls and traces, and adds nodes only for what is unknown.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import ConversionError, convert
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.errors import DTypeError, NotYetKnown, OperandError
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.checks import in_words
from tensorgraph.primitives.deferred import Deferred, static

T = TypeVar("T")


def named(op: Callable[..., T], name: str, doc: str) -> Callable[..., T]:
    """Gives one of a family of ops its own name and docstring."""
    op.__name__ = op.__qualname__ = name
    op.__doc__ = doc
    return op


def of_kind(value: Any, kinds: str, what: str, hint: DType | None = None) -> Tensor:
    """Converts an operand whose dtype must be of one of `kinds`, as in `DType.kind`."""
    x = convert(value, hint=hint)
    if x.dtype.kind not in kinds:
        raise DTypeError(f"{what} must be {in_words(kinds)}, not {x.dtype.name}.")
    return x


def as_indices(value: Any, what: str = "Indices") -> Tensor:
    """Converts a tensor of integers. An empty list counts as one."""
    x = convert(value)
    return convert(value, "int32") if x.dims == (0,) and isinstance(value, list) else of_kind(x, "iu", what)


def as_size(value: Any) -> Any:
    """One integer, in any form, as a size."""
    if type(value) is int:
        return value
    if not isinstance(value, TensorLike):
        try:
            return operator.index(value)
        except TypeError:
            advice = " Use tf.shape for a size that is not known while tracing." if value is None else ""
            raise ConversionError(f"A size or an index must be an integer, not {value!r}.{advice}") from None
    x = of_kind(value, "iu", "A size or an index")
    if x.dims:
        raise ConversionError(f"A size or an index must be a scalar, but its shape is {x.shape}.")
    known = constant_value(x)
    return ew.cast(x if x.dims == () else views.ensure_shape(x, ()), int64) if known is None else int(known)


def as_sizes(value: Any, count: int | None = None, what: str = "A shape") -> list[Any]:
    """A list, a TensorShape, a vector or a lone integer, as sizes. Give `count` if you know it."""
    if isinstance(value, TensorLike):
        sizes = _elements(of_kind(value, "iu", what), count, what)
    else:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        items = value if hasattr(value, "__iter__") else [value]
        sizes = [item if type(item) is int else as_size(item) for item in items]
    if count is not None and len(sizes) != count:
        raise OperandError(f"{what} must have {count} elements here, but has {len(sizes)}.")
    return sizes


def _elements(x: Tensor, count: int | None, what: str) -> list[Any]:
    if x.dims == ():
        return [as_size(x)]
    require(x.dims is None or len(x.dims) == 1, "{} must be a vector, but has shape {}.", what, x.dims)
    if x.known is not None:
        return [n if type(n) is int else as_size(slicing.row(x, k)) for k, n in enumerate(x.known.tolist())]
    if x.dims is None or type(x.dims[0]) is not int:
        if count is None:
            raise NotYetKnown(f"{what} must have a length that is known while tracing.")
        x = views.ensure_shape(x, (count,))
    return [as_size(slicing.row(x, k)) for k in range(len(x))]


def as_vector(sizes: Sequence[Any], dtype: DType) -> Tensor:
    """Sizes as a tensor, whose known elements stay known."""
    if all(type(size) is int for size in sizes):
        return convert(np.array(sizes, dtype.numpy))
    return slicing.stack([as_scalar(size, dtype) for size in sizes])


def as_scalar(size: Any, dtype: DType) -> Tensor:
    """A size as a tensor of any dtype."""
    return ew.cast(size, dtype) if isinstance(size, Tensor) else convert(size, dtype)


def as_axis(axis: Any, rank: int) -> int:
    """One of `rank` axes, counted from the front."""
    if type(axis) is not int:
        [axis] = as_sizes(static(axis), 1, "The axis")
    if not -rank <= axis < rank:
        raise OperandError(f"Axis {axis} is out of range: it must be in [{-rank}, {rank}).")
    return axis + rank if axis < 0 else axis


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several distinct ones, or None for all, counted from the front and in the order given."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (as_axis(axes, rank),)
    found = tuple(as_axis(axis, rank) for axis in as_sizes(static(axes)))
    require(len(set(found)) == len(found), "The axes {} name one axis twice.", found)
    return found


def is_same(a: Any, b: Any) -> bool:
    """Whether two sizes are known to be equal."""
    return a is b or (type(a) is type(b) is int and a == b)


def require_sizes(a: Sequence[Any], b: Sequence[Any], message: str, *details: Any) -> None:
    """Requires two lists of sizes to be equal."""
    require(len(a) == len(b), message, *details)
    for m, n in zip(a, b):
        require(m is n or m == n, message, *details)


def product(sizes: Iterable[Any]) -> Any:
    """The product of sizes, with no node for a factor of 1, and known if one is 0."""
    sizes = list(sizes)
    known = math.prod([n for n in sizes if type(n) is int])
    unknown = [n for n in sizes if type(n) is not int]
    if not unknown or known == 0:
        return known
    return functools.reduce(operator.mul, unknown if known == 1 else [*unknown, known])


def pick(condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, for sizes."""
    if not isinstance(condition, Tensor):
        return a if condition else b
    return ew.where(condition, convert(a, int64), convert(b, int64))


def smaller(a: Any, b: Any) -> Any:
    return min(a, b) if type(a) is type(b) is int else ew.minimum(convert(a, int64), convert(b, int64))


def larger(a: Any, b: Any) -> Any:
    return max(a, b) if type(a) is type(b) is int else ew.maximum(convert(a, int64), convert(b, int64))


def positions(size: Any, axis: int = 0, rank: int = 1, dtype: DType = int64) -> Tensor:
    """0 to `size - 1`, along one axis of a tensor whose other sizes are 1."""
    numbers = views.Iota(dtype)(size)
    return numbers if rank == 1 else views.reshape(numbers, [size if k == axis else 1 for k in range(rank)])


def with_axis(x: Tensor, axis: int) -> Tensor:
    """`x` with a new axis of size 1, at a position that is not negative."""
    shape = dims(x)
    return views.reshape(x, (*shape[:axis], 1, *shape[axis:]))


def keeping_shape(function: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    """Calls an op whose result has the shape of `x`, so that this stays known even if the op is deferred."""
    result = function(x, *args)
    return result if result.dims == x.dims else views.ensure_shape(result, x.dims)


def with_any_rank(function: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
    """Calls an op whose result has the dtype of `x`, and a rank that depends on sizes that may be unknown."""
    try:
        return function(x, *others)
    except NotYetKnown:
        if not state.builder.defers:
            raise
    return Deferred(function.__name__, lambda *xs: [function(*xs)], [Spec(x.dtype, None)])(x, *others)[0]
