"""Resizing. Every method is a filter, applied along the height and then along the width."""

import functools
import math
from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.dtypes import float32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_scalar, as_size, as_sizes, larger, positions, smaller, with_axis
from tensorgraph.ops.elementwise import ceil, maximum, minimum
from tensorgraph.ops.image.geometry import as_images, pad_to_bounding_box
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.indexing import Gather
from tensorgraph.primitives.reductions import reduce


class ResizeMethod:
    """The names of the filters."""

    BILINEAR = "bilinear"
    NEAREST_NEIGHBOR = "nearest"
    BICUBIC = "bicubic"
    AREA = "area"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


def _cubic(b: float, c: float, d: Tensor) -> Tensor:
    """Mitchell and Netravali's family."""
    near = ((12 - 9 * b - 6 * c) * d + (-18 + 12 * b + 6 * c)) * d * d + (6 - 2 * b)
    far = (((-b - 6 * c) * d + (6 * b + 30 * c)) * d + (-12 * b - 48 * c)) * d + (8 * b + 24 * c)
    return ew.where(d < 1, near, far)


def _lanczos(radius: int, d: Tensor) -> Tensor:
    angle = math.pi * d
    return ew.where(d < 1e-3, 1, radius * special.sin(angle) * special.sin(angle / radius) / (angle * angle))


# The radius of each filter, and its weight at a distance within that.
_FILTERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "bilinear": (1, lambda d: 1 - d),
    "bicubic": (2, functools.partial(_cubic, 0, 0.5)),
    "mitchellcubic": (2, functools.partial(_cubic, 1 / 3, 1 / 3)),
    "lanczos3": (3, functools.partial(_lanczos, 3)),
    "lanczos5": (5, functools.partial(_lanczos, 5)),
    "gaussian": (1.5, lambda d: ew.exp(-2 * d * d)),
}


def _resample(x: Tensor, axis: int, size: Any, method: str, antialias: bool) -> Tensor:
    old = dims(x)[axis]
    scale = as_scalar(old, float32) / as_scalar(size, float32)
    centres = (positions(size, dtype=float32) + 0.5) * scale
    if method == "nearest":
        return Gather(axis)(x, smaller(ew.cast(centres, int64), old - 1))
    if method == "area":
        radius, weight = (scale + 1) / 2, lambda d: minimum((scale + 1) / 2 - d, minimum(scale, 1))
        stretch = as_scalar(1, float32)
    else:
        radius, weight = _FILTERS[method]
        stretch = maximum(scale, 1) if antialias else as_scalar(1, float32)
    centres, reach = with_axis(centres - 0.5, 1), radius * stretch
    pixels = ew.floor(centres - reach) + 1 + positions(as_size(ew.cast(ceil(2 * reach), int64)), dtype=float32)
    distances, pixels = abs(pixels - centres) / stretch, ew.cast(pixels, int64)
    weights = ew.where((distances < radius) & (pixels >= 0) & (pixels < old), weight(distances), 0)
    weights = views.reshape(
        weights / reduce("add", weights, [1], keep=True), [*dims(weights), *[1] * (rank(x) - axis - 1)]
    )
    near = ew.cast(Gather(axis)(x, smaller(larger(pixels, 0), old - 1)), float32)
    return reduce("add", ew.multiply_no_nan(near, weights), [axis + 1])


@deferrable
def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resamples to [height, width]. The result is float32, unless the method is "nearest"."""
    known = ["nearest", "area", *_FILTERS]
    require(method in known, "The resize method must be one of {}, not {}.", known, repr(method))
    x, (height, width) = as_images(images), as_sizes(size, 2, "size")
    require((height > 0) & (width > 0), "size must be positive, not {}.", (height, width))
    if preserve_aspect_ratio:
        old = [as_scalar(n, float32) for n in dims(x)[-3:-1]]
        scale = minimum(as_scalar(height, float32) / old[0], as_scalar(width, float32) / old[1])
        height, width = (as_size(ew.cast(ew.rint(n * scale), int64)) for n in old)
    x = _resample(x, rank(x) - 3, height, method, antialias)
    return _resample(x, rank(x) - 2, width, method, antialias)


@deferrable
def resize_with_pad(
    image: Any, target_height: Any, target_width: Any, method: str = "bilinear", antialias: bool = False
) -> Tensor:
    """Resizes to fit the target size without distortion, and pads the rest with zeros."""
    x, target = as_images(image), as_sizes([target_height, target_width])
    old, new = ([as_scalar(n, float32) for n in sizes] for sizes in (dims(x)[-3:-1], target))
    ratio = maximum(old[0] / new[0], old[1] / new[1])
    sizes = [ew.cast(n / ratio, int64) for n in old]
    offsets = [ew.cast((room - n / ratio) / 2, int64) for n, room in zip(old, new)]
    return pad_to_bounding_box(resize(x, sizes, method, antialias=antialias), *offsets, *target)
