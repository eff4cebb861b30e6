"""TensorBoard's event files: a TFRecord file of Events, and what its plugins expect to find in them."""

import itertools
import os
import struct
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats import messages
from tensorgraph.formats.records import frame
from tensorgraph.formats.tensors import to_proto

_serials = itertools.count()
_PNG_COLORS = {1: 0, 2: 4, 3: 2, 4: 6}  # By the number of channels.


class EventFile:
    """A new file in a folder. Each event is appended whole, so a killed process loses none."""

    def __init__(self, folder: Path, suffix: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{os.uname().nodename}.{os.getpid()}.{next(_serials)}{suffix}"
        self.path = folder.absolute() / name
        self._append(file_version="brain.Event:2")

    def _append(self, **fields: Any) -> None:
        with self.path.open("ab") as stream:
            stream.write(frame(messages.Event(wall_time=time.time(), **fields).SerializeToString()))

    def write(self, plugin: str, tag: str, step: int, data: np.ndarray, description: str | None) -> None:
        metadata = {"plugin_data": {"plugin_name": plugin}, "summary_description": description}
        # Each of TensorBoard's readers takes a `simple_value` for a scalar, but not each a tensor.
        content = {"simple_value": float(data)} if plugin == "scalars" else {"tensor": to_proto(data)}
        self._append(step=step, summary={"value": [{"tag": tag, "metadata": metadata, **content}]})


def buckets(data: np.ndarray, count: int) -> np.ndarray:
    """A histogram as rows of the left edge, the right edge and the count. Only finite values are counted."""
    values = data.astype(np.float64).ravel()
    values, rows = values[np.isfinite(values)], np.zeros((count, 3))
    if values.size and count and values.min() == values.max():
        rows[:, :2], rows[-1, 2] = values[0], values.size
    elif values.size and count:
        edges = np.linspace(values.min(), values.max(), count + 1)
        rows = np.column_stack([edges[:-1], edges[1:], np.histogram(values, edges)[0]])
    return rows


def pictures(images: np.ndarray) -> np.ndarray:
    """The width, the height, and a PNG for each of uint8[count, height, width, channels]."""
    _, height, width, channels = images.shape
    if channels not in _PNG_COLORS:
        raise ValueError(f"An image has 1 to 4 channels, but these have the shape {images.shape}.")

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    def png(image: np.ndarray) -> bytes:
        head = struct.pack(">IIBB3x", width, height, 8, _PNG_COLORS[channels])
        rows = np.pad(image.reshape(height, -1), [(0, 0), (1, 0)])  # Each starts with its filter, which is none.
        return b"\x89PNG\r\n\x1a\n" + b"".join(
            map(chunk, (b"IHDR", b"IDAT", b"IEND"), (head, zlib.compress(rows.tobytes()), b""))
        )

    return np.array([b"%d" % width, b"%d" % height, *map(png, images)], object)
