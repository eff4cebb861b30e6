"""Element types. Each exists once, so code inside the package compares them with `is`."""

import builtins
from functools import cached_property
from typing import Any

import numpy as np

_BY_KEY: dict[Any, "DType"] = {}


class DType:
    """The type of a tensor's elements."""

    def __init__(self, name: str, enum: int, kind: str, size: int) -> None:
        self.name = name
        self.as_datatype_enum = enum  # The number in TensorFlow's files.
        self.kind = kind  # b, i, u, f and c as in NumPy; s is a string and h a handle.
        self.size = size
        self.is_bool, self.is_floating, self.is_complex = kind == "b", kind == "f", kind == "c"
        self.is_integer, self.is_unsigned, self.is_numeric = kind in "iu", kind == "u", kind in "iufc"
        self.is_quantized = False
        _BY_KEY[name] = _BY_KEY[enum] = self

    @cached_property
    def numpy(self) -> np.dtype:
        """The dtype of the arrays that hold such elements."""
        if self.name == "bfloat16":
            import ml_dtypes  # Slow to import, and few programs need it.

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(object if self.kind in "sh" else self.name)

    @property
    def as_numpy_dtype(self) -> Any:
        return self.numpy.type

    @property
    def base_dtype(self) -> "DType":
        return self

    @property
    def real_dtype(self) -> "DType":
        return _BY_KEY[f"float{self.size * 4}"] if self.is_complex else self

    @property
    def max(self) -> Any:
        if self.name == "bfloat16":
            return self.as_numpy_dtype(float.fromhex("0x1.FEp127"))
        if self.kind not in "iuf":
            raise TypeError(f"{self.name} has no smallest or largest value.")
        return np.finfo(self.numpy).max if self.is_floating else np.iinfo(self.numpy).max

    @property
    def min(self) -> Any:
        largest = self.max
        return -largest if self.is_floating else np.iinfo(self.numpy).min

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self is as_dtype(other)

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is other or self is as_dtype(other)
        except TypeError:
            return False

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


float16 = DType("float16", 19, "f", 2)
bfloat16 = DType("bfloat16", 14, "f", 2)
float32 = DType("float32", 1, "f", 4)
float64 = DType("float64", 2, "f", 8)
int8 = DType("int8", 6, "i", 1)
int16 = DType("int16", 5, "i", 2)
int32 = DType("int32", 3, "i", 4)
int64 = DType("int64", 9, "i", 8)
uint8 = DType("uint8", 4, "u", 1)
uint16 = DType("uint16", 17, "u", 2)
uint32 = DType("uint32", 22, "u", 4)
uint64 = DType("uint64", 23, "u", 8)
complex64 = DType("complex64", 8, "c", 8)
complex128 = DType("complex128", 18, "c", 16)
bool_ = DType("bool", 10, "b", 1)
string = DType("string", 7, "s", 8)
resource = DType("resource", 20, "h", 8)  # A variable, or a Python object such as an iterator.
variant = DType("variant", 21, "h", 8)  # A list of tensors.

_BY_KEY.update({"half": float16, "float": float32, "double": float64, float: float32})


def as_dtype(type_value: Any) -> DType:
    """The DType for a name, a NumPy dtype, a Python type or TensorFlow's number for it."""
    if type(type_value) is DType:
        return type_value
    if type_value not in _BY_KEY and isinstance(type_value, np.dtype | type):
        found = np.dtype(type_value)
        if dtype := string if found.kind in "OSUT" else _BY_KEY.get(found.name):
            _BY_KEY[type_value] = dtype
    if type_value not in _BY_KEY:
        raise TypeError(f"Cannot convert {type_value!r} to a DType.")
    return _BY_KEY[type_value]


def zero_of(dtype: DType) -> bytes | int:
    """What a tensor of zeros holds."""
    return b"" if dtype is string else 0
