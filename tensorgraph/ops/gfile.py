"""`tf.io.gfile`, for local files."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from tensorgraph.graph.absent import absent
from tensorgraph.primitives.files import file_errors, matches

__all__ = [
    "GFile",
    "copy",
    "exists",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


def _on(path: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with file_errors(path):
        return function(os.fsdecode(path), *args, **kwargs)


class GFile:
    """An open file. Text is UTF-8, and any line end reads as a newline."""

    def __init__(self, name: Any, mode: str = "r") -> None:
        text = {} if "b" in mode else {"encoding": "utf-8-sig" if mode == "r" else "utf-8"}
        self._file, self.name, self.mode = _on(name, open, mode, **text), name, mode

    def read(self, n: int = -1) -> Any:
        """The next `n` characters, or bytes in a binary mode. By default, all that is left."""
        return self._file.read(n)

    def write(self, file_content: str | bytes) -> None:
        """Writes text or bytes, whatever the mode."""
        data = file_content.encode() if isinstance(file_content, str) else file_content
        with file_errors(self.name):
            self._file.write(data if "b" in self.mode else data.decode())

    def size(self) -> int:
        """The length of the file in bytes."""
        self._file.flush()
        return stat(self.name).length

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_file"), name)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with file_errors(self.name):
            self._file.close()


def exists(path: Any) -> bool:
    """Whether there is such a file or folder."""
    return _on(path, os.path.exists)


def isdir(path: Any) -> bool:
    """Whether this is a folder."""
    return _on(path, os.path.isdir)


def stat(path: Any) -> FileStatistics:
    """The length and the time of the last change."""
    found = _on(path, os.stat)
    return FileStatistics(found.st_size, found.st_mtime_ns, isdir(path))


def join(path: Any, *paths: Any) -> str:
    """One path of several parts."""
    return os.path.join(os.fsdecode(path), *map(os.fsdecode, paths))


def listdir(path: Any) -> list[str]:
    """The names in a folder."""
    return _on(path, os.listdir)


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, or any of a list of them."""
    patterns = pattern if isinstance(pattern, list | tuple) else [pattern]
    return [name for each in patterns for name in matches(os.fsdecode(each))]


def walk(top: Any, topdown: bool = True, onerror: Any = None) -> Iterator[tuple[str, list[str], list[str]]]:
    """The name, the subfolders and the files of each folder in a tree."""
    return _on(top, os.walk, topdown, onerror)


def mkdir(path: Any) -> None:
    """Makes a folder inside one that exists."""
    if not isdir(path):
        _on(path, os.mkdir)


def makedirs(path: Any) -> None:
    """Makes a folder and those that lead to it."""
    _on(path, lambda name: os.makedirs(name or ".", exist_ok=True))


def remove(path: Any) -> None:
    """Deletes a file."""
    _on(path, os.remove)


def rmtree(path: Any) -> None:
    """Deletes a folder with all that it holds."""
    _on(path, shutil.rmtree if isdir(path) else os.remove)


def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copies a file."""
    _on(src, shutil.copyfile, _destination(dst, overwrite))


def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Moves a file or a folder."""
    _on(src, os.replace, _destination(dst, overwrite))


def _destination(path: Any, overwrite: bool) -> str:
    with file_errors(path):
        if not overwrite and os.path.exists(path):
            raise OSError(errno.EEXIST, "It exists already; pass overwrite=True to replace it")
        os.stat(os.path.dirname(os.path.abspath(path)))
    return os.fsdecode(path)


__getattr__ = absent("tensorgraph.io.gfile")
