"""Means of the observations: in a file, on the screen and for TensorBoard."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import tensorgraph as tf
from tensorgraph.training.extension import PRIORITY_WRITER, Extension, make_extension
from tensorgraph.training.extensions.weights import weights
from tensorgraph.training.reporter import Means
from tensorgraph.training.serialization import PathLike, Serializer
from tensorgraph.training.trainer import Trainer
from tensorgraph.training.triggers import get_trigger

Entry = dict[str, Any]
COUNTERS = ("epoch", "iteration", "elapsed_time")


def output(trainer: Trainer, filename: PathLike) -> Path:
    """Where an extension's file goes."""
    if trainer.out is None:
        raise ValueError(f"There is nowhere to write {filename}: the trainer was made with out=None.")
    return Path(trainer.out, filename)


def write(path: Path, data: bytes) -> None:
    """Replaces a file at once, so that nobody reads half of it. Of several workers, only the chief does."""
    if not tf.distribute.is_chief():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(data)
    draft.replace(path)


class Averaging(Extension):
    """Sees every observation, and when its own trigger fires, adds their means and the `COUNTERS` to `log`."""

    def __init__(self, keys: str | Iterable[str] | None, trigger: Any) -> None:
        self._keys = None if keys is None else [keys] if isinstance(keys, str) else list(keys)
        self._interval, self._means = get_trigger(trigger), Means()
        self.log: list[Entry] = []

    def __call__(self, trainer: Trainer) -> None:
        seen, updater = trainer.observation, trainer.updater
        self._means.add(seen if self._keys is None else {key: seen[key] for key in self._keys if key in seen})
        if self._interval(trainer):
            if not self.log:
                trainer._expect([key for key in self._keys or () if key not in COUNTERS], self)
            counters = dict(zip(COUNTERS, (updater.epoch, updater.iteration, trainer.elapsed_time)))
            self.log.append(self._means.pop() | counters)
            self._show(trainer, self.log[-1])

    def _show(self, trainer: Trainer, entry: Entry) -> None:
        raise NotImplementedError

    def serialize(self, serializer: Serializer) -> None:
        self.log = serializer("log", self.log)
        serializer("means", self._means)
        serializer.part("interval", self._interval)


class LogReport(Averaging):
    """Keeps the means over each interval in `log`, and in the file `filename` as a JSON list, unless that is None.

    `postprocess` may change each entry first. `log_name` is an older spelling of `filename`.
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[Entry], Any] | None = None,
        filename: str | None = "log",
        *,
        log_name: str | None = "log",
    ) -> None:
        super().__init__(keys, trigger)
        self._postprocess, self._filename = postprocess, log_name if filename == "log" else filename
        self._lines: list[str] = []

    def initialize(self, trainer: Trainer) -> None:
        if self.log:  # A killed run may have logged beyond its last snapshot.
            self._write(trainer)

    def _show(self, trainer: Trainer, entry: Entry) -> None:
        if self._postprocess:
            self._postprocess(entry)
        self._write(trainer)

    def _write(self, trainer: Trainer) -> None:
        if self._filename and trainer.out:
            self._lines += (json.dumps(entry, default=float) for entry in self.log[len(self._lines) :])
            text = "[\n" + ",\n".join(self._lines) + "\n]\n"
            write(output(trainer, self._filename.format(**self.log[-1])), text.encode())


class PrintReport(Extension):
    """Prints a row with these keys for each entry of a LogReport, which is given by name or as itself."""

    def __init__(
        self, entries: Iterable[str], log_report: str | LogReport = "LogReport", out: IO[str] | None = None
    ) -> None:
        self._entries = [entries] if isinstance(entries, str) else list(entries)
        self._source, self._out, self._printed = log_report, out, 0
        self._report: Any = None

    def initialize(self, trainer: Trainer) -> None:
        self._report = trainer.get_extension(self._source) if isinstance(self._source, str) else self._source
        self._drives = all(entry.extension is not self._report for entry in trainer._entries.values())

    def __call__(self, trainer: Trainer) -> None:
        if self._drives:
            self._report(trainer)
        if len(log := self._report.log) > self._printed:
            if not self._printed:
                trainer._expect([key for key in self._entries if not any(key in entry for entry in log)], self)
            self._print_new()

    def finalize(self) -> None:
        if self._report is not None:  # It may have run after this.
            self._print_new()

    def _print_new(self) -> None:
        for entry in self._report.log[self._printed :]:
            if not self._printed:
                self._print(self._entries)
            values = (entry.get(key, "") for key in self._entries)
            self._print([f"{value:g}" if isinstance(value, float) else str(value) for value in values])
            self._printed += 1

    def _print(self, cells: list[str]) -> None:
        from tqdm import tqdm

        out = self._out or sys.stdout
        row = "  ".join(cell.ljust(max(len(key), 10)) for cell, key in zip(cells, self._entries))
        if tf.distribute.is_chief():
            tqdm.write(row.rstrip(), out)  # It goes above a progress bar.
            out.flush()

    def serialize(self, serializer: Serializer) -> None:
        if isinstance(self._source, LogReport):
            serializer("log_report", self._source)


class TensorBoard(Averaging):
    """Writes the means over each interval to an event file, in the trainer's folder or in `logdir` under it."""

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        logdir: PathLike = ".",
        histograms: bool = False,
    ) -> None:
        super().__init__(keys, trigger)
        self._logdir, self._histograms = logdir, histograms
        self._writer: Any = None

    def initialize(self, trainer: Trainer) -> None:
        self._writer = tf.summary.create_file_writer(output(trainer, self._logdir))

    def _show(self, trainer: Trainer, entry: Entry) -> None:
        with self._writer.as_default(step=entry["iteration"]):
            for key, value in entry.items():
                if key not in COUNTERS:
                    tf.summary.scalar(key, value)
            for name, variable in weights(trainer).items() if self._histograms else ():
                tf.summary.histogram(name, variable)

    def finalize(self) -> None:
        if self._writer is not None:
            self._writer.close()


def observe_value(observation_key: str, target_func: Callable[[Trainer], Any]) -> Callable[[Trainer], None]:
    """An extension that reports `target_func(trainer)`, by default once an epoch."""

    @make_extension((1, "epoch"), "observe_value", PRIORITY_WRITER)
    def observe(trainer: Trainer) -> None:
        trainer.observation[observation_key] = target_func(trainer)

    return observe


def observe_lr(optimizer_name: str = "main", observation_key: str = "lr") -> Callable[[Trainer], None]:
    """An extension that reports the learning rate, by default once an epoch."""

    def learning_rate(trainer: Any) -> float:
        return float(trainer.updater.get_optimizer(optimizer_name).learning_rate)

    return observe_value(observation_key, learning_rate)
