"""What a Python list becomes when its length depends on a tensor."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensorgraph.eager.variable import Variable
from tensorgraph.function.tensor_array import stacked
from tensorgraph.graph import nest
from tensorgraph.graph.basics import require
from tensorgraph.graph.convert import as_number, convert, to_array
from tensorgraph.graph.dtypes import DType, int32, int64
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor, TensorLike, concrete
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.lists import ListGet, ListSet, empty_list
from tensorgraph.primitives.loop import repeat


class TensorList(TensorLike):
    """A list of tensors, or of one structure of them. It leaves a function as a Python list again."""

    __hash__: Any = None

    def __init__(self, tree: nest.Tree, count: Tensor, columns: Iterable[Tensor]) -> None:
        self._tree, self.count, self._columns = tree, count, list(columns)  # One column for each leaf.
        self.dtype = self._columns[0].spec.element.dtype

    @classmethod
    def of(cls, items: Any, like: Any) -> "TensorList":
        """A list that holds `items`, with the type of a TensorList or of a Python list's last item."""
        if isinstance(items, TensorList):
            return items
        if isinstance(like, TensorList):
            tree, specs = like._tree, [column.spec.element for column in like._columns]
        else:
            leaves, tree = nest.split(like[-1])
            specs = list(map(spec_of, leaves))
        made = cls(tree, convert(0, int64), map(empty_list, specs))
        made.extend(items)
        return made

    def __tf_flatten__(self) -> tuple[nest.Tree, tuple[Tensor, ...]]:
        return self._tree, (self.count, *self._columns)

    @classmethod
    def __tf_unflatten__(cls, tree: nest.Tree, components: tuple[Any, ...]) -> Any:
        count, *columns = components
        if any(isinstance(x, Value) for x in components):
            return cls(tree, count, columns)
        return [tree.build(concrete(c._array[k], c.spec.element) for c in columns) for k in range(count)]

    def __copy__(self) -> "TensorList":
        return TensorList(self._tree, self.count, self._columns)

    copy = __copy__

    def append(self, item: Any) -> None:
        self._put(self.count, item)
        self.count = self.count + 1

    def _put(self, index: Tensor, item: Any) -> None:
        leaves, tree = nest.split(item)
        if not tree.matches(self._tree):
            raise ValueError(f"This list holds items of the structure {self._tree}, and cannot take {tree}.")
        self._columns = [
            ListSet()(column, convert(leaf, column.spec.element.dtype), index)
            for column, leaf in zip(self._columns, leaves)
        ]

    def extend(self, items: Any) -> None:
        if not isinstance(items, TensorList):
            for item in items:
                self.append(item)
            return
        source = items.copy()
        self._fill(source.count, source.at)

    def _fill(self, count: Tensor, item: Any) -> None:
        def add(index: Tensor, length: Tensor, *columns: Tensor) -> list[Tensor]:
            grown = TensorList(self._tree, length, columns)
            grown.append(item(index))
            return [grown.count, *grown._columns]

        self.count, *self._columns = repeat(count, [self.count, *self._columns], add)

    def pop(self, index: Any = -1) -> Any:
        position = self._checked(index)
        item = self.at(position)
        if not (type(index) is int and index == -1):
            self._columns = (self[:position] + self[position + 1 :])._columns
        self.count = self.count - 1
        return item

    def insert(self, index: Any, item: Any) -> None:
        longer = self[:index] + [item] + self[index:]  # noqa: RUF005
        self.count, self._columns = longer.count, longer._columns

    def clear(self) -> None:
        self.count = convert(0, int64)

    def __reversed__(self) -> "TensorList":
        return self[::-1]

    def reverse(self) -> None:
        self._columns = self[::-1]._columns

    def __iadd__(self, items: Any) -> Any:
        if _is_array(items):
            return convert(self) + items
        self.extend(items)
        return self

    def __add__(self, items: Any) -> Any:
        return self.copy().__iadd__(items)

    def __radd__(self, items: Any) -> Any:
        return items + convert(self) if _is_array(items) else TensorList.of(items, self) + self

    def __mul__(self, times: Any) -> Any:
        if _is_array(times) and not (getattr(times, "weak", False) and times.dtype.is_integer):
            return convert(self) * times
        if not isinstance(times, int | np.integer | Value):
            raise TypeError(f"A list cannot be repeated {times!r} times.")
        longer = TensorList.of([], self)
        longer._fill(self.count * ew.cast(convert(times), int64), lambda index: self.at(index % self.count))
        return longer

    def __rmul__(self, times: Any) -> Any:
        return self * times

    def __eq__(self, items: Any) -> Any:
        if not isinstance(items, list | TensorList):
            return super().__eq__(items)
        other = TensorList.of(items, self)

        def compare(index: Tensor, same: Tensor) -> list[Tensor]:
            for a, b in zip(nest.flatten(self.at(index)), nest.flatten(other.at(index)), strict=True):
                same &= views.reshape(a == b, [])
            return [same]

        alike = self.count == other.count
        return repeat(ew.where(alike, self.count, convert(0, int64)), [alike], compare)[0]

    def __ne__(self, items: Any) -> Any:
        return ~(self == items) if isinstance(items, list | TensorList) else super().__ne__(items)

    def at(self, index: Tensor) -> Any:
        """The item at an int64 position that is known to be in range."""
        return self._tree.build(ListGet()(column, index) for column in self._columns)

    def __getitem__(self, key: Any) -> Any:
        return self._slice(key) if isinstance(key, slice) else self.at(self._checked(key))

    def __setitem__(self, key: Any, item: Any) -> None:
        self._put(self._checked(key), item)

    def _checked(self, key: Any) -> Tensor:
        index = self._position(key)
        require((index >= 0) & (index < self.count), "The index is out of range of a list of {}.", self.count)
        return index

    def _position(self, key: Any) -> Tensor:
        index = ew.cast(convert(key), int64)
        return ew.where(index < 0, index + self.count, index)

    def _slice(self, key: slice) -> "TensorList":
        step = 1 if key.step is None else int(key.step)
        low, high = (convert(0, int64), self.count) if step > 0 else (convert(-1, int64), self.count - 1)
        start, stop = (
            default if bound is None else ew.minimum(ew.maximum(self._position(bound), low), high)
            for bound, default in zip((key.start, key.stop), (low, high) if step > 0 else (high, low))
        )
        part = TensorList.of([], self)
        part._fill(-((start - stop) // step), lambda index: self.at(start + index * step))
        return part

    def unzipped(self) -> list["TensorList"]:
        """`zip(*self)`: a list for each part of the items."""
        if self._tree is nest.LEAF or not issubclass(self._tree.key[0], list | tuple):
            raise TypeError(f"zip(*...) needs a list of tuples, but its items are {self._tree}.")
        columns = iter(self._columns)
        return [TensorList(part, self.count, [next(columns) for _ in part.paths()]) for part in self._tree.children]

    def length(self) -> Tensor:
        return as_number(ew.cast(self.count, int32))

    def __len__(self) -> int:
        if (count := constant_value(self.count)) is None:
            raise TypeError(
                "The length of this list depends on a tensor, so Python cannot walk it. Use it in a `for` "
                "statement, index it, or give it to len, sum, tf.stack, tf.concat or tf.add_n."
            )
        return int(count)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def _as_tensor(self) -> Tensor:
        if self._tree is nest.LEAF:
            return stacked(self._columns[0], self.count)
        raise TypeError(f"Cannot make one tensor of a list of unknown length whose items are {self._tree}.")

    def __repr__(self) -> str:
        return f"<list of {', '.join(str(column.spec.element) for column in self._columns)}>"


def _is_array(operand: Any) -> bool:
    """With such an operand a Python list is taken for a tensor, so an operator works element by element."""
    return isinstance(operand, TensorLike | np.ndarray) and not isinstance(operand, TensorList)


def spec_of(value: Any, dtype: DType | None = None) -> Spec:
    """The type that a value would have as a tensor. It adds no node, so its region may be closed."""
    if isinstance(value, Tensor):
        return value.spec
    if isinstance(value, Variable):
        return value.handle.spec.element
    if isinstance(value, TensorList):
        sizes = value._columns[0].spec.element.dims
        return Spec(value.dtype, None if sizes is None else (UNKNOWN, *sizes))
    if isinstance(value, TensorLike):
        return Spec(value.dtype, None)
    array, dtype = to_array(value, dtype)
    return Spec(dtype, array.shape)
