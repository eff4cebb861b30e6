"""The values of an ONNX graph while it is built. Equal ones are shared, and one that nothing needs is never written."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import SMALL
from tensorgraph.graph.dtypes import DType, bool_, float32, int32, int64

_TESTS = set("Equal Less LessOrEqual IsNaN IsInf".split())
_POINTWISE = _TESTS | set("Add Sub Mul Div Max Min Pow Where Relu LeakyRelu Elu Gelu Clip Sigmoid Tanh Cast".split())
_CANNOT_FAIL = {"Cast", "Shape", "Unsqueeze"}  # So they leave a loop that does not change their inputs.
_scope = contextvars.ContextVar["Scope"]("scope")


class Scope:
    """A graph, or a branch or a loop's body in one."""

    def __init__(self, outer: Sequence["Scope"]) -> None:
        self.chain = [*outer, self]
        self.terms: dict[Any, Term] = {}  # In order, and by what makes them equal.
        self.effects: list[Term] = []  # Those that must run although nothing reads them.


@contextlib.contextmanager
def new_scope() -> Iterator[Scope]:
    outer = _scope.get(None)
    token = _scope.set(Scope(outer.chain if outer else []))
    try:
        yield _scope.get()
    finally:
        _scope.reset(token)


def _operator(name: str, swapped: bool = False) -> Callable[..., "Term"]:
    return lambda a, b: op(name, b, a) if swapped else op(name, a, b)


class Term:
    """The result of an ONNX node, a constant, or an input. `==` is identity, and `/` rounds integers toward zero."""

    def __init__(self, kind: str, inputs: Sequence[Any], dtype: DType, scope: Any = None, key: Any = None) -> None:
        self.kind, self.inputs, self.dtype = kind, tuple(inputs), dtype
        self.attrs: dict[str, Any] = {}
        self.array: Any = None  # Of a constant.
        self.dims: Any = None  # To declare, where it enters or leaves a graph.
        self.scope: Scope = scope or _scope.get()
        self.scope.terms[self if key is None else key] = self

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", True)
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __rand__ = __and__

    def __neg__(self) -> "Term":
        return op("Neg", self)

    def __invert__(self) -> "Term":
        return op("Not", self)

    def __abs__(self) -> "Term":
        return op("Abs", self)


def constant(value: Any, dtype: DType = int64) -> Term:
    array, root = np.asarray(value, dtype.numpy), _scope.get().chain[0]
    key = (dtype, array.shape, array.tobytes()) if array.size <= SMALL and dtype.kind != "s" else id(array)
    if key not in root.terms:
        Term("Constant", (), dtype, root, key).array = array
    return root.terms[key]


def scalar(x: Any, dtype: DType = int64) -> Term:
    return x if isinstance(x, Term) else constant(x, dtype)


def op(kind: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Term:
    """A node. A number among the inputs takes the dtype of the others, a list is `vector`'s, and None is left out.

    `sizes=True` says that it only arranges sizes, and so cannot fail.
    """
    like = next((x.dtype for x in inputs[kind == "Where" :] if isinstance(x, Term)), dtype or int64)
    terms: Any = [x if x is None else vector(x) if isinstance(x, list | tuple) else scalar(x, like) for x in inputs]
    if kind in _POINTWISE and (order := channels_last(terms)):
        return transpose(op(kind, *[channels_first(x, order) for x in terms], dtype=dtype, **attrs), order)
    scopes, key = _scope.get().chain, (kind, *terms, repr(attrs))
    if found := next((scope.terms[key] for scope in scopes if key in scope.terms), None):
        return found
    free = kind in _CANNOT_FAIL or attrs.pop("sizes", False)
    scope = max((x.scope for x in terms if x), key=scopes.index) if free else None
    term = Term(kind, terms, dtype or (bool_ if kind in _TESTS else like), scope, key)
    term.attrs = attrs
    return term


def channels_last(terms: Sequence[Any]) -> Any:
    """The permutation after a convolution, if every input but constants ends with it. Then it can wait for the next."""
    orders = {x.attrs.get("perm") for x in terms if x.array is None}
    order = (orders.pop() if len(orders) == 1 else None) or ()
    fits = all(x.array is None or x.array.ndim <= len(order) for x in terms)
    return order if fits and order == (0, *range(2, len(order)), 1) else None


def channels_first(x: Term, order: Sequence[int]) -> Term:
    """Undoes that permutation."""
    if x.array is not None and 0 < x.array.ndim < len(order):
        x = constant(x.array.reshape((1,) * (len(order) - x.array.ndim) + x.array.shape), x.dtype)
    return x if x.array is not None and not x.array.ndim else transpose(x, np.argsort(order).tolist())


def transpose(x: Term, order: Sequence[int]) -> Term:
    if list(order) == sorted(order):
        return x
    if x.array is not None:
        known, key = x.scope.terms, (x, *order)
        return known[key] if key in known else known.setdefault(key, constant(x.array.transpose(order), x.dtype))
    if x.kind == "Transpose":
        return transpose(x.inputs[0], [x.attrs["perm"][axis] for axis in order])
    return op("Transpose", x, perm=tuple(order))


def vector(sizes: Sequence[Any]) -> Term:
    """Ints and int64 scalars as one vector."""
    if not any(isinstance(size, Term) for size in sizes):
        return constant(sizes)
    parts = [unsqueeze(size, 0) if isinstance(size, Term) else constant([size]) for size in sizes]
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=0, sizes=True)


def unsqueeze(x: Term, *axes: int) -> Term:
    if x.kind in ("Squeeze", "ReduceSum", "ReduceMax", "ReduceMin") and x.inputs[1] is constant(axes):
        if x.kind == "Squeeze":
            return x.inputs[0]
        if not x.attrs["keepdims"]:
            return op(x.kind, *x.inputs, keepdims=1)
    return op("Unsqueeze", x, axes) if axes else x


def size_of(x: Term, axis: int) -> Term:
    if x.kind == "Transpose":
        return size_of(x.inputs[0], x.attrs["perm"][axis])
    return op("Squeeze", op("Shape", x, dtype=int64, start=axis, end=axis + 1), [0], sizes=True)


def is_measurement(x: Term) -> bool:
    return x.kind == "Squeeze" and x.inputs[0].kind == "Shape"


def reshape(x: Term, sizes: Any) -> Term:
    return op("Reshape", x, sizes, allowzero=1)


def cast(x: Term, dtype: DType) -> Term:
    if x.dtype is dtype:
        return x
    if x.array is not None and x.array.size <= SMALL and x.dtype.is_floating == dtype.is_floating:
        return constant(x.array.astype(dtype.numpy), dtype)
    if x.kind == "Cast" and (inner := x.inputs[0]).dtype is dtype:
        counts = inner.kind == "Iteration" or is_measurement(inner)
        if x.dtype is working(dtype) or (counts and x.dtype is int32):
            return inner
    return op("Cast", x, dtype=dtype, to=dtype)


def working(dtype: DType) -> DType:
    """What to compute in. Runtimes have kernels for few dtypes. A uint64 keeps its bits, but not its order."""
    if dtype.kind in "biu":
        return int32 if dtype is int32 or dtype.size < 4 else int64
    return float32 if dtype.is_floating and dtype.size < 4 else dtype


def where(condition: Term, a: Any, b: Any) -> Term:
    return op("Where", condition, a, b)


def equal(a: Any, b: Any) -> Term:
    return op("Equal", a, b)


def drawn(count: int, low: float, high: float, dtype: DType) -> Term:
    """Random numbers that differ from all others."""
    term = Term("RandomUniform", (), dtype)
    term.attrs = {"shape": [count], "low": low, "high": high, "dtype": dtype}
    return term


def must_run(term: Term) -> None:
    _scope.get().effects.append(term)
