"""What the tests of `tf.extend` share."""

import contextlib
import io
import os

import numpy as np
import pytest

import tensorgraph as tf

full = pytest.mark.skipif(not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="It takes long; CI runs it.")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def eagerly(function, *args):
    return function(*map(tf.constant, args))


def compiled(function, *args):
    return tf.function(lambda *args: function(*args))(*map(tf.constant, args))


def explained(function, *args):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        function.explain(*args)
    return text.getvalue()
