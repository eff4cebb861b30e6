"""Arithmetic, comparison and logic on the corresponding elements of operands that broadcast."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.graph import direct
from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.spec import dims_of
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.ops.arguments import named, of_kind, require_sizes
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable

Op = Callable[..., Tensor]


def unary(title: str, function: Op, doc: str, kinds: str = "") -> Op:
    """The public form of a function of one tensor. Give `kinds` if the function does not check them."""

    def op(x: Any, name: str | None = None) -> Tensor:
        return function(of_kind(x, kinds, f"The operand of {title}") if kinds else convert(x))

    return named(op if kinds or not hasattr(function, "direct") else direct.unary(function, op), title, doc)


def binary(title: str, function: Op, doc: str, kinds: str = "") -> Op:
    """The public form of a function of two tensors of one dtype."""

    def op(x: Any, y: Any, name: str | None = None) -> Tensor:
        x, y = convert_alike(x, y)
        return function(of_kind(x, kinds, f"The operands of {title}") if kinds else x, y)

    return named(op if kinds or not hasattr(function, "direct") else direct.binary(function, op), title, doc)


def _operator(title: str, special: str, doc: str) -> Op:
    """The function that an operator of tensors stands for. The operators have the shortest eager path."""
    method = getattr(TensorLike, f"__{special}__")

    def op(x: Any, y: Any, name: str | None = None) -> Tensor:
        return method(x, y)

    return named(op, title, doc)


def _truncate_mod(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return ew.where(x < 0, -(-x % abs(y)), x % abs(y))
    rest = x % y
    return ew.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _truncate_divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_integer:
        return (x - _truncate_mod(x, y)) // y
    ratio = x / y
    return ew.where(ratio < 0, -ew.floor(-ratio), ew.floor(ratio))


def _squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return ew.conjugate(difference) * difference


add = _operator("add", "add", "x + y.")
subtract = _operator("subtract", "sub", "x - y.")
multiply = _operator("multiply", "mul", "x * y.")
divide = _operator("divide", "truediv", "x / y. Integers are divided as floats.")
floordiv = _operator("floordiv", "floordiv", "x / y, rounded down.")
floormod = _operator("floormod", "mod", "The remainder of `floordiv`, which has the sign of y.")
pow_ = _operator("pow", "pow", "x to the power y.")
less = _operator("less", "lt", "x < y.")
less_equal = _operator("less_equal", "le", "x <= y.")
greater = _operator("greater", "gt", "x > y.")
greater_equal = _operator("greater_equal", "ge", "x >= y.")

equal = binary("equal", ew.equal, "x == y.")
not_equal = binary("not_equal", ew.not_equal, "x != y.")
maximum = binary("maximum", ew.maximum, "The larger of x and y, or NaN if either is.")
minimum = binary("minimum", ew.minimum, "The smaller of x and y, or NaN if either is.")
realdiv = binary("realdiv", ew.divide, "x / y, for floats.")
truncatediv = binary("truncatediv", _truncate_divide, "x / y, rounded toward zero.")
truncatemod = binary("truncatemod", _truncate_mod, "The remainder of `truncatediv`, which has the sign of x.")
squared_difference = binary("squared_difference", _squared_difference, "The squared magnitude of x - y.")
multiply_no_nan = binary("multiply_no_nan", ew.multiply_no_nan, "x * y, but 0 wherever y is 0.")
divide_no_nan = binary("divide_no_nan", lambda x, y: ew.where(y == 0, 0, x / y), "x / y, but 0 where y is 0.")
xdivy = binary("xdivy", lambda x, y: ew.where(x == 0, 0, ew.divide(x, y)), "x / y, but 0 where x is 0.")

negative = unary("negative", ew.negative, "-x.")
abs_ = unary("abs", ew.absolute, "The absolute value, which is real for complex numbers too.")
sign = unary("sign", ew.sign, "-1, 0 or 1; for complex numbers, x / |x|.", "iufc")
square = unary("square", lambda x: x * x, "x * x.")
sqrt = unary("sqrt", ew.sqrt, "The square root.")
rsqrt = unary("rsqrt", lambda x: 1 / ew.sqrt(x), "1 / sqrt(x).")
reciprocal = unary("reciprocal", lambda x: 1 / x, "1 / x.", "fc")
reciprocal_no_nan = unary("reciprocal_no_nan", lambda x: divide_no_nan(1, x), "1 / x, but 0 at 0.", "fc")
floor = unary("floor", ew.floor, "The largest integer that is not above x.")
ceil = unary("ceil", lambda x: -ew.floor(-x), "The smallest integer that is not below x.")
rint = unary("rint", ew.rint, "The nearest integer; halves go to the even one.")
round_ = unary("round", lambda x: x if x.dtype.is_integer else ew.rint(x), "Like `rint`, for integers too.")
is_nan = unary("is_nan", lambda x: x != x, "Which elements are NaN.", "f")
is_inf = unary("is_inf", lambda x: abs(x) == math.inf, "Which elements are infinite.", "f")
is_finite = unary("is_finite", lambda x: abs(x) < math.inf, "Which elements are neither infinite nor NaN.", "f")

logical_and = binary("logical_and", ew.bitwise_and, "Whether both are true.", "b")
logical_or = binary("logical_or", ew.bitwise_or, "Whether either is true.", "b")
logical_xor = binary("logical_xor", ew.bitwise_xor, "Whether exactly one is true.", "b")
logical_not = unary("logical_not", ew.invert, "Whether x is false.", "b")

bitwise_and = binary("bitwise_and", ew.bitwise_and, "The bits that both have.", "iu")
bitwise_or = binary("bitwise_or", ew.bitwise_or, "The bits that either has.", "iu")
bitwise_xor = binary("bitwise_xor", ew.bitwise_xor, "The bits that exactly one has.", "iu")
invert = unary("invert", ew.invert, "Each bit flipped.", "iu")
left_shift = binary("left_shift", ew.left_shift, "The bits of x, moved up by y.")
right_shift = binary("right_shift", ew.right_shift, "The bits of x, moved down by y. Signs are kept.")


@deferrable
def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    if isinstance(inputs, TensorLike) or not (inputs := list(inputs)):
        raise ValueError("add_n needs a list of at least one tensor.")
    terms = convert_alike(*inputs)
    first, *others = map(dims, terms)
    for shape in others:
        require_sizes(first, shape, "add_n needs tensors of one shape, but got {} and {}.", first, shape)
    return functools.reduce(ew.add, terms)


def accumulate_n(inputs: Sequence[Any], shape: Any = None, tensor_dtype: Any = None, name: str | None = None) -> Tensor:
    """`add_n`, with checks of the shape and the dtype."""
    return views.ensure_shape(convert(add_n(inputs), tensor_dtype), dims_of(shape))


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """A tensor or IndexedSlices, times a scalar."""
    if isinstance(x, IndexedSlices):
        return IndexedSlices(scalar_mul(scalar, x.values), x.indices, x.dense_shape)
    x = convert(x)
    factor = convert(scalar, x.dtype)
    require(not factor.dims, "scalar_mul needs a scalar, but got shape {}.", factor.dims)
    return factor * x


def polyval(coeffs: Sequence[Any], x: Any, name: str | None = None) -> Tensor:
    """The value of a polynomial, whose coefficients start with that of the highest power."""
    if not isinstance(coeffs, list | tuple):
        raise ValueError(f"The coefficients must be a list, not {type(coeffs).__name__}.")
    x, *terms = convert_alike(x, *coeffs)
    if len(terms) < 2:
        return sum(terms, views.zeros_like(x))
    return functools.reduce(lambda total, term: total * x + term, terms)
