"""Dead code removal. A node stays if it has an effect, checks included, or if something that stays uses it."""

from collections.abc import Sequence

from tensorgraph.graph.ir import Graph, Node, Value, sizes_in
from tensorgraph.graph.primitive import Effect
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.loop import While


def prune(graph: Graph) -> None:
    """Removes dead nodes, and the results and carries of If and While that nothing needs."""
    live: set[Value] = set()
    _mark(graph, graph.outputs, live)
    _sweep(graph, live)


def _is_live(node: Node, live: set[Value]) -> bool:
    return bool(node.primitive.effect & ~Effect.READ) or not live.isdisjoint(node.outputs)


def _need(values: Sequence[Value], live: set[Value]) -> None:
    for value in values:
        live.add(value)
        live.update(sizes_in(value.spec))


def _mark(graph: Graph, outputs: Sequence[Value], live: set[Value]) -> None:
    _need(outputs, live)
    for node in reversed(graph.nodes):
        if not _is_live(node, live):
            continue
        if isinstance(node.primitive, If):
            _need(node.args, live)
            for region in node.primitive.regions:
                _mark(region, [y for y, result in zip(region.outputs, node.outputs) if result in live], live)
        elif isinstance(node.primitive, While):
            body, count = node.primitive.body, -1
            while count < len(carried := _carried(node, live)):
                count = len(carried)
                _mark(body, [body.outputs[k] for k in carried], live)
            _need([value for k in carried for value in (node.args[k], body.inputs[k], node.outputs[k])], live)
        else:
            live.update(node.uses())


def _carried(node: Node, live: set[Value]) -> list[int]:
    pairs = enumerate(zip(node.primitive.body.inputs, node.outputs))
    return [k for k, pair in pairs if k == 0 or not live.isdisjoint(pair)]


def _sweep(graph: Graph, live: set[Value]) -> None:
    graph.nodes = [node for node in graph.nodes if _is_live(node, live)]
    for node in graph.nodes:
        if isinstance(node.primitive, While):
            body, kept = node.primitive.body, _carried(node, live)
            node.args, body.inputs = [node.args[k] for k in kept], [body.inputs[k] for k in kept]
        elif isinstance(node.primitive, If):
            kept = [k for k, result in enumerate(node.outputs) if result in live]
        else:
            continue
        node.outputs = [node.outputs[k] for k in kept]
        for region in node.primitive.regions:
            region.outputs = [region.outputs[k] for k in kept]
            _sweep(region, live)
