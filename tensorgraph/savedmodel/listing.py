"""Finds checkpoints: by their prefixes, and through the file `checkpoint` that lists those of a folder."""

import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from tensorgraph.formats import bundles, files, messages
from tensorgraph.graph.context import state
from tensorgraph.graph.errors import NotFoundError, UnimplementedError
from tensorgraph.savedmodel import layout

PathLike = str | bytes | os.PathLike
LISTING = "checkpoint"
MAX_LISTING = 1 << 24


def as_path(path: Any) -> str:
    """A path that is given as text, bytes, a `Path` or a string tensor."""
    if state.builder is not None:
        raise RuntimeError("Files cannot be saved or loaded in a traced function. Do it outside, eagerly.")
    name = os.fsdecode(path.numpy() if hasattr(path, "numpy") else path).removeprefix("file://")
    if re.match(r"\w\w+://", name):
        raise UnimplementedError(None, None, f"Only local files are supported, not {name}.")
    return name


def exists(prefix: str) -> bool:
    index = bundles.index_path(prefix)
    with files.reading(index) as locate:
        return os.path.exists(locate(index))


def open_bundle(path: str) -> bundles.Bundle:
    """The checkpoint with this prefix, or the variables of the SavedModel in this folder."""
    # A SavedModel's variables are replaced together with it, so only it can say which files are whole.
    for folder in (path, path.removesuffix(layout.VARIABLES)):
        if layout.exists(Path(folder)):
            return layout.variables(Path(folder))
    try:
        return bundles.Bundle.open(path)
    except NotFoundError as error:
        if exists(path) or not os.path.exists(path):
            raise
        hint = "Give a checkpoint's prefix, without `.index`. tf.train.latest_checkpoint(folder) finds the latest."
        raise NotFoundError(None, None, f"{error} {hint}") from None


def write_listing(directory: str, prefixes: list[str], **times: Any) -> None:
    """Lists a folder's checkpoints, the latest last. The paths are relative, so the folder can move."""
    names = [os.path.relpath(prefix, directory or ".") for prefix in prefixes]
    listing = messages.CheckpointState(model_checkpoint_path=names[-1], all_model_checkpoint_paths=names, **times)
    with files.replacement(Path(directory, LISTING)) as new:
        new.last.write(text_format.MessageToString(listing).encode())


def get_checkpoint_state(checkpoint_dir: PathLike, latest_filename: str | None = None) -> Any:
    """The folder's list of checkpoints as a CheckpointState message, or None if it has none."""
    directory = as_path(checkpoint_dir)
    path = Path(directory, latest_filename or LISTING)
    if not path.is_file():
        return None
    with files.open_regular(path, MAX_LISTING) as file:
        try:
            listing = text_format.Parse(file.read().decode("utf-8-sig"), messages.CheckpointState())
        except (text_format.ParseError, ValueError) as error:
            raise files.damaged(path, error) from None
    names = [listing.model_checkpoint_path, *listing.all_model_checkpoint_paths]
    if not all(name and "\0" not in name for name in names):
        raise files.damaged(path, "a checkpoint in it has no name")

    def located(name: str) -> str:
        # An absolute path goes stale when the folder is moved.
        prefix, moved = os.path.join(directory, name), os.path.join(directory, os.path.basename(name))
        return moved if moved != prefix and not exists(prefix) and exists(moved) else prefix

    listing.model_checkpoint_path = located(names[0])
    listing.all_model_checkpoint_paths[:] = map(located, names[1:])
    return listing


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was last saved in a folder, or None."""
    with files.reading(Path(as_path(checkpoint_dir), LISTING)):  # Or a manager might delete it in between.
        listing = get_checkpoint_state(checkpoint_dir, latest_filename)
        return listing.model_checkpoint_path if listing and exists(listing.model_checkpoint_path) else None


def checkpoints_iterator(
    checkpoint_dir: PathLike,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yields a folder's latest checkpoint whenever there is a new one.

    It ends when none has come for `timeout` seconds, unless `timeout_fn` is given and returns False.
    """
    seen, since = "", time.monotonic()
    while True:
        now = time.monotonic()
        if (latest := latest_checkpoint(checkpoint_dir)) and latest != seen:
            yield (seen := latest)
            time.sleep(max(now + min_interval_secs - time.monotonic(), 0))
        elif timeout is None or now - since < timeout:
            time.sleep(0.1)
            continue
        elif timeout_fn is None or timeout_fn():
            return
        since = time.monotonic()
