"""Lowerings of the ops on complex numbers that the CPU leaves to NumPy, which would cost a GPU two copies."""

import math
from collections.abc import Callable
from typing import Any

from tensorgraph.loops.arrays import Array, Buffer, Part, Routine, Shape, Writes, offset, unravel
from tensorgraph.loops.expr import Expr
from tensorgraph.loops.scalar import add, apply, div, eq, inside, mul, neg, pair, select, sub, when
from tensorgraph.primitives.elementwise import Elementwise
from tensorgraph.primitives.indexing import Scatter
from tensorgraph.primitives.reductions import Reduce


def _roots(a: Expr, b: Expr, c: Expr, d: Expr) -> tuple[Expr, ...]:
    """The parts of sqrt(a + bi) and sqrt(c + di). Kahan's formulas in them are right on the branch cuts."""
    return *apply("sqrt", pair(a, b)).args, *apply("sqrt", pair(c, d)).args


def _asin(a: Expr, b: Expr) -> Expr:
    p, q, r, s = _roots(sub(1, a), neg(b), add(1, a), b)
    return pair(apply("atan2", a, sub(mul(p, r), mul(q, s))), apply("asinh", sub(mul(p, s), mul(q, r))))


def _acos(a: Expr, b: Expr) -> Expr:
    p, q, r, s = _roots(sub(1, a), neg(b), add(1, a), b)
    return pair(mul(apply("atan2", p, r), 2), apply("asinh", sub(mul(r, q), mul(s, p))))


def _acosh(a: Expr, b: Expr) -> Expr:
    p, q, r, s = _roots(sub(a, 1), b, add(a, 1), b)
    return pair(apply("asinh", add(mul(p, r), mul(q, s))), mul(apply("atan2", q, r), 2))


def _atanh(a: Expr, b: Expr) -> Expr:
    size = apply("abs", a)
    rest = sub(1, size)
    real = mul(apply("log1p", div(mul(size, 4), add(mul(rest, rest), mul(b, b)))), 0.25)
    angle = apply("atan2", mul(b, 2), sub(mul(rest, add(1, size)), mul(b, b)))
    return pair(apply("copysign", real, a), mul(angle, 0.5))


def _expm1(a: Expr, b: Expr) -> Expr:
    half = apply("sin", mul(b, 0.5))
    real = sub(mul(apply("expm1", a), apply("cos", b)), mul(mul(half, half), 2))
    return pair(real, select(eq(b, 0), b, mul(apply("exp", a), apply("sin", b))))


def _turned(f: Callable[..., Expr]) -> Callable[..., Expr]:
    """-i f(i z)"""
    return lambda a, b: pair((w := f(neg(b), a)).args[1], neg(w.args[0]))


_FUNCTIONS = {"asin": _asin, "acos": _acos, "acosh": _acosh, "atanh": _atanh, "expm1": _expm1}
_FUNCTIONS |= {"asinh": _turned(_asin), "atan": _turned(_atanh), "log1p": lambda a, b: apply("log", pair(add(a, 1), b))}


def function(primitive: Elementwise, shape: Shape, x: Array) -> Array:
    return Array(x.dtype, shape, lambda index: _FUNCTIONS[primitive.name](*x[index].args))


def product(primitive: Reduce, shape: Shape, x: Array) -> Array:
    """The last of the running products."""
    gone = [x.shape[axis] for axis in primitive.axes]
    count, length = math.prod(shape), math.prod(gone)

    def element(index: Shape) -> Expr:
        kept, inner = iter(index[:-1]), iter(unravel(index[-1], gone))
        return x[[next(inner if axis in primitive.axes else kept) for axis in range(len(x.shape))]]

    rows = Array(x.dtype, (*shape, length), element).stored()
    running = Buffer(x.dtype, (count, length), Routine("scan_mul", [rows], [count, length, 1, 0]))
    return Array(x.dtype, shape, lambda i: when(inside(length - 1, length), running[offset(i, shape), length - 1], 1))


def scatter(primitive: Scatter, shape: Shape, x: Array, indices: Array, updates: Array) -> Array:
    """A GPU's thread computes both parts before it stores one."""
    part = Part(updates.shape, lambda i: [(primitive.position(i, indices), updates[i])], "mul", in_order=True)
    return Buffer(x.dtype, shape, Writes(x, [part]))


def lowering(primitive: Any) -> Any:
    if isinstance(primitive, Reduce | Scatter) and primitive.op == "mul":
        return product if isinstance(primitive, Reduce) else scatter
    return function if isinstance(primitive, Elementwise) and primitive.name in _FUNCTIONS else None
