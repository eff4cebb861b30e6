"""The forms of primitives that move elements or combine them along axes."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Constant, Size
from tensorgraph.graph.dtypes import bfloat16, bool_, float64, int32, int64
from tensorgraph.loops.arrays import replaced
from tensorgraph.primitives import convolution, fft, indexing, pooling, random, reductions, slicing, tables, views
from tensorgraph.primitives.matmul import MatMul
from tensorgraph.savedmodel.onnx.compositions import fixed_padding
from tensorgraph.savedmodel.onnx.forms import Site, every, form
from tensorgraph.savedmodel.onnx.terms import (
    Term,
    cast,
    channels_first,
    channels_last,
    constant,
    drawn,
    op,
    reshape,
    scalar,
    size_of,
    transpose,
    unsqueeze,
    vector,
    where,
    working,
)

moves = functools.partial(form, keeps=every, kinds="biufs")

form(Size, keeps=every, kinds="biufsc")(lambda site, x: size_of(x, site.primitive.axis))
form(views.Identity, views.EnsureShape, keeps=every, kinds="biufsc")(lambda site, x, *sizes: x)
form(views.Iota)(lambda site, size: op("Range", 0, scalar(size), 1))
moves(views.Transpose)(lambda site, x: transpose(x, site.primitive.permutation))
moves(indexing.Gather)(lambda site, x, at: op("Gather", x, cast(at, working(at.dtype)), axis=site.primitive.axis))
form(views.Broadcast, keeps=lambda t: t is not bfloat16, kinds="biufs")(lambda site, x, *sizes: op("Expand", x, sizes))
# A file has no state, so each run draws from a stretch of the generator that the runtime picks.
form(random.ReadAndSkip)(lambda site, handle, count: drawn(3, 0.0, 2.0**62, float64))


@form(Constant, kinds="biufsc")
def _constant(site: Site) -> Term:
    array, dtype = site.primitive.array, site.primitive.dtype
    return constant(np.stack([array.real, array.imag], -1) if dtype.is_complex else array, dtype.real_dtype)


@moves(slicing.Concat)
def _concat(site: Site, *parts: Term) -> Term:
    order = channels_last(parts) or range(len(site.shape))
    return transpose(op("Concat", *[channels_first(x, order) for x in parts], axis=order[site.primitive.axis]), order)


@form(slicing.Pad)
def _pad(site: Site, x: Term, fill: Term, *amounts: Any) -> Term:
    order = channels_last([x]) or range(len(site.shape))
    moved = [amounts[side + axis] for side in (0, len(order)) for axis in np.argsort(order)]
    return transpose(op("Pad", channels_first(x, order), moved, fill), order)


@moves(views.Reshape)
def _reshape(site: Site, x: Term, *sizes: Any) -> Term:
    """With a constant shape if one will do, since runtimes then infer more and fuse more."""
    old, new = site.dims(), site.shape
    if (axes := _new_ones(old, new)) is not None:
        return unsqueeze(x, *axes)
    if (axes := _new_ones(new, old)) is not None:
        return op("Squeeze", x, axes)
    kept = [0 if isinstance(size, Term) and [size] == old[k : k + 1] else size for k, size in enumerate(new)]
    open_sizes = [size for size in kept if isinstance(size, Term)]
    if 0 in new or len(open_sizes) > 1 or (open_sizes and 0 in kept):  # -1 is ambiguous beside an empty axis.
        return reshape(x, new if -1 in sizes else sizes)
    return op("Reshape", x, [-1 if isinstance(size, Term) else size for size in kept])


def _new_ones(old: list[Any], new: list[Any]) -> list[int] | None:
    """The axes of size 1 that make one shape into another, if some do."""
    axes: list[int] = []
    for axis, size in enumerate(new):
        if [size] != old[axis - len(axes) :][:1]:
            axes.append(axis)
    return axes if len(new) == len(old) + len(axes) and all(new[axis] == 1 for axis in axes) else None


def partial_axes(sizes: Sequence[Any], shape: Sequence[Any]) -> list[tuple[Any, ...]]:
    """The axis, start, count and step wherever a window does not take all."""
    windows = enumerate(zip(*slicing.thirds(sizes)))
    return [(axis, *window) for axis, window in windows if window != (0, shape[axis], 1)]


@moves(slicing.Slice)
def _slice(site: Site, x: Term, *sizes: Any) -> Term:
    def end(start: Any, count: Any, step: Any) -> Any:
        past = count if (start, step) == (0, 1) else start + (count if step == 1 else count * step)
        if type(step) is int and step > 0:
            return past
        if type(past) is int:  # To ONNX, -1 is the last element and not the place before the first.
            return int64.min if past < 0 else past
        return where((past < 0) & (scalar(count) > 0), int64.min, past)

    if not (windows := partial_axes(sizes, site.dims())):
        return x
    axes, starts, counts, steps = zip(*windows)
    return op("Slice", x, starts, list(map(end, starts, counts, steps)), axes, steps)


@form(slicing.Update, kinds="biufs")
def _update(site: Site, x: Term, update: Term, *sizes: Any) -> Term:
    def written(x: Term, windows: list[tuple[Any, ...]]) -> Term:
        if not windows:
            return x + update if site.primitive.adds else update
        (axis, start, count, step), *rest = windows
        positions = op("Range", scalar(start), start + count * step, step)
        return _scattered(x, axis, positions, written(op("Gather", x, positions, axis=axis), rest), len(site.shape))

    return written(x, partial_axes(sizes, site.dims()))


def _scattered(x: Term, axis: int, positions: Term, updates: Term, rank: int, reduction: str = "none") -> Term:
    """Not by ScatterND, in which ONNX Runtime's threads race for a position that is there twice."""
    positions = unsqueeze(positions, *replaced(range(rank), axis))
    everywhere = op("Expand", positions, op("Shape", updates, dtype=int64))
    return op("ScatterElements", x, everywhere, updates, axis=axis, reduction=reduction)


@form(indexing.Scatter, kinds="biufs")
def _scatter(site: Site, x: Term, indices: Term, updates: Term) -> Term:
    axis, combine, shape = site.primitive.axis, site.primitive.op, site.shape
    count = functools.reduce(lambda a, b: a * b, site.dims(1) or [1])
    positions, updates = reshape(indices, [count]), reshape(updates, replaced(shape, axis, count))
    if combine == "set":  # ONNX does not say which of two wins, so both get the value of the last.
        turns = op("Range", 0, scalar(count), 1)
        last = op("ScatterElements", op("Expand", constant(0), [shape[axis]]), positions, turns, reduction="max")
        updates = op("Gather", updates, op("Gather", last, positions), axis=axis)
    result = _scattered(x, axis, positions, updates, len(shape), "none" if combine == "set" else combine)
    if combine in ("max", "min") and x.dtype.is_floating:
        return where(_scattered(_nans(x), axis, positions, _nans(updates), len(shape), "max") > 0, math.nan, result)
    return result


def _nans(x: Term) -> Term:
    """1 for a NaN, else 0. ONNX does not say where a NaN stands in an order, so each form that compares sees to it."""
    return cast(op("IsNaN", x), int32)


def _summed(x: Term, axes: Sequence[int], rank: int) -> Term:
    """ONNX Runtime sums integers as float64, which is exact only for those that came from a narrower dtype."""
    if x.dtype is not int64 or (x.kind == "Cast" and x.inputs[0].dtype in (bool_, int32)):
        return cast(op("ReduceSum", cast(x, int64) if x.dtype is int32 else x, axes, keepdims=0), x.dtype)
    x = op("Pad", x, [int(axis in axes) for axis in range(rank)] + [0] * rank)
    for axis in reversed(axes):
        x = op("Gather", op("CumSum", x, constant(axis)), constant(-1), axis=axis)
    return x


@form(reductions.Reduce)
def _reduce(site: Site, x: Term) -> Term:
    combine, axes = site.primitive.op, site.primitive.axes
    if combine == "add":
        return _summed(x, axes, len(site.dims()))
    result = op({"mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}[combine], x, axes, keepdims=0)
    if combine == "mul":
        return result
    if x.dtype.is_floating:
        return where(op("ReduceMax", _nans(x), axes, keepdims=0) > 0, math.nan, result)
    if site.dtype is bool_:
        return result > 0
    return result if site.dtype is x.dtype else op("Clip", result, site.dtype.min, site.dtype.max)  # If it is empty.


@form(views.Unbroadcast)
def _unbroadcast(site: Site, x: Term, *sizes: Any) -> Term:
    old = site.dims()
    new = [1] * (len(old) - len(sizes)) + list(sizes)
    axes = [axis for axis, size in enumerate(new) if size == 1 and old[axis] != 1]
    x = unsqueeze(_summed(x, axes, len(old)), *axes) if axes else x
    if any(isinstance(size, Term) and size is not before for size, before in zip(new, old)):
        ones = op("Squeeze", op("NonZero", op("Equal", vector(new), 1), dtype=int64), [0])
        x = op("ReduceSum", x, ones, keepdims=1, noop_with_empty_axes=1)
    return reshape(x, sizes)


@form(reductions.ArgReduce)
def _arg_reduce(site: Site, x: Term) -> Term:
    axis = site.primitive.axis
    first = functools.partial(op, dtype=int64, axis=axis, keepdims=0)
    best = first("Arg" + site.primitive.op.title(), x)
    if not x.dtype.is_floating:
        return best
    return where(op("ReduceMax", _nans(x), [axis], keepdims=0) > 0, first("ArgMax", _nans(x)), best)


@form(reductions.ArgSort)
def _argsort(site: Site, x: Term) -> Term:
    """TopK is stable, so a second pass can move the NaNs and keep the order of the rest."""

    def order(keys: Term) -> Term:
        return op("TopK", keys, site.shape[-1:], dtype=int64, largest=int(site.primitive.descending))

    if not x.dtype.is_floating:
        return order(x)
    first = order(where(op("IsNaN", x), 0, x))
    return op("GatherElements", first, order(op("GatherElements", _nans(x), first, axis=-1)), axis=-1)


@form(reductions.Scan)
def _cumsum(site: Site, x: Term) -> Term:
    return op("CumSum", x, constant(site.primitive.axis), reverse=int(site.primitive.reverse))


@form(reductions.Softmax)
def _softmax(site: Site, x: Term) -> Term:
    return op("LogSoftmax" if site.primitive.log else "Softmax", x, axis=-1)


@form(MatMul)
def _matmul(site: Site, a: Term, b: Term) -> Term:
    def turned(x: Term, rank: int, swap: bool) -> Term:
        return transpose(x, [*range(rank - 2), rank - 1, rank - 2]) if swap else x

    a = turned(a, len(site.dims(0)), site.primitive.transpose_a)
    return op("MatMul", a, turned(b, len(site.dims(1)), site.primitive.transpose_b))


def _windowed(kind: str, site: Site, x: Term, *filters: Term, **attrs: Any) -> Term:
    """ONNX has channels first. The transposes between two such ops cancel."""
    geometry = site.primitive.geometry
    last, space = geometry.rank - 1, range(1, geometry.rank - 1)
    kernel = site.dims(1)[:-2] if filters else site.primitive.kernel
    if kind != "ConvTranspose":
        pads = fixed_padding(geometry, site.dims()[1:-1], kernel)
        attrs |= {"auto_pad": "SAME_UPPER"} if pads is None else {"pads": [*sum(zip(*pads), ())]}
    if filters:
        filters, attrs["dilations"] = (transpose(filters[0], [last, last - 1, *range(last - 1)]),), geometry.dilations
    y = op(kind, transpose(x, [0, last, *space]), *filters, kernel_shape=kernel, strides=geometry.strides, **attrs)
    return transpose(y, [0, *range(2, last + 1), 1])


form(pooling.MaxPool)(functools.partial(_windowed, "MaxPool"))
form(pooling.AvgPool)(functools.partial(_windowed, "AveragePool"))
form(convolution.Conv)(lambda site, x, w: _windowed("Conv", site, x, w, group=site.dims()[-1] // site.dims(1)[-2]))


@form(convolution.ConvInputGrad)
def _conv_transpose(site: Site, y: Term, w: Term, *sizes: Any) -> Term:
    """Lowering has cut the padding off by itself unless the sizes are known."""
    geometry, kernel, attrs = site.primitive.geometry, site.dims(1)[:-2], {}
    if not any(isinstance(size, Term) for size in (*sizes[1:], *site.dims()[1:])):
        befores = geometry.before(sizes[1:-1], kernel)
        axes = zip(site.dims()[1:], geometry.strides, geometry.spans(kernel), befores, sizes[1:])
        afters = [(count - 1) * stride + span - before - size for count, stride, span, before, size in axes]
        attrs = {"pads": befores + [max(n, 0) for n in afters], "output_padding": [max(-n, 0) for n in afters]}
    return _windowed("ConvTranspose", site, y, w, group=sizes[-1] // site.dims(1)[-2], **attrs)


@form(fft.Fft, fft.Rfft, kinds="fc")
def _fourier(site: Site, x: Term) -> Term:
    real = isinstance(site.primitive, fft.Rfft)
    x = unsqueeze(x, 0, -1) if real else unsqueeze(x, 0)
    for k in range(site.primitive.count):
        inverse = not real and site.primitive.inverse
        x = op("DFT", x, None, constant(-2 - k), inverse=int(inverse), onesided=int(real and not k))
    return op("Squeeze", x, [0])


@form(tables.LookupTableFind, kinds="biufs")
def _lookup(site: Site, table: Any, keys: Term, default: Term) -> Term:
    """The table's entries are frozen, as variables are."""
    entries, text = table.known, keys.dtype.kind == "s"
    values = site.primitive.stacked([*entries.values()] or [default.dtype.numpy.type()], (max(len(entries), 1),))
    listed = {"keys_strings": [*entries] or [b""]} if text else {"keys_int64s": [*map(int, entries)] or [0]}
    rows = op("LabelEncoder", keys if text else cast(keys, int64), dtype=int64, **listed, default_int64=-1,
              values_int64s=[*range(len(entries))] or [-1])  # fmt: skip
    found = op("Gather", cast(constant(values, site.primitive.value_dtype), default.dtype), rows)
    return where(unsqueeze(rows < 0, *range(-len(site.primitive.value_shape), 0)), default, found)
