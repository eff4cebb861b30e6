"""The shortest way for an eager op: one call of its reference, with no shape rule.

It is open to a primitive whose `direct` maps the dtype of the operands to that of the result. For those dtypes the
reference raises ValueError for any bad shapes, and the `general` way then runs and words the error. Each bytecode
costs about 1% of a small op, which is why the case of plain tensors and no tape is written out.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from numpy import asarray, ufunc

from tensorgraph.graph.context import silence, state
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.ir import Node
from tensorgraph.graph.tensor import EagerTensor, Tensor, TensorLike

Op = Callable[..., Tensor]
_new = object.__new__
_number = functools.lru_cache(256, typed=True)(convert)  # Users never see an operand, so it may be shared.


def unary(primitive: Any, general: Op) -> Op:
    dtypes, reference = primitive.direct, primitive.reference
    in_c = type(reference) is ufunc

    def op(x: Any, name: str | None = None) -> Tensor:
        if type(x) is EagerTensor and x.dtype in dtypes and (quietly := state.__dict__["idle"]):
            result = _new(EagerTensor)
            result.dtype = dtypes[x.dtype]
            result._array = asarray((quietly if in_c else silence().run)(reference, x._array))
            return result
        thread = state.__dict__
        if thread["builder"] or thread["device"] is not None or (x := convert(x)).dtype not in dtypes:
            return general(x)
        result = EagerTensor(asarray(silence().run(reference, x._array)), dtypes[x.dtype])
        node = None
        for recorder in thread["recorders"]:
            recorder.record(node := node or Node(primitive, (x,), (result,)))
        return result

    return op


def binary(primitive: Any, general: Op, reference: Any = None) -> Op:
    """`reference` may stand in for the primitive's, and raise ValueError for more shapes."""
    dtypes, reference = primitive.direct, reference or primitive.reference
    in_c = type(reference) is ufunc

    def op(x: Any, y: Any, name: str | None = None) -> Tensor:
        if type(x) is type(y) is EagerTensor and x.dtype is y.dtype and (quietly := state.__dict__["idle"]):
            try:
                result = _new(EagerTensor)
                result.dtype = dtypes[x.dtype]
                result._array = asarray((quietly if in_c else silence().run)(reference, x._array, y._array))
                return result
            except (KeyError, ValueError):
                pass
        thread = state.__dict__
        if thread["builder"] or thread["device"] is not None:
            return general(x, y)
        if type(x) is not EagerTensor:
            x, y = (_like(x, y), y) if type(y) is EagerTensor else convert_alike(x, y)
        elif type(y) is not EagerTensor:
            y = _like(y, x)
        if x.dtype is y.dtype and x.dtype in dtypes:
            try:
                result = EagerTensor(asarray(silence().run(reference, x._array, y._array)), dtypes[x.dtype])
            except ValueError:
                pass
            else:
                node = None
                for recorder in thread["recorders"]:
                    recorder.record(node := node or Node(primitive, (x, y), (result,)))
                return result
        return general(x, y)

    return op


def _like(x: Any, other: Tensor) -> Tensor:
    if type(x) is int or (type(x) is float and (x or math.copysign(1, x) > 0)):  # A cache takes -0.0 for 0.0.
        return _number(x, other.dtype)
    return x._as_tensor() if isinstance(x, TensorLike) else convert(x, other.dtype)
