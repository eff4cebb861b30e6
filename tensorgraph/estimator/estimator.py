"""What all estimators do. The model_dir is the truth, and the variables in memory are a cache of one checkpoint."""

import contextlib
import functools
import inspect
import itertools
import json
import os
import shutil
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import tensorgraph as tf
from tensorgraph.estimator import export
from tensorgraph.estimator.config import ModeKeys, RunConfig
from tensorgraph.estimator.heads import Head, Words, call, picked, spelt, unspelt
from tensorgraph.feature_column.checks import feature
from tensorgraph.feature_column.columns import meaning, sorted_columns, sources
from tensorgraph.feature_column.makers import at_least
from tensorgraph.feature_column.tables import as_array, as_columns, is_table, row_count
from tensorgraph.training.epochs import is_endless

Batch = tuple[Any, Any]


def _refuse(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value:
            raise NotImplementedError(f"`{name}` is not supported here. The hooks of `train` are Trainer extensions.")


def _stamp(path: str) -> Any:
    """It changes when the file is written."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return path, status.st_ino, status.st_mtime_ns, status.st_size


class Estimator:
    """The base of the estimators. An `input_fn` gives a Dataset of `(features, labels)`, or one such pair."""

    _is_forest = False  # Then it reads all of its input at once, takes missing values, and is nothing until trained.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("There is no model_fn. Give DNNEstimator a Head of your own, or use tf.training.")

    def _set_up(self, head: Head, feature_columns: Any, model_dir: Any, config: RunConfig | None) -> None:
        if not isinstance(head, Head):
            raise TypeError(f"head must be a tf.estimator.Head, such as regression_head(), not {head!r}.")
        config = config or RunConfig()
        folders = {os.fsdecode(folder) for folder in (model_dir, config.model_dir) if folder is not None}
        if len(folders) > 1:
            raise ValueError(f"model_dir is {model_dir}, but that of the RunConfig is {config.model_dir}.")
        self._head, self._columns = head, sorted_columns(feature_columns)
        self._keys = list(sources(self._columns, {}))
        self.model_dir = folders.pop() if folders else tempfile.mkdtemp(prefix="estimator-")
        self.config, self.params = config.replace(model_dir=self.model_dir), {}  # type: ignore[var-annotated]
        self._words: dict[Any, np.ndarray] = {}  # For each prediction that is text, what its ids stand for.
        self._loading = threading.Lock()
        self._listing = os.path.join(self.model_dir, "checkpoint")
        self._loaded: Any = None  # The stamp of what the variables hold: None for a new model, and False if unsure.
        self._start()

    # What a kind of model defines.

    def _build(self) -> dict[str, Any]:
        """Makes a new model, and gives its variables by the names that they are stored under."""
        raise NotImplementedError

    def _logits(self, features: Any, training: bool = False) -> Any:
        raise NotImplementedError

    def _fit(self, batches: Iterator[Batch], hooks: list[Any]) -> None:
        """Changes the variables and the step, and saves them."""
        raise NotImplementedError

    # The model_dir.

    def _start(self) -> None:
        with self._seeded(0):
            self._variables = self._build()
        self._step = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._facts = tf.Variable("", trainable=False)  # The layout of the model, and the features that trained it.
        self._checkpoint = tf.train.Checkpoint(model=self._variables, global_step=self._step, facts=self._facts)
        self._predict = tf.function(self._numbers, reduce_retracing=True)
        self._evaluate = tf.function(self._update_metrics, reduce_retracing=True)

    @contextlib.contextmanager
    def _seeded(self, step: int) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if self.config.tf_random_seed is not None:
                undo.callback(tf.random.experimental.set_state, tf.random.experimental.get_state())
                tf.random.set_seed(self.config.tf_random_seed + step)
            yield

    def _shapes(self) -> dict[str, Any]:
        return {name: list(variable.shape) for name, variable in self._variables.items()}

    def _layout(self) -> dict[str, Any]:
        """What a checkpoint must agree on. Words in another order would load well, and give wrong answers."""
        meanings = {f"the categories of {column.name}": meaning(column) for column in self._columns}
        heads = getattr(self._head, "_heads", [self._head])
        meanings["the classes and heads"] = [[len(heads) > 1 and x.name, getattr(x, "_names", ())] for x in heads]
        sums = {f"the checksum of {what}": zlib.crc32(json.dumps(x).encode()) for what, x in meanings.items()}
        return {f"column {column.name}": column.size for column in self._columns} | self._shapes() | sums

    def _load(self, checkpoint_path: Any = None, required: bool = False) -> None:
        """Makes the variables those of a checkpoint, by default the latest. It reads nothing if they are."""
        path = checkpoint_path and os.fsdecode(checkpoint_path)
        stamp = _stamp(f"{path}.index" if path else self._listing)
        with self._loading:
            if stamp != self._loaded or (path and stamp is None):
                self._loaded = False
                if path or stamp:
                    listing: Any = None if path else tf.train.get_checkpoint_state(self.model_dir)
                    self._restore(path or listing.model_checkpoint_path)
                else:
                    self._start()
                self._loaded = stamp
        if stamp is None and required:
            raise ValueError(f"There is no trained model in {self.model_dir}. Call train first.")

    def _restore(self, path: str) -> None:
        reader, key = tf.train.load_checkpoint(path), "facts/.ATTRIBUTES/VARIABLE_VALUE"
        if not reader.has_tensor(key):
            raise ValueError(f"The checkpoint {path} was not written by one of tensorgraph's estimators.")
        theirs, ours = json.loads(reader.get_tensor(key))["layout"], self._layout()
        if changed := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            sizes = [layout.get(changed[0], "absent") for layout in (theirs, ours)]
            problem = f"{changed[0]} is {sizes[0]} there and {sizes[1]} here"
            raise ValueError(f"The checkpoint {path} is of another model: {problem}. Use a new model_dir.")
        self._read(path)

    def _read(self, path: str) -> None:
        self._checkpoint.read(path).expect_partial()

    def _save(self) -> None:
        self._facts.assign(json.dumps({"layout": self._layout(), "inputs": self._seen}))
        keep = self.config.keep_checkpoint_max or None, self.config.keep_checkpoint_every_n_hours
        tf.train.CheckpointManager(self._checkpoint, self.model_dir, *keep, "model.ckpt").save(self._step)

    def latest_checkpoint(self) -> str | None:
        """The prefix of the last checkpoint in the model_dir, or None."""
        return tf.train.latest_checkpoint(self.model_dir)

    def get_variable_names(self) -> list[str]:
        """Those that `get_variable_value` knows."""
        self._load()
        return sorted([*self._variables, "global_step"])

    def get_variable_value(self, name: str) -> Any:
        """A variable of the latest checkpoint, as an array."""
        self._load(required=True)
        if name not in self.get_variable_names():
            raise ValueError(f"There is no variable {name!r}. The names are {self.get_variable_names()}.")
        return self._variables.get(name, self._step).numpy()

    # Input.

    def _batches(self, input_fn: Callable[..., Any], mode: str, steps: int | None, whole: bool = False) -> Any:
        """Pairs of features and labels. With `whole`, the caller needs to get to their end."""
        if not callable(input_fn):
            raise TypeError(f"input_fn must be a function, as in `lambda: dataset`, not a {type(input_fn).__name__}.")
        plain = inspect.isfunction(input_fn) and not input_fn.__code__.co_varnames  # A signature is slow to get.
        data = input_fn() if plain else call(input_fn, mode=mode, params=self.params, config=self.config)
        if not isinstance(data, tf.data.Dataset | Iterator):
            return itertools.repeat(self._pair(data, mode, True), (mode == ModeKeys.TRAIN and not whole and steps) or 1)
        is_dataset = isinstance(data, tf.data.Dataset)
        if whole and steps is None and is_endless(data):
            raise ValueError("The dataset is endless. Leave out `repeat`, or give `steps`.")
        return (self._pair(batch, mode, not is_dataset) for batch in itertools.islice(data, steps))

    def _pair(self, batch: Any, mode: str, convert: bool) -> Batch:
        features, labels = batch if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)
        if not is_table(features):
            raise ValueError(
                "input_fn must give tuples `(features, labels)` whose features are a dict of columns or a DataFrame, "
                f"not a {type(features).__name__}. The columns are {self._keys}."
            )
        if labels is None and mode != ModeKeys.PREDICT:
            raise ValueError("There are no labels: input_fn must give pairs of features and labels.")
        if convert:
            features, labels = dict(as_columns(features)), as_columns(labels)
            if not row_count(features, labels) and mode != ModeKeys.PREDICT:
                raise ValueError("The input is empty: no column has a row.")
        return features, labels

    # The four verbs.

    def train(
        self,
        input_fn: Callable[..., Any],
        hooks: Any = None,
        steps: int | None = None,
        max_steps: int | None = None,
        saving_listeners: None = None,
    ) -> Self:
        """Goes on from the model_dir until the input ends: for at most `steps` batches, or `max_steps` in all."""
        _refuse(saving_listeners=saving_listeners)
        if steps is not None and max_steps is not None:
            raise ValueError("Give either steps or max_steps.")
        self._load()
        if max_steps is not None:
            if at_least(1, max_steps, "max_steps") <= int(self._step):
                return self
            steps = max_steps if self._is_forest else max_steps - int(self._step)  # A forest starts from nothing.
        steps = steps if steps is None else at_least(1, steps, "steps")
        with self._seeded(int(self._step) + 1):
            batches = self._batches(input_fn, ModeKeys.TRAIN, steps, self._is_forest)
            if (first := next(batches, None)) is None:
                raise ValueError("The input for training is empty.")
            self._loaded = False
            rows = {key: feature(first[0], key, slice(1)) for key in self._keys}
            self._seen = {key: [x.dtype.name, list(x.shape[1:])] for key, x in rows.items()}
            self._fit(itertools.chain([first], batches), list(hooks or ()))
        self._loaded = _stamp(self._listing)
        return self

    def _ready(self, checkpoint_path: Any) -> None:
        self._load(checkpoint_path, self._is_forest)
        if self._loaded is None:
            warnings.warn(f"There is no trained model in {self.model_dir}, so a new one answers.", stacklevel=3)

    @functools.cached_property
    def _metrics(self) -> dict[str, Any]:
        return self._head.metrics()

    def _update_metrics(self, features: Any, labels: Any) -> Any:
        given = {"features": features, "labels": self._head._own_labels(labels), "mode": ModeKeys.EVAL}
        given["logits"] = self._logits(features)
        call(self._head.update_metrics, eval_metrics=self._metrics, **given)
        return call(self._head.loss, **given)

    def eval_dir(self, name: str | None = None) -> str:
        """Where `evaluate` writes for TensorBoard."""
        return os.path.join(self.model_dir, f"eval_{name}" if name else "eval")

    def evaluate(
        self,
        input_fn: Callable[..., Any],
        steps: int | None = None,
        hooks: None = None,
        checkpoint_path: Any = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """The head's metrics over at most `steps` batches, with `global_step` and the mean `loss` of a batch."""
        _refuse(hooks=hooks)
        batches = self._batches(input_fn, ModeKeys.EVAL, steps if steps is None else at_least(1, steps, "steps"), True)
        self._ready(checkpoint_path)
        with contextlib.ExitStack() as resets:
            for metric in self._metrics.values():
                resets.callback(metric.reset_state)
            if not (losses := [float(self._evaluate(*batch)) for batch in batches]):
                raise ValueError("The input for evaluation is empty.")
            results = {key: np.asarray(metric.result()) for key, metric in self._metrics.items()}
        numbers = {key: x.item() for key, x in results.items() if not x.ndim} | {"loss": float(np.mean(losses))}
        with (
            contextlib.suppress(OSError, tf.errors.OpError),  # A model_dir may be for reading only.
            contextlib.closing(tf.summary.create_file_writer(self.eval_dir(name))) as writer,
            writer.as_default(),
        ):
            for key, number in numbers.items():
                tf.summary.scalar(key, number, self._step)
        return results | numbers | {"global_step": int(self._step)}

    def _predictions(self, features: Any) -> dict[Any, Any]:
        return spelt(unspelt(self._head, self._logits(features)))

    def _numbers(self, features: Any, keys: Any) -> dict[Any, Any]:
        found = picked(unspelt(self._head, self._logits(features)), keys)
        self._words |= {key: as_array(x.words) for key, x in found.items() if isinstance(x, Words)}
        return {key: x.ids if isinstance(x, Words) else x for key, x in found.items()}

    def predict(
        self,
        input_fn: Callable[..., Any],
        predict_keys: Any = None,
        hooks: None = None,
        checkpoint_path: Any = None,
        yield_single_examples: bool = True,
    ) -> Iterator[dict[Any, Any]]:
        """Yields the head's predictions, or those of `predict_keys`, as arrays: for each example, or each batch."""
        _refuse(hooks=hooks)
        keys = (predict_keys,) if isinstance(predict_keys, str) else tuple(predict_keys or ())
        for features, _ in self._batches(input_fn, ModeKeys.PREDICT, None):
            self._ready(checkpoint_path)  # Another call may have loaded something else since the last batch.
            arrays = {key: x.numpy() for key, x in self._predict(features, keys).items()}
            arrays |= {key: words[arrays[key]] for key, words in self._words.items() if key in arrays}
            if yield_single_examples:
                yield from (dict(zip(arrays, row)) for row in zip(*arrays.values()))
            else:
                yield arrays

    def export_saved_model(
        self,
        export_dir_base: Any,
        serving_input_receiver_fn: Callable[[], Any] | None = None,
        assets_extra: Mapping[str, Any] | None = None,
        as_text: bool = False,
        checkpoint_path: Any = None,
    ) -> bytes:
        """Writes a SavedModel to a new numbered folder under `export_dir_base`, and returns its path as bytes.

        Without a receiver, `serving_default` and `predict` take the features, and the other signatures Examples.
        """
        if as_text:
            raise NotImplementedError("A SavedModel is written in binary form only.")
        self._load(checkpoint_path, required=True)
        signatures: dict[str, Any] = {}
        if serving_input_receiver_fn is None:
            receivers = export.receivers(self._columns, json.loads(self._facts.numpy())["inputs"], self._is_forest)
        else:
            receivers = [serving_input_receiver_fn()]
        for receiver in receivers:
            signatures |= export.signatures(self._predictions, self._head, receiver)
        (base := Path(os.fsdecode(export_dir_base))).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="temp-", dir=base) as draft:  # A server must never see half of it.
            model = Path(draft, "model")
            tf.saved_model.save(tf.train.Checkpoint(model=self._variables), model, signatures)
            for name, source in (assets_extra or {}).items():
                (copy := model / "assets.extra" / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
            version = max([int(time.time()), *(int(name) + 1 for name in os.listdir(base) if name.isdecimal())])
            return os.fsencode(model.rename(base / str(version)))


class TrainSpec(NamedTuple):
    """The arguments of `train`, for `train_and_evaluate`."""

    input_fn: Callable[..., Any]
    max_steps: int | None = None
    hooks: Any = None


class EvalSpec(NamedTuple):
    """The arguments of `evaluate`, for `train_and_evaluate`. The two delays are hints."""

    input_fn: Callable[..., Any]
    steps: int | None = 100
    name: str | None = None
    hooks: None = None
    exporters: None = None
    start_delay_secs: float = 120
    throttle_secs: float = 600


def train_and_evaluate(estimator: Estimator, train_spec: TrainSpec, eval_spec: EvalSpec) -> tuple[Any, list[Any]]:
    """Trains, and then evaluates once. Returns the metrics, and an empty list of exports."""
    _refuse(hooks=eval_spec.hooks, exporters=eval_spec.exporters)
    estimator.train(train_spec.input_fn, train_spec.hooks, max_steps=train_spec.max_steps)
    return estimator.evaluate(eval_spec.input_fn, eval_spec.steps, name=eval_spec.name), []
