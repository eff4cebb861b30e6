"""What is active in this thread, and the few calls that go upward through the layers."""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# NumPy keeps its error mode in a context variable, and entering a context is nearly free. But it cannot be entered
# twice, and a signal handler may run ops in the middle of any Python. So that runs in a new one: `silence().run(f)`.
_silent = contextvars.Context()
_silent.run(np.seterr, all="ignore")
silence = _silent.copy


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str
    call: int = 0  # Tells apart the calls on one line.
    gradient: bool = False  # The node belongs to the gradient of that call.

    def __str__(self) -> str:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        cell = shell and hasattr(shell.compile, "format_code_name") and shell.compile.format_code_name(self.file)
        return f"{cell[1] if cell else self.file}:{self.line}"  # As IPython names a cell: In[3].


class _Handler:
    """An attribute of State that `idle` depends on. Reading it is plain."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, state: "State", value: Any) -> None:
        thread = state.__dict__
        thread[self._name] = value
        _settle(thread)


def _settle(thread: dict[str, Any]) -> None:
    busy = thread["builder"] or thread["recorders"] or thread["interpreting"] or thread["trace_context"]
    thread["idle"] = None if busy or thread["device"] is not None else thread["quietly"]


class State(threading.local):
    """The handlers that see each primitive: a builder, or else eager kernels, and then the recorders."""

    builder: Any = _Handler()
    recorders: Any = _Handler()  # A tuple, of those of the current builder alone.
    device: Any = _Handler()  # Where eager ops run. None is the CPU. Change it with `on_device`.
    trace_context: Any = _Handler()  # A tuple that is part of every trace's key. Extend it with `using`.
    interpreting: Any = _Handler()  # Run nothing compiled: the oracle of the tests.
    default_device: ClassVar[Any] = None
    threads: ClassVar[dict[int, dict[str, Any]]] = {}  # The attributes of each.

    def __init__(self) -> None:
        self.__dict__.update(builder=None, recorders=(), device=None, trace_context=(), interpreting=False)
        self.source: Source | None = None  # Set while nodes are made on behalf of an earlier line.
        self.quietly = silence().run  # Only for functions that are written in C.
        self.idle: Any = self.quietly  # None while any handler is set, so that a short way has one thing to ask.
        self.placed = False  # Whether a block has chosen the device.
        State.threads[threading.get_ident()] = self.__dict__
        _move(self.__dict__, State.default_device)


def _move(thread: dict[str, Any], device: Any) -> None:
    if (old := thread["device"]) is not device:
        others = [part for part in thread["trace_context"] if old is None or part is not old]
        thread.update(device=device, trace_context=(*[device] * (device is not None), *others))
        _settle(thread)


state = State()


@contextlib.contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Changes attributes of `state` for the length of a block."""
    before, thread = {name: getattr(state, name) for name in settings}, state.__dict__
    thread.update(settings)
    _settle(thread)
    try:
        yield
    finally:
        thread.update(before)
        _settle(thread)


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    """A block whose ops and functions run on a GPU, or with None on the CPU."""
    thread = state.__dict__
    outer, placed, thread["placed"] = thread["device"], thread["placed"], True
    _move(thread, device)
    try:
        yield
    finally:
        thread["placed"] = placed
        _move(thread, outer if placed else State.default_device)


def use_by_default(device: Any) -> None:
    """For every thread, wherever no block chooses."""
    State.default_device = device
    for thread in list(State.threads.values()):
        if not thread["placed"]:
            _move(thread, device)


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
    return frame and Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, frame.f_lasti)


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
    replacement: Callable[..., Any]  # (primitive, args) -> as the rule `choose`
    vectorized_map: Callable[..., Any]
    graph_def: Callable[..., Any]  # (graph, add_shapes) -> a GraphDef message


hooks = Hooks()
