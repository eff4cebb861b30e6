"""The hashes that decide the bucket of a string in TensorFlow, and so in its saved models."""

K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
MASK = 2**64 - 1


def _rotate(x: int, bits: int) -> int:
    x &= MASK
    return x >> bits | x << 64 - bits & MASK


def _mix(x: int) -> int:
    x &= MASK
    return x ^ x >> 47


def _combine(u: int, v: int, factor: int) -> int:
    return _mix((v ^ _mix((u ^ v) * factor)) * factor) * factor & MASK


def fingerprint64(text: bytes) -> int:
    """FarmHash's."""
    size = len(text)
    factor = K2 + 2 * size

    def word(at: int, width: int = 8) -> int:
        return int.from_bytes(text[at % size : at % size + width], "little")

    if size > 64:
        return _long(text)
    if size > 16:
        a, b, c = word(0) * (K1 if size <= 32 else K2), word(8), word(-8) * factor
        y = _rotate(a + b, 43) + _rotate(c, 30) + word(-16) * K2
        z = _combine(y, a + _rotate(b + K2, 18) + c, factor)
        if size <= 32:
            return z
        e, f, g, h = word(16) * factor, word(24), (y + word(-32)) * factor, (z + word(-24)) * factor
        return _combine(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)
    if size >= 8:
        a, b = word(0) + K2, word(-8)
        return _combine(_rotate(b, 37) * factor + a, (_rotate(a, 25) + b) * factor, factor)
    if size >= 4:
        return _combine(size + (word(0, 4) << 3), word(-4, 4), factor)
    if size:
        return _mix((text[0] + (text[size >> 1] << 8)) * K2 ^ (size + (text[-1] << 2)) * K0) * K2 & MASK
    return K2


def _long(text: bytes) -> int:
    """Takes 64 bytes at a time. The last block overlaps the one before, and is mixed differently."""

    def fold(words: list[int], a: int, b: int) -> tuple[int, int]:
        first = a + words[0]
        total = first + words[1] + words[2]
        return total + words[3] & MASK, _rotate(b + first + words[3], 21) + _rotate(total, 44) + first & MASK

    y = 81 * K1 + 113
    x, z = 81 * K2 + int.from_bytes(text[:8], "little"), _mix(y * K2 + 113) * K2
    v = w = (0, 0)
    factor, weight, last = K1, 1, len(text) - 64
    for start in (*range(0, last, 64), last):
        words = [int.from_bytes(text[at : at + 8], "little") for at in range(start, start + 64, 8)]
        if start == last:
            factor, weight = K1 + ((z & 0xFF) << 1), 9
            first = w[0] + ((len(text) - 1) & 63)
            v = (v[0] + first, v[1])
            w = (first + v[0], w[1])
        x = _rotate(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotate(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotate(z + w[0], 33) * factor
        v, w = fold(words[:4], v[1] * factor, x + w[0]), fold(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _combine(_combine(v[0], w[0], factor) + _mix(y) * K0 + z, _combine(v[1], w[1], factor) + x, factor)


def murmur64(text: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    factor, whole = 0xC6A4A7935BD1E995, len(text) // 8 * 8
    state = 0xDECAFCAFFE ^ len(text) * factor
    for at in range(0, whole, 8):
        state = (state ^ _mix(int.from_bytes(text[at : at + 8], "little") * factor) * factor) * factor & MASK
    if whole < len(text):
        state = (state ^ int.from_bytes(text[whole:], "little")) * factor
    return _mix(_mix(state) * factor)


def siphash(text: bytes, *key: int) -> int:
    """SipHash-2-4, under a key of two words."""
    start = b"somepseudorandomlygeneratedbytes"
    v = [int.from_bytes(start[8 * k : 8 * k + 8], "big") ^ key[k % 2] & MASK for k in range(4)]

    def rounds(count: int) -> None:
        for a, b, bits, turn in [(0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)] * count:
            total = v[a] + v[b] & MASK
            v[a], v[b] = _rotate(total, turn), _rotate(v[b], 64 - bits) ^ total

    padded = text + bytes(7 - len(text) % 8) + bytes([len(text) % 256])
    for at in range(0, len(padded), 8):
        word = int.from_bytes(padded[at : at + 8], "little")
        v[3] ^= word
        rounds(2)
        v[0] ^= word
    v[2] ^= 0xFF
    rounds(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]
