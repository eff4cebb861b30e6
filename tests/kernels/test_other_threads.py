"""What a server needs of compiled calls on threads other than the main one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorgraph as tf
from tensorgraph.kernels import loader
from tensorgraph.kernels.callback import polling


def test_a_check_stops_a_loop_in_a_thread_that_gets_no_signals():
    @tf.function
    def spin(x):
        for _ in tf.range(2 * 10**9):  # It takes many seconds, and does end.
            x = tf.sin(x)
        return x

    polls = []

    def check():
        polls.append(None)
        if len(polls) == 2:
            raise TimeoutError("enough")

    def work():
        with polling(check):
            spin(tf.constant(1.0))

    with ThreadPoolExecutor(1) as pool, pytest.raises(TimeoutError, match="enough"):
        pool.submit(work).result()


def test_new_sizes_do_not_wait_for_the_compiler():
    compiled = tf.function(lambda x: x + 1).get_concrete_function(tf.TensorSpec([None])).call.compiled
    for size in (1, 2):
        compiled([tf.zeros(size)])
    with ThreadPoolExecutor(1) as pool, loader.lock:
        [y] = pool.submit(compiled, [tf.zeros(3)]).result(30)
    assert y.numpy().tolist() == [1, 1, 1]
