"""The one op between workers, which all others are made of."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.context import state
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor


@dataclass(frozen=True)
class AllReduce(Primitive):
    """The sum of the workers' vectors. It raises unless all have come for the same purpose, with the same type."""

    purpose: str
    workers: Any = field(repr=False)
    effect = Effect.PEERS

    def infer(self, x: Tensor) -> Spec:
        return Spec(x.dtype, x.dims)

    def execute(self, x: Tensor) -> Sequence[Tensor]:
        signature = 1 + zlib.crc32(f"{self.purpose} {x.dtype.name}".encode()) // 2
        return self.workers.all_reduce(x.dtype)([x], [Spec(x.dtype, dims(x))], [*dims(x), signature])

    def expand(self, x: Tensor) -> Tensor | None:
        """A program for the CPU calls MPI itself. One for a GPU goes by way of the host."""
        return self.execute(x)[0] if state.device is None else None
