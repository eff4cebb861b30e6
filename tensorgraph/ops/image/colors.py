"""Pixel dtypes, colour spaces and adjustments. Floats range from 0 to 1, and integers up to their maximum."""

import math
from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype, float32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_scalar, of_kind
from tensorgraph.ops.casts import saturate_cast
from tensorgraph.ops.elementwise import divide_no_nan, maximum, minimum
from tensorgraph.ops.reductions import reduce_mean, reduce_min
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing
from tensorgraph.primitives.deferred import deferrable


def convert_image_dtype(image: Any, dtype: Any, saturate: bool = False, name: str | None = None) -> Tensor:
    """Casts pixels, and scales them to the range of the new dtype. `saturate` clips what does not fit."""
    x, dtype = of_kind(image, "iuf", "An image"), as_dtype(dtype)
    require(dtype.kind in "iuf", "An image must have an integer or a float dtype, not {}.", dtype.name)
    cast: Any = saturate_cast if saturate else ew.cast
    if dtype.is_floating:
        return ew.cast(x, dtype) if x.dtype.is_floating else ew.cast(x, dtype) * (1 / x.dtype.max)
    if x.dtype.is_floating:
        return cast(x * (dtype.max + 0.5), dtype)
    old, new = x.dtype.max + 1, dtype.max + 1
    return cast(x // (old // new), dtype) if old > new else cast(x, dtype) * (new // old)


def _in_floats(image: Any, adjust: Callable[[Tensor], Tensor]) -> Tensor:
    x = convert(image)
    y = adjust(x if x.dtype.is_floating else convert_image_dtype(x, float32))
    return convert_image_dtype(y, x.dtype, saturate=True)


def _channels(images: Any, count: int) -> list[Tensor]:
    x = convert(images)
    require(rank(x) > 0 and dims(x)[-1] == count, "Expected {} channels, but got shape {}.", count, dims(x))
    return [slicing.slice_axis(x, rank(x) - 1, k, 1) for k in range(count)]


def _joined(*channels: Tensor) -> Tensor:
    return slicing.Concat(rank(channels[0]) - 1)(*channels)


@deferrable
def _mixed(images: Any, *rows: tuple[float, float, float]) -> Tensor:
    a, b, c = _channels(images, 3)
    return _joined(*(a * p + b * q + c * r for p, q, r in rows))


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The luminance, as one channel."""
    return _in_floats(images, lambda x: _mixed(x, (0.2989, 0.5870, 0.1140)))


@deferrable
def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The one channel, three times."""
    return _joined(*_channels(images, 1) * 3)


def rgb_to_yuv(images: Any) -> Tensor:
    """Luminance in [0, 1], and two colour differences around 0."""
    return _mixed(
        images, (0.299, 0.587, 0.114), (-0.14714119, -0.28886916, 0.43601035), (0.61497538, -0.51496512, -0.10001026)
    )


def yuv_to_rgb(images: Any) -> Tensor:
    """The inverse of rgb_to_yuv."""
    return _mixed(images, (1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0))


@deferrable
def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Hue, saturation and value, each in [0, 1]."""
    r, g, b = _channels(of_kind(images, "f", "The images"), 3)
    value = maximum(maximum(r, g), b)
    spread = value - minimum(minimum(r, g), b)
    sixths = ew.where(r == value, g - b, ew.where(g == value, b - r + 2 * spread, r - g + 4 * spread))
    return _joined(divide_no_nan(sixths, 6 * spread) % 1, ew.where(value > 0, spread / value, 0), value)


@deferrable
def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """The inverse of rgb_to_hsv."""
    hue, saturation, value = _channels(of_kind(images, "f", "The images"), 3)
    pure = _joined(abs(6 * hue - 3) - 1, 2 - abs(6 * hue - 2), 2 - abs(6 * hue - 4))
    return (1 - saturation + saturation * minimum(ew.relu(pure), 1)) * value


def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Adds `delta`, on the scale of floats."""
    return _in_floats(image, lambda x: x + ew.coerce(delta, x.dtype))


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Scales each pixel's distance from the mean of its channel."""

    def adjust(x: Tensor) -> Tensor:
        mean = reduce_mean(x, [-3, -2], keepdims=True)
        return (x - mean) * ew.coerce(contrast_factor, x.dtype) + mean

    return _in_floats(images, adjust)


def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """gain * image ** gamma, on the scale of floats."""
    require(convert(gamma) >= 0, "gamma must not be negative.")
    return _in_floats(image, lambda x: ew.coerce(gain, x.dtype) * x ** ew.coerce(gamma, x.dtype))


@deferrable
def _adjust_hsv(x: Tensor, turn: Any, factor: Any) -> Tensor:
    hue, saturation, value = _channels(rgb_to_hsv(x), 3)
    hue, saturation = hue + ew.coerce(turn, x.dtype), saturation * ew.coerce(factor, x.dtype)
    return hsv_to_rgb(_joined(hue % 1, minimum(ew.relu(saturation), 1), value))


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """Turns the hue of RGB images by a fraction of the circle. A pixel keeps its least and its greatest value."""

    def adjust(x: Tensor) -> Tensor:
        lift = ew.relu(-reduce_min(x, -1, keepdims=True))  # HSV has no place for negative values.
        return _adjust_hsv(x + lift, delta, 1) - lift

    return _in_floats(image, adjust)


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """Scales the saturation of RGB images."""
    return _in_floats(image, lambda x: _adjust_hsv(x, 0, saturation_factor))


@deferrable
def per_image_standardization(image: Any) -> Tensor:
    """Gives each image a mean of 0 and, unless it is nearly flat, a variance of 1. The result is float32."""
    x, axes = ew.cast(convert(image), float32), [-3, -2, -1]
    centred = x - reduce_mean(x, axes, keepdims=True)
    variance = reduce_mean(centred * centred, axes, keepdims=True)
    return centred / ew.sqrt(maximum(variance, 1 / as_scalar(math.prod(dims(x)[-3:]), float32)))
