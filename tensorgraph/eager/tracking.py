"""How objects tell checkpoints and SavedModels what they hold.

A saved model is a graph of objects whose edges have names. Its nodes are variables, `Trackable`s, and the
lists, tuples and dicts that hold either. The names are stored, so they can never change once released.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# By the id of an object, and then by the name of a child that a restore waits for: what to call with the object,
# the name and the child when it is set. Under ANY_CHILD is what to call for every name.
waiting: dict[int, dict[Any, Callable[[Any, str, Any], None]]] = {}
ANY_CHILD, SLOTS = object(), object()  # Under SLOTS is what to call when there may be new slot variables.


def announce(obj: Any, children: Mapping[Any, Any]) -> None:
    """Lets a restore that waits on `obj` fill these new children."""
    if waits := waiting.get(id(obj)):
        for name, child in children.items():
            if resume := waits.get(name, waits.get(ANY_CHILD)):
                resume(obj, name, child)


class Trackable:
    """An object that can be saved. It overrides the methods that it needs."""

    def _trackable_children(self) -> Mapping[str, Any]:
        """The objects that it holds, by name. Those that cannot be saved are skipped."""
        return {}

    def _optional_children(self) -> Mapping[str, Any]:
        """Children that a restore tries last, and does not miss. Only those in `_trackable_children` are saved."""
        return {}

    def _checkpoint_slot(self, variable: Any, name: str) -> Any:
        """The variable of this name that it keeps for another, as a TF2 optimizer does, or None.

        An object with the methods `get_slot_names` and `get_slot` has its slots saved with their variables.
        """
        try:
            return self.get_slot(variable, name) if hasattr(self, "get_slot") else None
        except KeyError:
            return None

    def _announce(self) -> None:
        """To call after it gains children or slots other than by setting an attribute or adding to a list or dict."""
        announce(self, {**self._trackable_children(), SLOTS: None} if waiting.get(id(self)) else {})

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
        if (waits := waiting.get(id(self))) and (name in waits or ANY_CHILD in waits):
            announce(self, {name: self._trackable_children().get(name)})
