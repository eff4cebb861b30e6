"""Where the state for a draw comes from: the global seed, an op's own seed, or a stateless seed.

A state is Philox's int64[3]. A draw of n numbers may use the 256 * n blocks that follow its counter.
"""

import collections
import math
import operator
import os
import threading
import weakref
from typing import Any

import numpy as np

from tensorgraph.graph import context
from tensorgraph.graph.basics import dims, require
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Handle, Tensor
from tensorgraph.ops.arguments import as_sizes, of_kind
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.random import Philox, ReadAndSkip

# These three are TensorFlow's, so that seeded ops give its numbers.
DEFAULT_SEED, SEED_LIMIT, SCRAMBLING_KEY = 87654321, 2**31 - 1, 0x02461E29_3EC8F720


def entropy() -> np.ndarray:
    return np.frombuffer(os.urandom(24), np.int64)


class Streams:
    """Each stream's state is in a variable, so that a new seed reaches functions that are already traced."""

    def __init__(self) -> None:
        self.seed: int | None = None
        self.op_seeds = weakref.WeakKeyDictionary[variables.Storage, int | None]()
        self.eager: dict[tuple[str, int], Handle] = {}
        self.names = weakref.WeakKeyDictionary[variables.Storage, str]()  # The same in every run of a program.
        self.resumed: dict[str, list[int]] = {}  # By name, the state in which a stream starts.
        self.lock = threading.Lock()
        self.shared = self.new(None, "shared")

    def start(self, op_seed: int | None) -> np.ndarray:
        if op_seed is None:
            return entropy() if self.seed is None else np.array([0, -1, self.seed % 2**63], np.int64)
        op, key = op_seed % SEED_LIMIT, (DEFAULT_SEED if self.seed is None else self.seed) % SEED_LIMIT
        return np.array([0, op if op or key else SEED_LIMIT, key], np.int64)

    def first(self, op_seed: int | None, name: str) -> np.ndarray:
        return np.array(self.resumed[name], np.int64) if name in self.resumed else self.start(op_seed)

    def new(self, op_seed: int | None, name: str) -> Handle:
        with self.lock:
            handle = variables.new_handle(self.first(op_seed, name), Spec(int64, (3,)))
            self.op_seeds[handle._array], self.names[handle._array] = op_seed, name
        return handle

    def of(self, kind: str, op_seed: Any) -> Handle:
        """As in TensorFlow, a traced op with a seed has a stream to itself, and eager ones share by kind."""
        if op_seed is None:
            return self.shared
        op_seed = operator.index(op_seed)
        name = f"{kind} {op_seed}"
        if (builder := context.state.builder) is not None:
            while builder.parent is not None and not hasattr(builder, "autograph"):  # A branch or a loop.
                builder = builder.parent
            counts = vars(builder).setdefault("seeded_ops", collections.Counter())
            counts[name] += 1
            return self.new(op_seed, f"{name} {builder.graph.name} {counts[name]}")
        handle = self.eager.get((kind, op_seed))
        return self.eager.setdefault((kind, op_seed), self.new(op_seed, name)) if handle is None else handle

    def restart(self, seed: int | None, resumed: dict[str, list[int]] | None = None) -> None:
        with self.lock:
            self.seed, self.eager, self.resumed = seed, {}, dict(resumed or {})
            starts = [(storage, self.first(op_seed, self.names[storage])) for storage, op_seed in self.op_seeds.items()]
        for storage, start in starts:
            with storage.lock:
                storage.replace(start)

    def after_fork(self) -> None:
        """Another thread may have held a lock, and an unseeded child must not repeat its parent."""
        self.lock = threading.Lock()
        for storage in self.op_seeds:
            storage.lock = threading.RLock()
        if self.seed is None:
            self.shared._array.replace(entropy())


streams = Streams()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=streams.after_fork)


def set_seed(seed: Any) -> None:
    """Restarts all stateful random ops, traced ones included. None makes them unpredictable again."""
    streams.restart(None if seed is None else operator.index(seed))


def get_state() -> dict[str, Any]:
    """The global seed and how far all stateful random ops have got, as plain data. TensorFlow has no such call."""
    with streams.lock:
        live = [(name, Handle(storage, streams.shared.spec)) for storage, name in streams.names.items()]
    with context.eagerly():
        states = [(name, variables.ReadVariable()(handle).numpy().tolist()) for name, handle in live]
    # Of an op that is in several traces of a function, the stream that has got furthest is kept.
    return {"seed": streams.seed, "streams": streams.resumed | dict(sorted(states))}


def set_state(state: dict[str, Any]) -> None:
    """Goes back to what `get_state` gave, in this process or in another run of the same program."""
    streams.restart(state["seed"], state["streams"])


@deferrable
def count_of(shape: Any, *parameters: Tensor) -> Tensor:
    """How many numbers a draw of this shape has, with one for each element of the parameters."""
    sizes = [*as_sizes(shape), *(size for x in parameters for size in dims(x))]
    for size in sizes:
        require(size >= 0, "The shape of a random tensor has a negative size: {}.", sizes)
    return convert(math.prod(sizes), int64)


def reserve(kind: str, seed: Any, shape: Any, *parameters: Tensor) -> Tensor:
    """The state for a stateful draw. Its stream moves on."""
    return ReadAndSkip()(streams.of(kind, seed), count_of(shape, *parameters))


def check_algorithm(alg: Any) -> None:
    if alg not in (None, "auto_select", "philox") and getattr(alg, "value", alg) not in (1, 3):
        raise ValueError(f"The random algorithm must be 'philox' or 'auto_select', not {alg!r}.")


def join_words(words: Tensor) -> Tensor:
    """int64[n] from uint32[n, 2], the low word first."""
    low, high = (views.reshape(ew.cast(slicing.slice_axis(words, 1, k, 1), int64), [-1]) for k in (0, 1))
    return low | ew.left_shift(high, convert(32, int64))


def scrambled(seed: Any, alg: Any = None) -> Tensor:
    """The state for a stateless draw."""
    check_algorithm(alg)
    counter = ew.cast(views.EnsureShape()(of_kind(seed, "iu", "A stateless seed"), 2), int64)
    words = Philox()(slicing.Concat(0)(counter, convert([SCRAMBLING_KEY], int64)), 1)
    mixed = join_words(views.reshape(words, [2, 2]))
    return slicing.stack([convert(0, int64), slicing.row(mixed, 1), slicing.row(mixed, 0)])
