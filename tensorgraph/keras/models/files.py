"""Saving and loading models.

Weights are a checkpoint of two lists, `weights` and `optimizer`. Under a name that ends in .keras or .h5, that
checkpoint is the folder `weights` of one zip file, and a whole model has model.json beside it.
"""

import contextlib
import json
import os
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorgraph as tf
from tensorgraph.keras.configs import custom_object_scope, deserialize, serialize
from tensorgraph.keras.layers.layer import each
from tensorgraph.keras.symbols import KerasTensor, infer
from tensorgraph.keras.weights import assign_all

_ARCHIVES, _PREFIX, _DESCRIPTION = (".keras", ".h5"), "weights/checkpoint", "model.json"


def _checkpoint(model: Any) -> Any:
    if not (model.built or model.weights):
        raise ValueError(f"The model {model.name} has no weights yet. Call it, or build it, first.")
    trained = getattr(model.optimizer, "built", False)
    return tf.train.Checkpoint(weights=model.weights, optimizer=model.optimizer.variables if trained else [])


def _check_free(path: Path, overwrite: bool) -> None:
    if not overwrite and tf.distribute.is_chief() and (path.exists() or Path(f"{path}.index").exists()):
        raise FileExistsError(f"{path} exists, and overwrite is False.")


def _write_archive(model: Any, path: Path, description: str | None) -> None:
    checkpoint = _checkpoint(model)
    with tf.distribute.saving() as writes:
        _write_zip(checkpoint, path, description) if writes else checkpoint.write(path)  # Only the chief's writes.


def _write_zip(checkpoint: Any, path: Path, description: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # So that the old file stays until the new is whole.
        checkpoint.write(Path(folder, _PREFIX))
        with zipfile.ZipFile(Path(folder, "archive"), "w") as archive:
            for part in sorted(Path(folder).glob(f"{_PREFIX}.*")):
                archive.write(part, part.relative_to(folder))
            if description is not None:
                archive.writestr(_DESCRIPTION, description)
        os.replace(Path(folder, "archive"), path)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    with path.open("rb") as stream, tempfile.TemporaryDirectory() as folder:
        try:
            with zipfile.ZipFile(stream) as archive:
                archive.getinfo(f"{_PREFIX}.index")
                archive.extractall(folder)
        except (zipfile.BadZipFile, KeyError):
            raise ValueError(
                f"{path} is damaged, or tensorgraph did not write it. Keras's own files hold HDF5, which is not "
                "read here. Bring such a model over with get_weights and set_weights, or with export."
            ) from None
        yield Path(folder)


def save_weights(model: Any, filepath: Any, overwrite: bool = True) -> None:
    """Writes the weights and the optimizer's state: as one file if the name ends in .h5, else as a checkpoint."""
    _check_free(path := Path(filepath), overwrite)
    if path.suffix in _ARCHIVES:
        _write_archive(model, path, None)
    else:
        _checkpoint(model).write(path)


def load_weights(model: Any, filepath: Any, skip_mismatch: bool = False) -> None:
    """Reads what `save_weights` or `save` wrote. If one weight does not fit nothing changes, unless it is skipped."""
    _checkpoint(model)
    if (path := Path(filepath)).suffix not in _ARCHIVES:
        return _load(model, path, skip_mismatch)
    with _unpacked(path) as folder:
        _load(model, folder / _PREFIX, skip_mismatch)


def _load(model: Any, prefix: Path, skip_mismatch: bool) -> None:
    reader = tf.train.load_checkpoint(prefix)

    def stored(name: str) -> list[Any]:
        values: list[Any] = []
        while reader.has_tensor(key := f"{name}/{len(values)}/.ATTRIBUTES/VARIABLE_VALUE"):
            values.append(reader.get_tensor(key))
        return values

    weights, values, state = model.weights, stored("weights"), stored("optimizer")
    if not values and weights:
        raise ValueError(f"save_weights did not write {prefix}. Restore it with tf.train.Checkpoint.")
    if skip_mismatch:
        fitting = [k for k, (variable, value) in enumerate(zip(weights, values)) if variable.shape == value.shape]
        if len(fitting) < len(weights):
            warnings.warn(f"Only {len(fitting)} of the model's {len(weights)} weights were loaded.", stacklevel=3)
        weights, values = [weights[k] for k in fitting], [values[k] for k in fitting]
    assign_all(weights, values, f"the model {model.name}")
    if state and model.optimizer is not None:
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
        try:
            model.optimizer.set_weights(state)
        except ValueError as error:
            warnings.warn(f"The saved state of the optimizer was not loaded. {error}", stacklevel=3)


def save(model: Any, filepath: Any, overwrite: bool = True, include_optimizer: bool = True) -> None:
    """Writes the architecture, what was given to `compile` and the weights to one file, for `load_model`."""
    if (path := Path(filepath)).suffix not in _ARCHIVES:
        raise ValueError(f"The name of a model's file ends in .keras, unlike {path}. For a SavedModel, use export.")
    _check_free(path, overwrite)
    specs = model._input_specs()
    description = {"version": 1, "model": model, "inputs": specs and each(_described, specs)}
    if model.compiled and include_optimizer:
        description["compile"] = {"optimizer": model.optimizer, **model._objectives.config}
    _write_archive(model, path, json.dumps(serialize(description)))


def _described(spec: Any) -> str:
    return json.dumps([spec.shape.as_list(), spec.dtype.name])


def built_like(model: Any, specs: Any) -> Any:
    if specs is not None and model._wiring is None:
        infer(model, [each(lambda spec: KerasTensor(spec.shape, spec.dtype), specs)], {})
    return model


def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True, safe_mode: bool = True) -> Any:
    """The model that `save` wrote. No code is ever read from the file, so `safe_mode` always holds."""
    if (path := Path(filepath)).is_dir():
        raise ValueError(f"{path} is a folder. Load a SavedModel with tf.saved_model.load.")
    with _unpacked(path) as folder, custom_object_scope(custom_objects or {}):
        if not (folder / _DESCRIPTION).exists():
            raise ValueError(f"{path} has only weights. Make the model, and call its load_weights.")
        description = json.loads((folder / _DESCRIPTION).read_text())
        if description["version"] != 1:
            raise ValueError(f"{path} is from a later version of tensorgraph.")
        specs = description["inputs"] and each(lambda text: tf.TensorSpec(*json.loads(text)), description["inputs"])
        model = built_like(deserialize(description["model"]), specs)
        if compile and "compile" in description:
            model.compile(**deserialize(description["compile"]))
        _load(model, folder / _PREFIX, False)
    return model


def serving_function(model: Any, input_signature: Any) -> Any:
    if input_signature is None and model._input_specs() is None:
        raise ValueError(f"The model {model.name} has never been called. Call it once, or give an input_signature.")
    return tf.function(lambda *inputs: model(*inputs, training=False), input_signature or [model._input_specs()])


def export(
    model: Any, filepath: Any, format: str = "tf_saved_model", verbose: Any = None, input_signature: Any = None
) -> None:
    """Writes the model for inference: as ONNX, or as a SavedModel with `serve` and the signature serving_default."""
    if format not in ("tf_saved_model", "onnx"):
        raise ValueError(f"The formats are 'tf_saved_model' and 'onnx', not {format!r}.")
    root: Any = tf.Module()
    root.serve = serving_function(model, input_signature)
    concrete = root.serve.get_concrete_function()
    for name in ("weights", "variables", "trainable_variables", "non_trainable_variables"):
        vars(root)[name] = getattr(model, name)  # Most are properties of a Module, which cannot be set.
    if format == "onnx":
        tf.onnx.export(concrete, filepath)
    else:
        tf.saved_model.save(root, filepath, {"serve": concrete, "serving_default": concrete})
    if verbose:
        print(f"Saved the model {model.name} to {filepath}.")
