"""Hash tables, which live on the host. A table's handle holds a dict from keys to values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.basics import require
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor


@dataclass(frozen=True)
class TableOp(Primitive):
    key_dtype: DType
    value_dtype: DType
    value_shape: tuple[int, ...]
    mutable: bool

    @property
    def effect(self) -> Effect:
        return Effect.WORLD if self.mutable else Effect.NONE

    def stacked(self, values: list[Any], shape: tuple[int, ...]) -> np.ndarray:
        return np.array(values, self.value_dtype.numpy).reshape(shape + self.value_shape)

    def rows(self, values: np.ndarray) -> list[Any]:
        return values.reshape(-1, *self.value_shape).tolist()


class LookupTableFind(TableOp):
    """The default is one value, or one for each key."""

    def infer(self, table: Tensor, keys: Tensor, default: Tensor) -> Spec:
        return Spec(self.value_dtype, None if keys.dims is None else keys.dims + self.value_shape)

    def reference(self, table: dict[Any, Any], keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        shape = keys.shape + self.value_shape
        require(default.shape in (self.value_shape, shape), "The default cannot have shape {}.", default.shape)
        defaults = self.rows(np.broadcast_to(default, shape))
        return self.stacked(list(map(table.get, keys.ravel().tolist(), defaults)), keys.shape)

    def vjp(self, *args: Any) -> list[Any]:
        return []


class LookupTableInsert(TableOp):
    multiple = True

    def infer(self, table: Tensor, keys: Tensor, values: Tensor) -> list[Spec]:
        return []

    def reference(self, table: dict[Any, Any], keys: np.ndarray, values: np.ndarray) -> list[Any]:
        shape = keys.shape + self.value_shape
        require(values.shape == shape, "Expected values of shape {}, but got {}.", shape, values.shape)
        table.update(zip(keys.ravel().tolist(), self.rows(values)))
        return []


class LookupTableRemove(TableOp):
    multiple = True

    def infer(self, table: Tensor, keys: Tensor) -> list[Spec]:
        return []

    def reference(self, table: dict[Any, Any], keys: np.ndarray) -> list[Any]:
        for key in keys.ravel().tolist():
            table.pop(key, None)
        return []


class LookupTableSize(TableOp):
    def infer(self, table: Tensor) -> Spec:
        return Spec(int64)

    reference = staticmethod(len)


class LookupTableExport(TableOp):
    multiple = True

    def infer(self, table: Tensor) -> list[Spec]:
        return [Spec(self.key_dtype, (UNKNOWN,)), Spec(self.value_dtype, (UNKNOWN, *self.value_shape))]

    def reference(self, table: dict[Any, Any]) -> list[np.ndarray]:
        return [np.array(list(table), self.key_dtype.numpy), self.stacked(list(table.values()), (len(table),))]
