"""Tracebacks that show the user's lines and none of ours."""

import types
from typing import Any, TypeVar

from tensorgraph.graph.context import PACKAGE
from tensorgraph.graph.errors import InternalError, OpError

E = TypeVar("E", bound=BaseException)
BLOCK = "<block>"  # The qualified name of a branch or a loop body that AutoGraph has made a function.
_COMPILER = (PACKAGE + "passes", PACKAGE + "kernels")
filtering = True


def entries(error: BaseException) -> list[types.TracebackType]:
    """From the outermost call to the innermost."""
    found, entry = [], error.__traceback__
    while entry is not None:
        found.append(entry)
        entry = entry.tb_next
    return found


def is_users(entry: types.TracebackType) -> bool:
    return not entry.tb_frame.f_code.co_filename.startswith(PACKAGE)


def _is_our_fault(error: BaseException) -> bool:
    """A report of a fault in the compiler needs its frames."""
    compiling = any(entry.tb_frame.f_code.co_filename.startswith(_COMPILER) for entry in entries(error))
    expected = isinstance(error, OpError) or hasattr(error, "__notes__")  # The note has the user's line.
    return isinstance(error, InternalError) or (compiling and not expected)


def shortened(error: E) -> E:
    """The error without this package's frames, and with one frame for a function and its blocks."""
    if not filtering or _is_our_fault(error):
        return error
    short: Any = None
    in_block = False
    for entry in filter(is_users, reversed(entries(error))):
        if not in_block:
            short = types.TracebackType(short, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        in_block = entry.tb_frame.f_code.co_qualname == BLOCK
    return error.with_traceback(short)


def enable_traceback_filtering() -> None:
    """Leaves tensorgraph's own frames out of the tracebacks of traced functions. This is the default."""
    global filtering
    filtering = True


def disable_traceback_filtering() -> None:
    """Shows every frame in the tracebacks of traced functions."""
    global filtering
    filtering = False


def is_traceback_filtering_enabled() -> bool:
    """Whether tensorgraph's own frames are left out of tracebacks."""
    return filtering
