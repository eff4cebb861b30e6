"""Register-tiled code for any sum of products: matmul, convolution and their gradients alike.

The stage's last variable runs along the columns, and only one factor depends on it. The rows are all the
variables that only the other factor depends on. A tile of a few rows by a few vectors of columns stays in
registers for the whole sum. Each step loads those vectors of one factor, from a packed panel, and one scalar of
the other for each row. The rest of the stage then runs on the tile, as its epilogue.
"""

import math
from typing import Any

from tensorgraph.kernels.cpu.code import Cell, Reg, vector
from tensorgraph.kernels.cpu.scope import Scope, memory_type
from tensorgraph.kernels.cpu.stages import Tasks, in_pieces, positioned, store_all
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer, unravel
from tensorgraph.loops.expr import Expr, Idx, as_index, new_var, stride, substitution, upper_bound, vars_of
from tensorgraph.loops.nest import Stage, Store, extents, flat, likely, regrouped

BLOCK_ROWS = 512  # That share one packing of a panel, and should stay in cache from one panel to the next.
FEW_ROWS = 12  # Up to here a panel is used too little to be worth packing.


def product_tasks(stage: Stage, unstored: set[Buffer], target: Target) -> Tasks | None:
    """None if the stage is not a product that has both rows and columns."""
    reductions = stage.reductions()
    if (
        len(reductions) != 1
        or len(reductions[0].args) != 4
        or not reductions[0].dtype.is_floating
        or not stage.vars
    ):
        return None
    [product], column = reductions, stage.vars[-1]
    left, right = sorted(product.args[2:], key=lambda factor: column in factor.vars)
    varying = right.vars.union(*map(vars_of, extents(product.args[1])))
    rows = [var for var in stage.vars if var not in varying]
    if column in left.vars or not rows or any(column in vars_of(size) for size in extents(product.args[1])):
        return None
    return Product(stage, unstored, product, left, right, rows, target).tasks()


class Product:
    def __init__(
        self,
        stage: Stage,
        unstored: set[Buffer],
        product: Expr,
        left: Expr,
        right: Expr,
        rows: list[Expr],
        target: Target,
    ) -> None:
        self.stage, self.unstored, self.dtype, self.rows = stage, unstored, product.dtype, rows
        self.column = stage.vars[-1]
        self.batch = [var for var in stage.vars[:-1] if var not in rows]
        self.steps, change = regrouped(product.args[1], [left, right])
        self.left, self.right = change(left), change(right)
        self.height: Idx = math.prod(extents(rows))
        self.lanes = target.vector_bytes // self.dtype.size
        needed = -(-likely([self.column.extent]) // self.lanes)
        self.vectors = min(needed, 2 if target.registers == 16 else 4)
        self.width = self.vectors * self.lanes
        self.tile_rows = self.best_rows(min(12, (target.registers - 2 - self.vectors) // self.vectors))
        depth = [upper_bound(size) if vars_of(size) else size for size in extents(self.steps)]
        self.panel = None if self.reads_in_place() else Buffer(self.dtype, (*depth, self.width))

    def best_rows(self, most: int) -> int:
        """A tall tile loads least, but rows past the end are wasted, and rows that wrap around need divisions."""
        innermost, height = self.rows[-1].extent, likely([self.height])

        def speed(count: int) -> float:
            wraps = len(self.rows) > 1 and isinstance(innermost, int) and innermost % count != 0
            busy = min(1, count * self.vectors / 9)  # Enough independent sums to keep two FMA units fed.
            return height / (-(-height // count) * count) * busy * (1 - 0.3 / count) * (0.85 if wraps else 1)

        return max(range(1, most + 1), key=speed)

    def reads_in_place(self) -> bool:
        size, right = self.column.extent, self.right
        whole = isinstance(size, int) and size % self.width == 0
        adjacent = right.op == "load" and stride(right.args[1], self.column) == 1
        return whole and adjacent and (size == self.width or likely([self.height]) <= FEW_ROWS)

    def tasks(self) -> Tasks:
        """A task is one panel by one block of tiles."""
        self.tiles = (self.height + self.tile_rows - 1) // self.tile_rows
        self.panels = (self.column.extent + self.width - 1) // self.width
        blocks = max(
            -(-likely([self.height]) // BLOCK_ROWS), 16 // likely([*extents(self.batch), self.panels])
        )
        self.block_tiles = -(-likely([self.tiles]) // blocks) if isinstance(self.tiles, int) else 16
        if not isinstance(self.tiles, int) and likely([self.panels]) >= 8:
            self.block_tiles = BLOCK_ROWS // self.tile_rows
        self.blocks = (self.tiles + self.block_tiles - 1) // max(1, self.block_tiles)
        return Tasks(
            (*extents(self.batch), self.blocks, self.panels), self.emit, [self.panel] if self.panel else []
        )

    def emit(self, scope: Scope, begin: Any, end: Any) -> None:
        code = scope.code
        packed = Cell(code.integer(-1))  # Which panel of which batch is in the scratch memory.
        with code.count(begin, end) as task:
            panels, blocks = scope.number(self.panels), scope.number(self.blocks)
            panel, block, batch = task % panels, task // panels % blocks, task // panels // blocks
            here, start = positioned(scope, self.batch, batch), panel * self.width
            if self.panel is not None:
                with code.when(packed.get().differs(key := batch * panels + panel)):
                    self.pack(here.inside(), self.panel, start)
                    packed.set(key)
            first, tile = block * self.block_tiles, new_var("tile", self.tiles)
            with code.count(first, code.minimum(first + self.block_tiles, here.number(self.tiles))) as number:
                inner = here.inside(tile, number)
                self.finish(inner, tile, start, self.multiply(inner, tile, start))

    def in_panel(self, panel: Buffer, column: Idx) -> Expr:
        return panel[(*map(as_index, self.steps), column)]

    def pack(self, scope: Scope, panel: Buffer, start: Reg) -> None:
        origin = new_var("origin", self.column.extent)
        store = Store(self.in_panel(panel, as_index(self.column) - as_index(origin)), self.right)
        if (
            self.column.extent != self.panels * self.width
        ):  # Whatever lies past the end must not be slow to multiply.
            with scope.code.when(start + self.width > scope.number(self.column.extent)):
                size = scope.inside().number(math.prod(panel.shape) * self.dtype.size)
                scope.code.clear(scope.address(panel, 0)[0], size)
        with scope.inside(origin, start).loops(self.steps) as inner:
            in_pieces(inner, self.column, start, self.width, self.lanes, lambda body: body.store(store))

    def at_row(self, row: Idx) -> Any:
        return substitution(dict(zip(self.rows, unravel(row, extents(self.rows)))))

    def multiply(self, scope: Scope, tile: Expr, start: Reg) -> Reg:
        """Computes a tile, and returns where on the stack it is. Rows past the end repeat the last one."""
        code, element = scope.code, memory_type(self.dtype)
        rows = [as_index(tile) * self.tile_rows + k for k in range(self.tile_rows)]
        lefts = [self.at_row(scalar.extreme("min", row, self.height - 1))(self.left) for row in rows]
        right = self.right if self.panel is None else self.in_panel(self.panel, as_index(self.column))
        totals = [Cell(Reg(code, vector(element, self.width), "zeroinitializer")) for _ in rows]
        with scope.loops(self.steps) as inner:
            columns = inner.inside(self.column, start if self.panel is None else 0, self.width).wide(right)
            for left, total in zip(lefts, totals):
                total.set(
                    scope.operate(
                        "fma", self.dtype, code.splat(inner.value(left), self.width), columns, total.get()
                    )
                )
        memory = code.allocate(f"[{self.tile_rows * self.width} x {element}]", 64)
        for k, total in enumerate(totals):
            memory.at(k * self.width, element).store(total.get(), self.dtype.size)
        return memory

    def finish(self, scope: Scope, tile: Expr, start: Reg, memory: Reg) -> None:
        code, element, row = scope.code, memory_type(self.dtype), new_var("row", self.tile_rows)
        stage = self.stage.changed((), self.at_row(flat([tile, row])))
        count = scope.number(
            scalar.extreme("min", self.tile_rows, self.height - as_index(tile) * self.tile_rows)
        )
        with code.count(0, count) as number:

            def body(inner: Scope) -> None:
                address = memory.at(number * self.width + (inner.firsts[self.column] - start), element)
                inner.values[stage.reductions()[0]] = address.load(
                    vector(element, inner.lanes), self.dtype.size
                )
                store_all(inner, stage, self.unstored)

            in_pieces(
                scope.inside(row, number),
                self.column,
                start,
                self.width,
                min(self.width, 2 * self.lanes),
                body,
            )
