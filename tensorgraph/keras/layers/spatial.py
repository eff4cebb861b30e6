"""What layers over sequences, images and volumes share, and those that pool, pad, crop or enlarge them."""

from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras.configs import arguments, one_of
from tensorgraph.keras.layers.core import positive
from tensorgraph.keras.layers.layer import Layer

_ONE_FOR_EACH_AXIS = ("kernel_size", "pool_size", "strides", "dilation_rate", "size")


class Spatial(Layer):
    """A subclass computes in `_channels_last`, whatever the layout of the inputs is."""

    data_format: Any = None
    _ndim: Any

    def _setup(self) -> None:
        self.data_format = one_of("data_format", self.data_format or "channels_last", "channels_last", "channels_first")
        self._first = self.data_format == "channels_first"
        for name in arguments(type(self)).keys() & _ONE_FOR_EACH_AXIS:
            setattr(self, name, self._for_each_axis(name, getattr(self, name)))
            positive(self, name)

    def _for_each_axis(self, name: str, value: Any) -> tuple[Any, ...]:
        values = tuple(value) if hasattr(value, "__len__") else (value,) * (self._ndim - 2)
        if len(values) != self._ndim - 2:
            raise ValueError(f"{name} of {type(self).__name__} is one number or {self._ndim - 2}, but it is {value}.")
        return values

    def _channels(self, input_shape: Any) -> int:
        return input_shape[1 if self._first else -1]

    def call(self, inputs: Any) -> Any:
        if not self._first:
            return self._channels_last(inputs)
        y = self._channels_last(tf.transpose(inputs, [0, *range(2, inputs.ndim), 1]))
        return tf.transpose(y, [0, y.ndim - 1, *range(1, y.ndim - 1)])

    def _channels_last(self, x: Any) -> Any:
        raise NotImplementedError


def family(base: Any, name: str, doc: str, ranks: tuple[int, ...] = (1, 2, 3), **members: Any) -> list[Any]:
    """The classes name.format("1D"), "2D" and so on, which differ only in the rank of their inputs."""
    of = {1: "sequences", 2: "images", 3: "volumes"}
    members["__module__"] = base.__module__
    return [
        type(name.format(f"{n}D"), (base,), members | {"_ndim": n + 2, "__doc__": doc.format(of[n])}) for n in ranks
    ]


class Pooling(Spatial):
    pool_size: Any = 2
    strides: Any = None
    padding: str = "valid"
    _op: Any

    def _setup(self) -> None:
        self.strides = self.pool_size if self.strides is None else self.strides
        self.padding = one_of("padding", self.padding.lower(), "valid", "same")
        super()._setup()

    def _channels_last(self, x: Any) -> Any:
        return self._op(x, self.pool_size, self.strides, self.padding.upper())


MaxPooling1D, MaxPooling2D, MaxPooling3D = family(
    Pooling, "MaxPooling{}", "The maximum of each window of {}.", _op=staticmethod(tf.nn.max_pool)
)
AveragePooling1D, AveragePooling2D, AveragePooling3D = family(
    Pooling, "AveragePooling{}", "The mean of each window of {}.", _op=staticmethod(tf.nn.avg_pool)
)


class GlobalPooling(Spatial):
    data_format: Any
    keepdims: bool = False
    _op: Any

    def call(self, inputs: Any, mask: Any = None) -> Any:
        axes = list(range(1 + self._first, self._ndim - 1 + self._first))
        if mask is None or self._ndim != 3 or self._op is not tf.reduce_mean:
            return self._op(inputs, axes, self.keepdims)
        weights = tf.expand_dims(tf.cast(mask, inputs.dtype), 1 if self._first else 2)
        total, count = (tf.reduce_sum(x, axes, self.keepdims) for x in (inputs * weights, weights))
        return tf.math.divide_no_nan(total, count)


GlobalMaxPooling1D, GlobalMaxPooling2D, GlobalMaxPooling3D = family(
    GlobalPooling, "GlobalMaxPooling{}", "The maximum of each channel of {}.", _op=staticmethod(tf.reduce_max)
)
GlobalAveragePooling1D, GlobalAveragePooling2D, GlobalAveragePooling3D = family(
    GlobalPooling, "GlobalAveragePooling{}", "The mean of each channel of {}.", _op=staticmethod(tf.reduce_mean)
)


class Margins(Spatial):
    def _pairs(self, name: str) -> list[tuple[int, int]]:
        """How much before and how much after, for each axis."""
        value = getattr(self, name)
        each = [value] if self._ndim == 3 else self._for_each_axis(name, value)
        pairs: Any = [tuple(pair) if hasattr(pair, "__len__") else (pair, pair) for pair in each]
        if not all(len(pair) == 2 and min(pair) >= 0 for pair in pairs):
            raise ValueError(f"{name} has a number or a pair for each axis, none negative, but it is {value}.")
        return pairs


class ZeroPadding(Margins):
    padding: Any = 1

    def _channels_last(self, x: Any) -> Any:
        return tf.pad(x, [(0, 0), *self._pairs("padding"), (0, 0)])


class Cropping(Margins):
    cropping: Any = 0

    def _channels_last(self, x: Any) -> Any:
        pairs = self._pairs("cropping")
        if any(size is not None and sum(pair) >= size for pair, size in zip(pairs, x.shape[1:])):
            raise ValueError(f"cropping={self.cropping} leaves nothing of the shape {x.shape}.")
        return x[:, *(slice(before, -after or None) for before, after in pairs)]


class UpSampling(Spatial):
    size: Any = 2
    data_format: Any
    interpolation: str = "nearest"

    def _channels_last(self, x: Any) -> Any:
        batch, *space, channels = sizes(x)
        larger = [n * factor for n, factor in zip(space, self.size)]
        if self.interpolation != "nearest":
            return tf.cast(tf.image.resize(x, larger, self.interpolation), x.dtype)
        apart = tf.reshape(x, [batch, *(size for n in space for size in (n, 1)), channels])
        repeated = tf.broadcast_to(apart, [batch, *(n for pair in zip(space, self.size) for n in pair), channels])
        return tf.reshape(repeated, [batch, *larger, channels])


ZeroPadding1D, ZeroPadding2D, ZeroPadding3D = family(ZeroPadding, "ZeroPadding{}", "Surrounds {} with zeros.")
[Cropping1D] = family(Cropping, "Cropping{}", "Cuts the ends off {}.", (1,), cropping=(1, 1))
[Cropping2D] = family(Cropping, "Cropping{}", "Cuts the margins off {}.", (2,))
UpSampling1D, UpSampling2D, UpSampling3D = family(UpSampling, "UpSampling{}", "Enlarges {} by whole factors.")
