"""Random ops that give new numbers each time. `seed` gives an op a repeatable stream of its own."""

from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, float32, float64, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_sizes, as_vector
from tensorgraph.ops.random import distributions
from tensorgraph.ops.random.streams import reserve
from tensorgraph.primitives.deferred import deferrable


def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = float32, seed: Any = None, name: str | None = None
) -> Tensor:
    """Numbers spread evenly over [minval, maxval). For floats, maxval is 1 by default."""
    state = reserve(f"uniform {as_dtype(dtype).name}", seed, shape)
    return distributions.uniform(state, shape, minval, maxval, dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, seed: Any = None, name: str | None = None
) -> Tensor:
    """Normally distributed numbers."""
    return distributions.normal(reserve(f"normal {as_dtype(dtype).name}", seed, shape), shape, mean, stddev, dtype)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, seed: Any = None, name: str | None = None
) -> Tensor:
    """Normally distributed numbers, none further than two standard deviations from the mean."""
    return distributions.truncated_normal(reserve("truncated_normal", seed, shape), shape, mean, stddev, dtype)


@deferrable
def _extended(shape: Any, parameter: Tensor) -> Tensor:
    """The shape of `shape` samples for each element of a parameter."""
    return as_vector([*as_sizes(shape), *dims(parameter)], int64)


def gamma(
    shape: Any, alpha: Any, beta: Any = None, dtype: Any = float32, seed: Any = None, name: str | None = None
) -> Tensor:
    """`shape` samples for each pair of a concentration alpha and a rate beta. Both have gradients."""
    alpha = convert(alpha, dtype)
    shape = _extended(shape, alpha if beta is None else alpha + beta)
    return distributions.gamma(reserve("gamma", seed, shape), shape, alpha, beta, dtype)


def poisson(shape: Any, lam: Any, dtype: Any = float32, seed: Any = None, name: str | None = None) -> Tensor:
    """`shape` Poisson counts for each rate in `lam`."""
    shape = _extended(shape, convert(lam, hint=float64))
    return distributions.poisson(reserve("poisson", seed, shape), shape, lam, dtype)


def categorical(logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: str | None = None) -> Tensor:
    """Class numbers [batch, num_samples], with the probabilities softmax(logits)."""
    logits = convert(logits)
    return distributions.categorical(reserve("categorical", seed, [num_samples], logits), logits, num_samples, dtype)


@deferrable
def _rows(x: Tensor) -> Tensor:
    return as_vector(dims(x)[:1], int64)


def shuffle(value: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """The rows in a random order."""
    x = convert(value)
    return distributions.shuffle(reserve("shuffle", seed, _rows(x)), x)
