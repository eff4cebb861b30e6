"""Samples of classes, for losses over vocabularies that are too large to score whole."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, float64, int64
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops.arguments import positions
from tensorgraph.ops.random.stateful import uniform
from tensorgraph.ops.transcendental import expm1, log1p
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import views
from tensorgraph.primitives.loop import loop
from tensorgraph.primitives.reductions import reduce

Formula = Callable[[Tensor], Tensor]


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _sample(
    quantile: Formula, chance: Formula, true: Any, num_true: int, count: int, unique: bool, end: int, seed: Any
) -> Candidates:
    true = views.EnsureShape()(convert(true, int64), -1, num_true)
    if min(count, end) < 1 or (unique and count > end):
        raise ValueError(f"Cannot sample {count} {'different ' * unique}classes out of {end}.")

    def draw(*shape: int) -> Tensor:
        return ew.cast(quantile(uniform(shape, dtype=float64, seed=seed)), int64) % end

    def add_if_new(_: Tensor, chosen: Tensor, filled: Tensor) -> list[Tensor]:
        drawn = draw()
        new = ~reduce("max", chosen == drawn)
        chosen = ew.where(new & (positions(count) == filled), drawn, chosen)
        filled = filled + ew.cast(new, int64)
        return [filled < count, chosen, filled]

    def expected(classes: Tensor) -> Tensor:
        p = chance(ew.cast(classes, float64))
        at_least_once = -expm1(ew.cast(tries, float64) * log1p(-p))
        return ew.cast(ew.where(tries == count, p * count, at_least_once), float32)

    if unique:
        tries, chosen, _ = loop(convert(True), [views.zeros([count], int64) - 1, convert(0, int64)], add_if_new)
    else:
        tries, chosen = convert(count, int64), draw(count)
    return Candidates(chosen, expected(true), expected(chosen))


def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Candidates:
    """Equally likely classes below `range_max`, and how often they and the true ones are expected."""
    sizes = num_true, num_sampled, unique, range_max
    return _sample(lambda u: u * range_max, lambda k: k * 0 + 1 / range_max, true_classes, *sizes, seed)


def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Candidates:
    """Like `uniform_candidate_sampler`, for classes that are numbered from the most frequent down."""
    sizes, span = (num_true, num_sampled, unique, range_max), math.log1p(range_max)
    return _sample(lambda u: expm1(u * span), lambda k: log1p(1 / (k + 1)) / span, true_classes, *sizes, seed)
