"""The expressions of spellings.txt as cases of the sweep. As a script, records them from real TensorFlow."""
import re
from pathlib import Path

import numpy as np
import sweep
from sweep import A, F, Table

HERE = Path(__file__).parent
RECORDED = HERE / "spellings.npz"
INPUTS = {
    "s": F(), "v": F(4), "m": F(3, 4), "cube": F(2, 3, 4), "empty": F(0, 3),
    "n": A(2), "long": A(3, "int64"), "ids": A([2, 0, 2, 1]), "grid": A([[1, 3], [2, 0]]), "none": A([], "int32"),
    "mask": A([True, False, False, True]), "z": A([1 + 2j, 0, -3j], "complex64"),
    "unit": A([0.001, 0.2, 0.5, 0.7, 0.995], "float64"), "wide": A([-30, -1e-3, 0.5, 7.9, 16, 60], "float64"),
}
CASES = Table()
for line in (HERE / "spellings.txt").read_text().splitlines():
    if line and not line.startswith("#"):
        names = [name for name in INPUTS if re.search(rf"(?<![.\"])\b{name}\b", line)]
        function = eval(f"lambda {', '.join(['tf', *names])}: {line}", {"np": np})
        CASES.add(line, function, *[INPUTS[name] for name in names])


def record(tf):
    """A case that TensorFlow refuses is recorded as the class of its error."""
    refused, accepted = {}, Table()
    for name, case in CASES.items():
        try:
            case.run(tf, "eager")
            accepted[name] = case
        except Exception as error:
            refused[name] = {"modes": [], "error": type(error).__name__}
    index, arrays = sweep.record(tf, accepted)
    sweep.save(RECORDED, index | refused, arrays)


if __name__ == "__main__":
    import tensorflow

    record(tensorflow)
