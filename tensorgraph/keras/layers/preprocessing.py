"""Layers that prepare and augment images."""

from typing import Any

import tensorgraph as tf
from tensorgraph.computations import sizes
from tensorgraph.keras.configs import one_of
from tensorgraph.keras.layers.layer import Layer
from tensorgraph.keras.layers.noise import Noise


class Rescaling(Layer):
    """inputs * scale + offset, as floats."""

    scale: Any
    offset: Any = 0.0
    supports_masking = True

    def call(self, inputs: Any) -> Any:
        return tf.cast(inputs, self.dtype) * tf.cast(self.scale, self.dtype) + tf.cast(self.offset, self.dtype)


class Resizing(Layer):
    """Resizes images, whose channels are last."""

    height: int
    width: int
    interpolation: str = "bilinear"

    def call(self, inputs: Any) -> Any:
        return tf.cast(tf.image.resize(inputs, (self.height, self.width), self.interpolation), self.dtype)


class RandomFlip(Noise):
    """In training, mirrors each image with a chance of one half in each of the directions of `mode`."""

    mode: str = "horizontal_and_vertical"

    def _noisy(self, x: Any) -> Any:
        one_of("mode", self.mode, "horizontal", "vertical", "horizontal_and_vertical")
        for axis in [axis for axis, word in ((-2, "horizontal"), (-3, "vertical")) if word in self.mode]:
            x = tf.where(self._generator.uniform([*sizes(x)[:-3], 1, 1, 1]) < 0.5, tf.reverse(x, [axis]), x)
        return x
