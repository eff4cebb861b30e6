"""The files of a SavedModel's folder, which are replaced and read as one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import bundles, files, messages

MODEL, VARIABLES, ASSETS = "saved_model.pb", "variables/variables", "assets"


def write(folder: Path, model: Any, arrays: Mapping[str, np.ndarray]) -> None:
    encoded, prefix = model.SerializeToString(deterministic=True), folder / VARIABLES
    paths = bundles.data_path(prefix), bundles.index_path(prefix), folder / MODEL
    with files.replacing(*paths) as (data, index, stream):
        bundles.dump(arrays, data, index)
        stream.write(encoded)
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # TensorFlow's, of the model that was here before.


def read(folder: Path) -> tuple[Any, bundles.Bundle]:
    """The SavedModel message and the open bundle of its variables."""
    with files.reading(folder / MODEL) as locate:
        path = locate(folder / MODEL)
        if not path.is_file():
            raise FileNotFoundError(f"There is no SavedModel in {folder}: it has no file {MODEL}.")
        model = messages.parse(messages.SavedModel, path.read_bytes(), path)
        return model, bundles.Bundle(str(folder / VARIABLES), locate)
