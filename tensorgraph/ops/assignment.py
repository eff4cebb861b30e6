"""The methods of Variable that read or change a part of it."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.variable import Variable, locked
from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.context import eagerly, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.ops import gathering, scattering
from tensorgraph.ops.arguments import as_indices, positions
from tensorgraph.ops.elementwise import truncatediv
from tensorgraph.ops.indexing import getitem, locate
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.indexing import Scatter, check_indices


def _getitem(variable: Variable, key: Any) -> Tensor:
    """`variable[key]`, with a method `assign` that writes to that slice."""
    result = getitem(variable, key)
    handle, alive = variable.handle, weakref.ref(variable)  # A graph may keep the result for long.

    def assign(value: Any, name: str | None = None) -> Any:
        with locked(handle):
            whole = variables.read(handle)
            window, shape = locate(dims(whole), key)
            part = views.reshape(views.broadcast(convert(value, whole.dtype), shape), slicing.thirds(window)[1])
            variables.assign(handle, slicing.Update()(whole, part, *window))
        return variables.read(handle) if alive() is None else alive()

    result.assign = assign
    return result


def _by_rows(merge: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Callable[..., Variable]:
    def method(self: Variable, sparse_delta: Any, use_locking: bool = False, name: Any = None) -> Variable:
        """Merges IndexedSlices into the rows that they name. One scalar may stand for all the values."""
        if not isinstance(sparse_delta, IndexedSlices):
            raise TypeError(f"sparse_delta must be a tf.IndexedSlices, not {sparse_delta!r}.")
        indices, values = as_indices(sparse_delta.indices), convert(sparse_delta.values, self.dtype)
        if state.builder is not None or state.device is not None:
            return self._update(lambda x: merge(x, indices, _for_rows(values, x, indices)))
        storage = self.handle._array
        with storage.lock, eagerly():  # In place, so that the cost is that of the rows and not of the table.
            check_indices(indices, len(storage.array))
            rows, places = np.unique(indices._array, return_inverse=True)
            x = EagerTensor(storage.array[rows], self.dtype)
            merged = merge(x, convert(places), _for_rows(values, x, indices))
            storage.writable()[rows] = merged._array
        return self

    return method


@deferrable
def _for_rows(values: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    return views.broadcast(values, [*dims(indices), *dims(x)[1:]]) if rank(values) == 0 else values


def _divided(x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    divisors = Scatter(0, "mul")(views.zeros_like(x) + 1, indices, values)
    return truncatediv(x, divisors) if x.dtype.is_integer else x / divisors


def _by_coordinates(op: Callable[..., Tensor]) -> Callable[..., Variable]:
    def method(self: Variable, indices: Any, updates: Any, name: str | None = None) -> Variable:
        """Merges updates in at the coordinates in the last axis of `indices`."""
        return self._update(op, as_indices(indices), convert(updates, self.dtype))

    return method


def _batch_scatter_update(self: Variable, sparse_delta: Any, use_locking: bool = False, name: Any = None) -> Variable:
    """Like `scatter_update` along the last axis of the indices. Their other axes are batch axes."""
    indices, values = as_indices(sparse_delta.indices), convert(sparse_delta.values, self.dtype)
    return self._update(_set_in_batches, indices, values)


@deferrable
def _set_in_batches(x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    flat = gathering.merged(x, 0, rank(indices))
    numbered = views.reshape(positions(dims(flat)[0]), dims(x)[: rank(indices)])
    places = gathering.gather(numbered, indices, batch_dims=rank(indices) - 1)
    return views.reshape_like(Scatter(0, "set")(flat, places, values), x)


def _sparse_read(self: Variable, indices: Any, name: str | None = None) -> Tensor:
    """The rows at `indices`."""
    return gathering.gather(self, indices)


def _gather_nd(self: Variable, indices: Any, name: str | None = None) -> Tensor:
    """The elements or slices at the coordinates in the last axis of `indices`."""
    return gathering.gather_nd(self, indices)


_READS = {"__getitem__": _getitem, "sparse_read": _sparse_read, "gather_nd": _gather_nd}
UPDATES = {
    "scatter_update": _by_rows(Scatter(0, "set")),
    "scatter_sub": _by_rows(lambda x, indices, values: Scatter(0, "add")(x, indices, -values)),
    "scatter_div": _by_rows(_divided),
    "batch_scatter_update": _batch_scatter_update,
    **{f"scatter_{op}": _by_rows(Scatter(0, op)) for op in ("add", "mul", "min", "max")},
    **{
        f"scatter_nd_{op}": _by_coordinates(getattr(scattering, f"tensor_scatter_nd_{op}"))
        for op in ("update", "add", "sub", "min", "max")
    },
}
for _name, _method in (_READS | UPDATES).items():
    setattr(Variable, _name, _method)
