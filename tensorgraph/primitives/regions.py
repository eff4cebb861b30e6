"""What If, While and Call share: their effects, and the graph that differentiates a region.

A derivative needs values from inside the forward region. `Backward` gets them as it goes: it recomputes
what is free, and has the forward node keep the rest as extra results. A value that is kept already is found
again, so differentiating a second time adds nothing, and the kept results have derivatives like any other.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Constant, Size
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import note_variable, using
from tensorgraph.graph.dtypes import bool_
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import variables, views

_NOTHING = Constant(np.array(False), bool_)


class Control(Primitive):
    """A primitive that owns graphs. Its effects are theirs, on any variable among its operands."""

    multiple = True

    @property
    def effect(self) -> Effect:
        effects = (node.primitive.effect for region in self.regions for node in region.nodes)
        return functools.reduce(operator.or_, effects, Effect.NONE)

    def flows(self, node: Node) -> list[tuple[Sequence[Value], Sequence[Value]]]:
        """Pairs of lists: each value of the first becomes the corresponding value of the second."""
        raise NotImplementedError


def copied(graph: Graph) -> Graph:
    """A copy that may be changed, since the graph itself can belong to many nodes."""
    with Builder(graph.name) as builder:
        return builder.finish(replay(graph, [builder.input(value.spec) for value in graph.inputs]))


def append(graph: Graph, primitive: Primitive, *args: Any, first: bool = False) -> Value:
    """Adds a pure node to a graph that is not the one being built."""
    builder = Builder(graph.name)
    builder.graph = graph
    [output] = builder.add(primitive, args).outputs
    if first:
        graph.nodes.insert(0, graph.nodes.pop())
    return output


def add_result(node: Node, spec: Spec) -> Value:
    node.outputs.append(Value(spec, node.outputs[0].graph, node))
    return node.outputs[-1]


def announce_variables(builder: Builder) -> None:
    """Tells the tapes and the trace around a region which variables it uses."""
    for ref in builder.variables.values():
        if (variable := ref()) is not None:
            note_variable(variable)


def share_variables(builders: Sequence[Builder]) -> None:
    """Announces the variables that regions use, and reads those that they cannot change outside, once.

    A gradient then need not keep a copy of the weights for each iteration.
    """
    for builder in builders:
        announce_variables(builder)
    nodes = [node for builder in builders for node in builder.graph.nodes]
    if any(node.primitive.effect & Effect.WORLD for node in nodes):
        return
    others = [arg for node in nodes if node.primitive != variables.read for arg in node.args]
    busy = [arg.known for arg in others if isinstance(arg, Value) and arg.spec.is_variable]
    values: dict[int, Tensor] = {}
    for builder in builders:
        for key, (outer, inner) in list(builder.captures.items()):
            # A variable that is an argument of the function may turn out to be any other.
            if inner.spec.is_variable and not any(inner.known is None or b in (None, inner.known) for b in busy):
                if key not in values:
                    values[key] = variables.read(outer)
                del builder.captures[key]
                for node in builder.graph.nodes:
                    if node.primitive == variables.read and node.args[0] is inner:
                        node.primitive, node.args = views.identity, (builder.lift(values[key]),)


class Backward(Builder):
    """Builds a graph that may use the values of `forward`. `given` has what stands for some of its inputs."""

    def __init__(self, forward: Graph, given: dict[Value, Any]) -> None:
        super().__init__(f"{forward.name}_gradient")
        self.forward, self.given = forward, given
        self._fetched: dict[Value, Value] = {}
        self._sizes: dict[tuple[Primitive, Value], Tensor] = {}
        self._free: dict[Value, bool] = {}

    def kept(self, value: Value) -> int | None:
        """The position among the forward outputs at which a value is kept."""
        raise NotImplementedError

    def keep(self, value: Value) -> None:
        raise NotImplementedError

    def retrieve(self, position: int) -> Tensor:
        raise NotImplementedError

    def is_free(self, value: Any) -> bool:
        """Whether computing a value again costs next to nothing."""
        if not isinstance(value, Value) or value in self.given:
            return True
        if value not in self._free:
            node = value.node
            cheap = node is not None and self.is_cheap(node) and all(map(self.is_free, node.args))
            self._free[value] = cheap or (node is not None and isinstance(node.primitive, Size))
        return self._free[value]

    def is_cheap(self, node: Node) -> bool:
        if node.primitive.effect or node.primitive.multiple:
            return False
        [result] = node.outputs
        return node.primitive.view or not node.args or (result.dims == () and result.dtype.kind in "biu")

    def sees(self, graph: Graph) -> bool:
        return graph is self.forward or super().sees(graph)

    def lift(self, tensor: Any) -> Value:
        if not isinstance(tensor, Value) or tensor.graph is not self.forward:
            return super().lift(tensor)
        if tensor not in self._fetched:
            with self:
                self._fetched[tensor] = self.lift(self._fetch(tensor))
        return self._fetched[tensor]

    def _fetch(self, value: Value) -> Tensor:
        if value in self.given:
            return self.given[value]
        node = value.node
        if node is not None and (node.primitive.view or self.is_free(value)):
            return self.apply(node.primitive, node.args)[0]
        return self._recall(value)

    def _recall(self, value: Value) -> Tensor:
        if self.kept(value) is None:
            with using(source=value.node and value.node.source):
                self.keep(value)
        return self.retrieve(self.kept(value) or 0)

    def apply(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Tensor]:
        x = args[0] if isinstance(primitive, Size) else None
        if isinstance(x, Value) and x.graph is self.forward and not self.is_free(x) and self.kept(x) is None:
            return [self._size(primitive, x)]
        return super().apply(primitive, args)

    def _size(self, size: Primitive, x: Value) -> Tensor:
        """Keeps an empty tensor of this size instead of `x`. Unlike a number, a shape is known again when compiling."""
        if (size, x) not in self._sizes:
            measured = self._made(size, x)
            carrier = self._made(views.Broadcast(), self._made(_NOTHING), measured, 0)
            with self:
                self._sizes[size, x] = Size(0)(self._recall(carrier))
        return self._sizes[size, x]

    def _made(self, primitive: Primitive, *args: Any) -> Value:
        """The result of a pure node in the forward graph, which is added unless it is there."""
        key = [arg if type(arg) is int else (id(arg),) for arg in args]
        for node in self.forward.nodes:
            if node.primitive == primitive and key == [a if type(a) is int else (id(a),) for a in node.args]:
                return node.outputs[0]
        return append(self.forward, primitive, *args)
