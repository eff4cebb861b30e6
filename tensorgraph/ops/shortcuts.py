"""The commonest calls of the commonest ops as one call of NumPy, for when no trace or tape is looking.

On small tensors the way through a composition and its primitives costs many times the arithmetic, and even
a script (`graph.scripts`) takes two or three times as long as these, and only once a call has repeated.
Each function here becomes a decorator for its op. It takes only plain arguments: for anything else,
bad input included, it returns None or raises, and the op itself runs, and words the error.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy import asarray

from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import bool_, float32, float64, int32, int64
from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.primitives.reductions import UFUNCS

F = TypeVar("F", bound=Callable[..., Any])
_PLAIN = {float32, float64, int32, int64}  # NumPy computes in these as the primitives do.
_BASIC = {int, slice, type(None), type(...)}


def _shortcut(short: Callable[..., Any], constant: bool = False) -> Callable[[F], F]:
    """No gradient passes through a `constant` op, so tapes need not see it."""

    def decorate(op: Any) -> Any:
        @functools.wraps(op)
        def call(*args: Any, **kwargs: Any) -> Any:
            if state.idle or (constant and state.builder is state.device is None):
                try:
                    if (result := short(*args, **kwargs)) is not None:
                        return result
                except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
                    pass
            return op(*args, **kwargs)

        return call

    return decorate


_constant = functools.partial(_shortcut, constant=True)


def reduction(op: str) -> Callable[[F], F]:
    """For one of Reduce's ops, or "mean"."""
    mean = op == "mean"
    reduce: Any = UFUNCS["add" if mean else op].reduce
    dtypes = {float32, float64} if mean else _PLAIN

    def short(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        array = x._array
        if x.dtype in dtypes and array.ndim and array.size:
            axis = tuple(axis) if type(axis) is list else axis
            total = state.quietly(reduce, array, axis, array.dtype, None, keepdims)
            if mean:
                total = state.quietly(operator.truediv, total, array.size // total.size)
            return EagerTensor(asarray(total), x.dtype)
        return None

    return _shortcut(short)


@_constant
def argmax(x: Any, axis: int = 0) -> Any:
    fits = x.dtype in _PLAIN and type(axis) is int and x._array.ndim
    return EagerTensor(asarray(x._array.argmax(axis), np.int64), int64) if fits else None


@_shortcut
def cast(x: Any, dtype: Any) -> Any:
    if x.dtype is dtype:
        return x if type(x) is EagerTensor else None
    fits = dtype in _PLAIN and (x.dtype is bool_ or (x.dtype in _PLAIN and x.dtype.kind in ("i", dtype.kind)))
    return EagerTensor(state.quietly(x._array.astype, dtype.numpy), dtype) if fits else None


@_constant
def zeros(shape: Any, dtype: Any = float32) -> Any:
    fits = type(shape) in (list, tuple) and dtype in _PLAIN
    return EagerTensor(np.zeros(shape, dtype.numpy), dtype) if fits else None


@_shortcut
def zeros_like(x: Any, /) -> Any:
    return EagerTensor(np.zeros(x._array.shape, x.dtype.numpy), x.dtype) if x.dtype in _PLAIN else None


@_constant
def range_(limit: int, /) -> Any:
    fits = type(limit) is int and 0 <= limit < 2**31
    return EagerTensor(np.arange(limit, dtype=np.int32), int32) if fits else None


@_constant
def one_hot(indices: Any, depth: int, *, dtype: Any = float32) -> Any:
    at = indices._array.ravel()
    if indices.dtype.kind != "i" or type(depth) is not int or dtype not in _PLAIN or at.min() < 0:
        return None
    rows = np.zeros((len(at), depth), dtype.numpy)
    rows[np.arange(len(at)), at] = 1
    return EagerTensor(rows.reshape(*indices.dims, depth), dtype)


@_constant
def leaders(x: Any, count: int, /) -> Any:
    """For top_k. If so many groups of a row reach some value, whatever is below that need not be sorted."""
    size = x.dims[-1]
    if x.dtype not in _PLAIN or type(count) is not int or not 0 < 8 * count <= size or x._array.size < 1024:
        return None
    rows = x._array.reshape(-1, size)
    groups = min(size, max(128, 8 * count))
    peaks = rows[:, : size - size % groups].reshape(len(rows), -1, groups).max(1)
    places = np.flatnonzero(~(rows < np.partition(peaks, -count)[:, -count, None]))[::-1]
    row, column = np.divmod(places, size)
    order = np.lexsort((rows[row, column], row))
    best = order[np.cumsum(np.bincount(row))[:, None] - np.arange(1, count + 1)]
    return EagerTensor(column[best].astype(np.int32).reshape(*x.dims[:-1], count), int32)


@_shortcut
def reshape(x: Any, shape: Any) -> Any:
    fits = type(shape) in (list, tuple) and min(map(operator.index, shape)) >= -1
    return EagerTensor(x._array.reshape(shape), x.dtype) if fits else None


@_shortcut
def transpose(x: Any, perm: Any = None) -> Any:
    return EagerTensor(x._array.transpose(perm), x.dtype)


@_shortcut
def expand_dims(x: Any, axis: int) -> Any:
    key = (*[slice(None)] * axis, None) if axis >= 0 else (..., None, *[slice(None)] * ~axis)
    return EagerTensor(x._array[key], x.dtype)


@_shortcut
def getitem(x: Any, key: Any) -> Any:
    plain = _BASIC.issuperset(map(type, key)) if type(key) is tuple else type(key) in _BASIC
    if plain and type(x) is EagerTensor:
        return EagerTensor(asarray(x._array[key], x.dtype.numpy), x.dtype)
    return None


def _arrays(values: Any) -> list[np.ndarray]:
    """The arrays of tensors of one dtype."""
    arrays = [x._array for x in values if x.dtype is values[0].dtype] if type(values) in (list, tuple) else []
    if not arrays or len(arrays) < len(values):
        raise TypeError
    return arrays


@_shortcut
def concat(values: Any, axis: int) -> Any:
    return EagerTensor(np.concatenate(_arrays(values), axis), values[0].dtype) if type(axis) is int else None


@_shortcut
def stack(values: Any, axis: int = 0) -> Any:
    arrays, dtype = _arrays(values), values[0].dtype
    if dtype not in _PLAIN:
        return None
    return EagerTensor(np.array(arrays) if axis == 0 else np.stack(arrays, axis), dtype)


@_shortcut
def split(x: Any, count: int, axis: int = 0) -> Any:
    array = x._array
    if type(count) is not int or type(axis) is not int or count < 1 or array.shape[axis] % count:
        return None
    before, size = (slice(None),) * (axis % array.ndim), array.shape[axis] // count
    return [EagerTensor(array[(*before, slice(k * size, (k + 1) * size))], x.dtype) for k in range(count)]


@_shortcut
def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    array, at = x._array, indices._array
    fits = indices.dtype.kind == "i" and type(axis) is int and array.ndim and array.size and at.min() >= 0
    return EagerTensor(asarray(array.take(at, axis), x.dtype.numpy), x.dtype) if fits else None


@_shortcut
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if condition.dtype is not bool_:
        return None
    if x is None and y is None:
        return EagerTensor(np.array(condition._array.nonzero(), np.int64).T, int64)
    fits = x.dtype is y.dtype
    return EagerTensor(np.where(condition._array, x._array, y._array), x.dtype) if fits else None
