"""py_function, numpy_function and assertions inside traces."""

import numpy as np
import pytest

import tensorgraph as tf

Invalid = tf.errors.InvalidArgumentError


def cube(x):
    return tf.py_function(lambda t: t * t * t, [x], tf.float32)


def derivative(function):
    def derived(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return derived


def twice(x):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.ensure_shape(cube(y), [])), (0, x))[1]


@pytest.mark.parametrize(
    "function, expected",
    [
        (derivative(cube), 12),
        (derivative(tf.function(cube)), 12),
        (tf.function(derivative(derivative(derivative(cube)))), 6),
        (derivative(derivative(tf.function(lambda x: x * cube(x)))), 48),
        (tf.function(derivative(twice)), 9 * 2**8),
    ],
)
def test_derivatives_of_py_function(function, expected):
    assert float(function(tf.constant(2.0))) == expected


def test_numpy_function_has_no_gradient():
    assert derivative(lambda x: x + tf.numpy_function(np.square, [x], tf.float32))(tf.constant(2.0)) == 1


def test_decorator_form():
    @tf.py_function(Tout=tf.int32)
    def add(x, y):
        return int(x) + int(y)

    assert tf.function(lambda x: add(x, y=5))(tf.constant(1)) == 6


@pytest.mark.parametrize(
    "error, kind", [(ValueError, Invalid), (OSError, tf.errors.UnknownError), (Exception, tf.errors.UnknownError)]
)
def test_an_error_keeps_its_class_and_gains_tensorflows(error, kind):
    def fail():
        raise error("the cause")

    with pytest.raises(error, match="the cause") as caught:
        tf.function(lambda: tf.py_function(fail, [], []))()
    assert isinstance(caught.value, kind)


def test_results_are_held_to_tout():
    with pytest.raises(Invalid, match="float64 where Tout has float32"):
        tf.numpy_function(lambda: np.ones(2), [], tf.float32)
    with pytest.raises(Invalid, match="3 values"):
        tf.py_function(lambda: (1, 2, 3), [], [tf.int32] * 2)


CHECKS = {
    "shapes": (lambda x: tf.debugging.assert_shapes([(x, ("N", "N"))]), (2, 2), (2, 3), "N = 2"),
    "trailing": (lambda x: tf.debugging.assert_shapes([(x, (..., 3))]), (1, 2, 3), (3, 2), "size 3"),
    "rank": (lambda x: tf.debugging.assert_rank_in(x, [1, 2]), (2,), (), "has rank 0"),
    "values": (lambda x: tf.debugging.assert_less(tf.size(x), 3, "{big}"), (2,), (4,), "(?s){big}.*x: 4"),
    "numerics": (lambda x: tf.debugging.check_numerics(x / 0, "m"), (0,), (1,), "had Inf values"),
}


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec(None)]])
@pytest.mark.parametrize("name", CHECKS)
def test_assertions(name, signature):
    check, good, bad, words = CHECKS[name]
    function = tf.function(check, signature)
    function(tf.ones(good))
    with pytest.raises(Invalid, match=words):
        function(tf.ones(bad))


def test_a_long_chain_of_results_of_unknown_rank():
    count = tf.Variable(0.0)

    @tf.function
    def chain(x):
        first = x * 2
        for _ in range(250):
            x = tf.numpy_function(lambda a: a + 1, [x], tf.float32) * 1.0
            count.assign_add(1.0)
        return x, first, 7.0, x

    assert [y.numpy().tolist() for y in chain(tf.ones([2]))] == [[251, 251], [2, 2], 7, [251, 251]]
    assert count.numpy() == 250
