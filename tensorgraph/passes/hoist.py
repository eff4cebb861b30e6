"""Moves what is the same in every iteration out of a loop.

The loop may run no times, so only nodes that have no effect and cannot fail are moved.
"""

from tensorgraph.graph.ir import Graph
from tensorgraph.primitives.loop import While


def hoist(graph: Graph) -> None:
    nodes = []
    for node in graph.nodes:
        for region in node.primitive.regions:
            hoist(region)
        if isinstance(node.primitive, While):
            body, staying = node.primitive.body, []
            for inner in body.nodes:
                if inner.guarded or inner.primitive.effect or any(x.graph is body for x in inner.uses()):
                    staying.append(inner)
                else:
                    nodes.append(inner)
                    for output in inner.outputs:
                        output.graph = graph
            body.nodes = staying
        nodes.append(node)
    graph.nodes = nodes
