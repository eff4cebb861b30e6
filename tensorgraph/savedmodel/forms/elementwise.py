"""Ops on corresponding elements."""

import functools
from typing import Any

from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.context import hooks
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import casts
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import operators, special, views
from tensorgraph.savedmodel.exporting import op, saves
from tensorgraph.savedmodel.importing import loads, unsupported

_SPECIAL = "Expm1 Log1p Tanh Sigmoid Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Atan2 Erf Erfc Lgamma"
OPS = {
    ew.add: "AddV2", ew.subtract: "Sub", ew.multiply: "Mul", ew.divide: "RealDiv", ew.negative: "Neg",
    ew.multiply_no_nan: "MulNoNan", ew.floor_divide: "FloorDiv", ew.floor_mod: "FloorMod", ew.power: "Pow",
    ew.maximum: "Maximum", ew.minimum: "Minimum", ew.relu: "Relu", ew.absolute: "Abs", ew.floor: "Floor",
    ew.rint: "Rint", ew.sqrt: "Sqrt", ew.exp: "Exp", ew.log: "Log", ew.equal: "Equal",
    ew.not_equal: "NotEqual", ew.less: "Less", ew.less_equal: "LessEqual", ew.bitwise_and: "BitwiseAnd",
    ew.bitwise_or: "BitwiseOr", ew.bitwise_xor: "BitwiseXor", ew.invert: "Invert", ew.left_shift: "LeftShift",
    ew.right_shift: "RightShift", ew.make_complex: "Complex", ew.imag: "Imag",
} | {getattr(special, name.lower()): name for name in _SPECIAL.split()}  # fmt: skip
# Where TensorFlow has another op for one kind of dtype.
OPS_BY_KIND = {
    (ew.add, "s"): "Add", (ew.absolute, "c"): "ComplexAbs", (ew.bitwise_and, "b"): "LogicalAnd",
    (ew.bitwise_or, "b"): "LogicalOr", (ew.bitwise_xor, "b"): "NotEqual", (ew.invert, "b"): "LogicalNot",
}  # fmt: skip


@saves(ew.Elementwise)
def save_elementwise(primitive: ew.Elementwise, x: Tensor, *others: Tensor) -> Tensor | None:
    if x.dtype.is_unsigned and primitive in (ew.absolute, ew.relu, ew.negative):
        return 0 - x if primitive is ew.negative else x
    kind = OPS_BY_KIND.get((primitive, x.dtype.kind), OPS.get(primitive))
    return op(kind, x, *others) if kind else None


@saves(ew.Where)
def save_where(primitive: ew.Where, *args: Tensor) -> Tensor:
    return op("SelectV2", *args)


@saves(ew.Cast)
def save_cast(primitive: ew.Cast, x: Tensor) -> Tensor:
    if x.dtype.is_complex and primitive.dtype.kind not in "cb":
        return op("Real", x) if primitive.dtype is x.dtype.real_dtype else ew.cast(ew.real(x), primitive.dtype)
    return op("Cast", x)


@saves(ew.Bitcast)
def save_bitcast(primitive: ew.Bitcast, x: Tensor) -> Tensor:
    return op("Bitcast", x)


for _primitive, _kind in [(p, kind) for (p, _), kind in OPS_BY_KIND.items()] + list(OPS.items()):
    loads(_kind, pure=False)(_primitive)

_COMPOSED: dict[str, Any] = {
    "FloorDiv": operators.floor_divide,
    "Greater": lambda x, y: x > y,
    "GreaterEqual": lambda x, y: x >= y,
    "SelectV2": ew.where,
    "Real": ew.real,
    "Conj": ew.conjugate,
    "AddN": lambda *terms: functools.reduce(hooks.add_cotangents, terms),
}
for _kind, _rule in _COMPOSED.items():
    loads(_kind)(_rule)


@loads("Select")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector condition picks rows."""
    return ew.where(views.reshape(condition, [*dims(condition), *[1] * (rank(a) - rank(condition))]), a, b)


@loads("Cast")
def cast(x: Tensor, *, DstT: DType, Truncate: bool = False) -> Tensor:
    if Truncate and x.dtype.is_floating and DstT.is_floating:
        raise unsupported("a Cast that truncates")
    return ew.cast(x, DstT)


@loads("Bitcast")
def bitcast(x: Tensor, *, type: DType) -> Tensor:
    is_plain = type.size == x.dtype.size and not (type.is_complex or x.dtype.is_complex)
    return ew.Bitcast(type)(x) if is_plain else casts.bitcast(x, type)
