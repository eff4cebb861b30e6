"""The progress bar."""

import math
import sys
from typing import IO, Any

import tensorgraph as tf
from tensorgraph.training.extension import Extension
from tensorgraph.training.reporter import as_number
from tensorgraph.training.trainer import Trainer
from tensorgraph.training.updaters import StandardUpdater


class ProgressBar(Extension):
    """Shows the epoch, the loss, the speed and the time left, as text or in a notebook as a widget.

    `training_length` is a pair such as `(20, "epoch")`, by default that of the stop trigger.
    """

    def __init__(
        self,
        training_length: tuple[float, str] | None = None,
        update_interval: int = 100,
        bar_length: int | None = None,
        out: IO[str] | None = None,
    ) -> None:
        self._length, self._interval, self._out = training_length, update_interval, out
        self._format = bar_length and f"{{l_bar}}{{bar:{bar_length}}}{{r_bar}}"
        self._bar: Any = None

    def initialize(self, trainer: Trainer) -> None:
        from tqdm.auto import tqdm

        self._trainer = trainer
        self._length = self._length or getattr(trainer.stop_trigger, "get_training_length", lambda: None)()
        out, start = self._out or sys.stdout, trainer.updater.iteration
        if tf.distribute.is_chief():
            self._bar = tqdm(total=self._total(), file=out, initial=start, unit="step", bar_format=self._format or None)

    def _total(self) -> int | None:
        updater, (period, unit) = self._trainer.updater, self._length or (0, "")
        if unit != "epoch":
            return int(period) or None
        if updater.epoch_detail:
            return round(period * updater.iteration / updater.epoch_detail)
        batches = updater._main.length if isinstance(updater, StandardUpdater) else None
        return round(period * batches) if batches else None

    def __call__(self, trainer: Trainer) -> None:
        if self._bar is not None and (trainer.updater.iteration % self._interval == 0 or trainer.updater.is_new_epoch):
            self._update()

    def _update(self) -> None:
        bar, updater = self._bar, self._trainer.updater
        of = f"/{self._length[0]:g}" if self._length and self._length[1] == "epoch" else ""
        bar.set_description(f"epoch {max(math.ceil(updater.epoch_detail), 1)}{of}", refresh=False)
        if (loss := as_number(self._trainer.observation.get("main/loss"))) is not None:
            bar.set_postfix_str(f"loss={loss:.4f}", refresh=False)
        bar.total = self._total()
        if bar.total and hasattr(bar, "container"):  # A widget keeps the total that it was made with, or had none.
            widget = bar.container.children[1]
            widget.max, widget.bar_style, widget.layout.width = bar.total, "", None
        bar.update(updater.iteration - bar.n)

    def finalize(self) -> None:
        if self._bar is not None:
            self._update()
            self._bar.close()
