"""Scalar and array functions as ops, in every mode."""

import math
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numba
import numpy as np
import pytest
from extend_support import compiled, eagerly, explained, full, normal

import tensorgraph as tf
from tensorgraph.function.notices import StaleStateWarning

STORED = Path(__file__).with_name("stored")


@numba.njit
def squared(x):
    return x * x


@tf.extend.scalar_op
def bump(x, width=2.0):
    return math.exp(-squared(x) / width) if x > 0 else 1.0


@bump.gradient
def bump_gradient(upstream, y, x, width):
    inside = tf.where(x > 0, upstream * bump(x, width), 0)
    return inside * -2 * x / width, inside * x * x / width**2


@tf.extend.scalar_op
def collatz(n):
    steps = 0
    while n != 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps


@tf.extend.array_op("(n),(k)->(n+k-1)")
def convolve(x, taps, out):
    for i in range(len(x)):
        for j in range(len(taps)):
            out[i + j] += x[i] * taps[j]


@convolve.gradient
def convolve_gradient(upstream, y, x, taps):
    """Only right for one example."""
    n, k = tf.shape(x)[0], tf.shape(taps)[0]
    return convolve(upstream, taps[::-1])[k - 1 : k - 1 + n], convolve(upstream, x[::-1])[n - 1 : n - 1 + k]


@tf.extend.array_op("(n),()->()")
def pick(x, k):
    if k == 99:
        raise KeyError("no such thing")
    return x[k]


def numpy_bump(x, width):
    return np.where(x > 0, np.exp(-x * x / width), 1)


def numpy_convolve(x, taps):
    return np.vectorize(np.convolve, signature="(n),(k)->(m)")(x, taps)


def with_unknown_sizes(function, *args):
    traced = tf.function(lambda *args: function(*args), [tf.TensorSpec(None, x.dtype) for x in args])
    traced(*[np.tile(x, [2] * x.ndim) for x in args])
    return traced(*args)


MODES = [eagerly, compiled, with_unknown_sizes]
CASES = {
    "scalar": (bump, numpy_bump, normal(3, 21), 1 + normal(21) ** 2),
    "array": (convolve, numpy_convolve, normal(2, 3, 9), normal(3, 4)),
}


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("run", MODES)
@pytest.mark.parametrize("case", CASES)
def test_values_broadcast(case, run):
    op, reference, *args = CASES[case]
    result = run(op, *args)
    assert result.dtype == tf.float32
    close(result, reference(*args))


@pytest.mark.parametrize("run", [eagerly, compiled])
@pytest.mark.parametrize("case", CASES)
def test_vectorized_map(case, run):
    op, reference, x, shared = CASES[case]
    rows = x.reshape(-1, x.shape[-1])
    mapped = run(lambda rows, shared: tf.vectorized_map(lambda row: op(row, shared), rows), rows, shared)
    close(mapped, [reference(row, shared) for row in rows])


@pytest.mark.parametrize("run", [eagerly, compiled])
@pytest.mark.parametrize("case", CASES)
def test_two_orders_of_gradient(case, run):
    def in_ops(x, other):
        if case == "scalar":
            return tf.where(x > 0, tf.exp(-x * x / other), 1.0)
        return sum(tf.pad(x * other[:, j : j + 1], [[0, 0], [0, 0], [j, 3 - j]]) for j in range(4))

    def gradients(function, *args):
        with tf.GradientTape() as outer:
            outer.watch(args)
            with tf.GradientTape() as inner:
                inner.watch(args)
                loss = tf.reduce_sum(tf.sin(function(*args)))
            first = inner.gradient(loss, args)
            size = sum(tf.reduce_sum(g * g) for g in first)
        return *first, *outer.gradient(size, args)

    op, _, *args = CASES[case]
    found, wanted = run(lambda *args: gradients(op, *args), *args), gradients(in_ops, *map(tf.constant, args))
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def test_a_scalar_op_fuses_and_neither_kind_calls_python():
    x, w = tf.constant(normal(37, 5)), tf.constant(normal(5, 19))
    layer = tf.function(lambda x: bump(x @ w + 1) * 2)
    close(layer(x), numpy_bump(x.numpy() @ w.numpy() + 1, 2) * 2)
    assert "Kernels: 1\n" in explained(layer, x)
    assert "On the host: nothing" in explained(tf.function(lambda x: convolve(bump(x), x)), x)


def test_padding_gives_a_fused_function_no_value_of_its_own():
    """At 0 this one would never end."""
    padded = compiled(lambda n: tf.pad(collatz(n), [[3, 9]]), np.int32([1, 2, 3, 6, 27]))
    assert padded.dtype == tf.int32 and padded.numpy().tolist() == [0] * 3 + [0, 1, 7, 8, 111] + [0] * 9


def test_a_fused_function_stays_in_its_loop_and_behind_a_check():
    """At 0 this one would never end, so the test reads the program before it runs it."""

    @tf.function
    def total(n):
        steps = 0
        for _ in tf.range(n):
            steps += collatz(n)
        tf.debugging.assert_positive(n)
        return steps, collatz(n)

    kernels = explained(total, tf.constant(0)).split("Kernels:")[1]
    assert re.findall(r"(While|If|collatz)(?=\(%|[ \w]*\})", kernels) == ["While", "collatz", "If", "collatz"]
    assert list(map(int, total(tf.constant(3)))) == [21, 7]
    with pytest.raises(tf.errors.InvalidArgumentError):
        total(tf.constant(0))


def test_python_data_takes_an_operands_dtype_only_if_it_fits():
    add = tf.extend.scalar_op(lambda a, b: a + b)
    assert add(np.float64(0), [0.1, 0.2]).numpy().tolist() == [0.1, 0.2]
    assert add(np.uint8(1), 3).dtype == tf.uint8 and add(np.uint8(1), [300, -2]).numpy().tolist() == [301, -1]


def test_in_a_loop_on_a_variable():
    state = tf.Variable([1.0, 2.0, 3.0])

    @tf.function
    def run(count):
        for _ in tf.range(count):
            state.assign(convolve(state, [1.0, 1.0])[:3])
            state.assign_add([0.0, 0.0, 1.0] * pick([2.0, 5.0], count - 1))

    run(tf.constant(0))  # The call that would fail is the same in every iteration, but is never made.
    run(tf.constant(2))
    assert state.numpy().tolist() == [1, 4, 18]


def test_empty_and_large_tensors():
    assert bump(tf.zeros([0, 3])).shape == (0, 3) and convolve(tf.zeros([0, 5]), [1.0, 2.0]).shape == (0, 6)
    close(bump(x := normal(2**17 + 3)), numpy_bump(x, 2))


@pytest.mark.parametrize("run", [eagerly, compiled])
@pytest.mark.parametrize(
    "function,args,dtype,wanted",
    [
        (lambda x, n: x**n, (np.float16([1.5, 2]), np.int8(2)), tf.float16, [2.25, 4]),
        (lambda x, flag: (x > 1) != flag, (np.uint8([0, 3]), np.array([True, True])), tf.bool, [True, False]),
        (lambda a, b: a / b, (np.int32([1, 1]), np.int32([2, 0])), tf.float64, [0.5, math.inf]),
        (lambda z: z * z.conjugate() + 1j, (np.complex64([3 + 4j]),), tf.complex64, [25 + 1j]),
        (lambda x: math.gamma(x), (np.float64([4, 5]),), tf.float64, [6, 24]),  # It needs Numba's own library.
    ],
)
def test_dtypes(function, args, dtype, wanted, run, ops={}):  # noqa: B006
    result = run(ops.setdefault(function, tf.extend.scalar_op(function)), *args)
    assert result.dtype == dtype and result.numpy().tolist() == wanted


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_an_exception_reaches_the_caller_as_it_is(run):
    x = np.float32([5, 6, 7])
    assert run(pick, x, np.int32([2, -3])).numpy().tolist() == [7, 5]
    with pytest.raises(KeyError, match="no such thing"):
        run(pick, x, np.int32([2, 99]))
    with pytest.raises(IndexError):
        run(pick, x, np.int32([2, 2**30]))


def test_a_scalar_function_that_raises_is_native_but_not_fused():
    @tf.extend.scalar_op
    def root(x):
        if x < 0:
            raise ArithmeticError("negative", x)
        return math.sqrt(x)

    function = tf.function(lambda x: root(x) + 1)
    assert function(tf.constant([4.0, 9.0])).numpy().tolist() == [3, 4]
    with pytest.raises(ArithmeticError) as caught:
        function(tf.constant([4.0, -2.0]))
    assert caught.value.args == ("negative", -2.0)
    text = explained(function, tf.zeros(2))
    assert "root is not fused, because it may raise" in text and "On the host: nothing" in text


@full
def test_a_function_that_allocates_and_returns_several_results():
    @tf.extend.array_op("(n)->(n),()", dtype=[None, tf.int32])
    def running(x):
        return np.cumsum(x[x > -100]), np.argmax(x)

    for run in (eagerly, compiled):
        totals, best = run(running, x := normal(4, 6))
        close(totals, x.cumsum(1))
        assert best.dtype == tf.int32 and best.numpy().tolist() == x.argmax(1).tolist()
        with pytest.raises(ValueError, match="running has returned an array of another shape"):
            run(running, np.float32([1, -200]))


def test_numbas_own_options_add_to_ours():
    @tf.extend.array_op("(n),()->()")
    @numba.njit(error_model="python")
    def inverse(x, k):
        return 1 / x[k]

    for k, error in enumerate([ZeroDivisionError, IndexError]):
        with pytest.raises(error):
            inverse([0.0], k)


def test_an_op_calls_another():
    assert tf.extend.scalar_op(lambda n: collatz(n) + 1)([3, 6]).numpy().tolist() == [8, 9]


@full
def test_code_that_numba_finishes_as_it_loads_it():
    """A recursive call and a large table are reached through pointers that are null in the code itself."""
    table = np.arange(2**18, dtype=np.float64)

    @numba.njit
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    op = tf.extend.scalar_op(lambda n: table[fibonacci(n)])
    assert compiled(op, np.int32([10, 20])).numpy().tolist() == [55, 6765]


def in_python(x):
    with numba.objmode(y="float64"):
        y = float(x)
    return y


@tf.function
def defining(x):
    return tf.extend.scalar_op(lambda x: x if x else 1)(x)


def fill(x, out):
    x[0] = 1


@pytest.mark.parametrize(
    "call,error,message",
    [
        (lambda: tf.extend.scalar_op(lambda x: os.getpid())(1.0), TypeError, r"Numba cannot compile <lambda> for \(f"),
        (lambda: tf.extend.scalar_op(lambda x: None)(1.0), TypeError, "must return a number, but it returns none"),
        (lambda: tf.extend.array_op("(n)->(n)", fill)([1.0]), TypeError, "readonly"),
        (lambda: tf.extend.array_op("(n)->(n)", lambda a, b, c: 0)([1.0]), TypeError, "must take 1 arguments, or 2"),
        (lambda: tf.extend.array_op("(n)->(m)", fill), ValueError, "signature"),
        (lambda: tf.extend.array_op("(n)->(n.real)", fill), ValueError, "signature"),
        (lambda: tf.extend.array_op("(n+1)->(n)", fill), ValueError, "signature"),
        (lambda: tf.extend.array_op(fill), TypeError, "first takes a signature"),
        (lambda: tf.extend.array_op("(n),(n)->()", lambda a, b, c: None)([1], [1, 2]), ValueError, r"\[\[1\], \[2\]\]"),
        (lambda: tf.extend.array_op("(n)->(n-2)", fill)([1.0]), ValueError, "negative size"),
        (lambda: tf.extend.scalar_op(in_python)(1.0), TypeError, "cannot use numba.objmode"),
        (lambda: defining(1.0), TypeError, "outside the tf.function"),
        (lambda: tf.extend.scalar_op(np.sin), TypeError, "must be a Python function"),
        (lambda: tf.extend.scalar_op(lambda *xs: 0), TypeError, r"cannot have \*args"),
        (lambda: convolve(1.0, [1.0]), ValueError, "convolve needs shapes that end in"),
        (lambda: bump([1.0, 2.0], [1.0, 2.0, 3.0]), ValueError, "do not broadcast"),
        (lambda: bump("a"), TypeError, "not on string"),
        (lambda: bump(), TypeError, "bump: missing a required argument: 'x'"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_missing_gradient_is_named():
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant([1.0]))
        y = pick(x, 0)
    with pytest.raises(LookupError, match="pick has no gradient"):
        tape.gradient(y, x)


def test_a_gradient_that_is_given_late_reaches_a_function_that_is_traced():
    def slope():
        with tf.GradientTape() as tape:
            tape.watch(x := tf.constant(3.0))
            y = function(x)
        return float(tape.gradient(y, x))

    square = tf.extend.scalar_op(lambda x: x * x)
    function = tf.function(lambda x: square(x + 1))
    with pytest.raises(LookupError):
        slope()
    square.gradient(lambda upstream, y, x: upstream * 2 * x)
    assert slope() == 8


def test_code_without_a_file_follows_its_globals_and_helpers():
    """All of these programs go through one code cache."""
    cell = {"tf": tf, "numba": numba, "SCALE": 2.0}
    exec("helper = numba.njit(lambda x: x + 1)\nop = tf.extend.scalar_op(lambda x: helper(x) * SCALE)", cell)
    op, x = cell["op"], np.float32(1)
    first = tf.function(lambda x: op(x))
    assert float(first(x)) == 4
    cell["SCALE"] = 3.0
    assert float(op(x)) == float(compiled(op, x)) == 6
    with pytest.warns(StaleStateWarning, match="SCALE"):
        assert float(first(x)) == 4
    exec("helper = numba.njit(lambda x: x + 2)", cell)
    assert float(compiled(op, x)) == 9


def test_closures_of_one_function_stay_apart():
    def times(k):
        return tf.extend.array_op("(n)->()", lambda x: x[0] * k)

    double, triple = times(2), times(3)
    assert [float(y) for y in compiled(lambda x: (double(x), triple(x)), np.float32([5]))] == [10, 15]


@full
def test_another_process_reuses_the_code_unless_something_has_changed(tmp_path):
    script = """if True:
        import sys, numba, numpy as np, tensorgraph as tf
        TABLE, SHIFT = np.float32([0, sys.argv[1]]), float(sys.argv[2])
        helper = numba.njit(lambda x: x + SHIFT)
        scalar = tf.extend.scalar_op(lambda x: helper(x) * TABLE[1])
        array = tf.extend.array_op("(n)->()", lambda x: helper(x[0]) * TABLE[len(x)])
        print(*map(float, tf.function(lambda x: (scalar(x)[0], array(x)))(tf.ones(1))))
    """
    settings = os.environ | {"TENSORGRAPH_CACHE_DIR": str(tmp_path), "TENSORGRAPH_VERIFY": ""}  # So with the shortcut.

    def run(*args):
        done = subprocess.run([sys.executable, "-c", script, *args], env=settings, capture_output=True, timeout=300)
        return done.stdout.decode().split() or done.stderr, len(os.listdir(tmp_path))

    printed, files = run("2", "1")
    assert printed == ["4.0", "4.0"] and run("2", "1") == (printed, files)
    assert run("3", "1")[0] == ["6.0", "6.0"] and run("2", "4")[0] == ["10.0", "10.0"]


def model():
    root = tf.Module()
    root.taps = tf.Variable([1.0, 2.0])
    root.f = tf.function(lambda x: convolve(bump(x), root.taps), [tf.TensorSpec([None, 3])])
    return root


def test_saving_and_loading(tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match="custom ops 'bump', 'convolve'.*Only tensorgraph can run it"):
        tf.saved_model.save(model(), tmp_path)
    x = normal(2, 3)
    for folder in (tmp_path, *STORED.iterdir()):
        loaded = tf.saved_model.load(folder)
        with tf.GradientTape() as tape:
            y = loaded.f(x)
        close(y, numpy_convolve(numpy_bump(x, 2), [1, 2]))
        close(tape.gradient(y, loaded.taps), [numpy_bump(x, 2).sum()] * 2)
    monkeypatch.delitem(sys.modules["tensorgraph.kernels.registry"].OPS, "convolve")
    with pytest.raises(tf.errors.NotFoundError, match="no custom op called 'convolve'"):
        tf.saved_model.load(tmp_path).f(x)


def test_onnx_refuses_it_by_name(tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(tf.errors.UnimplementedError, match="bump, at "):
        tf.onnx.export(model().f, tmp_path / "model.onnx")


@pytest.mark.parametrize("name,message", [("twin", "not the latest one called 'twin'"), (None, "a lambda has none")])
def test_an_op_without_a_name_of_its_own_is_not_saved(name, message, tmp_path):
    old, _ = (tf.extend.array_op("(n)->(n)", lambda x, out: None, name=name) for _ in range(2))
    root = tf.Module()
    root.f = tf.function(lambda x: old(x), [tf.TensorSpec([2])])
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match=message):
        tf.saved_model.save(root, tmp_path)
