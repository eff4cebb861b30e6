"""Placement, variables, control flow, errors and shared memory on the GPU."""

import copy
import gc
import multiprocessing
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import SIMULATED

import tensorgraph as tf
from tensorgraph.kernels.cuda import calls

from_dlpack, to_dlpack = tf.experimental.dlpack.from_dlpack, tf.experimental.dlpack.to_dlpack


def where(x):
    return x.device.removeprefix("/job:localhost/replica:0/task:0/device:")


def value(x):
    return x.numpy().tolist()


def test_the_gpu_is_the_default_and_a_block_decides():
    double = tf.function(lambda x: x * 2)
    x, v = tf.constant([1.0, 2.0]), tf.Variable(1.0)
    assert [where(y) for y in (x, v, x + x, double(x), double(x), tf.constant("text"))] == [*["GPU:0"] * 5, "CPU:0"]
    with tf.device("/CPU:0"):
        host = tf.constant([3.0, 4.0])
        results = [host, tf.Variable(1.0), x + x, tf.identity(x) * v, double(x), double(x)]
        with tf.device("/GPU:0"):
            assert [where(y) for y in (host + host, tf.identity(host), double(host))] == ["GPU:0"] * 3
        assert {where(y) for y in [*results, tf.zeros([2])]} == {"CPU:0"}
    assert value(results[-1] + host) == [5.0, 8.0]


def test_the_default_holds_for_every_thread():
    seen, asked, answered = [], threading.Barrier(2), threading.Barrier(2)

    def work():
        for _ in range(2):
            seen.append(where(tf.ones([2])))
            asked.wait()
            answered.wait()

    (thread := threading.Thread(target=work)).start()
    for name in ("/CPU:0", None):
        asked.wait()
        tf.config.set_default_device(name)
        answered.wait()
    thread.join()
    assert [*seen, where(tf.ones([2]))] == ["GPU:0", "CPU:0", "GPU:0"]


def test_a_gpu_can_be_hidden():
    gpus = tf.config.list_physical_devices("GPU")
    assert gpus[0] == ("/physical_device:GPU:0", "GPU")
    tf.config.experimental.set_memory_growth(gpus[0], True)
    assert tf.config.experimental.get_device_details(gpus[0])["compute_capability"] >= (7, 5)
    tf.config.set_visible_devices([], "GPU")
    try:
        assert where(tf.ones([2])) == "CPU:0" and tf.config.list_logical_devices("GPU") == []
        with pytest.raises(RuntimeError, match="no device /GPU:0"):
            tf.device("/GPU:0")
    finally:
        tf.config.set_visible_devices(gpus, "GPU")
    assert where(tf.ones([2])) == "GPU:0"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_on_the_cpu():
    def child():
        assert where(tf.ones([2]) + 1) == "CPU:0"
        with pytest.raises(RuntimeError, match="spawn"):
            tf.device("/GPU:0")

    x = tf.ones([2]) + 1
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert (process.exitcode, where(x + 1), value(x + 1)) == (0, "GPU:0", [3.0, 3.0])


def test_a_value_that_was_read_survives_updates_on_either_device():
    v = tf.Variable([1.0, 2.0])
    step, seen = tf.function(lambda: v.assign_add([1.0, 1.0]) * 1), []
    for name in "GPU GPU GPU CPU CPU GPU GPU GPU".split():
        with tf.device(name):
            seen += [v.read_value(), step()]
            if len(seen) == 6:
                v.scatter_add(tf.IndexedSlices([4.0], [0]))
    assert [value(x)[0] for x in seen] == [1, 2, 2, 3, 3, 4, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13]


def test_an_assigned_tensor_is_not_changed_by_later_updates():
    v, x = tf.Variable([0.0, 0.0]), tf.constant([1.0, 2.0]) * 1
    step = tf.function(lambda: v.assign_add([1.0, 1.0], read_value=False))
    for source in x, tf.reshape(x, [2]), x:
        v.assign(source)
        step()
        assert (value(x), value(v)) == ([1.0, 2.0], [2.0, 3.0])


def test_concurrent_calls_lose_no_update():
    v = tf.Variable(0.0)
    step = tf.function(lambda x: v.assign_add(x) * 0 + x)
    step(tf.constant(0.0))
    answers = {}
    threads = [
        threading.Thread(target=lambda k=k: answers.update({k: [float(step(tf.constant(k))) for _ in range(4)]}))
        for k in (1.0, 2.0, 3.0)
    ]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert value(v) == 24 and answers == {k: [k] * 4 for k in (1.0, 2.0, 3.0)}


@pytest.mark.parametrize("copied_bytes", [0, 2**20])
def test_replays_take_new_inputs_and_keep_old_results(copied_bytes, monkeypatch):
    monkeypatch.setattr(calls, "COPIED_BYTES", copied_bytes)
    function = tf.function(lambda x, y: (x, x * y, x * y, tf.shape(x), tf.tensor_scatter_nd_add(x + 1, [[0]], y[:1])))
    kept = []
    for k in range(12):
        results = function(np.full(2, k, np.float32), tf.constant([1.0, 2.0]) * 1)
        kept += [(k, results)] * (k % 5 == 0)
        for n, seen in [*kept, (k, results)]:
            assert list(map(value, seen)) == [[n, n], [n, 2 * n], [n, 2 * n], [2], [n + 2, n + 1]]
        del results, seen


def collatz(n):
    steps, before = 0, n
    while n != 1:
        n, before = (n // 2 if n % 2 == 0 else 3 * n + 1), n
        steps += 1
    return steps, before


def swapping(n):
    a, b, total = 1, 2, 0
    for i in tf.range(n):
        a, b = b, a
        for j in tf.range(2):
            total += a * i + j
    return a, b, total


def growing(n):
    items = tf.TensorArray(tf.int32, 0, dynamic_size=True)
    for i in tf.range(n):
        items = items.write(i, i * i)
    return tf.reduce_sum(items.stack()), tf.size(tf.where(items.stack() > 1))


@pytest.mark.parametrize("function", [collatz, swapping, growing])
def test_control_flow_on_data(function):
    compiled = tf.function(function)
    for n in (3, 1, 6, 4):
        with tf.device("/CPU:0"):
            expected = list(map(int, function(tf.constant(n))))
        assert list(map(int, compiled(tf.constant(n)))) == expected


def test_a_tape_around_a_function_with_a_loop():
    @tf.function
    def power(x):
        y = x
        for _ in tf.range(3):
            y = y * x
        return y

    x = tf.Variable([2.0, 3.0])
    for _ in range(2):
        with tf.GradientTape() as tape:
            y = power(x)
        assert value(tape.gradient(y, x)) == [32.0, 108.0]


def test_the_host_takes_part_and_explain_says_so(capsys):
    v = tf.Variable([[4.0]])

    def meddle(x):
        v.assign_add(x)
        return x

    @tf.function
    def function():
        v.assign(v * 2)
        tf.py_function(meddle, [tf.linalg.cholesky(v * 2)], tf.float32)
        return v.assign_add([[1.0]]), tf.strings.as_string(tf.cast(v, tf.int32))

    assert [value(x) for x in function()] == [[[13.0]], [[b"13"]]]
    function.explain()
    assert "Cholesky" in capsys.readouterr().out.split("On the host:")[1]


def test_nans_are_found_and_what_only_the_cpu_can_show_is_refused():
    function, x = tf.function(lambda x: tf.math.log(x) * 2), tf.constant([1.0, -1.0])
    explanation = function.explanation(x)
    assert "1 kernel for the GPU" in str(explanation) and "log multiply" in explanation.html()
    for refused in (explanation.code, lambda: function.profile(x)):
        with pytest.raises(tf.errors.UnimplementedError, match="/CPU:0"):
            refused()
    with tf.device("/CPU:0"):
        assert function.profile(x).kernels[0].calls == 1
    tf.debugging.enable_check_numerics()
    try:
        for run in (function, function.python_function):
            assert value(run(x * x)) == [0, 0]
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"log made NaN.*gpu_behaviour\.py"):
                run(x)
    finally:
        tf.debugging.disable_check_numerics()


def test_pipelines_run_on_the_cpu():
    seen = []
    dataset = tf.data.Dataset.from_tensor_slices(tf.range(4.0) * 2).map(lambda x: x + 1, num_parallel_calls=2).batch(2)
    for batch in dataset.prefetch(1):
        seen += [where(batch), value(tf.reduce_sum(batch))]
    assert seen == ["CPU:0", 4.0, "CPU:0", 12.0]


@pytest.mark.parametrize("saved_on,restored_on", [("GPU", "CPU"), ("CPU", "GPU")])
def test_files_move_between_devices(saved_on, restored_on, tmp_path):
    with tf.device(saved_on):
        model = tf.Module()
        model.v = tf.Variable([1.0, 2.0])
        model.step = tf.function(lambda: model.v.assign(model.v * 3), input_signature=[])
        model.step()
        prefix = tf.train.Checkpoint(v=model.v).save(tmp_path / "checkpoint")
        tf.saved_model.save(model, str(tmp_path / "model"))
        pickled = pickle.dumps([model.v, model.v * 1])
    with tf.device(restored_on):
        (v := tf.Variable([0.0, 0.0])).assign_add([1.0, 1.0])
        tf.train.Checkpoint(v=v).restore(prefix).assert_consumed()
        stepped = tf.saved_model.load(str(tmp_path / "model")).step()
        assert [value(x) for x in (v * 1, *pickle.loads(pickled))] == [[3.0, 6.0]] * 3
        assert (value(stepped), where(stepped)) == ([9.0, 18.0], restored_on + ":0")


class Scaler(tf.Module):
    def __init__(self):
        self.v = tf.Variable(2.0)

    @tf.function
    def __call__(self, x):
        return self.v.assign_add(1.0) * x


def test_a_model_that_has_run_can_be_copied():
    model, x = Scaler(), tf.constant([1.0])
    assert [value(model(x)) for _ in range(2)] == [[3.0], [4.0]]
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert value(twin(x)) == [5.0]
    assert value(model.v) == 4.0


def test_graphs_share_their_temporaries():
    x, used = tf.ones([32, 32]), []
    functions = [tf.function(lambda x, k=k: tf.reduce_sum((x + k) @ x @ x)) for k in range(3)]
    for k, function in [*enumerate(functions)] * 2:
        assert [value(function(x)) for _ in range(2)] == [32**4 * (k + 1)] * 2
        used.append(tf.config.experimental.get_memory_info("GPU:0")["current"])
    assert used[-1] - used[0] < 3 * 4 * 32 * 32  # Each of the others has only its own copy of the input.


def test_a_bad_index_stops_the_call_and_no_more():
    before, after = tf.Variable(0), tf.Variable(0.0)

    def look_up(table, indices):
        before.assign_add(1)
        return after.assign_add(tf.reduce_sum(tf.gather(table, indices)))

    table, compiled = tf.constant([1.0, 2.0, 3.0]), tf.function(look_up)
    for run in look_up, compiled, compiled, compiled:
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=r"Index 1000000000 is out of range.*\[0, 3\)"
        ) as caught:
            run(table, tf.constant([0, 10**9]))
        assert run is look_up or __file__ in caught.value.message
        run(table, tf.constant([0, 2]))
    assert (value(before), value(after)) == (8, 16.0)


def test_a_failed_check_ends_a_loop_on_the_device():
    @tf.function
    def follow(links, at):
        while at != 0:
            at = links[at]
        return at

    for _ in range(3):
        assert value(follow(tf.constant([0, 0, 1]), tf.constant(2))) == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="7"):
        follow(tf.constant([0, 7, 1]), tf.constant(2))


def test_other_errors_are_those_of_the_cpu():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Integer division by zero"):
        tf.range(20) // (tf.range(20) - 3)
    with pytest.raises(ValueError, match="do not broadcast"):
        tf.ones([2]) + tf.ones([3])
    positive = tf.function(lambda x: tf.debugging.assert_positive(x, message="not positive") or x * 2)
    for _ in range(3):
        assert value(positive(tf.constant([1.0]))) == [2.0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        positive(tf.constant([-1.0]))


def test_memory_runs_out_and_comes_back():
    def used():
        gc.collect()
        return tf.config.experimental.get_memory_info("GPU:0")["current"]

    def work():
        function = tf.function(lambda x, n: tf.reduce_sum(tf.cumsum(tf.fill([n], x))))
        assert [value(function(tf.constant(1.0), 4)) for _ in range(3)] == [10.0] * 3
        for failing in lambda: function(tf.constant(1.0), 2**40), lambda: tf.ones([2**20, 2**20]):
            with pytest.raises(tf.errors.ResourceExhaustedError, match="4,398,046,511,104 bytes"):
                failing()

    work()
    before = used()
    work()
    assert used() == before
    tf.config.experimental.reset_memory_stats("GPU:0")
    x = tf.ones([64])
    assert tf.config.experimental.get_memory_info("GPU:0")["peak"] >= used() >= before + 4 * len(x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "complex64"])
@pytest.mark.parametrize("export", [to_dlpack, lambda x: x, lambda x: x.__dlpack__(max_version=(1, 0), stream=7)])
def test_dlpack_shares_memory_for_as_long_as_it_is_held(dtype, export):
    x = tf.cast(tf.constant([[1.0, 0.0], [1.0, 1.0]]) * 1, dtype)
    address, y = x.__cuda_array_interface__["data"][0], from_dlpack(export(x))
    assert x.__dlpack_device__() == (2, 0) and y.__cuda_array_interface__["data"][0] == address
    del x
    assert (y.dtype, where(y), value(tf.cast(y, tf.int32))) == (dtype, "GPU:0", [[1, 0], [1, 1]])


def test_the_cuda_array_interface():
    x = tf.range(9.0) * 1
    described = x.__cuda_array_interface__
    tail = SimpleNamespace(
        __cuda_array_interface__=described | {"shape": (8,), "data": (described["data"][0] + 4, False)}
    )
    assert value(from_dlpack(tail) * 2) == [2.0 * k for k in range(1, 9)]  # Its memory is not aligned.
    assert tf.constant(tail).__cuda_array_interface__["data"] != tail.__cuda_array_interface__["data"]
    assert value(tf.constant(tail)) == value(x)[1:]
    with pytest.raises(ValueError, match="contiguous"):
        from_dlpack(SimpleNamespace(__cuda_array_interface__=described | {"shape": (4,), "strides": (8,)}))
    assert np.from_dlpack(x, device="cpu").tolist() == value(from_dlpack(np.arange(9.0)))


@pytest.mark.skipif(SIMULATED, reason="The other library needs a real GPU.")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_memory_is_shared_with(library):
    other, x = pytest.importorskip(library), tf.range(4.0) * 1
    theirs = other.from_dlpack(x)
    theirs += 1
    assert value(x) == [1.0, 2.0, 3.0, 4.0]
    ours = from_dlpack(doubled := theirs * 2)
    doubled += 1
    assert value(ours + 0) == [3.0, 5.0, 7.0, 9.0]
    assert other.asarray(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)).tolist() == value(x)
