"""Iterators and Optionals: how elements leave a pipeline, eagerly and in a trace."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tensorgraph.data.stages import Element, Stage
from tensorgraph.data.structure import OBJECT, Opaque, OpaqueSpec, Structure, new_object, on_host
from tensorgraph.eager.tracking import Trackable
from tensorgraph.graph.context import on_device, state
from tensorgraph.graph.dtypes import bool_
from tensorgraph.graph.errors import InvalidArgumentError, OutOfRangeError
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor
from tensorgraph.primitives.host import Callback
from tensorgraph.primitives.views import zeros

_FLAG = Spec(bool_)
_FLAGS = [EagerTensor(np.array(flag), bool_) for flag in (False, True)]
_UNROLLED = 2000  # So many reads in one trace can only be a Python loop that waits for the end.


class Cursor:
    """A position in a pipeline, which any thread may advance."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.at, self.lock = stage, stage.start(), threading.RLock()

    def next(self) -> Element | None:
        if state.device is not None:  # Pipelines run on the CPU.
            with on_device(None):
                return self.next()
        with self.lock:
            return self.stage.next(self.at)


def _next(handle: Tensor) -> Sequence[Tensor]:
    if (element := handle._array.next()) is None:
        raise OutOfRangeError(None, None, "End of sequence")
    return element


def _value(handle: Tensor) -> Sequence[Tensor]:
    if handle._array is None:
        raise InvalidArgumentError(None, None, "The Optional has no value.")
    return handle._array


class Optional(Opaque):
    """An element, or none."""

    @classmethod
    def from_value(cls, value: Any) -> "Optional":
        """One that holds this element."""
        tensors, structure = Structure.of(value)
        return cls._wrap(new_object("Optional", list, tensors), structure)

    @classmethod
    def empty(cls, element_spec: Any) -> "Optional":
        """One that holds no element of this type."""
        return cls._wrap(Handle(None, OBJECT), Structure.declared(element_spec))

    def has_value(self, name: Any = None) -> Tensor:
        """A bool scalar."""
        return on_host("Optional.has_value", lambda h: [_FLAGS[h._array is not None]], [_FLAG], self._handle)[0]

    def get_value(self, name: Any = None) -> Any:
        """The element. Raises InvalidArgumentError if there is none."""
        return self._structure.tree.build(Callback("get_value", _value, self._structure.specs)(self._handle))


class Iterator(Opaque, Trackable):
    """Gives the elements of a dataset one by one. A Checkpoint saves its position."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if state.builder is not None:
            return self._traced_next()
        if (element := self._handle._array.next()) is None:
            raise StopIteration
        return self._structure.tree.build(element)

    next = __next__

    def _traced_next(self) -> Any:
        reads = vars(state.builder).setdefault("iterator_reads", itertools.count())
        if next(reads) > _UNROLLED:
            raise TypeError(
                "Python cannot find the end of a dataset while a function is traced. "
                "Use a `for` statement with AutoGraph, or Dataset.reduce."
            )
        return self.get_next()

    def get_next(self) -> Any:
        """The next element. Raises OutOfRangeError at the end."""
        return self._structure.tree.build(Callback("get_next", _next, self._structure.specs)(self._handle))

    def get_next_as_optional(self) -> Optional:
        """The next element as an Optional, which is empty at the end."""
        return Optional._wrap(new_object("get_next", lambda h: h._array.next(), self._handle), self._structure)

    def _symbolic_iterator(self) -> Self:
        return self

    def _next_or_none(self) -> tuple[Tensor, Callable[[], Any]]:
        """Whether there is an element, and how to get it. One callback does, if zeros can stand for none."""
        tree, specs = self._structure
        if any(spec.dims is None or spec.dtype.kind == "h" for spec in specs):
            optional = self.get_next_as_optional()
            return optional.has_value(), optional.get_value

        def fetch(handle: Tensor) -> list[Tensor]:
            if (element := handle._array.next()) is not None:
                return [_FLAGS[True], *element]
            return [_FLAGS[False], *(zeros([n or 0 for n in spec.shape], spec.dtype) for spec in specs)]

        has_value, *element = Callback("get_next", fetch, [_FLAG, *specs])(self._handle)
        return has_value, lambda: tree.build(element)

    def _saved_values(self) -> Mapping[str, np.ndarray]:
        from tensorgraph.data import snapshot

        with (cursor := self._handle._array).lock:
            return snapshot.save(cursor.stage, cursor.at)

    def _prepare_restore(self, values: Mapping[str, np.ndarray]) -> Callable[[], None]:
        from tensorgraph.data import snapshot

        cursor = self._handle._array
        position = snapshot.load(cursor.stage, values)

        def restore() -> None:
            with cursor.lock:
                cursor.at = position()

        return restore


class NumpyIterator(Iterator):
    """Gives elements as NumPy arrays."""

    def __next__(self) -> Any:
        if (element := self._handle._array.next()) is None:
            raise StopIteration
        return self._structure.tree.build([x.numpy() for x in element])

    next = __next__


class IteratorSpec(OpaqueSpec, of=Iterator):
    """The type of an iterator."""


class OptionalSpec(OpaqueSpec, of=Optional):
    """The type of an Optional."""
