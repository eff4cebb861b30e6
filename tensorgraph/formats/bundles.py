"""Tensor bundles: named arrays in `PREFIX.data-*`, found through the table `PREFIX.index`.

Numbers pass in chunks between their array and the file, so neither direction needs a copy of a tensor.
"""

import glob
import math
import os
import struct
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorgraph.formats import files, messages, slices, tables, tensors
from tensorgraph.formats.encoding import Cursor, checksum, checksum_of_all, varints
from tensorgraph.graph.dtypes import DType, as_dtype, string
from tensorgraph.graph.errors import NotFoundError, ResourceExhaustedError, UnimplementedError

SHARDS = ".data-?????-of-?????"  # The glob pattern of what follows the prefix.
MAX_SHARDS = 4096  # A reader holds them all open.
_CHUNK = 1 << 20
_BATCH = 1 << 24  # From this many bytes on, threads help to read and the disk starts to write.


def index_path(prefix: str | os.PathLike) -> Path:
    return Path(f"{os.fspath(prefix)}.index")


def data_path(prefix: str | os.PathLike, shard: int = 0, count: int = 1) -> Path:
    return Path(f"{os.fspath(prefix)}.data-{shard:05}-of-{count:05}")


def files_of(prefix: str) -> tuple[Path, list[str]]:
    """The index, and the pattern of the shards beside it."""
    return index_path(prefix), [glob.escape(os.path.basename(prefix)) + SHARDS]


def write_bundle(prefix: str, arrays: Mapping[str, Any], shard_size: int | None = None) -> None:
    with files.replacement(*files_of(prefix)) as new:
        new.last.write(write_shards(new, prefix, arrays, shard_size))


def remove_bundle(prefix: str) -> None:
    index, [shards] = files_of(prefix)
    for path in [index, *index.parent.glob(shards)]:
        path.unlink(missing_ok=True)


def write_shards(
    new: files.Replacement, prefix: str, arrays: Mapping[str, Any], shard_size: int | None = None
) -> bytes:
    """Writes the data files, and returns the bytes of their index. A GPU's tensors are fetched one at a time."""
    entries, shards = _plan(arrays, shard_size)
    for number, shard in enumerate(shards):
        with new.create(data_path(prefix, number, len(shards))) as data:
            for key, array in shard.items():
                entries[key] = _write(array, data, number)
    entries[b""] = messages.BundleHeaderProto(num_shards=len(shards), version={"producer": 1})
    return tables.encode_table({key: entry.SerializeToString() for key, entry in entries.items()})


def _entry_for(array: Any) -> Any:
    shape = {"dim": [{"size": size} for size in array.shape]}
    return messages.BundleEntryProto(dtype=as_dtype(array.dtype).as_datatype_enum, shape=shape)


def _write(given: Any, data: BinaryIO, shard: int) -> Any:
    entry, start = _entry_for(given), data.tell()
    array = np.asarray(given, as_dtype(given.dtype).numpy)
    if array.dtype.kind == "O":
        content, entry.crc32c = _encode_strings(array.ravel().tolist())
        data.write(content)
    else:
        entry.crc32c = checksum_of_all(_written(array, data))
    entry.shard_id, entry.offset, entry.size = shard, start, data.tell() - start
    return entry


def _plan(arrays: Mapping[str, Any], limit: int | None) -> tuple[dict[bytes, Any], list[dict[bytes, Any]]]:
    """The entries of the tensors that must be sliced to fit, and the arrays of each shard by key."""
    whole = {name.encode(): arrays[name] for name in sorted(arrays)}
    if limit is None:
        return {}, [whole]
    sliced: dict[bytes, Any] = {}
    shards: list[dict[bytes, Any]] = []
    room = 0

    def place(key: bytes, array: np.ndarray) -> None:
        nonlocal room
        size = sum(len(item) + 9 for item in array.flat) if array.dtype.kind in "OS" else array.nbytes
        if size > room or not shards:
            if len(shards) == MAX_SHARDS:
                raise ValueError(f"Shards of {limit} bytes would be more files than the limit of {MAX_SHARDS}.")
            shards.append({})
            room = limit
        shards[-1][key], room = array, max(room - size, 0)

    for key, array in zip(whole, map(np.asarray, whole.values())):
        if array.nbytes <= limit or array.size == 1 or array.dtype.kind in "OS":
            place(key, array)
            continue
        sliced[key] = _entry_for(array)
        for box in slices.cut(array.shape, max(limit // array.itemsize, 1)):
            piece = sliced[key].slices.add(extent=[{"start": s.start, "length": s.stop - s.start} for s in box])
            place(slices.key_of(key, piece), array[box])
    return sliced, shards


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _written(array: np.ndarray, data: BinaryIO) -> Iterator[np.ndarray]:
    """Writes an array of any strides, and yields its bytes."""
    for box in slices.cut(array.shape, _CHUNK // array.itemsize):
        yield (chunk := _bytes_of(slices.view(array, box)))
        batch = data.tell() // _BATCH
        data.write(chunk.data)
        if data.tell() // _BATCH > batch and hasattr(os, "posix_fadvise"):
            # On pages that are still dirty, this only starts the writing that `fsync` will wait for.
            os.posix_fadvise(data.fileno(), batch * _BATCH, _BATCH, os.POSIX_FADV_DONTNEED)


def _encode_strings(items: list[bytes]) -> tuple[bytes, int]:
    """The lengths are stored as varints, but the checksums take them as uint32."""
    sizes = [len(item) for item in items]
    fixed, joined = np.array(sizes, "<u4").tobytes(), b"".join(items)
    check = struct.pack("<I", checksum(fixed))
    return varints(*sizes) + check + joined, checksum(fixed, check, joined)


def _decode_strings(content: bytes, count: int) -> tuple[list[bytes], int | None]:
    """The strings and their checksum, which is None if they do not fill the content."""
    cursor = Cursor(content)
    try:
        sizes = [cursor.varint() for _ in range(count)]
        rest = memoryview(content)[cursor.position :]
        cursor.take(4)
        items = [cursor.take(size) for size in sizes]
    except ValueError:
        return [], None
    return items, None if cursor else checksum(np.array(sizes, "<u4").tobytes(), np.frombuffer(rest, np.uint8))


def _mapped(function: Callable[[Any], Any], items: Iterable[Any], size: int) -> Iterator[Any]:
    """`map`, on several threads if the work is of many bytes."""
    if size < _BATCH:
        yield from map(function, items)
    else:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            yield from pool.map(function, items)


class Bundle:
    """An open bundle. It goes on reading the same data if its files are replaced or deleted."""

    def __init__(self, prefix: str, locate: files.Locate) -> None:
        self.prefix, self.origin = prefix, locate(index_path(prefix))
        with files.open_regular(self.origin, tables.MAX_BYTES) as index:
            try:
                table = tables.decode_table(index.read())
                self._names = [key.decode() for key in table if key[:1] not in (b"", b"\0")]
            except ValueError as error:
                raise files.damaged(self.origin, error) from None
        header = messages.parse(messages.BundleHeaderProto, table.pop(b"", b""), self.origin)
        if header.endianness or header.version.min_consumer > 1:
            raise UnimplementedError(None, None, f"{self.origin} is big-endian, or of a later version than 1.")
        if not 0 < header.num_shards <= MAX_SHARDS:
            raise files.damaged(self.origin, f"it has {header.num_shards} shards, not from 1 to {MAX_SHARDS}")
        self._entries = {k: messages.parse(messages.BundleEntryProto, v, self.origin) for k, v in table.items()}
        self._check_extents(header.num_shards)
        self._shards: list[BinaryIO] = []
        self.close = weakref.finalize(self, lambda shards: [shard.close() for shard in shards], self._shards)
        for shard in range(header.num_shards):
            self._shards.append(files.open_regular(locate(data_path(prefix, shard, header.num_shards))))

    @classmethod
    def open(cls, prefix: str) -> "Bundle":
        with files.reading(index_path(prefix)) as locate:
            return cls(prefix, locate)

    def _check_extents(self, shards: int) -> None:
        """No byte belongs to two tensors, so all of them together are no larger than the files."""
        end = 0, 0
        for shard, offset, size in sorted((e.shard_id, e.offset, e.size) for e in self._entries.values()):
            if not 0 <= shard < shards or min(offset, size) < 0 or (size and (shard, offset) < end):
                raise files.damaged(self.origin, "its tensors overlap, or lie outside the shards")
            end = max(end, (shard, offset + size))

    def names(self) -> list[str]:
        return list(self._names)

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._entries

    def describe(self, name: str) -> tuple[DType, list[int]]:
        return tensors.dtype_from_proto(self._entry(name).dtype), self.shape(name)

    def shape(self, name: str) -> list[int]:
        return [dim.size for dim in self._entry(name).shape.dim]

    def verify(self) -> None:
        """Checks every tensor against its checksum, and keeps none."""
        readable = [name for name in self._names if tensors.is_plain(self._entry(name).dtype)]
        jobs = [(name, entry) for name in readable for _, entry in self._pieces(name)]
        for _ in _mapped(lambda job: self._read(job[0], job[1], None), jobs, sum(entry.size for _, entry in jobs)):
            pass

    def read(self, name: str, out: np.ndarray | None = None) -> np.ndarray:
        """A tensor's value, in `out` if that is given, which must have its shape and dtype."""
        pieces, (dtype, shape) = self._pieces(name), self.describe(name)
        try:
            whole = np.empty(shape, dtype.numpy) if out is None else out
        except MemoryError:
            raise ResourceExhaustedError(None, None, f"No memory for {name} of {self.prefix}: {shape}.") from None
        for box, entry in pieces:
            part = slices.view(whole, box)
            if part.flags.c_contiguous:
                self._read(name, entry, part)
            else:
                self._read(name, entry, packed := np.empty(part.shape, part.dtype))
                part[...] = packed
        return whole

    def _entry(self, name: str) -> Any:
        if name not in self:
            raise NotFoundError(None, None, f"The checkpoint {self.prefix} has no tensor {name!r}.")
        return self._entries[name.encode()]

    def _pieces(self, name: str) -> Sequence[tuple[slices.Box, Any]]:
        """The entries with a tensor's data, and where each goes. The files are known to have that much."""
        whole, (dtype, shape) = self._entry(name), self.describe(name)
        if dtype.kind == "h":
            raise UnimplementedError(None, None, f"{name} in {self.prefix} holds TensorFlow's internal state.")
        if not tensors.is_possible(shape, dtype):
            raise files.damaged(self.origin, f"no tensor can have the shape of {name}")
        try:
            boxes = slices.boxes_of(whole.slices, shape) if whole.slices else [tuple(slice(0, n) for n in shape)]
        except ValueError as error:
            raise files.damaged(self.origin, f"{name} {error}") from None
        entries = [self._entries.get(slices.key_of(name.encode(), piece)) for piece in whole.slices] or [whole]
        for box, entry in zip(boxes, entries):
            sizes = slices.sizes_of(box)
            if entry is None or entry.dtype != whole.dtype or [dim.size for dim in entry.shape.dim] != sizes:
                raise files.damaged(self.origin, f"a slice of {name} is missing")
            count = math.prod(sizes)
            if not (count <= entry.size if dtype is string else count * dtype.size == entry.size):
                raise files.damaged(self.origin, f"the size of {name} contradicts its shape")
            shard = self._shards[entry.shard_id]
            if entry.offset + entry.size > os.fstat(shard.fileno()).st_size:
                raise files.damaged(shard.name, f"it ends before {name} does")
        return list(zip(boxes, entries))

    def _read(self, name: str, entry: Any, out: np.ndarray | None) -> None:
        """Checks an entry's data, and puts it in `out` if there is one, which is contiguous."""
        shard = self._shards[entry.shard_id]

        def fetch(start: int, chunk: np.ndarray) -> np.ndarray:
            if os.preadv(shard.fileno(), [chunk.data], entry.offset + start) != len(chunk):
                raise files.damaged(shard.name, f"it ends before {name} does")
            return chunk

        starts, is_string = range(0, entry.size, _CHUNK), entry.dtype == string.as_datatype_enum
        if out is None or is_string:
            scratch = np.empty(min(_CHUNK, entry.size), np.uint8)
            chunks: Iterator[np.ndarray] = (fetch(k, scratch[: entry.size - k]) for k in starts)
        else:
            target = _bytes_of(out)
            chunks = _mapped(lambda k: fetch(k, target[k : k + _CHUNK]), starts, entry.size)
        if is_string:
            items, crc = _decode_strings(b"".join(map(bytes, chunks)), math.prod(d.size for d in entry.shape.dim))
        else:
            crc = checksum_of_all(chunks)
        if crc != entry.crc32c:
            raise files.damaged(shard.name, f"the checksum of {name} does not match")
        if is_string and out is not None:
            out.reshape(-1)[:] = items
