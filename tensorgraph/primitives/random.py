"""TensorFlow's counter-based generator, Philox-4x32-10, over explicit state."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int64, uint32, uint64
from tensorgraph.graph.primitive import Effect, Primitive
from tensorgraph.graph.spec import Dim, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Array, Buffer, Part, Shape, Writes
from tensorgraph.loops.expr import Expr, Idx, as_expr
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import slicing, variables, views
from tensorgraph.primitives.checks import not_negative

MULTIPLIERS, KEY_STEPS, ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


def _philox(apply: Callable[..., Any], low: Any, high: Any, key: Any, block: Any) -> list[Any]:
    """The four words of one block. `apply` does uint64 arithmetic, on numbers, on tensors or in the loop IR."""

    def halves(x: Any) -> list[Any]:
        return [apply("and", x, 2**32 - 1), apply("shr", x, 32)]

    first = apply("add", low, block)
    words, keys = [*halves(first), *halves(apply("add", high, apply("carry", first, low)))], halves(key)
    for _ in range(ROUNDS):
        (low0, high0), (low1, high1) = (halves(apply("mul", w, m)) for w, m in zip(words[::2], MULTIPLIERS))
        mixed = [apply("xor", apply("xor", h, w), k) for h, w, k in zip((high1, high0), words[1::2], keys)]
        words = [mixed[0], low1, mixed[1], low0]
        keys = [halves(apply("add", k, step))[0] for k, step in zip(keys, KEY_STEPS)]
    return words


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: (a + b) & (2**64 - 1), "mul": operator.mul, "and": operator.and_, "xor": operator.xor,
    "shr": operator.rshift, "carry": operator.lt,
}  # fmt: skip


@dataclass(frozen=True)
class Philox(Primitive):
    """uint32[blocks, 4] from a state int64[3]: the low and high half of the counter, and the key."""

    operands = 1
    compile_above = 2**17

    def infer(self, state: Tensor, blocks: Dim) -> Spec:
        assert state.dtype is int64 and state.shape.is_compatible_with([3])  # Run alone, it gets no sizes.
        return Spec(uint32, not_negative(self, (blocks, 4)))

    def reference(self, state: np.ndarray, blocks: int) -> np.ndarray:
        words: Any = functools.partial(_philox, lambda op, a, b: _PLAIN[op](a, b))
        if 0 < blocks <= 4:  # Python's integers are quicker than arrays this small.
            return np.array([words(*state.astype(np.uint64).tolist(), k) for k in range(blocks)], np.uint32)
        return np.stack(words(*state.astype(np.uint64), np.arange(blocks, dtype=np.uint64)), 1)

    def batch(self, batch: Any, state: Tensor, blocks: Any) -> Tensor:
        ops: dict[str, Any] = {
            "add": ew.add, "mul": ew.multiply, "and": ew.bitwise_and, "xor": ew.bitwise_xor,
            "shr": ew.right_shift, "carry": lambda a, b: ew.cast(a < b, uint64),
        }  # fmt: skip
        low, high, key = (ew.cast(slicing.slice_axis(state, 1, k, 1), uint64) for k in range(3))
        block = views.Iota(uint64)(blocks)
        words = _philox(lambda op, a, b: ops[op](a, convert(b, uint64)), low, high, key, block)
        return ew.cast(slicing.stack(words, 2), uint32)

    def lower(self, shape: Shape, state: Array, blocks: Idx) -> Array:
        def apply(op: str, a: Expr, b: Any) -> Expr:
            return scalar.cast(scalar.lt(a, b), uint64) if op == "carry" else scalar.apply(op, a, b)

        def writes(index: Shape) -> list[tuple[Shape, Expr]]:
            low, high, key, block = (scalar.cast(x, uint64) for x in (state[0,], state[1,], state[2,], as_expr(*index)))
            return [((*index, k), scalar.cast(w, uint32)) for k, w in enumerate(_philox(apply, low, high, key, block))]

        return Buffer(uint32, shape, Writes(None, [Part(shape[:1], writes)]))


@dataclass(frozen=True)
class ReadAndSkip(Primitive):
    """The state in a variable, whose counter then moves on by 256 for each number to be drawn."""

    operands = 1
    effect = Effect.READ | Effect.WRITE

    def infer(self, handle: Tensor, count: Dim) -> Spec:
        return handle.spec.element

    def reference(self, storage: variables.Storage, count: int) -> np.ndarray:
        with storage.lock:
            state = storage.array
            counter = (int.from_bytes(state[:2].tobytes(), "little") + 256 * count) % 2**128
            storage.replace(np.frombuffer(counter.to_bytes(16, "little") + state[2:].tobytes(), np.int64))
        return state

    def batch(self, batch: Any, handle: Tensor, count: Any) -> Tensor:
        """Each example draws from a stretch of its own."""
        count = ew.coerce(count, int64)
        moved, high, key = _skipped(self(handle, count * batch.size), views.Iota(int64)(batch.size) * count)
        return slicing.stack([moved, high, views.broadcast_like(key, moved)], 1)

    def expand(self, handle: Tensor, count: Any) -> Tensor:
        state = variables.read(handle)
        variables.assign(handle, slicing.stack(_skipped(state, convert(count, int64))))
        return state


def _skipped(state: Tensor, count: Tensor) -> list[Tensor]:
    """The three parts of a state after so many numbers."""
    low, high, key = (slicing.row(state, k) for k in range(3))
    moved = low + count * 256
    return [moved, high + ew.cast(ew.cast(moved, uint64) < ew.cast(low, uint64), int64), key]
