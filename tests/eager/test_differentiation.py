"""Tapes, custom gradients and forward mode, beyond the conformance corpus."""

import gc
import weakref

import numpy as np
import pytest

import tensorgraph as tf


@pytest.fixture(params=["eager", "traced"])
def run(request):
    return lambda f, *args: (tf.function(f) if request.param == "traced" else f)(*map(tf.constant, args))


def gradient(f, x, **options):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x, **options)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert np.shape(found) == np.shape(expected)


def test_ops_before_watch_are_not_recorded(run):
    def f(x):
        with tf.GradientTape() as tape:
            early = x * x
            tape.watch(x)
            y = early * x
        return tape.gradient(y, x)

    close(run(f, 3.0), 9)


def test_a_function_that_returns_its_argument():
    both = tf.function(lambda x: (x, x))
    close(gradient(both, tf.constant(3.0)), 2)


def test_a_spent_tape_frees_its_record():
    v = tf.Variable([1.0])
    with tf.GradientTape() as tape:
        inner = v * v
        y = inner * v
    alive = weakref.ref(inner)
    del inner
    tape.gradient(y, v)
    gc.collect()
    assert alive() is None and tape.watched_variables()[0] is v


@pytest.mark.parametrize(
    "source,reason",
    [
        (lambda: tf.constant(1.0), "tape.watch"),
        (lambda: tf.Variable(1.0, trainable=False), "tape.watch"),
        (lambda: tf.Variable(1), "int32"),
        (lambda: tf.Variable(1.0), "NumPy"),
    ],
)
def test_why_there_is_no_gradient(source, reason):
    x = source()
    with tf.GradientTape() as tape:
        y = tf.constant((x * x).numpy())
    with pytest.warns(UserWarning, match=reason) as caught:
        assert tape.gradient(y, x) is None
    assert caught[0].filename == __file__


def test_rows_and_a_dense_part_add_up(run):
    table = tf.Variable(tf.ones([3, 2]))

    def f(ids):
        sparse = gradient(lambda t: tf.gather(t, ids) + tf.gather(t, [1]), table)
        return sparse, gradient(lambda t: tf.gather(t, ids) + tf.reduce_sum(t), table)

    sparse, mixed = run(f, [[2, 2]])
    assert sorted(sparse.indices.numpy()) == [1, 2, 2] and sparse.dense_shape.numpy().tolist() == [3, 2]
    close(tf.convert_to_tensor(sparse), [[0, 0], [2, 2], [2, 2]])
    close(mixed, [[4, 4], [4, 4], [6, 6]])


@pytest.mark.parametrize("shape", [[2, 2], [None, None], None])
def test_jacobians_of_any_shape(shape):
    @tf.function(input_signature=[tf.TensorSpec(shape)])
    def f(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = tf.reduce_sum(x * x, 1)
        return tape.jacobian(y, x), tape.batch_jacobian(y, x)

    whole, by_row = f([[1.0, 2.0], [3.0, 4.0]])
    close(whole, [[[2, 4], [0, 0]], [[0, 0], [6, 8]]])
    close(by_row, [[2, 4], [6, 8]])


def test_hessian_through_a_compiled_loop(run):
    @tf.function
    def cube(x):
        return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x[0]), (0, x[1]))[1]

    def hessian(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = cube(x)
            first = inner.jacobian(y, x)
        return outer.jacobian(first, x)

    close(run(hessian, [2.0, 3.0]), [[6, 4], [4, 0]])


def test_symbolic_gradients():
    @tf.function
    def f(a):
        b = 2 * a
        stopped = tf.gradients(a + b, [a, b], stop_gradients=[a, b])
        weighted = tf.gradients([a + b], [a, b], grad_ys=[tf.constant([1.0, 10.0])])
        return stopped, weighted, tf.hessians(a[0] * b[1] * a[1], a)

    stopped, weighted, [hessian] = f(tf.constant([1.0, 2.0]))
    close(stopped, [[1, 1], [1, 1]])
    close(weighted, [[3, 30], [1, 10]])
    close(hessian, [[0, 8], [8, 4]])


def test_custom_gradient_of_a_method_with_python_arguments(run):
    class Layer:
        @tf.custom_gradient
        def clip(self, x, bound):
            return x, lambda dy: (tf.clip_by_value(dy, -bound, bound), None)

    close(run(lambda x: gradient(lambda x: Layer().clip(x, 2.0) * [1.0, 5.0], x), [1.0, 1.0]), [1, 2])


def test_second_derivative_through_what_a_custom_gradient_captures(run):
    @tf.custom_gradient
    def softplus(x):
        e = tf.exp(x)
        return tf.math.log(1 + e), lambda dy: dy * (1 - 1 / (1 + e))

    close(run(lambda x: gradient(lambda x: gradient(softplus, x), x), 0.0), 0.25)


def test_a_broken_gradient_function_fails_only_when_it_is_needed(run):
    @tf.custom_gradient
    def f(x):
        return x * 2, lambda dy: (dy, dy)

    close(run(f, 1.0), 2)
    with pytest.raises(ValueError, match="2 gradients for 1 arguments"):
        run(lambda x: gradient(f, x), 1.0)


def test_custom_gradient_must_account_for_its_variables(run):
    w = tf.Variable(1.0, name="hidden")
    with pytest.raises(TypeError, match="hidden"):
        run(tf.custom_gradient(lambda x: (x * w, lambda dy: dy)), 1.0)


def test_grad_pass_through(run):
    close(run(lambda x: gradient(lambda x: tf.grad_pass_through(tf.round)(x) ** 2, x), 2.8), 6)


def test_nested_accumulators(run):
    def f(x):
        with tf.autodiff.ForwardAccumulator(x, 1.0) as outer, tf.autodiff.ForwardAccumulator(x, 1.0) as inner:
            y = x**3
        first = inner.jvp(y)
        return first, outer.jvp(first), inner.jvp(tf.ones(2), unconnected_gradients="zero")

    first, second, none = run(f, 2.0)
    close([first, second, *none], [12, 12, 0, 0])


def test_jvp_of_several_primals_and_results(run):
    table = tf.Variable([1.0, 2.0, 3.0])

    def f(x):
        with tf.autodiff.ForwardAccumulator([table, x], [np.array([1, 10, 100]), 2.0]) as accumulator:
            ys = {"rows": tf.gather(table, [2, 0]) * x, "safe": tf.where(x > 9, tf.sqrt(-x), x)}
        return accumulator.jvp(ys)

    found = run(f, 3.0)
    close(found["rows"], [306, 5])
    close(found["safe"], 2)


def test_rows_come_out_of_a_function_as_rows():
    table = tf.Variable(tf.ones([3, 2]))
    embed = tf.function(lambda ids: tf.gather(table, ids) ** 2 * tf.gather(table, 0))
    with tf.GradientTape() as outer:
        sparse = gradient(lambda _: embed(tf.constant([2])), table)
        total = tf.reduce_sum(sparse.values)
    assert sorted(sparse.indices.numpy()) == [0, 2]
    close(tf.convert_to_tensor(sparse), [[1, 1], [0, 0], [2, 2]])
    close(tf.convert_to_tensor(outer.gradient(total, table)), [[2, 2], [0, 0], [4, 4]])


def test_jacobian_one_row_at_a_time():
    @tf.custom_gradient
    def f(x):
        return x, lambda dy: np.cumsum(dy.numpy())

    x = tf.Variable([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        y = f(x)
    close(tape.jacobian(y, x, experimental_use_pfor=False), [[1, 1], [0, 1]])


@pytest.mark.parametrize("x,expected", [(1.0, 3), (-1.0, 5)])
def test_control_flow_inside_decorated_functions(run, x, expected):
    @tf.custom_gradient
    def marked(x):
        def backward(dy):
            if x > 0:
                return dy * 3
            return dy * -5

        return x, backward

    @tf.recompute_grad
    def magnitude(x):
        if x < 0:
            x = -x
        return x

    close(run(lambda x: gradient(lambda x: magnitude(marked(x)), x), x), expected)
