"""The op tables of the other test folders, as functions that either framework can trace."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS / "conformance"), str(TESTS / "ops")]
import numerics_cases  # noqa: E402
import op_cases  # noqa: E402
import spellings  # noqa: E402
from sweep import Recording  # noqa: E402

TABLES = {
    "ops": (op_cases.CASES, Recording(TESTS / "conformance" / "expected.npz")),
    "numerics": (numerics_cases.CASES, Recording(numerics_cases.RECORDING)),
    "spellings": (spellings.CASES, Recording(spellings.RECORDED)),
}
GROUPS = {"function": "value", "dynamic": "value", "grad_function": "grad", "grad_dynamic": "grad"}
RUNS = [
    (table, name, mode)
    for table, (_, recording) in TABLES.items()
    for name, entry in recording.index.items()
    for mode in GROUPS
    if mode in entry["modes"]
]


def traced(tf, table, name, mode):
    cases, recording = TABLES[table]
    function = cases[name].forward(tf)
    if GROUPS[mode] == "grad":
        function = cases[name].backward(tf, function, recording.get(name, "value"))
    inputs = cases[name].inputs(tf)
    specs = [tf.TensorSpec([None] * len(x.shape) if "dynamic" in mode else x.shape, x.dtype) for x in inputs]
    return tf.function(function, specs, autograph=False).get_concrete_function()
