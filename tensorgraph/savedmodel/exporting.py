"""From graphs of primitives to TensorFlow's functions.

A graph is replayed under an `Exporter`, which sends each primitive to its rule in `forms/`, or else to its
`expand`. A rule adds TensorFlow ops with `op`, and may use any other primitive, since that comes back here.
"""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph import known
from tensorgraph.graph.basics import Constant, require
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, float32, int32, int64
from tensorgraph.graph.errors import NotYetKnown, OpError
from tensorgraph.graph.ir import Graph, Value
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Handle, Tensor
from tensorgraph.ops.arguments import as_scalar
from tensorgraph.primitives.deferred import RANKS, Deferred
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.views import EnsureShape
from tensorgraph.savedmodel.attributes import FunctionName
from tensorgraph.savedmodel.functiondefs import Op, function_def

RULES: dict[Any, Callable[..., Any]] = {}

# The dtypes that TensorFlow lacks for an op, which is then done in a wider one.
_UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
_WITHOUT_KERNEL = {
    "Pow": _UNSIGNED,
    "MatMul": ["int8", "int16", *_UNSIGNED],
    "BatchMatMulV2": ["int8", *_UNSIGNED],
    "Rint": ["float16", "bfloat16"],
    "Lgamma": ["bfloat16"],
}


class Unsaveable(ValueError):
    """A function uses something that a SavedModel cannot hold."""


def saves(*kinds: Any) -> Callable[[Any], Any]:
    """Registers `rule(primitive, *args)` for classes of primitive. It returns None if it has no form."""

    def register(rule: Any) -> Any:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def ops(kind: str, *inputs: Tensor, out: Sequence[Spec] | None = None, **attrs: Any) -> list[Tensor]:
    """Adds an op, by default with the results and the effect of the primitive that is being saved."""
    effect = Effect.NONE
    if out is None:
        primitive, out = state.builder.saving
        effect = primitive.effect
    effect = attrs.pop("effect", effect)
    return Op(kind, attrs, out, effect)(*inputs)


def op(kind: str, *inputs: Tensor, out: Spec | None = None, **attrs: Any) -> Tensor:
    if inputs and inputs[0].dtype.name in _WITHOUT_KERNEL.get(kind, ()):
        wide, result = int64 if inputs[0].dtype.is_integer else float32, out or result_spec()
        widened = op(kind, *[cast(x, wide) for x in inputs], out=result._replace(dtype=wide), **attrs)
        return cast(widened, result.dtype)
    return ops(kind, *inputs, out=out and [out], **attrs)[0]


def result_spec() -> Spec:
    """The type of the first result of the primitive that is being saved."""
    return state.builder.saving[1][0]


def ranked(dtype: DType, rank: int) -> Spec:
    return Spec(dtype, (UNKNOWN,) * rank)


def number(size: Any, dtype: DType = int64) -> Tensor:
    """A size as a scalar tensor."""
    return as_scalar(size, dtype)


def vector(sizes: Sequence[Any], dtype: DType = int64) -> Tensor:
    if not any(isinstance(size, Tensor) for size in sizes):
        return convert(list(sizes), dtype)
    return op("Pack", *[number(size, dtype) for size in sizes], out=Spec(dtype, (len(sizes),)))


class Exporter(Builder):
    """Builds a graph of constants and `Op`s alone."""

    def __init__(self, library: "Library") -> None:
        super().__init__("export")
        self.parent, self.library = None, library
        self.saving: Any = None  # The primitive whose rule is running, and the types of its results.
        self._constants: dict[Constant, list[Value]] = {}

    def lift(self, tensor: Any) -> Value:
        if isinstance(tensor, Value | Handle):
            return super().lift(tensor)
        return self.apply(Constant(tensor._array, tensor.dtype), ())[0]  # type: ignore[return-value]

    def apply(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Tensor]:
        args = self.lift_args(primitive, args)
        if isinstance(primitive, Op):
            return self.add(primitive, args).outputs
        if isinstance(primitive, Constant):
            if primitive not in self._constants:
                self._constants[primitive] = self.add(primitive, ()).outputs
            return self._constants[primitive]
        specs = self.infer(primitive, args)
        value = None if primitive.multiple else known.evaluate(primitive, args, specs[0])
        if value is not None and value.dtype != object:
            return self.apply(Constant(value, specs[0].dtype), ())
        outer, self.saving = self.saving, (primitive, specs)
        results = self._translate(primitive, args)
        self.saving = outer
        results = [self.lift(x) for x in ([results] if isinstance(results, Tensor) else results)]
        for result, spec in zip(results, specs, strict=True):
            if result.dtype.kind != "h" and not spec.covers(result.spec):
                result.retype(spec)  # Keep what the primitive's own shape rule knows.
        return results

    def _translate(self, primitive: Any, args: Sequence[Any]) -> Any:
        rule = next((RULES[kind] for kind in type(primitive).__mro__ if kind in RULES), None)
        try:
            results = rule and rule(primitive, *args)
            if results is None and primitive.expand is not None:
                results = primitive.expand(*args)
            if results is not None:
                return results
            waits = isinstance(primitive, Deferred)
        except NotYetKnown:
            waits = True
        name = getattr(primitive, "label", primitive.name)
        unranked = [k for k, x in enumerate(args) if isinstance(x, Tensor) and x.dims is None]
        if waits and 0 < len(unranked) <= 2 and (branches := self._by_rank(primitive, args, unranked[0])):
            return _rank_case(name, args, args[unranked[0]], branches)
        where = f" ({state.source})" if state.source else ""
        reason = " unless its axes and the ranks of its operands are known in the trace" if waits else ""
        raise Unsaveable(f"{name}{where} has no form in TensorFlow's ops{reason}")

    def _by_rank(self, primitive: Any, args: Sequence[Any], position: int) -> dict[int, FunctionName]:
        """A function of the operands for each rank that one of them can have."""
        operands = [x for x in args if isinstance(x, Tensor)]

        def branch(rank: int, *inputs: Tensor) -> Sequence[Tensor]:
            given = dict(zip(operands, inputs))
            inner = [_constant_or(x, given[x]) if isinstance(x, Tensor) else x for x in args]
            inner[position] = EnsureShape()(inner[position], *[-1] * rank)
            return primitive.apply(*inner)

        branches = {}
        for rank in RANKS:
            try:
                branches[rank] = self.library.add("rank", [x.spec for x in operands], functools.partial(branch, rank))
            except Unsaveable:
                raise
            except (ValueError, OpError):  # The op does not take this rank.
                continue
        return branches


def _rank_case(name: str, args: Sequence[Any], x: Tensor, branches: dict[int, FunctionName]) -> list[Tensor]:
    found = op("Rank", x, out=Spec(int32))
    fits = functools.reduce(operator.or_, [found == rank for rank in branches])
    require(fits, "{} was saved for the ranks {}, but got rank {}.", name, list(branches), found)
    index = functools.reduce(operator.add, [cast(found > rank, int32) for rank in branches])
    operands = [arg for arg in args if isinstance(arg, Tensor)]
    return ops("StatelessCase", index, *operands, branches=list(branches.values()))


def _constant_or(outer: Tensor, inner: Tensor) -> Tensor:
    """An axis that is known outside a function must be known inside it."""
    value = known.constant_value(outer)
    return inner if value is None else convert(value, outer.dtype)


class Gradient(NamedTuple):
    """A custom gradient, as TensorFlow calls it: on a cotangent for each output of an IdentityN."""

    function: str
    arguments: list[TensorSpec]
    results: list[TensorSpec | None]
    captures: range  # The outputs that it takes after those.


class Library:
    """The functions of a file."""

    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.gradients: dict[str, Gradient] = {}  # By the `_gradient_op_type` of their IdentityN.
        self.custom_ops: set[str] = set()

    def add_graph(self, graph: Graph) -> FunctionName:
        return self.add(graph.name, [x.spec for x in graph.inputs], lambda *args: replay(graph, args))

    def add(self, label: str, specs: Sequence[Spec], body: Callable[..., Sequence[Tensor]]) -> FunctionName:
        with Exporter(self) as exporter:
            graph = exporter.finish(body(*map(exporter.input, specs)))
        name = f"__inference_{re.sub('[^A-Za-z0-9_]', '_', label)}_{len(self.functions)}"
        self.functions[name] = function_def(name, graph)
        return FunctionName(name)


def library() -> Library:
    return state.builder.library
