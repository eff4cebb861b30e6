"""Matmul and convolution as a registered kernel sees them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.context import state
from tensorgraph.graph.errors import UnimplementedError
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import implementations
from tensorgraph.primitives import views
from tensorgraph.primitives.checks import choose
from tensorgraph.primitives.convolution import Conv, ConvFilterGrad, ConvInputGrad
from tensorgraph.primitives.matmul import MatMul

# The end of each one's name, and which of input, filter and output its two operands and its result are.
_WAYS = {Conv: ("", "xwy"), ConvInputGrad: ("_input_gradient", "ywx"), ConvFilterGrad: ("_filter_gradient", "xyw")}
NAMES = ["matmul"] + [
    f"{kind}conv{rank}d{end}" for kind, rank, (end, _) in itertools.product(["", "grouped_"], "123", _WAYS.values())
]


class KernelCall(NamedTuple):
    op: str
    operands: Sequence[Spec]  # Of one example, like the result.
    result: Spec
    leading: Sequence[Any] = ()
    transposed: Sequence[bool] = (False, False)
    tuples: Sequence[Sequence[Any]] = ()


def as_kernel_call(primitive: Any, args: Sequence[Any]) -> KernelCall:
    [result] = state.builder.infer(primitive, args) if state.builder else primitive.specs(*args)
    if isinstance(primitive, MatMul):
        flags = primitive.transpose_a, primitive.transpose_b
        operands = [Spec(x.dtype, x.dims[-2:][:: -1 if flag else 1]) for x, flag in zip(args, flags)]
        return KernelCall("matmul", operands, Spec(result.dtype, result.dims[-2:]), result.dims[:-2], flags)
    (end, roles), geometry = _WAYS[type(primitive)], primitive.geometry
    x, w, y = (dict(zip(roles, [args[0].dims, args[1].dims, result.dims]))[role] for role in "xwy")
    if geometry.padding is None:
        axes = zip(x[1:], y[1:], geometry.strides, geometry.spans(w[:-2]))
        totals = [(count - 1) * stride + span - size for size, count, stride, span in axes]
        before = [choose(total > 0, total, 0) // 2 for total in totals]
    else:
        before = [pads[0] for pads in geometry.padding]
    op = f"{'' if x[-1] == w[-2] else 'grouped_'}conv{len(before)}d{end}"
    return KernelCall(op, [a.spec for a in args[:2]], result, tuples=[geometry.strides, geometry.dilations, before])


def replaced(kernel: Any, call: KernelCall, args: Sequence[Any]) -> list[Tensor]:
    inputs = [views.move_axis(x, x.ndim - 1, x.ndim - 2) if flag else x for x, flag in zip(args, call.transposed)]
    ranks, function = [len(spec.dims) for spec in call.operands], kernel.definition.current()
    results, remark = implementations.run(function, inputs, ranks, call.leading, [call.result], call.tuples, True)
    if results is None:
        raise UnimplementedError(None, None, f"{function.label} cannot run on a GPU, because {remark}")
    return results
