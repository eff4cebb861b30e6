"""Register-tiled code for any sum of products: matmul, convolution and their gradients alike.

The stage's last variable runs along the columns, and only the right factor depends on it. The rows are all the
variables that only the left factor depends on. A tile of a few rows by a few vectors of columns stays in
registers for the whole sum. Each step loads those vectors of the right factor, from a packed panel, and one
scalar of the left for each row. The rest of the stage then runs on the tile, as its epilogue.
"""

import math
from typing import Any

from tensorgraph.kernels.cpu.code import Cell, Reg, vector
from tensorgraph.kernels.cpu.scope import Scope, memory_type
from tensorgraph.kernels.cpu.stages import Tasks, in_pieces, positioned, store_all
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer, unravel
from tensorgraph.loops.expr import Expr, Idx, as_index, new_var, stride, substitution, vars_of, walk
from tensorgraph.loops.nest import Stage, Store, at_most, extents, flat, likely, regrouped

BLOCK_ROWS = 512  # That share one packing of a panel, and should stay in cache from one panel to the next.
FEW_ROWS = 12  # Up to here a panel is used too little to be worth packing.
ENOUGH_TASKS = 16
CACHED_ELEMENTS = 2**15  # A larger result is not in the nearest caches, so the epilogue's memory is prefetched.


def product_tasks(stage: Stage, unstored: set[Buffer], target: Target) -> Tasks | None:
    """None if the stage is not a product of floats that has both rows and columns."""
    match stage.reductions(), stage.vars:
        case [Expr(args=(_, steps, a, b), dtype=dtype)], [*outer, column] if dtype.is_floating:
            left, right = (b, a) if column in a.vars else (a, b)
            bounding = frozenset().union(*map(vars_of, extents(steps)))
            rows = [var for var in outer if var not in right.vars | bounding]
            if rows and column in right.vars - left.vars - bounding:
                steps, change = regrouped(steps, [left, right])
                return Product(stage, unstored, steps, change(left), change(right), rows, target).tasks()
    return None


class Product:
    def __init__(
        self, stage: Stage, unstored: set[Buffer], steps: Any, left: Expr, right: Expr, rows: Any, target: Target
    ) -> None:
        self.stage, self.unstored, self.dtype = stage, unstored, left.dtype
        self.steps, self.left, self.right = steps, left, right
        self.rows, self.column = rows, stage.vars[-1]
        self.batch = [var for var in stage.vars[:-1] if var not in rows]
        self.height: Idx = math.prod(extents(rows))
        self.lanes = target.vector_bytes // self.dtype.size
        self.vectors = min(-(-likely([self.column.extent]) // self.lanes), target.registers // 8)
        self.width = self.vectors * self.lanes
        most = min(12, (target.registers - 2 - self.vectors) // self.vectors)
        self.tile_rows = max(range(1, most + 1), key=self.speed)
        self.tile = new_var("tile", (self.height + self.tile_rows - 1) // self.tile_rows)
        self.row = new_var("row", self.tile_rows)
        self.panels = (self.column.extent + self.width - 1) // self.width
        self.panel = Buffer(self.dtype, (*at_most(steps), self.width)) if self.packs_right() else None
        self.epilogue = stage.changed((), self.at_row(flat([self.tile, self.row])))
        self.packing = self.left_packing()

    def speed(self, count: int) -> float:
        """A tall tile loads least, but rows past the end are wasted, and rows that wrap around need divisions."""
        innermost, height = self.rows[-1].extent, likely([self.height])
        wraps = len(self.rows) > 1 and isinstance(innermost, int) and innermost % count != 0
        busy = min(1, count * self.vectors / 9)  # Enough independent sums to keep two FMA units fed.
        return height / (-(-height // count) * count) * busy * (1 - 0.3 / count) * (0.85 if wraps else 1)

    def packs_right(self) -> bool:
        size, right = self.column.extent, self.right
        whole = isinstance(size, int) and size % self.width == 0
        adjacent = right.op == "load" and stride(right.args[1], self.column) == 1
        return not (whole and adjacent and (size == self.width or likely([self.height]) <= FEW_ROWS))

    def left_packing(self) -> Stage | None:
        """A transposed left factor would meet a new cache line at each step, so it is first copied tile by tile."""
        step = stride(self.left.args[1], self.steps[-1]) if self.left.op == "load" else None
        if step is not None and abs(likely([step])) < 32:
            return None
        if likely([self.panels]) < 4 or any(map(vars_of, extents(self.steps))):
            return None
        variables = (*(var for var in self.batch if var in self.left.vars), self.tile, *self.steps, self.row)
        position = flat([self.tile, self.row])
        value = scalar.when(scalar.inside(position, self.height), self.at_row(position)(self.left), 0)
        target = Buffer(self.dtype, extents(variables))[list(map(as_index, variables))]
        return Stage(variables, [Store(target, value)])

    def at_row(self, row: Idx) -> Any:
        return substitution(dict(zip(self.rows, unravel(row, extents(self.rows)))))

    def tasks(self) -> Tasks:
        """A task is one panel by one block of tiles."""
        tiles = self.tile.extent
        if isinstance(tiles, int):
            others = likely([*extents(self.batch), self.panels])
            per_block = -(-tiles // max(-(-self.height // BLOCK_ROWS), ENOUGH_TASKS // others))
        else:
            per_block = BLOCK_ROWS // self.tile_rows if likely([self.panels]) >= 8 else 4
        blocks = (tiles + per_block - 1) // per_block

        def emit(scope: Scope, begin: Any, end: Any) -> None:
            code = scope.code
            packed = Cell(code.integer(-1))  # Which panel of which batch is in the scratch memory.
            with code.count(begin, end) as task:
                across, down = scope.number(self.panels), scope.number(blocks)
                panel, first, batch = task % across, task // across % down * per_block, task // across // down
                here, start = positioned(scope, self.batch, batch), panel * self.width
                if self.panel is not None:
                    with code.when(packed.get().differs(key := batch * across + panel)):
                        self.pack(here.inside(), self.panel, start)
                        packed.set(key)
                with code.count(first, code.minimum(first + per_block, here.number(tiles))) as number:
                    tile = here.inside(self.tile, number)
                    self.prefetch(tile, start)
                    self.finish(tile, start, self.multiply(tile, start))

        shape = (*extents(self.batch), blocks, self.panels)
        return Tasks(shape, emit, [self.panel] if self.panel else [], self.packing)

    def in_panel(self, panel: Buffer, column: Idx) -> Expr:
        return panel[(*map(as_index, self.steps), column)]

    def pack(self, scope: Scope, panel: Buffer, start: Reg) -> None:
        origin = new_var("origin", self.column.extent)
        store = Store(self.in_panel(panel, as_index(self.column) - as_index(origin)), self.right)
        if self.column.extent != self.panels * self.width:
            # Whatever lies past the last column could be subnormal, and so slow to multiply.
            with scope.code.when(start + self.width > scope.number(self.column.extent)):
                size = scope.inside().number(math.prod(panel.shape) * self.dtype.size)
                scope.code.clear(scope.address(panel, 0)[0], size)
        scope = scope.inside(origin, start)

        def plainly() -> None:
            with scope.loops(self.steps) as inner:
                in_pieces(inner, self.column, start, self.width, self.width, lambda body: body.store(store))

        last = self.steps[-1]
        along = self.right.op == "load" and stride(self.right.args[1], last) == 1
        if along and isinstance(last.extent, int) and last.extent % self.lanes == 0:
            whole = self.column.extent == self.panels * self.width
            fits = whole or start + self.width <= scope.number(self.column.extent)
            scope.code.either(fits, lambda: self.pack_transposed(scope, store, start), plainly)
        else:
            plainly()

    def pack_transposed(self, scope: Scope, store: Store, start: Reg) -> None:
        """For a factor that lies along the steps: loads squares of it, and turns them in registers."""
        code, lanes, last = scope.code, self.lanes, self.steps[-1]
        with (
            scope.loops(self.steps[:-1]) as outer,
            code.count(0, self.width, lanes) as across,
            code.count(0, last.extent, lanes) as step,
        ):
            columns = [outer.inside(self.column, start + across + k) for k in range(lanes)]
            square = [column.inside(last, step, lanes).wide(self.right) for column in columns]
            for k, turned in enumerate(code.transpose(square)):
                inner = outer.inside(last, step + k).inside(self.column, start + across, lanes)
                inner.values[self.right] = turned
                inner.store(store)

    def prefetch(self, scope: Scope, start: Reg) -> None:
        """The tiles of a panel go down through memory, which the processor does not foresee."""
        if self.panels == 1 or likely([self.height, self.column.extent]) <= CACHED_ELEMENTS:
            return
        accesses = dict.fromkeys([*self.epilogue.loads(), *(store.target for store in self.epilogue.stores)])
        with scope.loops([self.row]) as inner:
            for buffer, offset in (access.args for access in accesses):
                direct = all(atom.op != "load" for atom in walk([offset]))
                if buffer not in self.unstored and direct and {self.row, self.column} <= vars_of(offset):
                    for column in (start, start + self.width - 1):
                        first = inner.inside(self.column, column).number(offset)
                        scope.code.prefetch(scope.address(buffer, offset)[0].at(first * buffer.dtype.size, "i8"))

    def multiply(self, scope: Scope, start: Reg) -> Reg:
        """Computes a tile, and returns where on the stack it is. Rows past the end repeat the last one."""
        code, element = scope.code, memory_type(self.dtype)
        if self.packing is None:
            rows = [as_index(self.tile) * self.tile_rows + k for k in range(self.tile_rows)]
            lefts = [self.at_row(scalar.extreme("min", row, self.height - 1))(self.left) for row in rows]
        else:
            lefts = [substitution({self.row: k})(self.packing.stores[0].target) for k in range(self.tile_rows)]
        right = self.right if self.panel is None else self.in_panel(self.panel, as_index(self.column))
        totals = [Cell(Reg(code, vector(element, self.width), "zeroinitializer")) for _ in lefts]
        with scope.loops(self.steps) as inner:
            columns = inner.inside(self.column, start if self.panel is None else 0, self.width).wide(right)
            for left, total in zip(lefts, totals):
                factor = code.splat(inner.value(left), self.width)
                total.set(scope.operate("fma", self.dtype, factor, columns, total.get()))
        memory = code.allocate(f"[{self.tile_rows * self.width} x {element}]", 64)
        for k, total in enumerate(totals):
            memory.at(k * self.width, element).store(total.get(), self.dtype.size)
        return memory

    def finish(self, scope: Scope, start: Reg, memory: Reg) -> None:
        element, [product] = memory_type(self.dtype), self.epilogue.reductions()
        left_over = self.height - as_index(self.tile) * self.tile_rows
        with scope.code.count(0, scope.number(scalar.extreme("min", self.tile_rows, left_over))) as row:

            def body(inner: Scope) -> None:
                address = memory.at(row * self.width + (inner.firsts[self.column] - start), element)
                inner.values[product] = address.load(vector(element, inner.lanes), self.dtype.size)
                store_all(inner, self.epilogue, self.unstored)

            lanes = min(self.width, 2 * self.lanes)
            in_pieces(scope.inside(self.row, row), self.column, start, self.width, lanes, body)
