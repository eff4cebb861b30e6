"""The functions that users give to a dataset: traced once, and then called on flat elements."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tensorgraph.data.structure import Structure
from tensorgraph.function.function import function
from tensorgraph.function.trace import converted
from tensorgraph.graph.basics import Constant
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import eagerly, hooks
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import UNKNOWN, Spec, is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.python import NumpyFunction, PyFunction
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.call import Call
from tensorgraph.primitives.files import ReadFile
from tensorgraph.primitives.host import Callback

# With sizes that are known, these cannot fail, and give the same bits however many elements they work on.
_EXACT = (Constant, ew.Pointwise, views.View, views.Identity, slicing.Concat, slicing.Pad, views.Iota)
_WAITING = (NumpyFunction, PyFunction, ReadFile)
_OPS_PER_CALLBACK = 6  # Eager ops that take about as long as one callback.
_HEAVY = 1 << 17  # Numbers computed for each element, from which on a thread saves more than it costs.


class Program:
    """A graph from the tensors of an element, and `captures` more, to those of another."""

    def __init__(self, graph: Graph, captures: int) -> None:
        self.graph, self.count = graph, len(graph.inputs) - captures
        self.effect = Effect.NONE
        for node in graph.nodes:
            self.effect |= node.primitive.effect
        # Where most of the time would go to callbacks from native code, the ops are quicker run one by one.
        nodes = list(graph.walk())
        few = len(nodes) <= _OPS_PER_CALLBACK * sum(map(_on_host, nodes))
        self.run = self._op_by_op if few and all(n.type != "While" for n in nodes) else Call(graph).execute

    def _op_by_op(self, *args: Tensor) -> Sequence[Tensor]:
        try:
            with eagerly():
                return replay(self.graph, args)
        except Exception as error:
            where = "".join(f", near {node.source}" for node in self.graph.nodes[:1])
            error.add_note(f"  In the dataset's function {self.graph.name}{where}")
            raise

    @cached_property
    def batchable(self) -> bool:
        """Whether nobody could tell one call on a batch from a call on each of its elements."""
        values = [*self.graph.inputs, *(value for node in self.graph.nodes for value in node.outputs)]
        plain = all(is_static(x.dims) and (x.dtype.kind != "h" or x.spec.is_variable) for x in values)
        promised = any(x.narrowed for x in values)  # Such a shape is checked, and so may fail.
        return plain and not promised and self.count > 0 and all(map(_is_exact, self.graph.nodes))

    @cached_property
    def batched(self) -> "Program":
        inputs, count = self.graph.inputs, self.count
        with eagerly(), Builder(self.graph.name) as builder:
            rows = [builder.input(Spec(x.dtype, (UNKNOWN, *x.dims))) for x in inputs[:count]]
            shared = [builder.input(x.spec) for x in inputs[count:]]
            results = hooks.vectorized_map(lambda row: replay(self.graph, [*row, *shared]), rows)
            return Program(builder.finish(results), len(shared))

    @cached_property
    def worth_threads(self) -> bool:
        """Calls that change variables, random state among them, stay in order so that results repeat."""
        if self.effect & Effect.WRITE:
            return False
        if any(isinstance(node.primitive, _WAITING) for node in self.graph.walk()):
            return True
        shapes = [value.dims for node in self.graph.walk() for value in node.outputs]
        return not self.batchable and sum(math.prod(dims) for dims in shapes if is_static(dims)) >= _HEAVY


def _on_host(node: Node) -> bool:
    values = [x for x in (*node.args, *node.outputs) if isinstance(x, Value)]
    return any(x.dtype.kind in "sh" and x.spec.element is None for x in values) or isinstance(node.primitive, Callback)


def _is_exact(node: Node) -> bool:
    if node.primitive in (ew.floor_divide, ew.floor_mod, ew.power) and node.args[0].dtype.is_integer:
        known = constant_value(node.args[1])
        return known is not None and bool((known > 0).all())
    sizes = node.args[len(node.args[: node.primitive.operands]) :]
    return node.primitive == variables.read or (
        isinstance(node.primitive, _EXACT) and all(type(size) is int for size in sizes)
    )


class Traced:
    """A program, with the tensors that it has captured."""

    def __init__(self, program: Program, captured: Sequence[Tensor]) -> None:
        self.program, self.captured = program, captured

    def __call__(self, element: Sequence[Tensor]) -> Sequence[Any]:
        return self.program.run(*element, *self.captured)

    def __tf_flatten__(self) -> tuple[Program, Sequence[Tensor]]:
        return self.program, self.captured

    @classmethod
    def __tf_unflatten__(cls, program: Program, captured: Sequence[Tensor]) -> "Traced":
        return cls(program, captured)


def trace(
    user: Callable[..., Any], *arguments: Structure, finish: Callable[[Any], Any] = lambda result: result
) -> tuple[Traced, Structure]:
    """The function, and the type of its result. A lone argument that is a tuple is passed as several."""
    if not callable(user):
        raise TypeError(f"Expected a function, but got {user!r}.")
    results: list[Structure] = []

    def call(*flat: Tensor) -> list[Tensor]:
        tensors = iter(flat)
        args = [each.tree.build(tensors) for each in arguments]
        result = finish(converted(user)(*(args[0] if len(args) == 1 and type(args[0]) is tuple else args)))
        outputs, structure = Structure.of(tuple(result) if isinstance(result, list) else result)
        results.append(structure)
        return outputs

    call.__name__ = getattr(user, "__name__", type(user).__name__)
    inputs = [Value(spec, Graph()) for each in arguments for spec in each.specs]  # Only their types are used.
    concrete = function(call).get_concrete_function(*inputs)
    captured = concrete.captured_inputs
    return Traced(Program(concrete.graph, len(captured)), captured), results[-1]


def trace_scalar(user: Callable[..., Any], argument: Structure, kinds: str, what: str) -> Traced:
    """A function that must return one scalar, of one of these kinds of dtype."""
    traced, result = trace(user, argument)
    spec = result.element_spec
    if not hasattr(spec, "dtype") or spec.dtype.kind not in kinds or not spec.shape.is_compatible_with([]):
        raise ValueError(f"{what} must return a scalar {'bool' if kinds == 'b' else 'integer'}, not {spec}.")
    return traced


def trace_fold(
    user: Callable[..., Any], start: Structure, element: Structure, pair: Callable[[Any], Any]
) -> tuple[Traced, Structure, Structure]:
    """A function of a state and an element, traced until the state's type covers what it returns.

    `pair` makes (state, output) of the result. Returns the function, and the types of those two.
    """
    parts: list[Structure] = []

    def finish(result: Any) -> Any:
        both = pair(result)
        if not isinstance(both, tuple | list) or len(both) != 2:
            raise TypeError(f"The function must return the new state and an output, but returned {both!r}.")
        split = [Structure.of(part) for part in both]
        parts[:] = [structure for _, structure in split]
        return tuple(structure.tree.build(tensors) for tensors, structure in split)

    while True:
        traced, _ = trace(user, start, element, finish=finish)
        widened = start.join(parts[0], "The initial state and the new state")
        if widened == start:
            return traced, start, parts[1]
        start = widened
