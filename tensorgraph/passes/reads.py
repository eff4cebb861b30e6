"""Counts how often each element of a value is read, which decides whether it is worth keeping in memory."""

from collections import defaultdict
from typing import Any

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.elementwise import Pointwise
from tensorgraph.primitives.reductions import Reduce

MANY = 12
_READ_ONCE = (Reduce, views.Unbroadcast, slicing.Concat, slicing.Update, slicing.Pad, variables.AssignVariable)


class Reads:
    """For each value of one region: `count`, which stops mattering at MANY, and the position of its last user."""

    def __init__(self, graph: Graph) -> None:
        self.count: dict[Value, int] = defaultdict(int, dict.fromkeys(graph.outputs, MANY))
        self.last: dict[Value, int] = defaultdict(int, dict.fromkeys(graph.outputs, len(graph.nodes)))
        for position, node in reversed(list(enumerate(graph.nodes))):
            operands = set(node.args[: node.primitive.operands])
            for value in set(node.uses()):
                self.last.setdefault(value, position)
                self.count[value] += self._by(node, value) if value in operands else MANY

    def _by(self, node: Node, operand: Value) -> int:
        primitive = node.primitive
        if isinstance(primitive, views.View) and not isinstance(primitive, views.Broadcast):
            return self.count[node.outputs[0]]
        if isinstance(primitive, Pointwise):
            return 1 if _squeezed(operand) == _squeezed(node.outputs[0]) else MANY
        return 1 if isinstance(primitive, _READ_ONCE) else MANY


def _squeezed(value: Value) -> list[Any]:
    return [size for size in value.dims if size != 1]
