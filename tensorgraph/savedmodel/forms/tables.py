"""Lookup tables and assets. A file holds a table as a function that makes it and one that fills it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.formats.files import is_inside
from tensorgraph.graph.convert import from_array
from tensorgraph.graph.dtypes import resource, zero_of
from tensorgraph.graph.errors import PermissionDeniedError
from tensorgraph.graph.ir import Graph, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.lookup import MutableHashTable, Table, TextFileInitializer
from tensorgraph.primitives import files, tables
from tensorgraph.primitives.host import Callback
from tensorgraph.primitives.regions import Control
from tensorgraph.savedmodel import limits
from tensorgraph.savedmodel.exporting import op, ops, saves
from tensorgraph.savedmodel.flows import Node
from tensorgraph.savedmodel.functions import Library
from tensorgraph.savedmodel.importing import loads, unsupported

STATIC = ("HashTable", "HashTableV2", "AnonymousHashTable")
TABLES = (*STATIC, "MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensorsV2")


@saves(tables.TableOp)
def save_table_op(primitive: tables.TableOp, *args: Tensor) -> list[Tensor]:
    return ops(f"{primitive.name}V2", *args, effect=primitive.effect or Effect.READ)


def table_uses(graph: Graph, handle: Value) -> list[tables.TableOp]:
    """The ops on a handle, in a graph or its regions. They know the table's dtypes."""
    aliases = {handle}
    for node in graph.walk():
        for outer, inner in node.primitive.flows(node) if isinstance(node.primitive, Control) else ():
            aliases.update(b for a, b in zip(outer, inner) if a in aliases)
    return [n.primitive for n in graph.walk() if isinstance(n.primitive, tables.TableOp) and n.args[0] in aliases]


class SavedTable:
    """A table's entries, and the bodies of its two functions."""

    def __init__(self, handle: Tensor, use: tables.TableOp, name: str) -> None:
        self.type, self.op = use, "MutableHashTableV2" if use.mutable else "HashTableV2"
        self.attrs: dict[str, Any] = {"key_dtype": use.key_dtype, "value_dtype": use.value_dtype, "shared_name": name}
        if use.value_shape:
            self.op, self.attrs["value_shape"] = "MutableHashTableOfTensorsV2", TensorShape(use.value_shape)
        self._arrays = tables.LookupTableExport(**vars(use)).reference(handle._array)

    def create(self) -> list[Tensor]:
        return [op(self.op, out=Spec(resource), effect=Effect.WORLD, **self.attrs)]

    def initialize(self, handle: Tensor) -> list[Tensor]:
        keys, values = map(from_array, self._arrays, (self.type.key_dtype, self.type.value_dtype))
        return ops("LookupTableImportV2", handle, keys, values, out=[], effect=Effect.WORLD)


def new_table(node: Node) -> Table:
    """An empty one, for a node of one of the `TABLES`. It stands for the handle in the rules below."""
    key_dtype, value_dtype = node.get("key_dtype"), node.get("value_dtype")
    shape = node.get("value_shape", TensorShape([])).as_list()
    limits.check(limits.size_in_bytes(shape, value_dtype), limits.BYTES, "bytes in each value of a table")
    zero = np.array(zero_of(value_dtype), value_dtype.numpy)
    default = from_array(np.broadcast_to(zero, shape), value_dtype)
    if node.op in STATIC:
        return Table(key_dtype, value_dtype, default, node.name, False)
    return MutableHashTable(key_dtype, value_dtype, default, node.name)


@loads(*TABLES, "Variable", "VariableV2", "VarHandleOp", pure=False)
def create(*, node: Node) -> None:
    raise unsupported(f"state that no SavedModel has given a value, the {node.op} op {node.name}")


def _on_table(kind: Any) -> Any:
    return lambda table, *args: kind(*table._type)(table.resource_handle, *args)


for _kind in tables.TableOp.__subclasses__():
    loads(f"{_kind.__name__}V2", pure=False)(_on_table(_kind))
    if _kind is not tables.LookupTableRemove:  # It came after the first versions.
        loads(_kind.__name__, pure=False)(_on_table(_kind))


@loads("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2", pure=False)
def fill(table: Table, keys: Tensor, values: Tensor) -> Any:
    kind, handle = (*table._type[:3], True), table.resource_handle
    tables.LookupTableRemove(*kind)(handle, tables.LookupTableExport(*kind)(handle)[0])
    return tables.LookupTableInsert(*kind)(handle, keys, values)


def _asset(name: bytes, folder: Path | None) -> str:
    """A path that leads into the model's folder, links included."""
    path = os.path.abspath(os.fsdecode(name))
    if folder is None or not is_inside(path, folder):
        raise PermissionDeniedError(None, None, f"A loaded model may read only its own assets, and not {path!r}.")
    return path


@loads("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", pure=False)
def fill_from_file(
    table: Table,
    filename: Tensor,
    *,
    library: Library,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> Any:
    def read(name: Tensor) -> list[Tensor]:
        columns, size = (table.key_dtype, key_index, table.value_dtype, value_index), vocab_size
        path = _asset(name.numpy(), library.folder)
        lines = TextFileInitializer(path, *columns, None if size < 0 else size, delimiter, None, offset)
        table.resource_handle._array.update(lines._entries())
        return []

    return Callback("InitializeTableFromTextFile", read)(filename)


@dataclass(frozen=True)
class ReadAsset(files.ReadFile):
    folder: Path | None

    def reference(self, name: np.ndarray) -> bytes:
        return super().reference(np.array(_asset(name.item(), self.folder), object))


saves(files.ReadFile)(lambda primitive, name: op("ReadFile", name))
loads("ReadFile", pure=False)(lambda name, *, library: ReadAsset(library.folder)(name))
