"""The variables of a model by name, and the file that holds them. docs/ahead_of_time.md has its layout."""

import struct
from collections.abc import Mapping
from typing import Any

import google_crc32c
import numpy as np

from tensorgraph.eager.variable import Variable
from tensorgraph.function.concrete import ConcreteFunction
from tensorgraph.ops.random.streams import streams
from tensorgraph.primitives.variables import Storage
from tensorgraph.savedmodel.legacy import LoadedGraph
from tensorgraph.savedmodel.objects import ObjectGraph
from tensorgraph.serving.aot.text import encoded

MAGIC, VERSION, ALIGNMENT = "TGWEIGHT", 1, 64


def variable_names(model: Any) -> dict[Storage, str]:
    """Each by its path among the objects, or else by its own name. They do not depend on what is compiled."""
    graph = ObjectGraph(None if isinstance(model, LoadedGraph) else model, {})
    wanted = {x.handle._array: path for x, path in zip(graph.objects, graph.paths) if isinstance(x, Variable)}
    wanted[streams.shared._array] = "random"
    for function in (x for _, x in sorted(model.signatures.items()) if isinstance(x, ConcreteFunction)):
        own = {x.handle._array: x.name.removesuffix(":0") for x in function.variables}
        for storage in (x._array for x in function.captured_inputs if x.spec.is_variable):
            wanted.setdefault(storage, own.get(storage, "seeded_random"))
    names: dict[str, Storage] = {}
    for storage, name in wanted.items():
        free, count = encoded(name).decode(), 1
        while names.setdefault(free, storage) is not storage:
            count += 1
            free = f"{encoded(name).decode()}#{count}"
    return {storage: name for name, storage in names.items()}


def type_of(array: np.ndarray) -> str:
    return f"{array.dtype.name}[{','.join(map(str, array.shape))}]"


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    parts = []
    for name, array in arrays.items():
        label = f"{name}\0{type_of(array)}\0".encode()
        parts += [padded(struct.pack("<QQ", len(label), array.nbytes) + label), padded(array.tobytes())]
    checked = b"".join([struct.pack("<Q40x", ALIGNMENT + sum(map(len, parts))), *parts])
    return struct.pack("<8sII", MAGIC.encode(), VERSION, google_crc32c.value(checked)) + checked
