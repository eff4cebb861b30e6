"""`fit` as an updater of the Trainer, and the single pass over the data that `evaluate` and `predict` make."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorgraph as tf
from tensorgraph.keras.callbacks.base import CallbackList, as_numbers
from tensorgraph.keras.models.feeding import Feed
from tensorgraph.keras.models.stretches import stretches
from tensorgraph.training import Trainer, Updater


class Fitting(Updater):
    """Feeds a model's `train_function`, and tells the callbacks."""

    def __init__(self, model: Any, feed: Feed, callbacks: CallbackList, validate: Any, initial_epoch: int) -> None:
        self.model, self.feed, self.callbacks, self.validate = model, feed, callbacks, validate
        self.iteration, self.epoch, self.is_new_epoch = 0, initial_epoch, False
        self.logs: Any = {}
        self._call: Any = None  # The next one. Reading ahead finds the end of data of unknown length.

    def run(self, epochs: int) -> None:
        self.model.stop_training = False
        self.callbacks.on_train_begin({})
        self.epoch = self.callbacks.params.pop("resumed_epoch", self.epoch)
        if self.epoch < epochs:
            self._trainer = Trainer(self, (epochs, "epoch"), out=None)
            self._trainer.extend(self._end_epoch, name="callbacks", trigger=(1, "epoch"))
            self._trainer.run()
        if self.model.optimizer is not None:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self.callbacks.on_train_end(self.logs)

    def update(self) -> None:
        if self._call is None and not self._begin_epoch():
            return self._trainer.stop()
        count, function, arguments = self._call
        self.callbacks.before_batch("train", self._step)
        self.logs = function(*arguments)
        self._step += count
        self.callbacks.after_batch("train", self._step - 1, self.logs)
        self._call = None if self.model.stop_training else next(self._calls, None)
        self.is_new_epoch = self._call is None
        self.iteration += count
        self.epoch += self.is_new_epoch

    def _begin_epoch(self) -> bool:
        self._step, self.is_new_epoch, feed = 0, False, self.feed
        self.model.reset_metrics()
        self.callbacks.params["steps"] = feed.length
        self.callbacks.on_epoch_begin(self.epoch, {})
        steps, eager = self.model._compiled_steps, self.model.run_eagerly or tf.config.functions_run_eagerly()
        unwatched = not (eager or feed.steps or self.callbacks.watch_batches("train"))
        if strategy := self.model._replicated_by:  # A callback may be the chief's alone.
            unwatched = all(strategy._share(unwatched, "begin an epoch"))
        many = stretches(steps, feed.arrays) if unwatched and feed.arrays else None
        self._calls = many or ((1, steps.train, (batch,)) for batch in feed.epoch())
        self._call = next(self._calls, None)
        return self._call is not None

    def _end_epoch(self, trainer: Trainer) -> None:
        self.logs = as_numbers(self.logs)
        self.logs |= {f"val_{name}": value for name, value in self.validate(self.epoch).items()}
        self.callbacks.on_epoch_end(self.epoch - 1, self.logs)
        if self.model.stop_training:
            trainer.stop()


def one_pass(mode: str, function: Callable[[Any], Any], feed: Feed, callbacks: CallbackList) -> Iterator[Any]:
    """The result of each batch."""
    getattr(callbacks, f"on_{mode}_begin")({})
    logs: Any = {}
    for step, batch in enumerate(feed.epoch(restart=True)):
        callbacks.before_batch(mode, step)
        result = function(batch)
        logs = result if mode == "test" else {}
        callbacks.after_batch(mode, step, result if mode == "test" else {"outputs": result})
        yield result
    getattr(callbacks, f"on_{mode}_end")(as_numbers(logs))
