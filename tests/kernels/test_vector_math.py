"""Our own math functions against NumPy in a wider type, and halves against NumPy's rounding.

benchmarks/accuracy.py checks every float32.
"""

import ctypes.util
import os

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.kernels.cpu import math as ours


def from_library(name):
    """The C library's function of a long double, which is other code than that of a double."""
    function = ctypes.CFUNCTYPE(ctypes.c_longdouble, ctypes.c_longdouble)(
        (f"{name}l", ctypes.CDLL(ctypes.util.find_library("m")))
    )
    return lambda x: np.array(list(map(function, x.astype(np.float64).tolist())))


FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": from_library("erf"),
    "erfc": from_library("erfc"),
    "sigmoid": lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))),
}
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 88.7, 88.8, -87.4, -103.9, 709.7, 709.8, -745.1, 8.49460411]


def samples(dtype):
    """An even stride through all bit patterns, many values where the functions bend, and the special ones."""
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    anywhere = (np.arange(2**18, dtype=f"u{size}") * (2 ** (8 * size - 18) - 1)).view(dtype)
    bends = [rng.uniform(-limit, limit, 100_000) for limit in (1e-3, 1, 4, 20, 110, 750)]
    bends.append(rng.integers(2**19, size=100_000) * (np.pi / 2))
    return np.concatenate([anywhere, *bends, SPECIAL], dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ours.FUNCTIONS)
def test_within_four_ulp(name, dtype):
    if dtype == "float64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("this platform has no type wider than float64")
    x = samples(dtype)
    got = tf.function(getattr(tf.math, name))(x).numpy()
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](x.astype(np.longdouble if dtype == "float64" else np.float64))
        rounded = exact.astype(dtype)
    ordinary = np.isfinite(rounded) & (x != 0)
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(rounded[x == 0]))
    assert np.max(np.abs(got[ordinary] - exact[ordinary]) / np.spacing(np.abs(rounded[ordinary]))) <= 4


@pytest.mark.parametrize("name", "exp log sqrt sin cos tan sinh cosh tanh sigmoid reciprocal abs asinh".split())
def test_complex_functions(name):
    parts = np.random.default_rng(0).normal(size=(2, 100)) * 3
    z = np.append(parts[0] + 1j * parts[1], [-4, 4, 30 + 1j, -30j])
    expected = 1 / (1 + np.exp(-z)) if name == "sigmoid" else getattr(np, name)(z)
    np.testing.assert_allclose(tf.function(getattr(tf.math, name))(z), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_halves_convert_exactly(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype.as_numpy_dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(tf.function(lambda x: tf.cast(x, tf.float32))(every), wide)
        ordered = np.sort(wide[np.isfinite(wide)])
        ties = ordered[1:] / 2 + ordered[:-1] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, np.float32(0)), samples("float32")])
        got = tf.function(lambda x: tf.cast(x, dtype))(x).numpy()
        np.testing.assert_array_equal(got.astype(np.float32), x.astype(dtype.as_numpy_dtype).astype(np.float32))


def test_each_op_on_halves_is_rounded():
    x = np.float16([2048, 1000, 0.1])
    np.testing.assert_array_equal(tf.function(lambda x: (x + 1) - x)(x), (x + np.float16(1)) - x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_float_to_integer_is_the_same_in_every_mode(dtype):
    x = tf.constant([0.9, -1.9, 300.5, 3e9, -3e9, 1e19, 1e30, np.inf, -np.inf, np.nan] * 2)
    np.testing.assert_array_equal(tf.function(lambda x: tf.cast(x, dtype))(x), tf.cast(x, dtype))


def test_the_smallest_integer_divided_by_minus_one_wraps():
    x, y = tf.constant([-(2**31), 7] * 5), tf.constant([-1, -2] * 5)
    quotient, rest = tf.function(lambda x, y: (x // y, x % y))(x, y)
    assert quotient.numpy().tolist() == [-(2**31), -4] * 5 and rest.numpy().tolist() == [0, -1] * 5


@pytest.mark.parametrize("shape,axis", [([10**7], 0), ([10**6, 8], 0), ([3, 10**6], 1)])
def test_long_sums_stay_accurate(shape, axis):
    x = np.random.default_rng(0).random(shape, np.float32)
    got = tf.function(lambda x: tf.reduce_sum(x, axis))(x)
    np.testing.assert_allclose(got, x.sum(axis, np.float64), rtol=1e-6)


def test_power_is_within_an_ulp():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-103, 88, 50_000)), 1 + rng.normal(size=50_000) / 1e4]).astype(np.float32)
    y = (rng.uniform(-110, 95, len(x)) / (np.log(x, dtype=float) + 1e-9)).astype(np.float32)
    special = np.float32([0, -0.0, 1, -1, -2.5, 3, 0.5, np.inf, -np.inf, np.nan])
    x, y = np.append(x, special.repeat(10)), np.append(y, np.tile(special, 10))
    with np.errstate(all="ignore"):
        exact = np.power(x, y, dtype=float).astype(np.float32)
    got = tf.function(tf.pow)(x, y).numpy()
    np.testing.assert_array_max_ulp(got[~np.isnan(exact)], exact[~np.isnan(exact)], 1)
    assert np.isnan(got[np.isnan(exact)]).all()


@pytest.mark.parametrize("general", [False, True], ids=["fixed size", "run-time size"])
@pytest.mark.parametrize("terms", ["uniform", "equal"])
def test_a_very_long_sum_is_about_as_accurate_as_numpys(terms, general):
    count = 10**8 if os.environ.get("TENSORGRAPH_FULL_SWEEP") else 10**7
    x = np.random.default_rng(0).random(count, np.float32) if terms == "uniform" else np.full(count, 1 / 3, np.float32)
    total, exact = tf.function(tf.reduce_sum, reduce_retracing=general), x.sum(dtype=np.float64)
    total(x[:2])
    assert abs(float(total(x)) - exact) <= abs(x.sum() - exact) + 4 * np.spacing(np.float32(exact))
