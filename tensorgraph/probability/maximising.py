"""The mode of a posterior, by L-BFGS over a compiled log density."""

import collections
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.probability.model import Model, whole_number
from tensorgraph.probability.posterior import Density, Posterior, generator

MEMORY = 20  # The latest steps, from which the curvature is estimated.


@functools.lru_cache(8)
def _program(density: Density) -> Any:
    return tf.function(lambda x, data: (*density.with_gradient(x, data), density.values(x, data)), autograph=False)


def find_map(model: Model, init: Mapping[str, Any] | None = None, max_steps: int = 5000) -> dict[str, np.ndarray]:
    """The values of the unobserved variables at a local maximum of `model.log_prob`.

    It warns if it finds none. The density of a hierarchical model often grows without end as a scale shrinks.
    """
    with tf.device("CPU"):
        posterior = Posterior(model, jacobian=False)
        program = _program(posterior.traced())

        def evaluate(x: np.ndarray) -> list[np.ndarray]:
            return [np.asarray(y, np.float64) for y in program(tf.constant(x, posterior.dtype), posterior.data)]

        start = np.asarray(posterior.start(generator(0), init)[0], np.float64)
        noise = np.finfo(posterior.dtype.as_numpy_dtype).eps
        x, reached = _climb(evaluate, start, whole_number("max_steps", max_steps), noise)
        if not reached:
            warnings.warn("find_map has not reached a maximum. There may be none, or try another `init`.", stacklevel=2)
        return posterior.unpacked(evaluate(x)[2])


@np.errstate(all="ignore")
def _climb(evaluate: Callable[..., Any], x: np.ndarray, steps: int, noise: float) -> tuple[np.ndarray, bool]:
    height, slope, _ = evaluate(x)
    history: collections.deque[Any] = collections.deque(maxlen=MEMORY)
    for _ in range(steps):
        direction = _direction(slope, history)
        if not (gain := slope @ direction) > noise**2:
            return x, True
        # Bisects for a length at which the slope has flattened. Near the top, heights differ only by rounding.
        short, long, length = 0.0, np.inf, 1.0
        for _ in range(60):
            new_height, new_slope, _ = evaluate(x + length * direction)
            left = new_slope @ direction
            if not (height - 4 * noise * abs(height) <= new_height < np.inf and left > -0.9 * gain):
                long = length
            elif left > 0.9 * gain:
                short = length
            else:
                break
            length = 4 * length if long == np.inf else (short + long) / 2
        else:
            return x, bool(gain < 1e-3)
        history.append((length * direction, slope - new_slope))
        x, height, slope = x + length * direction, new_height, new_slope
    return x, bool(gain < 1e-3)


def _direction(slope: np.ndarray, history: collections.deque[Any]) -> np.ndarray:
    """The slope times the inverse of the curvature that the history implies."""
    if not history:
        return slope / max(np.linalg.norm(slope), 1)
    weights = []
    for step, change in reversed(history):
        weights.append(step @ slope / (step @ change))
        slope = slope - weights[-1] * change
    step, change = history[-1]
    direction = slope * (step @ change / (change @ change))
    for (step, change), weight in zip(history, reversed(weights)):
        direction = direction + (weight - change @ direction / (step @ change)) * step
    return direction
