"""Rearranging matrices: transposes, bands and diagonals."""

import math
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import larger, positions, require_sizes, smaller
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.factorizations import offsets
from tensorgraph.primitives.indexing import Gather
from tensorgraph.primitives.reductions import reduce


def as_matrices(value: Any) -> Tensor:
    x = convert(value)
    require(rank(x) >= 2, "Expected matrices, but got shape {}.", x.dims)
    return x


@deferrable
def matrix_transpose(a: Any, name: str | None = None, conjugate: bool = False) -> Tensor:
    """Swaps the last two axes."""
    swapped = views.move_axis(as_matrices(a), -1, -2)
    return ew.conjugate(swapped) if conjugate else swapped


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transpose."""
    return matrix_transpose(matrix, conjugate=True)


@deferrable
def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zeroes all but some diagonals below and above the main one. A negative number keeps them all."""
    x = as_matrices(input)
    lower, upper = (ew.cast(convert(count), int32) for count in (num_lower, num_upper))
    k = offsets(*dims(x)[-2:])
    return ew.where(((lower < 0) | (-k <= lower)) & ((upper < 0) | (k <= upper)), x, ew.coerce(0, x.dtype))


class Band:
    """The diagonals `k` of a matrix, packed as rows from the highest down. One alone has no axis of rows."""

    def __init__(self, k: Any, align: str) -> None:
        k = static(k)
        ends = k if isinstance(k, list) else [k]
        self.low, self.high = int(ends[0]), int(ends[-1])
        require(self.low <= self.high, "k must be a number or a rising pair, not {}.", k)
        self.sides = align.split("_")
        known = len(self.sides) == 2 and {"LEFT", "RIGHT"}.issuperset(self.sides)
        require(known, "align must be LEFT or RIGHT for each side, as in RIGHT_LEFT, not {}.", align)
        self.count = self.high - self.low + 1
        self.rows = [self.count] * (self.count > 1)

    def length(self, rows: Any, columns: Any) -> Any:
        """That of the longest diagonal."""
        return smaller(rows + min(self.high, 0), columns - max(self.low, 0))

    def indent(self, k: Tensor, rows: Any, columns: Any) -> Any:
        """How much padding there is in front of each of these diagonals."""
        if self.count == 1:
            return 0
        spare = self.length(rows, columns) - smaller(rows + smaller(k, 0), columns - larger(k, 0))
        above, below = (spare if side == "RIGHT" else 0 * spare for side in self.sides)
        return ew.where(k >= 0, above, below)

    def unpack(self, packed: Tensor, batch: Any, rows: Any, columns: Any, elsewhere: Tensor) -> Tensor:
        length = self.length(rows, columns)
        wanted = (*batch, *self.rows, length)
        require_sizes(dims(packed), wanted, "These diagonals need shape {}, but got shape {}.", wanted, dims(packed))
        i, j = positions(rows, 0, 2), positions(columns)
        position = (self.high - (j - i)) * length + smaller(i, j) + self.indent(j - i, rows, columns)
        flat = views.reshape(packed, [*batch, self.count * length])
        return _pick(flat, position, (j - i >= self.low) & (j - i <= self.high), elsewhere)


def _pick(flat: Tensor, position: Tensor, valid: Tensor, elsewhere: Tensor) -> Tensor:
    return ew.where(valid, Gather(rank(flat) - 1)(flat, ew.where(valid, position, 0)), elsewhere)


@deferrable
def diag(
    diagonal: Any,
    name: str | None = None,
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices that have these diagonals. `k` is how far above the main one they lie, or a range of that."""
    x, band, rows, columns = convert(diagonal), Band(k, align), static(num_rows), static(num_cols)
    require(rank(x) > len(band.rows), "A tensor of shape {} does not hold the diagonals {}.", x.dims, k)
    least_rows, least_columns = dims(x)[-1] - min(band.high, 0), dims(x)[-1] + max(band.low, 0)
    if rows == columns == -1:
        rows = columns = larger(least_rows, least_columns)
    else:
        rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    return band.unpack(x, dims(x)[: -1 - len(band.rows)], rows, columns, ew.coerce(padding_value, x.dtype))


@deferrable
def set_diag(input: Any, diagonal: Any, name: str | None = None, k: Any = 0, align: str = "RIGHT_LEFT") -> Tensor:
    """The matrices with the diagonals `k` replaced."""
    x, diagonal = convert_alike(input, diagonal)
    *batch, rows, columns = dims(as_matrices(x))
    return Band(k, align).unpack(diagonal, batch, rows, columns, x)


@deferrable
def diag_part(
    input: Any, name: str | None = None, k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """The diagonal `k` of each matrix, or a range of them."""
    x, band = as_matrices(input), Band(k, align)
    *batch, rows, columns = dims(x)
    flat, length = views.reshape(x, [*batch, rows * columns]), band.length(rows, columns)
    if band.count == 1:
        start = max(band.low, 0) + max(-band.low, 0) * columns
        return slicing.slice_axis(flat, len(batch), start, length, columns + 1)
    which = band.high - positions(band.count, 0, 2)
    along = positions(length) - band.indent(which, rows, columns)
    i, j = along - smaller(which, 0), along + larger(which, 0)
    return _pick(flat, i * columns + j, (along >= 0) & (i < rows) & (j < columns), ew.coerce(padding_value, x.dtype))


@deferrable
def tensor_diag(diagonal: Any, name: str | None = None) -> Tensor:
    """A tensor of twice the rank, which has diagonal[i, ...] at [i, ..., i, ...] and is zero elsewhere."""
    x = convert(diagonal)
    return views.reshape(diag(views.reshape(x, [math.prod(dims(x))])), dims(x) * 2)


@deferrable
def tensor_diag_part(input: Any, name: str | None = None) -> Tensor:
    """The inverse of tensor_diag."""
    x = convert(input)
    first, second = dims(x)[: rank(x) // 2], dims(x)[rank(x) // 2 :]
    require_sizes(first, second, "The two halves of shape {} must be equal.", dims(x))
    return views.reshape(diag_part(views.reshape(x, [math.prod(first)] * 2)), first)


@deferrable
def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of each matrix's main diagonal."""
    diagonal = diag_part(x)
    return reduce("add", diagonal, [rank(diagonal) - 1])


@deferrable
def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    """The cross product of the 3-vectors in the last axis."""
    a, b = convert_alike(a, b)
    for x in (a, b):
        require(rank(x) > 0 and dims(x)[-1] == 3, "cross needs vectors of length 3, but got shape {}.", dims(x))
    u, v = ([slicing.slice_axis(x, rank(x) - 1, k, 1) for k in range(3)] for x in (a, b))
    parts = [u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)]
    return slicing.Concat(rank(parts[0]) - 1)(*parts)
