"""Sorted tables in LevelDB's layout, which is that of a checkpoint's index."""

import struct
from collections.abc import Iterator, Mapping

from tensorgraph.formats.encoding import Cursor, checksum, varints

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_HANDLES_SIZE = 40
_ENTRIES_PER_BLOCK = 1024
_PLAIN, _SNAPPY = b"\0", b"\1"
MAX_BYTES = 1 << 28  # Of a table, as a file and as its keys and values.
MAX_ENTRIES = 1 << 21
MAX_GROWTH = 64  # How many times larger than its file a table may be, with shared prefixes and compression undone.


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
    if len(encoded) + _HANDLES_SIZE + len(_MAGIC) > MAX_BYTES or len(table) > MAX_ENTRIES:
        raise ValueError(f"An index cannot hold more than {MAX_ENTRIES} entries or {MAX_BYTES} bytes.")
    return bytes(encoded) + handles.ljust(_HANDLES_SIZE, b"\0") + _MAGIC


def decode_table(data: bytes) -> dict[bytes, bytes]:
    """Raises a ValueError that says what is wrong with a damaged table."""
    if not data.endswith(_MAGIC):
        raise ValueError("it does not end as an index does")
    return _Decoder(data).table()


class _Decoder:
    """Counts the bytes that it makes, so that a small file cannot cost much time or memory."""

    def __init__(self, data: bytes) -> None:
        self.data, self.made = data, 0
        self.limit = min(MAX_BYTES, MAX_GROWTH * len(data) + (1 << 20))

    def table(self) -> dict[bytes, bytes]:
        footer = Cursor(self.data[-_HANDLES_SIZE - len(_MAGIC) :])
        table: dict[bytes, bytes] = {}
        self.block(footer)  # The metaindex, which is empty.
        index = self.block(footer)
        if any(footer.data[footer.position : _HANDLES_SIZE]):
            raise ValueError("its footer is not padded with zeros")
        for _, handle in self.entries(index):
            for key, value in self.entries(self.block(Cursor(handle))):
                if key in table:
                    raise ValueError(f"it has the key {key!r} twice")
                if len(table) == MAX_ENTRIES:
                    raise ValueError(f"it has more entries than the limit of {MAX_ENTRIES}")
                table[key] = value
        return table

    def spend(self, size: int) -> None:
        self.made += size
        if self.made > self.limit:
            raise ValueError(f"it unpacks to more than the limit of {self.limit} bytes")

    def block(self, handle: Cursor) -> bytes:
        cursor = Cursor(self.data)
        cursor.position = handle.varint()
        block, kind = cursor.take(handle.varint()), cursor.take(1)
        if cursor.integer(4) != checksum(block, kind) or kind not in (_PLAIN, _SNAPPY):
            raise ValueError("a checksum does not match")
        self.spend(max(len(block), Cursor(block).varint() if kind == _SNAPPY else 0))
        return _decompress(block) if kind == _SNAPPY else block

    def entries(self, block: bytes) -> Iterator[tuple[bytes, bytes]]:
        end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)  # The restart points follow.
        if end < 0:
            raise ValueError("a block is too short")
        cursor, key = Cursor(block[:end]), b""
        while cursor:
            shared, unshared, size = cursor.varint(), cursor.varint(), cursor.varint()
            if shared > len(key):
                raise ValueError("a key shares more than there is")
            self.spend(shared)
            key = key[:shared] + cursor.take(unshared)
            yield key, cursor.take(size)


def _decompress(block: bytes) -> bytes:
    """Raw Snappy, which older TensorFlow wrote: literals, and copies of earlier output."""
    cursor, output = Cursor(block), bytearray()
    size = cursor.varint()
    while cursor and len(output) <= size:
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
