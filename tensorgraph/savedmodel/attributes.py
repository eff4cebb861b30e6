"""The attributes of a node, as Python values and as messages."""

from typing import Any, NamedTuple

import numpy as np

from tensorgraph.formats import messages, tensors
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.shapes import TensorShape


class FunctionName(NamedTuple):
    name: str


_FIELDS: dict[Any, tuple[str, Any]] = {
    bool: ("b", bool),
    int: ("i", int),
    float: ("f", float),
    bytes: ("s", bytes),
    str: ("s", lambda text: text.encode(errors="surrogateescape")),
    DType: ("type", lambda dtype: dtype.as_datatype_enum),
    TensorShape: ("shape", tensors.shape_to_proto),
    np.ndarray: ("tensor", tensors.to_proto),
    FunctionName: ("func", FunctionName._asdict),
}
_VALUES: dict[str, Any] = {
    "s": lambda text: text.decode(errors="surrogateescape"),
    "type": tensors.dtype_from_proto,
    "shape": tensors.shape_from_proto,
    "tensor": tensors.from_proto,
    "func": lambda function: FunctionName(function.name),
}


def encode_attr(value: Any) -> Any:
    def field(item: Any) -> tuple[str, Any]:
        item = item.item() if isinstance(item, np.generic) else item
        name, encode = _FIELDS[type(item)]
        return name, encode(item)

    if type(value) not in (list, tuple):
        return messages.AttrValue(**dict([field(value)]))
    items = [field(item) for item in value]
    return messages.AttrValue(list={items[0][0]: [item for _, item in items]} if items else {})


def decode_attr(attr: Any) -> Any:
    kind = attr.WhichOneof("value")
    if kind == "list":
        lists = [(_VALUES.get(field.name), items) for field, items in attr.list.ListFields()]
        return [decode(item) if decode else item for decode, items in lists for item in items]
    value = kind and getattr(attr, kind)
    return _VALUES[kind](value) if kind in _VALUES else value
