"""Flipping, turning, cropping and padding."""

from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float64, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_scalar, as_size, as_sizes, larger, smaller
from tensorgraph.ops.nn.layout import Layout, taps
from tensorgraph.ops.rearranging import reverse
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.deferred import deferrable


def as_images(value: Any) -> Tensor:
    x = convert(value)
    require(rank(x) in (3, 4), "Expected [height, width, channels] or a batch of that, but got shape {}.", x.dims)
    return x


@deferrable
def flip_left_right(image: Any) -> Tensor:
    """Mirrors along the width."""
    return reverse(as_images(image), [-2])


@deferrable
def flip_up_down(image: Any) -> Tensor:
    """Mirrors along the height."""
    return reverse(as_images(image), [-3])


@deferrable
def transpose(image: Any, name: str | None = None) -> Tensor:
    """Swaps height and width."""
    return views.move_axis(as_images(image), -2, -3)


@deferrable
def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turns counter-clockwise by `k` quarters."""
    x, k = as_images(image), as_size(k)
    [half_turned] = branch(k % 4 >= 2, lambda: [reverse(x, [-3, -2])], lambda: [x])
    return branch(k % 2 == 1, lambda: [transpose(flip_left_right(half_turned))], lambda: [half_turned])[0]


@deferrable
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The rectangle of the target size whose top left corner is at the offset."""
    x = as_images(image)
    top, left, height, width = as_sizes([offset_height, offset_width, target_height, target_width])
    require((height > 0) & (width > 0), "The target size must be positive, not {}.", (height, width))
    return slicing.slice_axis(slicing.slice_axis(x, rank(x) - 3, top, height), rank(x) - 2, left, width)


@deferrable
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of the target size, with the image's top left corner at the offset."""
    x = as_images(image)
    top, left, height, width = as_sizes([offset_height, offset_width, target_height, target_width])
    *batch, _, _, channels = dims(x)
    canvas, corner = views.zeros([*batch, height, width, channels], x.dtype), [*[0] * len(batch), top, left, 0]
    return slicing.Update()(canvas, x, *corner, *dims(x), *[1] * rank(x))


@deferrable
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Centres the image in the target size, cropping it or padding it with zeros."""
    x, target = as_images(image), as_sizes([target_height, target_width])
    pairs = list(zip(dims(x)[-3:-1], target))
    x = crop_to_bounding_box(x, *[larger(old - new, 0) // 2 for old, new in pairs], *[smaller(*pair) for pair in pairs])
    return pad_to_bounding_box(x, *[larger(new - old, 0) // 2 for old, new in pairs], *target)


@deferrable
def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """Keeps this fraction of the height and of the width, in the middle."""
    x, fraction = as_images(image), ew.coerce(central_fraction, float64)
    require((fraction > 0) & (fraction <= 1), "central_fraction must be in (0, 1].")
    sizes = [as_scalar(size, float64) for size in dims(x)[-3:-1]]
    top, left = (as_size(ew.cast((size - size * fraction) / 2, int64)) for size in sizes)
    return crop_to_bounding_box(x, top, left, dims(x)[-3] - 2 * top, dims(x)[-2] - 2 * left)


def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None) -> Tensor:
    """Each window of a batch of images, flattened into the channels of one pixel."""
    layout = Layout(2)
    kernel, geometry = layout.spatial(sizes, "sizes"), layout.geometry(strides, padding, rates)
    return layout.apply(lambda x: slicing.Concat(3)(*taps(x, kernel, geometry, 0)), convert(images))
