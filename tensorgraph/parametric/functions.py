"""The functions without parameters that a channels-first network needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.parametric.windows import Sizes, channels_last, padded, per_axis


class _Pooling:
    def __init__(self, kernel: int | Sequence[int], stride: Sizes, ignore_border: bool, pad: Sizes, rank: int) -> None:
        self.axes = np.size(kernel) if np.ndim(kernel) else rank - 2
        if not 1 <= self.axes <= min(rank - 1, 3):
            raise ValueError(f"The kernel {kernel} does not fit an input with {rank} axes, one being the channels.")
        self.kernel, self.pad = per_axis(kernel, self.axes, 1, "kernel"), per_axis(pad, self.axes, 0, "pad")
        self.stride = per_axis(kernel if stride is None else stride, self.axes, 1, "stride")
        self.ignore_border = ignore_border

    def __call__(self, pool: Any, x: tf.Tensor, inside: Any, beyond: Any) -> tf.Tensor:
        """`inside` fills the padding, and `beyond` the rest of the windows that stick out of it."""
        x = padded(x, self.pad, self.pad, inside)
        if not self.ignore_border:
            over = [k - 1 - (size - 1) % s for size, k, s in zip(sizes(x)[1:], self.kernel, self.stride)]
            over = [max(n, 0) if isinstance(n, int) else tf.maximum(n, 0) for n in over]
            x = padded(x, [0] * self.axes, over, beyond)
        return pool(x, self.kernel, self.stride, "VALID")


def max_pooling(
    x: Any,
    kernel: int | Sequence[int],
    stride: Sizes = None,
    ignore_border: bool = True,
    pad: Sizes = None,
    channel_last: bool = False,
) -> tf.Tensor:
    """The maximum of each window over the last axes. Without `ignore_border`, windows may stick out at the end."""
    x = tf.convert_to_tensor(x)
    pooling, lowest = _Pooling(kernel, stride, ignore_border, pad, len(x.shape)), x.dtype.min
    return channels_last(lambda x: pooling(tf.nn.max_pool, x, lowest, lowest), x, pooling.axes, channel_last)


def average_pooling(
    x: Any,
    kernel: int | Sequence[int],
    stride: Sizes = None,
    ignore_border: bool = True,
    pad: Sizes = None,
    channel_last: bool = False,
    including_pad: bool = True,
) -> tf.Tensor:
    """The mean of each window over the last axes. The zeros of `pad` count if `including_pad`."""
    x = tf.convert_to_tensor(x)
    pooling = _Pooling(kernel, stride, ignore_border, pad, len(x.shape))

    def average(x: tf.Tensor) -> tf.Tensor:
        y = pooling(tf.nn.avg_pool, x, 0, 0)
        if including_pad and ignore_border:
            return y
        return y / pooling(tf.nn.avg_pool, tf.ones([1, *sizes(x)[1:-1], 1], x.dtype), int(including_pad), 0)

    return channels_last(average, x, pooling.axes, channel_last)


def top_n_error(x: Any, target: Any, axis: int | None = None, n: int = 1) -> tf.Tensor:
    """1 where the score of the class `target` is not among the `n` highest along `axis`, else 0. A tie is an error.

    The result has the shape of `target`, which is that of `x` with `axis`, by default the last, left out or of size 1.
    """
    x, target = tf.convert_to_tensor(x), tf.cast(target, tf.int32)
    rank = len(x.shape)
    axis = (-1 if axis is None else axis) % rank
    scores = tf.transpose(x, [*range(axis), *range(axis + 1, rank), axis])
    labels = tf.squeeze(target, axis) if len(target.shape) == rank else target
    own = tf.gather(scores, labels[..., None], axis=rank - 1, batch_dims=rank - 1)
    rivals = tf.reduce_sum(tf.cast(~(scores < own), tf.int32), -1)  # A NaN beats everything, and loses to everything.
    return tf.reshape(tf.cast(rivals > n, x.dtype), sizes(target))
