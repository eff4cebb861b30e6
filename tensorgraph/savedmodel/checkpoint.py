"""tf.train.Checkpoint, and reading a checkpoint's tensors by name."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import bundles, files, messages
from tensorgraph.graph.context import eagerly, state
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.errors import DataLossError
from tensorgraph.savedmodel import layout
from tensorgraph.savedmodel.objects import CONTAINERS, STATEFUL, ObjectGraph, members
from tensorgraph.savedmodel.restoring import COUNTER, Restoration, Status

PathLike = str | bytes | os.PathLike


@dataclass
class CheckpointOptions:
    """Hints about where and when to write. Every save here is local, and done when it returns."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    enable_async: bool = False


def as_path(path: Any) -> str:
    """A path that is given as text, bytes, a `Path` or a string tensor."""
    if state.builder is not None:
        raise RuntimeError("Files cannot be saved or loaded in a traced function. Do it outside, eagerly.")
    return os.fsdecode(path.numpy() if hasattr(path, "numpy") else path)


class Checkpoint(AutoTrackable):
    """Saves and restores the objects given by keyword and the attributes of `root`, and all they hold."""

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        for name, value in (kwargs if root is None else {"root": root, **kwargs}).items():
            if not isinstance(value, STATEFUL + CONTAINERS):
                raise ValueError(
                    f"Checkpoint cannot save {name}={value!r}. It takes variables, modules, iterators and "
                    "other trackable objects, and lists, tuples and dicts of them."
                )
            if members(root).get(name, value) is not value and name != "root":
                raise ValueError(f"Checkpoint got {name} by keyword, but its root has another `{name}`.")
            setattr(self, name, value)
        self._rooted = root is not None

    @property
    def save_counter(self) -> Variable:
        """How many times `save` was called."""
        if COUNTER not in vars(self):
            with eagerly():
                self.save_counter = Variable(0, trainable=False, name=COUNTER, dtype=int64)
        return vars(self)[COUNTER]

    @save_counter.setter
    def save_counter(self, counter: Variable) -> None:
        vars(self)[COUNTER] = counter

    def _objects(self) -> tuple[Any, Mapping[str, Any]]:
        return vars(self)["root"] if self._rooted else self, vars(self)

    def write(self, file_prefix: PathLike, options: CheckpointOptions | None = None) -> str:
        """Writes a checkpoint under exactly this prefix, and returns it."""
        prefix = as_path(file_prefix)
        bundles.write_bundle(prefix, ObjectGraph(*self._objects()).arrays())
        return prefix

    def save(self, file_prefix: PathLike, options: CheckpointOptions | None = None) -> str:
        """Writes a numbered checkpoint, makes it the folder's latest, and returns its prefix."""
        prefix = self._write_next(as_path(file_prefix))
        write_state(os.path.dirname(prefix), [prefix])
        return prefix

    def _write_next(self, stem: str, number: Any = None) -> str:
        self.save_counter.assign_add(1)
        try:
            return self.write(f"{stem}-{int(self.save_counter if number is None else number)}")
        except BaseException:
            self.save_counter.assign_sub(1)
            raise

    def read(self, save_path: PathLike | None, options: CheckpointOptions | None = None) -> Status:
        """Restores from a checkpoint or a SavedModel. Variables that are added later are filled then."""
        root, attached = self._objects()
        if save_path is None:
            return Status(None, root, attached)
        path = as_path(save_path)
        is_model = Path(path, layout.MODEL).exists()
        restoration = Restoration(layout.read(Path(path))[1] if is_model else bundles.Bundle.open(path))
        restoration.fill((root, 0, None, ""), (self, 0, None, ""))
        return Status(restoration, root, attached)

    def restore(self, save_path: PathLike | None, options: CheckpointOptions | None = None) -> Status:
        """Like `read`, and the numbering of `save` goes on from the checkpoint's."""
        _ = self.save_counter
        return self.read(save_path)

    def sync(self) -> None:
        """Waits for saves in progress, of which there are never any."""


def write_state(directory: str, prefixes: list[str], **times: Any) -> None:
    """Lists a folder's checkpoints, the latest last. The paths are relative, so the folder can move."""
    names = [os.path.relpath(prefix, directory or ".") for prefix in prefixes]
    listing = messages.CheckpointState(model_checkpoint_path=names[-1], all_model_checkpoint_paths=names, **times)
    with files.replacing(Path(directory, "checkpoint")) as [stream]:
        stream.write(text_format.MessageToString(listing).encode())


def get_checkpoint_state(checkpoint_dir: PathLike, latest_filename: str | None = None) -> Any:
    """The folder's list of checkpoints as a CheckpointState message, or None if it has none."""
    directory = as_path(checkpoint_dir)
    path = Path(directory, latest_filename or "checkpoint")
    if not path.is_file():
        return None
    try:
        listing = text_format.Parse(path.read_text("utf-8-sig"), messages.CheckpointState())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise DataLossError(None, None, f"{path} is damaged: {error}") from None

    def located(name: str) -> str:
        # An absolute path goes stale when the folder is moved.
        prefix, moved = os.path.join(directory, name), os.path.join(directory, os.path.basename(name))
        return moved if not _exists(prefix) and _exists(moved) else prefix

    listing.model_checkpoint_path = located(listing.model_checkpoint_path)
    listing.all_model_checkpoint_paths[:] = [located(name) for name in listing.all_model_checkpoint_paths]
    return listing


def _exists(prefix: str) -> bool:
    index = bundles.index_path(prefix)
    with files.reading(index) as locate:
        return locate(index).exists()


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was last saved in a folder, or None."""
    listing = get_checkpoint_state(checkpoint_dir, latest_filename)
    return listing.model_checkpoint_path if listing and _exists(listing.model_checkpoint_path) else None


class CheckpointReader:
    """The tensors of a checkpoint, by name."""

    def __init__(self, prefix: str) -> None:
        self._bundle = bundles.Bundle.open(prefix)

    def has_tensor(self, tensor_str: str) -> bool:
        return tensor_str in self._bundle

    def get_tensor(self, tensor_str: str) -> Any:
        return self._bundle.read(tensor_str)[()]

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._bundle.describe(name)[0] for name in self._bundle.names()}

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: self._bundle.describe(name)[1] for name in self._bundle.names()}


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """A reader for the checkpoint with this prefix, or for the latest one in this folder."""
    path = as_path(ckpt_dir_or_file)
    prefix = latest_checkpoint(path) if os.path.isdir(path) else path
    if prefix is None:
        raise ValueError(f"The folder {path} has no checkpoint.")
    return CheckpointReader(prefix)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor in a checkpoint."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """One tensor of a checkpoint, as a NumPy value."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
