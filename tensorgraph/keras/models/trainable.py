"""The half of Model that trains, evaluates and predicts."""

import collections
import functools
import inspect
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras import optimizers
from tensorgraph.keras.callbacks.base import CallbackList, as_numbers
from tensorgraph.keras.configs import converted
from tensorgraph.keras.layers.layer import Layer, each
from tensorgraph.keras.models.feeding import Feed, as_arrays, is_stream, split_off, with_class_weights
from tensorgraph.keras.models.fitting import Fitting, one_pass
from tensorgraph.keras.models.objectives import Objectives
from tensorgraph.keras.models.stretches import run_stretch
from tensorgraph.keras.utils import pack_x_y_sample_weight, unpack_x_y_sample_weight
from tensorgraph.keras.weights import distinct
from tensorgraph.training import replicas


class Steps:
    """A model's compiled steps, out of sight of SavedModels. Each takes one batch."""

    def __init__(self, model: Any, eagerly: bool) -> None:
        def compiled(step: Any) -> Any:
            return functools.partial(_eagerly, step) if eagerly else tf.function(step, reduce_retracing=True)

        steps = [model.train_step, model.test_step, model.predict_step]
        if strategy := model._replicated_by:
            steps = [functools.partial(way, strategy, step) for way, step in zip((_logged, _logged, _gathered), steps)]
        self.train, self.test, self.predict = map(compiled, steps)
        self.train_many = tf.function(functools.partial(run_stretch, self.train), reduce_retracing=True)
        self.pace = 1  # How many steps to give that one next.
        self.serve: Any = None


def _eagerly(step: Any, batch: Any) -> Any:
    return step(each(lambda x: x if x is None else tf.convert_to_tensor(x), batch, expand_composites=True))


def _logged(strategy: Any, step: Any, batch: Any) -> Any:
    def logged(part: Any) -> Any:
        return replicas.averaged(_python(step)(part))

    return strategy.experimental_local_results(replicas.on_replicas(strategy, logged, batch, "fit"))[0]


def _gathered(strategy: Any, step: Any, batch: Any) -> Any:
    return strategy.gather(replicas.on_replicas(strategy, _python(step), batch, "fit"), 0)


def _python(step: Any) -> Any:
    """Replicas cannot meet inside a trace of their own."""
    return converted(getattr(step, "python_function", step))


class Trainable(Layer):
    optimizer = loss = history = _objectives = None  # type: Any
    compiled = stop_training = _run_eagerly = False
    output_names = _replicated_by = None  # type: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls, *args, **kwargs)
        self._note_strategy()
        return self

    def _note_strategy(self) -> None:
        if self._replicated_by is None and tf.distribute.has_strategy():
            self._replicated_by = tf.distribute.get_strategy()

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Chooses how to train. With several outputs, losses and metrics go in lists, or in dicts by output name.

        Compile again after changing `trainable`. The last three arguments are only hints.
        """
        self._note_strategy()
        with (self._replicated_by or tf.distribute.get_strategy()).scope():
            self._objectives = Objectives(loss, loss_weights, metrics, weighted_metrics, self.output_names)
            self.optimizer, self.loss, self.compiled = optimizers.get(optimizer), loss, True
        self.run_eagerly = run_eagerly

    @property
    def run_eagerly(self) -> bool:
        """Whether steps run as plain Python, which helps to debug them."""
        return self._run_eagerly

    @run_eagerly.setter
    def run_eagerly(self, value: bool) -> None:
        self._run_eagerly = value
        self.make_train_function(force=True)

    _compiled_steps = functools.cached_property(lambda self: Steps(self, self.run_eagerly))
    train_function = property(lambda self: self._compiled_steps.train, doc="`train_step`, compiled.")
    test_function = property(lambda self: self._compiled_steps.test, doc="`test_step`, compiled.")
    predict_function = property(lambda self: self._compiled_steps.predict, doc="`predict_step`, compiled.")

    def make_train_function(self, force: bool = False) -> None:
        """With `force`, the steps are traced again: in `fit`, from the next epoch on."""
        if force:
            vars(self).pop("_compiled_steps", None)

    make_test_function = make_predict_function = make_train_function

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_compiled_steps"}

    def _compiled(self) -> Objectives:
        if self._objectives is None:
            raise ValueError(f"Call compile on the model {self.name} before training or evaluating it.")
        return self._objectives

    # What a subclass may override.

    @property
    def metrics(self) -> list[Any]:
        """Those that are logged, and reset for each epoch: the mean loss, those compiled, and those in attributes."""
        return distinct([*(self._objectives.metrics if self._objectives else ()), *super().metrics])

    @property
    def metrics_names(self) -> list[str]:
        """The names of the values that `evaluate` returns."""
        return list(self.get_metrics_result())

    def reset_metrics(self) -> None:
        for metric in self.metrics:
            metric.reset_state()

    def get_metrics_result(self) -> dict[str, Any]:
        """The values of the metrics, by name."""
        results: dict[str, Any] = {}
        for metric in self.metrics:
            result = converted(metric.result)()
            results |= result if isinstance(result, dict) else {metric.name: result}
        return results

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """The sum of the compiled losses and of the layers' `losses`."""
        terms, added = self._compiled().terms(y, y_pred, sample_weight), map(tf.reduce_sum, self.losses)
        terms += map(replicas.weighted, added) if replicas.is_shared() else added
        if not terms:
            raise ValueError("There is no loss to compute. Pass one to compile, or call add_loss in a layer.")
        return functools.reduce(lambda total, term: total + tf.cast(term, total.dtype), terms)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        """Updates the compiled metrics, and returns the values of all."""
        if (compiled := self._compiled().compiled) is not None:
            compiled.update_state(y, y_pred, sample_weight)
        return self.get_metrics_result()

    def _loss_and_outputs(self, data: Any, training: bool) -> tuple[Any, Any]:
        """The loss of a batch, and the arguments for `compute_metrics`."""
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        with replicas.unshared():  # For what layers pass to add_loss.
            y_pred = self(x, training=training)
        mode = {"training": training} if "training" in inspect.signature(self.compute_loss).parameters else {}
        loss = converted(self.compute_loss)(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, **mode)
        self._compiled().total.add_batch(loss, x)
        return loss, (x, y, y_pred, sample_weight)

    def train_step(self, data: Any) -> Any:
        """One update on one batch. Returns the values to log."""
        with tf.GradientTape() as tape:
            loss, seen = self._loss_and_outputs(data, True)
        if weights := self.trainable_weights:
            self.optimizer.minimize(loss, weights, tape)
        return converted(self.compute_metrics)(*seen)

    def test_step(self, data: Any) -> Any:
        """Updates the metrics with one batch. Returns the values to log."""
        return converted(self.compute_metrics)(*self._loss_and_outputs(data, False)[1])

    def predict_step(self, data: Any) -> Any:
        """The outputs for one batch."""
        return self(unpack_x_y_sample_weight(data)[0], training=False)

    # The loops.

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        """Trains until `epochs` epochs have been done, and returns the History.

        `x` is arrays, which are cut into batches, or a dataset, a generator or a PyDataset that gives batches
        (x, y) or (x, y, sample_weight). `verbose` is 0 for silence, 1 for a progress bar, and 2 for a line an epoch.
        """
        self._compiled()
        data = x, y, sample_weight
        if validation_split and validation_data is None:
            data, validation_data = split_off(validation_split, *data)
        feed = Feed(self._replicated_by, data, batch_size, steps_per_epoch, bool(shuffle), class_weight)
        told = CallbackList(callbacks, True, verbose != 0, self, verbose=verbose, epochs=epochs, steps=feed.length)
        if validation_data is not None:
            held_out = (validation_data,) if is_stream(validation_data) else unpack_x_y_sample_weight(validation_data)
            tests = Feed(self._replicated_by, held_out, validation_batch_size or batch_size, validation_steps)

        def validate(epoch: int) -> dict[str, Any]:
            due = epoch in validation_freq if hasattr(validation_freq, "__len__") else epoch % validation_freq == 0
            return self._test_pass(tests, told) if validation_data is not None and due else {}

        Fitting(self, feed, told, validate, initial_epoch).run(epochs)
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss, or a list of the loss and the metrics, over data such as `fit` takes."""
        self._compiled()
        feed = Feed(self._replicated_by, (x, y, sample_weight), batch_size, steps)
        told = CallbackList(callbacks, False, verbose != 0, self, verbose=verbose, epochs=1, steps=feed.length)
        return _returned(self._test_pass(feed, told), return_dict)

    def _test_pass(self, feed: Feed, callbacks: CallbackList) -> dict[str, Any]:
        self.reset_metrics()
        last = collections.deque(one_pass("test", self.test_function, feed, callbacks), maxlen=1)
        return as_numbers(last[0] if last else {})

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto", steps: Any = None, callbacks: Any = None
    ) -> Any:
        """The outputs for all of the data, as NumPy arrays."""
        feed = Feed(self._replicated_by, (x,), batch_size, steps)
        told = CallbackList(callbacks, False, verbose != 0, self, verbose=verbose, epochs=1, steps=feed.length)
        batches = list(one_pass("predict", self.predict_function, feed, told))
        return each(lambda *parts: np.concatenate([np.atleast_1d(part) for part in parts]), *batches)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """One update. Returns what `evaluate` does, for this batch."""
        self.reset_metrics()
        batch = as_arrays(pack_x_y_sample_weight(x, y, sample_weight))
        logs = self.train_function(with_class_weights(batch, class_weight) if class_weight else batch)
        return _returned(as_numbers(logs), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`train_on_batch` without the update."""
        self.reset_metrics()
        logs = self.test_function(as_arrays(pack_x_y_sample_weight(x, y, sample_weight)))
        return _returned(as_numbers(logs), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        """The outputs for one batch, as NumPy arrays."""
        return each(np.asarray, self.predict_function(as_arrays((x,))))


def _returned(logs: dict[str, Any], return_dict: bool) -> Any:
    values = list(logs.values())
    return logs if return_dict else values[0] if len(values) == 1 else values
