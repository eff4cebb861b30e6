"""Object code on disk, under a hash of all that it was made from.

A damaged or unwritable cache only costs a compile.
"""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

LIMIT_BYTES = 2**29  # Past this, the files that were used longest ago are removed.


def directory() -> Path:
    if chosen := os.environ.get("TENSORGRAPH_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tensorgraph")


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    path = directory() / f"{key}.o"
    try:
        with open(path, "rb") as file:
            status, data = os.fstat(file.fileno()), file.read()
    except OSError:
        return None
    # This code is about to be run, so it must be the user's own.
    if status.st_uid != os.getuid() or status.st_mode & 0o022 or data[-32:] != _checksum(key, data[:-32]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data[:-32]


def write(key: str, code: bytes) -> None:
    folder = directory()
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".o", dir=folder)
        with open(descriptor, "wb") as file:
            file.write(code + _checksum(key, code))
        os.replace(name, folder / f"{key}.o")
        if key.endswith("00"):  # Now and then is often enough.
            _trim(folder)


def _trim(folder: Path) -> None:
    room = LIMIT_BYTES
    for path in sorted(folder.glob("?" * 40 + ".o"), key=lambda path: -path.stat().st_mtime):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
