import fcntl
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


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, make)` is `make(folder)`, computed by whichever worker asks first."""
    base = tmp_path_factory.getbasetemp()

    def shared(name, make):
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
        folder.mkdir(exist_ok=True)
        with open(folder / "result.pickle", "a+b") as result:
            fcntl.flock(result, fcntl.LOCK_EX)
            if not result.seek(0, os.SEEK_END):
                result.write(pickle.dumps(make(folder)))
            result.seek(0)
            return pickle.load(result)

    return shared


@pytest.fixture
def interpreted():
    """What is saved does not depend on the compiler, and compiling every case would be slow."""
    with using(interpreting=True):
        yield
