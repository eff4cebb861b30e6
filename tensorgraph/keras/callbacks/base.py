"""Callback, the list that tells them of a run, and those that every run has."""

import functools
from typing import Any

import tensorgraph as tf
from tensorgraph.keras.configs import Configurable, one_of
from tensorgraph.keras.utils import Progbar

_MODES = ("train", "test", "predict")
_HOOKS = [
    f"on_{what}_{when}"
    for what in (*_MODES, "epoch", "batch", *(f"{m}_batch" for m in _MODES))
    for when in ("begin", "end")
]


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
        for kind, wanted in ((History, add_history), (ProgbarLogger, add_progbar and tf.distribute.is_chief())):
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
