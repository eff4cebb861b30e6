"""Layers that rearrange one tensor, and layers that merge a list of them."""

import functools
import math
import operator
from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras.configs import one_of
from tensorgraph.keras.layers.layer import Layer


class Flatten(Layer):
    """Makes a vector of each example. Channels that come first are moved to the end before that."""

    data_format: str | None = None

    def call(self, inputs: Any) -> Any:
        first = one_of("data_format", self.data_format, None, "channels_last", "channels_first") == "channels_first"
        batch, *rest = sizes(inputs)
        x = tf.transpose(inputs, [0, *range(2, inputs.ndim), 1]) if first and rest else inputs
        return tf.reshape(x, [batch, math.prod(rest)])


class Reshape(Layer):
    """Gives each example another shape, in which one size may be -1."""

    target_shape: Any

    def call(self, inputs: Any) -> Any:
        batch, *rest = sizes(inputs)
        total, given = math.prod(rest), math.prod(n for n in self.target_shape if n != -1)
        if isinstance(total, int) and (total % given if -1 in self.target_shape else total != given):
            raise ValueError(f"Examples of shape {tuple(rest)} cannot take the shape {self.target_shape}.")
        return tf.reshape(inputs, [batch, *(total // given if n == -1 else n for n in self.target_shape)])


class Permute(Layer):
    """Reorders the axes after the batch axis, which are numbered from 1."""

    dims: Any

    def call(self, inputs: Any) -> Any:
        return tf.transpose(inputs, [0, *self.dims])


class RepeatVector(Layer):
    """Makes a sequence of `n` copies of each vector."""

    n: int
    _ndim = 2

    def call(self, inputs: Any) -> Any:
        return tf.tile(inputs[:, None], [1, self.n, 1])


class Merge(Layer):
    """A position of the output is masked if it is masked in all the inputs."""

    _count: int | None = None

    def call(self, inputs: Any) -> Any:
        if not isinstance(inputs, list | tuple) or len(inputs) != (self._count or len(inputs) or 1):
            raise ValueError(f"{type(self).__name__} takes a list of {self._count or 'several'} tensors.")
        floats = any(x.dtype.is_floating for x in inputs)
        return self._merged([tf.cast(x, self.dtype) if floats else x for x in inputs])

    def _merged(self, inputs: list[Any]) -> Any:
        rank = max(x.ndim for x in inputs)  # The batch axes are aligned, and the others from the end.
        aligned = [x[:, *[None] * (rank - x.ndim)] if 0 < x.ndim < rank else x for x in inputs]
        return functools.reduce(self._op, aligned)

    _op: Any

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if mask is None or any(m is None for m in mask) else functools.reduce(operator.or_, mask)


class Add(Merge):
    """The sum of a list of tensors."""

    _op = operator.add


class Subtract(Merge):
    """The first of two tensors minus the second."""

    _op, _count = operator.sub, 2


class Multiply(Merge):
    """The elementwise product of a list of tensors."""

    _op = operator.mul


class Maximum(Merge):
    """The elementwise maximum of a list of tensors."""

    _op = staticmethod(tf.maximum)


class Minimum(Merge):
    """The elementwise minimum of a list of tensors."""

    _op = staticmethod(tf.minimum)


class Average(Add):
    """The elementwise mean of a list of tensors."""

    def _merged(self, inputs: list[Any]) -> Any:
        return super()._merged(inputs) / len(inputs)


class Concatenate(Merge):
    """Joins a list of tensors along an axis."""

    axis: int = -1

    def _merged(self, inputs: list[Any]) -> Any:
        return tf.concat(inputs, self.axis)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None:
            return None
        axis, rank = self.axis % inputs[0].ndim, next(m.ndim for m in mask if m is not None)
        if axis >= rank:
            return super().compute_mask(inputs, mask)
        return tf.concat([tf.ones(sizes(x)[:rank], tf.bool) if m is None else m for x, m in zip(inputs, mask)], axis)


class Dot(Merge):
    """For each example, the product of two tensors over one axis of each. With `normalize`, the cosine."""

    axes: Any
    normalize: bool = False
    _count = 2

    def _merged(self, inputs: list[Any]) -> Any:
        axes = [self.axes] * 2 if isinstance(self.axes, int) else self.axes
        if self.normalize:
            inputs = [tf.math.l2_normalize(x, axis) for x, axis in zip(inputs, axes)]
        left, right = (list(letters[: x.ndim]) for x, letters in zip(inputs, ("abcdefgh", "aijklmno")))
        left[axes[0]] = right[axes[1]] = "z"
        y = tf.einsum(f"{''.join(left)},{''.join(right)}->{''.join(left + right[1:]).replace('z', '')}", *inputs)
        return y[:, None] if y.ndim == 1 else y

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


def _as_function(cls: type[Merge]) -> Any:
    def merge(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return cls(*args, **kwargs)(inputs)

    merge.__name__, merge.__doc__ = cls.__name__.lower(), cls.__doc__
    return merge


add, subtract, multiply, maximum, minimum, average, concatenate, dot = map(
    _as_function, (Add, Subtract, Multiply, Maximum, Minimum, Average, Concatenate, Dot)
)
