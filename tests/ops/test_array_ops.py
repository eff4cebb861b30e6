"""What the recorded sweeps cannot hold: strings, variables, IndexedSlices, graphs, and where we differ."""

import math

import numpy as np
import pytest
import scipy.special

import tensorgraph as tf
from tensorgraph.graph.context import using

WORDS = [b"a\0", b"", b"a\0"]
A, E = WORDS[:2]


def eagerly(function, x):
    return function(x)


def under_a_tape(function, x):
    with tf.GradientTape():  # Here no op takes its shortcut.
        return function(x)


def traced(function, x):
    with using(interpreting=True):
        return tf.function(function, [tf.TensorSpec([None] * x.ndim, x.dtype)], autograph=False)(x)


MODES = pytest.mark.parametrize("run", [eagerly, under_a_tape, traced])

STRING_CASES = {
    "zeros_like": (tf.zeros_like, [E, E, E]),
    "fill": (lambda x: tf.fill([2], x[0]), [A, A]),
    "index": (lambda x: x[0], A),
    "slice": (lambda x: x[:0:-1], [A, E]),
    "reshape": (lambda x: tf.reshape(x, [1, -1]), [WORDS]),
    "concat": (lambda x: tf.concat([x, ["z"]], 0), [*WORDS, b"z"]),
    "stack": (lambda x: tf.stack([x[0], x[1]]), [A, E]),
    "tile": (lambda x: tf.tile(x, [2]), WORDS * 2),
    "repeat": (lambda x: tf.repeat(x, [1, 2, 0]), [A, E, E]),
    "pad": (lambda x: tf.pad(x, [[1, 0]]), [E, *WORDS]),
    "gather": (lambda x: tf.gather(x, tf.constant(2)), A),
    "gather_nd": (lambda x: tf.gather_nd(x, [[1]]), [E]),
    "mask": (lambda x: x[tf.not_equal(x, "")], [A, A]),
    "where": (lambda x: tf.where(x == "", tf.constant("none"), x), [A, b"none", A]),
    "one_hot": (lambda x: tf.one_hot(1, 2, x[0], x[1]), [E, A]),
    "scatter": (lambda x: tf.tensor_scatter_nd_update(x, [[1]], ["new"]), [A, b"new", A]),
    "count_nonzero": (tf.math.count_nonzero, 2),
    "unique": (lambda x: tf.unique(x).y, [A, E]),
    "unique_counts": (lambda x: tf.unique_with_counts(x).count, [2, 1]),
}


@MODES
@pytest.mark.parametrize("name", STRING_CASES)
def test_strings(name, run):
    function, expected = STRING_CASES[name]
    assert np.asarray(run(function, tf.constant(WORDS))).tolist() == expected


# TensorFlow refuses these, or overflows.
BEYOND_TENSORFLOW = {
    "scalar shape": (lambda x: tf.reshape(x[None], -1), [1, 2]),
    "int32 and int64 in one key": (lambda x: x[None][tf.constant(0), tf.constant(1, tf.int64)], 2),
    "empty list of indices": (lambda x: tf.gather(x, []), []),
    "one element scattered": (lambda x: tf.tensor_scatter_nd_update(x, [1], 5), [1, 5]),
    "one sequence for a batch": (lambda x: tf.searchsorted(x, [[0, 2], [3, 1]]), [[0, 1], [2, 0]]),
    "long float16 mean": (lambda x: tf.reduce_mean(tf.cast(tf.tile(x * 50, [2000]), tf.float16)), 75),
    "saturation": (lambda x: tf.saturate_cast(x * 1e30, tf.int64), [2**63 - 2**39] * 2),
}


@MODES
@pytest.mark.parametrize("name", BEYOND_TENSORFLOW)
def test_beyond_tensorflow(name, run):
    function, expected = BEYOND_TENSORFLOW[name]
    assert np.asarray(run(function, tf.constant([1.0, 2.0]))).tolist() == expected


MESSAGES = {
    "Index 2 is out of range for axis 0, which has size 2": lambda x: x[2],
    "Got 2 indices for a tensor of rank 1": lambda x: x[0, 0],
    r"Index -1 is out of range: it must be in \[0, 2\)": lambda x: tf.gather(x, tf.constant([-1])),
    r"Axis 1 is out of range: it must be in \[-1, 1\)": lambda x: tf.reduce_sum(x, 1),
    "Use tf.shape": lambda x: tf.reshape(x, [None, 1]),
    "Cannot split size 2 into 3 equal parts": lambda x: tf.split(x, 3),
    "float32 and float64": lambda x: tf.concat([x, tf.cast(x, tf.float64)], 0),
    "must not be negative": lambda x: tf.repeat(x, [2, -1]),
    "Segment id 5": lambda x: tf.math.unsorted_segment_sum(x, [0, 5], 2),
    "must be sorted": lambda x: tf.math.segment_sum(x, [1, 0]),
}


@pytest.mark.parametrize("message", MESSAGES)
def test_errors_name_their_cause(message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        MESSAGES[message](tf.constant([1.0, 2.0]))


def test_ignoring_bad_indices_is_refused():
    with pytest.raises(NotImplementedError, match="IGNORE"):
        tf.gather_nd([1.0], [[3]], bad_indices_policy="IGNORE")


SHORTCUTS = [
    lambda x: tf.reduce_sum(x, [0, -1], True),
    lambda x: tf.reduce_sum(x),
    lambda x: tf.reduce_sum(-x * 0),
    lambda x: tf.reduce_mean(x, 1),
    lambda x: tf.reduce_prod(x, 0),
    lambda x: tf.reduce_max(x, -1),
    lambda x: tf.argmax(x, 1),
    lambda x: tf.stack([x, x], -1),
    lambda x: tf.cast(x, tf.int64),
    lambda x: tf.cast(x, tf.float32),
    lambda x: tf.where(x > 0),
    lambda x: tf.maximum(x, -x),
]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("function", SHORTCUTS)
def test_a_tape_does_not_change_a_bit(function, dtype):
    x = tf.transpose(tf.constant(np.random.default_rng(0).normal(0, 3, (300, 7)).astype(dtype)))
    short, composed = eagerly(function, x).numpy(), under_a_tape(function, x).numpy()
    assert (short.dtype, short.shape, short.tobytes()) == (composed.dtype, composed.shape, composed.tobytes())


@pytest.mark.parametrize(
    "function", [lambda v: v[1:], tf.transpose, lambda v: tf.reshape(v, [-1]), lambda v: tf.cast(v, v.dtype)]
)
def test_a_view_of_a_variable_keeps_its_value(function):
    variable = tf.Variable([1.0, 1.0, 1.0])
    views = function(variable), function(tf.convert_to_tensor(variable))
    variable.assign_add([1.0, 1.0, 1.0])
    assert all(isinstance(view, tf.Tensor) and (view.numpy() == 1).all() for view in views)


@pytest.mark.parametrize(
    "function,expected",
    [
        (lambda g: tf.cast(g, tf.float64), [[3, 4]]),
        (tf.identity, [[3, 4]]),
        (lambda g: tf.scalar_mul(2, g), [[6, 8]]),
        (lambda g: tf.clip_by_value(g, 0, 3), [[3, 3]]),
        (lambda g: tf.clip_by_norm(g, 2.5), [[1.5, 2]]),
        (lambda g: tf.clip_by_global_norm([g, None], 2.5)[0][0], [[1.5, 2]]),
    ],
)
def test_indexed_slices_stay_sparse(function, expected):
    result = function(tf.IndexedSlices(*map(tf.constant, ([[3.0, 4.0]], [7], [1000, 2]))))
    assert isinstance(result, tf.IndexedSlices)
    assert result.values.numpy().tolist() == expected and result.indices.numpy().tolist() == [7]


@pytest.mark.parametrize("k", [0, 1, 64, 65])
@pytest.mark.parametrize("compiled", [False, True])
def test_top_k_of_long_rows(k, compiled):
    rows = np.random.default_rng(0).integers(-200, 200, (3, 600)).astype(np.float32) / 8
    rows[1], rows[2] = -np.inf, -np.abs(rows[2])
    rows[1, [599, 7, 300, 8, 9]] = [np.nan, -np.nan, np.inf, -0.0, 0.0]
    function = tf.function(tf.math.top_k) if compiled else tf.math.top_k
    values, indices = function(tf.constant(rows), k)
    for row, found, where in zip(rows, values.numpy(), indices.numpy()):
        order = sorted(range(600), key=lambda i: (0, 0) if np.isnan(row[i]) else (1, -row[i]))[:k]
        assert where.tolist() == order
        np.testing.assert_array_equal(found, row[order])


def test_static_values():
    def look(x):
        assert tf.is_symbolic_tensor(x) and tf.get_static_value(x) is None
        assert tf.get_static_value(tf.shape(x)[1]) == 3 and tf.get_static_value(tf.shape(x)) is None
        assert tf.get_static_value(tf.shape(x), partial=True).tolist() == [None, 3]
        with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
            bool(x)

    tf.function(look, autograph=False).get_concrete_function(tf.TensorSpec([None, 3]))
    assert tf.get_static_value(tf.Variable(1)) is None and tf.get_static_value([1]) == [1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1, ::-1],
        lambda x: tf.split(x, [1, -1], 1),
        lambda x: tf.unstack(x),
        lambda x: tf.squeeze(x[:1], 0),
        lambda x: tf.pad(x, [[1, 1], [2, 0]], "REFLECT"),
        lambda x: tf.range(tf.shape(x)[0]),
        lambda x: tf.range(0.0, 1.0, 0.1),
        lambda x: tf.math.top_k(x, 2),
        lambda x: tf.add_n([x, x]),
        lambda x: tf.boolean_mask(x, [True, False]),
        lambda x: tf.gather_nd(x, [[0, 1]]),
        lambda x: tf.tensor_scatter_nd_add(x, [[0, 1]], [1.0]),
        lambda x: tf.math.segment_sum(x, [0, 0]),
    ],
)
def test_static_arguments_leave_nothing_to_check_or_defer(function):
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([2, 3]))
    assert not {node.type for node in concrete.graph.get_operations()} & {"Check", "Deferred", "Size"}
    assert all(y.shape.is_fully_defined() for y in tf.nest.flatten(concrete.structured_outputs))


@pytest.mark.parametrize(
    "function,derivative",
    [
        (lambda x: tf.math.zeta(x + 1, 1.0), -0.93754825431584375),  # Riemann's zeta'(2).
        (lambda x: tf.math.betainc(x, 1.0, 0.5), 0.5 * math.log(0.5)),  # It is 0.5 ** x.
        (lambda x: tf.math.igammac(x, 3.0), 0.09648294199134638),  # (log 3 + gamma) / e**3 + E1(3).
        (lambda x: tf.reduce_sum(tf.pad(x[None] * 0, [[1, 2]], constant_values=x)), 3),
    ],
)
def test_derivatives_by_parameters(function, derivative):
    x = tf.Variable(1.0, dtype=tf.float64)
    with tf.GradientTape() as tape:
        y = function(x)
    assert float(tape.gradient(y, x)) == pytest.approx(derivative, rel=1e-9)


def test_betainc_of_very_unequal_parameters():
    a, b = np.meshgrid(*[[1e-3, 0.5, 1, 3, 40.5, 2**20, 5e6]] * 2)
    x = a / (a + b)
    np.testing.assert_allclose(tf.math.betainc(a, b, x), scipy.special.betainc(a, b, x), atol=1e-7)


@pytest.mark.parametrize(
    "old,new,expected",  # As TensorFlow has them.
    [([0, 4], [0, -1, 2], [0, 2, 2]), ([3, 0], [1, -1, 3], [1, 0, 3]), ([0, 6], [0, -1, 0], [0, 6, 0])],
)
def test_reshape_cancels_zeros_that_are_known_only_at_run_time(old, new, expected):
    general = tf.function(
        lambda x, sizes: tf.reshape(x, sizes), [tf.TensorSpec([None] * 2), tf.TensorSpec([3], tf.int32)]
    )
    assert general(tf.ones([2, 5]), [5, -1, 1]).shape == [5, 2, 1]
    assert general(tf.ones([7, 8]), [2, -1, 2]).shape == [2, 14, 2]
    assert general(tf.ones(old), new).shape == tf.reshape(tf.ones(old), new).shape == expected
