"""When things happen. A trigger is any function of the trainer, which is asked once after each update."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.training.reporter import Means
from tensorgraph.training.serialization import Serializer

if TYPE_CHECKING:
    from tensorgraph.training.trainer import Trainer

__all__ = [
    "BestValueTrigger",
    "EarlyStoppingTrigger",
    "IntervalTrigger",
    "ManualScheduleTrigger",
    "MaxValueTrigger",
    "MinValueTrigger",
    "OnceTrigger",
    "TimeTrigger",
]
__getattr__ = absent(__name__)

Trigger = Callable[["Trainer"], bool]
_SLACK = 1e-9  # So that three tenths of an epoch are three periods of 0.1.


def get_trigger(trigger: Any) -> Trigger:
    """The trigger that a callable, a pair such as `(1, "epoch")`, or None for never stands for."""
    if trigger is None:
        return lambda trainer: False
    if callable(trigger):
        return trigger
    if not isinstance(trigger, tuple | list) or len(trigger) != 2:
        raise TypeError(f'A trigger is a callable, or a pair such as (1, "epoch"), but not {trigger!r}.')
    return IntervalTrigger(*trigger)


def _checked(unit: str) -> str:
    if unit not in ("epoch", "iteration"):
        raise ValueError(f'The unit of a trigger is "epoch" or "iteration", not {unit!r}.')
    return unit


class IntervalTrigger:
    """Fires every `period` iterations or epochs. Epochs may be fractions."""

    def __init__(self, period: float, unit: str) -> None:
        if period < 0:
            raise ValueError(f"The period of a trigger cannot be negative, but it is {period}.")
        self.period, self.unit = period, _checked(unit)

    def __call__(self, trainer: "Trainer") -> bool:
        updater, period = trainer.updater, self.period
        if self.unit == "iteration":
            return updater.iteration % period < 1
        return (updater.previous_epoch_detail + _SLACK) // period != (updater.epoch_detail + _SLACK) // period

    def reached(self, trainer: "Trainer") -> bool:
        """Whether the first period is over, which is what counts for a stop trigger."""
        updater = trainer.updater
        return (updater.iteration if self.unit == "iteration" else updater.epoch_detail + _SLACK) >= self.period

    def get_training_length(self) -> tuple[float, str]:
        return self.period, self.unit


class ManualScheduleTrigger:
    """Fires at each of some iterations or epochs."""

    def __init__(self, points: float | Iterable[float], unit: str) -> None:
        self.points = list(points) if isinstance(points, Iterable) else [points]
        self.unit = _checked(unit)

    def __call__(self, trainer: "Trainer") -> bool:
        updater = trainer.updater
        before, now = updater.previous_epoch_detail + _SLACK, updater.epoch_detail + _SLACK
        if self.unit == "iteration":
            before, now = updater.iteration - 1, updater.iteration
        return bool(updater.iteration) and any(before < point <= now for point in self.points)


class OnceTrigger:
    """Fires the first time that it is asked, and with `call_on_resume` once more in each resumed run."""

    def __init__(self, call_on_resume: bool = False) -> None:
        self._call_on_resume, self.finished = call_on_resume, False

    def __call__(self, trainer: "Trainer") -> bool:
        fires, self.finished = not self.finished, True
        return fires

    def serialize(self, serializer: Serializer) -> None:
        if not self._call_on_resume:
            self.finished = serializer("finished", self.finished)


class TimeTrigger:
    """Fires every `period` seconds of training."""

    def __init__(self, period: float) -> None:
        if period <= 0:
            raise ValueError(f"The period of a TimeTrigger must be positive, but it is {period}.")
        self._period, self._passed = period, 0.0

    def __call__(self, trainer: "Trainer") -> bool:
        before, self._passed = self._passed, trainer.elapsed_time
        if strategy := getattr(trainer.updater, "_replicated_by", None):  # All workers go by the chief's clock.
            self._passed = strategy._share(self._passed, "tell the time")[0]
        return before // self._period != self._passed // self._period

    def serialize(self, serializer: Serializer) -> None:
        self._passed = serializer("passed", self._passed)


class BestValueTrigger:
    """Fires when the mean of `key` over an interval is the best so far, which `compare(best, new)` decides."""

    def __init__(self, key: str, compare: Callable[[float, float], bool], trigger: Any = (1, "epoch")) -> None:
        self._key, self._compare, self._interval = key, compare, get_trigger(trigger)
        self._means = Means()
        self._best: float | None = None

    def __call__(self, trainer: "Trainer") -> bool:
        return bool(self._improved(trainer))

    def _improved(self, trainer: "Trainer") -> bool | None:
        """None unless an interval with a value ends now."""
        if self._key in trainer.observation:
            self._means.add({self._key: trainer.observation[self._key]})
        if not self._interval(trainer):
            return None
        if (value := self._means.pop().get(self._key)) is None:
            trainer._expect([self._key], self, required=True)
            return None
        if math.isnan(value) or not (self._best is None or self._compare(self._best, value)):
            return False
        self._best = value
        return True

    def serialize(self, serializer: Serializer) -> None:
        self._best = serializer("best", self._best)
        serializer("means", self._means)
        serializer.part("interval", self._interval)


class MaxValueTrigger(BestValueTrigger):
    """Fires when the mean of `key` over an interval is the highest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.lt, trigger)


class MinValueTrigger(BestValueTrigger):
    """Fires when the mean of `key` over an interval is the lowest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.gt, trigger)


class EarlyStoppingTrigger(BestValueTrigger):
    """A stop trigger: fires after `patience` checks in a row without a better `monitor`, or at `max_trigger`.

    `mode` is "min", "max", or "auto" for the maximum of an accuracy and the minimum of anything else.
    `patients` is an older spelling of `patience`.
    """

    def __init__(
        self,
        check_trigger: Any = (1, "epoch"),
        monitor: str = "main/loss",
        patience: int = 3,
        mode: str = "auto",
        verbose: bool = False,
        max_trigger: Any = (100, "epoch"),
        *,
        patients: int | None = None,
    ) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(f'The mode of early stopping is "auto", "min" or "max", not {mode!r}.')
        rising = mode == "max" or (mode == "auto" and "accuracy" in monitor)
        super().__init__(monitor, operator.lt if rising else operator.gt, check_trigger)
        self.patience, self.verbose, self.count = patience if patients is None else patients, verbose, 0
        self._limit: Any = get_trigger(max_trigger)

    def __call__(self, trainer: "Trainer") -> bool:
        if trainer.updater.iteration and (improved := self._improved(trainer)) is not None:
            self.count = 0 if improved else self.count + 1
            if not improved and self.count >= self.patience:
                if self.verbose and tf.distribute.is_chief():
                    print(f"Stopping early at epoch {trainer.updater.epoch}: the best {self._key} was {self._best}.")
                return True
        return getattr(self._limit, "reached", self._limit)(trainer)

    def get_training_length(self) -> tuple[float, str] | None:
        return self._limit.get_training_length() if isinstance(self._limit, IntervalTrigger) else None

    def serialize(self, serializer: Serializer) -> None:
        super().serialize(serializer)
        self.count = serializer("count", self.count)
        serializer.part("limit", self._limit)
