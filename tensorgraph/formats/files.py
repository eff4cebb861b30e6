"""Replaces several files as one, so that after any crash a reader finds all the old ones or all the new.

Each is written in full under its name plus `.new`, except the last, which is renamed to that once all are
on disk. That rename commits. Then all move into place, the last one last. So while the last `.new` file
exists, a reader prefers `.new` files, and the next writer first finishes the moves.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO


def _staged(path: Path) -> Path:
    return path.with_name(path.name + ".new")


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A network file system may have no locks on folders.
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, mode)
        yield


def _sync_folders(paths: Sequence[Path]) -> None:
    for folder in {path.parent for path in paths}:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _move_into_place(paths: Sequence[Path]) -> None:
    if _staged(paths[-1]).exists():
        for group in (paths[:-1], paths[-1:]):
            for path in group:
                if _staged(path).exists():
                    _staged(path).replace(path)
            _sync_folders(group)


@contextlib.contextmanager
def replacing(*paths: Path) -> Iterator[list[BinaryIO]]:
    """Gives a stream for each path. If the block raises, the old files stay."""
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    *others, last = paths
    drafts = [*map(_staged, others), last.with_name(last.name + ".draft")]
    with _locked(last.parent, fcntl.LOCK_EX):
        _move_into_place(paths)
        try:
            with contextlib.ExitStack() as stack:
                streams: list[BinaryIO] = [stack.enter_context(draft.open("wb")) for draft in drafts]
                yield streams
                for stream in streams:
                    stream.flush()
                    os.fsync(stream.fileno())
            _sync_folders(others)
        except BaseException:
            for draft in drafts:
                draft.unlink(missing_ok=True)
            raise
        drafts[-1].replace(_staged(last) if others else last)
        _sync_folders([last])
        _move_into_place(paths)


@contextlib.contextmanager
def reading(last: Path) -> Iterator[Callable[[Path], Path]]:
    """Keeps writers away, and gives a function that says where a file that was replaced with `last` is."""
    with _locked(last.parent, fcntl.LOCK_SH):
        committed = _staged(last).exists()
        yield lambda path: _staged(path) if committed and _staged(path).exists() else path
