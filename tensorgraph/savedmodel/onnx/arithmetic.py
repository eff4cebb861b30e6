"""The forms of elementwise primitives."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tensorgraph.graph.dtypes import DType, bool_, float32, float64, int64, uint64
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import special
from tensorgraph.savedmodel.onnx.forms import Site, every, form
from tensorgraph.savedmodel.onnx.terms import Term, cast, constant, equal, op, unsqueeze, where, working


def _ordered(dtype: DType) -> bool:
    return dtype is uint64


def _logical(dtype: DType) -> bool:
    return dtype is bool_


def _plain(primitive: Any, kind: str, for_bools: str = "", **options: Any) -> None:
    form(primitive, **options)(lambda site, *args: op(for_bools if args[0].dtype is bool_ else kind, *args))


for _primitive, _kind in {
    ew.multiply: "Mul", ew.divide: "Div", ew.negative: "Neg", ew.power: "Pow", ew.floor: "Floor",
    ew.rint: "Round", ew.sqrt: "Sqrt", ew.exp: "Exp", ew.log: "Log", special.tanh: "Tanh", special.sin: "Sin",
    special.cos: "Cos",
}.items():  # fmt: skip
    _plain(_primitive, _kind)
for _primitive, _kind in {
    ew.maximum: "Max", ew.minimum: "Min", ew.absolute: "Abs", ew.less: "Less", ew.less_equal: "LessOrEqual",
}.items():  # fmt: skip
    _plain(_primitive, _kind, keeps=_ordered)
for _primitive, _kind in {ew.bitwise_and: "And", ew.bitwise_or: "Or", ew.bitwise_xor: "Xor", ew.invert: "Not"}.items():
    _plain(_primitive, f"Bitwise{_kind}", _kind, keeps=_logical)

form(ew.add, kinds="iufs")(lambda site, x, y: op("StringConcat" if x.dtype.kind == "s" else "Add", x, y))
form(ew.equal, kinds="biufs")(lambda site, x, y: equal(x, y))
form(ew.not_equal, kinds="biufs")(lambda site, x, y: ~equal(x, y))
form(ew.multiply_no_nan)(lambda site, x, y: where(equal(y, 0), 0, x * y))
form(ew.relu, keeps=_ordered)(lambda site, x: op("Relu", x) if x.dtype.is_floating else op("Max", x, 0))
form(ew.Where, kinds="biufs")(lambda site, condition, a, b: where(cast(condition, bool_), a, b))
form(ew.imag, kinds="fc")(lambda site, x: op("Gather", x, constant(1), axis=-1))


@form(ew.subtract)
def _subtract(site: Site, x: Term, y: Term) -> Term:
    """ONNX Runtime folds a constant into the convolution before it only if it is added."""
    return x + constant(-y.array, y.dtype) if y.array is not None and x.kind == "Transpose" else x - y


@form(ew.make_complex, kinds="fc")
def _complex(site: Site, *parts: Term) -> Term:
    shape = site.shape[:-1]
    whole = [x if site.dims(k) == shape else op("Expand", x, shape) for k, x in enumerate(parts)]
    return op("Concat", *[unsqueeze(x, -1) for x in whole], axis=-1)


@form(ew.Cast, keeps=every, kinds="biufc")
def _cast(site: Site, x: Term) -> Term:
    """Lowering leaves only the cast of a complex number that takes its real part."""
    if site.dtype.is_complex:
        return op("Gather", x, constant(0), axis=-1)
    dtype = site.primitive.dtype
    x = cast(x, working(x.dtype)) if x.dtype.is_floating else x
    if x.dtype.is_floating and dtype is uint64:
        return where(abs(x) < 2.0**64, x, 2.0**63)
    return cast(x, working(dtype)) if dtype.is_floating or (x.dtype.is_floating and dtype.is_integer) else x


def _is_positive(y: Term) -> bool:
    return y.dtype is uint64 or (y.array is not None and bool((y.array > 0).all()))


def _divisor(site: Site, y: Term) -> Term:
    """ONNX Runtime refuses a zero even if nothing is divided by it, so an empty result needs an empty divisor."""
    return y if site.dims(1) == site.shape or (y.array is not None and y.array.all()) else op("Expand", y, site.shape)


@form(ew.floor_divide, keeps=_ordered)
def _floor_divide(site: Site, x: Term, y: Term) -> Term:
    if _is_positive(y := _divisor(site, y)):
        return x / y - cast(x / y * y > x, x.dtype)
    flips = equal(y, -1)  # Dividing the least integer by it traps.
    y = where(flips, 1, y)
    return where(flips, -x, x / y - cast(~equal(op("Mod", x, y), x - x / y * y), x.dtype))


@form(ew.floor_mod, keeps=_ordered)
def _floor_mod(site: Site, x: Term, y: Term) -> Term:
    if x.dtype.is_integer:
        y = _divisor(site, y)
        return op("Mod", x, y if _is_positive(y) else where(equal(y, -1), 1, y))
    rest = op("Mod", x, y, fmod=1)
    return where(~equal(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _shifted(x: Term, distance: Any, direction: str) -> Term:
    return cast(op("BitShift", cast(x, uint64), distance, direction=direction), x.dtype)


@form(ew.left_shift, ew.right_shift, keeps=_ordered)
def _shift(site: Site, x: Term, y: Term) -> Term:
    widest = 8 * site.dtype.size - 1
    y = op("Clip", y, 0, widest) if y.array is None else constant(np.clip(y.array, 0, widest), y.dtype)
    y, direction = cast(y, uint64), "LEFT" if site.primitive is ew.left_shift else "RIGHT"
    if direction == "LEFT" or site.dtype.is_unsigned:
        return _shifted(x, y, direction)
    sign = -cast(x < 0, x.dtype)  # ONNX shifts only zeros in.
    return op("BitwiseXor", _shifted(op("BitwiseXor", x, sign), y, direction), sign)


def _has_sign(x: Term) -> Term:
    return (x < 0) | (1 / x < 0)


@form(ew.Bitcast)
def _bitcast(site: Site, x: Term) -> Term:
    """By arithmetic, since opset 21 has no such op. Every NaN comes out the same."""
    source, target = site.dtype, site.primitive.dtype
    if source.is_floating:
        x = _bits_of(cast(x, float64), ml_dtypes.finfo(source.numpy))
    return cast(_from_bits(cast(x, int64), ml_dtypes.finfo(target.numpy)), working(target)) if target.is_floating else x


def _last_places(exponent: Term, info: Any) -> Term:
    """The value of the last bit of a float with this stored exponent."""
    exponents = np.clip(np.arange(2**info.nexp), 1, 2**info.nexp - 2) + info.minexp - 1 - info.nmant
    return op("Gather", constant(np.ldexp(1.0, exponents), float64), exponent)


def _from_bits(bits: Term, info: Any) -> Term:
    top, unit = 2**info.nexp - 1, 2**info.nmant
    exponent = op("BitwiseAnd", _shifted(bits, info.nmant, "RIGHT"), top)
    fraction = op("BitwiseAnd", bits, unit - 1)
    finite = cast(fraction + op("Min", exponent, 1) * unit, float64) * _last_places(exponent, info)
    magnitude = where(exponent < top, finite, where(fraction > 0, math.nan, constant(math.inf, float64)))
    return magnitude * (1 - 2 * cast(op("BitwiseAnd", _shifted(bits, info.bits - 1, "RIGHT"), 1), float64))


def _bits_of(x: Term, info: Any) -> Term:
    top, unit, nan = 2**info.nexp - 1, 2**info.nmant, op("IsNaN", x)
    size = where(abs(x) < math.inf, abs(x), 0)
    nearest = cast(op("Clip", op("Round", op("Log", size) / math.log(2)) + (1 - info.minexp), 1, top - 1), int64)
    exponent = op("Max", nearest - cast(size < _last_places(nearest, info) * unit, int64), 1)
    finite = (exponent - 1) * unit + cast(size / _last_places(exponent, info), int64)
    magnitude = where(abs(x) < math.inf, finite, top * unit + cast(nan, int64) * (unit // 2))
    return magnitude + cast(_has_sign(x), int64) * -(2 ** (info.bits - 1))


# Runtimes have most of the functions below in float32 alone, or not at all.


def _function(primitive: Any, single: str = "") -> Callable[[Any], Any]:
    """Registers a formula, for where there is no op `single` or the dtype is not float32."""

    def register(formula: Callable[..., Term]) -> Callable[..., Term]:
        def either(*args: Term) -> Term:
            return op(single, *args) if single and args[0].dtype is float32 else formula(*args)

        form(primitive)(lambda site, *args: either(*args))
        return either

    return register


_exp, _log, _sqrt, _sin, _cos, _tanh = (functools.partial(op, kind) for kind in "Exp Log Sqrt Sin Cos Tanh".split())


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], constant(coefficients[-1], x.dtype))


@_function(special.expm1)
def _expm1(x: Term) -> Term:
    return where(abs(x) < 1, 2 * _tanh(x / 2) / (1 - _tanh(x / 2)), _exp(x) - 1)


@_function(special.log1p)
def _log1p(x: Term) -> Term:
    """The quotient makes up for the rounding of 1 + x."""
    return where(equal(1 + x, 1) | equal(x, math.inf), x, _log(1 + x) * (x / (1 + x - 1)))


@_function(special.cosh, "Cosh")
def _cosh(x: Term) -> Term:
    root = _exp(abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


@_function(special.atan, "Atan")
def _atan(x: Term) -> Term:
    """The tangent of what float32 misses is so small that it equals its angle."""
    x = op("Max", op("Min", x, 1e30), -1e30)
    near = cast(op("Atan", cast(x, float32)), float64)
    return near + (x * _cos(near) - _sin(near)) / (_cos(near) + x * _sin(near))


@_function(special.asinh, "Asinh")
def _asinh(x: Term) -> Term:
    small = _log1p(abs(x) + x * x / (1 + _sqrt(1 + x * x)))
    return op("Sign", x) * where(abs(x) < 1e9, small, _log(abs(x)) + math.log(2))


@_function(special.acosh, "Acosh")
def _acosh(x: Term) -> Term:
    return where(x < 1e9, _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)), _log(x) + math.log(2))


@_function(special.atan2)
def _atan2(y: Term, x: Term) -> Term:
    angle = _atan(where(equal(abs(x), abs(y)), op("Sign", abs(y)), abs(y) / abs(x)))
    return where(_has_sign(x), math.pi - angle, angle) * (1 - 2 * cast(_has_sign(y), y.dtype))


@_function(special.erfc)
def _erfc(x: Term) -> Term:
    """It is t * exp(smooth(t) - x^2) for t = 2 / (2 + x), and `smooth` is fitted as far as float64 reaches."""
    smooth = np.vectorize(lambda t: math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2)
    fit = np.polynomial.Chebyshev.interpolate(smooth, 3 * x.dtype.size, [0.07, 1])
    size, (shift, scale) = abs(cast(x, float64)), fit.mapparms()
    t = 2 / (2 + size)
    tail = t * _exp(_polynomial(t * scale + shift, np.polynomial.chebyshev.cheb2poly(fit.coef).tolist()) - size * size)
    return where(x < 0, 2 - tail, tail)


@_function(special.erf, "Erf")
def _erf(x: Term) -> Term:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / math.factorial(k) / (2 * k + 1) for k in range(18)]
    return where(abs(x) < 1, x * _polynomial(x * x, series), 1 - _erfc(x))


@_function(special.lgamma)
def _lgamma(x: Term) -> Term:
    """By reflection, ten steps of the recurrence and Stirling's series."""
    x = cast(x, float64)
    start = where(x < 0.5, 1 - x, x)
    z = start + 10
    steps = _log(functools.reduce(Term.__mul__, [(start + k) / z for k in range(10)]))
    series = _polynomial(1 / (z * z), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]) / z
    result = (start - 0.5) * (_log(z) - 1) + series + ((math.log(2 * math.pi) - 21) / 2 - steps)
    reflected = math.log(math.pi) - _log(abs(_sin(math.pi * (x - op("Round", x))))) - result
    return where(op("IsInf", x), math.inf, where(x < 0.5, reflected, result))


_function(special.sigmoid, "Sigmoid")(lambda x: 1 / (1 + _exp(-x)))
_function(special.tan, "Tan")(lambda x: _sin(x) / where(equal(_cos(x), 0), math.cos(math.pi / 2), _cos(x)))
_function(special.sinh, "Sinh")(lambda x: _tanh(x) * _cosh(x))
_function(special.asin, "Asin")(lambda x: _atan(x / _sqrt((1 - x) * (1 + x))))
_function(special.acos, "Acos")(lambda x: 2 * _atan(_sqrt((1 - x) / (1 + x))))
_function(special.atanh, "Atanh")(lambda x: (_log1p(x) - _log1p(-x)) / 2)
