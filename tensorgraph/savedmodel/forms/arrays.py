"""TensorFlow 1's TensorArrays and the optional values of TensorFlow 2's gradients, both as lists.

An array's ops pass on a float, the flow, to order them. Here the flow is the list itself.
"""

from dataclasses import dataclass

from tensorgraph.graph.dtypes import DType, float32, float64, int32, int64
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import UNKNOWN, Spec, dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import shapes
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.indexing import check_indices
from tensorgraph.primitives.lists import ListGet, ListLength, ListNew, ListSet, empty_list
from tensorgraph.savedmodel.exporting import number
from tensorgraph.savedmodel.forms import lists
from tensorgraph.savedmodel.importing import loads, size_of, unsupported

ANY = TensorShape(None)


@dataclass(frozen=True, eq=False)
class Array:
    """Stands for the handle."""

    element: Spec
    grows: bool

    def shape(self, given: TensorShape = ANY) -> Tensor:
        """As the `element_shape` operand of a list op."""
        return lists.shape_operand(self.element._replace(dims=dims_of(self.element.shape.merge_with(given))))

    def checked(self, indices: Tensor, items: Tensor) -> Tensor:
        return indices if self.grows else check_indices(indices, ListLength()(items))


@loads("TensorArrayV3", pure=False)
def new(size: Tensor, *, dtype: DType, element_shape: TensorShape = ANY, dynamic_size: bool = False) -> list[object]:
    element = Spec(dtype, dims_of(element_shape))
    return [Array(element, dynamic_size), ListNew(element)(size_of(size))]


@loads("TensorArrayWriteV3")
def write(array: Array, index: Tensor, item: Tensor, items: Tensor) -> Tensor:
    return ListSet()(items, item, size_of(array.checked(index, items)))


@loads("TensorArrayReadV3")
def read(array: Array, index: Tensor, items: Tensor) -> Tensor:
    return lists.get(items, index, array.shape(), element_dtype=array.element.dtype)


@loads("TensorArrayGatherV3")
def gather(array: Array, indices: Tensor, items: Tensor, *, element_shape: TensorShape = ANY) -> Tensor:
    return lists.gather(items, indices, array.shape(element_shape))


@loads("TensorArrayScatterV3")
def scatter(array: Array, indices: Tensor, rows: Tensor, items: Tensor) -> Tensor:
    return lists.scatter_into(items, rows, array.checked(indices, items))


loads("TensorArrayConcatV3")(lambda array, items: lists.concat(items))
loads("TensorArraySplitV3")(lambda array, x, lengths, items: lists.split(x, array.shape(), lengths))
loads("TensorArraySizeV3")(lambda array, items: number(ListLength()(items), int32))
loads("TensorArrayCloseV3")(lambda array: [])

loads("OptionalNone")(lambda: ListNew(Spec(float32, None))(0))
loads("OptionalHasValue")(lambda optional: ListLength()(optional) > 0)


@loads("OptionalFromValue")
def wrap(x: Tensor) -> Tensor:
    """Two branches may put any two tensors in one optional, so numbers go in as float64 vectors: values and shape."""
    parts = [x]
    if x.dtype.kind in "fiub":
        wide = ew.cast(x, float64) if x.dtype.is_floating else ew.Bitcast(float64)(ew.cast(x, int64))
        parts = [views.reshape(wide, [-1]), ew.cast(shapes.shape(x, int64), float64)]
    items = empty_list(parts[0].spec)
    for k, part in enumerate(parts):
        items = ListSet()(items, part, k)
    return items


@loads("OptionalGetValue")
def unwrap(optional: Tensor, *, output_types: list[DType], output_shapes: list[TensorShape]) -> Tensor:
    [dtype], [shape] = output_types, output_shapes
    held = Spec(float64, (UNKNOWN,)) if dtype.kind in "fiub" else Spec(dtype, dims_of(shape))
    if optional.spec.empty:  # Nothing was put in on any path, so this branch is never taken.
        optional = empty_list(held)
    if optional.spec.element.dtype is not held.dtype:
        raise unsupported("the gradient of two branches that keep values of different kinds")
    x = ListGet()(optional, 0)
    if dtype.kind not in "fiub":
        return x
    sizes = views.ensure_shape(ew.cast(ListGet()(optional, 1), int64), None if shape.rank is None else (shape.rank,))
    x = ew.cast(x if dtype.is_floating else ew.Bitcast(int64)(x), dtype)
    return views.ensure_shape(shapes.reshape(x, sizes), dims_of(shape))
