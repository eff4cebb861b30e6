"""Helpers for preparing data, and a progress bar."""

import random
import sys
import time
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.graph.absent import absent
from tensorgraph.keras.backend import clear_session
from tensorgraph.keras.configs import custom_object_scope, get_custom_objects, one_of, register_keras_serializable
from tensorgraph.keras.configs import deserialize as deserialize_keras_object
from tensorgraph.keras.configs import serialize as serialize_keras_object

__all__ = [
    "Progbar", "PyDataset", "Sequence", "clear_session", "custom_object_scope", "deserialize_keras_object",
    "get_custom_objects", "normalize", "pack_x_y_sample_weight", "pad_sequences", "register_keras_serializable",
    "serialize_keras_object", "set_random_seed", "timeseries_dataset_from_array", "to_categorical",
    "unpack_x_y_sample_weight",
]  # fmt: skip
__getattr__ = absent(__name__)


def set_random_seed(seed: int) -> None:
    """Seeds Python, NumPy and tensorgraph, which makes a program repeat itself."""
    random.seed(seed)
    np.random.seed(seed)
    tf.random.set_seed(seed)


def to_categorical(x: Any, num_classes: int | None = None) -> Any:
    """One-hot rows for class numbers. A last axis of size 1 is dropped first."""
    if tf.is_tensor(x) and num_classes:
        return tf.one_hot(tf.cast(x, tf.int32), num_classes)
    labels = np.asarray(x, np.int64)
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    count = num_classes or int(labels.max()) + 1
    if labels.size and not 0 <= labels.min() <= labels.max() < count:
        raise ValueError(f"Labels from {labels.min()} to {labels.max()} do not fit {count} classes.")
    return (labels[..., None] == np.arange(count)).astype(np.float64)


def normalize(x: Any, axis: int = -1, order: int = 2) -> Any:
    """Scales the vectors along an axis to the norm 1. Zero vectors stay."""
    norms = np.linalg.norm(x, order, axis, keepdims=True)
    return x / np.where(norms == 0, 1, norms)


def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> np.ndarray:
    """An array of sequences that are filled up, or cut, at their start ("pre") or their end ("post")."""
    one_of("padding", padding, "pre", "post")
    one_of("truncating", truncating, "pre", "post")
    length = max(map(len, sequences), default=0) if maxlen is None else maxlen
    inner = next((np.shape(row)[1:] for row in sequences if len(row)), ())
    padded = np.full((len(sequences), length, *inner), value, dtype)
    for target, row in zip(padded, sequences):
        if kept := min(len(row), length):
            part = row[-kept:] if truncating == "pre" else row[:kept]
            target[slice(-kept, None) if padding == "pre" else slice(kept)] = part
    return padded


def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
) -> Any:
    """A dataset of sliding windows. The window that starts at position i has the target `targets[i]`."""
    steps = np.arange(sequence_length) * sampling_rate
    stop = (end_index or len(data)) - steps[-1]
    starts = np.arange(start_index or 0, stop if targets is None else min(stop, len(targets)), sequence_stride)
    series, labels = tf.convert_to_tensor(data), None if targets is None else tf.convert_to_tensor(targets)

    def windows(start: Any) -> Any:
        x = tf.gather(series, start[..., None] + steps)
        return x if labels is None else (x, tf.gather(labels, start))

    dataset = tf.data.Dataset.from_tensor_slices(starts)
    dataset = dataset.shuffle(max(len(starts), 1), seed) if shuffle else dataset
    return (dataset.batch(batch_size) if batch_size else dataset).map(windows)


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """A batch as `train_step` gets it: x, (x, y) or (x, y, sample_weight)."""
    if sample_weight is not None:
        return x, y, sample_weight
    return (x, y) if y is not None else (x,) if isinstance(x, list | tuple) else x


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """The three parts of a batch. Those that it lacks are None."""
    parts: Any = data if isinstance(data, list | tuple) else [data]
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"A batch is x, (x, y) or (x, y, sample_weight), but this one has {len(parts)} parts.")
    x, y, sample_weight = [*parts, None, None][:3]
    return x, y, sample_weight


class PyDataset:
    """A base class for data whose `__getitem__` gives a batch, and whose `__len__` counts them.

    The arguments are hints: batches are read in the thread that trains.
    """

    def __init__(self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10) -> None:
        self.workers, self.use_multiprocessing, self.max_queue_size = workers, use_multiprocessing, max_queue_size

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__, which returns one batch.")

    @property
    def num_batches(self) -> int | None:
        """None if there is no end."""
        return len(self) if hasattr(self, "__len__") else None

    def on_epoch_begin(self) -> None:
        """Called before the first batch of a pass."""

    def on_epoch_end(self) -> None:
        """Called after the last batch of a pass."""


Sequence = PyDataset


class Progbar:
    """Shows progress towards `target` steps, with the means of values. Outside a terminal it prints only its end."""

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Any = None,
        unit_name: str = "step",
    ) -> None:
        self.target, self.width, self.verbose, self.interval = target, width, verbose, interval
        self.stateful_metrics, self.unit_name = set(stateful_metrics or ()), unit_name
        self._live = verbose == 1 and (sys.stdout.isatty() or "ipykernel" in sys.modules)
        self._sums: dict[str, tuple[float, int]] = {}
        self._seen = self._length = 0
        self._start = self._shown = time.monotonic()

    def is_due(self) -> bool:
        """Whether an update would be shown now."""
        return self._live and time.monotonic() - self._shown >= self.interval

    def add(self, n: int, values: Any = None) -> None:
        """Moves on by n steps."""
        self.update(self._seen + n, values)

    def update(self, current: int, values: Any = None, finalize: bool | None = None) -> None:
        """Moves to a step. `values` are pairs of a name and a number; stateful metrics are not averaged."""
        steps, self._seen = max(current - self._seen, 1), current
        for name, value in values or ():
            total, count = (0.0, 0) if name in self.stateful_metrics else self._sums.get(name, (0.0, 0))
            self._sums[name] = total + float(np.mean(value)) * steps, count + steps
        done = current >= (self.target or np.inf) if finalize is None else finalize
        if self.verbose and (done or self.is_due()):
            line = self._line(done)
            print("\r" * self._live + line.ljust(self._length), end="\n" * done, flush=True)
            self._length, self._shown = len(line), time.monotonic()

    def _line(self, done: bool) -> str:
        elapsed, target = time.monotonic() - self._start, self._seen if done else self.target
        step = elapsed / max(self._seen, 1)
        pace = f"{step:.0f}s" if step >= 1 else f"{step * 1e3:.0f}ms" if step >= 1e-3 else f"{step * 1e6:.0f}us"
        bar = ("━" * (self.width * self._seen // target)).ljust(self.width) if target and self.verbose == 1 else "-"
        seconds = elapsed if done or not target else step * (target - self._seen)
        means = {name: total / count for name, (total, count) in self._sums.items()}
        numbers = "".join(f" - {name}: {x:{'.4f' if abs(x) > 1e-3 else '.4e'}}" for name, x in means.items())
        return f"{self._seen}/{target or '?'} {bar} {seconds:.0f}s {pace}/{self.unit_name}{numbers}"
