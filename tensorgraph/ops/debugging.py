"""Assertions. The test is native code, and only a failure goes to the host to be put into words."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import as_dtype, bool_, int64
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import named
from tensorgraph.ops.printing import render
from tensorgraph.ops.strings import join
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.elementwise import cast, count_true, where
from tensorgraph.primitives.reports import Fail


def _check(holds: Tensor, data: Callable[[], list[Any]], summarize: int | None = None) -> None:
    edge = 3 if summarize is None else summarize

    def fail() -> list[Tensor]:
        return Fail()(join([render([part], "", edge) for part in data()], " "))

    branch(count_true(~holds) == 0, lambda: [], fail)


def _lead(message: Any) -> list[Any]:
    return [] if message is None or (isinstance(message, str) and not message) else [message]


def Assert(condition: Any, data: Any, summarize: int | None = None, name: Any = None) -> None:
    """Raises InvalidArgumentError, showing `data`, unless the condition is true."""
    listed = data if isinstance(data, list | tuple) else [data]
    _check(convert(condition, bool_), lambda: ["Assertion failed:", *listed], summarize)


def _comparison(title: str, symbol: str, compare: Callable[..., Tensor]) -> Callable[..., None]:
    def check(x: Any, y: Any, message: Any = None, summarize: int | None = None, name: Any = None) -> None:
        x, y = convert_alike(x, y)
        words = f"Condition x {symbol} y did not hold.\nx:"
        _check(compare(x, y), lambda: [*_lead(message), words, x, "\ny:", y], summarize)

    return named(check, f"assert_{title}", f"Raises InvalidArgumentError unless x {symbol} y everywhere.")


def _sign(title: str, symbol: str, compare: Callable[..., Tensor]) -> Callable[..., None]:
    def check(x: Any, message: Any = None, summarize: int | None = None, name: Any = None) -> None:
        x = convert(x)
        _check(compare(x, 0), lambda: [*_lead(message), f"Condition x {symbol} 0 did not hold.\nx:", x], summarize)

    return named(check, f"assert_{title}", f"Raises InvalidArgumentError unless x {symbol} 0 everywhere.")


assert_equal = _comparison("equal", "==", operator.eq)
assert_none_equal = _comparison("none_equal", "!=", operator.ne)
assert_less = _comparison("less", "<", operator.lt)
assert_less_equal = _comparison("less_equal", "<=", operator.le)
assert_greater = _comparison("greater", ">", operator.gt)
assert_greater_equal = _comparison("greater_equal", ">=", operator.ge)
assert_positive = _sign("positive", ">", operator.gt)
assert_non_negative = _sign("non_negative", ">=", operator.ge)
assert_negative = _sign("negative", "<", operator.lt)
assert_non_positive = _sign("non_positive", "<=", operator.le)


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: Any = None,
) -> None:
    """Requires |x - y| <= atol + rtol * |y|. Either tolerance is ten times the dtype's epsilon by default."""
    x, y = convert_alike(x, y)
    real = x.dtype.real_dtype
    if not real.is_floating:
        raise DTypeError(f"assert_near takes float or complex tensors, not {real.name}.")
    epsilon = 2.0**-7 if real.name == "bfloat16" else float(np.finfo(real.numpy).eps)
    rtol, atol = (convert(10 * epsilon if tol is None else tol, real) for tol in (rtol, atol))
    words = ["x and y not equal to tolerance rtol =", rtol, "atol =", atol, "\nx:", x, "\ny:", y]
    _check(abs(x - y) <= atol + rtol * abs(y), lambda: [*_lead(message), *words], summarize)


def check_numerics(tensor: Any, message: str, name: Any = None) -> Tensor:
    """The tensor, once it is known to hold no NaN and no infinity."""
    x = convert(tensor)
    if not x.dtype.is_floating:
        raise DTypeError(f"check_numerics takes float tensors, not {x.dtype.name}.")

    def words() -> list[Any]:
        nan, infinite = count_true(x != x) > 0, count_true(abs(x) == np.inf) > 0
        found = where(nan, where(infinite, convert("Inf and NaN"), "NaN"), "Inf")
        return [message, ": Tensor had", found, "values"]

    _check(abs(x) < np.inf, words)
    return x


def assert_all_finite(x: Any, message: str, name: Any = None) -> Tensor:
    """The tensor, once it is known to hold no NaN and no infinity."""
    return check_numerics(x, message)


def _prefix(message: Any) -> str:
    return f"{message}. " if message else ""


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: Any = None) -> None:
    """Raises TypeError unless the tensor has this dtype."""
    found, wanted = convert(tensor).dtype, as_dtype(tf_type)
    if found is not wanted:
        raise TypeError(f"{_prefix(message)}The tensor must be of type {wanted.name}, not {found.name}.")


def assert_integer(x: Any, message: Any = None, name: Any = None) -> None:
    """Raises TypeError unless the dtype is an integer."""
    if not (dtype := convert(x).dtype).is_integer:
        raise TypeError(f"{_prefix(message)}Expected an integer tensor, not {dtype.name}.")


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> Any:
    """The one float dtype of the tensors and of `dtype`, or float32 if there are none."""
    found = {x.dtype for x in tensors or () if x is not None} | ({as_dtype(dtype)} if dtype else set())
    if len(found) > 1 or not all(each.is_floating for each in found):
        raise ValueError(f"Expected one float dtype, but got {sorted(each.name for each in found)}.")
    return found.pop() if found else as_dtype(float)


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether this is a tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


@deferrable
def _rank(x: Tensor) -> Tensor:
    return convert(rank(x), int64)


def _check_rank(x: Any, ranks: Any, compare: Callable[..., Any], words: str, message: Any) -> None:
    x = convert(x)
    found, wanted = _rank(x), cast(convert(ranks), int64)
    fits = count_true(compare(found, wanted)) > 0
    known = constant_value(fits)
    shown = wanted if constant_value(wanted) is None and wanted.dims == () else static(wanted)
    problem = "{}The tensor must have rank {}{}, but has rank {}."
    details = _prefix(message), words, shown, found if x.dims is None else len(x.dims)
    require(fits if known is None else bool(known), problem, *details)


def assert_rank(x: Any, rank: Any, message: Any = None, name: Any = None) -> None:
    """Requires this rank: at once if it is known, or else at run time."""
    _check_rank(x, rank, operator.eq, "", message)


def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: Any = None) -> None:
    """Requires this rank or a higher one."""
    _check_rank(x, rank, operator.ge, "at least ", message)


def assert_rank_in(x: Any, ranks: Any, message: Any = None, name: Any = None) -> None:
    """Requires one of these ranks."""
    _check_rank(x, list(ranks), operator.eq, "in ", message)


def assert_scalar(tensor: Any, message: Any = None, name: Any = None) -> None:
    """Requires rank 0."""
    assert_rank(tensor, 0, message)


@deferrable
def _last_sizes(x: Tensor, count: int) -> list[Tensor]:
    return [convert(size, int64) for size in ((1,) * count + dims(x))[rank(x) :]]


def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: Any = None, name: Any = None
) -> None:
    """Checks pairs of a tensor and its sizes: numbers, names that stand for one size throughout, or None.

    A leading `...` or "*" stands for any number of axes. A scalar counts as a vector of one element.
    """
    labelled: dict[Any, Any] = {}
    for x, shape in shapes.items() if isinstance(shapes, dict) else shapes:
        if shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
            continue
        x, wanted = convert(x), list(shape)
        open_ended = [size is ... or (isinstance(size, str) and size == "*") for size in wanted]
        if any(open_ended[1:]):
            raise ValueError(f"{_prefix(message)}Only the first entry of {shape} may stand for several axes.")
        if any(open_ended):
            wanted = wanted[1:]
            assert_rank_at_least(x, len(wanted) if len(wanted) > 1 else 0, message)
        else:
            assert_rank_in(x, [len(wanted)] if len(wanted) > 1 else [0, 1], message)
        wanted = wanted if wanted or any(open_ended) else [1]
        for axis, (size, label) in enumerate(zip(_last_sizes(x, len(wanted)), wanted), -len(wanted)):
            if isinstance(label, Tensor) or label not in (None, "."):
                _check_size(x, axis, size, label, labelled, _prefix(message), data, summarize)


def _check_size(
    x: Tensor, axis: int, size: Tensor, label: Any, labelled: Any, prefix: str, data: Any, summarize: Any
) -> None:
    if isinstance(label, Tensor | int | np.integer) or str(label).isdigit():
        expected, meaning = cast(convert(label if isinstance(label, Tensor) else int(label)), int64), ""
    else:
        expected, meaning = labelled.setdefault(label, size), f"{label} = "
    problem = "{}Axis {} of the tensor of shape {} must have size {}{}, but has size {}."
    if constant_value(size) is not None and constant_value(expected) is not None:
        size, expected = static(size), static(expected)
    elif data is not None:
        return Assert(size == expected, data, summarize)
    require(size == expected, problem, prefix, axis, str(x.shape), meaning, expected, size)
