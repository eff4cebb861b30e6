"""The No-U-Turn Sampler as one While, of which each iteration is one leapfrog step.

It is Hoffman and Gelman's sampler with Betancourt's multinomial choice of a point, and Stan's tests for a U-turn.
In place of recursion, a trajectory counts its points in binary: a stack has one finished subtree for each set bit, and
each carry merges two subtrees and tests them for a U-turn. So the log density appears once in the graph.

All state is in variables. They are updated in place, so the loop allocates nothing, and it can stop after any step and
go on later. Random numbers come in as arrays. Nothing in the program depends on the seed or on the length of a run.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tensorgraph as tf
from tensorgraph.probability.posterior import Density

DEEPEST = 15  # The most doublings that can be asked for.
DIVERGENCE = 1000.0  # A rise in energy that shows that the integrator has failed.
STATS = {
    "lp": float, "energy": float, "acceptance_rate": float, "step_size": float, "n_steps": int, "tree_depth": int,
    "diverging": bool,
}  # fmt: skip


class State(NamedTuple):
    """The variables of one chain. Momenta are standard normal, and `scale` turns them into velocities."""

    # The current draw, and the point that the newest subtree offers in its place.
    position: Any
    gradient: Any
    offered_position: Any
    offered_gradient: Any
    # The end of the trajectory that grows, and the other.
    q: Any
    g: Any
    p: Any
    far_q: Any
    far_g: Any
    far_p: Any
    # The first momentum and the sum of all in the subtree that is being merged. Then the stack.
    first: Any
    total: Any
    firsts: Any
    lasts: Any
    totals: Any
    # The square root of the inverse mass, and running moments of the positions and gradients in this window.
    scale: Any
    mean_q: Any
    spread_q: Any
    mean_g: Any
    spread_g: Any
    # In float64. A weight is the density of some points, relative to that of the start.
    lp: Any
    energy: Any
    offered_lp: Any
    offered_energy: Any
    start_energy: Any
    weight: Any
    offered_weight: Any
    accepted: Any
    step: Any  # Its sign is the direction of growth.
    mean_error: Any  # These three are for dual averaging.
    mean_log_step: Any
    anchor: Any
    in_window: Any
    # In int64.
    steps: Any  # Of this trajectory, which is 0 before it begins.
    depth: Any
    window: Any
    done: Any  # Trajectories.
    used: Any  # Rows of uniform numbers.
    records: Any  # A ring of rows: the recorded values, and then STATS.

    @classmethod
    def at(cls, position: Any, lp: Any, gradient: Any, width: int) -> "State":
        vector = np.zeros(position.shape, position.dtype.as_numpy_dtype)
        values: dict[str, Any] = dict.fromkeys(cls._fields[: cls._fields.index("lp")], vector)
        values |= dict.fromkeys(["firsts", "lasts", "totals"], np.tile(vector, [DEEPEST + 1, 1]))
        values |= dict.fromkeys(["steps", "depth", "window", "done", "used"], np.int64(0))
        values |= {"position": position, "gradient": gradient, "lp": lp, "scale": vector + 1, "step": np.float64(1)}
        values["anchor"] = np.float64(math.log(10))
        values["records"] = np.zeros([min(max(2**18 // width, 1), 1024), width + len(STATS)])
        return cls(*[tf.Variable(values.get(name, np.float64(0)), trainable=False) for name in cls._fields])


class Settings(NamedTuple):
    tune: Any
    window_ends: Any
    target_accept: Any
    max_tree_depth: Any

    @classmethod
    def of(cls, tune: int, target_accept: float, max_tree_depth: int) -> "Settings":
        """Each window but the first ends with a new mass. After the last, only the step size adapts."""
        ends, length, last = [5], 10, tune - max(min(tune // 4, 50), tune // 10)
        while ends[-1] < last:
            ends.append(ends[-1] + length if ends[-1] + 3 * length <= last else last)
            length *= 2
        padded = np.full(40, -1)
        padded[: len(ends)] = ends if tune >= 20 else -1
        return cls(*map(tf.constant, (np.int64(tune), padded, np.float64(target_accept), np.int64(max_tree_depth))))


def _when(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None) -> None:
    tf.cond(condition, lambda: (then(), None)[1], lambda: (otherwise(), None)[1])


def _assign(*pairs: tuple[Any, Any], where: Any = None) -> None:
    """All at once, so that it can swap."""
    values = [tf.convert_to_tensor(x, v.dtype) if where is None else tf.where(where, x, v) for v, x in pairs]
    for (variable, _), value in zip(pairs, values):
        variable.assign(value)


def _kinetic(p: Any) -> Any:
    return 0.5 * tf.cast(tf.reduce_sum(p * p), tf.float64)


def _begin(s: State, p: Any) -> None:
    energy = _kinetic(p) - s.lp
    _assign((s.q, s.position), (s.g, s.gradient), (s.p, p), (s.far_q, s.position), (s.far_g, s.gradient), (s.far_p, p))
    _assign((s.start_energy, energy), (s.energy, energy), (s.weight, 1), (s.accepted, 0), (s.depth, 0))
    _push(s, 0, p, p, p)


def _push(s: State, level: Any, first: Any, last: Any, total: Any) -> None:
    for stack, row in zip((s.firsts, s.lasts, s.totals), (first, last, total)):
        stack[level].assign(row)


def _leapfrog(s: State, density: Callable[[Any], tuple[Any, Any]], chance: Any) -> Any:
    """Adds a point to the newest subtree, and returns whether it has diverged."""
    stride = tf.cast(s.step, s.q.dtype) * s.scale
    s.p.assign_add(0.5 * stride * s.g)
    s.q.assign_add(stride * s.p)
    lp, gradient = density(s.q.read_value())
    s.g.assign(gradient)
    s.p.assign_add(0.5 * stride * s.g)
    energy = _kinetic(s.p) - lp
    fall = s.start_energy - energy
    diverged = ~((fall > -DIVERGENCE) & (fall < math.inf))
    weight = tf.where(diverged, 0, tf.exp(tf.minimum(fall, 600)))  # It falls that far only on the way to the bulk.
    _assign((s.accepted, s.accepted + tf.minimum(weight, 1)), (s.offered_weight, s.offered_weight + weight))
    offer = (s.offered_position, s.q), (s.offered_gradient, s.g), (s.offered_lp, lp), (s.offered_energy, energy)
    _assign(*offer, where=chance * s.offered_weight < weight)
    s.steps.assign_add(1)
    return diverged


def _merge(s: State) -> tuple[Any, Any]:
    """Carries the new point up the stack. Returns the level that it reached, and whether the last merge has turned."""
    _assign((s.first, s.p), (s.total, s.p))

    def join(level: Any, turned: Any) -> tuple[Any, Any]:
        first, last, total = s.firsts[level], s.lasts[level], s.totals[level]
        # The whole, and each half with one point of the other, which catches a turn at the seam.
        spans = (total + s.total, first, s.p), (total + s.first, first, s.first), (last + s.total, last, s.p)
        ahead = [tf.reduce_sum(span * end) > 0 for span, *ends in spans for end in ends]
        _assign((s.first, first), (s.total, spans[0][0]))
        return level + 1, ~functools.reduce(tf.logical_and, ahead)

    steps = s.steps.read_value()
    start = tf.constant(0, tf.int64), tf.constant(False)
    return tf.while_loop(lambda level, turned: ~turned & (tf.bitwise.right_shift(steps, level) & 1 == 1), join, start)


def _doubled(s: State, to_accept: Any, to_turn: Any) -> None:
    """Takes in a finished subtree, whose offer is favoured over the old draw, and chooses the end for the next."""
    offer = (s.position, s.offered_position), (s.gradient, s.offered_gradient)
    _assign(*offer, (s.lp, s.offered_lp), (s.energy, s.offered_energy), where=to_accept * s.weight < s.offered_weight)
    _assign((s.weight, s.weight + s.offered_weight), (s.offered_weight, 0), (s.depth, s.depth + 1))
    ends = (s.q, s.far_q), (s.g, s.far_g), (s.p, s.far_p)
    _when(to_turn < 0.5, lambda: _assign(*ends, *[(b, a) for a, b in ends], (s.first, s.p), (s.step, -s.step)))


def _finish(s: State, settings: Settings, values: Any, diverged: Any) -> None:
    acceptance = s.accepted / tf.cast(s.steps, tf.float64)
    stats = s.lp, s.energy, acceptance, abs(s.step), s.steps, s.depth, diverged
    s.records[s.done % s.records.shape[0]].assign(tf.concat([values, [tf.cast(x, tf.float64) for x in stats]], 0))
    _assign((s.done, s.done + 1), (s.steps, 0), (s.offered_weight, 0))
    _when(s.done <= settings.tune, lambda: _adapt(s, settings, acceptance))


def _adapt(s: State, settings: Settings, acceptance: Any) -> None:
    """Dual averaging of the step size, and the moments from which a window's end takes the mass."""
    n = s.in_window + 1
    error = s.mean_error + (settings.target_accept - acceptance - s.mean_error) / (n + 10)
    log_step = s.anchor - tf.sqrt(n) / 0.05 * error
    mean = s.mean_log_step + (log_step - s.mean_log_step) / tf.sqrt(n * tf.sqrt(n))
    step = tf.exp(tf.where(s.done == settings.tune, mean, log_step))
    _assign((s.in_window, n), (s.mean_error, error), (s.mean_log_step, mean), (s.step, step))
    count = tf.cast(n, s.q.dtype)
    for x, mean, spread in (s.position, s.mean_q, s.spread_q), (s.gradient, s.mean_g, s.spread_g):
        gap = x - mean
        _assign((spread, (spread + gap * gap / count) * (1 - 1 / count)), (mean, mean + gap / count))

    def end_window() -> None:
        # For a normal posterior, either spread alone gives the scale. Their ratio gives it after very few draws.
        scale = tf.sqrt(tf.sqrt(s.spread_q) / tf.sqrt(s.spread_g + 1e-3 * s.mean_g * s.mean_g))
        _assign((s.scale, scale), where=(scale > 0) & (scale < math.inf) & (s.window > 0))
        _assign((s.anchor, log_step + math.log(10)), (s.in_window, 0), (s.mean_error, 0), (s.window, s.window + 1))

    _when(s.done == settings.window_ends[s.window], end_window)


@functools.lru_cache(8)
def program(density: Density) -> Any:
    """The function that runs a chain of this density."""

    @tf.function(autograph=False)
    def chain(s: State, settings: Settings, data: Any, normals: Any, uniforms: Any, until: Any) -> None:
        """Goes on until `done` and `used` have reached one of the two numbers in `until`."""

        def step(count: Any) -> list[Any]:
            _when(s.steps == 0, lambda: _begin(s, normals[s.done % len(normals)]))
            to_offer, to_accept, to_turn = tf.unstack(uniforms[s.used])
            s.used.assign_add(1)
            diverged = _leapfrog(s, lambda q: density.with_gradient(q, data), to_offer)
            level, turned = _merge(s)
            _when((level > s.depth) & ~diverged, lambda: _doubled(s, to_accept, to_turn))
            _when(
                turned | diverged | (s.depth == settings.max_tree_depth),
                lambda: _finish(s, settings, density.values(s.position, data), diverged),
                lambda: _push(s, level, s.first, s.p, s.total),
            )
            return [count]

        tf.while_loop(lambda _: (s.done < until[0]) & (s.used < until[1]), step, [0])

    return chain
