"""What a device that is not the host needs before fusion: its own lowerings, and sizes that stay on the host.

Sizes, loop counters and conditions on them depend on shapes alone. With those on the host it never has to wait for
the device, and the launches of a call are the same every time.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.basics import Constant, Size
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.primitives import lists
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.loop import While

MOST_SIZES = 8  # The longest vector that may be a shape.


@dataclass
class Target:
    lowering: Callable[..., Any]  # (primitive, dtype) -> what to use in place of its `lower`, or None
    sizes: int  # How many of the program's last inputs are on the host.
    on_device: set[Value] = dataclasses.field(default_factory=set)  # What `place` has found.

    def place(self, graph: Graph) -> None:
        on_device, count = self.on_device, -1
        on_device.update(graph.inputs[: len(graph.inputs) - self.sizes])
        while count < len(on_device):
            count = len(on_device)
            for node in graph.walk():
                for sources, results in _flows(node):
                    if sources is None or not on_device.isdisjoint(sources):
                        on_device.update(results)
        _rewrite(graph, self, {})


@dataclass(frozen=True, eq=False)
class Sizes(Primitive):
    """A primitive that the host computes from its own values."""

    primitive: Primitive

    def __str__(self) -> str:
        return f"Sizes{{{self.primitive}}}"


@dataclass(frozen=True, eq=False)
class OwnLowering(Primitive):
    """A primitive with the device's own lowering, which takes the primitive first."""

    primitive: Primitive
    lowering: Callable[..., Any] = dataclasses.field(repr=False)
    operands = property(lambda self: self.primitive.operands)
    name = property(lambda self: self.primitive.name)

    def lower(self, *args: Any) -> Any:
        return self.lowering(self.primitive, *args)

    def __str__(self) -> str:
        return str(self.primitive)


def is_like_sizes(spec: Spec) -> bool:
    small = is_static(spec.dims) and len(spec.dims) <= 1 and math.prod(spec.dims) <= MOST_SIZES
    return small and spec.dtype.kind in "bi"


def _flows(node: Node) -> list[tuple[Sequence[Any] | None, Sequence[Value]]]:
    """Pairs of values and those that are on the device if any of them is. None stands for one that is."""
    primitive, args, outputs = node.primitive, [x for x in node.args if isinstance(x, Value)], node.outputs
    if isinstance(primitive, If):
        return [([args[0], *(region.outputs[k] for region in primitive.regions)], [y]) for k, y in enumerate(outputs)]
    if isinstance(primitive, While):
        body = primitive.body
        carries = zip(args, body.outputs, body.inputs, outputs)
        return [([args[0], body.outputs[0], first, later], [x, y]) for first, later, x, y in carries]
    if isinstance(primitive, Size | lists.ListNew | lists.ListLength | lists.ListHas):
        return []
    if isinstance(primitive, lists.ListGet | lists.ListSet):
        return [(args[: primitive.operands], outputs)]
    computed = isinstance(primitive, Constant) or (primitive.lower is not None and not primitive.multiple)
    return [(args if computed and is_like_sizes(outputs[0].spec) else None, outputs)]


def _rewrite(graph: Graph, target: Target, twins: dict[Value, Value]) -> None:
    """Kernels take a constant in line, so for all else it has a twin on the host."""
    nodes = []
    for node in graph.nodes:
        primitive, on_host = node.primitive, target.on_device.isdisjoint(node.outputs)
        nodes.append(node)
        if isinstance(primitive, Constant) and on_host:
            twins[node.outputs[0]] = twin = Value(node.outputs[0].spec, graph)
            twin.node = Node(Sizes(primitive), [], [twin], node.source)
            twin.node.guarded = False
            nodes.append(twin.node)
        elif primitive.lower is not None and on_host:
            node.primitive = Sizes(primitive)
        elif primitive.lower is not None and (own := target.lowering(primitive, node.outputs[0].dtype)):
            node.primitive = OwnLowering(primitive, own)
        if node.primitive.lower is None and not any(x.spec.is_variable for x in node.args[:1] if isinstance(x, Value)):
            node.args = [twins.get(x, x) for x in node.args]
        for region in primitive.regions:
            _rewrite(region, target, twins)
    graph.nodes, graph.outputs = nodes, [twins.get(y, y) for y in graph.outputs]
