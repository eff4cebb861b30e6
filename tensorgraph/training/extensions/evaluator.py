"""Validation."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.training.classifier import call_on_batch
from tensorgraph.training.epochs import as_arguments, empty, is_endless, length
from tensorgraph.training.extension import PRIORITY_WRITER, Extension
from tensorgraph.training.replicas import is_divided, prepared, rows
from tensorgraph.training.reporter import Means, Reporter, Step, by_name, report, strategy_for
from tensorgraph.training.serialization import Serializer
from tensorgraph.training.trainer import Trainer


class Evaluator(Extension):
    """Runs `target` (or `eval_func`) compiled on a dataset, and reports the means under `validation/`.

    Batches count by their size. `eval_hook` is called with the evaluator before each pass.
    """

    trigger, priority, default_name = (1, "epoch"), PRIORITY_WRITER, "validation"

    def __init__(
        self,
        dataset: Iterable[Any],
        target: Any,
        converter: Callable[..., Any] | None = None,
        device: str | None = None,
        eval_hook: Callable[["Evaluator"], Any] | None = None,
        eval_func: Callable[..., Any] | None = None,
        *,
        progress_bar: bool = False,
    ) -> None:
        self._replicated_by = strategy_for(target)
        dataset = prepared(self._replicated_by, by_name(dataset)["main"])
        if is_endless(dataset):
            raise ValueError("The validation dataset is endless. Leave out `repeat`, or `take` some of it.")
        if length(dataset) == 0:
            raise empty(dataset, "validation")
        self.dataset, self.target, self.converter, self.device = dataset, target, converter, device
        self.eval_hook, self.eval_func, self._progress_bar = eval_hook, eval_func, progress_bar
        self._step = Step(self._validate, target, self._replicated_by, dataset)
        self._batches: Iterator[Any] | None = None

    def _validate(self, *batch: Any) -> None:
        call_on_batch(self.eval_func or by_name(self.target)["main"], False, batch)

    def __call__(self, trainer: Trainer | None = None) -> dict[str, float]:
        """Returns the means. As an extension of a trainer, it reports them too."""
        means = self.evaluate()
        if self.name:
            means = {f"{self.name}/{key}": mean for key, mean in means.items()}
            report(means)
        return means

    def evaluate(self) -> dict[str, float]:
        """The mean of each number that the target reports, over one pass."""
        from tqdm.auto import tqdm  # It is slow to import, and Keras imports this file.

        if self.eval_hook:
            self.eval_hook(self)
        means, seen, self._batches = Means(), 0, iter(self.dataset)
        shown = self._progress_bar and tf.distribute.is_chief()
        batches = tqdm(self._batches, self.name, length(self.dataset), leave=False) if shown else None
        with tf.device(self.device) if self.device else contextlib.nullcontext(), Reporter() as reporter:
            for batch in self._batches if batches is None else batches:
                arguments = as_arguments(batch, self.converter, self.device)
                if size := self._size(arguments):
                    reporter.observation = {}
                    self._step(arguments)
                    means.add(reporter.observation, size)
                seen += size
        if not seen:
            raise empty(self.dataset, "validation")
        return means.pop()

    def _size(self, arguments: Any) -> int:
        if self._replicated_by and is_divided(self.dataset):
            return int(self._replicated_by.reduce("SUM", self._replicated_by.run(rows, (arguments,))))
        return (*np.shape(tf.nest.flatten(arguments)[0]), 1)[0]

    def serialize(self, serializer: Serializer) -> None:
        # The spent iterator knows how often its dataset has been shuffled.
        whole = not is_divided(self.dataset)
        if serializer("started", whole and isinstance(self._batches, tf.data.Iterator)) and whole:
            self._batches = serializer("iterator", iter(self.dataset) if serializer.loading else self._batches)
