"""Making tensors: from data, filled with one value, or counting."""

import math
from typing import Any

import numpy as np

from tensorgraph.graph import dtypes
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import ConversionError, convert, convert_alike
from tensorgraph.graph.dtypes import as_dtype, float32, int32, int64
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.loops.arrays import replaced
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import (
    as_axis,
    as_indices,
    as_scalar,
    as_size,
    as_sizes,
    is_same,
    larger,
    of_kind,
    positions,
    with_axis,
)
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.reductions import reduce


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const") -> Tensor:
    """A tensor of the given data. With `shape`, the data is reshaped, or one value is repeated."""
    x = convert(value, dtype)
    if shape is None:
        return x
    sizes = TensorShape(shape).as_list()
    count = math.prod(dims(x))
    if count == math.prod(sizes):
        return views.reshape(x, sizes)
    if count != 1:
        raise ConversionError(f"Cannot make a tensor of shape {sizes} from {count} values.")
    return views.broadcast(views.reshape(x, []), sizes)


def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Tensor:
    """`value` as a tensor. `dtype` is required of the result; `dtype_hint` is used if the data fits it."""
    return convert(value, dtype, dtype_hint)


def is_tensor(x: Any) -> bool:
    """Whether this is a tensor, a variable or IndexedSlices."""
    return isinstance(x, TensorLike)


def is_symbolic_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of a trace, which has no value."""
    return isinstance(tensor, Value)


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value of a tensor if it is known without running the graph, else None.

    With `partial`, a vector of which only some elements are known has None for the others.
    """
    if not isinstance(tensor, Tensor):
        return None if isinstance(tensor, TensorLike) else tensor
    known = constant_value(tensor)
    if known is None and partial and isinstance(tensor.known, np.ndarray) and tensor.known.ndim == 1:
        return np.array([n if type(n) is int else None for n in tensor.known])
    return None if known is None else known.copy()[()]


@deferrable
def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """A tensor of shape `dims` that holds one scalar everywhere."""
    x = convert(value)
    require(x.dims in ((), None), "fill needs a scalar value, but got shape {}.", x.dims)
    return views.broadcast(x, as_sizes(dims))


@shortcuts.zeros
@deferrable
def zeros(shape: Any, dtype: Any = float32, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    return views.zeros(as_sizes(shape), as_dtype(dtype or float32))


def ones(shape: Any, dtype: Any = float32, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    return fill(shape, convert(1, dtype or float32))


@shortcuts.zeros_like
@deferrable
def zeros_like(input: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Zeros in the shape, and by default the dtype, of `input`."""
    x = convert(input)
    return views.zeros(dims(x), as_dtype(dtype or x.dtype))


def ones_like(input: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Ones in the shape, and by default the dtype, of `input`."""
    x = convert(input)
    return views.broadcast_like(convert(1, dtype or x.dtype), x)


@deferrable
def eye(
    num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """An identity matrix, or a batch of them."""
    rows = as_size(num_rows)
    columns = rows if num_columns is None else as_size(num_columns)
    matrix = ew.cast(positions(rows, 0, 2) == positions(columns), as_dtype(dtype))
    return matrix if batch_shape is None else views.broadcast(matrix, [*as_sizes(batch_shape), rows, columns])


@shortcuts.range_
def range_(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range") -> Tensor:
    """Numbers from `start` in steps of `delta` up to, but without, `limit`. A lone argument is the limit."""
    given = [0, start, delta] if limit is None else [start, limit, delta]
    bounds = [convert(x, None if isinstance(x, TensorLike) else dtype) for x in given]
    for x in bounds:
        of_kind(x, "iuf", "The bounds of a range")
        require(x.dims in ((), None), "The bounds of a range must be scalars, but one has shape {}.", x.dims)
    dtype = as_dtype(dtype or max((x.dtype for x in bounds), key=lambda t: (t.is_floating, t.size)))
    bounds = [ew.cast(x, dtype) for x in bounds]
    first, last, step = map(as_size, bounds) if dtype.is_integer else bounds
    require(step != 0, "The step of a range must not be zero.")
    require(
        first <= last if is_same(step, 1) else (first == last) | ((first < last) == (step > 0)),
        "The step of a range must lead from its start toward its limit.",
    )
    if is_same(step, 1):
        count = last if is_same(first, 0) else last - first
    else:
        count = -((first - last) // step)
        count = as_size(ew.cast(count, int64)) if dtype.is_floating else count
    numbers = views.Iota(dtype)(count)
    numbers = numbers if is_same(step, 1) else numbers * views.stop_gradient(bounds[2])
    return numbers if is_same(first, 0) else numbers + views.stop_gradient(bounds[0])


@deferrable
def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: Any = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new axis."""
    first, last = convert_alike(start, stop)
    if first.dtype.is_integer:
        first, last = first / 1, last / 1
    count, span = as_size(num), last - first
    steps = larger(count - 1, 1)
    axis = as_axis(axis, rank(span) + 1)
    first, last, span = (with_axis(views.broadcast(x, dims(span)), axis) for x in (first, last, span))
    k = positions(count, axis, rank(span))
    return ew.where(k == steps, last, first + span / as_scalar(steps, span.dtype) * ew.cast(k, span.dtype))


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """The coordinates of each point of a grid. With "xy" indexing the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    lines = [views.reshape(convert(x), [-1]) for x in args]
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [dims(lines[axis])[0] for axis in axes]
    return [
        views.broadcast(views.reshape(x, replaced([1] * len(lines), axis, shape[axis])), shape)
        for x, axis in zip(lines, axes)
    ]


@shortcuts.one_hot
@deferrable
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """`on_value` at each index along a new axis of size `depth`, and `off_value` elsewhere."""
    x = as_indices(indices)
    given = [value for value in (on_value, off_value) if value is not None]
    dtype = as_dtype(dtype or (convert_alike(*given)[0].dtype if given else float32))
    on, off = (convert(default if v is None else v, dtype) for v, default in ((on_value, 1), (off_value, 0)))
    require(not on.dims and not off.dims, "The on_value and off_value of one_hot must be scalars.")
    axis = as_axis(-1 if axis is None else axis, rank(x) + 1)
    x = x if x.dtype is int32 else ew.cast(x, int64)
    return ew.where(with_axis(x, axis) == positions(as_size(depth), axis, rank(x) + 1, x.dtype), on, off)


@deferrable
def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None) -> Tensor:
    """For each length, a row that is true at that many leading positions."""
    x = convert(lengths)
    if convert(x if maxlen is None else maxlen).dtype.is_floating:  # Then a length of 1.5 covers two positions.
        x, maxlen = _rounded_up(x), None if maxlen is None else _rounded_up(convert(maxlen))
    x = ew.cast(x, int64)
    width = larger(as_size(reduce("max", x)), 0) if maxlen is None else as_size(maxlen)
    return ew.cast(positions(width) < with_axis(x, rank(x)), as_dtype(dtype))


def _rounded_up(x: Tensor) -> Tensor:
    return ew.cast(-ew.floor(-x) if x.dtype.is_floating else x, int64)
