"""Branches, loops, calls, run-time checks and custom gradients."""

import string as templates
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check, dims, require
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, bool_, int32, int64, resource, string
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.shapes import TensorShape, TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import debugging
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import reports, views
from tensorgraph.primitives.branch import If, branch
from tensorgraph.primitives.custom import CustomGradient
from tensorgraph.primitives.host import Raise
from tensorgraph.primitives.loop import While, loop
from tensorgraph.savedmodel.exporting import Gradient, library, number, ops, saves
from tensorgraph.savedmodel.functions import Library, StoredFunction
from tensorgraph.savedmodel.importing import ALL, dereferenced, loads


@loads("PartitionedCall", "StatefulPartitionedCall", pure=False)
def call(*args: Tensor, f: StoredFunction) -> list[Tensor]:
    return f(*args)


@saves(If)
def save_if(primitive: If, *args: Tensor) -> list[Tensor]:
    then, otherwise = map(library().add_graph, primitive.regions)
    shapes = [spec.shape for spec in primitive.infer(*args)]
    kind = "If" if primitive.effect else "StatelessIf"
    return ops(kind, *args, then_branch=then, else_branch=otherwise, output_shapes=shapes)


def _truth(x: Tensor) -> Tensor:
    if x.dims:
        return number(0) < number(dims(views.reshape(x, [-1]))[0])
    return views.ensure_shape(x if x.dtype is bool_ else x != views.zeros_like(x), None if x.dims == () else ())


def _either(condition: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """We may know more than the writer did, and the side that is not taken need not fit what we know."""
    known = constant_value(condition)
    return branch(condition, then, otherwise) if known is None else then() if known else otherwise()


@loads("If", "StatelessIf", pure=False, references=ALL)
def choose(condition: Tensor, *args: Tensor, then_branch: StoredFunction, else_branch: StoredFunction) -> Any:
    return _either(_truth(dereferenced(condition)), lambda: then_branch(*args), lambda: else_branch(*args))


@loads("Case", "StatelessCase", pure=False, references=ALL)
def case(index: Tensor, *args: Tensor, branches: Sequence[StoredFunction]) -> Any:
    """An index out of range picks the last branch."""
    index = views.ensure_shape(dereferenced(index), ())

    def among(first: int, last: int) -> Any:
        if first == last:
            return branches[first](*args)
        middle = (first + last) // 2
        return _either((index >= 0) & (index <= middle), lambda: among(first, middle), lambda: among(middle + 1, last))

    return among(0, max(len(branches) - 1, 0))


@loads("FakeParam")
def filler(*, dtype: DType, shape: TensorShape) -> Tensor:
    """Under `jit_compile`, what one branch returns in place of a value that only the other's gradient reads."""
    return views.zeros([size or 0 for size in shape.dims or ()], dtype)


@saves(While)
def save_while(primitive: While, start: Tensor, *args: Tensor) -> list[Tensor]:
    """TensorFlow's gradient expects a counter first, and then a limit on the iterations."""
    body, first = primitive.body, primitive.first_carry
    specs = [Spec(int64), Spec(int32), Spec(bool_), *(x.spec for x in body.inputs[1:])]

    def step(count: Tensor, limit: Tensor, going: Tensor, *values: Tensor) -> list[Tensor]:
        going, *carries = replay(body, [count, *values])
        return [count + 1, limit, going, *values[: first - 1], *carries]

    results = ops(
        "While" if primitive.effect else "StatelessWhile",
        *[number(0), number(-1, int32), start, *args],
        out=specs,
        effect=primitive.effect,
        cond=library().add("condition", specs, lambda count, limit, going, *values: [going]),
        body=library().add("body", specs, step),
        output_shapes=[spec.shape for spec in specs],
    )
    return [results[0], *results[first + 2 :]]


def _counts(body: StoredFunction, start: Tensor) -> bool:
    """Whether the first loop variable is the number of the iteration."""
    flow = body.flow
    node = flow.needed.get(flow.origin(flow.results[0]).node)
    if not node or node.op not in ("Add", "AddV2") or not start.dtype.is_integer or start.dims != ():
        return False
    variable, step = flow.origin(node.inputs[0]), flow.needed.get(flow.origin(node.inputs[1]).node)
    is_one = step is not None and step.op == "Const" and np.array_equal(step.get("value"), 1)
    return is_one and variable == flow.arguments[0] and constant_value(start) == 0


@loads("While", "StatelessWhile", pure=False, references=ALL)
def repeat(
    *args: Tensor, cond: StoredFunction, body: StoredFunction, output_shapes: Sequence[TensorShape] = ()
) -> list[Tensor]:
    counts, flow = _counts(body, args[0]), body.flow
    changing = [flow.origin(y) != x for x, y in zip(flow.arguments, flow.results, strict=True)]
    values = [k for k, x in enumerate(args) if isinstance(x, Tensor) and x.dtype is not resource]
    carried = [k for k in values if changing[k] and k >= counts]
    specs = [args[k].spec for k in carried]
    for position, k in enumerate(carried if output_shapes else ()):
        if output_shapes[k] and args[k].dtype.kind != "h":
            specs[position] = specs[position].join(Spec(args[k].dtype, dims_of(output_shapes[k])))

    def variables(count: Tensor, *carries: Tensor) -> list[Tensor]:
        given = dict(zip(carried, carries)) | ({0: ew.cast(count, args[0].dtype)} if counts else {})
        return [given.get(k, x) for k, x in enumerate(args)]

    def step(*values: Tensor) -> list[Tensor]:
        results = body(*variables(*values))
        return [_truth(cond(*results)[0]), *(results[k] for k in carried)]

    return variables(*loop(_truth(cond(*args)[0]), [args[k] for k in carried], step, specs))


@saves(Check)
def save_check(primitive: Check, condition: Tensor, *numbers: Any) -> list[Tensor]:
    parts, remaining = [], iter(numbers)
    for text, field, *_ in templates.Formatter().parse(primitive.message):
        parts += [convert(text)] + ([] if field is None else [number(next(remaining))])
    return ops("Assert", condition, *parts, _is_sentence=True)


@saves(Raise)
def save_raise(primitive: Raise) -> list[Tensor]:
    return ops("Assert", convert(False), convert(f"{type(primitive.error).__name__}: {primitive.error}"))


@saves(reports.Fail)
def save_fail(primitive: reports.Fail, message: Tensor) -> list[Tensor]:
    return ops("Assert", convert(False), message)


@loads("Assert", pure=False)
def check(condition: Tensor, *data: Tensor, summarize: int = 3, _is_sentence: bool = False) -> Any:
    def fail() -> list[Tensor]:
        return reports.Fail()(reports.StringFormat(("", *[" "] * (len(data) - 1), ""), summarize)(*data))

    if _is_sentence:
        require(condition, "{}" * len(data), *[x.known.item().decode() if x.dtype is string else x for x in data])
        return []
    return _either(condition, list, fail)


def _for_tensorflow(graph: Graph, found: Sequence[Any], args: Sequence[Tensor], count: int) -> Gradient:
    """It gets a cotangent for every operand, not for the first `count` alone, and gives one or None for each."""
    specs, needed = [x.spec for x in graph.inputs], len(graph.inputs) - count
    specs[count:count] = [Spec((x.spec.element or x.spec).dtype, None) for x in args[count:]]
    function = library().add("gradient", specs, lambda *xs: replay(graph, [*xs[:count], *xs[len(args) :]]))
    results = [None if x is None else TensorSpec.from_tensor(x) for x in found]
    return Gradient(
        function.name,
        [TensorSpec(spec.shape, spec.dtype) for spec in specs[: len(args)]],
        [*[None] * count, *results, *[None] * (len(args) - count - len(results))],
        range(len(args) - needed, len(args)),
    )


@saves(CustomGradient)
def save_custom_gradient(primitive: CustomGradient, *args: Tensor) -> list[Tensor]:
    """We find the gradient by our own attributes, and TensorFlow by `_gradient_op_type`."""
    count, end = primitive.results, primitive.results + primitive.inputs
    kind = f"CustomGradient-{uuid.uuid4().int % 10**12}"
    attrs: dict[str, Any] = {"_results": count, "_inputs": primitive.inputs, "_gradient_op_type": kind}
    try:
        with Builder("gradient") as builder:
            found = primitive.backward(*[builder.input(x.spec) for x in (*args[:count], *args[end:])])
            graph = builder.finish([x for x in found if x is not None])
        if not builder.captured:
            attrs |= {"_gradient": library().add_graph(graph).name, "_given": [x is not None for x in found]}
            if not any(x.spec.is_list for x in args):
                library().gradients[kind] = _for_tensorflow(graph, found, args, count)
    except Exception:  # Like a gradient without a form, it is an error only if somebody asks for it.
        pass
    return ops("IdentityN", *args, out=[x.spec for x in args], **attrs)[:count]


@loads("IdentityN", pure=False)
def identities(
    *args: Tensor,
    library: Library,
    _results: int = 0,
    _inputs: int = 0,
    _gradient: str = "",
    _given: Sequence[bool] = (),
    _gradient_op_type: str = "",
) -> list[Tensor]:
    def backward(*values: Tensor) -> list[Any]:
        if _gradient not in library:
            raise LookupError("This function had a custom gradient, which cannot be loaded from its file.")
        found = iter(library[_gradient](*values))
        return [next(found) if given else None for given in _given]

    if _gradient_op_type and not _results:
        theirs, captured = library.gradients.get(_gradient_op_type, lambda: None)() or (backward, [])
        return list(CustomGradient(theirs, len(args), len(args))(*args, *args, *captured))
    return [*CustomGradient(backward, _results, _inputs)(*args), *args[_results:]] if _results else list(args)


@loads("CheckNumerics", "CheckNumericsV2", pure=False)
def check_numerics(x: Tensor, *, message: str) -> Tensor:
    return debugging.check_numerics(x, message)
