"""Tensor bundles: named arrays in `PREFIX.data-*`, found through the table `PREFIX.index`."""

import math
import os
import struct
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorgraph.formats import files, messages, tables, tensors
from tensorgraph.formats.encoding import Cursor, checksum, varints
from tensorgraph.graph.dtypes import DType, as_dtype, string
from tensorgraph.graph.errors import DataLossError, NotFoundError, UnimplementedError


def index_path(prefix: str | os.PathLike) -> Path:
    return Path(f"{os.fspath(prefix)}.index")


def data_path(prefix: str | os.PathLike, shard: int = 0, count: int = 1) -> Path:
    return Path(f"{os.fspath(prefix)}.data-{shard:05}-of-{count:05}")


def write_bundle(prefix: str, arrays: Mapping[str, np.ndarray]) -> None:
    with files.replacing(data_path(prefix), index_path(prefix)) as (data, index):
        dump(arrays, data, index)


def dump(arrays: Mapping[str, np.ndarray], data: BinaryIO, index: BinaryIO) -> None:
    table = {b"": messages.BundleHeaderProto(num_shards=1, version={"producer": 1}).SerializeToString()}
    for key, array in sorted(arrays.items()):
        dtype = as_dtype(array.dtype)
        if dtype is string:
            content, crc = _encode_strings(array.ravel().tolist())
        else:
            content = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
            crc = checksum(content)
        entry = messages.BundleEntryProto(
            dtype=dtype.as_datatype_enum,
            shape=tensors.shape_to_proto(array.shape),
            offset=data.tell(),
            size=len(content),
            crc32c=crc,
        )
        data.write(content)
        table[key.encode()] = entry.SerializeToString()
    index.write(tables.encode_table(table))


def _encode_strings(items: list[bytes]) -> tuple[Any, int]:
    """The lengths are stored as varints, but the checksums take them as uint32."""
    sizes = [len(item) for item in items]
    fixed, joined = np.array(sizes, "<u4").tobytes(), b"".join(items)
    check = struct.pack("<I", checksum(fixed))
    return varints(*sizes) + check + joined, checksum(fixed, check, joined)


def _slice_key(key: bytes, piece: Any) -> bytes:
    def ordered(number: int) -> bytes:
        size = number.bit_length() // 7 + 1
        return (number | (2**size - 1) << 7 * size).to_bytes(size)

    extents = [ordered(e.start) + (ordered(e.length) if e.HasField("length") else b"\x7f") for e in piece.extent]
    return b"\0" + key + b"\0\1\1" + bytes([len(extents)]) + b"".join(extents)


class Bundle:
    """An open bundle. It goes on reading the same data if its files are replaced or deleted."""

    def __init__(self, prefix: str, locate: Callable[[Path], Path]) -> None:
        self.prefix, self._lock = prefix, threading.Lock()
        with _open(locate(index_path(prefix))) as index:
            try:
                table = tables.decode_table(index.read())
            except ValueError as error:
                raise _damaged(index.name, str(error)) from None
        header = messages.parse(messages.BundleHeaderProto, table.pop(b"", b""), index.name)
        if header.endianness:
            raise UnimplementedError(None, None, f"{prefix} was written on a big-endian machine.")
        self._entries = {k: messages.parse(messages.BundleEntryProto, v, index.name) for k, v in table.items()}
        self._shards: list[BinaryIO] = []
        for shard in range(header.num_shards):
            self._shards.append(_open(locate(data_path(prefix, shard, header.num_shards))))
            weakref.finalize(self, self._shards[-1].close)

    @classmethod
    def open(cls, prefix: str) -> "Bundle":
        with files.reading(index_path(prefix)) as locate:
            return cls(prefix, locate)

    def names(self) -> list[str]:
        return [key.decode() for key in self._entries if not key.startswith(b"\0")]

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._entries

    def describe(self, name: str) -> tuple[DType, list[int]]:
        return self._describe(self._entry(name.encode()))

    def read(self, name: str) -> np.ndarray:
        entry = self._entry(name.encode())
        if not entry.slices:
            return self._read(entry, name)
        dtype, shape = self._describe(entry)
        pieces = [self._read(self._entry(_slice_key(name.encode(), piece)), name) for piece in entry.slices]
        if sum(piece.size for piece in pieces) != math.prod(shape):
            raise _damaged(index_path(self.prefix), f"the slices of {name} do not cover it")
        whole = np.zeros(shape, dtype.numpy)
        for where, piece in zip(entry.slices, pieces):
            whole[tuple(slice(e.start, e.start + n) for e, n in zip(where.extent, piece.shape))] = piece
        return whole

    def _entry(self, key: bytes) -> Any:
        if key not in self._entries:
            raise NotFoundError(None, None, f"The checkpoint {self.prefix} has no tensor {key.decode('latin1')!r}.")
        return self._entries[key]

    def _describe(self, entry: Any) -> tuple[DType, list[int]]:
        return tensors.dtype_from_proto(entry.dtype), [dim.size for dim in entry.shape.dim]

    def _read(self, entry: Any, name: str) -> np.ndarray:
        dtype, shape = self._describe(entry)
        if dtype.kind == "h":
            raise UnimplementedError(None, None, f"{name} in {self.prefix} holds TensorFlow's internal state.")
        count = math.prod(shape)
        fits = count <= entry.size if dtype is string else count * dtype.size == entry.size
        if not (fits and min(entry.offset, *shape, 0) == 0 and 0 <= entry.shard_id < len(self._shards)):
            raise _damaged(index_path(self.prefix), f"the entry of {name} contradicts itself")
        shard = self._shards[entry.shard_id]
        if entry.offset + entry.size > os.fstat(shard.fileno()).st_size:
            raise _damaged(shard.name, f"it ends before {name} does")
        content = np.empty(entry.size, np.uint8)
        with self._lock:
            shard.seek(entry.offset)
            shard.readinto(content)
        try:
            array = _decode_strings(content.tobytes(), count, entry.crc32c) if dtype is string else content
            if dtype is not string and checksum(content) != entry.crc32c:
                raise ValueError
        except ValueError:
            raise _damaged(shard.name, f"the checksum of {name} does not match") from None
        return array.view(dtype.numpy).reshape(shape)


def _decode_strings(content: bytes, count: int, crc: int) -> np.ndarray:
    cursor = Cursor(content)
    sizes = [cursor.varint() for _ in range(count)]
    cursor.take(4)
    items = [cursor.take(size) for size in sizes]
    if _encode_strings(items) != (content, crc):
        raise ValueError
    return np.array(items, object)


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(None, None, f"The checkpoint file {path} does not exist.") from None


def _damaged(path: object, reason: str) -> DataLossError:
    return DataLossError(None, None, f"{path} is damaged: {reason}.")
