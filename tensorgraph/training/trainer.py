"""The loop."""

import contextlib
import difflib
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorgraph as tf
from tensorgraph.training.epochs import random_state, set_random_state
from tensorgraph.training.extension import PRIORITY_READER, Extension
from tensorgraph.training.reporter import Observation, Reporter, as_number
from tensorgraph.training.serialization import PathLike, Serializer
from tensorgraph.training.triggers import IntervalTrigger, Trigger, get_trigger
from tensorgraph.training.updaters import Updater


class _Entry(NamedTuple):
    name: str
    extension: Any
    trigger: Trigger | None  # None for every iteration, which saves a call.
    priority: float
    early: bool


class Trainer:
    """Updates until `stop_trigger` fires, and after each update calls the extensions whose triggers fire.

    `observation` holds what was reported in the current iteration. `out` is the folder for the extensions' files.
    """

    def __init__(
        self, updater: Updater, stop_trigger: Any = None, out: PathLike | None = "result", extensions: Any = None
    ) -> None:
        self.updater, self.stop_trigger = updater, get_trigger(stop_trigger)
        self.out: Any = out and os.fspath(out)
        self.reporter = Reporter()
        self.observation: Observation = self.reporter.observation
        self._entries: dict[str, _Entry] = {}
        self._current: str | None = None  # The extension whose turn it is.
        self._resume_after: str | None = None  # The extension that took the snapshot that was loaded.
        self._started: float | None = None
        self._elapsed, self._ran, self._stopping = 0.0, False, False
        self._reported: set[str] = set()
        self._expected: dict[str, tuple[str, bool]] = {}  # By key, who reads it, and whether that cannot do without.
        self._waiting: set[str] = set()  # The extensions that have not run yet, and so may still report a key.
        updater.connect_trainer(self)
        for extension in extensions or ():
            self.extend(extension)

    @property
    def elapsed_time(self) -> float:
        """Seconds of training, those before a snapshot included."""
        return self._elapsed + (0 if self._started is None else time.perf_counter() - self._started)

    def extend(
        self,
        extension: Callable[["Trainer"], Any],
        name: str | None = None,
        trigger: Any = None,
        priority: float | None = None,
        *,
        call_before_training: bool = False,
    ) -> None:
        """Adds an extension. Higher priorities run first, and equal ones in the order in which they were added."""
        if not callable(extension) or isinstance(extension, type):
            raise TypeError(f"An extension is a function or an instance that takes the trainer, not {extension!r}.")
        if not isinstance(name, str | None):
            raise TypeError(f"The name of an extension is a string, not {name!r}. Pass a trigger as `trigger=`.")
        if self._ran:
            raise RuntimeError("Extensions must be added before the trainer runs.")
        own = (getattr(extension, attribute, None) for attribute in ("name", "default_name", "__name__"))
        stem = name or next(filter(None, own), type(extension).__name__)
        names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(1)))
        name = next(name for name in names if name not in self._entries)
        if isinstance(extension, Extension):
            extension.name = name
        trigger = getattr(extension, "trigger", Extension.trigger) if trigger is None else trigger
        priority = getattr(extension, "priority", Extension.priority) if priority is None else priority
        trigger = None if trigger == (1, "iteration") else get_trigger(trigger)
        if getattr(trigger, "period", None) == 0:
            raise ValueError(f"The trigger of {name!r} has a period of 0. For every iteration, use (1, 'iteration').")
        self._entries[name] = _Entry(name, extension, trigger, priority, call_before_training)
        self._entries = dict(sorted(self._entries.items(), key=lambda item: -item[1].priority))

    def get_extension(self, name: str) -> Any:
        """The extension of this name."""
        if name not in self._entries:
            raise ValueError(f"The trainer has no extension {name!r}. It has {list(self._entries)}.")
        return self._entries[name].extension

    def stop(self) -> None:
        """Ends the run once the extensions of this iteration are done."""
        self._stopping = True

    def run(self, show_loop_exception_msg: bool = True) -> None:
        """Trains. An exception gets a note of where it came from, unless `show_loop_exception_msg` is false."""
        if self._ran:
            raise RuntimeError("A trainer runs only once. To train on, make another with the same updater.")
        if self.out and tf.distribute.is_chief():
            os.makedirs(self.out, exist_ok=True)
        self._ran, self._started = True, time.perf_counter()
        with contextlib.ExitStack() as finalizers:
            finalizers.callback(self._stop_clock)
            finalizers.callback(self.updater.finalize)
            for finalize in reversed(self._hooks("finalize").values()):
                finalizers.callback(finalize)
            try:
                with self.reporter:
                    self._start()
                    self._loop()
            except Exception as error:
                if show_loop_exception_msg:
                    where = f" in the extension {self._current!r}," if self._current else ""
                    error.add_note(f"Training stopped{where} at iteration {self.updater.iteration}.")
                self._current = None
                for name, on_error in self._hooks("on_error").items():
                    try:
                        on_error(self, error, error.__traceback__)
                    except Exception as another:
                        error.add_note(f"Then on_error of {name!r} raised {another!r}.")
                raise

    def _hooks(self, kind: str) -> dict[str, Any]:
        return {name: hook for name, entry in self._entries.items() if (hook := getattr(entry.extension, kind, None))}

    def _stop_clock(self) -> None:
        self._elapsed, self._started = self.elapsed_time, None

    def _start(self) -> None:
        for kind in ("_resume", "initialize"):  # The first is that of `snapshot`, whose priority is too low for this.
            for name, hook in self._hooks(kind).items():
                self._current = name
                hook(self)
        early = [entry for entry in self._entries.values() if entry.early and not self.updater.iteration]
        self._extend([entry._replace(trigger=None) for entry in early])
        if self._resume_after in self._entries:  # The iteration of the snapshot is not over.
            self._extend(list(self._entries.values())[list(self._entries).index(self._resume_after) + 1 :])

    def _loop(self) -> None:
        updater, entries = self.updater, list(self._entries.values())
        self._waiting = {
            name
            for name, extension, _, priority, _ in entries
            if priority >= PRIORITY_READER and not getattr(extension, "_only_reads", False)
        }
        finished = self.stop_trigger.reached if isinstance(self.stop_trigger, IntervalTrigger) else self.stop_trigger
        while not (self._stopping or finished(self)):
            self.observation = self.reporter.observation = {}
            updater.previous_epoch_detail = updater.epoch_detail
            updater.update()
            self._extend(entries)
            if self._expected and not self._waiting:
                self._check_keys()
        self._check_keys()

    def _extend(self, entries: list[_Entry]) -> None:
        for name, extension, trigger, _, _ in entries:
            self._current = name
            if trigger is None or trigger(self):
                extension(self)
                self._waiting.discard(name)
        self._current = None
        self._reported.update(self.observation)

    def _expect(self, keys: Iterable[str], reader: Any, required: bool = False) -> None:
        """Notes keys that something reads, so that one which is never reported is pointed out."""
        self._waiting -= {self._current}  # Its trigger may be waiting for this very key.
        self._expected |= dict.fromkeys(keys, (type(reader).__name__, required))

    def _check_keys(self) -> None:
        expected, self._expected = self._expected, {}
        for key, (reader, required) in expected.items():
            if key in self._reported:
                continue
            problem = f"{reader} reads {key!r}, which has not been reported."
            keys = f"The keys are {', '.join(sorted(self._reported)) or 'none'}."
            others = sorted(self._reported - expected.keys())
            meant = difflib.get_close_matches(key, others, 1, 0.8) or [k for k in others if k == f"main/{key}"]
            if meant or required:
                raise ValueError(f"{problem} Did you mean {meant[0]!r}? {keys}" if meant else f"{problem} {keys}")
            warnings.warn(f"{problem} {keys}", stacklevel=4)

    def serialize(self, serializer: Serializer) -> None:
        """Saves or loads the whole run."""
        self.updater.serialize(serializer["updater"])
        serializer.part("stop_trigger", self.stop_trigger)
        for name, entry in self._entries.items():
            serializer.part(f"extensions/{name}", entry.extension)
            serializer.part(f"triggers/{name}", entry.trigger)
        numbers = {key: number for key, value in self.observation.items() if (number := as_number(value)) is not None}
        numbers, current = serializer("observation", numbers), serializer("extension", self._current)
        self._reported = set(serializer("reported", sorted(self._reported | self.observation.keys())))
        self._stopping = serializer("stopping", self._stopping)
        self._elapsed += serializer("elapsed_time", now := self.elapsed_time) - now
        # After the updater, since making the variables of a model draws numbers.
        states = {name: serializer["random"](name, state) for name, state in random_state().items()}
        if serializer.loading:
            self.observation = self.reporter.observation = numbers
            self._resume_after = current
            set_random_state(states)
