"""A graph as text."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import Sym


def format_graph(graph: Graph, remark: Callable[[Node], str] = lambda node: "") -> str:
    """One line for each node, with its source line and whatever `remark` says of it."""
    numbers: dict[Value, int] = {}

    def name(value: Any) -> str:
        if isinstance(value, Sym):
            return "?" if value.value is None else name(value.value)
        return f"%{numbers.setdefault(value, len(numbers))}" if isinstance(value, Value) else str(value)

    def declare(value: Value) -> str:
        if value.spec.element is not None or value.dims is None:
            return f"{name(value)}: {value.spec}"
        return f"{name(value)}: {value.dtype.name}[{', '.join(map(name, value.dims))}]"

    def lines(graph: Graph, indent: str) -> Iterator[str]:
        yield f"{indent}{graph.name}({', '.join(map(declare, graph.inputs))}):"
        for node in graph.nodes:
            results = ", ".join(map(declare, node.outputs)) + " = " if node.outputs else ""
            where = f"{os.path.basename(node.source.file)}:{node.source.line}" if node.source else ""
            notes = ", ".join(filter(None, [remark(node), where]))
            call = f"{node.primitive}({', '.join(map(name, node.args))})"
            yield f"{indent}  {results}{call}" + (f"  # {notes}" if notes else "")
            for region in node.primitive.regions:
                yield from lines(region, indent + "    ")
        yield f"{indent}  return {', '.join(map(name, graph.outputs))}".rstrip()

    return "\n".join(lines(graph, ""))
