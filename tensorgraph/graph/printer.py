"""A graph as text."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from tensorgraph.graph.context import Source
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import Sym


def place(source: Source) -> str:
    return os.path.basename(str(source))


class Printer:
    """Numbers values as it meets them. A node's line ends with its source line and whatever `remark` says of it."""

    def __init__(self, remark: Callable[[Node], str] = lambda node: "") -> None:
        self._remark, self._numbers = remark, dict[Value, int]()

    def name(self, value: Any) -> str:
        if isinstance(value, Sym):
            return "?" if value.value is None else self.name(value.value)
        return f"%{self._numbers.setdefault(value, len(self._numbers))}" if isinstance(value, Value) else str(value)

    def type(self, value: Value) -> str:
        if value.spec.element is not None or value.dims is None:
            return str(value.spec)
        return f"{value.dtype.name}[{', '.join(map(self.name, value.dims))}]"

    def declare(self, value: Value) -> str:
        return f"{self.name(value)}: {self.type(value)}"

    def lines(self, graph: Graph, indent: str = "") -> Iterator[tuple[str, Node | None]]:
        """Each line, with its node if it has one."""
        yield f"{indent}{graph.name}({', '.join(map(self.declare, graph.inputs))}):", None
        for node in graph.nodes:
            results = ", ".join(map(self.declare, node.outputs)) + " = " if node.outputs else ""
            notes = ", ".join(filter(None, [self._remark(node), node.source and place(node.source)]))
            call = f"{node.primitive}({', '.join(map(self.name, node.args))})"
            yield f"{indent}  {results}{call}" + (f"  # {notes}" if notes else ""), node
            for region in node.primitive.regions:
                yield from self.lines(region, indent + "    ")
        yield f"{indent}  return {', '.join(map(self.name, graph.outputs))}".rstrip(), None


def format_graph(graph: Graph) -> str:
    return "\n".join(line for line, _ in Printer().lines(graph))
