"""Lets `fit` go on where a run that was killed has stopped."""

from pathlib import Path
from typing import Any

import tensorgraph as tf
from tensorgraph.keras.callbacks.steering import Saver


class BackupAndRestore(Saver):
    """Saves the weights and the optimizer after each epoch, and starts `fit` from the latest such file.

    If `save_freq` is a number, it also saves every so many batches, and a restart takes that epoch's data from the
    start. A file is always replaced whole, so `double_checkpoint` is only a hint.
    """

    backup_dir: Any
    save_freq: Any
    double_checkpoint: bool = False
    delete_checkpoint: bool = True

    def _backups(self) -> dict[int, Path]:
        """By how many epochs were complete."""
        paths = Path(self.backup_dir).glob("backup-[0-9]*.weights.h5")
        return {int(path.name.removeprefix("backup-").partition(".")[0]): path for path in paths}

    def on_train_begin(self, logs: Any = None) -> None:
        latest = max(backups := self._backups(), default=None)
        if len(set(seen := self.model.distribute_strategy._share(latest, "resume"))) > 1:
            raise ValueError(f"The workers would resume after the epochs {seen}. All must see {self.backup_dir}.")
        if latest is not None:
            self.model.load_weights(backups[latest])
            self.params["resumed_epoch"] = latest

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._save(logs)

    def _save(self, logs: Any, batch: int | None = None) -> None:
        epochs = self._epoch + (batch is None)
        self.model.save_weights(Path(self.backup_dir, f"backup-{epochs}.weights.h5"))
        self._delete(but=epochs)

    def on_train_end(self, logs: Any = None) -> None:
        if self.delete_checkpoint:
            self._delete(but=None)

    def _delete(self, but: int | None) -> None:
        with tf.distribute.saving() as writes:
            for epochs, path in self._backups().items() if writes else ():
                if epochs != but:
                    path.unlink()
