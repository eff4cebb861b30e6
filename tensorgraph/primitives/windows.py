"""The geometry that convolution and pooling share. Tensors are [batch, *space, channels]."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.basics import require, same_size
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Dims
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Shape
from tensorgraph.loops.expr import Expr, Idx


@dataclass(frozen=True)
class Geometry:
    """How a window slides. Each tuple has an entry for each axis of space."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...] | None  # Before and after, or None for TensorFlow's "SAME".

    def __post_init__(self) -> None:
        require(min(self.strides + self.dilations) > 0, "Strides and dilations must be positive, in {}.", self)
        require(min(map(min, self.padding or [(0, 0)])) >= 0, "Padding must not be negative, in {}.", self)

    @property
    def rank(self) -> int:
        return len(self.strides) + 2

    @property
    def pads(self) -> bool:
        return self.padding is None or any(map(any, self.padding))

    def spans(self, kernel: Sequence[Any]) -> list[Any]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations)]

    def output(self, space: Dims, kernel: Dims) -> Dims:
        for size in kernel:
            require(size > 0, "A window must not be empty, but its size is {}.", kernel)
        if self.padding is None:
            return tuple((size + stride - 1) // stride for size, stride in zip(space, self.strides))
        room = [n + sum(pads) - span for n, pads, span in zip(space, self.padding, self.spans(kernel))]
        for spare, stride in zip(room, self.strides):
            require(spare + stride >= 0, "A window of size {} does not fit an input of size {}.", kernel, space)
        return tuple((spare + stride) // stride for spare, stride in zip(room, self.strides))

    def check_output(self, primitive: Primitive, given: Dims, batch: Any, space: Dims, kernel: Dims) -> None:
        """Checks the batch and space axes of an operand that stands where the output does."""
        wanted = (batch, *self.output(space, kernel))
        for a, b in zip(wanted, given):
            same_size(a, b, "{} needs a shape that starts with {}, but got {}.", primitive.name, wanted, given)

    def before(self, space: Shape, kernel: Shape) -> list[Idx]:
        """The padding in front of each axis, for ints or indices."""
        if self.padding is not None:
            return [before for before, _ in self.padding]
        reach = [((n + s - 1) // s - 1) * s + span - n for n, s, span in zip(space, self.strides, self.spans(kernel))]
        return [scalar.extreme("max", total, 0) // 2 for total in reach]

    def taps(self, space: Shape, kernel: Shape) -> Iterator[tuple[Any, Any, Any]]:
        """For NumPy: each position in the window, with the slices of input and output that it joins."""
        axes = list(zip(space, self.output(space, kernel), self.before(space, kernel), self.strides, self.dilations))
        for tap in itertools.product(*map(range, kernel)):
            inputs, outputs = [slice(None)], [slice(None)]
            for k, (size, count, before, stride, dilation) in zip(tap, axes):
                shift = k * dilation - before
                first = max(0, -(shift // stride))
                taken = max(0, min(count, (size - 1 - shift) // stride + 1) - first)
                start = first * stride + shift
                inputs.append(slice(start, start + taken * stride, stride))
                outputs.append(slice(first, first + taken))
            yield tap, tuple(inputs), tuple(outputs)

    def source(self, output: Shape, tap: Shape, space: Shape, kernel: Shape) -> list[Idx]:
        """Where in space a position of the window lies, for one output."""
        axes = zip(output, tap, self.strides, self.dilations, self.before(space, kernel))
        return [o * stride + k * dilation - before for o, k, stride, dilation, before in axes]

    def inside(self, position: Sequence[Idx], space: Shape) -> list[Expr]:
        """The conditions for a position that `source` gave not to be padding."""
        padded = [pads != (0, 0) for pads in self.padding or [None] * len(space)]
        return [c for i, size, check in zip(position, space, padded) if check for c in scalar.inside(i, size)]
