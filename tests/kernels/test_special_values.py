"""Zeros, infinities, NaN and the ends of each range mean the same eagerly and compiled."""

import itertools

import numpy as np
import pytest
from random_steps import ALL_DTYPES

import tensorgraph as tf

FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0, np.inf, -np.inf, np.nan]
UNARY = """abs negative sign floor ceil rint sqrt rsqrt reciprocal exp expm1 log log1p tanh sigmoid sin cos tan asin
    acos atan sinh cosh asinh acosh atanh erf erfc lgamma softplus""".split()
BINARY = """add subtract multiply divide floordiv floormod pow maximum minimum atan2 multiply_no_nan divide_no_nan less
    less_equal equal""".split()


def assert_same(got, want, name):
    """Up to the last bits of a number that is not special."""
    got, want = np.array(got, np.float64), np.array(want, np.float64)
    np.testing.assert_allclose(got, want, rtol=0.01, err_msg=name)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), name)


def assert_modes_agree(function, *args):
    eager, compiled = function(*args), tf.function(function)(*args)
    for name in eager:
        assert_same(compiled[name], eager[name], name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementwise_ops(dtype):
    def every_op(x, y):
        results = {name: getattr(tf.math, name)(x) for name in UNARY} | {"relu": tf.nn.relu(x)}
        results |= {f"pow {exponent}": x**exponent for exponent in (-1, -0.5, 0, 0.5, 2, 3)}
        return results | {name: getattr(tf.math, name)(x, y) for name in BINARY}

    assert_modes_agree(every_op, *[tf.constant(side, dtype) for side in zip(*itertools.product(EDGES, EDGES))])


@pytest.mark.parametrize("run", [lambda f: f, tf.function], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "x", "y", "expected"),
    [
        (tf.pow, [-np.inf, -0.0, 4], 0.5, [np.inf, 0.0, 2]),
        (tf.pow, [-np.inf, -0.0, 4], [[0.5], [1]], [[np.inf, 0.0, 2], [-np.inf, -0.0, 4]]),
        (tf.math.floormod, [-4, 4, -0.0, 0.0], [2, -2, 3, -3], [-0.0, 0.0, -0.0, 0.0]),
    ],
)
def test_values_that_tensorflow_gives(run, dtype, op, x, y, expected):
    assert_same(run(op)(tf.constant(x, dtype), tf.constant(y, dtype)), expected, "")


@pytest.mark.parametrize("source", ALL_DTYPES)
def test_casts(source):
    # Each of the last lies just past a tie of a half type, and rounding to float32 makes it that tie.
    numbers = [*EDGES, 255.9, -129.5, 65519.999, 3e9, 1e19, -1e19, 1e300, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
    if source.is_integer:
        numbers = [0, 1, source.min, source.max, source.max // 2 + source.max // 2**9 + 3]
    with np.errstate(all="ignore"):
        x = tf.constant(np.array(numbers, source.numpy))

    def casts(x):
        return [tf.cast(x, dtype) for dtype in ALL_DTYPES]

    for got, want in zip(tf.function(casts)(x), casts(x)):
        assert str(got.numpy().tolist()) == str(want.numpy().tolist()), got.dtype


@pytest.mark.filterwarnings("error")
def test_a_sum_of_halves_overflows_without_a_warning():
    x = tf.constant([6e4, 6e4], tf.float16)
    assert float(tf.reduce_sum(x)) == float(tf.function(tf.reduce_sum)(x)) == np.inf


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32])
@pytest.mark.parametrize("scatter", [tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min])
def test_a_scatter_chooses_between_zeros_alike_in_every_mode(scatter, dtype):
    args = tf.constant([0.0, -0.0], dtype), [[0], [1]], tf.constant([-0.0, 0.0], dtype)
    assert tf.function(scatter)(*args).numpy().tobytes() == scatter(*args).numpy().tobytes()
