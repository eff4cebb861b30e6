"""Stages that call the user's functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorgraph.data.functions import Traced
from tensorgraph.data.grouping import batch
from tensorgraph.data.sources import Rows
from tensorgraph.data.stages import Apply, Element, OneToOne, Stage, State
from tensorgraph.graph.tensor import Tensor


class Map(Apply):
    function: Traced

    def is_table(self) -> bool:
        """Whether each element depends on a row in memory alone, and so may be computed at any time."""
        program, source = self.function.program, self.source
        rows = isinstance(source, Rows) or (isinstance(source, Map) and source.is_table())
        return rows and program.batchable and not program.effect

    def reordered(self, change: Callable[[Stage], Stage]) -> Stage:
        return Map(self.source.reordered(change), self.function) if self.is_table() else change(self)

    def batched(self, group: Callable[[Stage], Stage]) -> Stage | None:
        program = self.function.program
        # A source that does anything itself could assign to a variable between two elements of a batch.
        if not program.batchable or (program.effect and not isinstance(self.source, Rows)):
            return None
        return Map(batch(self.source, group), Traced(program.batched, self.function.captured))


@dataclass(eq=False)
class Filter(Stage):
    source: Stage
    keeps: Traced

    def next(self, at: State) -> Element | None:
        while (element := self.source.next(at.source)) is not None:
            if self.keeps(element)[0]:
                return element
        return None


@dataclass(eq=False)
class TakeWhile(Stage):
    source: Stage
    keeps: Traced

    def next(self, at: State) -> Element | None:
        element = at.source and self.source.next(at.source)
        if element is not None and self.keeps(element)[0]:
            return element
        at.source = None
        return None


@dataclass(eq=False)
class Scan(OneToOne):
    source: Stage
    initial: Sequence[Tensor]
    step: Traced

    def start(self) -> State:
        return State(source=self.source.start(), carried=self.initial)

    def next(self, at: State) -> Element | None:
        if (element := self.source.next(at.source)) is None:
            return None
        results = self.step([*at.carried, *element])
        at.carried = results[: len(at.carried)]
        return results[len(at.carried) :]


@dataclass(eq=False)
class Interleave(Stage):
    """Opens a stage for each element, `cycle` at a time, and takes `block` elements from each in turn."""

    source: Stage
    open: Callable[[Element], Stage]
    cycle: int
    block: int = 1

    def start(self) -> State:
        return State(source=self.source.start(), slots=[None] * self.cycle, turn=0, taken=0)

    def next(self, at: State) -> Element | None:
        while True:
            slot, element = at.slots[at.turn], None
            if slot is None and (origin := self.source.next(at.source)) is not None:
                stage = self.open(origin)
                slot = at.slots[at.turn] = State(origin=origin, inner=stage.start(), _stage=stage)
            if slot is not None:
                slot._stage = slot._stage or self.open(slot.origin)
                if (element := slot._stage.next(slot.inner)) is None:
                    at.slots[at.turn] = None
            elif not any(at.slots):
                return None
            at.taken += 1
            if element is None or at.taken == self.block:
                at.turn, at.taken = (at.turn + 1) % len(at.slots), 0
            if element is not None:
                return element
