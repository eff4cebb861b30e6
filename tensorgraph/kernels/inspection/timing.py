"""A program that times its own kernels, callbacks, branches and loops. It writes to a log, its last argument."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.code import Code, Reg
from tensorgraph.kernels.cpu.launch import JOB, scope_over
from tensorgraph.kernels.cpu.program import Emitter
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.kernels.cpu.threads import now
from tensorgraph.kernels.fingerprint import of_kernel
from tensorgraph.kernels.inspection.text import kernel_numbers
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.cost import PARALLEL_WORK, work
from tensorgraph.loops.expr import Idx, upper_bound, vars_of, walk
from tensorgraph.loops.nest import Nest
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.memory import Plan
from tensorgraph.passes.order import Lanes

MOST_EVENTS = 100_000  # Later ones count in the totals alone.
Site = Graph | Node | Lanes
_NO_ARITHMETIC = frozenset("const load select when cast bitcast".split())


def timed_sites(graph: Graph, plan: Plan) -> list[Site]:
    nodes = [node for node in graph.walk() if isinstance(node.primitive, Kernel | Host) or node.primitive.regions]
    return [graph, *nodes, *dict.fromkeys(plan.together.values())]


class Log:
    """Rows of four words. The first counts the events. Then come those, and then the totals of each site.

    An event is (site, thread, start, end). Its site is negative for a worker's share of a kernel.
    The totals are (calls, nanoseconds, float operations, bytes).
    """

    def __init__(self, sites: Sequence[Site]) -> None:
        self.rows = np.full((MOST_EVENTS + 2 + len(sites), 4), 0, np.int64)  # Touched now, and not while timing.
        self.totals = self.rows[MOST_EVENTS + 2 :]

    def taken(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The totals, the events, and how many were left out. The log is then empty."""
        count, totals = int(self.rows[0, 0]), self.totals.copy()
        self.rows[0] = self.totals[:] = 0
        return totals, self.rows[1 : 1 + min(count, MOST_EVENTS)].copy(), max(0, count - MOST_EVENTS)


def _begin(code: Code, log: Reg, site: Reg) -> None:
    event = log.at(4 * (1 + code.minimum(runtime.atomic("add", log, 1), MOST_EVENTS)))
    event.store(site)
    event.at(1).store(code.call("i64", "pthread_self"))
    code.leave(event)


class Timer(Emitter):
    def __init__(self, graph: Graph, plan: Plan, target: Target) -> None:
        super().__init__(graph, plan, target)
        self.timed = {site: k for k, site in enumerate(timed_sites(graph, plan))}
        for kernel in (node.primitive for node in kernel_numbers(graph)):
            total = sum(map(work, getattr(kernel.work, "stages", ())))
            if not isinstance(total, int) or total >= PARALLEL_WORK:
                self.copies[of_kernel(kernel)] = 1  # Each copy starts its own threads, which know whose share they do.
        self.current: int | None = None  # The kernel being written.
        begin, clock = Code(self.code.module, "ptr", ["ptr", "i64"]), Code(self.code.module, "i64", [])
        _begin(begin, *begin.parameters)
        clock.leave(now(clock))
        self.begin, self.clock = (self.code.module.define(code, "noinline") for code in (begin, clock))

    @property
    def log(self) -> Reg:
        return self.argument(len(self.plan.arguments) + 1)

    @contextlib.contextmanager
    def event(self, log: Reg, site: int) -> Iterator[list[Any]]:
        """Times a block. The list that it gets then holds the nanoseconds."""
        code, took = log.code, list[Any]()
        event, start = code.call("ptr", self.begin, log, site), code.call("i64", self.clock)
        yield took
        end = code.call("i64", self.clock)
        event.at(2).store(start)
        event.at(3).store(end)
        took.append(end - start)

    @contextlib.contextmanager
    def timing(self, site: Site) -> Iterator[None]:
        if site not in self.timed:
            yield
            return
        cost = self.cost(site) if isinstance(site, Node) and isinstance(site.primitive, Kernel) else []
        with self.event(log := self.log, self.timed[site]) as took:
            yield
        for k, amount in enumerate([1, *took, *cost], 4 * (MOST_EVENTS + 2 + self.timed[site])):
            (total := log.at(k)).store(total.load() + amount)

    def cost(self, node: Node) -> list[Any]:
        addresses = {buffer: self.address(x) for buffer, x in zip(node.primitive.buffers, node.args)}
        scope = scope_over(self.code, addresses, self.target)
        return [scope.number(operations(node.primitive)), scope.number(traffic(node.primitive))]

    def region(self, graph: Graph) -> None:
        with self.timing(graph):
            super().region(graph)

    def lanes(self, group: Lanes) -> None:
        with self.timing(group):
            super().lanes(group)

    def node(self, node: Node, dying: list[Value]) -> None:
        self.current = self.timed[node] if isinstance(node.primitive, Kernel) else None
        with self.timing(node):
            super().node(node, dying)
        self.current = None

    def call(self, name: str, *args: Any) -> Any:
        if name != "parallel" or self.current is None:
            return super().call(name, *args)
        (task, words, *rest), job = args, Code(self.code.module, "void", JOB)
        pair, *share = job.parameters
        with self.event(pair.at(1).load("ptr"), -self.current):
            job.call("void", task, pair.load("ptr"), *share)
        (pair := self.code.allocate("[2 x ptr]")).store(words)
        pair.at(1).store(self.log)
        return super().call(name, job.module.define(job), pair, *rest)


def _iterations(variables: Any) -> Idx:
    sizes = [upper_bound(var.extent) if vars_of(var.extent) else var.extent for var in variables]
    return math.prod(size for size in sizes if size is not None)


def operations(kernel: Kernel) -> Idx:
    """Of floats. A function such as exp is one, and an operation counts once for all the loops that it ignores."""
    total: Idx = 0
    for expr in (expr for stage in getattr(kernel.work, "stages", ()) for expr in stage.expressions()):
        if expr.dtype.is_floating and expr.op == "reduce":
            total += (len(expr.args) - 2) * _iterations([*expr.vars, *expr.args[1]])
        elif expr.dtype.is_floating and expr.op not in _NO_ARITHMETIC:
            total += _iterations(expr.vars)
    return total


def traffic(kernel: Kernel) -> Idx:
    """The bytes of operands and results that it touches. Each counts once if it is read, and once if it is written."""

    def whole(buffer: Buffer) -> Idx | None:
        known = all(expr.args[0] in kernel.buffers for expr in walk(buffer.shape) if expr.op == "load")
        return math.prod(buffer.shape) * buffer.dtype.size if known else None

    if not isinstance(kernel.work, Nest):
        return sum(whole(buffer) or 0 for buffer in kernel.buffers if buffer not in getattr(kernel.work, "scratch", ()))
    stages = kernel.work.stages
    written = {store.target: None for stage in stages for store in stage.stores}
    made = {target.args[0] for target in written if target.args[0].definition is not None}
    sizes = {expr.args[0] for stage in stages for expr in stage.expressions() if expr.op == "size"}
    read = {load: None for stage in stages for load in stage.loads() if load.args[0] not in made and load not in sizes}
    total: Idx = 0
    for accesses in (read, written):
        touched: dict[Buffer, Idx] = defaultdict(int)
        for access in accesses:
            touched[access.args[0]] += _iterations(access.vars) * access.dtype.size
        for buffer in filter(touched.__contains__, kernel.buffers):
            total += (
                touched[buffer] if (size := whole(buffer)) is None else scalar.extreme("min", size, touched[buffer])
            )
    return total
