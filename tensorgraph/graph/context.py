"""What is active in this thread, and the few calls that go upward through the layers."""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class State(threading.local):
    """The handlers that see each primitive: a builder, or else eager kernels, and then the recorders."""

    def __init__(self) -> None:
        self.builder: Any = None
        self.recorders: tuple[Any, ...] = ()  # Those of the current builder alone.
        self.device: Any = None  # Where eager ops run. None is the CPU.
        self.source: Source | None = None  # Set while nodes are made on behalf of an earlier line.
        self.trace_context: tuple[Any, ...] = ()  # Part of every trace's key. Extend it with `using`.
        self.interpreting = False  # Run nothing compiled: the oracle of the tests.
        # NumPy keeps its error mode in a context variable, and entering a context is nearly free.
        silent = contextvars.Context()
        silent.run(np.seterr, all="ignore")
        self.quietly = silent.run


state = State()


@contextlib.contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Changes attributes of `state` for the length of a block."""
    before = {name: getattr(state, name) for name in settings}
    state.__dict__.update(settings)
    try:
        yield
    finally:
        state.__dict__.update(before)


def eagerly() -> contextlib.AbstractContextManager[None]:
    """A block whose ops run at once and are seen by no tape."""
    return using(builder=None, recorders=())


def user_source() -> Source | None:
    """The innermost line outside this package."""
    if state.source is not None:
        return state.source
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def note_variable(variable: Any) -> None:
    """Tells tapes and the trace that a variable is about to be used."""
    for recorder in state.recorders:
        recorder.note_variable(variable)
    if state.builder is not None:
        state.builder.note_variable(variable)


class Hooks:
    """Filled in by higher layers as they are imported. So are the operators of `TensorLike`."""

    import_ops: Callable[[], Any]  # Brings in the others, and the operators.
    stack: Callable[..., Any]  # (tensors) -> tensor, for a Python list that holds tensors
    cast: Callable[..., Any]  # (tensor, dtype) -> tensor
    ensure_shape: Callable[..., Any]  # (tensor, dims) -> tensor
    zero_cotangent: Callable[..., Any]  # (tensor) -> tensor
    add_cotangents: Callable[..., Any]  # (tensor, tensor) -> tensor
    branch: Callable[..., Any]  # (condition, then, otherwise) -> tensors
    compile: Callable[..., Any]  # (graph) -> a callable from eager tensors to eager tensors
    compile_primitive: Callable[..., Any]  # (primitive, args) -> eager tensors
    vectorized_map: Callable[..., Any]


hooks = Hooks()
