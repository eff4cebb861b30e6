"""Lists and dicts that tell a waiting restore about new items.

One takes the place of a plain container only when a checkpoint has items that the container still lacks.
It passes everything on to the original, which other code may hold too.
"""

import collections
import copy
import functools
from collections.abc import Callable
from typing import Any

from tensorgraph.eager.tracking import announce
from tensorgraph.savedmodel.objects import members

_PLAIN = (list, dict, collections.OrderedDict, collections.defaultdict)
_OWN = {"__new__", "__init__", "__getattribute__", "__class_getitem__", "__reduce__", "fromkeys", "append"}
_LOOKUPS = {"__getitem__", "get", "__len__", "__contains__"}
_ADDING = {"extend", "insert", "update", "setdefault", "__setitem__", "__iadd__", "__ior__"}


class Watched:
    _original: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(container)(items)` gives a plain container."""
        return cls.__bases__[-1](*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return copy.copy, (self._original,)

    def _mirror(self) -> None:
        """Code in C reads the base's own items."""
        base: Any = list if isinstance(self, list) else dict
        base.clear(self)
        base.__init__(self, self._original)


def _append(self: Any, item: Any) -> None:
    """Apart from the other methods, which take time in proportion to the length."""
    self._original.append(item)
    list.append(self, item)
    announce(self, {str(len(self) - 1): item})


def _delegate(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        original = self._original
        defaults = name == "__getitem__" and isinstance(original, collections.defaultdict) and args[0] not in original
        before = dict(members(original)) if name in _ADDING or defaults else None
        result = getattr(original, name)(*args, **kwargs)
        if name not in _LOOKUPS or defaults:
            self._mirror()
        if before is not None:
            announce(self, {key: item for key, item in members(original).items() if before.get(key) is not item})
            if name == "setdefault" or defaults:  # The restore may have put a stand-in in the item's place.
                return original[args[0]]
        return self if result is original else result

    return method


@functools.cache
def _watching(base: type) -> Any:
    names = {name for kind in base.__mro__[:-1] for name, value in vars(kind).items() if callable(value)} - _OWN
    methods = {name: _delegate(name) for name in names} | ({"append": _append} if base is list else {})
    return type(f"Watched{base.__name__.title()}", (Watched, base), methods)


def watched(container: Any) -> Any:
    """The stand-in for a list or a dict, or None for a container whose type would be lost."""
    if (base := type(container)) not in _PLAIN:
        return None
    stand_in = base.__new__(_watching(base))
    stand_in._original = container
    if base is collections.defaultdict:
        stand_in.default_factory = container.default_factory
    stand_in._mirror()
    return stand_in
