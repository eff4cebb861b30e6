"""Writing elements at positions that are data."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_indices, as_size, as_sizes, larger, named, with_axis
from tensorgraph.ops.gathering import boolean_mask, flat_indices, merged, refuse_ignoring
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.indexing import Scatter, check_indices
from tensorgraph.primitives.reductions import reduce


@deferrable
def _scatter(op: str, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    problem = ("Indices {} and updates {} do not fit shape {}.", indices.dims, updates.dims, x.dims)
    require(rank(indices) > 0, *problem)
    depth = rank(x) - rank(updates) + rank(indices) - 1
    require(0 <= depth <= rank(x) and dims(indices)[-1] == depth, *problem)
    shape = dims(x)
    flat = flat_indices(indices, shape[:depth])
    result = Scatter(0, op)(merged(x, 0, depth), flat, updates)
    return result if depth == 1 else views.reshape(result, shape)


def _tensor_scatter(title: str, op: str, doc: str) -> Callable[..., Tensor]:
    def scatter(
        tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
    ) -> Tensor:
        refuse_ignoring(bad_indices_policy)
        x, values = convert_alike(tensor, updates)
        return _scatter(op, x, as_indices(indices), -values if title == "sub" else values)

    doc = f"A copy of a tensor that {doc} at the coordinates in the last axis of `indices`."
    return named(scatter, f"tensor_scatter_nd_{title}", doc)


tensor_scatter_nd_update = _tensor_scatter("update", "set", "holds the updates")
tensor_scatter_nd_add = _tensor_scatter("add", "add", "has the updates added")
tensor_scatter_nd_sub = _tensor_scatter("sub", "add", "has the updates subtracted")
tensor_scatter_nd_max = _tensor_scatter("max", "max", "is at least the updates")
tensor_scatter_nd_min = _tensor_scatter("min", "min", "is at most the updates")


@deferrable
def scatter_nd(indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None) -> Tensor:
    """Zeros, with the updates added at the coordinates in the last axis of `indices`."""
    refuse_ignoring(bad_indices_policy)
    values = convert(updates)
    zeros = views.zeros(as_sizes(shape), values.dtype)
    if values.dtype.is_bool:
        return _scatter("add", cast(zeros, int32), as_indices(indices), cast(values, int32)) != 0
    return _scatter("add" if values.dtype.is_numeric else "set", zeros, as_indices(indices), values)


@deferrable
def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: str | None = None) -> list[Tensor]:
    """The slices of `data`, dealt to the tensors that `partitions` names for them."""
    x, partitions = convert(data), check_indices(as_indices(partitions), num_partitions, "Partition")
    if rank(partitions) == 0:
        x, partitions = with_axis(x, 0), with_axis(partitions, 0)
    return [boolean_mask(x, partitions == k) for k in range(num_partitions)]


@deferrable
def dynamic_stitch(indices: Sequence[Any], data: Sequence[Any], name: str | None = None) -> Tensor:
    """One tensor whose row `indices[m][i]` is `data[m][i]`. Of two with one index, the later wins."""
    require(len(indices) == len(data) > 0, "dynamic_stitch needs as many index tensors as data tensors.")
    pairs = list(zip(map(as_indices, indices), convert_alike(*data)))
    count = functools.reduce(larger, [as_size(reduce("max", where)) for where, _ in pairs], -1) + 1
    where, rows = pairs[0]
    result = views.zeros([count, *dims(rows)[rank(where) :]], rows.dtype)
    for where, rows in pairs:
        result = Scatter(0, "set")(result, where, rows)
    return result
