"""Algebraic rewrites. None changes a result by a bit, reorders float arithmetic or drops a check.

A rule takes a primitive, the type of its result and its arguments, which are simplified already. It
returns a tensor of that type, or None if it does not apply.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec, as_operand, is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.reductions import Reduce

Rule = Callable[..., Tensor | None]
RULES: dict[Any, list[Rule]] = {}  # By the primitive, or by a class of primitives.


def rule(*roots: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for root in roots:
            RULES.setdefault(root, []).append(function)
        return function

    return register


def simplify(primitive: Primitive, spec: Spec, args: Any) -> Tensor | None:
    roots = [primitive] if isinstance(primitive, ew.Elementwise) else []
    for root in (*roots, *type(primitive).__mro__):
        for rewrite in RULES.get(root, ()):
            if (result := rewrite(primitive, spec, *args)) is not None:
                return result
    return None


def made_by(x: Value, kind: type) -> Any:
    """The node that made a value, if its primitive is of this kind."""
    return x.node if x.node is not None and isinstance(x.node.primitive, kind) else None


def is_all(x: Value, number: float) -> bool:
    array = constant_value(x)
    return array is not None and x.dtype.kind in "iuf" and bool(np.all(array == number))


def sizes(spec: Spec) -> list[Any]:
    return list(map(as_operand, spec.dims))


@rule(views.Reshape, views.Broadcast, views.Unbroadcast, views.EnsureShape, slicing.Pad, Reduce)
def drop_same_shape(op: Primitive, spec: Spec, x: Value, *rest: Any) -> Tensor | None:
    """These ops can change a tensor only by changing its shape."""
    return x if x.dims == spec.dims else None


@rule(slicing.Slice)
def drop_whole_slice(op: Primitive, spec: Spec, x: Value, *window: Any) -> Tensor | None:
    """A forward slice of full length takes everything."""
    return x if x.dims == spec.dims and all(type(n) is int and n == 1 for n in slicing.thirds(window)[2]) else None


@rule(slicing.Concat)
def drop_lone_part(op: Primitive, spec: Spec, *parts: Value) -> Tensor | None:
    """There is nothing to join."""
    return parts[0] if len(parts) == 1 else None


@rule(slicing.Update)
def join_windows(op: slicing.Update, spec: Spec, *args: Any) -> Tensor | None:
    """Adding to each part of zeros once, as the gradient of a split does, is a concatenation. The zeros are added."""
    windows = [args[1:]]
    while (node := made_by(args[0], slicing.Update)) and node.primitive == op and len(windows) < 16:
        windows.append((args := node.args)[1:])
    zeros = node.args[0] if (node := made_by(args[0], views.Broadcast)) else args[0]
    fill = constant_value(zeros)
    if not op.adds or fill is None or any(fill.tobytes()) or any(type(n) is not int for w in windows for n in w[1:]):
        return None
    axis = next((k for k, (a, b) in enumerate(zip(windows[0][0].dims, spec.dims)) if a != b), None)
    if axis is None or not is_static(spec.dims):
        return None
    windows.sort(key=lambda window: window[1 + axis])
    end = 0
    for part, *window in windows:
        if tuple(window) != slicing.window(args[0], axis, end, part.dims[axis]):
            return None
        end += part.dims[axis]
    zero = convert(0, spec.dtype)
    return slicing.Concat(axis)(*[ew.add(zero, part) for part, *_ in windows]) if end == spec.dims[axis] else None


@rule(views.Reshape)
def merge_reshapes(op: Primitive, spec: Spec, x: Value, *shape: Any) -> Tensor | None:
    """Both keep the order of the elements."""
    inner = made_by(x, views.Reshape)
    return views.reshape(inner.args[0], shape) if inner and is_static(spec.dims) else None


@rule(views.Transpose)
def merge_transposes(op: views.Transpose, spec: Spec, x: Value) -> Tensor | None:
    """Permutations compose, and the identity does nothing."""
    if inner := made_by(x, views.Transpose):
        return views.permute(inner.args[0], [inner.primitive.permutation[axis] for axis in op.permutation])
    return x if list(op.permutation) == sorted(op.permutation) else None


@rule(ew.Pointwise)
def broadcast_last(op: Primitive, spec: Spec, *operands: Value) -> Tensor | None:
    """The op broadcasts by itself, and it is cheaper to repeat its result than to compute it again."""
    smaller = [node.args[0] if (node := made_by(x, views.Broadcast)) else x for x in operands]
    if all(a is b for a, b in zip(smaller, operands)):
        return None
    if not all(size == 1 or size == full for x in smaller for size, full in zip(x.dims[::-1], spec.dims[::-1])):
        return None
    return views.broadcast(op(*smaller), sizes(spec))


@rule(ew.Cast)
def drop_lossless_round_trip(op: ew.Cast, spec: Spec, x: Value) -> Tensor | None:
    """Widening and narrowing again changes nothing. The other order rounds, so it stays."""
    inner = made_by(x, ew.Cast)
    if inner and inner.args[0].dtype is op.dtype and x.dtype.kind == op.dtype.kind and x.dtype.size > op.dtype.size:
        return inner.args[0]
    return None


@rule(ew.multiply, ew.divide, ew.floor_divide, ew.power)
def drop_one(op: Primitive, spec: Spec, x: Value, y: Value) -> Tensor | None:
    """Exact for every real x."""
    if op is ew.multiply and is_all(x, 1):
        x, y = y, x
    return x if is_all(y, 1) and x.dims == spec.dims else None


@rule(ew.add, ew.subtract)
def drop_integer_zero(op: Primitive, spec: Spec, x: Value, y: Value) -> Tensor | None:
    """Not for floats, where adding zero turns -0.0 into 0.0."""
    if op is ew.add and is_all(x, 0):
        x, y = y, x
    return x if spec.dtype.is_integer and is_all(y, 0) and x.dims == spec.dims else None


@rule(ew.multiply_no_nan)
def plain_product(op: Primitive, spec: Spec, x: Value, y: Value) -> Tensor | None:
    """The special case is a zero on the right."""
    array = constant_value(y)
    return ew.multiply(x, y) if array is not None and array.all() else None


@rule(ew.negative, ew.invert)
def drop_double_negation(op: Primitive, spec: Spec, x: Value) -> Tensor | None:
    """Each is its own inverse."""
    return x.node.args[0] if x.node is not None and x.node.primitive is op else None


@rule(ew.Where)
def pick_known_side(op: Primitive, spec: Spec, condition: Value, a: Value, b: Value) -> Tensor | None:
    """A constant scalar condition picks the same operand everywhere."""
    known = constant_value(condition)
    return views.broadcast(a if known else b, sizes(spec)) if known is not None and known.ndim == 0 else None


@rule(ew.equal, ew.less_equal)
def compare_integer_to_itself(op: Primitive, spec: Spec, x: Value, y: Value) -> Tensor | None:
    """Only a NaN differs from itself."""
    return views.broadcast(convert(True), sizes(spec)) if x is y and x.dtype.is_integer else None
