"""A graph of TensorFlow's ops as a FunctionDef message."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.formats import messages, tensors
from tensorgraph.graph.basics import Constant
from tensorgraph.graph.ir import Graph, Node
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


def function_def(name: str, graph: Graph) -> Any:
    function = messages.FunctionDef(signature={"name": name})
    names, serials = {}, itertools.count()
    for k, x in enumerate(graph.inputs):
        names[x] = f"arg_{k}"
        argument = function.signature.input_arg.add(name=names[x], type=x.dtype.as_datatype_enum)
        if x.spec.is_variable:
            held = x.spec.element
            argument.handle_data.add(dtype=held.dtype.as_datatype_enum, shape=tensors.shape_to_proto(held.shape))
    function.attr["_input_shapes"].CopyFrom(encode_attr([x.shape for x in graph.inputs]))

    def add(kind: str, inputs: list[str], attrs: dict[str, Any]) -> str:
        function.node_def.append(node_def(f"{kind}_{next(serials)}", kind, inputs, **attrs))
        return function.node_def[-1].name

    # Only edges order TensorFlow's ops. A read waits for the last effect, and an effect for the reads too.
    last: list[str] = []
    reads: list[str] = []
    for node in _live(graph):
        primitive, effect = node.primitive, node.primitive.effect
        if isinstance(primitive, Constant):
            primitive = Op("Const", {"value": primitive.array}, ())
        definition = OPDEFS[primitive.kind]
        types = definition.type_attrs([x.dtype for x in node.args], [y.dtype for y in node.outputs])
        after = [] if not effect else last if effect == Effect.READ else last + reads
        added = add(primitive.kind, [names[x] for x in node.args] + [f"^{n}" for n in after], types | primitive.attrs)
        names.update({y: f"{added}:{definition.output(k)}" for k, y in enumerate(node.outputs)})
        if effect:
            function.signature.is_stateful = True
            last, reads = (last, [*reads, added]) if effect == Effect.READ else ([added], [])
    for k, y in enumerate(graph.outputs):
        function.signature.output_arg.add(name=f"result_{k}", type=y.dtype.as_datatype_enum)
        function.ret[f"result_{k}"] = add("Identity", [names[y]], {"T": y.dtype}) + ":output:0"
    function.signature.control_output.extend(last)
    function.control_ret.update(zip(last, last))
    return function
