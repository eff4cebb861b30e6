"""Random forests. The trees are arrays in variables, and prediction is a loop that walks all of them at once."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.estimator.config import RunConfig
from tensorgraph.estimator.estimator import Batch, Estimator
from tensorgraph.estimator.standard_heads import RegressionHead, classification_head
from tensorgraph.feature_column.checks import feature, require
from tensorgraph.feature_column.columns import BucketizedColumn, Categorical, EmbeddingColumn
from tensorgraph.feature_column.makers import at_least
from tensorgraph.feature_column.tables import row_count

_ARRAYS = "roots", "tests", "thresholds", "lefts", "leaves", "values", "importances"
_LARGEST = float(np.finfo(np.float32).max)
_PIECE = 2**18  # So many values are prepared at once, which keeps the copies small.
_LEAST_LIKELY = 1e-7  # The probability of a class that no tree votes for, so that its logit is finite.


def _padded(array: np.ndarray) -> np.ndarray:
    """By at most an eighth, so that forests of about one size share their compiled code."""
    step = max(1024, 2 ** (len(array).bit_length() - 4))
    return np.pad(array, [(0, -len(array) % step)] + [(0, 0)] * (array.ndim - 1))


def _width(column: Any) -> int:
    if isinstance(column, BucketizedColumn):
        return column.source_column.size
    return 1 if isinstance(column, Categorical) else column.size


def _numbers(column: Any, features: Any) -> Any:
    """What the trees compare. A category is its id, and is missing if it is unknown."""
    if hasattr(column, "_values"):
        return column._values(features)
    ids, weights = column._known(features)
    counts = tf.reduce_sum(present := tf.cast(weights != 0, tf.float32), 1, keepdims=True)
    require(counts <= 1, f"The column {column.name!r} has several values in a row. Wrap it in an indicator_column.")
    return tf.where(counts == 0, np.nan, tf.reduce_sum(tf.cast(ids, tf.float32) * present, 1, keepdims=True))


class Forest(Estimator):
    _is_forest = True
    _head: Any

    def _set_trees(
        self, outputs: int, n_trees: int, max_nodes: int | None, tries: int | None, least: int, seed: int | None
    ) -> None:
        self._outputs, self._n_trees, self._seed = outputs, at_least(1, n_trees, "n_trees"), seed
        self._max_nodes = max_nodes if max_nodes is None else at_least(1, max_nodes, "max_nodes")
        self._tries = tries and at_least(1, tries, "num_splits_to_consider")
        self._arrays: dict[str, np.ndarray] = {}  # What the next variables are made of.
        self._least = at_least(1, least, "split_after_samples")

    def _targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first of the outputs that it has targets for, and those."""
        raise NotImplementedError

    def _default_tries(self, width: int) -> int:
        return width

    def _build(self) -> dict[str, Any]:
        for column in self._columns:
            if isinstance(column, EmbeddingColumn):
                raise ValueError(f"A forest learns no embeddings. For {column.name!r}, give its categorical column.")
        self._width = sum(map(_width, self._columns))
        return {f"forest/{name}": tf.Variable(array, trainable=False) for name, array in self._arrays.items()}

    def _shapes(self) -> dict[str, Any]:
        return {"the number of outputs": self._outputs}

    def _plant(self, arrays: dict[str, np.ndarray]) -> None:
        """Makes new variables, since prediction is quickest when it is compiled for their sizes."""
        self._arrays = arrays
        self._start()
        self._arrays = {}

    def _read(self, path: str) -> None:
        stored = tf.train.load_checkpoint(path)
        self._plant({name: stored.get_tensor(f"model/forest.S{name}/.ATTRIBUTES/VARIABLE_VALUE") for name in _ARRAYS})
        super()._read(path)

    def _matrix(self, features: Any) -> Any:
        return tf.concat([_numbers(column, features) for column in self._columns], 1)

    def _gathered(self, batches: list[Batch]) -> list[Any]:
        """The inputs by columns, the labels and the weights, of the rows that have any weight."""
        labels = [self._head._labels(given) for _, given in batches]
        weights = [self._head._weights(features, y).numpy()[:, 0] for (features, _), y in zip(batches, labels)]
        if not (kept := np.concatenate(weights) > 0).any():
            raise ValueError("The input for training has no row with a weight above zero.")
        columns, end = np.empty((self._width, kept.sum()), np.float32), 0
        piece = max(_PIECE // self._width, 256)
        for (features, _), y, own in zip(batches, labels, weights):
            row_count({key: features[key] for key in self._keys}, y)
            for rows in (slice(start, start + piece) for start in range(0, len(own), piece)):
                x = np.asarray(self._matrix({key: feature(features, key, rows) for key in self._keys}))[own[rows] > 0]
                columns[:, end : end + len(x)], end = x.T, end + len(x)
        return [columns, np.concatenate(labels)[kept], np.concatenate(weights, dtype=float)[kept]]

    def _fit(self, batches: Iterator[Batch], hooks: list[Any]) -> None:
        from tensorgraph.estimator.growing import grow_forest

        if hooks:
            raise NotImplementedError("A forest is grown all at once, so it takes no hooks.")
        if int(self._step):
            message = f"This replaces the forest in {self.model_dir} with one that knows only the rows given now."
            warnings.warn(message, stacklevel=3)
        columns, labels, weights = self._gathered(read := list(batches))
        (firsts, targets), step = self._targets(labels), int(self._step) + len(read)
        del read
        seed = next((seed for seed in (self._seed, self.config.tf_random_seed) if seed is not None), None)
        seed = tf.random.uniform([], 0, 2**62, tf.int64).numpy() if seed is None else seed % 2**64
        limits = self._max_nodes, self._tries or self._default_tries(self._width), self._least
        seeds = np.random.SeedSequence(seed).spawn(self._n_trees)
        trees = grow_forest(columns, firsts, targets, weights, self._outputs, seeds, *limits)
        roots = np.cumsum([0, *(len(tree.left) for tree in trees[:-1])], dtype=np.int32)
        lefts = np.concatenate([tree.left + root for tree, root in zip(trees, roots)])
        gains: Any = sum(tree.gains / (tree.gains.sum() or 1) for tree in trees)
        arrays = {
            "tests": np.concatenate([tree.test for tree in trees]),
            "thresholds": np.concatenate([tree.threshold for tree in trees]),
            "lefts": lefts,
            "leaves": np.cumsum(lefts == np.arange(len(lefts)), dtype=np.int32) - 1,  # For a leaf, its row of `values`.
            "values": np.concatenate([tree.values for tree in trees]),
        }
        arrays = {name: _padded(array) for name, array in arrays.items()}
        self._plant(arrays | {"roots": roots, "importances": gains / (np.sum(gains) or 1)})
        self._step.assign(step)
        self._save()

    def _mean_of_leaves(self, features: Any) -> Any:
        roots, tests, thresholds, lefts, leaves, values, _ = (self._variables[f"forest/{name}"] for name in _ARRAYS)
        x = self._matrix(features)
        x = tf.where(abs(x) > _LARGEST, tf.sign(x) * _LARGEST, x)  # The infinities are kept for missing values.
        # A test reads from the first half if missing values go left, and otherwise from the second.
        halves = tf.concat([tf.where(tf.math.is_nan(x), side, x) for side in (-np.inf, np.inf)], 1)
        flat, starts = tf.reshape(halves, [-1]), tf.range(tf.shape(x, tf.int64)[0]) * (2 * self._width)

        def descend(moved: Any, nodes: Any) -> Any:
            right = tf.gather(flat, starts + tf.cast(tf.gather(tests, nodes), tf.int64)) > tf.gather(thresholds, nodes)
            children = tf.gather(lefts, nodes) + tf.cast(right, tf.int32)
            return tf.reduce_any(children != nodes), children

        first = roots[:, None] + tf.zeros_like(starts, tf.int32)
        _, nodes = tf.while_loop(lambda moved, nodes: moved, descend, (True, first))
        return tf.reduce_mean(tf.gather(values, tf.gather(leaves, nodes)), 0)

    def feature_importances(self, per_element: bool = False) -> dict[str, Any]:
        """By column, its share of the impurity that the splits removed: a number, or an array with `per_element`."""
        ends = np.cumsum(list(map(_width, self._columns)))
        shares = np.split(self.get_variable_value("forest/importances"), ends[:-1])
        return {column.name: x if per_element else float(x.sum()) for column, x in zip(self._columns, shares)}


class TensorForestClassifier(Forest):
    """A random forest whose trees vote on a class. Each `train` grows a new one, on all that it reads.

    A tree has at most `max_nodes` nodes, the most useful first, and splits only those with `split_after_samples` rows.
    A split is the best on `num_splits_to_consider` random inputs: by default the square root of their number.
    """

    def __init__(
        self,
        feature_columns: Any,
        model_dir: Any = None,
        n_classes: int = 2,
        label_vocabulary: Any = None,
        n_trees: int = 100,
        max_nodes: int | None = None,
        num_splits_to_consider: int | None = None,
        split_after_samples: int = 2,
        base_random_seed: int | None = None,
        config: RunConfig | None = None,
        weight_column: Any = None,
    ) -> None:
        self._set_trees(n_classes, n_trees, max_nodes, num_splits_to_consider, split_after_samples, base_random_seed)
        head = classification_head(n_classes, weight_column, label_vocabulary)
        self._set_up(head, feature_columns, model_dir, config)

    def _default_tries(self, width: int) -> int:
        return math.isqrt(width)

    def _targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._outputs == 2:  # These labels may be fractions.
            return np.zeros(len(labels), np.uint32), np.concatenate([1 - labels, labels], 1, dtype=float)
        return labels[:, 0].astype(np.uint32), np.ones(labels.shape)

    def _logits(self, features: Any, training: bool = False) -> Any:
        logs = tf.math.log(tf.maximum(self._mean_of_leaves(features), _LEAST_LIKELY))
        return logs[:, 1:] - logs[:, :1] if self._outputs == 2 else logs


class TensorForestRegressor(Forest):
    """A random forest whose trees' numbers are averaged. It is like the classifier, but a split tries all inputs."""

    def __init__(
        self,
        feature_columns: Any,
        model_dir: Any = None,
        label_dimension: int = 1,
        n_trees: int = 100,
        max_nodes: int | None = None,
        num_splits_to_consider: int | None = None,
        split_after_samples: int = 2,
        base_random_seed: int | None = None,
        config: RunConfig | None = None,
        weight_column: Any = None,
    ) -> None:
        limits = max_nodes, num_splits_to_consider, split_after_samples
        self._set_trees(label_dimension, n_trees, *limits, base_random_seed)
        self._set_up(RegressionHead(label_dimension, weight_column), feature_columns, model_dir, config)

    def _targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(labels), np.uint32), labels.astype(float, order="C")

    def _logits(self, features: Any, training: bool = False) -> Any:
        return self._mean_of_leaves(features)
