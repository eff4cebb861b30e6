"""tf.train.CheckpointManager: numbers checkpoints, and deletes the old ones."""

import glob
import os
import time
from collections.abc import Callable
from typing import Any

from tensorgraph.formats import bundles, files
from tensorgraph.savedmodel.checkpoint import Checkpoint, CheckpointOptions, after_saving, saving_in
from tensorgraph.savedmodel.listing import PathLike, as_path, exists, get_checkpoint_state, write_listing


class CheckpointManager:
    """Keeps the last `max_to_keep` checkpoints in a folder, or all if that is None.

    It goes on from the folder's list. Managers that share a folder take turns, and each lists its own saves.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: PathLike,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be positive or None, but it is {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("checkpoint_interval needs a step_counter.")
        self.checkpoint, self.directory = checkpoint, as_path(directory)
        self.checkpoint_interval, self._step_counter = checkpoint_interval, step_counter
        self._max_to_keep, self._hours = max_to_keep, keep_checkpoint_every_n_hours
        self._stem, self._init_fn = os.path.join(self.directory, checkpoint_name), init_fn
        self._last_step, now = last_checkpoint_step, time.time()
        self.latest_checkpoint: str | None = None
        self._times: dict[str, float] = {}  # Of the checkpoints that may be deleted, oldest first.
        self._preserved = now - 1  # The time of the last one that is kept for good.
        if listing := get_checkpoint_state(self.directory):
            self.latest_checkpoint = listing.model_checkpoint_path
            self._preserved = min(listing.last_preserved_timestamp, now)
            # Those without a time were not written by a manager, so they are not ours to delete.
            times = zip(listing.all_model_checkpoint_paths, listing.all_model_checkpoint_timestamps)
            self._times = {prefix: min(saved, now) for prefix, saved in times if saved > self._preserved}

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes of the managed checkpoints, oldest first."""
        return list(self._times)

    def save(
        self, checkpoint_number: Any = None, check_interval: bool = True, options: CheckpointOptions | None = None
    ) -> str | None:
        """Saves and returns the prefix, or None if `checkpoint_interval` steps have not passed."""
        step = None if self.checkpoint_interval is None else int(self._step_counter)
        if step is not None and self._last_step is not None:
            early = check_interval and step < self._last_step + (self.checkpoint_interval or 0)
            if early or step == self._last_step:
                return None
        stem = as_path(self._stem)
        with saving_in(self.directory) as writes:  # Throughout, so that the list's latest always exists.
            if writes:
                _settle_dead_saves(stem)
            else:  # A program for TensorFlow gives each worker a folder, and deletes it after every save.
                os.makedirs(self.directory, exist_ok=True)
            prefix = self.checkpoint._write_next(stem, checkpoint_number, options)
            self._record(prefix, writes)
        self._last_step = step
        return after_saving(prefix, options)

    def _record(self, latest: str, writes: bool) -> None:
        place = os.path.realpath(latest)  # The list may spell it in another way.
        times = {x: saved for x, saved in self._times.items() if os.path.realpath(x) != place and exists(x)}
        times[latest], preserved, expired = time.time(), self._preserved, []
        for prefix in list(times)[: -self._max_to_keep] if self._max_to_keep else ():
            saved = times.pop(prefix)
            if self._hours and saved - preserved >= 3600 * self._hours:
                preserved = saved
            elif os.path.dirname(os.path.abspath(prefix)) == os.path.dirname(os.path.abspath(self._stem)):
                expired.append(prefix)  # The list of a copied folder may name the original's files.
        stamps = {"all_model_checkpoint_timestamps": times.values(), "last_preserved_timestamp": preserved}
        if writes:
            write_listing(self.directory, list(times), **stamps)
        self.latest_checkpoint, self._times, self._preserved = latest, times, preserved
        for prefix in expired if writes else ():  # Only now, so that the list never names a deleted checkpoint.
            bundles.remove_bundle(prefix)

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and returns its prefix. If there is none, calls `init_fn`."""
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            if self.checkpoint_interval is not None:
                self._last_step = int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def sync(self) -> None:
        """Waits for saves in progress, of which there are never any."""


def _settle_dead_saves(stem: str) -> None:
    """Frees the space of saves that were killed, whose numbers may never be used again."""
    for suffix in (f".index{files.DRAFT}", f".index{files.STAGED}"):
        for path in glob.glob(f"{glob.escape(stem)}-[0-9]*{suffix}"):
            files.settle(*bundles.files_of(path.removesuffix(suffix)))
