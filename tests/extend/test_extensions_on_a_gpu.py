"""Runs `gpu_extensions.py` in Numba's simulator, and compiled for a GPU but run on the CPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from extend_support import full

HERE = Path(__file__).parent
needs_extra = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="It needs the cuda extra.")


def run(*options, **settings):
    path = os.pathsep.join([str(HERE.parent / "kernels" / "cuda"), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "gpu_extensions.py", *options]
    done = subprocess.run(command, env=os.environ | settings | {"PYTHONPATH": path}, capture_output=True, timeout=900)
    assert done.returncode == 0, (done.stdout[-8000:] + done.stderr[-4000:]).decode(errors="replace")


@full
def test_in_the_simulator():
    run(NUMBA_ENABLE_CUDASIM="1")


@needs_extra
def test_compiled_for_a_gpu():
    run("-p", "really_compiled")
