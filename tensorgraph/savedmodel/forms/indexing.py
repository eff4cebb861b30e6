"""Slices, gathers and scatters."""

import math
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.basics import Size, dims
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import gathering, scattering
from tensorgraph.ops.arguments import pick
from tensorgraph.ops.indexing import locate
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import indexing, slicing, views
from tensorgraph.primitives.deferred import static
from tensorgraph.savedmodel.exporting import number, op, saves, vector
from tensorgraph.savedmodel.importing import loads, made_by, sizes_of, stacked

MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
SCATTERS = {"set": "Update", "add": "Add", "max": "Max", "min": "Min"}


def _widened(sizes: Sequence[Any]) -> list[Any]:
    return [size if type(size) is int else number(size) for size in sizes]


def _starts(starts: Sequence[Any], counts: Sequence[Any]) -> list[Any]:
    """An empty window of ours may start anywhere, but TensorFlow's must lie inside."""
    return [0 if type(a) is int and a == 0 else pick(n == 0, 0, a) for a, n in zip(starts, counts)]


def _strided_window(x: Tensor, sizes: Sequence[Any]) -> list[Tensor]:
    starts, counts, steps = slicing.thirds(_widened(sizes))
    starts, ends = _starts(starts, counts), []
    for axis, (start, count, step) in enumerate(zip(starts, counts, steps)):
        end = start + count * step
        # Going backward, the end may lie before the first element, where a negative index cannot point.
        ends.append(end if type(step) is int and step > 0 else pick(end < 0, -1 - Size(axis)(x), end))
    return [vector(starts), vector(ends), vector(steps)]


@saves(slicing.Slice)
def save_slice(primitive: slicing.Slice, x: Tensor, *sizes: Any) -> Tensor:
    starts, counts, steps = slicing.thirds(_widened(sizes))
    if all(type(step) is int and step == 1 for step in steps):
        return op("Slice", x, vector(_starts(starts, counts)), vector(counts))
    return op("StridedSlice", x, *_strided_window(x, sizes))


@loads("Slice")
def window(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    starts = sizes_of(begin)
    counts = [
        count if made_by(count, Size) else pick(count == -1, whole - start, count)
        for start, count, whole in zip(starts, sizes_of(size), dims(x))
    ]
    return slicing.Slice()(x, *starts, *counts, *[1] * len(starts))


def _key(
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    key: list[Any] = []
    for k, (start, stop, step) in enumerate(zip(*map(sizes_of, (begin, end, strides)))):
        if ellipsis_mask >> k & 1 or new_axis_mask >> k & 1:
            key.append(... if ellipsis_mask >> k & 1 else None)
        elif shrink_axis_mask >> k & 1:
            key.append(start)
        else:
            key.append(slice(None if begin_mask >> k & 1 else start, None if end_mask >> k & 1 else stop, step))
    return tuple(key)


@loads("StridedSlice", attrs=MASKS)
def strided_slice(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int) -> Tensor:
    key, scalars = _key(begin, end, strides, **masks), stacked(x)
    if scalars and len(key) == 1 and type(key[0]) is int and -len(scalars) <= key[0] < len(scalars):
        return scalars[key[0]]
    return x[key]


def with_slice(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: int) -> Tensor:
    sizes, shape = locate(dims(x), _key(begin, end, strides, **masks))
    return slicing.Update()(x, views.reshape(views.broadcast(value, shape), slicing.thirds(sizes)[1]), *sizes)


@loads("StridedSliceGrad", attrs=MASKS)
def slice_gradient(shape: Tensor, begin: Tensor, end: Tensor, strides: Tensor, value: Tensor, **masks: int) -> Tensor:
    return with_slice(views.zeros(sizes_of(shape), value.dtype), begin, end, strides, value, **masks)


@saves(slicing.Update)
def save_update(primitive: slicing.Update, x: Tensor, update: Tensor, *sizes: Any) -> Tensor:
    if primitive.adds:
        update = op("AddV2", slicing.Slice()(x, *sizes), update, out=update.spec)
    if not sizes:
        return op("Identity", update)
    window = _strided_window(x, sizes)
    return op("TensorStridedSliceUpdate", x, *window, update, _fits=True, _adds=primitive.adds)


@loads("TensorStridedSliceUpdate", attrs=MASKS)
def update(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    steps: Tensor,
    value: Tensor,
    *,
    _fits: bool = False,
    _adds: bool = False,
    **masks: int,
) -> Tensor:
    """`_fits` says that the value fills a window inside `x`, and `_adds` that it is that window plus more."""
    if not _fits:
        return with_slice(x, begin, end, steps, value, **masks)
    if _adds:
        value = made_by(value, ew.Elementwise).args[1]
    return slicing.Update(_adds)(x, value, *sizes_of(begin), *dims(value), *sizes_of(steps))


def _positions(indices: Tensor) -> Tensor:
    return indices if indices.dtype in (int32, int64) else ew.cast(indices, int64)


@saves(indexing.Gather)
def save_gather(primitive: indexing.Gather, x: Tensor, indices: Tensor) -> Tensor:
    return op("GatherV2", x, _positions(indices), number(primitive.axis, int32))


@loads("GatherV2")
def gather(x: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int = 0) -> Tensor:
    position = static(axis)
    if batch_dims or position < 0:
        return gathering.gather(x, indices, axis=position, batch_dims=batch_dims)
    return indexing.Gather(position)(x, indices)


@saves(indexing.Scatter)
def save_scatter(primitive: indexing.Scatter, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis, count = primitive.axis, math.prod(dims(indices))
    updates = views.reshape(updates, [*dims(x)[:axis], count, *dims(x)[axis + 1 :]])
    x, updates = views.move_axis(x, axis, 0), views.move_axis(updates, axis, 0)
    if primitive.op == "mul":
        rows = views.reshape(indexing.check_indices(_positions(indices), dims(x)[0]), [count])
        result = x * op("UnsortedSegmentProd", updates, rows, number(dims(x)[0]), out=x.spec)
    else:
        rows = views.reshape(_positions(indices), [count, 1])
        result = op("TensorScatter" + SCATTERS[primitive.op], x, rows, updates, out=Spec(x.dtype, x.dims))
    return views.move_axis(result, 0, axis)


for _kind in SCATTERS.values():
    loads("TensorScatter" + _kind)(getattr(scattering, f"tensor_scatter_nd_{_kind.lower()}"))
