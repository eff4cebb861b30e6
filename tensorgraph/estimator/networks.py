"""The estimators that the Trainer trains: linear models and feed-forward networks."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorgraph as tf
from tensorgraph.estimator.config import ModeKeys, RunConfig
from tensorgraph.estimator.estimator import Batch, Estimator
from tensorgraph.estimator.heads import MEAN, Head, call
from tensorgraph.estimator.standard_heads import RegressionHead, classification_head
from tensorgraph.feature_column.columns import Categorical, combine
from tensorgraph.feature_column.dense import DenseFeatures
from tensorgraph.feature_column.makers import COMBINERS
from tensorgraph.keras import layers, optimizers
from tensorgraph.keras.configs import one_of
from tensorgraph.training import StandardUpdater, Trainer, report, triggers

_OPTIMIZERS = "Adagrad", "Adam", "Ftrl", "RMSprop", "SGD"


class NanLossDuringTrainingError(RuntimeError):
    """The loss has become NaN or infinite. The model_dir keeps the last checkpoint before that."""


class Network(Estimator):
    _rates: dict[str, float]  # Where an optimizer that is given by name does not have its own default.

    def _set_optimizer(self, optimizer: Any, warm_start_from: Any) -> None:
        self._given_optimizer, self._warm_start_from = optimizer, warm_start_from

    def _new_optimizer(self) -> Any:
        if isinstance(given := self._given_optimizer, str):
            spelt = next((name for name in _OPTIMIZERS if name.lower() == given.lower()), given)
            kind = one_of("optimizer", spelt, *_OPTIMIZERS)
            return getattr(optimizers, kind)(*[self._rates[kind]] if kind in self._rates else [])
        if not isinstance(given := given() if callable(given) else given, optimizers.Optimizer):
            raise ValueError(f"optimizer must be a name, an Optimizer or a function that makes one, not {given!r}.")
        return type(given).from_config(given.get_config())  # The user's own may serve other models too.

    def _start(self) -> None:
        super()._start()
        self._optimizer = self._new_optimizer()
        self._optimizer.build([variable for variable in self._variables.values() if variable.trainable])
        # Under its kind, so that another kind starts afresh instead of taking over these slots.
        self._checkpoint.optimizers = {type(self._optimizer).__name__: self._optimizer}

    def _read(self, path: str) -> None:
        rate = self._optimizer._learning_rate
        wanted = None if callable(rate) else rate.numpy()
        super()._read(path)
        if wanted is not None:  # The rate that this run was given counts, not that of the last.
            rate.assign(wanted)

    def _fit(self, batches: Iterator[Batch], hooks: list[Any]) -> None:
        config, first = self.config, int(self._step)
        if not first and self._warm_start_from is not None:
            path = os.fsdecode(self._warm_start_from)
            source = tf.train.latest_checkpoint(path) if os.path.isdir(path) else None
            status = tf.train.Checkpoint(model=self._variables).read(source or path)
            status.expect_partial().assert_existing_objects_matched()
        if isinstance(optimizer := self._optimizer, optimizers.Ftrl):
            optimizer._by_rows = True
            if (first or self._warm_start_from is not None) and not int(optimizer.iterations):
                for variable in filter(lambda variable: variable.trainable, self._variables.values()):
                    optimizer._adopt(variable)  # Its first step would otherwise wipe out what was learnt.

        def loss(features: Any, labels: Any) -> Any:
            given = {"features": features, "labels": self._head._own_labels(labels), "mode": ModeKeys.TRAIN}
            value = call(self._head.loss, logits=self._logits(features, True), **given)
            self._step.assign_add(1)
            report({"loss": value})
            return value

        def watch(trainer: Trainer) -> None:
            value, step = float(trainer.observation["main/loss"]), trainer.updater.iteration
            if not math.isfinite(value):
                raise NanLossDuringTrainingError(f"The loss is {value}. Scale the inputs, or lower the learning rate.")
            if config.save_summary_steps and step % config.save_summary_steps == 0:
                with writer.as_default():
                    tf.summary.scalar("loss", value, step)
            if config.log_step_count_steps and step % config.log_step_count_steps == 0:
                tf.get_logger().info("loss = %g, step = %d", value, step)

        updater = StandardUpdater(batches, self._optimizer, loss)
        updater.iteration = first
        trainer = Trainer(updater, (1, "epoch"), self.model_dir, [watch, *hooks])
        if steps := config.save_checkpoints_steps:
            trainer.extend(lambda _: self._save(), trigger=(steps, "iteration"))
        elif seconds := config.save_checkpoints_secs:
            trainer.extend(lambda _: self._save(), trigger=triggers.TimeTrigger(seconds))
        writer = tf.summary.create_file_writer(self.model_dir)
        with contextlib.closing(writer):
            trainer.run()
        self._save()

    def _save(self) -> None:
        if not all(tf.reduce_all(tf.math.is_finite(variable)) for variable in self._variables.values()):
            raise NanLossDuringTrainingError(
                "A weight is no longer finite. Scale the inputs, or lower the learning rate."
            )
        super()._save()


class DNNEstimator(Network):
    """A feed-forward network with a layer for each of `hidden_units`, under any head."""

    _rates = {"Adagrad": 0.05}  # noqa: RUF012

    def __init__(
        self,
        head: Head,
        hidden_units: Sequence[int],
        feature_columns: Any,
        model_dir: Any = None,
        optimizer: Any = "Adagrad",
        activation_fn: Any = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Any = None,
        batch_norm: bool = False,
    ) -> None:
        if not isinstance(hidden_units, Iterable):
            raise TypeError(f"hidden_units must be a list of the layers' sizes, not {hidden_units!r}.")
        self._units, self._activation = list(hidden_units), activation_fn
        self._dropout, self._batch_norm = dropout, batch_norm
        self._set_optimizer(optimizer, warm_start_from)
        self._set_up(head, feature_columns, model_dir, config)

    def _build(self) -> dict[str, Any]:
        self._inputs = DenseFeatures(self._columns)
        self._layers: dict[str, Any] = {}
        for k, units in enumerate(self._units):
            self._layers[f"hiddenlayer_{k}"] = layers.Dense(units, self._activation)
            if self._dropout:
                self._layers[f"dropout_{k}"] = layers.Dropout(self._dropout)
            if self._batch_norm:
                self._layers[f"hiddenlayer_{k}/batchnorm_{k}"] = layers.BatchNormalization()
        self._layers["logits"] = layers.Dense(self._head.logits_dimension)
        self._through(tf.zeros([1, sum(column.size for column in self._columns)]), False)
        stem = "dnn/input_from_feature_columns/input_layer"
        found = {f"{stem}/{name}/embedding_weights": table for name, table in self._inputs.embeddings.items()}
        for name, layer in self._layers.items():
            own = ("kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance")
            found |= {f"dnn/{name}/{key}": getattr(layer, key) for key in own if hasattr(layer, key)}
        return found

    def _through(self, x: Any, training: bool) -> Any:
        for layer in self._layers.values():
            x = layer(x, training=training)
        return x

    def _logits(self, features: Any, training: bool = False) -> Any:
        return self._through(self._inputs(features), training)


class LinearEstimator(Network):
    """A weight for each number and each category, under any head. `sparse_combiner` joins an example's categories."""

    _rates = dict.fromkeys(_OPTIMIZERS, 0.2)

    def __init__(
        self,
        head: Head,
        feature_columns: Any,
        model_dir: Any = None,
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
        sparse_combiner: str = "sum",
        warm_start_from: Any = None,
    ) -> None:
        self._combiner = one_of("sparse_combiner", sparse_combiner, *COMBINERS)
        self._set_optimizer(optimizer or "Ftrl", warm_start_from)
        self._set_up(head, feature_columns, model_dir, config)

    def _build(self) -> dict[str, Any]:
        units = self._head.logits_dimension
        self._dense = [column for column in self._columns if not isinstance(column, Categorical)]
        self._inputs = DenseFeatures(self._dense) if self._dense else None
        self._weights = {column.name: tf.Variable(tf.zeros([column.size, units])) for column in self._columns}
        self._bias = tf.Variable(tf.zeros([units]))
        found = {f"{name}/weights": weights for name, weights in self._weights.items()} | {"bias_weights": self._bias}
        if self._inputs:
            found |= {f"{name}/embedding_weights": table for name, table in self._inputs.embeddings.items()}
        return {f"linear/linear_model/{name}": variable for name, variable in found.items()}

    def _logits(self, features: Any, training: bool = False) -> Any:
        categorical = [column for column in self._columns if isinstance(column, Categorical)]
        terms = [combine(self._weights[column.name], column, features, self._combiner) for column in categorical]
        if self._inputs:
            terms.append(self._inputs(features) @ tf.concat([self._weights[column.name] for column in self._dense], 0))
        return tf.add_n(terms) + self._bias


class DNNClassifier(DNNEstimator):
    """A DNNEstimator with a binary or a multi-class head."""

    def __init__(
        self,
        hidden_units: Sequence[int],
        feature_columns: Any,
        model_dir: Any = None,
        n_classes: int = 2,
        weight_column: Any = None,
        label_vocabulary: Any = None,
        optimizer: Any = "Adagrad",
        activation_fn: Any = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Any = None,
        loss_reduction: Any = MEAN,
        batch_norm: bool = False,
    ) -> None:
        head = classification_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        rest = optimizer, activation_fn, dropout, config, warm_start_from, batch_norm
        super().__init__(head, hidden_units, feature_columns, model_dir, *rest)


class DNNRegressor(DNNEstimator):
    """A DNNEstimator with a regression head."""

    def __init__(
        self,
        hidden_units: Sequence[int],
        feature_columns: Any,
        model_dir: Any = None,
        label_dimension: int = 1,
        weight_column: Any = None,
        optimizer: Any = "Adagrad",
        activation_fn: Any = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Any = None,
        loss_reduction: Any = MEAN,
        batch_norm: bool = False,
    ) -> None:
        head = RegressionHead(label_dimension, weight_column, loss_reduction)
        rest = optimizer, activation_fn, dropout, config, warm_start_from, batch_norm
        super().__init__(head, hidden_units, feature_columns, model_dir, *rest)


class LinearClassifier(LinearEstimator):
    """A LinearEstimator with a binary or a multi-class head: logistic regression."""

    def __init__(
        self,
        feature_columns: Any,
        model_dir: Any = None,
        n_classes: int = 2,
        weight_column: Any = None,
        label_vocabulary: Any = None,
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
        warm_start_from: Any = None,
        loss_reduction: Any = MEAN,
        sparse_combiner: str = "sum",
    ) -> None:
        head = classification_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(head, feature_columns, model_dir, optimizer, config, sparse_combiner, warm_start_from)


class LinearRegressor(LinearEstimator):
    """A LinearEstimator with a regression head."""

    def __init__(
        self,
        feature_columns: Any,
        model_dir: Any = None,
        label_dimension: int = 1,
        weight_column: Any = None,
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
        warm_start_from: Any = None,
        loss_reduction: Any = MEAN,
        sparse_combiner: str = "sum",
    ) -> None:
        head = RegressionHead(label_dimension, weight_column, loss_reduction)
        super().__init__(head, feature_columns, model_dir, optimizer, config, sparse_combiner, warm_start_from)
