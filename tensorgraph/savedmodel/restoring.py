"""Fills objects from a checkpoint, by following the same edges through both.

Every value is read and checked before any is assigned. Where the checkpoint has an edge that an object
lacks, the restore waits, and goes on when a child of that name is set.
"""

import collections
import functools
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

from tensorgraph.eager.tracking import AutoTrackable, waiting
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import messages
from tensorgraph.formats.bundles import Bundle, index_path
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.errors import DataLossError, OperandError, UnimplementedError
from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.savedmodel.objects import (
    CONTAINERS,
    GRAPH_KEY,
    STATEFUL,
    VARIABLE_VALUE,
    ObjectGraph,
    members,
    saved_values,
)
from tensorgraph.savedmodel.watched import Watched, watched

COUNTER = "save_counter"  # Only `save` writes it and only `restore` makes it, so nobody misses it.


def stored_objects(bundle: Bundle) -> Any:
    """The nodes of a bundle's object graph."""
    if GRAPH_KEY not in bundle:
        problem = f"{bundle.prefix} is a name-based checkpoint. Read its tensors with tf.train.load_checkpoint."
        raise UnimplementedError(None, None, problem)
    origin = index_path(bundle.prefix)
    nodes = messages.parse(messages.TrackableObjectGraph, bundle.read(GRAPH_KEY).item(), origin).nodes
    if not nodes or any(not 0 <= edge.node_id < len(nodes) for node in nodes for edge in node.children):
        raise DataLossError(None, None, f"{origin} is damaged: its objects refer to one that is missing.")
    return nodes


class Restoration:
    """One restore. It keeps no object alive, and is itself kept by those that it waits on."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.nodes = bundle, stored_objects(bundle)
        self.edges = [{edge.local_name: edge.node_id for edge in node.children} for node in self.nodes]
        self.unused = {number for number, node in enumerate(self.nodes) if node.attributes}
        self.filled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._parents = collections.defaultdict(list)
        for parent, edges in enumerate(self.edges):
            for child in edges.values():
                self._parents[child].append(parent)

    def fill(self, *starts: tuple[Any, int, Any, str]) -> None:
        """Restores all that can be reached from each (object, its node, its parent, its name there)."""
        matches, seen = list(starts), set()
        for obj, number, *_ in matches:
            held = members(obj)
            for name, child in self.edges[number].items():
                if isinstance(held.get(name), STATEFUL + CONTAINERS) and (id(held[name]), child) not in seen:
                    seen.add((id(held[name]), child))
                    matches.append((held[name], child, obj, name))
        # An object that the checkpoint has twice takes the value on its shortest path.
        due = {id(m[0]): m[:2] for m in reversed(matches) if m[1] in self.unused and isinstance(m[0], STATEFUL)}
        with eagerly():
            for commit in [self._prepare(obj, number) for obj, number in reversed(due.values())]:
                commit()
        self.filled.update({key: obj for key, (obj, _) in due.items()})
        self.unused -= {number for _, number in due.values()}
        unfinished = self._unfinished()
        for match in reversed(matches):
            self._wait(unfinished, *match)

    def _prepare(self, obj: Any, number: int) -> Callable[[], Any]:
        keys = {attribute.name: attribute.checkpoint_key for attribute in self.nodes[number].attributes}
        if not isinstance(obj, Variable):
            if VARIABLE_VALUE in keys:
                raise OperandError(f"{keys[VARIABLE_VALUE]} is a variable in the checkpoint, but {obj!r} is not.")
            return obj._prepare_restore({name: self.bundle.read(key) for name, key in keys.items()})
        if VARIABLE_VALUE not in keys:
            raise OperandError(f"Cannot restore the variable {obj.name} from {', '.join(keys.values())}.")
        array = self.bundle.read(keys[VARIABLE_VALUE])
        value = EagerTensor(array, as_dtype(array.dtype))
        if value.dtype is not obj.dtype or not obj.shape.is_compatible_with(value.shape):
            raise OperandError(
                f"Cannot restore {keys[VARIABLE_VALUE]} from {self.bundle.prefix}: it was saved as "
                f"{value.spec}, which is incompatible with the variable {obj.name}, a "
                f"{obj.handle.spec.element}. Nothing was changed."
            )
        return functools.partial(obj.assign, value)

    def _unfinished(self) -> set[int]:
        """The nodes from which an unused value can be reached."""
        found, frontier = set(self.unused), list(self.unused)
        while frontier:
            fresh = set(self._parents[frontier.pop()]) - found
            found |= fresh
            frontier += fresh
        return found

    def _wait(self, unfinished: set[int], obj: Any, number: int, parent: Any, name: str) -> None:
        awaited = {label: child for label, child in self.edges[number].items() if child in unfinished}
        if not awaited:
            return
        if not isinstance(obj, AutoTrackable | Watched):
            place: Any = vars(parent) if isinstance(parent, AutoTrackable) else parent
            complete = all(isinstance(members(obj).get(label), STATEFUL + CONTAINERS) for label in awaited)
            if complete or not isinstance(place, list | dict) or (obj := watched(obj)) is None:
                return
            original: Any = place._original if isinstance(place, Watched) else place
            original[int(name) if isinstance(place, list) else name] = obj
        if id(obj) not in waiting:
            waiting[id(obj)] = {}
            weakref.finalize(obj, waiting.pop, id(obj))
        for label, child in awaited.items():
            waiting[id(obj)][label] = functools.partial(self._resume, label, child)

    def _resume(self, name: str, number: int, parent: Any) -> None:
        child = members(parent).get(name)
        if isinstance(child, STATEFUL + CONTAINERS):
            del waiting[id(parent)][name]
            self.fill((child, number, parent, name))
            if number in self._unfinished():  # The child may yet be replaced by a fuller one.
                waiting[id(parent)][name] = functools.partial(self._resume, name, number)

    def unfilled(self, root: Any, attached: Mapping[str, Any]) -> list[str]:
        graph = ObjectGraph(root, attached)
        found = zip(graph.objects, graph.paths)
        return [path for obj, path in found if id(obj) not in self.filled and path != COUNTER and saved_values(obj)]


class Status:
    """What `restore` returns. Unless it is asked, it warns at its end about variables that got no value."""

    def __init__(self, restoration: Restoration | None, root: Any, attached: Mapping[str, Any]) -> None:
        self._restoration, self._objects = restoration, (root, attached)
        self._report = weakref.finalize(self, _report, restoration, root, attached)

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
        """Raises AssertionError if no value at all was restored."""
        restoration = self._checked()
        counter = self._objects[1].get(COUNTER)
        if all(obj is counter for obj in restoration.filled.values()):
            raise AssertionError(f"Nothing in {restoration.bundle.prefix} matches these objects.")
        return self

    def assert_existing_objects_matched(self) -> Self:
        """Raises AssertionError if an object that exists by now got no value."""
        if problem := _unfilled(self._checked(), *self._objects):
            raise AssertionError(problem)
        return self

    def assert_consumed(self) -> Self:
        """Raises AssertionError unless every object got a value and every value was used."""
        restoration = self._checked()
        unused = sorted(restoration.unused - {restoration.edges[0].get(COUNTER)})
        if keys := [value.checkpoint_key for number in unused for value in restoration.nodes[number].attributes]:
            raise AssertionError(f"No object took these values of {restoration.bundle.prefix}: {_few(keys)}.")
        return self.assert_existing_objects_matched()


def _few(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def _unfilled(restoration: Restoration, root: Any, attached: Mapping[str, Any]) -> str | None:
    paths = restoration.unfilled(root, attached)
    return f"The checkpoint {restoration.bundle.prefix} has no value for {_few(paths)}." if paths else None


def _report(restoration: Restoration | None, root: Any, attached: Mapping[str, Any]) -> None:
    if restoration is not None and (problem := _unfilled(restoration, root, attached)):
        warnings.warn(f"{problem} If that is meant, call .expect_partial() on the result.", stacklevel=3)
