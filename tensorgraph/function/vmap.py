"""`vectorized_map`: a function of one example, applied to all of them at once."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from tensorgraph.function.trace import Trace, converted, current_trace
from tensorgraph.graph import nest
from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import views
from tensorgraph.primitives.batching import Batch, leading_size
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import where


def vectorized_map(fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """The stacked results of `fn` on each row of a structure of tensors. A single row is repeated.

    `fn` is traced once, and each of its ops is replaced by one on all the rows. An op that has no such form
    runs in a loop, with a warning if `warn`, or is an error without `fallback_to_while_loop`.
    """

    looped: list[str] = []
    results = vectorize(lambda rows: converted(fn)(rows), elems, looped)
    for op in looped:
        if not fallback_to_while_loop:
            raise ValueError(f"vectorized_map cannot vectorize {op}, and fallback_to_while_loop is False.")
        if warn:
            warnings.warn(f"vectorized_map runs {op} in a loop, one row at a time.", stacklevel=2)
    return results


def vectorize(fn: Callable[[Any], Any], elems: Any, looped: list[str]) -> Any:
    leaves, tree = nest.split(elems)
    tensors = list(map(convert, leaves))
    if not tensors or any(x.dims == () for x in tensors):
        raise ValueError(f"vectorized_map needs tensors that have rows, but got {elems!r}.")
    size = functools.reduce(_broadcast_size, map(leading_size, tensors))
    results = None

    def example(*rows: Tensor) -> list[Tensor]:
        nonlocal results
        results = nest.map_structure(lambda y: y if y is None else convert(y), fn(tree.build(rows)))
        return [y for y in nest.flatten(results) if y is not None]

    batch = Batch(size, [True] * len(tensors), looped)
    tensors = [_with_rows(x, size) for x in tensors] if len(tensors) > 1 else tensors
    tracer = None if current_trace() else Trace("vectorized_map", autograph=True)
    stacked = iter(batch.call(example, *tensors, tracer=tracer))
    return nest.map_structure(lambda y: y if y is None else next(stacked), results)


def _broadcast_size(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return b if a == 1 else a
    return _broadcast_size(b, a) if isinstance(b, int) else where(a == 1, b, a)


@deferrable
def _with_rows(x: Tensor, size: Any) -> Tensor:
    rows, *rest = dims(x)
    require((rows == size) | (rows == 1), "vectorized_map got tensors of {} and of {} rows.", size, rows)
    return x if type(rows) is type(size) is int and rows == size else views.broadcast(x, [size, *rest])
