"""GradientTape: records the ops that depend on what it watches, and differentiates them."""

from typing import Any, Self

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.variable import Variable
from tensorgraph.graph import nest
from tensorgraph.graph.backprop import dense, influenced, pull_back
from tensorgraph.graph.context import state, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Node
from tensorgraph.graph.spec import is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import views
from tensorgraph.primitives.indexing import Rows


class GradientTape:
    """Records ops for reverse-mode differentiation."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent, self._watch_variables = persistent, watch_accessed_variables
        self._builder: Any = None  # The trace that it records in.
        self._nodes: list[Node] | None = []
        self._watched: dict[int, Tensor] = {}
        self._live: set[int] = set()  # Eagerly: the ids of all that depends on a watched tensor.
        self._variables: dict[int, Variable] = {}

    def __enter__(self) -> Self:
        self._builder = state.builder
        state.recorders += (self,)
        return self

    def __exit__(self, *error: Any) -> None:
        state.recorders = self._others()

    def _others(self) -> tuple[Any, ...]:
        return tuple(recorder for recorder in state.recorders if recorder is not self)

    def _recorded(self, x: Any) -> Tensor:
        """The tensor that stands for a tensor or a variable in the nodes."""
        x = x.handle if isinstance(x, Variable) else x
        return x if self._builder is None else self._builder.lift(x)

    def watch(self, tensor: Any) -> None:
        """Makes the tape record what is computed from these tensors or variables."""
        for x in nest.flatten(tensor, expand_composites=True):
            if isinstance(x, Variable):
                self._variables[id(x)] = x
            x = self._recorded(x)
            self._watched[id(x)] = x
            self._live.add(id(x))

    def watches(self, tensor: Tensor) -> bool:
        return id(tensor) in self._live

    def note_variable(self, variable: Variable) -> None:
        if self._watch_variables and variable.trainable and id(variable) not in self._variables:
            self.watch(variable)

    def record(self, node: Node) -> None:
        # A trace records every node, because a gradient may give an earlier one more results.
        if self._nodes is not None and (self._builder or not self._live.isdisjoint(map(id, node.args))):
            self._nodes.append(node)
            self._live.update(map(id, node.outputs))

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradient of the summed targets for each source, or None where they are not connected."""
        if self._nodes is None:
            raise RuntimeError("A tape gives one set of gradients, unless it is made with persistent=True.")
        nodes = list(self._nodes)
        self._nodes = self._nodes if self.persistent else None
        leaves, tree = nest.split(sources)
        targets = [self._recorded(y) for y in nest.flatten(target)]
        given = [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
        xs = [self._recorded(x) for x in leaves]
        live = influenced(nodes, self._watched.values())[0] if self._builder else self._live
        with using(recorders=state.recorders if self.persistent else self._others()):
            seeds = [
                (y, views.broadcast_like(convert(1 if g is None else g, y.dtype), y))
                for y, g in zip(targets, given)
                if y.spec.differentiable
            ]
            asked = [x for x in xs if id(x) in live and x.spec.differentiable]
            found = dict(zip(map(id, asked), pull_back(nodes, seeds, asked)))
            return tree.build([_for_user(found.get(id(x)), x) for x in xs])


def _for_user(cotangent: Any, source: Tensor) -> Any:
    if not isinstance(cotangent, list):
        return cotangent
    shape = source.spec.element.dims if source.spec.is_variable else source.dims
    if is_static(shape) and all(isinstance(part, Rows) and part.axis == 0 for part in cotangent):
        return IndexedSlices.from_rows(cotangent, shape)
    return dense(cotangent, source)
