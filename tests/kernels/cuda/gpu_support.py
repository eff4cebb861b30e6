"""What the files named gpu_*.py share. They need a GPU or the simulator, so pytest runs them only by name."""

import atexit
import json
import os
import sys
from pathlib import Path

import pytest

import tensorgraph as tf
from tensorgraph.eager.devices import GPUS
from tensorgraph.kernels.cuda import program
from tensorgraph.kernels.cuda.source import Geometry

TESTS = Path(__file__).parents[2]
sys.path += [str(TESTS / folder) for folder in ("conformance", "kernels", "ops")]

assert GPUS, "These tests need a GPU, or NUMBA_ENABLE_CUDASIM=1."
GPU = next(iter(GPUS.values()))
SIMULATED = hasattr(GPU.platform, "calls")
FULL = os.environ.get("TENSORGRAPH_FULL_SWEEP") == "1"
simulated_only = pytest.mark.skipif(not SIMULATED, reason="It looks at the calls that the stand-in has recorded.")
tf.config.experimental.enable_tensor_float_32_execution(False)


def calls(function, *args):
    """The calls of the driver and the libraries that a function makes."""
    GPU.platform.calls.clear()
    result = function(*args)
    return result, [call for call in GPU.platform.calls if call[0] != "cuCtxSetCurrent"]


def names(function, *args):
    return [call[0] for call in calls(function, *args)[1]]


def _keep_sources(folder):
    """Leaves each kernel of this process in a file, as it would be for a real GPU."""
    sources, render, load = {}, program.render, GPU.platform.compile
    simulated = set()

    def rendered(nest, geometry, *rest):
        sources.update(dict.fromkeys(launch.source for launch in render(nest, Geometry(), *rest)))
        launches = render(nest, geometry, *rest)
        simulated.update(launch.source for launch in launches)
        return launches

    def loaded(source, capability):
        if source not in simulated:
            sources[source] = None
        return load(source, capability)

    program.render, GPU.platform.compile = rendered, loaded
    atexit.register(lambda: Path(folder, f"{os.getpid()}.json").write_text(json.dumps(list(sources))))


if SIMULATED and "TENSORGRAPH_KERNELS_DIR" in os.environ:
    _keep_sources(os.environ["TENSORGRAPH_KERNELS_DIR"])
