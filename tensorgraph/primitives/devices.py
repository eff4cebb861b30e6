"""Lets a strategy run parts of one trace on other devices. Each such part becomes a program of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.context import on_device, state
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.call import Call


@dataclass(frozen=True)
class MoveTo(Primitive):
    """The nodes that follow in its graph run on this GPU, or with None on the CPU."""

    device: Any
    multiple = True

    def infer(self) -> list[Any]:
        return []

    reference = expand = infer


class CallOn(Call):
    def __init__(self, graph: Graph, device: Any) -> None:
        super().__init__(graph)
        self.device = device

    apply = Primitive.apply  # It is never inlined.

    def execute(self, *args: Tensor) -> Sequence[Tensor]:
        with on_device(self.device):
            return super().execute(*args)


def placed(graph: Graph) -> Graph:
    """The trace with one call for each stretch of nodes that is not for the current device."""
    if not any(type(node.primitive) is MoveTo for node in graph.nodes):
        return graph
    constants = {node.outputs[0]: node for node in graph.nodes if isinstance(node.primitive, Constant)}
    stretches: list[tuple[Any, list[Node]]] = [(state.device, [])]
    for node in graph.nodes:
        if type(node.primitive) is not MoveTo:
            stretches[-1][1].extend([] if isinstance(node.primitive, Constant) else [node])
        elif node.primitive.device is not stretches[-1][0]:
            stretches.append((node.primitive.device, []))
    later, nodes = set(graph.outputs), list[Node]()
    for device, stretch in reversed(stretches):
        used = dict.fromkeys(x for node in stretch for x in node.args if isinstance(x, Value))
        if stretch and device is not state.device:
            made, piece = dict.fromkeys(y for node in stretch for y in node.outputs), Graph(graph.name)
            piece.inputs = [x for x in used if x not in made and x not in constants]
            piece.nodes = [constants[x] for x in used if x in constants] + stretch
            piece.outputs = [y for y in made if y in later]
            stretch = [Node(CallOn(piece, device), piece.inputs, piece.outputs, stretch[0].source)]
        later.update(used)
        nodes[:0] = stretch
    whole = Graph(graph.name)
    whole.inputs, whole.nodes, whole.outputs = graph.inputs, [*constants.values(), *nodes], graph.outputs
    return whole
