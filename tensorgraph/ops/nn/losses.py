"""Cross-entropies and other losses."""

import math
from typing import Any

from tensorgraph.eager.custom_gradient import custom_gradient
from tensorgraph.eager.replicas import place
from tensorgraph.graph.basics import dims, rank, require
from tensorgraph.graph.convert import convert, convert_alike
from tensorgraph.graph.dtypes import int32, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import as_axis, of_kind, positions, require_sizes, with_axis
from tensorgraph.ops.nn.activations import log_softmax
from tensorgraph.ops.reductions import reduce_sum
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import special, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.indexing import check_indices
from tensorgraph.primitives.reductions import reduce


@custom_gradient
def _weighted(labels: Tensor, logs: Tensor) -> Any:
    """labels * logs. As in TensorFlow, the gradient for the logits has no derivative by the labels."""

    def gradient(cotangent: Tensor) -> list[Tensor]:
        for_logs = cotangent * views.stop_gradient(labels)
        return [views.unbroadcast(cotangent * logs, labels), views.unbroadcast(for_logs, logs)]

    return labels * logs, gradient


@deferrable
def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: Any = -1, name: str | None = None) -> Tensor:
    """The cross-entropy between the distributions in `labels` and softmax(logits)."""
    logs = log_softmax(logits, axis)
    terms = _weighted(ew.coerce(labels, logs.dtype), logs)
    return 0 - reduce("add", terms, [as_axis(axis, rank(terms))])


@deferrable
def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """Minus the log-probability that softmax(logits) gives to the class that each label names."""
    labels, logits = of_kind(labels, "iu", "The labels"), convert(logits)
    problem = "Labels of shape {} do not fit logits of shape {}: they need one axis less, and the same sizes."
    require_sizes(dims(labels), dims(logits)[:-1], problem, dims(labels), dims(logits))
    logs, classes = log_softmax(logits), dims(logits)[-1]
    labels = ew.cast(check_indices(labels, classes, "Label"), int32)
    # A comparison instead of a gather, so that the loss and its gradient fuse with the softmax.
    chosen = with_axis(labels, rank(labels)) == positions(classes, dtype=int32)
    return 0 - reduce("add", ew.where(chosen, logs, 0), [rank(labels)])


def _alike(labels: Any, logits: Any) -> list[Tensor]:
    if labels is None or logits is None:
        raise ValueError("This loss needs both labels and logits.")
    labels, logits = convert_alike(labels, logits, hint=convert(logits).dtype)
    fits = labels.shape.is_compatible_with(logits.shape)
    require(fits, "Labels and logits need one shape, but have {} and {}.", labels.shape, logits.shape)
    return [labels, logits]


def _softplus_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """max(x, 0) and the rest of softplus(x), whose derivatives add up rightly at 0 too."""
    return ew.where(x >= 0, x, 0), special.log1p(ew.exp(ew.where(x >= 0, -x, x)))


def sigmoid_cross_entropy_with_logits(labels: Any = None, logits: Any = None, name: str | None = None) -> Tensor:
    """The cross-entropy between each label and sigmoid(logit)."""
    labels, logits = _alike(labels, logits)
    linear, rest = _softplus_parts(logits)
    return linear - logits * labels + rest


def weighted_cross_entropy_with_logits(labels: Any, logits: Any, pos_weight: Any, name: str | None = None) -> Tensor:
    """The sigmoid cross-entropy, with the term of the positive class scaled by `pos_weight`."""
    labels, logits = _alike(labels, logits)
    linear, rest = _softplus_parts(-logits)
    return (1 - labels) * logits + (1 + (convert(pos_weight, logits.dtype) - 1) * labels) * (linear + rest)


def log_poisson_loss(targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None) -> Tensor:
    """Minus the Poisson log-likelihood. The full loss has Stirling's estimate of log(targets!)."""
    k, log_rate = _alike(targets, log_input)
    loss = ew.exp(log_rate) - log_rate * k
    if not compute_full_loss:
        return loss
    return loss + ew.where((k >= 0) & (k <= 1), 0, k * ew.log(k) - k + 0.5 * ew.log(2 * math.pi * k))


@deferrable
def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of squares."""
    x = convert(t)
    return reduce("add", x * x) / 2


def compute_average_loss(per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None) -> Tensor:
    """The sum of the weighted losses, divided by the batch size: by default that of the first axis, in all replicas."""
    losses = convert(per_example_loss)
    size = place()._total(_row_count(losses)) if global_batch_size is None else global_batch_size
    return _average(losses, sample_weight, size)


@deferrable
def _row_count(x: Tensor) -> Tensor:
    return convert(dims(x)[0], int64)


@deferrable
def _average(losses: Tensor, sample_weight: Any, size: Any) -> Tensor:
    size = ew.cast(convert(size, hint=int64), losses.dtype)
    require(size >= 0, "global_batch_size must not be negative.")
    if sample_weight is not None:
        weights = ew.coerce(sample_weight, losses.dtype)
        if abs(rank(weights) - rank(losses)) == 1 and rank(weights):  # One has a last axis of size 1 more.
            weights = views.reshape(weights, (*dims(weights), 1)[: rank(losses)])
        losses = losses * weights
    return ew.where(size == 0, 0, reduce("add", losses) / size)


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """One replica's share of the summed loss."""
    total, replicas = reduce_sum(regularization_loss), place()._replicas()
    return total / replicas if replicas > 1 else total
