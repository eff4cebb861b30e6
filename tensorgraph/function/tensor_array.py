"""TensorArray: a list of tensors that loops can write to and gradients can pass through."""

import copy
from typing import Any

from tensorgraph.graph.basics import Size, dims, require
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, as_dtype, int32, int64
from tensorgraph.graph.errors import OperandError
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec, dims_of, is_static
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.lists import ListGet, ListGetOr, ListLength, ListNew, ListSet, empty_list
from tensorgraph.primitives.loop import repeat
from tensorgraph.primitives.stacking import ListStack, ListUnstack


class TensorArray:
    """An array of `size` tensors of one dtype, which may grow if `dynamic_size` is set.

    In a trace each write returns a new array; eagerly it changes this one and returns it. With
    `infer_shape`, all elements must have one shape. Elements can always be read more than once.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: None = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None:
            raise ValueError("A TensorArray has no handle; that belongs to TensorFlow 1.")
        if (size is None) == (flow is None):
            raise ValueError("A TensorArray needs either a size or the flow of another one.")
        self.dtype: DType = as_dtype(dtype)
        self.dynamic_size, self._infer_shape = bool(dynamic_size), infer_shape
        self._declared = TensorShape(element_shape)
        self._size: int | None = None  # If it is fixed and known.
        if flow is None:
            count = as_index(size)
            flow = ListNew(Spec(self.dtype, dims_of(self._declared)))(count)
            if not dynamic_size and (known := constant_value(count)) is not None:
                self._size = int(known)
        self.flow = flow

    def __tf_flatten__(self) -> tuple[Any, tuple[Tensor]]:
        return (self.dtype, self.dynamic_size, self._infer_shape, self._declared, self._size), (self.flow,)

    @classmethod
    def __tf_unflatten__(cls, metadata: Any, components: tuple[Tensor]) -> "TensorArray":
        made = object.__new__(cls)
        made.dtype, made.dynamic_size, made._infer_shape, made._declared, made._size = metadata
        [made.flow] = components
        return made

    @property
    def element_shape(self) -> TensorShape:
        return self.flow.spec.element.shape.merge_with(self._declared) if self._infer_shape else self._declared

    def _count(self) -> Any:
        return ListLength()(self.flow) if self._size is None else self._size

    def _with(self, flow: Tensor) -> "TensorArray":
        array = copy.copy(self) if isinstance(flow, Value) else self
        array.flow = flow
        return array

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements, written or not."""
        return ew.cast(convert(self._count()), int32)

    def identity(self) -> "TensorArray":
        """A copy, which later writes to this array leave as it is."""
        return copy.copy(self)

    def close(self, name: str | None = None) -> None:
        """Does nothing: the memory is freed with the last reference."""

    def mark_used(self) -> None:
        """Does nothing: no warning needs silencing."""

    def _check_index(self, index: Tensor, verb: str) -> None:
        count = self._count()
        problem = f"Cannot {verb} index {{}} of a TensorArray of size {{}}."
        require((index >= 0) & (index < count), problem, index, count)

    def _checked(self, value: Tensor, leading: list[None]) -> Tensor:
        """A value that, after some leading axes, has the shape of an element."""
        if not (leading + self.element_shape).is_compatible_with(value.shape):
            raise OperandError(
                f"Cannot write a tensor of shape {value.shape} to a TensorArray whose elements have shape "
                f"{self.element_shape}. For elements of different shapes, use infer_shape=False."
            )
        declared = leading + self._declared
        return value if value.shape.is_subtype_of(declared) else views.ensure_shape(value, dims_of(declared))

    def write(self, index: Any, value: Any, name: str | None = None) -> "TensorArray":
        """The array with `value` at `index`."""
        index, value = as_index(index), self._checked(convert(value, self.dtype), [])
        if not self.dynamic_size:
            self._check_index(index, "write to")
        return self._with(ListSet()(self.flow, value, index))

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """The element at `index`: zeros if nothing was written there and the shape is known."""
        index, shape = as_index(index), dims_of(self.element_shape)
        self._check_index(index, "read")
        if shape is not None and is_static(shape):
            return ListGetOr()(self.flow, views.zeros(shape, self.dtype), index)
        return ListGet()(self.flow, index)

    def stack(self, name: str | None = None) -> Tensor:
        """All elements along a new first axis."""
        return stacked(self.flow, self._count())

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at a vector of indices, stacked."""
        indices = convert(indices, hint=int32)
        start, count = empty_list(self.flow.spec.element), row_count(indices)
        [picked] = repeat(count, [start], lambda k, x: [ListSet()(x, self.read(slicing.row(indices, k)), k)])
        return stacked(picked, count)

    def concat(self, name: str | None = None) -> Tensor:
        """All elements joined along their first axis."""
        if state.builder is None and self._count() and not is_static(self.flow.spec.element.dims):
            return slicing.Concat(0)(*map(self.read, range(self._count())))
        return concatenated(self.flow, convert(self._count(), int64), 0)

    def unstack(self, value: Any, name: str | None = None) -> "TensorArray":
        """An array whose elements are the rows of `value`."""
        value = self._checked(convert(value, self.dtype), [None])
        count = row_count(value)
        if not self.dynamic_size:
            size = self._count()
            require(count <= size, "Cannot unstack {} rows into a TensorArray of size {}.", count, size)
        array = self._with(ListUnstack()(value))
        array._size = count if isinstance(count, int) and not self.dynamic_size else None
        return array

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> "TensorArray":
        """The array with the rows of `value` at a vector of indices."""
        indices, value = convert(indices, hint=int32), convert(value, self.dtype)
        count, rows = row_count(indices), row_count(value)
        require(count == rows, "Cannot scatter {} rows to {} indices.", rows, count)

        def write(k: Tensor, flow: Tensor) -> list[Tensor]:
            return [self.identity()._with(flow).write(slicing.row(indices, k), slicing.row(value, k)).flow]

        return self._with(repeat(count, [self.flow], write)[0])

    def split(self, value: Any, lengths: Any, name: str | None = None) -> "TensorArray":
        """The array with consecutive pieces of `value`, of these lengths, as its elements."""
        value, lengths = convert(value, self.dtype), ew.cast(convert(lengths), int64)
        loose = self.identity()
        loose._infer_shape = False  # The pieces may differ in length.

        def write(k: Tensor, start: Tensor, flow: Tensor) -> list[Tensor]:
            length = slicing.row(lengths, k)
            return [start + length, loose._with(flow).write(k, _piece(value, start, length)).flow]

        total, flow = repeat(row_count(lengths), [convert(0, int64), self.flow], write)
        rows = row_count(value)
        require(total == rows, "The lengths add up to {}, but the tensor has {} rows.", total, rows)
        return self._with(flow)

    def __repr__(self) -> str:
        return f"<tf.TensorArray of {self.flow.spec.element}>"


def as_index(value: Any) -> Tensor:
    index = convert(value, hint=int64)
    if not index.dtype.is_integer:
        raise TypeError(f"A size or an index must be an integer, not {index.dtype.name}.")
    return ew.cast(index, int64)


def row_count(x: Tensor) -> Any:
    """The size of the first axis: an int, or an int64 scalar."""
    require(x.dims != (), "A scalar has no rows to go through.")
    return Size(0)(x) if x.dims is None else dims(x)[0]


@deferrable
def _piece(x: Tensor, start: Tensor, length: Tensor) -> Tensor:
    return slicing.slice_axis(x, 0, start, length)


def stacked(items: Tensor, count: Any) -> Tensor:
    """The first items of a list. They keep the shape that the trace has found even if there are none."""
    sizes = items.spec.element.dims
    return ListStack()(items, count, *(sizes if is_static(sizes) else ()))


def concatenated(items: Tensor, count: Tensor, axis: int) -> Tensor:
    """The first items of a list, joined along an axis that they have."""
    element = items.spec.element
    if is_static(element.dims):
        require(
            -len(element.dims) <= axis < len(element.dims), "Elements of shape {} have no axis {}.", element.dims, axis
        )
        axis, sizes = axis % len(element.dims), element.dims
        whole = views.move_axis(stacked(items, count), 0, axis)
        return views.reshape(whole, [*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]])
    empty = tuple(0 if axis in (k, k - len(element.dims)) else size for k, size in enumerate(element.dims or ()))
    if empty and is_static(empty):  # So there need be no items.
        first, done = views.zeros(empty, element.dtype), 0
    else:
        first, done = ListGet()(items, 0), 1
    return repeat(count - done, [first], lambda k, whole: [_join(whole, ListGet()(items, k + done), axis)])[0]


@deferrable
def _join(a: Tensor, b: Tensor, axis: int) -> Tensor:
    return slicing.Concat(axis % max(len(dims(a)), 1))(a, b)
