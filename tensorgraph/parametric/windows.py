"""What convolutions and pooling have in common: a size for each spatial axis, and the way to channels last."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.computations import sizes

Sizes = int | Sequence[int] | None


def per_axis(value: Sizes, count: int, default: int, what: str) -> list[int]:
    given = np.asarray(default if value is None else value)
    values = given.repeat(1 if given.ndim else count).tolist()
    if len(values) != count or min(values) < default:
        raise ValueError(f"`{what}` needs {count} sizes of at least {default}, one for each spatial axis, not {value}.")
    return values


def channels_last(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, spatial: int, already: bool) -> tf.Tensor:
    """Applies a function of [batch, *space, channels] to [..., channels, *space]."""
    shape = sizes(x)
    outer = shape[: -spatial - 1]
    x = x if len(outer) == 1 else tf.reshape(x, [-1, *shape[-spatial - 1 :]])
    y = function(x if already else tf.transpose(x, [0, *range(2, spatial + 2), 1]))
    y = y if already else tf.transpose(y, [0, spatial + 1, *range(1, spatial + 1)])
    return y if len(outer) == 1 else tf.reshape(y, [*outer, *sizes(y)[1:]])


def padded(x: tf.Tensor, before: Sequence[Any], after: Sequence[Any], value: Any = 0) -> tf.Tensor:
    """Pads the spatial axes of [batch, *space, channels]."""
    if all(isinstance(size, int) and not size for size in (*before, *after)):
        return x
    return tf.pad(x, [[0, 0], *map(list, zip(before, after)), [0, 0]], constant_values=value)
