"""Activation functions."""

import math
from typing import Any

from tensorgraph.graph.basics import rank
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_axis
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.reductions import Softmax


def relu(features: Any, name: str | None = None) -> Tensor:
    """max(x, 0)."""
    return ew.relu(convert(features))


def relu6(features: Any, name: str | None = None) -> Tensor:
    """min(max(x, 0), 6)."""
    x = convert(features)
    return ew.where(x >= 6, 6, ew.relu(x))


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """x where it is positive, and alpha * x elsewhere."""
    x = convert(features)
    x = ew.cast(x, float32) if x.dtype.is_integer else x
    return ew.where(x > 0, x, x * alpha)


@deferrable
def crelu(features: Any, axis: Any = -1, name: str | None = None) -> Tensor:
    """relu(x) and relu(-x), joined along an axis."""
    x = convert(features)
    return ew.relu(slicing.Concat(as_axis(axis, rank(x)))(x, -x))


def elu(features: Any, name: str | None = None) -> Tensor:
    """x where it is positive, and exp(x) - 1 elsewhere."""
    x = convert(features)
    return ew.where(x < 0, special.expm1(x), x)


def selu(features: Any, name: str | None = None) -> Tensor:
    """The elu that is scaled to keep a mean of 0 and a variance of 1."""
    x = convert(features)
    return 1.0507009873554805 * ew.where(x < 0, 1.6732632423543772 * special.expm1(x), x)


def softsign(features: Any, name: str | None = None) -> Tensor:
    """x / (1 + |x|)."""
    x = convert(features)
    return x / (1 + abs(x))


def silu(features: Any, beta: Any = 1.0) -> Tensor:
    """x * sigmoid(beta * x), also called swish."""
    x = convert(features)
    if type(beta) in (int, float) and beta == 1:
        return x * special.sigmoid(x)
    return x * special.sigmoid(x * ew.coerce(beta, x.dtype))


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function of x, or its approximation by tanh."""
    x = convert(features)
    if not x.dtype.is_floating:
        raise ValueError(f"gelu takes float tensors, not {x.dtype.name}.")
    if approximate:
        return 0.5 * x * (1 + special.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * special.erfc(x * -math.sqrt(0.5))


def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis: by default the last."""
    return _along(Softmax(), convert(logits), axis)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of softmax, without overflow or underflow."""
    return _along(Softmax(log=True), convert(logits), axis)


@deferrable
def _along(op: Softmax, x: Tensor, axis: Any) -> Tensor:
    if axis is None or (type(axis) is int and axis == -1):
        return op(x)
    axis = as_axis(axis, rank(x))
    return views.move_axis(op(views.move_axis(x, axis, -1)), -1, axis)
