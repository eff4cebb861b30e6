"""Callbacks that write the logs to files."""

import csv
import os
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.keras.callbacks.base import Callback


class CSVLogger(Callback):
    """Writes the logs of each epoch as a row of a CSV file."""

    filename: Any
    separator: str = ","
    append: bool = False

    def _opened(self, mode: str) -> Any:
        return open(self.filename if tf.distribute.is_chief() else os.devnull, mode, newline="", encoding="utf-8")

    def on_train_begin(self, logs: Any = None) -> None:
        with self._opened("a+" if self.append else "w+") as file:
            file.seek(0)
            self._columns = next(csv.reader(file, delimiter=self.separator), None)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        with self._opened("a") as file:
            writer = csv.writer(file, delimiter=self.separator)
            if self._columns is None:
                self._columns = ["epoch", *sorted(logs)]
                writer.writerow(self._columns)
            writer.writerow([epoch, *(np.asarray(logs.get(name, "NA")).tolist() for name in self._columns[1:])])


class TensorBoard(Callback):
    """Writes each epoch's logs, and every `histogram_freq` epochs the weights, as event files under `log_dir`.

    `update_freq` is "epoch", "batch" or a number of batches. No graph is written, whatever `write_graph` says.
    """

    log_dir: Any = "logs"
    histogram_freq: int = 0
    write_graph: bool = True
    _: KW_ONLY
    update_freq: Any = "epoch"

    def _setup(self) -> None:
        self._writers: dict[str, Any] = {}
        if self.update_freq != "epoch":
            self.on_train_batch_end = self._log_batch

    def _writing(self, part: str, step: int) -> Any:
        if part not in self._writers:
            self._writers[part] = tf.summary.create_file_writer(os.path.join(self.log_dir, part))
        return self._writers[part].as_default(step)

    def _log_batch(self, batch: int, logs: Any) -> None:
        step = int(self.model.optimizer.iterations)
        if self.update_freq == "batch" or step % self.update_freq == 0:
            with self._writing("train", step):
                for name, value in logs.items():
                    tf.summary.scalar(f"batch_{name}", np.mean(value))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for name, value in {"learning_rate": self.model.optimizer.learning_rate, **logs}.items():
            with self._writing("validation" if name.startswith("val_") else "train", epoch):
                tf.summary.scalar(f"epoch_{name.removeprefix('val_')}", np.mean(value))
        for weight in self.model.weights if self.histogram_freq and epoch % self.histogram_freq == 0 else ():
            with self._writing("train", epoch):
                tf.summary.histogram(f"{getattr(weight, 'path', weight.name)}/histogram", weight)

    def on_train_end(self, logs: Any = None) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
