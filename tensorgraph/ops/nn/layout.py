"""The many spellings of a sliding window's arguments, and the one layout that the primitives take."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.windows import Geometry


class Layout(NamedTuple):
    """How many axes of space there are, and on which side of them the channels lie."""

    axes: int
    channels_first: bool = False

    @classmethod
    def of(cls, count: int, data_format: str | None) -> "Layout":
        require(1 <= count <= 3, "A window slides over 1, 2 or 3 axes, not {}.", count)
        space = "DHW"[-count:]
        formats = {f"N{space}C": False, f"NC{space}": True}
        if count == 1:
            formats |= {"NHWC": False, "NCHW": True}
        if data_format is not None and data_format not in formats:
            raise ValueError(f"data_format must be 'N{space}C' or 'NC{space}', not {data_format!r}.")
        return cls(count, formats.get(data_format or "", False))

    def to_last(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """Something for each axis, in the order [batch, *space, channels]."""
        return (items[0], *items[2:], items[1]) if self.channels_first else tuple(items)

    def spatial(self, value: Any, what: str) -> tuple[int, ...]:
        """Takes one number, one for each axis of space, or one for every axis."""
        value = 1 if value is None else static(value)
        items = value if isinstance(value, list) else [value]
        if len(items) == self.axes + 2:
            batch, *items, channels = self.to_last(items)
            require(batch == channels == 1, "{} must be 1 for the batch and the channels: {}.", what, value)
        elif len(items) == 1:
            items = items * self.axes
        problem = "{} must have 1, {} or {} entries, but it is {}."
        require(len(items) == self.axes, problem, what, self.axes, self.axes + 2, value)
        return tuple(items)

    def geometry(self, strides: Any, padding: Any, dilations: Any = None) -> Geometry:
        strides, dilations = self.spatial(strides, "strides"), self.spatial(dilations, "dilations")
        if isinstance(padding, str):
            require(padding.upper() in ("SAME", "VALID"), "padding must be SAME or VALID, not {}.", padding)
            return Geometry(strides, dilations, None if padding.upper() == "SAME" else ((0, 0),) * self.axes)
        padding = static(padding)
        problem = ("padding must be a pair for each axis, and [0, 0] for batch and channels: {}.", padding)
        require(np.shape(padding) == (self.axes + 2, 2), *problem)
        batch, *pairs, channels = map(tuple, self.to_last(padding))
        require(batch == channels == (0, 0), *problem)
        return Geometry(strides, dilations, tuple(pairs))

    def ranked(self, x: Tensor) -> Tensor:
        return views.assume_rank(x, self.axes + 2)

    def apply(self, op: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Applies an op on [batch, *space, channels] to a tensor with any number of batch axes."""
        x, inner = self.ranked(x), self.axes + 1
        require(rank(x) > inner, "Expected an input of rank {}, but got shape {}.", inner + 1, x.dims)
        if rank(x) > inner + 1:
            batch = dims(x)[:-inner]
            y = self.apply(op, views.reshape(x, [math.prod(batch), *dims(x)[-inner:]]))
            return views.reshape(y, [*batch, *dims(y)[1:]])
        return views.move_axis(op(views.move_axis(x, 1, -1)), -1, 1) if self.channels_first else op(x)


def taps(x: Tensor, kernel: Sequence[int], geometry: Geometry, fill: Any) -> Iterator[Tensor]:
    """For each position in the window, in row-major order, the elements that it meets as it slides."""
    batch, *space, channels = dims(x)
    counts, before, after = [], [], []
    for axis, (size, stride, span) in enumerate(zip(space, geometry.strides, geometry.spans(kernel))):
        if geometry.padding is None:
            missing = span - 1 - (size - 1) % stride
            missing = (missing + abs(missing)) // 2
            pads = missing // 2, missing - missing // 2
        else:
            pads = geometry.padding[axis]
        counts.append((size + sum(pads) - span) // stride + 1)
        before.append(pads[0])
        after.append(pads[1])
    x = slicing.Pad()(x, convert(fill, x.dtype), 0, *before, 0, 0, *after, 0)
    for tap in np.ndindex(*kernel):
        starts = [k * dilation for k, dilation in zip(tap, geometry.dilations)]
        yield slicing.Slice()(x, 0, *starts, 0, batch, *counts, channels, 1, *geometry.strides, 1)
