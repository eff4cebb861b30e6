"""Replaces several files as one, so that after any crash a reader finds all the old ones or all the new.

Each is written in full under its name plus `.new`, except the last, which is renamed to that once all are
on disk. That rename commits. Then all move into place, the last one last. So while the last `.new` file
exists, a reader prefers `.new` files, and the next writer first finishes the moves.

A lock on the last file's folder makes writers take turns, and keeps them away from readers.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tensorgraph.graph import errors

STAGED, DRAFT = ".new", ".draft"
Locate = Callable[[Path], Path]
_held: dict[tuple[int, ...], int] = {}  # The descriptor of each lock, by process, thread and folder.


class NoSpaceError(errors.ResourceExhaustedError, OSError):
    """The disk or a quota is full. This and the next are both what TensorFlow raises and what Python does."""


class AccessError(errors.PermissionDeniedError, PermissionError):
    """A file or a folder may not be read or written."""


_KINDS: dict[int | None, Any] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], NoSpaceError),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], AccessError),
}


@contextlib.contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _KINDS or isinstance(error, errors.OpError):
            raise
        explained = _KINDS[error.errno](None, None, f"Cannot {verb} {path}: {error.strerror}.")
        explained.errno = error.errno
        raise explained from error


def damaged(path: object, reason: object) -> errors.DataLossError:
    return errors.DataLossError(None, None, f"{path} is damaged: {reason}.")


def is_inside(path: str | Path, folder: Path) -> bool:
    """With all links followed."""
    return "\0" not in str(path) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def open_regular(path: Path, limit: int | None = None) -> BinaryIO:
    """A file to read, of at most `limit` bytes. A pipe or a device might never end, so it is refused."""
    try:
        with _explained("read", path):
            found = path.stat()
            if not stat.S_ISREG(found.st_mode):
                raise damaged(path, "it is not a regular file")
            if limit is not None and found.st_size > limit:
                raise damaged(path, f"it has {found.st_size} bytes, and the limit is {limit}")
            return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise errors.NotFoundError(None, None, f"The file {path} does not exist.") from None


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    """A thread may lock a folder that it holds already."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A network file system may have no locks on folders.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            found = os.fstat(descriptor)
            key = os.getpid(), threading.get_ident(), found.st_dev, found.st_ino
            if key not in _held:
                fcntl.flock(descriptor, mode)
                _held[key] = descriptor
                stack.callback(_held.pop, key)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may keep it open.
            elif mode == fcntl.LOCK_EX:
                fcntl.flock(_held[key], mode)
        yield


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # The file system cannot do this for folders.
            raise
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Makes a folder if it is missing, and keeps all other readers and writers out of it."""
    with _explained("write to", folder):
        _make_folder(folder)
        with _locked(folder, fcntl.LOCK_EX):
            yield


def _suffixed(path: Path, suffix: str = STAGED) -> Path:
    return path.with_name(path.name + suffix)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    """A folder's items replace those of their names in the target, which may hold others that are not ours."""
    if not source.is_dir():
        source.replace(target)
        return
    _make_folder(target)
    for item in list(source.iterdir()):
        if item.is_dir() or (target / item.name).is_dir():
            _remove(target / item.name)
        item.replace(target / item.name)
    _sync(target)
    source.rmdir()


def settle(last: Path, others: Sequence[str]) -> None:
    """Finishes a replacement that was committed, or else removes what it wrote. The caller is `writing`."""
    staged = [path for pattern in others for path in last.parent.glob(pattern + STAGED)]
    if others and _suffixed(last).exists():
        for group in (staged, [_suffixed(last)]):
            for path in group:
                _move(path, path.with_name(path.name.removesuffix(STAGED)))
            for folder in {path.parent for path in group}:
                _sync(folder)
    else:
        for path in staged:
            _remove(path)
    _suffixed(last, DRAFT).unlink(missing_ok=True)


class Replacement:
    """The files that are being written."""

    def __init__(self, last: BinaryIO) -> None:
        self.last = last
        self.paths: set[Path] = set()

    @contextlib.contextmanager
    def create(self, path: Path, inner: str = "") -> Iterator[BinaryIO]:
        """A stream for the file `path`, or for the file `inner` in the folder `path`."""
        staged = _suffixed(path) / inner
        self.paths.add(path)
        _make_folder(staged.parent)
        with _durable(staged) as stream:
            yield stream
        _sync(staged.parent)


@contextlib.contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextlib.contextmanager
def replacement(last: Path, others: Sequence[str] = ()) -> Iterator[Replacement]:
    """Replaces `last`, and the files that match the glob patterns `others` in its folder.

    If the block raises, the old files stay. If not, those that it did not create again are removed.
    """
    with writing(last.parent), _explained("write", last):
        settle(last, others)
        try:
            with _durable(_suffixed(last, DRAFT)) as stream:
                yield (new := Replacement(stream))
            _suffixed(last, DRAFT).replace(_suffixed(last) if others else last)
            _sync(last.parent)
        finally:
            settle(last, others)
        for path in {path for pattern in others for path in last.parent.glob(pattern)} - new.paths:
            if not path.is_dir():
                path.unlink()


@contextlib.contextmanager
def reading(last: Path) -> Iterator[Locate]:
    """Keeps writers away, and gives a function that says where a file that was replaced with `last` is."""
    with _locked(last.parent, fcntl.LOCK_SH):
        committed = os.path.exists(_suffixed(last))
        yield lambda path: _suffixed(path) if committed and _suffixed(path).exists() else path
