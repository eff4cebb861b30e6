"""Tensors as text for people: formatting, printing and failed assertions."""

import logging
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.dtypes import string
from tensorgraph.graph.errors import InvalidArgumentError
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | str.maketrans(
    {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "'": "\\'", "\\": "\\\\"}
)


def decode(text: bytes) -> str:
    """Bytes that are not UTF-8 survive the way back through `encode`."""
    return text.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def get_logger() -> logging.Logger:
    """The logger that tensorgraph writes to."""
    return logging.getLogger("tensorgraph")


def summary(part: Any, edge: int, depth: int = 1) -> str:
    """An array with `edge` entries at either end of each axis, or all of them for -1."""
    if not isinstance(part, np.ndarray) or not part.ndim:
        return _element(part[()] if isinstance(part, np.ndarray) else part)
    if not part.size:
        return "[]"
    rows = [*part[:edge], None, *part[len(part) - edge :]] if 0 <= 2 * edge < len(part) else part
    gap = " " if part.ndim == 1 else "\n" * (part.ndim - 1) + " " * depth
    return "[" + gap.join("..." if row is None else summary(row, edge, depth + 1) for row in rows) + "]"


def _element(x: Any) -> str:
    if isinstance(x, bytes):
        return f'"{decode(x).translate(_ESCAPES)}"'
    if x.dtype.kind in "biu":
        return str(int(x))
    if x.dtype.kind == "c":
        return f"({_element(x.real)},{_element(x.imag)})"
    kind, few, enough = (np.float64, 15, 17) if x.itemsize == 8 else (np.float32, 6, 9)
    short = f"{float(x):.{few}g}"
    return short if kind(short) == kind(x) else f"{float(x):.{enough}g}"


@dataclass(frozen=True)
class StringFormat(Primitive):
    """Summaries of the operands, set between the pieces of a template."""

    pieces: tuple[str, ...]
    summarize: int

    def infer(self, *inputs: Tensor) -> Spec:
        return Spec(string)

    def reference(self, *inputs: np.ndarray) -> bytes:
        shown = [summary(x, self.summarize) for x in inputs]
        return encode("".join(piece + text for piece, text in zip(self.pieces, [*shown, ""])))


@dataclass(frozen=True)
class Print(Primitive):
    output_stream: str  # stdout, stderr, log(LEVEL) or file://PATH
    end: str
    effect = Effect.WORLD
    multiple = True

    def infer(self, text: Tensor) -> list[Spec]:
        return []

    def reference(self, text: np.ndarray) -> list[Any]:
        where, shown = self.output_stream, text.item().decode(errors="backslashreplace")
        if where.startswith("file://"):
            with open(where.removeprefix("file://"), "ab") as file:
                file.write(text.item() + encode(self.end))
        elif where.startswith("log("):
            getattr(get_logger(), where[4:-1])("%s", shown)
        else:
            print(shown + self.end, end="", file=getattr(sys, where), flush=True)
        return []


@dataclass(frozen=True)
class Fail(Primitive):
    """An Assert whose condition is false. It sits in a branch, so that only a failure reaches the host."""

    effect = Effect.RAISE
    multiple = True

    def infer(self, message: Tensor) -> list[Spec]:
        return []

    def reference(self, message: np.ndarray) -> list[Any]:
        raise InvalidArgumentError(None, None, message.item().decode(errors="backslashreplace"))
