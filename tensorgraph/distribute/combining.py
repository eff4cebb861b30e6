"""Sums and concatenations over the replicas of this process, and then over the workers."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, uint8
from tensorgraph.graph.spec import is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops.arrays import replaced
from tensorgraph.ops import casts
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.collectives import AllReduce
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.reductions import reduce

BUCKET_BYTES = 2**22  # Past this size a message costs its bytes, and packing more into it would only copy them.


def sums(workers: Any, columns: Sequence[Sequence[Any]]) -> list[Any]:
    """The sum over all replicas for each column, which has a value for each replica here. None stays None."""
    totals = [_local_sum([x for x in column if x is not None]) for column in columns]
    if workers is None:
        return totals
    for bucket in _buckets(totals):
        # The positions are part of the purpose, so workers that have None in different places raise.
        flat, purpose = [views.reshape(totals[k], [-1]) for k in bucket], f"add up tensors {bucket}"
        whole = _sum_over(workers, slicing.Concat(0)(*flat) if len(flat) > 1 else flat[0], purpose)
        counts = [dims(x)[0] for x in flat]
        for k, start, count in zip(bucket, itertools.accumulate(counts, initial=0), counts):
            totals[k] = views.reshape_like(slicing.slice_axis(whole, 0, start, count), totals[k])
    return [_rows(workers, [x], k) if isinstance(x, IndexedSlices) else x for k, x in enumerate(totals)]


def _local_sum(values: Sequence[Any]) -> Any:
    if values and all(isinstance(x, IndexedSlices) for x in values):
        return _rows(None, values)
    return functools.reduce(operator.add, map(convert, values)) if values else None


def _rows(workers: Any, parts: Sequence[IndexedSlices], position: int = 0) -> IndexedSlices:
    """Rows add up by being listed together, so the cost is theirs and not that of the table."""
    columns = zip(*[(x.values, x.indices) for x in parts])
    values, indices = (joined(workers, column, 0, f"add up the rows of tensor {position}") for column in columns)
    return IndexedSlices(values, indices, parts[0].dense_shape)


def _buckets(values: Sequence[Any]) -> Iterator[list[int]]:
    """The positions of the tensors that travel together. A size that the trace lacks counts as nothing."""
    filling, sizes = collections.defaultdict(list), collections.Counter[Any]()
    for k, x in enumerate(values):
        if isinstance(x, Tensor):
            filling[x.dtype].append(k)
            sizes[x.dtype] += math.prod(x.dims) * x.dtype.size if is_static(x.dims) else 0
            if sizes[x.dtype] >= BUCKET_BYTES:
                del sizes[x.dtype]
                yield filling.pop(x.dtype)
    yield from filling.values()


def _sum_over(workers: Any, x: Tensor, purpose: str) -> Tensor:
    """For any vector of numbers, by way of the types that every MPI has."""
    if x.dtype.kind not in "biufc":
        raise TypeError(f"Only numbers can pass between workers, not a {x.dtype.name} tensor.")
    if x.dtype.is_complex:
        return casts.complex_(_sum_over(workers, casts.real(x), purpose), _sum_over(workers, casts.imag(x), purpose))
    wide = uint8 if x.dtype.is_bool else float32 if x.dtype.is_floating and x.dtype.size == 2 else x.dtype
    return cast(AllReduce(purpose, workers)(cast(x, wide)), x.dtype)


def joined(workers: Any, values: Sequence[Any], axis: int, purpose: str = "gather tensors") -> Tensor:
    """The values of all replicas, one after another along an axis on which their sizes may differ."""
    tensors = list(map(convert, values))
    require(0 <= axis < rank(tensors[0]), "Cannot gather along axis {} of shape {}.", axis, tensors[0].dims)
    x = slicing.Concat(axis)(*tensors) if len(tensors) > 1 else tensors[0]
    if workers is None:
        return x
    ranks = np.arange(workers.size)
    counts = _sum_over(workers, convert(1 * (ranks == workers.rank)) * dims(x)[axis], purpose)
    before, after = (reduce("add", counts * convert(1 * side)) for side in (ranks < workers.rank, ranks > workers.rank))
    none = [0] * rank(x)
    padded = slicing.Pad()(x, views.zeros([], x.dtype), *replaced(none, axis, before), *replaced(none, axis, after))
    return views.reshape_like(_sum_over(workers, views.reshape(padded, [-1]), purpose), padded)
