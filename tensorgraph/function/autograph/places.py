"""Where a block keeps what it changes: variables, attributes, items, and the contents of lists and dicts."""

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.function.staging import UNDEFINED, Mismatch
from tensorgraph.function.trace import current_trace
from tensorgraph.graph import nest


class Place:
    """A value of its own. The subclasses are the program's."""

    carried = True  # Its value is needed after the block, or by the next iteration.
    outlives = True  # If a loop is the first to set it, it is needed afterwards.
    mutated = False  # The block may change the value itself, so each trace of the block gets a copy.

    def __init__(self, label: str, value: Any, mutated: bool = False) -> None:
        self.label, self.value, self.mutated = label, value, mutated

    def get(self) -> Any:
        return self.value

    def put(self, value: Any) -> None:
        self.value = value

    def put_copy(self, value: Any) -> None:
        if self.mutated:
            value = nest.map_structure(lambda leaf: leaf, value, expand_composites=True)
        self.put(value)

    def settle(self, before: Any, value: Any) -> None:
        """Puts the value that comes out of the graph."""
        self.put(value)

    def reject(self, mismatch: Mismatch) -> None:
        raise mismatch.error


class Outgrown:
    """Left in a Python list that a TensorList has replaced, for any other name that the list has."""

    def __repr__(self) -> str:
        return "<items added by another name under a tensor condition>"


class Name(Place):
    rebound = True  # Otherwise the block only changes the list or the dict, which may have other names.

    def __init__(self, name: str, cell: types.CellType | None, scope: dict[str, Any]) -> None:
        self.name, self._cell, self._scope = name, cell, scope
        self.label = "The return value" if name == "ag__result" else f"`{name}`"

    def get(self) -> Any:
        try:
            return self._scope[self.name] if self._cell is None else self._cell.cell_contents
        except (KeyError, ValueError):
            return UNDEFINED

    def put(self, value: Any) -> None:
        if self._cell is None:
            self._scope[self.name] = value
            if value is UNDEFINED:
                del self._scope[self.name]
        else:
            self._cell.cell_contents = value
            if value is UNDEFINED:
                del self._cell.cell_contents

    def settle(self, before: Any, value: Any) -> None:
        if not self.rebound and isinstance(before, list | dict) and value is not before:
            if type(value) is type(before):
                value = _refilled(before, value)
            elif isinstance(before, list):
                before.append(Outgrown())
        self.put(value)

    def reject(self, mismatch: Mismatch) -> None:
        """Unsets the variable. If it is read after all, the trace turns Python's NameError into this one."""
        trace = current_trace()
        if trace is None or self.name == "ag__result":
            raise mismatch.error
        trace.unmerged[self.name] = mismatch.error
        self.put(UNDEFINED)


class Part(Place):
    """A part of an object."""

    outlives, mutated = False, True

    def __init__(self, text: str, find: Callable[[], Any], key: Any = None) -> None:
        self.label, self._find, self.key = f"`{text}`", find, key
        self.owner: Any = None

    def locate(self) -> bool:
        """Looks the object up, before the block. A part that the block itself adds is left to Python."""
        try:
            self.owner = self._find()
        except (AttributeError, LookupError, NameError, TypeError):
            return False
        return self.get() is not UNDEFINED


class Attribute(Part):
    def get(self) -> Any:
        return getattr(self.owner, self.key, UNDEFINED)

    def put(self, value: Any) -> None:
        setattr(self.owner, self.key, value)


class Item(Part):
    def get(self) -> Any:
        try:
            return self.owner[self.key] if isinstance(self.owner, list | dict) else UNDEFINED
        except LookupError:
            return UNDEFINED

    def put(self, value: Any) -> None:
        self.owner[self.key] = value


class Contents(Part):
    def get(self) -> Any:
        return copy.copy(self.owner) if isinstance(self.owner, list | dict) else UNDEFINED

    def put(self, value: Any) -> None:
        _refilled(self.owner, value)


def _refilled(container: Any, contents: Any) -> Any:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)
    return container


class State:
    """All that a statement may change. `mention` is a function that names its variables."""

    def __init__(
        self,
        mention: types.FunctionType,
        rebound: Sequence[str],
        mutated: Sequence[str],
        carried: Sequence[str],
        read_after: Sequence[str],
        parts: Sequence[Part],
    ) -> None:
        cells = dict(zip(mention.__code__.co_freevars, mention.__closure__ or ()))
        self.names = {name: Name(name, cells.get(name), mention.__globals__) for name in (*rebound, *mutated)}
        for name, place in self.names.items():
            place.rebound, place.mutated = name in rebound, name in mutated
            place.carried, place.outlives = name in carried or not place.rebound, name in read_after
        self._parts = parts

    def places(self) -> list[Place]:
        return [*self.names.values(), *filter(Part.locate, self._parts)]
