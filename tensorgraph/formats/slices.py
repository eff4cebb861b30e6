"""Tensors that a bundle stores in slices, each a box with a key of its own."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Box = tuple[slice, ...]
MAX_SLICES = 10_000  # Of one tensor.


def key_of(name: bytes, piece: Any) -> bytes:
    """The key of a TensorSliceProto of the tensor `name`."""

    def ordered(number: int) -> bytes:
        size = number.bit_length() // 7 + 1
        return (number | (2**size - 1) << 7 * size).to_bytes(size)

    extents = [ordered(e.start) + (ordered(e.length) if e.HasField("length") else b"\x7f") for e in piece.extent]
    return b"\0" + name.replace(b"\0", b"\0\xff") + b"\0\1\1" + bytes([len(extents)]) + b"".join(extents)


def boxes_of(pieces: Sequence[Any], shape: Sequence[int]) -> list[Box]:
    """Where each TensorSliceProto lies. Raises a ValueError unless they cover the shape exactly once."""
    if len(pieces) > MAX_SLICES:
        raise ValueError(f"has more slices than the limit of {MAX_SLICES}")
    boxes = []
    for piece in pieces:
        spans = [(e.start, e.length if e.HasField("length") else n) for e, n in zip(piece.extent, shape)]
        inside = all(0 <= start <= start + length <= n for (start, length), n in zip(spans, shape))
        if not inside or len(piece.extent) != len(shape):
            raise ValueError("has a slice outside itself")
        boxes.append(tuple(slice(start, start + length) for start, length in spans))
    starts, stops = (np.array([[getattr(s, end) for s in box] for box in boxes]) for end in ("start", "stop"))
    overlap = any(((starts[k] < stops[:k]) & (starts[:k] < stops[k])).all(1).any() for k in range(len(boxes)))
    if overlap or sum(math.prod(sizes_of(box)) for box in boxes) != math.prod(shape):
        raise ValueError("is not covered once by its slices")
    return boxes


def sizes_of(box: Box) -> list[int]:
    return [span.stop - span.start for span in box]


def view(array: np.ndarray, box: Box) -> np.ndarray:
    return array[box] if box else array  # Indexing would copy a scalar out.


def cut(shape: Sequence[int], most: int) -> Iterator[Box]:
    """Boxes of at most `most` elements, in row-major order, each of them contiguous."""
    if math.prod(shape) <= most:
        yield tuple(slice(0, n) for n in shape)
        return
    step = max(most // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        for rest in cut(shape[1:], most):
            yield slice(start, min(start + step, shape[0])), *rest
