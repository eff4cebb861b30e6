"""Transcendental functions, apart from exp and log."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.checks import INEXACT, wide
from tensorgraph.primitives.elementwise import Elementwise, exp, floor, log, sqrt, where


def _ufunc(name: str, reference: Callable[..., Any], partial: Callable[..., Any]) -> Elementwise:
    return Elementwise(name, INEXACT, reference, name, partial)


def _from_math(name: str, function: Callable[[float], float], partial: Callable[..., Any]) -> Elementwise:
    """NumPy lacks these, and Python takes one element at a time, so larger tensors run compiled."""
    reference = np.vectorize(function, [np.float64])
    return Elementwise(name, "f", lambda x: reference(x.astype(np.float64)), name, partial, compile_above=2**15)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # A pole, or too large.
        return math.inf


def _sigmoid(x: np.ndarray) -> np.ndarray:
    x = wide(x)
    if x.dtype.kind == "c":
        return 1 / (1 + np.exp(-x))
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)


def digamma(x: Tensor) -> Tensor:
    """By reflection, ten steps of the recurrence and the asymptotic series. So it has every derivative."""
    reflected = x < 0.5
    z = where(reflected, 1 - x, x)
    steps = sum((1 / (z + k) for k in range(1, 10)), 1 / z)
    z = z + 10
    inverse = 1 / (z * z)
    series: Any = 0.0
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * inverse
    result = log(z) - 0.5 / z - series - steps
    fraction = where(reflected, x - floor(x + 0.5), 0.25)
    return where(reflected, where(fraction == 0, math.nan, result - math.pi / tan(math.pi * fraction)), result)


def _gaussian(x: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * exp(-x * x)


expm1 = _ufunc("expm1", np.expm1, lambda y, x: exp(x))
log1p = _ufunc("log1p", np.log1p, lambda y, x: 1 / (1 + x))
tanh = _ufunc("tanh", np.tanh, lambda y, x: 1 - y * y)
sigmoid = Elementwise("sigmoid", INEXACT, _sigmoid, "sigmoid", lambda y, x: y * (1 - y), compile_above=2**16)
sin: Elementwise = _ufunc("sin", np.sin, lambda y, x: cos(x))
cos: Elementwise = _ufunc("cos", np.cos, lambda y, x: -sin(x))
tan: Elementwise = _ufunc("tan", np.tan, lambda y, x: 1 + y * y)
asin = _ufunc("asin", np.arcsin, lambda y, x: 1 / sqrt(1 - x * x))
acos = _ufunc("acos", np.arccos, lambda y, x: -1 / sqrt(1 - x * x))
atan = _ufunc("atan", np.arctan, lambda y, x: 1 / (1 + x * x))
sinh: Elementwise = _ufunc("sinh", np.sinh, lambda y, x: cosh(x))
cosh: Elementwise = _ufunc("cosh", np.cosh, lambda y, x: sinh(x))
asinh = _ufunc("asinh", np.arcsinh, lambda y, x: 1 / cosh(y))
acosh = _ufunc("acosh", np.arccosh, lambda y, x: 1 / sinh(y))
atanh = _ufunc("atanh", np.arctanh, lambda y, x: 1 / (1 - x * x))
atan2 = Elementwise(
    "atan2", "f", np.arctan2, "atan2", lambda z, y, x: x / (x * x + y * y), lambda z, y, x: -y / (x * x + y * y)
)
erf = _from_math("erf", math.erf, lambda y, x: _gaussian(x))
erfc = _from_math("erfc", math.erfc, lambda y, x: -_gaussian(x))
lgamma = _from_math("lgamma", _lgamma, lambda y, x: digamma(x))
