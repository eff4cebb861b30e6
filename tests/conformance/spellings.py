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
    """Records the cases that are new. One that TensorFlow refuses is recorded as the class of its error."""
    old = sweep.Recording(RECORDED)
    index = {name: entry for name, entry in old.index.items() if name in CASES}
    arrays = {key: array for key, array in old.arrays.items() if key.rsplit("/", 2)[0] in index}
    for name in CASES.keys() - index.keys():
        try:
            CASES[name].run(tf, "eager")
        except Exception as error:
            index[name] = {"modes": [], "error": type(error).__name__}
        else:
            entry, results = sweep.record(tf, {name: CASES[name]})
            index, arrays = index | entry, arrays | results
    sweep.save(RECORDED, {name: index[name] for name in CASES}, arrays)


if __name__ == "__main__":
    import tensorflow

    record(tensorflow)
