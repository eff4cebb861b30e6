"""Convolutions. A kernel's shape is [*kernel_size, channels, filters]; a transposed one swaps the last two."""

from dataclasses import KW_ONLY
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras.configs import converted, one_of
from tensorgraph.keras.layers.core import Affine, InputSpec, positive
from tensorgraph.keras.layers.spatial import Spatial, family


class Sliding(Spatial):
    """What all the convolutions do around their own product."""

    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    dilation_rate: Any = 1
    activation: Any = None
    use_bias: bool = True

    def _setup(self) -> None:
        super()._setup()
        positive(self, *vars(self).keys() & {"filters", "groups", "depth_multiplier"})
        causal = ["causal"] * (self._ndim == 3 and not isinstance(self, Transposed))
        self.padding = one_of("padding", self.padding.lower(), "valid", "same", *causal)
        self._extents = [(size - 1) * rate + 1 for size, rate in zip(self.kernel_size, self.dilation_rate)]

    def build(self, input_shape: Any) -> None:
        channels = self._channels(input_shape)
        outputs = self._add_kernels(channels)
        self.bias = self._weight("bias", (outputs,)) if self.use_bias else None
        self.input_spec = InputSpec(axes={1 if self._first else -1: channels})

    def _add_kernels(self, channels: int) -> int:
        """Returns the number of channels of the output."""
        raise NotImplementedError

    def _convolve(self, x: Any) -> Any:
        raise NotImplementedError

    def _slide(self, x: Any, kernel: Any) -> Any:
        if self.padding == "causal":
            x = tf.pad(x, [(0, 0), (self._extents[0] - 1, 0), (0, 0)])
        padding = "SAME" if self.padding == "same" else "VALID"
        return tf.nn.convolution(x, kernel, self.strides, padding, dilations=self.dilation_rate)

    def _channels_last(self, x: Any) -> Any:
        y = self._convolve(tf.cast(x, self.dtype))
        if 0 in y.shape[1:]:
            raise ValueError(f"A kernel of size {self.kernel_size} does not fit into inputs of shape {x.shape}.")
        return y if self.bias is None else y + self.bias

    def call(self, inputs: Any) -> Any:
        return converted(self.activation)(super().call(inputs))


class Conv(Sliding, Affine):
    filters: int
    kernel_size: Any
    strides: Any
    padding: str
    data_format: Any
    dilation_rate: Any
    groups: int = 1

    def _add_kernels(self, channels: int) -> int:
        if channels % self.groups or self.filters % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {channels} channels and {self.filters} filters.")
        self.kernel = self._kernel = self._weight("kernel", (*self.kernel_size, channels // self.groups, self.filters))
        return self.filters

    def _convolve(self, x: Any) -> Any:
        return self._slide(x, self.kernel)


class Transposed(Sliding, Affine):
    filters: int
    kernel_size: Any
    strides: Any
    padding: str
    output_padding: Any = None
    data_format: Any

    def _add_kernels(self, channels: int) -> int:
        self.kernel = self._weight("kernel", (*self.kernel_size, self.filters, channels))
        return self.filters

    def _convolve(self, x: Any) -> Any:
        (batch, *space, _), same = sizes(x), self.padding == "same"
        extras = self._for_each_axis("output_padding", self.output_padding)

        def grown(size: Any, extent: int, stride: int, extra: int | None) -> Any:
            if extra is None:
                return size * stride + (0 if same else max(extent - stride, 0))
            return (size - 1) * stride + (extent % 2 if same else extent) + extra

        shape = [batch, *map(grown, space, self._extents, self.strides, extras), self.filters]
        return tf.nn.conv_transpose(x, self.kernel, shape, self.strides, self.padding.upper(), None, self.dilation_rate)


class Depthwise(Sliding):
    kernel_size: Any
    strides: Any
    padding: str
    depth_multiplier: int = 1
    data_format: Any
    _: KW_ONLY
    depthwise_initializer: Any = "glorot_uniform"
    bias_initializer: Any = "zeros"
    depthwise_regularizer: Any = None
    bias_regularizer: Any = None
    depthwise_constraint: Any = None
    bias_constraint: Any = None

    def _add_kernels(self, channels: int) -> int:
        self.kernel = self._weight("kernel", (*self.kernel_size, channels, self.depth_multiplier), "depthwise")
        return channels * self.depth_multiplier

    def _convolve(self, x: Any) -> Any:
        return self._by_channel(x, self.kernel)

    def _by_channel(self, x: Any, kernel: Any) -> Any:
        return self._slide(x, tf.reshape(kernel, [*self.kernel_size, 1, -1]))  # A group for each channel.


class Separable(Depthwise):
    filters: int
    kernel_size: Any
    strides: Any
    padding: str
    data_format: Any
    dilation_rate: Any
    _: KW_ONLY
    pointwise_initializer: Any = "glorot_uniform"
    pointwise_regularizer: Any = None
    pointwise_constraint: Any = None

    def _add_kernels(self, channels: int) -> int:
        depth, point = self.depth_multiplier, [1] * len(self.kernel_size)
        self.depthwise_kernel = self._weight("depthwise_kernel", (*self.kernel_size, channels, depth), "depthwise")
        self.pointwise_kernel = self._weight("pointwise_kernel", (*point, channels * depth, self.filters), "pointwise")
        return self.filters

    def _convolve(self, x: Any) -> Any:
        return tf.nn.convolution(self._by_channel(x, self.depthwise_kernel), self.pointwise_kernel)


Conv1D, Conv2D, Conv3D = family(Conv, "Conv{}", "Slides `filters` kernels over {}, adds a bias, and activates.")
Conv1DTranspose, Conv2DTranspose, Conv3DTranspose = family(
    Transposed, "Conv{}Transpose", "The transpose of a convolution of {}, which `strides` enlarge."
)
DepthwiseConv1D, DepthwiseConv2D = family(Depthwise, "DepthwiseConv{}", "Convolves each channel of {} alone.", (1, 2))
SeparableConv1D, SeparableConv2D = family(
    Separable, "SeparableConv{}", "Convolves each channel of {} alone, and then mixes the channels.", (1, 2)
)
