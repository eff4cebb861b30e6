"""The calls that the driver, cuBLAS and cuDNN get, as the simulator's stand-in records them."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_support import GPU, calls, names, simulated_only

import tensorgraph as tf
from tensorgraph.kernels.cuda import cudnn, graphs
from tensorgraph.kernels.cuda.arrays import DeviceArray
from tensorgraph.kernels.cuda.device import find_devices
from tensorgraph.kernels.cuda.gpu import Memory
from tensorgraph.kernels.cuda.libraries import C, made
from tensorgraph.kernels.cuda.simulator import Simulator, driver
from tensorgraph.kernels.cuda.simulator.driver import FakeDriver, Refused
from tensorgraph.kernels.cuda.source import Source

pytestmark = simulated_only
WAITS = {"cuMemcpyDtoH_v2", "cuMemcpyHtoD_v2", "cuStreamSynchronize"}


def ones(*shape, dtype="float32"):
    return tf.ones(shape, dtype) * 1


def only(name, function, *args):
    [found] = [call[1:] for call in calls(function, *args)[1] if call[0] == name]
    return found


def test_eager_ops_and_variables_stay_on_the_device():
    v, x = tf.Variable(ones(2, 3)), ones(3, 3)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax(tf.reshape(v, [tf.shape(v)[0], -1]) @ x) * x[0])
        v.assign_sub(0.1 * tape.gradient(loss, v))

    assert WAITS.isdisjoint(names(step))


def test_memory_is_freed_in_order_after_its_last_launch():
    function, x = tf.function(lambda x: tf.exp(x) @ x + 1), ones(2, 2)
    x @ x
    made_calls = [call for call in calls(function, x)[1] if "Module" not in call[0] and "Set" not in call[0]]
    assert [call[0].removeprefix("cu").removeprefix("Mem") for call in made_calls] == (
        "AllocAsync LaunchKernel AllocAsync blasGemmEx FreeAsync AllocAsync LaunchKernel FreeAsync".split()
    )
    product = made_calls[3]
    assert [made_calls[4][1:], made_calls[7][1:]] == [(product[11], None), (product[15], None)]


def test_garbage_is_collected_before_memory_is_refused(monkeypatch):
    gc.collect()
    monkeypatch.setattr(driver, "MEMORY_BYTES", GPU.platform.driver.used + 1000)
    GPU.enter()
    (cycle := [Memory(GPU, 800)]).append(cycle)
    del cycle
    made_calls = names(Memory, GPU, 800)
    assert made_calls.index("cuStreamSynchronize") < made_calls.index("cuMemPoolTrimTo")
    assert made_calls[-1] == "cuMemAllocAsync"


def test_borrowed_memory_goes_back_only_when_the_gpu_has_read_it():
    class Theirs:
        __cuda_array_interface__ = (kept := ones(4)).__cuda_array_interface__

        def __dlpack_device__(self):
            return 13, 0  # kDLCUDAManaged

        def __del__(self):
            GPU.platform.calls.append(("released",))

        __dlpack__ = None

    made_calls = names(lambda: tf.constant(Theirs()))
    assert made_calls[-3:] == ["cuMemcpyDtoDAsync_v2", "cuStreamSynchronize", "released"]


def recurrent(xs, w):
    with tf.GradientTape() as tape:
        h = xs[0]
        for x in xs:
            h = tf.tanh(h @ w + x)
    return w.assign_sub(tape.gradient(h, w))


def halving(xs, w):
    while tf.reduce_sum(xs) > 1:
        xs = xs / 2 if xs[0, 0, 0] > 0.3 else xs @ w / 8
    return xs


@pytest.mark.parametrize("function,conditionals", [(recurrent, 0), (halving, 2)])
def test_a_steady_call_is_one_graph(function, conditionals):
    compiled, xs, w = tf.function(function), ones(3, 2, 2), tf.Variable(ones(2, 2))
    assert WAITS.isdisjoint(names(compiled, xs, w)) == (not conditionals)
    assert names(compiled, xs, w).count("cuGraphAddNode_v2") == conditionals
    w.assign(np.ones((2, 2), np.float32))
    copy = "cuMemcpyDtoDAsync_v2"
    assert names(compiled, xs, w) == ["cuMemAllocAsync", "cuGraphLaunch", copy]
    assert names(compiled, xs + 0, w) == ["cuMemAllocAsync", copy, "cuGraphLaunch", copy]


def test_a_call_with_a_check_waits_once():
    compiled, x, indices = (
        tf.function(lambda x, i: tf.gather(x, i) / tf.gather(x, 2 - i)),
        ones(3),
        ones(9, dtype="int32"),
    )
    assert [sum(map(WAITS.__contains__, names(compiled, x, indices))) for _ in range(3)] == [1, 1, 1]


def test_a_loop_updates_its_array_in_place():
    @tf.function
    def fill(x):
        items = tf.TensorArray(tf.float32, 6)
        for i in tf.range(6):
            items = items.write(i, x * tf.cast(i, tf.float32))
        return items.stack()

    assert "cuMemcpyDtoDAsync_v2" not in names(fill, ones(2))


def test_a_call_is_walked_if_the_driver_refuses_its_graph(monkeypatch):
    monkeypatch.setattr(graphs, "ConditionalNode", lambda *args, **fields: (ctypes.c_int64 * 32)())
    compiled, xs, w = tf.function(halving), ones(1, 2, 2), ones(2, 2)
    expected = compiled(xs, w).numpy().tolist()
    with pytest.warns(UserWarning, match="halving runs without a CUDA graph: cuGraphAddNode_v2 failed"):
        assert compiled(xs, w).numpy().tolist() == expected
    assert "cuGraphCreate" not in names(compiled, xs, w)


@pytest.mark.parametrize(
    "function,a,b,expected",
    [  # The two transposes, m, n, k, and the three leading dimensions. cuBLAS gets b first.
        (lambda a, b: a @ b, (2, 3), (3, 4), (0, 0, 4, 2, 3, 4, 3, 4)),
        (lambda a, b: tf.matmul(a, b, transpose_a=True), (3, 2), (3, 4), (0, 1, 4, 2, 3, 4, 2, 4)),
        (lambda a, b: a @ tf.transpose(b), (2, 3), (4, 3), (1, 0, 4, 2, 3, 3, 3, 4)),
        (lambda a, b: a[:, 1:4] @ b[1:], (2, 7), (4, 5), (0, 0, 5, 2, 3, 5, 7, 5)),
        (lambda a, b: a @ b, (5, 2, 3), (3, 4), (0, 0, 4, 10, 3, 4, 3, 4)),
    ],
)
def test_a_product_reads_views_and_variables_where_they_are(function, a, b, expected):
    made_calls = calls(tf.function(function), ones(*a), tf.Variable(ones(*b)))[1]
    [call] = [call for call in made_calls if call[0] in ("cublasGemmEx", "cuLaunchKernel")]
    assert (*call[2:7], call[10], call[13], call[17]) == expected


def test_tf32_follows_the_switch_also_in_a_graph():
    x, images, switch = ones(2, 2), ones(1, 2, 2, 2), tf.config.experimental.enable_tensor_float_32_execution
    compiled = tf.function(lambda x: x @ x)
    try:
        for enabled, compute, math in (True, C.CUBLAS_COMPUTE_32F_FAST_TF32, 0), (False, C.CUBLAS_COMPUTE_32F, 3):
            switch(enabled)
            assert only("cublasGemmEx", compiled, x)[-2] == only("cublasGemmEx", compiled, x)[-2] == compute
            assert only("cudnnSetConvolutionMathType", tf.nn.conv2d, images, ones(1, 1, 2, 7), 1, "VALID")[1] == math
    finally:
        switch(False)


def test_the_descriptors_of_a_convolution():
    plan = cudnn.Convolution(GPU, "Forward", tf.float16, (2, 7, 9, 4, 3, 5, 2, 6, 2, 4, 9, 6, 1, 2, 2, 1, 1, 1), True)
    x, w, y, how = (GPU.platform.driver.objects[handle] for handle in (*plan.described, plan.sliding))
    assert (x["sizes"], x["strides"], y["sizes"], y["strides"]) == (
        [2, 4, 7, 9],
        [252, 1, 36, 4],
        [2, 6, 4, 9],
        [216, 1, 54, 6],
    )
    assert (w["sizes"], w["last"], w["type"]) == ([6, 2, 3, 5], True, C.CUDNN_DATA_HALF)
    assert (how["padding"], how["strides"], how["groups"], how["flips"]) == ([1, 2], [2, 1], 2, False)
    assert (how["type"], how["math"], plan.algorithm) == (C.CUDNN_DATA_FLOAT, C.CUDNN_TENSOR_OP_MATH, 1)
    handles = {*plan.described, plan.sliding}
    del plan
    assert handles.isdisjoint(GPU.platform.driver.objects)


def launch(body):
    GPU.enter()
    array = DeviceArray.empty(GPU, [8], tf.float32)
    GPU.launch(Source(f"def kernel(p):\n    {body}", ("f32*",)), [array.address])(None)


def in_another_thread():
    with ThreadPoolExecutor() as pool:
        pool.submit(GPU.driver.cuStreamSynchronize, None).result()


def test_any_thread_can_free_memory_during_a_launch():
    GPU.enter()
    garbage = [Memory(GPU, 8), graphs.CudaGraph(GPU, [], None, None)]
    with ThreadPoolExecutor() as pool, GPU.platform._lock:
        pool.submit(garbage.clear).result(timeout=30)


def allocate_in_a_capture():
    allocate = lambda stream: made(GPU.driver.cuMemAllocAsync, 8, stream)  # noqa: E731
    graphs.CudaGraph(GPU, [allocate], None, None)


@pytest.mark.parametrize(
    "misuse,reason",
    [
        (lambda: launch("p[8] = f32(0)"), "access at 8"),
        (lambda: launch("p[0] = p[-1]"), "access at -1"),
        (lambda: launch("load4(p, 2)"), "misaligned"),
        (lambda: launch("p[0] = f64(1)"), "float64 is stored"),
        (lambda: GPU.download(np.empty(1), DeviceArray.empty(GPU, [2], tf.float32).address), "not allocated"),
        (in_another_thread, "no current context"),
        (allocate_in_a_capture, "must not allocate"),
    ],
)
def test_the_stand_in_is_strict(misuse, reason):
    GPU.enter()
    with pytest.raises(tf.errors.InternalError, match=reason):
        misuse()


def refuse_to_start(self, flags):
    raise Refused("no CUDA-capable device is detected", 100)


def lack_the_library(self, name):
    raise OSError("libcuda.so.1: cannot open shared object file")


def be_a_volta(self, out, attribute, device):
    ctypes.c_int.from_address(out).value = 7 * (attribute == C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)


def be_old(self, out):
    ctypes.c_int.from_address(out).value = 12040


@pytest.mark.parametrize(
    "owner,name,replacement,reason",
    [
        (Simulator, "library", lack_the_library, "driver cannot be used: libcuda"),
        (FakeDriver, "cuDriverGetVersion", be_old, "CUDA 12.4, and 13.0 is needed"),
        (FakeDriver, "cuDeviceGetAttribute", be_a_volta, "compute capability of 7.5"),
        (FakeDriver, "cuInit", refuse_to_start, "no CUDA-capable device"),
    ],
)
def test_the_reason_for_having_no_gpu_is_given(owner, name, replacement, reason, monkeypatch):
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(tf.errors.UnavailableError, match=reason):
        find_devices(simulated=True)


def test_an_extra_without_its_compiler_is_named(monkeypatch):
    monkeypatch.setattr(GPU.platform, "compile", lambda *args: __import__("absent_nvvm"))
    with pytest.raises(tf.errors.UnavailableError, match=r"pip install .*\[cuda\]"):
        launch("p[5] = f32(5)")
