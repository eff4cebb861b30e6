"""Edges, and measures of an image's roughness or of its likeness to another."""

import math
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import float32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.image.colors import convert_image_dtype
from tensorgraph.ops.image.geometry import as_images
from tensorgraph.ops.nn.convolutions import depthwise_conv2d
from tensorgraph.ops.rearranging import pad
from tensorgraph.ops.reductions import reduce_mean, reduce_sum
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable

_IMAGE = [-3, -2, -1]


def _steps(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """For a batch, the step from each pixel to the one below and to the one on its right; 0 at the edge."""
    down, right = _steps(convert(image))
    return pad(down, [[0, 0], [0, 1], [0, 0], [0, 0]]), pad(right, [[0, 0], [0, 0], [0, 1], [0, 0]])


@deferrable
def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the sum of the absolute differences between neighbouring pixels."""
    x = as_images(images)
    down, right = _steps(ew.cast(x, int64) if x.dtype.is_unsigned else x)  # A step down would wrap around.
    return reduce_sum(abs(down), _IMAGE) + reduce_sum(abs(right), _IMAGE)


def _filtered(x: Tensor, kernels: np.ndarray) -> Tensor:
    """Each channel under each of the kernels [height, width, count]."""
    height, width, count = kernels.shape
    filters = views.broadcast(convert(kernels[:, :, None], x.dtype), [height, width, dims(x)[-1], count])
    y = depthwise_conv2d(views.reshape(x, [math.prod(dims(x)[:-3]), *dims(x)[-3:]]), filters, 1, "VALID")
    return views.reshape(y, [*dims(x)[:-3], *dims(y)[1:]])


@deferrable
def sobel_edges(image: Any) -> Tensor:
    """For a batch, Sobel's estimate of the slope down and to the right, in a new last axis."""
    x, down = convert(image), np.outer([-1, 0, 1], [1, 2, 1])
    edges = _filtered(pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"), np.stack([down, down.T], -1))
    return views.reshape(edges, [*dims(x), 2])


def _as_floats(a: Any, b: Any, max_val: Any) -> list[Tensor]:
    a, b = convert_alike(a, b)
    require(min(rank(a), rank(b)) >= 3, "Expected images, but got shapes {} and {}.", a.dims, b.dims)
    return [convert_image_dtype(x, float32) for x in (a, b, ew.cast(convert(max_val), a.dtype))]


@deferrable
def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair of images, in decibels."""
    a, b, peak = _as_floats(a, b, max_val)
    return 10 / math.log(10) * ew.log(peak * peak / reduce_mean((a - b) ** 2, _IMAGE))


@deferrable
def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity (Wang et al., 2004) of each pair of images, or of each window of them."""
    a, b, peak = _as_floats(img1, img2, max_val)
    for size in dims(a)[-3:-1]:
        require(size >= filter_size, "Images of shape {} are smaller than filter_size.", dims(a))
    bell = np.exp(-0.5 * ((np.arange(filter_size) - (filter_size - 1) / 2) / filter_sigma) ** 2)
    window = np.outer(bell, bell)[..., None] / bell.sum() ** 2
    mean_a, mean_b, product, squares = (_filtered(x, window) for x in (a, b, a * b, a * a + b * b))
    shared, own, c1, c2 = 2 * mean_a * mean_b, mean_a**2 + mean_b**2, (k1 * peak) ** 2, (k2 * peak) ** 2
    index = (shared + c1) / (own + c1) * (2 * product - shared + c2) / (squares - own + c2)
    return reduce_mean(index, -1 if return_index_map else _IMAGE)
