"""A gradient that the user gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tensorgraph.graph.backprop import dense
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.reductions import reduce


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
        return [*[None] * self.results, *self.backward(*map(dense, cotangents, node.outputs), *node.args[end:])]

    def batch(self, batch: Any, *args: Tensor) -> Sequence[Tensor]:
        end = self.results + self.inputs
        inputs_mapped, flags = batch.mapped[self.results : end], [True] * self.results + batch.mapped[end:]

        def backward(*operands: Tensor) -> Cotangents:
            found: list[Any] = []

            def present(*example: Tensor) -> list[Tensor]:
                found[:] = self.backward(*example)
                return [c for c in found if c is not None]

            rows = iter(type(batch).along(operands, flags).call(present, *operands))
            found = [c if c is None else next(rows) for c in found]
            return [c if c is None or mapped else _summed(c) for c, mapped in zip(found, inputs_mapped)]

        outputs = batch.spread(*args[: self.results])
        return replace(self, backward=backward)(*outputs, *args[self.results :])


@deferrable
def _summed(rows: Tensor) -> Tensor:
    return reduce("add", rows, [0])
