"""Several kernels for one op. Those here add a mark to the right result, which tells who has run."""

import ctypes
import functools
import shutil
import subprocess

import numpy as np
import pytest
from extend_support import compiled, eagerly, explained, full, normal

import tensorgraph as tf
from tensorgraph.kernels import registry
from tensorgraph.kernels.cpu.target import host

A, B = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[1, 0], [0, 1], [1, 1]])
register = functools.partial(tf.extend.register_kernel, dtypes=[tf.float16, tf.float32])


@pytest.fixture(autouse=True)
def no_kernel_stays():
    yield
    registry.KERNELS.clear()
    registry.changed()


def marked(mark):
    """A matmul as a C function, which costs no compile."""

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.POINTER(ctypes.c_float)] * 3, *[ctypes.c_int64] * 6)
    def matmul(a, b, out, *sizes):
        a, b, out = map(np.ctypeslib.as_array, (a, b, out), (sizes[:2], sizes[2:4], sizes[4:]))
        out += a @ b + mark
        return -mark * (mark < 0)

    return matmul


def mark_of(function, a=A, b=B):
    [mark] = np.unique(np.round(function(tf.constant(a), tf.constant(b)).numpy() - a @ b))
    return mark


def test_registering_and_removing_reach_every_way_of_calling():
    def backward(a, b):
        with tf.GradientTape() as tape:
            tape.watch(x := tf.zeros([2, 2]))
            y = x @ tf.transpose(b)
        return tape.gradient(y, x, a)

    traced = tf.function(lambda a, b: a @ b)
    ways = [tf.matmul, lambda a, b: tf.einsum("ij,jk->ik", a, b), lambda a, b: tf.tensordot(a, b, 1), backward, traced]
    ways.append(traced.get_concrete_function(A, B))

    def marks():
        return {mark_of(way) for way in ways for _ in range(12)}  # Often enough for every short way to be learnt.

    assert marks() == {0}
    register("matmul", marked(100), name="first")
    assert marks() == {100}
    register("matmul", marked(200), name="first")
    assert marks() == {200}
    tf.extend.remove_kernel("matmul", "first")
    assert marks() == {0} and traced.experimental_get_tracing_count() == 1


def test_the_best_compatible_kernel_wins_and_explain_says_why():
    present = next(feature[1:] for feature in host().features.split(",") if feature.startswith("+"))
    for k, (name, options) in enumerate(
        {
            "modest": {"priority": -1},
            "general": {"cpu_features": present, "requires": "numpy>=1", "dtypes": [tf.float32]},
            "square": {"priority": 2, "check": lambda a, b: a.shape[0] == a.shape[1]},
            "doubles": {"priority": 3, "dtypes": tf.float64},
            "exotic": {"priority": 3, "cpu_features": [present, "amx9000"]},
            "future": {"priority": 3, "requires": ["numpy>=99"]},
            "absent": {"priority": 3, "requires": "no-such-library"},
            "broken": {"priority": 3, "check": lambda a, b: 1 / 0},
            "graphic": {"priority": 3, "device": "GPU"},
        }.items()
    ):
        register("matmul", marked(10 * (k + 1)), name=name, **options)
    traced = tf.function(lambda a, b: a @ b)
    for way in (tf.matmul, traced):
        assert (mark_of(way), mark_of(way, B @ A, B), mark_of(way, A.astype(int), B.astype(int))) == (20, 30, 0)
    text = explained(traced, A, B)
    for line in [
        "general (priority 1): chosen",
        "built-in (priority 0): general ranks higher",
        "square (priority 2): its check said no",
        "it does not take float32",
        "the processor lacks amx9000",
        f"it needs numpy>=99, but {np.__version__} is installed",
        "it needs no-such-library, which is not installed",
        "its check raised ZeroDivisionError",
        "it is for the GPU",
    ]:
        assert line in text
    assert "built-in (priority 0): chosen" in explained(traced, A.astype(int), B.astype(int))


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_a_kernel_sees_plain_matrices(run):
    register("matmul", marked(100))
    a, b = normal(2, 1, 4, 3), normal(5, 6, 4)
    found = run(lambda a, b: tf.matmul(a, b, transpose_a=True, transpose_b=True), a, b)
    np.testing.assert_allclose(found, a.mT @ b.mT + 100, rtol=1e-5)
    assert mark_of(lambda a, b: run(tf.matmul, a, b), A.astype(np.float16), B.astype(np.float16)) == 100


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_a_status_is_an_error(run):
    register("matmul", marked(-7), name="failing")
    with pytest.raises(tf.errors.UnknownError, match="failing failed with status 7"):
        run(tf.matmul, A, B)


def test_convolution_and_its_gradients():
    def forward(x, w, out, strides, dilations, padding):
        for n, i, o, k, c in np.ndindex(out.shape + w.shape[:2]):
            at = i * strides[0] + k * dilations[0] - padding[0]
            if 0 <= at < x.shape[1]:
                out[n, i, o] += 2 * x[n, at, c] * w[k, c, o]

    def to_input(y, w, out, strides, dilations, padding):
        for n, i, o, k, c in np.ndindex(y.shape + w.shape[:2]):
            at = i * strides[0] + k * dilations[0] - padding[0]
            if 0 <= at < out.shape[1]:
                out[n, at, c] += 3 * y[n, i, o] * w[k, c, o]

    def both(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = tf.nn.convolution(x, w, 2, "SAME")
        return y, *tape.gradient(y, [x, w])

    w, traced = normal(4, 2, 6), tf.function(both, [tf.TensorSpec([None] * 3), tf.TensorSpec([4, 2, 6])])
    inputs = [normal(2, 7, 2), normal(2, 10, 2), normal(2, 7, 4)]  # The last has two groups.
    before = [eagerly(both, x, w) for x in inputs]
    tf.extend.register_kernel("conv1d", forward)
    tf.extend.register_kernel("conv1d_input_gradient", to_input)
    for x, results, factors in zip(inputs, before, [(2, 3, 1), (2, 3, 1), (1, 1, 1)]):
        for way in (both, traced)[: 1 + (x.shape[-1] == 2)]:
            for found, wanted, factor in zip(eagerly(way, x, w), results, factors):
                np.testing.assert_allclose(found, wanted * factor, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_a_c_function_as_an_op_gets_only_its_own_dtype(run):
    op = tf.extend.array_op("(m,k),(k,n)->(m,n)", marked(100), dtype=tf.float32)
    assert mark_of(lambda a, b: run(lambda a: op(a, B.astype(int).tolist()), a)) == 100
    with pytest.raises(TypeError, match="float32, but got int8"):
        run(op, A.astype(np.int8), B)


def test_a_kernel_that_is_replaced_while_it_is_chosen_does_not_stay():
    def check(a, b):
        checks.append(None)
        if len(checks) == 2:  # The first only tells that NumPy will not do.
            register("matmul", marked(200), name="first")
        return True

    checks = []
    register("matmul", marked(100), name="first", check=check)
    assert [mark_of(tf.matmul) for _ in range(2)] == [100, 200]


def test_a_custom_op_has_kernels_too():
    op = tf.extend.scalar_op(lambda x: x + 1)
    traced = tf.function(lambda x: op(x))
    assert int(traced(1)) == 2
    tf.extend.register_kernel(op, lambda x: x + 100, name="other", dtypes=tf.int32)
    assert int(op(1)) == int(traced(1)) == int(traced(tf.constant(1))) == 101 and float(op(1.0)) == 2


@full
@pytest.mark.skipif(not shutil.which("cc"), reason="It needs a C compiler.")
def test_a_native_library(tmp_path):
    (tmp_path / "a.c").write_text("""
        int product(float *a, float *b, float *out, long m, long k, long same, long n) {
            for (long i = 0; i < m * n * k; i++) out[i / k] += a[i / k / n * k + i % k] * b[i % k * n + i / k % n];
            return 0;
        }
        void add(float *x, int count, float amount) { while (count--) x[count] += amount; }
    """)
    subprocess.run(["cc", "-shared", "-fPIC", "a.c", "-o", "a.so"], cwd=tmp_path, check=True, timeout=120)
    library = ctypes.CDLL(str(tmp_path / "a.so"))
    add, add.argtypes, add.restype = library.add, [ctypes.c_void_p, ctypes.c_int, ctypes.c_float], None
    traced = tf.function(lambda a, b: a @ b)
    tf.extend.register_kernel("matmul", library.product, dtypes=tf.float32)
    assert mark_of(traced) == 0 and "product (priority 1): chosen" in explained(traced, A, B)

    @tf.extend.register_kernel("matmul", priority=2, dtypes=tf.float32)
    def through_numba(a, b, out):
        for i, j, k in np.ndindex((*out.shape, len(b))):
            out[i, j] += a[i, k] * b[k, j]
        add(out.ctypes, out.size, 5)

    assert mark_of(traced) == mark_of(tf.matmul) == 5


@pytest.mark.parametrize(
    "call,error,message",
    [
        (lambda: tf.extend.register_kernel("MatMul", marked(0)), ValueError, "one of matmul, conv1d"),
        (lambda: register("matmul", marked(0), device="TPU"), ValueError, "not 'TPU'"),
        (lambda: register("matmul", marked(0), priority="high"), TypeError, "must be a number"),
        (lambda: register("matmul", marked(0), requires="numpy >> 1"), ValueError, "numpy >> 1"),
        (lambda: tf.extend.register_kernel("matmul", 0x1000), TypeError, "must be a Python function"),
        (lambda: tf.extend.register_kernel("matmul", type(marked(0))()), ValueError, "null pointer"),
        (lambda: register("matmul", marked(0), dtypes=None), TypeError, "Give `dtypes` for"),
        (lambda: tf.extend.array_op("(n)->(n)", marked(0)), TypeError, "Give `dtype` for"),
        (lambda: tf.extend.remove_kernel("matmul", "nothing"), ValueError, "no kernel called 'nothing'"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not registry.KERNELS
