"""Variables: the mutable state of a program."""

import contextlib
from typing import Any, Self

from tensorgraph.graph.context import eagerly, note_variable, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import variables


class Variable(TensorLike):
    """A tensor that can be assigned to. It lives as long as Python refers to it."""

    __hash__: Any = None
    handle: Tensor

    def __init__(
        self,
        initial_value: Any,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        shape: Any = None,
    ) -> None:
        with eagerly():
            value = convert(initial_value() if callable(initial_value) else initial_value, dtype)
        spec = value.spec if shape is None else Spec(value.dtype, dims_of(shape))
        self.handle = variables.new_handle(value._array, spec)
        self.dtype, self.trainable, self.name = value.dtype, trainable, f"{name or 'Variable'}:0"

    @property
    def shape(self) -> TensorShape:
        return self.handle.spec.element.shape

    def read_value(self) -> Tensor:
        """The value now. Later assignments do not change it."""
        note_variable(self)
        return variables.read(self.handle)

    _as_tensor = value = read_value

    def numpy(self) -> Any:
        return self.read_value().numpy()  # type: ignore[attr-defined]

    def assign(self, value: Any) -> Self:
        variables.assign(self.handle, convert(value, self.dtype))
        return self

    def assign_add(self, delta: Any) -> Self:
        return self._update(ew.add, delta)

    def assign_sub(self, delta: Any) -> Self:
        return self._update(ew.subtract, delta)

    def _update(self, op: Any, delta: Any) -> Self:
        with contextlib.nullcontext() if state.builder else self.handle._array.lock:
            return self.assign(op(variables.read(self.handle), convert(delta, self.dtype)))
