"""A graph of TensorFlow's ops as a FunctionDef message, or as the nodes of a GraphDef."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.formats import messages, tensors
from tensorgraph.graph.basics import Constant
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.savedmodel.attributes import encode_attr
from tensorgraph.savedmodel.opdefs import OPDEFS


@dataclass(frozen=True, eq=False)
class Op(Primitive):
    """One of TensorFlow's ops. It exists only between a rule and the file."""

    kind: str
    attrs: dict[str, Any]
    results: Sequence[Spec]
    effect: Effect = Effect.NONE
    multiple = True

    def infer(self, *args: Tensor) -> Sequence[Spec]:
        return self.results


def node_def(name: str, kind: str, inputs: Sequence[str], **attrs: Any) -> Any:
    encoded = {key: encode_attr(value) for key, value in attrs.items()}
    return messages.NodeDef(name=name, op=kind, input=inputs, attr=encoded)


def _live(graph: Graph) -> list[Node]:
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.primitive.effect & ~Effect.READ or not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.args)
    return nodes[::-1]


class _Nodes:
    """The messages for a graph's nodes. In a function, an output is named as its op's definition names it."""

    def __init__(self, in_function: bool, add_shapes: bool = False) -> None:
        self.in_function, self.add_shapes = in_function, add_shapes
        self.messages: list[Any] = []
        self.names: dict[Value, str] = {}
        self._taken: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted = re.sub(r"^[^A-Za-z0-9.]|[^A-Za-z0-9_./-]", ".", wanted)
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name

    def add(self, name: str, kind: str, inputs: list[str], outputs: Sequence[Value], **attrs: Any) -> str:
        if self.add_shapes:
            attrs["_output_shapes"] = [y.shape for y in outputs]
        self.messages.append(node_def(name, kind, inputs, **attrs))
        return name

    def add_graph(self, graph: Graph) -> list[str]:
        """Returns the node of the last effect, if there is one, which waits for all the others."""
        # Only edges order TensorFlow's ops. A read waits for the last effect, and an effect for the reads too.
        last: list[str] = []
        reads: list[str] = []
        for node in _live(graph):
            primitive, effect = node.primitive, node.primitive.effect
            if isinstance(primitive, Constant):
                primitive = Op("Const", {"value": primitive.array}, ())
            kind, definition = primitive.kind, OPDEFS[primitive.kind]
            dtypes = [x.dtype for x in node.args], [y.dtype for y in node.outputs]
            attrs = definition.type_attrs(*dtypes, primitive.attrs)
            after = [] if not effect else last if effect == Effect.READ else last + reads
            inputs = [*(self.names[x] for x in node.args), *(f"^{name}" for name in after)]
            added = self.add(self.unique(kind), kind, inputs, node.outputs, **attrs)
            labels = definition.labels(attrs) if self.in_function else range(len(node.outputs))
            self.names.update({y: f"{added}:{label}" if label else added for y, label in zip(node.outputs, labels)})
            if effect:
                last, reads = (last, [*reads, added]) if effect == Effect.READ else ([added], [])
        return last


def function_def(name: str, graph: Graph) -> Any:
    function, nodes = messages.FunctionDef(signature={"name": name}), _Nodes(in_function=True)
    for k, x in enumerate(graph.inputs):
        nodes.names[x] = f"arg_{k}"
        argument = function.signature.input_arg.add(name=nodes.names[x], type=x.dtype.as_datatype_enum)
        if x.spec.is_variable:
            held = x.spec.element
            argument.handle_data.add(dtype=held.dtype.as_datatype_enum, shape=tensors.shape_to_proto(held.shape))
    function.attr["_input_shapes"].CopyFrom(encode_attr([x.shape for x in graph.inputs]))
    last = nodes.add_graph(graph)
    for k, y in enumerate(graph.outputs):
        function.signature.output_arg.add(name=f"result_{k}", type=y.dtype.as_datatype_enum)
        result = nodes.add(nodes.unique("Identity"), "Identity", [nodes.names[y]], [y], T=y.dtype)
        function.ret[f"result_{k}"] = f"{result}:output:0"
    function.node_def.extend(nodes.messages)
    function.signature.is_stateful = any(node.primitive.effect for node in graph.nodes)
    function.signature.control_output.extend(last)
    function.control_ret.update(zip(last, last))
    return function


def top_level_nodes(graph: Graph, names: Sequence[str], add_shapes: bool) -> list[Any]:
    """The first inputs have `names`. The results are Identity, Identity_1 and so on, and wait for all effects."""
    nodes = _Nodes(False, add_shapes)
    results = [nodes.unique("Identity") for _ in graph.outputs]
    for x, name in zip(graph.inputs, [*names, *["resource"] * len(graph.inputs)]):
        nodes.names[x] = nodes.add(nodes.unique(name), "Placeholder", [], [x], dtype=x.dtype, shape=x.shape)
    after = [f"^{name}" for name in nodes.add_graph(graph)]
    for name, y in zip(results, graph.outputs):
        nodes.add(name, "Identity", [nodes.names[y], *after], [y], T=y.dtype)
    return nodes.messages
