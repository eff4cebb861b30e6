"""Sparse and ragged tensors, which in a graph are plain tensors of values and of positions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorgraph.math as maths
from tensorgraph import linalg
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, float32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import gathering, scattering, sorting
from tensorgraph.ops.arguments import as_size, as_vector, larger, pick, positions
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.indexing import Gather, Scatter
from tensorgraph.primitives.reductions import ArgSort, reduce, scan
from tensorgraph.savedmodel.forms.gradients import pulled_back
from tensorgraph.savedmodel.importing import loads, size_of, sizes_of

rows_of = Gather(0)


def _counts(ids: Tensor, count: Any) -> Tensor:
    return Scatter(0, "add")(views.zeros([count], int64), ids, views.broadcast_like(convert(1, int64), ids))


def _splits(lengths: Tensor) -> Tensor:
    return slicing.Pad()(scan("add", lengths, 0), convert(0, lengths.dtype), 1, 0)


def _lengths(splits: Tensor) -> Tensor:
    return splits[1:] - splits[:-1]


def _most(x: Tensor, least: int = 0) -> Any:
    return larger(as_size(reduce("max", x)), least)


def _rows_and_columns(splits: Tensor) -> list[Tensor]:
    """Where each value of a ragged matrix is."""
    splits, count = ew.cast(splits, int64), as_size(splits[-1])
    rows = slicing.slice_axis(scan("add", _counts(splits[1:], count + 1), 0), 0, 0, count)
    return [rows, positions(count) - rows_of(splits, rows)]


def _coordinates(nested_splits: Sequence[Tensor]) -> tuple[list[Tensor], list[Any]]:
    """Those of each value of a ragged tensor, and the smallest shape that holds them."""
    found: list[Tensor] = []
    for splits in nested_splits:
        rows, columns = _rows_and_columns(splits)
        found = [*([rows_of(x, rows) for x in found] or [rows]), columns]
    return found, [dims(nested_splits[0])[0] - 1, *(_most(_lengths(splits)) for splits in nested_splits)]


@loads("RaggedTensorToSparse")
def ragged_to_sparse(*args: Tensor) -> list[Tensor]:
    *nested_splits, values = args
    for k in range(1, rank(values)):
        nested_splits.append(positions(math.prod(dims(values)[:k]) + 1) * dims(values)[k])
    coordinates, sizes = _coordinates(nested_splits)
    return [slicing.stack(coordinates, 1), views.reshape(values, [-1]), as_vector(sizes, int64)]


@loads("RaggedTensorToTensor")
def ragged_to_dense(
    shape: Tensor, values: Tensor, fill: Tensor, *parts: Tensor, row_partition_types: Sequence[str]
) -> Tensor:
    nested_splits, count = list[Tensor](), 0
    for kind, part in zip(row_partition_types, parts, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = size_of(part)
        else:
            nested_splits.append(part if kind == "ROW_SPLITS" else _splits(_counts(part, count)))
            count = as_size(nested_splits[-1][-1])
    coordinates, sizes = _coordinates(nested_splits)
    wanted = sizes_of(shape) if rank(shape) else []
    sizes = [pick(n < 0, size, n) for size, n in zip(sizes, wanted)] or sizes
    flat, inside, inner = convert(0, int64), convert(True), dims(values)[1:]
    for x, size in zip(coordinates, sizes):
        flat, inside = flat * size + x, inside & (x < size)
    total = math.prod(sizes)  # One more row takes the values that are cut off.
    dense = Scatter(0, "set")(views.broadcast(fill, [total + 1, *inner]), pick(inside, flat, total), values)
    dense = views.reshape(slicing.slice_axis(dense, 0, 0, total), [*sizes, *inner])
    return views.EnsureShape()(dense, *wanted) if inner and wanted else dense


@loads("RaggedRange")
def ragged_range(starts: Tensor, limits: Tensor, steps: Tensor, *, Tsplits: DType = int64) -> list[Tensor]:
    require(reduce("min", steps != 0), "The step of a range must not be zero.")
    lengths = views.reshape(ew.relu(ew.cast(-((starts - limits) // steps), int64)), [-1])
    rows, columns = _rows_and_columns(splits := _splits(lengths))
    first, step = (rows_of(views.broadcast_like(x, lengths), rows) for x in (starts, steps))
    return [ew.cast(splits, Tsplits), first + step * ew.cast(columns, starts.dtype)]


@loads("RaggedGather")
def ragged_gather(*args: Tensor) -> list[Tensor]:
    *nested_splits, values, indices = args
    sizes, dtype, taken = dims(indices), nested_splits[0].dtype, views.reshape(indices, [-1])
    found = [ew.cast(positions(math.prod(sizes[:k]) + 1) * sizes[k], dtype) for k in range(1, len(sizes))]
    for splits in nested_splits:
        found.append(_splits(rows_of(_lengths(splits), taken)))
        rows, columns = _rows_and_columns(found[-1])
        taken = ew.cast(rows_of(rows_of(splits, taken), rows), int64) + columns
    return [*found, rows_of(values, taken)]


@loads("SparseToDense")
def sparse_to_dense(indices: Tensor, shape: Tensor, values: Tensor, fill: Tensor) -> Tensor:
    sizes = sizes_of(shape)
    indices = views.reshape(indices, [dims(indices)[0] if rank(indices) else 1, len(sizes)])
    values = views.broadcast(values, dims(indices)[:1])
    return scattering.tensor_scatter_nd_update(views.broadcast(fill, sizes), indices, values)


def _flat(indices: Tensor, sizes: Sequence[Any]) -> Tensor:
    return sum((indices[:, k] * math.prod(sizes[k + 1 :]) for k in range(len(sizes))), convert(0, int64))


@loads("SparseReshape")
def sparse_reshape(indices: Tensor, shape: Tensor, new_shape: Tensor) -> list[Tensor]:
    old, wanted = sizes_of(shape), sizes_of(new_shape)
    rest = math.prod(old) // larger(abs(math.prod(wanted)), 1)
    sizes, flat = [pick(n == -1, rest, n) for n in wanted], _flat(indices, old)
    require(math.prod(sizes) == math.prod(old), "Cannot reshape a sparse tensor from {} to {}.", old, wanted)
    columns = [flat // larger(math.prod(sizes[k + 1 :]), 1) % larger(n, 1) for k, n in enumerate(sizes)]
    return [slicing.stack(columns, 1), as_vector(sizes, int64)]


@loads("SparseReorder")
def reorder(indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    order = ArgSort()(_flat(indices, sizes_of(shape)))
    return [rows_of(indices, order), rows_of(values, order)]


@loads("SparseSlice")
def sparse_slice(indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor) -> list[Tensor]:
    size = ew.relu(ew.minimum(size, shape - start))
    kept = gathering.true_positions(reduce("min", (indices >= start) & (indices < start + size), [1]))
    return [rows_of(indices, kept) - start, rows_of(values, kept), size]


@loads("SparseFillEmptyRows")
def fill_empty_rows(indices: Tensor, values: Tensor, shape: Tensor, fill: Tensor) -> list[Tensor]:
    is_empty = _counts(indices[:, 0], as_size(shape[0])) == 0
    added = gathering.where(is_empty)
    padded = slicing.Pad()(added, convert(0, int64), 0, 0, 0, dims(indices)[1] - 1)
    all_indices = slicing.Concat(0)(indices, padded)
    all_values = slicing.Concat(0)(values, views.broadcast(fill, dims(added)[:1]))
    order = ArgSort()(all_indices[:, 0])
    moved_to = slicing.slice_axis(ew.cast(sorting.invert_permutation(order), int64), 0, 0, dims(indices)[0])
    return [rows_of(all_indices, order), rows_of(all_values, order), is_empty, moved_to]


@loads("SparseTensorDenseMatMul")
def sparse_matmul(
    indices: Tensor, values: Tensor, shape: Tensor, b: Tensor, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Tensor:
    values, b = ew.conjugate(values) if adjoint_a else values, linalg.adjoint(b) if adjoint_b else b
    terms = values[:, None] * rows_of(b, indices[:, 1 - adjoint_a])
    return maths.unsorted_segment_sum(terms, indices[:, int(adjoint_a)], shape[int(adjoint_a)])


def _load_segments(name: str, combine: Callable[..., Tensor]) -> None:
    @loads(f"SparseSegment{name}", f"SparseSegment{name}WithNumSegments")
    def segments(x: Tensor, indices: Tensor, ids: Tensor, count: Tensor | None = None) -> Tensor:
        return combine(rows_of(x, indices), ids, _most(ids, -1) + 1 if count is None else count)

    @loads(f"SparseSegment{name}Grad")
    def gradient(cotangent: Tensor, indices: Tensor, ids: Tensor, count: Tensor) -> list[Tensor]:
        x = views.zeros([size_of(count), *dims(cotangent)[1:]], cotangent.dtype)
        return pulled_back(lambda x: combine(rows_of(x, indices), ids, dims(cotangent)[0]), cotangent, x)


_load_segments("Sum", maths.unsorted_segment_sum)
_load_segments("Mean", maths.unsorted_segment_mean)
_load_segments("SqrtN", maths.unsorted_segment_sqrt_n)


def _bins(rows: Any, shape: Sequence[Any], values: Tensor, size: Tensor, weights: Tensor, binary: bool) -> Tensor:
    """`shape` is that of the rows, and `weights` is empty if each value counts as 1."""
    require(reduce("min", values >= 0), "bincount cannot count negative values.")
    width, total, weights = size_of(size), math.prod(dims(values)), views.reshape(weights, [-1])
    count = dims(weights)[0]
    require((count == 0) | (count == total), "Got {} weights for {} values.", count, total)
    weights = slicing.Pad()(weights, convert(1, weights.dtype), 0, total - count)
    bins = views.reshape(pick(ew.cast(values, int64) < width, rows * width + ew.cast(values, int64), -1), [-1])
    found = views.reshape(maths.unsorted_segment_sum(weights, bins, math.prod(shape) * width), [*shape, width])
    return ew.cast(found != 0, found.dtype) if binary else found


loads("Bincount")(lambda values, size, weights: _bins(0, [], values, size, weights, False))


@loads("DenseBincount")
def dense_bins(values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    shape = dims(values)[:-1]
    return _bins(positions(shape[0], 0, 2) if shape else 0, shape, values, size, weights, binary_output)


@loads("RaggedBincount")
def ragged_bins(
    splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    return _bins(_rows_and_columns(splits)[0], [dims(splits)[0] - 1], values, size, weights, binary_output)


@loads("SparseBincount")
def sparse_bins(
    indices: Tensor, values: Tensor, shape: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    rows = sizes_of(shape)[:-1]
    return _bins(indices[:, 0] if rows else 0, rows, values, size, weights, binary_output)


@loads("Bucketize")
def bucketize(x: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    wide = ew.cast(x, float32) if x.dtype.is_integer else x
    edges = convert(list(boundaries), wide.dtype)
    return views.reshape_like(sorting.searchsorted(edges, views.reshape(wide, [-1]), "right"), x)
