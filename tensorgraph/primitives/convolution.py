"""Convolution in any number of dimensions, and its two transposes.

The input is [batch, *space, channels] and the filter [*kernel, channels per group, outputs]. The three
ops are the three ways to solve one trilinear form, so each one's derivatives are the other two.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, require, same_size
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.spec import Dim, Dims, Spec, equal
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Shape
from tensorgraph.loops.expr import Expr, Idx, as_expr, never_negative
from tensorgraph.loops.nest import likely
from tensorgraph.primitives.checks import REALS, common_dtype, not_negative, wide, with_rank
from tensorgraph.primitives.families import Replaceable
from tensorgraph.primitives.views import assume_rank
from tensorgraph.primitives.windows import Geometry

VECTOR_CHANNELS = 16
UNCACHED = 2**20  # Elements of an input whose copy would not stay in the nearer caches.


@dataclass(frozen=True)
class Convolution(Replaceable):
    geometry: Geometry
    operands = 2
    compile_above = 2**15

    def check(self, a: Tensor, b: Tensor, x: Dims, w: Dims, y: Dims | None) -> DType:
        """Checks the shapes of the input, the filter and the output against each other."""
        problem = ("An input of shape {} does not fit a filter of shape {}: check their channels.", x, w)
        require((w[-2] > 0) & (x[-1] > 0), *problem)
        require(equal(x[-1] % w[-2], 0), *problem)
        require(equal(w[-1] % (x[-1] // w[-2]), 0), *problem)
        if y is not None:
            self.geometry.check_output(self, y, x[0], x[1:-1], w[:-2])
            same_size(y[-1], w[-1], "An output of shape {} does not fit a filter of shape {}.", y, w)
        return common_dtype(self, REALS, a, b)

    def ranked(self, x: Tensor, what: str) -> Dims:
        return with_rank(self, x, self.geometry.rank, what)

    def sizes(self, x: Tensor) -> tuple[Any, ...]:
        return dims(assume_rank(x, self.geometry.rank))

    def padded(self, x: Array, kernel: Shape, output: Shape) -> Array:
        """The input with its padding written out, so that the inner loops test nothing."""
        geometry, space = self.geometry, x.shape[1:-1]
        if not geometry.pads:
            return x
        needed = [(n - 1) * s + span for n, s, span in zip(output, geometry.strides, geometry.spans(kernel))]
        return _surrounded(x, geometry.before(space, kernel), needed)

    def input_at(self, x: Array, w: Shape, output: Shape, tap: Shape) -> Expr:
        """The element of the padded input that joins an output to the weight at (*tap, output channel)."""
        steps = zip(output[1:], tap, self.geometry.strides, self.geometry.dilations)
        group = output[-1] // (w[-1] // (x.shape[-1] // w[-2]))
        return x[(output[0], *[o * s + k * d for o, k, s, d in steps], group * w[-2] + tap[-1])]


def _is_large_depthwise(x: Shape, w: Shape) -> bool:
    """Channels that never mix take so little arithmetic that a padded copy would double the time."""
    depthwise = all(isinstance(size, int) for size in w) and w[-2] == 1 and x[-1] == w[-1]
    return depthwise and likely(w[-1:]) >= VECTOR_CHANNELS and likely(x) >= UNCACHED


def _within(start: Idx, step: int, count: Idx, size: Idx, most: Idx) -> tuple[Idx, Idx]:
    """Of `count` positions from `start`, the first that lies inside an axis, and how many do.

    `most` is a fixed bound on how many, which the compiler needs to size the loop.
    """
    first = scalar.extreme("max", (step - 1 - start) // step, 0)
    end = scalar.extreme("min", (size - start + step - 1) // step, count)
    return first, scalar.extreme("min", scalar.extreme("max", end - first, 0), most)


def _surrounded(x: Array, befores: Sequence[Idx], space: Sequence[Idx]) -> Array:
    """`x` in memory, with so many zeros in front of each axis of space, and enough behind to give it a size."""
    if all(before == 0 and never_negative(have - size) for before, have, size in zip(befores, x.shape[1:], space)):
        return x

    def at(index: Shape) -> Expr:
        position = [i - before for i, before in zip(index[1:], befores)]
        conditions = [c for i, size in zip(position, x.shape[1:]) for c in scalar.inside(i, size)]
        return scalar.when(conditions, x[(index[0], *position, index[-1])], 0)

    return Array(x.dtype, (x.shape[0], *[scalar.extreme("max", size, 0) for size in space], x.shape[-1]), at).stored()


def _by_group(x: np.ndarray, groups: int) -> np.ndarray:
    """[..., channels] as [groups, everything else, channels per group]."""
    return x.reshape(x.size // x.shape[-1], groups, x.shape[-1] // groups).swapaxes(0, 1)


def _joined(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return x.swapaxes(0, 1).reshape(shape)


@dataclass(frozen=True)
class Conv(Convolution):
    def infer(self, x: Tensor, w: Tensor) -> Spec:
        xs, ws = self.ranked(x, "the input"), self.ranked(w, "the filter")
        return Spec(self.check(x, w, xs, ws, None), (xs[0], *self.geometry.output(xs[1:-1], ws[:-2]), ws[-1]))

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        x, w, groups = wide(x), wide(w), x.shape[-1] // w.shape[-2]
        y = np.zeros((len(x), *self.geometry.output(x.shape[1:-1], w.shape[:-2]), w.shape[-1]), x.dtype)
        for tap, inputs, outputs in self.geometry.taps(x.shape[1:-1], w.shape[:-2]) if y.size else ():
            y[outputs] += _joined(_by_group(x[inputs], groups) @ _by_group(w[tap], groups), y[outputs].shape)
        return y

    def transpose_left(self, cotangent: Tensor, x: Tensor, w: Tensor) -> Tensor:
        return ConvInputGrad(self.geometry)(cotangent, w, *self.sizes(x))

    def transpose_right(self, cotangent: Tensor, x: Tensor, w: Tensor) -> Tensor:
        return ConvFilterGrad(self.geometry)(x, cotangent, *self.sizes(w))

    def batch(self, batch: Any, x: Tensor, w: Tensor) -> Tensor:
        if not batch.mapped[1]:
            return batch.split(self(batch.merged(x), w), dims(x)[1])
        x, w = batch.spread(x, w)  # With a filter for each example, the examples are groups of channels.
        return batch.split(self(batch.merged(x, -1), batch.merged(w, -1)), dims(w)[-1], -1)

    def lower(self, shape: Shape, x: Array, w: Array) -> Array:
        if self.geometry.pads and _is_large_depthwise(x.shape, w.shape):
            return self._clipped(shape, x.stored(), w)
        x = self.padded(x, w.shape[:-2], shape[1:-1])

        def at(index: Shape) -> Expr:
            return scalar.dot(w.shape[:-1], lambda k: (self.input_at(x, w.shape, index, k), w[(*k, index[-1])]))

        return Array(x.dtype, shape, at)

    def _clipped(self, shape: Shape, x: Array, w: Array) -> Array:
        """Each window stops at the edges of the input."""
        space, kernel = x.shape[1:-1], w.shape[:-2]

        def at(index: Shape) -> Expr:
            corner = self.geometry.source(index[1:-1], (0,) * len(kernel), space, kernel)
            firsts, counts = zip(*map(_within, corner, self.geometry.dilations, kernel, space, kernel))

            def factors(step: Shape) -> tuple[Expr, Expr]:
                tap = tuple(first + k for first, k in zip(firsts, step))
                position = self.geometry.source(index[1:-1], tap, space, kernel)
                return x[(index[0], *position, index[-1])], w[(*tap, 0, index[-1])]

            return scalar.dot(counts, factors)

        return Array(x.dtype, shape, at)


@dataclass(frozen=True)
class ConvFilterGrad(Convolution):
    """From an input and an output to a filter, whose shape the sizes give."""

    def infer(self, x: Tensor, y: Tensor, *sizes: Dim) -> Spec:
        return Spec(self.check(x, y, self.ranked(x, "the input"), sizes, self.ranked(y, "the output")), sizes)

    def reference(self, x: np.ndarray, y: np.ndarray, *sizes: int) -> np.ndarray:
        x, y, groups = wide(x), wide(y), x.shape[-1] // sizes[-2]
        w = np.zeros(sizes, x.dtype)
        for tap, inputs, outputs in self.geometry.taps(x.shape[1:-1], sizes[:-2]) if y.size else ():
            w[tap] = _joined(_by_group(x[inputs], groups).mT @ _by_group(y[outputs], groups), sizes[-2:])
        return w

    def transpose_left(self, cotangent: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return ConvInputGrad(self.geometry)(y, cotangent, *self.sizes(x))

    def transpose_right(self, cotangent: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return Conv(self.geometry)(x, cotangent)

    def batch(self, batch: Any, x: Tensor, y: Tensor, *sizes: Any) -> Tensor:
        x, y = (batch.merged(operand, -1) for operand in batch.spread(x, y))
        return batch.split(self(x, y, *sizes[:-1], batch.size * sizes[-1]), sizes[-1], -1)

    def lower(self, shape: Shape, x: Array, y: Array, *sizes: Idx) -> Array:
        x = self.padded(x, shape[:-2], y.shape[1:-1])

        def at(index: Shape) -> Expr:
            def factors(where: Shape) -> tuple[Expr, Expr]:
                output = (*where, index[-1])
                return self.input_at(x, shape, output, index[:-1]), y[output]

            return scalar.dot(y.shape[:-1], factors)

        return Array(x.dtype, shape, at)


@dataclass(frozen=True)
class ConvInputGrad(Convolution):
    """From an output and a filter to an input, whose shape the sizes give: a transposed convolution."""

    def infer(self, y: Tensor, w: Tensor, *sizes: Dim) -> Spec:
        dtype = self.check(y, w, sizes, self.ranked(w, "the filter"), self.ranked(y, "the output"))
        return Spec(dtype, not_negative(self, sizes))

    def reference(self, y: np.ndarray, w: np.ndarray, *sizes: int) -> np.ndarray:
        y, w, groups = wide(y), wide(w), sizes[-1] // w.shape[-2]
        x = np.zeros(sizes, y.dtype)
        for tap, inputs, outputs in self.geometry.taps(sizes[1:-1], w.shape[:-2]) if y.size else ():
            x[inputs] += _joined(_by_group(y[outputs], groups) @ _by_group(w[tap], groups).mT, x[inputs].shape)
        return x

    def transpose_left(self, cotangent: Tensor, y: Tensor, w: Tensor) -> Tensor:
        return Conv(self.geometry)(cotangent, w)

    def transpose_right(self, cotangent: Tensor, y: Tensor, w: Tensor) -> Tensor:
        return ConvFilterGrad(self.geometry)(cotangent, y, *self.sizes(w))

    def batch(self, batch: Any, y: Tensor, w: Tensor, *sizes: Any) -> Tensor:
        if not batch.mapped[1]:
            return batch.split(self(batch.merged(y), w, batch.size * sizes[0], *sizes[1:]), sizes[0])
        y, w = (batch.merged(operand, -1) for operand in batch.spread(y, w))
        return batch.split(self(y, w, *sizes[:-1], batch.size * sizes[-1]), sizes[-1], -1)

    def lower(self, shape: Shape, y: Array, w: Array, *sizes: Idx) -> Array:
        per_group = w.shape[-1] // (shape[-1] // w.shape[-2])
        source, reach = self._reach(y, shape, w.shape)
        swapped = Array(w.dtype, (*w.shape[:-2], w.shape[-1], w.shape[-2]), lambda i: w[(*i[:-2], i[-1], i[-2])])
        weights = swapped.stored() if w.shape[-2] != 1 else swapped

        def at(index: Shape) -> Expr:
            axes = [reach(axis, index[1 + axis], shape, y.shape, w.shape) for axis in range(len(shape) - 2)]

            def factors(step: Shape) -> tuple[Expr, Expr]:
                channel = index[-1] // w.shape[-2] * per_group + step[-1]
                position, tap = zip(*[locate(k) for (_, locate), k in zip(axes, step)])
                return source[(index[0], *position, channel)], weights[(*tap, channel, index[-1] % w.shape[-2])]

            return scalar.dot((*(count for count, _ in axes), per_group), factors)

        return Array(y.dtype, shape, at)

    def _reach(self, y: Array, x: Shape, w: Shape) -> tuple[Array, Any]:
        """The output in one of three forms, and the method that finds an input's terms in it."""
        strides = self.geometry.strides
        if max(self.geometry.dilations) == 1 and all(isinstance(size, int) for size in w):
            if _is_large_depthwise(x, w):
                return y.stored(), self._reach_exactly
            in_phases = all(size % stride == 0 for size, stride in zip(x[1:], strides))
            # Exact bounds leave only the batch for the rows of a tile, so they need a batch, and something to gain.
            wasted = likely(x[1:-1]) / max(1, likely(y.shape[1:-1]) * (likely(strides) if in_phases else 1))
            if likely(x[:1]) >= 8 and wasted > 1.3:
                return y, self._reach_exactly
            if in_phases:
                return self._bordered(y, x, w), self._reach_by_phase
        return self._spread(y, x, w), self._reach_spread

    def _reach_by_phase(self, axis: int, i: Idx, x: Shape, y: Shape, w: Shape) -> tuple[Idx, Any]:
        """The inputs that are a stride apart meet the same taps, so each such set is a plain convolution."""
        stride, before = self.geometry.strides[axis], self.geometry.before(x[1:-1], w[:-2])[axis]
        moved, border = i % stride + before, (w[axis] - 1) // stride
        count = scalar.extreme("min", (w[axis] - 1 + stride - moved % stride) // stride, border + 1)
        return count, lambda k: (
            i // stride + moved // stride - before // stride + border - k,
            moved % stride + k * stride,
        )

    def _bordered(self, y: Array, x: Shape, w: Shape) -> Array:
        """The output with as many zeros around it as `_reach_by_phase` reads."""
        strides, befores = self.geometry.strides, self.geometry.before(x[1:-1], w[:-2])
        borders = [(size - 1) // s - before // s for size, s, before in zip(w, strides, befores)]
        sizes = [(n - 1 + before) // s + 1 + border for n, before, s, border in zip(x[1:], befores, strides, borders)]
        return _surrounded(y, borders, sizes)

    def _reach_exactly(self, axis: int, i: Idx, x: Shape, y: Shape, w: Shape) -> tuple[Idx, Any]:
        """How many outputs along an axis an input reaches, and for each its position and the filter's."""
        moved, stride = i + self.geometry.before(x[1:-1], w[:-2])[axis], self.geometry.strides[axis]
        mirrored = w[axis] - 1 - moved  # Where the first output meets it, from the filter's far end.
        first, count = _within(mirrored, stride, y[1 + axis], w[axis], -(-w[axis] // stride))
        return count, lambda k: (first + k, moved - (first + k) * stride)

    def _reach_spread(self, axis: int, i: Idx, x: Shape, y: Shape, w: Shape) -> tuple[Idx, Any]:
        """The same over `_spread`, where it is a plain convolution with the mirrored filter."""
        return w[axis], lambda k: (i + k * self.geometry.dilations[axis], w[axis] - 1 - k)

    def _spread(self, y: Array, x: Shape, w: Shape) -> Array:
        """The output with zeros around it, and between its elements where the stride skipped some."""
        geometry, spans = self.geometry, self.geometry.spans(w[:-2])

        def at(index: Shape) -> Expr:
            position, conditions = [], []
            axes = zip(index[1:], geometry.before(x[1:-1], w[:-2]), spans, geometry.strides, y.shape[1:])
            for i, before, span, stride, size in axes:
                moved = i + before - (span - 1)
                position.append(moved // stride)
                conditions += scalar.inside(moved, size * stride)
                conditions += [scalar.eq(as_expr(moved % stride), 0)] if stride > 1 else []
            return scalar.when(conditions, y[(index[0], *position, index[-1])], 0)

        padded = [size + span - 1 for size, span in zip(x[1:-1], spans)]
        return Array(y.dtype, (x[0], *padded, y.shape[-1]), at).stored()
