"""Matmul and convolution as a registered kernel sees them."""

import itertools
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.context import state
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels.implementations import Example
from tensorgraph.primitives.checks import choose
from tensorgraph.primitives.convolution import Conv, ConvFilterGrad, ConvInputGrad
from tensorgraph.primitives.matmul import MatMul

# The end of each one's name, and which of input, filter and output its two operands and its result are.
_WAYS = {Conv: ("", "xwy"), ConvInputGrad: ("_input_gradient", "ywx"), ConvFilterGrad: ("_filter_gradient", "xyw")}
NAMES = ["matmul"] + [
    f"{kind}conv{rank}d{end}" for kind, rank, (end, _) in itertools.product(["", "grouped_"], "123", _WAYS.values())
]


def described(primitive: Any, args: Sequence[Any]) -> tuple[str, Example]:
    """The name of the op, and what a kernel is given."""
    [result] = state.builder.infer(primitive, args) if state.builder else primitive.specs(*args)
    if isinstance(primitive, MatMul):
        flags, fronts = (primitive.transpose_a, primitive.transpose_b), [x.dims[:-2] for x in args]
        inputs = [Spec(x.dtype, x.dims[-2:][:: -1 if flag else 1]) for x, flag in zip(args, flags)]
        return "matmul", Example(inputs, [Spec(result.dtype, result.dims[-2:])], fronts, result.dims[:-2], (), flags)
    (end, roles), geometry = _WAYS[type(primitive)], primitive.geometry
    x, w, y = (dict(zip(roles, [args[0].dims, args[1].dims, result.dims]))[role] for role in "xwy")
    if geometry.padding is None:
        axes = zip(x[1:], y[1:], geometry.strides, geometry.spans(w[:-2]))
        totals = [(count - 1) * stride + span - size for size, count, stride, span in axes]
        before = [choose(total > 0, total, 0) // 2 for total in totals]
    else:
        before = [pads[0] for pads in geometry.padding]
    op, tuples = f"conv{len(before)}d{end}", [geometry.strides, geometry.dilations, before]
    return op if x[-1] == w[-2] else "grouped_" + op, Example(
        [a.spec for a in args[:2]], [result], [(), ()], (), tuples
    )
