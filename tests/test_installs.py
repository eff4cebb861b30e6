"""The package as it reaches users: built, and installed into clean environments outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

uv = pytest.importorskip("uv", reason="It needs the ci extra.")
pytestmark = pytest.mark.skipif(not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="It downloads packages: CI only.")
ROOT = Path(__file__).parent.parent
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TENSORGRAPH_"))}
MODEL = """
import tensorgraph as tf
double = tf.function(lambda x: x * 2, [tf.TensorSpec([None], name="x")])
tf.saved_model.save(tf.Module(), "model", signatures=double)
from tensorgraph.cli import main
"""
# For each extra, what else its page says to install, and a program that uses it.
USES = {
    "plot": ("", "import tensorgraph as tf; tf.training.extensions.PlotReport(['loss'])"),
    "onnx": ("", f"{MODEL}raise SystemExit(main(['export-onnx', 'model', 'model.onnx']))"),
    "serve": (
        "",
        f"""{MODEL}
import os, signal, threading, time
def stop():
    while not os.path.exists("socket"):
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)
threading.Thread(target=stop, daemon=True).start()
raise SystemExit(main("serve --model_name=m --model_base_path=model --port=0 --grpc_socket_path=socket".split()))
""",
    ),
    "mpi": (
        "mpich",
        """
import os, tensorgraph as tf
os.environ["UCX_NET_DEVICES"] = "lo"
assert tf.distribute.MultiWorkerMirroredStrategy().num_replicas_in_sync == 1
""",
    ),
    "cuda": (
        "",
        """
import os
os.path.exists = lambda path, exists=os.path.exists: path == "/dev/nvidiactl" or exists(path)
del os.environ["CUDA_VISIBLE_DEVICES"]
import tensorgraph as tf
try:
    tf.device("GPU:0")
except RuntimeError as error:  # There may be no driver.
    assert "pip install" not in str(error), error
import tensorgraph.kernels.cuda.intrinsics
""",
    ),
}


def run(*command, folder, check=True):
    environment = PLAIN | {"TENSORGRAPH_CACHE_DIR": str(folder / "cache"), "UV_PYTHON_DOWNLOADS": "never"}
    environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def install(folder, *requirements, python=sys.executable):
    """Returns the folder of the new environment's programs."""
    run(uv.find_uv_bin(), "venv", "--clear", "--python", python, "env", folder=folder)
    run(uv.find_uv_bin(), "pip", "install", "--python", "env", *requirements, folder=folder)
    return folder / "env" / "bin"


def assert_that_the_demo_learns(programs, folder):
    printed = run(programs / "tensorgraph", "demo", "--epochs", "3", folder=folder).stdout
    assert float(re.search(r"test accuracy: (\S+)", printed)[1]) > 0.9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each environment replaces the last, and so finds its bytecode."""
    return tmp_path_factory.mktemp("installs")


@pytest.fixture(scope="module")
def wheel(folder):
    """It is built from the source distribution, so that is checked too."""
    run(uv.find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, ROOT, folder=folder)
    [path] = folder.glob("tensorgraph-*-py3-none-any.whl")
    return path


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_wheel_runs_the_demo(version, wheel, folder):
    found = run(uv.find_uv_bin(), "python", "find", version, folder=folder, check=False)
    if found.returncode:
        pytest.skip(f"There is no Python {version} here.")
    assert_that_the_demo_learns(install(folder, wheel, python=found.stdout.strip()), folder)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This is not a git checkout.")
def test_a_git_url_installs(folder):
    assert_that_the_demo_learns(install(folder, f"tensorgraph @ git+{ROOT.as_uri()}"), folder)


@pytest.mark.parametrize("extra", USES)
def test_an_extra_is_named_if_it_is_missing_and_works_alone(extra, wheel, folder):
    others, program = USES[extra]
    (folder / "use.py").write_text(program)
    refused = run(install(folder, wheel) / "python", "use.py", folder=folder, check=False)
    assert refused.returncode and f'pip install ".[{extra}]"' in refused.stderr, refused.stderr
    run(install(folder, f"{wheel}[{extra}]", *others.split()) / "python", "use.py", folder=folder)
