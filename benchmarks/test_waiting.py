"""How long a user waits. Run `pytest benchmarks/test_waiting.py` on a quiet machine."""

import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import tensorgraph as tf


def close(actual, expected, rtol=1e-5):
    actual, expected = np.asarray(actual), np.asarray(expected)
    return actual.shape == expected.shape and bool(np.allclose(actual, expected, rtol=rtol, atol=1e-7))


def run_python(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)


@pytest.fixture
def best_ratio():
    """Best time of `ours` over best time of `baseline`. Retries for a while, so warming up is free."""

    def seconds(fn):
        start = time.perf_counter()
        fn()
        return time.perf_counter() - start

    def measure(ours, baseline, goal, patience=5.0):
        ours()
        mine, reference = float("inf"), min(seconds(baseline) for _ in range(5))
        deadline = time.monotonic() + patience
        while mine > goal * reference and time.monotonic() < deadline:
            mine = min(mine, seconds(ours))
            time.sleep(0.1)
        return mine / reference

    return measure


def test_import_and_first_result_come_quickly():
    program = """
        import time
        start = time.process_time()
        import numpy
        middle = time.process_time()
        import tensorgraph as tf
        float(tf.reduce_sum(tf.ones([3])))
        print(middle - start, time.process_time() - middle)
    """
    run_python(program)  # the first run may fill caches
    numpy_seconds, seconds = map(float, run_python(program).stdout.split())
    assert seconds < max(1.0, 5 * numpy_seconds)


def test_first_call_of_a_small_training_step_does_not_stall():
    def first_call_seconds(depth):
        layers = [tf.Variable(tf.ones([6, 6]) / (6.0 + depth)) for _ in range(depth)]

        @tf.function
        def step(x):
            with tf.GradientTape() as tape:
                for w in layers:
                    x = tf.tanh(tf.matmul(x, w))
                loss = tf.reduce_mean(x * x)
            for w, g in zip(layers, tape.gradient(loss, layers)):
                w.assign_sub(0.1 * g)
            return loss

        start = time.perf_counter()
        assert 0.0 < float(step(tf.ones([4, 6]))) < 1.0
        return time.perf_counter() - start

    assert min(first_call_seconds(depth) for depth in (8, 9)) < 1.0


def test_calling_a_traced_function_is_cheap(best_ratio):
    add, array = tf.function(lambda a, b: a + b), np.ones(4, np.float32)
    tensor = tf.constant(array)
    assert close(add(tensor, tensor), array + array)
    ratio = best_ratio(
        lambda: [add(tensor, tensor) for _ in range(200)], lambda: [array + array for _ in range(200)], goal=40
    )
    assert ratio <= 40


def test_scalar_loop_beats_plain_python(best_ratio):
    def relax(x, n):
        i = n * 0
        while i < n:
            x = 0.5 * x + 1.0
            i += 1
        return x

    traced, x, n = tf.function(relax), tf.constant(0.0), tf.constant(10_000)
    assert close(traced(x, n), 2.0)
    assert best_ratio(lambda: float(traced(x, n)), lambda: relax(0.0, 10_000), goal=1) <= 1
