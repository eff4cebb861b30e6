"""Endless passes over a dataset, which know when each one ends."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Self

import numpy as np

import tensorgraph as tf
from tensorgraph.training.replicas import is_divided
from tensorgraph.training.serialization import Serializer


def length(dataset: Iterable[Any]) -> int | None:
    """How many batches a pass has, if that is known."""
    if isinstance(dataset, tf.data.Dataset):
        return count if (count := int(dataset.cardinality().numpy())) >= 0 else None
    return len(dataset) if isinstance(dataset, Sized) else None


def is_endless(dataset: Iterable[Any]) -> bool:
    return isinstance(dataset, tf.data.Dataset) and int(dataset.cardinality().numpy()) == tf.data.INFINITE_CARDINALITY


def empty(dataset: Iterable[Any], purpose: str) -> ValueError:
    if isinstance(dataset, Iterator):
        return ValueError(f"The {purpose} data is empty. An iterator serves only one pass: use a Dataset or a list.")
    return ValueError(f"The {purpose} dataset is empty. With drop_remainder, it may have less than one batch.")


def as_arguments(batch: Any, converter: Callable[..., Any] | None, device: str | None) -> tuple[Any, ...]:
    """A batch as the arguments of a step: one, unless it is a tuple or a list."""
    batch = batch if converter is None else converter(batch, device)
    return tuple(batch) if isinstance(batch, tuple | list) else (batch,)


def random_state() -> dict[str, Any]:
    ours, numpys = tf.random.experimental.get_state(), np.random.get_state(legacy=False)
    return {"tensorgraph": ours, "numpy": numpys, "python": random.getstate()}


def set_random_state(state: dict[str, Any]) -> None:
    tf.random.experimental.set_state(state["tensorgraph"])
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])


class Epochs:
    """It reads one batch ahead, so that `is_new_epoch` is true right after the last batch of a pass."""

    def __init__(self, dataset: Iterable[Any]) -> None:
        self.dataset: Any = dataset
        self.length = length(dataset)
        self.epoch, self.position, self.is_new_epoch = 0, 0, False
        self._batches: Iterator[Any] | None = None
        self._ahead: Any = None  # None between passes.
        self._random: dict[str, Any] | None = None  # At the start of this pass, if that may decide its order.
        self._order: Any = None  # The same for the shuffles of a distributed dataset.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        batch = self.peek() if self._ahead is None else self._ahead
        self._ahead = next(self._batches, None)  # type: ignore[arg-type]
        self.position += 1
        self.is_new_epoch = self._ahead is None
        if self.is_new_epoch:
            self.epoch, self.length, self.position = self.epoch + 1, self.position, 0
        return batch

    next = __next__

    def peek(self) -> Any:
        """The batch that comes next."""
        if self._ahead is None:
            if not isinstance(self.dataset, tf.data.Dataset | list | tuple | Iterator):
                self._random = random_state()
            self._order, self._batches = self._shuffles(), iter(self.dataset)
            if (first := next(self._batches, None)) is None:
                raise empty(self.dataset, "training")
            self._ahead = first
        return self._ahead

    def _shuffles(self) -> Any:
        return self.dataset._order if is_divided(self.dataset) else None

    @property
    def progress(self) -> float:
        """The part of this pass that is done. Where its length is not known, that of the last pass stands in."""
        return self.position / max(self.length, self.position + 1) if self.length else 0.0

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self.progress

    def serialize(self, serializer: Serializer) -> None:
        for name in ("epoch", "position", "is_new_epoch", "length"):
            setattr(self, name, serializer(name, getattr(self, name)))
        if not serializer("started", self._batches is not None):
            return
        # The iterator of a distributed dataset would fit only one worker, so its batches are counted instead.
        order = serializer("order", self._shuffles() if self._ahead is None else self._order)
        if isinstance(self.dataset, tf.data.Dataset) and not is_divided(self.dataset) and order is None:
            self._batches = serializer("iterator", iter(self.dataset) if serializer.loading else self._batches)
            flat = serializer("ahead", None if self._ahead is None else tf.nest.flatten(self._ahead))
            self._ahead = flat and tf.nest.pack_sequence_as(self.dataset.element_spec, flat)
            return
        self._random = serializer("random", self._random)
        if serializer.loading:
            if self._random is not None:  # The trainer then sets the state of the snapshot itself.
                set_random_state(self._random)
            if order is not None and is_divided(self.dataset):
                self._order = self.dataset._order = order
            read = [self._ahead] if isinstance(self.dataset, Iterator) and self._ahead is not None else []
            self._ahead = None
            if self.position:
                self._batches = itertools.chain(read, self.dataset) if read else iter(self.dataset)
                self._ahead = next(itertools.islice(self._batches, self.position, None), None)
