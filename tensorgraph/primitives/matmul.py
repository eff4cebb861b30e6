"""The matrix product."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import float32, float64
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Shape, broadcast_index
from tensorgraph.loops.expr import Expr
from tensorgraph.primitives import views
from tensorgraph.primitives.checks import NUMBERS, broadcast_dims, common_dtype, wide
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import conjugate
from tensorgraph.primitives.families import Replaceable


def _swapped(pair: Any, swap: bool) -> Any:
    return pair[::-1] if swap else pair


def of_matrices(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError
    # `dot` is quicker to call. It would take one element for a scalar, and if that is zero lose NaNs.
    return a.dot(b) if 1 < a.size < 2**14 and 1 < b.size < 2**14 else a @ b


@dataclass(frozen=True)
class MatMul(Replaceable):
    """Multiplies the matrices in the last two axes. The axes before them broadcast."""

    transpose_a: bool = False
    transpose_b: bool = False
    name = "matmul"
    compile_above = 2**23  # Multiplications.
    plain: ClassVar = {dtype: dtype for dtype in (float32, float64)}
    direct: ClassVar[dict[Any, Any]] = {}  # The registry puts those here once it knows that there is no other kernel.

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        dtype = common_dtype(self, NUMBERS, a, b)
        if a.dims is None or b.dims is None:
            return Spec(dtype, None)
        require(min(len(a.dims), len(b.dims)) >= 2, "matmul needs matrices, but got shapes {} and {}.", a.dims, b.dims)
        rows, inner = _swapped(a.dims[-2:], self.transpose_a)
        other, columns = _swapped(b.dims[-2:], self.transpose_b)
        problem = "matmul got incompatible shapes {} and {}: the inner sizes {} and {} differ."
        same_size(inner, other, problem, a.dims, b.dims, inner, other)
        return Spec(dtype, (*(broadcast_dims(self, a.dims[:-2], b.dims[:-2]) or ()), rows, columns))

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = a.mT if self.transpose_a else a, b.mT if self.transpose_b else b
        if a.itemsize == 2:
            a, b = wide(a), wide(b)
        if b.ndim > 2:
            return a @ b
        if a.ndim == 2:
            return of_matrices(a, b)
        return of_matrices(a.reshape(math.prod(a.shape[:-1]), len(b)), b).reshape(*a.shape[:-1], b.shape[1])

    def is_worth_compiling(self, args: Sequence[Any], specs: Sequence[Spec]) -> bool:
        """BLAS shares out one large product among its threads, but not a batch of small ones."""
        a, b = args
        if len(b.dims) == 2 or a.dtype not in self.plain or state.interpreting:
            return False
        each = math.prod(specs[0].dims[-2:]) * a.dims[-2 if self.transpose_a else -1]
        return each < self.compile_above <= each * math.prod(specs[0].dims[:-2])

    def transpose_left(self, cotangent: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if self.transpose_a:
            return _product_like(a, MatMul(self.transpose_b, True), conjugate(b), cotangent)
        return _product_like(a, MatMul(False, not self.transpose_b), cotangent, conjugate(b))

    def transpose_right(self, cotangent: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if self.transpose_b:
            return _product_like(b, MatMul(True, self.transpose_a), cotangent, conjugate(a))
        return _product_like(b, MatMul(not self.transpose_a, False), conjugate(a), cotangent)

    def batch(self, batch: Any, a: Tensor, b: Tensor) -> Tensor:
        if not batch.mapped[1] and rank(a) == 3 and rank(b) == 2 and not self.transpose_a:
            return batch.split(self(batch.merged(a), b), dims(a)[1])  # One tall product.
        return self(*batch.aligned(a, b))

    def lower(self, shape: Shape, a: Array, b: Array) -> Array:
        def element(x: Array, index: Shape, position: Shape, swap: bool) -> Expr:
            return x[(*broadcast_index(index[:-2], shape[:-2], x.shape[:-2]), *_swapped(position, swap))]

        def at(index: Shape) -> Expr:
            def factors(k: Shape) -> tuple[Expr, Expr]:
                left = element(a, index, (index[-2], *k), self.transpose_a)
                return left, element(b, index, (*k, index[-1]), self.transpose_b)

            return scalar.dot([a.shape[-2 if self.transpose_a else -1]], factors)

        return Array(a.dtype, shape, at)


@deferrable
def _product_like(operand: Tensor, product: MatMul, a: Tensor, b: Tensor) -> Tensor:
    """The product, summed over the batch axes that `operand` lacks."""
    if rank(operand) == 2 < rank(a) == rank(b) and product == MatMul(True, False):
        # The gradient of shared weights: one long product, instead of many that are then added.
        a, b = (views.reshape(x, [math.prod(dims(x)[:-1]), dims(x)[-1]]) for x in (a, b))
    result = product(a, b)
    return result if rank(result) == 2 else views.unbroadcast(result, operand)
