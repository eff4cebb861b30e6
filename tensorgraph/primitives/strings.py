"""Ops on strings, which run on the host. Each has the name and the attributes of a TensorFlow op."""

import functools
import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorgraph.graph.basics import require
from tensorgraph.graph.dtypes import DType, bool_, int32, int64, string
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import regex
from tensorgraph.primitives.checks import broadcast_dims, common_dtype
from tensorgraph.primitives.hashing import fingerprint64
from tensorgraph.primitives.reports import decode, encode

_INTEGER = re.compile(rb"\s*[+-]?\d+\s*")
_HEXADECIMAL = re.compile(rb"\s*[+-]?0[xX][0-9a-fA-F.]+([pP][+-]?\d+)?\s*")


class PerString(Primitive):
    """`each(*items)` gives an element of the result from those of the operands, which broadcast."""

    each: Any
    out_type: Any = string
    takes: ClassVar[str] = "s"

    def infer(self, *args: Tensor) -> Spec:
        common_dtype(self, self.takes, args[0])
        return Spec(self.out_type, broadcast_dims(self, *[x.dims for x in args]))

    def reference(self, *args: np.ndarray) -> Any:
        return np.frompyfunc(self.each, len(args), 1)(*args)

    def batch(self, batch: Any, *args: Tensor) -> Tensor:
        return self(*batch.aligned(*args))


@dataclass(frozen=True)
class StringLength(PerString):
    unit: str
    out_type = int32

    def each(self, text: bytes) -> int:
        return len(text if self.unit == "BYTE" else decode(text))


@dataclass(frozen=True)
class StringLower(PerString):
    encoding: str

    def each(self, text: bytes) -> bytes:
        return encode(decode(text).lower()) if self.encoding else text.lower()


@dataclass(frozen=True)
class StringUpper(PerString):
    encoding: str

    def each(self, text: bytes) -> bytes:
        return encode(decode(text).upper()) if self.encoding else text.upper()


@dataclass(frozen=True)
class StringStrip(PerString):
    each = staticmethod(bytes.strip)


@dataclass(frozen=True)
class Substr(PerString):
    unit: str

    def each(self, text: bytes, start: int, length: int) -> bytes:
        units: Any = text if self.unit == "BYTE" else decode(text)
        if abs(start) > len(units):
            raise OperandError(f"Position {start} is out of range for the string {text!r}.")
        part = units[start:] if length < 0 else units[start:][:length]
        return part if self.unit == "BYTE" else encode(part)


@dataclass(frozen=True)
class RegexReplace(PerString):
    replace_global: bool

    def each(self, text: bytes, pattern: bytes, rewrite: bytes) -> bytes:
        return encode(regex.replace(decode(text), decode(pattern), decode(rewrite), self.replace_global))


@dataclass(frozen=True)
class RegexFullMatch(PerString):
    out_type = bool_

    def each(self, text: bytes, pattern: bytes) -> bool:
        return regex.compiled(decode(pattern)).fullmatch(decode(text)) is not None


@dataclass(frozen=True)
class StringJoin(PerString):
    separator: bytes

    def reference(self, *args: np.ndarray) -> Any:
        join = np.frompyfunc(lambda a, b: a + self.separator + b, 2, 1)
        return functools.reduce(lambda a, b: np.asarray(join(a, b), object), args)


@dataclass(frozen=True)
class AsString(PerString):
    precision: int
    scientific: bool
    shortest: bool
    width: int
    fill: str
    takes = "biufcs"

    def reference(self, x: np.ndarray) -> Any:  # type: ignore[override]
        form = "%" + self.fill + (str(self.width) if self.width > 0 else "")
        if x.dtype.kind not in "biuO":
            form += f".{self.precision}" if self.precision >= 0 else ""
            form += "g" if self.shortest else "e" if self.scientific else "f"

        def each(item: Any) -> bytes:
            if isinstance(item, bool):
                return b"true" if item else b"false"
            if isinstance(item, complex):
                return b"(%b,%b)" % (each(item.real), each(item.imag))
            return (form + {"i": "d", "u": "d", "O": "b"}.get(x.dtype.kind, "")).encode() % item

        return np.frompyfunc(each, 1, 1)(x)


def parse_number(text: bytes, dtype: DType) -> int | float:
    """Stricter than Python, which would take underscores, and integers of any size."""
    try:
        if dtype.is_floating and b"_" not in text:
            return float.fromhex(text.decode()) if _HEXADECIMAL.fullmatch(text) else float(text)
        if _INTEGER.fullmatch(text) and dtype.min <= int(text) <= dtype.max:
            return int(text)
    except ValueError:
        pass
    raise OperandError(f"Cannot convert the string {text!r} to {dtype.name}.")


@dataclass(frozen=True)
class StringToNumber(PerString):
    out_type: DType

    def reference(self, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        numbers = [parse_number(text, self.out_type) for text in x.flat]
        return np.array(numbers, self.out_type.numpy).reshape(x.shape)


@dataclass(frozen=True)
class StringToHashBucketFast(PerString):
    num_buckets: int
    out_type = int64

    def each(self, text: bytes) -> int:
        return fingerprint64(text) % self.num_buckets


@dataclass(frozen=True)
class ReduceJoin(Primitive):
    """Joins along the last axis."""

    separator: bytes

    def infer(self, x: Tensor) -> Spec:
        return Spec(common_dtype(self, "s", x), x.dims and x.dims[:-1])

    def reference(self, x: np.ndarray) -> np.ndarray:
        result = np.empty(x.shape[:-1], object)
        for index in np.ndindex(result.shape):
            result[index] = self.separator.join(x[index])
        return result


@dataclass(frozen=True)
class NumberStrings(Primitive):
    """For each string of a vector, how many distinct ones come before its first appearance."""

    def infer(self, x: Tensor) -> Spec:
        return Spec(int64, x.dims)

    def reference(self, x: np.ndarray) -> list[int]:
        numbers: dict[bytes, int] = {}
        return [numbers.setdefault(text, len(numbers)) for text in x]


class Pieces(Primitive):
    """`each(text, *items)` gives the vector that one string is taken apart into."""

    each: Any
    out_type: Any = string

    def infer(self, x: Tensor, *others: Tensor) -> Spec:
        common_dtype(self, "s", x, *others)
        require(
            not x.dims,
            "{} of a tensor of shape {} would be a ragged tensor, which tensorgraph does not have. "
            "Apply it to one string at a time, for example in Dataset.map before padded_batch.",
            self.name,
            x.dims,
        )
        return Spec(self.out_type, (UNKNOWN,))

    def reference(self, *args: np.ndarray) -> np.ndarray:
        return np.array(self.each(*[x.item() for x in args]), self.out_type.numpy)


@dataclass(frozen=True)
class StringSplit(Pieces):
    maxsplit: int

    def each(self, text: bytes, separator: bytes) -> list[bytes]:
        return text.split(separator or None, self.maxsplit) if self.maxsplit else [text]  # Python would strip it.


@dataclass(frozen=True)
class UnicodeDecode(Pieces):
    input_encoding: str
    errors: str
    replacement_char: int
    out_type = int32

    def each(self, text: bytes) -> list[int]:
        try:
            decoded = text.decode(self.input_encoding, self.errors)
        except UnicodeDecodeError as error:
            raise OperandError(f"Cannot decode {text!r}: {error}") from None
        if self.errors == "replace" and decoded != text.decode(self.input_encoding, "ignore"):
            decoded = decoded.replace("\ufffd", chr(self.replacement_char))
        return list(map(ord, decoded))


@dataclass(frozen=True)
class UnicodeEncode(PerString):
    """Each code point as a string of its own."""

    output_encoding: str
    errors: str
    replacement_char: int
    takes = "i"

    def each(self, code: int) -> bytes:
        if 0 <= code < 0xD800 or 0xE000 <= code < 0x110000:
            return chr(code).encode(self.output_encoding)
        if self.errors == "strict":
            raise OperandError(f"{code} is not a Unicode code point.")
        return b"" if self.errors == "ignore" else chr(self.replacement_char).encode(self.output_encoding)
