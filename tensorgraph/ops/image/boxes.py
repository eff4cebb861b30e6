"""Bounding boxes, each given by two opposite corners: [y1, x1, y2, x2]."""

import math
from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_size, positions, smaller
from tensorgraph.ops.gathering import require_sizes
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.loop import loop
from tensorgraph.primitives.reductions import ArgReduce, reduce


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
    return views.slice_axis(chosen, 0, 0, count)
