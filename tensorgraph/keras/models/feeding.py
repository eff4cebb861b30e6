"""Batches from whatever `fit`, `evaluate` and `predict` take: arrays, datasets, generators and PyDatasets."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras.backend import floatx
from tensorgraph.keras.random import fresh_seed
from tensorgraph.keras.utils import PyDataset, pack_x_y_sample_weight, unpack_x_y_sample_weight
from tensorgraph.training.replicas import Parts, is_divided, prepared


def as_arrays(value: Any) -> Any:
    """A structure of arrays and tensors. A list of numbers or of strings is one array."""
    if isinstance(value, dict):
        return {key: as_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and value:
        first = value[0]
        while isinstance(value, list) and isinstance(first, list) and first:
            first = first[0]
        if not np.isscalar(first):
            return tuple(map(as_arrays, value)) if isinstance(value, tuple) else list(map(as_arrays, value))
    if value is None or isinstance(value, tf.Tensor):
        return value
    array = np.asarray(value)
    if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
        array = array.astype(floatx())  # A DataFrame with columns of several types.
    array = array[:, None] if array.ndim == 1 and hasattr(value, "iloc") else array
    return array.astype(floatx(), copy=False) if array.dtype == np.float64 else array


def is_stream(x: Any) -> bool:
    """Whether it gives batches itself."""
    arrays = isinstance(x, list | tuple | dict) or hasattr(x, "__array__")
    return isinstance(x, PyDataset) or (isinstance(x, Iterable) and not arrays)


def split_off(fraction: float, *data: Any) -> tuple[Any, Any]:
    """The first rows, and the last `fraction` of them."""
    if is_stream(data[0]):
        raise ValueError("validation_split needs arrays. For a dataset or a generator, pass validation_data.")
    arrays = as_arrays(data)
    count = _count(arrays)
    if not 0 < (cut := math.floor(count * (1 - fraction))) < count:
        raise ValueError(f"validation_split={fraction} leaves one part of the {count} samples empty.")
    return _rows(arrays, slice(cut)), _rows(arrays, slice(cut, None))


def _count(arrays: Any) -> int:
    counts = [len(array) for array in tf.nest.flatten(arrays) if array is not None]
    if len(set(counts)) != 1:
        raise ValueError(f"All of x, y and sample_weight must have the same number of samples, but they have {counts}.")
    return counts[0]


def _rows(arrays: Any, rows: Any) -> Any:
    if type(arrays) in (tuple, list):
        return type(arrays)([_rows(item, rows) for item in arrays])
    if isinstance(arrays, dict):
        return {key: _rows(item, rows) for key, item in arrays.items()}
    return None if arrays is None else arrays[rows] if type(rows) is slice else arrays.take(rows, 0)


def _order(strategy: Any, count: int, shuffle: bool) -> np.ndarray:
    """Workers take their parts of the same batches, so all go by the chief's seed."""
    seed = fresh_seed() if shuffle else None
    if strategy is not None:
        counts, (seed, *_) = zip(*strategy._share((count, seed), "order the data"))
        if len(set(counts)) > 1:
            raise ValueError(
                f"Every worker must be given the same data, but the lengths are {list(counts)}. For data of each "
                "worker's own, use strategy.distribute_datasets_from_function."
            )
    return np.random.default_rng(seed).permutation(count) if shuffle else np.arange(count)


class Arrays:
    """Data in memory, which is cut into batches of `size` rows."""

    def __init__(self, strategy: Any, data: Any, size: int, shuffle: bool) -> None:
        if size < 1:
            raise ValueError(f"batch_size must be at least 1, but it is {size}.")
        self.data = tf.nest.map_structure(lambda x: x if x is None else np.asarray(x), data)
        self.count, self.size, self.shuffle, self._strategy = _count(self.data), size, shuffle, strategy

    def order(self) -> np.ndarray:
        return _order(self._strategy, self.count, self.shuffle)

    def batch(self, rows: Any) -> Any:
        return _rows(self.data, rows)

    def __iter__(self) -> Iterator[Any]:
        order = self.order()
        for start in range(0, self.count, self.size):
            rows = slice(start, start + self.size)
            yield _rows(self.data, order[rows] if self.shuffle else rows)


def _batches_by_index(strategy: Any, source: PyDataset, count: int | None, shuffle: bool) -> Iterator[Any]:
    source.on_epoch_begin()
    for index in itertools.count() if count is None else _order(strategy, count, shuffle).tolist():
        yield as_arrays(source[index])
    source.on_epoch_end()


def with_class_weights(batch: Any, class_weight: dict[int, float]) -> Any:
    """A class that is not listed has the weight 1."""
    x, y, weights = unpack_x_y_sample_weight(batch)
    if weights is not None or y is None or tf.nest.is_nested(y):
        raise ValueError("class_weight needs labels for a single output, and no sample_weight.")
    labels = np.asarray(y)
    if labels.ndim > 1:
        labels = labels[..., 0] if labels.shape[-1] == 1 else labels.argmax(-1)
    weights = np.ones(labels.shape, floatx())
    for label, weight in class_weight.items():
        weights[np.round(labels) == int(label)] = weight
    return x, y, weights


class Feed:
    """The batches of one epoch after another. With `steps`, an epoch goes on where the one before it stopped."""

    def __init__(
        self,
        strategy: Any,
        data: tuple[Any, ...],
        batch_size: Any,
        steps: Any,
        shuffle: bool = False,
        class_weight: Any = None,
    ) -> None:
        x = prepared(strategy, data[0])
        self._divided_by = strategy if strategy and is_divided(x) else None
        self._start: Callable[[], Iterator[Any]]
        self.arrays: Arrays | None = None
        length: int | None = None
        if not is_stream(x):
            whole = as_arrays(pack_x_y_sample_weight(*data))
            whole, class_weight = with_class_weights(whole, class_weight) if class_weight else whole, None
            self.arrays = Arrays(strategy, whole, 32 if batch_size is None else batch_size, shuffle)
            self._start, length = self.arrays.__iter__, math.ceil(self.arrays.count / self.arrays.size)
        elif any(item is not None for item in data[1:]):
            raise ValueError(
                "A dataset or a generator gives its own labels and weights. Leave y and sample_weight out."
            )
        elif isinstance(x, PyDataset):
            length = x.num_batches
            self._start = functools.partial(_batches_by_index, strategy, x, length, shuffle)
        elif isinstance(x, tf.data.Dataset):
            self._start, known = x.__iter__, int(x.cardinality().numpy())
            if known == tf.data.INFINITE_CARDINALITY and steps is None:
                raise ValueError("The dataset never ends, so the number of steps must be given.")
            length = known if known >= 0 else None
        else:
            self._start = lambda: map(as_arrays, x)
        self.steps, self.length, self._class_weight = steps, steps or length, class_weight
        self._rest: Iterator[Any] = iter(())
        self.used = False

    def epoch(self, restart: bool = False) -> Iterator[Any]:
        first = [] if restart or not self.steps else list(itertools.islice(self._rest, 1))
        if not first:
            self._rest = self._start()
        count = 0
        for batch in itertools.islice(itertools.chain(first, self._rest), self.steps):
            self.used, count = True, count + 1
            yield self._finished(batch) if self._class_weight or self._divided_by else batch
        if not self.used:
            raise ValueError("The data is empty: it gave no batch at all.")
        if count < (self.steps or 1):
            warnings.warn(
                f"The data ran out after {count} batches of this epoch. Does it need .repeat()?", stacklevel=2
            )
        self.length = self.length or count

    def _finished(self, batch: Any) -> Any:
        strategy, weights = self._divided_by, self._class_weight
        if strategy is None:
            return with_class_weights(batch, weights)
        return Parts(strategy.run(with_class_weights, (batch, weights)) if weights else batch)
