"""Convolution and pooling.

TensorFlow's CPU kernels cover less than our primitives do, so a rule first rewrites what they lack: one
axis of space, explicit padding, groups and dilation.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.convolution import Conv, ConvFilterGrad, ConvInputGrad, Convolution
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.pooling import AvgPool, AvgPoolGrad, MaxPool, MaxPoolGrad, MaxPoolGradGrad, Pool
from tensorgraph.primitives.windows import Geometry
from tensorgraph.savedmodel.exporting import op, saves, vector
from tensorgraph.savedmodel.importing import loads, sizes_of, unsupported

# For two and for three axes of space.
OPS = {
    Conv: ("Conv2D", "Conv3D"),
    ConvInputGrad: ("Conv2DBackpropInput", "Conv3DBackpropInputV2"),
    ConvFilterGrad: ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2"),
    MaxPool: ("MaxPool", "MaxPool3D"),
    MaxPoolGrad: ("MaxPoolGrad", "MaxPool3DGrad"),
    MaxPoolGradGrad: ("MaxPoolGradGrad", "MaxPool3DGradGrad"),
    AvgPool: ("AvgPool", "AvgPool3D"),
    AvgPoolGrad: ("AvgPoolGrad", "AvgPool3DGrad"),
}
# What each operand and then the result is shaped like: the input (x), the filter (w) or the output (y).
ROLES = {
    Conv: "xwy", ConvInputGrad: "ywx", ConvFilterGrad: "xyw", MaxPool: "xy", MaxPoolGrad: "xyyx",
    MaxPoolGradGrad: "xyxy", AvgPool: "xy", AvgPoolGrad: "yx",
}  # fmt: skip
DEPTHWISE = {
    Conv: "DepthwiseConv2dNative",
    ConvInputGrad: "DepthwiseConv2dNativeBackpropInput",
    ConvFilterGrad: "DepthwiseConv2dNativeBackpropFilter",
}


def _is_padded(geometry: Geometry) -> bool:
    return any(map(any, geometry.padding or ()))


def _attrs(geometry: Geometry) -> dict[str, Any]:
    attrs: dict[str, Any] = {"strides": [1, *geometry.strides, 1], "padding": "VALID" if geometry.padding else "SAME"}
    if _is_padded(geometry):
        amounts = [amount for pair in geometry.padding or () for amount in pair]
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *amounts, 0, 0]}
    return attrs | ({"dilations": [1, *geometry.dilations, 1]} if max(geometry.dilations) > 1 else {})


def _changed(primitive: Any, **geometry: Any) -> Any:
    return dataclasses.replace(primitive, geometry=dataclasses.replace(primitive.geometry, **geometry))


def _roles(primitive: Any, args: Sequence[Any]) -> tuple[str, Sequence[Tensor], Sequence[Any]]:
    """The roles of a primitive, its tensors with their rank, and its sizes."""
    roles, open_sizes = ROLES[type(primitive)], [-1] * primitive.geometry.rank
    tensors = [views.EnsureShape()(x, *open_sizes) if x.dims is None else x for x in args[: len(roles) - 1]]
    return roles, tensors, args[len(tensors) :]


def _in_two_axes(primitive: Any, *args: Any) -> Tensor:
    """Adds an axis of size 1, in front of the one axis of space."""
    roles, tensors, sizes = _roles(primitive, args)
    geometry = primitive.geometry
    padding = geometry.padding and ((0, 0), *geometry.padding)
    primitive = _changed(primitive, strides=(1, *geometry.strides), dilations=(1, *geometry.dilations), padding=padding)
    if isinstance(primitive, Pool):
        primitive = dataclasses.replace(primitive, kernel=(1, *primitive.kernel))

    def wider(shape: Sequence[Any], role: str) -> list[Any]:
        return [1, *shape] if role == "w" else [shape[0], 1, *shape[1:]]

    tensors = [views.reshape(x, wider(dims(x), role)) for x, role in zip(tensors, roles)]
    result = primitive(*tensors, *(sizes and wider(sizes, roles[-1])))
    return views.reshape(result, [n for k, n in enumerate(dims(result)) if k != (roles[-1] != "w")])


def _padded_first(primitive: Any, *args: Any) -> Tensor:
    roles, tensors, sizes = _roles(primitive, args)
    before, after = ([0, *amounts, 0] for amounts in zip(*primitive.geometry.padding))
    dtype = tensors[0].dtype
    fill = convert(scalar.identity("max", dtype) if isinstance(primitive, Pool) else 0, dtype)
    tensors = [slicing.Pad()(x, fill, *before, *after) if role == "x" else x for x, role in zip(tensors, roles)]
    valid = _changed(primitive, padding=((0, 0),) * len(before[2:]))
    if roles[-1] != "x":
        return valid(*tensors, *sizes)
    result = valid(*tensors, *(size + a + b for size, a, b in zip(sizes, before, after)))
    return slicing.Slice()(result, *before, *(sizes or dims(args[0])), *[1] * len(before))


def _by_group(primitive: Convolution, groups: int, *args: Any) -> Tensor:
    _, tensors, sizes = _roles(primitive, args)
    last, results = primitive.geometry.rank - 1, []
    for group in range(groups):
        parts = [slicing.slice_axis(x, last, group * (n := dims(x)[last] // groups), n) for x in tensors]
        results.append(primitive(*parts, *(sizes and (*sizes[:-1], sizes[-1] // groups))))
    return slicing.Concat(last)(*results)


def _undilated(primitive: Convolution, filter_sizes: Sequence[Any], *args: Any) -> Tensor:
    """With zeros between the weights."""
    geometry = primitive.geometry
    plain = _changed(primitive, dilations=(1,) * len(geometry.dilations))
    spread = [*geometry.spans(filter_sizes[:-2]), *filter_sizes[-2:]]
    taps = [*[0] * geometry.rank, *filter_sizes, *geometry.dilations, 1, 1]
    if isinstance(primitive, ConvFilterGrad):
        return slicing.Slice()(plain(*args[:2], *spread), *taps)
    return plain(args[0], slicing.Update()(views.zeros(spread, args[1].dtype), args[1], *taps), *args[2:])


@saves(Convolution)
def save_convolution(primitive: Convolution, *args: Any) -> Tensor | None:
    geometry, (roles, tensors, sizes) = primitive.geometry, _roles(primitive, args)
    if geometry.rank not in (4, 5):
        return _in_two_axes(primitive, *args) if geometry.rank == 3 else None
    if geometry.rank == 5 and _is_padded(geometry):
        return _padded_first(primitive, *args)
    shapes = dict(zip(roles, [*map(dims, tensors), sizes]))
    x, w = shapes["x"], shapes["w"]
    is_plain = isinstance(primitive, Conv) and geometry.rank == 4  # The one kernel that does everything.
    if max(geometry.dilations) > 1 and not is_plain:
        return _undilated(primitive, w, *tensors, *sizes)
    groups = x[-1] // w[-2] if type(x[-1]) is type(w[-2]) is int else 1
    kind, attrs = OPS[type(primitive)][geometry.rank - 4], _attrs(geometry)
    if groups > 1 and not is_plain:
        return _by_group(primitive, groups, *args)
    if isinstance(primitive, Conv):
        return op(kind, *tensors, **attrs)
    if isinstance(primitive, ConvInputGrad):
        return op(kind, vector(sizes, int32), tensors[1], tensors[0], **attrs)
    return op(kind, tensors[0], vector(sizes, int32), tensors[1], **attrs)


@saves(Pool)
def save_pool(primitive: Pool, *args: Any) -> Tensor | None:
    geometry, (_, tensors, sizes) = primitive.geometry, _roles(primitive, args)
    if geometry.rank not in (4, 5):
        return _in_two_axes(primitive, *args) if geometry.rank == 3 else None
    if _is_padded(geometry):
        return None if isinstance(primitive, AvgPool | AvgPoolGrad) else _padded_first(primitive, *args)
    kind = OPS[type(primitive)][geometry.rank - 4]
    shape = [vector(sizes, int32)] if sizes else []
    return op(kind, *shape, *tensors, ksize=[1, *primitive.kernel, 1], **_attrs(geometry))


def _load(kind: Any, depthwise: bool) -> Any:
    def window_op(
        *args: Any,
        strides: Sequence[int],
        padding: str,
        ksize: Sequence[int] = (),
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
        data_format: str = "NHWC",
    ) -> Tensor:
        count, first = len(strides), data_format.startswith("NC")

        def space(values: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(values[2:] if first else values[1:-1])

        if any(math.prod(steps) != math.prod(space(steps)) for steps in (ksize, strides, dilations)):
            raise unsupported("a window or a stride across channels or across the batch")
        pairs = space(list(zip(explicit_paddings[::2], explicit_paddings[1::2])) or [(0, 0)] * count)
        geometry = Geometry(space(strides), space(dilations or [1] * count), None if padding == "SAME" else pairs)
        primitive = kind(space(ksize), geometry) if ksize else kind(geometry)
        if kind in (ConvInputGrad, AvgPoolGrad):
            args = (*args[:0:-1], *sizes_of(args[0]))
        elif kind is ConvFilterGrad:
            args = (args[0], args[2], *sizes_of(args[1]))
        roles, tensors, sizes = _roles(primitive, args)

        def ours(shape: Sequence[Any], role: str) -> Sequence[Any]:
            if role == "w":
                return (*shape[:2], 1, shape[2] * shape[3]) if depthwise else shape
            return (shape[0], *shape[2:], shape[1]) if first else shape

        def moved(x: Tensor, role: str) -> Tensor:
            if role == "w":
                return views.reshape(x, ours(dims(x), role)) if depthwise else x
            return views.move_axis(x, 1, -1) if first else x

        result = primitive(*map(moved, tensors, roles), *(sizes and ours(sizes, roles[-1])))
        if roles[-1] == "w":
            return views.reshape(result, sizes) if depthwise else result
        return views.move_axis(result, count - 1, 1) if first else result

    return window_op


for _primitive, _kinds in OPS.items():
    loads(*_kinds)(_load(_primitive, depthwise=False))
for _primitive, _kind in DEPTHWISE.items():
    loads(_kind)(_load(_primitive, depthwise=True))


def _load_with_operands(kind: Any) -> None:
    """The form of a pool that takes its window and its strides as its last operands."""

    @loads(f"{OPS[kind][0]}V2", attrs=["padding", "data_format"])
    def pool(*args: Tensor, **attrs: Any) -> Tensor:
        return _load(kind, depthwise=False)(*args[:-2], ksize=static(args[-2]), strides=static(args[-1]), **attrs)


for _primitive in (MaxPool, MaxPoolGrad, MaxPoolGradGrad):
    _load_with_operands(_primitive)
