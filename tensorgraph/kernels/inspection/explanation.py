"""What became of a function, from its trace to its machine code."""

import math
import re
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.context import state
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import loader
from tensorgraph.kernels.compiled import Compiled
from tensorgraph.kernels.cpu import target
from tensorgraph.kernels.cpu.program import Emitter, emit_program
from tensorgraph.kernels.inspection import diagram, layout, text
from tensorgraph.kernels.inspection.sections import Facts, Section, listed, programs

MOST_BOXES = 150  # For nodes, in a picture.
MOST_IN_HTML = 1000  # Lines of a section.
_MARKED = {r"Kernel\{[^}]*\}": "op", r"Host\{\w*": "host", r"\b(While|If)(?=\()": "control"}


class Explanation:
    """How a function was compiled for some arguments. It shows as text, and in a notebook as HTML."""

    def __init__(
        self, title: str, traces: Sequence[str], compiled: Compiled, args: Sequence[Tensor], names: Sequence[str]
    ) -> None:
        program, _ = compiled.program(args)
        self._title, self._names = text.shortened(text.printable(title)), names
        self._facts = Facts(compiled.graph, program.optimised, state.device is not None)
        history = [Section("Traces, the latest first:", listed(traces[::-1]), 8)]
        history.append(programs(compiled.programs(), program, names))
        self._sections = [section for section in history if section.entries] + self._facts.sections()

    def text(self, full: bool = False) -> str:
        """As text. A long list ends in a count of what is left out, unless `full` is true."""
        parts = [[section.title, *section.lines(math.inf if full else section.room)] for section in self._sections]
        return "\n\n".join(map("\n".join, [[self._title, self._facts.summary()], *parts]))

    def html(self) -> str:
        """A fragment of HTML with the picture of the kernels. It needs no scripts and no other files."""
        body = [text.folded("Picture of the kernels", self.svg(), True)]
        for section in self._sections:
            lines = "".join(map(_marked_up, section.lines(MOST_IN_HTML)))
            listing = f'<div style="{text.MONOSPACE};font-size:12px;white-space:pre-wrap">{lines}</div>'
            body.append(text.folded(section.title.rstrip(":"), listing, False))
        return text.framed(self._title, self._facts.summary(), "".join(body))

    def svg(self, graph: str = "kernels") -> str:
        """A picture of the "traced" graph, the "optimised" one or the "kernels". It ends after 150 nodes."""
        return layout.svg(self._boxes(graph, MOST_BOXES), self._title)

    def dot(self, graph: str = "kernels") -> str:
        """The whole of one of those graphs in Graphviz's language."""
        return diagram.dot(self._boxes(graph, math.inf), self._title)

    def code(self) -> str:
        """The generated code, in LLVM's assembly language. A comment marks where each kernel is started."""
        if self._facts.on_gpu:
            raise UnimplementedError(None, None, 'Only code for the CPU is shown. Explain under tf.device("/CPU:0").')
        with loader.lock:
            return emit_program(self._facts.fused, self._facts.plan, target.host(), _Annotator)[0]

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def _boxes(self, which: str, most: float) -> list[diagram.Box]:
        if (graph := self._facts.graphs.get(which)) is None:
            raise ValueError(f"The graph is one of {', '.join(map(repr, self._facts.graphs))}, not {which!r}.")
        names = dict(zip(graph.inputs, self._names))
        return diagram.Diagram(self._facts, self._facts.printers[which], names, most).of(graph)


class _Annotator(Emitter):
    def __init__(self, graph: Graph, *rest: Any) -> None:
        super().__init__(graph, *rest)
        self.numbers = text.kernel_numbers(graph)

    def kernel(self, node: Node, dying: list[Value]) -> None:
        self.code.line(f"; kernel {self.numbers[node]}")
        super().kernel(node, dying)


def _marked_up(line: str) -> str:
    """A line that wraps stays indented."""
    code, mark, remark = map(text.escaped, line.lstrip(" ").partition("  # "))
    for pattern, kind in _MARKED.items():
        code = re.sub(pattern, rf'<b style="color:{diagram.COLOURS[kind]}">\g<0></b>', code)
    remark = f'<span style="opacity:.65">{mark}{remark}</span>' if mark else ""
    indent = len(line) - len(line.lstrip(" "))
    return f'<div style="padding-left:{indent + 8}ch;text-indent:-8ch">{code}{remark}\n</div>'
