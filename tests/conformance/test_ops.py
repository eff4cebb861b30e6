"""Every case of op_cases.py, in every mode, against the values recorded from TensorFlow."""
from pathlib import Path

import pytest
from backends import running_on, with_backends
from op_cases import CASES
from sweep import Recording

RECORDING = Recording(Path(__file__).with_name("expected.npz"))


def test_recording_covers_the_table():
    assert sorted(RECORDING.index) == sorted(CASES)


@pytest.mark.parametrize("name,mode,backend", list(with_backends(RECORDING.pairs())))
def test_op(tf, name, mode, backend):
    with running_on(tf, backend):
        RECORDING.check(tf, CASES[name], mode)
