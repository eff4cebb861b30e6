"""Maximum and average over a sliding window, with their transposes. Padding never counts."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, same_size
from tensorgraph.graph.dtypes import as_dtype, float32, int32, int64
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Dim, Dims, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Shape, offset, unravel
from tensorgraph.loops.expr import Expr, Idx, as_expr, as_index
from tensorgraph.primitives.checks import REALS, common_dtype, wide, with_rank
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.families import Linear
from tensorgraph.primitives.views import assume_rank
from tensorgraph.primitives.windows import Geometry

UNROLLED = 9  # Windows of up to this many elements are written out instead of looped over.


@dataclass(frozen=True)
class Pool(Primitive):
    kernel: tuple[int, ...]
    geometry: Geometry  # Without dilation.
    compile_above = 2**16

    def pooled(self, x: Dims) -> Dims:
        return (x[0], *self.geometry.output(x[1:-1], self.kernel), x[-1])

    def ranked(self, x: Tensor) -> Dims:
        return with_rank(self, x, self.geometry.rank)

    def check(self, x: Tensor, wanted: Dims) -> None:
        for a, b in zip(self.ranked(x), wanted):
            same_size(a, b, "{} needs a gradient of shape {}, but got {}.", self.name, wanted, x.dims)

    def taps(self, shape: Sequence[int]) -> list[Any]:
        """For NumPy: the slices of input and output that each position of the window joins."""
        return [slices for _, *slices in self.geometry.taps(tuple(shape[1:-1]), self.kernel)]

    def over(self, op: str, shape: Sequence[Any], body: Callable[[Shape], Expr]) -> Expr:
        if not all(isinstance(size, int) for size in shape) or math.prod(shape) > UNROLLED:
            return scalar.reduce(op, shape, body)
        return functools.reduce(functools.partial(scalar.apply, op), map(body, np.ndindex(*shape)))

    def in_window(self, x: Shape, output: Shape, tap: Shape) -> tuple[Shape, list[Expr]]:
        """The index of one input of an output, and the conditions for it not to be padding."""
        position = self.geometry.source(output[1:-1], tap, x[1:-1], self.kernel)
        return (output[0], *position, output[-1]), self.geometry.inside(position, x[1:-1])

    def combined(self, op: str, x: Array, output: Shape) -> Expr:
        def element(tap: Shape) -> Expr:
            index, conditions = self.in_window(x.shape, output, tap)
            return scalar.when(conditions, x[index], scalar.identity(op, x.dtype))

        return self.over(op, self.kernel, element)

    def spread(self, x: Shape, y: Array, share: Callable[[Shape, Shape], Expr]) -> Array:
        """For each input, the sum of `share(output, tap)` over the windows that hold it."""
        strides = self.geometry.strides

        def at(index: Shape) -> Expr:
            moved = [i + before for i, before in zip(index[1:], self.geometry.before(x[1:-1], self.kernel))]

            def element(back: Shape) -> Expr:
                output = [m // stride - k for m, stride, k in zip(moved, strides, back)]
                tap = tuple(m - o * stride for m, o, stride in zip(moved, output, strides))
                conditions = [c for o, size in zip(output, y.shape[1:]) for c in scalar.inside(o, size)]
                axes = zip(tap, self.kernel, strides)
                conditions += [scalar.lt(as_expr(k), size) for k, size, stride in axes if size % stride]
                return scalar.when(conditions, share((index[0], *output, index[-1]), tap), 0)

            return self.over("add", [-(-size // stride) for size, stride in zip(self.kernel, strides)], element)

        return Array(y.dtype, x, at)

    def batch(self, batch: Any, *args: Any) -> Tensor:
        tensors = batch.spread(*args[: self.operands])
        sizes = [batch.size * size if k == 0 else size for k, size in enumerate(args[len(tensors) :])]
        return batch.split(self(*map(batch.merged, tensors), *sizes), dims(tensors[0])[1])


@dataclass(frozen=True)
class MaxPool(Pool):
    def infer(self, x: Tensor) -> Spec:
        return Spec(common_dtype(self, REALS, x), self.pooled(self.ranked(x)))

    def reference(self, x: np.ndarray) -> np.ndarray:
        y = np.full(self.pooled(x.shape), scalar.identity("max", as_dtype(x.dtype)), x.dtype)
        for inputs, outputs in self.taps(x.shape):
            y[outputs] = np.maximum(y[outputs], x[inputs])
        return y

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [MaxPoolGrad(self.kernel, self.geometry)(*node.args, *node.outputs, *cotangents)]

    def lower(self, shape: Shape, x: Array) -> Array:
        return Array(x.dtype, shape, lambda index: self.combined("max", x, index))


class FirstMaximum(Pool):
    """Takes an input and its pooled output. The first element of a window that equals the output is its winner."""

    def winners(self, x: np.ndarray, y: np.ndarray) -> list[Any]:
        pending, found = np.ones(y.shape, bool), []
        for inputs, outputs in self.taps(x.shape):
            wins = pending[outputs] & ((x[inputs] == y[outputs]) | (x[inputs] != x[inputs]))
            pending[outputs] &= ~wins
            found.append((inputs, outputs, wins))
        return found

    def winner(self, x: Array, y: Array) -> Array:
        """The winner's offset in its window, or the window's size if there is none."""
        none = math.prod(self.kernel)

        def at(output: Shape) -> Expr:
            def candidate(tap: Shape) -> Expr:
                index, conditions = self.in_window(x.shape, output, tap)
                wins = scalar.either(scalar.eq(x[index], y[output]), scalar.ne(x[index], x[index]))
                number = scalar.cast(as_expr(offset(tap, self.kernel)), int32)
                return scalar.when(conditions, scalar.select(wins, number, none), none)

            return self.over("min", self.kernel, candidate)

        return Array(int32, y.shape, at).stored()


@dataclass(frozen=True)
class MaxPoolGrad(FirstMaximum):
    """Sends each output's cotangent to the winner of its window."""

    def infer(self, x: Tensor, y: Tensor, cotangent: Tensor) -> Spec:
        for output in (y, cotangent):
            self.check(output, self.pooled(self.ranked(x)))
        return Spec(common_dtype(self, REALS, x, y, cotangent), self.ranked(x))

    def reference(self, x: np.ndarray, y: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        result = np.zeros(x.shape, wide(cotangent).dtype)
        for inputs, outputs, wins in self.winners(x, y):
            result[inputs] += np.where(wins, wide(cotangent[outputs]), 0)
        return result

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [None, None, MaxPoolGradGrad(self.kernel, self.geometry)(*node.args[:2], *cotangents)]

    def lower(self, shape: Shape, x: Array, y: Array, cotangent: Array) -> Array:
        winner = self.winner(x, y)

        def share(output: Shape, tap: Shape) -> Expr:
            wins = scalar.eq(winner[output], scalar.cast(as_expr(offset(tap, self.kernel)), int32))
            return scalar.select(wins, cotangent[output], 0)

        return self.spread(shape, cotangent, share)


@dataclass(frozen=True)
class MaxPoolGradGrad(FirstMaximum):
    """Picks from a third tensor at the winner of each window."""

    def infer(self, x: Tensor, y: Tensor, values: Tensor) -> Spec:
        self.check(values, self.ranked(x))
        self.check(y, self.pooled(self.ranked(x)))
        return Spec(common_dtype(self, REALS, x, y, values), self.ranked(y))

    def reference(self, x: np.ndarray, y: np.ndarray, values: np.ndarray) -> np.ndarray:
        result = np.zeros_like(y)
        for inputs, outputs, wins in self.winners(x, y):
            result[outputs] = np.where(wins, values[inputs], result[outputs])
        return result

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [None, None, MaxPoolGrad(self.kernel, self.geometry)(*node.args[:2], *cotangents)]

    def lower(self, shape: Shape, x: Array, y: Array, values: Array) -> Array:
        winner = self.winner(x, y)

        def at(output: Shape) -> Expr:
            tap = unravel(as_index(scalar.cast(winner[output], int64)), self.kernel)
            found = scalar.lt(winner[output], math.prod(self.kernel))
            return scalar.when([found], values[self.in_window(x.shape, output, tap)[0]], 0)

        return Array(y.dtype, shape, at)


class Averaging(Pool, Linear):
    operands = 1

    def expand(self, x: Tensor, *sizes: Any) -> Tensor | None:
        """A sum of halves may overflow where their average does not."""
        return cast(self(cast(x, float32), *sizes), x.dtype) if scalar.is_half(x.dtype) else None

    def counts(self, shape: Sequence[int]) -> np.ndarray:
        """For NumPy: how many inputs each window holds."""
        counts = np.zeros((1, *self.pooled(tuple(shape))[1:-1], 1), np.float32)
        for _, outputs in self.taps(shape):
            counts[outputs] += 1
        return counts

    def divided(self, total: Expr, x: Shape, output: Shape) -> Expr:
        first, count = self.in_window(x, output, (0,) * len(self.kernel))[0], 1
        for start, size, limit in zip(first[1:], self.kernel, x[1:]):
            count *= scalar.extreme("min", start + size, limit) - scalar.extreme("max", start, 0)
        return scalar.div(total, scalar.cast(as_expr(count), total.dtype))


@dataclass(frozen=True)
class AvgPool(Averaging):
    def infer(self, x: Tensor) -> Spec:
        return Spec(common_dtype(self, "f", x), self.pooled(self.ranked(x)))

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = wide(x)
        y = np.zeros(self.pooled(x.shape), x.dtype)
        for inputs, outputs in self.taps(x.shape):
            y[outputs] += x[inputs]
        return y / self.counts(x.shape)

    def transpose(self, cotangent: Tensor, x: Tensor) -> Tensor:
        return AvgPoolGrad(self.kernel, self.geometry)(cotangent, *dims(assume_rank(x, self.geometry.rank)))

    def lower(self, shape: Shape, x: Array) -> Array:
        return Array(x.dtype, shape, lambda index: self.divided(self.combined("add", x, index), x.shape, index))


@dataclass(frozen=True)
class AvgPoolGrad(Averaging):
    """Shares each output among the inputs of its window. The sizes are the input's shape."""

    def infer(self, y: Tensor, *sizes: Dim) -> Spec:
        self.check(y, self.pooled(sizes))
        return Spec(common_dtype(self, "f", y), sizes)

    def reference(self, y: np.ndarray, *sizes: int) -> np.ndarray:
        shares = wide(y) / self.counts(sizes)
        x = np.zeros(sizes, shares.dtype)
        for inputs, outputs in self.taps(sizes):
            x[inputs] += shares[outputs]
        return x

    def transpose(self, cotangent: Tensor, *args: Any) -> Tensor:
        return AvgPool(self.kernel, self.geometry)(cotangent)

    def lower(self, shape: Shape, y: Array, *sizes: Idx) -> Array:
        return self.spread(shape, y, lambda output, tap: self.divided(y[output], shape, output))
