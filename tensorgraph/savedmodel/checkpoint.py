"""tf.train.Checkpoint and its options."""

import contextlib
import functools
import inspect
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorgraph.eager.replicas import OUTSIDE, at, is_chief, saving
from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable
from tensorgraph.formats import bundles, files
from tensorgraph.graph.context import eagerly, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64, string
from tensorgraph.graph.spec import Spec
from tensorgraph.primitives.host import Callback
from tensorgraph.savedmodel.listing import PathLike, as_path, open_bundle, write_listing
from tensorgraph.savedmodel.objects import CONTAINERS, GRAPH_KEY, STATEFUL, ObjectGraph, members
from tensorgraph.savedmodel.restoring import COUNTER, ByEdges, ByNames, Match
from tensorgraph.savedmodel.sharding import MaxShardSizePolicy, ShardByTaskPolicy
from tensorgraph.savedmodel.status import Status


@dataclass
class CheckpointOptions:
    """How to write and read. The device and the asynchrony are hints: a save is local, and done when it returns.

    Each write callback is called after a save, with the prefix if it takes an argument.
    """

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Sequence[Callable[..., Any]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: MaxShardSizePolicy | ShardByTaskPolicy | None = None

    def __post_init__(self) -> None:
        if isinstance(self.experimental_write_callbacks, bool):  # Version 0.1.0 took `enable_async` third.
            self.enable_async, self.experimental_write_callbacks = self.experimental_write_callbacks, None
        if not isinstance(self.experimental_sharding_callback, MaxShardSizePolicy | ShardByTaskPolicy | None):
            raise ValueError("experimental_sharding_callback must be a MaxShardSizePolicy or a ShardByTaskPolicy.")


@contextlib.contextmanager
def saving_in(directory: str) -> Iterator[bool]:
    """`saving`, with the folder to itself for the process that writes."""
    with saving() as writes, files.writing(Path(directory)) if writes else contextlib.nullcontext():
        yield writes


def after_saving(prefix: str, options: CheckpointOptions | None) -> str:
    for callback in (is_chief() and options and options.experimental_write_callbacks) or ():
        callback(prefix) if inspect.signature(callback).parameters else callback()
    return prefix


class Checkpoint(AutoTrackable):
    """Saves and restores the objects given by keyword and the attributes of `root`, and all they hold."""

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        root = root() if isinstance(root, weakref.ref) else root
        for name, value in (kwargs if root is None else {"root": root, **kwargs}).items():
            if not isinstance(value, STATEFUL + CONTAINERS):
                raise ValueError(
                    f"Checkpoint cannot save {name}={value!r}. It takes variables, modules, iterators and "
                    "other trackable objects, and lists, tuples and dicts of them."
                )
            if members(root).get(name, value) is not value and name != "root":
                raise ValueError(f"Checkpoint got {name} by keyword, but its root has another `{name}`.")
            setattr(self, name, value)
        self._rooted = root is not None

    @property
    def save_counter(self) -> Variable:
        """How many times `save` was called."""
        if COUNTER not in vars(self):
            with eagerly(), at(OUTSIDE):
                self.save_counter = Variable(0, trainable=False, name=COUNTER, dtype=int64)
        return vars(self)[COUNTER]

    @save_counter.setter
    def save_counter(self, counter: Variable) -> None:
        vars(self)[COUNTER] = counter

    def _root(self) -> Any:
        return vars(self)["root"] if self._rooted else self

    def _graph(self, options: CheckpointOptions | None) -> ObjectGraph:
        graph = ObjectGraph(self._root(), vars(self))
        return graph if options and options.experimental_skip_slot_variables else graph.with_slots()

    def _write(self, prefix: str, options: CheckpointOptions | None) -> str:
        policy = options.experimental_sharding_callback if options else None
        with saving() as writes:
            arrays = self._graph(options).arrays()  # Every worker has a part in reading a metric.
            if writes:
                bundles.write_bundle(prefix, arrays, policy.max_shard_size if policy else None)
        return prefix

    def _write_next(self, stem: str, number: Any, options: CheckpointOptions | None) -> str:
        self.save_counter.assign_add(1)
        try:
            return self._write(f"{stem}-{int(self.save_counter if number is None else number)}", options)
        except BaseException:
            self.save_counter.assign_sub(1)
            raise

    def write(self, file_prefix: PathLike, options: CheckpointOptions | None = None) -> Any:
        """Writes a checkpoint under exactly this prefix, and returns it. A trace does so at each call."""
        if state.builder is None:
            return after_saving(self._write(as_path(file_prefix), options), options)

        def write(prefix: Any) -> list[Any]:
            self.write(prefix, options)
            return [prefix]

        prefix = convert(os.fsencode(file_prefix) if isinstance(file_prefix, PathLike) else file_prefix, string)
        return Callback("Checkpoint.write", write, [Spec(string)])(prefix)[0]

    def save(self, file_prefix: PathLike, options: CheckpointOptions | None = None) -> str:
        """Writes a numbered checkpoint, makes it the folder's latest, and returns its prefix."""
        stem = as_path(file_prefix)
        with saving_in(directory := os.path.dirname(stem)) as writes:
            prefix = self._write_next(stem, None, options)
            if writes:
                write_listing(directory, [prefix])
        return after_saving(prefix, options)

    def read(self, save_path: PathLike | None, options: CheckpointOptions | None = None) -> Status:
        """Restores from a checkpoint or a SavedModel. Variables that are added later are filled then."""
        restoration = None
        if save_path is not None:
            bundle, skips = open_bundle(as_path(save_path)), bool(options and options.experimental_skip_slot_variables)
            restoration = ByEdges(bundle, skips) if GRAPH_KEY in bundle else ByNames(bundle)
            restoration.fill(Match(self._root()), Match(self))
        return Status(restoration, functools.partial(self._graph, options))

    def restore(self, save_path: PathLike | None, options: CheckpointOptions | None = None) -> Status:
        """Like `read`, and the numbering of `save` goes on from the checkpoint's."""
        _ = self.save_counter
        return self.read(save_path, options)

    def sync(self) -> None:
        """Waits for saves in progress, of which there are never any."""
