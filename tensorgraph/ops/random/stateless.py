"""Random ops whose numbers depend on nothing but `seed`, a pair of integers."""

from typing import Any

from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.random import distributions
from tensorgraph.ops.random.streams import scrambled
from tensorgraph.primitives import slicing


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Numbers spread evenly over [minval, maxval). With both None, integers take their whole range."""
    return distributions.uniform(scrambled(seed, alg), shape, minval, maxval, dtype)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Normally distributed numbers."""
    return distributions.normal(scrambled(seed, alg), shape, mean, stddev, dtype)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Normally distributed numbers, none further than two standard deviations from the mean."""
    return distributions.truncated_normal(scrambled(seed, alg), shape, mean, stddev, dtype)


def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """Gamma-distributed numbers. The concentration alpha and the rate beta broadcast to `shape`."""
    return distributions.gamma(scrambled(seed), shape, alpha, beta, dtype)


def stateless_poisson(shape: Any, seed: Any, lam: Any, dtype: Any = int32, name: str | None = None) -> Tensor:
    """Poisson counts. The rates broadcast to `shape`."""
    return distributions.poisson(scrambled(seed), shape, lam, dtype)


def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = int32, name: str | None = None
) -> Tensor:
    """The successes among `counts` trials of probability `probs`. Both broadcast to `shape`."""
    return distributions.binomial(scrambled(seed), shape, counts, probs, output_dtype)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = int64, name: str | None = None
) -> Tensor:
    """Class numbers [batch, num_samples], with the probabilities softmax(logits)."""
    return distributions.categorical(scrambled(seed), convert(logits), num_samples, dtype)


def stateless_shuffle(tensor: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Tensor:
    """The rows in a random order."""
    return distributions.shuffle(scrambled(seed, alg), convert(tensor))


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """`num` independent seeds, as rows."""
    return distributions.full_int(scrambled(seed, alg), [num, 2], convert(seed).dtype)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """A new seed that depends on this one and on an integer."""
    data = convert(data)
    return slicing.stack([distributions.full_int(scrambled(seed, alg), [], data.dtype), data])
