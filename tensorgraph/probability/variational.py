"""Mean-field variational inference: independent normal distributions over the posterior's real numbers."""

import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.probability.distributions.numerics import as_seed
from tensorgraph.probability.draws import Draws
from tensorgraph.probability.model import Model, each_row, whole_number
from tensorgraph.probability.posterior import Density, Posterior, generator


class MeanField:
    """What `fit` found. `elbo` has the noisy estimate of the evidence lower bound at each step."""

    def __init__(self, posterior: Posterior, density: Density, loc: Any, scale: Any, elbo: np.ndarray) -> None:
        self._posterior, self._density, self._loc, self._scale, self.elbo = posterior, density, loc, scale, elbo

    def sample(self, draws: int = 1000, seed: Any = None) -> Draws:
        """Independent draws from the approximation, as one chain."""
        posterior, shape = self._posterior, [whole_number("draws", draws), self._density.size]
        positions = tf.random.stateless_normal(shape, as_seed(seed), self._loc, self._scale, posterior.dtype)
        [rows] = each_row(lambda x: [self._density.values(x, posterior.data)], positions)
        return Draws(posterior.unpacked(rows[None]), {}, posterior.model)


@functools.lru_cache(8)
def _program(density: Density) -> Any:
    @tf.function
    def ascend(start: Any, data: Any, steps: Any, learning_rate: Any, seed: Any) -> Any:
        """Adam, on the means and the log scales. Returns their averages over the last half, and those of the slopes."""
        x = tf.stack([start, tf.zeros_like(start) - 2])
        reach, zeros = tf.ones_like(start), tf.zeros_like(x)

        def step(k: Any, x: Any, reach: Any, first: Any, second: Any, average: Any, elbo: Any) -> Any:
            noise = tf.random.stateless_normal(start.shape, seed + k * [0, 1], dtype=x.dtype)
            scale = tf.exp(x[1])
            lp, gradient = density.with_gradient(x[0] + scale * noise, data)
            # Without the score, whose mean is zero, the noise vanishes as the approximation becomes exact.
            pull = tf.where(tf.math.is_finite(lp) & tf.math.is_finite(gradient), gradient * scale + noise, 0)
            slope, n = tf.stack([pull, pull * noise]), tf.cast(k + 1, x.dtype)
            first += (slope - first) * tf.maximum(1 / n, 0.1)
            second += (slope * slope - second) * tf.maximum(1 / n, 0.01)
            move = first / (tf.sqrt(second) + 1e-3)
            # A mean moves in units of its scale, and ever faster while it is pulled one way, so units do not matter.
            reach = tf.maximum(scale, reach * tf.where(abs(move[0]) > 0.7, tf.constant(1.1, x.dtype), 0.9))
            rate = tf.cast(learning_rate * 0.01 ** (k / steps), x.dtype)
            x += rate * move * tf.stack([reach, tf.ones_like(reach)])
            average += (tf.stack([x, slope]) - average) / tf.maximum(n - tf.cast(steps // 2, x.dtype), 1)
            surprise = tf.reduce_sum(tf.cast(tf.math.log(scale) + noise * noise / 2, tf.float64))
            return k + 1, x, reach, first, second, average, elbo.write(tf.cast(k, tf.int32), lp + surprise)

        state = (
            tf.constant(0, tf.int64),
            x,
            reach,
            zeros,
            zeros,
            tf.stack([x, x]),
            tf.TensorArray(tf.float64, tf.cast(steps, tf.int32)),
        )
        *_, average, elbo = tf.while_loop(lambda k, *_: k < steps, step, state)
        return average[0], average[1], elbo.stack() + density.size * math.log(2 * math.pi) / 2

    return ascend


def fit(
    model: Model,
    steps: int = 20_000,
    seed: Any = None,
    *,
    learning_rate: float = 0.1,
    init: Mapping[str, Any] | None = None,
) -> MeanField:
    """Fits an approximation in which all unobserved numbers are independent, in one compiled loop.

    The learning rate falls to a hundredth over the steps. A posterior with correlations comes out too narrow.
    """
    if not 0 < learning_rate < math.inf:
        raise ValueError(f"`learning_rate` must be positive, not {learning_rate!r}.")
    with tf.device("CPU"):
        posterior, random = Posterior(model), generator(seed)
        density, start = posterior.traced(), posterior.start(random, init)[0]
        numbers = np.int64(whole_number("steps", steps)), np.float64(learning_rate), random.integers(2**62, size=2)
        (loc, log_scale), slopes, elbo = _program(density)(start, posterior.data, *numbers)
    if not np.abs(slopes).max() < 0.5:
        warnings.warn("The variational fit has not converged. Give it more `steps`, or an `init`.", stacklevel=2)
    return MeanField(posterior, density, loc, tf.exp(log_scale), elbo.numpy())
