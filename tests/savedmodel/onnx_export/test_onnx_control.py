"""Branches, loops, lists and checks in ONNX Runtime, against the same Python run eagerly."""

import numpy as np
import pytest

import tensorgraph as tf

pytestmark = pytest.mark.usefixtures("interpreted")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def collatz(x, n):
    k, steps = n + 20, 0
    while k != 1:
        if k % 2 == 0:
            k //= 2
        else:
            k, x = 3 * k + 1, x + 1
        steps += 1
    return x, steps


@program
def jumps(x, n):
    for i in tf.range(n):
        if i == 1:
            continue
        for row in x:
            x = tf.sin(x + row)
            if tf.reduce_sum(row) > 1:
                break
        if i == 3:
            return -x
    return x


@program
def a_carry_that_grows(x, n):
    for i in tf.range(n):
        tf.autograph.experimental.set_loop_options(shape_invariants=[(x, tf.TensorShape([None, 2]))])
        x = tf.concat([x, x[-1:] * tf.cast(i, tf.float32)], 0)
    return x


@program
def branches_of_different_sizes(x, n):
    return tf.cond(n > 2, lambda: x[:, :1], lambda: tf.tile(x, [2, 1])), tf.switch_case(n, [lambda: x, lambda: -x])


@program
def a_shape_that_holds_only_in_a_branch(x, n):
    return tf.cond(tf.shape(x)[0] == 1, lambda: tf.squeeze(tf.ensure_shape(x, [1, 2]), 0), lambda: tf.reduce_sum(x, 0))


@program
def a_loop_that_starts_anyway(x, n):
    going, count = tf.constant(True), 0
    while going:
        x, count = x * 2, count + 1
        going = count < n - 2
    return x, count


@program
def scans(x, n):
    rows = tf.scan(lambda a, row: tf.tanh(a + row), x, tf.zeros([2]), reverse=True)
    return rows, tf.map_fn(
        lambda k: x * tf.cast(k, tf.float32), tf.range(n), fn_output_signature=tf.TensorSpec([None, 2])
    )[:, :0]


@program
def gaps_and_overwrites(x, n):
    items = tf.TensorArray(tf.float32, 7, element_shape=[2], clear_after_read=False)
    for i in tf.range(n):
        items = items.write(6 - i // 2 * 2, items.read(6) + tf.reduce_sum(x, 0))
    return items.stack(), items.read(1), items.gather([6, 0])


@program
def a_loop_that_fills_a_part(x, n):
    items = tf.TensorArray(tf.bool, 6, element_shape=[])
    for i in tf.range(n):
        items = items.write(i, i % 3 == 0)
    return items.stack(), items.size()


@program
def a_list_that_grows_in_a_branch(x, n):
    items = tf.TensorArray(tf.int16, 0, dynamic_size=True, element_shape=[])
    for i in tf.range(n):
        if i % 2 == 0:
            items = items.write(items.size(), tf.cast(i, tf.int16))
    return items.stack(), items.size()


@program
def items_of_different_sizes(x, n):
    items = tf.TensorArray(tf.float32, n + 1, infer_shape=False)
    for i in tf.range(n + 1):
        items = items.write(i, x[: (i * 2) % 5])
    return items.concat(), items.read(n)


@program
def the_gradient_of_nested_control_flow(x, n):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x + 0.5
        for i in tf.range(n):
            for _ in tf.range(i):
                y = tf.sin(y * x) if tf.reduce_sum(y) > 1 else y * y + 0.5
    return y, tape.gradient(y, x)


@program
def a_second_gradient_through_a_list(x, n):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.scan(lambda a, _: tf.tanh(a * x), tf.range(n + 1), x)
        first = inner.gradient(y, x)
    return first, outer.gradient(first, x)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_matches_eager_code(exported, function):
    file = exported(function, [tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int32)])
    for rows, n in [(3, 5), (1, 0), (4, 1), (0, 3)]:
        x, n = tf.constant(np.random.default_rng(rows).normal(size=(rows, 2)), tf.float32), tf.constant(n)
        for got, want in zip(file(x, n), tf.nest.flatten(function(x, n)), strict=True):
            np.testing.assert_allclose(got, tf.convert_to_tensor(want).numpy(), 1e-4, 1e-5, strict=True)


def test_a_counted_loop_has_a_trip_count_and_a_scan_output(exported):
    file = exported(lambda x: tf.scan(lambda a, row: tf.tanh(a + row), x, tf.zeros([2])), [tf.TensorSpec([None, 2])])
    [body] = [node.attribute[0].g for node in file.graph.node if node.op_type == "Loop"]
    assert [op for op in file.ops(body) if op != "Identity"] == ["Gather", "Add", "Tanh"]
    assert {"Pad", "ScatterND"}.isdisjoint(file.ops())
    assert file(np.ones((0, 2), "float32"))[0].shape == (0, 2)


def test_the_deepest_nesting(exported):
    def cases(count):
        return lambda k: tf.case(
            [(k == j, lambda j=j: tf.fill([2], k * j)) for j in range(count)], lambda: tf.fill([2], k)
        )

    assert exported(cases(30), [tf.TensorSpec([], tf.int32)])(np.int32(29))[0].tolist() == [29 * 29] * 2
    with pytest.raises(tf.errors.UnimplementedError, match="more than 30 deep"):
        exported(cases(31), [tf.TensorSpec([], tf.int32)])


def asserts_in_a_loop(k):
    for _ in tf.range(2):
        tf.debugging.assert_non_negative(k)
    return k


@pytest.mark.parametrize(
    ("function", "bad", "words"),
    [
        (lambda k: tf.gather([5, 6, 7], k), -1, "out of range.* at test_onnx_control.py"),
        (lambda k: tf.constant([5, 6, 7])[k], 3, "out of"),
        (lambda k: 7 // k, 0, "by zero"),
        (lambda k: 7 % k, 0, "by zero"),
        (lambda k: 2**k, -1, "negative integer powers"),
        (asserts_in_a_loop, -1, "An assertion failed at test_onnx_control.py"),
        (lambda k: tf.cond(k > 0, lambda: k, lambda: tf.gather([1], 4)), 0, "Index 4 is out of range"),
    ],
)
def test_a_bad_value_is_still_an_error(exported, function, bad, words):
    file = exported(function, [tf.TensorSpec([], tf.int32)])
    assert file(np.int32(2))[0] == function(tf.constant(2))
    with pytest.raises(Exception, match=words):
        file(np.int32(bad))
