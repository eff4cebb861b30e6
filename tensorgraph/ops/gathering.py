"""Reading elements at positions that are data: indices, masks and conditions."""

from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import bool_, int64
from tensorgraph.graph.errors import NotYetKnown
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import (
    as_axis,
    as_indices,
    as_size,
    as_sizes,
    positions,
    product,
    require_sizes,
    with_any_rank,
)
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.indexing import Gather, Scatter, check_indices
from tensorgraph.primitives.reductions import reduce, scan


def merged(x: Tensor, start: int, stop: int) -> Tensor:
    """`x` with a run of axes made one."""
    if stop - start == 1:
        return x
    shape = dims(x)
    return views.reshape(x, (*shape[:start], product(shape[start:stop]), *shape[stop:]))


@shortcuts.gather
@deferrable
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """The slices of `params` at `indices` along an axis. The first `batch_dims` axes of both are paired."""
    x, indices, batch = convert(params), as_indices(indices), static(batch_dims)
    if batch < 0:
        batch += rank(indices)
    if x.dims is None and not batch and static(axis) in (None, 0):
        return Gather(0)(x, indices)
    axis = as_axis(batch if axis is None else axis, rank(x))
    if not batch:
        return Gather(axis)(x, indices)
    problem = "batch_dims is {}, but must be at most the axis, {}, and the rank of the indices, {}."
    require(0 <= batch <= min(axis, rank(indices)), problem, batch_dims, axis, rank(indices))
    result = take(views.move_axis(x, axis, batch), check_indices(indices, dims(x)[axis]), batch)
    for _ in range(batch, axis):  # The axes between the batch and `axis` go back in front of the indices.
        result = views.move_axis(result, rank(indices) + axis - batch - 1, batch)
    return result


def take(x: Tensor, indices: Tensor, batch: int) -> Tensor:
    """Gathers along the axis that follows `batch` paired axes, at indices that are known to be in range."""
    if not batch:
        return Gather(0)(x, indices)
    shape, own = dims(x), dims(indices)
    require_sizes(shape[:batch], own[:batch], "The shapes {} and {} differ in their batch axes.", shape, own)
    rows = views.reshape(positions(product(shape[:batch])), (*shape[:batch], *[1] * (len(own) - batch)))
    return Gather(0)(merged(x, 0, batch + 1), rows * shape[batch] + ew.cast(indices, int64))


def flat_indices(indices: Tensor, sizes: Sequence[Any]) -> Tensor:
    """Checks the coordinates in the last axis of `indices`, and gives their places in a flattened block."""
    shape = dims(indices)
    flat = None
    for k, size in enumerate(sizes):
        column = views.reshape(slicing.slice_axis(indices, len(shape) - 1, k, 1), shape[:-1])
        column = ew.cast(check_indices(column, size), int64)
        flat = column if flat is None else flat * size + column
    return views.zeros(shape[:-1], int64) if flat is None else flat


def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: str | None = None, bad_indices_policy: str = ""
) -> Tensor:
    """The elements or slices of `params` at the coordinates in the last axis of `indices`."""
    refuse_ignoring(bad_indices_policy)
    batch = static(batch_dims)

    def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
        problem = ("Indices of shape {} do not fit a tensor of shape {}.", indices.dims, x.dims)
        require(0 <= batch < rank(indices), *problem)
        depth = indices.dims[-1]
        if type(depth) is not int:
            raise NotYetKnown("gather_nd needs to know the last size of its indices.")
        require(batch + depth <= rank(x), *problem)
        flat = flat_indices(indices, dims(x)[batch : batch + depth])
        return take(merged(x, batch, batch + depth), flat, batch)

    return with_any_rank(gather_nd, convert(params), as_indices(indices))


def refuse_ignoring(bad_indices_policy: str) -> None:
    if bad_indices_policy not in ("", "DEFAULT", "ERROR"):
        raise NotImplementedError(
            f"A bad index is always an error, so bad_indices_policy cannot be {bad_indices_policy!r}."
        )


def true_positions(mask: Tensor) -> Tensor:
    """Where a bool vector is true."""
    ones = ew.cast(mask, int64)
    count = as_size(reduce("add", ones))
    slots = ew.where(mask, scan("add", ones, 0) - 1, convert(count, int64))  # The last takes all the others.
    found = Scatter(0, "set")(views.zeros([count + 1], int64), slots, positions(dims(mask)[0]))
    return slicing.slice_axis(found, 0, 0, count)


@deferrable
def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: str | None = "boolean_mask") -> Tensor:
    """The slices where `mask` is true. Its axes match those of the tensor from `axis` on, and become one."""
    x, mask = convert(tensor), ew.cast(convert(mask), bool_)
    require(rank(mask) > 0, "A mask must not be a scalar.")
    start = as_axis(0 if axis is None else axis, rank(x))
    stop = start + rank(mask)
    problem = ("A mask of shape {} does not fit shape {} at axis {}.", dims(mask), dims(x), start)
    require_sizes(dims(x)[start:stop], dims(mask), *problem)
    return Gather(start)(merged(x, start, stop), true_positions(merged(mask, 0, rank(mask))))


@shortcuts.where
def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`x` where the condition holds and `y` elsewhere. Without them, the coordinates where it holds."""
    if x is None and y is None:
        return _coordinates(convert(condition))
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither.")
    return _WHERE(convert(condition, bool_), *convert_alike(x, y))


_WHERE = ew.Where()


@deferrable
def _coordinates(condition: Tensor) -> Tensor:
    flat = true_positions(views.reshape(ew.cast(condition, bool_), [-1]))
    if rank(condition) == 0:
        return views.zeros([*dims(flat), 0], int64)
    return slicing.stack(_unravel(flat, dims(condition)), 1)


def _unravel(flat: Tensor, sizes: Sequence[Any]) -> list[Tensor]:
    coordinates = []
    for size in reversed(sizes[1:]):
        coordinates.append(flat % size)
        flat = flat // size
    return [flat, *reversed(coordinates)]


@deferrable
def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates of flat indices in a tensor of shape `dims`: one row for each axis."""
    indices, sizes = as_indices(indices), as_sizes(dims)
    flat = check_indices(ew.cast(indices, int64), product(sizes))
    return ew.cast(slicing.stack(_unravel(flat, sizes)), indices.dtype)
