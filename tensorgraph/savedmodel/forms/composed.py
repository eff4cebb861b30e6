"""Ops that TensorFlow writes and we do not, because here they are compositions of the public API."""

import math
from collections.abc import Callable
from string import ascii_letters
from typing import Any

import tensorgraph.math as maths
from tensorgraph import linalg, nn
from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.context import hooks
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import creation, elementwise, gathering, rearranging, scattering, segments, shapes, sorting
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.lists import ListLength, ListNew
from tensorgraph.primitives.reductions import reduce
from tensorgraph.savedmodel.importing import loads


def divide(x: Tensor, y: Tensor) -> Tensor:
    """In the operands' own dtype."""
    return elementwise.truncatediv(x, y) if x.dtype.is_integer else x / y


# The op's inputs are the function's first arguments.
PLAIN: dict[str, Callable[..., Any]] = {
    "Ceil": maths.ceil, "Round": maths.round, "Sign": maths.sign, "Square": maths.square,
    "Reciprocal": maths.reciprocal, "Inv": maths.reciprocal, "SquaredDifference": maths.squared_difference,
    "DivNoNan": maths.divide_no_nan, "Xlogy": maths.xlogy, "Xdivy": maths.xdivy, "Xlog1py": maths.xlog1py,
    "IsNan": maths.is_nan, "IsInf": maths.is_inf, "IsFinite": maths.is_finite, "Digamma": maths.digamma,
    "Softplus": maths.softplus, "Softsign": nn.softsign, "Relu6": nn.relu6, "Elu": nn.elu, "Selu": nn.selu,
    "Rsqrt": maths.rsqrt, "L2Loss": nn.l2_loss,
    "OnesLike": creation.ones_like,
    "Tile": rearranging.tile, "ReverseV2": rearranging.reverse, "Roll": rearranging.roll,
    "GatherNd": gathering.gather_nd, "Where": gathering.where, "ScatterNd": scattering.scatter_nd,
    "TensorScatterSub": scattering.tensor_scatter_nd_sub, "InvertPermutation": sorting.invert_permutation,
    "MatrixBandPart": linalg.band_part, "UnsortedSegmentSum": maths.unsorted_segment_sum,
    "UnsortedSegmentMax": maths.unsorted_segment_max, "UnsortedSegmentMin": maths.unsorted_segment_min,
    "UnsortedSegmentProd": maths.unsorted_segment_prod,
    "ClipByValue": lambda x, low, high: ew.maximum(ew.minimum(x, high), low),
    "SegmentSum": maths.segment_sum, "SegmentProd": maths.segment_prod, "SegmentMean": maths.segment_mean,
    "SegmentMax": maths.segment_max, "SegmentMin": maths.segment_min,
    "TruncateDiv": elementwise.truncatediv, "TruncateMod": elementwise.truncatemod, "Mod": elementwise.truncatemod,
    "Div": divide,
    "Angle": maths.angle, "Erfinv": maths.erfinv, "Ndtri": maths.ndtri, "NextAfter": maths.nextafter,
    "BesselI0": maths.bessel_i0, "BesselI0e": maths.bessel_i0e, "BesselI1": maths.bessel_i1,
    "BesselI1e": maths.bessel_i1e, "Betainc": maths.betainc, "Igamma": maths.igamma, "Igammac": maths.igammac,
    "Polygamma": maths.polygamma, "Zeta": maths.zeta, "AccumulateNV2": lambda *terms: maths.add_n(terms),
    "BroadcastArgs": shapes.broadcast_dynamic_shape, "UnravelIndex": gathering.unravel_index,
    "ConjugateTranspose": lambda x, order: shapes.transpose(x, order, True), "LinSpace": creation.linspace,
    "Cross": linalg.cross, "Diag": linalg.tensor_diag, "DiagPart": linalg.tensor_diag_part,
    "MatrixDiag": linalg.diag, "MatrixDiagPart": linalg.diag_part, "MatrixSetDiag": linalg.set_diag,
    "MatrixDeterminant": linalg.det, "MatrixSquareRoot": linalg.sqrtm, "BiasAddV1": maths.add,
    "InTopKV2": lambda predictions, targets, k: maths.in_top_k(targets, predictions, k),
    "Gather": lambda x, indices: gathering.gather(x, indices), "Concat": lambda axis, *xs: rearranging.concat(xs, axis),
}  # fmt: skip
for _kind, _function in PLAIN.items():
    loads(_kind)(_function)

loads("MatrixInverse", attrs=["adjoint"])(linalg.inv)
loads("MatrixSolveLs", attrs=["fast"])(linalg.lstsq)
loads("HistogramFixedWidth", attrs=["dtype"])(segments.histogram_fixed_width)
loads("DynamicPartition", attrs=["num_partitions"])(scattering.dynamic_partition)
loads("DynamicStitch", "ParallelDynamicStitch")(lambda *xs, N: scattering.dynamic_stitch(xs[:N], xs[N:]))
loads("InTopK")(lambda predictions, targets, *, k: maths.in_top_k(targets, predictions, k))
loads("LowerBound")(lambda sequence, x, *, out_type=int32: sorting.searchsorted(sequence, x, "left", out_type))
loads("UpperBound")(lambda sequence, x, *, out_type=int32: sorting.searchsorted(sequence, x, "right", out_type))
loads("EuclideanNorm")(lambda x, axes, *, keep_dims=False: maths.reduce_euclidean_norm(x, axes, keep_dims))
loads("Empty")(lambda shape, *, dtype: creation.zeros(shape, dtype))
loads("ZerosLike")(lambda x: ListNew(x.spec.element)(ListLength()(x)) if x.spec.is_list else hooks.zero_cotangent(x))
for _version, _align in [("V2", "LEFT_LEFT"), ("V3", "RIGHT_LEFT")]:
    loads("MatrixDiag" + _version)(lambda x, k, m, n, fill, *, align=_align: linalg.diag(x, None, k, m, n, fill, align))
    loads("MatrixDiagPart" + _version)(lambda x, k, fill, *, align=_align: linalg.diag_part(x, None, k, fill, align))
    loads("MatrixSetDiag" + _version)(lambda x, new, k, *, align=_align: linalg.set_diag(x, new, None, k, align))
loads("Mean")(lambda x, axes, *, keep_dims=False: maths.reduce_mean(x, axes, keep_dims))
loads("LeakyRelu")(lambda x, *, alpha=0.2: nn.leaky_relu(x, alpha))
loads("Unpack")(lambda x, *, num, axis=0: rearranging.unstack(x, num, axis))
loads("Split")(lambda axis, x, *, num_split: rearranging.split(x, num_split, axis))
loads("SplitV")(lambda x, sizes, axis, *, num_split: rearranging.split(x, sizes, axis, num_split))
loads("MirrorPad")(lambda x, amounts, *, mode: rearranging.pad(x, amounts, mode))
loads("OneHot")(lambda indices, depth, on, off, *, axis=-1: creation.one_hot(indices, depth, on, off, axis))
loads("ReverseSequence")(
    lambda x, lengths, *, seq_dim, batch_dim=0: rearranging.reverse_sequence(x, lengths, seq_dim, batch_dim)
)


@loads("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    """In a gradient, a label may repeat in the output. The result is then zero off that diagonal."""
    left, _, right = equation.partition("->")
    repeats = [k for k, label in enumerate(right) if label in right[:k].replace(".", "")]
    if not repeats:
        return linalg.einsum(equation, *inputs)
    new = dict(zip(repeats, sorted(set(ascii_letters) - set(equation))))
    once = "".join(label for k, label in enumerate(right) if k not in new)
    y = linalg.einsum(f"{left}->{once}", *inputs)
    sizes = dict(zip(once.replace("...", "." * (rank(y) - len(once.replace(".", "")))), dims(y)))
    terms = ",".join([once, *(right[k] + label for k, label in new.items())])
    eyes = [creation.eye(sizes[right[k]], dtype=y.dtype) for k in new]
    return linalg.einsum(f"{terms}->{''.join(new.get(k, label) for k, label in enumerate(right))}", y, *eyes)


@loads("ListDiff")
def difference(x: Tensor, others: Tensor, *, out_idx: Any = int32) -> list[Tensor]:
    kept = gathering.true_positions(reduce("min", x[:, None] != others, [1]))
    return [gathering.gather(x, kept), ew.cast(kept, out_idx)]


def _per_channel(vector: Tensor, x: Tensor, data_format: str) -> Tensor:
    return views.reshape(vector, [-1, *[1] * (rank(x) - 2)]) if data_format.startswith("NC") else vector


def all_but_channels(x: Tensor, data_format: str) -> list[int]:
    return [axis for axis in range(rank(x)) if axis != (1 if data_format.startswith("NC") else rank(x) - 1)]


loads("BiasAdd")(lambda x, bias, *, data_format="NHWC": x + _per_channel(bias, x, data_format))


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
    wide, running, axes = ew.cast(x, scale.dtype), [mean, variance], all_but_channels(x, data_format)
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
