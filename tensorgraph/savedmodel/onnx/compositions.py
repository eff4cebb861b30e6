"""Primitives that ONNX has nothing like, in terms of others. A rule returns None where a form will do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import complex128, float32, int64, uint64
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.ops.arguments import larger, positions, product
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import factorizations, fft, lists, pooling, slicing, special, stacking, views
from tensorgraph.primitives.convolution import Conv, ConvFilterGrad, ConvInputGrad
from tensorgraph.primitives.indexing import Gather, Scatter
from tensorgraph.primitives.loop import loop, repeat
from tensorgraph.primitives.matmul import MatMul
from tensorgraph.primitives.random import Philox
from tensorgraph.primitives.reductions import ArgReduce, ArgSort, Reduce, Scan, keep_axes, reduce, scan
from tensorgraph.primitives.windows import Geometry

Rule = Callable[..., Any]
RULES: list[tuple[tuple[Any, ...], Rule]] = []


def composes(*primitives: Any) -> Callable[[Rule], Rule]:
    """Registers `(primitive, *args) -> result or None`, for primitives or classes of them."""

    def register(rule: Rule) -> Rule:
        RULES.append((primitives, rule))
        return rule

    return register


def is_among(op: Any, primitives: Sequence[Any]) -> bool:
    return any(isinstance(op, other) if isinstance(other, type) else op is other for other in primitives)


_LINEAR = (
    *(views.View, views.Unbroadcast, slicing.Concat, slicing.Pad, slicing.Update, Gather),
    *(ew.Where, ew.add, ew.subtract, ew.negative),
)


def on_complex(op: Any, *args: Any) -> Tensor | None:
    """An op with a complex operand, on the parts. Only `real`, `imag` and `make_complex` are left for the forms."""
    x = args[0]
    if op is ew.imag or op == ew.Cast(x.dtype.real_dtype):
        joined = x.node and x.node.primitive is ew.make_complex
        return views.broadcast(x.node.args[op is ew.imag], dims(x)) if joined else None
    if isinstance(op, fft.Fourier):
        return None
    re, im = (
        [part(x) if isinstance(x, Tensor) and x.dtype.is_complex else x for x in args] for part in (ew.real, ew.imag)
    )
    if is_among(op, _LINEAR) or (isinstance(op, Scatter | Scan) and op.op in ("set", "add")):
        return ew.make_complex(op(*re), op(*im))
    a, b, c, d = re[0], im[0], re[-1], im[-1]
    if isinstance(op, ew.Cast):
        if op.dtype.is_complex:
            return ew.make_complex(ew.cast(a, op.dtype.real_dtype), ew.cast(b, op.dtype.real_dtype))
        return op(a) | op(b) if op.dtype.is_bool else op(a)
    if op is ew.multiply or isinstance(op, MatMul):
        return ew.make_complex(op(a, c) - op(b, d), op(a, d) + op(b, c))
    larger_part = ew.maximum(abs(c), abs(d))
    scale = ew.where((larger_part > 0) & (larger_part < math.inf), larger_part, 1)  # So that no square overflows.
    squared = c / scale * (c / scale) + d / scale * (d / scale)
    formulas: dict[str, Callable[[], Tensor]] = {
        "equal": lambda: (a == c) & (b == d),
        "not_equal": lambda: (a != c) | (b != d),
        "multiply_no_nan": lambda: ew.where(args[1] == 0, 0, x * args[1]),
        "abs": lambda: scale * ew.sqrt(squared),
        "divide": lambda: x * ew.make_complex(c / scale / squared / scale, -d / scale / squared / scale),
        "exp": lambda: ew.make_complex(ew.exp(a) * special.cos(b), ew.exp(a) * special.sin(b)),
        "log": lambda: ew.make_complex(ew.log(abs(x)), special.atan2(b, a)),
    }
    return formulas[op.name]() if op.name in formulas else None


@composes(ew.Cast)
def _to_complex(op: ew.Cast, x: Tensor) -> Tensor | None:
    part = op.dtype.real_dtype
    return ew.make_complex(ew.cast(x, part), convert(0, part)) if op.dtype.is_complex else None


@composes(fft.Fft)
def _exact_inverse(op: fft.Fft, x: Tensor) -> Tensor | None:
    """ONNX Runtime divides by the length in float32."""
    if not op.inverse or x.dtype is not complex128:
        return None
    y, points = fft.Fft(op.count)(ew.conjugate(x)), op.points(x, x.dtype.real_dtype)
    return ew.make_complex(ew.real(y) / points, -ew.imag(y) / points)


@composes(fft.Irfft)
def _irfft(op: fft.Irfft, x: Tensor, length: Any) -> Tensor:
    """The negative frequencies are the conjugates of the others, once the other axes are transformed."""
    if op.count > 1:
        first = rank(x) - op.count
        x = views.move_axis(fft.Fft(op.count - 1, True)(views.move_axis(x, -1, first)), first, -1)
    bins = positions(length)
    whole = Gather(rank(x) - 1)(x, ew.minimum(bins, length - bins))
    return ew.real(fft.Fft(1, True)(ew.where(2 * bins > length, ew.conjugate(whole), whole)))


@composes(Gather)
def _pick_sizes(op: Gather, x: Tensor, indices: Tensor) -> Tensor | None:
    """Of a shape, so that the sizes stay known for what they are."""
    picks = constant_value(indices)
    if picks is None or picks.ndim != 1 or not picks.size or x.known is None or rank(x) != 1 or not x.dtype.is_integer:
        return None
    return slicing.Concat(0)(*[slicing.slice_axis(x, 0, k, 1) for k in picks.tolist()]) if picks.size <= 8 else None


@composes(Philox)
def _philox(op: Philox, state: Tensor, blocks: Any) -> Tensor:
    return slicing.row(op.batch(None, views.reshape(state, [1, 3]), blocks), 0)


@composes(Reduce, ArgReduce, ArgSort, Scatter)
def _unsigned_order(op: Any, *args: Tensor) -> Tensor | None:
    """With the top bit flipped, int64 orders as uint64 does."""
    if args[0].dtype is not uint64 or getattr(op, "op", "max") not in ("max", "min"):
        return None
    result = op(*[x if k == 1 else ew.cast(x, int64) ^ int64.min for k, x in enumerate(args)])
    return ew.cast(result ^ int64.min, uint64) if isinstance(op, Reduce | Scatter) else result


@composes(ew.power)
def _integer_power(op: Any, x: Tensor, y: Tensor) -> Tensor | None:
    """ONNX Runtime goes through float64, which neither wraps around nor has enough digits."""

    def step(_: Any, result: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        rest = ew.right_shift(y, convert(1, y.dtype))
        return [reduce("max", rest > 0), ew.where(y & 1 == 1, result * x, result), x * x, rest]

    if not x.dtype.is_integer:
        return None
    return loop(convert(True), [views.broadcast_like(convert(1, x.dtype), x + y), x, y], step)[1]


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return ew.maximum(a, b) + special.log1p(ew.exp(-abs(ew.where(a == b, 0, a - b))))


@composes(Scan)
def _scan(op: Scan, x: Tensor) -> Tensor | None:
    if op.op == "add" or scalar.is_half(x.dtype):
        return None

    def in_order(x: Tensor) -> Tensor:
        return slicing.slice_axis(x, 0, count - 1, count, -1) if op.reverse else x

    def step(k: Tensor, total: Tensor, totals: Tensor) -> list[Tensor]:
        total = (ew.multiply if op.op == "mul" else _logaddexp)(total, slicing.row(rows, k))
        return [total, lists.ListSet()(totals, total, k)]

    count = dims(x)[op.axis]
    rows = in_order(views.move_axis(x, op.axis, 0))
    start = views.broadcast(convert(1 if op.op == "mul" else -math.inf, x.dtype), dims(rows)[1:])
    totals = repeat(count, [start, lists.empty_list(start.spec)], step)[1]
    return views.move_axis(in_order(stacking.ListStack()(totals, *dims(rows))), 0, op.axis)


@composes(Reduce)
def _exact_product(op: Reduce, x: Tensor) -> Tensor | None:
    """ReduceProd, like Pow, is not exact for integers. A short one, such as that of a shape, needs no loop."""
    if op.op != "mul" or x.dtype.is_floating:
        return None
    kept = [axis for axis in range(rank(x)) if axis not in op.axes]
    count, shape = product([dims(x)[axis] for axis in op.axes]), [dims(x)[axis] for axis in kept]
    rows, one = views.reshape(views.permute(x, [*op.axes, *kept]), [count, *shape]), convert(1, x.dtype)
    if type(count) is int and count <= 8:
        return math.prod([slicing.row(rows, k) for k in range(count)], start=views.broadcast(one, shape))
    return repeat(count, [views.broadcast(one, shape)], lambda k, total: [total * slicing.row(rows, k)])[0]


def fixed_padding(geometry: Geometry, space: Sequence[Any], kernel: Sequence[int]) -> list[tuple[int, int]] | None:
    """Before and after each axis, unless that depends on a size that is not known."""
    if geometry.padding is not None:
        return list(geometry.padding)
    axes = list(zip(space, geometry.strides, geometry.spans(kernel)))
    if not all(type(size) is int or 1 in (stride, span) for size, stride, span in axes):
        return None
    totals = [max(span - 1 - ((size - 1) % stride if type(size) is int else 0), 0) for size, stride, span in axes]
    return [(total // 2, total - total // 2) for total in totals]


def _befores(geometry: Geometry, space: Sequence[Any], kernel: Sequence[Any]) -> list[Any]:
    if geometry.padding is not None:
        return [before for before, _ in geometry.padding]
    axes = zip(space, geometry.strides, geometry.spans(kernel))
    return [larger(span - 1 - (size - 1) % stride, 0) // 2 for size, stride, span in axes]


def _has_kernel(geometry: Geometry, x: Tensor, shape: Sequence[Any], window: Sequence[Any]) -> bool:
    """Whether ONNX Runtime can slide this window, or filter, over an input of this shape."""
    if x.dtype is not float32 or geometry.rank > 5 or 0 in x.dims or not all(type(size) is int for size in window):
        return False
    kernel = window[: geometry.rank - 2]
    pads = fixed_padding(geometry, shape[1:-1], kernel)
    if pads is None and (max(geometry.dilations) > 1 or any(k < s for k, s in zip(kernel, geometry.strides))):
        return False
    return type(shape[-1]) is int if kernel != window else all(max(pad) < k for pad, k in zip(pads or (), kernel))


class _Windows:
    """Any sliding window, as a Gather from the flattened space. One more position there stands for the padding."""

    def __init__(self, geometry: Geometry, shape: Sequence[Any], kernel: Sequence[Any]) -> None:
        self.shape, space, count = shape, shape[1:-1], len(kernel)
        self.area, output = product(space), geometry.output(tuple(space), tuple(kernel))
        flat, inside = convert(0, int64), convert(True)
        for k, before in enumerate(_befores(geometry, space, kernel)):
            at = positions(output[k], k, 2 * count) * geometry.strides[k] - before
            at += positions(kernel[k], count + k, 2 * count) * geometry.dilations[k]
            flat, inside = flat * space[k] + at, inside & (at >= 0) & (at < space[k])
        self.taps = views.reshape(ew.where(inside, flat, self.area), [product(output), product(kernel)])
        self.inside = views.reshape(inside, [*dims(self.taps), 1])
        self.output = [shape[0], *output]

    def patches(self, x: Tensor, fill: Any = 0) -> Tensor:
        """[batch, windows, positions in a window, channels]."""
        rows = views.reshape(x, [self.shape[0], self.area, self.shape[-1]])
        return Gather(1)(slicing.Pad()(rows, convert(fill, x.dtype), 0, 0, 0, 0, 1, 0), self.taps)

    def spread(self, patches: Tensor) -> Tensor:
        """The transpose of `patches`."""
        batch, channels = self.shape[0], self.shape[-1]
        patches = views.broadcast(patches, [batch, *dims(self.taps), channels])
        rows = Scatter(1, "add")(views.zeros([batch, self.area + 1, channels], patches.dtype), self.taps, patches)
        return views.reshape(slicing.slice_axis(rows, 1, 0, self.area), self.shape)

    def each(self, y: Tensor) -> Tensor:
        """An output, in a shape that broadcasts against patches."""
        return views.reshape(y, [self.shape[0], dims(self.taps)[0], 1, dims(y)[-1]])


@composes(Conv, ConvFilterGrad, ConvInputGrad, pooling.Pool)
def _in_single_precision(op: Any, *args: Any) -> Tensor | None:
    if not scalar.is_half(args[0].dtype):
        return None
    tensors = args[: op.operands]
    return ew.cast(op(*[ew.cast(x, float32) for x in tensors], *args[len(tensors) :]), args[0].dtype)


@composes(Conv, ConvFilterGrad, ConvInputGrad)
def _convolution(op: Any, a: Tensor, b: Tensor, *sizes: Any) -> Tensor | None:
    """As a product of patches and the filter, with a batch axis for the groups."""
    shape = sizes if type(op) is ConvInputGrad else dims(a)
    window = sizes if type(op) is ConvFilterGrad else dims(b)
    if type(op) is not ConvFilterGrad and _has_kernel(op.geometry, a, shape, window):
        known = type(op) is Conv or all(type(size) is int for size in (*sizes[1:], *a.dims[1:]))
        return None if known else _cut_afterwards(op, a, b, sizes)
    windows, groups = _Windows(op.geometry, shape, window[:-2]), shape[-1] // window[-2]
    rows, taps, outputs = product(windows.output), product(window[:-2]), window[-1] // groups

    def matrices(x: Tensor, *sizes: Any) -> Tensor:
        """From [rows, taps, groups, columns] to [groups, rows, taps * columns]."""
        moved = views.move_axis(views.reshape(x, [*sizes[:2], groups, sizes[2]]), 2, 0)
        return views.reshape(moved, [groups, sizes[0], sizes[1] * sizes[2]])

    if type(op) is ConvFilterGrad:
        w = MatMul(True)(matrices(windows.patches(a), rows, taps, window[-2]), matrices(b, rows, 1, outputs))
        return views.reshape(views.move_axis(w, 0, 1), sizes)
    w = matrices(b, taps * window[-2], 1, outputs)
    if type(op) is Conv:
        y = matrices(windows.patches(a), rows, taps, window[-2]) @ w
        return views.reshape(views.move_axis(y, 0, 1), [*windows.output, window[-1]])
    x = views.reshape(MatMul(False, True)(matrices(a, rows, 1, outputs), w), [groups, rows, taps, window[-2]])
    return windows.spread(views.reshape(views.move_axis(x, 0, 2), [shape[0], *dims(windows.taps), shape[-1]]))


def _cut_afterwards(op: ConvInputGrad, y: Tensor, w: Tensor, sizes: Sequence[Any]) -> Tensor:
    """ConvTranspose takes its padding as an attribute, so it gets none, and the result is cut to the sizes."""
    geometry, kernel, rank = op.geometry, dims(w)[:-2], len(sizes)
    reach = [(n - 1) * s + span for n, s, span in zip(dims(y)[1:], geometry.strides, geometry.spans(kernel))]
    unpadded = ConvInputGrad(replace(geometry, padding=((0, 0),) * len(kernel)))
    x = state.builder.as_it_is(unpadded, y, w, sizes[0], *reach, sizes[-1])
    x = slicing.Pad()(x, convert(0, x.dtype), *[0] * rank, 0, *[stride - 1 for stride in geometry.strides], 0)
    return slicing.Slice()(x, 0, *_befores(geometry, sizes[1:-1], kernel), 0, *sizes, *[1] * rank)


@composes(pooling.Pool)
def _pool(op: Any, x: Tensor, *rest: Any) -> Tensor | None:
    shape = rest if type(op) is pooling.AvgPoolGrad else dims(x)
    if not rest and _has_kernel(op.geometry, x, shape, op.kernel):
        return None
    windows = _Windows(op.geometry, shape, op.kernel)
    counts = reduce("add", ew.cast(windows.inside, x.dtype), [1], keep=True)
    if type(op) is pooling.AvgPoolGrad:
        return windows.spread(windows.each(x) / counts)
    if type(op) is pooling.AvgPool:
        y = reduce("add", windows.patches(x), [2], keep=True) / counts
    elif type(op) is pooling.MaxPool:
        y = reduce("max", windows.patches(x, scalar.identity("max", x.dtype)), [2])
    else:
        patches = windows.patches(x)
        best = ((patches == windows.each(rest[0])) | (patches != patches)) & windows.inside
        first = best & (scan("add", ew.cast(best, int64), 2) == 1)
        if type(op) is pooling.MaxPoolGrad:
            return windows.spread(ew.where(first, windows.each(rest[1]), 0))
        y = reduce("add", ew.where(first, windows.patches(rest[1]), 0), [2])
    return views.reshape(y, [*windows.output, shape[-1]])


def _eliminated(matrix: Tensor) -> list[Tensor]:
    """Gauss-Jordan with pivoting. Also gives the sign and the logarithm of the determinant of the square part."""
    down, across = rank(matrix) - 2, rank(matrix) - 1
    rows = positions(dims(matrix)[down], 0, 2)

    def step(k: Tensor, m: Tensor, sign: Tensor, log: Tensor) -> list[Tensor]:
        candidates = ew.where(rows >= k, abs(slicing.slice_axis(m, across, k, 1)), -1)
        best = keep_axes(ArgReduce("max", down)(candidates), [down])
        leader = reduce("add", ew.where(rows == best, m, 0), [down], keep=True)
        m, pivot = (
            ew.where(rows == best, slicing.slice_axis(m, down, k, 1), m),
            slicing.slice_axis(leader, across, k, 1),
        )
        leader = leader / ew.where(pivot == 0, 1, pivot)
        m = ew.where(rows == k, leader, m - slicing.slice_axis(m, across, k, 1) * leader)
        return [m, ew.where(best == k, sign, -sign) * ew.sign(pivot), log + ew.log(abs(pivot))]

    zero = views.zeros([*dims(matrix)[:-2], 1, 1], matrix.dtype)
    start = [matrix, zero + 1, zero]
    m, *scalars = start if matrix.dims[down] == 0 else repeat(dims(matrix)[down], start, step)
    return [views.EnsureShape()(m, *dims(matrix)), *[views.reshape(x, dims(matrix)[:-2]) for x in scalars]]


@composes(factorizations.LogDeterminant)
def _log_determinant(op: Any, x: Tensor) -> list[Tensor] | None:
    return _eliminated(x)[1:] if x.dtype.is_floating else None


@composes(factorizations.Solve)
def _solve(op: factorizations.Solve, a: Tensor, b: Tensor) -> Tensor | None:
    if not a.dtype.is_floating:
        return None
    a = factorizations.adjoint(op.used(a)) if op.adjoint else op.used(a)
    *batch, size, columns = dims(a @ b)
    m, sign, _ = _eliminated(
        slicing.Concat(len(batch) + 1)(*[views.broadcast(x, [*batch, size, dims(x)[-1]]) for x in (a, b)])
    )
    require(reduce("min", sign != 0), "The matrix is not invertible.")
    return slicing.slice_axis(m, len(batch) + 1, size, columns)


@composes(factorizations.Cholesky)
def _cholesky(op: Any, x: Tensor) -> Tensor | None:
    def step(k: Tensor, m: Tensor) -> list[Tensor]:
        column = slicing.slice_axis(m, across, k, 1)
        column = column / ew.sqrt(slicing.slice_axis(column, across - 1, k, 1))
        later = ew.where(positions(size) > k, m - column * factorizations.adjoint(column), m)
        return [ew.where(positions(size) == k, column, later)]

    if not x.dtype.is_floating:
        return None
    across, size = rank(x) - 1, dims(x)[-1]
    lower = factorizations.offsets(size, size) <= 0
    factor = ew.where(lower, views.EnsureShape()(repeat(size, [x], step)[0], *dims(x)), 0)
    return ew.where(lower & reduce("max", factor != factor, [across - 1, across], keep=True), math.nan, factor)
