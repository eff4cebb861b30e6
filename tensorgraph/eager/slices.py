"""IndexedSlices: the gradient of an embedding table, as the rows that were used."""

from typing import Any

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.indexing import Rows


class IndexedSlices(TensorLike):
    """A tensor of `dense_shape` that is zero but for the rows `indices`, to which `values` are added."""

    __hash__ = object.__hash__

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices, self.dense_shape = values, indices, dense_shape

    @classmethod
    def from_rows(cls, parts: list[Rows], shape: tuple[Any, ...]) -> "IndexedSlices":
        dtype = int32 if all(part.indices.dtype is int32 for part in parts) else int64
        indices = [cast(views.reshape(part.indices, [-1]), dtype) for part in parts]
        values = [views.reshape(part.values, [*dims(i), *shape[1:]]) for part, i in zip(parts, indices)]
        sizes = cast(convert(list(shape), int64), dtype)
        if len(parts) == 1:
            return cls(values[0], indices[0], sizes)
        return cls(slicing.Concat(0)(*values), slicing.Concat(0)(*indices), sizes)

    dtype = property(lambda self: convert(self.values).dtype)
    device = property(lambda self: convert(self.values).device)

    @property
    def shape(self) -> TensorShape:
        return TensorShape(None if self.dense_shape is None else constant_value(convert(self.dense_shape)))

    def _as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError("IndexedSlices without a dense_shape cannot be converted to a tensor.")
        return _dense(convert(self.values), convert(self.indices, hint=int32), convert(self.dense_shape))

    def numpy(self) -> Any:
        """The whole tensor, zeros included, as a NumPy array."""
        return self.__array__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._as_tensor().__array__(dtype, copy)  # type: ignore[attr-defined]

    def __neg__(self) -> "IndexedSlices":
        return IndexedSlices(-convert(self.values), self.indices, self.dense_shape)

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, (self.values, self.indices, self.dense_shape)

    @classmethod
    def __tf_unflatten__(cls, metadata: None, components: tuple[Any, ...]) -> "IndexedSlices":
        return cls(*components)

    def __repr__(self) -> str:
        parts = f"indices={self.indices!s}, values={self.values!s}, dense_shape={self.dense_shape!s}"
        return f"IndexedSlices({parts})"


@deferrable
def _dense(values: Tensor, indices: Tensor, dense_shape: Tensor) -> Tensor:
    total = views.zeros([slicing.row(dense_shape, 0), *dims(values)[len(dims(indices)) :]], values.dtype)
    return Rows(0, indices, values).add_to(total)
