"""Lists of tensors. In TensorFlow a missing item reads as zeros of the shape that the reader gives.

That cannot be done for a list of lists, so a saved one has no gaps: an empty list, which is a zero, fills each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.dtypes import DType, float32, int32, int64, variant
from tensorgraph.graph.ir import Node
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import UNKNOWN, Dim, Spec, dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import larger
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.elementwise import maximum
from tensorgraph.primitives.indexing import Gather, check_indices
from tensorgraph.primitives.lists import ListGet, ListGetOr, ListHas, ListLength, ListNew, ListSet, empty_list
from tensorgraph.primitives.loop import repeat
from tensorgraph.primitives.reductions import scan
from tensorgraph.primitives.stacking import ListAdd, ListStack, ListUnstack
from tensorgraph.savedmodel.exporting import number, op, result_spec, saves, vector
from tensorgraph.savedmodel.forms.shapes import shape_vector
from tensorgraph.savedmodel.importing import loads, made_by, size_of, sizes_of


@dataclass(frozen=True)
class ListResize(Primitive):
    """Cuts a list short, or adds missing items. Only loaded functions use it."""

    operands = 1

    def infer(self, items: Tensor, length: Dim) -> Spec:
        return items.spec

    def reference(self, items: tuple[Any, ...], length: int) -> tuple[Any, ...]:
        return (*items[:length], *[None] * (length - len(items)))

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [self(cotangents[0], node.args[1])]

    def expand(self, items: Tensor, length: Any) -> Tensor:
        def copy(k: Tensor, new: Tensor) -> Sequence[Tensor]:
            return branch(ListHas()(items, k), lambda: [ListSet()(new, ListGet()(items, k), k)], lambda: [new])

        new = ListNew(items.spec.element.forgetting(lambda size: True))(length)
        return new if items.spec.empty else repeat(length, [new], copy)[0]


def _any_shape() -> Tensor:
    return number(-1, int32)


def _given_sizes(shape: Tensor) -> list[Any] | None:
    """The sizes in an `element_shape` operand, unless it leaves some of them open."""
    if shape.dims == ():
        return None
    sizes = sizes_of(shape)
    return None if any(type(size) is int and size < 0 for size in sizes) else sizes


def _declared(shape: Tensor, dtype: DType) -> Spec:
    if dtype is variant:  # The first item will say what the inner lists hold.
        return Spec(variant, (), Spec(float32, None), empty=True)
    if not shape.dims or shape.dims[0] is UNKNOWN:
        return Spec(dtype, None)
    return Spec(dtype, tuple(n if type(n) is int and n >= 0 else UNKNOWN for n in sizes_of(shape)))


def shape_operand(element: Spec) -> Tensor:
    if element.dims is None:
        return _any_shape()
    return vector([-1 if size is UNKNOWN else size for size in element.dims], int32)


@saves(ListNew)
def save_new(primitive: ListNew, length: Any) -> Tensor:
    """Our declared shape does not bind the items, as TensorFlow's would."""
    element = primitive.element
    size = number(length, int32)
    return op("TensorListReserve", _any_shape(), size, element_dtype=element.dtype, _shape=element.shape)


@loads("TensorListReserve")
def reserve(shape: Tensor, length: Tensor, *, element_dtype: DType, _shape: TensorShape | None = None) -> Tensor:
    element = _declared(shape, element_dtype)
    return ListNew(element._replace(dims=dims_of(_shape)) if _shape else element)(size_of(length))


@loads("EmptyTensorList")
def empty(shape: Tensor, limit: Tensor, *, element_dtype: DType) -> Tensor:
    return ListNew(_declared(shape, element_dtype))(0)


@saves(ListLength)
def save_length(primitive: ListLength, items: Tensor) -> Tensor:
    return number(op("TensorListLength", items, out=Spec(int32)))


loads("TensorListLength")(lambda items: number(ListLength()(items), int32))


@saves(ListResize)
def save_resize(primitive: ListResize, items: Tensor, length: Any) -> Tensor:
    return op("TensorListResize", items, number(length, int32))


loads("TensorListResize")(lambda items, length: ListResize()(items, size_of(length)))


@saves(ListGet)
def save_get(primitive: ListGet, items: Tensor, index: Any) -> Tensor:
    shape = result_spec().shape
    return op("TensorListGetItem", items, number(index, int32), _any_shape(), _output_shapes=[shape])


@dataclass(frozen=True)
class _GetOrZeros(Primitive):
    """TensorListGetItem itself, for use in the branch of a rule."""

    def infer(self, items: Tensor, zero: Tensor, index: Tensor) -> Spec:
        return zero.spec


@saves(_GetOrZeros)
def save_get_or_zeros(primitive: _GetOrZeros, items: Tensor, zero: Tensor, index: Tensor) -> Tensor:
    return op("TensorListGetItem", items, number(index, int32), shape_vector(zero, int32))


@saves(ListHas)
def save_has(primitive: ListHas, items: Tensor, index: Any) -> Tensor | None:
    return _is_inside(items, number(index)) if items.spec.element.is_list else None


def _is_inside(items: Tensor, index: Tensor) -> Tensor:
    return (index >= 0) & (index < ListLength()(items))


@saves(ListGetOr)
def save_get_or(primitive: ListGetOr, items: Tensor, zero: Tensor, index: Any) -> Tensor | None:
    if zero.spec.is_list:
        return None
    index = number(index)
    return branch(_is_inside(items, index), lambda: [_GetOrZeros()(items, zero, index)], lambda: [zero])[0]


@loads("TensorListGetItem")
def get(items: Tensor, index: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    sizes = None if element_dtype is variant else _given_sizes(shape)
    if sizes is not None:
        index = check_indices(index, ListLength()(items))
        return ListGetOr()(items, views.zeros(sizes, element_dtype), size_of(index))
    return ListGet()(items, size_of(index))


class _Append(ListSet):
    """At the end, which leaves no gap."""


@saves(ListSet)
def save_set(primitive: ListSet, items: Tensor, item: Tensor, index: Any) -> Tensor:
    def fill(k: Tensor, items: Tensor) -> list[Tensor]:
        return [_Append()(items, empty_list(item.spec.element), ListLength()(items))]

    if item.spec.is_list and not isinstance(primitive, _Append):
        [items] = repeat(number(index) - ListLength()(items), [items], fill)
    return op("TensorListSetItem", items, number(index, int32), item, resize_if_index_out_of_bounds=True)


@loads("TensorListSetItem")
def put(items: Tensor, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool = False) -> Tensor:
    if not resize_if_index_out_of_bounds:
        check_indices(index, ListLength()(items))
    return ListSet()(items, item, size_of(index))


loads("TensorListPushBack")(lambda items, item: ListSet()(items, item, ListLength()(items)))


@loads("TensorListPopBack")
def pop(items: Tensor, shape: Tensor, *, element_dtype: DType) -> list[Tensor]:
    last = ListLength()(items) - 1
    return [ListResize()(items, last), get(items, last, shape, element_dtype=element_dtype)]


@saves(ListStack)
def save_stack(primitive: ListStack, items: Tensor, count: Any, *sizes: Any) -> Tensor | None:
    element = items.spec.element
    if items.spec.empty:
        return primitive.expand(items, count, *sizes)
    shape = vector(sizes, int32) if sizes else shape_operand(element)
    return op("TensorListStack", ListResize()(items, count), shape)


@loads("TensorListStack")
def stack(items: Tensor, shape: Tensor, *, num_elements: int = -1) -> Tensor:
    resize = made_by(items, ListResize)
    items, count = resize.args if resize else (items, num_elements if num_elements >= 0 else ListLength()(items))
    return ListStack()(items, count, *_given_sizes(shape) or ())


@saves(ListUnstack)
def save_unstack(primitive: ListUnstack, x: Tensor) -> Tensor:
    return op("TensorListFromTensor", x, _any_shape())


loads("TensorListFromTensor")(lambda x, shape: ListUnstack()(x))


@saves(ListAdd)
def save_add(primitive: ListAdd, a: Tensor, b: Tensor) -> Tensor | None:
    if a.spec.element.is_list or b.spec.element.is_list:
        return None
    lengths = ListLength()(a), ListLength()(b)
    return op("AddN", *[ListResize()(items, maximum(*lengths)) for items in (a, b)])


loads("TensorListElementShape")(lambda items, *, shape_type: number(shape_operand(items.spec.element), shape_type))


def _is_in_order(indices: Tensor) -> bool:
    """Whether they are known to be 0, 1, 2 and so on."""
    value = constant_value(indices)
    return bool(made_by(indices, views.Iota)) if value is None else value.tolist() == list(range(value.size))


@loads("TensorListGather")
def gather(items: Tensor, indices: Tensor, shape: Tensor) -> Tensor:
    if _is_in_order(indices):
        count = dims(indices)[0]
        require(count <= ListLength()(items), "Cannot take {} items from a list of {}.", count, ListLength()(items))
        return ListStack()(items, count, *_given_sizes(shape) or ())
    return Gather(0)(stack(items, shape), indices)


@loads("TensorListScatterIntoExistingList")
def scatter_into(items: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
    def put_row(k: Tensor, items: Tensor) -> list[Tensor]:
        return [ListSet()(items, slicing.row(rows, k), size_of(slicing.row(indices, k)))]

    return repeat(dims(indices)[0], [items], put_row)[0]


@loads("TensorListScatter", "TensorListScatterV2")
def scatter(rows: Tensor, indices: Tensor, shape: Tensor, length: Tensor | None = None) -> Tensor:
    items = ListNew(_declared(shape, rows.dtype))(0 if length is None else larger(size_of(length), 0))
    return scatter_into(items, rows, indices)


@loads("TensorListConcat", "TensorListConcatV2")
def concat(items: Tensor, *hints: Tensor) -> list[Tensor]:
    def join(k: Tensor, whole: Tensor, lengths: Tensor) -> list[Tensor]:
        item = ListGet()(items, k + 1)
        return [slicing.Concat(0)(whole, item), slicing.Concat(0)(lengths, slicing.stack([number(dims(item)[0])]))]

    first = ListGet()(items, 0)
    return repeat(ListLength()(items) - 1, [first, slicing.stack([number(dims(first)[0])])], join)


@loads("TensorListSplit")
def split(x: Tensor, shape: Tensor, lengths: Tensor) -> Tensor:
    lengths = number(lengths, int64)
    starts, count = scan("add", lengths, 0, True), dims(lengths)[0]

    def put_part(k: Tensor, items: Tensor) -> list[Tensor]:
        return [ListSet()(items, slicing.slice_axis(x, 0, slicing.row(starts, k), slicing.row(lengths, k)), k)]

    return repeat(count, [ListNew(_declared(shape, x.dtype))(count)], put_part)[0]
