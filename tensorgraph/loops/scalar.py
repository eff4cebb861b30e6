"""Arithmetic on scalar expressions.

Half types and complex numbers end here. An op on halves is done in float32 and rounded, and a complex
number is a `pair` of reals, so a back end meets halves only in loads, stores, casts and selects.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import DType, as_dtype, bool_, float32, int64
from tensorgraph.loops.expr import Expr, Idx, as_expr, as_index, never_negative, new_var

COMPARISONS = ("lt", "le", "eq", "ne")


def const(value: Any, dtype: DType) -> Expr:
    if dtype.is_complex:
        return pair(const(np.real(value), dtype.real_dtype), const(np.imag(value), dtype.real_dtype))
    array = state.quietly(np.asarray(value).astype, dtype.numpy)
    return Expr("const", dtype, int(array.view(f"u{dtype.size}")))


def value_of(expr: Expr) -> Any:
    """The number, if the expression is a constant."""
    if expr.op != "const":
        return None
    return np.array(expr.args[0], f"u{expr.dtype.size}").view(expr.dtype.numpy).item()


def pair(real: Expr, imag: Expr) -> Expr:
    return Expr("pair", as_dtype(f"complex{real.dtype.size * 16}"), real, imag)


def is_half(dtype: DType) -> bool:
    return dtype.is_floating and dtype.size == 2


def _alike(args: Sequence[Any]) -> list[Expr]:
    dtype = next(arg.dtype for arg in args if isinstance(arg, Expr))
    return [arg if isinstance(arg, Expr) else const(arg, dtype) for arg in args]


def apply(op: str, *operands: Any) -> Expr:
    """An op on operands of one dtype, which Python numbers take on."""
    args = _alike(operands)
    dtype = args[0].dtype
    if dtype.is_complex:
        return COMPLEX[op](*[part for arg in args for part in arg.args])
    if is_half(dtype):
        return widened(functools.partial(apply, op), *args)
    return Expr(op, bool_ if op in COMPARISONS else dtype, *args)


def widened(function: Callable[..., Expr], *args: Expr) -> Expr:
    """Computes on halves in float32, and rounds once."""
    if not is_half(args[0].dtype):
        return function(*args)
    result = function(*[cast(arg, float32) for arg in args])
    return cast(result, args[0].dtype) if result.dtype is float32 else result


add, sub, mul, div, neg, fma, lt, le, eq, ne, both, either = (
    functools.partial(apply, op) for op in ["add", "sub", "mul", "div", "neg", "fma", *COMPARISONS, "and", "or"]
)


def select(condition: Expr, a: Any, b: Any, op: str = "select") -> Expr:
    a, b = _alike([a, b])
    if condition.op == "const":
        return a if value_of(condition) else b
    if a.dtype.is_complex:
        return pair(*[select(condition, x, y, op) for x, y in zip(a.args, b.args)])
    return Expr(op, a.dtype, condition, a, b)


def when(conditions: Sequence[Expr], a: Expr, b: Any) -> Expr:
    """`a` where all conditions hold, else `b`. Elsewhere `a` reads no memory."""
    return select(functools.reduce(both, conditions), a, b, "when") if conditions else a


def inside(index: Idx, size: Idx) -> list[Expr]:
    """The conditions for 0 <= index < size, without those that always hold."""
    margins = [margin for margin in (index, size - 1 - index) if not never_negative(margin)]
    return [le(0, as_expr(margin)) for margin in margins]


def extreme(op: str, a: Idx, b: Idx) -> Idx:
    """The "max" or "min" of two indices."""
    if never_negative(a - b) or never_negative(b - a):
        return a if never_negative(a - b) == (op == "max") else b
    return as_index(Expr(op, int64, as_expr(a), as_expr(b)))


def cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype is dtype:
        return x
    if dtype.is_complex:
        parts = x.args if x.dtype.is_complex else (x, const(0, x.dtype))
        return pair(*[cast(part, dtype.real_dtype) for part in parts])
    if dtype.is_bool:
        return ne(x, 0)
    if x.dtype.is_complex:
        return cast(x.args[0], dtype)
    if (is_half(x.dtype) or is_half(dtype)) and float32 not in (x.dtype, dtype):
        return cast(cast(x, float32), dtype)
    return Expr("cast", dtype, x)


def bitcast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype is dtype else Expr("bitcast", dtype, x)


def identity(op: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if op in ("add", "mul"):
        return int(op == "mul")
    if dtype.is_bool:
        return op == "min"
    if dtype.is_floating:
        return np.inf if op == "min" else -np.inf
    return dtype.max if op == "min" else dtype.min


def loop_vars(prefix: str, shape: Sequence[Idx]) -> tuple[tuple[Expr, ...], tuple[Idx, ...]]:
    """Variables for the axes whose size is not 1, and the index that they make. Equal shapes share them."""
    return _loop_vars(prefix, *shape)


@functools.lru_cache(256, typed=True)
def _loop_vars(prefix: str, *shape: Idx) -> tuple[tuple[Expr, ...], tuple[Idx, ...]]:
    variables: list[Expr] = []
    index = []
    for size in shape:
        if size != 1:
            variables.append(new_var(f"{prefix}{len(variables)}", size))
        index.append(as_index(variables[-1]) if size != 1 else 0)
    return tuple(variables), tuple(index)


def reduce(op: str, shape: Sequence[Idx], body: Callable[[tuple[Idx, ...]], Expr]) -> Expr:
    """Combines `body(index)` over a shape with "add", "mul", "max" or "min", in any fixed order."""
    variables, index = loop_vars("r", shape)
    return reduction(op, variables, body(index))


def dot(shape: Sequence[Idx], body: Callable[[tuple[Idx, ...]], tuple[Expr, Expr]]) -> Expr:
    """Sums the products of two factors over a shape. They may be fused multiply-adds."""
    variables, index = loop_vars("r", shape)
    return reduction("add", variables, *body(index))


def reduction(op: str, variables: tuple[Expr, ...], *factors: Expr) -> Expr:
    dtype = factors[0].dtype
    if not variables:
        return functools.reduce(mul, factors)
    if dtype.is_complex:  # Only sums get here.
        return pair(*[reduction(op, variables, part) for part in functools.reduce(mul, factors).args])
    if is_half(dtype):
        return widened(functools.partial(reduction, op, variables), *factors)
    return Expr("reduce", dtype, op, variables, *factors)


def _complex_quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """Smith's method, which does not overflow in c * c + d * d."""
    upright = le(apply("abs", d), apply("abs", c))
    a, b, c, d = (select(upright, x, y) for x, y in [(a, b), (b, neg(a)), (c, d), (d, neg(c))])
    ratio = select(eq(d, 0), 0, div(d, c))
    scale = add(c, mul(d, ratio))
    return pair(div(add(a, mul(b, ratio)), scale), div(sub(b, mul(a, ratio)), scale))


def _polar(radius: Expr, angle: Expr) -> Expr:
    return pair(mul(radius, apply("cos", angle)), select(eq(angle, 0), angle, mul(radius, apply("sin", angle))))


def _complex_sqrt(a: Expr, b: Expr) -> Expr:
    larger = apply("sqrt", mul(add(apply("hypot", a, b), apply("abs", a)), 0.5))
    smaller = select(eq(larger, 0), 0, div(apply("abs", b), mul(larger, 2)))
    return pair(select(lt(a, 0), smaller, larger), apply("copysign", select(lt(a, 0), larger, smaller), b))


def _complex_tanh(a: Expr, b: Expr) -> Expr:
    """Past 20 the real part makes no difference but to overflow."""
    a = apply("max", apply("min", a, 20), -20)
    return div(COMPLEX["sinh"](a, b), COMPLEX["cosh"](a, b))


def _of_parts(first: str, second: str, a: Expr, b: Expr) -> Expr:
    return mul(apply(first, a), apply(second, b))


def _turned(op: str) -> Callable[..., Expr]:
    """-i op(i z), which makes a circular function of a hyperbolic one."""
    return lambda a, b: pair((w := COMPLEX[op](neg(b), a)).args[1], neg(w.args[0]))


# What is missing here runs on the host.
COMPLEX: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b, c, d: pair(add(a, c), add(b, d)),
    "sub": lambda a, b, c, d: pair(sub(a, c), sub(b, d)),
    "mul": lambda a, b, c, d: pair(sub(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c))),
    "div": _complex_quotient,
    "neg": lambda a, b: pair(neg(a), neg(b)),
    "eq": lambda a, b, c, d: both(eq(a, c), eq(b, d)),
    "ne": lambda a, b, c, d: either(ne(a, c), ne(b, d)),
    "sqrt": _complex_sqrt,
    "sinh": lambda a, b: pair(_of_parts("sinh", "cos", a, b), _of_parts("cosh", "sin", a, b)),
    "cosh": lambda a, b: pair(_of_parts("cosh", "cos", a, b), _of_parts("sinh", "sin", a, b)),
    "tanh": _complex_tanh,
    "sin": _turned("sinh"),
    "cos": lambda a, b: COMPLEX["cosh"](neg(b), a),
    "tan": _turned("tanh"),
    "sigmoid": lambda a, b: mul(add(_complex_tanh(mul(a, 0.5), mul(b, 0.5)), 1), 0.5),
    "abs": lambda a, b: apply("hypot", a, b),
    "exp": lambda a, b: _polar(apply("exp", a), b),
    "log": lambda a, b: pair(apply("log", apply("hypot", a, b)), apply("atan2", b, a)),
}
