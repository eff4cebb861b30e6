"""Random programs and whole training steps on the GPU, against the CPU."""

import importlib
import os
import sys

import numpy as np
import pytest
from gpu_support import FULL, GPU, TESTS

import tensorgraph as tf

# isort: split
import differential
from random_programs import Program
from rounding import Tolerance

SEEDS = differential.parse_seeds(os.environ.get("TENSORGRAPH_GPU_PROGRAMS", "0:120" if FULL else "0:12"))
TINY = {"elements": 24, "rows": 3, "columns": 12, "square": 5, "batch": 2, "width": 4, "images": 2, "filters": 2}
TINY |= {"steps": 3, "hidden": 2, "tokens": 2, "model": 4}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, monkeypatch):
    program, general = Program(seed, small=True), seed % 3 == 0
    signature = [tf.TensorSpec([None] * x.ndim if general else x.shape, x.dtype) for x in program.inputs]
    concrete = tf.function(program.__call__, autograph=False).get_concrete_function(*signature, *program.passed)
    with tf.device("/CPU:0"):
        expected = differential.outcome(program, concrete)
    tolerance = Tolerance(lambda: differential.outcome(program, concrete), expected)
    monkeypatch.setattr(differential, "Executable", GPU.executable)
    run = differential.with_run_time_sizes(concrete, program.arguments(), lambda: 0) if general else concrete
    walked, replayed = (differential.outcome(program, run, interpreting=False) for _ in range(2))
    differential.compare(f"on the GPU\n{program}\n", walked, tolerance)
    assert [x.tobytes() for x in replayed] == [x.tobytes() for x in walked], program


@pytest.mark.parametrize("name", "gelu softmax layer_norm matmul lenet_step lstm_step transformer_step".split())
def test_a_workload_of_the_yardstick(name, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(TESTS.parent / "benchmarks" / "yardstick"), *sys.path])
    monkeypatch.setattr(inputs := importlib.import_module("inputs"), "SIZES", inputs.SIZES | TINY)

    def outcome(device):
        with tf.device(device):
            work, state = importlib.import_module("with_tf").build(name, tf)
            results = [work() for _ in range(2)]
            assert results[0].device.endswith(device[1:])
            return [*map(np.array, results), *state()]

    for got, want in zip(outcome("/GPU:0"), outcome("/CPU:0"), strict=True):
        np.testing.assert_allclose(got, want, 1e-3, 5e-5)
