"""Affine maps, convolutions and embeddings."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.parametric.directory import Parameters, Place
from tensorgraph.parametric.initializers import UniformInitializer, glorot
from tensorgraph.parametric.windows import Sizes, channels_last, padded, per_axis

Change = Callable[[Any], Any] | None


def _changed(parameter: Any, change: Change) -> Any:
    return parameter if change is None else change(parameter)


def affine(
    inp: Any,
    n_outmaps: int | Sequence[int],
    params: Place = None,
    base_axis: int = 1,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Change = None,
    apply_b: Change = None,
    name: str | None = None,
) -> tf.Tensor:
    """A dense layer over the axes from `base_axis` on, with `W` [inputs, *n_outmaps] and `b` [*n_outmaps]."""
    x = tf.convert_to_tensor(inp)
    get, outputs = Parameters(params, name, x.dtype, fix_parameters), np.ravel(n_outmaps).tolist()
    inputs = x.shape[base_axis:].num_elements()
    w_init = glorot(inputs or 1, math.prod(outputs), rng) if w_init is None else w_init
    w = _changed(get("W", [inputs, *outputs], w_init), apply_w)
    y = tf.reshape(x, [-1, inputs]) @ tf.reshape(w, [inputs, -1])
    y = tf.reshape(y, [*sizes(x)[:base_axis], *outputs])
    return y + _changed(get("b", outputs, b_init), apply_b) if with_bias else y


class _Filters:
    """The arguments that a convolution and its transpose share, checked, with a size for each axis of space."""

    def __init__(
        self,
        x: tf.Tensor,
        outmaps: int,
        kernel: Any,
        pad: Sizes,
        stride: Sizes,
        dilation: Sizes,
        group: int,
        channel_last: bool,
        base_axis: int,
    ) -> None:
        self.axes = n = len(x.shape) - base_axis % len(x.shape) - 1
        if not 1 <= n <= 3 or (np.ndim(kernel) and len(kernel) != n):
            raise ValueError(
                f"An input of shape {x.shape} does not fit the kernel {kernel}: after {base_axis} axes of samples "
                "come the channels, and one axis for each of the kernel's."
            )
        channels = x.shape[-1 if channel_last else base_axis]
        if channels is None or channels % group or outmaps % group:
            raise ValueError(f"{channels} input and {outmaps} output channels cannot be split into {group} groups.")
        self.channels, self.group, self.channel_last = channels, group, channel_last
        self.kernel, self.pad = per_axis(kernel, n, 1, "kernel"), per_axis(pad, n, 0, "pad")
        self.stride, self.dilation = per_axis(stride, n, 1, "stride"), per_axis(dilation, n, 1, "dilation")

    def weights(self, get: Parameters, first: int, second: int, initializer: Any, rng: Any, change: Change) -> Any:
        """`W`, which is stored as [first, second / group, *kernel], in the order [*kernel, second / group, first]."""
        n, kernel, each = self.axes, self.kernel, second // self.group
        shape, order = [first, each, *kernel], [*range(2, n + 2), 1, 0]
        if self.channel_last:
            shape, order = [first, *kernel, each], [*range(1, n + 2), 0]

        def by_keras(_: Any) -> np.ndarray:  # It finds the fans at the end of a shape.
            return np.transpose(initializer([*kernel, each, first]), np.argsort(order))

        initializer = glorot(second * math.prod(kernel), first, rng) if initializer is None else initializer
        is_keras = type(initializer).__module__.startswith("tensorgraph.keras")
        return tf.transpose(_changed(get("W", shape, by_keras if is_keras else initializer), change), order)


def convolution(
    inp: Any,
    outmaps: int,
    kernel: int | Sequence[int],
    params: Place = None,
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Change = None,
    apply_b: Change = None,
    name: str | None = None,
) -> tf.Tensor:
    """A convolution over one to three axes, with `W` [outmaps, channels / group, *kernel] and `b` [outmaps]."""
    x = tf.convert_to_tensor(inp)
    get = Parameters(params, name, x.dtype, fix_parameters)
    filters = _Filters(x, outmaps, kernel, pad, stride, dilation, group, channel_last, base_axis)
    w = filters.weights(get, outmaps, filters.channels, w_init, rng, apply_w)

    def convolve(x: tf.Tensor) -> tf.Tensor:
        x = padded(x, filters.pad, filters.pad)
        y = tf.nn.convolution(x, w, filters.stride, "VALID", dilations=filters.dilation)
        return y + _changed(get("b", [outmaps], b_init), apply_b) if with_bias else y

    return channels_last(convolve, x, filters.axes, channel_last)


def deconvolution(
    inp: Any,
    outmaps: int,
    kernel: int | Sequence[int],
    params: Place = None,
    pad: Sizes = None,
    stride: Sizes = None,
    dilation: Sizes = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Sizes = None,
    w_init: Any = None,
    b_init: Any = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Any = None,
    with_bias: bool = True,
    apply_w: Change = None,
    apply_b: Change = None,
    name: str | None = None,
) -> tf.Tensor:
    """The transpose of a convolution, with `W` [channels, outmaps / group, *kernel] and `b` [outmaps]."""
    x = tf.convert_to_tensor(inp)
    get = Parameters(params, name, x.dtype, fix_parameters)
    filters = _Filters(x, outmaps, kernel, pad, stride, dilation, group, channel_last, base_axis)
    extra = per_axis(output_padding, filters.axes, 0, "output_padding")
    w = filters.weights(get, filters.channels, outmaps, w_init, rng, apply_w)

    def spread(x: tf.Tensor) -> tf.Tensor:
        batch, *space, _ = sizes(x)
        axes = zip(space, filters.kernel, filters.stride, filters.dilation)
        full = [batch, *((size - 1) * s + (k - 1) * d + 1 for size, k, s, d in axes), outmaps // group]
        groups = [
            tf.nn.conv_transpose(part, own, full, filters.stride, "VALID", dilations=filters.dilation)
            for part, own in zip(tf.split(x, group, -1), tf.split(w, group, -1))
        ]
        y = padded(tf.concat(groups, -1), [0] * filters.axes, extra)[:, *(slice(p, -p or None) for p in filters.pad)]
        return y + _changed(get("b", [outmaps], b_init), apply_b) if with_bias else y

    return channels_last(spread, x, filters.axes, channel_last)


def embed(
    inp: Any,
    n_inputs: int,
    n_features: int,
    params: Place = None,
    initializer: Any = None,
    fix_parameters: bool = False,
    apply_w: Change = None,
    name: str | None = None,
) -> tf.Tensor:
    """The rows of `W` [n_inputs, n_features] that the integers of `inp` name."""
    initializer = UniformInitializer((-(3**0.5), 3**0.5)) if initializer is None else initializer
    w = Parameters(params, name, tf.float32, fix_parameters)("W", [n_inputs, n_features], initializer)
    return tf.gather(_changed(w, apply_w), inp)
