"""IndexedSlices: the gradient of an embedding table, as the rows that were used."""

from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import views
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.indexing import Rows


class IndexedSlices(TensorLike):
    """A tensor that is zero but for the rows `indices`, to which `values` are added."""

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices = convert(values), convert(indices)
        self.dense_shape = None if dense_shape is None else convert(dense_shape)
        self.dtype = self.values.dtype

    @classmethod
    def from_rows(cls, parts: list[Rows], shape: tuple[Any, ...]) -> "IndexedSlices":
        dtype = int32 if all(part.indices.dtype is int32 for part in parts) else int64
        indices = [cast(views.reshape(part.indices, [-1]), dtype) for part in parts]
        values = [views.reshape(part.values, [*dims(i), *shape[1:]]) for part, i in zip(parts, indices)]
        sizes = convert([convert(size, int64) for size in shape])
        return cls(views.Concat(0)(*values), views.Concat(0)(*indices), cast(sizes, dtype))

    @property
    def shape(self) -> TensorShape:
        return TensorShape(None if self.dense_shape is None else constant_value(self.dense_shape))

    def _as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError("IndexedSlices without a dense_shape cannot be converted to a tensor.")
        total = views.zeros([views.row(self.dense_shape, 0), *dims(self.values)[1:]], self.dtype)
        return Rows(0, self.indices, self.values).add_to(total)

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, (self.values, self.indices, self.dense_shape)

    @classmethod
    def __tf_unflatten__(cls, metadata: None, components: tuple[Any, ...]) -> "IndexedSlices":
        return cls(*components)

    def __repr__(self) -> str:
        return f"IndexedSlices(indices={self.indices}, values={self.values}, dense_shape={self.dense_shape})"
