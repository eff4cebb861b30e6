"""Generated matmul and convolution, at sizes that reach every kind of tile, edge and packing, on every target."""

import platform

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.context import using
from tensorgraph.kernels.cpu import target
from tensorgraph.kernels.cpu.program import emit_program
from tensorgraph.kernels.loader import compile_program
from tensorgraph.passes.pipeline import optimise
from tensorgraph.primitives import convolution

HOST = target.host()


def normal(*shape, dtype="float32"):
    return tf.constant(np.random.default_rng(len(shape)).normal(size=shape), dtype)


def with_gradients(op):
    def run(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = tf.tanh(op(*xs) / 8)
        return [y, *tape.gradient(y, list(xs))]

    return run


def assert_compiles_right(function, *inputs, after=None):
    with using(interpreting=True):
        expected = function(*[tf.cast(x, tf.float64) for x in inputs])
    compiled = tf.function(function, reduce_retracing=after is not None)
    if after is not None:  # A first input of another shape, so that the program takes those sizes at run time.
        compiled(after, *inputs[1:])
    for got, want in zip(compiled(*inputs), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


@pytest.mark.parametrize(
    "a,b,dtype",
    [
        ((1, 70), (70, 130), "float32"),
        ((130, 70), (70, 1), "float32"),
        ((7, 33), (33, 64), "float64"),
        ((301, 70), (70, 131), "float32"),
        ((1100, 20), (20, 10), "float32"),
        ((9, 4099), (4099, 17), "float32"),
        ((203, 141), (141, 650), "float32"),
        ((5, 300), (300, 29), "float32"),
        ((3, 41, 70), (70, 90), "float32"),
        ((2, 1, 50, 40), (3, 40, 72), "float64"),
    ],
)
def test_matmul(a, b, dtype):
    assert_compiles_right(with_gradients(tf.matmul), normal(*a, dtype=dtype), normal(*b, dtype=dtype))


CONVOLUTIONS = {
    "one channel": ((9, 28, 28, 1), (5, 5, 1, 16), 1, "VALID", 1),
    "small output": ((13, 12, 12, 16), (5, 5, 16, 16), 1, "VALID", 1),
    "padded": ((2, 13, 11, 5), (3, 3, 5, 70), 1, "SAME", 1),
    "strided": ((10, 14, 15, 6), (3, 4, 6, 9), 2, "SAME", 1),
    "stride past the window": ((8, 10, 9, 3), (2, 1, 3, 4), 3, "VALID", 1),
    "dilated": ((3, 12, 12, 4), (3, 3, 4, 8), 1, "SAME", 2),
    "grouped": ((8, 9, 9, 16), (3, 3, 4, 32), 1, "VALID", 1),
    "depthwise": ((8, 9, 9, 20), (3, 3, 1, 20), 2, "SAME", 1),
    "in phases": ((3, 12, 9, 20), (5, 2, 20, 28), (2, 3), "SAME", 1),
    "in phases, with rows that no window reaches": ((2, 12, 12, 5), (4, 1, 5, 9), 3, "VALID", 1),
    "narrow groups": ((3, 8, 8, 36), (3, 3, 12, 33), 2, "SAME", 1),
    "wide depthwise": ((3, 10, 10, 43), (5, 3, 1, 43), 2, "SAME", 1),
    "depthwise with a multiplier": ((3, 7, 7, 12), (3, 3, 1, 36), 1, "SAME", 1),
    "pointwise": ((4, 7, 7, 40), (1, 1, 40, 24), 1, "SAME", 1),
}


@pytest.mark.parametrize("general", [False, True], ids=["fixed", "any batch"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, general):
    x, w, stride, padding, dilation = CONVOLUTIONS[name]
    op = with_gradients(lambda x, w: tf.nn.conv2d(x, w, stride, padding, dilations=dilation))
    assert_compiles_right(op, normal(*x), normal(*w), after=normal(*x)[1:] if general else None)


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_windows_that_stop_at_the_edges(seed, monkeypatch):
    monkeypatch.setattr(convolution, "UNCACHED", 0)
    pick = np.random.default_rng(seed).integers
    channels, space, kernel = pick(16, 70), pick(1, 9, 2), pick(1, 6, 2)
    strides, dilations = pick(1, 4, 2).tolist(), pick(1, 4 if seed % 2 else 2, 2).tolist()
    reach = (kernel - 1) * dilations  # With one more, a window lies wholly in the padding.
    padding = "SAME" if seed % 3 else [[0, 0], *[[int(n) + 1, int(pick(3))] for n in reach], [0, 0]]
    op = with_gradients(lambda x, w: tf.nn.conv2d(x, w, strides, padding, dilations=dilations))
    x, w = normal(3, *space, channels), normal(*kernel, 1, channels)
    assert_compiles_right(op, x, w, after=tf.pad(x, [[1, 0], [2, 0], [1, 0], [0, 0]]) if seed % 4 > 1 else None)


def test_a_factor_or_an_epilogue_whose_columns_are_not_adjacent():
    def run(x, w, bias):
        def scrambled(y):
            return tf.reshape(tf.transpose(y), [-1, 301])

        return x @ scrambled(w) + scrambled(bias)

    assert_compiles_right(with_gradients(run), normal(230, 20), normal(43, 140), normal(43, 1610))


def test_a_loop_packs_its_weights_again_when_they_have_changed():
    def run(x, w):
        for k in tf.range(3):
            w = w[::-1] * 0.9
            for _ in tf.range(k):
                x = tf.tanh(x @ w / 8) + tf.matmul(x, w, transpose_b=True) / 16
        return x

    assert_compiles_right(with_gradients(run), normal(20, 101), normal(101, 101))


def test_a_loop_sees_each_assignment_to_its_weights():
    def run(x, w):
        for _ in tf.range(3):
            x = tf.tanh(x @ w / 8)
            w.assign(w * -0.5 + 1)
        return x

    x, w = normal(20, 101), normal(101, 101)
    np.testing.assert_allclose(tf.function(run)(x, tf.Variable(w)), run(x, tf.Variable(w)), atol=1e-4)


@with_gradients
def network(x, kernel, weights):
    pooled = tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 1, "SAME"), 3, 2, "SAME")
    return tf.nn.log_softmax(tf.reshape(pooled, [9, -1]) @ weights)


NETWORK_INPUTS = normal(9, 10, 10, 3), normal(3, 3, 3, 20) / 4, normal(500, 70) / 20


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
@pytest.mark.parametrize("cpu,features", [("x86-64", "+sse2"), ("haswell", "+avx2,+fma")])
def test_narrower_x86_targets_run(monkeypatch, cpu, features):
    if not all(HOST.has(feature[1:]) for feature in features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    monkeypatch.setattr(target, "host", lambda: target.Target(HOST.triple, cpu, features))
    assert_compiles_right(network, *NETWORK_INPUTS)


@pytest.mark.parametrize(
    "other,machine",
    [
        (target.Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), 62),
        (target.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), 183),
    ],
)
def test_other_targets_compile(other, machine):
    graph = tf.function(network).get_concrete_function(*NETWORK_INPUTS).graph
    _, fused, plan = optimise(graph, [x.spec for x in NETWORK_INPUTS])
    text, routines = emit_program(fused, plan, other)
    files = compile_program(text, routines, "program", other)
    assert {(code[:4], code[18]) for code in files} == {(b"\x7fELF", machine)}
