"""Words and markup that the reports share. Whatever they show goes through `printable` or `escaped`."""

import html
import linecache
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from tensorgraph.graph.context import Source
from tensorgraph.graph.ir import Graph, Node
from tensorgraph.graph.printer import place
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.kernel import Kernel

MONOSPACE = "font-family:ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
RULE = "1px solid rgba(128,128,128,.3)"  # Grey and translucent colours suit a light page and a dark one.


def printable(text: str) -> str:
    """One line, in which control characters and other invisible ones are spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escaped(text: str) -> str:
    return html.escape(printable(text))


def shortened(text: str, width: int = 200) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def tally(names: Iterable[str]) -> str:
    return ", ".join(name if n == 1 else f"{name} x{n:,}" for name, n in Counter(names).most_common())


def wrapped(text: str, indent: str) -> list[str]:
    """It breaks lines after commas, where it can."""
    kept = printable(text).replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(kept, 120, initial_indent=indent, subsequent_indent=indent + "  ", break_long_words=False)
    return [line.replace("\0", " ") for line in lines]


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """`align` has a < or a > for each column."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  " + "  ".join(map("{:{}{}}".format, row, align, widths)).rstrip() for row in rows]


def line_of(node: Node) -> Source | None:
    return node.source and node.source._replace(function="", call=0)


def lines_of(node: Node) -> list[Source]:
    """Those of all that was fused into it."""
    return list(filter(None, dict.fromkeys(map(line_of, origins(node)))))


def origins(node: Node) -> Sequence[Node]:
    return node.primitive.origins if isinstance(node.primitive, Kernel) else [node]


def where(source: Source | None) -> str:
    return place(source) + " gradient" * source.gradient if source else ""


def code_at(source: Source | None) -> str:
    return shortened(linecache.getline(source.file, source.line).strip(), 80) if source else ""


def ops_of(node: Node) -> str:
    if isinstance(node.primitive, Host):
        return getattr(node.primitive.primitive, "label", node.primitive.primitive.name)
    return " ".join(dict.fromkeys(origin.type for origin in origins(node))) or "copy"


def kernel_numbers(graph: Graph) -> dict[Node, int]:
    return {node: k for k, node in enumerate((node for node in graph.walk() if isinstance(node.primitive, Kernel)), 1)}


def framed(title: str, summary: str, body: str) -> str:
    """A fragment of HTML. Its styles are in line, since a notebook drops or shares any others."""
    return (
        '<div style="font-size:13px;line-height:1.45;text-align:left">'
        f'<div style="{MONOSPACE};font-weight:600;overflow-wrap:anywhere">{escaped(title)}</div>'
        f'<div style="opacity:.75;margin:2px 0 8px">{escaped(summary)}</div>{body}</div>'
    )


def folded(title: str, body: str, is_open: bool) -> str:
    opened = ' open=""' if is_open else ""
    return (
        f'<details{opened} style="border-top:{RULE};padding:4px 0">'
        f'<summary style="cursor:pointer;display:list-item">{escaped(title)}</summary>'
        f'<div style="overflow:auto;max-height:900px;margin:6px 0 4px">{body}</div></details>'
    )
