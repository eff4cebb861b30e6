"""Taking snapshots, resuming from the latest, and deleting old ones."""

import functools
import glob
import string
import warnings
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

import tensorgraph as tf
from tensorgraph.training.extension import Extension
from tensorgraph.training.extensions.logs import output
from tensorgraph.training.serialization import header, load_snapshot, save_snapshot
from tensorgraph.training.trainer import Trainer

_DAMAGED = (tf.errors.DataLossError, tf.errors.NotFoundError)


class snapshot(Extension):
    """Saves the trainer, or else `target`, under `filename`, which is formatted with the trainer.

    With `autoload`, the run starts from the latest such snapshot. `n_retains` limits how many are kept.
    None is taken while `condition()` is false. `savefun(path, target)` replaces `save_snapshot`.
    """

    trigger, priority = (1, "epoch"), -100

    def __init__(
        self,
        savefun: Callable[[str, Any], Any] | None = None,
        filename: str = "snapshot_iter_{.updater.iteration}",
        *,
        target: Any = None,
        condition: Callable[[], bool] | None = None,
        snapshot_on_error: bool = False,
        n_retains: int = -1,
        autoload: bool = False,
    ) -> None:
        if not (savefun is None or callable(savefun)):
            raise TypeError(f"`savefun` is a function, not {savefun!r}. Pass a name as `filename=`.")
        if savefun is not None and (autoload or n_retains > 0):
            raise ValueError("The files of a `savefun` can be neither loaded nor deleted for you.")
        self.filename, self.n_retains, self.autoload = filename, n_retains, autoload
        self._on_all_workers = savefun is None
        self._save = savefun or functools.partial(save_snapshot, series=filename)
        self._target, self._condition, self._on_error = target, condition, snapshot_on_error

    def __call__(self, trainer: Trainer) -> None:
        if self._take(trainer) and tf.distribute.is_chief():
            for prefix in self._taken(trainer, [])[self.n_retains :] if self.n_retains > 0 else ():
                for path in [f"{prefix}.index", *glob.glob(f"{glob.escape(prefix)}.data-*")]:
                    Path(path).unlink()

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        if self._on_error and trainer.updater.iteration:
            self._take(trainer)  # It may hold NaN, so it must not push out a good one.

    def _take(self, trainer: Trainer) -> bool:
        wanted = self._condition is None or self._condition()
        if wanted and (self._on_all_workers or tf.distribute.is_chief()):
            self._save(str(output(trainer, self.filename.format(trainer))), self._target_of(trainer))
        return wanted

    def _target_of(self, trainer: Trainer) -> Any:
        return trainer if self._target is None else self._target

    def _taken(self, trainer: Trainer, damage: list[Exception]) -> list[str]:
        """The snapshots that were written under `filename`, the latest first."""
        pieces = string.Formatter().parse(self.filename)
        pattern = "".join(glob.escape(text) + ("" if field is None else "*") for text, field, _, _ in pieces)
        found = {}
        for index in glob.glob(f"{pattern}.index", root_dir=output(trainer, ".")):
            prefix = str(output(trainer, index.removesuffix(".index")))
            try:
                if (facts := header(prefix)).get("series") == self.filename:
                    found[prefix] = facts["written"]
            except _DAMAGED as error:
                damage.append(error)
        return sorted(found, key=found.__getitem__, reverse=True)

    def _resume(self, trainer: Trainer) -> None:
        self._load_latest(trainer)
        if self.autoload and (strategy := getattr(trainer.updater, "_replicated_by", None)):
            iterations = strategy._share(trainer.updater.iteration, "resume")
            if len(set(iterations)) > 1:
                raise ValueError(
                    f"The workers would resume at the iterations {iterations}. All must see {trainer.out}."
                )

    def _load_latest(self, trainer: Trainer) -> None:
        damage: list[Exception] = []
        for prefix in self._taken(trainer, damage) if self.autoload else ():
            try:
                load_snapshot(prefix, self._target_of(trainer))
            except _DAMAGED as error:
                damage.append(error)
                continue
            if damage:
                warnings.warn(f"Resuming from {prefix}, since another snapshot is damaged: {damage[0]}", stacklevel=5)
            return
        if damage:  # Starting afresh would write over what may yet be repaired.
            raise damage[0]


def snapshot_object(target: Any, filename: str, savefun: Any = None, **options: Any) -> snapshot:
    """Saves one object, such as the model. `tf.train.Checkpoint(model).restore(path)` reads the file too."""
    extension = snapshot(savefun, filename, target=target, **options)
    extension.name = "snapshot_object"
    return extension
