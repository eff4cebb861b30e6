"""Joining, splitting, repeating, padding and reordering tensors."""

import itertools
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike, first_tensor
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.loops.arrays import replaced
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import (
    as_axes,
    as_axis,
    as_indices,
    as_size,
    as_sizes,
    is_same,
    keeping_shape,
    larger,
    pick,
    positions,
    product,
    with_axis,
)
from tensorgraph.ops.gathering import take
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.indexing import Gather, Scatter, check_indices
from tensorgraph.primitives.reductions import reduce, scan


def _parts(values: Any, op: str) -> list[Tensor]:
    values = list(values)
    require(bool(values), "{} needs at least one tensor.", op)
    return convert_alike(*values)


@shortcuts.concat
@deferrable
def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Joins tensors along an axis that they have."""
    parts = _parts(values if isinstance(values, list | tuple) else [values], "concat")
    if len(parts) == 1:
        return views.identity(parts[0])
    ranked = next((x for x in parts if x.dims is not None), parts[0])
    require(ranked.dims != (), "Cannot concatenate scalars; use tf.stack.")
    return slicing.Concat(as_axis(axis, rank(ranked)))(*parts)


@shortcuts.stack
@deferrable
def stack(values: Any, axis: Any = 0, name: str | None = "stack") -> Tensor:
    """Joins tensors of one shape along a new axis."""
    if not isinstance(values, list | tuple) or not values:
        whole = convert(values)
        return views.move_axis(whole, 0, as_axis(axis, rank(whole)))
    parts = convert_alike(*values) if first_tensor(values) is not None else []
    if not parts:
        return stack(convert(values), axis)
    return slicing.stack(parts, as_axis(axis, rank(parts[0]) + 1))


@deferrable
def unstack(value: Any, num: int | None = None, axis: Any = 0, name: str | None = "unstack") -> list[Tensor]:
    """The slices of a tensor along an axis. `num` is their number, if the shape does not tell."""
    x = convert(value)
    if num is None and x.dims is None:
        raise ValueError("unstack needs `num`, because the shape of its operand is unknown.")
    shape = dims(x)
    axis = as_axis(axis, len(shape))
    count = shape[axis] if num is None else static(num)
    if type(count) is not int:
        raise ValueError(f"unstack needs `num`, because axis {axis} of shape {x.shape} has no known size.")
    require(shape[axis] == count, "Cannot unstack axis {} of shape {} into {} tensors.", axis, shape, count)
    return [views.reshape(slicing.slice_axis(x, axis, k, 1), replaced(shape, axis)) for k in range(count)]


@shortcuts.split
@deferrable
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Tensor]:
    """Cuts a tensor into a number of equal parts, or into parts of given sizes, of which one may be -1."""
    x, splits = convert(value), num_or_size_splits
    axis = as_axis(axis, rank(x))
    total = dims(x)[axis]
    if not isinstance(splits, list | tuple) and convert(splits).dims == ():
        count = as_size(static(splits))
        require(count > 0 and total % count == 0, "Cannot split size {} into {} equal parts.", total, count)
        sizes = [total // count] * count
    else:
        if isinstance(splits, Tensor) and num is None and not splits.shape.is_fully_defined():
            raise ValueError("split needs `num`, because the number of sizes is not known while tracing.")
        given = as_sizes(splits, num, "The list of sizes")
        sizes = [pick(n == -1, total - sum(given) - 1, n) for n in given]
        require(sum(sizes) == total, "Cannot split size {} into parts of sizes {}.", total, given)
    starts = itertools.accumulate(sizes, initial=0)
    return [slicing.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes)]


@deferrable
def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """The whole tensor, repeated along each axis."""
    x = convert(input)
    pairs = list(zip(as_sizes(multiples, rank(x), "multiples"), dims(x)))
    spread = views.reshape(x, [n for _, size in pairs for n in (1, size)])
    repeated = views.broadcast(spread, [n for pair in pairs for n in pair])
    return views.reshape(repeated, list(map(product, pairs)))


@deferrable
def repeat(input: Any, repeats: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Each slice along an axis, repeated a number of times that may be its own. No axis flattens first."""
    x, counts = convert(input), ew.cast(as_indices(repeats, "repeats"), int64)
    x = views.reshape(x, [-1]) if axis is None or rank(x) == 0 else x
    shape = dims(x)
    axis = as_axis(0 if axis is None else axis, len(shape))
    require(rank(counts) <= 1, "repeats must be a scalar or a vector, but has shape {}.", counts.dims)
    if counts.dims in ((), (1,)):
        times = as_size(views.reshape(counts, []))
        repeated = views.broadcast(with_axis(x, axis + 1), replaced(shape, axis, shape[axis], times))
        return views.reshape(repeated, replaced(shape, axis, product([shape[axis], times])))
    counts = views.broadcast(counts, [shape[axis]])
    require(as_size(reduce("min", counts)) >= 0, "repeats must not be negative.")
    total = 0 if is_same(shape[axis], 0) else as_size(reduce("add", counts))
    # Mark where each run ends. The marks before a position count the slices that are done by then.
    ones = views.broadcast(convert(1, int64), [shape[axis]])
    marks = Scatter(0, "add")(views.zeros([total + 1], int64), scan("add", counts, 0), ones)
    return Gather(axis)(x, scan("add", slicing.slice_axis(marks, 0, 0, total), 0))


@deferrable
def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    """Adds `paddings[axis] = [before, after]` elements: a constant, or a "REFLECT" or "SYMMETRIC" mirror."""
    x, mode = convert(tensor), mode.upper()
    if mode not in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        raise ValueError(f"The mode of pad must be CONSTANT, REFLECT or SYMMETRIC, not {mode!r}.")
    pairs = _pairs(paddings, rank(x))
    if mode == "CONSTANT":
        fill = b"" if x.dtype.kind == "s" and is_same(constant_values, 0) else constant_values
        return slicing.Pad()(x, convert(fill, x.dtype), *(pair[side] for side in (0, 1) for pair in pairs))
    skip = int(mode == "REFLECT")  # The edge itself is not mirrored.
    for axis, (size, (before, after)) in enumerate(zip(dims(x), pairs)):
        if not (is_same(before, 0) and is_same(after, 0)):
            problem = "{} padding of {} is too much for axis {} of size {}."
            require(larger(before, after) <= size - skip, problem, mode, (before, after), axis, size)
            left = slicing.slice_axis(x, axis, before - 1 + skip, before, -1)
            x = slicing.Concat(axis)(left, x, slicing.slice_axis(x, axis, size - 1 - skip, after, -1))
    return x


def _pairs(paddings: Any, count: int) -> list[list[Any]]:
    if isinstance(paddings, TensorLike):
        table = views.ensure_shape(convert(paddings), (count, 2))
        paddings = [slicing.row(table, k) for k in range(count)]
    if len(paddings) != count:
        raise OperandError(f"paddings must have one pair for each of {count} axes, but has {len(paddings)}.")
    return [as_sizes(pair, 2, "Each row of paddings") for pair in paddings]


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """The tensor, backwards along the given axes."""
    return keeping_shape(_reverse, convert(tensor), axis)


@deferrable
def _reverse(x: Tensor, axis: Any) -> Tensor:
    shape, axes = dims(x), as_axes(axis, rank(x))
    starts = [size - 1 if k in axes else 0 for k, size in enumerate(shape)]
    return slicing.Slice()(x, *starts, *shape, *[-1 if k in axes else 1 for k in range(len(shape))])


@deferrable
def reverse_sequence(
    input: Any, seq_lengths: Any, seq_axis: Any = None, batch_axis: Any = None, name: str | None = None
) -> Tensor:
    """Reverses the first `seq_lengths[i]` steps of each sequence `i` of a batch."""
    x = convert(input)
    axes = as_axes([0 if batch_axis is None else batch_axis, seq_axis], rank(x))
    order = [*axes, *(k for k in range(rank(x)) if k not in axes)]
    x = views.permute(x, order)
    count, steps = dims(x)[:2]
    lengths = ew.cast(views.EnsureShape()(as_indices(seq_lengths, "seq_lengths"), count), int64)
    lengths, k = with_axis(check_indices(lengths, steps + 1, "Sequence length"), 1), positions(steps)
    result = take(x, ew.where(k < lengths, lengths - 1 - k, k), 1)
    return views.permute(result, [order.index(k) for k in range(len(order))])


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Moves the elements along each axis by its shift. Those that fall off the end come back at the start."""
    return keeping_shape(_roll, convert(input), shift, axis)


@deferrable
def _roll(x: Tensor, shift: Any, axis: Any) -> Tensor:
    shape, axes = dims(x), [as_axis(k, rank(x)) for k in as_sizes(static(axis))]
    for k, distance in zip(axes, as_sizes(shift, len(axes), "shift")):
        moved = distance % larger(shape[k], 1)
        kept = shape[k] - moved
        x = slicing.Concat(k)(slicing.slice_axis(x, k, kept, moved), slicing.slice_axis(x, k, 0, kept))
        x = x if type(kept) is int else views.reshape(x, shape)
    return x
