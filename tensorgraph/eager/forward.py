"""Forward-mode differentiation, with no rules of its own.

The gradient is linear in its seed, and its transpose maps tangents of the sources to tangents of the targets.
So differentiating the gradient by its seed gives the jacobian-vector product.
"""

from typing import Any

from tensorgraph.eager.recorder import Recorder, UnconnectedGradients, filled, wants_zeros
from tensorgraph.graph import nest
from tensorgraph.graph.backprop import dense
from tensorgraph.graph.context import state, using
from tensorgraph.graph.convert import convert
from tensorgraph.primitives.views import identity


class ForwardAccumulator(Recorder):
    """Tells how what is computed in a `with` block changes as `primals` move along `tangents`."""

    def __init__(self, primals: Any, tangents: Any) -> None:
        super().__init__()
        self._primals, given = nest.flatten(primals), nest.flatten(tangents)
        if len(given) != len(self._primals):
            raise ValueError(f"Got {len(given)} tangents for {len(self._primals)} primals.")
        if len(set(map(id, self._primals))) < len(given):
            raise ValueError("A tensor appears twice among the primals. Add its tangents together instead.")
        self._tangents = [convert(tangent, x.dtype) for tangent, x in zip(given, self._primals)]
        self._around: tuple[Any, ...] = ()

    def __enter__(self) -> Any:
        self._around = self._others()
        super().__enter__()
        for primal in self._primals:
            self._watch(primal)
        return self

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """The tangent of each of these tensors, or None if it does not depend on the primals."""
        zeros = wants_zeros(unconnected_gradients)
        leaves, tree = nest.split(primals)
        ys, xs = ([self._recorded(x) for x in part] for part in (leaves, self._primals))
        # Those that were around the block see this too, as if each op had computed its tangent at once.
        around = self._around if state.builder is self._builder else ()
        with using(recorders=tuple(dict.fromkeys(around + self._others()))):
            with Recorder() as linear:
                seeds = [linear._watch(identity(filled(1, y))) for y in ys]
                pulled = zip(self._pull_back(ys, seeds, xs), xs, self._tangents)
                pairs = [(dense(c, x), tangent) for c, x, tangent in pulled if c is not None]
            found = linear._pull_back([c for c, _ in pairs], [tangent for _, tangent in pairs], seeds)
            return tree.build(None if c is None and not zeros else dense(c, y) for c, y in zip(found, ys))
