"""Norms of vectors and matrices."""

import math
import numbers
from typing import Any

from tensorgraph.graph.basics import rank
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_axes
from tensorgraph.ops.reductions import reduce_euclidean_norm
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.reductions import keep_axes, reduce


def _vector_norm(x: Tensor, order: Any, axes: tuple[int, ...]) -> Tensor:
    if order in ("euclidean", 2):
        return reduce_euclidean_norm(x, axes)
    if not isinstance(order, numbers.Real) or order <= 0:
        raise ValueError(f"The ord of a vector norm must be 'euclidean' or a positive number, not {order!r}.")
    if order in (1, math.inf):
        return reduce("add" if order == 1 else "max", abs(x), axes)
    total = reduce("add", abs(x) ** order, axes)
    return ew.where(total == 0, 0, total ** (1 / order))  # So that the gradient at zero is zero.


def _matrix_norm(x: Tensor, order: Any, axes: tuple[int, ...]) -> Tensor:
    if order in ("euclidean", "fro"):
        return reduce_euclidean_norm(x, axes)
    if order not in (1, 2, math.inf):
        raise ValueError(f"The ord of a matrix norm must be 'euclidean', 'fro', 1, 2 or inf, not {order!r}.")
    x = views.permute(x, [*(axis for axis in range(rank(x)) if axis not in axes), *axes])
    if order == 2:
        from tensorgraph.ops.linalg.solvers import svd  # Kept out of `import tensorgraph`.

        sizes = svd(x, compute_uv=False)
    else:
        sizes = reduce("add", abs(x), [rank(x) - (2 if order == 1 else 1)])
    return reduce("max", sizes, [rank(sizes) - 1])


@deferrable
def norm(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None, name: str | None = None
) -> Tensor:
    """The norm of the vectors along one axis, of the matrices in two, or of everything as one vector."""
    x, axis = convert(tensor), static(axis)
    axes, matrices = as_axes(axis, rank(x)), isinstance(axis, list) and len(axis) == 2
    result = ew.cast((_matrix_norm if matrices else _vector_norm)(x, ord, axes), x.dtype)
    return keep_axes(result, sorted(axes)) if keepdims else result


def normalize(tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The tensor divided by its norm, and that norm."""
    x = convert(tensor)
    size = norm(x, ord, axis, keepdims=True)
    return x / size, size
