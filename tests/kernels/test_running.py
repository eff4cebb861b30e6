"""Variables, callbacks, errors and memory while a program runs."""

import gc
import threading
import weakref

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.kernels import compiled, loader
from tensorgraph.kernels.cpu.runtime import WORDS


def address(variable):
    return variable.handle._array.array.ctypes.data


def test_a_variable_is_updated_in_place_unless_a_snapshot_is_alive():
    v = tf.Variable(tf.zeros([1000]))
    bump = tf.function(lambda: v.assign_add(tf.ones([1000]))[0])
    bump()
    before = address(v)
    bump()
    assert address(v) == before
    snapshot = v.read_value()[10:]
    assert float(bump()) == 3 and address(v) != before and set(snapshot.numpy()) == {2}


def test_a_variable_may_be_assigned_its_own_transpose_or_another_that_is_assigned_too():
    first = np.arange(400.0).reshape(20, 20)
    a, b = tf.Variable(first), tf.Variable(-first)

    @tf.function
    def swap():
        old = tf.transpose(a)
        a.assign(tf.transpose(a) + b)
        b.assign(old)

    swap()
    np.testing.assert_array_equal([a, b], [first.T - first, first.T])


def test_effects_before_an_error_happen_and_those_after_it_do_not():
    before, after = tf.Variable(tf.zeros([100])), tf.Variable(tf.zeros([100]))

    @tf.function
    def fail(x, index):
        doubled = x * 2
        before.assign(doubled)
        tf.gather(x, index)
        after.assign(doubled)

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Index 100 is out of range.*\[0, 100\)"):
        fail(tf.ones([100]), tf.constant(100))
    assert (float(before[0]), float(after[0])) == (2, 0)


def test_a_callback_sees_assignments_and_may_make_its_own():
    v, seen = tf.Variable(tf.zeros([100])), []

    def meddle():
        seen.append(v.read_value())
        if len(seen) == 2:
            v.assign(v * 10)

    @tf.function
    def run():
        start = v.read_value()
        for _ in tf.range(3):
            v.assign_add(tf.ones([100]))
            tf.py_function(meddle, [], [])
        return start, v + 0

    assert [float(x[0]) for x in (*run(), v, *seen)] == [0, 21, 21, 1, 2, 21]


def test_concurrent_calls_lose_no_update():
    total = tf.Variable(tf.zeros([300_000]))
    add = tf.function(lambda x: total.assign_add(tf.sqrt(x))[0])
    ones = tf.ones([300_000])
    threads = [threading.Thread(target=lambda: [add(ones) for _ in range(100)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(total.numpy()) == {400}


@pytest.mark.parametrize("size", [2**24, 2**31, 2**40])
def test_an_absurd_size_is_an_error(size):
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tf.function(lambda n: tf.range(n)[:, None] + tf.range(n))(tf.constant(size, tf.int64))
    with pytest.raises(tf.errors.ResourceExhaustedError if size == 2**24 else tf.errors.InvalidArgumentError):
        tf.function(lambda n: tf.zeros([n, n]))(tf.constant(size, tf.int64))


def test_arguments_may_have_any_strides():
    x = tf.constant(np.arange(24.0).reshape(4, 6))
    double = tf.function(lambda x: x * 2)
    for view in (tf.transpose(x), x[::-1, ::2], tf.broadcast_to(x[0], [1000, 6])):
        np.testing.assert_array_equal(double(view), view.numpy() * 2)


def test_large_results_are_not_overwritten_while_they_are_alive():
    fill = tf.function(lambda x: tf.fill([100_000], x) + 1)
    results = [fill(tf.constant(k))[5:] for k in range(4)]
    assert [set(result.numpy()) for result in results] == [{1}, {2}, {3}, {4}]


def test_every_block_comes_back_also_after_an_error():
    @tf.function
    def churn(x, stop):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
        for i in tf.range(5):
            x = tf.concat([x, x[:50] * 2], 0) if i % 2 == 0 else x + tf.cast(1 // (stop - i), tf.float32)
            rows = rows.write(i, x)
        return rows.concat()

    def bytes_in_use():
        churn(tf.ones([100]), tf.constant(9))
        with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
            churn(tf.ones([100]), tf.constant(3))
        gc.collect()
        return int(loader.the_runtime().table[WORDS["in_use"]])

    assert bytes_in_use() == bytes_in_use()


def test_python_objects_that_a_program_held_are_let_go():
    iterator = iter(tf.data.Dataset.range(5))
    target = weakref.ref(iterator)
    assert int(tf.function(lambda it: next(it) + next(it))(iterator)) == 1
    del iterator
    gc.collect()
    assert target() is None


def test_varying_sizes_settle_on_one_general_program(monkeypatch):
    made = []
    original = compiled.Executable
    monkeypatch.setattr(compiled, "Executable", lambda *args: made.append(1) or original(*args))
    spec = [tf.TensorSpec([None, None]), tf.TensorSpec([None, 1])]
    total = tf.function(lambda x, y: tf.reduce_sum(x * y, 0), input_signature=spec)
    for rows in (5, 6, 1, 0, 7, 300, 5):
        assert total(tf.ones([rows, 3]), tf.ones([rows, 1])).numpy().tolist() == [rows] * 3
    assert len(made) == 2
    assert total(tf.ones([4, 3]), tf.ones([1, 1])).numpy().tolist() == [4] * 3
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[4, 3\] and \[2, 1\]"):
        total(tf.ones([4, 3]), tf.ones([2, 1]))
