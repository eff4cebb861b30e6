"""From a trace to a graph that has only primitives with a form, and those that cannot be exported.

It is the compiler's specialisation with other choices. Variables become constants, every size that the signature leaves
open is a scalar of the graph, and some primitives stay whole because ONNX has them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import SMALL, Check, Size
from tensorgraph.graph.context import eagerly, using
from tensorgraph.graph.dtypes import float64
from tensorgraph.graph.ir import Graph, Value, sizes_in
from tensorgraph.graph.known import constant_value, partly
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.passes.boundary import is_array
from tensorgraph.passes.hoist import hoist
from tensorgraph.passes.prune import prune
from tensorgraph.passes.specialise import Specialiser
from tensorgraph.primitives import lists, reductions, stacking, variables
from tensorgraph.primitives.elementwise import make_complex
from tensorgraph.primitives.host import Raise
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.random import ReadAndSkip
from tensorgraph.primitives.reports import Fail
from tensorgraph.savedmodel.onnx.compositions import RULES, is_among, on_complex
from tensorgraph.savedmodel.onnx.forms import unwrapped


class Lowering(Specialiser):
    def as_it_is(self, primitive: Primitive, *args: Any) -> Value:
        args = self.lift_args(primitive, args)
        return self._emit(primitive, args, self.infer(primitive, args), guarded=True)[0]

    def _measured(self, value: Value) -> Value:
        """Once a tensor has a size, that is not negative, so a later Reshape need not ask whether it is -1."""
        for size in sizes_in(value.spec):
            if size.graph is self.graph and size.known is None:
                size.known = partly(size)
        return super()._measured(value)

    def _effect(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value]:
        if primitive == variables.read:
            return [self.lift(args[0].known)]
        if isinstance(primitive, ReadAndSkip):
            return [self.as_it_is(primitive, *args)]
        return super()._effect(primitive, () if isinstance(primitive, Fail) else args)

    def infer(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Spec]:
        return [] if isinstance(primitive, Fail) else super().infer(primitive, args)  # Its message is left out.

    def _new(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Value]:
        specs, tensors = self.infer(primitive, args), args[: primitive.operands]
        if primitive.guard is not None:
            primitive.guard(*args)
        if tensors and all(is_array(spec) for spec in (*specs, *(x.spec for x in tensors))):
            if (result := _folded(primitive, args, specs)) is None:
                result = _composed(primitive, args)
            if result is not None:
                return list(map(self.lift, result if primitive.multiple else [result]))
        return [self.as_it_is(primitive, *args)] if _stays(primitive, args) else super()._new(primitive, args)


def _stays(primitive: Primitive, args: Sequence[Any]) -> bool:
    """Whether it has a form that beats what specialising would make of it."""
    if isinstance(primitive, reductions.Softmax):
        return args[0].dtype is not float64  # There ONNX Runtime loses NaNs.
    if isinstance(primitive, stacking.ListStack | lists.ListGetOr):
        return not (args[0].spec.empty or args[0].spec.element.is_list)
    return is_among(primitive, (reductions.ArgReduce, stacking.ListUnstack, make_complex))


def _folded(primitive: Primitive, args: Sequence[Any], specs: Sequence[Spec]) -> Tensor | None:
    """What follows from weights alone, such as the factors of a batch normalization, unless the file would grow."""
    tensors = args[: primitive.operands]
    arrays = [constant_value(x) for x in tensors]
    if primitive.multiple or primitive.lower is None or any(array is None for array in arrays):
        return None
    if not is_static(specs[0].dims) or any(type(size) is not int for size in args[len(tensors) :]):
        return None
    if math.prod(specs[0].dims) * specs[0].dtype.size > max(16 * SMALL, sum(np.asarray(x).nbytes for x in arrays)):
        return None
    with using(builder=None, interpreting=True):
        return primitive(*[EagerTensor(x.known, x.dtype) for x in tensors], *args[len(tensors) :])


def _composed(primitive: Primitive, args: Sequence[Any]) -> Any:
    rules = [rule for primitives, rule in RULES if is_among(primitive, primitives)]
    if any(x.dtype.is_complex for x in args[: primitive.operands]):
        rules.insert(0, on_complex)
    return next((result for rule in rules if (result := rule(primitive, *args)) is not None), None)


def is_lowered(primitive: Primitive) -> bool:
    """Whether lowering, as a rule, leaves none of these."""
    composed = any(is_among(primitive, primitives) for primitives, _ in RULES)
    return composed or primitive.expand is not None or primitive == variables.read


def lower(trace: Graph, axes: Sequence[Mapping[int, str]], captured: Sequence[Tensor]) -> Graph:
    """`axes` names the open sizes of each input, and equal names mean equal sizes. Handles follow as further inputs."""
    with eagerly(), using(source=None), Lowering(trace.name) as builder:
        args, sizes = [], dict[str, Any]()
        for x, names in zip(trace.inputs, axes):
            dims = [sizes.get(names.get(axis, ""), size) for axis, size in enumerate(x.dims)]
            args.append(builder._measured(builder.input(Spec(x.dtype, tuple(dims)))))
            sizes |= {name: args[-1].dims[axis] for axis, name in names.items()}
        for tensor in captured:
            args.append(builder.input(tensor.spec) if tensor.dtype.kind == "h" else builder.lift(tensor))
            with eagerly():  # A handle knows its value, or its table.
                args[-1].known = variables.read(tensor) if tensor.spec.is_variable else tensor._array
        graph, outputs = builder.graph, builder.run(trace, args)
    if outputs is None:  # No input would get past this error.
        raise next(unwrapped(node).error for node in graph.nodes[::-1] if isinstance(unwrapped(node), Raise))
    graph.outputs = outputs
    _drop_size_checks(graph, graph.inputs[: len(axes)])
    prune(graph)
    hoist(graph)
    return graph


def _drop_size_checks(graph: Graph, inputs: Sequence[Value]) -> None:
    """Keeps only checks that depend on the inputs' elements. The runtime's ops check their shapes themselves."""
    data, count = set(inputs), 0
    while count < len(data):
        count = len(data)
        for node in graph.walk():
            flows = node.primitive.flows(node) if node.primitive.regions else []
            data.update(y for sources, targets in flows for x, y in zip(sources, targets) if x in data)
            causes, effects = node.args[: 1 if flows else None], node.outputs
            if isinstance(node.primitive, While):  # Its conditions decide how far the carries get.
                causes, effects = [*causes, node.primitive.body.outputs[0]], [*effects, *node.primitive.body.inputs]
            elif isinstance(node.primitive, lists.ListSet):  # Of a list, it is the length and the gaps that count.
                causes = causes[::2]
            blind = isinstance(node.primitive, Size | stacking.ListUnstack)
            if isinstance(node.primitive, lists.ListGet | stacking.ListStack) or not (blind or data.isdisjoint(causes)):
                data.update(effects)
    for region in [graph, *(region for node in graph.walk() for region in node.primitive.regions)]:
        region.nodes = [node for node in region.nodes if not isinstance(node.primitive, Check) or node.args[0] in data]
