"""Dense factorizations and solvers of the matrices in the last two axes. They run on the host, in LAPACK."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorgraph.graph.backprop import dense
from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.errors import DTypeError, OperandError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Dim, Dims, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.checks import INEXACT, broadcast_dims, choose, common_dtype


def adjoint(x: Tensor) -> Tensor:
    return ew.conjugate(views.move_axis(x, -1, -2))


def offsets(rows: Any, columns: Any) -> Tensor:
    """Which diagonal each element of a matrix is on: 0 is the main one, and those above it are positive."""
    return views.Iota(int32)(columns) - views.reshape(views.Iota(int32)(rows), [rows, 1])


def as_row(x: Tensor) -> Tensor:
    return views.reshape(x, [*dims(x)[:-1], 1, dims(x)[-1]])


def as_column(x: Tensor) -> Tensor:
    return views.reshape(x, [*dims(x), 1])


def eye_like(x: Tensor) -> Tensor:
    return views.broadcast_like(ew.cast(_offsets(x) == 0, x.dtype), x)


def _offsets(x: Tensor) -> Tensor:
    return offsets(*dims(x)[-2:])


def _lower_half(x: Tensor) -> Tensor:
    """What is below the diagonal, and half of the diagonal."""
    return ew.where(_offsets(x) < 0, x, ew.where(_offsets(x) == 0, x / 2, 0))


def _hermitian(x: Tensor) -> Tensor:
    return x + adjoint(x)


def _reciprocal(x: Tensor) -> Tensor:
    """1 / x, and 0 where x is 0: on the diagonal of the gaps between eigenvalues, or where they repeat."""
    return ew.where(x == 0, 0, 1 / x)


def _gaps(values: Tensor) -> Tensor:
    return as_row(values) - as_column(values)


def _smaller(a: Dim, b: Dim) -> Dim:
    return a if a == b else choose(a < b, a, b)


def _finite_only(function: Any, x: np.ndarray, **options: Any) -> Any:
    """LAPACK's iterations fail or hang on an infinity or a NaN. Such a matrix gives NaN instead."""
    bad = ~np.isfinite(x).all((-2, -1))
    results = function(np.where(bad[..., None, None], 0, x), **options)
    results = list(results) if isinstance(results, tuple) else [results]
    for result in results:
        result[bad] = np.nan
    return results


class Factorization(Primitive):
    def matrix(self, x: Tensor) -> Dims:
        if common_dtype(self, INEXACT, x).size < 4:
            raise DTypeError(f"{self.name} needs at least single precision, not {x.dtype.name}.")
        require(rank(x) >= 2, "{} needs matrices, but got shape {}.", self.name, x.dims)
        return x.dims

    def square(self, x: Tensor) -> Dims:
        *batch, rows, columns = self.matrix(x)
        size = same_size(rows, columns, "{} needs square matrices, but got shape {}.", self.name, x.dims)
        return (*batch, size, size)

    def batch(self, batch: Any, *args: Tensor) -> Any:
        return self(*batch.aligned(*args))


@dataclass(frozen=True)
class Cholesky(Factorization):
    """Reads the lower triangle. That of the result is NaN if the matrix is not positive definite."""

    def infer(self, x: Tensor) -> Spec:
        return Spec(x.dtype, self.square(x))

    def reference(self, x: np.ndarray) -> np.ndarray:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(x)
        return np.stack(list(map(self.reference, x))) if x.ndim > 2 else np.tril(np.full_like(x, np.nan))

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [factor], solve = node.outputs, TriangularSolve(adjoint=True)
        middle = _lower_half(adjoint(factor) @ cotangents[0])
        return [_hermitian(solve(factor, adjoint(solve(factor, middle)))) / 2]


@dataclass(frozen=True)
class Solve(Factorization):
    """The x for which a @ x, or adjoint(a) @ x, is b."""

    adjoint: bool = False

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        problem = ("Cannot solve a matrix of shape {} for a right-hand side of shape {}.", a.dims, b.dims)
        size = same_size(self.square(a)[-1], self.matrix(b)[-2], *problem)
        batch = broadcast_dims(self, a.dims[:-2], b.dims[:-2]) or ()
        return Spec(common_dtype(self, INEXACT, a, b), (*batch, size, b.dims[-1]))

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        try:
            return self.solve(a.mT.conj() if self.adjoint else a, b)
        except np.linalg.LinAlgError:
            raise OperandError("The matrix is not invertible.") from None

    def solve(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.linalg.solve(a, b)

    def used(self, a: Tensor) -> Tensor:
        return a

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        (a, b), [x] = node.args, node.outputs
        for_b = replace(self, adjoint=not self.adjoint)(a, cotangents[0])
        left, right = (x, for_b) if self.adjoint else (for_b, x)
        for_a = views.unbroadcast(self.used(-(left @ adjoint(right))), a) if wanted[0] else None
        return [for_a, views.unbroadcast(for_b, b)]


@dataclass(frozen=True)
class TriangularSolve(Solve):
    """Reads the lower triangle of the matrix, or else the upper one."""

    upper: bool = False

    def solve(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.upper != self.adjoint:
            return _substitute(a, b)
        return _substitute(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]

    def used(self, a: Tensor) -> Tensor:
        return ew.where(_offsets(a) >= 0 if self.upper else _offsets(a) <= 0, a, 0)


def _substitute(upper: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NumPy has only the general solver, whose cubic cost this confines to small blocks."""
    half = upper.shape[-1] // 2
    if half <= 32:
        return np.linalg.solve(np.triu(upper), b)
    last = _substitute(upper[..., half:, half:], b[..., half:, :])
    rest = b[..., :half, :] - np.ascontiguousarray(upper[..., :half, half:]) @ last
    return np.concatenate([_substitute(upper[..., :half, :half], rest), last], -2)


@dataclass(frozen=True)
class LogDeterminant(Factorization):
    """The sign of the determinant, and the logarithm of its absolute value."""

    multiple = True

    def infer(self, x: Tensor) -> list[Spec]:
        return [Spec(x.dtype, self.square(x)[:-2])] * 2

    def reference(self, x: np.ndarray) -> Any:
        return np.linalg.slogdet(x)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [x], (for_sign, scale) = node.args, map(dense, cotangents, node.outputs)
        if x.dtype.is_complex:
            scale = ew.make_complex(ew.real(scale), ew.imag(for_sign * ew.conjugate(node.outputs[0])))
        return [as_column(as_column(scale)) * Solve(adjoint=True)(x, eye_like(x))]


@dataclass(frozen=True)
class Lu(Factorization):
    """Both factors in one matrix, L without its diagonal of ones, and the order of the rows."""

    multiple = True

    def infer(self, x: Tensor) -> list[Spec]:
        return [Spec(x.dtype, self.square(x)), Spec(int32, self.square(x)[:-1])]

    def reference(self, x: np.ndarray) -> Any:
        x, order = x.copy(), np.broadcast_to(np.arange(x.shape[-1]), x.shape[:-1]).copy()
        batch = np.indices(x.shape[:-2], sparse=True)
        for k in range(x.shape[-1]):
            here, pivot = (*batch, k), (*batch, k + np.abs(x[..., k:, k]).argmax(-1))
            for rows in (x, order):
                rows[here], rows[pivot] = rows[pivot].copy(), rows[here].copy()
            require(bool(x[..., k, k].all()), "The matrix is not invertible.")
            x[..., k + 1 :, k] /= x[..., k, k, None]
            x[..., k + 1 :, k + 1 :] -= x[..., k + 1 :, k, None] * x[..., k, None, k + 1 :]
        return x, order


@dataclass(frozen=True)
class Qr(Factorization):
    full: bool = False
    multiple = True

    def infer(self, x: Tensor) -> list[Spec]:
        *batch, rows, columns = self.matrix(x)
        inner = rows if self.full else _smaller(rows, columns)
        return [Spec(x.dtype, (*batch, rows, inner)), Spec(x.dtype, (*batch, inner, columns))]

    def reference(self, x: np.ndarray) -> Any:
        return np.linalg.qr(x, "complete" if self.full else "reduced")

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [x], (q, r), (for_q, for_r) = node.args, node.outputs, map(dense, cotangents, node.outputs)
        last, (inner, columns) = rank(x) - 1, dims(r)[-2:]
        require(inner <= columns, "qr has no gradient with full_matrices for a tall matrix: {}.", x.dims)
        # A wide matrix is a square one, followed by columns that only q acts on.
        square, for_square = (slicing.slice_axis(y, last, 0, inner) for y in (r, for_r))
        rest, for_rest = (slicing.slice_axis(y, last, inner, columns - inner) for y in (x, for_r))
        for_q = for_q + rest @ adjoint(for_rest)
        middle = _hermitian(_lower_half(square @ adjoint(for_square) - adjoint(for_q) @ q))
        first = adjoint(TriangularSolve(upper=True)(square, adjoint(for_q + q @ middle)))
        return [views.reshape_like(slicing.Concat(last)(first, q @ for_rest), x)]


@dataclass(frozen=True)
class Svd(Factorization):
    """The singular values in falling order, and with `vectors` the u and v of u @ diag(s) @ adjoint(v)."""

    vectors: bool = True
    full: bool = False
    multiple = True

    def infer(self, x: Tensor) -> list[Spec]:
        *batch, rows, columns = self.matrix(x)
        count = _smaller(rows, columns)
        bases = [Spec(x.dtype, (*batch, size, size if self.full else count)) for size in (rows, columns)]
        return [Spec(x.dtype.real_dtype, (*batch, count)), *(bases if self.vectors else [])]

    def reference(self, x: np.ndarray) -> Any:
        found = _finite_only(np.linalg.svd, x, full_matrices=self.full, compute_uv=self.vectors)
        return [found[1], found[0], found[2].mT.conj()] if self.vectors else found

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [x] = node.args
        values, u, v = node.outputs if self == Svd() else Svd()(x)
        result = u * as_row(ew.cast(dense(cotangents[0], values), x.dtype)) @ adjoint(v)
        if all(cotangent is None for cotangent in cotangents[1:]):
            return [result]
        if self.full:
            problem = "svd has no gradient with full_matrices for a matrix that is not square: {}."
            require(dims(x)[-2] == dims(x)[-1], problem, x.dims)
        s, for_u, for_v = ew.cast(values, x.dtype), dense(cotangents[1], u), dense(cotangents[2], v)
        in_u, in_v, inverse = adjoint(u) @ for_u, adjoint(v) @ for_v, as_row(_reciprocal(s))
        turn_u, turn_v = in_u - adjoint(in_u), in_v - adjoint(in_v)
        middle = (turn_u * as_row(s) + as_column(s) * turn_v) * _reciprocal(_gaps(s * s))
        middle = middle + ew.where(_offsets(middle) == 0, turn_u * inverse / 2, 0)  # The complex phases.
        left = u @ middle + (for_u - u @ in_u) * inverse
        return [result + left @ adjoint(v) + u * inverse @ adjoint(for_v - v @ in_v)]


@dataclass(frozen=True)
class Eigh(Factorization):
    """The eigenvalues in rising order, and with `vectors` those too. Reads the lower triangle."""

    vectors: bool = True
    multiple = True

    def infer(self, x: Tensor) -> list[Spec]:
        return [Spec(x.dtype, self.square(x)[:-1]), Spec(x.dtype, self.square(x))][: 1 + self.vectors]

    def reference(self, x: np.ndarray) -> Any:
        return _finite_only(np.linalg.eigh if self.vectors else np.linalg.eigvalsh, np.tril(x))

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        values, v = node.outputs if self.vectors else Eigh()(*node.args)
        left = v * as_row(dense(cotangents[0], values))
        if self.vectors and cotangents[1] is not None:
            left = left + v @ (_reciprocal(_gaps(values)) * (adjoint(v) @ cotangents[1]))
        return [_lower_half(_hermitian(left @ adjoint(v)))]


@dataclass(frozen=True)
class Eig(Factorization):
    """The complex eigenvalues of any square matrix, in no order, and its eigenvectors of length 1."""

    multiple = True

    def infer(self, x: Tensor) -> list[Spec]:
        shape, dtype = self.square(x), ew.complex_dtype(x.dtype)
        return [Spec(dtype, shape[:-1]), Spec(dtype, shape)]

    def reference(self, x: np.ndarray) -> Any:
        return _finite_only(np.linalg.eig, x)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        (values, v), (for_values, for_v) = node.outputs, map(dense, cotangents, node.outputs)
        inside, diagonal = adjoint(v) @ for_v, _offsets(v) == 0
        lengthening = ew.where(diagonal, ew.cast(ew.real(inside), v.dtype), 0)
        turn = (inside - adjoint(v) @ v @ lengthening) * ew.conjugate(_reciprocal(_gaps(values)))
        middle = ew.where(diagonal, as_row(for_values), turn)
        return [ew.cast(Solve(adjoint=True)(v, middle @ adjoint(v)), node.args[0].dtype)]
