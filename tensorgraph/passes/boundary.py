"""What native code can hold, and the node for whatever it cannot do."""

from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec, is_static


def is_array(spec: Spec) -> bool:
    """Whether native code sees the elements. Otherwise it holds a list, a variable or a Python object."""
    return spec.dtype.kind in "biufc" and spec.dims is not None


def is_native_variable(spec: Spec) -> bool:
    return spec.is_variable and is_array(spec.element) and is_static(spec.element.dims)


def same_layout(a: Spec, b: Spec) -> bool:
    """Whether native code holds a value of type `a` just as it would one of type `b`."""
    if a.is_list:
        return a.empty or same_layout(a.element, b.element)
    return (a.dims is None) == (b.dims is None)


@dataclass(frozen=True, eq=False)
class Host(Primitive):
    """A primitive that runs in Python, called back from the program."""

    primitive: Primitive
    multiple = True

    @property
    def effect(self) -> Any:
        return self.primitive.effect

    def __str__(self) -> str:
        return f"Host{{{self.primitive}}}"
