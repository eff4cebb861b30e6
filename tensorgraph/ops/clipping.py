"""Limiting values and lengths, usually those of gradients."""

from collections.abc import Sequence
from typing import Any

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.graph.basics import require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.ops.elementwise import add_n
from tensorgraph.ops.reductions import reduce_sum
from tensorgraph.primitives import elementwise as ew


def _values(t: Any) -> Tensor:
    return convert(t.values if isinstance(t, IndexedSlices) else t)


def _like(t: Any, values: Tensor) -> Any:
    """Clipped values, in the form that they came in."""
    before = _values(t).shape
    problem = "The limits must broadcast to the shape {} of the tensor, but made it {}."
    require(before.is_compatible_with(values.shape), problem, before, values.shape)
    return IndexedSlices(values, t.indices, t.dense_shape) if isinstance(t, IndexedSlices) else values


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """Each element, brought within the limits."""
    x = _values(t)
    return _like(t, ew.maximum(ew.minimum(x, convert(clip_value_max, x.dtype)), convert(clip_value_min, x.dtype)))


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """The tensor, scaled down where its length along the axes is above `clip_norm`."""
    x = _values(t)
    limit = ew.relu(convert(clip_norm, x.dtype))
    return _like(t, x * limit / ew.maximum(ew.sqrt(reduce_sum(x * x, axes, True)), limit))


def _listed(t_list: Any) -> list[Any]:
    if isinstance(t_list, TensorLike) or not isinstance(t_list, Sequence):
        raise TypeError(f"Expected a list of tensors, but got {type(t_list).__name__}.")
    return list(t_list)


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """The length of all the tensors taken as one vector. Entries that are None are skipped."""
    values = [_values(t) for t in _listed(t_list) if t is not None]
    total = add_n([reduce_sum(x * x) for x in values]) if values else convert(0.0)
    return ew.where(total == 0, 0, ew.sqrt(total))  # So that the gradient at zero is zero.


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """The tensors, scaled down together if their `global_norm` is above `clip_norm`, and that norm.

    If the norm is not finite, they become NaN.
    """
    norm = global_norm(t_list) if use_norm is None else convert(use_norm)
    limit = convert(clip_norm, norm.dtype)
    scale = ew.where(norm <= limit, 1, limit / norm) + (norm - norm)
    clipped = [t if t is None else _like(t, _values(t) * ew.cast(scale, _values(t).dtype)) for t in _listed(t_list)]
    return clipped, norm
