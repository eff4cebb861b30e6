"""The other building blocks of a network: bias, normalization, dropout and embeddings."""

import functools
import numbers
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import float32, int64
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.ops.arguments import as_indices, as_sizes, as_vector
from tensorgraph.ops.clipping import clip_by_norm
from tensorgraph.ops.gathering import gather
from tensorgraph.ops.rearranging import concat
from tensorgraph.ops.reductions import reduce_mean, reduce_sum
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable


@deferrable
def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Adds a vector along the channels: the last axis, or the second if `data_format` starts with "NC"."""
    x, bias = convert_alike(value, bias)
    first = data_format is not None and data_format.startswith("NC")
    if not (first or data_format is None or (data_format.startswith("N") and data_format.endswith("C"))):
        raise ValueError(f"data_format must be like 'N...C' or 'NC...', not {data_format!r}.")
    problem = "A bias of shape {} does not fit the channels of shape {}."
    require(rank(bias) == 1 and rank(x) > first, problem, bias.dims, x.dims)
    require(dims(x)[1 if first else -1] == dims(bias)[0], problem, dims(bias), dims(x))
    return x + (views.reshape(bias, [*dims(bias), *[1] * (rank(x) - 2)]) if first else bias)


def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over some axes."""
    x = convert(x)
    y = ew.cast(x, float32) if x.dtype.is_floating and x.dtype.size < 4 else x
    mean = reduce_mean(y, axes, keepdims=True)
    centred = y - mean
    mean = mean if keepdims else reduce_sum(mean, axes)
    return ew.cast(mean, x.dtype), ew.cast(reduce_mean(centred * centred, axes, keepdims), x.dtype)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, with each element counted as often as its weight says."""
    x = convert(x)
    weights = ew.cast(convert(frequency_weights), x.dtype) + views.zeros_like(x)

    def average(y: Tensor, keepdims: bool) -> Tensor:
        total = reduce_sum(weights, axes, keepdims)
        return ew.where(total == 0, 0, reduce_sum(weights * y, axes, keepdims) / total)

    centred = x - average(x, True)
    return average(x, keepdims), average(centred * centred, keepdims)


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset. `scale` and `offset` may be None."""
    x = convert(x)
    factor = 1 / ew.sqrt(convert(variance, hint=x.dtype) + variance_epsilon)
    factor = factor if scale is None else factor * scale
    shift = -(factor * mean) if offset is None else offset - factor * mean
    return x * ew.cast(factor, x.dtype) + ew.cast(shift, x.dtype)


def local_response_normalization(
    input: Any, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5, name: str | None = None
) -> Tensor:
    """Divides by (bias + alpha * the sum of squares of the nearby channels) ** beta."""
    x = views.EnsureShape()(convert(input), *[-1] * 4)
    squares = slicing.Pad()(x * x, convert(0, x.dtype), *[0, 0, 0, depth_radius] * 2)
    near = (slicing.slice_axis(squares, 3, k, dims(x)[3]) for k in range(2 * depth_radius + 1))
    return x / (bias + alpha * functools.reduce(ew.add, near)) ** beta


@deferrable
def _noise_shape(x: Tensor, noise_shape: Any) -> Tensor:
    if noise_shape is None:
        return as_vector(dims(x), int64)
    if isinstance(noise_shape, TensorLike):
        return ew.cast(convert(noise_shape), int64)
    given = [own if size is None else size for size, own in zip(reversed(noise_shape), reversed(dims(x)))]
    require(len(given) == len(noise_shape), "noise_shape has more axes than shape {}.", x.dims)
    return as_vector(as_sizes(given[::-1]), int64)


def general_dropout(
    x: Any, rate: Any, uniform_sampler: Any, noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """dropout, with its noise from `uniform_sampler(shape=..., dtype=...)`."""
    x = convert(x)
    if not x.dtype.is_floating:
        raise ValueError(f"dropout takes float tensors, not {x.dtype.name}.")
    fixed = isinstance(rate, numbers.Real)
    rate = float(rate) if fixed else views.EnsureShape()(convert(rate, x.dtype))
    require((rate >= 0) & (rate < 1), "The rate of dropout must be in [0, 1).")
    if fixed and rate == 0:
        return x
    keep = uniform_sampler(shape=_noise_shape(x, noise_shape), dtype=x.dtype) >= rate
    return ew.where(keep, x * (1 / (1 - rate)), 0)


def dropout(x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: str | None = None) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the others up to keep the mean.

    Along the axes where `noise_shape` is 1, elements are dropped together.
    """
    from tensorgraph.ops.random.stateful import uniform  # Here, so that only a model with noise imports it.

    return general_dropout(x, rate, functools.partial(uniform, seed=seed), noise_shape)


def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Tensor:
    """dropout whose noise depends on nothing but `seed`, a pair of integers."""
    from tensorgraph.ops.random.stateless import stateless_uniform

    return general_dropout(x, rate, functools.partial(stateless_uniform, seed=seed, alg=rng_alg), noise_shape)


@deferrable
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Tensor:
    """The rows `ids` of a table, each shortened to `max_norm`. A list of tables is joined."""
    if isinstance(params, list | tuple) and all(isinstance(p, TensorLike | np.ndarray) for p in params):
        params = params[0] if len(params) == 1 else concat(params, 0)
    ids = as_indices(ids)
    rows = gather(params, ids)
    if max_norm is None:
        return rows
    return clip_by_norm(rows, max_norm, list(range(rank(ids), rank(rows))))
