"""Handwritten digits: the built-in subset of MNIST, or the four IDX files of the whole."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

HELD_OUT = 1000  # How many of the subset's images are kept for the test.


class Digits(NamedTuple):
    images: np.ndarray  # uint8[n, 28, 28]
    labels: np.ndarray  # uint8[n]


class BadFile(OSError):
    """A data file is not what its name promises."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(None, cause, str(path))


def read_subset() -> tuple[Digits, Digits]:
    """The training and the test digits of the subset. mnist_subset.txt has its credit and licence."""
    with np.load(Path(__file__).with_name("mnist_subset.npz")) as subset:
        images, labels = subset["images"], subset["labels"]
    return Digits(images[:-HELD_OUT], labels[:-HELD_OUT]), Digits(images[-HELD_OUT:], labels[-HELD_OUT:])


def read_folder(folder: Path) -> tuple[Digits, Digits]:
    """The training and the test digits in a folder of IDX files."""
    return _read_pair(folder, "train"), _read_pair(folder, "t10k")


def _read_pair(folder: Path, part: str) -> Digits:
    image_file, label_file = _find(folder, f"{part}-images", "idx3"), _find(folder, f"{part}-labels", "idx1")
    images, labels = _read_idx(image_file, "images", (28, 28)), _read_idx(label_file, "labels", ())
    if len(labels) != len(images):
        raise BadFile(label_file, f"it has {len(labels)} labels, but {image_file.name} has {len(images)} images")
    if labels.max() > 9:
        raise BadFile(label_file, f"it has the label {labels.max()}, but labels must be 0 to 9")
    return Digits(images, labels)


def _find(folder: Path, stem: str, kind: str) -> Path:
    files = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    for name in (f"{stem}{joint}{kind}-ubyte{suffix}" for suffix in ("", ".gz") for joint in "-."):
        if name in files:
            return files[name]
    raise BadFile(folder / f"{stem}-{kind}-ubyte", "there is no such file, with or without .gz")


def _read_idx(path: Path, what: str, item: tuple[int, ...]) -> np.ndarray:
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):  # Not by the name: browsers unpack a download and keep its ".gz".
        try:
            data = gzip.decompress(data)
        except EOFError:
            raise BadFile(path, "it is truncated: the compressed data ends early") from None
        except (OSError, zlib.error) as error:
            raise BadFile(path, f"the compressed data is damaged ({error})") from None
    magic, header = bytes([0, 0, 8, 1 + len(item)]), struct.Struct(f">4x{1 + len(item)}I")
    if not magic.startswith(data[:4]):
        raise BadFile(path, f"it is not an IDX file of {what}: it starts with {data[:4].hex()}, not {magic.hex()}")
    if len(data) < header.size:
        raise BadFile(path, f"it is truncated: its {len(data)} bytes do not hold a header")
    shape = header.unpack_from(data)
    if shape[1:] != item:
        raise BadFile(path, f"its images are {shape[1]}x{shape[2]}, not 28x28")
    size = header.size + math.prod(shape)
    if len(data) != size:
        problem = "truncated" if len(data) < size else "too long"
        raise BadFile(path, f"it is {problem}: {shape[0]} {what} take {size} bytes, but it has {len(data)}")
    if not shape[0]:
        raise BadFile(path, f"it has no {what}")
    return np.frombuffer(data, np.uint8, offset=header.size).reshape(shape)
