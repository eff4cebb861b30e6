"""Convolutions: plain, grouped, depthwise and transposed."""

from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert_alike
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_sizes
from tensorgraph.ops.nn.layout import Layout
from tensorgraph.primitives import views
from tensorgraph.primitives.convolution import Conv, ConvInputGrad
from tensorgraph.primitives.deferred import deferrable


def _convolve(layout: Layout, x: Any, filters: Any, strides: Any, padding: Any, dilations: Any) -> Tensor:
    x, filters = convert_alike(x, filters)
    conv = Conv(layout.geometry(strides, padding, dilations))
    return layout.apply(lambda x: conv(x, filters), x)


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides filters [width, channels, outputs] along one axis."""
    return _convolve(Layout.of(1, data_format), input, filters, stride, padding, dilations)


def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides filters [height, width, channels, outputs] over images.

    Filters with fewer channels than the input split it into groups. `padding` is "SAME", "VALID", or a pair
    for each axis.
    """
    return _convolve(Layout.of(2, data_format), input, filters, strides, padding, dilations)


def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Slides filters [depth, height, width, channels, outputs] through volumes."""
    return _convolve(Layout.of(3, data_format), input, filters, strides, padding, dilations)


@deferrable
def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """A convolution over as many axes as the filters have."""
    x, filters = convert_alike(input, filters)
    return _convolve(Layout.of(rank(filters) - 2, data_format), x, filters, strides, padding, dilations)


def atrous_conv2d(value: Any, filters: Any, rate: int, padding: str, name: str | None = None) -> Tensor:
    """conv2d with the taps of the filters `rate` apart."""
    return conv2d(value, filters, 1, padding, dilations=rate)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Convolves each channel alone, with filters [height, width, channels, multiplier]."""
    layout = Layout.of(2, data_format)
    x, w = map(layout.ranked, convert_alike(input, filter))
    problem = ("An input of shape {} does not fit a depthwise filter of shape {}.", x.dims, w.dims)
    require(rank(x) == rank(w) == 4, *problem)
    height, width, channels, multiplier = dims(w)
    require(layout.to_last(dims(x))[-1] == channels, *problem)
    grouped = views.reshape(w, [height, width, 1, channels * multiplier])
    return _convolve(layout, x, grouped, strides, padding, dilations)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """A depthwise convolution, and then one of size 1 that mixes the channels."""
    x = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return _convolve(Layout.of(2, data_format), x, pointwise_filter, 1, "VALID", None)


def _transposed(layout: Layout, y: Any, filters: Any, shape: Any, strides: Any, padding: Any, dilations: Any) -> Tensor:
    y, filters = convert_alike(y, filters)
    op, sizes = ConvInputGrad(layout.geometry(strides, padding, dilations)), as_sizes(shape)
    require(len(sizes) == layout.axes + 2, "output_shape needs {} sizes: {}.", layout.axes + 2, sizes)
    return layout.apply(lambda y: op(y, filters, *layout.to_last(sizes)), y)


@deferrable
def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of conv1d. The filters are [width, outputs, channels]."""
    return _transposed(Layout.of(1, data_format), input, filters, output_shape, strides, padding, dilations)


@deferrable
def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of conv2d. The filters are [height, width, outputs, channels]."""
    return _transposed(Layout.of(2, data_format), input, filters, output_shape, strides, padding, dilations)


@deferrable
def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of conv3d. The filters are [depth, height, width, outputs, channels]."""
    return _transposed(Layout.of(3, data_format), input, filters, output_shape, strides, padding, dilations)


@deferrable
def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of a convolution over as many axes as `output_shape` has."""
    layout = Layout.of(len(as_sizes(output_shape)) - 2, data_format)
    return _transposed(layout, input, filters, output_shape, strides, padding, dilations)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: str, name: str | None = None
) -> Tensor:
    """The transpose of atrous_conv2d."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate)
