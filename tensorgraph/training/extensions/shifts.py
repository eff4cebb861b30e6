"""Changing a hyperparameter of the optimizer as training goes on."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.training.extension import Extension
from tensorgraph.training.serialization import Serializer
from tensorgraph.training.trainer import Trainer

_ALIASES = {"lr": "learning_rate", "alpha": "learning_rate", "beta1": "beta_1", "beta2": "beta_2"}  # Chainer's names.


class Shift(Extension):
    """Sets the optimizer's `attr` to `schedule(init, t)`, where t counts the times that this has run.

    `init` is by default the value at the start. The value stops at `target`, if it gets there.
    """

    def __init__(
        self,
        attr: str,
        schedule: Callable[[float, int], float],
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        self._attr, self._schedule, self._target, self._optimizer = attr, schedule, target, optimizer
        self._init: Any = init
        self._t = 0
        self._saved: float | None = None  # The value in the snapshot, which something else may have set.

    def initialize(self, trainer: Trainer) -> None:
        updater: Any = trainer.updater
        self._optimizer = self._optimizer or updater.get_optimizer("main")
        self._attr = self._attr if hasattr(self._optimizer, self._attr) else _ALIASES.get(self._attr, self._attr)
        if not hasattr(self._optimizer, self._attr):
            raise ValueError(f"{type(self._optimizer).__name__} has no hyperparameter {self._attr!r} to shift.")
        if self._init is None:
            self._init = float(getattr(self._optimizer, self._attr))
        self._set(self._value() if self._saved is None else self._saved)

    def __call__(self, trainer: Trainer) -> None:
        self._t += 1
        self._set(self._value())

    def _value(self) -> float:
        value = self._schedule(self._init, self._t)
        if self._target is not None and min(self._init, value) <= self._target <= max(self._init, value):
            return self._target
        return value

    def _set(self, value: float) -> None:
        if isinstance(held := vars(self._optimizer).get(self._attr), tf.Variable):
            held.assign(value)
        else:
            setattr(self._optimizer, self._attr, value)

    def serialize(self, serializer: Serializer) -> None:
        self._t, self._init = serializer("t", self._t), serializer("init", self._init)
        if serializer.loading:
            self._saved = serializer("value", None)
        elif self._t:
            serializer("value", float(getattr(self._optimizer, self._attr)))


class ExponentialShift(Shift):
    """Multiplies by `rate` each time."""

    def __init__(
        self, attr: str, rate: float, init: float | None = None, target: float | None = None, optimizer: Any = None
    ) -> None:
        super().__init__(attr, lambda start, t: start * rate**t, init, target, optimizer)


class StepShift(Shift):
    """Multiplies by `gamma` every `step` times."""

    def __init__(
        self,
        attr: str,
        gamma: float,
        step: int,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, lambda start, t: start * gamma ** (t // step), init, target, optimizer)


class MultistepShift(Shift):
    """Multiplies by `gamma` at each of the times in `step_value`."""

    def __init__(
        self, attr: str, gamma: float, step_value: Iterable[int], init: float | None = None, optimizer: Any = None
    ) -> None:
        times = list(step_value)
        super().__init__(attr, lambda start, t: start * gamma ** sum(t >= at for at in times), init, None, optimizer)


class LinearShift(Shift):
    """Goes in a straight line through `value_range` during `time_range`, and is level before and after."""

    def __init__(
        self, attr: str, value_range: tuple[float, float], time_range: tuple[int, int], optimizer: Any = None
    ) -> None:
        super().__init__(attr, lambda _, t: float(np.interp(t, time_range, value_range)), optimizer=optimizer)
