"""Math functions as plain arithmetic, so that they run on whole vectors. Halves are converted here too."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorgraph.graph import dtypes
from tensorgraph.graph.dtypes import DType, float32, int32, uint32
from tensorgraph.loops.expr import Expr
from tensorgraph.loops.scalar import (
    add,
    apply,
    bitcast,
    both,
    cast,
    const,
    div,
    either,
    eq,
    fma,
    is_half,
    le,
    lt,
    mul,
    ne,
    neg,
    select,
    sub,
    when,
)  # fmt: skip

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2 = {4: (0.693359375, -2.12194440054690583e-4), 8: (6.93147180369123816490e-01, 1.90821492927058770002e-10)}
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)  # Likewise, in three.
# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2: a minimax fit for float32, and the Taylor series for float64.
_EXP = {
    4: [0.499999982, 0.166665435, 0.0416672005, 0.00836653857, 0.00138825111],
    8: [1 / math.factorial(k) for k in range(2, 14)],
}
# A minimax fit of erfc(x) exp(x * x) / t by powers of t - 1/2, where t = 2 / (2 + x).
_ERFC = (
    0.510791361, 0.687160671, 0.558941722, 0.145769268, -0.171972349, -0.103691213,
    0.0970506445, 0.0544451177, -0.0718966722, -0.0179515574, 0.0352864861,
)  # fmt: skip
LIBRARY = "library."  # In front of an op's name: call the C library's function, not ours.


def _format(dtype: DType) -> tuple[DType, int, int]:
    """The integers of a float's width, the bits of its fraction, and the bias of its exponent."""
    return (int32, 23, 127) if dtype is float32 else (dtypes.int64, 52, 1023)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The lowest power comes first."""
    total = const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _clamp(x: Expr, low: float, high: float) -> Expr:
    x = select(lt(x, low), low, x)  # A NaN passes.
    return select(lt(high, x), high, x)


def _nearest(x: Expr, scale: float, bias: int) -> tuple[Expr, Expr]:
    """The integer n nearest to x * scale: as a float, and as bits of which the lowest hold n + bias."""
    integers, fraction, _ = _format(x.dtype)
    rounder = const(1.5 * 2**fraction + bias, x.dtype)  # So large that the sum has no room for a fraction.
    shifted = fma(x, scale, rounder)
    return sub(shifted, rounder), bitcast(shifted, integers)


def _two_to(biased: Expr, dtype: DType) -> Expr:
    return bitcast(apply("shl", biased, _format(dtype)[1]), dtype)


def _reduced(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """The bits of n, as for `_nearest`, and r, where x = n ln 2 + r."""
    (n, bits), (high, low) = _nearest(x, 1 / math.log(2), bias), _LN2[x.dtype.size]
    return bits, fma(n, -low, fma(n, -high, x))


def exp(x: Expr) -> Expr:
    bits, r = _reduced(_clamp(x, *((-104, 89) if x.dtype is float32 else (-746, 710))), 2 * _format(x.dtype)[2])
    return _scaled(_polynomial(r, [1, 1, *_EXP[x.dtype.size]]), bits)


def _scaled(x: Expr, bits: Expr) -> Expr:
    """x 2^n, from the bits of n with twice the bias. It takes two factors, each of which is a normal number."""
    half = apply("shr", bits, 1)
    return mul(mul(x, _two_to(half, x.dtype)), _two_to(sub(bits, half), x.dtype))


def expm1(x: Expr) -> Expr:
    bits, r = _reduced(_clamp(x, -40, 40), _format(x.dtype)[2])
    scale, rest = _two_to(bits, x.dtype), fma(mul(r, r), _polynomial(r, _EXP[x.dtype.size]), r)
    return select(eq(x, 0), x, select(lt(40, x), exp(x), fma(scale, rest, sub(scale, 1))))


def tanh(x: Expr) -> Expr:
    """g / (g + 1), where g = expm1(2 |x|) / 2. One part of ln 2 will do, as the error fades while n grows."""
    size = select(lt(20, size := apply("abs", x)), 20, size)
    n, bits = _nearest(size, 2 / math.log(2), _format(x.dtype)[2])
    r, scale = fma(n, -math.log(2) / 2, size), _two_to(bits, x.dtype)
    rest = fma(mul(r, r), _polynomial(r, [2 ** (k + 1) * c for k, c in enumerate(_EXP[x.dtype.size])]), r)
    grown = fma(scale, rest, fma(scale, 0.5, -0.5))
    return apply("copysign", div(grown, add(grown, 1)), x)


def sigmoid(x: Expr) -> Expr:
    small = exp(neg(apply("abs", x)))
    return div(select(lt(x, 0), small, 1), add(small, 1))


def log(x: Expr) -> Expr:
    """With x = 2^n (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s)."""
    integers, fraction, _ = _format(x.dtype)
    tiny = lt(x, np.finfo(x.dtype.numpy).tiny)
    bits = bitcast(select(tiny, mul(x, 2.0**fraction), x), integers)
    exponent = apply("shr", sub(bits, bitcast(const(math.sqrt(0.5), x.dtype), integers)), fraction)
    f = sub(bitcast(sub(bits, apply("shl", exponent, fraction)), x.dtype), 1)
    n = sub(cast(cast(exponent, int32), x.dtype), select(tiny, const(fraction, x.dtype), 0))
    s = div(f, add(f, 2))
    square, (high, low) = mul(s, s), _LN2[x.dtype.size]
    tail = mul(square, _polynomial(square, [2 / k for k in range(3, 11 if x.dtype is float32 else 23, 2)]))
    result = fma(n, high, add(f, fma(s, sub(tail, f), mul(n, low))))
    special = select(eq(x, 0), -math.inf, select(lt(x, 0), math.nan, x))
    return select(both(lt(0, x), lt(x, math.inf)), result, special)


def log1p(x: Expr) -> Expr:
    """The quotient makes up for what rounding 1 + x lost."""
    whole = add(x, 1)
    return select(either(eq(whole, 1), eq(x, math.inf)), x, mul(log(whole), div(x, sub(whole, 1))))


def _from_library(name: str, *args: Expr) -> Expr:
    return Expr(LIBRARY + name, args[0].dtype, *args)


def power(x: Expr, y: Expr) -> Expr:
    """exp(y log x) is exact enough for float32 if it is done in float64. The library has the special cases."""
    if x.dtype is not float32:
        return _from_library("pow", x, y)
    plain = both(lt(bitcast(x, uint32), 0x7F800000), both(ne(y, 0), lt(apply("abs", y), math.inf)))
    result = exp(mul(cast(y, dtypes.float64), log(cast(x, dtypes.float64))))
    return when([eq(plain, False)], _from_library("pow", x, y), cast(result, float32))


def _sine(x: Expr, quarter_turns: int) -> Expr:
    """sin(x + quarter_turns * pi / 2), for moderate x. The multiple of pi / 2 is taken off in float64."""
    n, bits = _nearest(rest := cast(x, dtypes.float64), 2 / math.pi, quarter_turns)
    for part in _HALF_PI:
        rest = fma(n, -part, rest)
    quadrant, r = cast(bits, int32), cast(rest, x.dtype)
    square, terms = mul(r, r), range(1, 6 if x.dtype is float32 else 9)
    odd = fma(mul(r, square), _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    even = fma(square, _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms]), 1)
    size = select(eq(both(quadrant, 1), 0), odd, even)
    return select(eq(both(quadrant, 2), 0), size, neg(size))


def sin(x: Expr) -> Expr:
    return when([lt(2**20, apply("abs", x))], _from_library("sin", x), select(eq(x, 0), x, _sine(x, 0)))


def cos(x: Expr) -> Expr:
    return when([lt(2**20, apply("abs", x))], _from_library("cos", x), _sine(x, 1))


def _gaussian_tail(x: Expr) -> Expr:
    """erfc(|x|) in float32. x is cut in two so that the square in exp(-x * x) is exact."""
    x = _clamp(apply("abs", x), 0, 10.1)
    whole, high = add(x, 2), bitcast(both(bitcast(x, int32), -4096), float32)
    lost = div(sub(sub(whole, 2), x), whole)  # By rounding the sum, relative to it.
    scaled = div(mul(_polynomial(div(sub(2, x), mul(whole, 2)), _ERFC), 2), whole)
    n, bits = _nearest(mul(x, x), -1 / math.log(2), 2 * 127)
    small = fma(sub(high, x), add(high, x), fma(n, -_LN2[4][1], lost))
    r = add(fma(n, -_LN2[4][0], mul(neg(high), high)), small)
    grown = fma(mul(r, r), _polynomial(r, _EXP[4]), r)  # exp(r) - 1, so that the product is rounded once.
    return _scaled(fma(scaled, grown, scaled), bits)


def _erf_series(x: Expr) -> Expr:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(10)]
    return mul(x, _polynomial(mul(x, x), series))


def erf(x: Expr) -> Expr:
    if x.dtype is not float32:
        return _from_library("erf", x)
    return select(lt(apply("abs", x), 0.875), _erf_series(x), apply("copysign", sub(1, _gaussian_tail(x)), x))


def erfc(x: Expr) -> Expr:
    if x.dtype is not float32:
        return _from_library("erfc", x)
    return select(lt(x, 0), sub(2, _gaussian_tail(x)), select(eq(x, 0), 1, _gaussian_tail(x)))


def _widen_half(x: Expr) -> Expr:
    bits = cast(bitcast(x, dtypes.uint16), uint32)
    if x.dtype is dtypes.bfloat16:
        return bitcast(apply("shl", bits, 16), float32)
    moved = apply("shl", both(bits, 0x7FFF), 13)
    finite = bitcast(mul(bitcast(moved, float32), 2.0**112), uint32)
    size = select(lt(moved, 0x7C00 << 13), finite, either(moved, 0x7F800000))
    return bitcast(either(size, apply("shl", both(bits, 0x8000), 16)), float32)


def _round_to_half(x: Expr, dtype: DType) -> Expr:
    """To the nearest, and on a tie to the even one."""

    def dropping(bits: Expr, count: int) -> Expr:
        odd = both(apply("shr", bits, count), 1)
        return apply("shr", add(add(bits, 2 ** (count - 1) - 1), odd), count)

    size = apply("abs", x)
    if dtype is dtypes.bfloat16:
        rounded = dropping(bitcast(size, uint32), 16)
    else:
        subnormal = sub(bitcast(add(size, 0.5), uint32), 0x3F000000)  # The sum rounds at the right bit.
        normal = dropping(sub(bitcast(size, uint32), 112 << 23), 13)
        rounded = select(le(65520, size), 0x7C00, select(lt(size, 2.0**-14), subnormal, normal))
    sign = both(apply("shr", bitcast(x, uint32), 16), 0x8000)
    return bitcast(cast(select(ne(x, x), 0x7FFF, either(rounded, sign)), dtypes.uint16), dtype)


def _to_integer(x: Expr, dtype: DType) -> Expr:
    """Follows the reference of Cast where a value is out of range."""
    if dtype is dtypes.uint64:
        large = both(le(2.0**63, x), lt(x, 2.0**64))
        return select(large, Expr("truncate", dtype, x), cast(_to_integer(x, dtypes.int64), dtype))
    wide = dtypes.int64 if dtype.size == 8 or dtype is uint32 else int32
    return cast(select(lt(apply("abs", x), -float(wide.min)), Expr("truncate", wide, x), wide.min), dtype)


def cast_formula(x: Expr, dtype: DType) -> Expr | None:
    """For the casts that no one instruction does as the reference does."""
    if is_half(x.dtype):
        return _widen_half(x)
    if is_half(dtype):
        return _round_to_half(x, dtype)
    return _to_integer(x, dtype) if x.dtype.is_floating and dtype.is_integer else None


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    function.__name__: function for function in (exp, expm1, tanh, sigmoid, log, log1p, sin, cos, erf, erfc)
}
