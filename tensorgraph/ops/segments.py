"""Combining the rows of a tensor that share an id, and counting values."""

import math
from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import (
    as_indices,
    as_scalar,
    as_size,
    larger,
    of_kind,
    positions,
    smaller,
)
from tensorgraph.ops.elementwise import truncatediv
from tensorgraph.ops.scattering import scatter_nd
from tensorgraph.ops.sorting import is_non_decreasing
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.indexing import Scatter
from tensorgraph.primitives.reductions import reduce


def _combine(op: str, x: Tensor, ids: Tensor, count: Any) -> Tensor:
    """Combines by a Scatter's op, or by "mean" or "sqrt_n"."""
    if op in ("mean", "sqrt_n"):
        total, sizes = (
            _combine("add", x, ids, count),
            ew.cast(ew.maximum(_sizes(x, ids, count), convert(1)), x.dtype),
        )
        if op == "sqrt_n":
            return total / ew.sqrt(sizes)
        return truncatediv(total, sizes) if x.dtype.is_integer else total / sizes
    start = int(op == "mul") if op in ("add", "mul") else x.dtype.min if op == "max" else x.dtype.max
    return Scatter(0, op)(views.broadcast(convert(start, x.dtype), [count, *dims(x)[rank(ids) :]]), ids, x)


def _sizes(x: Tensor, ids: Tensor, count: Any) -> Tensor:
    """How many rows each segment has, in a shape that broadcasts against their total."""
    sizes = _combine("add", views.broadcast_like(convert(1), ids), ids, count)
    return views.reshape(sizes, [count, *[1] * (rank(x) - rank(ids))])


def _needed(ids: Tensor) -> Any:
    """One more than the largest id."""
    return larger(as_size(reduce("max", ids)), -1) + 1


def _unsorted(title: str, op: str, doc: str) -> Callable[..., Tensor]:
    def segment(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
        x, ids, count = convert(data), ew.cast(as_indices(segment_ids), int64), as_size(num_segments)
        top = as_size(reduce("max", ids))
        require(top < count, "Segment id {} is out of range: it must be in [0, {}).", top, count)
        ids = ew.where(ids < 0, convert(count, int64), ids)  # One more segment takes the rows to drop.
        return views.slice_axis(_combine(op, x, ids, count + 1), 0, 0, count)

    segment.__name__ = segment.__qualname__ = f"unsorted_segment_{title}"
    segment.__doc__ = f"{doc} of the rows that have each id. Rows with a negative id are dropped."
    return deferrable(segment)


def _sorted(title: str, op: str, doc: str) -> Callable[..., Tensor]:
    def segment(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
        x, ids = convert(data), as_indices(segment_ids)
        require(rank(ids) == 1, "Segment ids must be a vector, but have shape {}.", ids.dims)
        require(is_non_decreasing(ids), "Segment ids must be sorted; use the unsorted_segment ops.")
        count = _needed(ids)
        result = _combine(op, x, ids, count)
        return ew.where(_sizes(x, ids, count) > 0, result, 0) if op in ("max", "min") else result

    segment.__name__ = segment.__qualname__ = f"segment_{title}"
    segment.__doc__ = f"{doc} of the rows that have each id. The ids must be sorted."
    return deferrable(segment)


segment_sum = _sorted("sum", "add", "The sum")
segment_prod = _sorted("prod", "mul", "The product")
segment_max = _sorted("max", "max", "The maximum")
segment_min = _sorted("min", "min", "The minimum")
segment_mean = _sorted("mean", "mean", "The mean")
unsorted_segment_sum = _unsorted("sum", "add", "The sum")
unsorted_segment_prod = _unsorted("prod", "mul", "The product")
unsorted_segment_max = _unsorted("max", "max", "The maximum")
unsorted_segment_min = _unsorted("min", "min", "The minimum")
unsorted_segment_mean = _unsorted("mean", "mean", "The mean")
unsorted_segment_sqrt_n = _unsorted("sqrt_n", "sqrt_n", "The sum, divided by the root of the number,")


@deferrable
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = int32,
    name: str | None = None,
    axis: Any = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each integer occurs, or the sum of its weights. With `axis=-1`, in each row of a matrix."""
    if weights is not None and binary_output:
        raise ValueError("bincount takes either weights or binary_output.")
    if static(axis) not in (None, 0, -1):
        raise ValueError(f"The axis of bincount must be None, 0 or -1, not {axis}.")
    ids = ew.cast(as_indices(arr, "The values to count"), int64)
    values = views.broadcast_like(convert(1, dtype), ids) if weights is None else convert(weights)
    require(as_size(reduce("min", ids)) >= 0, "bincount cannot count negative values.")
    count = _needed(ids) if minlength is None else larger(_needed(ids), as_size(minlength))
    if maxlength is not None:
        most = as_size(maxlength)
        count = most if static(minlength) == static(maxlength) else smaller(count, most)
    bins = ew.minimum(ids, convert(count, int64))  # One more bin takes what is too large.
    rows = dims(ids)[:1] if static(axis) == -1 and rank(ids) > 1 else ()
    if rows:
        require(rank(ids) == 2, "bincount along an axis needs a matrix, but got shape {}.", ids.dims)
        bins = bins + positions(rows[0], 0, 2) * (count + 1)
    totals = _combine("add", values, bins, math.prod(rows) * (count + 1))
    totals = views.slice_axis(views.reshape(totals, [*rows, count + 1]), len(rows), 0, count)
    return ew.cast(totals != 0, totals.dtype) if binary_output else totals


@deferrable
def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = int32,
    name: str | None = None,
) -> Tensor:
    """How often each label, a row, meets each prediction, a column."""
    pairs = views.stack([views.reshape(ew.cast(convert(x), int64), [-1]) for x in (labels, predictions)], 1)
    count = _needed(pairs) if num_classes is None else as_size(num_classes)
    values = views.reshape(ew.cast(convert(1 if weights is None else weights), as_dtype(dtype)), [-1])
    return scatter_nd(pairs, views.broadcast(values, dims(pairs)[:1]), [count, count])


@deferrable
def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = int32, name: str | None = None
) -> Tensor:
    """How many values fall in each of equal bins. The outer bins also take what lies beyond them."""
    bins = histogram_fixed_width_bins(values, value_range, nbins)
    return _combine("add", views.broadcast_like(convert(1, dtype), bins), bins, as_size(nbins))


@deferrable
def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = int32, name: str | None = None
) -> Tensor:
    """The bin of each value in `histogram_fixed_width`."""
    x, count = of_kind(values, "iuf", "The values of a histogram"), as_size(nbins)
    limits = views.ensure_shape(convert(value_range, x.dtype), (2,))
    low, high = views.row(limits, 0), views.row(limits, 1)
    require((low < high) & (count > 0), "A histogram needs an increasing range and at least one bin.")
    share = (x - low) / (high - low)
    total = as_scalar(count, share.dtype)
    return ew.cast(ew.minimum(ew.relu(ew.floor(total * share)), total - 1), as_dtype(dtype))
