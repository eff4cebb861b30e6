"""Eager code repeats itself, and on small tensors its Python costs many times its arithmetic.

So a pure function that keeps meeting the same dtypes and shapes is traced, and from then on only the NumPy references
of its nodes are called. They are the ones that the function would have called, so the results have the same bits.
Nothing is compiled. If a script fails, a check for one, the function runs after all and words the error.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from numpy import asarray

from tensorgraph.graph import nest
from tensorgraph.graph.basics import Check
from tensorgraph.graph.bounded import Bounded, fill, holds_code
from tensorgraph.graph.builder import Builder
from tensorgraph.graph.context import silence, state
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.errors import OpError
from tensorgraph.graph.ir import Node, Value
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor

PATIENCE = 8  # A trace costs about as much as so many eager runs.
MOST_ELEMENTS = 2**20  # That a script computes in all. It keeps them until its end.
LONGEST_KEY = 512  # Longer ones hold data, which would be slow to describe and large to keep.
_PLAIN = frozenset([int, bool, str, type(None), type(...), DType])


class Unscriptable(Exception):
    """The function does something that needs more than NumPy and fixed shapes."""


class ScriptBuilder(Builder):
    defers = False

    def __init__(self, merges: bool) -> None:
        super().__init__("script")
        self._merges, self._elements = merges, 0
        self._made: dict[Any, Sequence[Tensor]] = {}

    def apply(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Tensor]:
        args = self.lift_args(primitive, args)
        key = primitive, *[(x,) if type(x) is int else id(x) for x in args]
        if self._merges and key in self._made:
            return self._made[key]
        if isinstance(primitive, Check):
            return super().apply(primitive, args)
        sizes = args[len(args[: primitive.operands]) :]
        if primitive.effect or primitive.multiple or self.captures or not all(type(size) is int for size in sizes):
            raise Unscriptable
        [spec] = primitive.specs(*args)
        if spec.dtype.kind == "h" or not is_static(spec.dims) or primitive.is_large(args, [spec]):
            raise Unscriptable
        self._elements += math.prod(spec.dims)
        if self._elements > MOST_ELEMENTS:
            raise Unscriptable
        if primitive.guard is not None:
            primitive.guard(*args)
        self._made[key] = self.add(primitive, args, [spec]).outputs
        return list(self._made[key])


class Script:
    """The steps of `function(*tensors)`. They work on one list: the arguments, the constants, and their own results.

    With `merges` no step is done twice, which is only right where no tape will see the steps.
    """

    def __init__(self, function: Callable[..., Any], specs: Sequence[Spec], merges: bool = False) -> None:
        with ScriptBuilder(merges) as builder:
            inputs = list(map(builder.input, specs))
            leaves, tree = nest.split(function(*inputs), expand_composites=True)
        if builder.captures or not all(x is None or isinstance(x, Value | int) for x in leaves):
            raise Unscriptable
        nodes = _needed(builder.graph.nodes, leaves)
        made = [y for node in nodes for y in node.outputs or [node]]
        places = {id(x): k for k, x in enumerate(inputs)}
        used = {id(x): x for x in [*(x for node in nodes for x in node.args), *leaves] if id(x) not in places}
        constants = [used[key] for key in used.keys() - map(id, made)]
        places |= {id(x): k for k, x in enumerate(constants + made, len(inputs))}
        self._constants = [_frozen(x) if isinstance(x, Value) else x for x in constants]
        self._dtypes = [getattr(x, "dtype", None) for x in constants + made]
        self._steps = [
            (node.primitive.in_numpy(*node.args), _getter([places[id(x)] for x in node.args]), dtype and dtype.numpy)
            for node, dtype in zip(nodes, self._dtypes[len(constants) :])
        ]
        self._recorded = [
            (node.primitive, operands, places[id(y)])
            for node, (_, operands, _), y in zip(nodes, self._steps, made)
            if y is not node and y.spec.differentiable
        ]
        self._results = [places[id(x)] for x in leaves]
        self._pack = nest.packer(tree)

    def _values(self, arrays: Iterable[Any]) -> list[Any]:
        values = [*arrays, *self._constants]
        for reference, operands, dtype in self._steps:
            values.append(asarray(reference(*operands(values)), dtype))
        return values

    def reference(self, *arrays: Any) -> Any:
        """For a function that gives one tensor."""
        return self._values(arrays)[self._results[0]]

    def __call__(self, tensors: list[Any]) -> Any:
        """The function's results, or NotImplemented if it has to run itself."""
        thread, arrays, count = state.__dict__, [], len(tensors)
        for x in tensors:  # Loops, because in Python 3.11 a comprehension costs a call.
            arrays.append(x._array)
        try:
            values = silence().run(self._values, arrays)
        except (OpError, ArithmeticError, LookupError, ValueError):
            return NotImplemented
        if thread["recorders"]:
            return self._pack(self._record(thread["recorders"], tensors, values))
        results = []
        for k in self._results:
            if k < count:
                results.append(tensors[k])
            else:
                dtype = self._dtypes[k - count]
                results.append(values[k] if dtype is None else EagerTensor(values[k], dtype))
        return self._pack(results)

    def _record(self, recorders: Any, tensors: list[Any], values: list[Any]) -> list[Any]:
        for value, dtype in zip(values[len(tensors) :], self._dtypes):
            tensors.append(value if dtype is None else EagerTensor(value, dtype))
        for primitive, operands, k in self._recorded:
            node = Node(primitive, operands(tensors), (tensors[k],))
            for recorder in recorders:
                recorder.record(node)
        return list(map(tensors.__getitem__, self._results))


def _needed(nodes: Sequence[Node], results: Sequence[Any]) -> list[Node]:
    """The checks, and the nodes that they or the results depend on and whose values are not known already."""
    wanted, found = set(map(id, results)), []
    for node in reversed(nodes):
        if not node.outputs or (id(node.outputs[0]) in wanted and constant_value(node.outputs[0]) is None):
            wanted.update(map(id, node.args))
            found.append(node)
    return found[::-1]


def _frozen(x: Value) -> Any:
    """Every run shares it, and DLPack shares what is writable."""
    if (known := constant_value(x)) is None:
        raise Unscriptable
    array = known.view()
    array.flags.writeable = False
    return array


def _getter(places: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


class Scripts(Bounded):
    """Scripts by keys that tell all about a call but the values of its tensors."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        holds_code(self)
        self._runs = holds_code(Bounded(4 * limit))  # By hash, so that a call that has no script keeps nothing alive.

    def is_due(self, key: Any) -> bool:
        """Counts a call that went well, and tells whether to `learn` it now."""
        mark = hash(key)
        runs = self._runs[mark] = self._runs.get(mark, 0) + 1
        return runs == PATIENCE

    def learn(self, key: Any, function: Callable[..., Any], tensors: Sequence[Tensor], merges: bool = False) -> None:
        try:
            fill(self, key, lambda: Script(function, [x.spec for x in tensors], merges))
        except Exception:  # The call itself went well. It may need the value of a tensor, say.
            return
        self._runs.pop(hash(key), None)


def describe(values: Iterable[Any], key: list[Any], tensors: list[Any]) -> bool:
    """Extends a key, and collects the tensors. False if there is something that a key cannot tell all about."""
    for x in values:
        kind = type(x)
        if kind is EagerTensor:
            key += x._array.shape, x.dtype
            tensors.append(x)
        elif kind in _PLAIN:
            key += kind, x
        elif kind is list or kind is tuple or kind is dict:
            key += kind, tuple(x) if kind is dict else len(x)
            if len(key) + len(x) > LONGEST_KEY or not describe(x.values() if kind is dict else x, key, tensors):
                return False
        elif kind is float:
            key += kind, x.hex()
        elif kind is TensorShape or (isinstance(x, Primitive) and not x.multiple):
            key += kind, x
        else:
            return False
    return True


def replacing(values: Any, tensors: Iterator[Tensor]) -> Any:
    """What `describe` went through, with other tensors."""
    if type(values) is dict:
        return dict(zip(values, replacing(list(values.values()), tensors)))
    if type(values) in (list, tuple):
        return type(values)([replacing(x, tensors) for x in values])
    return next(tensors) if type(values) is EagerTensor else values
