"""What a program may still ask of its host when there is no Python: to put a failure into words."""

import itertools
from dataclasses import dataclass
from string import Formatter
from typing import Any, cast

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.dtypes import float32, float64
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.prune import prune
from tensorgraph.primitives.call import Call
from tensorgraph.primitives.elementwise import Where
from tensorgraph.primitives.host import Raise
from tensorgraph.primitives.reports import Fail, StringFormat, summary
from tensorgraph.primitives.strings import AsString, StringJoin
from tensorgraph.primitives.views import EnsureShape, Identity

Parts = list[Any]  # Of a message: texts, and the values that are shown between them.


@dataclass(frozen=True, eq=False)
class Failure(Primitive):
    """Ends a call with a status. Its message has the operands between the `texts`."""

    status: str
    texts: list[str]
    effect = Effect.RAISE
    multiple = True


class WithoutPython:
    """A target for `optimise`. The strings that an assertion would build become a template for C to fill."""

    def place(self, graph: Graph) -> None:
        for node in graph.walk():
            match node.primitive:
                case Host(Fail()):
                    _fail(node, "ASSERTION_FAILED", _wording(node.args[0]))
                case Host(Raise(error)):
                    _fail(node, "CHECK_FAILED", [str(error)])
        prune(graph)


def _fail(node: Node, status: str, parts: Parts) -> None:
    texts, node.args = [""], [part for part in parts if isinstance(part, Value)]
    for part in parts:
        texts[-1:] = [texts[-1], ""] if isinstance(part, Value) else [texts[-1] + part]
    node.primitive = Host(Failure(status, texts))


def _wording(value: Value) -> Parts:
    made = value.node and value.node.primitive
    operands = [x for x in value.node.args if isinstance(x, Value)] if value.node else []
    match made.primitive if isinstance(made, Host) else made:
        case Constant(array=array) if array.dtype == object and not array.ndim:
            return [array.item().decode(errors="backslashreplace")]
        case Constant(array=array):
            return [summary(array, 3)]
        case _ if value.dims is not None and (value.dtype.kind in "biu" or value.dtype in (float32, float64)):
            return [value]
        case StringFormat(pieces):
            between = list(pieces)
        case StringJoin(separator=separator):
            between = ["", *[separator.decode(errors="backslashreplace")] * (len(operands) - 1)]
        case AsString():
            between = [""]
        case Where() if value.dtype.kind == "s":
            between, operands = ["", " or "], operands[1:]
        case _:
            return [f"<{value.spec}>"]
    pairs = itertools.zip_longest(between, map(_wording, operands), fillvalue="")
    return [part for text, parts in pairs for part in (text, *parts)]


def needs_python(site: Node) -> bool:
    return isinstance(site.primitive, Host) and not isinstance(site.primitive.primitive, Failure)


def failure_of(site: Node) -> Failure:
    if isinstance(site.primitive, Host):
        return cast(Failure, site.primitive.primitive)
    texts = [""]
    for text, field, _, _ in Formatter().parse(site.primitive.message):
        texts[-1:] = [texts[-1] + text] + [""] * (field is not None)
    return Failure("CHECK_FAILED", texts)


def host_op(site: Node) -> str:
    """What to call a node that needs Python."""
    primitive, specs = site.primitive.primitive, [x.spec for x in (*site.args, *site.outputs) if isinstance(x, Value)]
    if isinstance(primitive, Call | Identity | EnsureShape) and any(spec.dims is None for spec in specs):
        return "a tensor whose rank is known only at run time"
    if any(spec.dtype.kind == "s" for spec in specs) and (primitive.lower or isinstance(primitive, Constant)):
        return f"{primitive.name} of strings"
    return primitive.name + "".join(f" of a {spec}" for spec in specs if spec.is_variable)
