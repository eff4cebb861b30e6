"""Samples as pure functions of a state. Uniform and normal ones use the bits as TensorFlow does."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.eager.custom_gradient import custom_gradient
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, as_dtype, bfloat16, float32, float64, int32, int64, uint32, uint64
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_sizes
from tensorgraph.ops.elementwise import polyval
from tensorgraph.ops.random.streams import join_words
from tensorgraph.ops.sorting import searchsorted
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.indexing import Gather
from tensorgraph.primitives.loop import loop
from tensorgraph.primitives.random import Philox
from tensorgraph.primitives.reductions import ArgSort, reduce, scan


def _words(state: Tensor, sizes: Sequence[Any]) -> Tensor:
    count = math.prod(sizes)
    blocks = (count + 3) // 4
    words = views.reshape(Philox()(state, blocks), [4 * blocks])
    return views.reshape(slicing.slice_axis(words, 0, 0, count), sizes)


def _unit(state: Tensor, sizes: Sequence[Any], dtype: DType) -> Tensor:
    """Uniform in [0, 1): random bits fill the fraction of a number in [1, 2)."""
    if dtype is float64:
        swapped = slicing.slice_axis(_words(state, [math.prod(sizes), 2]), 1, 1, 2, -1)
        return ew.Bitcast(dtype)(views.reshape(join_words(swapped), sizes) & 2**52 - 1 | 1023 << 52) - 1
    if dtype is float32:
        return ew.Bitcast(dtype)(_words(state, sizes) & 2**23 - 1 | 127 << 23) - 1
    steps = 2**7 if dtype is bfloat16 else 2**10
    return ew.cast(ew.cast(_words(state, sizes) & steps - 1, float32) / steps, dtype)


def _of_kind(dtype: Any, kinds: str, what: str) -> DType:
    dtype = as_dtype(dtype)
    if dtype.kind not in kinds or (dtype.is_integer and dtype.size < 4):
        raise DTypeError(f"Cannot draw {what} numbers of dtype {dtype.name}.")
    return dtype


@deferrable
def full_int(state: Tensor, shape: Any, dtype: Any) -> Tensor:
    dtype, sizes = _of_kind(dtype, "iu", "full-range"), as_sizes(shape)
    bits = _words(state, sizes) if dtype.size == 4 else join_words(_words(state, [math.prod(sizes), 2]))
    return views.reshape(ew.cast(bits, dtype), sizes)


@deferrable
def uniform(state: Tensor, shape: Any, minval: Any, maxval: Any, dtype: Any) -> Tensor:
    dtype = _of_kind(dtype, "iuf", "uniform")
    if dtype.is_floating:
        low, high = convert(minval, dtype), convert(1 if maxval is None else maxval, dtype)
        return _unit(state, as_sizes(shape), dtype) * (high - low) + low
    if minval is None and maxval is None:
        return full_int(state, shape, dtype)
    if minval is None or maxval is None:
        raise ValueError(f"Uniform numbers of dtype {dtype.name} need both minval and maxval.")
    low, high, unsigned = convert(minval, dtype), convert(maxval, dtype), uint32 if dtype.size == 4 else uint64
    valid = reduce("min", low < high)
    require(valid | (math.prod(as_sizes(shape)) == 0), "Uniform integers need minval < maxval.")
    span = ew.where(valid, ew.cast(high - low, unsigned), 1)
    return ew.cast(full_int(state, shape, unsigned) % span, dtype) + low


def _series(x: Tensor, coefficient: Callable[[int], float]) -> Tensor:
    """Enough terms of a power series for the precision of x, if it converges as those below do."""
    return polyval([coefficient(k) for k in reversed(range(12 if x.dtype is float64 else 7))], x)


def _log(x: Tensor) -> Tensor:
    """Of a positive number m * 2**e, with m near 1."""
    integer, unit = (int64, 2**52) if x.dtype is float64 else (int32, 2**23)
    bits, least = (ew.Bitcast(integer)(y) for y in (x, convert(0.5**0.5, x.dtype)))
    scaled_exponent = (bits - least) & -unit
    m = ew.Bitcast(x.dtype)(bits - scaled_exponent)
    s = (m - 1) / (m + 1)
    return ew.cast(scaled_exponent, x.dtype) * (math.log(2) / unit) + s * _series(s * s, lambda k: 2 / (2 * k + 1))


def _box_muller(u: Tensor, v: Tensor) -> list[Tensor]:
    """In plain arithmetic, so that a seed gives the same bits in every mode, as log and sin would not."""
    radius, half_turns = ew.sqrt(-2 * _log(ew.maximum(u, convert(1e-7, u.dtype)))), ew.rint(2 * v)
    radius, angle = ew.where(half_turns == 1, -radius, radius), math.pi * (2 * v - half_turns)
    sine = _series(angle * angle, lambda k: (-1) ** k / math.factorial(2 * k + 1)) * angle
    cosine = _series(angle * angle, lambda k: (-1) ** k / math.factorial(2 * k))
    return [sine * radius, cosine * radius]


@deferrable
def normal(state: Tensor, shape: Any, mean: Any, stddev: Any, dtype: Any) -> Tensor:
    dtype, sizes = _of_kind(dtype, "f", "normal"), as_sizes(shape)
    count = math.prod(sizes)
    pairs = _unit(state, [(count + 1) // 2, 2], float64 if dtype is float64 else float32)
    both = slicing.Concat(1)(*_box_muller(*(slicing.slice_axis(pairs, 1, k, 1) for k in (0, 1))))
    x = views.reshape(slicing.slice_axis(views.reshape(both, [-1]), 0, 0, count), sizes)
    return ew.cast(x, dtype) * convert(stddev, dtype) + convert(mean, dtype)


def _rejection(state: Tensor, sizes: Sequence[Any], needs: int, propose: Callable[..., Any]) -> Tensor:
    """Keeps each element's first proposal that is not rejected: `value, rejected = propose(*uniforms)`."""
    blocks = math.prod(sizes) * needs // 2

    def attempt(turn: Tensor, values: Tensor, pending: Tensor) -> list[Tensor]:
        u = _unit(state + turn * blocks * convert([1, 0, 0], int64), [needs, *sizes], float64)
        proposal, rejected = propose(*(1 - slicing.row(u, k) for k in range(needs)))
        still = pending & rejected
        return [reduce("max", still), ew.where(pending, proposal, values), still]

    return loop(convert(True), [views.zeros(sizes, float64), views.broadcast(convert(True), sizes)], attempt)[1]


@deferrable
def truncated_normal(state: Tensor, shape: Any, mean: Any, stddev: Any, dtype: Any) -> Tensor:
    dtype = _of_kind(dtype, "f", "normal")

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        first, second = _box_muller(u, v)
        x = ew.where(abs(first) < 2, first, second)
        return x, abs(x) >= 2

    x = ew.cast(_rejection(state, as_sizes(shape), 2, propose), float64 if dtype is float64 else float32)
    return ew.cast(x, dtype) * convert(stddev, dtype) + convert(mean, dtype)


def _standard_gamma(state: Tensor, alpha: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method, which takes an alpha below 1 from alpha + 1."""
    d = ew.where(alpha < 1, alpha + 1, alpha) - 1 / 3

    def propose(a: Tensor, b: Tensor, u: Tensor, boost: Tensor) -> tuple[Tensor, Tensor]:
        x = _box_muller(a, b)[0]
        root = 1 + x / ew.sqrt(9 * d)
        v = root * root * root
        rejected = (v <= 0) | (ew.log(u) > x * x / 2 + d * (1 - v + ew.log(v)))
        return d * v * ew.where(alpha < 1, boost ** (1 / alpha), 1), rejected

    return ew.where(alpha > 0, _rejection(state, dims(alpha), 4, propose), math.nan)


def _gamma_slope(alpha: Tensor, x: Tensor) -> Tensor:
    """How a sample moves with alpha if its quantile stays, from the incomplete gamma function's series."""
    logarithm = ew.log(x)

    def add_term(n: Tensor, total: Tensor, term: Tensor, psi: Tensor) -> list[Tensor]:
        a = alpha + ew.cast(n + 1, float64)
        total, term = total + term * (psi - logarithm), term * x / a
        return [reduce("max", term > 1e-17 * abs(total)), total, term, psi + 1 / a]

    total = loop(convert(True), [views.zeros_like(x), x / alpha, special.digamma(alpha + 1)], add_term)[1]
    return ew.where(x == 0, 0, total)


@custom_gradient
def _reparameterized(alpha: Tensor, x: Tensor) -> Any:
    return x, lambda cotangent: (cotangent * _gamma_slope(alpha, x), None)


def _wide(parameter: Any, sizes: Sequence[Any]) -> Tensor:
    return views.broadcast(ew.coerce(parameter, float64), sizes)


@deferrable
def gamma(state: Tensor, shape: Any, alpha: Any, beta: Any, dtype: Any) -> Tensor:
    dtype = _of_kind(dtype, "f", "gamma")
    alpha = _wide(alpha, as_sizes(shape))
    x = _reparameterized(alpha, _standard_gamma(state, views.stop_gradient(alpha)))
    x = ew.cast(x, dtype) / convert(1 if beta is None else beta, dtype)
    return ew.maximum(x, convert(2.0 ** {"float16": -14, "float64": -1022}.get(dtype.name, -126), dtype))


def _counts(
    state: Tensor, mean: Tensor, variance: Tensor, mode: Tensor, most: Any, log_mass: Callable[..., Tensor]
) -> Tensor:
    """Stadlober's ratio of uniforms, for a Poisson distribution or a binomial one that leans toward zero."""
    width, peak = 2 * ew.sqrt(2 / math.e * (variance + 0.5)) + (3 - 2 * math.sqrt(3 / math.e)), log_mass(mode)

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        k = ew.floor(mean + 0.5 + width * (v - 0.5) / u)
        return k, (k < 0) | (k > most) | (2 * ew.log(u) > log_mass(k) - peak)

    return _rejection(state, dims(mean), 2, propose)


@deferrable
def poisson(state: Tensor, shape: Any, lam: Any, dtype: Any) -> Tensor:
    rate = views.stop_gradient(_wide(lam, as_sizes(shape)))
    rate = ew.where(rate < 0, 0, rate)

    def log_mass(k: Tensor) -> Tensor:
        return ew.multiply_no_nan(ew.log(rate), k) - special.lgamma(k + 1)

    x = ew.where(rate < math.inf, _counts(state, rate, rate, ew.floor(rate), math.inf, log_mass), rate)
    return ew.cast(x, _of_kind(dtype, "iuf", "Poisson"))


@deferrable
def binomial(state: Tensor, shape: Any, counts: Any, probs: Any, dtype: Any) -> Tensor:
    n, given = (views.stop_gradient(_wide(x, as_sizes(shape))) for x in (counts, probs))
    n, p = ew.relu(n), ew.relu(ew.minimum(given, 1 - given))

    def log_mass(k: Tensor) -> Tensor:
        return ew.multiply_no_nan(ew.log(p / (1 - p)), k) - special.lgamma(k + 1) - special.lgamma(n - k + 1)

    x = _counts(state, n * p, n * p * (1 - p), ew.floor((n + 1) * p), n, log_mass)
    return ew.cast(ew.where(given > 0.5, n - x, x), _of_kind(dtype, "iuf", "binomial"))


@deferrable
def categorical(state: Tensor, logits: Tensor, num_samples: Any, dtype: Any) -> Tensor:
    dtype = _of_kind(int64 if dtype is None else dtype, "i", "class")
    require(rank(logits) == 2, "logits must be [batch, classes], but have shape {}.", logits.dims)
    batch, classes = dims(logits)
    require(classes > 0, "logits must have at least one class.")
    x = ew.cast(logits, float64)
    x = ew.where(abs(x) < math.inf, x, -math.inf)
    totals = scan("add", ew.where(x > -math.inf, ew.exp(x - reduce("max", x, [1], keep=True)), 0), 1)
    u = _unit(state, as_sizes([batch, num_samples]), float64) * slicing.slice_axis(totals, 1, classes - 1, 1)
    if u.dims[1] == 1:  # For one sample a search saves nothing.
        return reduce("add", ew.cast(totals <= u, dtype), [1], keep=True)
    return searchsorted(totals, u, "right", dtype)


@deferrable
def shuffle(state: Tensor, x: Tensor) -> Tensor:
    return Gather(0)(x, ArgSort()(full_int(state, dims(x)[:1], int64))) if rank(x) else x
