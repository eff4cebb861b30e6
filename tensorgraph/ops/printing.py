"""`tf.print`, which prints each time that a function runs."""

import pprint
import sys
from typing import Any

from tensorgraph.graph import nest
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives.reports import Print, StringFormat

_MARK = "\0\0"


class _Slot:
    """Holds a tensor's place while Python lays out the structure around it. No repr has a zero byte."""

    def __repr__(self) -> str:
        return _MARK


def render(inputs: Any, sep: str, summarize: int) -> Tensor:
    """A string of Python values, and of the tensors that are nested in them."""
    pieces, tensors = [""], []
    for position, value in enumerate(inputs):
        leaves, tree = nest.split(value)
        tensors += [convert(leaf) for leaf in leaves if isinstance(leaf, TensorLike)]
        outline = tree.build(_Slot() if isinstance(leaf, TensorLike) else leaf for leaf in leaves)
        first, *rest = [value] if isinstance(value, str) else pprint.pformat(_sorted(outline)).split(_MARK)
        pieces[-1] += (sep if position else "") + first
        pieces += rest
    return StringFormat(tuple(pieces), summarize)(*tensors)


def _sorted(value: Any) -> Any:
    """Mappings as plain dicts, which print in the order in which their leaves were taken."""
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return type(value)(map(_sorted, value)) if type(value) in (list, tuple) else value


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: Any = None,
) -> None:
    """Prints values and tensors, with `summarize` entries at either end of an axis (-1 for all).

    The stream is sys.stderr, sys.stdout, a logger's info, warning or error method, or "file://PATH".
    """
    text = render(inputs, sep, 3 if summarize is None else summarize)
    Print(_stream_name(output_stream), end)(text)


def _stream_name(stream: Any) -> str:
    if stream in (None, sys.stderr, sys.__stderr__):
        return "stderr"
    if stream in (sys.stdout, sys.__stdout__):
        return "stdout"
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    if getattr(stream, "__name__", None) in ("info", "warning", "error"):
        return f"log({stream.__name__})"
    raise ValueError(
        f'output_stream must be sys.stdout, sys.stderr, a logging method or "file://PATH": {stream!r}'
    )
