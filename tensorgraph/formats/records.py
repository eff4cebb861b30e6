"""TFRecord framing: each record is its length and its bytes, both followed by a checksum."""

import struct
from collections.abc import Iterator
from typing import IO

from tensorgraph.formats.encoding import checksum
from tensorgraph.graph.errors import DataLossError

_HEADER, _CHECKSUM = struct.Struct("<8sI"), struct.Struct("<I")
MAX_RECORD = 1 << 31  # No protobuf message is larger.
_PIECE = 1 << 24  # A record is read in pieces, so that a false length allocates no more than the file has.


def frame(record: bytes) -> bytes:
    """A record as it is written to a file."""
    if len(record) > MAX_RECORD:
        raise ValueError(f"A record of {len(record)} bytes is over the limit of {MAX_RECORD}.")
    length = len(record).to_bytes(8, "little")
    return _HEADER.pack(length, checksum(length)) + record + _CHECKSUM.pack(checksum(record))


def read_records(stream: IO[bytes], name: object) -> Iterator[bytes]:
    """The records of a buffered stream that is already decompressed. Errors call it `name`."""
    offset = 0

    def damaged(how: str) -> DataLossError:
        return DataLossError(None, None, f"{name} has a {how} record at byte {offset}.")

    def take(count: int) -> bytes:
        pieces = []
        while count:
            pieces.append(stream.read(min(count, _PIECE)))
            if not pieces[-1]:
                raise damaged("truncated")
            count -= len(pieces[-1])
        return b"".join(pieces)

    while header := stream.read(_HEADER.size):
        length, expected = _HEADER.unpack(header + take(_HEADER.size - len(header)))
        if checksum(length) != expected:
            raise damaged("corrupted")
        if (size := int.from_bytes(length, "little")) > MAX_RECORD:
            raise DataLossError(None, None, f"{name} has a record of {size} bytes, over the limit of {MAX_RECORD}.")
        record = take(size)
        if (checksum(record),) != _CHECKSUM.unpack(take(_CHECKSUM.size)):
            raise damaged("corrupted")
        yield record
        offset += _HEADER.size + len(record) + _CHECKSUM.size
