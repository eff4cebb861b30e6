"""Random changes to images. Each has a stateless twin, whose `seed` is a pair of integers."""

from collections.abc import Callable
from typing import Any

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shapes
from tensorgraph.ops.arguments import as_sizes
from tensorgraph.ops.image import colors, geometry
from tensorgraph.ops.random.stateful import uniform
from tensorgraph.ops.random.stateless import stateless_uniform
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable


def _flip(flip: Callable[[Tensor], Tensor], image: Any, draw: Any, seed: Any) -> Tensor:
    x = convert(image)
    return _either(draw(shapes.shape(x)[:-3], seed=seed), flip(x), x)


@deferrable
def _either(noise: Tensor, a: Tensor, b: Tensor) -> Tensor:
    chosen = noise > 0.5 if rank(noise) else noise < 0.5  # TensorFlow's choice, so that seeds agree.
    return ew.where(views.reshape(chosen, [*dims(noise), 1, 1, 1]), a, b)


def _crop(value: Any, size: Any, draw: Any, seed: Any) -> Tensor:
    x = convert(value)
    return _window(x, size, draw([shapes.rank(x)], seed=seed, maxval=int32.max, dtype=int32))


@deferrable
def _window(x: Tensor, size: Any, noise: Tensor) -> Tensor:
    sizes, starts = as_sizes(size, rank(x), "size"), []
    for old, new, number in zip(dims(x), sizes, as_sizes(noise, rank(x))):
        require(new <= old, "Cannot crop a tensor of shape {} to {}.", dims(x), sizes)
        starts.append(number % (old - new + 1))
    return slicing.Slice()(x, *starts, *sizes, *[1] * rank(x))


def _delta(largest: float, draw: Any, seed: Any, limit: float = float("inf")) -> Tensor:
    require(bool(0 <= largest <= limit), "max_delta must be in [0, {}], not {}.", limit, largest)
    return draw([], seed=seed, minval=-largest, maxval=largest)


def _factor(lower: float, upper: float, draw: Any, seed: Any) -> Tensor:
    require(bool(0 <= lower < upper), "Expected 0 <= lower < upper, but got {} and {}.", lower, upper)
    return draw([], seed=seed, minval=lower, maxval=upper)


def random_flip_left_right(image: Any, seed: Any = None) -> Tensor:
    """Mirrors each image along the width, or not, with equal odds."""
    return _flip(geometry.flip_left_right, image, uniform, seed)


def stateless_random_flip_left_right(image: Any, seed: Any) -> Tensor:
    """random_flip_left_right, decided by the seed alone."""
    return _flip(geometry.flip_left_right, image, stateless_uniform, seed)


def random_flip_up_down(image: Any, seed: Any = None) -> Tensor:
    """Mirrors each image along the height, or not, with equal odds."""
    return _flip(geometry.flip_up_down, image, uniform, seed)


def stateless_random_flip_up_down(image: Any, seed: Any) -> Tensor:
    """random_flip_up_down, decided by the seed alone."""
    return _flip(geometry.flip_up_down, image, stateless_uniform, seed)


def random_crop(value: Any, size: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """A window with a size for every axis, at a random place."""
    return _crop(value, size, uniform, seed)


def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Tensor:
    """random_crop, decided by the seed alone."""
    return _crop(value, size, stateless_uniform, seed)


def random_brightness(image: Any, max_delta: float, seed: Any = None) -> Tensor:
    """adjust_brightness by up to `max_delta` either way."""
    return colors.adjust_brightness(image, _delta(max_delta, uniform, seed))


def stateless_random_brightness(image: Any, max_delta: float, seed: Any) -> Tensor:
    """random_brightness, decided by the seed alone."""
    return colors.adjust_brightness(image, _delta(max_delta, stateless_uniform, seed))


def random_hue(image: Any, max_delta: float, seed: Any = None) -> Tensor:
    """adjust_hue by up to `max_delta` either way."""
    return colors.adjust_hue(image, _delta(max_delta, uniform, seed, 0.5))


def stateless_random_hue(image: Any, max_delta: float, seed: Any) -> Tensor:
    """random_hue, decided by the seed alone."""
    return colors.adjust_hue(image, _delta(max_delta, stateless_uniform, seed, 0.5))


def random_contrast(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
    """adjust_contrast by a factor in [lower, upper)."""
    return colors.adjust_contrast(image, _factor(lower, upper, uniform, seed))


def stateless_random_contrast(image: Any, lower: float, upper: float, seed: Any) -> Tensor:
    """random_contrast, decided by the seed alone."""
    return colors.adjust_contrast(image, _factor(lower, upper, stateless_uniform, seed))


def random_saturation(image: Any, lower: float, upper: float, seed: Any = None) -> Tensor:
    """adjust_saturation by a factor in [lower, upper)."""
    return colors.adjust_saturation(image, _factor(lower, upper, uniform, seed))


def stateless_random_saturation(image: Any, lower: float, upper: float, seed: Any) -> Tensor:
    """random_saturation, decided by the seed alone."""
    return colors.adjust_saturation(image, _factor(lower, upper, stateless_uniform, seed))
