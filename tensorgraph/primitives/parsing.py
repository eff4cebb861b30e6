"""Tensors from the bytes that files hold. Each op has the name and the attributes of one of TensorFlow's."""

import base64
import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.graph.dtypes import DType, as_dtype, string
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.checks import with_rank
from tensorgraph.primitives.strings import PerString, parse_number

LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def message(kind: str, data: bytes) -> Any:
    from tensorgraph.formats import messages

    try:
        return getattr(messages, kind).FromString(data)
    except messages.DecodeError:
        raise OperandError(f"These bytes are not a serialized {kind}: {data[:40]!r}") from None


def _extended(x: Tensor, *sizes: Any) -> Any:
    return None if x.dims is None else (*x.dims, *sizes)


@dataclass(frozen=True)
class SerializeTensor(Primitive):
    def infer(self, x: Tensor) -> Spec:
        return Spec(string)

    def reference(self, x: np.ndarray) -> bytes:
        from tensorgraph.formats.tensors import to_proto

        return to_proto(x).SerializeToString()


@dataclass(frozen=True)
class ParseTensor(Primitive):
    out_type: DType

    def infer(self, serialized: Tensor) -> Spec:
        with_rank(self, serialized, 0)
        return Spec(self.out_type, None)

    def reference(self, serialized: np.ndarray) -> np.ndarray:
        from tensorgraph.formats.tensors import from_proto

        proto = message("TensorProto", serialized.item())
        if proto.dtype != self.out_type.as_datatype_enum:
            found = as_dtype(proto.dtype).name if proto.dtype else "none"
            raise OperandError(f"The serialized tensor has dtype {found}, not {self.out_type.name}.")
        return from_proto(proto)


@dataclass(frozen=True)
class DecodeRaw(Primitive):
    out_type: DType
    little_endian: bool
    fixed_length: int | None  # With one, this is DecodePaddedRaw.

    def infer(self, x: Tensor) -> Spec:
        length = self.fixed_length
        return Spec(self.out_type, _extended(x, UNKNOWN if length is None else length // self.out_type.size))

    def reference(self, x: np.ndarray) -> np.ndarray:
        size, dtype = self.fixed_length, self.out_type
        texts = list(x.flat) if size is None else [text[:size].ljust(size, b"\0") for text in x.flat]
        lengths = sorted(set(map(len, texts))) or [size or 0]
        if len(lengths) > 1 or lengths[0] % dtype.size:
            raise OperandError(
                f"To be {dtype.name}, strings must have one length that is a multiple of {dtype.size}, "
                f"but their lengths are {lengths}."
            )
        if dtype.is_bool:
            return np.frombuffer(b"".join(texts), np.uint8).reshape(*x.shape, lengths[0]) != 0
        array = np.frombuffer(b"".join(texts), dtype.numpy).reshape(*x.shape, lengths[0] // dtype.size)
        return array if self.little_endian else array.byteswap()


@dataclass(frozen=True)
class EncodeBase64(PerString):
    pad: bool

    def each(self, data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"" if self.pad else b"=")


@dataclass(frozen=True)
class DecodeBase64(PerString):
    def each(self, text: bytes) -> bytes:
        try:
            return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
        except ValueError as error:
            raise OperandError(f"{text[:40]!r} is not base64: {error}.") from None


@dataclass(frozen=True)
class DecodeCSV(Primitive):
    """Takes the records, and a default for each column. An empty default makes its column required."""

    field_delim: str
    use_quote_delim: bool
    na_value: str
    select_cols: tuple[int, ...]
    multiple = True

    def infer(self, records: Tensor, *defaults: Tensor) -> list[Spec]:
        return [Spec(default.dtype, records.dims) for default in defaults]

    def reference(self, records: np.ndarray, *defaults: np.ndarray) -> list[np.ndarray]:
        rows = [self._fields(record, len(defaults)) for record in records.flat]
        columns = [[self._value(row, k, default) for row in rows] for k, default in enumerate(defaults)]
        return [np.array(column, d.dtype).reshape(records.shape) for column, d in zip(columns, defaults)]

    def _fields(self, record: bytes, count: int) -> list[bytes]:
        quoting: Any = csv.QUOTE_MINIMAL if self.use_quote_delim else csv.QUOTE_NONE
        try:
            reader = csv.reader([record.decode("latin-1")], delimiter=self.field_delim, quoting=quoting, strict=True)
            fields = next(reader) or [""]
        except csv.Error as error:
            raise OperandError(f"Cannot read the CSV record {record!r}: {error}.") from None
        fields = [fields[k] for k in self.select_cols if k < len(fields)] if self.select_cols else fields
        if len(fields) != count:
            raise OperandError(f"Expected {count} fields, but the record {record!r} has {len(fields)}.")
        return [field.encode("latin-1") for field in fields]

    def _value(self, row: list[bytes], k: int, default: np.ndarray) -> Any:
        if row[k] not in (b"", self.na_value.encode()):
            return row[k] if default.dtype == object else parse_number(row[k], as_dtype(default.dtype))
        if not default.size:
            raise OperandError(f"Field {k} is required, but it is missing from the record {row}.")
        return default.item()


class Feature(NamedTuple):
    key: str
    dtype: DType
    shape: tuple[int, ...]
    listed: bool  # Has any number of steps of that shape, and is padded with its default.


def values_of(entry: Any, feature: Feature) -> Sequence[Any] | None:
    """What a Feature message holds, or None if there is no message, or it has no list."""
    kind = entry and entry.WhichOneof("kind")
    if kind and kind != LISTS[feature.dtype.name]:
        raise OperandError(f"Feature {feature.key!r} should be {feature.dtype.name}, but it is a {kind}.")
    return getattr(entry, kind).value[:] if kind else None


def _shaped(values: Sequence[Any], feature: Feature, *steps: int) -> np.ndarray:
    try:
        return np.array(values, feature.dtype.numpy).reshape((*steps, *feature.shape))
    except ValueError:
        raise OperandError(
            f"Feature {feature.key!r} has {len(values)} values, but its shape is {list(feature.shape)}."
        ) from None


def _padded(rows: Sequence[np.ndarray], feature: Feature, fill: Any) -> np.ndarray:
    result = np.full((len(rows), max(map(len, rows), default=0), *feature.shape), fill, feature.dtype.numpy)
    for target, row in zip(result, rows):
        target[: len(row)] = row
    return result


@dataclass(frozen=True)
class ParseExample(Primitive):
    """The dense part of ParseExampleV2. An empty default makes its feature required."""

    features: tuple[Feature, ...]
    multiple = True

    def infer(self, serialized: Tensor, *defaults: Tensor) -> list[Spec]:
        return [Spec(f.dtype, _extended(serialized, *[UNKNOWN] * f.listed, *f.shape)) for f in self.features]

    def reference(self, serialized: np.ndarray, *defaults: np.ndarray) -> list[np.ndarray]:
        examples = [message("Example", data).features.feature for data in serialized.flat]
        columns = [self._column(examples, *pair) for pair in zip(self.features, defaults)]
        return [column.reshape(serialized.shape + column.shape[1:]) for column in columns]

    def _column(self, examples: list[Any], feature: Feature, default: np.ndarray) -> np.ndarray:
        found = [values_of(example.get(feature.key), feature) for example in examples]
        if feature.listed:
            return _padded([_shaped(values or [], feature, -1) for values in found], feature, default)
        result = np.empty((len(found), *feature.shape), feature.dtype.numpy)
        for k, values in enumerate(found):
            if values is None and default.size != math.prod(feature.shape):
                raise OperandError(f"Feature {feature.key!r} is required, but the example does not have it.")
            result[k, ...] = default.reshape(feature.shape) if values is None else _shaped(values, feature)
        return result


@dataclass(frozen=True)
class ParseFeatureLists(Primitive):
    """The dense lists of ParseSequenceExampleV2, for one example. `listed` allows a list to be missing."""

    features: tuple[Feature, ...]
    multiple = True

    def infer(self, serialized: Tensor) -> list[Spec]:
        with_rank(self, serialized, 0)
        return [Spec(feature.dtype, (UNKNOWN, *feature.shape)) for feature in self.features]

    def reference(self, serialized: np.ndarray) -> list[np.ndarray]:
        lists, results = message("SequenceExample", serialized.item()).feature_lists.feature_list, []
        for feature in self.features:
            if feature.key not in lists and not feature.listed:
                raise OperandError(f"The feature list {feature.key!r} is required, but the example lacks it.")
            steps = [_shaped(values_of(entry, feature) or [], feature, 1) for entry in lists[feature.key].feature]
            results.append(np.concatenate([_shaped([], feature, 0), *steps]))
        return results
