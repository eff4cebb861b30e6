"""Ops on corresponding elements of operands that broadcast."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph import direct, dtypes
from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.context import hooks
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, as_dtype
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Shape
from tensorgraph.loops.expr import Expr
from tensorgraph.primitives.checks import ANY, INEXACT, NUMBERS, REALS, broadcast_dims, common_dtype, wide
from tensorgraph.primitives.families import Fused
from tensorgraph.primitives.views import Unbroadcast, unbroadcast

_COMMON = [as_dtype(name) for name in "float32 float64 float16 int32 int64 uint8 bool".split()]


class Pointwise(Primitive):
    """`element(*scalars)` gives each element of the result, whose dtype is `result_dtype(*operands)`."""

    element: Any
    result_dtype: Any

    def infer(self, *args: Tensor) -> Spec:
        return Spec(self.result_dtype(*args), broadcast_dims(self, *[x.dims for x in args]))

    def batch(self, batch: Any, *args: Tensor) -> Tensor:
        return self(*batch.aligned(*args))

    def lower(self, shape: Shape, *args: Array) -> Array | None:
        try:
            dtype = self.element(*[scalar.const(1, x.dtype) for x in args]).dtype
        except KeyError:  # A function of complex numbers that `scalar` lacks.
            return None
        return Array(dtype, shape, lambda index: self.element(*[x.broadcast(index, shape) for x in args]))


class Elementwise(Pointwise):
    """An op on operands of one dtype.

    Each of `partials` takes (result, *operands) and gives the derivative by one operand: a tensor,
    1 or -1, or a bool tensor that is true where it is 1 and false where it is 0.
    """

    def __init__(
        self,
        name: str,
        kinds: str,
        reference: Callable[..., Any],
        element: str | Callable[..., Expr],
        *partials: Callable[..., Any] | None,
        result: Callable[[DType], DType] = lambda dtype: dtype,
        guard: Callable[..., None] | None = None,
        compile_above: float = math.inf,
        like_ufunc: bool = False,
    ) -> None:
        self._name, self.kinds, self.reference, self.partials = name, kinds, reference, partials
        self._element = functools.partial(scalar.apply, element) if isinstance(element, str) else element
        self._result, self._guard, self.compile_above = result, guard, compile_above
        # For these dtypes a ufunc does all that is needed, and gives the dtype that they map to.
        unchecked = kinds.replace("iu", "") if guard else kinds
        usable = (like_ufunc or isinstance(reference, np.ufunc)) and compile_above == math.inf
        self.direct = {dtype: result(dtype) for dtype in _COMMON if usable and dtype.kind in unchecked}
        self._ways = {1: direct.unary(self, super().__call__), 2: direct.binary(self, super().__call__)}

    def __call__(self, *args: Any) -> Any:
        return self._ways[len(args)](*args)

    @property
    def name(self) -> str:
        return self._name

    def result_dtype(self, *args: Tensor) -> DType:
        return self._result(common_dtype(self, self.kinds, *args))

    def guard(self, *args: Tensor) -> None:
        if self._guard is not None and args[0].dtype.is_integer:
            self._guard(*args)

    def element(self, *args: Expr) -> Expr:
        return scalar.widened(self._element, *args)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if self.compile_above != math.inf:
            return [Fused(self._pulled_back, self.compile_above)(*cotangents, *node.outputs, *node.args)]
        results = []
        for x, rule, want in zip(node.args, self.partials, wanted):
            scaled = _scaled(cotangents[0], rule(*node.outputs, *node.args)) if want and rule else None
            results.append(scaled if scaled is None or len(node.args) == 1 else unbroadcast(scaled, x))
        return results

    def _pulled_back(self, cotangent: Tensor, y: Tensor, x: Tensor) -> Tensor:
        return _scaled(cotangent, self.partials[0](y, x))  # type: ignore[misc]


def _scaled(cotangent: Tensor, partial: Any) -> Tensor:
    if isinstance(partial, int):
        return cotangent if partial == 1 else negative(cotangent)
    if partial.dtype.is_bool:
        return where(partial, cotangent, 0)
    if partial.dtype.is_complex:
        partial, cotangent = conjugate(partial), cast(cotangent, partial.dtype)
    return multiply_no_nan(partial, cotangent)


@dataclass(frozen=True)
class Where(Pointwise):
    def result_dtype(self, condition: Tensor, a: Tensor, b: Tensor) -> DType:
        if not condition.dtype.is_bool:
            raise DTypeError(f"The condition of where must be bool, not {condition.dtype.name}.")
        return common_dtype(self, ANY, a, b)

    element = staticmethod(scalar.select)

    def reference(self, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if condition.size > 256 and a.dtype.kind == "f" and not b.ndim and not any(b.tobytes()):
            return (a.view(f"i{a.itemsize}") * condition).view(a.dtype)  # Masking bits has no branch to mispredict.
        return np.where(condition, a, b)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [cotangent], (condition, a, b) = cotangents, node.args
        return [
            None,
            unbroadcast(where(condition, cotangent, 0), a) if wanted[1] else None,
            unbroadcast(where(condition, 0, cotangent), b) if wanted[2] else None,
        ]


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    """One of `a` and `b` may be a Python number."""
    a = a if isinstance(a, Tensor) else convert(a, b.dtype)
    return Where()(condition, a, b if isinstance(b, Tensor) else convert(b, a.dtype))


@dataclass(frozen=True)
class Cast(Pointwise):
    """Complex to real drops the imaginary part. Float to integer rounds toward zero."""

    dtype: DType
    moves = True

    def result_dtype(self, x: Tensor) -> DType:
        if x.dtype.kind in "sh" or self.dtype.kind in "sh":
            raise DTypeError(f"Cannot cast {x.dtype.name} to {self.dtype.name}.")
        return self.dtype

    def reference(self, x: np.ndarray) -> np.ndarray:
        if x.dtype.kind == "c" and self.dtype.kind not in "cb":
            x = x.real
        if as_dtype(x.dtype).is_floating and self.dtype.is_integer:
            return _float_to_integer(wide(x), self.dtype)
        if scalar.is_half(self.dtype):  # As in TensorFlow, although it rounds twice.
            x = x.astype(np.float32, copy=False)
        return x.astype(self.dtype.numpy)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [cast(cotangents[0], node.args[0].dtype)]

    def element(self, x: Expr) -> Expr:
        return scalar.cast(x, self.dtype)


def _float_to_integer(x: np.ndarray, dtype: DType) -> np.ndarray:
    """C leaves a value out of range undefined. Here it is what x86 gives, on every machine and in every mode."""
    if dtype is dtypes.uint64:
        return np.where(
            (x >= 2.0**63) & (x < 2.0**64), x.astype(np.uint64), _float_to_integer(x, dtypes.int64).view("u8")
        )
    wide = dtypes.int64 if dtype.size == 8 or dtype is dtypes.uint32 else dtypes.int32
    return np.where(np.abs(x) < -float(wide.min), x.astype(wide.numpy), wide.min).astype(dtype.numpy, copy=False)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else Cast(dtype)(x)


def coerce(value: Any, dtype: DType) -> Tensor:
    """Any value as a tensor of this dtype. Python's numbers get there directly, so they lose no digits on the way."""
    return cast(convert(value, hint=dtype), dtype)


def count_true(flags: Tensor) -> Tensor:
    """Unlike a reduction, it needs no rank."""
    return Unbroadcast()(cast(flags, dtypes.int64))


@dataclass(frozen=True)
class Bitcast(Pointwise):
    """The same bits, read as a real dtype of the same size."""

    dtype: DType

    def result_dtype(self, x: Tensor) -> DType:
        if x.dtype.size != self.dtype.size or x.dtype.kind not in REALS or self.dtype.kind not in REALS:
            raise DTypeError(f"Cannot bitcast {x.dtype.name} to {self.dtype.name}.")
        return self.dtype

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x.view(self.dtype.numpy)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return []

    def element(self, x: Expr) -> Expr:
        return scalar.bitcast(x, self.dtype)


def conjugate(x: Tensor) -> Tensor:
    return make_complex(real(x), -imag(x)) if x.dtype.is_complex else x


def real(x: Tensor) -> Tensor:
    return cast(x, x.dtype.real_dtype)


def sign(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return where(x == 0, 0, x / cast(absolute(x), x.dtype))
    return where(x != x, x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


def _forbid(flags: Tensor, x: Tensor, message: str) -> None:
    """Raises if a flag is set, unless there is no element of `x` for it to apply to."""
    none = count_true(flags) == 0
    if not constant_value(none):
        require(none | (math.prod(dims(x)) == 0), message)


def _nonzero_divisor(x: Tensor, y: Tensor) -> None:
    _forbid(y == 0, x, "Integer division by zero.")


def _natural_exponent(x: Tensor, y: Tensor) -> None:
    _forbid(y < 0, x, "Integers to negative integer powers are not allowed.")


def _numpy_floor_mod(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """As in TensorFlow, a zero has the sign of x."""
    rest = np.mod(x, y)
    return rest if x.dtype.kind in "iu" else np.where(rest == 0, np.copysign(rest, x), rest)


def _floor_mod(x: Expr, y: Expr) -> Expr:
    rest = scalar.apply("rem", x, y)
    crosses = scalar.both(scalar.ne(rest, 0), scalar.ne(scalar.lt(rest, 0), scalar.lt(y, 0)))
    return scalar.select(crosses, scalar.add(rest, y), rest)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    adjusted = scalar.ne(_floor_mod(x, y), scalar.apply("rem", x, y))
    return scalar.sub(scalar.div(x, y), scalar.cast(adjusted, x.dtype))


def _numpy_power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """NumPy may take a square root instead, which differs at -0.0 and at minus infinity."""
    result = np.power(x, y)
    if x.dtype.kind != "f" or (y.size == 1 and y.item() != 0.5):
        return result
    return np.where((y == 0.5) & ((x == 0) | (x == -np.inf)), np.abs(x), result)


def _power(x: Expr, y: Expr) -> Expr:
    """By repeated squaring for integers and for the smallest constant exponents."""
    whole = y.args[0] if y.dtype.is_complex and scalar.value_of(y.args[1]) == 0 else y
    exponent = scalar.value_of(whole)
    if exponent in (1, 2, 3, 4):
        return functools.reduce(scalar.mul, [x] * int(exponent))
    if x.dtype.is_complex:
        result = scalar.apply("exp", scalar.mul(y, scalar.apply("log", x)))
        vanishes = scalar.both(scalar.eq(x, 0), scalar.lt(0, y.args[0]))
        return scalar.select(scalar.eq(y, 0), 1, scalar.select(vanishes, 0, result))
    if x.dtype.is_floating:
        return scalar.apply("pow", x, y)
    result = scalar.const(1, x.dtype)
    for bit in range(8 * x.dtype.size if exponent is None else exponent.bit_length()):
        wanted = scalar.ne(scalar.both(scalar.apply("shr", y, bit), 1), 0)
        result, x = scalar.mul(result, scalar.select(wanted, x, 1)), scalar.mul(x, x)
    return result


def _log_of_base(x: Tensor) -> Tensor:
    return log(where(x != 0 if x.dtype.is_complex else x > 0, x, 1))


def _product_or_zero(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    product = x * y
    return product if np.count_nonzero(y) == y.size else np.where(y, product, product.dtype.type(0))


def _shift(name: str, reference: Callable[..., Any], op: str) -> Elementwise:
    """As in TensorFlow, the distance is clamped to the width of the dtype."""

    def element(x: Expr, y: Expr) -> Expr:
        return scalar.apply(op, x, scalar.apply("min", scalar.apply("max", y, 0), 8 * x.dtype.size - 1))

    return Elementwise(name, "iu", lambda x, y: reference(x, np.clip(y, 0, 8 * x.itemsize - 1)), element)


def _comparison(name: str, kinds: str, reference: Callable[..., Any], op: str) -> Elementwise:
    return Elementwise(name, kinds, reference, op, result=lambda dtype: dtypes.bool_)


def complex_dtype(dtype: DType) -> DType:
    if dtype.real_dtype.size < 4:
        raise DTypeError(f"The parts of a complex number must be float32 or float64, not {dtype.name}.")
    return as_dtype(f"complex{16 * dtype.real_dtype.size}")


def _join_parts(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(real, imag), -1).view(f"c{2 * real.itemsize}")[..., 0]


class Extreme(Elementwise):
    """Of 0.0 and -0.0 it gives the second operand, but in float16 the first, as NumPy and TensorFlow do on x86."""

    def element(self, *args: Expr) -> Expr:
        x, y = (*args, scalar.const(0, args[0].dtype))[:2]  # A lone operand is compared with zero.
        return super().element(y, x) if x.dtype is dtypes.float16 else super().element(x, y)


class MakeComplex(Elementwise):
    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [unbroadcast(part, x) for part, x in zip((real(*cotangents), imag(*cotangents)), node.args)]


add: Elementwise = Elementwise("add", NUMBERS + "s", np.add, "add", lambda z, x, y: 1, lambda z, x, y: 1)
subtract = Elementwise("subtract", NUMBERS, np.subtract, "sub", lambda z, x, y: 1, lambda z, x, y: -1)
multiply = Elementwise("multiply", NUMBERS, np.multiply, "mul", lambda z, x, y: y, lambda z, x, y: x)
divide = Elementwise("divide", INEXACT, np.divide, "div", lambda z, x, y: 1 / y, lambda z, x, y: -z / y)
negative: Elementwise = Elementwise("negative", NUMBERS, np.negative, "neg", lambda y, x: -1)

# Zero wherever y is, even against an infinity or a NaN. Every cotangent is multiplied with this.
multiply_no_nan: Elementwise = Elementwise(
    "multiply_no_nan",
    INEXACT,
    _product_or_zero,
    lambda x, y: scalar.select(scalar.eq(y, 0), 0, scalar.mul(x, y)),
    lambda z, x, y: y,
    lambda z, x, y: x,
    like_ufunc=True,
)
floor_divide = Elementwise("floor_divide", "iu", np.floor_divide, _floor_divide, guard=_nonzero_divisor)
floor_mod = Elementwise(
    "floor_mod",
    REALS,
    _numpy_floor_mod,
    _floor_mod,
    lambda z, x, y: 1,
    lambda z, x, y: -(x // y),
    guard=_nonzero_divisor,
)
power = Elementwise(
    "pow",
    NUMBERS,
    _numpy_power,
    _power,
    lambda z, x, y: multiply_no_nan(x ** (y - 1), y),
    lambda z, x, y: multiply_no_nan(z, _log_of_base(x)),
    guard=_natural_exponent,
    like_ufunc=True,
)
maximum = Extreme("maximum", REALS, np.maximum, "max", lambda z, x, y: x >= y, lambda z, x, y: ~(x >= y))
minimum = Extreme("minimum", REALS, np.minimum, "min", lambda z, x, y: x <= y, lambda z, x, y: ~(x <= y))
relu = Extreme("relu", REALS, lambda x: np.maximum(x, 0), "max", lambda y, x: y > 0, like_ufunc=True)
absolute: Elementwise = Elementwise(
    "abs", NUMBERS, np.abs, "abs", lambda y, x: conjugate(sign(x)), result=lambda dtype: dtype.real_dtype
)
floor = Elementwise("floor", "f", np.floor, "floor")
rint = Elementwise("rint", "f", np.rint, "rint")
sqrt = Elementwise("sqrt", INEXACT, np.sqrt, "sqrt", lambda y, x: 0.5 / y)
exp = Elementwise("exp", INEXACT, np.exp, "exp", lambda y, x: y)
log: Elementwise = Elementwise("log", INEXACT, np.log, "log", lambda y, x: 1 / x)

equal = _comparison("equal", ANY, np.equal, "eq")
not_equal = _comparison("not_equal", ANY, np.not_equal, "ne")
less = _comparison("less", REALS, np.less, "lt")
less_equal = _comparison("less_equal", REALS, np.less_equal, "le")

bitwise_and = Elementwise("and", "biu", np.bitwise_and, "and")
bitwise_or = Elementwise("or", "biu", np.bitwise_or, "or")
bitwise_xor = Elementwise("xor", "biu", np.bitwise_xor, "xor")
invert = Elementwise("invert", "biu", np.invert, lambda x: scalar.apply("xor", x, -1))
left_shift = _shift("left_shift", np.left_shift, "shl")
right_shift = _shift("right_shift", np.right_shift, "shr")

make_complex: Elementwise = MakeComplex("complex", "f", _join_parts, scalar.pair, result=complex_dtype)
imag: Elementwise = Elementwise(
    "imag", "c", np.imag, lambda x: x.args[1], lambda y, x: convert(-1j, x.dtype), result=lambda t: t.real_dtype
)

hooks.cast = cast
