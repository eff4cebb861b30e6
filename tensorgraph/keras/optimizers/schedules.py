"""Learning rates that are functions of the step. They are computed inside the compiled update."""

import math
from typing import Any

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import Configurable, family, serialize

__all__ = [
    "CosineDecay", "CosineDecayRestarts", "ExponentialDecay", "InverseTimeDecay", "LearningRateSchedule",
    "PiecewiseConstantDecay", "PolynomialDecay", "deserialize", "serialize",
]  # fmt: skip
__getattr__ = absent(__name__)
_, deserialize = family(__name__)


class LearningRateSchedule(Configurable):
    """The base class. A subclass overrides `__call__`, which gets the number of steps made so far."""

    def __call__(self, step: Any) -> Any:
        return tf.cast(self._at(tf.cast(step, tf.float64)), tf.float32)

    def _at(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(step).")

    def _setup(self) -> None:
        for name in ("decay_steps", "first_decay_steps"):
            if getattr(self, name, 1) <= 0:
                raise ValueError(f"{name} must be positive, but it is {getattr(self, name)}.")


class ExponentialDecay(LearningRateSchedule):
    """Multiplies by `decay_rate` every `decay_steps`: smoothly, or with `staircase` all at once."""

    initial_learning_rate: float
    decay_steps: int
    decay_rate: float
    staircase: bool = False
    name: str = "ExponentialDecay"

    def _periods(self, step: Any) -> Any:
        return step // self.decay_steps if self.staircase else step / self.decay_steps

    def _at(self, step: Any) -> Any:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(ExponentialDecay):
    """Divides by 1 + decay_rate * step / decay_steps."""

    name = "InverseTimeDecay"

    def _at(self, step: Any) -> Any:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[k]` up to and including step `boundaries[k]`, and the last value after that."""

    boundaries: Any
    values: Any
    name: str = "PiecewiseConstant"

    def _setup(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError(f"{len(self.boundaries)} boundaries need one value more, not {len(self.values)}.")

    def _at(self, step: Any) -> Any:
        passed = tf.math.count_nonzero(step[..., None] > tf.cast(self.boundaries, step.dtype), -1)
        return tf.gather(tf.cast(self.values, step.dtype), passed)


class PolynomialDecay(LearningRateSchedule):
    """Reaches `end_learning_rate` after `decay_steps`. With `cycle`, after the next multiple of that."""

    initial_learning_rate: float
    decay_steps: int
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    name: str = "PolynomialDecay"

    def _at(self, step: Any) -> Any:
        cycles = tf.maximum(tf.math.ceil(step / self.decay_steps), 1) if self.cycle else 1
        left = tf.maximum(1 - step / (cycles * self.decay_steps), 0)
        return self.end_learning_rate + (self.initial_learning_rate - self.end_learning_rate) * left**self.power


def _half_wave(fraction: Any) -> Any:
    return (1 + tf.cos(math.pi * fraction)) / 2


class CosineDecay(LearningRateSchedule):
    """Half a cosine wave down to `alpha` times its start, after a linear rise to `warmup_target` if there is one."""

    initial_learning_rate: float
    decay_steps: int
    alpha: float = 0.0
    name: str = "CosineDecay"
    warmup_target: float | None = None
    warmup_steps: int = 0

    def _at(self, step: Any) -> Any:
        start = self.initial_learning_rate
        peak, warmup = (start, 0) if self.warmup_target is None else (self.warmup_target, self.warmup_steps)
        wave = _half_wave(tf.minimum((step - warmup) / self.decay_steps, 1))
        rising = start + (peak - start) * step / max(warmup, 1)
        return tf.where(step < warmup, rising, peak * (self.alpha + (1 - self.alpha) * wave))


class CosineDecayRestarts(LearningRateSchedule):
    """Cosine decays in a row, each `t_mul` times as long and `m_mul` times as high as the one before."""

    initial_learning_rate: float
    first_decay_steps: int
    t_mul: float = 2.0
    m_mul: float = 1.0
    alpha: float = 0.0
    name: str = "SGDRDecay"

    def _at(self, step: Any) -> Any:
        time, growth = step / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts, fraction = time // 1, time % 1
        else:  # The lengths are a geometric series. The nudge keeps rounding from delaying a restart.
            restarts = tf.floor(tf.math.log1p(time * (growth - 1)) / math.log(growth) + 1e-12)
            fraction = (time - (growth**restarts - 1) / (growth - 1)) / growth**restarts
        wave = self.m_mul**restarts * _half_wave(fraction)
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * wave)
