"""What the passes make of small programs. That the results stay right is tested in tests/kernels."""

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.errors import InternalError
from tensorgraph.graph.verifier import verify
from tensorgraph.passes import simplify
from tensorgraph.passes.pipeline import optimise


def optimised(function, *shapes, dtype=tf.float32):
    concrete = tf.function(function).get_concrete_function(*[tf.TensorSpec(shape, dtype) for shape in shapes])
    return optimise(concrete.graph, [value.spec for value in concrete.graph.inputs])


def ops(graph):
    return [node.type for node in graph.walk() if node.type != "Constant"]


def layer_norm(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5)


def halves_gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        halves = tf.split(x, 2)
    return tape.gradient(halves, x, halves[::-1])


REWRITES = {
    "drop_same_shape": (lambda x: tf.broadcast_to(tf.reshape(x, [2, 3]), [2, 3]), []),
    "drop_whole_slice": (lambda x: tf.slice(x, [0, 0], [2, 3]), []),
    "drop_lone_part": (lambda x: tf.stack([x]), ["Reshape"]),
    "merge_reshapes": (lambda x: tf.reshape(tf.reshape(x, [6]), [3, 2]), ["Reshape"]),
    "merge_transposes": (lambda x: tf.transpose(tf.transpose(x)), []),
    "broadcast_last": (lambda x: -tf.broadcast_to(x, [500, 2, 3]), ["negative", "Broadcast"]),
    "drop_lossless_round_trip": (lambda x: tf.cast(tf.cast(x, tf.float64), tf.float32), []),
    "drop_one": (lambda x: (1 * x / 1) ** 1, []),
    "drop_integer_zero": (lambda x: 0 + tf.cast(x, tf.int32) - 0, ["Cast"]),
    "plain_product": (lambda x: tf.math.multiply_no_nan(x, 2.0), ["multiply"]),
    "drop_double_negation": (lambda x: tf.negative(-x), []),
    "pick_known_side": (lambda x: tf.where(True, x, -x), []),
    "compare_integer_to_itself": (lambda x: (lambda n: n == n)(tf.cast(x, tf.int32)), []),
    "join_windows": (halves_gradient, ["Slice", "Slice", "add", "add", "Concat"]),
    # What must stay.
    "float zero": (lambda x: x + 0.0, ["add"]),
    "lossy round trip": (lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32), ["Cast", "Cast"]),
    "reassociation": (lambda x: (x + 1e8) - 1e8, ["add", "subtract"]),
    "NaN": (lambda x: x == x, ["equal"]),
    "reversal": (lambda x: x[::-1], ["Slice"]),
    # The other passes.
    "folding": (lambda x: x * tf.cast(tf.size(x) + 1, tf.float32), ["multiply"]),
    "common subexpressions": (lambda x: tf.exp(x) + tf.exp(x), ["exp", "add"]),
    "dead code": (lambda x: [tf.exp(x), x][1], []),
    "known condition": (lambda x: tf.cond(tf.size(x) > 9, lambda: -x, lambda: tf.exp(x)), ["exp"]),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite(name):
    function, expected = REWRITES[name]
    assert ops(optimised(function, [2, 3]).graph) == expected
    x = tf.constant([[-0.0, 1.5, -3], [np.nan, 1e-3, 70000]])
    np.testing.assert_allclose(tf.function(function)(x), function(x), rtol=1e-6, strict=True)


def test_every_rule_has_a_case():
    assert {rule.__name__ for rules in simplify.RULES.values() for rule in rules} <= set(REWRITES)


@pytest.mark.parametrize(
    "function,shapes",
    [
        (lambda x, y: tf.tanh(x * y + x) - tf.transpose(x), [[64, 64], [64]]),
        (lambda x: (tf.exp(x) * 2, tf.exp(x) + 1), [[100]]),
        (tf.nn.softmax, [[64, 1000]]),
        (layer_norm, [[8, 16, 256]]),
        (lambda x, w, b: tf.nn.gelu(x @ w + b, True), [[50, 60], [60, 70], [70]]),
        (lambda x, w: tf.nn.relu(tf.nn.conv2d(x, w, 1, "VALID") + 1), [[2, 9, 9, 3], [3, 3, 3, 8]]),
        (lambda keep, x: tf.reduce_sum(tf.where(keep > 0, x, 0.0), 1), [[512, 1], [512, 60000]]),
        (lambda x: [tf.sigmoid(part) for part in tf.split(x, 2, 1)] + [tf.tanh(x[:, :32])], [[16, 64]]),
        (lambda x: (tf.reduce_sum(x, 0), tf.reduce_max(x * x, 0)), [[100, 64]]),
        (lambda x: (lambda y: tf.concat([y * 2, y + x], 1))(tf.exp(x)), [[16, 64]]),
    ],
)
def test_fuses_into_one_kernel_with_nothing_in_between(function, shapes):
    _, fused, plan = optimised(function, *shapes)
    assert ops(fused) == ["Kernel"] and plan.arena_bytes == 0


def test_where_broadcasts_with_gradients_and_its_sum_needs_almost_no_memory():
    rng = np.random.default_rng(0)
    keep, x = tf.constant(rng.random([512, 1]) < 0.5), tf.constant(rng.random([512, 60000], np.float32))

    def total_and_gradient(keep, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tf.where(keep, x, 0.0))
        return total, tape.gradient(total, x)

    for function in (total_and_gradient, tf.function(total_and_gradient)):
        total, gradient = function(keep, x)
        np.testing.assert_allclose(total, x.numpy()[keep.numpy()[:, 0]].sum(dtype=np.float64), rtol=1e-5)
        assert (gradient.numpy() == keep.numpy()).all()
    graph = tf.function(lambda keep, x: total_and_gradient(keep, x)[0]).get_concrete_function(keep, x).graph
    plan = optimise(graph, [keep.spec, x.spec]).plan
    assert plan.arena_bytes < 2**20 and not plan.blocks


def test_an_update_fuses_into_the_product_that_gives_its_gradient():
    w, m, count = tf.Variable(tf.ones([60, 70])), tf.Variable(tf.ones([60, 70])), tf.Variable(0.0)

    def step(x, dy):
        gradient = tf.matmul(x, dy, transpose_a=True)
        m.assign(0.9 * m + 0.1 * gradient)
        w.assign_sub(m / (1 - 0.9 ** count.assign_add(1.0)))

    _, fused, plan = optimised(step, [50, 60], [50, 70])
    assert ops(fused) == ["Kernel", "Kernel"] and plan.arena_bytes == 0  # The other is for the scalars.


def test_a_large_cheap_value_is_computed_again_instead_of_stored():
    def variance(x, mean):
        centred = x - mean
        return centred / tf.reduce_mean(centred * centred, 0)

    assert optimised(variance, [400, 400], [400]).plan.arena_bytes < 2**12


def test_what_reads_a_concatenation_waits_for_all_of_it():
    def shuffled(x):
        y = tf.exp(x)
        return tf.reshape(tf.concat([y, -y], 1), [2, 16, 8])[0] + y

    x = tf.reshape(tf.linspace(0.0, 1.0, 128), [16, 8])
    np.testing.assert_allclose(tf.function(shuffled)(x), shuffled(x), rtol=1e-6, atol=1e-6)


def test_known_shapes_leave_no_checks():
    assert "Check" not in ops(optimised(lambda x, y: tf.concat([x @ y, x], 1)[1:, 2] + x[0, :1], [4, 3], [3, 5]).graph)


def test_only_what_cannot_fail_is_hoisted():
    def loop(x, n):
        for _ in tf.range(n[0]):
            x += n * n + 12 // n
        return x

    graph = optimised(loop, [3], [3], dtype=tf.int32).graph
    body = ops(graph.nodes[-1].primitive.body)
    assert "multiply" not in body and {"Check", "floor_divide"} <= set(body)
    assert tf.function(loop)(tf.ones(3, tf.int32), tf.zeros(3, tf.int32)).numpy().tolist() == [1, 1, 1]


def test_unused_carries_are_dropped():
    def loop(x):
        return tf.while_loop(lambda a, b: a < 9, lambda a, b: (a + 1, tf.exp(b)), (x, x))[0]

    assert "exp" not in ops(optimised(loop, []).graph)


def test_values_that_are_not_alive_together_share_the_arena():
    def chain(x):
        for _ in range(20):
            x = x @ x
        return x[0]

    assert optimised(chain, [64, 64]).plan.arena_bytes < 3 * 64 * 64 * 4


def test_the_verifier_notices_a_use_before_its_definition():
    graph = optimised(lambda x: tf.exp(-x), [3]).graph
    graph.nodes.reverse()
    with pytest.raises(InternalError, match="not defined yet"):
        verify(graph, "a broken pass")


def test_explain_shows_the_graph_the_kernels_and_the_host(capsys):
    tf.function(lambda x: tf.nn.relu(x @ x)).explain(tf.ones([4, 4]))
    text = capsys.readouterr().out
    assert "Kernel{matmul relu}" in text and "On the host: nothing" in text and "test_optimisation.py" in text
    tf.function(lambda x: tf.py_function(abs, [x], tf.float32)).explain(tf.ones([4, 4]))
    assert "py_function" in capsys.readouterr().out.split("On the host:")[1]


def test_gradients_under_unknown_sizes_are_as_static_as_the_call():
    w = tf.Variable(tf.ones([3, 3]))

    def gradient(x):
        with tf.GradientTape() as tape:
            h = x
            for i in tf.range(5):
                h = tf.tanh(h @ w + x) if i > 0 else h * x
        return tape.gradient(h, w)

    graph = tf.function(gradient).get_concrete_function(tf.TensorSpec([None, 3])).graph
    specialised = optimise(graph, [tf.ones([4, 3]).spec, w.handle.spec]).graph
    assert not {"Size", "Unbroadcast"} & set(ops(specialised))


def test_a_folded_batch_norm_is_part_of_the_product_before_it():
    def layer(x, w, scale, variance):
        y, factor = x @ w, scale * tf.math.rsqrt(variance)
        return tf.nn.relu(y * factor - factor)

    kernels = [str(node.primitive) for node in optimised(layer, [64, 32], [32, 48], [48], [48]).fused.nodes]
    assert len(kernels) == 2 and "matmul" in kernels[1] and "relu" in kernels[1]
