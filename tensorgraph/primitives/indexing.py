"""Reading and writing at positions that are data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.backprop import Sparse
from tensorgraph.graph.basics import dims, rank, require, same_size
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Dims, Spec
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Part, Shape, Writes, replaced
from tensorgraph.loops.expr import as_index
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.checks import ANY, NUMBERS, REALS, common_dtype, wide
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.families import Linear
from tensorgraph.primitives.reductions import UFUNCS, reduce


@deferrable
def check_indices(indices: Tensor, size: Any, what: str = "Index") -> Tensor:
    """Raises unless 0 <= index < size for all of them, which it returns."""
    if type(indices) is EagerTensor and type(size) is int:
        array = indices._array
        if not array.size or (array.min() >= 0 and array.max() < size):
            return indices
    signed = ew.cast(indices, int64) if indices.dtype.is_unsigned else indices  # As positions are.
    low, high = (ew.cast(reduce(op, signed), int64) for op in ("min", "max"))
    problem = what + " {} is out of range: it must be in [0, {})."
    require((low >= 0) & (high < size), problem, ew.where(low < 0, low, high), size)
    return indices


@dataclass(frozen=True)
class Indexed(Primitive):
    """The axes of `indices` take the place of one axis of `x`."""

    axis: int

    def selected(self, x: Tensor, indices: Tensor) -> Dims | None:
        if not indices.dtype.is_integer:
            raise DTypeError(f"Indices must be integers, not {indices.dtype.name}.")
        if x.dims is None or indices.dims is None:
            return None
        require(self.axis < len(x.dims), "Cannot index axis {} of a tensor of shape {}.", self.axis, x.dims)
        return replaced(x.dims, self.axis, *indices.dims)

    def guard(self, x: Tensor, indices: Tensor, *rest: Tensor) -> None:
        check_indices(indices, dims(x)[self.axis])

    def position(self, index: Shape, indices: Array) -> Shape:
        end = self.axis + len(indices.shape)
        return (*index[: self.axis], as_index(scalar.cast(indices[index[self.axis : end]], int64)), *index[end:])

    def end_to_end(self, batch: Any, x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The examples of `x` concatenated along the axis, and mapped indices into that."""
        size = dims(x)[self.axis + 1]
        starts = batch.widened(views.Iota(int64)(batch.size) * size, rank(indices) - 1)
        return batch.merged(x, self.axis), ew.cast(check_indices(indices, size), int64) + starts


@dataclass(frozen=True)
class Gather(Indexed, Linear):
    def infer(self, x: Tensor, indices: Tensor) -> Spec:
        return Spec(x.dtype, self.selected(x, indices))

    def reference(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, indices.astype(np.intp, copy=False), self.axis)

    def transpose(self, cotangent: Tensor, x: Tensor, indices: Tensor) -> Sparse:
        return Rows(self.axis, indices, cotangent)

    def batch(self, batch: Any, x: Tensor, indices: Tensor) -> Tensor:
        if not batch.mapped[1]:
            return Gather(self.axis + 1)(x, indices)
        if batch.mapped[0]:
            x, indices = self.end_to_end(batch, x, indices)
        return views.move_axis(self(x, indices), self.axis, 0)

    def lower(self, shape: Shape, x: Array, indices: Array) -> Array:
        return Array(x.dtype, shape, lambda index: x[self.position(index, indices)])


@dataclass
class Rows(Sparse):
    """The cotangent of a gather."""

    axis: int
    indices: Tensor
    values: Tensor

    def add_to(self, total: Tensor) -> Tensor:
        return Scatter(self.axis, "add")(total, self.indices, self.values)

    @staticmethod
    def make_up(cotangent: Any) -> bool:
        """Whether a cotangent is nothing but rows of the first axis."""
        return type(cotangent) is list and all(type(part) is Rows and part.axis == 0 for part in cotangent)


@dataclass(frozen=True)
class Scatter(Indexed):
    """`x` with updates merged in, in order, by "set", "add", "mul", "max" or "min"."""

    op: str

    def infer(self, x: Tensor, indices: Tensor, updates: Tensor) -> Spec:
        kinds = ANY if self.op == "set" else NUMBERS if self.op in ("add", "mul") else REALS
        wanted = self.selected(x, indices)
        if wanted is not None and updates.dims is not None:
            problem = ("These indices need updates of shape {}, but got shape {}.", wanted, updates.dims)
            require(len(wanted) == len(updates.dims), *problem)
            for a, b in zip(wanted, updates.dims):
                same_size(a, b, *problem)
        return Spec(common_dtype(self, kinds, x, updates), x.dims)

    def reference(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        where: Any = (*[slice(None)] * self.axis, indices)
        result = x.copy()
        if self.op == "set":
            result[(*where, ...)] = updates
        else:
            if self.op in ("max", "min"):  # Between 0.0 and -0.0, NumPy chooses otherwise for halves.
                result, updates = wide(result), wide(updates)
            UFUNCS[self.op].at(result, where, updates)
        return result.astype(x.dtype, copy=False)

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        (x, indices, updates), [y], [cotangent] = node.args, node.outputs, cotangents
        gather, add = Gather(self.axis), Scatter(self.axis, "add")
        if self.op == "add":
            return [cotangent, None, gather(cotangent, indices) if wanted[2] else None]
        if self.op == "set":
            last = _is_last(indices, x, self.axis)
            kept = self(cotangent, indices, views.zeros_like(updates))
            return [kept, None, ew.where(last, gather(cotangent, indices), 0)]
        if self.op == "mul":  # Each factor's partial is the product of the others, also at zeros.
            zero, zeros = x == 0, updates == 0
            count = add(ew.cast(zero, int64), indices, ew.cast(zeros, int64))
            x, updates = ew.where(zero, 1, x), ew.where(zeros, 1, updates)
            scaled = cotangent * ew.conjugate(self(x, indices, updates))
            for_x = ew.where(count == ew.cast(zero, int64), scaled / ew.conjugate(x), 0)
            alone = gather(count, indices) == ew.cast(zeros, int64)
            return [for_x, None, ew.where(alone, gather(scaled, indices) / ew.conjugate(updates), 0)]
        own, given = ew.cast(x == y, x.dtype), ew.cast(updates == gather(y, indices), x.dtype)
        share = cotangent / add(own, indices, given)  # Ties share the cotangent.
        return [own * share, None, given * gather(share, indices)]

    def batch(self, batch: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        x, _, updates = batch.spread(x, indices, updates, wanted=[True, False, True])
        if not batch.mapped[1]:
            return Scatter(self.axis + 1, self.op)(x, indices, updates)
        result = self(*self.end_to_end(batch, x, indices), views.move_axis(updates, 0, self.axis))
        return batch.split(result, dims(x)[self.axis + 1], self.axis)

    def lower(self, shape: Shape, x: Array, indices: Array, updates: Array) -> Array | None:
        if x.dtype.is_complex and self.op == "mul":  # The second part would read the first one's new value.
            return None
        combine = None if self.op == "set" else self.op
        part = Part(updates.shape, lambda i: [(self.position(i, indices), updates[i])], combine, in_order=True)
        return Buffer(x.dtype, shape, Writes(x, [part]))


@deferrable
def _is_last(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """Which updates are not overwritten by a later one, in a shape that broadcasts against them."""
    turns = views.reshape_like(views.Iota(int64)(dims(views.reshape(indices, [-1]))[0]), indices)
    winners = Scatter(0, "set")(views.broadcast(convert(0, int64), [dims(x)[axis]]), indices, turns)
    return views.reshape(Gather(0)(winners, indices) == turns, [*dims(indices), *[1] * (rank(x) - axis - 1)])
