"""Generator: a stream of random numbers whose state is a variable, and so is saved with a model."""

import enum
import numbers
from typing import Any, Self

import numpy as np

from tensorgraph.eager.replicas import place
from tensorgraph.eager.tracking import AutoTrackable
from tensorgraph.eager.variable import Variable
from tensorgraph.graph.context import eagerly, note_variable
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import float32, int32, int64, uint64
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.ops.random import distributions
from tensorgraph.ops.random.streams import check_algorithm, count_of, entropy
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.random import ReadAndSkip


class Algorithm(enum.Enum):
    """The generators that TensorFlow names. Philox is the one that exists here."""

    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def _signed(value: Any) -> Any:
    """Integers of either signedness as int64, bit for bit."""
    if isinstance(value, TensorLike):
        return ew.cast(convert(value), int64)
    if isinstance(value, numbers.Integral):
        return np.uint64(int(value) % 2**64).astype(np.int64)
    return [_signed(item) for item in value]


def create_rng_state(seed: Any, alg: Any) -> np.ndarray:
    """The state for a seed: an integer of up to 192 bits, or a list of up to three."""
    check_algorithm(alg)
    whole = isinstance(seed, numbers.Integral)
    words = [int(seed) >> 64 * k for k in range(3)] if whole else list(np.array(seed, object).flat)[:3]
    return np.array(_signed([0] * (3 - len(words)) + words), np.int64)


class Generator(AutoTrackable):
    """A stream of random numbers, usually made by `from_seed`. The draws are those of `tf.random`."""

    algorithm = Algorithm.PHILOX.value

    def __init__(self, copy_from: "Generator | None" = None, state: Any = None, alg: Any = None) -> None:
        check_algorithm(alg)
        if (copy_from is None) == (state is None):
            raise ValueError("A Generator needs either copy_from or state; see Generator.from_seed.")
        if not isinstance(state, Variable):
            start = convert(_signed(state if copy_from is None else copy_from.state), int64)
            state = Variable(start, trainable=False, name="StateVar")
        if state.shape != [3] or state.dtype is not int64:
            raise ValueError(f"The state of a Generator is 3 int64 numbers, but its shape is {state.shape}.")
        self._state_var = state  # Checkpoints store this name.

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Self:
        """A generator that starts from three integers, as `state` holds them."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Self:
        """A generator that always gives the same numbers. `create_rng_state` says what a seed may be."""
        return cls(state=create_rng_state(seed, alg))

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        """A generator that starts from the operating system's entropy."""
        return cls(state=entropy(), alg=alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Self:
        """A generator with this key, and a counter given as its low and its high half."""
        return cls(state=[*counter, key], alg=alg)

    @property
    def state(self) -> Variable:
        """The low and the high half of the counter, and the key."""
        return self._state_var

    @property
    def key(self) -> Tensor:
        """The part of the state that draws leave unchanged."""
        return slicing.row(convert(self.state), 2)

    def reset(self, state: Any) -> None:
        """Goes on from this state, in traced functions too."""
        self.state.assign(_signed(state))

    def reset_from_seed(self, seed: Any) -> None:
        """Starts again as `from_seed` would."""
        self.reset(create_rng_state(seed, None))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Starts again as `from_key_counter` would."""
        self.reset([*counter, key])

    def skip(self, delta: Any) -> Tensor:
        """Moves on as if `delta` numbers were drawn, and returns the state before."""
        note_variable(self.state)
        before = ReadAndSkip()(self.state.handle, ew.cast(convert(delta), int64))
        if self.state.distribute_strategy and (number := place().number):  # Each replica has a key of its own.
            return before + convert(_signed([0, 0, number * 0x9E3779B97F4A7C15]), int64)
        return before

    def uniform(
        self, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = float32, name: str | None = None
    ) -> Tensor:
        """Numbers spread evenly over [minval, maxval). For floats, maxval is 1 by default."""
        return distributions.uniform(self.skip(count_of(shape)), shape, minval, maxval, dtype)

    def uniform_full_int(self, shape: Any, dtype: Any = uint64, name: str | None = None) -> Tensor:
        """Integers spread evenly over the whole range of the dtype."""
        return distributions.full_int(self.skip(count_of(shape)), shape, dtype)

    def normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, name: str | None = None
    ) -> Tensor:
        """Normally distributed numbers."""
        return distributions.normal(self.skip(count_of(shape)), shape, mean, stddev, dtype)

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, name: str | None = None
    ) -> Tensor:
        """Normally distributed numbers, none further than two standard deviations from the mean."""
        return distributions.truncated_normal(self.skip(count_of(shape)), shape, mean, stddev, dtype)

    def binomial(self, shape: Any, counts: Any, probs: Any, dtype: Any = int32, name: str | None = None) -> Tensor:
        """The successes among `counts` trials of probability `probs`. Both broadcast to `shape`."""
        return distributions.binomial(self.skip(count_of(shape)), shape, counts, probs, dtype)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for the stateless ops, as the columns of [2, count]."""
        keys = self.uniform_full_int([count], int64)
        return slicing.stack([keys, views.zeros_like(keys)])

    def split(self, count: int = 1) -> list["Generator"]:
        """New generators, independent of each other and of this one."""
        return [Generator(state=[0, 0, key]) for key in self.uniform_full_int([count], int64)]


_global: list[Generator] = []  # The first is the one in use.


def get_global_generator() -> Generator:
    """A generator for the whole program. It starts unpredictably, and set_seed does not affect it."""
    if not _global:
        with eagerly():
            _global.append(Generator.from_non_deterministic_state())
    return _global[0]


def set_global_generator(generator: Generator) -> None:
    """Replaces the global generator. Functions that are already traced keep the old one."""
    _global[:] = [generator]
