"""A thread can stop its own compiled loop."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorgraph as tf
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
