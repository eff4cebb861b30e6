"""Ops that TensorFlow writes and we do not, because here they are compositions of the public API."""

import math
from collections.abc import Callable
from typing import Any

import tensorgraph.math as maths
from tensorgraph import linalg, nn
from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import creation, gathering, rearranging, scattering, sorting
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import variables, views
from tensorgraph.savedmodel.importing import loads


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that wants no attributes."""
    return lambda *inputs: function(*inputs)


# The op's inputs are the function's first arguments.
PLAIN: dict[str, Callable[..., Any]] = {
    "Ceil": maths.ceil, "Round": maths.round, "Sign": maths.sign, "Square": maths.square,
    "Reciprocal": maths.reciprocal, "Inv": maths.reciprocal, "SquaredDifference": maths.squared_difference,
    "DivNoNan": maths.divide_no_nan, "Xlogy": maths.xlogy, "Xdivy": maths.xdivy, "Xlog1py": maths.xlog1py,
    "IsNan": maths.is_nan, "IsInf": maths.is_inf, "IsFinite": maths.is_finite, "Digamma": maths.digamma,
    "Softplus": maths.softplus, "Softsign": nn.softsign, "Relu6": nn.relu6, "Elu": nn.elu, "Selu": nn.selu,
    "Rsqrt": maths.rsqrt, "L2Loss": nn.l2_loss,
    "ZerosLike": creation.zeros_like, "OnesLike": creation.ones_like,
    "Tile": rearranging.tile, "ReverseV2": rearranging.reverse, "Roll": rearranging.roll,
    "GatherNd": gathering.gather_nd, "Where": gathering.where, "ScatterNd": scattering.scatter_nd,
    "TensorScatterSub": scattering.tensor_scatter_nd_sub, "InvertPermutation": sorting.invert_permutation,
    "MatrixBandPart": linalg.band_part, "UnsortedSegmentSum": maths.unsorted_segment_sum,
    "UnsortedSegmentMax": maths.unsorted_segment_max, "UnsortedSegmentMin": maths.unsorted_segment_min,
    "UnsortedSegmentProd": maths.unsorted_segment_prod,
    "ClipByValue": lambda x, low, high: ew.maximum(ew.minimum(x, high), low),
    "ReluGrad": lambda gradient, x: ew.where(x > 0, gradient, 0),
    "TanhGrad": lambda y, gradient: gradient * ew.conjugate(1 - y * y),
    "SigmoidGrad": lambda y, gradient: gradient * ew.conjugate(y * (1 - y)),
    "SqrtGrad": lambda y, gradient: 0.5 * gradient / ew.conjugate(y),
    "RsqrtGrad": lambda y, gradient: -0.5 * gradient * ew.conjugate(y * y * y),
}  # fmt: skip
for _kind, _function in PLAIN.items():
    loads(_kind)(_plain(_function))

loads("Mean")(lambda x, axes, *, keep_dims=False: maths.reduce_mean(x, axes, keep_dims))
loads("LeakyRelu")(lambda x, *, alpha=0.2: nn.leaky_relu(x, alpha))
loads("Einsum")(lambda *inputs, equation: linalg.einsum(equation, *inputs))
loads("Unpack")(lambda x, *, num, axis=0: rearranging.unstack(x, num, axis))
loads("Split")(lambda axis, x, *, num_split: rearranging.split(x, num_split, axis))
loads("SplitV")(lambda x, sizes, axis, *, num_split: rearranging.split(x, sizes, axis, num_split))
loads("MirrorPad")(lambda x, amounts, *, mode: rearranging.pad(x, amounts, mode))
loads("OneHot")(lambda indices, depth, on, off, *, axis=-1: creation.one_hot(indices, depth, on, off, axis))
loads("ReverseSequence")(
    lambda x, lengths, *, seq_dim, batch_dim=0: rearranging.reverse_sequence(x, lengths, seq_dim, batch_dim)
)


@loads("ResourceGather", pure=False)
def gather_rows(handle: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gathering.gather(variables.read(handle), indices, axis=batch_dims, batch_dims=batch_dims)


def _per_channel(vector: Tensor, x: Tensor, data_format: str) -> Tensor:
    return views.reshape(vector, [-1, *[1] * (rank(x) - 2)]) if data_format.startswith("NC") else vector


def _all_but_channels(x: Tensor, data_format: str) -> list[int]:
    return [axis for axis in range(rank(x)) if axis != (1 if data_format.startswith("NC") else rank(x) - 1)]


loads("BiasAdd")(lambda x, bias, *, data_format="NHWC": x + _per_channel(bias, x, data_format))
loads("BiasAddGrad")(lambda y, *, data_format="NHWC": maths.reduce_sum(y, _all_but_channels(y, data_format)))


@loads("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Tensor]:
    """Also returns the new running mean and variance. The other results are scratch space for a gradient."""
    wide, running, axes = ew.cast(x, scale.dtype), [mean, variance], _all_but_channels(x, data_format)
    if is_training:
        mean, variance = nn.moments(wide, axes)
        count = ew.cast(convert(math.prod(dims(x)[axis] for axis in axes), int64), scale.dtype)
        batch = [mean, variance * (count / maths.maximum(count - 1, 1))]
        share = exponential_avg_factor
        running = batch if share == 1 else [(1 - share) * old + share * new for old, new in zip(running, batch)]
    centre, factor, shift = (
        _per_channel(v, x, data_format) for v in (mean, scale * maths.rsqrt(variance + epsilon), offset)
    )
    return [ew.cast((wide - centre) * factor + shift, x.dtype), *running, mean, variance, mean]


@loads("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    return [nn.softmax_cross_entropy_with_logits(labels, logits), nn.softmax(logits) - labels]


@loads("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    expected = creation.one_hot(labels, dims(logits)[-1], dtype=logits.dtype)
    return [nn.sparse_softmax_cross_entropy_with_logits(labels, logits), nn.softmax(logits) - expected]
