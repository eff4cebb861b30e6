"""Asking for a tensor's shape, and seeing the same elements in another."""

from collections.abc import Sequence
from typing import Any

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.graph import basics
from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, int32
from tensorgraph.graph.errors import NotYetKnown
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Sym, dims_of, is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shortcuts
from tensorgraph.ops.arguments import (
    as_axes,
    as_axis,
    as_scalar,
    as_sizes,
    as_vector,
    pick,
    product,
    with_any_rank,
    with_axis,
)
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.checks import broadcast_dims
from tensorgraph.primitives.deferred import deferrable


@deferrable
def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The sizes of a tensor as a vector, which also has those that are not known while tracing."""
    return as_vector(dims(convert(input)), as_dtype(out_type or int32))


def shape_n(input: Sequence[Any], out_type: Any = int32, name: str | None = None) -> list[Tensor]:
    """The shape of each tensor."""
    return [shape(x, out_type) for x in input]


@deferrable
def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The number of elements."""
    return as_scalar(product(dims(convert(input))), as_dtype(out_type or int32))


@deferrable
def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes."""
    return convert(basics.rank(convert(input)), int32)


def identity(input: Any, name: str | None = None) -> Any:
    """A new tensor with the same value."""
    if isinstance(input, IndexedSlices):
        return IndexedSlices(identity(input.values), input.indices, input.dense_shape)
    return views.identity(convert(input))


def identity_n(input: Sequence[Any], name: str | None = None) -> list[Tensor]:
    """New tensors with the same values."""
    return [identity(x) for x in input]


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """The same value, which gradients treat as a constant."""
    return views.stop_gradient(convert(input))


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, checked against a shape that may be partly unknown, and known to have it from here on."""
    return views.ensure_shape(convert(x), dims_of(shape))


@shortcuts.reshape
@deferrable
def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1, and takes up the rest."""
    return views.reshape(convert(tensor), as_sizes(shape))


@shortcuts.transpose
@deferrable
def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Tensor:
    """`a` with its axes in the order `perm`, or else reversed."""
    x = ew.conjugate(convert(a)) if conjugate else convert(a)
    if perm is None:
        return views.permute(x, range(basics.rank(x))[::-1])
    order = as_sizes(perm, None if x.dims is None else len(x.dims), "The permutation")
    return views.permute(x, as_axes(order, len(order)))


@shortcuts.expand_dims
@deferrable
def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """`input` with a new axis of size 1."""
    x = convert(input)
    return with_axis(x, as_axis(axis, basics.rank(x) + 1))


@deferrable
def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`input` without the given axes, which must have size 1, or else without all such axes."""
    x = convert(input)
    if axis is None or not as_sizes(axis):
        return with_any_rank(_squeeze_all, x)
    sizes = dims(x)
    axes = as_axes(axis, len(sizes))
    for k in axes:
        require(sizes[k] == 1, "Cannot squeeze axis {} of shape {}: its size is not 1.", k, sizes)
    return views.reshape(x, [n for k, n in enumerate(sizes) if k not in axes])


def _squeeze_all(x: Tensor) -> Tensor:
    if not is_static(x.dims):
        raise NotYetKnown("squeeze needs an axis, or sizes that are known while tracing.")
    return views.reshape(x, [n for n in x.dims if n != 1])


@deferrable
def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """`input` repeated along new axes and those of size 1."""
    return views.broadcast(convert(input), as_sizes(shape))


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The TensorShape that two others broadcast to."""
    sizes = broadcast_dims(views.Broadcast(), dims_of(shape_x), dims_of(shape_y))
    return TensorShape(None if sizes is None else [None if isinstance(n, Sym) else n for n in sizes])


@deferrable
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape vector that two others broadcast to."""
    x, y = as_sizes(shape_x), as_sizes(shape_y)
    sizes = []
    for a, b in zip([1] * (len(y) - len(x)) + x, [1] * (len(x) - len(y)) + y):
        require((a == b) | (a == 1) | (b == 1), "The shapes {} and {} do not broadcast.", x, y)
        sizes.append(pick(a == 1, b, a) if type(b) is not int or b == 1 else b)
    return as_vector(sizes, shape_x.dtype if isinstance(shape_x, Tensor) else int32)
