"""Register-tiled code for a sum of products, cut up as `tiling` says.

Each step of a tile loads one panel's vectors of the right factor, and one scalar of the left for each row. A task
computes the tiles of some rows across a strip. The rest of the stage then runs on those rows, as its epilogue.
"""

from collections.abc import Collection
from typing import Any

from tensorgraph.kernels.cpu import packing
from tensorgraph.kernels.cpu.code import Cell, Reg, vector
from tensorgraph.kernels.cpu.scope import UNROLL, Scope, memory_type
from tensorgraph.kernels.cpu.stages import Tasks, in_pieces, is_slow, positioned, store_all
from tensorgraph.kernels.cpu.tiling import STRIP_BYTES, Tiling
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, as_index, new_var, stride, substitution, vars_of, walk
from tensorgraph.loops.nest import Stage, extents, flat, likely

CACHED_ELEMENTS = 2**16  # A larger result is not in the nearest caches, so the epilogue's memory is prefetched.
LARGEST_KEPT = 2**24  # Bytes of a factor that a loop may keep a packed copy of.


class Product:
    """`invariant` are the buffers that are the same in every iteration of the loop around the kernel."""

    def __init__(self, stage: Stage, unstored: set[Buffer], tiling: Tiling, invariant: Collection[Buffer]) -> None:
        self.tiling, self.unstored = (t := tiling), unstored
        self.tile, self.row = new_var("tile", t.tiles), new_var("row", t.tile_rows)
        self.panel, self.lane = new_var("whole panel", t.panels), new_var("lane", t.width)
        self.epilogue = stage.changed((), lambda part: t.at_row(flat([self.tile, self.row]), part))
        self.packs_all: list[Stage] = []
        self.packs_once: list[Stage] = []
        self.left, self.right, self.strip = t.left, t.right, None
        if t.packs_left():
            stage, self.left = packing.all_left(t, self.tile, self.row)
            self.packs_all.append(stage)
        same = invariant and all(expr.args[0] in invariant for expr in walk([t.right]) if expr.op == "load")
        whole = t.right_bytes() <= (LARGEST_KEPT if same else STRIP_BYTES if t.is_interleaved else 0)
        self.across = t.strip_panels(t.packs_right() and not whole)
        if t.packs_right() and whole:
            stage, self.right = packing.all_right(t, self.panel, self.lane)
            (self.packs_once if same else self.packs_all).append(stage)
        elif t.packs_right():
            self.strip = packing.Strip(t, self.across)

    def tasks(self) -> Tasks:
        t = self.tiling
        strips = new_var("strip", (t.panels + self.across - 1) // self.across)
        few = t.is_interleaved and not self.strip and (t.depthwise or t.right_bytes() <= STRIP_BYTES)
        order = [self.tile, *t.batch, strips] if few else [*t.batch, strips, self.tile]

        def emit(scope: Scope, begin: Any, end: Any) -> None:
            code = scope.code
            packed = Cell(code.integer(-1))  # Which strip of which batch is in the scratch memory.
            # One panel more in front, since the last panel may overlap the one before.
            memory = code.allocate(f"[{t.tile_rows * self.pitch} x {memory_type(t.dtype)}]", 64)
            memory = memory.at(t.width, memory_type(t.dtype))
            with code.count(begin, end) as task:
                here = positioned(scope, order, task)
                first = here.firsts[strips] * self.across
                even = t.panels == strips.extent * self.across
                count = self.across if even else code.minimum(scope.number(t.panels) - first, self.across)
                if self.strip:
                    with code.when(packed.get().differs(which := task // scope.number(t.tiles))):
                        self.strip.pack(here.inside(), first * t.width, count)
                        packed.set(which)
                self.prefetch_left(here.inside(self.tile, here.firsts[self.tile] + 1))
                with code.count(0, count) as k:
                    self.multiply(here.inside(), first, k, memory)
                self.finish(here, first * t.width, memory)

        return Tasks(extents(order), emit, [self.strip.buffer] if self.strip else [], self.packs_all, self.packs_once)

    @property
    def pitch(self) -> int:
        return (self.across + 1) * self.tiling.width

    def prefetch(self, scope: Scope, start: Reg) -> None:
        """Asks for what the epilogue will touch, so that it arrives during the arithmetic."""
        t = self.tiling
        if t.panels == 1 or likely([*extents(t.batch), t.height, t.column.extent]) <= CACHED_ELEMENTS:
            return
        accesses = dict.fromkeys([*self.epilogue.loads(), *(store.target for store in self.epilogue.stores)])
        with scope.loops([self.row]) as inner:
            for access in accesses:
                buffer, offset = access.args
                moves = vars_of(offset)
                if buffer not in self.unstored and {self.row, t.column} <= moves and moves.isdisjoint(t.steps):
                    inner.inside(t.column, start, t.width).prefetch(access)

    def prefetch_left(self, scope: Scope) -> None:
        """Short rows end before the processor has seen where they are going."""
        t, last = self.tiling, self.tiling.steps[-1]
        short = t.steps == [last] and isinstance(last.extent, int) and 1 < last.extent <= 256
        along = t.left.op == "load" and stride(t.left.args[1], last) == 1 and not t.depthwise
        if short and along and likely([t.height, last.extent]) > 16 * CACHED_ELEMENTS:
            with scope.loops([self.row]) as inner:
                inner.inside(last, 0, last.extent).prefetch(t.at_row(flat([self.tile, self.row]), t.left))

    def lefts(self) -> list[Expr]:
        """The left factor of each row of a tile. Rows past the end repeat the last one."""
        t = self.tiling
        if self.left is not t.left:
            return [substitution({self.row: k})(self.left) for k in range(t.tile_rows)]
        rows = [as_index(self.tile) * t.tile_rows + k for k in range(t.tile_rows)]
        return [t.at_row(scalar.extreme("min", row, t.height - 1), t.left) for row in rows]

    def multiply(self, scope: Scope, first: Reg, k: Reg, memory: Reg) -> None:
        """Computes the tile at panel `k` of the strip that starts at panel `first`."""
        code, t, element = scope.code, self.tiling, memory_type(self.tiling.dtype)
        start = (first + k) * t.width
        self.prefetch(scope, start)
        if self.strip:
            scope, right = scope.inside(self.strip.panel, k), self.strip.at(as_index(self.lane))
        elif self.right is not t.right:
            scope, right = scope.inside(self.panel, first + k), self.right
        else:
            right, start = t.right, code.minimum(start, t.column.extent - t.width)
        lefts = self.lefts()
        places = [(row, lane) for row in range(t.tile_rows) for lane in range(0, t.width, t.lanes)]
        totals = {place: Cell(Reg(code, vector(element, t.lanes), "zeroinitializer")) for place in places}
        with scope.loops(t.steps) as inner:
            in_place = {lane: inner.inside(t.column, start + lane, t.lanes) for lane in range(0, t.width, t.lanes)}
            packed = {lane: inner.inside(self.lane, lane, t.lanes) for lane in in_place}
            for (row, lane), total in totals.items():
                columns = (in_place if right is t.right else packed)[lane].wide(right)
                factor = (in_place[lane] if t.depthwise else packed[0]).wide(lefts[row])
                total.set(scope.operate("fma", t.dtype, factor, columns, total.get()))
        corner = memory.at(start - first * t.width, element)
        for (row, lane), total in totals.items():
            corner.at(row * self.pitch + lane, element).store(total.get(), t.dtype.size)

    def finish(self, scope: Scope, start: Reg, memory: Reg) -> None:
        t, element, [product] = self.tiling, memory_type(self.tiling.dtype), self.epilogue.reductions()
        left_over = t.height - as_index(self.tile) * t.tile_rows
        with scope.code.count(0, scope.number(scalar.extreme("min", t.tile_rows, left_over))) as row:

            def body(inner: Scope) -> None:
                address = memory.at(row * self.pitch + (inner.firsts[t.column] - start), element)
                inner.values[product] = address.load(vector(element, inner.lanes), t.dtype.size)
                store_all(inner, self.epilogue, self.unstored)

            piece = self.across * t.width
            vectors = UNROLL if is_slow(self.epilogue) else 2
            in_pieces(scope.inside(self.row, row), t.column, start, piece, vectors * t.lanes, body)
