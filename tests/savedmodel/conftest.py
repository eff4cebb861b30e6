import os
import pickle
import subprocess
from pathlib import Path

import pytest

from tensorgraph.graph.context import using


@pytest.fixture(scope="session")
def tensorflow(tmp_path_factory):
    """Runs a dict of jobs of in_tensorflow.py in one process."""
    if "TF_PYTHON" not in os.environ:
        pytest.skip("set TF_PYTHON to a Python with TensorFlow")

    def run(jobs):
        exchange = tmp_path_factory.mktemp("tensorflow") / "jobs"
        exchange.write_bytes(pickle.dumps(jobs))
        subprocess.run([os.environ["TF_PYTHON"], Path(__file__).with_name("in_tensorflow.py"), exchange], check=True)
        return pickle.loads(exchange.read_bytes())

    return run


@pytest.fixture
def interpreted():
    """What is saved does not depend on the compiler, and compiling every case would be slow."""
    with using(interpreting=True):
        yield
