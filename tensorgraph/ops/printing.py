"""`tf.print`, which prints each time that a function runs."""

import pprint
import sys
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph import nest
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import string
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives.reports import Print, StringFormat


class _Slot:
    """Holds a tensor's place while Python lays out the structure around it.

    It shows as a zero, which no other repr has, and one character for the tensor's number.
    """

    def __init__(self, tensors: list[Tensor], tensor: TensorLike) -> None:
        self.mark = "\0" + chr(256 + len(tensors))
        tensors.append(convert(tensor))

    def __repr__(self) -> str:
        return self.mark


def render(inputs: Sequence[Any], sep: str, summarize: int) -> Tensor:
    """A string of Python values, and of the tensors that are nested in them. A lone string has no quotes."""
    if len(inputs) == 1 and isinstance(inputs[0], TensorLike) and inputs[0].dtype is string:
        inputs = [convert(inputs[0])]
        if inputs[0].dims == ():
            return inputs[0]
    pieces, shown = [""], []
    tensors: list[Tensor] = []
    for position, value in enumerate(inputs):
        outline = nest.map_structure(lambda x: _Slot(tensors, x) if isinstance(x, TensorLike) else x, value)
        first, *rest = [value] if isinstance(value, str) else pprint.pformat(outline).split("\0")
        pieces[-1] += (sep if position else "") + first
        pieces += [piece[1:] for piece in rest]
        shown += [tensors[ord(piece[0]) - 256] for piece in rest]
    return StringFormat(tuple(pieces), summarize)(*shown)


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
    raise ValueError(f'output_stream must be sys.stdout, sys.stderr, a logging method or "file://PATH": {stream!r}')
