"""The checksums and varints that records, tables and bundles share."""

from collections.abc import Iterable
from typing import Any

import google_crc32c


def checksum(*parts: Any) -> int:
    """The masked CRC-32C of bytes objects or contiguous arrays of bytes, taken as one."""
    return checksum_of_all(parts)


def checksum_of_all(parts: Iterable[Any]) -> int:
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


class Cursor:
    """Reads bytes from the front. Whatever runs past the end is a ValueError."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def __bool__(self) -> bool:
        return self.position < len(self.data)

    def take(self, count: int) -> bytes:
        if self.position + count > len(self.data):
            raise ValueError("it ends too early")
        self.position += count
        return self.data[self.position - count : self.position]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        number = shift = 0
        for byte in self.data[self.position : self.position + 10]:
            self.position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
            shift += 7
        raise ValueError("a number does not end")
