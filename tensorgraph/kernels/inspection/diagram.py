"""A graph as boxes and arrows, and those in Graphviz's language. If and While are boxes that hold others."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.context import Source
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.printer import Printer, place
from tensorgraph.kernels.inspection import text
from tensorgraph.kernels.inspection.sections import Facts
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.order import assigned_by

WIDTH = 30  # Characters in a line of a box.
COLOURS = {"value": "#8a8f98", "op": "#3b82f6", "host": "#f59e0b", "control": "#a855f7", "other": "#14b8a6"}


@dataclass(eq=False)
class Box:
    kind: str
    heading: list[str]
    details: list[str] = field(default_factory=list)
    tip: list[str] = field(default_factory=list)
    sources: list["Box"] = field(default_factory=list)  # An arrow comes from each.
    after: list["Box"] = field(default_factory=list)  # It goes below these too, which have effects.
    regions: list[tuple[str, list["Box"]]] = field(default_factory=list)


@dataclass
class Diagram:
    """Constants get no box. Nor do variables, which are named by the boxes that use them."""

    facts: Facts
    printer: Printer
    names: dict[Value, str]
    room: float

    def of(self, graph: Graph, end: str = "return") -> list[Box]:
        """The boxes of one region, each after its sources."""
        boxes: list[Box] = []
        makers: dict[Value, Box] = {}
        changed: dict[Value | None, Box] = {}  # For each variable. None stands for the rest of the world.
        read: dict[Value | None, list[Box]] = {}

        def sources(values: Sequence[Value]) -> list[Box]:
            for x in values:
                if x not in makers and not (x.spec.is_variable or (x.node and isinstance(x.node.primitive, Constant))):
                    makers[x] = Box("value", [self.name(x)], [self.printer.type(x)])
                    boxes.append(makers[x])
            return list(dict.fromkeys(makers[x] for x in values if x in makers))

        nodes = [node for node in graph.nodes if not isinstance(node.primitive, Constant)]
        for k, node in enumerate(nodes):
            if self.room <= 0:
                return [*boxes, Box("value", [f"... and {len(nodes) - k:,} more"], after=boxes)]
            self.room -= 1
            uses, writes = list(dict.fromkeys(node.uses())), _changed_by(node)
            variables = [x for x in uses if x.spec.is_variable]
            box = self.control(node) if node.primitive.regions else self.box(node, variables, set(writes))
            box.sources = sources(uses)
            touched = [*variables, *writes]
            box.after = [changed[x] for x in touched if x in changed] + [b for x in writes for b in read.pop(x, ())]
            for x in touched:
                read.setdefault(x, []).append(box)
            changed |= dict.fromkeys(writes, box)
            makers |= dict.fromkeys(node.outputs, box)
            boxes.append(box)
        if graph.outputs:
            results = text.shortened(", ".join(map(self.name, graph.outputs)), WIDTH)
            boxes.append(Box("value", [end], [results], sources=sources(graph.outputs)))
        return boxes

    def name(self, value: Value) -> str:
        return text.shortened(self.names.get(value) or self.printer.name(value), WIDTH)

    def box(self, node: Node, variables: list[Value], assigned: set[Value | None]) -> Box:
        kind, title = "op" if node.primitive.lower else "other", text.ops_of(node)
        if node in self.facts.numbers:
            kind, title = "op", f"{self.facts.numbers[node]}: {title}"
        elif isinstance(node.primitive, Host):
            kind, title = "host", f"{title} in Python"
        details = [self.printer.declare(y) for y in node.outputs[:2]] + ["..."] * (len(node.outputs) > 2)
        for verb, wanted in [("reads", False), ("updates", True)]:
            if names := [self.name(x) for x in variables if (x in assigned) is wanted]:
                details.append(f"{verb} {', '.join(names)}")
        for (_, gradient), group in itertools.groupby(sorted(text.lines_of(node), key=_page), _page):
            first, *others = sorted(group)
            details.append(", ".join([place(first), *(str(other.line) for other in others)]) + " gradient" * gradient)
        heading = textwrap.wrap(text.printable(title), WIDTH, max_lines=3, placeholder=" ...")
        details = [text.shortened(line, WIDTH + 6) for line in details[:8]]
        return Box(kind, heading, details, [title, *self.facts.notes(node)])

    def control(self, node: Node) -> Box:
        """The inputs of a traced region stand for the last operands of its node."""
        for region in node.primitive.regions:
            self.names |= {x: self.name(y) for x, y in zip(region.inputs[::-1], node.args[::-1]) if x.spec.is_variable}
        if node.type == "While":
            body = node.primitive.body
            carried = body.inputs[node.primitive.first_carry :]
            self.names |= {x: f"{self.printer.name(x)} carried" for x in carried}
            self.names[body.inputs[0]] = f"{self.printer.name(body.inputs[0])} iteration"
            regions = [("body", self.of(body, "repeat"))]
        else:
            regions = list(zip(["then", "else"], map(self.of, node.primitive.regions)))
        return Box("control", [node.type], [text.where(node.source)], regions=regions)


def _page(source: Source) -> tuple[str, bool]:
    return source.file, source.gradient


def _changed_by(node: Node) -> list[Value | None]:
    effect = node.primitive.effect
    inside = [node, *(inner for region in node.primitive.regions for inner in region.walk())]
    written = [x for x in node.uses() if x.spec.is_variable] if effect & Effect.WRITE else []
    world = [None] if effect & (Effect.WORLD | Effect.RAISE) else []
    return [*written, *(x for inner in inside for x in assigned_by(inner)), *world]


def dot(boxes: list[Box], title: str) -> str:
    numbers = itertools.count()

    def statements(boxes: list[Box], indent: str) -> Iterator[str]:
        ids = {box: f"n{next(numbers)}" for box in boxes}
        for box in boxes:
            colour, label = COLOURS[box.kind], _quoted(*box.heading, *box.details)
            style = f'color="{colour}", fillcolor="{colour}30"' + ", shape=oval" * (box.kind == "value")
            statement = f"{ids[box]} [label={label}, {style}];"
            if box.regions:
                yield f'{indent}subgraph cluster_{ids[box]} {{ label=""; color="{colour}"; {statement}'
                for name, inner in box.regions:
                    yield f"{indent}  subgraph cluster_{next(numbers)} {{ label={_quoted(name)};"
                    yield from statements(inner, indent + "    ")
                    yield indent + "  }"
            yield indent + ("}" if box.regions else statement)
        yield from (f"{indent}{ids[source]} -> {ids[box]};" for box in boxes for source in box.sources)

    head = [
        f"digraph {{\n  label={_quoted(title)};",
        '  node [shape=box, style="rounded,filled", fontname=monospace];',
    ]
    return "\n".join([*head, *statements(boxes, "  "), "}\n"])


def _quoted(*lines: str) -> str:
    """In a label Graphviz reads backslashes as escapes, and & as the start of an entity."""
    plain = (text.printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(plain) + '"'
