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


def _geometry(
    x: tf.Tensor, outmaps: int, kernel: Any, group: int, channel_last: bool, base_axis: int
) -> tuple[list[int], int]:
    """The size of the kernel, and the number of input channels."""
    spatial = len(x.shape) - base_axis % len(x.shape) - 1
    if not 1 <= spatial <= 3 or (np.ndim(kernel) and len(kernel) != spatial):
        raise ValueError(
            f"An input of shape {x.shape} does not fit the kernel {kernel}: after {base_axis} axes of samples "
            "come the channels, and one axis for each of the kernel's."
        )
    channels = x.shape[-1 if channel_last else base_axis]
    if channels is None or channels % group or outmaps % group:
        raise ValueError(f"{channels} input and {outmaps} output channels cannot be split into {group} groups.")
    return per_axis(kernel, spatial, 1, "kernel"), channels


def _kernel(
    get: Parameters, first: int, second: int, kernel: list[int], channel_last: bool, initializer: Any
) -> tuple[Any, list[int]]:
    """`W`, and the order of axes that makes it [*kernel, second, first]."""
    n = len(kernel)
    shape, order = [first, second, *kernel], [*range(2, n + 2), 1, 0]
    if channel_last:
        shape, order = [first, *kernel, second], [*range(1, n + 2), 0]

    def by_keras(_: Any) -> np.ndarray:  # It finds the fans at the end of a shape.
        return np.transpose(initializer([*kernel, second, first]), np.argsort(order))

    is_keras = type(initializer).__module__.startswith("tensorgraph.keras")
    return get("W", shape, by_keras if is_keras else initializer), order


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
    kernel, channels = _geometry(x, outmaps, kernel, group, channel_last, base_axis)
    n = len(kernel)
    pad, stride, dilation = (
        per_axis(pad, n, 0, "pad"),
        per_axis(stride, n, 1, "stride"),
        per_axis(dilation, n, 1, "dilation"),
    )
    w_init = glorot(channels * math.prod(kernel), outmaps, rng) if w_init is None else w_init
    w, order = _kernel(get, outmaps, channels // group, kernel, channel_last, w_init)
    w = tf.transpose(_changed(w, apply_w), order)

    def convolve(x: tf.Tensor) -> tf.Tensor:
        y = tf.nn.convolution(padded(x, pad, pad), w, stride, "VALID", dilations=dilation)
        return y + _changed(get("b", [outmaps], b_init), apply_b) if with_bias else y

    return channels_last(convolve, x, n, channel_last)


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
    kernel, channels = _geometry(x, outmaps, kernel, group, channel_last, base_axis)
    n = len(kernel)
    pad, stride, dilation = (
        per_axis(pad, n, 0, "pad"),
        per_axis(stride, n, 1, "stride"),
        per_axis(dilation, n, 1, "dilation"),
    )
    extra = per_axis(output_padding, n, 0, "output_padding")
    w_init = glorot(outmaps * math.prod(kernel), channels, rng) if w_init is None else w_init
    w, order = _kernel(get, channels, outmaps // group, kernel, channel_last, w_init)
    w = tf.transpose(_changed(w, apply_w), order)

    def spread(x: tf.Tensor) -> tf.Tensor:
        batch, *space, _ = sizes(x)
        full = [(size - 1) * s + (k - 1) * d + 1 for size, k, s, d in zip(space, kernel, stride, dilation)]
        groups = [
            tf.nn.conv_transpose(part, filters, [batch, *full, outmaps // group], stride, "VALID", dilations=dilation)
            for part, filters in zip(tf.split(x, group, -1), tf.split(w, group, -1))
        ]
        y = padded(tf.concat(groups, -1), [0] * n, extra)[:, *(slice(p, -p or None) for p in pad)]
        return y + _changed(get("b", [outmaps], b_init), apply_b) if with_bias else y

    return channels_last(spread, x, n, channel_last)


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
