"""The graph of objects that a checkpoint or a SavedModel stores, and its form in a tensor bundle."""

import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from tensorgraph.eager.tracking import Trackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import messages
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.tensor import EagerTensor

GRAPH_KEY, VARIABLE_VALUE = "_CHECKPOINTABLE_OBJECT_GRAPH", "VARIABLE_VALUE"
STATEFUL = (Variable, Trackable)
CONTAINERS = (list, tuple, Mapping)


def members(obj: Any) -> Mapping[Any, Any]:
    """All that an object holds, by name, whether or not it can be saved."""
    if isinstance(obj, Trackable):
        return obj._trackable_children()
    if isinstance(obj, list | tuple):
        named = dict(zip(getattr(obj, "_fields", ()), obj))
        return named | {str(position): item for position, item in enumerate(obj)}
    return obj if isinstance(obj, Mapping) else {}


def is_kept(value: Any, kinds: tuple[type, ...], within: tuple[int, ...] = ()) -> bool:
    if isinstance(value, kinds):
        return True
    if not isinstance(value, CONTAINERS) or id(value) in within:
        return False
    items, within = value.values() if isinstance(value, Mapping) else value, (*within, id(value))
    return not (value or within[1:]) or any(is_kept(item, kinds, within) for item in items)


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


class ObjectGraph:
    """Objects numbered breadth first from a root, each with its children and the shortest path to it."""

    def __init__(self, root: Any, attached: Mapping[str, Any], kinds: tuple[type, ...] = STATEFUL) -> None:
        self.objects: list[Any] = []
        self.paths: list[str] = []
        self.children: list[dict[str, int]] = []
        self.slots: dict[int, list[dict[str, Any]]] = {}  # By the optimizer that keeps them.
        self._numbers: dict[int, int] = {}
        self._kinds, self._visited = kinds, 0
        self.add(root, "")
        for name, child in {**self.members(root), **attached}.items():
            self._link(0, name, child)
        self._visited = 1
        self._explore()

    def members(self, obj: Any) -> Mapping[Any, Any]:
        return members(obj)

    def number(self, obj: Any) -> int | None:
        return self._numbers.get(id(obj))

    def add(self, obj: Any, path: str) -> int:
        if id(obj) not in self._numbers:
            self._numbers[id(obj)] = len(self.objects)
            self.objects.append(obj)
            self.paths.append(path)
            self.children.append({})
        return self._numbers[id(obj)]

    def attach(self, name: str, child: Any) -> None:
        """Gives the root one more child, under a name that is free."""
        while name in self.children[0]:
            name += "_"
        self._link(0, name, child)
        self._explore()

    def with_slots(self) -> Self:
        """Adds the slots of each variable that is here, if the optimizer that keeps them is here too."""
        variables = [(number, obj) for number, obj in enumerate(self.objects) if isinstance(obj, Variable)]
        for owner, optimizer in enumerate(self.objects[:]):
            if not isinstance(optimizer, Trackable) or not hasattr(optimizer, "get_slot_names"):
                continue
            for name, (number, variable) in itertools.product(optimizer.get_slot_names(), variables):
                if (slot := optimizer._checkpoint_slot(variable, name)) is not None:
                    path = f"{self.paths[number]}/.OPTIMIZER_SLOT/{self.paths[owner]}/{_escaped(name)}"
                    nodes = {"original_variable_node_id": number, "slot_variable_node_id": self.add(slot, path)}
                    self.slots.setdefault(owner, []).append({"slot_name": name, **nodes})
        return self

    def _explore(self) -> None:
        while self._visited < len(self.objects):
            for name, child in self.members(self.objects[self._visited]).items():
                self._link(self._visited, name, child)
            self._visited += 1

    def _link(self, parent: int, name: Any, child: Any) -> None:
        if not is_kept(child, self._kinds):
            return
        path = self.paths[parent]
        if not isinstance(name, str):
            raise ValueError(f"Cannot save the dict at {path!r}: its key {name!r} is not a string.")
        self.children[parent][name] = self.add(child, f"{path}/{_escaped(name)}" if parent else _escaped(name))

    def references(self, number: int) -> list[dict[str, Any]]:
        return [{"node_id": child, "local_name": name} for name, child in self.children[number].items()]

    def key(self, number: int, attribute: str = VARIABLE_VALUE) -> str:
        return f"{self.paths[number]}/.ATTRIBUTES/{_escaped(attribute)}"

    def arrays(self) -> dict[str, Any]:
        """What the bundle holds: every saved value, and the graph that says whose they are."""
        arrays, graph = {}, messages.TrackableObjectGraph()
        for number, obj in enumerate(self.objects):
            node = graph.nodes.add(children=self.references(number), slot_variables=self.slots.get(number))
            for name, array in saved_values(obj).items():
                arrays[self.key(number, name)] = array
                full_name = obj.name.removesuffix(":0") if isinstance(obj, Variable) else ""
                node.attributes.add(name=name, full_name=full_name, checkpoint_key=self.key(number, name))
        return arrays | {GRAPH_KEY: np.array(graph.SerializeToString(), object)}


def saved_values(obj: Any) -> Mapping[str, Any]:
    with eagerly():
        if isinstance(obj, Variable):
            value = obj.read_value()  # One on a GPU stays there until it is written.
            return {VARIABLE_VALUE: value._array if type(value) is EagerTensor else value}
        values = obj._saved_values() if isinstance(obj, Trackable) else {}
        return {name: np.asarray(value) for name, value in values.items()}
