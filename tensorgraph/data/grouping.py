"""Stages that put elements together, as batches or windows, and take them apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.data.stages import Apply, Element, Listed, Stage, State, positive
from tensorgraph.data.structure import OBJECT
from tensorgraph.graph.errors import DataLossError, OperandError
from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor


@dataclass(eq=False)
class Chunks(Stage):
    """Lists of `size` items."""

    source: Stage
    size: int
    drop_remainder: bool

    def next(self, at: State) -> Sequence[Element] | None:
        items = self.source.read_all(at.source, self.size)
        return items if len(items) >= (self.size if self.drop_remainder else 1) else None

    def cardinality(self) -> int:
        total = self.source.cardinality()
        return total if total < 0 else total // self.size if self.drop_remainder else -(-total // self.size)


def batch(source: Stage, group: Callable[[Stage], Stage]) -> Stage:
    return source.batched(group) or Apply(group(source), stack)


def stack(items: Sequence[Element]) -> Element:
    return list(map(_stack, zip(*items)))


def _stack(tensors: Sequence[Tensor]) -> Tensor:
    arrays, dtype = [x._array for x in tensors], tensors[0].dtype
    try:
        return EagerTensor(np.stack(arrays) if dtype.kind == "s" else np.array(arrays, dtype.numpy), dtype)
    except ValueError:
        other = next(x for x in tensors if x.dims != tensors[0].dims)
        raise OperandError(f"Cannot batch the shapes {tensors[0].shape} and {other.shape}; use padded_batch.") from None


def pad(items: Sequence[Element], shapes: Sequence[Sequence[int]], fills: Sequence[Tensor]) -> Element:
    """One batch. A size of -1 is that of the largest element."""
    results = []
    for tensors, shape, fill in zip(zip(*items), shapes, fills):
        if any(len(x.dims) != len(shape) for x in tensors):
            raise OperandError(f"Cannot pad to rank {len(shape)} the shapes {[x.dims for x in tensors]}.")
        largest = list(map(max, zip(*[x.dims for x in tensors])))
        sizes = [found if size < 0 else size for size, found in zip(shape, largest)]
        if any(found > size for size, found in zip(sizes, largest)):
            raise DataLossError(None, None, f"Cannot pad to {sizes} elements whose sizes reach {largest}.")
        padded = np.full((len(tensors), *sizes), fill._array, fill.dtype.numpy)
        for k, x in enumerate(tensors):
            padded[k, ...][tuple(map(slice, x.dims)) or ...] = x._array
        results.append(EagerTensor(padded, fill.dtype))
    return results


@dataclass(eq=False)
class Unbatch(Stage):
    source: Stage
    size: Any  # Of every batch, if that is known.

    def start(self) -> State:
        return State(source=self.source.start(), batch=None, index=0, count=0)

    def next(self, at: State) -> Element | None:
        while at.index == at.count:
            if (whole := self.source.next(at.source)) is None:
                return None
            at.batch, at.index, at.count = whole, 0, row_count([x.dims for x in whole])
        at.index += 1
        return [EagerTensor(x._array[at.index - 1, ...], x.dtype) for x in at.batch]

    def cardinality(self) -> int:
        total = self.source.cardinality()
        return super().cardinality() if self.size is None else total if total < 0 else total * self.size


def row_count(shapes: Sequence[Any]) -> Any:
    """The size of the first axis, which tensors that are taken apart must share. None if no shape says."""
    if () in shapes:
        raise OperandError("A scalar has no rows to be taken apart into; each tensor needs rank 1 or more.")
    sizes = {shape[0] for shape in shapes if shape is not None and isinstance(shape[0], int)}
    if len(sizes) > 1:
        raise OperandError(f"All tensors must have as many rows, but the first sizes are {sorted(sizes)}.")
    return sizes.pop() if sizes else None


@dataclass(eq=False)
class Windows(Stage):
    """Sliding windows, as a dataset for each tensor of the element."""

    source: Stage
    span: int  # From the first element of a window to its last.
    shift: int
    stride: int
    drop_remainder: bool

    def start(self) -> State:
        return State(source=self.source.start(), items=[], gap=0)

    def next(self, at: State) -> Element | None:
        while len(at.items) < self.span and (element := self.source.next(at.source)) is not None:
            if at.gap:
                at.gap -= 1
            else:
                at.items.append(element)
        if len(at.items) < (self.span if self.drop_remainder else 1):
            return None
        window = at.items[:: self.stride]
        at.items, at.gap = at.items[self.shift :], max(self.shift - self.span, 0)
        return [Handle(Listed([[x] for x in column]), OBJECT) for column in zip(*window)]

    def cardinality(self) -> int:
        total = self.source.cardinality()
        return total if total < 0 else len(range(self.span - 1 if self.drop_remainder else 0, total, self.shift))


@dataclass(eq=False)
class Groups(Stage):
    """Pairs of a key and `size(key)` elements that have it. What is left comes last, in order."""

    source: Stage
    key: Callable[[Element], int]
    size: Callable[[int], int]
    drop_remainder: bool = False

    def start(self) -> State:
        return State(source=self.source.start(), groups={})

    def next(self, at: State) -> tuple[int, list[Element]] | None:
        while (element := self.source.next(at.source)) is not None:
            key = self.key(element)
            if key not in at.groups:
                at.groups[key] = State(size=positive(self.size(key), "window_size"), items=[])
            at.groups[key].items.append(element)
            if len(at.groups[key].items) == at.groups[key].size:
                return key, at.groups.pop(key).items
        if self.drop_remainder or not at.groups:
            return None
        return min(at.groups), at.groups.pop(min(at.groups)).items
