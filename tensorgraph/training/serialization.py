"""Snapshots. One is a checkpoint, so it is written atomically, and opening it runs no code.

Its string `snapshot` is JSON: the `format`, the `series` that it belongs to, when it was `written`, and the plain
`values` by their paths. Variables, modules and iterators are under `objects`, and copies of tensors under `arrays`.
Paths are stored, so a key that `serialize` uses can never change once released.
"""

import copy
import json
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import tensorgraph as tf

FORMAT = 1
PathLike = str | os.PathLike[str]
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


class Serializer:
    """What a `serialize` method gets. `self.x = serializer("x", self.x)` both saves and loads `x`."""

    def __init__(self, prefix: str | None = None) -> None:
        self.loading = prefix is not None
        self._prefix, self._path = prefix or "", ""
        self._values: Any = header(prefix).get("values") if prefix else {}
        if self._values is None:
            raise ValueError(f"{prefix} is a checkpoint, but not a snapshot. Read it with tf.train.Checkpoint.")
        self._arrays: dict[str, tf.Variable] = {}
        self._objects: dict[str, Any] = {}

    def __getitem__(self, key: str) -> "Serializer":
        """The serializer for a part."""
        part = copy.copy(self)
        part._path = f"{self._path}{key}/"
        return part

    def __call__(self, key: str, value: Any) -> Any:
        """Saves a value and returns it, or returns the saved value, if there is one.

        It takes what JSON does, arrays and tensors. Variables, modules, optimizers and iterators, and objects
        that have a `serialize` method, are loaded in place.
        """
        path = self._path + key
        if hasattr(value, "serialize"):
            value.serialize(self[key])
        elif is_trackable(value):
            self._objects[path] = value
        elif self.loading:
            return self._load(self._values[path]) if path in self._values else value
        else:
            self._values[path] = self._save(value)
            try:
                json.dumps(self._values[path])
            except TypeError as error:
                raise TypeError(f"A snapshot cannot hold {path}: {error}.") from None
        return value

    def part(self, key: str, part: Any) -> None:
        """Saves or loads a trigger or an extension, which need not have any state."""
        if hasattr(part, "serialize"):
            part.serialize(self[key])

    def _save(self, value: Any) -> Any:
        if isinstance(value, tf.Tensor | np.ndarray):
            self._arrays[name := str(len(self._arrays))] = tf.Variable(value)
            return {"tensor" if tf.is_tensor(value) else "array": name}
        if isinstance(value, Mapping):
            return {"dict": [self._save(pair) for pair in value.items()]}
        if isinstance(value, list | tuple):
            items = list(map(self._save, value))
            return items if isinstance(value, list) else {"tuple": items}
        return value.item() if isinstance(value, np.generic) else value

    def _load(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(self._load, value)) if isinstance(value, list) else value
        [(kind, content)] = value.items()
        if kind in ("dict", "tuple"):
            return (dict if kind == "dict" else tuple)(map(self._load, content))
        array = tf.train.load_variable(self._prefix, f"arrays/{content}{_VALUE}")
        return tf.constant(array) if kind == "tensor" else np.array(array)


def is_trackable(value: Any) -> bool:
    """Whether it is, or holds, something that a checkpoint restores in place."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(is_trackable, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, tf.Variable) or hasattr(value, "_trackable_children")


def header(prefix: str) -> dict[str, Any]:
    """The JSON of a snapshot, which is empty for any other checkpoint."""
    reader = tf.train.load_checkpoint(prefix)
    if not reader.has_tensor(f"snapshot{_VALUE}"):
        return {}
    found = json.loads(reader.get_tensor(f"snapshot{_VALUE}"))
    if found["format"] > FORMAT:
        raise ValueError(f"{prefix} was written by a later release of tensorgraph, in format {found['format']}.")
    return found


def _checkpoint(serializer: Serializer, target: Any, **more: Any) -> tf.train.Checkpoint:
    if not hasattr(target, "serialize"):  # As the root, so that a plain Checkpoint of the model reads it too.
        return tf.train.Checkpoint(target, **more)
    target.serialize(serializer)
    return tf.train.Checkpoint(objects=serializer._objects, **more)


def save_snapshot(path: PathLike, target: Any, series: str | None = None) -> None:
    """Writes the state of a trainer, a model or an optimizer to the files `path.index` and `path.data-*`.

    The `snapshot` extension loads and deletes only those whose `series` is its own `filename`.
    """
    with tf.distribute.saving():
        serializer = Serializer()
        checkpoint = _checkpoint(serializer, target, arrays=serializer._arrays)
        facts = {"format": FORMAT, "series": series, "written": time.time(), "values": serializer._values}
        checkpoint.snapshot = tf.Variable(json.dumps(facts))
        checkpoint.write(os.fspath(path))


def load_snapshot(path: PathLike, target: Any) -> None:
    """Puts a snapshot back into an object that is set up like the one that was saved."""
    prefix = os.fspath(path).removesuffix(".index")
    serializer = Serializer(prefix)
    status = _checkpoint(serializer, target).read(prefix)
    try:
        status.assert_existing_objects_matched()
    except AssertionError as error:
        raise ValueError(f"The snapshot is of another model or optimizer. {error}") from None
