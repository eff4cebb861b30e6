"""Callbacks: objects that `fit`, `evaluate` and `predict` tell of their progress."""

import csv
import functools
import inspect
import math
import os
import re
import warnings
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import Configurable, one_of
from tensorgraph.keras.utils import Progbar

__all__ = [
    "CSVLogger", "Callback", "CallbackList", "EarlyStopping", "History", "LambdaCallback", "LearningRateScheduler",
    "ModelCheckpoint", "ProgbarLogger", "ReduceLROnPlateau", "TensorBoard", "TerminateOnNaN",
]  # fmt: skip
__getattr__ = absent(__name__)

_MODES = ("train", "test", "predict")
_HOOKS = [
    f"on_{what}_{when}"
    for what in (*_MODES, "epoch", "batch", *(f"{m}_batch" for m in _MODES))
    for when in ("begin", "end")
]
_GOALS = {  # By a part of a metric's name.
    "min": "loss|error|mse|mae|mape|msle|entropy|hinge|divergence|kld|poisson|cosh|huber|false_",
    "max": "acc|auc|precision|recall|score|similarity|true_",
}


def as_numbers(logs: Any) -> dict[str, Any]:
    """Logs as one flat dict of floats. What is not a scalar stays as it is."""
    if logs is not None and not isinstance(logs, dict):
        raise TypeError(f"A step must return a dict of the values to log, but it returned {logs!r}.")
    flat: dict[str, Any] = {}
    for name, value in (logs or {}).items():
        scalar = tf.is_tensor(value) and value.shape.rank == 0 and value.dtype != tf.string
        flat |= as_numbers(value) if isinstance(value, dict) else {name: float(value) if scalar else value}
    return flat


def _ignore(self: Any, *args: Any, **kwargs: Any) -> None:
    """Does nothing, unless a subclass overrides it."""


class Callback(Configurable):
    """The base class. A subclass overrides some of the `on_...` methods, in which it can use `self.model`.

    Those for epochs and batches take the number and `logs`; the others take only `logs`.
    """

    model = params = None  # type: Any
    on_train_begin = on_test_begin = on_predict_begin = on_epoch_begin = on_batch_begin = _ignore  # type: Any
    on_train_end = on_test_end = on_predict_end = on_epoch_end = on_batch_end = _ignore  # type: Any
    on_train_batch_begin = on_test_batch_begin = on_predict_batch_begin = _ignore  # type: Any
    on_train_batch_end = on_test_batch_end = on_predict_batch_end = _ignore  # type: Any

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params


class CallbackList:
    """Passes each `on_...` call on to the callbacks that listen to it, so that the others cost nothing."""

    def __init__(
        self,
        callbacks: Any = None,
        add_history: bool = False,
        add_progbar: bool = False,
        model: Any = None,
        **params: Any,
    ) -> None:
        self.callbacks, self.params = [c for c in tf.nest.flatten(callbacks) if c is not None], params
        for kind, wanted in ((History, add_history), (ProgbarLogger, add_progbar)):
            if wanted and not any(isinstance(callback, kind) for callback in self.callbacks):
                self.callbacks.append(kind())
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"A callback must be an instance of keras.callbacks.Callback, unlike {callback!r}.")
            callback.set_model(model)
            callback.set_params(params)
        self._listeners = {hook: [f for c in self.callbacks if (f := _listener(c, hook))] for hook in _HOOKS}
        self._before = {mode: self._listeners[f"on_{mode}_batch_begin"] for mode in _MODES}
        self._after = {mode: self._listeners[f"on_{mode}_batch_end"] for mode in _MODES}
        self._bars = [callback for callback in self.callbacks if isinstance(callback, ProgbarLogger)]

    def __getattr__(self, hook: str) -> Any:
        if hook not in _HOOKS:
            raise AttributeError(f"CallbackList has no attribute {hook!r}.")
        return functools.partial(self._tell, hook)

    def _tell(self, hook: str, *args: Any, logs: Any = None) -> None:
        numbered = "epoch" in hook or "batch" in hook
        logs = args[numbered] if len(args) > numbered else {} if logs is None else logs
        for listener in self._listeners[hook]:
            listener(*args[:numbered], logs)

    def watch_batches(self, mode: str) -> bool:
        return bool(self._before[mode] or self._after[mode])

    def before_batch(self, mode: str, step: int) -> None:
        for listener in self._before[mode]:
            listener(step, {})

    def after_batch(self, mode: str, step: int, logs: Any) -> None:
        """The logs are still tensors. They become numbers only if someone looks."""
        if self._after[mode]:
            numbers = logs if mode == "predict" else as_numbers(logs)
            for listener in self._after[mode]:
                listener(step, numbers)
        for bar in self._bars:
            bar.advance(mode, step, logs)


def _listener(callback: Callback, hook: str) -> Any:
    for name in (hook, hook.replace("train_batch", "batch")):
        if getattr(method := getattr(callback, name), "__func__", None) is not _ignore:
            return method
    return None


class History(Callback):
    """Records the logs of each epoch in `history`, a dict of lists. `fit` returns it."""

    def _setup(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self.model.history = self

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)


class ProgbarLogger(Callback):
    """Prints progress. `verbose` adds it."""

    _mode = None  # type: Any

    def _begin(self, mode: str) -> None:
        if self._mode is None:  # Validation has no bar of its own.
            verbose = self.params["verbose"]
            self._mode, self._steps = mode, 0
            self._bar = Progbar(self.params["steps"], verbose=1 if verbose == "auto" else verbose)

    def advance(self, mode: str, step: int, logs: Any) -> None:
        if mode == self._mode:
            self._steps = step + 1
            if self._bar.is_due():
                self._show({} if mode == "predict" else as_numbers(logs), False)

    def _show(self, logs: dict[str, Any], done: bool) -> None:
        self._bar.stateful_metrics.update(logs)
        self._bar.update(self._steps, [item for item in logs.items() if not isinstance(item[1], str)], done)

    def _end(self, mode: str, logs: Any) -> None:
        if mode == self._mode:
            self._show(logs, True)
            self._mode = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.params["verbose"] and self.params["epochs"] > 1:
            print(f"Epoch {epoch + 1}/{self.params['epochs']}")
        self._begin("train")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end("train", logs)

    on_test_begin, on_predict_begin = (
        (lambda self, logs: self._begin("test")),
        (lambda self, logs: self._begin("predict")),
    )
    on_test_end, on_predict_end = functools.partialmethod(_end, "test"), functools.partialmethod(_end, "predict")


class LambdaCallback(Callback):
    """A callback from functions, given by the names of the methods that they stand for."""

    def __init__(self, on_epoch_begin: Any = None, on_epoch_end: Any = None, **hooks: Any) -> None:
        for hook, function in {"on_epoch_begin": on_epoch_begin, "on_epoch_end": on_epoch_end, **hooks}.items():
            if function is not None:
                setattr(self, one_of("A callback's method", hook, *_HOOKS), function)


class TerminateOnNaN(Callback):
    """Stops training when the loss is NaN or infinite."""

    raise_error: bool = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            if self.raise_error:
                raise RuntimeError(f"The loss is {logs['loss']} at batch {batch}.")
            print(f"Batch {batch}: the loss is {logs['loss']}, so training stops.")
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
            print(f"Epoch {epoch + 1}: {text}")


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


class ModelCheckpoint(Monitor):
    """Saves after each epoch, or every `save_freq` batches. The path may have fields: "{epoch}-{val_loss:.2f}"."""

    filepath: Any
    monitor: str
    verbose: int
    save_best_only: bool = False
    save_weights_only: bool = False
    mode: str
    save_freq: Any = "epoch"
    initial_value_threshold: float | None = None

    def _setup(self) -> None:
        super()._setup()
        self.filepath, self.best, self._batches = os.fspath(self.filepath), self.initial_value_threshold, 0
        if not (self.save_weights_only or self.filepath.endswith((".keras", ".h5"))):
            raise ValueError(f"The file of a whole model ends in .keras, unlike {self.filepath}.")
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
            print(f"Epoch {epoch + 1}: setting the learning rate to {rate}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)


class CSVLogger(Callback):
    """Writes the logs of each epoch as a row of a CSV file."""

    filename: Any
    separator: str = ","
    append: bool = False

    def on_train_begin(self, logs: Any = None) -> None:
        with open(self.filename, "a+" if self.append else "w+", newline="", encoding="utf-8") as file:
            file.seek(0)
            self._columns = next(csv.reader(file, delimiter=self.separator), None)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        with open(self.filename, "a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=self.separator)
            if self._columns is None:
                self._columns = ["epoch", *sorted(logs)]
                writer.writerow(self._columns)
            writer.writerow([epoch, *(np.asarray(logs.get(name, "NA")).tolist() for name in self._columns[1:])])


class TensorBoard(Callback):
    """Writes each epoch's logs, and every `histogram_freq` epochs the weights, as event files under `log_dir`.

    `update_freq` is "epoch", "batch" or a number of batches. No graph is written, whatever `write_graph` says.
    """

    log_dir: Any = "logs"
    histogram_freq: int = 0
    write_graph: bool = True
    _: KW_ONLY
    update_freq: Any = "epoch"

    def _setup(self) -> None:
        self._writers: dict[str, Any] = {}
        if self.update_freq != "epoch":
            self.on_train_batch_end = self._log_batch

    def _writing(self, part: str, step: int) -> Any:
        if part not in self._writers:
            self._writers[part] = tf.summary.create_file_writer(os.path.join(self.log_dir, part))
        return self._writers[part].as_default(step)

    def _log_batch(self, batch: int, logs: Any) -> None:
        step = int(self.model.optimizer.iterations)
        if self.update_freq == "batch" or step % self.update_freq == 0:
            with self._writing("train", step):
                for name, value in logs.items():
                    tf.summary.scalar(f"batch_{name}", np.mean(value))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for name, value in {"learning_rate": self.model.optimizer.learning_rate, **logs}.items():
            with self._writing("validation" if name.startswith("val_") else "train", epoch):
                tf.summary.scalar(f"epoch_{name.removeprefix('val_')}", np.mean(value))
        for weight in self.model.weights if self.histogram_freq and epoch % self.histogram_freq == 0 else ():
            with self._writing("train", epoch):
                tf.summary.histogram(f"{getattr(weight, 'path', weight.name)}/histogram", weight)

    def on_train_end(self, logs: Any = None) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
