"""Copies the factors of a product into the order in which its tiles read them."""

import math

from tensorgraph.kernels.cpu.code import Reg
from tensorgraph.kernels.cpu.scope import Scope
from tensorgraph.kernels.cpu.tiling import Tiling
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, as_index, new_var, stride, substitution
from tensorgraph.loops.nest import Stage, Store, at_most, extents, flat, in_blocks

AHEAD = 8  # Steps by which packing asks for memory before it needs it.


def all_left(tiling: Tiling, tile: Expr, row: Expr) -> tuple[Stage, Expr]:
    """A stage that packs the whole factor, and the element that a tile then reads.

    It takes a few steps at a time, so that it both reads and writes whole cache lines.
    """
    t, (*others, last), position = tiling, tiling.steps, flat([tile, row])
    batch = [var for var in t.batch if var in t.left.vars]
    variables = [*batch, tile, *t.steps, row]
    element = Buffer(t.dtype, extents(variables))[list(map(as_index, variables))]
    value = scalar.when(scalar.inside(position, t.height), t.at_row(position, t.left), 0)
    few, step, index = in_blocks(last, 8)
    change = substitution({last: index})
    return Stage((*batch, *others, few, tile, step, row), [Store(change(element), change(value))]), element


def all_right(tiling: Tiling, panel: Expr, lane: Expr) -> tuple[Stage, Expr]:
    t, position = tiling, flat([panel, lane])
    variables = (*(var for var in t.batch if var in t.right.vars), panel, *t.steps, lane)
    element = Buffer(t.dtype, extents(variables))[list(map(as_index, variables))]
    value = scalar.when(scalar.inside(position, t.column.extent), substitution({t.column: position})(t.right), 0)
    return Stage(variables, [Store(element, value)]), element


class Strip:
    """Some panels of the right factor, in memory that each thread has for itself."""

    def __init__(self, tiling: Tiling, panels: int) -> None:
        self.tiling, self.panel = tiling, new_var("panel", panels)
        self.buffer = Buffer(tiling.dtype, (panels, *at_most(tiling.steps), tiling.width))
        self.origin = new_var("origin", tiling.column.extent)  # The panel's first column.
        self.store = Store(self.at(as_index(tiling.column) - as_index(self.origin)), tiling.right)

    def at(self, lane: object) -> Expr:
        return self.buffer[(as_index(self.panel), *map(as_index, self.tiling.steps), lane)]

    def pack(self, scope: Scope, start: Reg, count: Reg | int) -> None:
        """Fills `count` panels, from a column on."""
        code, t = scope.code, self.tiling
        columns, whole = scope.number(t.column.extent), count
        if t.column.extent != t.panels * t.width:
            whole = code.minimum(count, (columns - start) // t.width)
            with code.count(whole, count) as last:
                self._ragged(self._in_panel(scope, start, last))
        if t.right.op == "load" and stride(t.right.args[1], t.steps[-1]) == 1:
            with code.count(0, whole) as panel:
                self._transposed(self._in_panel(scope, start, panel))
            return
        with scope.loops(t.steps) as step, code.count(0, whole) as panel:
            inner = self._in_panel(step, start, panel)
            inner = inner.inside(t.column, inner.firsts[self.origin], t.width)
            if t.right.op == "load":
                inner.prefetch(substitution({t.steps[-1]: as_index(t.steps[-1]) + AHEAD})(t.right))
            inner.store(self.store)

    def _in_panel(self, scope: Scope, start: Reg, panel: Reg) -> Scope:
        return scope.inside(self.panel, panel).inside(self.origin, start + panel * self.tiling.width)

    def _ragged(self, scope: Scope) -> None:
        """Whatever lay past the last column could be subnormal, and so slow to multiply."""
        t, size = self.tiling, math.prod(self.buffer.shape[1:]) * self.buffer.dtype.size
        first = scope.address(self.buffer, 0)[0].at(scope.number(as_index(self.panel) * size), "i8")
        scope.code.clear(first, scope.number(size))
        origin = scope.firsts[self.origin]
        left = t.column.extent % t.width if isinstance(t.column.extent, int) else scope.number(t.column.extent) - origin
        with scope.loops(t.steps) as inner:
            inner.vectors(t.column, t.width, lambda body: body.store(self.store), origin, left)

    def _transposed(self, scope: Scope) -> None:
        """For a factor that lies along the steps: loads squares of it, and turns them in registers."""
        code, t = scope.code, self.tiling
        lanes, last, origin = t.lanes, t.steps[-1], scope.firsts[self.origin]
        with scope.loops(t.steps[:-1]) as outer:
            length = outer.number(last.extent)
            squared = length - length % lanes
            with code.count(0, t.width, lanes) as across, code.count(0, squared, lanes) as step:
                columns = [outer.inside(t.column, origin + across + k) for k in range(lanes)]
                square = [column.inside(last, step, lanes).wide(t.right) for column in columns]
                for k, turned in enumerate(code.transpose(square)):
                    inner = outer.inside(last, step + k).inside(t.column, origin + across, lanes)
                    inner.values[t.right] = turned
                    inner.store(self.store)
            if squared != last.extent:
                with code.count(squared, length) as step:
                    outer.inside(last, step).inside(t.column, origin, t.width).store(self.store)
