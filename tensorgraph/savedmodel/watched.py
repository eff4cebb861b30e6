"""Lists and dicts that tell a waiting restore about new items.

One takes the place of a plain container only when a checkpoint has items that the container still lacks.
It passes everything on to the original, which other code may hold too.
"""

from collections.abc import Callable
from typing import Any

from tensorgraph.eager.tracking import waiting


class Watched:
    def __init__(self, original: Any) -> None:
        self._original = original
        super().__init__(original)  # type: ignore[call-arg]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self._original), (self._original,)


class WatchedList(Watched, list):
    pass


class WatchedDict(Watched, dict):
    pass


def _delegate(base: Any, name: str, adds: bool) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._original, name)(*args, **kwargs)
        if name not in ("__getitem__", "get", "__len__", "__contains__"):
            base.clear(self)  # Code in C reads the base's own items.
            base.__init__(self, self._original)
        for resume in list(waiting.get(id(self), {}).values()) if adds else ():
            resume(self)
        return self if result is self._original else result

    return method


_ADDING = {"append", "extend", "insert", "update", "setdefault", "__setitem__", "__iadd__", "__ior__"}
for _kind, _base in ((WatchedList, list), (WatchedDict, dict)):
    for _name in vars(_base).keys() - {"__new__", "__init__", "__getattribute__", "__class_getitem__"}:
        if callable(vars(_base)[_name]):
            setattr(_kind, _name, _delegate(_base, _name, _name in _ADDING))


def watched(container: Any) -> Any:
    """The stand-in for a list or a dict, or None for a container whose type would be lost."""
    if type(container) is list:
        return WatchedList(container)
    return WatchedDict(container) if type(container) is dict else None
