"""Compiled code on disk, under a hash of all that it was made from.

A damaged or unwritable cache only costs a compile.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

LIMIT_BYTES = 2**29  # Past this, the files that were used longest ago are removed.
BLOCK_BYTES = 4096  # The least that a file takes.
_UNFINISHED = ".unfinished"


def directory() -> Path:
    if chosen := os.environ.get("TENSORGRAPH_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tensorgraph")


def key(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode(errors="surrogatepass")).hexdigest()[:40]


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def read(key: str) -> list[bytes] | None:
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
    parts, end = [], 0
    while end < len(data) - 32:
        start, end = end + 8, end + 8 + int.from_bytes(data[end : end + 8])
        parts.append(data[start:end])
    return parts


def write(key: str, parts: Sequence[bytes]) -> None:
    folder, data = directory(), b"".join(len(part).to_bytes(8) + part for part in parts)
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(_UNFINISHED, f"{key}.o.", folder)
        with open(descriptor, "wb") as file:
            file.write(data + _checksum(key, data))
        os.replace(name, folder / f"{key}.o")
        # Keys are random, so this looks once for each hundredth of the limit that any processes have written.
        if int(key, 16) % (LIMIT_BYTES // 100) < len(data) + BLOCK_BYTES:
            _trim()


def entries() -> dict[Path, os.stat_result]:
    """Our own files, those of writes that never ended included. The folder may hold others."""
    found, name = {}, "[0-9a-f]" * 40 + ".o"
    patterns = name, f"{name}.*{_UNFINISHED}", "forests/*/*.nb[ic]"  # The last are Numba's, for growing trees.
    for path in [path for pattern in patterns for path in directory().glob(pattern)]:
        with contextlib.suppress(FileNotFoundError):  # Another process has removed it.
            found[path] = path.lstat()
    return {path: status for path, status in found.items() if stat.S_ISREG(status.st_mode)}


def _trim() -> None:
    room, files = LIMIT_BYTES, entries()
    for path in sorted(files, key=lambda path: -files[path].st_mtime):
        room -= max(files[path].st_size, BLOCK_BYTES)
        if room < 0:
            path.unlink(missing_ok=True)
