"""Call: a whole graph as one eager op, which runs compiled and which a tape records once.

While another graph is built, a call is inlined instead.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.backprop import dense, pull_back
from tensorgraph.graph.builder import interpret, replay
from tensorgraph.graph.context import hooks, state
from tensorgraph.graph.dtypes import resource
from tensorgraph.graph.errors import InternalError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Cotangents, Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.indexing import Rows
from tensorgraph.primitives.regions import Backward, copied

Pattern = tuple[bool, ...]


class Call(Primitive):
    multiple = True
    effect = Effect.WORLD  # For when it is a host node: the rest of a graph, compiled when it is reached.
    revision = 0  # Goes up when an op gets a new gradient, which outdates those that were derived.

    def __init__(self, graph: Graph) -> None:
        self.graph, self.results = graph, len(graph.outputs)  # Any outputs that are added later are residuals.
        self._compiled: Any = None
        self._keeping: dict[tuple[Pattern, bool, int], Call] = {}
        self._gradients: dict[tuple[Pattern, Pattern], Gradient] = {}
        self._complete: Gradient | None = None  # With every seed. The residuals are those that it needs.

    @property
    def compiled(self) -> Any:
        if self._compiled is None:
            self._compiled = hooks.compile(self.graph)
        return self._compiled

    def infer(self, *args: Tensor) -> list[Spec]:
        return [output.spec for output in self.graph.outputs]

    def execute(self, *args: Tensor) -> Sequence[Tensor]:
        if state.interpreting:
            return interpret(self.graph, args)
        for recorder in state.recorders:
            if hasattr(recorder, "run_checked"):  # That of `enable_check_numerics`.
                return recorder.run_checked(self, args)
        return self.compiled(args)

    def apply(self, *args: Tensor) -> Sequence[Tensor]:
        if state.builder is not None:
            return replay(self.graph, args)
        watching = [recorder for recorder in state.recorders if any(map(recorder.watches, args))]
        if not watching:
            return self.execute(*args)
        wanted = tuple(any(recorder.watches(arg) for recorder in watching) for arg in args)
        key = wanted, len(watching) > 1 or watching[0].persistent, Call.revision
        if key not in self._keeping:
            self._keeping[key] = self._with_residuals(*key[:2])
        outputs = list(map(_distinct, self._keeping[key].execute(*args)))
        for recorder in watching:
            recorder.record(Node(self._keeping[key], args, outputs))
        return outputs[: len(self.graph.outputs)]

    def _with_residuals(self, wanted: Pattern, any_order: bool) -> "Call":
        """A call that also returns what its gradient needs, and if `any_order`, what theirs does too."""
        call, count = Call(copied(self.graph)), -1
        while count < len(outputs := call.graph.outputs):
            count = len(outputs)
            try:
                call._complete = _differentiate(call.graph, [y.spec.differentiable for y in outputs], wanted)
            except LookupError:  # An op has no gradient. That is an error only if one is asked for.
                for k in range(count):
                    with contextlib.suppress(LookupError):
                        _differentiate(call.graph, [j == k for j in range(count)], wanted)
            if not any_order:
                break
        return call

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        key = tuple(cotangent is not None for cotangent in cotangents), tuple(wanted)
        if key not in self._gradients:
            self._gradients[key] = self._gradient(*key)
        gradient, known = self._gradients[key], [*node.args, *node.outputs]
        seeds = [dense(cotangents[k], node.outputs[k]) for k in gradient.seeded]
        results = gradient.call(*seeds, *[known[k] for k in gradient.needs])
        found = {k: _unpacked(results[place]) for k, place in gradient.places.items()}
        return [found.get(k) for k in range(len(node.args))]

    def _gradient(self, seeded: Pattern, wanted: Pattern) -> "Gradient":
        forward = copied(self.graph)
        exact = _differentiate(forward, seeded, wanted)
        if len(forward.outputs) == len(self.graph.outputs):
            return exact
        # Fewer seeds can need more: the sizes of the zeros that take their place inside a loop.
        if self._complete is None:
            raise InternalError(None, None, f"{forward.name} did not keep what its gradient needs.")
        return self._complete._replace(places={k: self._complete.places[k] for k in exact.places})

    def __str__(self) -> str:
        return f"Call{{{self.graph.name}}}"


class Gradient(NamedTuple):
    """A backward call, with positions in the forward one."""

    call: Call
    seeded: list[int]  # The outputs whose cotangents it takes first,
    needs: list[int]  # the inputs and outputs that it takes then,
    places: dict[int, slice]  # and for each input that it reaches, where the packed cotangent is.


def _packed(cotangent: Any, x: Tensor) -> list[Tensor]:
    """One tensor, or for a variable that was only gathered from, indices and values in turn."""
    if x.spec.is_variable and Rows.make_up(cotangent):
        return [tensor for part in cotangent for tensor in (part.indices, part.values)]
    return [dense(cotangent, x)]


def _unpacked(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else [Rows(0, *pair) for pair in zip(tensors[::2], tensors[1::2])]


def _distinct(y: Any) -> Tensor:
    """A tape goes by identity, and a graph may return an input, a constant or one value twice."""
    return y if y.dtype is resource else y._alias()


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


def _differentiate(forward: Graph, seeded: Sequence[bool], wanted: Pattern) -> Gradient:
    """Adds what the gradient needs to the outputs of `forward`."""
    with CallBackward(forward) as builder:
        seeds = [(y, builder.input(y.spec)) for y, seed in zip(forward.outputs, seeded) if seed]
        asked = [k for k, want in enumerate(wanted) if want]
        outputs: list[Tensor] = []
        places = {}
        for k, cotangent in zip(asked, pull_back(forward.nodes, seeds, [forward.inputs[k] for k in asked])):
            if cotangent is not None:
                start = len(outputs)
                outputs += _packed(cotangent, forward.inputs[k])
                places[k] = slice(start, len(outputs))
        graph = builder.finish(outputs)
    return Gradient(Call(graph), [k for k, seed in enumerate(seeded) if seed], builder.needs, places)
