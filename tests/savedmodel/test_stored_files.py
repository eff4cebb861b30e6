"""What a release wrote opens in every later one.

`stored/VERSION` is never changed. To add the folder of a new release, run `python test_stored_files.py VERSION`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from saved_programs import PROGRAMS
from test_saved_models import Rounding, counter, with_assets

import tensorgraph as tf

STORED = Path(__file__).with_name("stored")
RELEASES = sorted(path.name for path in STORED.iterdir())
pytestmark = pytest.mark.usefixtures("interpreted")
SAVED = ["conv2d_padded", "pools", "slices", "loop_with_branch_and_array", "random_numbers", "sorts", "nested_loops"]


def training_state(fill):
    model = tf.Module()
    model.layers = [{"w": tf.Variable([[fill, 2 * fill]], dtype=tf.float16)}, tf.Variable(str(fill))]
    rows = iter(tf.data.Dataset.range(8).shuffle(4, seed=1).batch(2))
    return tf.train.Checkpoint(model=model, rows=rows, generator=tf.random.Generator.from_seed(fill))


def write(folder):
    state = training_state(3)
    next(state.rows)
    state.save(folder / "checkpoints" / "run")
    arrays = {"rows": np.stack(list(state.rows)), "draw": state.generator.uniform([2]).numpy()}
    root = tf.Module()
    root.total = tf.Variable(1.0)
    root.add = tf.function(lambda x: {"total": root.total.assign_add(x)}, [tf.TensorSpec([])])
    for name in SAVED:
        function, inputs, _ = PROGRAMS[name]
        specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in inputs]
        setattr(root, name, tf.function(partial(function, tf), specs, autograph=False))
        arrays |= {f"{name}/in/{k:02}": x for k, x in enumerate(inputs)}
        results = function(tf, *map(tf.constant, inputs))
        arrays |= {f"{name}/out/{k:02}": y.numpy() for k, y in enumerate(results)}
    with tempfile.TemporaryDirectory() as source:
        root.files, root.counter, root.rounding = with_assets(Path(source)), counter(), Rounding()
        tf.saved_model.save(root, folder / "model", signatures=root.add)
    np.savez_compressed(folder / "expected.npz", **arrays)


@pytest.mark.parametrize("release", RELEASES)
def test_checkpoint(release):
    state, expected = training_state(0), dict(np.load(STORED / release / "expected.npz"))
    state.restore(tf.train.latest_checkpoint(STORED / release / "checkpoints")).assert_consumed()
    assert [v.numpy().tolist() for v in state.model.variables[:1]] == [[[3, 6]]]
    assert state.model.layers[1].numpy() == b"3"
    np.testing.assert_array_equal(list(state.rows), expected["rows"])
    np.testing.assert_array_equal(state.generator.uniform([2]), expected["draw"])


@pytest.mark.parametrize("release", RELEASES)
def test_saved_model(release):
    loaded, arrays = (tf.saved_model.load(STORED / release / "model"), dict(np.load(STORED / release / "expected.npz")))
    assert float(loaded.signatures["serving_default"](x=2.0)["total"]) == float(loaded.total) == 3
    for name in {key.partition("/")[0] for key in arrays if "/" in key}:
        inputs, outputs = (
            [arrays[k] for k in sorted(arrays) if k.startswith(f"{name}/{side}")] for side in ("in", "out")
        )
        for got, want in zip(getattr(loaded, name)(*inputs), outputs, strict=True):
            np.testing.assert_allclose(got, want, 2e-4, 2e-4, err_msg=name, strict=True)


@pytest.mark.parametrize("release", RELEASES[1:])
def test_assets_tables_and_gradients(release):
    loaded = tf.saved_model.load(STORED / release / "model")
    assert [loaded.files.read(key).numpy() for key in "xy"] == [b"x\ny\nleaf", b"otherleaf"]
    assert [int(loaded.counter.count(key)) for key in "aab"] == [6, 7, 1]
    with tf.GradientTape() as tape:
        y = loaded.rounding([1.0, 1.0])
    np.testing.assert_allclose(tape.gradient(y, loaded.rounding.weights[0]), np.cos([1.3, 2]), 1e-6)


if __name__ == "__main__":
    (STORED / sys.argv[1]).mkdir()
    write(STORED / sys.argv[1])
