"""Factorizations, linear systems, and functions of a whole matrix."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import as_dtype, complex128, float64, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_scalar, larger, positions
from tensorgraph.ops.linalg.matrices import as_matrices, band_part, diag_part
from tensorgraph.ops.linalg.products import matmul
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import factorizations as fz
from tensorgraph.primitives import views
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.loop import loop, repeat
from tensorgraph.primitives.reductions import reduce


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


class Lu(NamedTuple):
    lu: Tensor
    p: Tensor


def _last(op: str, x: Tensor, count: int = 1, keep: bool = False) -> Tensor:
    return reduce(op, x, range(rank(x) - count, rank(x)), keep)


def _in_double(x: Tensor) -> Tensor:
    return ew.cast(x, {"f": float64, "c": complex128}.get(x.dtype.kind, x.dtype))


def _epsilon(x: Tensor) -> float:
    return float(np.finfo(x.dtype.numpy).eps)


@deferrable
def cholesky(input: Any, name: str | None = None) -> Tensor:
    """The lower triangular L with L @ adjoint(L) equal to the input. NaN if that is not positive definite."""
    return fz.Cholesky()(convert(input))


@deferrable
def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The x for which matrix @ x is rhs."""
    return fz.Solve(bool(adjoint))(*convert_alike(matrix, rhs))


@deferrable
def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """Like solve, reading only one triangle of the matrix."""
    return fz.TriangularSolve(bool(adjoint), not lower)(*convert_alike(matrix, rhs))


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """Like solve, given the Cholesky factor of the matrix."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


@deferrable
def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse of each matrix, or of its adjoint."""
    x = as_matrices(input)
    return solve(x, fz.eye_like(x), adjoint)


@deferrable
def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return LogMatrixDeterminant(*fz.LogDeterminant()(convert(input)))


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant."""
    x = convert(input)
    sign, logarithm = slogdet(_in_double(x))  # The exponential magnifies its rounding.
    return ew.cast(sign * ew.exp(logarithm), x.dtype)


@deferrable
def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the determinant of a positive definite matrix."""
    return 2 * _last("add", ew.log(ew.real(diag_part(cholesky(matrix)))))


@deferrable
def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Qr:
    """An orthonormal q and an upper triangular r whose product is the input."""
    return Qr(*fz.Qr(bool(full_matrices))(convert(input)))


@deferrable
def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None) -> Any:
    """The (s, u, v) with u @ diag(s) @ adjoint(v) equal to the input, or only s, in falling order."""
    results = fz.Svd(bool(compute_uv), bool(full_matrices))(convert(tensor))
    return tuple(results) if compute_uv else results[0]


@deferrable
def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The eigenvalues of a Hermitian matrix in rising order, and its eigenvectors as columns."""
    return tuple(fz.Eigh()(convert(tensor)))


@deferrable
def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """The eigenvalues of a Hermitian matrix, in rising order."""
    return fz.Eigh(vectors=False)(convert(tensor))[0]


@deferrable
def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues of any square matrix, in no set order, and its eigenvectors as columns."""
    return tuple(fz.Eig()(convert(tensor)))


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    """The complex eigenvalues of any square matrix, in no set order."""
    return eig(tensor)[0]


@deferrable
def lu(input: Any, output_idx_type: Any = int32, name: str | None = None) -> Lu:
    """The factors L and U in one matrix, and the order `p` of the input's rows that gives L @ U."""
    factors, order = fz.Lu()(convert(input))
    return Lu(factors, ew.cast(order, as_dtype(output_idx_type)))


def _lu_parts(lower_upper: Any, perm: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The permutation matrix, L and U."""
    x, perm = as_matrices(lower_upper), convert(perm)
    rows = ew.cast(fz.as_column(perm) == positions(dims(x)[-1], dtype=perm.dtype), x.dtype)
    return rows, ew.where(fz.offsets(*dims(x)[-2:]) < 0, x, fz.eye_like(x)), band_part(x, 0, -1)


@deferrable
def lu_solve(lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Like solve, given the results of lu."""
    rows, lower, upper = _lu_parts(lower_upper, perm)
    return triangular_solve(upper, triangular_solve(lower, rows @ rhs), lower=False)


@deferrable
def lu_matrix_inverse(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Tensor:
    """Like inv, given the results of lu."""
    return lu_solve(lower_upper, perm, fz.eye_like(as_matrices(lower_upper)))


@deferrable
def lu_reconstruct(lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The matrix that lu gave these results for."""
    rows, lower, upper = _lu_parts(lower_upper, perm)
    return matmul(rows, lower @ upper, transpose_a=True)


def _significant(x: Tensor, values: Tensor, rcond: Any) -> Tensor:
    """Which singular values exceed a fraction of the largest. By default, those that are not rounding."""
    if rcond is None:
        rcond = as_scalar(larger(*dims(x)[-2:]), values.dtype) * _epsilon(x)
    return values > fz.as_column(convert(rcond, values.dtype) * _last("max", values))


def _pseudo_inverse(x: Tensor, rcond: Any) -> Tensor:
    s, u, v = svd(x)
    inverse = ew.cast(ew.where(_significant(x, s, rcond), 1 / s, 0), x.dtype)
    return matmul(v * fz.as_row(inverse), u, adjoint_b=True)


@deferrable
def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as zero."""
    x = as_matrices(a)
    if rcond is None:
        rcond = as_scalar(larger(*dims(x)[-2:]), x.dtype.real_dtype) * (10 * _epsilon(x))
    return _pseudo_inverse(x, rcond)


@deferrable
def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """How many singular values exceed `tol`."""
    x = as_matrices(a)
    s = svd(x, compute_uv=False)
    return _last("add", ew.cast(_significant(x, s, None) if tol is None else s > tol, int32))


@deferrable
def lstsq(matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None) -> Tensor:
    """The shortest x that minimises |matrix @ x - rhs|^2 + l2_regularizer * |x|^2.

    `fast` solves the normal equations, which need full rank. Otherwise there is no regularizer.
    """
    a, b = map(as_matrices, convert_alike(matrix, rhs))
    weight = ew.coerce(l2_regularizer, a.dtype)
    if not fast:
        require(weight == 0, "lstsq takes an l2_regularizer only with fast=True.")
        return _pseudo_inverse(a, None) @ b

    def normal(gram: Tensor, right: Tensor) -> Tensor:
        return cholesky_solve(cholesky(gram + weight * fz.eye_like(gram)), right)

    def tall() -> list[Tensor]:
        return [normal(matmul(a, a, adjoint_a=True), matmul(a, b, adjoint_a=True))]

    def wide() -> list[Tensor]:
        return [matmul(a, normal(matmul(a, a, adjoint_b=True), b), adjoint_a=True)]

    return branch(dims(a)[-2] >= dims(a)[-1], tall, wide)[0]


def _square(value: Any) -> Tensor:
    x = as_matrices(value)
    require(dims(x)[-2] == dims(x)[-1], "Expected square matrices, but got shape {}.", dims(x))
    return x


def _size(x: Tensor) -> Tensor:
    """The 1-norm of each matrix, in a shape that broadcasts against it."""
    return _last("max", _last("add", ew.absolute(views.stop_gradient(x)), keep=True), 2, keep=True)


@deferrable
def expm(input: Any, name: str | None = None) -> Tensor:
    """The matrix exponential."""
    x = _square(input)
    # Halves the matrix until Taylor's series converges fast, and squares the sum as many times.
    size = _size(x)
    halvings = ew.where((size > 1) & (size < math.inf), ew.floor(ew.log(size) / math.log(2)) + 1, 0)
    x, eye = x * ew.cast(0.5**halvings, x.dtype), fz.eye_like(x)
    total = eye
    for k in range(18 if x.dtype.real_dtype is float64 else 11, 0, -1):
        total = eye + x @ total / k

    def square(step: Tensor, y: Tensor) -> list[Tensor]:
        return [ew.where(ew.cast(step, halvings.dtype) < halvings, y @ y, y)]

    return repeat(reduce("max", ew.cast(halvings, int64)), [total], square)[0]


@deferrable
def sqrtm(input: Any, name: str | None = None) -> Tensor:
    """The principal square root of a matrix. NaN if a real matrix has no real one."""
    given = _square(input)
    x = _in_double(given)
    # Meini's cyclic reduction never inverts x, which may be singular. The factor e avoids exact zeros.
    scale = ew.cast(math.e * ew.where(_size(x) == 0, 1, _size(x)), x.dtype)
    x, eye, tolerance = x / scale, fz.eye_like(x), math.sqrt(_epsilon(x))

    def step(count: Tensor, y: Tensor, z: Tensor) -> list[Tensor]:
        y = -(y @ solve(z, y))
        return [reduce("max", _size(y) > tolerance) & (count < 60), y, z + 2 * y]

    _, y, z = loop(convert(True), [eye - x, 2 * (eye + x)], step)
    return ew.cast(ew.where(_size(y) > tolerance, math.nan, z / 4 * ew.sqrt(scale)), given.dtype)
