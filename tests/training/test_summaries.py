"""`tf.summary` and the TensorBoard extension, read back by TensorBoard's own readers."""

import io

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import parametric as pf
from tensorgraph.training import Classifier, StandardUpdater, Trainer, extensions

pytest.importorskip("tensorboard", reason="its reader is the oracle")
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray


def read(folder):
    """By tag, the plugin that shows it and its values by step, as TensorBoard's server gets them."""
    found = plugin_event_accumulator.EventAccumulator(str(folder), tensor_size_guidance={}).Reload()
    return {
        tag: (
            found.SummaryMetadata(tag).plugin_data.plugin_name,
            {event.step: make_ndarray(event.tensor_proto).tolist() for event in found.Tensors(tag)},
        )
        for tag in found.Tags()["tensors"]
    }


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_every_kind_is_read_back(tmp_path, wrap):
    pixels = np.arange(72, dtype=np.uint8).reshape(2, 3, 4, 3)

    @wrap
    def log(step):
        with tf.name_scope("train"), tf.summary.record_if(lambda: step % 2 == 0):
            written = tf.summary.scalar("loss", tf.cast(step, tf.float32) / 4, step, description="Lower is better")
        tf.summary.histogram("spread", [0.0, 1, 1, 4, np.nan], step, buckets=2)
        tf.summary.histogram("same", [3, 3], step, buckets=2)
        tf.summary.image("color", pixels, step, max_outputs=1)
        tf.summary.image("gray", [[[[-1.0], [0.5], [2.0]]]], step)
        tf.summary.text("note", tf.strings.join(["é ", tf.as_string(step)]), step)
        return written

    with tf.summary.create_file_writer(tmp_path / "new").as_default():
        assert [bool(log(tf.constant(step))) for step in range(3)] == [True, False, True]
    found = read(tmp_path / "new")
    assert found["train/loss"] == ("scalars", {0: 0, 2: 0.5})
    assert found["spread"] == ("histograms", {step: [[0, 2, 3], [2, 4, 1]] for step in range(3)})
    assert found["same"][1][0] == [[3, 3, 0], [3, 3, 2]]
    assert found["note"] == ("text", {step: f"é {step}".encode() for step in range(3)})
    decode = pytest.importorskip("PIL.Image").open
    assert found["color"][0] == "images" and found["color"][1][2][:-1] == [b"4", b"3"]
    np.testing.assert_array_equal(decode(io.BytesIO(found["color"][1][2][-1])), pixels[0])
    np.testing.assert_array_equal(decode(io.BytesIO(found["gray"][1][2][-1])), [[0, 127, 255]])


def test_steps_and_writers(tmp_path):
    writer, step = tf.summary.create_file_writer(str(tmp_path)), tf.Variable(10, dtype=tf.int64)

    @tf.function
    def loop():
        with writer.as_default(step):
            for k in tf.range(2):
                tf.summary.scalar("k", k)
                step.assign_add(5)

    loop()
    assert not tf.summary.scalar("nowhere", 1, 0) and tf.summary.experimental.get_step() is None
    with tf.summary.create_noop_writer().as_default():
        assert not tf.summary.should_record_summaries()
    with writer.as_default():
        with pytest.raises(ValueError, match="has no step"):
            tf.summary.scalar("x", 1)
        with pytest.raises(ValueError, match=r"takes a scalar, but got the shape \(2,\)"):
            tf.summary.scalar("x", [1, 2], 0)
        writer.close()
        with pytest.raises(RuntimeError, match="closed"):
            tf.summary.scalar("x", 1, 0)
    assert read(tmp_path) == {"k": ("scalars", {10: 0, 15: 1})}


def test_the_extension_writes_what_is_logged(tmp_path):
    params, batches = pf.ParameterDirectory(), [(np.eye(2, dtype=np.float32), np.arange(2))] * 3
    updater = StandardUpdater(batches, tf.optimizers.SGD(), Classifier(lambda x: pf.affine(x, 2, params["fc"])))
    log = extensions.LogReport()
    Trainer(updater, (2, "epoch"), tmp_path, [log, extensions.TensorBoard(histograms=True)]).run()
    scalars = event_accumulator.EventAccumulator(str(tmp_path)).Reload().Scalars("main/loss")
    assert {e.step: e.value for e in scalars} == pytest.approx({e["iteration"]: e["main/loss"] for e in log.log})
    assert np.sum(read(tmp_path)["fc/W"][1][6], 0)[2] == 4
