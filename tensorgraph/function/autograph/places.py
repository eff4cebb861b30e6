"""Where a block keeps what it changes: variables, attributes, items, and the contents of lists and dicts."""

import copy
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorgraph.eager.variable import Variable
from tensorgraph.function.autograph.iterables import is_dataset
from tensorgraph.function.autograph.jumps import RESULT
from tensorgraph.function.notices import warn
from tensorgraph.function.staging import DATA, UNDEFINED, Mismatch
from tensorgraph.function.tensor_list import TensorList
from tensorgraph.function.trace import current_trace
from tensorgraph.graph import nest
from tensorgraph.graph.ir import Value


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
        self.identity = name, id(scope if cell is None else cell)
        self.label = "The return value" if name == RESULT else f"`{name}`"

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
            (old, tree), (new, other) = (nest.split(x, expand_composites=True) for x in (before, value))
            if tree == other and all(map(operator.is_, old, new)):
                value = before
            elif type(value) is type(before):
                value = _refilled(before, value)
            elif isinstance(before, list):
                before.append(Outgrown())
        self.put(value)

    def reject(self, mismatch: Mismatch) -> None:
        """Unsets the variable. If it is read after all, the trace turns Python's NameError into this one."""
        trace = current_trace()
        if trace is None or self.name == RESULT:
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
        """Looks the object up, before the block."""
        try:
            self.owner = self._find()
        except (AttributeError, LookupError, NameError, TypeError):
            return False
        return True


class Attribute(Part):
    def get(self) -> Any:
        return getattr(self.owner, self.key, UNDEFINED)

    def put(self, value: Any) -> None:
        if value is not UNDEFINED:
            setattr(self.owner, self.key, value)
        elif self.key in getattr(self.owner, "__dict__", ()):
            delattr(self.owner, self.key)


class Item(Part):
    def get(self) -> Any:
        try:
            return self.owner[self.key] if isinstance(self.owner, list | dict) else UNDEFINED
        except LookupError:
            return UNDEFINED

    def put(self, value: Any) -> None:
        if value is not UNDEFINED:
            self.owner[self.key] = value
        elif isinstance(self.owner, dict):
            self.owner.pop(self.key, None)


class Contents(Part):
    """All items of a list or a dict, but for the variables and layers that the block adds to a dict."""

    def locate(self) -> bool:
        found = super().locate() and isinstance(self.owner, list | dict)
        self._keys = set(self.owner) if isinstance(self.owner, dict) else set()
        return found

    def _built(self) -> dict[Any, Any]:
        items = self.owner.items() if isinstance(self.owner, dict) else ()
        return {key: value for key, value in items if key not in self._keys and is_built(value)}

    def get(self) -> Any:
        contents = copy.copy(self.owner)
        for key in self._built():
            del contents[key]
        return contents

    def put(self, value: Any) -> None:
        _refilled(self.owner, value | built if (built := self._built()) else value)


class Assigned(Place):
    """Whether any iteration has set a variable that had no value before its loop."""

    def __init__(self, variable: Name) -> None:
        super().__init__(f"Whether {variable.label} is set", False)
        self.variable, self._seen = variable, UNDEFINED

    def get(self) -> Any:
        now = self.variable.get()
        # A constant that is set again is the same object, so only tensors can tell.
        telling = now is UNDEFINED or any(isinstance(leaf, Value) for leaf in nest.flatten(now, True))
        return self.value if now is self._seen and telling else True

    def put(self, value: Any) -> None:
        self.value, self._seen = value, self.variable.get()


def is_built(value: Any) -> bool:
    """Whether this holds a variable or a layer, which is made once whichever way the graph goes."""
    leaves = nest.flatten(value, expand_composites=True)
    return value is not UNDEFINED and any(
        isinstance(leaf, Variable) or not isinstance(leaf, (*DATA, type(None))) for leaf in leaves
    )


def _refilled(container: Any, contents: Any) -> Any:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)
    return container


class State:
    """All that a statement may change. `mention` is a function that names its variables.

    Those that are `lent` to a call may be lists that it fills. Those `spent` must not be one-shot iterators.
    """

    def __init__(
        self,
        mention: types.FunctionType,
        rebound: Sequence[str],
        mutated: Sequence[str],
        carried: Sequence[str],
        read_after: Sequence[str],
        lent: Sequence[str],
        spent: Sequence[str],
        parts: Sequence[Part],
    ) -> None:
        cells = dict(zip(mention.__code__.co_freevars, mention.__closure__ or ()))
        self.names = {name: Name(name, cells.get(name), mention.__globals__) for name in (*rebound, *mutated)}
        for name, place in self.names.items():
            place.rebound, place.mutated = name in rebound, name in mutated
            place.carried, place.outlives = name in carried or not place.rebound, name in read_after
        self._parts = parts
        self._lent, self._spent = ([Name(x, cells.get(x), mention.__globals__) for x in xs] for xs in (lent, spent))
        for place in self._lent:
            place.rebound, place.mutated = False, True

    def places(self) -> list[Place]:
        for place in self._spent:
            if isinstance(value := place.get(), Iterator) and not is_dataset(value):
                warn(
                    f"{place.label} is a Python iterator, so under control flow on a tensor it advances "
                    "while tracing, and not as the function runs. Use a list, a tensor or a dataset."
                )
        lent = [place for place in self._lent if type(place.get()) in (list, dict, TensorList)]
        return [*self.names.values(), *lent, *(part for part in self._parts if part.locate())]
