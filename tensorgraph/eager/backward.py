"""The backward pass of an eager tape, as a script once the same tape has come often enough."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.graph.ir import Node
from tensorgraph.graph.scripts import Scripts
from tensorgraph.graph.tensor import EagerTensor, Handle

MOST_NODES = 4096
_scripts = Scripts(64)


def repeating(function: Callable[..., Any], nodes: Sequence[Node], *groups: Sequence[Any]) -> Any:
    """`function(nodes, *groups)`, where a group holds tensors and Nones. No tape may be recording."""
    tensors: list[Any] = []
    key = _describe([*nodes, *[Node(len(group), group, ()) for group in groups]], tensors)
    if key and (script := _scripts.get(key)) and (result := script(tensors)) is not NotImplemented:
        return result
    result = function(nodes, *groups)
    if key and _scripts.is_due(key):
        _scripts.learn(key, functools.partial(_replacing, function, nodes, groups, tensors), tensors, merges=True)
    return result


def _describe(nodes: Sequence[Node], tensors: list[Any]) -> tuple[Any, ...] | None:
    """All about a tape but the values of its tensors, which it collects. None if it cannot have a script."""
    key: list[Any] = []
    places: dict[int, int] = {}
    if len(nodes) > MOST_NODES:
        return None
    for node in nodes:
        key.append(node.primitive)
        for x in node.args:
            if (place := places.get(id(x))) is not None:
                key.append(place)
            elif type(x) is EagerTensor or type(x) is Handle:
                key.append(x.spec if type(x) is Handle else (x.dtype, x._array.shape))
                places[id(x)] = len(tensors)
                tensors.append(x)
            elif type(x) is int or x is None:
                key.append((x,))
            else:
                return None
        for y in node.outputs:
            if node.primitive.multiple or type(y) is not EagerTensor:  # Its rule may be the user's Python.
                return None
            key.append(y._array.shape)
            places[id(y)] = len(tensors)
            tensors.append(y)
    return tuple(key)


def _replacing(function: Callable[..., Any], nodes: Sequence[Node], groups: Any, old: Any, *new: Any) -> Any:
    others = dict(zip(map(id, old), new))

    def replaced(row: Sequence[Any]) -> list[Any]:
        return [others.get(id(x), x) for x in row]

    return function([Node(n.primitive, replaced(n.args), replaced(n.outputs)) for n in nodes], *map(replaced, groups))
