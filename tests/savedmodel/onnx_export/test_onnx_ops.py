"""Ops in ONNX Runtime: against TensorFlow's recorded values, against NumPy at the edges, and in random programs."""

import math
import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorgraph as tf

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "kernels")]
import op_tables
from random_programs import Program
from rounding import Tolerance, widened
from sweep import compare

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("ignore:Every gradient is None")]
FULL = bool(os.environ.get("TENSORGRAPH_FULL_SWEEP"))
# All that the tables and the random programs have which is refused.
REFUSED = ("Eig", "Lu", "Qr", "Svd", "on complex", "only a run can tell", "a change to a variable")
REFUSED += ("gap_if_positive", "mirrored_row")  # Custom ops.


def unless_refused(exported, function):
    try:
        return exported(function)
    except tf.errors.UnimplementedError as error:
        assert all(any(words in line for words in REFUSED) for line in str(error).splitlines()[1:]), error
        pytest.skip(str(error))


@pytest.mark.parametrize(("table", "name", "mode"), op_tables.RUNS[:: 4 if FULL else 31])
def test_the_op_tables(exported, table, name, mode):
    (cases, recording), group = op_tables.TABLES[table], op_tables.GROUPS[mode]
    function = op_tables.traced(tf, table, name, mode)
    results = function.structured_outputs
    if function.outputs:
        file = unless_refused(exported, function)
        found = iter(file(*cases[name].inputs(tf), like=[y.dtype.as_numpy_dtype for y in function.outputs]))
        results = [None if y is None else tf.constant(next(found)) for y in results]
    compare(results, recording.get(name, group), cases[name].tol, scale=1 if group == "value" else 4)


@pytest.mark.parametrize("seed", range(330 if FULL else 40))
def test_random_programs(exported, seed):
    program, chance = Program(seed, small=True), random.Random(seed).random
    program.trains, inputs = False, program.inputs
    if program.dtype is tf.bfloat16 or program.writes:
        pytest.skip("ONNX Runtime cannot be fed bfloat16, and a file has no variables")
    specs = [tf.TensorSpec([None if chance() < 0.5 else n for n in x.shape], x.dtype) for x in inputs]

    def portable(x, y):
        return [tf.cast(z, tf.float32) if z.dtype is tf.bfloat16 else z for z in program(x, y, *program.passed)]

    function = tf.function(portable, specs, autograph=False)
    file = unless_refused(exported, function)
    if program.dtype.is_floating and "bitcast" in str(program):  # ONNX Runtime's Where turns -0.0 into 0.0.
        inputs = [x + 0 for x in inputs]
    tolerance = Tolerance(run := lambda: [y.numpy() for y in function(*inputs)], expected := run())
    for k, (got, want) in enumerate(zip(file(*inputs, like=[y.dtype for y in expected]), expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        slack = 20 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0  # The runtime has its own functions.
        near = np.isclose(widened(got), widened(want), slack, slack) if slack else False
        assert not tolerance.unexplained(k, np.where(near, want, got)).any(), str(program)


def anew(exported, function, *arrays):
    """With every size open."""
    return exported(function, [tf.TensorSpec([None] * x.ndim, x.dtype) for x in arrays])(*arrays)


@pytest.mark.parametrize("dtype", "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split())
def test_integers_are_exact_and_wrap_around(exported, dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, info.max // 3, 1, 2, 7, *([-1, -2, -7] if info.min else [])], dtype)
    x, y = (a.copy() for a in np.meshgrid(edges, edges[edges != 0]))

    def ops(x, y):
        bits = tf.bitwise
        return [
            *(x // y, x % y, x * y, x - y, x ** (y % 9), tf.maximum(x, y), x < y, tf.where(x > y, x, y)),
            *(bits.right_shift(x, y), bits.left_shift(x, y), tf.reduce_sum(x * y, 1), tf.reduce_prod(y | 1, 0)),
            *(
                tf.reduce_max(x, 1),
                tf.reduce_min(x[:0], 0),
                tf.argmax(x, 1),
                tf.sort(x),
                tf.cumsum(y),
                x @ tf.transpose(y),
            ),
        ]

    with np.errstate(all="ignore"):
        distance = np.clip(y, 0, info.bits - 1)
        expected = [
            *(x // y, x % y, x * y, x - y, x ** (y % 9), np.maximum(x, y), x < y, np.maximum(x, y)),
            *(x >> distance, x << distance, (x * y).sum(1, dtype), (y | 1).prod(0, dtype)),
            *(x.max(1), np.full(len(edges), info.max, dtype), x.argmax(1), np.sort(x), y.cumsum(0, dtype), x @ y.T),
        ]
    for k, (got, want) in enumerate(zip(anew(exported, ops, x, y), expected, strict=True)):
        np.testing.assert_array_equal(got, want, strict=True, err_msg=str(k))


def test_nothing_may_be_divided_by_zero(exported):
    def ops(x):
        return [tf.where(x > 0), x // tf.size(x), x % tf.size(x)]

    assert [y.shape for y in anew(exported, ops, np.zeros((3, 0), "int32"))] == [(0, 2), (3, 0), (3, 0)]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_nan_is_the_largest_value(exported, dtype):
    x = np.array([[1, np.nan, np.inf, np.nan, -2], [3, 3, -np.inf, 0, 3]], dtype)

    def ops(x):
        largest = tf.math.unsorted_segment_max(x[:, :3], [0, 0], 1)
        orders = [tf.argsort(x, direction=way) for way in ("ASCENDING", "DESCENDING")]
        return [tf.reduce_max(x, 1), tf.reduce_min(x, 1), tf.argmax(x, 1), tf.argmin(x, 1), *orders, largest, x % -2]

    expected = [[np.nan, 3], [np.nan, -np.inf], [1, 0], [1, 2], [[4, 0, 2, 1, 3], [2, 3, 0, 1, 4]]]
    expected += [
        [[1, 3, 2, 0, 4], [0, 1, 4, 3, 2]],
        [[3, np.nan, np.inf]],
        [[-1, *[np.nan] * 3, 0], [-1, -1, np.nan, 0, -1]],
    ]
    for got, want in zip(anew(exported, ops, x), expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", "expm1 log1p tan sinh cosh asin acos atan asinh acosh atanh erf erfc lgamma".split())
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-12)])
def test_functions_keep_their_digits(exported, name, dtype, tolerance):
    def reference(x):
        try:
            return getattr(math, name)(x)
        except OverflowError:
            return math.inf if name != "sinh" else math.copysign(math.inf, x)
        except ValueError:
            return math.nan

    sizes = np.array([1e-30, 1e-8, 0.01, 0.3, 0.77, 0.999, 1.25, 3.3, 8.5, 25.5, 80.5, math.inf, math.nan])
    x = np.concatenate([sizes, -sizes, [1e20] * (name != "tan")]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.array(list(map(reference, x.tolist()))).astype(dtype)
    floor = 1e-14 if name == "lgamma" else 1e-300  # Near its zeros, lgamma is a difference.
    np.testing.assert_allclose(anew(exported, getattr(tf.math, name), x)[0], expected, tolerance, floor)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_bitcast(exported, bits):
    info, noise = np.finfo(f"float{bits}"), np.frombuffer(np.random.default_rng(0).bytes(4000), f"float{bits}")
    edges = [0, 1, 2, np.nextafter(info.dtype.type(2), 0), info.max, info.tiny, info.smallest_subnormal, np.inf]
    x = np.concatenate([np.array(edges, info.dtype), -np.array(edges, info.dtype), noise[noise == noise]])
    whole = x.view(f"int{bits}")
    there, back = anew(exported, lambda x, n: [tf.bitcast(x, n.dtype), tf.bitcast(n, x.dtype)], x, whole)
    assert (there.tobytes(), back.tobytes()) == (x.tobytes(), x.tobytes())


WINDOWS = {
    "strided": lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"),
    "dilated": lambda x, w: tf.nn.conv2d(x, w, 1, "SAME", dilations=2),
    "stride over the window": lambda x, w: tf.nn.conv2d(x, w, [4, 3], "SAME"),
    "grouped": lambda x, w: tf.nn.conv2d(x, w[:, :, :2], [1, 2], [[0, 0], [3, 0], [1, 2], [0, 0]]),
    "depthwise": lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
    "transposed": lambda x, w: tf.nn.conv2d_transpose(x, w, tf.shape(x) * [1, 2, 3, 1], [2, 3], "SAME"),
    "pooled": lambda x, w: tf.nn.max_pool2d(x, 3, 2, "SAME") + tf.nn.avg_pool2d(x, [2, 3], 2, "SAME"),
    "sparsely pooled": lambda x, w: tf.nn.avg_pool2d(x, 2, 3, "SAME"),
}


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("fixed", [False, True])
def test_windows_and_their_gradients_on_any_size(exported, name, fixed):
    rng = np.random.default_rng(0)
    w = tf.constant(rng.normal(size=(3, 2, 4, 4)), tf.float32)

    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = WINDOWS[name](x, w)
        return y, tape.gradient(y, x, y)

    sizes = [(2, 7, 6)] if fixed else [(2, 7, 6), (1, 8, 5), (1, 1, 2), (0, 6, 4)]
    file = exported(function, [tf.TensorSpec([*(sizes[0] if fixed else [None] * 3), 4])])
    for size in sizes:
        x = tf.constant(rng.normal(size=(*size, 4)), tf.float32)
        for got, want in zip(file(x), function(x)):
            np.testing.assert_allclose(got, want.numpy(), 1e-4, 1e-4, strict=True)


def test_softmax_and_casts_at_the_edges(exported):
    x = np.array([[0, -200], [np.nan, 1e19], [np.inf, 2.5]])
    logs, whole = anew(exported, lambda x: [tf.nn.log_softmax(x), tf.cast(abs(x), tf.uint64)], x)
    np.testing.assert_array_equal(logs, [[0, -200], [np.nan] * 2, [np.nan] * 2])
    assert whole.tolist() == [[0, 200], [2**63, 10**19], [2**63, 2]]


def test_an_inverse_transform_keeps_double_precision(exported):
    x = np.random.default_rng(0).normal(size=(3, 6))
    np.testing.assert_allclose(anew(exported, lambda x: tf.signal.irfft2d(tf.signal.rfft2d(x)), x)[0], x, atol=1e-13)


def test_the_largest_of_many(exported):
    x = np.random.default_rng(0).normal(size=(2, 600)).astype("float32")
    found = exported(lambda x: tf.math.top_k(x, 3).indices, [tf.TensorSpec([None, 600])])(x)[0]
    np.testing.assert_array_equal(found, np.argsort(-x)[:, :3])


def test_stateless_numbers_are_ours_and_stateful_ones_are_fresh(exported):
    def draws(seed):
        return tf.random.stateless_uniform([5], seed), tf.random.normal([4000]), tf.random.normal([4000])

    file, seed = exported(draws, [tf.TensorSpec([2], tf.int32)]), np.array([1, 2], "int32")
    (fixed, a, b), (_, again, _) = file(seed), file(seed)
    np.testing.assert_array_equal(fixed, draws(seed)[0])
    np.testing.assert_allclose(np.cov([a, b, again]), np.eye(3), atol=0.2)


def test_tables_and_strings(exported):
    names = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(tf.constant([3, -5], tf.int64), ["é", "b"]), "?"
    )
    sizes = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["é!", "?!"], [1.5, 2.5]), -1.0)
    words, found = anew(exported, lambda x: (names[x] + "!", sizes[names[x] + "!"]), np.array([[-5, 3, 0]]))
    assert (words.tolist(), found.tolist()) == ([["b!", "é!", "?!"]], [[-1, 1.5, 2.5]])
