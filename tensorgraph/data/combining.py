"""Stages with several sources, and those that watch over one."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorgraph.data.sources import Rows
from tensorgraph.data.stages import INFINITE, UNKNOWN, Element, Listed, Stage, State
from tensorgraph.graph.errors import FailedPreconditionError, OperandError, OpError
from tensorgraph.primitives.reports import get_logger


@dataclass(eq=False)
class Zip(Stage):
    sources: tuple[Stage, ...]

    def start(self) -> State:
        return State(sources=[source.start() for source in self.sources])

    def next(self, at: State) -> Element | None:
        tensors, failure = [], None
        for source, position in zip(self.sources, at.sources):
            try:
                element = source.next(position)
            except OpError as error:  # The others move on too, or they would be out of step from here on.
                element, failure = (), failure or error
            if element is None:
                at.sources = []
                break
            tensors += element
        if failure is not None:
            raise failure
        return tensors if at.sources else None

    def cardinality(self) -> int:
        return min((n for source in self.sources if (n := source.cardinality()) != INFINITE), default=INFINITE)


def zipped(sources: Sequence[Stage]) -> Stage:
    """Columns that are read from the top make one table."""
    tables = [source for source in sources if isinstance(source, Rows) and isinstance(source.source, Listed)]
    if len(tables) < len(sources):
        return Zip(tuple(sources))
    return Rows.first(min(t.cardinality() for t in tables), [column for t in tables for column in t.columns])


@dataclass(eq=False)
class Concatenate(Stage):
    source: Stage
    second: Stage

    def start(self) -> State:
        return State(source=self.source.start(), second=None)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        if at.second is None:
            if items := self.source.read(at.source, limit):
                return items
            at.source, at.second = None, self.second.start()
        return self.second.read(at.second, limit)

    def cardinality(self) -> int:
        counts = self.source.cardinality(), self.second.cardinality()
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)


@dataclass(eq=False)
class Choose(Stage):
    """The next element of the option that each element of `source` names."""

    source: Stage
    options: tuple[Stage, ...]
    stop_on_empty: bool

    def start(self) -> State:
        return State(source=self.source.start(), options=[option.start() for option in self.options])

    def next(self, at: State) -> Element | None:
        while any(at.options) and (choice := self.source.next(at.source)) is not None:
            if not 0 <= (k := int(choice[0])) < len(self.options):
                raise OperandError(f"Cannot choose dataset {k} of {len(self.options)}.")
            if at.options[k] and (element := self.options[k].next(at.options[k])) is not None:
                return element
            at.options[k] = None
            if self.stop_on_empty:
                at.options = []
        return None

    def cardinality(self) -> int:
        endless = all(stage.cardinality() == INFINITE for stage in (self.source, *self.options))
        return INFINITE if endless else UNKNOWN


@dataclass(eq=False)
class Unique(Stage):
    source: Stage

    def start(self) -> State:
        return State(source=self.source.start(), seen={})

    def next(self, at: State) -> Element | None:
        while (element := self.source.next(at.source)) is not None:
            if (key := repr((element[0].dims, element[0]._array.tolist()))) not in at.seen:
                at.seen[key] = True
                return element
        return None


@dataclass(eq=False)
class IgnoreErrors(Stage):
    source: Stage
    log: bool

    def next(self, at: State) -> Element | None:
        while True:
            try:
                return self.source.next(at.source)
            except OpError as error:
                if self.log:
                    get_logger().warning("An element of a dataset was dropped: %s", error)


@dataclass(eq=False)
class Counted(Stage):
    """Has the number of elements that the user says it has, and checks that as it goes."""

    source: Stage
    count: int

    def start(self) -> State:
        return State(source=self.source.start(), seen=0)

    def next(self, at: State) -> Element | None:
        element = self.source.next(at.source)
        at.seen += element is not None
        if at.seen != self.count if element is None else 0 <= self.count < at.seen:
            found = at.seen if element is None else "more"
            raise FailedPreconditionError(None, None, f"Expected {self.count} elements, but found {found}.")
        return element

    def cardinality(self) -> int:
        return self.count
