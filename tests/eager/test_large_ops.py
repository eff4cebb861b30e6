"""Large eager ops take other ways than small ones: a program of their own, or other NumPy calls."""

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.kernels import compiled


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# The op, the shapes of its operands, and in NumPy its value and then its gradients, given the cotangent `g`.
CASES = {
    "softmax": (tf.nn.softmax, [(300, 257)], lambda g, x: [y := softmax(x), y * (g - (g * y).sum(-1, keepdims=True))]),
    "log_softmax": (
        tf.nn.log_softmax,
        [(3, 100, 257)],
        lambda g, x: [np.log(softmax(x)), g - softmax(x) * g.sum(-1, keepdims=True)],
    ),
    "sigmoid": (tf.sigmoid, [(300, 257)], lambda g, x: [y := 1 / (1 + np.exp(-x)), g * y * (1 - y)]),
    "relu": (tf.nn.relu, [(30, 57)], lambda g, x: [x * (x > 0), g * (x > 0)]),
    "batch": (tf.matmul, [(70, 50, 41), (70, 41, 60)], lambda g, a, b: [a @ b, g @ b.mT, a.mT @ g]),
    "shared": (tf.matmul, [(2, 3, 50, 41), (41, 60)], lambda g, a, b: [a @ b, g @ b.T, (a.mT @ g).sum((0, 1))]),
}


@pytest.mark.parametrize("op,shapes,reference", CASES.values(), ids=CASES)
def test_values_and_gradients_are_right_and_the_same_every_time(op, shapes, reference):
    xs = [tf.constant(normal(*shape)) for shape in shapes]
    seed = normal(*op(*xs).shape)[::-1].copy()

    def run():
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = op(*xs)
        return [result.numpy() for result in (y, *tape.gradient(y, xs, tf.constant(seed)))]

    first, *_, last = (run() for _ in range(20))
    for got, again, wanted in zip(first, last, reference(seed, *(np.float64(x) for x in xs)), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)
        np.testing.assert_array_equal(got, again)


def test_a_large_gradient_has_a_gradient():
    x = tf.constant(normal(300, 257))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.sigmoid(x)
        slope = inner.gradient(y, x)
    y = 1 / (1 + np.exp(-np.float64(x)))
    np.testing.assert_allclose(outer.gradient(slope, x), y * (1 - y) * (1 - 2 * y), atol=1e-6)


def test_a_large_complex_sigmoid():
    x = normal(2**18) * np.complex64(1 + 0.1j)
    np.testing.assert_allclose(tf.sigmoid(x), 1 / (1 + np.exp(-x)), 1e-5)


def test_batch_sizes_come_to_share_a_program(monkeypatch):
    made, original = [], compiled.Executable
    monkeypatch.setattr(compiled, "Executable", lambda *args: made.append(1) or original(*args))
    for rows in range(300, 306):
        np.testing.assert_allclose(tf.nn.softmax(normal(rows, 263)), softmax(normal(rows, 263)), 1e-5)
    assert len(made) == 2


@pytest.mark.parametrize("shapes", [((1, 1), (1, 3)), ((3, 1), (1, 1)), ((2, 1), (1, 3)), ((1, 2), (2, 3))])
def test_zero_times_nan_is_nan_in_a_product(shapes):
    for a, b in [(0, np.nan), (np.inf, 0)]:
        assert np.isnan(tf.fill(shapes[0], float(a)) @ tf.fill(shapes[1], float(b))).all()


@pytest.mark.parametrize("other", [0.0, -0.0, 2.0])
def test_where_keeps_every_bit(other):
    x, keep = np.resize(np.float32([np.nan, -np.inf, -0.0, 1.5, -2]), 999), normal(2, 999) > 0
    assert tf.where(keep, x, other).numpy().tobytes() == np.where(keep, x, np.float32(other)).tobytes()


ROWS = {
    "floats": normal(2, 3, 700),
    "ties": np.round(normal(5, 300)),
    "integers": (normal(2000) * 50).astype(np.int64),
    "rising": np.arange(3000.0).reshape(3, 1000),
    "special": np.resize(np.float32([0, -0.0, np.nan, -np.inf, np.inf, *[-1] * 300]), (4, 500)),
}


@pytest.mark.parametrize("k", [1, 7, 30])
@pytest.mark.parametrize("x", ROWS.values(), ids=ROWS)
def test_top_k_puts_nan_first_and_ties_in_order(x, k):
    def best(row):
        return sorted(range(len(row)), key=lambda i: (0, 0) if np.isnan(row[i]) else (1, -row[i]))[:k]

    values, indices = tf.math.top_k(x, k)
    np.testing.assert_array_equal(indices, wanted := np.apply_along_axis(best, -1, x))
    np.testing.assert_array_equal(values, np.take_along_axis(x, wanted, -1))


@pytest.mark.parametrize("indices", [2, [[0, 2], [1, 1]], [0, -1], [3, 0], np.zeros([0, 2], int)])
def test_one_hot_leaves_rows_empty_for_indices_out_of_range(indices):
    found = tf.one_hot(tf.constant(indices), 3)
    np.testing.assert_array_equal(found.numpy(), np.float32(np.array(indices)[..., None] == range(3)), strict=True)
