"""The Python state that a trace has read: globals, closure variables, attributes and items.

A trace keeps the values that it saw, as TensorFlow's does. `Reads.check` reports each one that has changed
since, once. Nothing here keeps an object alive but numbers, strings and tensors.
"""

import dis
import functools
import types
import weakref
from collections.abc import Callable
from operator import call, getitem
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.function.notices import StaleStateWarning, warn
from tensorgraph.graph.ir import Value
from tensorgraph.graph.tensor import EagerTensor, TensorLike

_DATA = (int, float, complex, str, bytes, type(None), np.generic, np.ndarray, EagerTensor)
_GONE = object()
_MISSING = (AttributeError, LookupError, TypeError, ValueError)  # The last is for an empty cell.
_ITEMS = "[]"  # The name for the elements of any array.
_ALWAYS, _PER_CALL = 32, 32  # The first calls check everything; later ones, this many reads on average.
_TARGET, _CLOSURE, _CONTENTS = (call,), (getattr, "__closure__"), (getattr, "cell_contents")

Path = tuple[Any, ...]  # An object, and the steps from it to a value. A step is a function, and its key if any.


class Read(NamedTuple):
    name: str
    label: str
    path: Path
    id: int
    data: Any  # The value that was read, or _GONE if it is not plain data.


class Reads:
    def __init__(self, function_name: str) -> None:
        self._function_name = function_name
        self._reads: dict[Any, Read] = {}
        self._written: set[str] = set()  # Names that traced code assigns to are its own business.
        self._containers: dict[int, Read] = {}
        self._calls, self._period = 0, 1
        self._unchanged: Callable[[], bool] | None = None

    def __len__(self) -> int:
        return len(self._reads)

    def note_function(self, function: types.FunctionType) -> None:
        """Notes the globals and closure variables of a function that is about to run."""
        loaded, stored = _names(function.__code__)
        self._written |= stored
        scope, ref = function.__globals__, weakref.ref(function)
        for name in loaded & scope.keys():
            self._note((id(scope), name), name, name, (scope, (getitem, name)))
        for k, (name, cell) in enumerate(zip(function.__code__.co_freevars, function.__closure__ or ())):
            self._note((id(cell), name), name, name, (ref, _TARGET, _CLOSURE, (getitem, k), _CONTENTS))

    def note_attribute(self, owner: Any, name: str, value: Any, label: str) -> None:
        if isinstance(owner, TensorLike) or (id(owner), name) in self._reads:
            return
        if isinstance(owner, types.ModuleType) and not isinstance(value, (*_DATA, dict, TensorLike)):
            return
        declared = getattr(type(owner), name, _GONE)
        computed = hasattr(declared, "__get__") and not isinstance(declared, types.MemberDescriptorType)
        stored = declared is not _GONE or name in getattr(owner, "__dict__", ())
        if stored and not computed and type(owner).__weakrefoffset__ and getattr(owner, name) is value:
            self._note((id(owner), name), name, label, (weakref.ref(owner), _TARGET, (getattr, name)))

    def note_item(self, owner: Any, key: str | int) -> None:
        if (parent := self._containers.get(id(owner))) is not None:
            path = (*parent.path, (getitem, key))
            self._note((id(owner), key), f"{parent.name}[]", f"{parent.label}[{key!r}]", path)

    def _note(self, key: Any, name: str, label: str, path: Path) -> None:
        value = _fetch(path)
        if key not in self._reads and value is not _GONE and not isinstance(value, types.ModuleType | Value):
            self._reads[key] = Read(name, label, path, id(value), value if _is_data(value) else _GONE)
            if type(value) in (dict, list):
                self._containers[id(value)] = self._reads[key]
            elif type(value) is np.ndarray:
                self._note((key, _ITEMS), _ITEMS, label, (*path, (_if_unchanged, _sample(value))))

    def include(self, other: "Reads") -> None:
        self._reads |= other._reads

    def settle(self) -> None:
        """At the end of the trace: forgets what the trace itself has changed, made or dropped."""
        self._containers.clear()
        self._reads = {
            key: read
            for key, read in self._reads.items()
            if read.name not in self._written and id(_fetch(read.path)) == read.id
        }

    def check(self) -> None:
        self._calls += 1
        if (unchanged := self._unchanged) is None:
            if self._changed():
                self._report()
            elif self._calls > _ALWAYS and self._reads:
                self._unchanged, self._period = self._compile(), 1 + len(self._reads) // _PER_CALL
        elif not self._calls % self._period:
            try:
                if unchanged():
                    return
            except _MISSING:
                pass
            self._report()

    def _changed(self) -> bool:
        return any(id(_fetch(read.path)) != read.id for read in self._reads.values())

    def _compile(self) -> Callable[[], bool]:
        """A native function that tells whether every object on the paths is still what it is now."""
        from tensorgraph.kernels import recipes

        steps: list[Any] = []
        numbers: dict[Any, int] = {}  # Paths share their starts.
        for path in (read.path for read in self._reads.values()):
            for end, (function, *key) in enumerate(path[1:], 2):
                if (start := tuple(map(id, path[:end]))) not in numbers:
                    operand = (path[0], 0) if end == 2 else (None, numbers[start[:-1]])
                    numbers[start] = len(steps)
                    steps.append((function, *operand, key, id(_fetch(path[:end]))))
        return recipes.unchanged(steps)

    def _report(self) -> None:
        stale, kept = [], {}
        for key, read in self._reads.items():
            now = _fetch(read.path)
            if id(now) == read.id or _equal(now, read.data):
                kept[key] = read._replace(id=id(now), data=now if _is_data(now) else _GONE)
            elif now is not _GONE:
                stale.append(read.label)
        self._reads, self._calls, self._unchanged = kept, 0, None
        if stale:
            names = ", ".join(f"`{label}`" for label in dict.fromkeys(stale))
            warn(
                f"{names} changed after {self._function_name} was traced, and the trace goes on using the "
                "old value. Pass it as an argument, keep it in a tf.Variable, or make a new tf.function.",
                StaleStateWarning,
            )


def _fetch(path: Path) -> Any:
    """The value now, or _GONE."""
    value = path[0]
    try:
        for function, *key in path[1:]:
            if function is getitem and type(value) not in (dict, list, tuple):
                return _GONE
            value = function(value, *key)
    except _MISSING:
        return _GONE
    return value


def _sample(array: np.ndarray) -> bytes:
    """All of a small array, and a few elements from all over a large one."""
    return (array if array.size <= 1024 else array.flat[:: array.size // 61]).tobytes()


def _if_unchanged(array: Any, sample: bytes) -> Any:
    """The very same sample, unless the array was written to."""
    now = _sample(array) if type(array) is np.ndarray else sample
    return sample if now == sample else now


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple):
        return len(value) <= 64 and all(isinstance(item, _DATA) for item in value)
    return isinstance(value, _DATA)


def _equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or not _is_data(a):
        return False
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, np.ndarray | EagerTensor):
        return a.dtype == b.dtype and np.size(a) <= 4096 and np.array_equal(a, b)
    return bool(a == b)


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that some code loads, and the globals, cells and attributes that it stores."""
    loaded, stored = set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            loaded.add(instruction.argval)
        elif instruction.opname in ("STORE_GLOBAL", "STORE_ATTR") or (
            instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        ):
            stored.add(instruction.argval)
        elif instruction.opname in ("STORE_SUBSCR", "STORE_SLICE"):
            stored.add(_ITEMS)
        elif isinstance(instruction.argval, types.CodeType):
            inner = _names(instruction.argval)
            loaded |= inner[0]
            stored |= inner[1]
    return frozenset(loaded), frozenset(stored)
