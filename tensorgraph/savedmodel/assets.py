"""Files that travel with a SavedModel."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.eager.tracking import Trackable
from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import string
from tensorgraph.graph.tensor import EagerTensor, Tensor, TensorLike


class AssetPath(EagerTensor):
    """A trace takes it as an input and never as a constant, so that a loaded model can be given another."""

    __slots__ = ()
    known: Any = property(lambda self: self._array if state.builder is None else None)


class Asset(Trackable, TensorLike):
    """A file or a folder that `save` copies into the SavedModel. Once loaded, `asset_path` names the copy."""

    dtype = string

    def __init__(self, path: Any) -> None:
        path = os.fsencode(path.numpy() if isinstance(path, Tensor) else path)
        self._path = AssetPath(np.array(path, object), string)

    @property
    def asset_path(self) -> Tensor:
        """The path, as a string scalar."""
        return self._path

    def _as_tensor(self) -> Tensor:
        return self._path

    __hash__ = object.__hash__
    __eq__: Any = object.__eq__


class AssetFiles:
    """What goes into the folder `assets`. Files of one name from several folders are numbered."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}
        self._names: dict[Path, str] = {}

    def add(self, asset: Asset | AssetPath) -> str:
        path = Path(os.path.abspath(os.fsdecode(asset._as_tensor().numpy())))
        if path not in self._names:
            if not path.exists():
                raise FileNotFoundError(f"The model was not saved, because its asset {path} does not exist.")
            names = (f"{path.name}{k or ''}" for k in range(len(self._names) + 1))
            name = self._names[path] = next(name for name in names if name not in self._names.values())
            inner = [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]
            self.files |= {Path(name, file.relative_to(path)).as_posix(): file for file in inner}
        return self._names[path]
