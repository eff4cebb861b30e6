"""Pooling, and the other ops that shrink or rearrange space."""

import functools
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.ops.nn.layout import Layout, taps
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.pooling import AvgPool, MaxPool


def _pool(kind: Any, x: Any, ksize: Any, strides: Any, padding: Any, layout: Layout) -> Tensor:
    return layout.apply(kind(layout.spatial(ksize, "ksize"), layout.geometry(strides, padding)), convert(x))


@deferrable
def max_pool(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The maximum of each window, over as many axes of space as the input has."""
    x = convert(input)
    return _pool(MaxPool, x, ksize, strides, padding, Layout.of(rank(x) - 2, data_format))


@deferrable
def avg_pool(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """The mean of each window, over as many axes of space as the input has. Padding does not count."""
    x = convert(input)
    return _pool(AvgPool, x, ksize, strides, padding, Layout.of(rank(x) - 2, data_format))


def max_pool1d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NWC", name: str | None = None
) -> Tensor:
    """The maximum of each window along one axis."""
    return _pool(MaxPool, input, ksize, strides, padding, Layout.of(1, data_format))


def max_pool2d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of images."""
    return _pool(MaxPool, input, ksize, strides, padding, Layout.of(2, data_format))


def max_pool3d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NDHWC", name: str | None = None
) -> Tensor:
    """The maximum of each window of volumes."""
    return _pool(MaxPool, input, ksize, strides, padding, Layout.of(3, data_format))


def avg_pool1d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NWC", name: str | None = None
) -> Tensor:
    """The mean of each window along one axis."""
    return _pool(AvgPool, input, ksize, strides, padding, Layout.of(1, data_format))


def avg_pool2d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of images."""
    return _pool(AvgPool, input, ksize, strides, padding, Layout.of(2, data_format))


def avg_pool3d(
    input: Any, ksize: Any, strides: Any, padding: Any, data_format: str = "NDHWC", name: str | None = None
) -> Tensor:
    """The mean of each window of volumes."""
    return _pool(AvgPool, input, ksize, strides, padding, Layout.of(3, data_format))


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Pooling by "MAX" or "AVG", with windows that may be dilated."""
    require(pooling_type in ("MAX", "AVG"), "pooling_type must be MAX or AVG, not {}.", pooling_type)
    layout = Layout.of(len(window_shape), data_format)
    kernel, geometry = layout.spatial(window_shape, "window_shape"), layout.geometry(strides, padding, dilations)
    if max(geometry.dilations) == 1:
        return _pool(MaxPool if pooling_type == "MAX" else AvgPool, input, kernel, strides, padding, layout)

    def dilated(x: Tensor) -> Tensor:
        if pooling_type == "MAX":
            return functools.reduce(ew.maximum, taps(x, kernel, geometry, scalar.identity("max", x.dtype)))
        ones = views.broadcast_like(convert(1, x.dtype), x)
        total, count = (functools.reduce(ew.add, taps(y, kernel, geometry, 0)) for y in (x, ones))
        return total / count

    return layout.apply(dilated, convert(input))


def space_to_depth(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Moves each square block of pixels into the channels of one pixel."""
    require(block_size >= 2, "block_size must be at least 2, not {}.", block_size)

    def move(x: Tensor) -> Tensor:
        batch, height, width, channels = dims(x)
        whole = (height % block_size == 0) & (width % block_size == 0)
        require(whole, "block_size {} must divide the height and width of {}.", block_size, dims(x))
        height, width = height // block_size, width // block_size
        blocks = views.reshape(x, [batch, height, block_size, width, block_size, channels])
        return views.reshape(views.move_axis(blocks, 2, 3), [batch, height, width, channels * block_size**2])

    return Layout.of(2, data_format).apply(move, convert(input))


def depth_to_space(input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Spreads the channels of each pixel over a square block of pixels."""
    require(block_size >= 2, "block_size must be at least 2, not {}.", block_size)

    def move(x: Tensor) -> Tensor:
        batch, height, width, channels = dims(x)
        require(channels % block_size**2 == 0, "block_size squared must divide {} channels.", channels)
        channels = channels // block_size**2
        blocks = views.move_axis(views.reshape(x, [batch, height, width, block_size, block_size, channels]), 2, 3)
        return views.reshape(blocks, [batch, height * block_size, width * block_size, channels])

    return Layout.of(2, data_format).apply(move, convert(input))
