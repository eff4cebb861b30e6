"""The heads for regression and for classes."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.estimator import scores
from tensorgraph.estimator.heads import MEAN, BuiltIn, Head, Words, call
from tensorgraph.estimator.scores import Examples, Formula, Score, mean
from tensorgraph.feature_column.checks import as_categories, as_matrix, as_numbers, feature, require
from tensorgraph.feature_column.columns import NumericColumn, vocabulary_table
from tensorgraph.feature_column.makers import at_least, vocabulary
from tensorgraph.keras.configs import converted, one_of


class Standard(BuiltIn):
    """A head whose loss is a weighted sum over examples, and whose metrics are formulas over them."""

    def __init__(self, size: int, weight_column: Any, loss_reduction: Any, loss_fn: Any, name: Any) -> None:
        if loss_fn is not None and not {"labels", "logits"} <= inspect.signature(loss_fn).parameters.keys():
            raise ValueError("loss_fn must take the arguments `labels` and `logits`, and may take `features`.")
        self.logits_dimension, self.name, self._loss_fn = size, name, loss_fn
        self.loss_reduction = one_of("loss_reduction", loss_reduction, MEAN, tf.losses.Reduction.SUM)
        self._weight_column = weight_column

    def _checked(self, labels: Any, what: str) -> Any:
        """A matrix of numbers."""
        raise NotImplementedError

    def _losses(self, labels: Any, logits: Any) -> Any:
        raise NotImplementedError

    def _outputs(self, logits: Any) -> list[Any]:
        """The `outputs` and the `ranks` that its formulas get."""
        raise NotImplementedError

    def _formulas(self) -> dict[str, Formula]:
        return {"average_loss": lambda e: mean(e.losses, e.weights)}

    def _labels(self, labels: Any) -> Any:
        what = "label" if self.name is None else f"label {self.name!r}"
        if isinstance(labels, Mapping):
            if self.name in labels:
                labels = {self.name: labels[self.name]}
            if len(labels) != 1 and not isinstance(labels, OrderedDict):
                raise ValueError(f"The head has no name among the labels {list(labels)}. Is a multi_head meant?")
            what, labels = f"label {', '.join(map(repr, labels))}", Head._own_labels(self, OrderedDict(labels))
        return self._checked(tf.convert_to_tensor(labels), what)

    def _weights(self, features: Any, logits: Any, widths: Sequence[int] = (1,)) -> Any:
        if (column := self._weight_column) is None:
            return tf.ones_like(logits[:, :1], tf.float32)
        what = f"weight column {getattr(column, 'key', column)!r}"
        x = column._values(features) if isinstance(column, NumericColumn) else feature(features, column)
        x = as_numbers(as_matrix(x, what, None if x.shape[1:].num_elements() in widths else 1), what)
        require((x >= 0) & (x < np.inf), f"The {what} must be finite and not negative, but has", x)
        return x

    def _parts(self, labels: Any, logits: Any, features: Any) -> list[Any]:
        """The labels, their losses and their weights."""
        labels, logits = self._labels(labels), as_matrix(tf.convert_to_tensor(logits), "logits", self.logits_dimension)
        require(tf.shape(labels)[0] == tf.shape(logits)[0], "The labels and the features differ in their rows.")
        if self._loss_fn is None:
            losses = self._losses(labels, logits)
        else:
            losses = as_matrix(call(self._loss_fn, labels=labels, logits=logits, features=features), "loss_fn's result")
        return [labels, losses, self._weights(features, logits, (1, losses.shape[1]))]

    def loss(
        self, labels: Any, logits: Any, features: Any = None, mode: Any = None, regularization_losses: Any = None
    ) -> Any:
        _, losses, weights = self._parts(labels, logits, features)
        reduce = tf.reduce_mean if self.loss_reduction == MEAN else tf.reduce_sum
        return sum(regularization_losses or (), reduce(losses * weights))

    def _key(self, key: str) -> str:
        return key if self.name is None else f"{key}/{self.name}"

    def metrics(self, regularization_losses: Any = None) -> dict[str, Any]:
        batches: list[Any] = []
        return {self._key(key): Score(formula, batches) for key, formula in self._formulas().items()}

    def update_metrics(
        self,
        eval_metrics: dict[str, Any],
        features: Any,
        logits: Any,
        labels: Any,
        mode: Any = None,
        regularization_losses: Any = None,
    ) -> dict[str, Any]:
        labels, losses, weights = self._parts(labels, logits, features)
        outputs, ranks = self._outputs(tf.convert_to_tensor(logits))
        eval_metrics[self._key("average_loss")].update_state(Examples(labels, outputs, ranks, losses, weights))
        return eval_metrics


_MEANS: dict[str, Formula] = {
    "label/mean": lambda e: mean(e.labels, e.weights),
    "prediction/mean": lambda e: mean(e.outputs, e.weights),
}


class RegressionHead(Standard):
    """Predicts numbers, by their squared error. With `inverse_link_fn`, the prediction is that of the logits."""

    _kinds = ("regression",)

    def __init__(
        self,
        label_dimension: int = 1,
        weight_column: Any = None,
        loss_reduction: Any = MEAN,
        loss_fn: Any = None,
        inverse_link_fn: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(at_least(1, label_dimension, "label_dimension"), weight_column, loss_reduction, loss_fn, name)
        self._link = inverse_link_fn

    def _checked(self, labels: Any, what: str) -> Any:
        labels = as_numbers(as_matrix(labels, what, self.logits_dimension), what)
        require(tf.math.is_finite(labels), f"The {what} must be finite, but has", labels)
        return labels

    def _losses(self, labels: Any, logits: Any) -> Any:
        return tf.square(logits - labels)

    def _predictions(self, logits: Any) -> dict[str, Any]:
        return (
            {"predictions": converted(self._link)(logits), "logits": logits} if self._link else {"predictions": logits}
        )

    def _outputs(self, logits: Any) -> list[Any]:
        return [self._predictions(logits)["predictions"], logits[:, :0]]

    def _formulas(self) -> dict[str, Formula]:
        return super()._formulas() | _MEANS

    def _served(self, kind: str, predictions: Any) -> dict[str, Any]:
        return {"outputs": predictions["predictions"]}


class Classes(Standard):
    """What the heads that know classes share."""

    _kinds: tuple[str, ...] = ("classification",)

    def _set_classes(self, n_classes: int, label_vocabulary: Any, thresholds: Any = None) -> None:
        self._n_classes = at_least(2, n_classes, "n_classes")
        words = range(n_classes) if label_vocabulary is None else vocabulary(label_vocabulary, "label_vocabulary")
        if len(words) != n_classes:
            raise ValueError(f"label_vocabulary has {len(words)} entries for {n_classes} classes.")
        self._table = None if label_vocabulary is None else vocabulary_table(tuple(words))
        self._names = [word.decode() if isinstance(word, bytes) else str(word) for word in words]
        self._thresholds = () if thresholds is None else tuple(thresholds)
        if not all(0 < threshold < 1 for threshold in self._thresholds):
            raise ValueError(f"The thresholds must be between 0 and 1, but are {thresholds}.")

    def _ids(self, labels: Any, what: str, padded: bool = False) -> Any:
        if self._table is None:
            if labels.dtype == tf.string:
                raise ValueError(f"The {what} holds text, so it needs a label_vocabulary.")
            ids = tf.cast(labels, tf.float64)
            fits = (ids >= 0) & (ids < self._n_classes) & (ids == tf.floor(ids))
            require(fits, f"The {what} must be an integer in [0, {self._n_classes}), but one is", labels)
            return tf.cast(labels, tf.int64)
        words, present = as_categories(labels, what, self._table.key_dtype)
        ids = self._table.lookup(words)
        if labels.dtype.is_floating:  # A gap has become -1, which may be a class.
            ids = tf.where(tf.math.is_nan(labels), -tf.ones_like(ids), ids)
        problem = f"The {what} has a gap, or a value that label_vocabulary lacks:"
        require((ids >= 0) | (~present & padded), problem, labels)
        return ids

    def _fractions(self, labels: Any, what: str) -> Any:
        numbers = as_numbers(as_matrix(labels, what, self.logits_dimension), what)
        require((numbers >= 0) & (numbers <= 1), f"The {what} must be in [0, 1], but one is", numbers)
        return numbers

    def _choice(self, scores: Any) -> dict[str, Any]:
        ids, every = tf.argmax(scores, -1)[:, None], self._every(scores)
        chosen = {"probabilities": tf.nn.softmax(scores), "class_ids": ids, "classes": Words(self._names, ids)}
        return chosen | {"all_class_ids": every.ids, "all_classes": every}

    def _every(self, logits: Any) -> Words:
        return Words(self._names, tf.broadcast_to(tf.range(self._n_classes), [tf.shape(logits)[0], self._n_classes]))

    def _served(self, kind: str, predictions: Any) -> dict[str, Any]:
        if kind == "regression":
            return {"outputs": predictions["logistic"]}
        return {"classes": self._every(predictions["logits"]).spelt(), "scores": predictions["probabilities"]}


class MultiClassHead(Classes):
    """Picks one of `n_classes`, by softmax cross-entropy. Labels are their numbers, or in `label_vocabulary`."""

    def __init__(
        self,
        n_classes: int,
        weight_column: Any = None,
        label_vocabulary: Any = None,
        loss_reduction: Any = MEAN,
        loss_fn: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(n_classes, weight_column, loss_reduction, loss_fn, name)
        self._set_classes(n_classes, label_vocabulary)

    def _checked(self, labels: Any, what: str) -> Any:
        return self._ids(as_matrix(labels, what, 1), what)

    def _losses(self, labels: Any, logits: Any) -> Any:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels[:, 0], logits)[:, None]

    def _predictions(self, logits: Any) -> dict[str, Any]:
        return {"logits": logits} | self._choice(logits)

    def _outputs(self, logits: Any) -> list[Any]:
        return [tf.argmax(logits, -1)[:, None], logits[:, :0]]

    def _formulas(self) -> dict[str, Formula]:
        return super()._formulas() | {
            "accuracy": lambda e: mean(e.labels == e.outputs, e.weights),
            "precision": lambda e: scores.mean_over_classes(e, e.outputs),
            "recall": lambda e: scores.mean_over_classes(e, e.labels),
        }


class Sigmoids(Classes):
    """Each logit answers yes or no."""

    def _losses(self, labels: Any, logits: Any) -> Any:
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits), -1, keepdims=True)

    def _outputs(self, logits: Any) -> list[Any]:
        return [tf.sigmoid(logits), logits]

    def _formulas(self) -> dict[str, Formula]:
        formulas = super()._formulas() | scores.at_threshold(0.5)
        for threshold in self._thresholds:
            formulas |= scores.at_threshold(threshold, f"/positive_threshold_{threshold:g}")
        return formulas | {"auc": scores.auc, "auc_precision_recall": scores.average_precision}


class BinaryClassHead(Sigmoids):
    """Answers yes or no, by sigmoid cross-entropy. Labels are in [0, 1], or in a `label_vocabulary` of two."""

    _kinds = ("classification", "regression")

    def __init__(
        self,
        weight_column: Any = None,
        thresholds: Any = None,
        label_vocabulary: Any = None,
        loss_reduction: Any = MEAN,
        loss_fn: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(1, weight_column, loss_reduction, loss_fn, name)
        self._set_classes(2, label_vocabulary, thresholds)

    def _checked(self, labels: Any, what: str) -> Any:
        if self._table is None and labels.dtype != tf.string:
            return self._fractions(labels, what)
        return tf.cast(self._ids(as_matrix(labels, what, 1), what), tf.float32)

    def _predictions(self, logits: Any) -> dict[str, Any]:
        both = tf.concat([tf.zeros_like(logits), logits], -1)
        return {"logits": logits, "logistic": tf.sigmoid(logits)} | self._choice(both)

    def _formulas(self) -> dict[str, Formula]:
        baseline = {"accuracy_baseline": lambda e: 0.5 + abs(mean(e.labels, e.weights) - 0.5)}
        return super()._formulas() | _MEANS | baseline


class MultiLabelHead(Sigmoids):
    """Picks any number of `n_classes`. Labels are a 0 or 1 for each, or padded rows of `label_vocabulary`'s words."""

    def __init__(
        self,
        n_classes: int,
        weight_column: Any = None,
        thresholds: Any = None,
        label_vocabulary: Any = None,
        loss_reduction: Any = MEAN,
        loss_fn: Any = None,
        classes_for_class_based_metrics: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(n_classes, weight_column, loss_reduction, loss_fn, name)
        self._set_classes(n_classes, label_vocabulary, thresholds)
        ids: dict[Any, int] = {key: k for k, word in enumerate(self._names) for key in (k, word)}
        self._watched = [ids[one_of("A class", key, *ids)] for key in classes_for_class_based_metrics or ()]

    def _checked(self, labels: Any, what: str) -> Any:
        if labels.dtype != tf.string:
            return self._fractions(labels, what)
        return tf.reduce_max(tf.one_hot(self._ids(as_matrix(labels, what), what, True), self._n_classes), 1)

    def _predictions(self, logits: Any) -> dict[str, Any]:
        return {"logits": logits, "probabilities": tf.sigmoid(logits), "classes": self._every(logits)}

    def _formulas(self) -> dict[str, Formula]:
        formulas = super()._formulas()
        each = {key: formulas[key] for key in ("auc", "auc_precision_recall")}
        for k in self._watched:
            for key, formula in (each | {"probability_mean": _MEANS["prediction/mean"]}).items():
                title = f"class{k}" if self._table is None else self._names[k]
                formulas[f"{key}/{title}"] = functools.partial(lambda f, k, e: f(e.of_class(k)), formula, k)
        return formulas


def regression_head(
    weight_column: Any = None,
    label_dimension: int = 1,
    loss_reduction: Any = MEAN,
    loss_fn: Any = None,
    inverse_link_fn: Any = None,
    name: str | None = None,
) -> RegressionHead:
    """A RegressionHead, from arguments in the order of `tf.contrib.estimator`."""
    return RegressionHead(label_dimension, weight_column, loss_reduction, loss_fn, inverse_link_fn, name)


def classification_head(n_classes: int, weight_column: Any, label_vocabulary: Any, loss_reduction: Any = MEAN) -> Any:
    if n_classes == 2:
        return BinaryClassHead(weight_column, None, label_vocabulary, loss_reduction)
    return MultiClassHead(n_classes, weight_column, label_vocabulary, loss_reduction)
