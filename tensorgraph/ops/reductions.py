"""Combining the elements along axes: totals, statistics, the places of extremes, and running totals."""

from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, bool_, float32, int64, uint64, zero_of
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import as_axes, as_axis, as_scalar, keeping_shape, larger, named, of_kind, product
from tensorgraph.ops.elementwise import is_finite, truncatediv
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.reductions import ArgReduce, keep_axes, reduce, scan


def _reduction(title: str, op: str, doc: str, dtype: Any = None) -> Callable[..., Tensor]:
    def reduction(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
        x = convert(input_tensor, dtype)
        return reduce(op, x, as_axes(axis, rank(x)), keepdims)

    doc = f"{doc} along the given axes, or all. With `keepdims` they stay, with size 1."
    composed = deferrable(named(reduction, title, doc))
    return composed if dtype else shortcuts.reduction(op)(composed)


reduce_sum = _reduction("reduce_sum", "add", "The sum")
reduce_prod = _reduction("reduce_prod", "mul", "The product")
reduce_max = _reduction("reduce_max", "max", "The largest element")
reduce_min = _reduction("reduce_min", "min", "The smallest element")
reduce_any = _reduction("reduce_any", "max", "Whether any element is true", bool_)
reduce_all = _reduction("reduce_all", "min", "Whether every element is true", bool_)


@shortcuts.reduction("mean")
@deferrable
def reduce_mean(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The mean along the given axes, or all. That of integers is rounded toward zero."""
    x = of_kind(input_tensor, "iufc", "The operand of reduce_mean")
    shape = dims(x)
    axes = as_axes(axis, len(shape))
    count = product([shape[k] for k in axes])
    if x.dtype.is_integer:
        wide = uint64 if x.dtype.is_unsigned else int64
        total = reduce("add", ew.cast(x, wide), axes, keepdims)
        return ew.cast(truncatediv(total, as_scalar(larger(count, 1), wide)), x.dtype)
    wide = float32 if x.dtype.size == 2 else x.dtype
    return ew.cast(reduce("add", ew.cast(x, wide), axes, keepdims) / as_scalar(count, wide), x.dtype)


def _squared_magnitude(x: Tensor) -> Tensor:
    return ew.real(x * ew.conjugate(x))


def reduce_variance(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The mean squared distance from the mean."""
    x = of_kind(input_tensor, "fc", "The operand of a variance")
    return reduce_mean(_squared_magnitude(x - reduce_mean(x, axis, True)), axis, keepdims)


def reduce_std(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """The square root of `reduce_variance`."""
    return ew.sqrt(reduce_variance(input_tensor, axis, keepdims))


def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The square root of the sum of squared magnitudes."""
    x = convert(input_tensor)
    total = reduce_sum(_squared_magnitude(x), axis, keepdims)
    root = ew.sqrt(total / 1 if x.dtype.is_integer else total)
    return ew.cast(ew.where(total == 0, 0, root), x.dtype)  # So that the gradient at zero is zero.


@deferrable
def reduce_logsumexp(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = of_kind(input_tensor, "f", "The operand of reduce_logsumexp")
    axes = sorted(as_axes(axis, rank(x)))
    peak = reduce("max", views.stop_gradient(x), axes)
    shift = ew.where(is_finite(peak), peak, 0)
    result = ew.log(reduce("add", ew.exp(x - keep_axes(shift, axes)), axes)) + shift
    return keep_axes(result, axes) if keepdims else result


def count_nonzero(
    input: Any, axis: Any = None, keepdims: bool | None = None, dtype: Any = int64, name: str | None = None
) -> Tensor:
    """How many elements are not zero, or for strings not empty."""
    x = convert(input)
    counted = ew.cast(x != zero_of(x.dtype), int64)
    return ew.cast(reduce_sum(counted, axis, bool(keepdims)), as_dtype(dtype))


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of the elements that are zero."""
    return reduce_mean(ew.cast(convert(value) == 0, float32))


def l2_normalize(x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None) -> Tensor:
    """`x` divided by its length along the axes. `epsilon` is the least squared length that is used."""
    x = convert(x)
    total = reduce_sum(_squared_magnitude(x), dim if axis is None else axis, True)
    return x * ew.cast(1 / ew.sqrt(ew.maximum(total, convert(epsilon, total.dtype))), x.dtype)


@shortcuts.argmax
@deferrable
def argmax(input: Any, axis: Any = None, output_type: Any = int64, name: str | None = None) -> Tensor:
    """The first position of the largest element along an axis, by default the first."""
    return _extreme("max", convert(input), axis, output_type)


@deferrable
def argmin(input: Any, axis: Any = None, output_type: Any = int64, name: str | None = None) -> Tensor:
    """The first position of the smallest element along an axis, by default the first."""
    return _extreme("min", convert(input), axis, output_type)


def _extreme(op: str, x: Tensor, axis: Any, dtype: Any) -> Tensor:
    if not (dtype := as_dtype(dtype)).is_integer:
        raise DTypeError(f"The output_type of arg{op} must be an integer dtype, not {dtype.name}.")
    return ew.cast(ArgReduce(op, as_axis(0 if axis is None else axis, rank(x)))(x), dtype)


@deferrable
def _scan(x: Tensor, op: str, axis: Any, exclusive: bool, reverse: bool) -> Tensor:
    return scan(op, x, as_axis(axis, rank(x)), exclusive, reverse)


def _running(title: str, op: str, doc: str) -> Callable[..., Tensor]:
    def running(
        x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
    ) -> Tensor:
        return keeping_shape(_scan, convert(x), op, axis, bool(exclusive), bool(reverse))

    doc = f"{doc} along an axis. `exclusive` leaves each element out of its own result."
    return named(running, title, doc)


cumsum = _running("cumsum", "add", "The running sum")
cumprod = _running("cumprod", "mul", "The running product")
cumulative_logsumexp = _running("cumulative_logsumexp", "logaddexp", "The running log(sum(exp(x)))")
