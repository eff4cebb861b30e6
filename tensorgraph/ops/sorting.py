"""Order: sorting, the largest elements, searching, and distinct values."""

import math
from typing import Any, NamedTuple

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import as_dtype, float32, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import as_axis, as_indices, as_size, larger, of_kind, positions, smaller, with_axis
from tensorgraph.ops.gathering import take, true_positions
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.indexing import Gather, Scatter
from tensorgraph.primitives.loop import loop, repeat
from tensorgraph.primitives.reductions import ArgSort, reduce, scan


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def _order(values: Any, axis: Any, direction: str) -> tuple[Tensor, Tensor, int]:
    """The values with the axis moved to the end, the positions that sort them there, and the axis."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"The direction must be 'ASCENDING' or 'DESCENDING', not {direction!r}.")
    x = convert(values)
    axis = as_axis(axis, rank(x))
    x = views.move_axis(x, axis, -1)
    return x, ArgSort(direction == "DESCENDING")(x), axis


@deferrable
def sort(values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """The values in order along an axis. NaN counts as the largest."""
    x, order, axis = _order(values, axis, direction)
    return views.move_axis(take(x, order, rank(x) - 1), -1, axis)


@deferrable
def argsort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that sort the values along an axis. Ties always keep their order."""
    _, order, axis = _order(values, axis, direction)
    return views.move_axis(order, -1, axis)


def top_k(input: Any, k: Any = 1, sorted: bool = True, index_type: Any = int32, name: str | None = None) -> TopKV2:
    """The `k` largest values of the last axis, largest first, and their positions."""
    x = of_kind(input, "iuf", "The operand of top_k")
    order = _leaders(x, k)
    return TopKV2(_take_last(x, order), ew.cast(order, as_dtype(index_type)))


@deferrable
def _take_last(x: Tensor, order: Tensor) -> Tensor:
    return take(x, order, rank(x) - 1)


@shortcuts.leaders
@deferrable
def _leaders(x: Tensor, k: Any) -> Tensor:
    count = as_size(k)
    require(rank(x) > 0, "top_k cannot take a scalar.")
    last, size = rank(x) - 1, dims(x)[-1]
    require((count >= 0) & (count <= size), "top_k cannot take {} of {} values.", count, size)
    if x.dtype is float32 and type(count) is type(size) is int and count <= 64 and 512 <= size < 2**31:
        return _select(x, count)
    return slicing.slice_axis(ArgSort(descending=True)(x), last, 0, count)


def _select(x: Tensor, count: int) -> Tensor:
    """The first positions of a descending ArgSort, by one pass for each, which beats sorting for a few."""
    *rows, size = dims(x)
    # Integers that order as the floats do, with their position below that to break ties.
    magnitude = ew.where(x != x, int32.max, ew.Bitcast(int32)(x) & int32.max)
    keys = ew.cast(ew.where(x < 0, -magnitude, magnitude), int64) * 2**32 - positions(size)

    def next_largest(turn: Tensor, previous: Tensor, found: Tensor) -> list[Tensor]:
        largest = reduce("max", ew.where(keys < previous, keys, int64.min), [len(rows)], keep=True)
        return [largest, ew.where(positions(count) == turn, largest, found)]

    start = [views.broadcast(convert(int64.max, int64), [*rows, n]) for n in (1, count)]
    return views.reshape(-repeat(count, start, next_largest)[1] & int32.max, [*rows, count])


@deferrable
def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """Whether fewer than `k` classes of each row score higher than its target. False if any is not finite."""
    scores, targets = of_kind(predictions, "f", "Predictions"), as_indices(targets, "Targets")
    require(rank(scores) == 2, "Predictions must be a matrix, but have shape {}.", scores.dims)
    rows, classes = dims(scores)
    is_target = with_axis(ew.cast(views.EnsureShape()(targets, rows), int64), 1) == positions(classes)
    own = reduce("add", ew.where(is_target, scores, 0), [1], keep=True)
    better = reduce("add", ew.cast(scores > own, int64), [1])
    return (better < as_size(k)) & reduce("max", is_target, [1]) & reduce("min", abs(scores) < math.inf, [1])


@deferrable
def searchsorted(
    sorted_sequence: Any, values: Any, side: str = "left", out_type: Any = int32, name: str | None = None
) -> Tensor:
    """Where each value would be inserted in the sorted last axis: before its equals, or after them."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}.")
    sequence, x = convert_alike(sorted_sequence, values)
    require(rank(sequence) > 0 and rank(x) > 0, "searchsorted cannot take scalars.")
    last = rank(sequence) - 1

    def halve(_: Tensor, low: Tensor, width: Tensor) -> list[Tensor]:
        half = width // 2
        probe = take(sequence, low + (half - 1), last)
        beyond = probe < x if side == "left" else ~(x < probe)
        return [width - half > 1, ew.where(beyond, low + half, low), width - half]

    width = convert(dims(sequence)[last] + 1, int64)  # Each answer is in [low, low + width).
    _, low, _ = loop(width > 1, [views.zeros(dims(x), int64), width], halve)
    return ew.cast(views.reshape_like(low, x), as_dtype(out_type))


def _neighbours(x: Tensor) -> tuple[Tensor, Tensor]:
    """All but the last element of a vector, and all but the first."""
    count = larger(dims(x)[0] - 1, 0)
    return slicing.slice_axis(x, 0, 0, count), slicing.slice_axis(x, 0, 1, count)


def is_non_decreasing(x: Any, name: str | None = None) -> Tensor:
    """Whether no element, in row-major order, is smaller than the one before it."""
    return reduce("min", ew.less_equal(*_neighbours(views.reshape(convert(x), [-1]))))


def is_strictly_increasing(x: Any, name: str | None = None) -> Tensor:
    """Whether each element, in row-major order, is larger than the one before it."""
    return reduce("min", ew.less(*_neighbours(views.reshape(convert(x), [-1]))))


def _sortable(x: Tensor) -> Tensor:
    """Numbers that are equal where the elements of a vector are."""
    if x.dtype.kind != "s":
        return ew.cast(x, int32) if x.dtype.is_bool else x
    from tensorgraph.primitives.strings import NumberStrings  # Here, since every model imports this file.

    return NumberStrings()(x)


def unique(x: Any, out_idx: Any = int32, name: str | None = None) -> Unique:
    """The distinct values of a vector in the order they first appear, and which of them each element is."""
    x = views.EnsureShape()(convert(x), -1)
    keys, size = _sortable(x), dims(x)[0]
    order = views.reshape(ArgSort()(keys), [size])
    before, after = _neighbours(Gather(0)(keys, order))
    starts = slicing.Pad()(before != after, convert(True), smaller(size, 1), 0)
    # The sort is stable, so each run of equal values starts with the one that came first.
    leaders = Gather(0)(Gather(0)(order, true_positions(starts)), scan("add", ew.cast(starts, int64), 0) - 1)
    first = Scatter(0, "set")(order, order, leaders)
    is_first = first == positions(size, dtype=int32)
    numbers = scan("add", ew.cast(is_first, as_dtype(out_idx)), 0) - 1
    return Unique(Gather(0)(x, true_positions(is_first)), Gather(0)(numbers, first))


def unique_with_counts(x: Any, out_idx: Any = int32, name: str | None = None) -> UniqueWithCounts:
    """`unique`, and how often each value occurs."""
    y, idx = unique(x, out_idx)
    ones = views.broadcast_like(convert(1, idx.dtype), idx)
    return UniqueWithCounts(y, idx, Scatter(0, "add")(views.zeros(dims(y), idx.dtype), idx, ones))


def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    """The permutation that undoes `x`."""
    x = views.EnsureShape()(as_indices(x, "A permutation"), -1)
    [size] = dims(x)
    inverse = Scatter(0, "set")(views.broadcast(convert(-1, x.dtype), [size]), x, positions(size, dtype=x.dtype))
    require(as_size(reduce("min", inverse)) >= 0, "A permutation must not have an index twice.")
    return inverse
