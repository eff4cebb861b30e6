"""A gradient that the user gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorgraph.graph.backprop import dense
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class CustomGradient(Primitive):
    """Takes `results` tensors, which it returns, then `inputs` tensors, and then whatever `backward` needs.

    `backward(*cotangents, *needed)` gives the inputs' cotangents. The first operands get none.
    """

    backward: Callable[..., Cotangents] = field(repr=False)
    results: int
    inputs: int
    multiple = True

    def infer(self, *args: Tensor) -> list[Spec]:
        return [x.spec for x in args[: self.results]]

    def reference(self, *args: Any) -> Sequence[Any]:
        return args[: self.results]

    expand = reference

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        end = self.results + self.inputs
        if not any(wanted[self.results : end]):
            return []
        return [
            *[None] * self.results,
            *self.backward(*map(dense, cotangents, node.outputs), *node.args[end:]),
        ]
