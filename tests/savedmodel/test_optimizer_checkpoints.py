"""Optimizers and Keras models in a tf.train.Checkpoint, ours and real Keras's."""

import os
import subprocess
from pathlib import Path

import keras_checkpoints
import numpy as np
import pytest

import tensorgraph as tf

THEIRS = Path(__file__).with_name("from_tensorflow") / "keras_checkpoints"
pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.parametrize("built", [True, False])
@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "traced"])
def test_adam_goes_on_from_the_slots_of_keras_2(built, wrap):
    w, optimizer = tf.Variable(tf.zeros(3)), tf.keras.optimizers.Adam()
    if built:
        optimizer.build([w])
    status = tf.train.Checkpoint(model=tf.train.Checkpoint(w=w), optimizer=optimizer).read(THEIRS / "keras_2_adam")
    wrap(lambda: optimizer.apply_gradients([(w * w, w)]))()
    status.assert_existing_objects_matched()
    np.testing.assert_allclose(w, [0.61013412, 1.60358155, 2.60207796], 1e-5)


def test_a_hyperparameter_is_saved_once_it_has_changed(tmp_path):
    optimizer = tf.keras.optimizers.Adam(beta_2=0.75)
    optimizer.beta_1 = 0.5
    for beta_2 in (0.25, 0.125):
        prefix = tf.train.Checkpoint(optimizer=optimizer).write(tmp_path / "c")
        optimizer = tf.keras.optimizers.Adam(beta_2=beta_2)
        optimizer.epsilon = 1e-3
        tf.train.Checkpoint(optimizer=optimizer).read(prefix).assert_consumed()
        assert (float(optimizer.beta_1), float(optimizer.beta_2)) == (0.5, beta_2)


@pytest.mark.parametrize("built", [True, False])
@pytest.mark.parametrize("name", keras_checkpoints.MODELS)
def test_training_goes_on_from_a_checkpoint_of_real_keras_and_from_ours(name, built, tmp_path):
    # Keras saves the layers of a plain list only through the optimizer, so neither can fill them before its first step.
    keras_checkpoints.read(tf, name, THEIRS, built or name == "subclassed")
    keras_checkpoints.write(tf, name, tmp_path)
    keras_checkpoints.read(tf, name, tmp_path, built)


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_real_keras_goes_on_from_ours(tmp_path):
    for name in keras_checkpoints.MODELS:
        keras_checkpoints.write(tf, name, tmp_path)
    subprocess.run([os.environ["TF_PYTHON"], keras_checkpoints.__file__, "read", tmp_path], check=True)


@pytest.mark.parametrize("built", [True, False])
def test_an_optimizer_of_other_variables_does_not_mix_up_the_model(built, tmp_path):
    def state(**values):
        layers = {name: tf.train.Checkpoint(w=tf.Variable(value)) for name, value in values.items()}
        return tf.train.Checkpoint(model=tf.train.Checkpoint(**layers), optimizer=tf.keras.optimizers.SGD())

    old, new = state(a=1.0, b=2.0, dropped=3.0), state(a=0.0, b=0.0, added=0.0)
    old.optimizer.build([old.model.a.w, old.model.b.w, old.model.dropped.w])
    trained = [new.model.b.w, new.model.added.w, new.model.a.w]
    new.optimizer.build(trained if built else [])
    new.read(old.write(tmp_path / "c")).expect_partial()
    new.optimizer.build(trained)
    assert [float(v) for v in trained] == [2, 0, 1]
