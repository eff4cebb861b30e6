"""The files of a SavedModel's folder, which are replaced and read as one."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import bundles, files, messages

MODEL, VARIABLES, ASSETS = "saved_model.pb", "variables/variables", "assets"
MAX_MODEL = (1 << 31) - 1  # The bytes of the largest protobuf message.
# The fingerprint is TensorFlow's, of the model that was here before.
_REPLACED = [VARIABLES + bundles.SHARDS, f"{VARIABLES}.index", ASSETS, "fingerprint.pb"]


def write(folder: Path, model: Any, arrays: Mapping[str, np.ndarray], assets: Mapping[str, Path] | None = None) -> None:
    """`assets` are the files to copy, by their names in the model."""
    encoded, prefix = model.SerializeToString(deterministic=True), str(folder / VARIABLES)
    with files.replacement(folder / MODEL, _REPLACED) as new:
        for name, source in (assets or {}).items():
            with files.open_regular(Path(source)) as original, new.create(folder / ASSETS, name) as copy:
                shutil.copyfileobj(original, copy)
        with new.create(bundles.index_path(prefix)) as index:
            index.write(bundles.write_shards(new, prefix, arrays))
        new.last.write(encoded)


def exists(folder: Path) -> bool:
    with files.reading(folder / MODEL) as locate:
        return locate(folder / MODEL).is_file()


@dataclass
class Export:
    """A SavedModel message, and the open bundle of its variables unless it has no index."""

    folder: Path
    model: Any
    bundle: bundles.Bundle | None
    locate: files.Locate

    def asset(self, filename: str) -> Path:
        """Where an asset is. A name or a link that leads out of the model's folder is refused."""
        path = self.locate(self.folder / ASSETS) / filename
        if not os.path.lexists(path):  # A save that died may have moved some of them.
            path = self.folder / ASSETS / filename
        if not (files.is_inside(path, self.folder) and all(files.is_inside(x, self.folder) for x in path.rglob("*"))):
            raise files.damaged(self.folder / MODEL, f"the asset {filename!r} lies outside its folder")
        return path


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Export]:
    """No save changes the folder during the block."""
    with files.reading(folder / MODEL) as locate:
        if not (path := locate(folder / MODEL)).is_file():
            raise FileNotFoundError(f"There is no SavedModel in {folder}: it has no file {MODEL}.")
        with files.open_regular(path, MAX_MODEL) as file:
            model = messages.parse(messages.SavedModel, file.read(), path)
        has_variables = locate(bundles.index_path(folder / VARIABLES)).exists()
        yield Export(folder, model, variables(folder) if has_variables else None, locate)


def variables(folder: Path) -> bundles.Bundle:
    with files.reading(folder / MODEL) as locate:
        # A cache of downloads links every file, the model's own too, to a store.
        homes = folder, Path(os.path.realpath(locate(folder / MODEL))).parent

        def confined(path: Path) -> Path:
            if not any(files.is_inside(locate(path), home) for home in homes):
                raise files.damaged(folder, f"a link leads {path.relative_to(folder)} outside it")
            return locate(path)

        return bundles.Bundle(str(folder / VARIABLES), confined)
