"""Puts stages and other nodes in order, and decides which stages share a kernel.

A stage may move up to just after the last thing that it must follow. If that is a kernel, the stage joins it
  in the same loop, if it has the same loops and each iteration needs only what that iteration made; or
  in the same outer loops, if each row needs only what was made for that row.
Failing that, it joins the loop of a recent kernel that reads the same memory, or becomes a kernel at the end.
Nothing else ever moves, so effects keep their order.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorgraph.graph.ir import Node
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, vars_of, within
from tensorgraph.loops.nest import Nest, Stage, extents, flat, likely, runs_along_rows

SHORTEST_ROW = 8  # Shorter rows would not fill a vector, so their stages are better off apart.
MOST_TOGETHER = 3  # Reductions in one loop, whose totals all need registers.
RECENT = 8  # Steps. To join an older one that it does not need would keep a result in memory for too long.
SMALL = 4096  # Elements of a vector such as the scale of a batch norm.
LARGEST = 256  # Expressions in one kernel, past which it takes in no more: compile time must stay linear.


@dataclass(eq=False)
class Step:
    """A kernel, or any other node, with the buffers that it reads and writes."""

    position: tuple[int, ...]
    work: Any  # A Nest, a Routine or a Node.
    reads: dict[Buffer, None] = field(default_factory=dict)
    writes: dict[Buffer, None] = field(default_factory=dict)
    origins: list[Node] = field(default_factory=list)  # The nodes that were fused into it.
    reuses: Buffer | None = None  # What its one result starts as.
    open: bool = False  # It fills whole buffers, so stages may join.
    scattered: set[Buffer] = field(default_factory=set)  # Those that it does not fill in the order of its loops.
    size: int = 0
    # For each step whose result it reads: why it did not join that, or the later one that it had to wait for.
    apart: dict["Step", "str | Step"] = field(default_factory=dict)


class Schedule:
    """The steps of one region."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._numbers = itertools.count()
        self._barrier = self._start = Step((-1,), None)  # The last effect.
        self._writer: dict[Buffer, Step] = {}
        self._reader: dict[Buffer, Step] = {}

    def steps(self) -> list[Step]:
        return sorted(self._steps, key=lambda step: step.position)

    def append(
        self, work: Any, reads: Sequence[Buffer], writes: Sequence[Buffer], barrier: bool = False, early: bool = False
    ) -> Step:
        """Adds a step at the end, or if `early`, where it keeps no stage from joining a kernel."""
        step = self._new(self._needed(reads, writes).position if early else (), work)
        step.apart = {self._writer[b]: f"this one {_why_alone(step)}" for b in reads if b in self._writer}
        self._note(step, reads, writes)
        self._barrier = step if barrier else self._barrier
        return step

    def place(self, stage: Stage, ordered: bool) -> Step:
        """Adds a stage that fills whole buffers. An `ordered` one must stay after the effects so far."""
        expressions = stage.expressions()
        loads = [expr for expr in expressions if expr.op == "load"]
        reads, writes = [load.args[0] for load in loads], [store.buffer for store in stage.stores]
        needed = self._needed(reads, writes, ordered)
        shared = [load.args[0] for load in loads if stage.vars and load.vars.issuperset(stage.vars)]
        recent = [step for step in map(self._reader.get, shared) if step in self._steps[-RECENT:]]
        sibling = _latest([needed, *recent])
        refusals: dict[Step, str] = {}
        for step in dict.fromkeys([needed, sibling]):
            if not (refusal := _join(step, stage, loads, len(expressions))):
                break
            refusals[step] = refusal
        else:
            # What is small is made as early as it can be, so that it keeps no stage from joining a kernel.
            small = not stage.reductions() and len(stage.vars) <= 1 and likely(extents(stage.vars)) <= SMALL
            step = self._new(needed.position if small else (), Nest([stage]))
            step.open = not any(buffer.dtype.is_complex for buffer in writes)
        step.size += len(expressions)
        for writer in filter(None, map(self._writer.get, reads)):
            if writer is not step:
                step.apart.setdefault(writer, refusals.get(writer, needed) if writer.open else _closed(writer))
        step.scattered.update(store.buffer for store in stage.stores if store.target.args[1] != flat(stage.vars))
        return self._note(step, reads, writes)

    def _needed(self, reads: Sequence[Buffer], writes: Sequence[Buffer], ordered: bool = False) -> Step:
        """The last step that must come before."""
        before = [*map(self._writer.get, (*reads, *writes)), *map(self._reader.get, writes)]
        return _latest([*before, self._barrier if ordered else self._start])

    def _new(self, after: tuple[int, ...], work: Any) -> Step:
        self._steps.append(Step((*after, next(self._numbers)), work))
        return self._steps[-1]

    def _note(self, step: Step, reads: Iterable[Buffer], writes: Iterable[Buffer]) -> Step:
        for buffer in reads:
            step.reads[buffer] = None
            self._reader[buffer] = _latest([step, self._reader.get(buffer)])
        for buffer in writes:
            step.writes[buffer] = None
            self._writer[buffer] = step
        return step


def _latest(steps: Iterable[Step | None]) -> Step:
    return max(filter(None, steps), key=lambda step: step.position)


def _why_alone(step: Step) -> str:
    if not isinstance(step.work, Nest):
        return "is a routine, not a generated loop"
    return "stores complex numbers" if step.size else "writes its result in parts"


def _closed(step: Step) -> str:
    return f"that one {_why_alone(step)}"


def _join(step: Step, stage: Stage, loads: list[Expr], size: int) -> str:
    """Adds the stage to the step's kernel, or says why it cannot be."""
    if not step.open:
        return _closed(step)
    if step.size + size > LARGEST:
        return "one kernel for both would be too long to compile quickly"
    nest: Nest = step.work
    last, written = nest.stages[-1], {store.buffer for store in stage.stores}
    if any(buffer.dtype.is_complex for buffer in written):
        return "this one stores complex numbers"
    needs = [load for load in loads if load.args[0] in step.writes]
    if any(load.args[0].definition is None for load in needs):
        return "this one reads a variable that the other assigns"  # Its old and new values are one expression.
    if any(load.args[0] in step.scattered for load in needs):
        return "that one does not fill its result in the order of its loops"
    here = flat(stage.vars)
    if written.intersection([*step.reads, *step.writes]):  # A variable, which the kernel reads or writes too.
        others = [load for other in nest.stages for load in other.loads() if load.args[0] in written]
        safe = len(nest.stages) == 1 and all(load.args[1] == here for load in others)
        joined = safe and stage.vars == last.vars and _same_loop(nest, stage, needs)
        return "" if joined else "this one assigns a variable that the other still uses"
    if stage.vars == last.vars and _same_loop(nest, stage, needs):
        return ""
    refusal = "their outer loops differ"
    deepest = len(nest.outer) if len(nest.stages) > 1 else len(last.vars)
    for depth in range(min(deepest, len(stage.vars)), 0, -1) if needs else ():
        outer = stage.vars[:depth]
        stages = [*nest.stages, stage]
        if outer != last.vars[:depth]:
            continue
        if not all(_in_row(load, outer) for load in needs):
            refusal = "a row of this one needs other rows of that one"
        elif not all(_suits_rows(other, depth) for other in stages):
            refusal = "a product or a column reduction is slow row by row"
        elif max(_row_work(other, depth) for other in stages) < SHORTEST_ROW:
            refusal = "their rows are too short to fill a vector"
        else:
            nest.outer, nest.stages = outer, stages
            return ""
    return refusal


def _row_work(stage: Stage, depth: int) -> int:
    reduced = [var for reduction in stage.reductions()[:1] for var in reduction.args[1]]
    return likely(extents([*stage.vars[depth:], *reduced]))


def _same_loop(nest: Nest, stage: Stage, needs: list[Expr]) -> bool:
    last = nest.stages[-1]
    fresh = {store.buffer for store in last.stores}
    if stage.reductions() and not (_run_together(last, stage) and fresh.isdisjoint(load.args[0] for load in needs)):
        return False
    if not all(
        load.args[1] == flat(stage.vars) if load.args[0] in fresh else _in_row(load, nest.outer) for load in needs
    ):
        return False
    last.stores += stage.stores
    return True


def _run_together(*stages: Stage) -> bool:
    """Whether each stage has reductions, and one loop can do them all."""
    found = [reduction for stage in stages for reduction in stage.reductions()]
    kinds = {(r.args[1], runs_along_rows(r, stages[0].vars), r.dtype) for r in found}
    return len(kinds) == 1 and len(found) <= MOST_TOGETHER and all(map(Stage.plain_reductions, stages))


def _in_row(load: Expr, outer: tuple[Expr, ...]) -> bool:
    """Whether a load reads only the part of its buffer that belongs to the current values of `outer`."""
    row = row_size(load.args[0], outer)
    rest = load.args[1] - flat(outer) * row
    return not outer or (vars_of(rest).isdisjoint(outer) and within(rest, row))


def row_size(buffer: Buffer, outer: tuple[Expr, ...]) -> Any:
    return math.prod([size for size in buffer.shape if size != 1][len(outer) :])


def _suits_rows(stage: Stage, depth: int) -> bool:
    """Whether the stage keeps its speed when it runs one row at a time."""
    if any(len(reduction.args) == 4 for reduction in stage.reductions()):  # A product needs whole tiles.
        return False
    return len(stage.vars) > depth or all(runs_along_rows(r, stage.vars) for r in stage.reductions())
