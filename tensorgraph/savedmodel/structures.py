"""Nested Python values as StructuredValue messages: the arguments and results of saved functions."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorgraph.formats import messages, tensors
from tensorgraph.graph.dtypes import DType, variant
from tensorgraph.graph.shapes import TensorShape, TensorSpec
from tensorgraph.savedmodel.importing import unsupported

_SCALARS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


def encode_structure(value: Any) -> Any:
    """Raises a TypeError for what the format has no place for."""
    return messages.StructuredValue(**_fields(value))


def _fields(value: Any) -> dict[str, Any]:
    if type(value) in _SCALARS:
        return {_SCALARS[type(value)]: value}
    if value is None:
        return {"none_value": {}}
    if isinstance(value, DType):
        return {"tensor_dtype_value": value.as_datatype_enum}
    if isinstance(value, TensorShape):
        return {"tensor_shape_value": tensors.shape_to_proto(value)}
    if isinstance(value, TensorSpec) and value.dtype is not variant:
        spec = {"name": value.name, "shape": tensors.shape_to_proto(value.shape), "dtype": value.dtype.as_datatype_enum}
        return {"tensor_spec_value": spec}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        pairs = [{"key": key, "value": encode_structure(item)} for key, item in zip(value._fields, value)]
        return {"named_tuple_value": {"name": type(value).__name__, "values": pairs}}
    if isinstance(value, list | tuple):
        kind = "list_value" if isinstance(value, list) else "tuple_value"
        return {kind: {"values": list(map(encode_structure, value))}}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict_value": {"fields": {key: encode_structure(item) for key, item in value.items()}}}
    raise TypeError(f"a SavedModel cannot describe a value of type {type(value).__name__}")


def decode_structure(message: Any) -> Any:
    kind = message.WhichOneof("kind")
    value = kind and getattr(message, kind)
    match kind:
        case None | "none_value":
            return None
        case "tensor_dtype_value":
            return tensors.dtype_from_proto(value)
        case "tensor_shape_value":
            return tensors.shape_from_proto(value)
        case "tensor_spec_value":
            dtype = tensors.dtype_from_proto(value.dtype)
            return TensorSpec(tensors.shape_from_proto(value.shape), dtype, value.name or None)
        case "tensor_value" | "numpy_value":
            return np.array(tensors.from_proto(value))
        case "list_value" | "tuple_value":
            return (list if kind == "list_value" else tuple)(map(decode_structure, value.values))
        case "dict_value":
            return {key: decode_structure(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            named = _named_tuple(value.name, tuple(pair.key for pair in value.values))
            return named(*[decode_structure(pair.value) for pair in value.values])
        case "type_spec_value":
            raise unsupported(f"a {value.type_spec_class_name or 'composite tensor'} as an argument or a result")
    return value


class _NamedTuple(tuple):
    """`collections.namedtuple` would paste the names from a file into source code."""

    _fields: tuple[str, ...]

    def __new__(cls, *items: Any) -> "_NamedTuple":
        return super().__new__(cls, items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def _replace(self, **changes: Any) -> "_NamedTuple":
        return type(self)(*(self._asdict() | changes).values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={item!r}' for key, item in self._asdict().items())})"


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    getters = {key: property(operator.itemgetter(k)) for k, key in enumerate(fields) if not key.startswith("_")}
    return type(name, (_NamedTuple,), {"_fields": fields, **getters})
