"""Summaries for TensorBoard. In a traced function the writer is chosen by the trace, and each call writes."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorgraph.eager.naming import scoped
from tensorgraph.eager.replicas import is_chief
from tensorgraph.formats import events
from tensorgraph.function.control_flow import cond
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import bool_, float32, int64, string
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.casts import cast
from tensorgraph.ops.creation import is_tensor
from tensorgraph.ops.python import numpy_function


class _Defaults(threading.local):
    writer: "SummaryWriter | None" = None
    step: Any = None
    condition: Any = True


_defaults = _Defaults()


@contextlib.contextmanager
def _using(**settings: Any) -> Iterator[None]:
    before = {name: getattr(_defaults, name) for name in settings}
    vars(_defaults).update(settings)
    try:
        yield
    finally:
        vars(_defaults).update(before)


class SummaryWriter:
    """Writes summaries to an event file, each at once. Make one with `create_file_writer`."""

    def __init__(self, file: events.EventFile | None = None) -> None:
        self._file, self._closed = file, False

    @contextlib.contextmanager
    def as_default(self, step: Any = None) -> Iterator[Self]:
        """A block whose summaries go to this writer, at `step` unless they give their own."""
        with _using(writer=self, **({} if step is None else {"step": step})):
            yield self

    def set_as_default(self, step: Any = None) -> None:
        """Like `as_default`, from now on in this thread."""
        _defaults.writer = self
        if step is not None:
            _defaults.step = step

    def init(self) -> None:
        """Does nothing: a writer is ready when it is made."""

    def flush(self) -> None:
        """Does nothing: no summary waits in memory."""

    def close(self) -> None:
        """Makes further writing an error."""
        self._closed = True


def create_file_writer(
    logdir: Any,
    max_queue: int | None = None,
    flush_millis: int | None = None,
    filename_suffix: str | None = None,
    name: str | None = None,
    experimental_trackable: bool = False,
) -> SummaryWriter:
    """A writer to a new file in `logdir`. `max_queue` and `flush_millis` are hints. Only the chief's writes."""
    if experimental_trackable:
        raise NotImplementedError("A summary writer cannot be part of a SavedModel.")
    if not is_chief():
        return SummaryWriter()
    folder = Path(os.fsdecode(logdir.numpy() if is_tensor(logdir) else logdir))
    return SummaryWriter(events.EventFile(folder, ".v2" if filename_suffix is None else filename_suffix))


def create_noop_writer() -> SummaryWriter:
    """A writer that discards all."""
    return SummaryWriter()


def flush(writer: SummaryWriter | None = None, name: str | None = None) -> None:
    """Does nothing: no summary waits in memory."""


def record_if(condition: Any) -> contextlib.AbstractContextManager[None]:
    """A block that writes only if `condition` holds: a bool, a tensor, or a function that gives either."""
    return _using(condition=condition)


def _should_record() -> Any:
    if _defaults.writer is None or _defaults.writer._file is None:
        return False
    return _defaults.condition() if callable(_defaults.condition) else _defaults.condition


def should_record_summaries() -> Tensor:
    """Whether there is a writer, and `record_if` allows writing."""
    return convert(_should_record(), bool_)


def set_step(step: Any) -> None:
    """Sets the step for the summaries of this thread that give none. A variable is read at each write."""
    _defaults.step = step


def get_step() -> Any:
    """What `set_step` or `as_default` was given."""
    return _defaults.step


def _write(plugin: str, name: str, step: Any, description: Any, encode: Callable[..., Any], *data: Any) -> Tensor:
    writer: Any = _defaults.writer
    tag, step = scoped(name), _defaults.step if step is None else step

    def append(at: Any, *values: Any) -> None:
        if writer._closed:
            raise RuntimeError(f"Cannot write the summary {tag!r}: its writer is closed.")
        writer._file.write(plugin, tag, int(at), encode(*map(np.asarray, values)), description)

    def record() -> Tensor:
        if step is None:
            raise ValueError(f"The summary {tag!r} has no step. Pass `step`, or give one to writer.as_default.")
        numpy_function(append, [cast(step, int64), *data], [])
        return convert(True)

    condition = _should_record()
    if is_tensor(condition):
        return cond(condition, record, lambda: convert(False))
    return record() if condition else convert(False)


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes one number. Like the other summaries, it returns whether it has written."""

    def encode(value: np.ndarray) -> np.ndarray:
        if value.size != 1:
            raise ValueError(f"The summary {name!r} takes a scalar, but got the shape {value.shape}.")
        return value.reshape(())

    return _write("scalars", name, step, description, encode, cast(data, float32))


def histogram(name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None) -> Tensor:
    """Writes how the numbers in `data` are spread over `buckets` equal ranges, 30 by default."""
    count = 30 if buckets is None else buckets
    return _write("histograms", name, step, description, lambda x, n: events.buckets(x, int(n)), data, count)


def image(name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None) -> Tensor:
    """Writes the first images of [count, height, width, channels]. Floats go from 0 to 1, and are clipped."""

    def encode(images: np.ndarray, count: np.ndarray) -> np.ndarray:
        if images.ndim != 4:
            raise ValueError(f"The summary {name!r} takes [count, height, width, channels], but got {images.shape}.")
        images = images[: int(count)]
        if images.dtype != np.uint8:
            full = np.iinfo(images.dtype).max if images.dtype.kind in "iu" else 1
            images = np.clip(np.nan_to_num(images.astype(np.float64) / full) * 255.5, 0, 255).astype(np.uint8)
        return events.pictures(images)

    return _write("images", name, step, description, encode, data, max_outputs)


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes a string, or a table of them, which TensorBoard shows as Markdown."""
    return _write("text", name, step, description, lambda strings: strings.astype(object), convert(data, string))
