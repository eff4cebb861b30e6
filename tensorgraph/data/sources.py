"""Where elements come from: arrays in memory, and Python iterators."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.data.stages import Apply, Element, Listed, OneToOne, Stage, State
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.tensor import EagerTensor, Tensor

_END = object()


class Column:
    """The rows of a tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self.array, self.dtype = np.ascontiguousarray(tensor._array), tensor.dtype

    def at(self, index: Any) -> Tensor:
        """One row, or those of a range or an array of indices."""
        if type(index) is np.ndarray:
            return EagerTensor(self.array.take(index, 0), self.dtype)
        key = slice(index.start, index.stop, index.step) if type(index) is range else index
        return EagerTensor(self.array[key, ...], self.dtype)


@dataclass
class Progression:
    """A column that is computed."""

    first: int
    step: int
    dtype: DType

    def at(self, index: Any) -> Tensor:
        return EagerTensor(np.asarray(self.first + self.step * np.asarray(index), self.dtype.numpy), self.dtype)


@dataclass(eq=False)
class Rows(OneToOne):
    """The rows of some columns, at the indices that `source` gives."""

    source: Stage
    columns: Sequence[Column | Progression]

    @classmethod
    def first(cls, count: int, columns: Sequence[Column | Progression]) -> "Rows":
        return cls(Listed(range(count)), columns)

    def next(self, at: State) -> Element | None:
        index = self.source.next(at.source)
        return None if index is None else [column.at(index) for column in self.columns]

    def reordered(self, change: Callable[[Stage], Stage]) -> Stage:
        return Rows(change(self.source), self.columns)

    def batched(self, group: Callable[[Stage], Stage]) -> Stage:
        def gather(indices: Sequence[int]) -> Element:
            index = indices if type(indices) is range else np.array(indices)
            return [column.at(index) for column in self.columns]

        return Apply(group(self.source), gather)


@dataclass(eq=False)
class Generated(Stage):
    """The items of a Python iterable. To find its place again, it starts over and passes them by."""

    open: Callable[[], Iterable[Any]]
    element: Callable[[Any], Element]
    reads_file: bool = False  # Then a forked child opens it again, or it would move its parent's position too.

    def start(self) -> State:
        return State(count=0, ended=False)

    def next(self, at: State) -> Element | None:
        if at.ended:
            return None
        try:
            if at._items is None or (self.reads_file and at._process != os.getpid()):
                at._items, at._process = itertools.islice(self.open(), at.count, None), os.getpid()
            item = next(at._items, _END)
        except BaseException as error:
            at._items, at.ended = None, isinstance(error, Exception)  # Ctrl-C must not end the data.
            raise
        if item is _END:
            at._items, at.ended = None, True
            return None
        at.count += 1
        return self.element(item)
