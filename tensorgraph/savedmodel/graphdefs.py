"""Bare GraphDefs, such as frozen graphs: `as_graph_def` and `import_graph_def`."""

from collections.abc import Iterable, Mapping
from typing import Any

from tensorgraph.formats import messages
from tensorgraph.graph.builder import replay
from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.spec import dims_of
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.primitives.views import ensure_shape
from tensorgraph.savedmodel import exporting, forms, functions  # noqa: F401
from tensorgraph.savedmodel.flows import Flow, Node, Output, graph_nodes
from tensorgraph.savedmodel.functiondefs import top_level_nodes
from tensorgraph.savedmodel.serving import GRAPH_VERSION


def as_graph_def(graph: Graph, add_shapes: bool) -> Any:
    """A Placeholder for each argument and variable, the ops, and then an Identity for each result."""
    captured = graph.captured
    arguments = graph.inputs[: len(graph.inputs) - len(captured)]
    library = exporting.Library()
    with exporting.Exporter(library) as exporter:
        inputs: list[Tensor] = [exporter.input(x.spec) for x in arguments]
        for outer in captured:
            is_constant = isinstance(outer, EagerTensor) and outer.dtype.kind != "h"
            inputs.append(outer if is_constant else exporter.input(outer.spec))
        exported = exporter.finish(replay(graph, inputs))
    return messages.GraphDef(
        node=top_level_nodes(exported, graph.input_names, add_shapes),
        library={"function": library.functions.values()},
        versions={"producer": GRAPH_VERSION},
    )


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
    producer_op_list: Any = None,
) -> list[Tensor | None] | None:
    """Computes the tensors named in `return_elements`, such as "probs:0", from those given in `input_map`.

    A name without a colon is an op: it runs, and None stands for it. Inside a `tf.function` the ops join the trace.
    """
    if not hasattr(graph_def, "SerializeToString") or type(graph_def).__name__ != "GraphDef":
        raise TypeError(f"graph_def must be a GraphDef, not a {type(graph_def).__name__}.")
    if not isinstance(graph_def, messages.GraphDef):  # TensorFlow's own class.
        graph_def = messages.GraphDef.FromString(graph_def.SerializeToString())
    if isinstance(return_elements, str):
        raise TypeError(f"return_elements must be a list of names, such as [{return_elements!r}].")
    nodes, wanted, given = graph_nodes(graph_def), list(return_elements or ()), input_map or {}
    if unknown := [key for key in (*given, *wanted) if key.partition(":")[0] not in nodes]:
        raise ValueError(f"The graph has no nodes for the names {unknown}.")
    feeds = {(x := Output.named(key)): _fed(nodes[x.node], value) for key, value in given.items()}
    fetches, effects = [Output.named(key) for key in wanted if ":" in key], [key for key in wanted if ":" not in key]
    library = functions.Library(graph_def.library.function)
    function = library[Flow(name or "the graph", nodes, list(feeds), fetches, effects)]
    if library.missing_ops([function]):
        raise library.lacking([function])
    results = iter(function(*feeds.values()))
    return None if return_elements is None else [next(results) if ":" in key else None for key in wanted]


def _fed(node: Node, value: Any) -> Tensor:
    if not node.op.startswith("Placeholder"):
        return convert(value)
    dtype = node.get("dtype")
    if dtype.kind == "h":
        return getattr(value, "handle", value)
    return ensure_shape(convert(value, dtype), dims_of(node.get("shape")) or None)  # Old graphs have [] for any shape.
