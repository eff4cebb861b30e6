"""Random numbers. A state is Philox's int64[3]: two words of the counter, and the key."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, float32, int32, int64, uint32, uint64
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import gathering
from tensorgraph.ops.random import candidates, distributions, streams
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import random, slicing, variables, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.savedmodel.exporting import number, op, saves, vector
from tensorgraph.savedmodel.flows import Node
from tensorgraph.savedmodel.functions import Library
from tensorgraph.savedmodel.importing import loads, size_of, sizes_of, unsupported

PHILOX, AUTOMATIC = 1, 3  # TensorFlow's numbers for algorithms.


@saves(random.ReadAndSkip)
def save_skip(primitive: random.ReadAndSkip, handle: Tensor, count: Any) -> Tensor:
    return op("RngReadAndSkip", handle, number(PHILOX, int32), number(count, uint64))


@saves(random.Philox)
def save_philox(primitive: random.Philox, state: Tensor, blocks: Any) -> Tensor:
    return op("StatelessRandomUniformFullIntV2", vector([blocks, 4]), *_key_and_counter(state), number(PHILOX, int32))


def _key_and_counter(state: Tensor) -> list[Tensor]:
    words = ew.Bitcast(uint64)(state)
    return [slicing.slice_axis(words, 0, 2, 1), slicing.slice_axis(words, 0, 0, 2)]


def _check_philox(algorithm: Tensor) -> None:
    if static(algorithm) not in (PHILOX, AUTOMATIC):
        raise unsupported("a random generator other than Philox")


def _state(key: Tensor, counter: Tensor, algorithm: Tensor) -> Tensor:
    _check_philox(algorithm)
    return ew.Bitcast(int64)(slicing.Concat(0)(slicing.slice_axis(counter, 0, 0, 2), slicing.slice_axis(key, 0, 0, 1)))


@loads("RngReadAndSkip", pure=False)
def skip(handle: Tensor, algorithm: Tensor, count: Tensor) -> Tensor:
    _check_philox(algorithm)
    return random.ReadAndSkip()(handle, size_of(count))


loads("StatelessRandomGetAlg")(lambda: convert(PHILOX, int32))
loads("StatelessRandomGetKeyCounter")(lambda seed: _key_and_counter(streams.scrambled(seed)))
loads("StatelessRandomGetKeyCounterAlg")(lambda seed: [*_key_and_counter(streams.scrambled(seed)), convert(PHILOX)])


def _words(state: Tensor, shape: Tensor, dtype: DType = uint64) -> Tensor:
    sizes = sizes_of(shape)
    if dtype is uint32 and len(sizes) == 2 and type(sizes[1]) is int and sizes[1] == 4:  # As we save it.
        return random.Philox()(state, sizes[0])
    return distributions.full_int(state, sizes, dtype)


def _uniform(state: Tensor, shape: Tensor, dtype: DType = float32) -> Tensor:
    return distributions.uniform(state, shape, 0, 1, dtype)


def _integers(state: Tensor, shape: Tensor, low: Tensor, high: Tensor, dtype: Any = None) -> Tensor:
    return distributions.uniform(state, shape, low, high, low.dtype)


def _normal(state: Tensor, shape: Tensor, dtype: DType = float32) -> Tensor:
    return distributions.normal(state, shape, 0, 1, dtype)


def _truncated(state: Tensor, shape: Tensor, dtype: DType = float32) -> Tensor:
    return distributions.truncated_normal(state, shape, 0, 1, dtype)


def _gamma(state: Tensor, shape: Any, alpha: Tensor, dtype: Any = None) -> Tensor:
    return distributions.gamma(state, shape, alpha, None, alpha.dtype)


def _poisson(state: Tensor, shape: Any, rate: Tensor, dtype: DType = int64) -> Tensor:
    return distributions.poisson(state, shape, rate, dtype)


def _binomial(state: Tensor, shape: Tensor, counts: Tensor, probs: Tensor, dtype: DType = int64) -> Tensor:
    return distributions.binomial(state, shape, counts, probs, dtype)


def _classes(state: Tensor, logits: Tensor, count: Tensor, output_dtype: DType = int64) -> Tensor:
    return distributions.categorical(state, logits, count, output_dtype)


def _for_each(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The stateful op draws `shape` numbers for each element of its parameter."""
    return deferrable(lambda state, shape, x, **attrs: draw(state, [*sizes_of(shape), *dims(x)], x, **attrs))


def _load(draw: Callable[..., Tensor], keyed: str = "", seeded: str = "", stateful: str = "") -> None:
    """One draw as the op that takes a key and a counter, the one that takes a seed, and the one with state."""
    attrs, first = ["dtype", "output_dtype"], 1 + (draw is _classes)

    def with_key(x: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor, *args: Tensor, **given: Any) -> Tensor:
        return draw(_state(key, counter, algorithm), x, *args, **given)

    def with_seed(*args: Tensor, **given: Any) -> Tensor:
        return draw(streams.scrambled(args[first]), *args[:first], *args[first + 1 :], **given)

    def with_state(*args: Tensor, library: Library, node: Node, seed: int = 0, seed2: int = 0, **given: Any) -> Tensor:
        handle: Tensor = streams.streams.shared
        if seed or seed2:
            start = variables.new_handle(np.array([0, seed2, seed], np.int64), Spec(int64, (3,)))
            handle = library.streams.setdefault((node.name, seed, seed2), start)
        sample = _for_each(draw) if draw in (_gamma, _poisson) else draw
        return sample(random.ReadAndSkip()(handle, _count(draw, *args)), *args, **given)

    loads(*keyed.split(), attrs=attrs)(with_key)
    loads(*seeded.split(), attrs=attrs)(with_seed)
    loads(*stateful.split(), attrs=attrs, pure=False)(with_state)


@deferrable
def _count(draw: Callable[..., Tensor], x: Tensor, *others: Tensor) -> Tensor:
    if draw in (_classes, distributions.shuffle):
        return streams.count_of([*dims(x)[:1], *others])
    return streams.count_of(x, *others)


_load(_words, "StatelessRandomUniformFullIntV2", "StatelessRandomUniformFullInt")
_load(_uniform, "StatelessRandomUniformV2", "StatelessRandomUniform", "RandomUniform")
_load(_integers, "StatelessRandomUniformIntV2", "StatelessRandomUniformInt", "RandomUniformInt")
_load(_normal, "StatelessRandomNormalV2", "StatelessRandomNormal", "RandomStandardNormal")
_load(_truncated, "StatelessTruncatedNormalV2", "StatelessTruncatedNormal", "TruncatedNormal")
_load(_gamma, "StatelessRandomGammaV3", "StatelessRandomGammaV2", "RandomGamma")
_load(_poisson, "", "StatelessRandomPoisson", "RandomPoissonV2")
_load(_binomial, "", "StatelessRandomBinomial")
_load(_classes, "", "StatelessMultinomial", "Multinomial")
_load(distributions.shuffle, "StatelessShuffle", "", "RandomShuffle")


def _load_sampler(kind: str, sample: Callable[..., Any]) -> None:
    @loads(kind, pure=False, attrs=["num_true", "num_sampled", "unique", "range_max"])
    def draw(true: Tensor, *, seed: int = 0, seed2: int = 0, **attrs: Any) -> Any:
        return sample(true, seed=seed2 if seed or seed2 else None, **attrs)


_load_sampler("UniformCandidateSampler", candidates.uniform_candidate_sampler)
_load_sampler("LogUniformCandidateSampler", candidates.log_uniform_candidate_sampler)


@loads("ComputeAccidentalHits")
def hits(true: Tensor, sampled: Tensor) -> list[Tensor]:
    found = gathering.where(true[:, :, None] == sampled)
    return [ew.cast(found[:, 0], int32), found[:, 2], views.broadcast(convert(float32.min, float32), dims(found)[:1])]
