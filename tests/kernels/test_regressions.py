"""Programs that once compiled to something other than what they mean."""

import numpy as np
import pytest

import tensorgraph as tf


def any_shape(function, *specs):
    """The function, compiled for sizes that it has seen vary."""
    return tf.function(function, input_signature=[tf.TensorSpec(*spec) for spec in specs])


def test_a_complex_product_in_place_reads_both_old_parts():
    v = tf.Variable([1 + 2j, 3 - 1j])

    @tf.function
    def turn(x):
        v.assign(v * x)

    turn(tf.constant([1j, 1 + 1j]))
    assert v.numpy().tolist() == [-2 + 1j, 4 + 2j]
    product = tf.function(lambda x: tf.math.unsorted_segment_prod(x, [0, 0], 1))
    assert product(tf.constant([1 + 2j, 3 - 1j])).numpy().tolist() == [5 + 5j]


def test_a_variable_that_is_read_again_in_the_kernel_that_assigned_it_has_its_new_value():
    v = tf.Variable([1.0, 2.0])

    def maybe_reset(x):
        if tf.size(x) > 5:  # Known to be false only once the function is specialised.
            v.assign([0.0, 0.0])

    def twice(p, x):
        v.assign(-v)
        if p:
            maybe_reset(x)
        return -v

    assert any_shape(twice, ([], tf.bool), ([None],))(True, [0.0]).numpy().tolist() == [1, 2]


def test_unsigned_indices_are_checked_as_the_positions_that_they_become():
    gather = tf.function(tf.gather)
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range"):
        gather(tf.ones([5]), np.array([0, 2**63 + 2**40], np.uint64))
    assert gather(tf.ones([5]), np.array([], np.uint64)).shape == [0]
    assert gather(tf.ones([0]), np.array([], np.uint8)).shape == [0]


@pytest.mark.parametrize(
    ("op", "sizes"),
    [
        (lambda x, s: tf.reshape(x, s)[2**20, 1], [2**62 + 1, 4]),
        (tf.pad, [[2**63 - 1, 2**63 - 1]]),
        (lambda x, s: tf.tile(x, s)[-1], [2**62 + 1]),
        (lambda x, s: tf.repeat(x, s[0])[-1], [2**62 + 1]),
        (lambda x, s: tf.size(tf.fill(s, 1.0)), [2**62 + 1, 4]),
        (lambda x, s: tf.concat([tf.zeros(s)] * 16, 0)[-1], [2**60 + 1]),
        (lambda x, s: tf.concat([tf.range(s[0])] * 16, 0)[-1], [2**60 + 1]),
    ],
)
def test_sizes_do_not_wrap_around(op, sizes):
    for function in (op, tf.function(op)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
            function(tf.ones([4]), np.array(sizes))


def test_nothing_may_be_divided_by_zero():
    where = any_shape(lambda x: tf.where(x > 0), ([None, None],))
    assert where(tf.ones([2, 1])).numpy().tolist() == [[0, 0], [1, 0]]
    assert where(tf.ones([4, 0])).shape == tf.where(tf.ones([4, 0]) > 0).shape == [0, 2]


def test_long_chains_of_long_formulas_compile():
    @tf.function
    def chains(x, n, one):
        for _ in range(24):
            x = tf.tanh(x)
        for _ in range(8):
            n = n**one
        return x, n

    x, n = chains(np.float16(1), np.int64(3), np.int64(1))
    assert abs(float(x) - 0.2407) < 0.01 and int(n) == 3


def test_complex_zero_to_a_power():
    power = tf.function(lambda x, y: [x**2, x**y])
    square, general = power(tf.constant([0j, 0j, 2j]), tf.constant([2.5 + 0j, 0j, 2 + 0j]))
    assert square.numpy().tolist() == [0, 0, -4]
    np.testing.assert_allclose(general, [0, 1, -4], atol=1e-12)


def test_a_size_from_the_unknown_part_of_a_shape_may_be_negative():
    reshape = tf.function(lambda x, rest: tf.reshape(x, tf.concat([tf.shape(x)[:1], rest], 0)))
    assert reshape(tf.ones([6, 2, 2]), tf.constant([-1])).shape == [6, 4]
    ones = tf.function(lambda rest: tf.ones(tf.concat([[2], rest], 0)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        ones(tf.constant([-3, -3]))


def test_sums_keep_their_range_and_accuracy():
    pool = tf.function(lambda x: tf.nn.avg_pool2d(x, 3, 1, "VALID"))
    assert pool(np.full([1, 3, 3, 1], 3e4, np.float16)).numpy().item() == 3e4
    total = tf.function(tf.reduce_sum)(np.full(4 * 10**6, 0.1 + 0.1j, np.complex64))
    np.testing.assert_allclose(total, 4e5 + 4e5j, rtol=1e-4)  # The error of one chunk.


def test_a_shape_of_unknown_length_gives_an_unknown_rank():
    reshape = any_shape(lambda x, shape: tf.reshape(x, shape) * 2, ([6],), ([None], tf.int32))
    for shape in [[6], [2, 3], [1, 2, 3]]:
        assert reshape(tf.ones([6]), shape).shape == shape
    spread = any_shape(lambda x, shape: tf.broadcast_to(x, shape) * 2, ([4],), ([None], tf.int32))
    assert spread(tf.ones([4]), [2, 4]).shape == [2, 4]


def test_a_product_of_halves_with_a_uniform_factor():
    product = tf.function(lambda x: x @ tf.ones([19, 2], tf.float16))
    assert product(tf.ones([5, 19], tf.float16)).numpy().tolist() == [[19, 19]] * 5


def test_many_branches():
    branches = [lambda k=k: tf.constant(k * k) for k in range(300)]
    pick = tf.function(lambda i: tf.switch_case(i, branches, lambda: tf.constant(-1)))
    assert [int(pick(tf.constant(i))) for i in (-1, 0, 17, 299, 300)] == [-1, 0, 289, 89401, -1]


def test_nested_branches_of_which_one_side_always_fails():
    def nested(x, depth):
        return tf.cond(x[0] < depth, lambda: x + tf.ones([5]), lambda: nested(x, depth - 1) + 1) if depth else x

    function = tf.function(lambda x: nested(x, 20), input_signature=[tf.TensorSpec([None])])
    assert function(tf.fill([2], 30.0)).numpy().tolist() == [50, 50]
    with pytest.raises(tf.errors.InvalidArgumentError, match="incompatible shapes"):
        function(tf.zeros([2]))


@pytest.mark.parametrize("index", [-9, 4])
def test_a_bad_index_is_reported_as_it_was_given(index):
    for function in (lambda i: tf.ones(4)[i], tf.function(lambda i: tf.ones(4)[i])):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"Index {index} is out of range for axis 0"):
            function(tf.constant(index))


def test_large_transposes_with_ragged_edges():
    x = np.arange(3 * 131 * 77, dtype=np.float32).reshape(3, 131, 77)
    general = tf.function(lambda x: tf.transpose(x, [0, 2, 1]) + 1, reduce_retracing=True)
    for part in (x, x[:2, :50], x[:, :1, :40], x[:, :0]):
        np.testing.assert_array_equal(general(part), part.transpose(0, 2, 1) + 1)


def test_an_op_after_stop_gradient_needs_no_gradient():
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x * tf.linalg.lu(tf.stop_gradient(x))[0]
        return tape.gradient(y, x)

    for function in (gradient, tf.function(gradient)):
        assert function(tf.constant([[4.0, 2], [2, 3]])).numpy().tolist() == [[4, 2], [0.5, 2]]


def test_a_sum_over_a_short_last_axis_is_as_exact_as_a_flat_one():
    x, total = tf.fill([5000, 4], 0.7), tf.function(tf.reduce_sum)
    assert total(x) == total(tf.reshape(x, [-1]))
