"""Heads: all that a model does after its logits."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import tensorgraph as tf
from tensorgraph.estimator import scores
from tensorgraph.estimator.scores import Examples, Formula, Score, mean
from tensorgraph.feature_column.checks import as_categories, as_matrix, as_numbers, feature, require
from tensorgraph.feature_column.columns import NumericColumn, vocabulary_table
from tensorgraph.feature_column.makers import at_least, vocabulary
from tensorgraph.keras.configs import converted, one_of

MEAN = tf.losses.Reduction.SUM_OVER_BATCH_SIZE


class Head:
    """The base of heads. A subclass has a `logits_dimension` and a `loss`, and may override the rest."""

    name: Any = None
    logits_dimension: Any
    loss_reduction: Any = MEAN
    _kinds: tuple[str, ...] = ()  # Its signatures for the classify and regress APIs, whose outputs `_served` gives.

    def loss(
        self, labels: Any, logits: Any, features: Any = None, mode: Any = None, regularization_losses: Any = None
    ) -> Any:
        """The scalar that training lowers."""
        raise NotImplementedError(f"The head {type(self).__name__} must define loss(self, labels, logits, features).")

    def predictions(self, logits: Any, keys: Any = None) -> dict[Any, Any]:
        """Tensors by name, with a row for each example."""
        return {"logits": logits}

    def metrics(self, regularization_losses: Any = None) -> dict[str, Any]:
        """New metrics by name. Each has `result` and `reset_state`, as those of Keras do."""
        return {}

    def update_metrics(
        self,
        eval_metrics: dict[str, Any],
        features: Any,
        logits: Any,
        labels: Any,
        mode: Any = None,
        regularization_losses: Any = None,
    ) -> dict[str, Any]:
        """Shows a batch to what `metrics` made."""
        return eval_metrics

    def _own_labels(self, labels: Any) -> Any:
        """The labels as this head takes them. Those from pandas come in an OrderedDict, and become one tensor."""
        if not isinstance(labels, OrderedDict):
            return labels
        first, *others = labels.values()
        return tf.stack([as_numbers(x, f"label {key!r}") for key, x in labels.items()], 1) if others else first


def call(function: Any, **arguments: Any) -> Any:
    """Calls a user's function with those of the arguments that it takes."""
    takes = inspect.signature(function).parameters
    everything = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    return converted(function)(**{name: x for name, x in arguments.items() if everything or name in takes})


def picked(predictions: dict[Any, Any], keys: Any) -> dict[Any, Any]:
    if unknown := [key for key in keys or () if key not in predictions]:
        raise ValueError(f"There is no prediction {unknown[0]!r}. The keys are {list(predictions)}.")
    return {key: predictions[key] for key in keys} if keys else predictions


class Words(NamedTuple):
    """A prediction that is text. `predict` spells it outside compiled code, where strings would cost most of a call."""

    words: list[str]
    ids: Any

    def spelt(self) -> Any:
        return tf.gather(self.words, self.ids)


def spelt(predictions: dict[Any, Any]) -> dict[Any, Any]:
    return {key: x.spelt() if isinstance(x, Words) else x for key, x in predictions.items()}


def unspelt(head: Any, logits: Any) -> dict[Any, Any]:
    """The predictions, among which those of our own heads may be Words."""
    is_ours = type(head).predictions in (Standard.predictions, MultiHead.predictions)
    return head._predictions(logits) if is_ours else converted(head.predictions)(logits)


class Standard(Head):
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

    def _predictions(self, logits: Any) -> dict[str, Any]:
        raise NotImplementedError

    def _outputs(self, logits: Any) -> list[Any]:
        """The `outputs` and the `ranks` that its formulas get."""
        raise NotImplementedError

    def _formulas(self) -> dict[str, Formula]:
        return {"average_loss": lambda e: mean(e.losses, e.weights)}

    def _own_labels(self, labels: Any) -> Any:
        return labels  # With their names, for errors.

    def _labels(self, labels: Any) -> Any:
        what = "label" if self.name is None else f"label {self.name!r}"
        if isinstance(labels, Mapping):
            if self.name in labels:
                labels = {self.name: labels[self.name]}
            if len(labels) != 1 and not isinstance(labels, OrderedDict):
                raise ValueError(f"The head has no name among the labels {list(labels)}. Is a multi_head meant?")
            what, labels = f"label {', '.join(map(repr, labels))}", super()._own_labels(OrderedDict(labels))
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

    def predictions(self, logits: Any, keys: Any = None) -> dict[Any, Any]:
        return spelt(picked(self._predictions(tf.convert_to_tensor(logits)), keys))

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
        require((ids >= 0) | (~present & padded), f"The {what} has a value that label_vocabulary lacks:", labels)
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


class MultiHead(Head):
    """Several named heads on one model, whose loss is the sum of theirs, each times its weight.

    Labels are a dict by the heads' names. A prediction has the key `(name, key)`, and a metric `"key/name"`.
    """

    def __init__(self, heads: Sequence[Head], head_weights: Sequence[float] | None = None) -> None:
        self._heads, names = list(heads), [head.name for head in heads]
        self._weights = [1.0] * len(names) if head_weights is None else list(map(float, head_weights))
        if not names or None in names or len(set(names)) < len(names):
            raise ValueError(f"multi_head needs heads that each have a `name` of their own, but the names are {names}.")
        if len(self._weights) != len(names):
            raise ValueError(f"There are {len(self._weights)} head_weights for {len(names)} heads.")
        self.name, self.logits_dimension = "_".join(names), sum(head.logits_dimension for head in heads)
        self._keys: dict[str, dict[str, str]] = {}  # For each head, what its metrics are called here.

    def _own_labels(self, labels: Any) -> Any:
        return labels

    def _split(self, logits: Any) -> list[tuple[Head, Any]]:
        if isinstance(logits, Mapping):
            return [(head, logits[head.name]) for head in self._heads]
        return list(zip(self._heads, tf.split(logits, [head.logits_dimension for head in self._heads], -1)))

    def _arguments(self, labels: Any, logits: Any, **others: Any) -> list[tuple[Head, dict[str, Any]]]:
        for head in self._heads:
            if not isinstance(labels, Mapping) or head.name not in labels:
                raise ValueError(f"The label {head.name!r} is missing. Give a dict with the labels of each head.")
        return [(head, {"labels": labels[head.name], "logits": own, **others}) for head, own in self._split(logits)]

    def loss(
        self, labels: Any, logits: Any, features: Any = None, mode: Any = None, regularization_losses: Any = None
    ) -> Any:
        losses = [call(head.loss, **own) for head, own in self._arguments(labels, logits, features=features, mode=mode)]
        return tf.add_n(
            [*(weight * loss for weight, loss in zip(self._weights, losses)), *(regularization_losses or ())]
        )

    def predictions(self, logits: Any, keys: Any = None) -> dict[Any, Any]:
        return spelt(picked(self._predictions(logits), keys))

    def _predictions(self, logits: Any) -> dict[Any, Any]:
        return {(head.name, key): x for head, own in self._split(logits) for key, x in unspelt(head, own).items()}

    def metrics(self, regularization_losses: Any = None) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for head in self._heads:
            own, suffix = head.metrics(), f"/{head.name}"
            keys = self._keys[head.name] = {key: key.removesuffix(suffix) + suffix for key in own}
            metrics |= {keys[key]: metric for key, metric in own.items()} | {f"loss{suffix}": tf.metrics.Mean()}
        return metrics

    def update_metrics(
        self,
        eval_metrics: dict[str, Any],
        features: Any,
        logits: Any,
        labels: Any,
        mode: Any = None,
        regularization_losses: Any = None,
    ) -> dict[str, Any]:
        for head, own in self._arguments(labels, logits, features=features, mode=mode):
            eval_metrics[f"loss/{head.name}"].update_state(call(head.loss, **own))
            metrics = {key: eval_metrics[here] for key, here in self._keys[head.name].items()}
            call(head.update_metrics, eval_metrics=metrics, **own)
        return eval_metrics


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
