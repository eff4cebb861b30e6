"""Matrix products, factorizations and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.dtypes import DType, float32, int32
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops.arrays import replaced
from tensorgraph.ops.arguments import is_same, larger
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import factorizations, fft, slicing, views
from tensorgraph.primitives.matmul import MatMul
from tensorgraph.savedmodel.exporting import op, ops, saves, vector
from tensorgraph.savedmodel.importing import loads, sizes_of


def _conjugated(x: Tensor, adjoint: bool) -> Tensor:
    return ew.conjugate(x) if adjoint else x


@saves(MatMul)
def save_matmul(primitive: MatMul, a: Tensor, b: Tensor) -> Tensor:
    left, right = primitive.transpose_a, primitive.transpose_b
    if a.ndim == b.ndim == 2:
        return op("MatMul", a, b, transpose_a=left, transpose_b=right)
    return op("BatchMatMulV2", _conjugated(a, left), _conjugated(b, right), adj_x=left, adj_y=right)


@loads("MatMul")
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return MatMul(transpose_a, transpose_b)(a, b)


@loads("SparseMatMul", attrs=["transpose_a", "transpose_b"])
def hinted_matmul(a: Tensor, b: Tensor, **attrs: bool) -> Tensor:
    """Dense, with a hint that many elements are zero."""
    return matmul(ew.cast(a, float32), ew.cast(b, float32), **attrs)


@loads("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False, Tout: Any = None) -> Tensor:
    a, b = (ew.cast(x, Tout or x.dtype) for x in (a, b))
    return MatMul(adj_x, adj_y)(_conjugated(a, adj_x), _conjugated(b, adj_y))


@saves(fft.Fourier)
def save_fourier(primitive: fft.Fourier, x: Tensor, *length: Any) -> Tensor | None:
    if primitive.count > 3:
        return None
    suffix = f"{primitive.count}D" if primitive.count > 1 else ""
    if isinstance(primitive, fft.Fft):
        return op(("IFFT" if primitive.inverse else "FFT") + suffix, x)
    lengths = [*dims(x)[-primitive.count : -1], *(length or dims(x)[-1:])]
    return op(primitive.name.upper() + suffix, x, vector(lengths, int32))


def _fitted(x: Tensor, lengths: Sequence[Any]) -> Tensor:
    """With the last axes cut or padded to these lengths."""
    for axis, length in enumerate(lengths, rank(x) - len(lengths)):
        size = dims(x)[axis]
        if not is_same(size, length):
            amounts = replaced([0] * 2 * rank(x), rank(x) + axis, larger(length - size, 0))
            x = slicing.slice_axis(slicing.Pad()(x, views.zeros([], x.dtype), *amounts), axis, 0, length)
    return x


def _load_fourier(count: int, suffix: str) -> None:
    loads("FFT" + suffix)(lambda x: fft.Fft(count)(x))
    loads("IFFT" + suffix)(lambda x: fft.Fft(count, inverse=True)(x))
    loads("RFFT" + suffix)(lambda x, lengths: fft.Rfft(count)(_fitted(x, sizes_of(lengths))))

    @loads("IRFFT" + suffix)
    def inverse(x: Tensor, lengths: Tensor) -> Tensor:
        *outer, length = sizes_of(lengths)
        return fft.Irfft(count)(_fitted(x, [*outer, length // 2 + 1]), length)


for _count, _suffix in enumerate(["", "2D", "3D"], 1):
    _load_fourier(_count, _suffix)

# Factorizations whose op has the same results, and its attribute for each field.
SAME: dict[Any, tuple[str, dict[str, str]]] = {
    factorizations.Cholesky: ("Cholesky", {}),
    factorizations.LogDeterminant: ("LogMatrixDeterminant", {}),
    factorizations.Lu: ("Lu", {}),
    factorizations.Eig: ("Eig", {}),
    factorizations.Qr: ("Qr", {"full": "full_matrices"}),
}


@saves(*SAME)
def save_factorization(primitive: Any, x: Tensor) -> list[Tensor]:
    kind, attrs = SAME[type(primitive)]
    return ops(kind, x, **{attr: getattr(primitive, field) for field, attr in attrs.items()})


loads("Cholesky")(lambda x: factorizations.Cholesky()(x))
loads("LogMatrixDeterminant")(lambda x: factorizations.LogDeterminant()(x))
loads("Eig")(lambda x: factorizations.Eig()(x))
loads("Qr")(lambda x, *, full_matrices=False: factorizations.Qr(full_matrices)(x))


@loads("Lu")
def lu(x: Tensor, *, output_idx_type: DType = int32) -> list[Tensor]:
    factors, order = factorizations.Lu()(x)
    return [factors, ew.cast(order, output_idx_type)]


@saves(factorizations.Solve)
def save_solve(primitive: factorizations.Solve, a: Tensor, b: Tensor) -> Tensor:
    if isinstance(primitive, factorizations.TriangularSolve):
        return op("MatrixTriangularSolve", a, b, lower=not primitive.upper, adjoint=primitive.adjoint)
    if rank(a) > 2 or rank(b) > 2:  # This op does not broadcast.
        batch = dims(views.zeros([*dims(a)[:-2]], int32) + views.zeros([*dims(b)[:-2]], int32))
        a, b = (views.broadcast(x, [*batch, *dims(x)[-2:]]) for x in (a, b))
    return op("MatrixSolve", a, b, adjoint=primitive.adjoint)


loads("MatrixSolve")(lambda a, b, *, adjoint=False: factorizations.Solve(adjoint)(a, b))
loads("MatrixTriangularSolve")(
    lambda a, b, *, lower=True, adjoint=False: factorizations.TriangularSolve(adjoint, not lower)(a, b)
)


@saves(factorizations.Svd)
def save_svd(primitive: factorizations.Svd, x: Tensor) -> list[Tensor]:
    attrs = {"compute_uv": primitive.vectors, "full_matrices": primitive.full}
    values, *bases = ops("Svd", x, out=[Spec(x.dtype, None)] * 3, **attrs)
    return [ew.real(values), *(bases if primitive.vectors else [])]


@loads("Svd")
def svd(x: Tensor, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Tensor]:
    values, *bases = factorizations.Svd(compute_uv, full_matrices)(x)
    return [ew.cast(values, x.dtype), *bases]


@saves(factorizations.Eigh)
def save_eigh(primitive: factorizations.Eigh, x: Tensor) -> list[Tensor]:
    results = ops("SelfAdjointEigV2", x, out=[Spec(x.dtype, None)] * 2, compute_v=primitive.vectors)
    return results[: 1 + primitive.vectors]


loads("SelfAdjointEigV2")(lambda x, *, compute_v=True: factorizations.Eigh(compute_v)(x))
