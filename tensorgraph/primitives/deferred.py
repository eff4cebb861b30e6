"""Ops that cannot be written in primitives until a rank or a value is known.

`deferrable` turns such a call into one node that remembers the Python function. Specialisation calls the
function again, with ranks known. If it still lacks a value then, it runs eagerly on the host.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tensorgraph.graph import nest
from tensorgraph.graph.backprop import pull_back
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import state, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.errors import NotYetKnown, OpError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Cotangents, Effect, Primitive
from tensorgraph.graph.scripts import Scripts, describe, replacing
from tensorgraph.graph.spec import UNKNOWN, Spec, is_static
from tensorgraph.graph.tensor import Tensor, TensorLike

F = TypeVar("F", bound=Callable[..., Any])
RANKS = range(6)  # Those tried, to learn what an op returns.
_scripts = Scripts(2048)


@dataclass(frozen=True, eq=False)
class Deferred(Primitive):
    label: str
    function: Callable[..., Sequence[Tensor]] = field(repr=False)
    results: Sequence[Spec] = field(repr=False)
    multiple = True

    def infer(self, *args: Tensor) -> Sequence[Spec]:
        return self.results

    def batch(self, batch: Any, *args: Tensor) -> Sequence[Tensor]:
        return batch.deferred(self.label, self.function, self.results, args)

    def expand(self, *args: Tensor) -> Sequence[Tensor] | None:
        try:
            return self.function(*args)
        except NotYetKnown:
            return None

    def execute(self, *args: Tensor) -> Sequence[Tensor]:
        with using(recorders=()):
            return self.function(*args)

    def apply(self, *args: Tensor) -> Sequence[Tensor]:
        return self.function(*args) if state.builder is None else super().apply(*args)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        count = len(node.args)
        seeded = [k for k, cotangent in enumerate(cotangents) if cotangent is not None]
        asked = [k for k in range(count) if wanted[k]]

        def backward(*args: Tensor) -> Sequence[Tensor]:
            with Builder(self.label) as builder:
                inputs = [builder.lift(arg) for arg in args]
                for k in asked:  # Apart, in case one tensor is passed twice.
                    inputs[k] = builder.input(inputs[k].spec)
                outputs = [builder.lift(output) for output in self.function(*inputs[:count])]
                seeds = [(outputs[k], seed) for k, seed in zip(seeded, inputs[count:])]
                graph = builder.finish(pull_back(builder.graph.nodes, seeds, [inputs[k] for k in asked], True))
            return replay(graph, [*(args[k] for k in asked), *builder.captured])

        gradient = Deferred(f"gradient of {self.label}", backward, [node.args[k].spec for k in asked])
        found = dict(zip(asked, gradient(*node.args, *(cotangents[k] for k in seeded))))
        return [found.get(k) for k in range(count)]


def deferrable(function: F) -> F:
    """Lets a pure function of tensors raise NotYetKnown, as `rank`, `dims` and `static` do.

    Eager calls that repeat run as scripts.
    """

    @functools.wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        thread = state.__dict__
        if (builder := thread["builder"]) is not None:
            try:
                return function(*args, **kwargs)
            except NotYetKnown:
                if not builder.defers:
                    raise
            return _defer(function, args, kwargs)
        parts: list[Any] = [function]
        tensors: list[Tensor] = []
        if (
            thread["device"] is not None
            or thread["interpreting"]
            or not describe((*args, kwargs) if kwargs else args, parts, tensors)
        ):
            return function(*args, **kwargs)
        parts.append(len(args))
        if (script := _scripts.get(key := tuple(parts))) and (result := script(tensors)) is not NotImplemented:
            return result
        result = function(*args, **kwargs)
        if _scripts.is_due(key):
            _scripts.learn(key, functools.partial(_call_with, function, args, kwargs), tensors)
        return result

    return op  # type: ignore[return-value]


def _call_with(function: Callable[..., Any], args: Any, kwargs: Any, *tensors: Tensor) -> Any:
    args, kwargs = replacing((args, kwargs), iter(tensors))
    return function(*args, **kwargs)


def static(value: Any) -> Any:
    """An argument that must be known while tracing, such as an axis, as plain Python data."""
    if isinstance(value, TensorLike):
        value = constant_value(value._as_tensor())
        if value is None:
            raise NotYetKnown("This argument must be known while tracing, but it is a symbolic tensor.")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [static(item) for item in value] if isinstance(value, list | tuple | range) else value


def _defer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, tree = nest.split((args, kwargs))
    slots = [k for k, leaf in enumerate(leaves) if isinstance(leaf, TensorLike)]
    tensors = [convert(leaves[k]) for k in slots]
    for k in slots:
        leaves[k] = None

    def call(*operands: Tensor) -> Any:
        given = dict(zip(slots, operands))
        args, kwargs = tree.build(given.get(k, leaf) for k, leaf in enumerate(leaves))
        return function(*args, **kwargs)

    results, structure = _probe(function.__name__, call, tensors)
    deferred = Deferred(function.__name__, lambda *operands: nest.flatten(call(*operands)), results)
    return structure.build(deferred(*tensors))


def _probe(name: str, call: Callable[..., Any], tensors: list[Tensor]) -> tuple[list[Spec], nest.Tree]:
    """Finds the dtypes and structure of an op's results by tracing it on made-up ranks, then on values too."""
    unranked = [k for k, x in enumerate(tensors) if x.dims is None]
    exhaustive = len(unranked) <= 2
    combinations = list(itertools.islice(itertools.product(RANKS, repeat=len(unranked)), 1500))
    if not exhaustive:  # Then the first that fits will do.
        combinations[:0] = [(rank,) * len(unranked) for rank in RANKS]
    # A made-up shape may fit fixed sizes at one length by luck, so it also meets sizes that are unknown.
    open_ended = any(x.dtype.is_integer and not is_static(x.dims) for x in tensors)
    guesses = list(itertools.product([1, 2, 3, 4], [0, 1], {False, open_ended}))
    problem: Exception | None = None
    for make_up_values in (False, True):
        found: list[tuple[list[Tensor], nest.Tree]] = []
        undecided = False  # Some ranks fit, but gave no answer.
        for ranks in combinations:
            if found and not exhaustive:
                break
            for guess in guesses if make_up_values else [(0, 0, False)]:
                with Builder(name) as builder:
                    builder.defers = False
                    given = dict(zip(unranked, ranks))
                    operands = [_stand_in(builder, x, given.get(k), *guess) for k, x in enumerate(tensors)]
                    try:
                        found.append(nest.split(call(*operands)))
                    except (ValueError, TypeError, IndexError, OpError) as error:
                        problem, undecided = error, undecided or isinstance(error, NotYetKnown)
                if any(node.primitive.effect & ~Effect.RAISE for node in builder.graph.walk()):
                    raise ValueError(f"{name} needs the ranks of its operands; give them with tf.ensure_shape.")
        if found:
            ranked = exhaustive and not any(x.dims is None and x.dtype.is_integer for x in tensors)
            results = []
            for outputs in zip(*(leaves for leaves, _ in found)):
                spec = functools.reduce(Spec.join, (output.spec for output in outputs))
                sure = spec.dims is not None and (ranked or (exhaustive and not make_up_values))
                results.append(Spec(spec.dtype, (UNKNOWN,) * len(spec.dims) if sure and not undecided else None))
            return results, found[0][1]
    assert problem is not None
    raise problem


def _stand_in(builder: Builder, x: Tensor, rank: int | None, length: int, first: int, vague: bool) -> Tensor:
    if vague and x.dims and not x.dtype.is_integer:  # Integers may be shapes themselves.
        rank = len(x.dims)
    sizes = x.dims if rank is None else (UNKNOWN,) * rank
    if length and x.dtype.is_integer and len(sizes) <= 2 and constant_value(x) is None:
        shape: list[Any] = [length if size is UNKNOWN else size for size in sizes]
        return convert(np.arange(first, first + math.prod(shape)).reshape(shape), x.dtype)
    return x if rank is None else builder.input(Spec(x.dtype, sizes))
