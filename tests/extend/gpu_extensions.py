"""Custom ops and kernels on a GPU. `test_extensions_on_a_gpu.py` runs this file."""

import ctypes
import math

import numba
import numpy as np
import pytest
from extend_support import compiled, eagerly, explained, normal
from gpu_support import SIMULATED, names
from numba import cuda
from test_custom_ops import CASES, bump, close, collatz, convolve, numpy_bump, pick
from test_kernel_registry import A, B, no_kernel_stays  # noqa: F401

import tensorgraph as tf


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", CASES)
def test_both_kinds_run_there(case):
    op, reference, *args = CASES[case]
    traced = tf.function(lambda *args: op(*args) + 1)
    for _ in range(3):  # The later calls replay a graph.
        close(traced(*args), reference(*args) + 1)
    close(result := op(*args), reference(*args))
    assert "GPU" in result.device and "On the host: nothing" in explained(traced, *args)


def test_a_scalar_op_fuses():
    x = tf.constant(normal(11))
    result = tf.function(lambda x: bump(x + 1) * 2)
    assert names(result, x).count("cuLaunchKernel") == 1
    close(result(x), numpy_bump(x.numpy() + 1, 2) * 2)
    assert compiled(lambda n: tf.pad(collatz(n), [[1, 1]]), np.int32([3, 6])).numpy().tolist() == [0, 7, 8, 0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_bools_halves_and_complex_numbers():
    op = tf.extend.scalar_op(lambda x, flag: (x > 1) != flag)
    assert eagerly(op, np.float16([0, 3]), np.array([True, True])).numpy().tolist() == [True, False]
    assert eagerly(tf.extend.scalar_op(lambda z: z * z), np.complex64([1, 1 + 1j])).numpy().tolist() == [1, 2j]


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_what_may_raise_falls_back_visibly(run):
    with pytest.warns(RuntimeWarning, match="pick runs on the host and not on the GPU, because it may raise"):
        assert float(run(pick, np.float32([5, 6]), np.int32(1))) == 6
    with pytest.raises(KeyError, match="no such thing"), pytest.warns(RuntimeWarning):
        run(pick, np.float32([5, 6, 7]), np.int32(99))


def test_what_allocates_falls_back_visibly():
    op = tf.extend.array_op("(n)->()", lambda x: np.zeros(len(x))[0] + x[1], name="allocating")
    traced = tf.function(lambda x: convolve([op(x)], x))
    with pytest.warns(RuntimeWarning, match="Numba's run time"):
        assert traced(np.float32([1, 2])).numpy().tolist() == [2, 4]
    assert "allocating" in explained(traced, np.float32([1, 2])).partition("On the host:")[2]


@pytest.mark.skipif(numba.config.ENABLE_CUDASIM, reason="The simulator compiles nothing for a GPU.")
def test_what_only_the_cpu_target_knows_falls_back_visibly():
    def inverse(x):
        raise NotImplementedError

    numba.extending.overload(inverse, target="cpu")(lambda x: lambda x: 1 / math.pi / x if x else 0)
    op = tf.extend.scalar_op(lambda x: inverse(x))
    with pytest.warns(RuntimeWarning, match="CUDA target cannot compile it"):
        close(op(np.float32([0.5])), [2 / math.pi])


def test_a_kernel_for_the_gpu_replaces_cublas():
    traced = tf.function(lambda a, b: a @ b)
    close(traced(A, B), A @ B)

    @tf.extend.register_kernel("matmul", device="GPU")
    def product(a, b, out):
        for at in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            i, j = at // out.shape[1], at % out.shape[1]
            for k in range(len(b)):
                out[i, j] += 2 * a[i, k] * b[k, j]

    for _ in range(3):
        close(traced(A, B), 2 * A @ B)
    close(tf.matmul(a := normal(2, 5, 3), B), 2 * a @ B)
    with tf.device("CPU"):
        close(traced(A, B), A @ B)
    tf.extend.remove_kernel("matmul", "product")
    close(tf.matmul(a, B), a @ B)


@pytest.mark.skipif(not SIMULATED, reason="Only the simulator's memory is the host's.")
def test_a_c_function_gets_device_pointers_and_the_stream():
    calls = []

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 10)
    def library(a, b, out, *rest):
        calls.append(rest)
        ctypes.c_float.from_address(out).value = ctypes.c_float.from_address(a).value
        return 0

    tf.extend.register_kernel("matmul", library, device="GPU", dtypes=tf.float32)
    assert tf.matmul(np.stack([A, 7 * A]), B)[:, 0, 0].numpy().tolist() == [1, 7]
    assert calls == [(2, 3, 3, 2, 2, 2, 0)] * 2
