"""If: one node that runs one of two regions."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorgraph.graph.backprop import dense, pull_back
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import hooks, state
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Cotangents, Effect
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.lists import ListGet, ListNew, ListSet
from tensorgraph.primitives.regions import Backward, Control, add_result, append, copied, share_variables
from tensorgraph.primitives.views import zeros


@dataclass(frozen=True, eq=False)
class If(Control):
    """Takes a bool scalar, and then the operands that are the inputs of either region."""

    then: Graph
    otherwise: Graph

    @property
    def regions(self) -> tuple[Graph, Graph]:
        return self.then, self.otherwise

    def flows(self, node: Node) -> list[tuple[Sequence[Value], Sequence[Value]]]:
        return [pair for r in self.regions for pair in [(node.args[1:], r.inputs), (r.outputs, node.outputs)]]

    def infer(self, condition: Tensor, *operands: Tensor) -> list[Spec]:
        pairs = list(zip(self.then.outputs, self.otherwise.outputs, strict=True))
        for a, b in pairs:
            if a.dtype is not b.dtype:
                raise DTypeError(f"One branch returns {a.dtype.name} where the other returns {b.dtype.name}.")
        return [a.spec.join(b.spec) for a, b in pairs]

    def apply(self, condition: Tensor, *operands: Tensor) -> Sequence[Tensor]:
        if state.builder is None:
            return replay(self.then if condition else self.otherwise, operands)
        return super().apply(condition, *operands)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        node.primitive = If(*map(copied, self.regions))
        asked = [k for k in range(1, len(node.args)) if wanted[k]]
        builders, found = [], []
        for region in node.primitive.regions:
            with BranchBackward(node, region) as builder:
                seeds = [(y, builder.lift(c)) for y, c in zip(region.outputs, cotangents) if c is not None]
                found.append(pull_back(region.nodes, seeds, [region.inputs[k - 1] for k in asked]))
            builders.append(builder)
        reached = [i for i in range(len(asked)) if any(results[i] is not None for results in found)]
        outputs = []
        for builder, results in zip(builders, found):
            with builder:
                outputs.append([dense(results[i], node.args[asked[i]]) for i in reached])
        by_position = dict(zip([asked[i] for i in reached], join_branches(node.args[0], builders, outputs)))
        return [by_position.get(k) for k in range(len(node.args))]

    def batch(self, batch: Any, condition: Tensor, *operands: Tensor) -> Sequence[Any]:
        inner = batch.of(batch.mapped[1:])
        if not batch.mapped[0]:
            mapped = [a or b for a, b in zip(*map(inner.varying, self.regions))]
            sides = [functools.partial(inner.replay, region, operands, mapped) for region in self.regions]
            return batch.of(mapped).results(branch(condition, *sides))
        specs = self.infer(condition)
        if self.effect == Effect.RAISE and not specs:  # An assertion: only a failure would meet a loop.
            inner = replace(inner, looped=[])
        inner.require_maskable(self.effect, [x.spec for x in operands], specs)

        def side(region: Graph, mask: Tensor) -> Sequence[Tensor]:
            return branch(
                batch.any(mask),
                lambda: inner.replay(region, inner.restricted(mask, operands)),
                lambda: [zeros([batch.size, *spec.dims], spec.dtype) for spec in specs],
            )

        pairs = zip(side(self.then, condition), side(self.otherwise, ~condition))
        return [batch.select(condition, a, b) for a, b in pairs]


class BranchBackward(Backward):
    """A branch keeps a value in a list of one item, which the other branch leaves empty."""

    def __init__(self, node: Node, region: Graph) -> None:
        super().__init__(region, dict(zip(region.inputs, node.args[1:])))
        self.node = node

    def kept(self, value: Value) -> int | None:
        for position, output in enumerate(self.forward.outputs):
            node = output.node
            holds = node and node.primitive == ListSet() and node.args[1] is value
            if node and holds and type(node.args[2]) is int and node.args[2] == 0:
                return position
        return None

    def keep(self, value: Value) -> None:
        for region in self.node.primitive.regions:
            items = append(region, ListNew(value.spec), 0)
            region.outputs.append(append(region, ListSet(), items, value, 0) if region is self.forward else items)
        add_result(self.node, self.forward.outputs[-1].spec)

    def retrieve(self, position: int) -> Tensor:
        return ListGet(certain=True)(self.node.outputs[position], 0)


def join_branches(condition: Tensor, builders: Sequence[Builder], outputs: Sequence[Sequence[Any]]) -> list[Tensor]:
    """Adds an If of two traced branches, given what each one returns."""
    for builder, results in zip(builders, outputs):
        builder.graph.outputs = [builder.lift(result) for result in results]
    share_variables(builders)
    operands = list({id(outer): outer for builder in builders for outer in builder.captured}.values())
    for builder in builders:
        builder.graph.inputs = [builder.lift(operand) for operand in operands]
    return If(*[builder.graph for builder in builders])(condition, *operands)


def branch(condition: Tensor | bool, *branches: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    """The tensors that the first function returns if a bool scalar is true, else those of the second."""
    if state.builder is None or isinstance(condition, bool):
        return branches[0 if condition else 1]()
    builders, outputs = [Builder("then"), Builder("otherwise")], []
    for builder, function in zip(builders, branches):
        with builder:
            outputs.append(function())
    return join_branches(condition, builders, outputs)


hooks.branch = branch
