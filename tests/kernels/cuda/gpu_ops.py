"""The op tables on the GPU, against the values recorded from TensorFlow."""

import os
import zlib

import pytest
from gpu_support import FULL, TESTS

import tensorgraph as tf

# isort: split
import numerics_cases
import op_cases
from sweep import Recording

TABLES = {
    "ops": (op_cases.CASES, Recording(TESTS / "conformance/expected.npz")),
    "numerics": (numerics_cases.CASES, Recording(TESTS / "ops/numerics_expected.npz")),
}
ONE_IN = int(os.environ.get("TENSORGRAPH_GPU_SAMPLE", 8 if FULL else 40))


def is_chosen(table, name, mode):
    """The sample depends on the names alone, so new cases do not move it."""
    whole = FULL and table == "ops" and mode == "function"
    return mode != "shapes" and (whole or zlib.crc32(f"{name}-{mode}".encode()) % ONE_IN == 0)


PAIRS = [(table, *pair) for table, (_, recording) in TABLES.items() for pair in recording.pairs()]


@pytest.mark.parametrize("table,name,mode", [pair for pair in PAIRS if is_chosen(*pair)])
def test_op(table, name, mode):
    cases, recording = TABLES[table]
    recording.check(tf, cases[name], mode)
