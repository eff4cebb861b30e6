"""What can be known of small values while a graph is built.

This is how `tf.shape(x)[0]` stays a number in a trace, and how constants are folded.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import SMALL, Constant
from tensorgraph.graph.context import using
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.errors import OpError
from tensorgraph.graph.ir import Value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor


def constant_value(x: Tensor) -> np.ndarray | None:
    """The value of a tensor, if all of it is known."""
    known = x.known
    if not isinstance(known, np.ndarray) or (known.dtype == object and x.dtype.kind != "s"):
        return None
    return known


def evaluate(primitive: Primitive, args: Sequence[Any], spec: Spec) -> np.ndarray | None:
    """What is known of the one output of a primitive."""
    if isinstance(primitive, Constant):
        return primitive.array
    tensors = [arg for arg in args if isinstance(arg, Value)]
    if all(x.known is None for x in tensors) and tensors:
        return None
    if primitive.effect or primitive.regions or not all(map(_is_small, [spec, *tensors])):
        return None
    if all(constant_value(x) is not None for x in tensors):
        try:
            with using(builder=None, recorders=(), interpreting=True):
                eager = [EagerTensor(x.known, x.dtype) if isinstance(x, Value) else x for x in args]
                return primitive.execute(*eager)[0]._array
        except OpError:  # The node stays, and raises if it is reached.
            return None
    if not primitive.moves or not {spec.dtype, *(x.dtype for x in tensors)} <= {int32, int64}:
        return None
    if len(tensors) > len(args[: primitive.operands]):
        return None
    parts = [_elements(x) if isinstance(x, Value) else x for x in args]
    moved = parts[0] if primitive.name == "Cast" else primitive.reference(*parts)
    moved = moved if isinstance(moved, np.ndarray) else partly(moved)
    return moved.astype(spec.dtype.numpy) if all(type(e) is int for e in moved.flat) else moved


def partly(element: Any) -> np.ndarray:
    """A known scalar that is another value of the graph."""
    known = np.empty((), object)
    known.fill(element)
    return known


def _elements(x: Value) -> np.ndarray:
    return np.full(x.dims, None) if x.known is None else x.known.astype(object)


def _is_small(x: Any) -> bool:
    return x.dtype.kind in "biufc" and is_static(x.dims) and math.prod(x.dims) <= SMALL
