"""What a loop on tensors goes through, as a count and a way to get each item."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensorgraph.function.tensor_array import row_count
from tensorgraph.function.tensor_list import TensorList
from tensorgraph.graph.basics import require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import as_number, convert
from tensorgraph.graph.dtypes import as_dtype, int32, int64
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.tensor import TensorLike
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views

_SHORT = 16  # `enumerate` gives Python ints for a tensor of so few rows.


class Counted:
    """`count` items, of which `item` gives one for an int64 scalar."""

    def __init__(self, count: Any, item: Callable[[Any], Any]) -> None:
        self.count, self.item = convert(count, int64), item
        known = constant_value(self.count)
        self.known = None if known is None else max(int(known), 0)

    def __iter__(self) -> Iterator[Any]:
        if self.known is None:
            raise TypeError("A tensor decides how many items there are, so only a `for` can go through them.")
        return (self.item(convert(k, int64)) for k in range(self.known))


@dataclass
class Enumerated:
    """The elements of a dataset or its iterator, with their numbers."""

    iterator: Any
    start: Any


def counted(iterable: Any) -> Counted | None:
    """None for what Python can go through by itself."""
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, TensorList):
        return Counted(iterable.count, iterable.copy().at)
    if state.builder is None or not isinstance(iterable, TensorLike):
        return None
    rows = convert(iterable)
    return Counted(row_count(rows), functools.partial(slicing.row, rows))


def is_dataset(value: Any) -> bool:
    """Datasets and their iterators."""
    return state.builder is not None and hasattr(type(value), "_symbolic_iterator")


def is_streamed(value: Any) -> bool:
    """Whether a loop finds the end only by asking for the next item."""
    return is_dataset(value) or type(value) is Enumerated


def _integer_range(start: Any, limit: Any, delta: Any, dtype: Any) -> Counted | None:
    bounds = [convert(x) for x in ((0, start, delta) if limit is None else (start, limit, delta))]
    if dtype is None:
        dtype = int64 if any(x.dtype is int64 for x in bounds) else int32
    dtype = as_dtype(dtype)
    if not dtype.is_integer or not all(x.dtype.is_integer and x.dims in ((), None) for x in bounds):
        return None
    first, end, step = (views.ensure_shape(x, ()) if x.dims is None else x for x in bounds)
    first, end, step = (ew.cast(x, int64) for x in (first, end, step))
    if (known := constant_value(step)) is not None and known == 1:
        if constant_value(first) == 0:
            return Counted(end, lambda index: ew.cast(index, dtype))
        return Counted(end - first, lambda index: ew.cast(first + index, dtype))
    require(step != 0, "The step of a range must not be zero.")
    return Counted(-((first - end) // step), lambda index: ew.cast(first + index * step, dtype))


def tensor_range(original: Callable[..., Any]) -> Callable[..., Any]:
    def range_(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: Any = None) -> Any:
        return _integer_range(start, limit, delta, dtype) or original(start, limit, delta, dtype)

    return range_


def range_(*args: Any) -> Any:
    if not 1 <= len(args) <= 3 or not any(isinstance(x, TensorLike) for x in args):
        return range(*args)
    found = _integer_range(*args, *(None, None, 1, None)[len(args) :])
    if found is None:
        raise TypeError(f"range needs integer scalars, but got {args}.")
    return Counted(found.count, lambda index: as_number(found.item(index)))


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if is_dataset(iterable):
        return Enumerated(iterable, start)
    items = counted(iterable)
    if items is None or (items.known is not None and items.known <= _SHORT):
        return enumerate(iterable, start)
    return Counted(items.count, lambda index: (as_number(ew.cast(index, int32)) + start, items.item(index)))


def zip_(*iterables: Any, strict: bool = False) -> Any:
    if iterables and all(is_dataset(x) and hasattr(x, "zip") for x in iterables):
        if strict:
            raise NotImplementedError("zip cannot be strict about datasets.")
        return type(iterables[0]).zip(iterables)
    parts: list[Any] = list(map(counted, iterables))
    if not parts or None in parts:
        return zip(*iterables, strict=strict)
    for part in parts[1:] if strict else ():
        require(part.count == parts[0].count, "zip got {} and {} items.", parts[0].count, part.count)
    count = functools.reduce(ew.minimum, [part.count for part in parts])
    return Counted(count, lambda index: tuple(part.item(index) for part in parts))


def reversed_(iterable: Any) -> Any:
    if (items := counted(iterable)) is None:
        return reversed(iterable)
    return Counted(items.count, lambda index: items.item(items.count - 1 - index))
