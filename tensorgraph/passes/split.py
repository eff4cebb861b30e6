"""Splits a long reduction in two: partial results over fixed chunks, and then their total.

The chunks give threads something to share and keep a sum accurate. They depend on shapes alone, so the
result has the same bits on any number of threads.
"""

from tensorgraph.graph.dtypes import DType, float32, float64
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Shape
from tensorgraph.loops.expr import Expr, as_index, new_var, substitution, vars_of
from tensorgraph.loops.nest import extents, likely, regrouped, runs_along_rows

ROW_CHUNK, COLUMN_CHUNK, PRODUCT_CHUNK = 8192, 128, 1024  # Elements that go into one partial result.
SUM_CHUNK = 512  # Of a huge sum along a row. Each lane adds so few terms in turn that it is as accurate as NumPy's.
FEW = 64  # With fewer results than this, threads cannot share them out well.
PARTIALS = 2**21  # The most partial results that a product may need.


def split_reduction(array: Array) -> Array:
    """The same array, by way of a buffer of partial results if that is worth it."""
    variables, index = scalar.loop_vars("i", array.shape)
    whole = array[index]
    reduction = whole.args[0] if whole.op == "cast" else whole
    if reduction.op != "reduce" or not (chunk := _chunk(reduction, variables)):
        return array
    op, steps, *factors = reduction.args
    if any(map(vars_of, extents(steps))):
        return array
    (lead, *others), merge = regrouped(steps, factors)
    factors = list(map(merge, factors))
    step = max(1, chunk // max(1, likely(extents(others))))
    if isinstance(lead.extent, int):
        step = next((size for size in range(step, step // 2, -1) if lead.extent % size == 0), step)
    count = (lead.extent + step - 1) // step
    if count == 1:
        return array

    def partial(position: Shape) -> Expr:
        start = position[0] * step
        place = dict(zip(variables, [i for i, n in zip(position[1:], array.shape) if n != 1]))
        size = scalar.extreme("min", step, lead.extent - start)
        inside = [] if size == 1 else [new_var("chunk", size)]
        change = substitution(place | {lead: start + sum(map(as_index, inside))})
        return scalar.reduction(op, (*inside, *others), *map(change, factors))

    partials = Array(reduction.dtype, (count, *array.shape), partial).stored()
    widens = chunk == SUM_CHUNK and len(factors) == 1 and partials.dtype is float32  # They are few, so it costs little.
    terms = _rounded(partials, float64) if widens else partials
    total = Array(terms.dtype, array.shape, lambda i: scalar.reduce(op, [count], lambda k: terms[(*k, *i)]))
    if isinstance(count, int) and not widens:
        total = split_reduction(total)
    return _rounded(total, array.dtype)


def _rounded(total: Array, dtype: DType) -> Array:
    return Array(dtype, total.shape, lambda index: scalar.cast(total[index], dtype))


def _chunk(reduction: Expr, variables: tuple[Expr, ...]) -> int | None:
    sizes, results = extents(reduction.args[1]), likely(extents(variables))
    known = all(isinstance(size, int) for size in sizes)
    length = likely(sizes)
    if len(reduction.args) == 4:
        if results <= 2**16 and 1.5 * PRODUCT_CHUNK <= length < 8 * PRODUCT_CHUNK:
            return PRODUCT_CHUNK // 2  # The partial results are few, and the factors then stay in cache.
        long = length >= 4 * PRODUCT_CHUNK or (not isinstance(sizes[0], int) and len(sizes) > 1)
        return PRODUCT_CHUNK if long and results * length // PRODUCT_CHUNK <= PARTIALS else None
    if runs_along_rows(reduction, variables):
        long = length > (4 if results < FEW else 128) * ROW_CHUNK or (not known and results < FEW)
        huge = reduction.args[0] == "add" and (length > 2**22 or not known)
        return (SUM_CHUNK if huge else ROW_CHUNK) if long else None
    return COLUMN_CHUNK if length > 4 * COLUMN_CHUNK or not known else None
