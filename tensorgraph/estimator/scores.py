"""The metrics of the built-in heads. They keep every example's numbers, so areas under curves are exact."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tensorgraph as tf


class Examples(NamedTuple):
    """Matrices with a row for each example."""

    labels: Any
    outputs: Any  # Predicted values, probabilities or classes.
    ranks: Any  # These order the examples even where probabilities have been rounded to 0 or 1.
    losses: Any
    weights: Any

    def of_class(self, k: int) -> "Examples":
        return self._replace(labels=self.labels[:, [k]], outputs=self.outputs[:, [k]], ranks=self.ranks[:, [k]])


Formula = Callable[[Examples], float]


class Score:
    """A formula over batches, which it shares with the other metrics of its head."""

    def __init__(self, formula: Formula, batches: list[Any]) -> None:
        self._formula, self._batches = formula, batches

    def update_state(self, examples: Examples) -> None:
        tf.numpy_function(lambda *arrays: self._batches.append([np.array(x) for x in arrays]), list(examples), [])

    def result(self) -> float:
        self._batches[:] = [[np.concatenate(parts, dtype=float) for parts in zip(*self._batches)]]
        return float(self._formula(Examples(*self._batches[0])))

    def reset_state(self) -> None:
        self._batches.clear()


def _ratio(part: Any, whole: Any) -> Any:
    return part / np.where(whole == 0, 1, whole)


def mean(values: Any, weights: Any) -> float:
    values, weights = np.broadcast_arrays(values, weights)
    return _ratio((values * weights).sum(), weights.sum())


def at_threshold(threshold: float, suffix: str = "") -> dict[str, Formula]:
    return {
        f"accuracy{suffix}": lambda e: mean((e.outputs > threshold) == (e.labels > 0.5), e.weights),
        f"precision{suffix}": lambda e: mean(e.labels, (e.outputs > threshold) * e.weights),
        f"recall{suffix}": lambda e: mean(e.outputs > threshold, e.labels * e.weights),
    }


def _curve(e: Examples) -> list[Any]:
    """The weight of the positive and of the negative examples at each distinct score, from the highest down."""
    places = np.unique(-e.ranks.ravel(), return_inverse=True)[1]
    return [np.bincount(places, (labels * e.weights).ravel()) for labels in (e.labels, 1 - e.labels)]


def auc(e: Examples) -> float:
    positive, negative = _curve(e)
    return _ratio(negative @ (positive.cumsum() - positive / 2), positive.sum() * negative.sum())


def average_precision(e: Examples) -> float:
    positive, negative = _curve(e)
    return mean(_ratio(positive.cumsum(), (positive + negative).cumsum()), positive)


def mean_over_classes(e: Examples, classes: Any) -> float:
    """The accuracy within each of `classes`, averaged over those that are ever a label or a prediction."""
    seen, right = np.union1d(e.labels, e.outputs), e.labels == e.outputs
    places, weights = np.searchsorted(seen, classes.ravel()), e.weights.ravel()
    return _ratio(*(np.bincount(places, w, len(seen)) for w in (weights * right.ravel(), weights))).mean()
