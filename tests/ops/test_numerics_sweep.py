"""The cases of numerics_cases.py, against what TensorFlow computed for them."""

import pytest
from numerics_cases import CASES, RECORDING
from sweep import Recording

import tensorgraph as tf
from tensorgraph.graph.context import using

EXPECTED = Recording(RECORDING)


@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name):
    with using(interpreting=True):  # These are compositions; the conformance sweep compiles their primitives.
        for mode in EXPECTED.index[name]["modes"]:
            EXPECTED.check(tf, CASES[name], mode)
