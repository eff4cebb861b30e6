"""Runs the GPU's tests in processes of their own: in Numba's simulator, and compiled for a GPU but run on the CPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCALARS = "elementwise or integers or values or complex or rounded"
SLOW = "vary or eager or (reductions and (shape0 or shape1 or shape2 or None))"  # They bring no new kind of kernel.
needs_extra = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="It needs the cuda extra.")


def python(*args, **settings):
    path = os.pathsep.join([str(HERE), *sys.path])
    done = subprocess.run(
        [sys.executable, *args], env=os.environ | settings | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0 and not done.stderr, done.stdout[-8000:] + done.stderr[-4000:]
    return done.stdout


def run(name, *options, **settings):
    return python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", str(HERE / name), *options, **settings)


@pytest.mark.parametrize("name", ["behaviour", "calls", "kernels", "ops", "programs"])
def test_in_the_simulator(name):
    run(f"gpu_{name}.py", NUMBA_ENABLE_CUDASIM="1")


@needs_extra
@pytest.mark.parametrize(
    "name,chosen",
    [
        ("gpu_kernels.py", f"{SCALARS} or matmul or convolution"),
        ("gpu_kernels.py", f"not ({SCALARS} or matmul or convolution or {SLOW})"),
        ("gpu_behaviour.py", "collatz or swapping or bad_index or failed_check or replays"),
        ("benchmark_kernels.py", ""),
    ],
)
def test_compiled_for_a_gpu(name, chosen):
    run(name, "-p", "really_compiled", "-k", chosen)


@needs_extra
def test_a_cubin_comes_from_the_cache_without_numba(tmp_path):
    script = """if True:
        import sys
        from tensorgraph.kernels.cuda.compiler import Source, compile_kernel
        name, cubin = compile_kernel(Source("def kernel(p):\\n    p[0] = exp(p[1])", ("f32*",)), (9, 0))
        print(name in cubin, cubin[1:4].decode(), "numba" in sys.modules)
    """
    printed = [python("-c", script, TENSORGRAPH_CACHE_DIR=str(tmp_path)).split() for _ in range(2)]
    assert printed == [["True", "ELF", "True"], ["True", "ELF", "False"]]


@pytest.mark.parametrize("visible,cause", [("", "CUDA_VISIBLE_DEVICES"), ("0", 'pip install ".[cuda]"')])
def test_the_cpu_imports_nothing_of_cuda_and_says_why_there_is_no_gpu(visible, cause):
    script = """if True:
        import os, sys
        os.path.exists = lambda path, exists=os.path.exists: path == "/dev/nvidiactl" or exists(path)
        sys.modules["numba_cuda"] = None
        import tensorgraph as tf
        try:
            tf.device("/GPU:0")
        except RuntimeError as error:
            print(error)
        two = tf.function(lambda x: x * 2)(tf.ones([]))
        print(float(two), [name for name in sys.modules if "kernels.cuda" in name])
    """
    reason, rest = python("-c", script, CUDA_VISIBLE_DEVICES=visible).splitlines()
    assert reason.startswith("There is no device /GPU:0, only /device:CPU:0. ") and cause in reason
    assert rest == "2.0 []"
