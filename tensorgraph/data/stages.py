"""The base of the stages that a pipeline is made of.

A stage never changes as it is read. All progress is in a `State`, a tree of plain data, which is what lets
an iterator go on after an error, move to another thread, and be written to a checkpoint.
"""

import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tensorgraph.graph.errors import OperandError

INFINITE, UNKNOWN = -1, -2
Element: TypeAlias = Any  # The eager tensors of an element, flat; or the index of a row, in `ordering`.


class State(types.SimpleNamespace):
    """Attributes that start with `_` are not saved, and are None until a stage makes them (again)."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__"):
            return None
        raise AttributeError(name)


class Stage:
    """Defines `next` or `read`. Both keep reporting the end once they have reached it."""

    source: "Stage"

    def start(self) -> State:
        return State(source=self.source.start())

    def next(self, at: State) -> Element | None:
        """The next element, or None at the end."""
        items = self.read(at, 1)
        return items[0] if items else None

    def read(self, at: State, limit: int) -> Sequence[Element]:
        """Up to `limit` elements; none only at the end. It takes several only if none of them can fail."""
        element = self.next(at)
        return () if element is None else (element,)

    def read_all(self, at: State, count: int) -> Sequence[Element]:
        """`count` elements, or as many as are left."""
        items = more = self.read(at, count)
        if 0 < len(items) < count:
            items = list(items)
            while more and len(items) < count:
                items += (more := self.read(at, count - len(items)))
        return items

    def elements(self) -> Iterator[Element]:
        at = self.start()
        while (element := self.next(at)) is not None:
            yield element

    def cardinality(self) -> int:
        return UNKNOWN

    def walk(self) -> Iterator["Stage"]:
        """This stage and all that feed it."""
        yield self
        for value in vars(self).values():
            for stage in value if type(value) is tuple else [value]:
                if isinstance(stage, Stage):
                    yield from stage.walk()

    # Where a stage can do the same work on indices or on whole batches, it overrides these two.

    def reordered(self, change: Callable[["Stage"], "Stage"]) -> "Stage":
        """Followed by a stage that picks and orders elements without looking at them."""
        return change(self)

    def batched(self, group: Callable[["Stage"], "Stage"]) -> "Stage | None":
        """Followed by stacking the lists of elements that `group` makes, if there is a short way."""
        return None


class OneToOne(Stage):
    """Has an element for each one of its source."""

    def cardinality(self) -> int:
        return self.source.cardinality()


class Apply(OneToOne):
    """Calls a function on each element."""

    def __init__(self, source: Stage, function: Callable[[Element], Element]) -> None:
        self.source, self.function = source, function

    def next(self, at: State) -> Element | None:
        element = self.source.next(at.source)
        return None if element is None else self.function(element)


class Listed(Stage):
    """Items that are at hand."""

    def __init__(self, items: Sequence[Element]) -> None:
        self.items = items

    def start(self) -> State:
        return State(index=0)

    def read(self, at: State, limit: int) -> Sequence[Element]:
        items = self.items[at.index : at.index + limit]
        at.index += len(items)
        return items

    def cardinality(self) -> int:
        return len(self.items)


def positive(value: Any, name: str) -> int:
    if (number := operator.index(value)) <= 0:
        raise OperandError(f"`{name}` must be greater than zero, but is {number}.")
    return number
