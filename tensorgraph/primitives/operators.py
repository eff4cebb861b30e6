"""Python's operators on tensors and variables. Indexing is installed by `ops.indexing`."""

from collections.abc import Callable
from typing import Any

from numpy import asarray, ndarray

from tensorgraph.graph import dtypes
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import as_number, convert, convert_alike
from tensorgraph.graph.ir import Node, Value
from tensorgraph.graph.tensor import EagerTensor, Tensor, TensorLike
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives.checks import NUMBERS, common_dtype
from tensorgraph.primitives.matmul import MatMul


def true_divide(x: Tensor, y: Tensor) -> Tensor:
    if common_dtype(ew.divide, NUMBERS, x, y).is_integer:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = ew.cast(x, dtype), ew.cast(y, dtype)
    return ew.divide(x, y)


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return ew.floor(ew.divide(x, y)) if x.dtype.is_floating else ew.floor_divide(x, y)


def _like(x: Any, other: Tensor) -> Tensor:
    return x._as_tensor() if isinstance(x, TensorLike) else convert(x, other.dtype)


def _on_numbers(op: Callable[..., Tensor], a: Any, b: Any) -> Tensor:
    """Of two numbers comes a number. An int does so only by a fixed step, which is far from overflowing."""
    result = op(*convert_alike(a, b))
    steps = op in (ew.add, ew.subtract) and int in (type(a), type(b))
    numbers = all(type(x) in (int, float) or getattr(x, "weak", False) for x in (a, b))
    return as_number(result) if numbers and (steps or result.dtype.is_floating) else result


def _operator(op: Callable[..., Tensor], reflected: bool = False, short: Any = None) -> Callable[..., Any]:
    """A method for `op`. Where it is one ufunc of the primitive `short`, eager calls go straight there."""
    direct, ufunc = (short.direct, short.reference) if short else ({}, None)
    new = object.__new__

    def method(a: Any, b: Any) -> Any:
        if reflected:
            a, b = b, a
        if (type(a) is Value and a.weak) or (type(b) is Value and b.weak):
            return _on_numbers(op, a, b)
        if type(a) is not EagerTensor:
            a, b = (_like(a, b), b) if type(b) is EagerTensor else convert_alike(a, b)
        elif type(b) is not EagerTensor:
            b = _like(b, a)
        dtype, thread = direct.get(a.dtype), state.__dict__
        if dtype is None or a.dtype is not b.dtype or thread["builder"] is not None:
            return op(a, b)
        try:
            array = thread["quietly"](ufunc, a._array, b._array)
        except ValueError:
            return op(a, b)  # The shape rule words it better.
        result = new(EagerTensor)
        result._array, result.dtype = array if type(array) is ndarray else asarray(array), dtype
        for recorder in thread["recorders"]:
            recorder.record(Node(short, (a, b), (result,)))
        return result

    return method


def _equality(op: ew.Elementwise) -> Callable[..., Any]:
    compare = _operator(op, short=op)

    def method(a: Any, b: Any) -> Any:
        if not (
            isinstance(b, TensorLike | int | float | complex | str | bytes | list | tuple) or hasattr(b, "__array__")
        ):
            return NotImplemented
        return compare(a, b)

    return method


_METHODS: dict[str, Callable[..., Any]] = {
    "lt": _operator(ew.less, False, ew.less),
    "gt": _operator(ew.less, True, ew.less),
    "le": _operator(ew.less_equal, False, ew.less_equal),
    "ge": _operator(ew.less_equal, True, ew.less_equal),
    "eq": _equality(ew.equal),
    "ne": _equality(ew.not_equal),
    "neg": lambda x: ew.negative(convert(x)),
    "pos": convert,
    "abs": lambda x: ew.absolute(convert(x)),
    "invert": lambda x: ew.invert(convert(x)),
}
_BINARY: dict[str, Any] = {
    "add": ew.add,
    "sub": ew.subtract,
    "mul": ew.multiply,
    "truediv": true_divide,
    "floordiv": floor_divide,
    "mod": ew.floor_mod,
    "pow": ew.power,
    "and": ew.bitwise_and,
    "or": ew.bitwise_or,
    "xor": ew.bitwise_xor,
    "matmul": MatMul(),
}
for _name, _op in _BINARY.items():
    _short = ew.divide if _op is true_divide else _op if isinstance(_op, ew.Elementwise) else None
    _METHODS |= {_name: _operator(_op, False, _short), "r" + _name: _operator(_op, True, _short)}
for _name, _method in _METHODS.items():
    setattr(TensorLike, f"__{_name}__", _method)
