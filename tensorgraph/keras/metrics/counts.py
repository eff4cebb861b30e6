"""Metrics that follow from counts of right and wrong answers, or from other running sums."""

import functools
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras.backend import epsilon
from tensorgraph.keras.configs import one_of
from tensorgraph.keras.losses import as_float, mask_for, same_rank, weights_for
from tensorgraph.keras.metrics.means import Metric

_ratio = tf.math.divide_no_nan
_OUTCOMES = ("true_positives", "false_positives", "true_negatives", "false_negatives")


def _aligned(y_true: Any, y_pred: Any, sample_weight: Any, dtype: Any) -> list[Any]:
    """Labels, predictions and weights of one shape."""
    y_true, y_pred = same_rank(tf.cast(y_true, dtype), as_float(y_pred, dtype))
    if not y_true.shape.is_compatible_with(y_pred.shape):
        raise ValueError(f"This metric needs a label for each prediction, but got {y_true.shape} and {y_pred.shape}.")
    shaped, weights = weights_for(y_pred, sample_weight, mask_for(None, y_pred))
    weights = tf.ones_like(shaped) if weights is None else tf.broadcast_to(weights, tf.shape(shaped))
    return [y_true, y_pred, tf.reshape(weights, tf.shape(y_pred))]


class Confusion(Metric):
    """Counts the four outcomes at each threshold, and perhaps for each label."""

    thresholds: Any = None
    name: Any
    dtype: Any

    _by_label = False

    def _setup(self) -> None:
        super()._setup()
        self._levels = np.atleast_1d(0.5 if self.thresholds is None else self.thresholds).astype(float)
        if not np.all((self._levels >= 0) & (self._levels <= 1)):
            raise ValueError(f"Thresholds must be between 0 and 1, but they are {self.thresholds}.")

    def _counts(self, labels: int | None = None) -> list[Any]:
        """They are made on first use, when the number of labels is known. Before that they are zero."""
        if not self._variables and (labels or not self._by_label):
            for name in _OUTCOMES:
                setattr(self, name, self.add_variable([len(self._levels), *[labels] * self._by_label], name=name))
        return self._variables or [tf.zeros([len(self._levels), 1], self.dtype)] * 4

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> list[Any]:
        return [y_true, y_pred, weights]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        chosen = self._chosen(*_aligned(y_true, y_pred, sample_weight, self.dtype))
        labels = [chosen[1].shape[-1]] * self._by_label
        truth, scores, weights = (tf.reshape(x, [-1, *labels]) for x in chosen)
        said, true = scores > tf.cast(self._levels.reshape(-1, 1, *[1] * len(labels)), self.dtype), truth != 0
        for count, outcome in zip(self._counts(*labels), (said & true, said & ~true, ~said & ~true, ~said & true)):
            count.assign_add(tf.reduce_sum(tf.where(outcome, weights, 0), 1))

    def result(self) -> Any:
        values = tf.convert_to_tensor(self._value(*self._counts()))
        return values[0] if len(self._levels) == 1 else values

    def _value(self, tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
        raise NotImplementedError


class Counted(Confusion):
    def _setup(self) -> None:
        super()._setup()
        self._counts()


def _outcome(title: str, position: int) -> Any:
    members = {"__module__": __name__, "__doc__": f"The number of {_OUTCOMES[position].replace('_', ' ')}."}
    return type(title, (Counted,), members | {"_value": lambda self, *counts: counts[position]})


TruePositives, FalsePositives = _outcome("TruePositives", 0), _outcome("FalsePositives", 1)
TrueNegatives, FalseNegatives = _outcome("TrueNegatives", 2), _outcome("FalseNegatives", 3)


class Precision(Counted):
    """The fraction of positive answers that are right: among the `top_k` largest, or for one `class_id`, if given."""

    thresholds: Any
    top_k: int | None = None
    class_id: int | None = None

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> list[Any]:
        if self.top_k is not None:
            top = tf.reduce_sum(tf.one_hot(tf.math.top_k(y_pred, self.top_k).indices, y_pred.shape[-1]), -2) > 0
            y_pred = tf.where(top, tf.ones_like(y_pred) if self.thresholds is None else y_pred, -1)
        return [x if self.class_id is None else x[..., self.class_id] for x in (y_true, y_pred, weights)]

    def _value(self, tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
        return _ratio(tp, tp + fp)


class Recall(Precision):
    """The fraction of positive labels that are found: among the `top_k` largest, or for one `class_id`, if given."""

    def _value(self, tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
        return _ratio(tp, tp + fn)


class AUC(Confusion):
    """The area under the ROC or the precision-recall curve, from counts at `num_thresholds` even steps."""

    num_thresholds: int = 200
    curve: str = "ROC"
    summation_method: str = "interpolation"
    name: Any
    dtype: Any
    thresholds: Any
    multi_label: bool = False
    num_labels: int | None = None
    label_weights: Any = None
    from_logits: bool = False

    def _setup(self) -> None:
        super()._setup()
        self.curve, self._by_label = one_of("curve", self.curve.upper(), "ROC", "PR"), self.multi_label
        one_of("summation_method", self.summation_method, "interpolation", "minoring", "majoring")
        inner = np.linspace(0, 1, self.num_thresholds)[1:-1] if self.thresholds is None else np.sort(self._levels)
        self._levels = np.array([-epsilon(), *inner, 1 + epsilon()])
        self._counts(self.num_labels)

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> list[Any]:
        if self.label_weights is not None and not self.multi_label:
            weights *= tf.cast(self.label_weights, self.dtype)
        return [y_true, tf.sigmoid(y_pred) if self.from_logits else y_pred, weights]

    def result(self) -> Any:
        tp, fp, tn, fn = self._counts()
        recall, said = _ratio(tp, tp + fn), tp + fp
        if self.curve == "PR" and self.summation_method == "interpolation":
            # Between thresholds it is the counts that are linear, not the precision (Davis and Goadrich, 2006).
            found = tp[:-1] - tp[1:]
            slope, growth = _ratio(found, said[:-1] - said[1:]), tf.where(said[1:] > 0, _ratio(said[:-1], said[1:]), 1)
            strips = _ratio(slope * (found + (tp[1:] - slope * said[1:]) * tf.math.log(growth)), (tp + fn)[1:])
        else:
            x, y = (_ratio(fp, fp + tn), recall) if self.curve == "ROC" else (recall, _ratio(tp, said))
            rule = {"minoring": tf.minimum, "majoring": tf.maximum}.get(self.summation_method, lambda a, b: (a + b) / 2)
            strips = (x[:-1] - x[1:]) * rule(y[:-1], y[1:])
        areas = tf.reduce_sum(strips, 0)
        weights = tf.cast(self.label_weights if self.multi_label and self.label_weights is not None else 1, self.dtype)
        return _ratio(tf.reduce_mean(areas * weights), tf.reduce_mean(weights))


class FBetaScore(Confusion):
    """The weighted harmonic mean of precision and recall, for each class or as an `average` over them.

    Labels have a column for each class. Without a threshold, the largest prediction is the answer.
    """

    average: str | None = None
    beta: float = 1.0
    threshold: float | None = None
    name = "fbeta_score"

    _by_label = True
    _not_arguments: tuple[str, ...] = ("thresholds",)

    def _setup(self) -> None:
        super()._setup()
        one_of("average", self.average, None, "micro", "macro", "weighted")

    def _chosen(self, y_true: Any, y_pred: Any, weights: Any) -> list[Any]:
        if self.threshold is None:
            said = (y_pred >= tf.reduce_max(y_pred, -1, keepdims=True)) & (y_pred != 0)
        else:
            said = y_pred > self.threshold
        return [y_true, tf.cast(said, self.dtype), weights]

    def _value(self, tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
        total = functools.partial(tf.reduce_sum, axis=-1)
        if self.average == "micro":
            tp, fp, fn = map(total, (tp, fp, fn))
        scores = _ratio((1 + self.beta**2) * tp, (1 + self.beta**2) * tp + self.beta**2 * fn + fp)
        if self.average == "weighted":
            return _ratio(total(scores * (tp + fn)), total(tp + fn))
        return tf.reduce_mean(scores, -1) if self.average == "macro" else scores


class F1Score(FBetaScore):
    """FBetaScore with beta = 1."""

    name = "f1_score"
    _not_arguments = ("thresholds", "beta")
