"""Heads: all that a model does after its logits."""

import inspect
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorgraph as tf
from tensorgraph.feature_column.checks import as_numbers
from tensorgraph.keras.configs import converted

MEAN = "sum_over_batch_size"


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


class BuiltIn(Head):
    """A head whose `_predictions` may be Words."""

    def _predictions(self, logits: Any) -> dict[Any, Any]:
        raise NotImplementedError

    def predictions(self, logits: Any, keys: Any = None) -> dict[Any, Any]:
        logits = logits if isinstance(logits, Mapping) else tf.convert_to_tensor(logits)
        return spelt(picked(self._predictions(logits), keys))

    def _own_labels(self, labels: Any) -> Any:
        return labels  # With their names.


def unspelt(head: Any, logits: Any) -> dict[Any, Any]:
    is_built_in = type(head).predictions is BuiltIn.predictions
    return head._predictions(logits) if is_built_in else converted(head.predictions)(logits)


class MultiHead(BuiltIn):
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
