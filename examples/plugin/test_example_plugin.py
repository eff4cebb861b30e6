"""Tests of the plug-in once it is installed. None of them imports it."""

import subprocess
import sys

import numpy as np
import pytest

import tensorgraph as tf

X = np.float32([-30, -1, 0, 0.5, 3, 100])
MISH = X * np.tanh(np.logaddexp(0, X))


def test_the_op_and_its_gradient():
    mish, x = tf.extend.get_op("example.mish"), tf.Variable(X, dtype=tf.float32)
    with tf.GradientTape() as tape:
        y = tf.function(lambda: mish(x))()
    np.testing.assert_allclose(y, MISH, rtol=1e-6)
    slope = (mish(X.astype(float) + 1e-6) - mish(X.astype(float) - 1e-6)) / 2e-6
    np.testing.assert_allclose(tape.gradient(y, x), slope, atol=1e-5)


@pytest.mark.parametrize("size,verdict", [(3, "chosen"), (5, "its check said no")])
def test_the_kernel(size, verdict, capsys):
    square, a = tf.function(lambda a: a @ a), np.arange(size * size, dtype=np.float32).reshape(size, size)
    np.testing.assert_array_equal(square(a), a @ a)
    square.explain(a)
    assert f"tiny_matmul (priority 10): {verdict}" in capsys.readouterr().out


def test_the_scheduler(capsys):
    both = tf.function(lambda large, small: (tf.exp(large), tf.sin(small)))
    before, args = tf.config.threading.get_scheduler(), (tf.zeros(1000), tf.zeros(10))
    tf.config.threading.set_scheduler("cheapest_first")
    try:
        assert [float(tf.reduce_sum(y)) for y in both(*args)] == [1000, 0]
        both.explain(*args)
    finally:
        tf.config.threading.set_scheduler(before)
    text = capsys.readouterr().out
    assert text.index("Kernel{sin}") < text.index("Kernel{exp}")


def test_another_program_loads_a_model_that_holds_the_op(tmp_path):
    model = tf.Module()
    model.f = tf.function(lambda x: tf.extend.get_op("example.mish")(x), [tf.TensorSpec([None])])
    with pytest.warns(UserWarning, match="example.mish"):
        tf.saved_model.save(model, tmp_path)
    script = "import sys, tensorgraph as tf; print(float(tf.saved_model.load(sys.argv[1]).f([3.0])[0]))"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], timeout=300)
    assert float(printed) == pytest.approx(MISH[4])
