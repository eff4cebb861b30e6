"""Losses that score the true classes against a sample of the others."""

from typing import Any

from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.creation import ones_like, zeros_like
from tensorgraph.ops.linalg.products import matmul
from tensorgraph.ops.nn.layers import embedding_lookup
from tensorgraph.ops.nn.losses import sigmoid_cross_entropy_with_logits, softmax_cross_entropy_with_logits
from tensorgraph.ops.rearranging import concat
from tensorgraph.ops.reductions import reduce_any, reduce_sum
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views


def _labels_and_logits(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    seed: Any = None,
) -> tuple[Tensor, Tensor]:
    """A column for each true class, and then one for each sampled class."""
    labels, x = views.EnsureShape()(ew.cast(convert(labels), int64), -1, num_true), convert(inputs)
    if sampled_values is None:
        from tensorgraph.ops.random.candidates import log_uniform_candidate_sampler

        sampled_values = log_uniform_candidate_sampler(labels, num_true, num_sampled, True, num_classes, seed)
    sampled, true_count, sampled_count = (views.stop_gradient(convert(part)) for part in sampled_values)

    def offset(classes: Tensor, count: Tensor) -> Tensor:
        return ew.cast(embedding_lookup(biases, classes), x.dtype) - ew.cast(ew.log(count), x.dtype)

    right = reduce_sum(x[:, None] * ew.cast(embedding_lookup(weights, labels), x.dtype), 2)
    wrong = matmul(x, ew.cast(embedding_lookup(weights, sampled), x.dtype), transpose_b=True)
    right, wrong = right + offset(labels, true_count), wrong + offset(sampled, sampled_count)
    if remove_accidental_hits:
        hits = reduce_any(labels[:, :, None] == ew.cast(sampled, int64), 1)
        wrong = ew.where(hits, max(float(x.dtype.min), float(float32.min)), wrong)
    return concat([ones_like(right) / num_true, zeros_like(wrong)], 1), concat([right, wrong], 1)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str | None = "nce_loss",
) -> Tensor:
    """For each row, the logistic loss of telling its true classes from sampled ones."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    targets, logits = _labels_and_logits(weights, biases, labels, inputs, *sampling)
    return reduce_sum(sigmoid_cross_entropy_with_logits(targets, logits), 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: Any = None,
    name: str | None = "sampled_softmax_loss",
) -> Tensor:
    """For each row, the softmax cross-entropy over its true classes and sampled ones."""
    sampling = num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits, seed
    return softmax_cross_entropy_with_logits(*_labels_and_logits(weights, biases, labels, inputs, *sampling))
