"""Reverse-mode differentiation: GradientTape, and `gradients` over the graph being traced."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorgraph.eager.recorder import Recorder, UnconnectedGradients, filled, seeded, wants_zeros
from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.variable import Variable
from tensorgraph.graph import nest
from tensorgraph.graph.backprop import dense, pull_back
from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.context import hooks, state, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.spec import is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.indexing import Rows

NONE = UnconnectedGradients.NONE


class GradientTape(Recorder):
    """Records the ops in a `with` block that depend on trainable variables or on what it is told to watch.

    Unless it is `persistent`, it gives one set of gradients and then frees its record.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        super().__init__(watch_accessed_variables)
        self.persistent, self._spent = persistent, False

    def __enter__(self) -> Any:
        if self._spent:
            self._clear()
            self._spent = False
        return super().__enter__()

    def watch(self, tensor: Any) -> None:
        """Makes the tape record what is computed from these tensors or variables."""
        for x in _differentiated(tensor):
            if not self._watch(x).spec.differentiable:
                warnings.warn(f"A watched {x.dtype.name} tensor has no gradient.", stacklevel=2)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that the tape watches, in the order of their creation."""
        return tuple(sorted(self._variables.values(), key=lambda variable: variable._serial))

    def reset(self) -> None:
        """Forgets all that was recorded and watched."""
        self._clear()

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """A block that this tape does not see."""
        if self not in state.recorders:
            raise RuntimeError("stop_recording needs a tape that is recording.")
        with using(recorders=self._others()):
            yield

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: Any = NONE
    ) -> Any:
        """The gradient of the sum of the targets, weighted by `output_gradients`, for each source."""
        zeros = wants_zeros(unconnected_gradients)
        targets, (leaves, tree) = _differentiated(target), nest.split(sources)
        seeds = [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
        xs = list(map(self._recorded, leaves))
        self._begin()
        found = self._pull_back(targets, seeds, xs)
        self._end(found, leaves, zeros)
        return tree.build(map(_for_user, found, xs, [zeros] * len(xs)))

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The derivative of each element of `target` by each source, of shape target.shape + source.shape."""
        leaves, tree = nest.split(sources)
        y = filled(0, self._recorded(target))
        found = self._rows(target, _units(y, 0), leaves, unconnected_gradients, experimental_use_pfor)
        return tree.build([rows if rows is None else _split_rows(rows, y, 0) for rows in found])

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The jacobian of each row of `target` by the same row of `source`. No other row may affect it."""
        y, x = (filled(0, self._recorded(tensor)) for tensor in (target, source))
        problem = ("batch_jacobian needs a common first axis, but got shapes {} and {}.", y.dims, x.dims)
        require(y.dims != () and x.dims != (), *problem)
        if y.dims and x.dims:
            same_size(y.dims[0], x.dims[0], *problem)
        [rows] = self._rows(target, _units(y, 1), [source], unconnected_gradients, experimental_use_pfor)
        return rows if rows is None else _split_rows(rows, y, 1)

    def _rows(self, target: Any, seeds: Tensor, sources: Sequence[Any], unconnected: Any, at_once: bool) -> list[Any]:
        zeros = wants_zeros(unconnected)
        xs = [self._recorded(x) for x in sources]
        self._begin()
        found = _for_each_seed(lambda seed: self._pull_back([target], [seed], xs), seeds, xs, zeros, at_once)
        self._end(found, sources, zeros, depth=4)
        return found

    def _begin(self) -> None:
        if self._spent:
            raise RuntimeError("A tape gives one set of gradients, unless it is made with persistent=True.")
        if not self.persistent and self in state.recorders:
            state.recorders = self._others()

    def _end(self, found: Sequence[Any], sources: Sequence[Any], zeros: bool, depth: int = 3) -> None:
        if sources and found[0] is None and not zeros and all(cotangent is None for cotangent in found):
            warnings.warn(f"Every gradient is None: {self._why_none(sources[0])}.", stacklevel=depth)
        if not self.persistent:
            self._spent, self._nodes, self._live, self._roots = True, [], set(), []

    def _why_none(self, x: Any) -> str:
        if not self._recorded(x).spec.differentiable:
            return f"the source is of dtype {x.dtype.name}, and only floats and complex numbers have any"
        if self.watches(self._recorded(x)):
            return (
                "no recorded op leads from the watched sources to the target. It may have been computed "
                "outside the `with` block, or by way of NumPy, integers, stop_gradient or an assignment"
            )
        if isinstance(x, Variable) and x.trainable and self._watch_accessed:
            return f"the tape did not watch {x.name}, which was not read inside the `with` block"
        return "the tape did not watch the source. Call tape.watch on it before it is used"


def _differentiated(structure: Any) -> list[Any]:
    """The tensors and variables of a structure. IndexedSlices vary by their values."""
    if isinstance(structure, Tensor):
        return [structure]
    return [x.values if isinstance(x, IndexedSlices) else x for x in nest.flatten(structure)]


def _for_user(cotangent: Any, source: Tensor, zeros: bool) -> Any:
    if type(cotangent) is EagerTensor:
        return cotangent
    if cotangent is None:
        return filled(0, source) if zeros else None
    if Rows.make_up(cotangent) and source.spec.is_variable and is_static(source.spec.element.dims):
        return IndexedSlices.from_rows(cotangent, source.spec.element.dims)
    return dense(cotangent, source)


def _for_each_seed(
    pull: Callable[[Tensor], list[Any]], seeds: Tensor, xs: Sequence[Tensor], zeros: bool, at_once: bool = True
) -> Any:
    def row(seed: Tensor) -> list[Any]:
        return [c if c is None and not zeros else dense(c, x) for c, x in zip(pull(seed), xs)]

    if at_once or state.builder is not None or not len(seeds):
        return hooks.vectorized_map(row, seeds)
    # A custom gradient may need its argument's value.
    return [None if column[0] is None else slicing.stack(column) for column in zip(*map(row, seeds))]


@deferrable
def _units(y: Tensor, shared: int) -> Tensor:
    """For each position after the `shared` axes, a tensor like `y` that is 1 there and 0 elsewhere."""
    count = math.prod(dims(y)[shared:])
    positions = views.Iota(int64)(count)
    units = cast(views.reshape(positions, [count, 1]) == positions, y.dtype)
    return views.broadcast(views.reshape(units, [count, *[1] * shared, *dims(y)[shared:]]), [count, *dims(y)])


@deferrable
def _split_rows(rows: Tensor, y: Tensor, shared: int) -> Tensor:
    """From a gradient for each of `_units` to the jacobian."""
    require(rank(rows) > shared, "batch_jacobian needs a source that has rows.")
    return views.reshape(views.move_axis(rows, 0, shared), [*dims(y), *dims(rows)[1 + shared :]])


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = NONE,
) -> list[Any]:
    """Inside a function: the gradient of the sum of `ys` for each of `xs`, with `stop_gradients` fixed."""
    zeros = wants_zeros(unconnected_gradients)
    targets, sources = _in_graph(ys), _in_graph(xs)
    seeds = [None] * len(targets) if grad_ys is None else nest.flatten(grad_ys)
    found = _graph_gradients(state.builder.graph.nodes, targets, seeds, sources, _in_graph(stop_gradients))
    return [_for_user(cotangent, x, zeros) for cotangent, x in zip(found, sources)]


def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Tensor]:
    """Inside a function: the second derivatives of the sum of `ys` by each of `xs`."""

    def hessian(first: Tensor, x: Tensor) -> Tensor:
        nodes = state.builder.graph.nodes
        [rows] = _for_each_seed(lambda seed: _graph_gradients(nodes, [first], [seed], [x]), _units(first, 0), [x], True)
        return _split_rows(rows, first, 0)

    firsts = gradients(ys, xs, unconnected_gradients="zero")
    return [hessian(convert(first), x) for first, x in zip(firsts, _in_graph(xs))]


def _in_graph(structure: Any) -> list[Tensor]:
    if state.builder is None:
        raise RuntimeError("tf.gradients works only inside a tf.function. Use tf.GradientTape.")
    return [] if structure is None else list(map(Recorder()._recorded, _differentiated(structure)))


def _graph_gradients(nodes: Any, targets: Any, seeds: Any, sources: Any, stops: Sequence[Tensor] = ()) -> list[Any]:
    asked = [x for x in sources if x.spec.differentiable]
    found = dict(zip(asked, pull_back(nodes, seeded(targets, seeds), asked, stops=stops)))
    return [found.get(x) for x in sources]
