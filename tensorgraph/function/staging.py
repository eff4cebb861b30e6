"""If and While over Python values: structures of tensors, numbers, lists that grow and other objects.

What is the same on every path stays a Python value. What differs becomes a tensor, or it is an error.
"""

import enum
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.function.tensor_list import TensorList, spec_of
from tensorgraph.graph import nest
from tensorgraph.graph.basics import require
from tensorgraph.graph.builder import Builder
from tensorgraph.graph.context import state, using
from tensorgraph.graph.convert import as_number, convert, to_array
from tensorgraph.graph.dtypes import DType, bool_, float64, int64, zero_of
from tensorgraph.graph.errors import DTypeError, OperandError
from tensorgraph.graph.ir import Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Handle, Tensor, TensorLike
from tensorgraph.primitives import views
from tensorgraph.primitives.branch import join_branches
from tensorgraph.primitives.host import Raise
from tensorgraph.primitives.lists import empty_list
from tensorgraph.primitives.loop import close_loop

UNREAD: Any = object()  # A value on a path that never reads it, so that anything can stand in.
UNDEFINED: Any = object()
RAISED_AT = "_raised_at"  # Marks an exception of the user's `raise` statement with its line.

NUMBERS = (int, float, complex, np.generic, np.ndarray)
DATA = (*NUMBERS, str, bytes, TensorLike)
Body = Callable[[Tensor, list[Any]], tuple[Any, list[Any]]]


class Mismatch(NamedTuple):
    """In place of a value that two branches cannot agree on. It is an error only if it is used."""

    error: Exception


def truth(value: Any) -> Any:
    """Whether a value is true: a bool if that is known now, and else a symbolic bool scalar."""
    if state.builder is None or not isinstance(value, TensorLike):
        return bool(value)
    x = value.count if isinstance(value, TensorList) else convert(value)
    if x.dims is not None and any(size not in (1, UNKNOWN) for size in x.dims):
        raise OperandError(
            f"A condition must be a scalar, but its shape is {x.shape}. Use tf.reduce_any or tf.reduce_all, "
            "or tf.where to choose element by element."
        )
    if (known := constant_value(x)) is not None:
        return bool(known)
    x = x if x.dims == () else views.reshape(x, [])
    return x if x.dtype is bool_ else x != zero_of(x.dtype)


def is_local(leaf: Any) -> bool:
    """Whether this is a tensor of a region that is closed."""
    return isinstance(leaf, Value) and not state.builder.sees(leaf.graph)


def _filler(value: Any, leaves_to_fill: Sequence[bool]) -> Any:
    leaves, tree = nest.split(value, expand_composites=True)
    return tree.build(_blank(x.spec) if fill else x for x, fill in zip(leaves, leaves_to_fill))


def _locals(value: Any) -> list[bool]:
    return list(map(is_local, nest.flatten(value, expand_composites=True)))


def _blank(spec: Spec) -> Tensor:
    if spec.is_list:
        return empty_list(spec.element)
    if spec.dtype.kind == "h":
        return Handle(None, spec)
    return views.zeros([0 if size is UNKNOWN else size for size in spec.dims or ()], spec.dtype)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, float) and type(a) is type(b):
        return a.hex() == b.hex()  # 0.0 is not -0.0.
    return a is b or (type(a) is type(b) and isinstance(a, int | str | bytes) and a == b)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, Value) and value.weak)


def _marked(x: Tensor, number: bool) -> Tensor:
    return as_number(x) if number else x


def _common_dtype(a: Any, b: Any, problem: Callable[[str, str], str]) -> DType:
    """A tensor decides the dtype, and otherwise the wider of two Python values."""
    if not (isinstance(a, DATA) and isinstance(b, DATA)):
        raise ValueError(problem(_shown(a), _shown(b)))
    dtypes = [x.dtype if isinstance(x, TensorLike) else to_array(x)[1] for x in (a, b)]
    fixed = {dtype for x, dtype in zip((a, b), dtypes) if isinstance(x, TensorLike)}
    if any(dtype.kind in "fc" for dtype in dtypes):  # A count gives way to a float.
        fixed -= {dtype for x, dtype in zip((a, b), dtypes) if _is_number(x) and dtype.is_integer}
    ranks = ["biufcsh".index(dtype.kind.replace("u", "i")) for dtype in dtypes]
    dtype = next(iter(fixed)) if fixed else max(zip(ranks, [d.size for d in dtypes], [0, 1], dtypes))[-1]
    if len(fixed) > 1 or ranks[dtypes.index(dtype)] < max(ranks) or (dtype.kind in "sh" and len(set(ranks)) > 1):
        raise DTypeError(problem(dtypes[0].name, dtypes[1].name))
    return dtype


def _growable(value: Any, other: Any) -> Any:
    """The value, with a TensorList for each list in it that has another length in `other`."""
    if type(value) is list and isinstance(other, TensorList):
        return TensorList.of(value, other)
    if type(value) is type(other) is list and len(value) != len(other):
        return TensorList.of(value, max(value, other, key=len))
    (parts, tree), (others, other_tree) = nest.children(value), nest.children(other)
    if tree is nest.LEAF or tree != other_tree:
        return value
    grown = list(map(_growable, parts, others))
    return value if all(map(operator.is_, grown, parts)) else tree.build(grown)


def _shown(value: Any) -> str:
    tree = nest.split(value, expand_composites=True)[1]
    return str(tree) if tree is not nest.LEAF else "a tensor" if isinstance(value, Tensor) else repr(value)


def stage_branches(
    condition: Tensor, then: Callable[[], list[Any]], otherwise: Callable[[], list[Any]], names: Sequence[str]
) -> list[Any]:
    """Adds an If of two functions that each return a value for every name, and merges those."""
    builders, sides, errors = [Builder("then"), Builder("otherwise")], [], []
    for builder, function in zip(builders, (then, otherwise)):
        with builder:
            try:
                sides.append(function())
            except Exception as error:
                if RAISED_AT not in vars(error):
                    raise
                with using(source=vars(error)[RAISED_AT]):
                    Raise(_detached(error))()
                sides.append([UNREAD] * len(names))
                errors.append(error)
    outputs: list[list[Tensor]] = [[], []]
    makers: list[Callable[[Iterator[Tensor]], Any]] = []
    for name, a, b in zip(names, *sides):
        try:
            makers.append(_merge(name, a, b, builders, outputs))
        except (TypeError, ValueError) as error:
            makers.append(functools.partial(lambda error, _: Mismatch(error), error.with_traceback(None)))
    results = iter(join_branches(condition, builders, outputs))
    if len(errors) == 2:  # Nothing after this statement is ever reached.
        raise errors[0]
    return [make(results) for make in makers]


def _detached(error: Exception) -> Exception:
    """A copy without the frames of the trace."""
    copy = type(error).__new__(type(error), *error.args)
    copy.args = error.args
    vars(copy).update({name: value for name, value in vars(error).items() if name != RAISED_AT})
    return copy


def _merge(
    name: str, a: Any, b: Any, builders: Sequence[Builder], outputs: list[list[Tensor]]
) -> Callable[[Iterator[Tensor]], Any]:
    """Adds what differs to the branches' outputs, and returns a way to build the value from the If's."""

    def problem(first: Any, second: Any) -> str:
        return f"{name} is {first} in one branch of a condition on a tensor, and {second} in the other."

    if UNDEFINED is a or UNDEFINED is b:
        if all(x is UNDEFINED or x is UNREAD for x in (a, b)):
            return lambda results: UNDEFINED
        raise ValueError(f"{name} is set in only one branch of a condition on a tensor. Set it before.")
    if a is b:
        return lambda results: a
    sides = [a, b]
    for k, builder in enumerate(builders):
        if sides[k] is UNREAD:
            local = _locals(sides[1 - k])
            with builder:
                sides[k] = _filler(sides[1 - k], local)
    for k, builder in enumerate(builders):
        with builder:
            sides[k] = _growable(sides[k], sides[1 - k])
    (first, tree), (second, other) = (nest.split(side, expand_composites=True) for side in sides)
    if not _alike(tree, other):
        raise ValueError(problem(_shown(a), _shown(b)))
    dtypes = [None if _same(x, y) else _common_dtype(x, y, problem) for x, y in zip(first, second)]
    if not any(dtypes):
        return lambda results: sides[0]
    for builder, leaves, output in zip(builders, (first, second), outputs):
        with builder:
            output += [convert(leaf, dtype) for leaf, dtype in zip(leaves, dtypes) if dtype]
    return lambda results: tree.build(
        [
            _marked(next(results), _is_number(x) and _is_number(y)) if dtype else x
            for x, y, dtype in zip(first, second, dtypes)
        ]
    )


def _alike(a: nest.Tree, b: nest.Tree) -> bool:
    """Whether two structures are the same, if any sequence may stand for another."""
    if a is nest.LEAF or b is nest.LEAF or len(a.children) != len(b.children):
        return a is b
    sequences = all(issubclass(tree.key[0], list | tuple) for tree in (a, b))
    return (sequences or a.key == b.key) and all(map(_alike, a.children, b.children))


class _StartsAsNone(Exception):
    """A loop variable is None until the first iteration."""


class Numbers(enum.Enum):
    """The dtypes to try, in turn, for the Python numbers that a loop changes."""

    DEFAULT = enum.auto()  # int32 or float32, as in TensorFlow.
    INFERRED = enum.auto()  # That of the tensor that the body makes of one: `total = 0`, then `total += x`.
    LONG = enum.auto()  # And int64 for an int that stays one: a counter that is compared with an int64.
    DOUBLE = enum.auto()  # Or float64 for a float.


class Carry:
    """One value that goes round a loop. A leaf whose spec is None is the same Python object throughout."""

    def __init__(self, name: str, value: Any, numbers: Numbers, lazy: bool) -> None:
        self.name, self.born, self._numbers = name, False, numbers
        self._start(value, () if lazy else (Tensor, *NUMBERS) if numbers is Numbers.DEFAULT else Tensor)

    def _start(self, value: Any, changing: Any) -> None:
        """A leaf that is not of the classes `changing` stays as it is until the body is seen to change it."""
        self.value = value
        self.leaves, self.tree = nest.split(value, expand_composites=True)
        self.specs = [spec_of(x) if isinstance(x, changing) else None for x in self.leaves]
        self._weak = list(map(_is_number, self.leaves))

    def enter(self, tensors: Callable[[Spec], Tensor]) -> Any:
        if not any(self.specs) and self.tree is nest.LEAF:
            return self.value
        return self.tree.build(
            [_marked(tensors(spec), weak) if spec else x for x, spec, weak in zip(self.leaves, self.specs, self._weak)]
        )

    def fitted(self, result: Any) -> Any:
        """A body may start a list afresh, where a TensorList goes round."""
        return _growable(result, self.value) if any(spec and spec.is_list for spec in self.specs) else result

    def tensors(self, value: Any) -> list[Tensor]:
        leaves = nest.flatten(value, expand_composites=True)
        return [convert(x, spec.dtype) for x, spec in zip(leaves, self.specs) if spec]

    def _problem(self, before: Any, after: Any) -> str:
        return f"{self.name} is {before} before a loop on a tensor, and {after} after one iteration."

    def widen(self, result: Any) -> bool:
        """Makes room for what the body returned, and says whether the body must be traced again."""
        if self.value is UNDEFINED or self.value is UNREAD:
            if result is UNDEFINED or result is UNREAD:
                return False
            self.born = self.value is UNDEFINED
            self._start(_filler(result, _locals(result)), Tensor)
            self._weak = list(map(_is_number, nest.flatten(result, expand_composites=True)))
            return True
        if result is UNDEFINED:
            raise ValueError(self._problem("set", "deleted"))
        if (grown := _growable(self.value, result)) is not self.value:
            self._start(grown, Tensor)
            return True
        leaves, tree = nest.split(result, expand_composites=True)
        alike = _alike(self.tree, tree)
        if any(x is None and not (alike and leaves[k] is None) for k, x in enumerate(self.leaves)):
            raise _StartsAsNone(self.name)
        if not alike:
            raise ValueError(self._problem(_shown(self.value), _shown(result)))
        before = self.specs
        self._weak = [weak and _is_number(x) for weak, x in zip(self._weak, leaves)]
        self.specs = list(map(self._wider, self.leaves, before, leaves))
        return self.specs != before

    def _wider(self, start: Any, spec: Spec | None, end: Any) -> Spec | None:
        if spec is None and (_same(start, end) or (self.born and not isinstance(end, DATA))):
            return None
        dtype = _common_dtype(start, end, self._problem)
        if not isinstance(end, TensorLike) and not isinstance(start, TensorLike):
            if spec is not None and spec.dtype.kind in (dtype.kind, "f", "c"):
                dtype = spec.dtype
            elif (self._numbers, dtype.kind) in ((Numbers.LONG, "i"), (Numbers.DOUBLE, "f")):
                dtype = int64 if dtype.kind == "i" else float64
        return (spec if spec and spec.dtype is dtype else spec_of(start, dtype)).join(spec_of(end, dtype))


def stage_loop(
    start: Any,
    values: Sequence[Any],
    body: Body,
    names: Sequence[str],
    lazy: Collection[str] = (),
    peeled: bool = False,
) -> list[Any]:
    """Adds a While that repeats `go_on, values = body(iteration, values)`, and returns the last values.

    The body is traced until the types of the values settle, so shapes may vary and lists may grow.
    What has its name in `lazy` goes round only as far as the body is seen to change it.
    """
    has_numbers = any(isinstance(x, int | float) for x in nest.flatten(values, expand_composites=True))
    errors: list[Exception] = []
    for numbers in Numbers if has_numbers else [Numbers.DEFAULT]:
        try:
            return _loop(start, [Carry(name, value, numbers, name in lazy) for name, value in zip(names, values)], body)
        except DTypeError as error:
            errors.append(error)
        except _StartsAsNone as signal:
            none = names.index(signal.args[0])
            break
        except IndexError:
            if peeled or not any(type(value) is list and not value for value in values):
                raise
            none = None
            break
    else:
        raise errors[min(1, len(errors) - 1)]
    start, values = _first_iteration(start, list(values), body, names, none)
    return stage_loop(start, values, lambda index, values: body(index + 1, values), names, lazy, peeled=True)


def _first_iteration(
    start: Any, values: list[Any], body: Body, names: Sequence[str], none: int | None
) -> tuple[Any, list[Any]]:
    """Code of its own for a first iteration that finds an empty list, or None at the position `none`."""

    def first() -> list[Any]:
        going, results = body(convert(0, int64), values)
        return [going, *results]

    if none is not None:
        require(start, "{} is None before a loop on a tensor, so the loop must run at least once.", names[none])
        going, *results = first()
        if _nones(results[none]) >= _nones(values[none]):
            raise ValueError(f"{names[none]} is None in some iterations of a loop on a tensor. Give it a value.")
        return going, results
    skipped = [False, *(UNREAD if value is UNDEFINED else value for value in values)]
    going, *results = stage_branches(convert(start), first, lambda: skipped, ["The condition", *names])
    for result in results:
        if isinstance(result, Mismatch):
            raise result.error
    return going, results


def _nones(value: Any) -> int:
    return sum(leaf is None for leaf in nest.flatten(value, expand_composites=True))


def _loop(start: Any, carries: list[Carry], body: Body) -> list[Any]:
    while True:
        with Builder("body") as builder:
            index = builder.input(Spec(int64))
            going, results = body(index, [carry.enter(builder.input) for carry in carries])
            results = [carry.fitted(result) for carry, result in zip(carries, results)]
        if not any([carry.widen(result) for carry, result in zip(carries, results)]):  # noqa: C419
            break
    with builder:
        outputs = [convert(going), *(x for carry, y in zip(carries, results) for x in carry.tensors(y))]
    for carry in carries:
        if carry.born:
            require(start, "{} is first set inside a loop on a tensor, which did not run.", carry.name)
    starts = [x for carry in carries for x in carry.tensors(carry.value)]
    finals = iter(close_loop(convert(start), starts, builder, outputs)[1:])
    return [carry.enter(lambda spec: next(finals)) for carry in carries]
