"""Sorted tables in LevelDB's layout, which is that of a checkpoint's index."""

import struct
from collections.abc import Iterator, Mapping

from tensorgraph.formats.encoding import Cursor, checksum, varints

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_HANDLES_SIZE = 40
_ENTRIES_PER_BLOCK = 1024
_PLAIN, _SNAPPY = b"\0", b"\1"


def encode_table(table: Mapping[bytes, bytes]) -> bytes:
    encoded = bytearray()

    def add_block(entries: list[tuple[bytes, bytes]]) -> bytes:
        """Returns the block's handle. No key shares a prefix, so each one is a restart point."""
        block, restarts = bytearray(), []
        for key, value in entries:
            restarts.append(len(block))
            block += varints(0, len(key), len(value)) + key + value
        restarts = restarts or [0]
        block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
        handle = varints(len(encoded), len(block))
        encoded.extend(block + _PLAIN + struct.pack("<I", checksum(bytes(block), _PLAIN)))
        return handle

    items = sorted(table.items())
    blocks = [items[i : i + _ENTRIES_PER_BLOCK] for i in range(0, len(items), _ENTRIES_PER_BLOCK)]
    index = [(block[-1][0], add_block(block)) for block in blocks]
    handles = add_block([]) + add_block(index)
    return bytes(encoded) + handles.ljust(_HANDLES_SIZE, b"\0") + _MAGIC


def decode_table(data: bytes) -> dict[bytes, bytes]:
    """Raises a ValueError that says what is wrong with a damaged table."""
    if not data.endswith(_MAGIC):
        raise ValueError("it does not end as an index does")
    footer = Cursor(data[-_HANDLES_SIZE - len(_MAGIC) :])
    _block(data, footer)  # The metaindex, which is empty.
    index = _entries(_block(data, footer))
    return {key: value for _, handle in index for key, value in _entries(_block(data, Cursor(handle)))}


def _block(data: bytes, handle: Cursor) -> bytes:
    cursor = Cursor(data)
    cursor.position = handle.varint()
    block, kind = cursor.take(handle.varint()), cursor.take(1)
    if cursor.integer(4) != checksum(block, kind) or kind not in (_PLAIN, _SNAPPY):
        raise ValueError("a checksum does not match")
    return _decompress(block) if kind == _SNAPPY else block


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-4:], "little")
    cursor, key = Cursor(block[: -4 * (restarts + 1)]), b""
    while cursor:
        shared, unshared, size = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(unshared)
        yield key, cursor.take(size)


def _decompress(block: bytes) -> bytes:
    """Raw Snappy, which older TensorFlow wrote: literals, and copies of earlier output."""
    cursor, output = Cursor(block), bytearray()
    size = cursor.varint()
    while cursor:
        upper, kind = divmod(cursor.integer(1), 4)
        if kind == 0:
            output += cursor.take(1 + (upper if upper < 60 else cursor.integer(upper - 59)))
            continue
        if kind == 1:
            length, distance = 4 + upper % 8, upper // 8 * 256 + cursor.integer(1)
        else:
            length, distance = 1 + upper, cursor.integer(2 if kind == 2 else 4)
        if not 0 < distance <= len(output):
            raise ValueError("a compressed block copies from outside itself")
        start = len(output) - distance
        output += (output[start : start + length] * (length // distance + 1))[:length]
    if len(output) != size:
        raise ValueError("a compressed block has the wrong size")
    return bytes(output)
