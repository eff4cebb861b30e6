"""What only a fresh process can show: the disk cache, the thread count and what is imported."""

import os
import pickle
import subprocess
import sys

import pytest

import tensorgraph as tf

STEP = """
import hashlib, sys
import numpy as np
import tensorgraph as tf

tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
rng = np.random.default_rng(0)
x, w = (tf.constant(rng.normal(size=shape), tf.float32) for shape in [(64, 20, 20, 3), (3, 3, 3, 8)])

@tf.function
def step(x, w):
    with tf.GradientTape() as tape:
        tape.watch(w)
        loss = tf.reduce_mean(tf.tanh(tf.nn.conv2d(x, w, 1, "SAME")) ** 2)
    return loss, tape.gradient(loss, w)

print(hashlib.sha256(b"".join(y.numpy().tobytes() for y in step(x, w))).hexdigest(), "numba" in sys.modules)
"""


def run(source, *args, cache):
    env = os.environ | {"TENSORGRAPH_CACHE_DIR": str(cache), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", source, *args], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """A cache that one run has filled, and that run's result."""
    cache = tmp_path_factory.mktemp("cache") / "new"
    bits, compiled = run(STEP, "1", cache=cache)
    assert compiled == "True" and cache.stat().st_mode & 0o077 == 0
    return cache, bits


@pytest.mark.parametrize("threads", ["1", "2", "5"])
def test_a_warm_cache_needs_no_numba_and_any_number_of_threads_gives_the_same_bits(warm, threads):
    cache, bits = warm
    assert run(STEP, threads, cache=cache) == [bits, "False"]


def test_numba_is_not_asked_again_for_what_it_has_compiled(warm):
    source = "import sys, tensorgraph as tf; print(int(tf.function(tf.square)(7)), 'numba' in sys.modules)"
    assert run(source, cache=warm[0]) == ["49", "False"]


def test_a_damaged_cache_only_costs_a_compile(warm):
    cache, bits = warm
    for file in cache.iterdir():
        data = file.read_bytes()
        file.write_bytes(data.replace(b"ELF", b"ELG") if b"ELF" in data else data[:50])
    assert run(STEP, "2", cache=cache) == [bits, "True"]
    assert run(STEP, "2", cache=cache) == [bits, "False"]


def test_an_unwritable_cache_only_costs_a_compile(warm, tmp_path):
    (tmp_path / "file").touch()
    assert run(STEP, "2", cache=tmp_path / "file" / "cache") == [warm[1], "True"]


def test_importing_and_eager_ops_load_nothing_heavy(tmp_path):
    loaded = run("import sys, tensorgraph as tf; tf.ones([2, 2]) @ tf.eye(2); print(*sys.modules)", cache=tmp_path)
    assert {"numba", "llvmlite", "google.protobuf", "tqdm", "ml_dtypes"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    "first",
    [
        f"import pickle; x = pickle.loads({pickle.dumps(tf.constant([1, 2]))})",
        f"import pickle; x = pickle.loads({pickle.dumps(tf.Variable([1, 2]))})",
        "from tensorgraph import Variable; x = Variable([1, 2])",
        "from tensorgraph.data import Dataset; [x] = Dataset.from_tensors([1, 2])",
        "from tensorgraph.nn import relu; x = relu([1, 2])",
    ],
    ids=["pickled tensor", "pickled variable", "one name", "data", "nn"],
)
def test_tensors_have_their_operators_however_the_package_is_entered(first, tmp_path):
    assert run(first + "; print(int(x[1] * 3))", cache=tmp_path) == ["6"]
