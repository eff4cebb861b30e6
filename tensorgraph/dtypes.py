"""`tf.dtypes`: the element types, and casts between them."""

from tensorgraph.graph.absent import absent
from tensorgraph.graph.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from tensorgraph.graph.dtypes import bool_ as bool
from tensorgraph.graph.dtypes import float16 as half
from tensorgraph.graph.dtypes import float64 as double
from tensorgraph.ops.casts import cast, saturate_cast
from tensorgraph.ops.casts import complex_ as complex

__all__ = [
    "DType",
    "as_dtype",
    "bfloat16",
    "bool",
    "cast",
    "complex",
    "complex64",
    "complex128",
    "double",
    "float16",
    "float32",
    "float64",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "resource",
    "saturate_cast",
    "string",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "variant",
]
__getattr__ = absent(__name__)
