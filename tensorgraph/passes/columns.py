"""Stores a tall, narrow matrix by columns if a loop multiplies vectors by it, as fitting a regression does.

Its rows are too short to fill the vector units, and what follows the product would run one element at a time.
"""

from dataclasses import replace

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.matmul import MatMul

NARROW = 64  # Fewer columns than this, and at least as many rows.
LARGEST = 2**20  # Elements. The copy is made each time that the loop is entered.


def store_by_columns(graph: Graph) -> None:
    nodes: list[Node] = []
    for node in graph.nodes:
        for region in node.primitive.regions:
            store_by_columns(region)
        copies: dict[Value, Value] = {}
        for inner in node.primitive.body.nodes if isinstance(node.primitive, While) else ():
            if _gains(inner) and (matrix := inner.args[0]).graph is not node.primitive.body:
                if matrix not in copies:
                    copies[matrix] = matrix
                    for primitive in views.Transpose((1, 0)), slicing.Concat(0):  # A view, and a copy of that.
                        nodes.append(made := Node(primitive, [copies[matrix]], [], inner.source))
                        copies[matrix] = Value(Spec(matrix.dtype, matrix.dims[::-1]), graph, made)
                        made.outputs, made.guarded = [copies[matrix]], False
                inner.primitive = replace(inner.primitive, transpose_a=not inner.primitive.transpose_a)
                inner.args = [copies[matrix], inner.args[1]]
        nodes.append(node)
    graph.nodes = nodes


def _gains(node: Node) -> bool:
    if not isinstance(node.primitive, MatMul) or node.outputs[0].dims[1:] != (1,) or not is_static(node.args[0].dims):
        return False
    rows, columns = node.args[0].dims
    return 1 < columns < NARROW <= rows and rows * columns <= LARGEST
