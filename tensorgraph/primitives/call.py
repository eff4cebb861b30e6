"""Call: a whole graph as one eager op, which runs compiled and which a tape records once.

While another graph is built, a call is inlined instead.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.backprop import dense, pull_back
from tensorgraph.graph.builder import interpret, replay
from tensorgraph.graph.context import hooks, state
from tensorgraph.graph.errors import InternalError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Cotangents, Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.regions import Backward, copied

Pattern = tuple[bool, ...]


class Call(Primitive):
    multiple = True
    effect = Effect.WORLD  # For when it is a host node: the rest of a graph, compiled when it is reached.

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._compiled: Any = None
        self._keeping: dict[tuple[Pattern, bool], Call] = {}
        self._backward: dict[tuple[Pattern, Pattern], tuple[Call, list[int], list[int]]] = {}

    @property
    def compiled(self) -> Any:
        if self._compiled is None:
            self._compiled = hooks.compile(self.graph)
        return self._compiled

    def infer(self, *args: Tensor) -> list[Spec]:
        return [output.spec for output in self.graph.outputs]

    def execute(self, *args: Tensor) -> Sequence[Tensor]:
        return interpret(self.graph, args) if state.interpreting else self.compiled(args)

    def apply(self, *args: Tensor) -> Sequence[Tensor]:
        if state.builder is not None:
            return replay(self.graph, args)
        watching = [recorder for recorder in state.recorders if any(map(recorder.watches, args))]
        if not watching:
            return self.execute(*args)
        wanted = tuple(any(recorder.watches(arg) for recorder in watching) for arg in args)
        key = wanted, len(watching) > 1 or watching[0].persistent
        if key not in self._keeping:
            self._keeping[key] = self._with_residuals(*key)
        outputs = self._keeping[key].execute(*args)
        for recorder in watching:
            recorder.record(Node(self._keeping[key], args, outputs))
        return outputs[: len(self.graph.outputs)]

    def _with_residuals(self, wanted: Pattern, any_order: bool) -> "Call":
        """A call that also returns what its gradient needs, and if `any_order`, what theirs does too."""
        forward, count = copied(self.graph), -1
        while count < len(forward.outputs):
            count = len(forward.outputs)
            try:
                _differentiate(
                    forward, tuple(output.spec.differentiable for output in forward.outputs), wanted
                )
            except LookupError:  # An op has no gradient. That is an error only if one is asked for.
                for k in range(count):
                    with contextlib.suppress(LookupError):
                        _differentiate(forward, tuple(j == k for j in range(count)), wanted)
            if not any_order:
                break
        return Call(forward)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        key = tuple(cotangent is not None for cotangent in cotangents), tuple(wanted)
        if key not in self._backward:
            forward = copied(self.graph)
            backward, needs, reached = _differentiate(forward, *key)
            if len(forward.outputs) > len(node.outputs):
                raise InternalError(
                    None, None, f"The call of {forward.name} did not keep what its gradient needs."
                )
            self._backward[key] = Call(backward), needs, reached
        call, needs, reached = self._backward[key]
        known = [*node.args, *node.outputs]
        found = dict(
            zip(reached, call(*[c for c in cotangents if c is not None], *[known[k] for k in needs]))
        )
        return [found.get(k) for k in range(len(node.args))]

    def __str__(self) -> str:
        return f"Call{{{self.graph.name}}}"


class CallBackward(Backward):
    """A call keeps a value as one more output. `needs` lists the forward inputs and outputs that are used."""

    def __init__(self, forward: Graph) -> None:
        super().__init__(forward, {})
        self.parent = None
        self.needs: list[int] = []

    def is_free(self, value: Any) -> bool:
        return (isinstance(value, Value) and value.node is None) or super().is_free(value)

    def kept(self, value: Value) -> int | None:
        known = self.forward.inputs + self.forward.outputs
        return next((k for k, other in enumerate(known) if other is value), None)

    def keep(self, value: Value) -> None:
        self.forward.outputs.append(value)

    def retrieve(self, position: int) -> Tensor:
        self.needs.append(position)
        return self.input((self.forward.inputs + self.forward.outputs)[position].spec)


def _differentiate(forward: Graph, seeded: Pattern, wanted: Pattern) -> tuple[Graph, list[int], list[int]]:
    """The backward graph, what it needs after the cotangents, and which inputs' cotangents it returns."""
    with CallBackward(forward) as builder:
        seeds = [(y, builder.input(y.spec)) for y, seed in zip(forward.outputs, seeded) if seed]
        asked = [k for k, want in enumerate(wanted) if want]
        found = dict(zip(asked, pull_back(forward.nodes, seeds, [forward.inputs[k] for k in asked])))
        reached = [k for k in asked if found[k] is not None]
        graph = builder.finish([dense(found[k], forward.inputs[k]) for k in reached])
    return graph, builder.needs, reached
