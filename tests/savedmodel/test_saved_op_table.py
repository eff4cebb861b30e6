"""The conformance table's ops and their gradients after saving, against the values recorded from TensorFlow.

Real TensorFlow runs every case. Without it a sample is loaded here, unless TENSORGRAPH_FULL_SWEEP is set.
"""

import functools
import os
import sys
from pathlib import Path

import pytest

import tensorgraph as tf

CONFORMANCE = Path(__file__).parents[1] / "conformance"
sys.path.append(str(CONFORMANCE))
from op_cases import CASES  # noqa: E402
from sweep import Recording, compare  # noqa: E402

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("ignore:Every gradient is None")]
RECORDING = Recording(CONFORMANCE / "expected.npz")
# The rank of their result depends on a value or on a size.
REFUSED = ["reduce_sum:tensor_axis", "squeeze", "gather_nd", "gather_nd:slices", "gather_nd:batch"]
# TensorFlow's kernel needs the groups split, for which their number must be known.
FIXED_SIZES = ("nn.depthwise_conv2d", "nn.separable_conv2d", "squeeze", "gather_nd")
RUNS = [
    (name, group)
    for name, entry in RECORDING.index.items()
    for group, mode in [("value", "function"), ("grad", "grad_function")]
    if mode in entry["modes"] and name != "reduce_sum:tensor_axis"
]


def export(name, group, free, folder):
    case, root = CASES[name], tf.Module()
    function = case.forward(tf)
    if group == "grad":
        function = case.backward(tf, function, RECORDING.get(name, "value"))
    specs = [tf.TensorSpec([None] * x.ndim if free else x.shape, x.dtype) for x in case.inputs(tf)]
    root.run = tf.function(function, specs, autograph=False)
    tf.saved_model.save(root, folder, signatures={})
    return str(folder)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(name, group):
        mode = "dynamic" if group == "value" else "grad_dynamic"
        free = mode in RECORDING.index[name]["modes"] and not name.startswith(FIXED_SIZES)
        return export(name, group, free, tmp_path_factory.mktemp("op"))

    return save


def check(name, group, results):
    compare(results, RECORDING.get(name, group), CASES[name].tol, scale=1 if group == "value" else 4)


@pytest.mark.parametrize(("name", "group"), RUNS if os.environ.get("TENSORGRAPH_FULL_SWEEP") else RUNS[::9])
def test_loaded_here(saved, name, group):
    check(name, group, tf.saved_model.load(saved(name, group)).run(*CASES[name].inputs(tf)))


@pytest.mark.parametrize("name", REFUSED)
def test_a_rank_that_only_a_run_can_tell_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=name.partition(":")[0] + ".*op_cases.py.*known in the trace"):
        export(name, "value", True, tmp_path)
    assert not os.listdir(tmp_path)


def test_loaded_by_tensorflow(tensorflow, saved):
    inputs = {name: [x.numpy() for x in case.inputs(tf)] for name, case in CASES.items()}
    results = tensorflow({run: ("as_object", saved(*run), "run", inputs[run[0]]) for run in RUNS})
    assert {run: error for run, error in results.items() if isinstance(error, str)} == {}
    for run, arrays in results.items():
        print(run)  # Shows which one failed.
        check(*run, [None if x is None else tf.constant(x) for x in arrays])
