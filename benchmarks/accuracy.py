"""The error of our math functions on every float32, and of long sums: `python benchmarks/accuracy.py`.

The exact value is the C library's in float64. All 2^32 inputs take some minutes; `--stride 101` takes seconds.
Past 2^20, where sin and cos are the C library's and slow, only one float in 61 is tried.
"""

import argparse
import math
import sys

import numba
import numpy as np

import tensorgraph as tf
from tensorgraph.kernels.cpu.math import FUNCTIONS

CHUNK = 2**16  # Floats that lie next to each other, within one power of two.
INFINITY = 2.0**128  # The float32 that would follow the largest.
LIMIT = 4


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@numba.njit
def capped(y):
    return y if y != y else max(-INFINITY, min(np.float64(y), INFINITY))


@numba.njit
def ulp(y):
    binade = np.int64(np.float64(max(abs(y), 2.0**-126)).view(np.int64) & -(2**52)).view(np.float64)
    return min(binade, INFINITY / 2) * 2.0**-23


@numba.njit(error_model="numpy")
def is_near_a_line(exact, x, got, limit):
    """A quick way to pass a chunk. Most floats are tiny or huge, and there a function is straight to 0.002 ulp."""
    start, end = np.float64(x[0]), np.float64(x[-1])
    first, last = capped(exact(start)), capped(exact(end))
    if first != first and last != last and not math.isinf(start):  # NaN, or outside the domain.
        return np.isnan(got).all()
    slope, allowed, misses = (last - first) / (end - start), (limit - 0.002) * min(ulp(first), ulp(last)), 0
    for point in np.linspace(start, end, 8):
        y = capped(exact(point))
        if not abs(y - (first + slope * (point - start))) <= 1e-10 * abs(y) + 1e-50:
            return False
    for k in range(len(x)):
        misses += not abs(capped(got[k]) - (first + slope * (x[k] - start))) <= allowed
    return misses == 0


@numba.njit(error_model="numpy")
def worse(exact, x, got, worst, where):
    """The largest error in ulp so far, and its input."""
    if is_near_a_line(exact, x, got, worst):
        return worst, where
    for k in range(len(x)):
        y = capped(exact(np.float64(x[k])))
        error = abs(capped(got[k]) - y) / ulp(y)
        if not error <= worst and (y == y or got[k] == got[k]):
            worst, where = error if error == error else np.inf, np.float64(x[k])
    return worst, where


def worst_error(name, stride):
    exact, compiled = getattr(math, name, None), tf.function(getattr(tf.math, name))
    oracle = numba.cfunc("float64(float64)")(sigmoid if name == "sigmoid" else lambda x: exact(x))
    offsets, worst = np.arange(0, CHUNK, stride, dtype=np.uint32), (0.5, math.nan)
    for start in range(0, 2**32, CHUNK):
        x = (offsets + np.uint32(start)).view(np.float32)
        x = x[::61].copy() if name in ("sin", "cos") and abs(x[0]) > 2**20 else x
        worst = worse(oracle, x, np.asarray(compiled(x)), *worst)
    return worst


def sum_errors(count):
    """Ours with a fixed and with a run-time size, and NumPy's, in ulp of the exact sum."""
    rng, fixed = np.random.default_rng(0), tf.function(tf.reduce_sum)
    general = tf.function(tf.reduce_sum, input_signature=[tf.TensorSpec([None])])
    general(tf.ones(2))
    makers = {
        "uniform": lambda: rng.random(count, np.float32),
        "normal": lambda: rng.standard_normal(count, np.float32),
        "all 0.1": lambda: np.full(count, 0.1, np.float32),
        "all 1/3": lambda: np.full(count, 1 / 3, np.float32),
    }
    for name, make in makers.items():
        exact = (x := make()).sum(dtype=np.float64)
        sums = [fixed(x), general(x), x.sum()]
        yield name, [abs(float(total) - exact) / np.spacing(np.float32(abs(exact))) for total in sums]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(FUNCTIONS))
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--terms", type=int, default=10**8)
    options, errors = parser.parse_args(), []
    tf.config.threading.set_intra_op_parallelism_threads(1)
    print(f"sum of {options.terms:,}: ulp with a fixed size, with a run-time size, in NumPy")
    for name, row in sum_errors(options.terms):
        print(f"{name:8}", *(f"{error:8.2f}" for error in row))
    for name in options.functions:
        error, x = worst_error(name, options.stride)
        errors.append(error)
        print(f"{name:8} {error:5.2f} ulp at {x:.9g}", flush=True)
    sys.exit(f"Some are more than {LIMIT} ulp off." if max(errors) > LIMIT else 0)


if __name__ == "__main__":
    main()
