"""A stage as loops, cut into tasks that threads can share."""

import functools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from tensorgraph.kernels.cpu import math
from tensorgraph.kernels.cpu.code import Reg
from tensorgraph.kernels.cpu.scope import UNROLL, Scope
from tensorgraph.loops.arrays import Buffer, Shape
from tensorgraph.loops.expr import Expr, Idx, stride, substitution, vars_of
from tensorgraph.loops.nest import Nest, Stage, extents, flat, in_blocks, likely, runs_along_rows, tidied

STREAMED = 2**17  # Elements from which a buffer is not in the nearer caches.
SQUARE = 16
ENOUGH_TASKS = 32
TASK_ELEMENTS = 512  # Of a lone loop that is cut into tasks.


class Tasks(NamedTuple):
    """`emit(scope, begin, end)` writes the code for a range of the row-major positions in `shape`."""

    shape: Shape
    emit: Callable[[Scope, Any, Any], None]
    scratch: Sequence[Buffer] = ()  # Memory that each thread needs for itself.
    before: Sequence[Stage] = ()  # Each fills a temporary buffer that all of them read.
    once: Sequence[Stage] = ()  # The same, for those that all iterations of the loop around the kernel can share.


def blocked(stage: Stage) -> Stage:
    """A large stage that reads a transposed array goes square by square, so that it uses all of each cache line."""
    sizes = extents(stage.vars)
    if stage.in_order or stage.reductions() or likely(sizes) < STREAMED // 8 or any(map(vars_of, sizes)):
        return stage
    *others, last = stage.vars
    for offset in (load.args[1] for load in stage.loads()):
        along = [var for var in others if stride(offset, var) == 1 and likely([var.extent]) >= SQUARE]
        if along and min(likely([last.extent]), likely([stride(offset, last) or 0])) >= 2 * SQUARE:
            (a, within_a, i), (b, within_b, j) = in_blocks(along[0], SQUARE), in_blocks(last, SQUARE)
            variables = [*(var for var in others if var is not along[0]), a, b, within_a, within_b]
            return stage.changed(variables, substitution({along[0]: i, last: j}))
    return stage


def positioned(scope: Scope, variables: Sequence[Expr], position: Reg) -> Scope:
    """A scope in which the variables have the values of a row-major position."""
    for var in reversed(variables[1:]):
        size = scope.number(var.extent)
        scope, position = scope.inside(var, position % size), position // size
    return scope.inside(variables[0], position) if variables else scope.inside()


def store_all(scope: Scope, stage: Stage, unstored: set[Buffer]) -> None:
    together = stage.plain_reductions()
    if len({reduction.args[1] for reduction in together}) == 1:
        scope.values.update(zip(together, scope.reduce(together)))
    for store in stage.stores:
        value = scope.value(store.value)
        if store.buffer not in unstored:
            scope.store(store)
        scope.values[store.target] = scope.code.splat(value, scope.lanes if scope.var in store.target.vars else 1)


def is_slow(stage: Stage) -> bool:
    return any(expr.op in math.FUNCTIONS or expr.op == "call" for expr in stage.expressions())


def lanes_of(stage: Stage, vector_bytes: int) -> int:
    """How many values of the last variable go side by side."""
    if not stage.vars or any(runs_along_rows(reduction, stage.vars) for reduction in stage.reductions()):
        return 1
    last = stage.vars[-1]
    if any(last in vars_of(size) for reduction in stage.reductions() for size in extents(reduction.args[1])):
        return 1
    if stage.in_order and not all(stride(store.target.args[1], last) == 1 for store in stage.stores):
        return 1
    widest = max(4, *(expr.dtype.size for expr in (*stage.loads(), *(store.value for store in stage.stores))))
    # Several vectors side by side hide the latency of a running total, or of a long formula.
    slow = is_slow(stage) and likely(extents(stage.vars)) >= 2**12
    if any(len(reduction.args) == 4 for reduction in stage.reductions()) and likely([last.extent]) >= 64:
        return vector_bytes // widest * UNROLL * 2  # Two units multiply and add.
    return vector_bytes // widest * (UNROLL if slow or stage.reductions() else 1)


def run_loops(scope: Scope, stage: Stage, variables: Sequence[Expr], body: Callable[[Scope], Any]) -> None:
    """Loops over the stage's last variables. The scope has the others."""
    lanes = lanes_of(stage, scope.vector_bytes) if variables else 1
    with scope.loops(variables[:-1] if lanes > 1 else variables) as inner:
        if lanes > 1:
            inner.vectors(variables[-1], lanes, body)
        else:
            body(inner)


def streaming(nest: Nest, stage: Stage, distance: Idx) -> Callable[[Scope], None]:
    """The stage's body, which first asks for the elements that lie some way ahead in the nest's large buffers."""
    accesses = [access for other in nest.stages for access in (*other.loads(), *(s.target for s in other.stores))]
    count, here = prod(extents(stage.vars)), flat(stage.vars)
    buffers = [
        buffer
        for buffer, offset in dict.fromkeys(access.args for access in accesses)
        if prod(buffer.shape) == count and likely(buffer.shape) >= STREAMED and (nest.outer or offset == here)
    ]
    ahead = [buffer for buffer in dict.fromkeys(buffers) if buffer not in nest.rows and buffer not in nest.unstored]

    def body(scope: Scope) -> None:
        for buffer in ahead if scope.lanes > 1 else ():
            scope.prefetch(Expr("load", buffer.dtype, buffer, here + distance))
        store_all(scope, stage, nest.unstored)

    return body


def row_tasks(nest: Nest) -> Tasks:
    """A row's first stage would wait for memory and its later ones for arithmetic, so one fetches the next row."""
    depth = len(nest.outer)
    stages = [tidied(stage, depth) for stage in nest.stages]
    bodies: list[Any] = [functools.partial(store_all, stage=stage, unstored=nest.unstored) for stage in stages]
    for k in [k for k, stage in enumerate(stages) if k and len(stage.vars) > depth and not stage.reductions()][:1]:
        bodies[k] = streaming(nest, stages[k], prod(extents(stages[k].vars[depth:])))

    def emit(scope: Scope, begin: Any, end: Any) -> None:
        with scope.code.count(begin, end) as task:
            row = positioned(scope, nest.outer, task)
            for stage, body in zip(stages, bodies):
                run_loops(row, stage, stage.vars[depth:], body)

    return Tasks(extents(nest.outer), emit, nest.rows)


def stage_tasks(stage: Stage, unstored: set[Buffer], vector_bytes: int) -> Tasks:
    """As few of the outer loops as give enough tasks. If all of them do not, the last one is cut up too."""
    lanes, variables = lanes_of(stage, vector_bytes), stage.vars
    fixed = next((k for k, var in enumerate(variables) if vars_of(var.extent)), len(variables))
    shareable = 0 if stage.in_order else min(fixed, len(variables) - (lanes > 1))
    count = next((n for n in range(shareable) if _certain(variables[:n]) >= ENOUGH_TASKS), shareable)
    outer, inner = variables[:count], variables[count:]
    body = streaming(Nest([stage], unstored=unstored), stage, TASK_ELEMENTS)
    piece = lanes if stage.reductions() else TASK_ELEMENTS
    if (
        stage.in_order
        or len(inner) != 1
        or fixed < len(variables)
        or _certain(outer) >= ENOUGH_TASKS
        or _fits(inner[0], piece)
    ):

        def emit(scope: Scope, begin: Any, end: Any) -> None:
            with scope.code.count(begin, end) as task:
                run_loops(positioned(scope, outer, task), stage, inner, body)

        return Tasks(extents(outer), emit)
    [last] = inner
    pieces = (last.extent + piece - 1) // piece

    def emit_pieces(scope: Scope, begin: Any, end: Any) -> None:
        with scope.code.count(begin, end) as task:
            each = scope.number(pieces)
            here = positioned(scope, outer, task // each)
            in_pieces(here, last, task % each * piece, piece, lanes, body)

    return Tasks((*extents(outer), pieces), emit_pieces)


def in_pieces(scope: Scope, var: Expr, start: Reg, piece: int, lanes: int, body: Callable[[Scope], Any]) -> None:
    """Runs the body for `piece` values of a variable from `start`, a multiple of it, or for those that are left."""
    size = var.extent
    if not isinstance(size, int):
        scope.vectors(var, lanes, body, start, scope.code.minimum(scope.number(size) - start, piece))
    elif size <= piece or size % piece == 0:
        scope.vectors(var, lanes, body, start, min(size, piece))
    else:
        with scope.code.when(start <= size - piece) as otherwise:
            scope.vectors(var, lanes, body, start, piece)
            otherwise()
            scope.vectors(var, lanes, body, start, size % piece)


def _certain(variables: Sequence[Expr]) -> int:
    """How many iterations there are for sure, if no loop is empty."""
    return likely(size for size in extents(variables) if isinstance(size, int))


def _fits(var: Expr, piece: int) -> bool:
    return isinstance(var.extent, int) and var.extent <= piece
