"""A checkpoint's tensors by name, without the objects that they belong to."""

import os
from pathlib import Path
from typing import Any

from tensorgraph.formats import files
from tensorgraph.graph.dtypes import DType
from tensorgraph.savedmodel import layout
from tensorgraph.savedmodel.listing import LISTING, PathLike, as_path, latest_checkpoint, open_bundle


class CheckpointReader:
    """The tensors of a checkpoint, object-based or name-based."""

    def __init__(self, prefix: PathLike) -> None:
        self._bundle = open_bundle(as_path(prefix))

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Whether there is a tensor of this key."""
        return os.fsdecode(tensor_str) in self._bundle

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """The tensor of this key, as a NumPy value."""
        return self._bundle.read(os.fsdecode(tensor_str))[()]

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._bundle.describe(name)[0] for name in self._bundle.names()}

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: self._bundle.shape(name) for name in self._bundle.names()}

    def debug_string(self) -> bytes:
        """A line for each tensor."""
        shapes, dtypes = self.get_variable_to_shape_map(), self.get_variable_to_dtype_map()
        return "".join(f"{name} ({dtypes[name].name}) {shape}\n" for name, shape in shapes.items()).encode()


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """A reader for the checkpoint with this prefix, or for the latest one in this folder."""
    path = as_path(ckpt_dir_or_file)
    if not os.path.isdir(path):
        return CheckpointReader(path)
    with files.reading(Path(path, LISTING)):
        prefix = latest_checkpoint(path)
        if prefix is None and not layout.exists(Path(path)):
            raise ValueError(f"The folder {path} has no checkpoint.")
        return CheckpointReader(prefix or path)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """The name and shape of each tensor in a checkpoint."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    """One tensor of a checkpoint, as a NumPy value."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
