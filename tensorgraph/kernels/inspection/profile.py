"""Where the time of one call goes."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorgraph.graph.context import Source, eagerly, state
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels.compiled import Compiled
from tensorgraph.kernels.inspection import text
from tensorgraph.kernels.inspection.diagram import COLOURS
from tensorgraph.kernels.inspection.timing import Log, Site, Timer, timed_sites
from tensorgraph.loops.nest import likely
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.order import Lanes
from tensorgraph.primitives.families import Bilinear
from tensorgraph.primitives.host import Callback
from tensorgraph.primitives.variables import new_handle

MOST_RUNS, PATIENCE = 20, 0.25  # A call is repeated until either is reached. The second is in seconds.
MOST_ROWS = 20  # Of a table in the short text.


class Cost(NamedTuple):
    """What a kernel, a call into Python or a line of source took in all of its `calls`."""

    name: str
    description: str
    calls: int
    seconds: float
    operations: float
    bytes: float

    @property
    def gflops(self) -> float:
        """Billions of float operations in a second."""
        return self.seconds and self.operations / self.seconds / 1e9

    @property
    def gbps(self) -> float:
        """Billions of bytes read and written in a second."""
        return self.seconds and self.bytes / self.seconds / 1e9


class Profile:
    """The times of one call. It shows as text, and in a notebook as HTML.

    `result` is what the call returned, and `seconds` how long its program ran. `kernels` and `lines` are lists of
    `Cost`, the slowest first.
    """

    def __init__(self, title: str, compiled: Compiled, args: Sequence[Tensor], pack: Callable[..., Any]) -> None:
        if state.device is not None:
            raise UnimplementedError(
                None, None, 'profile times the CPU only. Call it under tf.device("/CPU:0"), or use Nsight Systems.'
            )
        program, sizes = compiled.program(args)
        specialised, graph, plan = program.optimised
        self._title = text.shortened(text.printable(title))
        self._sites, self._numbers = timed_sites(graph, plan), text.kernel_numbers(graph)
        log = Log(self._sites)
        run = program.instrumented(Timer, log.rows, sizes)
        before = {id(x._array): (x._array.array, x.spec.element) for x in args if x.spec.is_variable}
        # Only the traced graph still says that a native call meets other workers.
        most = MOST_RUNS if _is_repeatable(specialised) and _is_repeatable(compiled.graph) else 1
        deadline = time.perf_counter() + PATIENCE
        with eagerly():
            self.result = pack(run(*args))
            best, self._runs = log.taken(), 1
            while self._runs < most and time.perf_counter() < deadline:
                copies = {key: new_handle(*value) for key, value in before.items()}
                run(*[copies[id(x._array)] if x.spec.is_variable else x for x in args])
                best, self._runs = min(best, log.taken(), key=lambda taken: taken[0][0, 1]), self._runs + 1
        totals, self._events, self._left_out = best
        costs = {
            site: Cost(*self._named(site), calls, nanoseconds / 1e9, *rest)
            for site, (calls, nanoseconds, *rest) in zip(self._sites, totals.tolist())
        }
        leaves = {site: cost for site, cost in costs.items() if isinstance(site, Node) and not site.primitive.regions}
        busy = sum(costs[step].seconds for step in {plan.together.get(node, node) for node in leaves})
        self.seconds, self._between = costs[graph].seconds, costs[graph].seconds - busy
        self.kernels, self.lines = _slowest_first(leaves.values()), _slowest_first(_by_line(leaves))

    def text(self, full: bool = False) -> str:
        """Two tables, which have only the slowest rows unless `full` is true."""
        lines = [self._title, self._summary()]
        for heading, costs in [("kernel", self.kernels), ("line", self.lines)]:
            lines += ["", *text.columns(self._table(heading, costs, math.inf if full else MOST_ROWS), "<>>>>><")]
        return "\n".join(lines)

    def html(self) -> str:
        """The tables as a fragment of HTML."""
        parts = []
        for heading, costs in [("kernel", self.kernels), ("line", self.lines)]:
            head, *rows = self._table(heading, costs, 10 * MOST_ROWS)
            table = _row("th", head, 0) + "".join(_row("td", row, float(row[3][:-1])) for row in rows)
            style = f"{text.MONOSPACE};font-size:12px;border-collapse:collapse;margin:0;color:inherit;table-layout:auto"
            parts.append(text.folded(f"By {heading}", f'<table style="{style}">{table}</table>', True))
        return text.framed(self._title, self._summary(), "".join(parts))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline in the JSON trace event format, which Perfetto and chrome://tracing open."""
        events = self._events.tolist()
        threads = {thread: k for k, thread in enumerate(dict.fromkeys(event[1] for event in events), 1)}
        names = [(name, description) for name, description in map(self._named, self._sites)]
        trace = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": names[0][0]}}]
        for k in threads.values():
            name = f"worker {k - 1}" if k > 1 else "caller"
            trace.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": k, "args": {"name": name}})
        for site, thread, start, end in events:
            name, description = names[abs(site)]
            if site >= 0 or threads[thread] > 1:  # The caller's own shares lie within the kernel's event.
                label = {"name": f"{name}: {description}" if description else name, "pid": 1, "tid": threads[thread]}
                trace.append({"ph": "X", **label, "ts": (start - events[0][2]) / 1e3, "dur": (end - start) / 1e3})
        whole = {"traceEvents": trace, "displayTimeUnit": "ns", "otherData": {"events_left_out": self._left_out}}
        Path(path).write_text(json.dumps(whole))

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def _named(self, site: Site) -> tuple[str, str]:
        if not isinstance(site, Node):
            return f"{len(site.lanes)} lanes" if isinstance(site, Lanes) else site.name, ""
        name = f"kernel {self._numbers[site]}" if site in self._numbers else site.type.replace("Host", "Python")
        ops = "" if site.primitive.regions else text.shortened(text.ops_of(site), 60)
        return name, "  ".join(filter(None, [ops, text.where(site.source)]))

    def _summary(self) -> str:
        threads = text.counted(len(set(self._events[:, 1].tolist())), "thread")
        runs = f", the fastest of {self._runs} runs" * (self._runs > 1)
        return f"{_duration(self.seconds)} on {threads}{runs}. {_duration(self._between)} of it was between kernels."

    def _table(self, heading: str, costs: Sequence[Cost], most: float) -> list[list[str]]:
        if len(costs) > most + 1:
            costs = [*costs[: int(most)], _sum(f"{len(costs) - most:,} more", "", costs[int(most) :])]
        rows = [[heading, "calls", "time", "share", "GFLOP/s", "GB/s", ""]]
        for cost in costs:
            rates = [f"{rate:.{1 + (rate < 1)}f}" if rate else "" for rate in (cost.gflops, cost.gbps)]
            share = f"{cost.seconds / (self.seconds or 1):.1%}"
            rows.append([cost.name, f"{cost.calls:,}", _duration(cost.seconds), share, *rates, cost.description])
        return rows


def _is_repeatable(graph: Graph) -> bool:
    """Whether nobody could tell that it ran again, on copies of the variables."""
    ops = [node.primitive.primitive if isinstance(node.primitive, Host) else node.primitive for node in graph.walk()]
    return not any(op.effect & ~(Effect.READ | Effect.WRITE | Effect.RAISE) or isinstance(op, Callback) for op in ops)


def _by_line(kernels: dict[Node, Cost]) -> Iterator[Cost]:
    """No clock can part the lines of one kernel, so they share its cost by the sizes of their ops."""
    shares: dict[Source | None, list[Cost]] = defaultdict(list)
    for node, cost in kernels.items():
        weights: dict[Source | None, float] = defaultdict(float)
        for origin in text.origins(node) or [node]:
            weights[text.line_of(origin)] += _weight(origin)
        for line, weight in weights.items():
            shares[line].append(Cost(*cost[:3], *(x * weight / sum(weights.values()) for x in cost[3:])))
    for line, costs in shares.items():
        yield _sum(text.where(line) or "no line", text.code_at(line), costs)._replace(calls=max(c.calls for c in costs))


def _weight(node: Node) -> float:
    sizes = [likely(x.dims or ()) for x in (*node.args, *node.outputs) if isinstance(x, Value)]
    if isinstance(node.primitive, Bilinear):
        return 1 + math.sqrt(math.prod(sizes))  # For a matmul, its multiplications.
    return 1 if node.primitive.view else 1 + max(sizes, default=0)


def _sum(name: str, description: str, costs: Sequence[Cost]) -> Cost:
    return Cost(name, description, *map(sum, zip(*(cost[2:] for cost in costs))))


def _slowest_first(costs: Any) -> list[Cost]:
    return sorted((cost for cost in costs if cost.calls), key=lambda cost: -cost.seconds)


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in [("s", 1), ("ms", 1e-3)] if seconds >= size), ("us", 1e-6))
    return f"{seconds / size:.2f} {unit}"


def _row(tag: str, cells: Sequence[str], percent: float) -> str:
    bar = f"background:linear-gradient(to right,{COLOURS['op']}66 {percent}%,transparent {percent}%);min-width:90px"
    styles = [f"padding:2px 8px;white-space:pre;text-align:{side}" for side in ["left", *["right"] * 5, "left"]]
    styles[3] += ";" + bar
    styles[-1] += ";white-space:pre-wrap"
    return "<tr>" + "".join(f'<{tag} style="{s}">{text.escaped(x)}</{tag}>' for s, x in zip(styles, cells)) + "</tr>"
