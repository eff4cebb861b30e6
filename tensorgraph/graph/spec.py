"""The type of a value: its dtype and its sizes, some of which may be known only at run time.

One shape rule serves three modes, because a size is an int or a `Sym` and both do arithmetic:
  eagerly         every size is an int;
  while tracing   a size that is not known is `UNKNOWN`, which absorbs whatever is done to it;
  when compiling  it is a `Sym` that names a scalar of the graph, and arithmetic on it adds nodes.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from tensorgraph.graph.context import hooks
from tensorgraph.graph.dtypes import DType, int64, resource, variant
from tensorgraph.graph.shapes import TensorShape


def _lifted(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "Sym", other: Any) -> Any:
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        a, b = self.value, other.value if isinstance(other, Sym) else other
        return (function(b, a) if reflected else function(a, b)).as_dim()

    return method


class Sym:
    """A size, or a condition on sizes, that is known only at run time. `==` is identity."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    __add__ = __radd__ = _lifted(operator.add)
    __mul__ = __rmul__ = _lifted(operator.mul)
    __and__ = __rand__ = _lifted(operator.and_)
    __or__ = __ror__ = _lifted(operator.or_)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(operator.sub, True)
    __floordiv__, __rfloordiv__ = _lifted(operator.floordiv), _lifted(operator.floordiv, True)
    __mod__, __rmod__ = _lifted(operator.mod), _lifted(operator.mod, True)
    __lt__, __le__ = _lifted(operator.lt), _lifted(operator.le)
    __gt__, __ge__ = _lifted(operator.gt), _lifted(operator.ge)
    equals = _lifted(operator.eq)

    def as_number(self) -> Any:
        """A condition as 1 or 0."""
        return self if self is UNKNOWN else hooks.cast(self.value, int64).as_dim()

    def __bool__(self) -> bool:
        raise TypeError("This size is known only at run time, so Python cannot branch on it.")

    def __repr__(self) -> str:
        return "None"


UNKNOWN = Sym(None)

Dim: TypeAlias = int | Sym
Dims: TypeAlias = tuple[Any, ...]


def equal(a: Dim, b: Dim) -> Any:
    """Whether two sizes are equal: a bool, or a Sym if only a run can tell."""
    if isinstance(a, Sym):
        return True if a is b and a is not UNKNOWN else a.equals(b)
    return b.equals(a) if isinstance(b, Sym) else a == b


def as_operand(size: Dim) -> Any:
    """A size as a primitive takes it: the int, or the scalar that a Sym names."""
    return size.value if isinstance(size, Sym) else size


def is_static(dims: Dims | None) -> bool:
    return dims is not None and not any(isinstance(size, Sym) for size in dims)


def dims_of(shape: Any) -> Dims | None:
    """The sizes of anything that TensorShape accepts."""
    sizes = TensorShape(shape).dims
    return None if sizes is None else tuple(UNKNOWN if size is None else size for size in sizes)


class Spec(NamedTuple):
    """A variable or a list is a scalar handle, and `element` is the type of what it holds."""

    dtype: DType
    dims: Any = ()  # Dims, or None for an unknown rank.
    element: Any = None
    empty: bool = False  # A list that nothing was written to, so `element` constrains nothing.

    @property
    def shape(self) -> TensorShape:
        if self.dims is None:
            return TensorShape(None)
        return TensorShape([None if isinstance(size, Sym) else size for size in self.dims])

    @property
    def is_variable(self) -> bool:
        return self.dtype is resource and self.element is not None

    @property
    def is_list(self) -> bool:
        return self.dtype is variant

    @property
    def differentiable(self) -> bool:
        return self.dtype.kind in "fc" if self.element is None else self.element.differentiable

    def join(self, other: "Spec") -> "Spec":
        """The narrowest type that covers both, which must have one dtype."""
        if self.empty or other.empty:
            return other if self.empty else self
        if self.element is not None:
            return self._replace(element=self.element.join(other.element))
        if self.dims is None or other.dims is None or len(self.dims) != len(other.dims):
            return Spec(self.dtype, None)
        return Spec(self.dtype, tuple(a if a == b else UNKNOWN for a, b in zip(self.dims, other.dims)))

    def covers(self, other: "Spec") -> bool:
        return self.dtype is other.dtype and self.join(other) == self

    def forgetting(self, lost: Callable[[Sym], bool]) -> "Spec":
        """This type without the run-time sizes that `lost` picks."""
        if self.element is not None:
            return self._replace(element=self.element.forgetting(lost))
        if self.dims is None:
            return self
        return Spec(self.dtype, tuple(UNKNOWN if isinstance(d, Sym) and lost(d) else d for d in self.dims))

    def __str__(self) -> str:
        if self.element is not None:
            return f"{'list' if self.is_list else 'variable'}<{self.element}>"
        sizes = "..." if self.dims is None else ", ".join(map(str, self.dims))
        return f"{self.dtype.name}[{sizes}]"
