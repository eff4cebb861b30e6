"""What `profile` counts, what it does to the world, and the trace that it writes. No test depends on speed."""

import itertools
import json
import time

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.kernels.inspection import timing


def by_ops(profile):
    return {cost.description.split("  ")[0]: cost for cost in profile.kernels}


def slices(profile, folder):
    profile.save_trace(folder / "trace.json")
    trace = json.loads((folder / "trace.json").read_text())
    return [event for event in trace["traceEvents"] if event["ph"] == "X"], trace


COUNTS = {
    "matmul": (lambda a, b: a @ b, [[8, 32], [32, 16]], 2 * 8 * 32 * 16, 8 * 32 + 32 * 16 + 8 * 16),
    "broadcast": (lambda a, b: tf.exp(a * b) + a, [[8, 32], [32]], 3 * 8 * 32, 2 * 8 * 32 + 32),
    "sum": (lambda a: tf.reduce_sum(a * a, 1), [[8, 32]], 2 * 8 * 32, 8 * 32 + 8),
    "slice": (lambda a: -a[:2], [[8, 32]], 2 * 32, 4 * 32),
    "convolution": (
        lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"),
        [[1, 6, 6, 2], [3, 3, 2, 4]],
        2 * (4 * 4 * 4) * (3 * 3 * 2),
        6 * 6 * 2 + 3 * 3 * 2 * 4 + 4 * 4 * 4,
    ),
}


@pytest.mark.parametrize("name", COUNTS)
def test_operations_and_bytes(name):
    function, shapes, operations, elements = COUNTS[name]
    profile = tf.function(function).profile(*map(tf.ones, shapes))
    [cost] = profile.kernels
    assert (cost.name, cost.calls, cost.operations, cost.bytes) == ("kernel 1", 1, operations, 4 * elements)
    assert 0 < cost.seconds <= profile.seconds
    assert (cost.gflops, cost.gbps) == pytest.approx([n / cost.seconds / 1e9 for n in (operations, 4 * elements)])
    np.testing.assert_allclose(profile.result, function(*map(tf.ones, shapes)), rtol=1e-6)


def test_loops_and_branches_count_what_ran_at_the_sizes_it_had():
    @tf.function
    def function(x, n):
        for i in tf.range(n):
            if i % 3 == 0:
                x = tf.concat([x, x], 0)
            elif i > 100:
                x = tf.sin(x)
            else:
                x = tf.tanh(x)
        return x

    costs = by_ops(function.profile(tf.ones(10), tf.constant(7)))
    assert costs["Concat"].calls == 3 and "sin" not in costs
    assert (costs["tanh"].calls, costs["tanh"].operations, costs["tanh"].bytes) == (4, 120, 960)  # 20, 20, 40, 40.


def test_lines_share_the_kernels_that_they_are_fused_into():
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            product = x @ x
            y = tf.tanh(product)
        return tape.gradient(y, x)

    profile, first = tf.function(function).profile(tf.ones([64, 64])), function.__code__.co_firstlineno
    lines = {cost.name.removeprefix("test_profile.py:"): cost for cost in profile.lines}
    assert lines[f"{first + 3}"].description == "product = x @ x"
    assert lines[f"{first + 3}"].operations == pytest.approx(2 * 64**3, rel=0.05)
    assert lines[f"{first + 3} gradient"].operations == pytest.approx(4 * 64**3, rel=0.05)
    assert lines[f"{first + 4}"].seconds < lines[f"{first + 3}"].seconds / 10  # They share one kernel's time.
    assert sum(cost.seconds for cost in profile.lines) == pytest.approx(sum(cost.seconds for cost in profile.kernels))
    assert "GFLOP/s" in str(profile) and "y = tf.tanh(product)" in profile.html()


def test_variables_and_random_state_change_as_in_one_call():
    def run(how):
        v, generator = tf.Variable([1.0, 2.0]), tf.random.Generator.from_seed(1)
        function = tf.function(lambda a, b: a.assign(a * 2 + generator.normal([2])) + b.assign_add([1.0, 1.0]))
        return [x.numpy().tolist() for x in (how(function, v, v), v, generator.state)]

    assert run(lambda f, *args: f.profile(*args).result) == run(lambda f, *args: f(*args))


def test_python_is_called_once_and_its_time_is_counted(capsys):
    calls = []

    def slow(x):
        calls.append(time.sleep(0.01))
        return x

    profile = tf.function(lambda x: tf.numpy_function(slow, [x], tf.float32, stateful=False)).profile(tf.ones(2))
    assert len(calls) == 1 and profile.kernels[0].name == "Python" and profile.kernels[0].seconds >= 0.01
    tf.function(lambda: tf.print("once")).profile()
    assert capsys.readouterr().err == "once\n"


def test_errors_come_through():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Index 5 is out of range"):
        tf.function(tf.gather).profile(tf.ones(2), tf.constant(5))
    with pytest.raises(RuntimeError, match="while another is being traced"):
        tf.function(lambda x: tf.function(tf.exp).profile(x))(tf.ones(2))


def test_the_trace_has_nested_slices_on_each_thread(tmp_path):
    @tf.function
    def function(x, big):
        for _ in tf.range(3):
            branches = [x * (k + 2.0) for k in range(4)]
            for _ in range(6):
                branches = [tf.tanh(y @ big[:64, :64]) for y in branches]
            x, big = tf.add_n(branches), tf.tanh(big @ big)
        return x, big

    profile = function.profile(tf.ones([16, 64]), tf.ones([256, 256]))
    events, trace = slices(profile, tmp_path)
    whole, named = events[0], {e["tid"] for e in trace["traceEvents"] if e["name"] == "thread_name"}
    assert whole["name"] == "function" and whole["dur"] == pytest.approx(profile.seconds * 1e6)
    assert all(0 <= e["ts"] <= e["ts"] + e["dur"] <= whole["dur"] + 1e-6 and e["tid"] in named for e in events)
    for a, b in itertools.combinations(events, 2):  # They are in the order of their starts.
        end = a["ts"] + a["dur"]
        assert a["tid"] != b["tid"] or end <= b["ts"] + 1e-6 or b["ts"] + b["dur"] <= end + 1e-6
    for cost in profile.kernels:
        assert sum(e["name"].startswith(f"{cost.name}:") for e in events) >= cost.calls > 0
    assert sum(e["name"].startswith("While") for e in events) == 1


def test_a_long_loop_keeps_its_totals_and_the_start_of_its_trace(tmp_path):
    @tf.function
    def function(x, n):
        while n > 0:
            x, n = tf.sin(x), n - 1
        return x

    profile = function.profile(tf.ones(4), tf.constant(timing.MOST_EVENTS))
    events, trace = slices(profile, tmp_path)
    assert by_ops(profile)["sin"].calls == len(events) == timing.MOST_EVENTS
    assert len(events) + trace["otherData"]["events_left_out"] == 2 + sum(cost.calls for cost in profile.kernels)
    assert any(e["name"].startswith("While") for e in events[:5])
