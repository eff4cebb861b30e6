"""Layers, optimizers, losses, metrics and `fit` against real Keras: live if there is one, else as recorded."""

import os
import subprocess
from pathlib import Path

import keras_cases
import numpy as np
import pytest

FULL = "TENSORGRAPH_FULL_SWEEP" in os.environ


@pytest.fixture(scope="module")
def expected():
    return np.load(Path(__file__).with_name("keras_expected.npz"))


def check(found, expected, name):
    np.testing.assert_allclose(found, expected, rtol=3e-4, atol=3e-5, err_msg=name)


@pytest.mark.parametrize("name", keras_cases.CASES)
def test_matches_recorded_keras(name, expected):
    if name.startswith("fit") and name != "fit-two-heads" and not FULL:
        pytest.skip("set TENSORGRAPH_FULL_SWEEP=1")
    check(keras_cases.packed(keras_cases.results(name)), expected[name], name)


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_the_record_is_what_real_keras_gives(expected, tmp_path):
    subprocess.run([os.environ["TF_PYTHON"], keras_cases.__file__, tmp_path / "live.npz"], check=True)
    live = np.load(tmp_path / "live.npz")
    assert sorted(live) == sorted(expected)
    for name in live:
        check(live[name], expected[name], name)
