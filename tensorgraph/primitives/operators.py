"""Python's operators on tensors and variables. Indexing is installed by `ops.indexing`."""

from collections.abc import Callable
from typing import Any

from tensorgraph.graph import direct, dtypes
from tensorgraph.graph.convert import as_number, convert, convert_alike
from tensorgraph.graph.ir import Value
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives.checks import NUMBERS, common_dtype
from tensorgraph.primitives.matmul import MatMul, of_matrices


def true_divide(x: Tensor, y: Tensor) -> Tensor:
    if common_dtype(ew.divide, NUMBERS, x, y).is_integer:
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = ew.cast(x, dtype), ew.cast(y, dtype)
    return ew.divide(x, y)


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return ew.floor(ew.divide(x, y)) if x.dtype.is_floating else ew.floor_divide(x, y)


def _on_numbers(op: Callable[..., Tensor], a: Any, b: Any) -> Tensor:
    """Of two numbers comes a number. An int does so only by a fixed step, which is far from overflowing."""
    result = op(*convert_alike(a, b))
    steps = op in (ew.add, ew.subtract) and int in (type(a), type(b))
    numbers = all(type(x) in (int, float) or getattr(x, "weak", False) for x in (a, b))
    return as_number(result) if numbers and (steps or result.dtype.is_floating) else result


def _operator(op: Callable[..., Tensor], short: Any = None, reference: Any = None) -> Callable[..., Any]:
    """A method for `op`. Where that is the primitive `short`, eager calls may go straight to NumPy."""

    def general(a: Any, b: Any) -> Any:
        if (type(a) is Value and a.weak) or (type(b) is Value and b.weak):
            return _on_numbers(op, a, b)
        return op(*convert_alike(a, b))

    short = short or op
    return direct.binary(short, general, reference) if hasattr(short, "direct") else general


def _reflected(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: method(b, a)


def _equality(op: ew.Elementwise) -> Callable[..., Any]:
    compare = _operator(op)

    def method(a: Any, b: Any) -> Any:
        if not (
            isinstance(b, TensorLike | int | float | complex | str | bytes | list | tuple) or hasattr(b, "__array__")
        ):
            return NotImplemented
        return compare(a, b)

    return method


_METHODS: dict[str, Callable[..., Any]] = {
    "lt": _operator(ew.less),
    "gt": _reflected(_operator(ew.less)),
    "le": _operator(ew.less_equal),
    "ge": _reflected(_operator(ew.less_equal)),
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
}
_METHODS |= {name: _operator(op, ew.divide if op is true_divide else None) for name, op in _BINARY.items()}
_METHODS["matmul"] = _operator(MatMul(), reference=of_matrices)
_METHODS |= {"r" + name: _reflected(_METHODS[name]) for name in (*_BINARY, "matmul")}
_METHODS["pow"] = _reflected(_METHODS["rpow"])  # It must refuse the third argument of pow().
for _name, _method in _METHODS.items():
    setattr(TensorLike, f"__{_name}__", _method)
