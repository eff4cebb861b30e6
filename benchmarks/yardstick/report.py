"""The figures of a run as a Markdown table, and as a chart that follows the reader's light or dark theme."""

import math
import statistics
from html import escape

LABELS = {"tf": "TF", "tf-xla": "TF XLA", "jax": "JAX", "torch": "PyTorch", "torch-compile": "torch.compile"}
WIDTH, LEFT, RIGHT, TOP, ROW = 800, 150, 520, 92, 25
STYLE = """
svg { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif }
.page { fill: #fff } text { fill: #1f2328 } .quiet { fill: #59636e } .title { font-size: 17px; font-weight: 600 }
.faster { fill: #0969da } .slower { fill: #bc4c00 } line { stroke: #d1d9e0 } .par { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
.page { fill: #0d1117 } text { fill: #f0f6fc } .quiet { fill: #9198a1 }
.faster { fill: #4493f8 } .slower { fill: #f0883e } line { stroke: #3d444d } .par { stroke: #f0f6fc }
}
"""


def scores(results):
    """For each workload, the fastest peer's time over ours, and that peer."""
    found = {}
    for name, row in results.items():
        if "tensorgraph" in row and (peers := [(r["seconds"], f) for f, r in row.items() if f != "tensorgraph"]):
            found[name] = min(peers)[0] / row["tensorgraph"]["seconds"], LABELS[min(peers)[1]]
    return found


def share(name, results, floors):
    return f"{floors[name].seconds / results[name]['tensorgraph']['seconds']:.0%}" if name in floors else ""


def table(results, floors):
    frameworks = [f for f in ("tensorgraph", *LABELS) if any(f in row for row in results.values())]
    head = ["Workload", *(LABELS.get(f, f) for f in frameworks), "Ratio", *["Share of the limit"] * bool(floors)]
    rows = [head, ["---", *["--:"] * (len(head) - 1)]]
    for name, (ratio, _) in scores(results).items():
        times = [results[name][f]["seconds"] * 1e6 if f in results[name] else None for f in frameworks]
        cells = ["" if time is None else f"{time:,.{int(time < 100)}f}" for time in times]
        limit = f"{share(name, results, floors)} of {floors[name].limit}" if name in floors else ""
        rows.append([f"`{name}`", *cells, f"{ratio:.2f}x", limit][: len(head)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def text(x, y, words, kind="", anchor="start"):
    return f'<text x="{x:.1f}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def chart(results, floors):
    rows = scores(results)
    ratios = [ratio for ratio, _ in rows.values()]
    most, bottom = math.ceil(max(1, *ratios)), TOP + ROW * len(rows)
    scale, height = (RIGHT - LEFT) / most, bottom + 34
    title = f"tensorgraph's speed over the fastest peer's: {statistics.geometric_mean(ratios):.2f}x by geometric mean"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">',
        f"<title>{escape(title)}</title><style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        text(16, 30, title, "title"),
        text(
            16,
            51,
            "Each row is set against its own fastest peer. The limit is the machine's peak or bandwidth.",
            "quiet",
        ),
        text(585, TOP - 10, "Fastest peer", "quiet"),
        text(WIDTH - 16, TOP - 10, "Share of limit" * bool(floors), "quiet", "end"),
    ]
    for tick in range(0, most + 1, math.ceil(most / 8)):
        parts.append(f'<line x1="{LEFT + tick * scale:.1f}" x2="{LEFT + tick * scale:.1f}" y1="{TOP}" y2="{bottom}"/>')
        parts.append(text(LEFT + tick * scale, bottom + 18, f"{tick}x", "quiet", "middle"))
    for k, (name, (ratio, peer)) in enumerate(rows.items()):
        y, kind = TOP + ROW * k + 17, "faster" if ratio >= 1 else "slower"
        parts += [
            text(LEFT - 10, y, name, anchor="end"),
            f'<rect class="{kind}" x="{LEFT}" y="{y - 12}" width="{ratio * scale:.1f}" height="15" rx="2"/>',
            text(LEFT + max(ratio, 1) * scale + 6, y, f"{ratio:.2f}x"),
            text(585, y, peer, "quiet"),
            text(WIDTH - 16, y, share(name, results, floors), anchor="end"),
        ]
    parts.append(f'<line class="par" x1="{LEFT + scale:.1f}" x2="{LEFT + scale:.1f}" y1="{TOP}" y2="{bottom}"/>')
    return "\n".join([*parts, "</svg>\n"])
