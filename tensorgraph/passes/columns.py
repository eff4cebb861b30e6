"""Stores a matrix in another order if a loop multiplies vectors by it.

A tall, narrow one, as in fitting a regression, goes by columns. Its rows are too short to fill the vector units, and
what follows the product would run one element at a time. A wide one, as in a recurrent layer with one example, goes
in panels of columns, so that the product reads it from end to end.
"""

from dataclasses import replace
from typing import Any

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import is_static
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.matmul import MatMul

NARROW = 64  # Fewer columns than this, and at least as many rows.
PANEL = 64  # Columns.
CACHED = 2**14  # Elements, up to which the order hardly matters.
LARGEST = 2**20  # Elements. The copy is made each time that the loop is entered.


def store_by_columns(graph: Graph) -> None:
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for region in node.primitive.regions:
            store_by_columns(region)
        if isinstance(node.primitive, While):
            _rearrange(node.primitive.body, graph)
        graph.nodes.append(node)


def _rearrange(body: Graph, outer: Graph) -> None:
    copies: dict[tuple[Value, int], Value] = {}
    nodes, body.nodes = body.nodes, []
    for node in nodes:
        side = _side(node)
        if side is not None and (matrix := node.args[side]).graph is not body:
            if (matrix, side) not in copies:
                rows, columns = matrix.dims
                cut = _add(outer, node, views.Reshape(), matrix, rows, columns // PANEL, PANEL) if side else matrix
                view = _add(outer, node, views.Transpose((1, 0, 2) if side else (1, 0)), cut)
                copies[matrix, side] = _add(outer, node, slicing.Concat(0), view)
            if side:
                panels = _add(body, node, node.primitive, node.args[0], copies[matrix, side])
                node.primitive, node.args = views.Reshape(), [panels, *node.outputs[0].dims]
            else:
                node.primitive = replace(node.primitive, transpose_a=not node.primitive.transpose_a)
                node.args = [copies[matrix, side], node.args[1]]
        body.nodes.append(node)


def _add(graph: Graph, origin: Node, primitive: Primitive, *args: Any) -> Value:
    graph.nodes.append(node := Node(primitive, args, [], origin.source))
    node.outputs, node.guarded = [Value(primitive.infer(*args), graph, node)], False
    return node.outputs[0]


def _side(node: Node) -> int | None:
    """Which operand is a matrix that gains, if any."""
    if not isinstance(node.primitive, MatMul) or not all(len(x.dims) == 2 for x in node.args):
        return None
    a, b = (x.dims if is_static(x.dims) else (0, 0) for x in node.args)
    height, width = node.outputs[0].dims
    if width == 1 and 1 < a[1] < NARROW <= a[0] and a[0] * a[1] <= LARGEST:
        return 0
    whole = not node.primitive.transpose_b and b[1] % PANEL == 0 and b[1] > 2 * PANEL and b[0] in a
    return 1 if height == 1 and whole and CACHED < b[0] * b[1] <= LARGEST else None
