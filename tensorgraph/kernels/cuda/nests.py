"""A nest as CUDA kernels.

A plain stage gives each thread a few adjacent iterations. A nest with rows, or a reduction along rows, gives each
row a team of threads, which combine their totals in a fixed tree. Nothing is atomic, so results always repeat.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.dtypes import int64
from tensorgraph.kernels.cuda.expressions import WIDEST, Scope, Text, on_host
from tensorgraph.kernels.cuda.source import Geometry, Source, type_name
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, Idx, as_index, new_var, stride, substitution, walk
from tensorgraph.loops.nest import Nest, Stage, Store, at_most, extents, likely, regrouped, runs_along_rows, tidied
from tensorgraph.passes.kernel import loaded_by
from tensorgraph.passes.schedule import row_size

STATUS = Buffer(int64, ())  # Once a check has failed this is not zero, and kernels do nothing.
LONG_FORMULA = 120  # Expressions from which a thread has enough to do with one element.
LIKELY_ROW = 1024  # What a row of run-time length counts as.
_OWNERS = (1, 2, 7, 61, 509, 4093, 32749)  # Primes, so that regular indices are shared out evenly too.


class Launch(NamedTuple):
    source: Source
    buffers: Sequence[Buffer]  # Its parameters.
    threads: Callable[..., Sequence[int]]  # As `on_host` makes it, of one number.
    shared_bytes: int = 0


def render(nest: Nest, geometry: Geometry, by_value: Collection[Buffer] = (), guarded: bool = False) -> list[Launch]:
    """The launches, in order. Those of the nest's `rows` that are among their buffers need memory of full size."""

    def renderer() -> Renderer:
        return Renderer(nest, geometry, by_value, guarded)

    if nest.outer and _has_few_long_rows(nest, geometry):
        return render(Nest(nest.stages, unstored=nest.unstored), geometry, by_value, guarded)
    if nest.outer:
        return [renderer().rows(nest.outer, [tidied(stage, len(nest.outer)) for stage in nest.stages])]
    launches = []
    for stage in nest.stages:
        if 0 in extents(stage.vars):
            continue
        if stage.in_order:
            launches.append(renderer().scatter(stage))
            continue
        stage = tidied(stage, 0)
        by_rows = any(runs_along_rows(reduction, stage.vars) for reduction in _outermost(stage))
        launches.append(renderer().rows(stage.vars, [stage]) if by_rows else renderer().plain(stage))
    return launches


def _has_few_long_rows(nest: Nest, geometry: Geometry) -> bool:
    """With one block for each, most of the GPU would idle. A launch for each stage costs less."""
    longest = max(likely(extents(stage.vars[len(nest.outer) :])) for stage in nest.stages)
    return 4 * likely(extents(nest.outer)) * geometry.block < geometry.busy and longest >= 64 * geometry.block


def _outermost(stage: Stage) -> list[Expr]:
    """The reductions that each iteration is sure to make, before it has stored anything that they read."""
    found, pending, seen = [], [store.value for store in stage.stores], set()
    while pending:
        if (expr := pending.pop()).reduces and expr not in seen:
            seen.add(expr)
            found += [expr] * (expr.op == "reduce")
            inside = {"reduce": (), "when": expr.args[::2]}.get(expr.op, expr.args)
            pending += [arg for arg in inside if isinstance(arg, Expr)]
    written = {store.buffer for store in stage.stores}
    return [x for x in found if not any(load.op == "load" and load.args[0] in written for load in walk([x]))]


def _count(variables: Sequence[Expr]) -> Idx:
    return math.prod(extents(variables))


class Renderer:
    """Writes one kernel."""

    def __init__(self, nest: Nest, geometry: Geometry, by_value: Collection[Buffer], guarded: bool) -> None:
        self.nest, self.geometry, self.shared_bytes = nest, geometry, 0
        self.text = text = Text(by_value)
        self.scope = Scope(text)
        if guarded:
            with text.block(f"if {text.parameter(STATUS)}[0] != 0"):
                text.line("return")
        self.thread = text.name("i64(cuda.threadIdx.x)")

    def finish(self, threads: Idx) -> Launch:
        return Launch(self.text.source(), list(self.text.parameters), on_host([threads]), self.shared_bytes)

    def over_grid(self, count: Idx, each: int, offset: Any) -> contextlib.AbstractContextManager[str]:
        """A loop in which each block takes `each` of the positions at a time."""
        start, step = f"i64(cuda.blockIdx.x) * {each} + {offset}", f"i64(cuda.gridDim.x) * {each}"
        return self.text.count(start, self.scope.index(count), step)

    def in_lanes(self, outer: Sequence[Expr], variables: Sequence[Expr], roots: Sequence[Expr]) -> tuple[Any, Any]:
        """Loops of which each iteration stands for a few adjacent ones, and the substitution for each of those."""
        expressions, large = list(walk(roots)), likely(extents([*outer, *variables])) >= self.geometry.wide
        if variables and large and len(expressions) < LONG_FORMULA and not any(root.reduces for root in roots):
            *others, last = variables
            moving = [x for x in expressions if x.op == "load" and stride(x.args[1], last) == 1]
            widest = max((x.dtype.size for x in moving), default=WIDEST)
            for lanes in (4, 2):
                if isinstance(last.extent, int) and last.extent % lanes == 0 and lanes * widest <= WIDEST:
                    group = new_var(last.args[0] + "v", last.extent // lanes)
                    return [*others, group], [substitution({last: as_index(group) * lanes + k}) for k in range(lanes)]
        return variables, [lambda part: part]

    def stores_in_lanes(self, stage: Stage, depth: int) -> tuple[Sequence[Expr], list[Store]]:
        roots = [part for store in stage.stores for part in store]
        variables, lanes = self.in_lanes(stage.vars[:depth], stage.vars[depth:], roots)
        return variables, [Store(lane(store.target), lane(store.value)) for store in stage.stores for lane in lanes]

    def kept(self, stores: Sequence[Store]) -> list[Expr]:
        return [store.target for store in stores if store.buffer not in self.nest.unstored]

    def store_if(self, condition: str, scope: Scope, targets: Sequence[Expr]) -> None:
        if targets:
            with self.text.block(f"if {condition}"):
                scope.inside().store(targets)

    def plain(self, stage: Stage) -> Launch:
        variables, stores = self.stores_in_lanes(stage, 0)
        with self.over_grid(_count(variables), self.geometry.block, self.thread) as position:
            (scope := self.scope.at(variables, position)).evaluate(stores)
            scope.store(self.kept(stores))
        return self.finish(_count(variables))

    def scatter(self, stage: Stage) -> Launch:
        """Each position has one owner, which goes through all the indices in order and does what falls to it."""
        (buffer, offset), split = stage.stores[0].target.args, len(stage.vars)
        span: Idx = 2 if buffer.dtype.is_complex else 1
        for var, size in zip(stage.vars[::-1], [size for size in buffer.shape if size != 1][::-1]):
            if var.extent != size or stride(offset, var) != span:
                break
            split, span = split - 1, span * size
        serial, columns = stage.vars[:split], stage.vars[split:]
        room = min(
            likely(extents(serial)), likely(buffer.shape), self.geometry.busy // max(1, likely(extents(columns)))
        )
        owners = max(n for n in _OWNERS if n == 1 or n <= room)
        variables = [owner := new_var("owner", owners), *columns]
        row = substitution(dict.fromkeys(columns, 0))(offset) // span
        with self.over_grid(_count(variables), self.geometry.block, self.thread) as position:
            scope = self.scope.at(variables, position)
            with self.text.count(0, scope.index(_count(serial)), 1) as turn:
                scope = scope.at(serial, turn)
                mine = f"remainder(u32({scope.index(row)}), u32({owners})) == u32({scope.value(owner)})"
                with self.text.block(f"if {mine}"):
                    scope.values |= {store.target: scope.value(store.value) for store in stage.stores}
                    scope.store(self.kept(stage.stores))
        return self.finish(_count(variables))

    def team_size(self, outer: Sequence[Expr], stages: Sequence[Stage]) -> int:
        loops = [stage.vars[len(outer) :] for stage in stages]
        loops += [reduction.args[1] for stage in stages for reduction in _outermost(stage)]
        length = max(math.prod(n if isinstance(n, int) else LIKELY_ROW for n in at_most(loop)) for loop in loops)
        threads = length // self.geometry.share
        threads //= 4 if likely(extents(outer)) * threads >= 4 * self.geometry.busy else 1
        return min(1 << max(threads - 1, 0).bit_length(), self.geometry.block)

    def allocate_shared(self, size: int, kind: str, offset: str = "0") -> str:
        pointer = self.text.name(f"shared({self.shared_bytes} + {offset}, {kind})")
        self.shared_bytes += -(-size // WIDEST) * WIDEST
        return pointer

    def rows(self, outer: Sequence[Expr], stages: Sequence[Stage]) -> Launch:
        """All threads reach every barrier, so a team without a row does another's again and stores nothing."""
        text, depth, size = self.text, len(outer), self.team_size(outer, stages)
        teams, count = self.geometry.block // size, _count(outer)
        team, member = text.name(f"{self.thread} >> {size.bit_length() - 1}"), text.name(f"{self.thread} & {size - 1}")
        for buffer in self.nest.rows:
            length = (row_size(buffer, tuple(outer)) * buffer.dtype.size + WIDEST - 1) // WIDEST * WIDEST
            alone = any(len(stage.vars) == depth for stage in stages if buffer in [s.buffer for s in stage.stores])
            if (
                not alone
                and isinstance(length, int)
                and self.shared_bytes + teams * length <= self.geometry.shared_bytes
            ):
                pointer = self.allocate_shared(teams * length, type_name(buffer.dtype), f"{team} * {length}")
                self.scope.rows[buffer] = pointer, substitution(dict.fromkeys(outer, 0))
        with self.over_grid(count, teams, 0) as first:
            live = text.name(f"{first} + {team} < {self.scope.index(count)}")
            row = self.scope.at(outer, text.name(f"select({live}, {first} + {team}, {first})"))
            for k, stage in enumerate(stages):
                if len(stage.vars) == depth:
                    self.once(row, stage, size, member, live)
                    continue
                variables, stores = self.stores_in_lanes(stage, depth)
                with self.shared_out(row, variables, size, member) as scope:
                    scope.evaluate(stores)
                    scope.store([target for target in self.kept(stores) if target.args[0] in row.rows])
                    self.store_if(live, scope, [x for x in self.kept(stores) if x.args[0] not in row.rows])
                if {store.buffer for store in stores}.intersection(loaded_by(stages[k + 1 :])):
                    text.line("cuda.syncthreads()")
            if row.rows:
                text.line("cuda.syncthreads()")
        return self.finish(count * size)

    @contextlib.contextmanager
    def shared_out(self, row: Scope, variables: Sequence[Expr], size: int, member: str) -> Iterator[Scope]:
        with self.text.count(member, row.index(_count(variables)), size) as position:
            yield row.at(variables, position)

    def once(self, row: Scope, stage: Stage, size: int, member: str, live: str) -> None:
        """A stage with one iteration for each row. Every thread of the team ends up with its values."""
        for steps, alike in itertools.groupby(_outermost(stage), lambda reduction: reduction.args[1]):
            terms = {reduction: functools.reduce(scalar.mul, reduction.args[2:]) for reduction in alike}
            merged, change = regrouped(steps, list(terms.values()))
            variables, lanes = self.in_lanes(stage.vars, merged, list(map(change, terms.values())))
            totals = {reduction: row.start(reduction) for reduction in terms}
            with self.shared_out(row, variables, size, member) as scope:
                for reduction, term in terms.items():
                    scope.accumulate(totals[reduction], reduction.args[0], [lane(change(term)) for lane in lanes])
            row.values |= {reduction: self.across(reduction, total, size) for reduction, total in totals.items()}
        row.evaluate(stage.stores)
        if self.nest.outer and {store.buffer for store in stage.stores}.intersection(loaded_by([stage])):
            self.text.line("cuda.syncthreads()")  # The whole team reads a variable before one of them writes it.
        outputs = [x for x in self.kept(stage.stores) if x.args[0] not in self.nest.rows]
        self.store_if(f"{live} & ({member} == 0)", row, outputs)
        if self.nest.outer:
            row.values |= {store.buffer: row.values[store.target] for store in stage.stores}

    def across(self, reduction: Expr, total: str, size: int) -> str:
        """Combines the totals of a team: within warps by shuffles, and between them in shared memory."""
        text, warp, dtype = self.text, self.geometry.warp, reduction.dtype
        combine = functools.partial(self.scope.operate, reduction.args[0], dtype)
        word = type_name(dtype) if dtype.size >= 4 else "i32"

        def narrowed(value: str) -> str:
            return text.name(f"{value} != 0" if dtype.is_bool else f"{type_name(dtype)}({value})")

        for step in range(min(size, warp).bit_length() - 1):
            total = combine(total, narrowed(f"shuffle_xor(0xFFFFFFFF, {word}({total}), {1 << step})"))
        if size <= warp:
            return total
        totals = self.allocate_shared(8 * self.geometry.block // warp, word)
        mine = text.name(f"{self.thread} >> {warp.bit_length() - 1}")
        with text.block(f"if {self.thread} & {warp - 1} == 0"):
            text.line(f"{totals}[{mine}] = {word}({total})")
        text.line("cuda.syncthreads()")
        parts = [narrowed(f"{totals}[({mine} & {-size // warp}) + {k}]") for k in range(size // warp)]
        text.line("cuda.syncthreads()")
        return functools.reduce(combine, parts)
