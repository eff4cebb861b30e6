"""Files as TensorFlow's ops see them: whole or compressed, and failing with its classes of error."""

import codecs
import contextlib
import errno
import glob
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from tensorgraph.graph import errors
from tensorgraph.graph.dtypes import string
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.checks import with_rank
from tensorgraph.primitives.deferred import static

WINDOW_BITS = {"ZLIB": 15, "GZIP": 31}  # How zlib is told which header to use.
_ERRORS = {
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.AlreadyExistsError,
    errno.ENOSPC: errors.ResourceExhaustedError,
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    **dict.fromkeys([errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY], errors.FailedPreconditionError),
}


@contextlib.contextmanager
def file_errors(path: Any) -> Iterator[None]:
    name = os.fsdecode(path)
    if "://" in name:
        raise errors.UnimplementedError(None, None, f"Only local files are supported, not {name}.")
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise errors.DataLossError(None, None, f"Cannot decompress {name}: {error}") from None
    except OSError as error:
        kind = _ERRORS.get(error.errno or 0, errors.UnknownError)
        raise kind(None, None, f"{name}: {error.strerror or error}") from None


def compression_of(compression_type: Any) -> str:
    name = os.fsdecode(static(compression_type) or "")
    if name and name not in WINDOW_BITS:
        raise errors.OperandError(f'The compression type must be "", "GZIP" or "ZLIB", not {name!r}.')
    return name


class _Inflated(io.RawIOBase):
    """A file in zlib's format, for which the standard library has no reader."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.inflate = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self.inflate.eof:
            more = self.inflate.unconsumed_tail or self.file.read(io.DEFAULT_BUFFER_SIZE)
            data = self.inflate.decompress(more, len(buffer))
            if not (more or data or self.inflate.eof):
                raise EOFError("it ends too early")
        buffer[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def open_file(path: Any, mode: str, compression: str = "") -> Iterator[Any]:
    """A binary file. One that is read may be compressed."""
    with file_errors(path), open(path, mode) as file:
        if compression == "ZLIB":
            yield io.BufferedReader(_Inflated(file))
        else:
            yield gzip.GzipFile(fileobj=file) if compression else file


def read_lines(path: str, compression: str) -> Iterator[bytes]:
    with open_file(path, "rb", compression) as file:
        for number, line in enumerate(file):
            yield (line if number else line.removeprefix(codecs.BOM_UTF8)).removesuffix(b"\n").replace(b"\r", b"")


def read_records(path: str, compression: str) -> Iterator[bytes]:
    from tensorgraph.formats import records

    with open_file(path, "rb", compression) as file:
        yield from records.read_records(file, path)


def matches(pattern: Any) -> list[Any]:
    """As in TensorFlow, a wildcard matches hidden files too, and never crosses a slash."""
    with file_errors(pattern):
        return sorted(glob.glob(pattern, include_hidden=True))


@dataclass(frozen=True)
class ReadFile(Primitive):
    effect = Effect.WORLD

    def infer(self, name: Tensor) -> Spec:
        return Spec(string, with_rank(self, name, 0, "the file name"))

    def reference(self, name: np.ndarray) -> bytes:
        with open_file(name.item(), "rb") as file:
            return file.read()


@dataclass(frozen=True)
class WriteFile(Primitive):
    effect = Effect.WORLD
    multiple = True

    def infer(self, name: Tensor, contents: Tensor) -> list[Spec]:
        with_rank(self, name, 0, "the file name")
        with_rank(self, contents, 0, "the contents")
        return []

    def reference(self, name: np.ndarray, contents: np.ndarray) -> list[Any]:
        with file_errors(path := name.item()):
            os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
        with open_file(path, "wb") as file:
            file.write(contents.item())
        return []


@dataclass(frozen=True)
class MatchingFiles(Primitive):
    effect = Effect.WORLD

    def infer(self, patterns: Tensor) -> Spec:
        return Spec(string, (UNKNOWN,))

    def reference(self, patterns: np.ndarray) -> np.ndarray:
        return np.array(sorted(name for pattern in patterns.flat for name in matches(pattern)), object)
