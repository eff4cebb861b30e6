"""Distributions of real vectors."""

from typing import Any, ClassVar

import numpy as np

import tensorgraph as tf
from tensorgraph.math import digamma, lbeta, log
from tensorgraph.probability.distributions import numerics, supports
from tensorgraph.probability.distributions.base import Distribution, cast

UNROLLED = 8  # Up to this size a factorization is written out, so that compiled code does not call back to NumPy.


class Dirichlet(Distribution):
    """Shares that add up to 1, whose means are in proportion to `concentration`."""

    concentration: Any
    _event_ranks: ClassVar = {"concentration": 1}
    _wide = True
    support = property(lambda self: supports.Simplex())

    def _log_prob(self, x: Any) -> Any:
        return tf.reduce_sum(numerics.times(self.concentration - 1, log(x)), -1) - lbeta(self.concentration)

    def _unconstrained_log_prob(self, u: Any, x: Any) -> Any:
        a, logs = tf.cast(self.concentration, tf.float64), tf.cast(self.support.log_forward(u), tf.float64)
        return self._if_valid(tf.reduce_sum(a * logs, -1) - lbeta(a))

    def _sample(self, shape: Any, seed: Any) -> Any:
        shares = tf.nn.softmax(numerics.log_gamma(shape, seed, tf.cast(self.concentration, tf.float64)))
        return tf.maximum(shares, numerics.tiny(self._float))

    def _moments(self) -> tuple[Any, Any]:
        total = tf.reduce_sum(self.concentration, -1, keepdims=True)
        mean = self.concentration / total
        return mean, mean * (1 - mean) / (total + 1)

    def covariance(self) -> Any:
        """The covariance matrix of the shares."""
        mean, total = self.mean(), tf.reduce_sum(self.concentration, -1)[..., None, None]
        return (tf.linalg.diag(mean) - mean[..., None] * mean[..., None, :]) / (total + 1)

    def _entropy(self) -> Any:
        a, total = self.concentration, tf.reduce_sum(self.concentration, -1, keepdims=True)
        return lbeta(a) - tf.reduce_sum((a - 1) * (digamma(a) - digamma(total)), -1)

    def _mode(self) -> Any:
        excess = self.concentration - 1
        return tf.where(tf.reduce_all(excess > 0, -1, True), excess / tf.reduce_sum(excess, -1, True), np.nan)


class _MultivariateNormal(Distribution):
    """`loc + factor @ z` for a standard normal `z`. The mean is zero and the factor the identity if not given."""

    loc: Any = None
    _event_ranks: ClassVar = {"loc": 1, "scale_diag": 1, "scale_tril": 2, "covariance_matrix": 2}
    support = property(lambda self: supports.RealVector())

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._given:
            raise ValueError(f"{self.name!r} needs a mean or a scale, to know the length of its vectors.")
        for key in self._given.keys() & {"scale_tril", "covariance_matrix"}:
            if not (shape := getattr(self, key).shape)[-2:].is_compatible_with(self.event_shape + self.event_shape):
                raise ValueError(f"In {self.name!r}, {key} must be square and as wide as the vectors, not {shape}.")
        if self.validate_args:
            regular = abs(tf.linalg.diag_part(self._matrix())) > 0
            tf.Assert(tf.reduce_all(regular), [f"In {self.name!r}, the covariance must be positive definite."])

    def _mean(self) -> Any:
        return 0.0 if self.loc is None else self.loc

    def _factor(self) -> Any:
        """A lower triangular matrix, or None for the identity."""
        raise NotImplementedError

    def _matrix(self) -> Any:
        factor = self._factor()
        return tf.eye(self.event_shape_tensor()[0], dtype=self._float) if factor is None else factor

    def _whitened(self, x: Any) -> tuple[Any, Any]:
        """The `z` for `factor @ z`, and the factor's diagonal."""
        if any(tf.is_tensor(value) for key, value in self._given.items() if key != "loc"):
            factor = self._matrix()
            inverse = _inverse(factor)
        else:  # Plain data is factorized once, outside the graph.
            with tf.init_scope():
                parameters: dict[str, Any] = self._given | {"loc": np.zeros(self.event_shape)}
                factor = type(self)(**parameters)._matrix()
                arrays = factor.numpy(), _inverse(factor).numpy()
            factor, inverse = (cast(array, x.dtype) for array in arrays)
        return tf.linalg.matvec(inverse, x), tf.linalg.diag_part(factor)

    def _log_prob(self, x: Any) -> Any:
        z, diagonal = self._whitened(x - self._mean())
        return tf.reduce_sum(-0.5 * z * z - (log(abs(diagonal)) + numerics.LOG_ROOT_TWO_PI), -1)

    def _sample(self, shape: Any, seed: Any) -> Any:
        z = tf.random.stateless_normal(shape, seed, dtype=self._float)
        return tf.linalg.matvec(self._matrix(), z) + self._mean()

    def _moments(self) -> tuple[Any, Any]:
        return self._mean(), tf.reduce_sum(tf.square(self._matrix()), -1)

    def covariance(self) -> Any:
        """The covariance matrix."""
        factor = self._matrix()
        return tf.matmul(factor, factor, transpose_b=True) + tf.zeros(self._full_shape(), self._float)[..., None]

    def _entropy(self) -> Any:
        return 0.5 * tf.cast(self.event_shape_tensor()[0], self._float) - self._log_prob(self.mean())

    def _mode(self) -> Any:
        return self._mean()


def _inverse(lower: Any) -> Any:
    """A singular matrix gives no error, since a sampler may try one."""
    inverse, diagonal = tf.eye(tf.shape(lower)[-1], dtype=lower.dtype), tf.linalg.diag_part(lower)
    if (size := lower.shape[-1]) is None or size > UNROLLED:
        return tf.linalg.triangular_solve(tf.where(diagonal[..., None] == 0, np.nan, lower), inverse)
    for k in range(size - 1):
        column = tf.where(np.arange(size) > k, lower[..., k] / diagonal[..., k, None], 0)
        inverse -= column[..., None] * inverse[..., k, None, :]
    return inverse / diagonal[..., None]


def _cholesky(matrix: Any) -> Any:
    if (size := matrix.shape[-1]) is None or size > UNROLLED:
        return tf.linalg.cholesky(matrix)
    columns = []
    for k in range(size):
        columns.append(column := tf.where(np.arange(size) >= k, matrix[..., k] / tf.sqrt(matrix[..., k, k, None]), 0))
        matrix = matrix - column[..., None] * column[..., None, :]
    return tf.stack(columns, -1)


class MultivariateNormalDiag(_MultivariateNormal):
    """A vector of independent normal numbers."""

    scale_diag: Any = None

    def _diagonal(self) -> Any:
        return cast(1, self._float) if self.scale_diag is None else self.scale_diag

    def _factor(self) -> Any:
        return tf.linalg.diag(tf.ones(self.event_shape_tensor(), self._float) * self._diagonal())

    def _whitened(self, x: Any) -> tuple[Any, Any]:
        return x / self._diagonal(), self._diagonal()

    def _sample(self, shape: Any, seed: Any) -> Any:
        return tf.random.stateless_normal(shape, seed, dtype=self._float) * self._diagonal() + self._mean()

    def _moments(self) -> tuple[Any, Any]:
        return self._mean(), tf.square(self._diagonal())


class MultivariateNormalTriL(_MultivariateNormal):
    """A normal vector, given the Cholesky factor of its covariance. The upper triangle is not read."""

    scale_tril: Any = None

    def _factor(self) -> Any:
        return None if self.scale_tril is None else tf.linalg.band_part(self.scale_tril, -1, 0)


class MultivariateNormalFullCovariance(_MultivariateNormal):
    """A normal vector, given its covariance."""

    covariance_matrix: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validate_args and (x := self.covariance_matrix) is not None:
            symmetric = abs(x - tf.linalg.matrix_transpose(x)) <= 1e-5 * tf.reduce_max(x)
            tf.Assert(tf.reduce_all(symmetric), [f"In {self.name!r}, the covariance must be symmetric."])

    def _factor(self) -> Any:
        return None if self.covariance_matrix is None else _cholesky(self.covariance_matrix)
