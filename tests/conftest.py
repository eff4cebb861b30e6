"""Settings for the whole suite."""

import compileall
import os
import sys
import tempfile
from pathlib import Path

import pytest

os.environ["TENSORGRAPH_VERIFY"] = "1"  # The verifier runs after every pass.
os.environ["TENSORGRAPH_PLUGINS"] = ""  # One that is installed would change the kernels.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # A GPU would be the default device. benchmarks/gpu.py tests on it.


def pytest_configure(config):
    """Many tests start a Python, which would compile the package anew if it has been told to write no bytecode."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(__file__).parent.parent / "tensorgraph", quiet=2)


@pytest.fixture(scope="session", autouse=True)
def private_code_cache():
    """Unless one is chosen, the tests neither use nor fill the user's cache."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("TENSORGRAPH_CACHE_DIR", folder)
        yield


@pytest.fixture(autouse=True)
def unseeded():
    """A seed that one test sets does not reach the next."""
    yield
    if streams := sys.modules.get("tensorgraph.ops.random.streams"):
        streams.set_seed(None)
