"""Callbacks that stop a run, change its learning rate or save its model."""

import functools
import inspect
import math
import os
import re
import warnings
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras.callbacks.base import Callback
from tensorgraph.keras.configs import one_of

_GOALS = {  # By a part of a metric's name.
    "min": "loss|error|mse|mae|mape|msle|entropy|hinge|divergence|kld|poisson|cosh|huber|false_",
    "max": "acc|auc|precision|recall|score|similarity|true_",
}


def _print(text: str) -> None:
    if tf.distribute.is_chief():
        print(text)


class TerminateOnNaN(Callback):
    """Stops training when the loss is NaN or infinite."""

    raise_error: bool = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            if self.raise_error:
                raise RuntimeError(f"The loss is {logs['loss']} at batch {batch}.")
            _print(f"Batch {batch}: the loss is {logs['loss']}, so training stops.")
            self.model.stop_training = True


class Monitor(Callback):
    """Watches one logged value. With mode "auto", its name says whether it should rise or fall."""

    monitor: str = "val_loss"
    mode: str = "auto"
    verbose: int = 0
    min_delta = 0.0
    best = None  # type: Any

    def _setup(self) -> None:
        one_of("mode", self.mode, "auto", "min", "max")

    @functools.cached_property
    def _sign(self) -> int:
        modes = [mode for mode, words in _GOALS.items() if re.search(words, self.monitor.lower())]
        if self.mode == "auto" and not modes:
            raise ValueError(f"Is a high {self.monitor} good? Give {type(self).__name__} mode='max' or mode='min'.")
        return 1 if (modes[0] if self.mode == "auto" else self.mode) == "max" else -1

    def _current(self, logs: Any) -> Any:
        if self.monitor not in logs:
            warnings.warn(
                f"{type(self).__name__} watches {self.monitor!r}, but the logs have only {list(logs)}.", stacklevel=2
            )
        return logs.get(self.monitor)

    def _beats(self, value: float, other: float | None) -> bool:
        return not math.isnan(value) if other is None else self._sign * (value - other) > abs(self.min_delta)

    def _say(self, epoch: int, text: str) -> None:
        if self.verbose:
            _print(f"Epoch {epoch + 1}: {text}")


class EarlyStopping(Monitor):
    """Stops training when `patience` epochs in a row have not improved on the best value by `min_delta`."""

    monitor: str
    min_delta: float
    patience: int = 0
    verbose: int
    mode: str
    baseline: float | None = None
    restore_best_weights: bool = False
    start_from_epoch: int = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = self.best_weights = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (current := self._current(logs)) is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._beats(current, self.best):
            self.best, self.best_epoch = current, epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
            self.wait = 0 if self._beats(current, self.baseline) else self.wait
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True
            self._say(epoch, "early stopping")

    def on_train_end(self, logs: Any = None) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            self._say(self.best_epoch, "the best epoch, whose weights are restored")


class ReduceLROnPlateau(Monitor):
    """Multiplies the learning rate by `factor` when `patience` epochs have brought no improvement."""

    monitor: str
    factor: float = 0.1
    patience: int = 10
    verbose: int
    mode: str
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        if self.factor >= 1:
            raise ValueError(f"factor must be less than 1, but it is {self.factor}.")
        self.wait, self.cooldown_counter, self.best = 0, 0, None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        rate = logs["learning_rate"] = float(self.model.optimizer.learning_rate)
        if (current := self._current(logs)) is None:
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._beats(current, self.best):
            self.best, self.wait = current, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > np.float32(self.min_lr):
                self.model.optimizer.learning_rate = rate = max(rate * self.factor, self.min_lr)
                self.wait, self.cooldown_counter = 0, self.cooldown
                self._say(epoch, f"reducing the learning rate to {rate}")


class Saver(Callback):
    """Knows the epoch, and if its `save_freq` is a number, calls `_save(logs, batch=...)` every so many batches."""

    save_freq: Any = "epoch"
    _save: Any

    def _setup(self) -> None:
        super()._setup()
        self._batches = 0
        if self.save_freq != "epoch":
            if not isinstance(self.save_freq, int) or self.save_freq < 1:
                raise ValueError(f"save_freq is 'epoch' or a number of batches, not {self.save_freq!r}.")
            self.on_train_batch_end = self._count_batch

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def _count_batch(self, batch: int, logs: Any) -> None:
        self._batches += 1
        if self._batches % self.save_freq == 0:
            self._save(logs, batch=batch + 1)


class ModelCheckpoint(Saver, Monitor):
    """Saves after each epoch, or every `save_freq` batches. The path may have fields: "{epoch}-{val_loss:.2f}"."""

    filepath: Any
    monitor: str
    verbose: int
    save_best_only: bool = False
    save_weights_only: bool = False
    mode: str
    save_freq: Any
    initial_value_threshold: float | None = None

    def _setup(self) -> None:
        super()._setup()
        self.filepath, self.best = os.fspath(self.filepath), self.initial_value_threshold
        if not (self.save_weights_only or self.filepath.endswith((".keras", ".h5"))):
            raise ValueError(f"The file of a whole model ends in .keras, unlike {self.filepath}.")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.save_freq == "epoch":
            self._save(logs)

    def _save(self, logs: Any, **fields: int) -> None:
        if self.save_best_only and (current := self._current(logs)) is not None:
            if not self._beats(current, self.best):
                return self._say(self._epoch, f"{self.monitor} did not improve from {self.best}")
            self.best = current
        try:
            path = self.filepath.format(**logs | fields | {"epoch": self._epoch + 1})
        except KeyError as error:
            raise KeyError(f"{self.filepath} has the field {error}, but the logs have only {list(logs)}.") from None
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self._say(self._epoch, f"saving model to {path}")


class LearningRateScheduler(Callback):
    """Sets the learning rate to `schedule(epoch, rate)`, or `schedule(epoch)`, before each epoch."""

    schedule: Any
    verbose: int = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        given = epoch, float(self.model.optimizer.learning_rate)
        rate = float(self.schedule(*given[: len(inspect.signature(self.schedule).parameters)]))
        self.model.optimizer.learning_rate = rate
        if self.verbose:
            _print(f"Epoch {epoch + 1}: setting the learning rate to {rate}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)
