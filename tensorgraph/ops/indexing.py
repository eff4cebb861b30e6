"""Slicing: `x[key]` and the ops that spell it out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import as_size, as_sizes, is_same, larger, pick, smaller
from tensorgraph.ops.gathering import boolean_mask
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable

newaxis = None
_ALL = slice(None)


def locate(shape: Sequence[Any], key: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """What `key` selects of a tensor whose `dims` are `shape`.

    Returns the sizes for a Slice or an Update, and the shape of the result, to which their window reshapes.
    """
    items = list(key) if isinstance(key, tuple | list) else [key]
    gaps = [k for k, item in enumerate(items) if item is Ellipsis]
    spare = len(shape) - len([item for item in items if item is not None]) + len(gaps)
    if len(gaps) > 1:
        raise OperandError("An index may have only one ellipsis.")
    if spare < 0:
        raise OperandError(f"Got {len(shape) - spare} indices for a tensor of rank {len(shape)}.")
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [_ALL] * spare
    windows: list[tuple[Any, Any, Any]] = []
    result = []
    for item in items:
        if item is None:
            result.append(1)
        elif type(item) is slice:
            windows.append(_range(item, shape[len(windows)]))
            result.append(windows[-1][1])
        else:
            windows.append((_position(as_size(item), shape[len(windows)], len(windows)), 1, 1))
    return sum(zip(*windows), ()), tuple(result)


def _position(index: Any, size: Any, axis: int) -> Any:
    if type(size) is int or type(index) is not int:  # A fixed index is left to the slice, which checks it anyway.
        problem = "Index {} is out of range for axis {}, which has size {}."
        require((-size <= index) & (index < size), problem, index, axis, size)
    return _from_front(index, size)


def _from_front(index: Any, size: Any) -> Any:
    return index if type(index) is int and index >= 0 else pick(index < 0, index + size, index)


def _range(item: slice, size: Any) -> tuple[Any, Any, Any]:
    """The start, count and step of a slice."""
    if item.start is item.stop is item.step is None:
        return 0, size, 1
    start, stop, step = [None if n is None else as_size(n) for n in (item.start, item.stop, item.step)]
    step = 1 if step is None else step
    require(step != 0, "The step of a slice must not be zero.")
    if not any(isinstance(n, Tensor) for n in (start, stop, step, size)):
        taken = range(size)[start:stop:step]
        return taken.start, len(taken), step
    if start is stop is None and is_same(step, -1):
        return size - 1, size, -1
    back = step < 0
    low, high = pick(back, -1, 0), size if back is False else pick(back, size - 1, size)

    def bound(index: Any, default: Any) -> Any:
        return default if index is None else smaller(larger(_from_front(index, size), low), high)

    start, stop = bound(start, pick(back, high, low)), bound(stop, pick(back, low, high))
    return start, larger(stop - start if is_same(step, 1) else -((start - stop) // step), 0), step


@shortcuts.getitem
def getitem(x: Any, key: Any) -> Tensor:
    """`x[key]`: integers, slices, `...` and `tf.newaxis` as in NumPy, or one boolean mask."""
    if _is_mask(key):
        return boolean_mask(x, key)
    # Slices travel as plain data, so that a deferred op finds the tensors in them.
    items = key if isinstance(key, tuple | list) else (key,)
    packed = [{"slice": (k.start, k.stop, k.step)} if type(k) is slice else k for k in items]
    return _select(convert(x), packed)


def _is_mask(key: Any) -> bool:
    return type(key) is bool or (isinstance(key, TensorLike | np.ndarray) and key.dtype == bool)


@deferrable
def _select(x: Tensor, items: list[Any]) -> Tensor:
    shape = dims(x)
    window, result = locate(shape, [slice(*k["slice"]) if type(k) is dict else k for k in items])
    counts = slicing.thirds(window)[1]
    if not all(map(is_same, window, (*[0] * len(shape), *shape, *[1] * len(shape)))):
        x = slicing.Slice()(x, *window)
    return x if len(result) == len(counts) and all(map(is_same, result, counts)) else views.reshape(x, result)


@deferrable
def slice_(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block that starts at `begin` and has the shape `size`, in which -1 means the rest of an axis."""
    x = convert(input_)
    starts, counts = as_sizes(begin, rank(x), "begin"), as_sizes(size, rank(x), "size")
    counts = [pick(count == -1, n - start, count) for n, start, count in zip(dims(x), starts, counts)]
    return slicing.Slice()(x, *starts, *counts, *[1] * rank(x))


@deferrable
def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """`input_[begin:end:strides, ...]`. Bit i of a mask changes the meaning of entry i."""
    starts = as_sizes(begin, what="begin")
    stops = as_sizes(end, len(starts), "end")
    steps = [1] * len(starts) if strides is None else as_sizes(strides, len(starts), "strides")
    key: list[Any] = []
    for k, (start, stop, step) in enumerate(zip(starts, stops, steps)):
        if (ellipsis_mask | new_axis_mask) >> k & 1:
            key.append(... if ellipsis_mask >> k & 1 else None)
        elif shrink_axis_mask >> k & 1:
            key.append(start)
        else:
            ends = None if begin_mask >> k & 1 else start, None if end_mask >> k & 1 else stop
            key.append(slice(*ends, step))
    return (convert(input_) if var is None else var)[tuple(key)]


TensorLike.__getitem__ = getitem  # type: ignore[assignment]
