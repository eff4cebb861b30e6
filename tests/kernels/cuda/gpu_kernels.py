"""Each kind of kernel and library call, at sizes on both sides of where its method changes."""

import functools

import numpy as np
import pytest
from gpu_support import GPU

import tensorgraph as tf
from tensorgraph.graph.context import using
from tensorgraph.kernels.cuda import device
from tensorgraph.primitives import convolution

BLOCK = GPU.geometry.block
RNG = np.random.default_rng(0)


def data(shape, dtype="float32"):
    """Small integers, so that no sum depends on its order."""
    return tf.constant(RNG.integers(-3, 4, shape).astype(tf.as_dtype(dtype).as_numpy_dtype))


def assert_like_numpy(function, *args, tolerance=0.0, eager=False):
    """The standard is the interpreter, on the references in NumPy."""
    with tf.device("/CPU:0"), using(interpreting=True):
        expected = tf.nest.flatten(function(*args))
    run = function if eager else tf.function(function, autograph=False)
    for got, want in zip(tf.nest.flatten(run(*args)), expected, strict=True):
        assert got.device.endswith("GPU:0") and (got.dtype, got.shape) == (want.dtype, want.shape)
        wide = "complex128" if got.dtype.is_complex else "float64"
        np.testing.assert_allclose(np.array(got, wide), np.array(want, wide), tolerance, tolerance)


@pytest.mark.parametrize("dtype", "float16 bfloat16 float32 float64 int8 uint16 int32 int64 complex64".split())
@pytest.mark.parametrize("size", [4 * BLOCK + 3, 12 * BLOCK])
def test_elementwise(dtype, size):
    assert_like_numpy(lambda x, y: (x * y + x, x == y), data([size], dtype), data([size], dtype))


@pytest.mark.parametrize("dtype", "int8 uint8 int32 uint32 int64 uint64".split())
def test_integers_wrap_and_divide_as_on_the_cpu(dtype):
    limits = np.iinfo(dtype)
    x = tf.constant(np.array([limits.min, limits.max, limits.max - 1, 0, 7], dtype))
    y = tf.constant(np.array([-1, 3, -7, 2, limits.max // 2]).astype(dtype))

    def function(x, y):
        results = [x + y, x - y, x * y, x // y, x % y, tf.abs(x), tf.maximum(x, y), tf.bitwise.right_shift(x, y)]
        results += [tf.bitwise.left_shift(x, y), ~x, tf.cast(x < y, dtype), tf.cast(tf.cast(x, tf.float32), dtype)]
        return tf.bitcast(tf.stack(results), tf.uint8)

    assert_like_numpy(function, x, y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_special_values(dtype):
    names = "exp expm1 log log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma"
    functions = [getattr(tf.math, name) for name in [*names.split(), "sigmoid", "floor", "rint", "abs"]]
    x = tf.constant([np.nan, np.inf, -np.inf, 0.0, -0.5, 1.0, 2.5], dtype)

    def function(x):
        pairs = [f(x, x[::-1]) for f in (tf.maximum, tf.minimum, tf.atan2, tf.pow, tf.divide)]
        return [f(x) for f in functions] + pairs + [tf.cast(x, tf.int32), tf.cast(x, tf.float16)]

    assert_like_numpy(function, x, tolerance=1e-6)


def test_the_rarer_ops_on_complex_numbers_stay_on_the_device(capsys):
    points = [0j, 1e-9 + 2e-9j, 0.3 - 0.7j, -2.5 + 1.5j, 2 + 0j, complex(-2, -0.0), 2j, complex(-0.0, -2), -0.999 + 0j]
    z = tf.constant(points, tf.complex128)

    def function(z):
        results = [getattr(tf.math, name)(z) for name in "asin acos atan asinh acosh atanh expm1 log1p".split()]
        products = [tf.reduce_prod(tf.reshape(z + 1, [3, 3]), axis) for axis in (0, 1, None)] + [tf.reduce_prod(z[:0])]
        return results, products, tf.math.unsorted_segment_prod(z + 1, tf.range(9) % 2, 2)

    assert_like_numpy(function, z, tolerance=1e-13)
    tf.function(function).explain(z)
    assert "On the host: nothing" in capsys.readouterr().out


def test_a_product_is_rounded_before_it_is_added():
    x = tf.constant(RNG.normal(size=8), tf.float32)
    assert_like_numpy(lambda x, y: x * x - y, x, x * x)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5, 1), (7, 3), (3, BLOCK + 1), (2, 8 * BLOCK), (600, 2)])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions(shape, axis):
    def function(x):
        return (
            tf.reduce_sum(x, axis),
            tf.reduce_min(x, axis),
            tf.reduce_max(tf.cast(x, tf.int8), axis),
            tf.reduce_any(x > 2, axis),
        )

    assert_like_numpy(function, data(shape))


@pytest.mark.parametrize("shape", [(1, 8), (5, 9), (3, 4 * BLOCK), (2, 3, 12), (2, GPU.geometry.shared_bytes // 4 + 4)])
def test_rows(shape):
    def function(x):
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        return tf.nn.softmax(x), centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1)

    assert_like_numpy(function, data(shape), tolerance=1e-5)


def test_a_few_long_rows_are_spread_over_the_whole_grid(monkeypatch):
    monkeypatch.setattr(GPU, "geometry", GPU.geometry._replace(busy=2**17))
    launch, threads, x = GPU.launch, [], data((2, 64 * BLOCK))
    monkeypatch.setattr(GPU, "launch", lambda *args: threads.append(args[2]) or launch(*args))
    assert_like_numpy(lambda x: (tf.nn.softmax(x), tf.reduce_max(x, 1)), x, tolerance=1e-5)
    assert max(threads) >= 32 * BLOCK


@pytest.mark.parametrize("reduces", [True, False])
def test_a_whole_row_sees_the_old_value_of_a_variable_that_its_kernel_writes(reduces):
    v, x = tf.Variable([1.0, 2.0, 3.0]), tf.ones([3, 4 * BLOCK])

    @tf.function
    def step(x):
        new = v * 2 + (tf.reduce_max(x, 1) if reduces else 1)
        v.assign(new)
        return x * new[:, None]

    for expected in [3, 5, 7], [7, 11, 15], [15, 23, 31]:
        assert step(x).numpy().tolist() == [[n] * 4 * BLOCK for n in expected]


@pytest.mark.parametrize("op", ["update", "add", "max"])
@pytest.mark.parametrize("row", [(), (3,), (2, 2)])
def test_repeated_positions_are_written_in_order(op, row):
    indices = tf.constant(RNG.integers(0, 9, (20, 1)))
    scatter = getattr(tf, f"tensor_scatter_nd_{op}")
    assert_like_numpy(scatter, data((9, *row)), indices, tf.constant(RNG.normal(size=(20, *row)), tf.float32))


@pytest.mark.parametrize("shape,axis", [((1,), 0), ((8,), 0), ((9,), 0), ((70,), 0), ((2, 10, 3), 1), ((0, 2), 1)])
def test_scans(shape, axis):
    def function(x):
        turned = tf.cumsum(x, axis, exclusive=True, reverse=True)
        return tf.cumsum(x, axis), turned, tf.math.cumulative_logsumexp(x, axis), tf.math.cumprod(tf.sign(x), axis)

    assert_like_numpy(function, data(shape), tolerance=1e-5)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 21])
def test_sorting_is_stable_with_nan_last(length):
    x = tf.constant(RNG.choice([np.nan, -1.0, 0.0, 2.0, np.inf], (2, length)))
    assert_like_numpy(lambda x: (tf.argsort(x), tf.argsort(x, direction="DESCENDING"), *tf.math.top_k(x, 1)), x)


def test_random_numbers_are_those_of_the_cpu():
    def draw():
        tf.random.set_seed(5)
        step = tf.function(lambda: tf.random.uniform([9]))
        return [tf.random.uniform([5]), step(), step(), step(), tf.random.uniform([3], 0, 99, tf.int64)]

    with tf.device("/CPU:0"):
        expected = draw()
    assert [x.numpy().tolist() for x in draw()] == [x.numpy().tolist() for x in expected]


PRODUCTS = {
    "plain": (lambda a, b: a @ b, (3, 4), (4, 5)),
    "transposed": (lambda a, b: tf.matmul(a, b, True, True), (4, 3), (5, 4)),
    "views": (lambda a, b: tf.transpose(a)[1:, :2] @ b[1:3, 2:], (4, 3), (4, 5)),
    "strided": (lambda a, b: a[:, ::2] @ b[::-1], (3, 4), (2, 5)),
    "vectors": (lambda a, b: (a @ b, b @ a), (1, 4), (4, 1)),
    "batched": (lambda a, b: tf.matmul(a, b, transpose_b=True), (2, 3, 4), (2, 5, 4)),
    "shared": (lambda a, b: (a @ b, b @ a), (2, 3, 3), (3, 3)),
    "broadcast": (lambda a, b: a @ b, (2, 1, 2, 3), (1, 3, 3, 2)),
    "repeated rows": (lambda a, b: tf.broadcast_to(a, [3, 4]) @ b, (4,), (4, 2)),
    "empty": (lambda a, b: (a @ b, b @ a), (3, 0), (0, 3)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_matmul(name):
    assert_like_numpy(PRODUCTS[name][0], *map(data, PRODUCTS[name][1:]))


@pytest.mark.parametrize("dtype", "float16 bfloat16 float64 int32 complex64".split())
def test_matmul_of_each_type(dtype):
    assert_like_numpy(tf.matmul, data((2, 3, 4), dtype), data((4, 2), dtype))


def convolved(x, w, **options):
    with tf.GradientTape() as tape:
        tape.watch([x, w])
        y = (
            tf.nn.convolution(x, w, **options)
            if "explicit" not in options
            else tf.nn.conv2d(x, w, *options["explicit"])
        )
    return y, *tape.gradient(y, [x, w], tf.sign(y))


CONVOLUTIONS = {
    "valid": ((2, 4, 5, 2), (2, 3, 2, 3), {}),
    "same": ((1, 4, 3, 2), (3, 3, 2, 2), {"padding": "SAME"}),
    "uneven": ((1, 4, 5, 1), (2, 3, 1, 2), {"padding": "SAME", "strides": 2}),
    "left over": ((1, 6, 4, 1), (3, 1, 1, 2), {"strides": 2}),
    "wide padding": ((1, 2, 2, 1), (1, 2, 1, 2), {"explicit": [1, [[0, 0], [2, 2], [0, 1], [0, 0]]]}),
    "dilated": ((1, 5, 5, 1), (2, 2, 1, 2), {"dilations": 2, "padding": "SAME"}),
    "groups": ((1, 3, 3, 4), (2, 2, 2, 6), {}),
    "one axis": ((2, 6, 2), (3, 2, 3), {"strides": 2, "padding": "SAME"}),
    "three axes": ((1, 3, 2, 3, 2), (2, 1, 3, 2, 2), {"padding": "SAME"}),
    "empty": ((0, 3, 3, 1), (2, 2, 1, 2), {}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_and_its_gradients(name):
    x, w, options = CONVOLUTIONS[name]
    assert_like_numpy(functools.partial(convolved, **options), data(x), data(w))


def test_a_depthwise_convolution_that_makes_no_padded_copy(monkeypatch):
    monkeypatch.setattr(convolution, "UNCACHED", 0)
    x, w = data((1, 3, 2, 16), "int32"), data((3, 2, 1, 16), "int32")  # cuDNN would take floats.
    assert_like_numpy(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), x, w)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_convolution_of_each_type(dtype):
    assert_like_numpy(convolved, data((1, 3, 3, 2), dtype), data((2, 2, 2, 3), dtype))


def test_sizes_that_vary():
    @tf.function(input_signature=[tf.TensorSpec([None] * 4), tf.TensorSpec([3, 2, 1, 2])])
    def function(x, w):
        y = tf.nn.softmax(tf.reshape(tf.nn.conv2d(x, w, 2, "SAME"), [tf.shape(x)[0], -1]))
        return tf.matmul(y, y, transpose_b=True)

    w = data((3, 2, 1, 2))
    for shape in (1, 3, 3, 1), (2, 4, 5, 1), (3, 5, 2, 1), (3, 5, 2, 1):
        assert_like_numpy(function, data(shape), w, tolerance=1e-5, eager=True)


def test_an_eager_op_stops_compiling_for_each_size(monkeypatch):
    monkeypatch.setattr(device, "EXACT_SHAPES", 0)
    x, loaded = data((9, 7), "int16"), []
    for k in range(2, 7):
        assert_like_numpy(lambda x, k=k: tf.reduce_sum(tf.tile(x[k : 2 * k - 1, 2:], [1, 2]), 0) + 1, x, eager=True)
        loaded.append(len(GPU._functions))
    assert loaded[2] == loaded[-1]
