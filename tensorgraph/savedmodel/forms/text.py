"""Ops on batches of strings with ragged or sparse results, which only loaded functions use. They run on the host."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorgraph.graph.basics import rank
from tensorgraph.graph.dtypes import DType, int32, int64, string
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import sorting
from tensorgraph.primitives import hashing, strings, views
from tensorgraph.primitives.indexing import check_indices
from tensorgraph.primitives.reports import encode
from tensorgraph.savedmodel import limits
from tensorgraph.savedmodel.exporting import ops, ranked, saves
from tensorgraph.savedmodel.importing import loads, size_of


@dataclass(frozen=True, eq=False)
class HostOp(Primitive):
    """One of TensorFlow's ops, computed by a function of arrays. It is saved as it was loaded."""

    label: str
    attrs: dict[str, Any] = field(repr=False)
    results: Sequence[Spec] = field(repr=False)
    function: Callable[..., Sequence[Any]] = field(repr=False)
    multiple = True

    def infer(self, *args: Tensor) -> Sequence[Spec]:
        return self.results

    def reference(self, *args: np.ndarray) -> Sequence[Any]:
        return self.function(*args)


saves(HostOp)(lambda primitive, *args: ops(primitive.label, *args, **primitive.attrs))


def as_ragged(rows: Sequence[Sequence[Any]]) -> tuple[list[Any], list[int]]:
    """The values, and the splits between rows."""
    return [item for row in rows for item in row], [0, *itertools.accumulate(map(len, rows))]


def _rows(values: np.ndarray, splits: np.ndarray) -> list[list[Any]]:
    return [values[start:end].tolist() for start, end in itertools.pairwise(splits)]


def _split(kind: str, attrs: dict[str, Any], each: Callable[[bytes, bytes], list[bytes]], *args: Tensor) -> Any:
    def split(texts: np.ndarray, separator: np.ndarray) -> list[Any]:
        rows = [each(text, separator.item()) for text in texts]
        indices = np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))]).reshape(-1, 2)
        return [indices, as_ragged(rows)[0], [len(rows), max(map(len, rows), default=0)]]

    results = [Spec(int64, (UNKNOWN, 2)), ranked(string, 1), Spec(int64, (2,))]
    return HostOp(kind, attrs, results, split)(views.EnsureShape()(args[0], -1), args[1])


@loads("StringSplitV2")
def split(x: Tensor, separator: Tensor, *, maxsplit: int = -1) -> Any:
    return _split("StringSplitV2", {"maxsplit": maxsplit}, strings.StringSplit(maxsplit).each, x, separator)


@loads("StringSplit")
def split_at_any(x: Tensor, delimiters: Tensor, *, skip_empty: bool = True) -> Any:
    def each(text: bytes, delimiters: bytes) -> list[bytes]:
        if not (text and delimiters):
            return [bytes([code]) for code in text]
        return [part for part in re.split(b"[%b]" % re.escape(delimiters), text) if part or not skip_empty]

    return _split("StringSplit", {"skip_empty": skip_empty}, each, x, delimiters)


@loads(
    "StringNGrams",
    attrs=["separator", "ngram_widths", "left_pad", "right_pad", "pad_width", "preserve_short_sequences"],
)
def ngrams(tokens: Tensor, splits: Tensor, **attrs: Any) -> Any:
    separator, left, right = (encode(attrs[name]) for name in ("separator", "left_pad", "right_pad"))
    widths, padding = attrs["ngram_widths"], attrs["pad_width"]
    limits.check(max([padding, *widths]), limits.COUNT, "tokens in an n-gram")

    def each(row: list[bytes]) -> list[bytes]:
        grams = []
        for width in widths:
            count = width - 1 if padding < 0 else min(padding, width - 1)
            padded = [*[left] * count, *row, *[right] * count]
            grams += [separator.join(padded[k : k + width]) for k in range(len(padded) - width + 1)]
        is_short = row and not grams and attrs["preserve_short_sequences"]
        return [separator.join([*[left] * padding, *row, *[right] * padding])] if is_short else grams

    results = [ranked(string, 1), splits.spec]
    return HostOp("StringNGrams", attrs, results, lambda *xs: as_ragged(list(map(each, _rows(*xs)))))(tokens, splits)


_ERRORS: dict[str, Any] = {"errors": "replace", "replacement_char": 0xFFFD}


def _decoder(attrs: dict[str, Any]) -> Callable[[bytes], list[int]]:
    attrs = _ERRORS | attrs
    decode = strings.UnicodeDecode(attrs["input_encoding"], attrs["errors"], attrs["replacement_char"]).each
    if attrs.get("replace_control_characters"):
        return lambda text: [attrs["replacement_char"] if code < 32 else code for code in decode(text)]
    return decode


def _encoder(attrs: dict[str, Any]) -> Callable[[list[int]], bytes]:
    attrs = _ERRORS | attrs
    each = strings.UnicodeEncode(attrs["output_encoding"], attrs["errors"], attrs["replacement_char"]).each
    return lambda codes: b"".join(map(each, codes))


@loads("UnicodeDecode", attrs=["input_encoding", *_ERRORS, "replace_control_characters"])
def decode(x: Tensor, *, Tsplits: DType = int64, **attrs: Any) -> Any:
    results, each = [ranked(Tsplits, 1), ranked(int32, 1)], _decoder(attrs)
    return HostOp("UnicodeDecode", attrs, results, lambda texts: as_ragged(list(map(each, texts.flat)))[::-1])(x)


@loads("UnicodeEncode", attrs=["output_encoding", *_ERRORS])
def encode_rows(codes: Tensor, splits: Tensor, **attrs: Any) -> Any:
    each = _encoder(attrs)
    return HostOp("UnicodeEncode", attrs, [ranked(string, 1)], lambda *xs: [list(map(each, _rows(*xs)))])(codes, splits)


def _per_string(kind: str, attrs: dict[str, Any], dtype: DType, each: Callable[[bytes], Any], x: Tensor) -> Any:
    return HostOp(kind, attrs, [Spec(dtype, x.dims)], lambda texts: [np.frompyfunc(each, 1, 1)(texts)])(x)


@loads("UnicodeTranscode", attrs=["input_encoding", "output_encoding", *_ERRORS, "replace_control_characters"])
def transcode(x: Tensor, **attrs: Any) -> Any:
    decoded, encoded = _decoder(attrs), _encoder(attrs)
    return _per_string("UnicodeTranscode", attrs, string, lambda text: encoded(decoded(text)), x)


@loads("StringToHashBucket")
def bucket(x: Tensor, *, num_buckets: int) -> Any:
    attrs = {"num_buckets": num_buckets}
    return _per_string("StringToHashBucket", attrs, int64, lambda text: hashing.murmur64(text) % num_buckets, x)


@loads("StringToHashBucketStrong")
def keyed_bucket(x: Tensor, *, num_buckets: int, key: Sequence[int]) -> Any:
    attrs, (a, b) = {"num_buckets": num_buckets, "key": key}, key
    return _per_string("StringToHashBucketStrong", attrs, int64, lambda s: hashing.siphash(s, a, b) % num_buckets, x)


@loads("Unique", "UniqueWithCounts")
def unique(x: Tensor, *, out_idx: DType = int32) -> Any:
    return list(sorting.unique_with_counts(x, out_idx))


@loads("UnsortedSegmentJoin")
def join_segments(x: Tensor, ids: Tensor, count: Tensor, *, separator: str = "") -> Any:
    def join(texts: np.ndarray, ids: np.ndarray, count: np.ndarray) -> list[np.ndarray]:
        rows = texts.reshape(ids.size, math.prod(inner := texts.shape[ids.ndim :]))
        order = np.argsort(ids, None, "stable")
        groups = _rows(rows[order], np.searchsorted(ids.ravel()[order], np.arange(count + 1)))
        joined = [[encode(separator).join(row[k] for row in group) for k in range(rows.shape[1])] for group in groups]
        return [np.array(joined, object).reshape(int(count), *inner)]

    result = Spec(string, (UNKNOWN, *x.dims[rank(ids) :]) if x.dims is not None else None)
    ids = check_indices(ids, size_of(count), "Segment id")
    return HostOp("UnsortedSegmentJoin", {"separator": separator}, [result], join)(x, ids, count)
