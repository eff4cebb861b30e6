"""What a restore returns: how well the checkpoint and the objects matched."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

from tensorgraph.eager.tracking import Trackable
from tensorgraph.eager.variable import Variable
from tensorgraph.savedmodel.objects import ObjectGraph, saved_values
from tensorgraph.savedmodel.restoring import COUNTER, Restoration


class Status:
    """Unless it is asked, it warns at its end about variables that got no value."""

    def __init__(self, restoration: Restoration | None, objects: Callable[[], ObjectGraph]) -> None:
        self._restoration, self._objects = restoration, objects
        self._report = weakref.finalize(self, _report, restoration, objects)

    def expect_partial(self) -> Self:
        """Silences the warning."""
        self._report.detach()
        return self

    def _checked(self) -> Restoration:
        self.expect_partial()
        if self._restoration is None:
            raise AssertionError("Nothing was restored, because the path was None.")
        return self._restoration

    def assert_nontrivial_match(self) -> Self:
        """Raises AssertionError if nothing but the root has matched."""
        restoration = self._checked()
        if not restoration.matched_any:
            raise AssertionError(f"Nothing in {restoration.bundle.prefix} matches these objects.")
        return self

    def assert_existing_objects_matched(self) -> Self:
        """Raises AssertionError if an object that exists by now got no value."""
        if problem := _unfilled(self._checked(), self._objects()):
            raise AssertionError(problem)
        return self

    def assert_consumed(self) -> Self:
        """Raises AssertionError unless every object got a value and every value was used."""
        restoration = self._checked()
        if keys := restoration.unused_keys():
            raise AssertionError(f"No object took these values of {restoration.bundle.prefix}: {_few(keys)}.")
        return self.assert_existing_objects_matched()

    def run_restore_ops(self, session: Any = None) -> None:
        """Does nothing: a restore is done when it returns."""
        self._checked()

    def initialize_or_restore(self, session: Any = None) -> None:
        """Does nothing: a variable has a value from the start."""


def _few(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def _unfilled(restoration: Restoration, graph: ObjectGraph) -> str | None:
    required, seen = [0], {0, graph.children[0].get(COUNTER)}
    for number in required:
        obj = graph.objects[number]
        optional = obj._optional_children() if isinstance(obj, Trackable) else {}
        below = [child for name, child in graph.children[number].items() if name not in optional]
        below += [slot["slot_variable_node_id"] for slot in graph.slots.get(number, ())]
        required += [child for child in dict.fromkeys(below) if child not in seen]
        seen.update(below)
    missed = [number for number in required if id(graph.objects[number]) not in restoration.filled]
    paths = [graph.paths[k] for k in missed if isinstance(graph.objects[k], Variable) or saved_values(graph.objects[k])]
    return f"The checkpoint {restoration.bundle.prefix} has no value for {_few(paths)}." if paths else None


def _report(restoration: Restoration | None, objects: Callable[[], ObjectGraph]) -> None:
    if restoration is not None and (problem := _unfilled(restoration, objects())):
        warnings.warn(f"{problem} If that is meant, call .expect_partial() on the result.", stacklevel=3)
