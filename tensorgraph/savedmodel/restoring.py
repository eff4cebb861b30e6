"""Fills objects from a checkpoint: by following the same edges through both, or else by variables' names.

The whole checkpoint is checked, and then each value against its object, before any is assigned. The values are
read again to assign them, so none waits in memory. Where the checkpoint has more than the objects do, the
restore waits, and goes on when the missing child is set.
"""

import collections
import contextlib
import functools
import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tensorgraph.eager.tracking import ANY_CHILD, SLOTS, AutoTrackable, Trackable, waiting
from tensorgraph.eager.variable import Variable, locked
from tensorgraph.formats import files, messages
from tensorgraph.formats.bundles import Bundle
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.dtypes import string
from tensorgraph.graph.errors import DataLossError, OperandError
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.savedmodel.objects import CONTAINERS, GRAPH_KEY, STATEFUL, VARIABLE_VALUE, is_kept, members
from tensorgraph.savedmodel.watched import Watched, watched

COUNTER = "save_counter"  # Only `save` writes it and only `restore` makes it, so nobody misses it.
_HOLDERS = STATEFUL + CONTAINERS


class Match(NamedTuple):
    """An object, its node in the checkpoint, and where it is held."""

    obj: Any
    number: int = 0
    parent: Any = None
    name: Any = ""


def stored_objects(bundle: Bundle) -> Any:
    """The nodes of a bundle's object graph."""
    if GRAPH_KEY not in bundle or bundle.describe(GRAPH_KEY) != (string, []):
        raise files.damaged(bundle.origin, "it has no graph of objects")
    nodes = messages.parse(messages.TrackableObjectGraph, bundle.read(GRAPH_KEY).item(), bundle.origin).nodes
    slots = [slot for node in nodes for slot in node.slot_variables]
    numbers = [0, *(edge.node_id for node in nodes for edge in node.children)]
    numbers += [number for slot in slots for number in (slot.original_variable_node_id, slot.slot_variable_node_id)]
    if min(numbers) < 0 or max(numbers) >= len(nodes):
        raise files.damaged(bundle.origin, "its objects refer to one that is missing")
    return nodes


def _keys_of(node: Any, bundle: Bundle) -> dict[str, str]:
    """The key of each of a node's values. TensorFlow names only the stem of a table's, and of an iterator's."""
    keys: dict[str, str] = {}
    for value in node.attributes:
        key = value.checkpoint_key
        if value.name == VARIABLE_VALUE and key not in bundle:
            raise files.damaged(bundle.origin, f"it lacks the tensor {key}")
        ends = [end for end in ("-keys", "-values", "_STATE") if key + end in bundle and key not in bundle]
        keys |= {value.name + end: key + end for end in ends or [""]}
    return keys


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end of the block."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    caught: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if caught:
            signal.raise_signal(signal.SIGINT)


class Restoration:
    """One restore. It keeps no object alive, and is itself kept by those that it waits on."""

    def __init__(self, bundle: Bundle) -> None:
        bundle.verify()
        self.bundle = bundle
        self.filled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By their ids.
        self.matched_any = False  # Beyond the root and the counter.

    def fill(self, *starts: Match) -> None:
        """Restores all that can be reached from these."""
        raise NotImplementedError

    def unused_keys(self) -> list[str]:
        """Those that `assert_consumed` misses."""
        return []

    def _commit(self, due: Iterable[tuple[Any, dict[str, str]]]) -> None:
        """Gives each object the values under its keys, or raises and changes none."""
        with eagerly():
            for obj, commit in [(obj, self._prepare(obj, keys)) for obj, keys in due]:
                commit()
                self.filled[id(obj)] = obj

    def _prepare(self, obj: Any, keys: dict[str, str]) -> Callable[[], Any]:
        if not isinstance(obj, Variable):
            if VARIABLE_VALUE in keys:
                raise OperandError(f"{keys[VARIABLE_VALUE]} is a variable in the checkpoint, but {obj!r} is not.")
            values = {name: self.bundle.read(key) for name, key in keys.items()}
            try:
                return obj._prepare_restore(values)
            except DataLossError as error:
                raise DataLossError(None, None, f"In {self.bundle.origin}: {error}") from None
        if VARIABLE_VALUE not in keys:
            raise OperandError(f"Cannot restore the variable {obj.name} from {', '.join(keys.values())}.")
        dtype, shape = self.bundle.describe(keys[VARIABLE_VALUE])
        if dtype is not obj.dtype or not obj.shape.is_compatible_with(shape):
            raise OperandError(
                f"Cannot restore {keys[VARIABLE_VALUE]} from {self.bundle.prefix}: it was saved as "
                f"{Spec(dtype, tuple(shape))}, which is incompatible with the variable {obj.name}, a "
                f"{obj.handle.spec.element}. Nothing was changed."
            )
        return functools.partial(self._assign, obj, keys[VARIABLE_VALUE], tuple(shape))

    def _assign(self, variable: Variable, key: str, shape: tuple[int, ...]) -> None:
        with locked(variable.handle):
            array = self.bundle.read(key, variable.handle._array.spare(shape))
            variable.assign(EagerTensor(array, variable.dtype))


def _waits_of(match: Match) -> dict[Any, Any]:
    """Where to leave what waits on an object. A list or a dict is first swapped for one that is watched."""
    obj = match.obj
    if not isinstance(obj, Trackable | Watched):
        place: Any = vars(match.parent) if isinstance(match.parent, AutoTrackable) else match.parent
        place = place._original if isinstance(place, Watched) else place
        if not isinstance(place, list | dict) or members(place).get(match.name) is not obj:
            return {}
        if (obj := watched(obj)) is None:
            return {}
        place[int(match.name) if isinstance(place, list) else match.name] = obj
    if id(obj) not in waiting:
        waiting[id(obj)] = {}
        weakref.finalize(obj, waiting.pop, id(obj)).atexit = False
    return waiting[id(obj)]


class ByEdges(Restoration):
    """From an object-based checkpoint."""

    def __init__(self, bundle: Bundle, skip_slots: bool) -> None:
        self.nodes = stored_objects(bundle)
        self.edges = [{edge.local_name: edge.node_id for edge in node.children} for node in self.nodes]
        self.keys = [_keys_of(node, bundle) for node in self.nodes]
        super().__init__(bundle)
        self.unused = {number for number, keys in enumerate(self.keys) if keys}
        self._objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By their nodes.
        self._slots = collections.defaultdict(list)  # By the nodes of both the optimizer and the variable.
        for owner, node in enumerate(self.nodes):
            for slot in node.slot_variables:
                if skip_slots:
                    self.unused.discard(slot.slot_variable_node_id)
                    continue
                self._slots[owner].append((owner, slot))
                self._slots[slot.original_variable_node_id].append((owner, slot))

    def unused_keys(self) -> list[str]:
        unused = sorted(self.unused - {self.edges[0].get(COUNTER)})
        return [key for number in unused for key in self.keys[number].values()]

    def _follow(self, starts: Iterable[Match]) -> tuple[list[Match], list[Match]]:
        """All that is reached from these, nearest first, and apart from it the optional children on the way."""
        matches, optional, seen = list(starts), list[Match](), set()
        for obj, number, *_ in matches:
            extra = obj._optional_children() if isinstance(obj, Trackable) else {}
            held = {**extra, **members(obj)} if extra else members(obj)
            for name, child in self.edges[number].items():
                if isinstance(held.get(name), _HOLDERS) and (id(held[name]), child, name in extra) not in seen:
                    seen.add((id(held[name]), child, name in extra))
                    (optional if name in extra else matches).append(Match(held[name], child, obj, name))
        return matches, optional

    @_uninterrupted()
    def fill(self, *starts: Match) -> None:
        matches, optional = self._follow(starts)
        taken = {m.number for m in matches}
        matches += [m for m in self._follow(optional)[0] if m.number not in taken]
        self._objects.update({m.number: m.obj for m in reversed(matches) if isinstance(m.obj, STATEFUL)})
        matches += [found for m in matches for entry in self._slots.get(m.number, ()) for found in self._slot(*entry)]
        # An object that the checkpoint has twice takes the value that is found first.
        empty = [m for m in matches if isinstance(m.obj, STATEFUL) and id(m.obj) not in self.filled]
        due = {id(m.obj): m for m in reversed(empty) if m.number in self.unused}
        self._commit((m.obj, self.keys[m.number]) for m in reversed(due.values()))
        self.matched_any |= any(m.number not in (0, self.edges[0].get(COUNTER)) for m in matches)
        self.unused -= {m.number for m in due.values()}
        if not self.unused:
            self.bundle.close()
            return
        for match in reversed(matches):
            self._wait(match)

    def _slot(self, owner: int, slot: Any) -> list[Match]:
        """The slot variable, once it exists and its optimizer and its variable are matched."""
        optimizer, variable = self._objects.get(owner), self._objects.get(slot.original_variable_node_id)
        if not (isinstance(optimizer, Trackable) and isinstance(variable, Variable)):
            return []
        found = optimizer._checkpoint_slot(variable, slot.slot_name)
        return [] if found is None else [Match(found, slot.slot_variable_node_id)]

    @functools.cached_property
    def _unfinished(self) -> set[int]:
        """The nodes that lead to a value which the first `fill` left unused."""
        parents = collections.defaultdict(set)
        for parent, edges in enumerate(self.edges):
            for child in [*edges.values(), *(slot.slot_variable_node_id for _, slot in self._slots.get(parent, ()))]:
                parents[child].add(parent)
        found, frontier = set(self.unused), list(self.unused)
        while frontier:
            fresh = parents[frontier.pop()] - found
            found |= fresh
            frontier += fresh
        return found

    def _wait(self, match: Match) -> None:
        if match.number not in self._unfinished or isinstance(match.obj, Variable):
            return
        awaited = [name for name, child in self.edges[match.number].items() if child in self._unfinished]
        if not isinstance(match.obj, Trackable | Watched):
            held = members(match.obj)
            if all(isinstance(held.get(name), _HOLDERS) for name in awaited):
                return
        slots = [SLOTS] if self.nodes[match.number].slot_variables else []
        _waits_of(match).update(dict.fromkeys([*awaited, *slots], functools.partial(self._resume, match.number)))

    def _resume(self, number: int, parent: Any, name: Any, child: Any) -> None:
        """The wait goes on, because the child may yet be replaced by a fuller one."""
        if name is SLOTS:
            self.fill(*(found for entry in self._slots.get(number, ()) for found in self._slot(*entry)))
        elif self.unused and isinstance(child, _HOLDERS):
            self.fill(Match(child, self.edges[number][name], parent, name))


class ByNames(Restoration):
    """From a name-based checkpoint. As in TensorFlow, a tensor that no variable takes is not missed."""

    @_uninterrupted()
    def fill(self, *starts: Match) -> None:
        matches, seen = list(starts), {id(match.obj) for match in starts}
        for obj, *_ in matches:
            for name, child in members(obj).items():
                if isinstance(child, _HOLDERS) and id(child) not in seen:
                    seen.add(id(child))
                    matches.append(Match(child, 0, obj, name))
        variables = [m.obj for m in matches if isinstance(m.obj, Variable) and id(m.obj) not in self.filled]
        due = [(v, {VARIABLE_VALUE: key}) for v in variables if (key := v.name.removesuffix(":0")) in self.bundle]
        self._commit(due)
        self.matched_any |= bool(due)
        for match in reversed(matches):
            if is_kept(match.obj, STATEFUL) and not isinstance(match.obj, Variable):  # Not a list of numbers, say.
                waits = _waits_of(match)
                waits.clear()
                waits[ANY_CHILD] = self._resume

    def _resume(self, parent: Any, name: Any, child: Any) -> None:
        if isinstance(child, _HOLDERS):
            self.fill(Match(child, 0, parent, name))
