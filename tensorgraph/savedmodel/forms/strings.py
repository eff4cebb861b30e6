"""Strings and printing."""

import dataclasses
from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, int32, int64, string
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import strings as public
from tensorgraph.primitives import reports, strings, views
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.indexing import Gather
from tensorgraph.savedmodel.exporting import Unsaveable, number, op, ops, ranked, result_spec, saves
from tensorgraph.savedmodel.importing import loads, unsupported


def _like(default: Any, value: Any) -> Any:
    """A file does not tell text from bytes, or a list from a tuple."""
    if isinstance(default, bytes):
        return reports.encode(value)
    return tuple(value) if isinstance(default, tuple) else value


def same_as_op(kind: Any, **defaults: Any) -> None:
    """Registers a primitive that has the name of an op, and its attributes, whose defaults are given."""

    @saves(kind)
    def save(primitive: Any, *args: Tensor) -> list[Tensor]:
        return ops(primitive.name, *args, **{name: getattr(primitive, name) for name in defaults})

    @loads(kind.__name__, pure=False, attrs=list(defaults))
    def load(*args: Tensor, **given: Any) -> Any:
        attrs = {name: _like(defaults[name], value) for name, value in given.items()}
        return kind(**defaults | attrs)(*args)


same_as_op(strings.StringLength, unit="BYTE")
same_as_op(strings.StringLower, encoding="")
same_as_op(strings.StringUpper, encoding="")
same_as_op(strings.StringStrip)
same_as_op(strings.Substr, unit="BYTE")
same_as_op(strings.RegexReplace, replace_global=True)
same_as_op(strings.RegexFullMatch)
same_as_op(strings.StringJoin, separator=b"")
same_as_op(strings.AsString, precision=-1, scientific=False, shortest=False, width=-1, fill="")
same_as_op(strings.StringToNumber, out_type=float32)
same_as_op(strings.StringToHashBucketFast, num_buckets=None)


@saves(strings.StringSplit)
def save_split(primitive: strings.StringSplit, x: Tensor, separator: Tensor) -> Tensor:
    results = [ranked(int64, 2), result_spec(), ranked(int64, 1)]
    return ops("StringSplitV2", views.reshape(x, [1]), separator, out=results, maxsplit=primitive.maxsplit)[1]


@saves(strings.NumberStrings)
def save_numbers(primitive: strings.NumberStrings, x: Tensor) -> Tensor:
    return ops("Unique", x, out=[ranked(string, 1), result_spec()])[1]


@saves(strings.UnicodeDecode)
def save_decode(primitive: strings.UnicodeDecode, x: Tensor) -> Tensor:
    results = [ranked(int64, 1), result_spec()]
    return ops("UnicodeDecode", views.reshape(x, [1]), out=results, **dataclasses.asdict(primitive))[1]


@saves(strings.UnicodeEncode)
def save_encode(primitive: strings.UnicodeEncode, x: Tensor) -> Tensor | None:
    if (primitive.output_encoding, primitive.errors) == ("latin-1", "strict"):  # How bytes are split.
        return Gather(0)(convert([bytes([code]) for code in range(256)]), x)
    if primitive.output_encoding.upper() not in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        return None
    primitive = dataclasses.replace(primitive, output_encoding=primitive.output_encoding.upper())
    codes = views.reshape(cast(x, int32), [-1])
    splits = views.Iota(int64)(dims(codes)[0] + 1)
    encoded = op("UnicodeEncode", codes, splits, out=ranked(string, 1), **dataclasses.asdict(primitive))
    return views.reshape(encoded, dims(x))


@loads("StaticRegexReplace")
def replace(x: Tensor, *, pattern: str, rewrite: str, replace_global: bool = True) -> Tensor:
    return public.regex_replace(x, pattern, rewrite, replace_global)


@loads("StaticRegexFullMatch")
def full_match(x: Tensor, *, pattern: str) -> Tensor:
    return public.regex_full_match(x, pattern)


@saves(strings.ReduceJoin)
def save_join(primitive: strings.ReduceJoin, x: Tensor) -> Tensor:
    return op("ReduceJoin", x, number(-1, int32), separator=primitive.separator)


@loads("ReduceJoin")
def join(x: Tensor, axes: Tensor, *, keep_dims: bool = False, separator: str = "") -> Tensor:
    return public.reduce_join(x, static(axes), keep_dims, reports.encode(separator))


@saves(reports.StringFormat)
def save_format(primitive: reports.StringFormat, *inputs: Tensor) -> Tensor:
    placeholder = "{}"
    while any(placeholder in piece for piece in primitive.pieces):
        placeholder = "{" + placeholder + "}"
    template = placeholder.join(primitive.pieces)
    return op("StringFormat", *inputs, template=template, placeholder=placeholder, summarize=primitive.summarize)


@loads("StringFormat")
def fill_in(*inputs: Tensor, template: str = "%s", placeholder: str = "%s", summarize: int = 3) -> Tensor:
    return reports.StringFormat(tuple(template.split(placeholder)), summarize)(*inputs)


@saves(reports.Print)
def save_print(primitive: reports.Print, text: Tensor) -> list[Tensor]:
    if primitive.output_stream.startswith("file://"):
        raise Unsaveable("tf.print to a file is not saved, because a loaded model may write no files")
    return ops("PrintV2", text, output_stream=primitive.output_stream, end=primitive.end)


@loads("PrintV2", pure=False)
def show(text: Tensor, *, output_stream: str = "stderr", end: str = "\n") -> Any:
    if output_stream not in ("stdout", "stderr", "log(info)", "log(warning)", "log(error)"):
        raise unsupported(f"tf.print to {output_stream}")
    return reports.Print(output_stream, end)(text)


@loads("Print", pure=False)
def show_in_passing(x: Tensor, *data: Tensor, message: str = "", summarize: int = 3) -> Tensor:
    show(reports.StringFormat((message, *[""] * len(data)), summarize)(*data))
    return x
