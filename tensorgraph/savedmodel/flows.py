"""A graph of TensorFlow's ops, in one form for functions, whole GraphDefs, and the parts cut from either."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorgraph.savedmodel.attributes import decode_attr
from tensorgraph.savedmodel.limits import damaged
from tensorgraph.savedmodel.opdefs import OPDEFS

# The ops that only route values have a twin for reference variables, which means the same to us.
ROUTING = {"Switch", "_SwitchN", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"}
_PLAIN = {"Ref" + op: op for op in (*ROUTING, "Identity")}


class Output(NamedTuple):
    node: str
    position: int = 0

    @classmethod
    def named(cls, name: str) -> "Output":
        """From `node` or `node:position`."""
        node, _, position = name.partition(":")
        if position and not (position.isdecimal() and len(position) < 10):
            raise damaged(f"{name!r} is not the name of a tensor")
        return cls(node, int(position or 0))


class Node(NamedTuple):
    name: str
    op: str
    inputs: Sequence[Output]
    after: Sequence[str] = ()  # The nodes that must run first.
    attr: Mapping[str, Any] = {}  # Messages.
    parts: Mapping[str, Any] = {}  # In a rebuilt If or While, the Flows that stand for function attributes.

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute as a Python value."""
        return decode_attr(self.attr[name]) if name in self.attr else default

    @property
    def needs(self) -> list[str]:
        return [*(x.node for x in self.inputs), *self.after]


@dataclass(eq=False)
class Flow:
    """What it takes to get from `arguments` to `results` and `effects`. `nodes` may hold more."""

    name: str
    nodes: Mapping[str, Node] = field(repr=False)
    arguments: Sequence[Output]
    results: Sequence[Output]
    effects: Sequence[str] = ()

    @functools.cached_property
    def needed(self) -> dict[str, Node]:
        """In the file's order. They wait for no argument."""
        given, fed, found = set(self.arguments), {x.node for x in self.arguments}, {}
        pending = [x.node for x in self.results if x not in given] + [n for n in self.effects if n not in fed]
        while pending:
            name = pending.pop()
            if name not in found:
                if name not in self.nodes:
                    raise damaged(f"{self.name} has no node {name!r}")
                node = self.nodes[name]
                found[name] = node = node._replace(after=[other for other in node.after if other not in fed])
                pending += [*(x.node for x in node.inputs if x not in given), *node.after]
        return {name: found[name] for name in self.nodes if name in found}

    @functools.cached_property
    def steps(self) -> list[Node]:
        """Each needed node after its inputs, but for the edges that close a loop."""
        nodes, given, done, entered = self.needed, set(self.arguments), dict[str, Node](), set()
        stack = list(nodes)[::-1]
        while stack:
            name = stack.pop()
            node = nodes[name]
            before = [*(x.node for x in node.inputs if x not in given), *node.after]
            waits = [n for n in before if n not in done and (node.op, nodes[n].op) != ("Merge", "NextIteration")]
            if not waits:
                done[name] = node
            elif name in entered:
                raise damaged(f"{name} of {self.name} depends on itself")
            else:
                entered.add(name)
                stack += [name, *waits[::-1]]
        return list(done.values())

    def origin(self, x: Output) -> Output:
        """Where a value comes from, looking through Identity ops."""
        for _ in self.needed:
            node = self.needed.get(x.node)
            if node is None or node.op != "Identity" or not node.inputs:
                break
            x = node.inputs[0]
        return x


def _nodes(messages: Iterable[Any], output: Any) -> Iterator[tuple[str, Node]]:
    for node in messages:
        inputs = [output(name) for name in node.input if not name.startswith("^")]
        after = [name[1:] for name in node.input if name.startswith("^")]
        yield node.name, Node(node.name, _PLAIN.get(node.op, node.op), inputs, after, node.attr)


def graph_nodes(graph_def: Any) -> dict[str, Node]:
    return dict(_nodes(graph_def.node, Output.named))


def function_flow(name: str, definitions: Mapping[str, Any], kept: Sequence[str]) -> Flow:
    """A FunctionDef, whose nodes name an output as `node:name:position`. `kept` are needed too."""
    definition = definitions[name]
    by_name = {node.name: node for node in definition.node_def}

    def output(reference: str) -> Output:
        producer, _, rest = reference.partition(":")
        if not rest or producer not in by_name:
            return Output(producer)
        (label, _, position), node = rest.partition(":"), by_name[producer]
        if node.op in definitions:
            starts = {result.name: k for k, result in enumerate(definitions[node.op].signature.output_arg)}
        else:
            starts = OPDEFS[node.op].starts(node.attr) if node.op in OPDEFS else {label: 0}
        if label not in starts:
            raise damaged(f"{name} has no tensor {reference!r}")
        return Output(producer, starts[label] + Output.named(f":{position}").position)

    return Flow(
        name,
        dict(_nodes(definition.node_def, output)),
        [Output(argument.name) for argument in definition.signature.input_arg],
        [output(definition.ret.get(result.name, "")) for result in definition.signature.output_arg],
        [*definition.control_ret.values(), *(node for node in kept if node in by_name)],
    )
