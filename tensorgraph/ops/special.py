"""Special functions that are series, continued fractions or integrals of simpler ones.

Each is computed in float64, and its derivatives are those of the formula.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import as_dtype, float64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import of_kind
from tensorgraph.ops.creation import ones_like, zeros_like
from tensorgraph.ops.elementwise import maximum, minimum, unary
from tensorgraph.ops.reductions import reduce_any, reduce_sum
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.loop import loop
from tensorgraph.primitives.special import digamma, lgamma, log1p

_CONVERGED = 1e-15
_MOST_TERMS = 100_000


def _in_float64(function: Callable[..., Tensor], *values: Any) -> Tensor:
    """Calls a function on operands of one float dtype, widened and broadcast against each other."""
    operands = convert_alike(*values)
    dtype = of_kind(operands[0], "f", "The operands").dtype
    total = sum(operands[1:], operands[0])
    return ew.cast(function(*[views.broadcast_like(ew.cast(x, float64), total) for x in operands]), dtype)


def _converge(step: Callable[..., Sequence[Tensor]], *state: Tensor) -> Sequence[Tensor]:
    """Repeats `change, *state = step(k, *state)` for k = 1, 2, ... until no change is noticeable.

    The first of the state is the result. It is NaN where that takes too long.
    """

    def body(iteration: Tensor, *state: Tensor) -> list[Tensor]:
        change, result, *rest = step(ew.cast(iteration + 1, float64), *state)
        moving, late = abs(change) > _CONVERGED, iteration >= _MOST_TERMS
        return [reduce_any(moving) & ~late, ew.where(moving & late, math.nan, result), *rest]

    return loop(convert(True), state, body)[1:]


def _continued_fraction(first: Tensor, terms: Callable[[Tensor], Sequence[tuple[Any, Any, Any]]]) -> Tensor:
    """1 / (first + a1 / (b1 + a2 / ...)) by Lentz's method.

    `terms(k)` gives the next triples (gap, rest, b), where a = gap * rest, and only the gap may pass through zero.
    """

    def nonzero(x: Tensor) -> Tensor:
        return ew.where(x == 0, 1e-150, x)

    def step(k: Tensor, total: Tensor, c: Tensor, d: Tensor, change: Tensor) -> list[Tensor]:
        for gap, rest, b in terms(k):
            a = gap * rest
            d = 1 / nonzero(b + a * d)
            # A bound on c * d - 1. That itself is 0 after a gap of 0, before the derivatives have settled.
            change = views.stop_gradient(change * maximum(abs(gap), 1) * rest * d / c)
            c = nonzero(b + a / c)
            total = total * c * d
        return [change, total, c, d, change]

    return 1 / _converge(step, first, first, zeros_like(first), ones_like(first))[0]


def _incomplete_gamma(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    # The fraction gives the upper part where x is far out, and the series gives the lower part elsewhere.
    far = (x > a + 1) & (a > 0)
    near_x, far_x = ew.where(far | (x < 0), 0, x), ew.where(far & (x < math.inf), x, 2 * abs(a) + 99)

    def add_term(k: Tensor, total: Tensor, term: Tensor) -> list[Tensor]:
        term = term * near_x / (a + k)
        return [term / total, total + term, term]

    series = _converge(add_term, 1 / a, 1 / a)[0]
    fraction = _continued_fraction(far_x + 1 - a, lambda k: [(a - k, k, far_x + 2 * k + 1 - a)])
    part = ew.where(x == math.inf, 0, ew.exp(a * ew.log(x) - x - lgamma(a)) * ew.where(far, fraction, series))
    return ew.where(a > 0, ew.where(far == upper, part, 1 - part), math.nan)


def igamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized lower incomplete gamma function."""
    return _in_float64(lambda a, x: _incomplete_gamma(a, x, False), a, x)


def igammac(a: Any, x: Any, name: str | None = None) -> Tensor:
    """1 - igamma(a, x), accurate where that is small."""
    return _in_float64(lambda a, x: _incomplete_gamma(a, x, True), a, x)


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    # The fraction converges quickly on one side, and symmetry gives the other.
    swap = x * (a + b + 2) > a + 1
    a, b, x = ew.where(swap, b, a), ew.where(swap, a, b), ew.where(valid, ew.where(swap, 1 - x, x), math.nan)

    def terms(k: Tensor) -> list[tuple[Any, Any, Any]]:
        odd = -(a + k - 1) * x / ((a + 2 * k - 2) * (a + 2 * k - 1))
        return [(a + b + k - 1, odd, 1), (b - k, k * x / ((a + 2 * k - 1) * (a + 2 * k)), 1)]

    scale = ew.exp(a * ew.log(x) + b * log1p(-x) + lgamma(a + b) - lgamma(a + 1) - lgamma(b))
    part = scale * _continued_fraction(ones_like(x), terms)
    return ew.where(swap, 1 - part, part)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized incomplete beta function."""
    return _in_float64(_incomplete_beta, a, b, x)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the beta function of the values along the last axis."""
    x = convert(x)
    return reduce_sum(lgamma(x), -1) - lgamma(reduce_sum(x, -1))


# The Bernoulli numbers B2, B4, ... for the Euler-Maclaurin formula.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _zeta(x: Tensor, q: Tensor) -> Tensor:
    def add_term(k: Tensor, total: Tensor, start: Tensor) -> list[Tensor]:
        going = start < 16 + minimum(x, 1000)  # From there on, the formula below is exact to rounding.
        advance = ew.cast(going, float64)
        return [advance, total + ew.where(going, start**-x, 0), start + advance]

    total, start = _converge(add_term, zeros_like(q), q)
    term = start**-x
    total = total + term * (start / (x - 1) + 0.5)
    term = term * x / start
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + term * (bernoulli / math.factorial(2 * k))
        term = term * (x + 2 * k - 1) * (x + 2 * k) / (start * start)
    pole = (q <= 0) & (q == ew.floor(q))
    return ew.where((x < 1) | (pole & (x % 2 != 0)), math.nan, total)


def zeta(x: Any, q: Any, name: str | None = None) -> Tensor:
    """Hurwitz's zeta function: the sum of (q + n) ** -x over n = 0, 1, 2, ..."""
    return _in_float64(_zeta, x, q)


def _polygamma(n: Tensor, x: Tensor) -> Tensor:
    n = views.stop_gradient(n)
    higher = (2 * (n % 2) - 1) * ew.exp(lgamma(n + 1)) * _zeta(n + 1, x)
    return ew.where(n == 0, digamma(x), ew.where(n == ew.floor(n), higher, math.nan))


def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """Derivative number `a` of `digamma`."""
    return _in_float64(_polygamma, a, x)


def _bessel(order: int, scaled: bool, x: Tensor) -> Tensor:
    """I0 or I1: the power series up to 25, and the asymptotic series beyond."""
    wide = ew.cast(x, float64)
    size = abs(wide)
    near, far = ew.where(size < 25, wide, 0), ew.where(size < 25, 25, size)
    series: Any = 1
    for k in range(44, 0, -1):
        series = 1 + series * (near * near) * (0.25 / (k * (k + order)))
    tail: Any = 1
    for k in range(18, 0, -1):
        tail = 1 + tail * (((2 * k - 1) ** 2 - 4 * order) / (8 * k)) / far
    tail = tail / ew.sqrt(2 * math.pi * far)
    if order:
        series, tail = series * near / 2, tail * ew.sign(wide)
    if scaled:
        return ew.cast(ew.where(size < 25, series * ew.exp(-size), tail), x.dtype)
    return ew.cast(ew.where(size < 25, series, tail * ew.exp(far)), x.dtype)


bessel_i0 = unary("bessel_i0", lambda x: _bessel(0, False, x), "The modified Bessel function I0.", "f")
bessel_i1 = unary("bessel_i1", lambda x: _bessel(1, False, x), "The modified Bessel function I1.", "f")
bessel_i0e = unary("bessel_i0e", lambda x: _bessel(0, True, x), "exp(-|x|) * bessel_i0(x).", "f")
bessel_i1e = unary("bessel_i1e", lambda x: _bessel(1, True, x), "exp(-|x|) * bessel_i1(x).", "f")


def nextafter(x1: Any, x2: Any, name: str | None = None) -> Tensor:
    """The float next to `x1` in the direction of `x2`."""
    x, target = convert_alike(x1, x2)
    integer = as_dtype(f"int{8 * of_kind(x, 'f', 'The operands').dtype.size}")
    bits = ew.Bitcast(integer)(ew.where(x == 0, ew.sign(target) * 0, x))
    outward = (x == 0) | ((target > x) == (x > 0))
    moved = ew.Bitcast(x.dtype)(ew.where(outward, bits + 1, bits - 1))
    gap = views.stop_gradient(x) - x  # Zero, through which the derivative of 1 flows.
    moved = ew.where(gap == 0, moved - gap, moved)
    return ew.where((x != x) | (target != target), math.nan, ew.where(x == target, target, moved))
