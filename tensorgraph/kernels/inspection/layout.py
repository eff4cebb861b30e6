"""Lays boxes out in rows, and draws them in SVG. Lines and text take the colour of the page's text."""

import itertools
import math
import statistics
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorgraph.kernels.inspection.diagram import COLOURS, Box
from tensorgraph.kernels.inspection.text import MONOSPACE, escaped, printable

FONT, LETTER, LINE, PAD, GAP, ROW_GAP = 11, 6.7, 14, 8, 12, 26  # Pixels.


class Drawing(NamedTuple):
    width: float
    height: int
    markup: str = ""

    def at(self, x: float, y: float) -> str:
        return f'<g transform="translate({x:.0f} {y:.0f})">{self.markup}</g>'


@dataclass(eq=False)
class Place:
    """Room in a row, for a box or for an arrow that passes."""

    drawing: Drawing
    above: list["Place"]
    below: list["Place"] = field(default_factory=list)
    x: float = 0  # Of its middle.


def svg(boxes: list[Box], title: str) -> str:
    drawing = _region(boxes)
    width, height = round(drawing.width) + 4, drawing.height + 4
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" aria-label="{escaped(title)}" font-size="{FONT}" fill="currentColor" '
        f'style="{MONOSPACE};max-width:max(100%,{width * 3 // 4}px);height:auto">{drawing.at(2, 2)}</svg>'
    )


def _region(boxes: list[Box]) -> Drawing:
    rows = _rows(boxes)
    for sweep in range(9):
        for row in rows[::-1] if sweep % 2 else rows:
            _arrange(row, [p.above + p.below if sweep > 5 else p.below if sweep % 2 else p.above for p in row])
    _straighten(rows)
    places = [place for row in rows for place in row]
    left = min((place.x - place.drawing.width / 2 for place in places), default=0)
    for place in places:
        place.x -= left
    top, lines, heads, parts = 0, list[str](), list[str](), list[str]()
    for row in rows:
        bottom = top + max((place.drawing.height for place in row), default=0)
        for place in row:
            width, height, markup = place.drawing
            for k, source in enumerate(sorted(place.above, key=lambda source: source.x)):
                x = place.x + (k - (len(place.above) - 1) / 2) * min(GAP, width / len(place.above))
                start, bend = f"{source.x:.0f}", top - ROW_GAP // 2
                lines.append(f"M{start} {top - ROW_GAP}C{start} {bend} {x:.0f} {bend - 4} {x:.0f} {top - 5}")
                (heads if markup else lines).append(f"M{x:.0f} {top}" + ("l-3.5 -6h7z" if markup else "v-5"))
            lines += [f"M{place.x:.0f} {top + height}V{bottom}"] * bool(place.below)
            parts += [place.drawing.at(place.x - width / 2, top)] * bool(markup)
        top = bottom + ROW_GAP
    arrows = f'<path d="{"".join(lines)}" fill="none" stroke="currentColor"/><path d="{"".join(heads)}"/>'
    right = max((place.x + place.drawing.width / 2 for place in places), default=0)
    return Drawing(right, max(top - ROW_GAP, 0), f'<g opacity=".5">{arrows}</g>' + "".join(parts))


def _rows(boxes: list[Box]) -> list[list[Place]]:
    """A box goes just below its sources, or if those are only inputs, just above the first box that needs it."""
    depth: dict[Box, int] = {}
    followers: dict[Box, list[Box]] = defaultdict(list)
    for box in boxes:
        depth[box] = max((depth[other] + 1 for other in box.sources + box.after), default=0)
        for other in box.sources + box.after:
            followers[other].append(box)
    for box in boxes[::-1]:
        if not any(source.sources for source in box.sources):
            depth[box] = min((depth[other] - 1 for other in followers[box]), default=depth[box])
    rows: list[list[Place]] = [[] for _ in range(max(depth.values(), default=-1) + 1)]
    trails: dict[Box, list[Place]] = {}  # The place of a box, and those of its arrow in the rows below.

    def placed(drawing: Drawing, row: int, above: list[Place]) -> Place:
        rows[row].append(place := Place(drawing, above))
        for other in above:
            other.below.append(place)
        return place

    for box in sorted(boxes, key=depth.__getitem__):
        for source in box.sources:
            for row in range(depth[source] + len(trails[source]), depth[box]):
                trails[source].append(placed(Drawing(0, 0), row, trails[source][-1:]))
        trails[box] = [placed(_box(box), depth[box], [trails[source][-1] for source in box.sources])]
    return list(filter(None, rows))


def _arrange(row: list[Place], neighbours: list[list[Place]]) -> None:
    """Puts each place as near to the middle of its neighbours as the others in the row allow."""
    wanted = {place: statistics.fmean(p.x for p in near) if near else place.x for place, near in zip(row, neighbours)}
    row.sort(key=wanted.__getitem__)
    steps = [(a.drawing.width + b.drawing.width) / 2 + GAP for a, b in itertools.pairwise(row)]
    offsets = list(itertools.accumulate(steps, initial=0.0))
    groups: list[list[float]] = []  # Of places that touch, and so move as one: where each would have the row start.
    for place, offset in zip(row, offsets):
        groups.append([wanted[place] - offset])
        while len(groups) > 1 and statistics.fmean(groups[-2]) > statistics.fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    starts = [start for group in groups for start in [statistics.fmean(group)] * len(group)]
    for place, start, offset in zip(row, starts, offsets):
        place.x = start + offset


def _straighten(rows: list[list[Place]]) -> None:
    """An arrow goes straight down for as many rows as have room for it."""
    spots = {place: (row, k) for row in rows for k, place in enumerate(row)}
    for start in spots:
        run, low, high = list[Place](), -math.inf, math.inf
        passing = [start] if start.drawing.markup else []
        while passing := [place for other in passing for place in other.below if not place.drawing.markup]:
            row, k = spots[passing[0]]
            left = row[k - 1].x + row[k - 1].drawing.width / 2 + GAP - 1 if k else -math.inf
            right = row[k + 1].x - row[k + 1].drawing.width / 2 - GAP + 1 if row[k + 1 :] else math.inf
            if max(low, left) > min(high, right):
                run, low, high = [], left, right
            run, low, high = run + passing, max(low, left), min(high, right)
            for place in run:
                place.x = min(max(run[0].x, low), high)


def _box(box: Box) -> Drawing:
    label, colour = _label(box.heading, box.details), COLOURS[box.kind]
    x, y, inside = float(PAD), label.height + PAD, []
    regions = [(_label([], [name]), _region(boxes)) for name, boxes in box.regions]
    tallest = max((name.height + region.height + 2 * PAD for name, region in regions), default=-PAD)
    for name, region in regions:
        width = max(name.width, region.width) + 2 * PAD
        frame = _rectangle(width, tallest, colour, 0, 4, ' stroke-dasharray="3 3"')
        inside += [frame.at(x, y), name.at(x + PAD, y + 2), region.at(x + PAD, y + name.height + PAD)]
        x += width + PAD
    width, height = max(x, label.width + 2 * PAD), y + tallest + PAD
    outline = _rectangle(width, height, colour, 0.05 if regions else 0.16, 14 if box.kind == "value" else 5)
    tip = "<title>" + "\n".join(map(escaped, box.tip)) + "</title>" if box.tip else ""
    return Drawing(width, height, tip + outline.markup + label.at(PAD, PAD / 2) + "".join(inside))


def _rectangle(width: float, height: int, colour: str, opacity: float, radius: int, more: str = "") -> Drawing:
    size = f'width="{width:.0f}" height="{height}" rx="{radius}"'
    return Drawing(width, height, f'<rect {size} stroke="{colour}" fill="{colour}" fill-opacity="{opacity}"{more}/>')


def _label(heading: list[str], details: list[str]) -> Drawing:
    lines = [(line, 'font-weight="600"') for line in heading] + [(line, 'opacity=".75"') for line in details]
    texts = [f'<text y="{FONT + k * LINE}" {style}>{escaped(line)}</text>' for k, (line, style) in enumerate(lines)]
    letters = max(sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in printable(line)) for line, _ in lines)
    return Drawing(letters * LETTER, len(lines) * LINE, "".join(texts))
