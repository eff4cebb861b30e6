"""Exponentials, logarithms, trigonometry and the functions of probability that follow from them."""

import math
from typing import Any

from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import float32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import of_kind
from tensorgraph.ops.elementwise import binary, unary
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import special, views

exp = unary("exp", ew.exp, "e to the power x.")
expm1 = unary("expm1", special.expm1, "exp(x) - 1, accurate near 0.")
log = unary("log", ew.log, "The natural logarithm.")
log1p = unary("log1p", special.log1p, "log(1 + x), accurate near 0.")
sigmoid = unary("sigmoid", special.sigmoid, "1 / (1 + exp(-x)).")
sin = unary("sin", special.sin, "The sine.")
cos = unary("cos", special.cos, "The cosine.")
tan = unary("tan", special.tan, "The tangent.")
asin = unary("asin", special.asin, "The inverse sine.")
acos = unary("acos", special.acos, "The inverse cosine.")
atan = unary("atan", special.atan, "The inverse tangent.")
sinh = unary("sinh", special.sinh, "The hyperbolic sine.")
cosh = unary("cosh", special.cosh, "The hyperbolic cosine.")
tanh = unary("tanh", special.tanh, "The hyperbolic tangent.")
asinh = unary("asinh", special.asinh, "The inverse hyperbolic sine.")
acosh = unary("acosh", special.acosh, "The inverse hyperbolic cosine.")
atanh = unary("atanh", special.atanh, "The inverse hyperbolic tangent.")
erf = unary("erf", special.erf, "The error function.")
erfc = unary("erfc", special.erfc, "1 - erf(x), accurate for large x.")
lgamma = unary("lgamma", special.lgamma, "The logarithm of the magnitude of the gamma function.")
digamma = unary("digamma", special.digamma, "The derivative of `lgamma`.", "f")

xlogy = binary("xlogy", lambda x, y: ew.where(x == 0, 0, x * ew.log(y)), "x * log(y), but 0 where x is 0.")
xlog1py = binary("xlog1py", lambda x, y: ew.where(x == 0, 0, x * special.log1p(y)), "x * log1p(y), but 0 where x is 0.")


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return special.atan2(*convert_alike(y, x))


def softplus(features: Any, name: str | None = None) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    x = of_kind(features, "f", "The operand of softplus")
    # At 0, relu and minimum both follow the negative side. With abs, the derivatives would be wrong there.
    return ew.relu(x) + special.log1p(ew.exp(ew.minimum(x, -x)))


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return -softplus(-convert(x))


def _inverse_erf(p: Tensor, q: Tensor) -> Tensor:
    """The y with erf(y) = p. It takes q = 1 - p too, since either may be the one that is not rounded."""
    if p.dtype.size == 2:
        return ew.cast(_inverse_erf(ew.cast(p, float32), ew.cast(q, float32)), p.dtype)
    tail = q < 0.5
    target = ew.where(tail, ew.log(q), special.log1p(-p))
    # Winitzki's estimate has three digits. Newton's method on log(erfc) adds the rest, and derivatives.
    w = target + special.log1p(p)
    middle = 2 / (math.pi * 0.147) + w / 2
    y = views.stop_gradient(ew.sqrt(-w / 0.147 / (ew.sqrt(middle * middle - w / 0.147) + middle)))
    for _ in range(3):
        reached = ew.where(tail, ew.log(special.erfc(y)), special.log1p(-special.erf(y)))
        y = y + (reached - target) * ew.exp(reached + y * y) * (math.sqrt(math.pi) / 2)
    return ew.where(q == 0, math.inf, y)


def _erfinv(x: Tensor) -> Tensor:
    sign = ew.where(x < 0, convert(-1, x.dtype), 1)
    return sign * _inverse_erf(sign * x, 1 - sign * x)


def _erfcinv(x: Tensor) -> Tensor:
    sign = ew.where(x > 1, convert(-1, x.dtype), 1)
    return sign * _inverse_erf(sign * (1 - x), ew.where(x > 1, 2 - x, x))


erfinv = unary("erfinv", _erfinv, "The inverse of `erf`.", "f")
erfcinv = unary("erfcinv", _erfcinv, "The inverse of `erfc`.", "f")
ndtri = unary("ndtri", lambda x: -math.sqrt(2) * _erfcinv(2 * x), "The quantiles of the standard normal.", "f")
