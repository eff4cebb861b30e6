"""Ops that are Python. Inside a compiled function they are callbacks."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tensorgraph.graph.context import eagerly
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Callback(Primitive):
    """Calls a function from eager tensors to eager tensors of the types in `results`. It has no TensorFlow form."""

    label: str
    function: Callable[..., Sequence[Tensor]] = field(repr=False)
    results: Sequence[Spec] = field(repr=False, default=())
    effect: Effect = field(repr=False, default=Effect.WORLD)
    multiple = True

    def infer(self, *args: Tensor) -> Sequence[Spec]:
        return self.results

    def execute(self, *args: Tensor) -> Sequence[Tensor]:
        with eagerly():
            return self.function(*args)


@dataclass(frozen=True, eq=False)
class Raise(Primitive):
    """Raises an exception when it is reached."""

    error: BaseException
    effect = Effect.RAISE
    multiple = True

    def infer(self) -> list[Spec]:
        return []

    def execute(self) -> Sequence[Tensor]:
        # A fresh one each time, and without __init__, whose signature is the user's own.
        error = type(self.error).__new__(type(self.error), *self.error.args)
        error.args = self.error.args
        vars(error).update({name: copy.copy(value) for name, value in vars(self.error).items()})
        raise error
