"""What the files named gpu_*.py share. They need a GPU or the simulator, so pytest runs them only by name."""

import os
import sys
from pathlib import Path

import pytest

import tensorgraph as tf
from tensorgraph.eager.devices import GPUS

TESTS = Path(__file__).parents[2]
sys.path += [str(TESTS / folder) for folder in ("conformance", "kernels", "ops")]

assert GPUS, "These tests need a GPU that CUDA_VISIBLE_DEVICES names, or NUMBA_ENABLE_CUDASIM=1."
GPU = next(iter(GPUS.values()))
SIMULATED = hasattr(GPU.platform, "calls")
FULL = os.environ.get("TENSORGRAPH_FULL_SWEEP") == "1"
simulated_only = pytest.mark.skipif(not SIMULATED, reason="It looks at the calls that the stand-in has recorded.")
tf.config.experimental.enable_tensor_float_32_execution(False)


def calls(function, *args):
    """The calls of the driver and the libraries that a function makes."""
    GPU.platform.calls.clear()
    result = function(*args)
    return result, [call for call in GPU.platform.calls if not call[0].startswith("cuCtx")]


def names(function, *args):
    return [call[0] for call in calls(function, *args)[1]]
