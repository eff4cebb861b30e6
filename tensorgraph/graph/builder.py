"""Tracing: while a builder is active, each primitive adds a node to its graph."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any, Self

from tensorgraph.graph import known
from tensorgraph.graph.basics import SMALL, Constant
from tensorgraph.graph.context import hooks, state, user_source, using
from tensorgraph.graph.errors import DTypeError, OperandError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Dim, Spec
from tensorgraph.graph.tensor import Tensor


class Builder:
    """Builds one graph. Tensors from outside become extra inputs, listed in `captures`."""

    defers = True  # An op that cannot be expanded yet may become a Deferred node.

    def __init__(self, name: str) -> None:
        self.graph = Graph(name)
        self.parent: Builder | None = state.builder
        self.captures: dict[int, tuple[Tensor, Value]] = {}  # By the id of the outer tensor.
        self.variables: dict[int, weakref.ref] = {}  # Those used, for tapes around the graph to watch.
        self.evaluated: dict[Value, Tensor] = {}  # What `evaluate` starts from, and what it has found.
        self._scopes: list[Any] = []

    def __enter__(self) -> Self:
        self._scopes.append(using(builder=self, recorders=()))
        self._scopes[-1].__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._scopes.pop().__exit__(None, None, None)

    def input(self, spec: Spec) -> Value:
        self.graph.inputs.append(Value(spec, self.graph))
        return self.graph.inputs[-1]

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        """The graph, whose last inputs stand for `captured`."""
        self.graph.outputs = [self.lift(output) for output in outputs]
        self.graph.inputs += [value for _, value in self.captures.values()]
        return self.graph

    @property
    def captured(self) -> list[Tensor]:
        return [outer for outer, _ in self.captures.values()]

    def note_variable(self, variable: Any) -> None:
        self.variables[id(variable)] = weakref.ref(variable)

    def variable_created(self, variable: Any) -> None:
        if self.parent is not None:
            self.parent.variable_created(variable)

    def evaluate(self, tensor: Tensor) -> Tensor:
        """A tensor's value now, for a new variable. Only the nodes that it needs are run, each of them once."""
        if not isinstance(tensor, Value):
            return tensor
        if tensor.graph is not self.graph:
            if self.parent is None:
                raise tensor.out_of_scope()
            return self.parent.evaluate(tensor)
        found, needed, nodes = self.evaluated, {tensor}, []
        for node in reversed(self.graph.nodes):
            if any(output in needed and output not in found for output in node.outputs):
                nodes.append(node)
                needed.update(arg for arg in node.args if isinstance(arg, Value))
        outers = {inner: outer for outer, inner in self.captures.values()}
        for value in needed:
            if value.node is None:
                if value not in found and value not in outers:
                    raise ValueError(
                        "The initial value of a variable depends on a loop variable, or on an argument that "
                        "has no value while it is traced. Create the variable first, and assign to it."
                    )
                found[value] = self.evaluate(found[value] if value in found else outers[value])
        with using(builder=None, recorders=()):
            for node in reversed(nodes):
                found.update(zip(node.outputs, node.primitive.apply(*[found.get(x, x) for x in node.args])))
        return found[tensor]

    def sees(self, graph: Graph) -> bool:
        return graph is self.graph or (self.parent is not None and self.parent.sees(graph))

    def lift(self, tensor: Any) -> Value:
        """The value that stands for a tensor in this graph."""
        if isinstance(tensor, Value):
            if tensor.graph is self.graph:
                return tensor
            if not self.sees(tensor.graph):
                raise tensor.out_of_scope()
        if id(tensor) not in self.captures:
            array = known.constant_value(tensor)
            # A float stays an input, since a tape outside may be watching it.
            if array is not None and array.size <= SMALL and not tensor.spec.differentiable:
                return self.add(Constant(array, tensor.dtype), ()).outputs[0]
            value = Value(tensor.spec.forgetting(lambda size: True), self.graph)
            if tensor.spec.is_variable:  # Remember which one it is: no other can alias it.
                value.known = tensor.known if isinstance(tensor, Value) else tensor._array
            self.captures[id(tensor)] = tensor, value
        return self.captures[id(tensor)][1]

    def apply(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Tensor]:
        node = self.add(primitive, self.lift_args(primitive, args))
        for recorder in state.recorders:
            recorder.record(node)
        return list(node.outputs)

    def lift_args(self, primitive: Primitive, args: Sequence[Any]) -> tuple[Any, ...]:
        tensors = args[: primitive.operands]
        return (*map(self.lift, tensors), *map(self.lift_size, args[len(tensors) :]))

    def lift_size(self, size: Any) -> Any:
        if not isinstance(size, Tensor):
            return operator.index(size)
        if not size.dtype.is_integer:
            raise DTypeError(f"A size or an index must be an integer, not {size.dtype.name}.")
        if size.dims not in ((), None):
            raise OperandError(f"A size or an index must be a scalar, but its shape is {size.shape}.")
        array = known.constant_value(size)
        return self.lift(size) if array is None else int(array)

    def dim(self, size: Value) -> Dim:
        """What a shape rule sees of a size that is a value."""
        return UNKNOWN

    def infer(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Spec]:
        tensors = args[: primitive.operands]
        sizes = [size if type(size) is int else self.dim(size) for size in args[len(tensors) :]]
        return primitive.specs(*tensors, *sizes)

    def add(self, primitive: Primitive, args: Sequence[Any], specs: Sequence[Spec] | None = None) -> Node:
        """Appends a node whose arguments are already of this graph."""
        specs = self.infer(primitive, args) if specs is None else specs
        node = Node(primitive, args, (), user_source())
        node.outputs = [Value(spec, self.graph, node) for spec in specs]
        if not primitive.multiple:
            node.outputs[0].known = known.evaluate(primitive, args, specs[0])
        self.graph.nodes.append(node)
        return node


def replay(graph: Graph, args: Sequence[Tensor]) -> list[Tensor]:
    """Applies a graph's primitives again, under whichever handlers are active."""
    env: dict[Any, Any] = {}
    bind(env, graph.inputs, args)
    outer = state.source
    try:
        for node in graph.nodes:
            state.source = node.source or outer
            bind(env, node.outputs, node.primitive.apply(*[env.get(arg, arg) for arg in node.args]))
    finally:
        state.source = outer
    return [env[output] for output in graph.outputs]


def bind(env: dict[Any, Any], values: Sequence[Value], tensors: Sequence[Tensor]) -> None:
    """Notes what stands for each value, and holds the user to the shapes promised with `set_shape`."""
    for value, tensor in zip(values, tensors, strict=True):
        env[value] = hooks.ensure_shape(tensor, value.dims) if value.narrowed else tensor


def interpret(graph: Graph, args: Sequence[Tensor]) -> list[Tensor]:
    """Runs a traced graph on NumPy references alone. This is the oracle for compiled code."""
    with using(builder=None, recorders=(), interpreting=True):
        return replay(graph, args)
