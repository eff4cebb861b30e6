"""Stages that pick and order items without looking at them, so that they serve indices and elements alike."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorgraph.data.stages import INFINITE, Element, OneToOne, Stage, State
from tensorgraph.primitives.random import Philox

PIECE = 1 << 16  # The most items that are asked for at once, to be held or thrown away.


@dataclass(eq=False)
class Take(Stage):
    source: Stage
    count: int

    def start(self) -> State:
        return State(source=self.source.start(), left=self.count)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        items = self.source.read(at.source, min(limit, at.left)) if at.left else ()
        at.left -= len(items)
        return items

    def cardinality(self) -> int:
        total = self.source.cardinality()
        return self.count if total == INFINITE else min(total, self.count)


@dataclass(eq=False)
class Stride(Stage):
    """The item at `first`, and every `step`th after it."""

    source: Stage
    first: int
    step: int = 1

    def start(self) -> State:
        return State(source=self.source.start(), gap=self.first)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        while items := self.source.read(at.source, min(at.gap + (limit - 1) * self.step + 1, PIECE)):
            picked = items[at.gap :: self.step]
            at.gap += len(picked) * self.step - len(items)
            if picked:
                return picked
        return ()

    def cardinality(self) -> int:
        total = self.source.cardinality()
        return total if total < 0 else len(range(self.first, total, self.step))


@dataclass(eq=False)
class Repeat(Stage):
    source: Stage
    count: int  # Negative for ever.

    def start(self) -> State:
        return State(source=None, left=sys.maxsize if self.count < 0 else self.count)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        while at.left:
            fresh = at.source is None
            at.source = at.source or self.source.start()
            if items := self.source.read(at.source, limit):
                return items
            at.source, at.left = None, 0 if fresh and self.count < 0 else at.left - 1
        return ()

    def cardinality(self) -> int:
        total = self.source.cardinality()
        if 0 in (total, self.count):
            return 0
        return INFINITE if self.count < 0 else total if total < 0 else total * self.count


class Seeds:
    """Gives each pass over a dataset its stream of random words, which are those that TensorFlow draws."""

    def __init__(self, pair: Sequence[int], vary: bool) -> None:
        self.pair, self.vary, self.passes = list(pair), vary, 0

    def stream(self) -> State:
        self.passes += 1
        pair = draw(State(pair=self.pair, drawn=2 * self.passes - 2), 2).tolist() if self.vary else self.pair
        return State(pair=pair, drawn=0)


def draw(stream: State, count: int) -> np.ndarray:
    if stream._words is None or stream.drawn + count > stream._first + len(stream._words):
        block, (key, high) = stream.drawn // 4, stream.pair
        blocks = max(count, min(stream.drawn + 256, PIECE // 2)) // 4 + 2
        stream._words = Philox().reference(np.array([block, high, key], np.int64), blocks).ravel().astype(np.int64)
        stream._first = 4 * block
    start = stream.drawn - stream._first
    stream.drawn += count
    return stream._words[start : start + count]


@dataclass(eq=False)
class Shuffle(OneToOne):
    """Draws each item from the next `size`. Those are `items[head:]`, with any that were read ahead."""

    source: Stage
    size: int
    seeds: Seeds

    def start(self) -> State:
        return State(source=self.source.start(), random=self.seeds.stream(), items=[], head=0, ended=False)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        items, head, size = at.items, at.head, self.size
        while not at.ended and len(items) - head < size:
            items += (more := self.source.read(at.source, min(head + size + limit - 1 - len(items), PIECE)))
            at.ended = not more
        end = len(items)
        stop = min(head + limit, end if at.ended else end - size + 1)
        for i, j in enumerate(_partners(draw(at.random, stop - head), head, size, end), head):
            items[i], items[j] = items[j], items[i]
        picked, at.head = items[head:stop], stop
        items[head:stop] = [None] * len(picked)
        if 2 * stop > end:
            del items[:stop]
            at.head = 0
        return picked


def _partners(words: np.ndarray, head: int, size: int, end: int) -> list[int]:
    """For each position from `head` on, one among the next `size` that lie before `end`."""
    if len(words) == 1:
        return [head + words.item() % min(size, end - head)]
    positions = np.arange(head, head + len(words))
    return (positions + words % np.minimum(size, end - positions)).tolist()


@dataclass(eq=False)
class RandomWords(Stage):
    seeds: Seeds

    def start(self) -> State:
        return self.seeds.stream()

    def read(self, at: State, limit: int) -> Sequence[int]:
        return draw(at, limit).tolist()

    def cardinality(self) -> int:
        return INFINITE
