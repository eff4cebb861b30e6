"""Reading and writing whole files, and files of records."""

import os
import zlib
from dataclasses import dataclass
from typing import Any, Self

from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import string
from tensorgraph.graph.errors import FailedPreconditionError
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import files
from tensorgraph.primitives.deferred import static


def as_path(value: Any) -> Tensor:
    """A string tensor of file names, which may be Path objects."""
    if isinstance(value, list | tuple):
        value = [os.fsencode(item) if isinstance(item, str | os.PathLike) else item for item in value]
    return convert(os.fsencode(value) if isinstance(value, str | os.PathLike) else value, string)


def read_file(filename: Any, name: Any = None) -> Tensor:
    """The contents of a file, as one string."""
    return files.ReadFile()(as_path(filename))


def write_file(filename: Any, contents: Any, name: Any = None) -> None:
    """Writes a string to a file, and makes its folder if there is none."""
    files.WriteFile()(as_path(filename), convert(contents, string))


def matching_files(pattern: Any, name: Any = None) -> Tensor:
    """The sorted names that match one or more glob patterns."""
    return files.MatchingFiles()(as_path(pattern))


@dataclass
class TFRecordOptions:
    """How a TFRecordWriter compresses. All but the type are hints."""

    compression_type: str | None = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None


class TFRecordWriter:
    """Writes strings to a TFRecord file. `options` is "GZIP", "ZLIB" or a TFRecordOptions."""

    _file: Any = None

    def __init__(self, path: Any, options: Any = None) -> None:
        from tensorgraph.formats.records import frame

        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        bits = files.WINDOW_BITS.get(files.compression_of(options.compression_type))
        level = -1 if options.compression_level is None else options.compression_level
        self._path, self._frame, self._deflate = path, frame, bits and zlib.compressobj(level, wbits=bits)
        with files.file_errors(path):
            self._file = open(path, "wb")  # noqa: SIM115 (it lasts until close)

    def write(self, record: Any) -> None:
        """Appends one record."""
        record = static(record)
        if not isinstance(record, str | bytes):
            raise TypeError(f"A record must be bytes, not {type(record).__name__}.")
        data = self._frame(record.encode() if isinstance(record, str) else record)
        self._put(self._deflate.compress(data) if self._deflate else data)

    def flush(self) -> None:
        """Hands what was written so far to the operating system, so that readers see it."""
        self._put(self._deflate.flush(zlib.Z_SYNC_FLUSH) if self._deflate and self._file else b"", flush=True)

    def close(self) -> None:
        """Completes the file. Closing it again does nothing."""
        if self._file is not None:
            with self._file:
                self._put(self._deflate.flush() if self._deflate else b"", flush=True)
            self._file = None

    __del__ = close

    def _put(self, data: bytes, flush: bool = False) -> None:
        if self._file is None:
            raise FailedPreconditionError(None, None, f"The writer of {self._path} is closed.")
        with files.file_errors(self._path):
            self._file.write(data)
            if flush:
                self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()
