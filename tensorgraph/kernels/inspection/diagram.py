"""A graph as boxes and arrows, and those in Graphviz's language. If and While are boxes that hold others."""

import itertools
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.printer import Printer
from tensorgraph.kernels.inspection import text
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.order import assigned_by

MOST_BOXES = 150  # For nodes, in a picture.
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

    printer: Printer
    names: dict[Value, str]
    numbers: Mapping[Node, int]
    notes: Callable[[Node], list[str]]
    room: float

    def of(self, graph: Graph) -> list[Box]:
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
            box = self.box(node, [x for x in uses if x.spec.is_variable], writes)
            box.sources = sources(uses)
            touched = [*(x for x in uses if x.spec.is_variable), *writes]
            box.after = [changed[x] for x in touched if x in changed] + [b for x in writes for b in read.pop(x, ())]
            for x in touched:
                read.setdefault(x, []).append(box)
            changed |= dict.fromkeys(writes, box)
            makers |= dict.fromkeys(node.outputs, box)
            boxes.append(box)
        if graph.outputs:
            results = text.shortened(", ".join(map(self.name, graph.outputs)), WIDTH)
            boxes.append(Box("value", ["return"], [results], sources=sources(graph.outputs)))
        return boxes

    def name(self, value: Value) -> str:
        return text.shortened(self.names.get(value) or self.printer.name(value), WIDTH)

    def box(self, node: Node, variables: list[Value], writes: list[Value | None]) -> Box:
        primitive, ops = node.primitive, text.ops_of(node)
        kind = "host" if isinstance(primitive, Host) else "op" if primitive.lower or node in self.numbers else "other"
        title = (
            f"{self.numbers[node]}: {ops}" if node in self.numbers else f"{ops} in Python" if kind == "host" else ops
        )
        box = Box(kind, textwrap.wrap(text.printable(title), WIDTH, max_lines=3, placeholder=" ..."))
        box.tip = [title, *self.notes(node)]
        if primitive.regions:
            for region in primitive.regions:
                self.names |= {
                    x: self.name(y)
                    for x, y in zip(region.inputs[1:] if ops == "While" else region.inputs, node.args[1:])
                    if x.spec.is_variable
                }
            labels = ["body"] if len(primitive.regions) == 1 else ["then", "else"]
            box.kind, box.regions = "control", list(zip(labels, map(self.of, primitive.regions)))
            box.details = [where] if (where := text.where(node.source)) else []
            return box
        assigned = set(writes)
        details = [self.printer.declare(y) for y in node.outputs[:2]] + ["..."] * (len(node.outputs) > 2)
        for verb, wanted in [("reads", False), ("updates", True)]:
            if names := [self.name(x) for x in variables if (x in assigned) is wanted]:
                details.append(f"{verb} {', '.join(names)}")
        lines = list(map(text.where, text.lines_of(node)))
        details += lines if len(lines) <= 2 else [lines[-1], f"and {len(lines) - 1} more lines"]
        box.details = [text.shortened(line, WIDTH + 6) for line in details]
        return box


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
        f"digraph {{\n  label={_quoted(text.shortened(title, 200))};",
        '  node [shape=box, style="rounded,filled", fontname=monospace];',
    ]
    return "\n".join([*head, *statements(boxes, "  "), "}\n"])


def _quoted(*lines: str) -> str:
    """In a label Graphviz reads backslashes as escapes, and & as the start of an entity."""
    plain = (text.printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(plain) + '"'
