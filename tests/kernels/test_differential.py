"""Random programs give the same results eagerly, interpreted and compiled, with known sizes and without.

TENSORGRAPH_PROGRAMS=start:stop picks other seeds.
"""

import os

import numpy as np
import pytest
from random_programs import Program

import tensorgraph as tf
from tensorgraph.graph.context import using
from tensorgraph.graph.spec import Spec
from tensorgraph.kernels.executable import Executable

SEEDS = range(*map(int, os.environ.get("TENSORGRAPH_PROGRAMS", "0:80").split(":")))


def with_run_time_sizes(concrete, inputs):
    """Compiles the version that calls of varying shapes end up with."""
    symbols = {}
    specs = [Spec(x.dtype, tuple(symbols.setdefault(n, -1 - len(symbols)) for n in x.shape)) for x in inputs]
    captured = concrete.captured_inputs
    program = Executable(concrete.graph, specs + [x.spec for x in captured], len(symbols))
    return program.runner(list(symbols))(*inputs, *captured)


@pytest.mark.parametrize("seed", SEEDS)
def test_modes_agree(seed):
    with using(interpreting=True):
        program = Program(seed)
    inputs = [tf.constant(x) for x in program.inputs]
    loose = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in inputs]
    traced = tf.function(program.__call__, autograph=False)
    general = tf.function(program.__call__, autograph=False).get_concrete_function(*loose)

    def outcome(function, interpreting=False):
        program.reset()
        with using(interpreting=interpreting):
            return [x.numpy() for x in (*function(*inputs), *program.variables)]

    expected = outcome(program, interpreting=True)
    modes = {
        "interpreted": lambda: outcome(general, interpreting=True),
        "compiled": lambda: outcome(traced),
        "run-time sizes": lambda: outcome(lambda *inputs: with_run_time_sizes(general, inputs)),
    }
    tolerance = {"float64": 1e-7, "float32": 3e-3}.get(program.dtype, 0)
    for mode, run in modes.items():
        for k, (got, want) in enumerate(zip(run(), expected, strict=True)):
            message = "\n".join([f"{mode}, result {k}", *program.log])
            scale = tolerance * max(1, np.abs(want).max(initial=0))
            np.testing.assert_allclose(got, want, 0, scale, err_msg=message, strict=True)
