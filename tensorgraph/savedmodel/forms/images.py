"""Resizing, boxes, and moving pixels between the axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph import image, nn
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.dtypes import float32, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_scalar, as_sizes, larger, positions, smaller
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.indexing import Gather
from tensorgraph.primitives.reductions import reduce
from tensorgraph.savedmodel.forms.gradients import pulled_back
from tensorgraph.savedmodel.importing import loads, sizes_of, unsupported

_PLACING = ["align_corners", "half_pixel_centers"]
_FILTERS = {"triangle": "bilinear", "keyscubic": "bicubic"}  # The others have our names.


def _nearest(x: Tensor, axis: int, at: Tensor, aligned: bool, centred: bool) -> Tensor:
    return Gather(axis)(x, smaller(ew.cast(at + 0.5 if aligned else at, int64), dims(x)[axis] - 1))


def _tap(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return ew.cast(Gather(axis)(x, smaller(larger(ew.cast(index, int64), 0), dims(x)[axis] - 1)), float32)


def _along(weights: Tensor, axis: int) -> Tensor:
    return views.reshape(weights, [-1, *[1] * (3 - axis)])


def _linear(x: Tensor, axis: int, at: Tensor, aligned: bool, centred: bool) -> Tensor:
    at = at - 0.5 * centred
    low, high = _tap(x, axis, ew.floor(at)), _tap(x, axis, -ew.floor(-at))
    return low + (high - low) * _along(at - ew.floor(at), axis)


def _cubic(x: Tensor, axis: int, at: Tensor, aligned: bool, centred: bool) -> Tensor:
    """Keys' filter, at the 1,024 offsets that TensorFlow tabulates. Centred, it has no weight past the edge."""
    at, a = at - 0.5 * centred, -0.5 if centred else -0.75
    first, offset = ew.floor(at), ew.rint((at - ew.floor(at)) * 1024) / 1024
    total, mass = 0, 0
    for k in (-1, 0, 1, 2):
        d = abs(offset - k)
        weight = ((a + 2) * d - (a + 3)) * d * d + 1 if k in (0, 1) else ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        if centred:
            weight = ew.where((first + k >= 0) & (first + k < as_scalar(dims(x)[axis], float32)), weight, 0)
        total, mass = total + _tap(x, axis, first + k) * _along(weight, axis), mass + weight
    return total / _along(mass, axis)  # type: ignore[arg-type]


def _resize(
    sample: Callable[..., Tensor], x: Tensor, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    x = views.EnsureShape()(x, *[-1] * 4)
    for axis, count in reversed(list(enumerate(as_sizes(size, 2, "size"), 1))):
        require(count > 0, "The size of a resized image must be positive, not {}.", count)
        old, new = as_scalar(dims(x)[axis], float32), as_scalar(count, float32)
        scale = ew.where(new > 1, (old - 1) / (new - 1), old) if align_corners else old / new
        at = (positions(count, dtype=float32) + 0.5 * half_pixel_centers) * scale
        x = sample(x, axis, at, align_corners, half_pixel_centers)
    return x


def _load_resize(kind: str, sample: Callable[..., Tensor]) -> None:
    loads(kind, attrs=_PLACING)(lambda x, size, **attrs: _resize(sample, x, size, **attrs))

    @loads(kind + "Grad", attrs=_PLACING)
    def gradient(cotangent: Tensor, x: Tensor, **attrs: bool) -> list[Tensor]:
        batch, *size, channels = dims(cotangent)
        x = views.zeros([batch, *sizes_of(x), channels], cotangent.dtype) if sample is _nearest else x
        return pulled_back(lambda x: _resize(sample, x, size, **attrs), cotangent, x)


for _kind, _sample in [("ResizeNearestNeighbor", _nearest), ("ResizeBilinear", _linear), ("ResizeBicubic", _cubic)]:
    _load_resize(_kind, _sample)


@loads("ResizeArea")
def area(x: Tensor, size: Tensor, *, align_corners: bool = False) -> Tensor:
    if align_corners:
        raise unsupported("ResizeArea with align_corners")
    return image.resize(x, size, "area")


@loads("ScaleAndTranslate")
def filtered(
    x: Tensor, size: Any, scale: Tensor, shift: Tensor, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Tensor:
    y = image.resize(x, size, _FILTERS.get(kernel_type, kernel_type), antialias=antialias)
    old, new = (slicing.stack([as_scalar(n, float32) for n in dims(z)[1:3]]) for z in (x, y))
    is_resize = (abs(scale * old - new) < 1e-2) & (shift == 0)
    require(reduce("min", is_resize), "ScaleAndTranslate is supported only where it resizes the whole image.")
    return y


@loads("ScaleAndTranslateGrad", attrs=["kernel_type", "antialias"])
def filtered_gradient(cotangent: Tensor, x: Tensor, scale: Tensor, shift: Tensor, **attrs: Any) -> list[Tensor]:
    return pulled_back(lambda x: filtered(x, dims(cotangent)[1:3], scale, shift, **attrs), cotangent, x)


@loads("SpaceToBatchND")
def space_to_batch(x: Tensor, block_shape: Any, pairs: Tensor) -> Tensor:
    blocks, amounts = static(block_shape), sizes_of(pairs)
    count, rest = len(blocks), [0] * (rank(x) - len(blocks) - 1)
    x = slicing.Pad()(x, views.zeros([], x.dtype), 0, *amounts[::2], *rest, 0, *amounts[1::2], *rest)
    batch, space, inner = dims(x)[0], [n // block for n, block in zip(dims(x)[1:], blocks)], dims(x)[count + 1 :]
    x = views.reshape(x, [batch, *(n for pair in zip(space, blocks) for n in pair), *inner])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank(x))]
    return views.reshape(views.permute(x, order), [batch * math.prod(blocks), *space, *inner])


@loads("BatchToSpaceND")
def batch_to_space(x: Tensor, block_shape: Any, pairs: Tensor) -> Tensor:
    blocks, crops = static(block_shape), sizes_of(pairs)
    count, batch, (_, *sizes) = len(blocks), dims(x)[0] // math.prod(blocks), dims(x)
    x = views.reshape(x, [*blocks, batch, *sizes])
    order = [count, *(axis for k in range(count) for axis in (count + 1 + k, k)), *range(2 * count + 1, rank(x))]
    x = views.reshape(views.permute(x, order), [batch, *(n * b for n, b in zip(sizes, blocks)), *sizes[count:]])
    for axis, (before, after) in enumerate(zip(crops[::2], crops[1::2]), 1):
        x = slicing.slice_axis(x, axis, before, dims(x)[axis] - before - after)
    return x


loads("SpaceToBatch")(lambda x, pairs, *, block_size: space_to_batch(x, [block_size] * 2, pairs))
loads("BatchToSpace")(lambda x, pairs, *, block_size: batch_to_space(x, [block_size] * 2, pairs))
loads("SpaceToDepth", attrs=["block_size", "data_format"])(nn.space_to_depth)
loads("DepthToSpace", attrs=["block_size", "data_format"])(nn.depth_to_space)
loads("LRN", attrs=["depth_radius", "bias", "alpha", "beta"])(nn.local_response_normalization)
loads("ExtractImagePatches", attrs=["strides", "rates", "padding"])(
    lambda x, *, ksizes, **attrs: image.extract_patches(x, ksizes, **attrs)
)
loads("RGBToHSV")(image.rgb_to_hsv)
loads("HSVToRGB")(image.hsv_to_rgb)
loads("AdjustHue")(image.adjust_hue)
loads("AdjustSaturation")(image.adjust_saturation)
loads("AdjustContrastv2")(image.adjust_contrast)
loads("CropAndResize", attrs=["method", "extrapolation_value"])(image.crop_and_resize)
loads("NonMaxSuppression", attrs=["iou_threshold"])(image.non_max_suppression)
loads("NonMaxSuppressionV2", "NonMaxSuppressionV3")(image.non_max_suppression)


@loads("CropAndResizeGradImage")
def crop_gradient(
    cotangent: Tensor, boxes: Tensor, which: Tensor, shape: Tensor, *, T: Any, method: str = "bilinear"
) -> Any:
    crop = functools.partial(image.crop_and_resize, box_indices=which, crop_size=dims(cotangent)[1:3], method=method)
    return pulled_back(lambda x: crop(x, boxes), cotangent, views.zeros(sizes_of(shape), T))


@loads("CropAndResizeGradBoxes")
def box_gradient(cotangent: Tensor, x: Tensor, boxes: Tensor, which: Tensor) -> list[Tensor]:
    return pulled_back(lambda boxes: image.crop_and_resize(x, boxes, which, dims(cotangent)[1:3]), cotangent, boxes)


@loads("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress(boxes: Tensor, scores: Tensor, *settings: Any, pad_to_max_output_size: bool = False) -> Sequence[Tensor]:
    chosen = image.non_max_suppression(boxes, scores, *settings[:3])
    results, count = [chosen], dims(chosen)[0]
    for sigma in settings[3:]:
        require(sigma == 0, "Soft non-max suppression is not supported.")
        results.append(Gather(0)(scores, chosen))
    if pad_to_max_output_size:
        results = [slicing.Pad()(y, views.zeros([], y.dtype), 0, sizes_of(settings[0])[0] - count) for y in results]
    return [*results, as_scalar(count, int32)]
