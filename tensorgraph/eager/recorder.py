"""What both kinds of differentiation stand on: a record of the ops that depend on some tensors."""

import enum
from collections.abc import Sequence
from typing import Any, Self

from tensorgraph.eager.backward import repeating
from tensorgraph.eager.variable import Variable
from tensorgraph.graph.backprop import pull_back
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Node
from tensorgraph.graph.spec import is_static
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import variables, views


class UnconnectedGradients(enum.Enum):
    """What a derivative is where the target does not depend on the source."""

    NONE = "none"
    ZERO = "zero"


def wants_zeros(unconnected_gradients: Any) -> bool:
    if unconnected_gradients is UnconnectedGradients.NONE:  # Calling an enum is slow.
        return False
    return UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO


class Recorder:
    """While entered, keeps each op that has a watched operand, and watches its results too.

    It works within one trace, or eagerly: wherever it was entered.
    """

    persistent = True  # Its record may be differentiated more than once.

    def __init__(self, watch_accessed_variables: bool = False) -> None:
        self._watch_accessed = watch_accessed_variables
        self._builder = state.builder
        self._clear()

    def _clear(self) -> None:
        self._nodes: list[Node] = []
        self._live: set[int] = set()  # Ids, which stay unique because `_nodes` and `_roots` hold the objects.
        self._roots: list[Tensor] = []
        self._variables: dict[int, Variable] = {}

    def __enter__(self) -> Self:
        if self in state.recorders:
            raise ValueError(f"This {type(self).__name__} is recording already.")
        if self._builder is not state.builder:
            self._builder = state.builder
            self._clear()
        state.recorders += (self,)
        return self

    def __exit__(self, *error: Any) -> None:
        state.recorders = self._others()

    def _others(self) -> tuple[Any, ...]:
        recorders = state.recorders
        return () if recorders == (self,) else tuple([recorder for recorder in recorders if recorder is not self])

    def _recorded(self, x: Any) -> Tensor:
        """The tensor that stands for a tensor or a variable in the record."""
        if isinstance(x, Variable):
            x = x.handle
        elif not isinstance(x, Tensor):
            if not isinstance(x, TensorLike):
                raise NotATensor(f"Expected a tensor or a variable to differentiate, but got {x!r}.")
            x = x._as_tensor()
        return x if self._builder is None else self._builder.lift(x)

    def _watch(self, x: Any) -> Tensor:
        if isinstance(x, Variable):
            self._variables[id(x)] = x
        x = self._recorded(x)
        self._roots.append(x)
        self._live.add(id(x))
        return x

    def note_variable(self, variable: Variable | None) -> None:
        """None is a variable that a function has outlived."""
        if self._watch_accessed and variable is not None and variable.trainable:  # noqa: SIM102
            if id(variable) not in self._variables:
                self._watch(variable)

    def watches(self, x: Tensor) -> bool:
        return (id(x) in self._live or id(getattr(x, "node", x)) in self._live) and x.spec.differentiable

    def record(self, node: Node) -> None:
        live = self._live
        if self._builder is None:
            for x in node.args:
                if id(x) in live:
                    self._nodes.append(node)
                    for y in node.outputs:
                        live.add(id(y))
                    return
        elif any(isinstance(arg, Tensor) and self.watches(arg) for arg in node.args):
            self._nodes.append(node)
            live.add(id(node))  # Not its results, since differentiating a branch or a loop adds to them.

    def _pull_back(self, targets: Sequence[Any], seeds: Sequence[Any], sources: Sequence[Tensor]) -> list[Any]:
        """The cotangents of recorded tensors, each a tensor, a list of sparse parts or None."""
        watched = [x if self.watches(x) else None for x in sources]
        targets = list(map(self._recorded, targets))
        if self._builder or not state.idle:
            return _cotangents(self._nodes, targets, seeds, watched)
        return repeating(_cotangents, self._nodes, targets, seeds, watched)


def _cotangents(nodes: Sequence[Node], targets: Sequence[Tensor], seeds: Sequence[Any], sources: Sequence[Any]) -> Any:
    found = iter(pull_back(nodes, seeded(targets, seeds), [x for x in sources if x is not None]))
    return [x if x is None else next(found) for x in sources]


class NotATensor(TypeError, ValueError):
    """TensorFlow raises either class, depending on the argument."""


def seeded(targets: Sequence[Tensor], seeds: Sequence[Any]) -> list[tuple[Tensor, Tensor]]:
    """The targets that can be differentiated, each with its seed in its shape. None stands for ones."""
    if len(targets) != len(seeds):
        raise ValueError(f"Got {len(seeds)} output gradients for {len(targets)} targets.")
    return [(y, filled(1 if seed is None else seed, y)) for y, seed in zip(targets, seeds) if y.spec.differentiable]


def filled(value: Any, like: Tensor) -> Tensor:
    """`value` in the dtype and shape of a tensor, or of the variable that it is the handle of."""
    like = variables.read(like) if like.spec.is_variable else like
    tensor = convert(value, like.dtype)
    return tensor if tensor.dims == like.dims and is_static(like.dims) else views.broadcast_like(tensor, like)
