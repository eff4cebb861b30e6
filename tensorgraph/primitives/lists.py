"""Growable lists of tensors, or of lists. They are values: setting an item gives a new list.

An item may be missing. In a cotangent that means zero, so the zero cotangent of any list is an empty one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorgraph.graph.backprop import Sparse
from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.context import hooks
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import bool_, int64, variant
from tensorgraph.graph.errors import DTypeError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Dim, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.checks import not_negative
from tensorgraph.primitives.views import EnsureShape


@dataclass(frozen=True)
class ListNew(Primitive):
    """A list of missing items."""

    element: Spec
    operands = 0

    def infer(self, length: Dim) -> Spec:
        not_negative(self, (length,))
        return Spec(variant, (), self.element, empty=True)

    def reference(self, length: int) -> tuple[Any, ...]:
        return (None,) * length

    def __str__(self) -> str:
        return self.name


def empty_list(element: Spec) -> Tensor:
    return ListNew(element.forgetting(lambda size: True))(0)


@dataclass(frozen=True)
class ListLength(Primitive):
    def infer(self, items: Tensor) -> Spec:
        return Spec(int64)

    def reference(self, items: tuple[Any, ...]) -> int:
        return len(items)

    def batch(self, batch: Any, items: Tensor) -> Any:
        return batch.shared(self(items))


@dataclass(frozen=True)
class ListHas(Primitive):
    """Whether there is an item at a position, which may be out of range."""

    operands = 1

    def infer(self, items: Tensor, index: Dim) -> Spec:
        return Spec(bool_)

    def reference(self, items: tuple[Any, ...], index: int) -> bool:
        return 0 <= index < len(items) and items[index] is not None

    def batch(self, batch: Any, items: Tensor, index: Any) -> Any:
        return batch.shared(self(items, index))

    def expand(self, items: Tensor, index: Any) -> Tensor | None:
        return convert(False) if items.spec.empty else None


@dataclass(frozen=True)
class ListGet(Primitive):
    """An item that must be there."""

    certain: bool = False  # A gradient reads only what was kept for it. Without a check, an unused read can go.
    operands = 1

    def infer(self, items: Tensor, index: Dim) -> Spec:
        return items.spec.element

    def guard(self, items: Tensor, index: Any) -> None:
        if not self.certain or items.spec.empty:
            require(ListHas()(items, index), "Nothing was written at index {} of the TensorArray.", index)

    def reference(self, items: tuple[Any, ...], index: int) -> Any:
        return items[index]

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return [Item(cotangents[0], node.args[-1])]

    def batch(self, batch: Any, *args: Any) -> Tensor:
        return self(*batch.spread(*args[:-1]), args[-1])


@dataclass(frozen=True)
class ListGetOr(ListGet):
    """An item, or the second operand if it is missing. That must be zeros of the item's shape."""

    operands = 2
    guard: Any = None

    def infer(self, items: Tensor, zero: Tensor, index: Dim) -> Spec:  # type: ignore[override]
        return zero.spec.join(items.spec.element) if zero.spec.is_list and not items.spec.empty else zero.spec

    def reference(self, items: tuple[Any, ...], zero: Any, index: int) -> Any:  # type: ignore[override]
        return items[index] if ListHas().reference(items, index) else zero

    def expand(self, items: Tensor, zero: Tensor, index: Any) -> Tensor:
        def item() -> list[Tensor]:
            found = ListGet()(items, index)
            return [found if zero.spec.is_list else EnsureShape()(found, *dims(zero))]

        return hooks.branch(ListHas()(items, index), item, lambda: [hooks.zero_cotangent(zero)])[0]


@dataclass(frozen=True)
class ListSet(Primitive):
    """The list with an item at a position. It grows if the position is past its end."""

    operands = 2

    def infer(self, items: Tensor, item: Tensor, index: Dim) -> Spec:
        element = items.spec.element
        if item.dtype is not element.dtype:
            raise DTypeError(f"Cannot put a {item.dtype.name} tensor into a list of {element.dtype.name}.")
        require(index >= 0, "Cannot write at the negative index {} of a TensorArray.", index)
        return Spec(variant, (), item.spec if items.spec.empty else element.join(item.spec))

    def reference(self, items: tuple[Any, ...], item: Any, index: int) -> tuple[Any, ...]:
        return (*items[:index], *[None] * (index - len(items)), item, *items[index + 1 :])

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        [cotangent], (_, item, index) = cotangents, node.args
        zero = hooks.zero_cotangent(item)
        inside = ListGetOr()(cotangent, zero, index)
        return [self(cotangent, zero, index) if wanted[0] else None, inside]

    def batch(self, batch: Any, items: Tensor, item: Tensor, index: Any) -> Tensor:
        return self(*batch.spread(items, item), index)


@dataclass
class Item(Sparse):
    """The cotangent of reading one item."""

    value: Tensor
    index: Any

    def add_to(self, total: Tensor) -> Tensor:
        before = ListGetOr()(total, hooks.zero_cotangent(self.value), self.index)
        return ListSet()(total, hooks.add_cotangents(before, self.value), self.index)

    def dense(self, like: Tensor) -> Tensor:
        return ListSet()(empty_list(like.spec.element), self.value, self.index)
