"""Tables from keys to values, such as a vocabulary."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorgraph.eager.tracking import Trackable
from tensorgraph.graph.basics import require
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, as_dtype, int64, resource, string
from tensorgraph.graph.errors import FailedPreconditionError
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Handle, Tensor, TensorLike
from tensorgraph.ops.strings import as_string, to_hash_bucket_fast
from tensorgraph.primitives import tables
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.elementwise import cast, where
from tensorgraph.primitives.files import read_lines
from tensorgraph.primitives.strings import parse_number


def _now(value: Any, dtype: Any = None) -> Tensor:
    """An eager tensor, even in a trace: a table is filled once, when it is made."""
    if isinstance(value, TensorLike):
        value, dtype = np.array(static(convert(value, dtype)), value.dtype.numpy), value.dtype
    with eagerly():
        return convert(value, dtype)


class KeyValueTensorInitializer:
    """The entries of a table, as a vector of keys and one of values."""

    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: Any = None
    ) -> None:
        self._keys, self._values = _now(keys, key_dtype), _now(values, value_dtype)
        self.key_dtype, self.value_dtype = self._keys.dtype, self._values.dtype

    def _entries(self) -> Iterator[tuple[Any, Any]]:
        shapes = self._keys.dims, self._values.dims
        fits = len(shapes[0]) == 1 and shapes[0] == shapes[1]
        require(fits, "Keys and values must be vectors of one length, but have shapes {} and {}.", *shapes)
        return zip(self._keys._array.tolist(), self._values._array.tolist())


class TextFileIndex:
    """What a TextFileInitializer can take from a line, besides a column."""

    WHOLE_LINE, LINE_NUMBER = -2, -1


class TextFileInitializer:
    """The entries of a table, one for each line of a file. An index is a column or a TextFileIndex."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: Any = None,
        value_index_offset: int = 0,
    ) -> None:
        self.key_dtype, self.value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)
        self._parts = (key_index, self.key_dtype), (value_index, self.value_dtype)
        for index, dtype in self._parts:
            valid = dtype is int64 if index == TextFileIndex.LINE_NUMBER else index >= TextFileIndex.WHOLE_LINE
            require(valid, "Cannot read {} at index {}. Line numbers are int64.", dtype.name, index)
        require(vocab_size is None or vocab_size > 0, "vocab_size must be positive, not {}.", vocab_size)
        with eagerly():  # In a trace, the path of an asset counts as unknown.
            self._filename = os.fsdecode(static(filename))
        self._size, self._delimiter, self._offset = vocab_size, delimiter.encode(), value_index_offset

    def _entries(self) -> Iterator[tuple[Any, Any]]:
        lines = list(itertools.islice(read_lines(self._filename, ""), self._size))
        require(self._size in (None, len(lines)), "{} has only {} lines.", self._filename, len(lines))
        for number, line in enumerate(lines):
            require(bool(line), "Line {} of {} is empty.", number + 1, self._filename)
            key, value = (self._part(number, line, *part) for part in self._parts)
            yield key, value

    def _part(self, number: int, line: bytes, index: int, dtype: DType) -> Any:
        if index == TextFileIndex.LINE_NUMBER:
            return number + self._offset
        columns = line.split(self._delimiter)
        require(index < len(columns), "Line {} of {} has no column {}.", number + 1, self._filename, index)
        text = line if index == TextFileIndex.WHOLE_LINE else columns[index]
        return text if dtype is string else parse_number(text, dtype)


class Table(Trackable):
    """What all tables can do."""

    def __init__(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: Any, mutable: bool) -> None:
        self.key_dtype, self.value_dtype, self.name = as_dtype(key_dtype), as_dtype(value_dtype), name
        self.default_value = _now(default_value, self.value_dtype)
        self.resource_handle = Handle({}, Spec(resource))
        self._type = self.key_dtype, self.value_dtype, self.default_value.dims, mutable

    def _find(self, keys: Any, default: Any) -> Tensor:
        find = tables.LookupTableFind(*self._type)
        return find(self.resource_handle, convert(keys, self.key_dtype), convert(default, self.value_dtype))

    def lookup(self, keys: Any, name: Any = None) -> Tensor:
        """The value of each key, or the default."""
        return self._find(keys, self.default_value)

    def __getitem__(self, keys: Any) -> Tensor:
        return self.lookup(keys)

    def size(self, name: Any = None) -> Tensor:
        """The number of entries."""
        return tables.LookupTableSize(*self._type)(self.resource_handle)

    def export(self, name: Any = None) -> tuple[Tensor, ...]:
        """All keys, and their values."""
        return tuple(tables.LookupTableExport(*self._type)(self.resource_handle))


class StaticHashTable(Table):
    """A table that never changes."""

    def __init__(
        self, initializer: Any, default_value: Any, name: Any = None, experimental_is_anonymous: bool = False
    ) -> None:
        super().__init__(initializer.key_dtype, initializer.value_dtype, default_value, name or "hash_table", False)
        require(not self.default_value.dims, "The default must be a scalar, not of shape {}.", self._type[2])
        self._initializer, entries = initializer, self.resource_handle._array
        for key, value in initializer._entries():
            if key in entries and entries[key] != value:
                message = f"The key {key!r} has two values, {entries[key]!r} and {value!r}."
                raise FailedPreconditionError(None, None, message)
            entries[key] = value


class StaticVocabularyTable(Trackable):
    """Gives each key its id. An unknown key hashes to one of the `num_oov_buckets` ids after those."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: Any = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        require(num_oov_buckets > 0, "num_oov_buckets must be positive, not {}.", num_oov_buckets)
        self.key_dtype = as_dtype(lookup_key_dtype or (initializer.key_dtype if initializer else string))
        self.value_dtype, self.name, self._buckets = int64, name, num_oov_buckets
        if self.key_dtype.kind not in "is" or (initializer and initializer.value_dtype is not int64):
            raise TypeError("A vocabulary has string or integer keys, and int64 values.")
        self._table = initializer and StaticHashTable(initializer, -1)

    def lookup(self, keys: Any, name: Any = None) -> Tensor:
        """The id of each key."""
        keys = convert(keys, self.key_dtype)
        buckets = to_hash_bucket_fast(keys if keys.dtype is string else as_string(keys), self._buckets)
        if self._table is None:
            return buckets
        ids = self._table.lookup(cast(keys, self._table.key_dtype))
        return where(ids == -1, buckets + self._table.size(), ids)

    __getitem__ = lookup

    def size(self, name: Any = None) -> Tensor:
        """The number of ids, those of the buckets included."""
        return convert(self._buckets, int64) + (self._table.size() if self._table else 0)


class MutableHashTable(Table):
    """A table whose entries can change, and are saved in checkpoints. A value has the default's shape."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: Any = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name, True)
        self._checkpoint = checkpoint

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: Any = None) -> Tensor:  # type: ignore[override]
        """The value of each key, or a default."""
        return self._find(keys, self.default_value if dynamic_default_values is None else dynamic_default_values)

    def insert(self, keys: Any, values: Any, name: Any = None) -> None:
        """Adds or replaces entries."""
        insert = tables.LookupTableInsert(*self._type)
        insert(self.resource_handle, convert(keys, self.key_dtype), convert(values, self.value_dtype))

    def remove(self, keys: Any, name: Any = None) -> None:
        """Deletes the entries of those keys that it has."""
        tables.LookupTableRemove(*self._type)(self.resource_handle, convert(keys, self.key_dtype))

    def _saved_values(self) -> Mapping[str, np.ndarray]:
        arrays = tables.LookupTableExport(*self._type).reference(self.resource_handle._array)
        return dict(zip(["table-keys", "table-values"], arrays)) if self._checkpoint else {}

    def _prepare_restore(self, values: Mapping[str, np.ndarray]) -> Callable[[], None]:
        found = {name: as_dtype(array.dtype) for name, array in values.items()}
        if found != {"table-keys": self.key_dtype, "table-values": self.value_dtype}:
            raise ValueError(f"A table from {self.key_dtype.name} to {self.value_dtype.name} cannot take {found}.")
        saved: dict[Any, Any] = {}
        tables.LookupTableInsert(*self._type).reference(saved, values["table-keys"], values["table-values"])

        def restore() -> None:
            self.resource_handle._array.clear()
            self.resource_handle._array.update(saved)

        return restore
