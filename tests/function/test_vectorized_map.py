"""vectorized_map against a Python loop over the rows."""

import warnings

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.context import using

rng = np.random.default_rng(0)


def normal(*shape):
    return tf.constant(rng.normal(size=shape))


X, INDICES = normal(4, 3, 2), tf.constant([2, 0, 1, 2])
M, IMAGES, FILTER = normal(2, 2), normal(2, 5, 5, 2), normal(2, 2, 2, 4)
W = tf.Variable(normal(2, 2))


def gradient(f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.sin(f(x))
    return tf.convert_to_tensor(tape.gradient(y, x))


def images(x):
    return tf.sin(IMAGES * x[0])


def power(x, n):
    return tf.while_loop(lambda k, y: k < n, lambda k, y: (k + 1, tf.sin(y * x)), (0, x))[1]


def running(x):
    def step(k, total, array):
        return k + 1, tf.sin(total + x[k]), array.write(k, total)

    start = 0, tf.zeros([2], x.dtype), tf.TensorArray(x.dtype, 4).write(3, M[0])
    return tf.while_loop(lambda k, *_: k < 3, step, start)[2].stack()


def guarded(x, i):
    return tf.cond(i > 0, lambda: x[2 // i] * tf.sqrt(tf.cast(i, x.dtype) - 0.5 + 0 * x), lambda: x)


def product_from(x, i):
    return tf.while_loop(lambda k, y: k < 3, lambda k, y: (k + 1, y * x[k]), (i, x))[1]


def asserted(x, i):
    tf.debugging.assert_less(i, 3)
    return x[0]


@tf.custom_gradient
def scaled_gradient(x, w):
    return x @ w, lambda dy: (dy * x * 3, tf.transpose(x) @ dy)


# Each takes a row x of shape [3, 2] and an index i.
CASES = {
    "broadcasting": lambda x, i: x[0, 0] * IMAGES + x[1],
    "shared result": lambda x, i: M * 2,
    "where and cast": lambda x, i: tf.where(x > 0, x, tf.cast(i, x.dtype)),
    "shape": lambda x, i: tf.ones(tf.shape(x), x.dtype) * tf.cast(tf.size(x), x.dtype),
    "reshape and transpose": lambda x, i: tf.transpose(tf.reshape(x, [-1, 1, 3]), [2, 0, 1]),
    "broadcast and tile": lambda x, i: tf.tile(tf.broadcast_to(x[0], [2, 3, 2]), [1, 2, 1]),
    "gradient of broadcast": lambda x, i: gradient(lambda y: y * IMAGES[:, :3], x[:1]),
    "slices": lambda x, i: x[::-2, 1:],
    "slice at an index": lambda x, i: x[i, ::-1] + M[i % 2] + x[1:, -(i % 2)],
    "window at an index": lambda x, i: tf.slice(x, [i % 2, i // 2], [2, 1]),
    "gradient of a slice": lambda x, i: gradient(lambda y: y[i] * y[1:], x),
    "concat": lambda x, i: tf.concat([x, M, x], 0),
    "pad": lambda x, i: tf.pad(x, [[1, 0], [2, 1]]),
    "pad with a row's value": lambda x, i: tf.pad(M, [[1, 0], [2, 1]], constant_values=x[0, 0]),
    "gather": lambda x, i: tf.gather(x, [[1, 0]], axis=1),
    "gather from shared": lambda x, i: tf.gather(IMAGES, [i, 4], axis=2),
    "gather both": lambda x, i: tf.gather(x, [[i % 2, 0]], axis=1),
    "scatter": lambda x, i: tf.tensor_scatter_nd_update(x, [[i], [(i + 1) % 3]], M),
    "gradient of gather": lambda x, i: gradient(lambda y: tf.gather(y, [i % 2, 0], axis=1), x),
    "gradient of a shared gather": lambda x, i: gradient(lambda y: tf.gather(y, [1, 1]), x),
    "reductions": lambda x, i: tf.reduce_max(x, 1) * tf.reduce_mean(x) + tf.reduce_prod(x, -1),
    "argmax and sort": lambda x, i: tf.sort(x, 0) + tf.cast(tf.argmax(x), x.dtype),
    "cumsum and softmax": lambda x, i: tf.nn.softmax(tf.cumsum(x, 0, exclusive=True)),
    "matmul": lambda x, i: tf.matmul(M, x @ W, transpose_b=True) @ x,
    "matmul of batches": lambda x, i: IMAGES @ tf.transpose(x),
    "gradient of a variable": lambda x, i: gradient(lambda w: x @ w, W),
    "convolution": lambda x, i: tf.nn.conv2d(images(x), FILTER, 2, "SAME"),
    "gradient of a filter": lambda x, i: gradient(lambda w: tf.nn.conv2d(images(x), w, 1, "VALID"), FILTER),
    "gradient of images": lambda x, i: gradient(lambda y: tf.nn.conv2d(y, FILTER, 1, "SAME"), images(x)),
    "own filter": lambda x, i: gradient(lambda y: tf.nn.conv2d(y, FILTER * x[0, 0], 2, "SAME"), IMAGES),
    "max pool": lambda x, i: gradient(lambda y: tf.nn.max_pool2d(y, 2, 1, "SAME"), images(x)),
    "average pool": lambda x, i: gradient(lambda y: tf.nn.avg_pool2d(y, 2, 2, "SAME"), images(x)),
    "factorizations": lambda x, i: tf.linalg.solve(M, tf.linalg.cholesky(tf.transpose(x) @ x)),
    "fft": lambda x, i: tf.math.real(tf.signal.fft(tf.complex(x, x * x))),
    "strings": lambda x, i: tf.strings.to_number(tf.strings.as_string(i) + "1", x.dtype),
    "stateless random": lambda x, i: x * tf.random.stateless_normal([3, 2], [i, 7], dtype=x.dtype),
    "assertion": asserted,
    "shared condition": lambda x, i: tf.cond(W[0, 0] < 99, lambda: M[0], lambda: x[0]) * x,
    "condition": lambda x, i: tf.cond(i > 1, lambda: x * x, lambda: x @ W),
    "condition that none meets": lambda x, i: tf.cond(i > 5, lambda: x[i + 9], lambda: x[0]),
    "condition that guards": guarded,
    "gradient of a condition": lambda x, i: gradient(lambda y: guarded(tf.sin(y), i), x),
    "loop": lambda x, i: power(x, 3),
    "loop of each length": lambda x, i: power(x, i),
    "loop that guards": product_from,
    "gradient of a loop": lambda x, i: gradient(lambda y: power(y, 2), x),
    "gradient of each length": lambda x, i: gradient(lambda y: power(y, i), x),
    "tensor array": lambda x, i: running(x),
    "gradient of a tensor array": lambda x, i: gradient(running, x),
    "shapes that differ": lambda x, i: tf.reduce_sum(x[:i]) + tf.reduce_sum(x[x > 0]),
    "custom gradient": lambda x, i: scaled_gradient(x, W),
    "nested": lambda x, i: tf.vectorized_map(lambda row: row * x[i], x),
}  # fmt: skip


def traced(shape):
    signature = [tf.TensorSpec(shape, tf.float64), tf.TensorSpec(shape[:1], tf.int32)]
    return lambda f: tf.function(f, input_signature=signature)


MODES = {"eager": lambda f: f, "traced": traced([4, 3, 2]), "any size": traced([None, None, 2])}


def with_gradients(f):
    with tf.GradientTape() as tape:
        tape.watch(X)
        y = f(X, INDICES)
        loss = tf.sin(y)
    return [y, *map(tf.convert_to_tensor, tape.gradient(loss, [X, W], unconnected_gradients="zero"))]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_matches_a_loop(name, mode):
    case = CASES[name]

    def mapped(x, i):
        return tf.vectorized_map(lambda row: case(*row), (x, i), fallback_to_while_loop=False)

    with using(interpreting=True):
        expected = with_gradients(lambda xs, indices: tf.stack([case(x, i) for x, i in zip(xs, indices)]))
        for found, wanted in zip(with_gradients(MODES[mode](mapped)), expected):
            np.testing.assert_allclose(found, wanted, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", ["broadcasting", "matmul", "gather both", "slices", "reductions"])
def test_unknown_rank(name):
    mapped = tf.function(
        lambda x: tf.vectorized_map(lambda row: CASES[name](*row), (x, INDICES)),
        input_signature=[tf.TensorSpec(None, tf.float64)],
    )
    np.testing.assert_allclose(mapped(X), [CASES[name](x, i) for x, i in zip(X, INDICES)])


LOOPS = {"condition that guards": 0, "gradient of a filter": 0, "slice at an index": 0, "loop of each length": 1}


@pytest.mark.parametrize("name", LOOPS)
def test_adds_no_loop_over_the_rows(name):
    mapped = tf.function(lambda: tf.vectorized_map(lambda row: CASES[name](*row), (X, INDICES)))
    assert [node.type for node in mapped.get_concrete_function().graph.walk()].count("While") == LOOPS[name]
    np.testing.assert_allclose(mapped(), [CASES[name](x, i) for x, i in zip(X, INDICES)])


def test_an_axis_may_differ_between_rows():
    x = normal(2, 3, 3)
    found = tf.vectorized_map(lambda row: tf.reduce_sum(*row), (x, tf.constant([1, 0])))
    np.testing.assert_allclose(found, [x.numpy()[0].sum(1), x.numpy()[1].sum(0)])


def test_structures_and_one_row_for_all():
    rows = {"a": np.arange(3), "b": np.array([10])}
    found = tf.vectorized_map(lambda row: {"sum": row["a"] + row["b"], "rest": (1, None)}, rows)
    assert found["sum"].numpy().tolist() == [10, 11, 12]
    assert found["rest"][0].numpy().tolist() == [1, 1, 1] and found["rest"][1] is None
    with pytest.raises(ValueError, match="2 and of 3 rows"):
        tf.vectorized_map(lambda row: row[0], (tf.ones(2), tf.ones(3)))


def test_no_rows():
    assert tf.vectorized_map(lambda x: tf.reshape(x @ M, [-1]), X[:0]).shape == (0, 6)


def test_python_control_flow_is_converted():
    def magnitude(x):
        if x < 0:
            x = -x
        return x

    assert tf.vectorized_map(magnitude, tf.constant([-1, 2])).numpy().tolist() == [1, 2]


def test_each_row_draws_its_own_numbers():
    tf.random.set_seed(1)
    draws = tf.vectorized_map(lambda x: tf.random.uniform([5]), tf.zeros(3))
    assert len(np.unique([*draws, tf.random.uniform([5])])) == 20


@pytest.mark.parametrize("pick", [lambda x, i: x[i], tf.gather, asserted])
def test_the_row_that_fails_is_reported(pick):
    with pytest.raises(tf.errors.InvalidArgumentError, match="7"):
        tf.vectorized_map(lambda row: pick(*row), (X, tf.constant([0, 7, 0, 0])))


def test_assignments_happen_in_order():
    total = tf.Variable(0)
    found = tf.vectorized_map(total.assign_add, tf.constant([1, 2, 3]), warn=False)
    assert found.numpy().tolist() == [1, 3, 6] and int(total) == 6


def test_an_op_without_a_rule_runs_in_a_loop():
    def row(x):
        return tf.numpy_function(lambda a: a * 2, [x], tf.int32) + 1

    def mapped(**options):
        return tf.vectorized_map(row, tf.range(3), **options).numpy().tolist()

    with pytest.warns(UserWarning, match="one row at a time"):
        assert mapped() == [1, 3, 5]
    with warnings.catch_warnings(action="error"):
        assert mapped(warn=False) == [1, 3, 5]
    with pytest.raises(ValueError, match="fallback_to_while_loop"):
        mapped(fallback_to_while_loop=False)
