"""Lowers matmul and convolution to routines, with their operands in the layouts that cuBLAS and cuDNN take."""

import math
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.dtypes import DType, float64
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Routine, Shape, offset
from tensorgraph.loops.expr import Expr, Idx, never_negative, stride, substitution, terms_of
from tensorgraph.primitives.convolution import Conv, ConvFilterGrad, ConvInputGrad
from tensorgraph.primitives.matmul import MatMul


def matmul(primitive: MatMul, shape: Shape, a: Array, b: Array) -> Array:
    """The numbers are m, n, k and the batch, and then for each operand those that `_as_matrices` gives."""
    left, right = _matrices(a, shape[:-2], primitive.transpose_a), _matrices(b, shape[:-2], primitive.transpose_b)
    sizes = [*shape[-2:], a.shape[-2 if primitive.transpose_a else -1], math.prod(shape[:-2])]
    return Buffer(a.dtype, shape, Routine("gemm", [left[0], right[0]], [*sizes, *left[1:], *right[1:]]))


def _matrices(x: Array, batch: Shape, transposed: bool) -> tuple[Any, ...]:
    shape = (*batch, *x.shape[-2:])
    whole = Array(x.dtype, shape, lambda index: x.broadcast(index, shape))
    buffer, start, by_columns, *strides = _as_matrices(whole) or (
        whole.stored(),
        0,
        0,
        shape[-1],
        math.prod(shape[-2:]),
    )
    return buffer, start, by_columns ^ transposed, *strides


def _as_matrices(x: Array) -> tuple[Any, ...] | None:
    """If a view can be read where it is: its buffer, its start, whether it is column-major, and two strides."""
    variables, index = scalar.loop_vars("i", x.shape)
    if (element := x[index]).op != "load":
        return None
    buffer, at = element.args
    steps = dict(zip([i for i in index if i != 0], [stride(at, var) or 0 for var in variables]))
    start, batch = substitution(dict.fromkeys(variables, 0))(at), offset(index[:-2], x.shape[:-2])
    between = next((steps[i] for i in index[-3::-1] if i != 0), 0)
    for by_columns in (0, 1):
        slow, fast, length = index[by_columns - 2], index[-1 - by_columns], x.shape[-1 - by_columns]
        leading = steps.get(slow, length)
        fits = at == start + batch * between + slow * leading + fast and never_negative(leading - length)
        if fits and never_negative(between) and all(map(_is_of_sizes, [start, leading, between])):
            return buffer, start, by_columns, leading, between
    return None


def _is_of_sizes(index: Idx) -> bool:
    """Anything else may be data, which the host would have to wait for."""
    return all(atom.op == "size" for atoms in terms_of(index) for atom in atoms)


def _permuted(x: Array, order: Sequence[int]) -> Array:
    back = [order.index(axis) for axis in range(len(order))]
    return Array(x.dtype, [x.shape[axis] for axis in order], lambda index: x[[index[axis] for axis in back]])


def _shifted(x: Array, space: Shape, amounts: Sequence[Idx]) -> Array:
    """An image moved along the axes of space, with zeros where there is nothing."""

    def at(index: Shape) -> Expr:
        position = [i - amount for i, amount in zip(index[1:], amounts)]
        inside = [condition for i, size in zip(position, x.shape[1:]) for condition in scalar.inside(i, size)]
        return scalar.when(inside, x[(index[0], *position, index[-1])], 0)

    return Array(x.dtype, (x.shape[0], *space, x.shape[-1]), at)


def channels_last(dtype: DType, rank: int) -> bool:
    """Elsewhere cuDNN promises every direction only with the channels first."""
    return rank <= 4 and dtype is not float64


def convolution(primitive: Any, shape: Shape, a: Array, b: Array, *sizes: Idx) -> Array | None:
    """The numbers are the shapes of the input, the filter and the output, and the padding, strides and dilations."""
    if len(shape) > 5:
        return primitive.lower(shape, a, b, *sizes)
    way, names = WAYS[type(primitive)]
    geometry, rank, operands = primitive.geometry, len(shape), dict(zip(names, [a, b]))
    x, w, y = (dict(zip(names, [a.shape, b.shape, shape]))[name] for name in "xwy")
    space, spans = x[1:-1], geometry.spans(w[:-2])
    padding = before = geometry.before(space, w[:-2])
    # cuDNN pads both sides alike, and by less than the window. Any other padding is written out.
    axes = zip(space, y[1:], spans, before, geometry.strides, geometry.padding or [None] * rank)
    even = all(
        (given == (pad, pad) or (n + 2 * pad - span) // step + 1 == count)
        and (pad == 0 or never_negative(span - 1 - pad))
        for n, count, span, pad, step, given in axes
    )
    if not even:
        needed = [scalar.extreme("max", (n - 1) * s + span, 0) for n, s, span in zip(y[1:], geometry.strides, spans)]
        x, padding = (x[0], *needed, x[-1]), [0] * len(space)
        operands |= {"x": _shifted(a, x[1:-1], before)} if "x" in operands else {}
    inner = range(rank - 2)
    if channels_last(a.dtype, rank):
        image, kernel = list(range(rank)), [rank - 1, *inner, rank - 2]
    else:
        image, kernel = [0, rank - 1, *range(1, rank - 1)], [rank - 1, rank - 2, *inner]
    orders, made = {"x": image, "w": kernel, "y": image}, {"x": x, "w": w, "y": y}[names[2]]
    inputs = [_permuted(operand, orders[name]).in_memory() for name, operand in operands.items()]
    order, numbers = orders[names[2]], [*x, *w, *y, *padding, *geometry.strides, *geometry.dilations]
    result: Array = Buffer(a.dtype, [made[axis] for axis in order], Routine(way, inputs, numbers))
    if order != sorted(order):
        result = _permuted(result, [order.index(axis) for axis in range(rank)])
    return result if even or "x" in operands else _shifted(result, space, [-pad for pad in before])


# cuDNN's name for each primitive, and which of input, filter and output its two operands and its result are.
WAYS = {Conv: ("Forward", "xwy"), ConvInputGrad: ("BackwardData", "ywx"), ConvFilterGrad: ("BackwardFilter", "xyw")}
LOWERINGS: dict[type, Any] = {MatMul: matmul} | dict.fromkeys(WAYS, convolution)
