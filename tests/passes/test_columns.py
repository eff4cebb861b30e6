"""A matrix that a loop multiplies vectors by is stored by columns if it is narrow, and in panels if it is wide."""

import numpy as np
import pytest

import tensorgraph as tf


@pytest.mark.parametrize(("shape", "turned"), [((70, 5), True), ((5, 70), False)])
def test_gradient_descent_on_a_regression(shape, turned, capsys):
    random = np.random.default_rng(0)
    x, y, expected = random.normal(size=shape), random.normal(size=shape[0]), np.zeros(shape[1])

    @tf.function
    def descend(x, w):
        for _ in tf.range(3):
            w -= 0.01 * tf.linalg.matvec(x, tf.tanh(tf.linalg.matvec(x, w)) - y, transpose_a=True)
        return w

    found = descend(x, expected)
    descend.explain(x, expected)
    assert (f"float64[{shape[1]}, {shape[0]}]" in capsys.readouterr().out) == turned
    for _ in range(3):
        expected -= 0.01 * x.T @ (np.tanh(x @ expected) - y)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(("rows", "packed"), [(1, True), (2, False)])
def test_a_recurrence_over_one_example(rows, packed, capsys):
    random = np.random.default_rng(0)
    w, expected = random.normal(size=(192, 192)) / 16, random.normal(size=(rows, 192))

    @tf.function
    def recur(w, h):
        for _ in tf.range(3):
            h = tf.tanh(h @ w)
        return h

    found = recur(w, expected)
    recur.explain(w, expected)
    assert ("float64[3, 192, 64]" in capsys.readouterr().out) == packed
    for _ in range(3):
        expected = np.tanh(expected @ w)
    np.testing.assert_allclose(found, expected, atol=1e-12)
