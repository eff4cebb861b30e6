"""Combining the rows of a tensor that share an id, and counting values."""

import math
from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.ops.arguments import (
    as_indices,
    as_scalar,
    as_size,
    is_same,
    larger,
    named,
    of_kind,
    positions,
    smaller,
)
from tensorgraph.ops.elementwise import maximum, minimum, truncatediv
from tensorgraph.ops.scattering import scatter_nd
from tensorgraph.ops.sorting import is_non_decreasing
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.indexing import Scatter
from tensorgraph.primitives.reductions import reduce


def _combine(op: str, x: Tensor, ids: Tensor, count: Any) -> Tensor:
    """Combines the rows that share an id, by one of Scatter's ops."""
    start = convert(scalar.identity(op, x.dtype), x.dtype)
    return Scatter(0, op)(views.broadcast(start, [count, *dims(x)[rank(ids) :]]), ids, x)


def _sizes(x: Tensor, ids: Tensor, count: Any) -> Tensor:
    """How many rows each segment has, in a shape that broadcasts against their total."""
    sizes = _combine("add", views.broadcast_like(convert(1), ids), ids, count)
    return views.reshape(sizes, [count, *[1] * (rank(x) - rank(ids))])


def _divisors(x: Tensor, ids: Tensor, count: Any) -> Tensor:
    return ew.cast(ew.maximum(_sizes(x, ids, count), convert(1)), x.dtype)


def _needed(ids: Tensor) -> Any:
    """One more than the largest id."""
    return larger(as_size(reduce("max", ids)), -1) + 1


def _unsorted(title: str, op: str, doc: str) -> Callable[..., Tensor]:
    def segment(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
        x, ids, count = convert(data), ew.cast(as_indices(segment_ids), int64), as_size(num_segments)
        top = as_size(reduce("max", ids))
        require(top < count, "Segment id {} is out of range: it must be in [0, {}).", top, count)
        ids = ew.where(ids < 0, convert(count, int64), ids)  # One more segment takes the rows to drop.
        result = _combine(op, x, ids, count + 1)
        if title == "mean":
            result = result / _divisors(x, ids, count + 1)
        elif title == "sqrt_n":
            result = result / ew.sqrt(_divisors(x, ids, count + 1))
        elif op in ("max", "min"):  # An empty segment gets a finite value.
            result = maximum(result, x.dtype.min) if op == "max" else minimum(result, x.dtype.max)
        return slicing.slice_axis(result, 0, 0, count)

    doc = f"{doc} of the rows that have each id. Rows with a negative id are dropped."
    return deferrable(named(segment, f"unsorted_segment_{title}", doc))


def _sorted(title: str, op: str, doc: str) -> Callable[..., Tensor]:
    def segment(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
        x, ids = convert(data), as_indices(segment_ids)
        require(rank(ids) == 1, "Segment ids must be a vector, but have shape {}.", ids.dims)
        require(is_non_decreasing(ids), "Segment ids must be sorted; use the unsorted_segment ops.")
        count = _needed(ids)
        result = _combine(op, x, ids, count)
        if title == "mean":
            return (truncatediv if x.dtype.is_integer else ew.divide)(result, _divisors(x, ids, count))
        return ew.where(_sizes(x, ids, count) > 0, result, 0) if op in ("max", "min") else result

    doc = f"{doc} of the rows that have each id. The ids must be sorted."
    return deferrable(named(segment, f"segment_{title}", doc))


segment_sum = _sorted("sum", "add", "The sum")
segment_prod = _sorted("prod", "mul", "The product")
segment_max = _sorted("max", "max", "The maximum")
segment_min = _sorted("min", "min", "The minimum")
segment_mean = _sorted("mean", "add", "The mean")
unsorted_segment_sum = _unsorted("sum", "add", "The sum")
unsorted_segment_prod = _unsorted("prod", "mul", "The product")
unsorted_segment_max = _unsorted("max", "max", "The maximum")
unsorted_segment_min = _unsorted("min", "min", "The minimum")
unsorted_segment_mean = _unsorted("mean", "add", "The mean")
unsorted_segment_sqrt_n = _unsorted("sqrt_n", "add", "The sum, divided by the root of the number,")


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
    least = 0 if minlength is None else as_size(minlength)
    count = larger(_needed(ids), least)
    if maxlength is not None:
        most = as_size(maxlength)
        require(least <= most, "minlength is {}, which is more than maxlength, {}.", least, most)
        count = most if is_same(least, most) else smaller(count, most)
    bins = ew.minimum(ids, convert(count, int64))  # One more bin takes what is too large.
    rows = dims(ids)[:1] if static(axis) == -1 and rank(ids) > 1 else ()
    if rows:
        require(rank(ids) == 2, "bincount along an axis needs a matrix, but got shape {}.", ids.dims)
        bins = bins + positions(rows[0], 0, 2) * (count + 1)
    totals = _combine("add", values, bins, math.prod(rows) * (count + 1))
    totals = slicing.slice_axis(views.reshape(totals, [*rows, count + 1]), len(rows), 0, count)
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
    pairs = slicing.stack([views.reshape(ew.cast(convert(x), int64), [-1]) for x in (labels, predictions)], 1)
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
    low, high = slicing.row(limits, 0), slicing.row(limits, 1)
    require((low < high) & (count > 0), "A histogram needs an increasing range and at least one bin.")
    share = (x - low) / (high - low)
    total = as_scalar(count, share.dtype)
    return ew.cast(ew.minimum(ew.relu(ew.floor(total * share)), total - 1), as_dtype(dtype))
