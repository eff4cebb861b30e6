"""The short ways of eager ops notice every handler, in each thread by itself."""

import copy
import threading

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.bounded import Bounded


def test_a_tape_in_one_thread_does_not_touch_another():
    x, seen = tf.constant(3.0), []
    with tf.GradientTape() as tape:
        tape.watch(x)
        thread = threading.Thread(target=lambda: seen.append(x * x))
        thread.start()
        thread.join()
        with tape.stop_recording():
            unseen = x * x
        y = x * x + seen[0] + unseen
    assert (float(y), float(tape.gradient(y, x))) == (27, 6)


@pytest.mark.parametrize("taped", [False, True])
@pytest.mark.parametrize(
    "work,problem",
    [
        (lambda: tf.ones([2]) + tf.ones([3]), "do not broadcast"),
        (lambda: tf.ones([2]) * tf.ones([2], tf.float64), "one dtype"),
        (lambda: tf.ones([3]) @ tf.ones([3, 2]), "needs matrices"),
        (lambda: tf.ones([2, 3]) @ tf.ones([2, 3]), "inner sizes 3 and 2"),
        (lambda: tf.tanh(tf.range(3)), "not int32"),
        (lambda: tf.range(3) * 0.5, "Cannot convert 0.5"),
        (lambda: pow(tf.ones([2]), 2, 5), "argument"),
        (lambda: tf.Variable([1.0, 2.0]).assign_sub(1.0), "Cannot update"),
    ],
)
def test_errors_are_worded_by_the_rules(work, problem, taped):
    with pytest.raises((TypeError, tf.errors.OpError), match=problem):
        if taped:
            with tf.GradientTape():
                work()
        else:
            work()


def test_an_array_is_copied_when_it_is_converted():
    array = np.arange(6.0).reshape(2, 3).T
    tensor = tf.constant(array)
    array[...] = 0
    assert tensor.dtype is tf.float64 and tensor.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_bounded_cache_drops_its_oldest_entry():
    cache = Bounded(2)
    for key in "abbc":
        cache[key] = key
    assert list(cache) == ["b", "c"] and copy.deepcopy(cache).limit == 2
