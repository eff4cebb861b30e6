"""Derivatives through If, While, lists and Call, to third order, against finite differences."""

import functools

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.basics import dims
from tensorgraph.graph.context import using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.spec import Spec
from tensorgraph.primitives import slicing, views
from tensorgraph.primitives.branch import branch
from tensorgraph.primitives.indexing import Gather
from tensorgraph.primitives.lists import ListGet, ListSet, empty_list
from tensorgraph.primitives.loop import loop, repeat
from tensorgraph.primitives.special import sin, tanh
from tensorgraph.primitives.stacking import ListStack, ListUnstack

X, DIRECTION = np.array([0.3, -0.7, 0.5]), np.array([0.6, 0.2, -0.9])
W = tf.Variable(np.float64(0.8))


def total(x):
    return views.Unbroadcast()(x)


def choose(condition, then, otherwise):
    return branch(condition, lambda: [then()], lambda: [otherwise()])[0]


def taken(x):
    return choose(total(x) > 0, lambda: sin(x * x) * x, lambda: x)


def not_taken(x):
    return choose(total(x) < 0, lambda: (-1 - x * x) ** 0.5, lambda: tanh(sin(x) * W))


def nested_branches(x):
    y = sin(x)
    return x * choose(total(x) > 0, lambda: sin(choose(total(y) > 9, lambda: x, lambda: tanh(y * x))), lambda: y)


def branch_changes_shape(x):
    return sin(choose(total(x) > 0, lambda: sin(slicing.Concat(0)(x, x * x)), lambda: x))


def recurrence(x):
    return repeat(3, [x], lambda i, y: [sin(y * x) + y * W])[0]


def no_iterations(x):
    return sin(repeat(0, [x * x], lambda i, y: [sin(y * x)])[0])


def length_from_data(x):
    def body(i, y):
        y = y * 1.5 + sin(x) * 0.1
        return [total(y * y) < 5, y]

    return loop(convert(True), [x], body)[1]


def carries_that_rotate(x):
    zero = views.zeros_like(x)
    return repeat(4, [zero, zero, x], lambda i, a, b, c: [b, c, sin(a + c)])[0]


def carry_that_is_replaced(x):
    a, b, c = repeat(2, [x, x, x], lambda i, a, b, c: [sin(x), b, views.stop_gradient(a) * 0 + 1])
    return a * b * c


def one_value_in_two_carries(x):
    a, b = repeat(2, [x, x], lambda i, a, b: [sin(a * b)] * 2)
    return a * b


def growing_carry(x):
    return repeat(2, [x], lambda i, y: [slicing.Concat(0)(y, sin(y * total(x)))])[0]


def broadcasting_carry(x):
    return repeat(2, [slicing.slice_axis(x, 0, 0, 1)], lambda i, y: [sin(y * x)])[0]


def nested_loops(x):
    return repeat(3, [x], lambda i, y: repeat(i, [y * W], lambda j, z: [sin(z * x) + y]))[0]


def branch_in_loop(x):
    return repeat(3, [x], lambda i, y: [choose(i % 2 == 0, lambda: sin(y * x + W), lambda: tanh(y) + x)])[0]


def loop_in_branch(x):
    return choose(total(x) > 0, lambda: recurrence(x), lambda: x)


def rows_of_an_invariant(x):
    return repeat(dims(x)[0], [total(x)], lambda i, y: [sin(y * slicing.row(x, i) + Gather(0)(x, i))])[0]


def scanned(x):
    rows = ListUnstack()(x)

    def body(i, y, items):
        y = sin(y + ListGet()(rows, i))
        return [y, ListSet()(items, y * y, i)]

    return ListStack()(repeat(dims(x)[0], [total(x), empty_list(Spec(x.dtype))], body)[1], dims(x)[0])


def list_read_and_overwritten(x):
    def body(i, items):
        return [ListSet()(items, sin(ListGet()(items, i) * ListGet()(items, 0) + 1), (i + 1) % 2)]

    return ListStack()(repeat(3, [ListUnstack()(x)], body)[0], 4) ** 2


def list_through_a_branch(x):
    items = ListSet()(empty_list(x.spec), x, 0)
    items = choose(total(x) > 0, lambda: ListSet()(items, sin(x * x), 2), lambda: items)
    return sin(ListStack()(items, 3)) * ListGet()(items, 0)


def variable_written_in_the_loop(x):
    def body(i, y):
        W.assign_add(0.125)
        return [sin(y * W)]

    y = repeat(2, [x], body)[0]
    W.assign(0.8)
    return y


@tf.custom_gradient
def own_sin(x):
    return views.stop_gradient(sin(x)), lambda dy: dy * own_sin(x + np.pi / 2)


def custom_gradient_in_a_loop(x):
    return repeat(2, [x], lambda i, y: [own_sin(y * x)])[0]


def recomputed_in_a_loop(x):
    return repeat(2, [x], lambda i, y: [tf.recompute_grad(lambda a, b: sin(a * b * W))(y, x)])[0]


PROGRAMS = [
    taken, not_taken, nested_branches, branch_changes_shape, recurrence, no_iterations, length_from_data,
    carries_that_rotate, carry_that_is_replaced, one_value_in_two_carries, growing_carry, broadcasting_carry,
    nested_loops, branch_in_loop, loop_in_branch, rows_of_an_invariant, scanned, list_read_and_overwritten,
    list_through_a_branch, variable_written_in_the_loop, custom_gradient_in_a_loop, recomputed_in_a_loop,
]  # fmt: skip


def slope(f, persistent=False):
    """The derivative along DIRECTION."""

    def derivative(x):
        with tf.GradientTape(persistent) as tape:
            tape.watch(x)
            y = f(x)
        return total(tape.gradient(y, x) * DIRECTION)

    return derivative


def forward_slope(f):
    def derivative(x):
        with tf.autodiff.ForwardAccumulator(x, DIRECTION) as accumulator:
            y = total(f(x))
        return accumulator.jvp(y)

    return derivative


def repeated(transform, f, order):
    return functools.reduce(lambda g, _: transform(g), range(order), f)


def traced(f, size=3):
    return tf.function(f, input_signature=[tf.TensorSpec([size], tf.float64)], autograph=False)


MODES = {
    "eager": lambda f, order: repeated(slope, f, order),
    "tape inside": lambda f, order: traced(repeated(slope, f, order)),
    "tape outside": lambda f, order: repeated(slope, traced(f), order),
    "tape inside, any size": lambda f, order: traced(repeated(slope, f, order), None),
    "tape outside, any size": lambda f, order: repeated(slope, traced(f, None), order),
    "traced at each order": lambda f, order: repeated(lambda g: traced(slope(g)), traced(f), order),
    "tapes on both sides": lambda f, order: repeated(slope, traced(slope(f)), order - 1),
    "forward inside": lambda f, order: traced(forward_slope(repeated(slope, f, order - 1))),
    "forward outside": lambda f, order: repeated(slope, forward_slope(traced(f)), order - 1),
}


@functools.cache
def finite_difference(f, order):
    steps = np.linspace(-0.01, 0.01, 9)
    values = [float(total(f(convert(X + step * DIRECTION)))) for step in steps]
    return np.polynomial.Polynomial.fit(steps, values, 8).deriv(order)(0)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_matches_finite_differences(program, mode, order):
    with using(interpreting=True):
        found = MODES[mode](program, order)(convert(X))
    assert float(found) == pytest.approx(finite_difference(program, order), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("program", [not_taken, recurrence, branch_in_loop, variable_written_in_the_loop])
@pytest.mark.parametrize("inside", [True, False])
def test_gradient_of_a_variable_matches_eager(program, inside):
    def gradient(f, x):
        with tf.GradientTape() as tape:
            y = f(x)
        return tape.gradient(y, W)

    found = (
        traced(functools.partial(gradient, program))(convert(X)) if inside else gradient(traced(program), convert(X))
    )
    assert float(found) == pytest.approx(float(gradient(program, convert(X))))
