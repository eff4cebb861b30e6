"""Making sense of the more involved arguments of Dataset's methods."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorgraph.data.ordering import Seeds
from tensorgraph.data.sources import Generated
from tensorgraph.data.stages import Element, positive
from tensorgraph.data.structure import Structure
from tensorgraph.graph import nest
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, string, zero_of
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.spec import UNKNOWN, Spec, dims_of
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.ops.python import call_user
from tensorgraph.ops.random.streams import reserve, streams
from tensorgraph.primitives.random import Philox

AUTOTUNE = -1


def known(value: Any) -> Any:
    """A scalar argument as Python data, or None if only a run can tell."""
    if not isinstance(value, TensorLike):
        return value
    array = constant_value(convert(value))
    return None if array is None else array.item()


def tuned(value: Any, name: str) -> int:
    """A degree of parallelism."""
    return os.cpu_count() or 1 if value is None or int(value) == AUTOTUNE else positive(value, name)


def seed_source(seed: Any) -> Any:
    """What `seeds` takes: the user's seed, or else a new state from the global stream."""
    return reserve("dataset", None, [1]) if seed is None else seed


def seeds(source: Any, vary: bool) -> Seeds:
    if np.ndim(source):
        return Seeds(Philox().reference(source._array, 1)[0, :2].tolist(), vary)
    _, op_seed, global_seed = streams.start(operator.index(source)).tolist()
    return Seeds([global_seed, op_seed], vary)


def batch_size_of(batch_size: Any, drop_remainder: Any) -> Any:
    size = known(batch_size)
    return positive(size, "batch_size") if size is not None and known(drop_remainder) else UNKNOWN


def _is_one_size(shape: Any) -> bool:
    return isinstance(shape, int | np.integer) or (isinstance(shape, Tensor) and shape.dims == ())


def padding(structure: Structure, shapes: Any, values: Any) -> tuple[list[list[Any]], list[Tensor]]:
    """For each tensor of an element, the sizes to pad it to (-1 for the longest), and the filling."""
    specs = structure.specs
    if shapes is None and any(spec.dims is None for spec in specs):
        raise ValueError(f"padded_shapes must be given, since a rank in {structure.element_spec} is unknown.")
    given = [spec.shape for spec in specs] if shapes is None else structure.pick(shapes)
    listed = [[shape] if _is_one_size(shape) else shape for shape in given]
    sizes = [[-1 if size is None else size for size in shape] for shape in listed]
    for spec, shape in zip(specs, sizes):
        if spec.dims is not None and len(spec.dims) != len(shape):
            raise ValueError(f"Cannot pad tensors of shape {spec.shape} to {len(shape)} sizes.")
    fills = []
    for spec, value in zip(specs, structure.pick(values) if nest.is_nested(values) else [values] * len(specs)):
        fills.append(convert(zero_of(spec.dtype) if value is None else value, spec.dtype))
        if fills[-1].dims:
            raise ValueError(f"A padding value must be a scalar, but has shape {fills[-1].shape}.")
    return sizes, fills


def padded(structure: Structure, count: Any, sizes: Sequence[Sequence[Any]]) -> Structure:
    shapes = [[UNKNOWN if known(size) in (None, -1) else known(size) for size in shape] for shape in sizes]
    specs = (Spec(spec.dtype, (count, *shape)) for spec, shape in zip(structure.specs, shapes))
    return Structure(structure.tree, tuple(specs))


def generator_structure(signature: Any, types: Any, shapes: Any) -> Structure:
    if (signature is None) == (types is None) or (signature is not None and shapes is not None):
        raise TypeError("Give either output_signature, or output_types and perhaps output_shapes.")
    if signature is not None:
        return Structure.declared(signature)
    dtypes, tree = nest.split(types)
    given = [None] * len(dtypes) if shapes is None else Structure(tree, ()).pick(shapes)
    return Structure(tree, tuple(Spec(as_dtype(dtype), dims_of(shape)) for dtype, shape in zip(dtypes, given)))


def generated(generator: Callable[..., Any], args: Sequence[Any], structure: Structure) -> Generated:
    end = object()

    def items() -> Iterator[Any]:
        iterator = iter(call_user(generator, *[x.numpy() for x in args]))
        while (item := call_user(next, iterator, end)) is not end:
            yield item

    def element(item: Any) -> Element:
        # As in TensorFlow, numbers of any dtype are cast, which `convert` does for arrays alone.
        parts = zip(structure.pick(item), structure.specs)
        tensors = [convert(part if s.dtype is string else np.asarray(part), s.dtype) for part, s in parts]
        for x, spec in zip(tensors, structure.specs):
            if x.dims != spec.dims and not spec.shape.is_compatible_with(x.shape):
                raise OperandError(f"The generator yielded shape {x.shape} where it declared {spec.shape}.")
        return tensors

    return Generated(items, lambda item: call_user(element, item))


def weighted_choice(element: Element) -> Element:
    """The index that a random word picks, given a vector of weights."""
    word, weights = element
    totals = np.cumsum(weights._array, dtype=np.float64)
    return [np.searchsorted(totals, int(word) / 2**32 * totals[-1], side="right")]
