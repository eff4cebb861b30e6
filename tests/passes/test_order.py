"""Schedulers: what they are shown, what they may answer, and that no answer changes a result."""

import functools
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.kernels.scheduling import register_scheduler
from tensorgraph.passes.memory import byte_count
from tensorgraph.passes.order import Task
from tensorgraph.passes.pipeline import optimise
from tensorgraph.passes.schedulers import parallel

threading = tf.config.threading
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=[16, 64]).astype(np.float32)
WEIGHTS = RANDOM.normal(size=[4, 6, 64, 64]).astype(np.float32) / 8


@pytest.fixture(autouse=True)
def usual_scheduler_afterwards():
    yield
    threading.set_scheduler("parallel")
    threading.set_inter_op_parallelism_threads(0)


def use(scheduler):
    register_scheduler("own", scheduler)
    threading.set_scheduler("own")


def branches(x, tanh=tf.tanh):
    total = 0
    for layers in WEIGHTS:
        y = tanh(x * 2)
        for w in layers:
            y = tanh(y @ w)
        total += y
    return total


def planned(function, *specs, threads=2):
    graph = tf.function(function).get_concrete_function(*specs).graph
    return optimise(graph, [x.spec for x in graph.inputs], scheduling=(parallel, threads, 0)).plan


@pytest.mark.parametrize("batch", [16, None])
def test_every_scheduler_gives_the_same_bits_from_one_trace(batch):
    def all_at_once(tasks, threads):
        done = set()
        while ready := [task for task in tasks if task not in done and done.issuperset(task.after)]:
            yield from (task for task in ready if task.pinned)
            yield [[task] for task in ready if not task.pinned]
            done.update(ready)

    threading.set_inter_op_parallelism_threads(2)
    register_scheduler("all at once", all_at_once)
    function, results = tf.function(lambda x: branches(x), [tf.TensorSpec([batch, 64])]), []
    for name in ["sequential", "parallel", "all at once"]:
        threading.set_scheduler(name)
        assert threading.get_scheduler() == name
        if batch is None:
            function(X[:3])
        results += [function(X).numpy().tobytes() for _ in range(50)]
    assert len(set(results)) == 1 and function.experimental_get_tracing_count() == 1
    np.testing.assert_allclose(function(X), branches(X, np.tanh), atol=2e-5)


@pytest.mark.parametrize("threads", [2, 4])
def test_branches_are_shared_out_evenly_and_share_no_memory(threads):
    plan = planned(branches, tf.TensorSpec([16, 64]), threads=threads)
    groups = set(plan.together.values())
    assert len(plan.together) >= 16 and max(len(group.lanes) for group in groups) == threads

    def bytes_of(values):
        return {k for x in values if x in plan.arena for k in range(plan.arena[x], plan.arena[x] + byte_count(x), 64)}

    for one, other in (pair for group in groups for pair in itertools.permutations(group.lanes, 2)):
        written = bytes_of(y for node in one for y in node.outputs)
        assert written.isdisjoint(bytes_of(x for node in other for x in (*node.args, *node.outputs)))
        assert len(one) <= 2 * len(other)


@pytest.mark.parametrize(
    "function,shape",
    [
        (lambda x: tf.tanh(tf.tanh(x @ WEIGHTS[0, 0]) @ WEIGHTS[0, 1]), [16, 64]),  # A chain.
        (lambda x: (x @ WEIGHTS[0, 0], x @ WEIGHTS[0, 1]), [1, 64]),  # Too little to be worth a thread.
        (branches, [4096, 64]),  # Each kernel uses all threads.
    ],
)
def test_the_parallel_scheduler_leaves_alone_what_would_not_gain(function, shape):
    assert not planned(function, tf.TensorSpec(shape)).together


def test_a_scheduler_sees_costs_and_dependencies():
    seen = []
    use(lambda tasks, threads: seen.append((tasks, threads)) or tasks)
    threading.set_inter_op_parallelism_threads(3)
    tf.function(lambda x: (x @ WEIGHTS[0, 0]) @ WEIGHTS[0, 1][:, :32])(X)
    [((first, second), threads)] = seen
    assert threads == 3 and (first.after, second.after) == ((), (first,)) and not first.pinned
    assert first.cost == pytest.approx(16 * 64 * 64, rel=0.2) and second.cost == pytest.approx(first.cost / 2)
    assert "matmul" in first.name


def latest_first(tasks, threads):
    done = {}
    while len(done) < len(tasks):
        done[next(t for t in reversed(tasks) if t not in done and all(x in done for x in t.after))] = None
    return list(done)


def test_effects_keep_their_order(capsys):
    v, w = tf.Variable(X), tf.Variable(X)

    @tf.function
    def step(x, ok):
        before = v @ WEIGHTS[0, 0]
        v.assign(x @ WEIGHTS[0, 1])
        tf.print("one")
        tf.print("two")
        w.assign(x * 2)
        tf.debugging.Assert(ok, ["not ok"])
        v.assign(x * 3)
        return before

    use(latest_first)
    np.testing.assert_allclose(step(X, tf.constant(True)), X @ WEIGHTS[0, 0], atol=1e-5)
    assert capsys.readouterr().err.split() == ["one", "two"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not ok"):
        step(-X, tf.constant(False))
    np.testing.assert_allclose(v, -X @ WEIGHTS[0, 1], atol=1e-5)
    np.testing.assert_array_equal(w, -2 * X)


@pytest.mark.parametrize(
    "answer,reason",
    [
        (lambda a, b, c: [b, a, c], r"task 1 \(.*matmul.*\) must come after task 0"),
        (lambda a, b, c: [[[a], [b]], c], "task 1 .* must come after task 0"),
        (lambda a, b, c: [a, [[b], [c]]], "task 2 .* is pinned"),
        (lambda a, b, c: [a, b], "task 2 .* is not in it"),
        (lambda a, b, c: [a, a, b, c], "task 0 .* twice"),
        (lambda a, b, c: [Task(0, a.name, 0, (), False), b, c], "not one of the tasks"),
        (lambda a, b, c: [[a, b, c]], "a list of lists of tasks"),
        (lambda a, b, c: None, "a list of lists of tasks"),
    ],
)
def test_a_wrong_order_is_refused(answer, reason):
    @tf.function
    def function(x):
        return tf.numpy_function(np.negative, [(x @ WEIGHTS[0, 0]) @ WEIGHTS[0, 1]], tf.float32)

    use(lambda tasks, threads: answer(*tasks))
    with pytest.raises(ValueError, match=f"order from the scheduler .* is refused: .*{reason}"):
        function(X)
    threading.set_scheduler("sequential")
    assert function(X).shape == [16, 64]


def test_two_callbacks_cannot_change_places():
    use(lambda tasks, threads: tasks[::-1])
    with pytest.raises(ValueError, match=r"task 1 \(Host.*\) must come after task 0 \(Host"):
        tf.function(lambda: [tf.numpy_function(RANDOM.random, [], tf.float64) for _ in range(2)])()


def test_a_lane_that_runs_out_of_memory_raises():
    @tf.function
    def function(x, n):
        return tf.fill([n, n], x), tf.fill([n, 3], x + 1)

    def last_two_together(tasks, threads):
        return [*tasks[:-2], [[tasks[-2]], [tasks[-1]]]]

    use(last_two_together)
    assert function(tf.constant(1.0), tf.constant(2))[1].numpy().tolist() == [[2, 2, 2]] * 2
    with pytest.raises(tf.errors.ResourceExhaustedError):
        function(tf.constant(1.0), tf.constant(2**24))


def test_names_are_checked():
    with pytest.raises(ValueError, match=r"no scheduler called 'quick'.*'sequential', 'parallel'"):
        threading.set_scheduler("quick")
    with pytest.raises(ValueError, match="built in"):
        register_scheduler("parallel", latest_first)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="It counts threads in /proc.")
@pytest.mark.parametrize("between,workers", [(0, 0), (3, 2)])
def test_the_thread_counts_are_kept(between, workers):
    """With one thread for an op, a kernel has scratch memory for one, so the workers must stay out of it."""
    program = f"""
import os, numpy as np, tensorgraph as tf
from test_order import X, branches
tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads({between})
big = np.tile(X, [40, 10])
expected = big @ big.T
function = tf.function(lambda x, big: (branches(x), big @ tf.transpose(big)))
tf.function(lambda x: x + 1)(X)
before = len(os.listdir("/proc/self/task"))
for _ in range(5):
    np.testing.assert_allclose(function(X, big)[1], expected, atol=1e-2)
print(len(os.listdir("/proc/self/task")) - before)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=os.path.dirname(__file__), capture_output=True, text=True
    )
    assert done.stdout.split() == [str(workers)], done.stderr


def test_an_update_in_place_waits_for_those_that_read_the_old_value():
    @tf.function
    def function(x):
        y = x @ WEIGHTS[0, 0]
        return y @ WEIGHTS[0, 1], tf.tensor_scatter_nd_update(y, [[0]], X[:1])

    seen = []
    use(lambda tasks, threads: seen.extend(tasks) or tasks)
    function(X)
    assert [task.index for task in seen[-1].after] == [0, 1]


def test_checks_do_not_keep_branches_apart():
    def looked_up(indices):
        return [functools.reduce(tf.matmul, WEIGHTS[k], tf.gather(X, indices[k])) for k in range(4)]

    assert len(planned(looked_up, tf.TensorSpec([4, 16], tf.int32)).together) >= 20


def test_a_change_reaches_a_function_that_another_thread_is_compiling():
    def interrupted(tasks, threads):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threading.set_scheduler, "next").result(60)
        return tasks

    seen, function = [], tf.function(lambda a, b: (tf.exp(a), tf.sin(b)))
    register_scheduler("next")(lambda tasks, threads: seen.append(len(tasks)) or tasks)
    use(interrupted)
    for _ in range(3):
        function(tf.ones(3), tf.ones(4))
    assert seen == [2]
