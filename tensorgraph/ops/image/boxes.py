"""Bounding boxes, each given by two opposite corners: [y1, x1, y2, x2]."""

import math
from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_indices, as_scalar, as_size, as_sizes, positions, require_sizes, smaller
from tensorgraph.ops.gathering import gather, merged
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.loop import loop
from tensorgraph.primitives.reductions import ArgReduce, reduce


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """For each box, a float32 grid of samples of its image. 0 and 1 are the outermost pixels."""
    if method not in ("bilinear", "nearest"):
        raise ValueError(f"method must be 'bilinear' or 'nearest', not {method!r}.")
    images = ew.cast(views.EnsureShape()(convert(image), -1, -1, -1, -1), float32)
    boxes = views.EnsureShape()(convert(boxes, float32), -1, 4)
    which = ew.cast(views.EnsureShape()(as_indices(box_indices), -1), int64)
    counts = dims(boxes)[0], *dims(which)
    require_sizes(counts[:1], counts[1:], "Got {} boxes but {} box_indices.", *counts)

    def along(axis: int, count: Any) -> tuple[Tensor, list[tuple[Tensor, Any]]]:
        """Which samples are inside the image, and the pixels and weights that make them."""
        last, steps = as_scalar(dims(images)[axis + 1] - 1, float32), as_scalar(count - 1, float32)
        start, end = boxes[:, axis, None], boxes[:, axis + 2, None]
        spread = start * last + positions(count, dtype=float32) * ((end - start) * last / steps)
        at = ew.where(steps > 0, spread, (start + end) / 2 * last)
        at = at[:, None, :] if axis else at[:, :, None]
        inside = (at >= 0) & (at <= last)
        at = ew.where(inside, at, 0)
        if method == "nearest":
            return inside, [(ew.floor(at + 0.5), 1)]
        part = (at - (low := ew.floor(at)))[..., None]
        return inside, [(low, 1 - part), (ew.minimum(low + 1, last), part)]

    (tall, rows), (wide, columns) = map(along, (0, 1), as_sizes(crop_size, 2, "crop_size"))
    pixels, (_, height, width, _) = merged(images, 0, 3), dims(images)
    total = sum(
        gather(pixels, (which[:, None, None] * height + ew.cast(y, int64)) * width + ew.cast(x, int64)) * a * b
        for y, a in rows
        for x, b in columns
    )
    return ew.where((tall & wide)[..., None], total, extrapolation_value)


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """The indices of the best boxes, leaving out any that overlaps a chosen one too much."""
    boxes, scores = views.EnsureShape()(convert(boxes), -1, 4), views.EnsureShape()(convert(scores), -1)
    require_sizes(dims(boxes)[:1], dims(scores), "Got {} boxes but {} scores.", dims(boxes)[0], *dims(scores))
    if scores.dims == (0,):
        return views.zeros([0], int32)
    low, high = ew.minimum(boxes[:, :2], boxes[:, 2:]), ew.maximum(boxes[:, :2], boxes[:, 2:])
    areas, most = reduce("mul", high - low, [1]), smaller(as_size(max_output_size), dims(scores)[0])

    def choose(count: Tensor, chosen: Tensor, left: Tensor) -> list[Tensor]:
        best = ArgReduce("max", 0)(ew.where(left, scores, -math.inf))
        shared = reduce("mul", ew.relu(ew.minimum(high, high[best]) - ew.maximum(low, low[best])), [1])
        overlaps = shared / (areas + areas[best] - shared) > iou_threshold
        left = left & ~overlaps & (positions(*dims(scores)) != best)
        chosen = ew.where(positions(most) == count, ew.cast(best, int32), chosen)
        return [reduce("max", left) & (count + 1 < most), chosen, left]

    left = scores > score_threshold
    count, chosen, _ = loop(reduce("max", left) & (most > 0), [views.zeros([most], int32), left], choose)
    return slicing.slice_axis(chosen, 0, 0, count)
