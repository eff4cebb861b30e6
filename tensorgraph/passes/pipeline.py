"""The passes, in order."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.ir import Graph, Node
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.verifier import verify
from tensorgraph.passes.columns import store_by_columns
from tensorgraph.passes.fuse import fuse
from tensorgraph.passes.hoist import hoist
from tensorgraph.passes.memory import Plan, plan_memory
from tensorgraph.passes.order import order
from tensorgraph.passes.prune import prune
from tensorgraph.passes.specialise import specialise


class Optimised(NamedTuple):
    graph: Graph
    fused: Graph
    plan: Plan


def optimise(
    traced: Graph, specs: Sequence[Spec | int], symbols: int = 0, target: Any = None, scheduling: Any = None
) -> Optimised:
    """Takes the arguments of `specialise`, and a `placement.Target` unless it is for the CPU.
    `scheduling` is what `order` takes after the graph, if the kernels may change places.

    With TENSORGRAPH_VERIFY set, the verifier runs after every pass.
    """

    def checked(graph: Graph, after: str) -> Graph:
        if os.environ.get("TENSORGRAPH_VERIFY"):
            verify(graph, after)
        return graph

    graph = checked(specialise(traced, specs, symbols), "specialise")
    homes = _homes(graph)
    for step, verb in [(prune, "removed"), (hoist, "moved out of loops")]:
        step(graph)
        before, homes = homes, _homes(checked(graph, step.__name__))
        changed = [node for node, home in before.items() if homes.get(node) is not home]
        graph.changes = [*graph.changes, *((step.__name__, verb, node.type) for node in changed)]
    if target is not None:
        target.place(graph)
    else:
        store_by_columns(graph)
        checked(graph, "columns")
    fused = checked(fuse(graph), "fuse")
    together = order(fused, *scheduling) if scheduling else {}
    return Optimised(graph, checked(fused, "order"), plan_memory(fused, together))


def _homes(graph: Graph) -> dict[Node, Graph]:
    regions = [graph, *(region for node in graph.walk() for region in node.primitive.regions)]
    return {node: region for region in regions for node in region.nodes}
