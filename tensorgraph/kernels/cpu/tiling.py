"""Chooses how a sum of products is cut up: matmul, convolution and their gradients alike.

The stage's last variable runs along the columns. The rows are all the variables that only the left factor depends
on, and the others are the batch. A tile is a few rows by one panel of columns, and stays in registers for the whole
sum. A strip is as many panels as stay in cache while the rows go by.

No choice here changes the order of a sum, so none changes a result.
"""

import math

from tensorgraph.kernels.cpu.target import Target
from tensorgraph.loops.arrays import unravel
from tensorgraph.loops.expr import Expr, Idx, stride, substitution, vars_of
from tensorgraph.loops.nest import Stage, at_most, extents, likely, regrouped

STRIP_BYTES = 200_000  # Under half of a second-level cache.
STRIP_COLUMNS = 512
FEW_ROWS = 12  # Up to here a strip is used too little to be worth packing.
AMORTISING_ROWS = 1024  # So many, over all strips, leave each thread's share enough to pay for its packing.


class Tiling:
    def __init__(self, stage: Stage, left: Expr, right: Expr, rows: list[Expr], target: Target) -> None:
        [product] = stage.reductions()
        self.steps, change = regrouped(product.args[1], [left, right])
        self.left, self.right, self.dtype = change(left), change(right), left.dtype
        self.rows, self.column = rows, stage.vars[-1]
        self.batch = [var for var in stage.vars[:-1] if var not in rows]
        self.height: Idx = math.prod(extents(rows))
        self.lanes = target.vector_bytes // self.dtype.size
        self.depthwise = self.column in left.vars  # Then the left factor is read in whole vectors too.
        self.is_ragged = any(map(vars_of, extents(self.steps)))  # The length of the sum depends on the batch.
        self.is_interleaved = stage.vars[-2] in self.batch  # As groups of channels are, which share cache lines.
        shapes = [
            (count, vectors * self.lanes)
            for vectors in range(1, 5)
            for count in range(1, min(12, (target.registers - 1) // vectors - 1) + 1)
        ]
        self.tile_rows, self.width = max(shapes, key=lambda shape: self._speed(*shape))
        self.tiles = (self.height + self.tile_rows - 1) // self.tile_rows
        self.panels = (self.column.extent + self.width - 1) // self.width

    @classmethod
    def of(cls, stage: Stage, target: Target) -> "Tiling | None":
        """None if the stage is not a product of floats that has both rows and columns."""
        match stage.reductions(), stage.vars:
            case [Expr(args=(_, steps, a, b), dtype=dtype)], [*outer, column] if dtype.is_floating:
                bounding = frozenset().union(*map(vars_of, extents(steps)))
                for left, right in [(a, b), (b, a)]:
                    rows = [var for var in outer if var not in right.vars | bounding]
                    if rows and column in right.vars - bounding:
                        tiling = cls(stage, left, right, rows, target)
                        if not tiling.depthwise or all(map(tiling.is_in_panels, (left, right))):
                            return tiling
        return None

    def _speed(self, rows: int, width: int) -> float:
        """A large tile loads least, but what lies past the end is wasted, and rows that wrap around need divisions."""
        height, columns, vectors = likely([self.height]), likely([self.column.extent]), width // self.lanes
        used = height / (-(-height // rows) * rows) * columns / (-(-columns // width) * width)
        busy = min(1, rows * vectors / 8.1)  # Enough independent sums to keep two FMA units fed.
        loads = 1 / rows + (0.5 if self.depthwise else 1 / vectors)
        innermost = self.rows[-1].extent
        wraps = len(self.rows) > 1 and isinstance(innermost, int) and innermost % rows != 0
        short = likely(at_most(self.steps)) < 100
        return used * busy * (1 - 0.15 * loads) * (1 if not wraps else 0.8 if short else 0.95)

    def is_in_panels(self, factor: Expr) -> bool:
        """Whether whole panels can be read where they are. The last may overlap the one before."""
        size = self.column.extent
        adjacent = factor.op == "load" and stride(factor.args[1], self.column) == 1
        return adjacent and isinstance(size, int) and size >= self.width

    def packs_right(self) -> bool:
        if not self.is_in_panels(self.right):
            return True
        small = likely([*at_most(self.steps), self.column.extent]) * self.dtype.size <= 2**15
        return not (self.depthwise or self.panels == 1 or small or likely([self.height]) <= FEW_ROWS or self.is_ragged)

    def right_bytes(self) -> float:
        """Of the whole right factor, or infinity if that is not fixed."""
        sizes = extents([*(var for var in self.batch if var in self.right.vars), *self.steps, self.column])
        return math.prod(sizes) * self.dtype.size if all(isinstance(size, int) for size in sizes) else math.inf

    def packs_left(self) -> bool:
        """A transposed left factor would meet a new cache line at each step, so it is first copied tile by tile."""
        step = stride(self.left.args[1], self.steps[-1]) if self.left.op == "load" else None
        far = step is None or abs(likely([step])) >= 128
        reused = likely([self.panels]) >= 4 and not self.depthwise
        return far and reused and not self.is_ragged and likely(extents(self.steps)) > 128

    def strip_panels(self, packed: bool) -> int:
        panels = likely([self.panels])
        most = min(STRIP_BYTES // max(1, likely(at_most(self.steps)) * self.dtype.size), STRIP_COLUMNS) // self.width
        if packed:
            most = min(most, likely([*extents(self.batch), self.height, self.panels]) // AMORTISING_ROWS)
        return -(-panels // -(-panels // max(1, most)))

    def at_row(self, row: Idx, part: Expr) -> Expr:
        return substitution(dict(zip(self.rows, unravel(row, extents(self.rows)))))(part)
