"""Lookup tables that never change. A file holds one as a function that makes it and one that fills it."""

import os
from typing import Any

from tensorgraph.graph.context import state
from tensorgraph.graph.convert import from_array
from tensorgraph.graph.dtypes import DType, int64, resource, string
from tensorgraph.graph.ir import Graph, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Handle, Tensor
from tensorgraph.ops.lookup import TextFileInitializer
from tensorgraph.primitives import tables
from tensorgraph.primitives.deferred import static
from tensorgraph.primitives.regions import Control
from tensorgraph.savedmodel.exporting import op, ops, saves
from tensorgraph.savedmodel.importing import Library, loads, unsupported

OPS = {
    tables.LookupTableFind: "LookupTableFindV2",
    tables.LookupTableSize: "LookupTableSizeV2",
    tables.LookupTableExport: "LookupTableExportV2",
}


@saves(*OPS)
def save_reading(primitive: tables.TableOp, *args: Tensor) -> list[Tensor] | None:
    return None if primitive.mutable else ops(OPS[type(primitive)], *args, effect=Effect.READ)


def table_uses(graph: Graph, handle: Value) -> list[tables.TableOp]:
    """The ops on a handle, in a graph or its regions. They know the table's dtypes."""
    aliases = {handle}
    for node in graph.walk():
        for outer, inner in node.primitive.flows(node) if isinstance(node.primitive, Control) else ():
            aliases.update(b for a, b in zip(outer, inner) if a in aliases)
    return [n.primitive for n in graph.walk() if isinstance(n.primitive, tables.TableOp) and n.args[0] in aliases]


class SavedTable:
    """A table's entries, and the bodies of its two functions."""

    def __init__(self, handle: Tensor, uses: list[tables.TableOp], name: str) -> None:
        use: Any = handle._array if isinstance(handle._array, Entries) else uses[0]
        self.attrs = {"key_dtype": use.key_dtype, "value_dtype": use.value_dtype, "shared_name": name}
        self._arrays = tables.LookupTableExport(use.key_dtype, use.value_dtype, (), False).reference(handle._array)

    def create(self) -> list[Tensor]:
        return [op("HashTableV2", out=Spec(resource), effect=Effect.WORLD, **self.attrs)]

    def initialize(self, handle: Tensor) -> list[Tensor]:
        keys, values = map(from_array, self._arrays, (self.attrs["key_dtype"], self.attrs["value_dtype"]))
        return ops("LookupTableImportV2", handle, keys, values, out=[], effect=Effect.WORLD)


class Entries(dict):
    """What the handle of a loaded table holds."""

    def __init__(self, key_dtype: DType, value_dtype: DType) -> None:
        self.key_dtype, self.value_dtype = key_dtype, value_dtype


@loads("HashTableV2", pure=False)
def create(*, key_dtype: DType, value_dtype: DType) -> Tensor:
    if state.builder is not None:
        raise unsupported("a table that is made inside a function")
    return Handle(Entries(key_dtype, value_dtype), Spec(resource))


@loads("LookupTableImportV2", "InitializeTableV2", pure=False)
def fill(table: Tensor, keys: Tensor, values: Tensor) -> Any:
    return tables.LookupTableInsert(keys.dtype, values.dtype, (), True)(table, keys, values)


@loads("InitializeTableFromTextFileV2", pure=False)
def fill_from_file(
    table: Tensor,
    filename: Tensor,
    *,
    library: Library,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> list[Tensor]:
    if state.builder is not None or (path := os.fsdecode(static(filename))) not in library.assets:
        raise unsupported("a file that is not one of its assets")
    entries, size = table._array, None if vocab_size < 0 else vocab_size
    columns = entries.key_dtype, key_index, entries.value_dtype, value_index
    entries.update(TextFileInitializer(path, *columns, size, delimiter, None, offset)._entries())
    return []


@loads("LookupTableFindV2", pure=False)
def find(table: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    return tables.LookupTableFind(keys.dtype, default.dtype, (), False)(table, keys, default)


@loads("LookupTableExportV2", pure=False)
def export(table: Tensor, *, Tkeys: DType, Tvalues: DType) -> Any:
    return tables.LookupTableExport(Tkeys, Tvalues, (), False)(table)


@loads("LookupTableSizeV2", pure=False)
def size(table: Tensor) -> Tensor:
    return tables.LookupTableSize(string, int64, (), False)(table)  # It does not look at the dtypes.
