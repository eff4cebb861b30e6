"""Strings and printing."""

from typing import Any

from tensorgraph.graph.dtypes import float32, int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import strings as public
from tensorgraph.primitives import reports, strings
from tensorgraph.primitives.deferred import static
from tensorgraph.savedmodel.exporting import Unsaveable, number, op, ops, saves
from tensorgraph.savedmodel.importing import RULES, Rule, loads, unsupported

# Primitives with the name and the attributes of an op, and the defaults of those.
SAME: dict[Any, dict[str, Any]] = {
    strings.StringLength: {"unit": "BYTE"},
    strings.StringLower: {"encoding": ""},
    strings.StringUpper: {"encoding": ""},
    strings.StringStrip: {},
    strings.Substr: {"unit": "BYTE"},
    strings.RegexReplace: {"replace_global": True},
    strings.RegexFullMatch: {},
    strings.StringJoin: {"separator": ""},
    strings.AsString: {"precision": -1, "scientific": False, "shortest": False, "width": -1, "fill": ""},
    strings.StringToNumber: {"out_type": float32},
    strings.StringToHashBucketFast: {"num_buckets": 1},
}


@saves(*SAME)
def save_same(primitive: Any, *args: Tensor) -> Tensor:
    return op(primitive.name, *args, **{name: getattr(primitive, name) for name in SAME[type(primitive)]})


def _same(kind: Any) -> Rule:
    def rule(*args: Tensor, **given: Any) -> Tensor:
        attrs = SAME[kind] | given
        return kind(**{k: reports.encode(v) if k == "separator" else v for k, v in attrs.items()})(*args)

    return Rule(rule, list(SAME[kind]))


RULES.update({kind.__name__: _same(kind) for kind in SAME})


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
    return op(
        "StringFormat", *inputs, template=template, placeholder=placeholder, summarize=primitive.summarize
    )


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
