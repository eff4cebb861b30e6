"""How objects tell checkpoints and SavedModels what they hold.

A saved model is a graph of objects whose edges have names. Its nodes are variables, `Trackable`s, and the
lists, tuples and dicts that hold either. The names are stored, so they can never change once released.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# By the id of an object and the name of a child that a restore waits for: what to call when it is set.
waiting: dict[int, dict[str, Callable[[Any], None]]] = {}


class Trackable:
    """An object that can be saved. It overrides the methods that it needs."""

    def _trackable_children(self) -> Mapping[str, Any]:
        """The objects that it holds, by name. Those that cannot be saved are skipped."""
        return {}

    def _saved_values(self) -> Mapping[str, np.ndarray]:
        """Its own state, by name: arrays of numbers, or of `bytes` objects. Loading never unpickles."""
        return {}

    def _prepare_restore(self, values: Mapping[str, np.ndarray]) -> Callable[[], None]:
        """Checks saved values, and returns a function that puts them in place and cannot fail.

        It changes nothing itself, so that a restore that fails anywhere leaves every object as it was.
        """
        raise ValueError(f"The checkpoint has the values {list(values)}, which {self!r} does not take.")


class AutoTrackable(Trackable):
    """An object whose children are its attributes."""

    def _trackable_children(self) -> Mapping[str, Any]:
        return vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in waiting.get(id(self), ()):
            waiting[id(self)][name](self)
