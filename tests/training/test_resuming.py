"""Snapshots: a run that goes on from one is the run that was never stopped."""

import json
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import parametric as pf
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions, load_snapshot, save_snapshot

HERE = Path(__file__).parent
build = runpy.run_path(str(HERE / "resumable.py"))["build"]


@pytest.fixture(autouse=True)
def _unseeded_afterwards():
    yield
    tf.random.set_seed(None)


def finish(out, seed=0):
    """The first iteration of the run, and all that it ends with."""
    trainer, params = build(out, seed)
    iterations = []
    trainer.extend(lambda trainer: iterations.append(trainer.updater.iteration))
    trainer.run()
    weights = {path: v.numpy().tolist() for path, v in params.get_parameters(grad_only=False).items()}
    log = [entry | {"elapsed_time": 0} for entry in json.loads((out / "log").read_text())]
    return iterations[:1], {"weights": weights, "log": log, "files": sorted(p.name for p in out.glob("*.index"))}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    return out, finish(out)[1]


def test_a_killed_run_ends_with_the_same_bits(unbroken, tmp_path):
    for at in ("7", "15"):  # In the middle of an epoch, and just after one that is logged but not in a snapshot.
        assert subprocess.run([sys.executable, HERE / "resumable.py", tmp_path, at]).returncode == -signal.SIGKILL
    assert finish(tmp_path, seed=1) == ([13], unbroken[1])
    assert [name for name in unbroken[1]["files"] if "snap" in name] == [f"snapshot_iter_{k}.index" for k in (16, 20)]


def test_a_finished_run_stays_finished(unbroken, tmp_path):
    assert finish(shutil.copytree(unbroken[0], tmp_path / "copy"), seed=1) == ([], unbroken[1])


def test_a_damaged_snapshot_is_passed_over_but_never_silently(unbroken, tmp_path):
    out = shutil.copytree(unbroken[0], tmp_path / "copy")
    (out / "snapshot_iter_20.data-00000-of-00001").write_bytes(b"half")
    with pytest.warns(UserWarning, match="Resuming from .*snapshot_iter_16.* damaged.*snapshot_iter_20"):
        assert finish(out) == ([17], unbroken[1])
    for path in out.glob("snapshot*.index"):
        path.write_bytes(b"")
    with pytest.raises(tf.errors.DataLossError, match="snapshot_iter"):
        finish(out)


def test_the_stored_snapshot_opens(tmp_path):
    """stored/format1 was written by `resumable.py OUT 9`, and its ending by the same release. Never edit them."""
    first, ending = finish(shutil.copytree(HERE / "stored" / "format1", tmp_path / "copy"), seed=1)
    expected = json.loads((HERE / "stored" / "format1.json").read_text())
    assert first == [9]
    assert ending["log"] == [pytest.approx(entry, rel=1e-3) for entry in expected["log"]]
    for path, value in expected["weights"].items():
        np.testing.assert_allclose(ending["weights"][path], value, atol=1e-3)


def keras_run(out, iterations, data, seed, units=5):
    tf.keras.utils.set_random_seed(seed)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Dense(units), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(2)]
    )
    trainer = Trainer(StandardUpdater(data(), tf.optimizers.Adam(), Classifier(model)), (iterations, "iteration"), out)
    trainer.extend(extensions.snapshot(autoload=True), trigger=(1, "iteration"))
    trainer.run()
    return [weight.tolist() for weight in model.get_weights()]


X, T = np.float32(np.cos(np.arange(36) ** 2).reshape(12, 3)), np.arange(12) % 2


class Shuffling:
    def __iter__(self):
        for rows in np.split(np.random.permutation(12), 3):
            yield X[rows] + np.float32(np.random.normal()), T[rows]


@pytest.mark.parametrize(
    ("data", "stop"),
    [
        (lambda: tf.data.Dataset.from_tensor_slices((X, T)).shuffle(12).batch(4).prefetch(2), 3),
        (lambda: list(zip(np.split(X, 3), np.split(T, 3))), 4),
        (Shuffling, 4),
    ],
)
def test_a_keras_model_resumes(tmp_path, data, stop):
    keras_run(tmp_path / "a", stop, data, 0)
    assert keras_run(tmp_path / "a", 7, data, 1) == keras_run(tmp_path / "b", 7, data, 0)
    with pytest.raises(
        ValueError, match=r"snapshot_iter_7.*\[3, 6\]|\[3, 6\].*snapshot_iter_7|snapshot_iter_7.*incompat"
    ):
        keras_run(tmp_path / "a", 9, data, 1, units=6)


def test_a_snapshot_of_a_model_is_a_checkpoint_of_it(tmp_path):
    params, copies = pf.ParameterDirectory(), [pf.ParameterDirectory() for _ in range(2)]
    expected = pf.affine(X, 2, params["fc"])
    save_snapshot(tmp_path / "model", params)
    load_snapshot(tmp_path / "model", copies[0])
    tf.train.Checkpoint(copies[1]).restore(tmp_path / "model")
    for copy in copies:
        np.testing.assert_array_equal(pf.affine(X, 2, copy["fc"]), expected)


class Holder:
    def __init__(self, value):
        self.value = value

    def serialize(self, serializer):
        self.value = serializer["deep"]("value", self.value)


def test_what_a_serializer_takes(tmp_path):
    value = {1: (np.float32(0.5), None), "dict": [float("inf"), "é", np.arange(2), tf.constant([b"\xff"])]}
    save_snapshot(tmp_path / "s", Holder(value))
    load_snapshot(tmp_path / "s", loaded := Holder(None))
    assert repr(loaded.value) == repr(value | {1: (0.5, None)})
    with pytest.raises(TypeError, match=r"cannot hold deep/value.*set"):
        save_snapshot(tmp_path / "s", Holder({1}))


def test_only_its_own_snapshots_are_deleted(tmp_path):
    params = pf.ParameterDirectory()
    updater = StandardUpdater([(X, T)], tf.optimizers.SGD(), Classifier(lambda x: pf.affine(x, 2, params)))
    trainer = Trainer(updater, (3, "epoch"), tmp_path / "a [folder]")
    tf.train.Checkpoint(params).write(f"{trainer.out}/model_plain")
    trainer.extend(extensions.snapshot_object(params, "model_best"))
    trainer.extend(extensions.snapshot_object(params, "model_{.updater.epoch:02}", n_retains=1))
    trainer.run()
    assert {path.stem for path in Path(trainer.out).iterdir()} == {"model_plain", "model_best", "model_03"}


def test_a_snapshot_on_error_deletes_no_other(tmp_path):
    params = pf.ParameterDirectory()
    updater = StandardUpdater([(X, T)], tf.optimizers.SGD(), Classifier(lambda x: pf.affine(x, 2, params)))
    trainer = Trainer(updater, (3, "epoch"), tmp_path, [lambda trainer: 1 / (trainer.updater.epoch - 2)])
    trainer.extend(extensions.snapshot(n_retains=1, snapshot_on_error=True))
    with pytest.raises(ZeroDivisionError):
        trainer.run()
    assert {path.stem for path in tmp_path.iterdir()} == {"snapshot_iter_1", "snapshot_iter_2"}


def test_random_state_reaches_functions_traced_before_and_after():
    def make():
        return tf.function(lambda: tf.random.uniform([2]) + tf.random.uniform([2], seed=1))

    (early := make())()
    state = json.loads(json.dumps(tf.random.experimental.get_state()))
    expected = [early().numpy().tolist(), tf.random.normal([2], seed=2).numpy().tolist()]
    for function in (early, make()):
        tf.random.set_seed(9)
        tf.random.experimental.set_state(state)
        assert [function().numpy().tolist(), tf.random.normal([2], seed=2).numpy().tolist()] == expected
