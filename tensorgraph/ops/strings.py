"""Functions of string tensors, whose elements are bytes."""

import math
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, float32, int32, int64, string
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import slicing, strings, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.elementwise import maximum, where
from tensorgraph.primitives.reports import StringFormat

_UNITS, _CASE_ENCODINGS = ("BYTE", "UTF8_CHAR"), ("", "utf-8")
_ERRORS, _OUTPUT_ENCODINGS = ("strict", "replace", "ignore"), ("UTF-8", "UTF-16-BE", "UTF-32-BE")


def _one_of(value: str, allowed: tuple[str, ...], what: str) -> str:
    require(value in allowed, "`{}` must be one of {}, not {}.", what, repr(allowed), repr(value))
    return value


def _bytes(text: Any) -> bytes:
    text = static(text)
    return text.encode() if isinstance(text, str) else text


def format(template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: Any = None) -> Tensor:
    """The template with a summary of one tensor at each placeholder."""
    inputs = [inputs] if isinstance(inputs, TensorLike) else inputs
    pieces = tuple(template.split(placeholder))
    if len(pieces) - 1 != len(inputs):
        raise ValueError(f"The template has {len(pieces) - 1} placeholders for {len(inputs)} tensors.")
    return StringFormat(pieces, summarize)(*map(convert, inputs))


def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: Any = None,
) -> Tensor:
    """Each element as text, in the manner of printf."""
    x = convert(input)
    inexact = precision >= 0 or scientific or shortest
    require(x.dtype.kind in "fc" or not inexact, "{} has no precision or notation to choose.", x.dtype.name)
    require(not (scientific and shortest), "Choose either scientific or shortest notation.")
    _one_of(fill, ("", " ", "+", "-", "0", "#"), "fill")
    return strings.AsString(precision, scientific, shortest, width, fill)(x)


def to_number(input: Any, out_type: Any = float32, name: Any = None) -> Tensor:
    """The number that each string spells."""
    dtype = as_dtype(out_type)
    if dtype.kind not in "iuf":
        raise DTypeError(f"Strings convert to integers or floats, not to {dtype.name}.")
    return strings.StringToNumber(dtype)(convert(input, string))


def length(input: Any, unit: str = "BYTE", name: Any = None) -> Tensor:
    """The length of each string, in bytes or in characters ("UTF8_CHAR")."""
    return strings.StringLength(_one_of(unit, _UNITS, "unit"))(convert(input, string))


def lower(input: Any, encoding: str = "", name: Any = None) -> Tensor:
    """Lower case: of ASCII letters, or of all letters if the encoding is "utf-8"."""
    return strings.StringLower(_one_of(encoding, _CASE_ENCODINGS, "encoding"))(convert(input, string))


def upper(input: Any, encoding: str = "", name: Any = None) -> Tensor:
    """Upper case: of ASCII letters, or of all letters if the encoding is "utf-8"."""
    return strings.StringUpper(_one_of(encoding, _CASE_ENCODINGS, "encoding"))(convert(input, string))


def strip(input: Any, name: Any = None) -> Tensor:
    """Each string without the white space at its ends."""
    return strings.StringStrip()(convert(input, string))


def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: Any = None) -> Tensor:
    """At most `len` units from `pos` on. A negative `pos` counts from the end."""
    return strings.Substr(_one_of(unit, _UNITS, "unit"))(convert(input, string), convert(pos), convert(len))


def regex_replace(input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: Any = None) -> Tensor:
    """Replaces every match of an RE2 pattern, or only the first."""
    return strings.RegexReplace(replace_global)(*[convert(x, string) for x in (input, pattern, rewrite)])


def regex_full_match(input: Any, pattern: Any, name: Any = None) -> Tensor:
    """Whether each whole string matches an RE2 pattern."""
    return strings.RegexFullMatch()(convert(input, string), convert(pattern, string))


def join(inputs: Any, separator: Any = "", name: Any = None) -> Tensor:
    """Joins the corresponding elements of several tensors."""
    return strings.StringJoin(_bytes(separator))(*[convert(x, string) for x in inputs] or [convert("")])


@deferrable
def reduce_join(inputs: Any, axis: Any = None, keepdims: bool = False, separator: Any = "", name: Any = None) -> Tensor:
    """Joins along axes. The first one named varies fastest; by default that is the last axis."""
    x, axis = convert(inputs, string), static(axis)
    shape = dims(x)
    axes = range(len(shape))[::-1] if axis is None else axis if isinstance(axis, list) else [axis]
    require(all(-len(shape) <= k < len(shape) for k in axes), "Shape {} has no axis {}.", x.dims, axis)
    joined = [k % len(shape) for k in reversed(axes)]
    kept = [k for k in range(len(shape)) if k not in joined]
    sizes = [*(shape[k] for k in kept), math.prod(shape[k] for k in joined)]
    result = strings.ReduceJoin(_bytes(separator))(views.reshape(views.permute(x, kept + joined), sizes))
    return views.reshape(result, [1 if k in joined else n for k, n in enumerate(shape)]) if keepdims else result


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: Any = None) -> Tensor:
    """The parts of one string between separators, or between runs of white space."""
    return strings.StringSplit(maxsplit)(convert(input, string), convert("" if sep is None else sep, string))


def bytes_split(input: Any, name: Any = None) -> Tensor:
    """The bytes of one string, each as a string."""
    return strings.UnicodeEncode("latin-1", "strict", 0)(unicode_decode(input, "latin-1"))


def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: Any = None,
) -> Tensor:
    """The code points of one string."""
    decode = strings.UnicodeDecode(input_encoding, _one_of(errors, _ERRORS, "errors"), replacement_char)
    codes = decode(convert(input, string))
    return where(codes < 0x20, replacement_char, codes) if replace_control_characters else codes


def unicode_encode(
    input: Any, output_encoding: str, errors: str = "replace", replacement_char: int = 0xFFFD, name: Any = None
) -> Tensor:
    """The strings whose code points lie along the last axis."""
    _one_of(output_encoding, _OUTPUT_ENCODINGS, "output_encoding")
    encode = strings.UnicodeEncode(output_encoding, _one_of(errors, _ERRORS, "errors"), replacement_char)
    return reduce_join(encode(convert(input, hint=int32)), -1)


def unicode_split(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 0xFFFD, name: Any = None
) -> Tensor:
    """The characters of one string."""
    codes = unicode_decode(input, input_encoding, errors, replacement_char)
    return strings.UnicodeEncode(input_encoding, errors, replacement_char)(codes)


@deferrable
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: Any = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: Any = None,
) -> Tensor:
    """Joins each run of `ngram_width` neighbours along the last axis. Several widths follow one another."""
    x, ngram_width = convert(data, string), static(ngram_width)
    axis, widths = rank(x) - 1, [ngram_width] if isinstance(ngram_width, int) else ngram_width
    require(min(widths) > 0, "An n-gram needs a positive width, not {}.", widths)
    require(pad_values is not None or padding_width is None, "padding_width needs pad_values.")
    if preserve_short_sequences:
        raise NotImplementedError("ngrams does not support preserve_short_sequences.")
    grams = []
    for width in widths:
        padded = x
        if pad_values is not None:
            sizes = (*dims(x)[:-1], min(width - 1, width if padding_width is None else padding_width))
            ends = pad_values if isinstance(pad_values, list | tuple) else [pad_values] * 2
            left, right = (views.broadcast(convert(end, string), sizes) for end in ends)
            padded = slicing.Concat(axis)(left, x, right)
        count = maximum(convert(dims(padded)[-1] - width + 1, int64), convert(0, int64))
        grams.append(join([slicing.slice_axis(padded, axis, k, count) for k in range(width)], separator))
    return slicing.Concat(axis)(*grams)


def to_hash_bucket_fast(input: Any, num_buckets: int, name: Any = None) -> Tensor:
    """A bucket for each string, the same one as in TensorFlow."""
    require(num_buckets > 0, "num_buckets must be positive, not {}.", num_buckets)
    return strings.StringToHashBucketFast(num_buckets)(convert(input, string))
