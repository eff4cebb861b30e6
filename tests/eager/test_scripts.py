"""Eager ops and tapes that repeat run as scripts, which must change nothing but the time."""

import gc
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.eager import backward
from tensorgraph.graph import scripts
from tensorgraph.primitives import deferred

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("conformance", "ops")]
import numerics_cases
import op_cases
from sweep import Recording, to_numpy

TABLES = [
    (op_cases.CASES, Recording(op_cases.__file__.replace("op_cases.py", "expected.npz"))),
    (numerics_cases.CASES, Recording(numerics_cases.RECORDING)),
]
X = np.linspace(-1, 2, 6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(scripts, "PATIENCE", 1)
    monkeypatch.setattr(backward, "_scripts", scripts.Scripts(64))
    monkeypatch.setattr(deferred, "_scripts", scripts.Scripts(2048))


def bits(results):
    return [x if x is None else (x.dtype, x.shape, x.tolist() if x.dtype == object else x.tobytes()) for x in results]


@pytest.mark.parametrize("table,name", [(k, name) for k, (cases, _) in enumerate(TABLES) for name in cases])
def test_scripts_give_the_bits_of_the_first_run(table, name):
    case, recording = TABLES[table][0][name], TABLES[table][1]
    for mode in sorted({"eager", "grad_eager", "grad2_eager"} & set(recording.index[name]["modes"])):
        first, *later = [bits(to_numpy(case.run(tf, mode, recording.get(name, "value")))) for _ in range(3)]
        assert later == [first, first], mode


def gradient(function, *sources, seed=None):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        target = function(*sources)
    return tape.gradient(target, sources, seed)


def test_a_repeated_step_runs_no_rule_and_follows_its_values(monkeypatch):
    weights, bias = tf.Variable(X.T), tf.Variable([0.5, -0.5])

    def step(x, scale):
        return gradient(lambda w, b: scale * tf.reduce_mean(tf.square(x @ w + b)), weights, bias)

    for _ in range(3):
        step(tf.constant(X), 1.0)
    monkeypatch.setattr(type(tf.constant(0.0)), "dims", None)  # No composition or rule could do without it.
    for scale in (2.0, -3.0):
        weights.assign_sub(np.ones([3, 2], np.float32))
        x = X * scale
        residual = scale * (x @ weights.numpy() + bias.numpy()) / 2
        found = step(tf.constant(x), scale)
        np.testing.assert_allclose(found[0].numpy(), x.T @ residual, 1e-5)
        np.testing.assert_allclose(found[1].numpy(), residual.sum(0), 1e-5)


def test_tapes_that_differ_only_in_their_wiring_are_told_apart():
    a, b, seed = tf.constant(2.0), tf.constant(5.0), tf.constant(10.0)
    cases = [
        (lambda a, b: a * b - a, None, [4, 2]),
        (lambda a, b: a * b - b, None, [5, 1]),
        (lambda a, b: a * a - b, None, [4, -1]),
        (lambda a, b: a * b - a, seed, [40, 20]),
        (lambda a, b: a * b - a, a, [8, 4]),
        (lambda a, b: a * b - a, 3.0, [12, 6]),
        (lambda a, b: [a * b - a, b][1], None, [None, 1]),
    ]
    for function, given, wanted in cases * 3:
        assert [g if g is None else float(g) for g in gradient(function, a, b, seed=given)] == wanted


def test_sparse_gradients_stay_sparse():
    table = tf.Variable(X)
    for row in (0, 1, 1, 0):
        [found] = gradient(lambda t, k=row: tf.gather(t, tf.constant([k])) * (k + 2.0), table)
        assert (found.indices.numpy().tolist(), found.values.numpy().tolist()) == ([row], [[row + 2] * 3])
    assert backward._scripts


def test_a_custom_gradient_runs_once_for_each_gradient_and_is_not_kept():
    calls = []

    def doubled(x):
        def rule(cotangent):
            calls.append(weakref.ref(x))
            return cotangent * len(calls)

        return 2 * x, rule

    assert [float(gradient(tf.custom_gradient(doubled), tf.constant(1.0))[0]) for _ in range(4)] == [1, 2, 3, 4]
    gc.collect()
    assert [ref() for ref in calls] == [None] * 4


def test_values_are_still_checked():
    def loss(label):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(tf.constant([label]), tf.zeros([1, 4]))

    np.testing.assert_allclose([loss(k) for k in range(4)], np.full([4, 1], np.log(4)), 1e-6)
    assert deferred._scripts
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Label 4 is out of range: it must be in \[0, 4\)"):
        loss(4)


def test_tensors_that_act_as_axes_or_shapes_are_read_each_time():
    x = tf.constant(X)
    for k in (0, 0, 0, 1, 0):
        np.testing.assert_allclose(tf.reduce_logsumexp(x, tf.constant(k)), np.log(np.exp(X).sum(k)), 1e-6)
        assert tf.tile(x, tf.constant([1, k + 1])).shape == (2, 3 * k + 3)
        assert len(tf.boolean_mask(x, tf.constant([True, k == 1]))) == k + 1


def test_arguments_that_python_calls_equal_are_told_apart():
    for value in [0.0, -0.0, 0, False] * 3:
        assert tf.fill([2], value).numpy().tobytes() == np.full(2, tf.constant(value).numpy()).tobytes()
        assert np.signbit(tf.ones([]) * value) == np.signbit(value)


def test_a_constant_result_cannot_be_spoilt_for_later_calls():
    for _ in range(3):
        shared = np.from_dlpack(tf.eye(2))
        assert shared.tolist() == [[1, 0], [0, 1]]
        if shared.flags.writeable:
            shared[...] = 7


def test_a_call_that_cannot_be_traced_goes_on_working():
    doubled = deferred.deferrable(lambda x: tf.constant(2 * x.numpy()))
    assert [float(doubled(tf.constant(k, tf.float32))) for k in range(3)] == [0, 2, 4]


def test_data_in_python_lists_is_not_kept():
    rows = np.arange(4000.0).reshape(100, 40).tolist()
    for _ in range(3):
        np.testing.assert_allclose(tf.reduce_logsumexp(rows, 1), np.logaddexp.reduce(rows, 1), 1e-6)
    assert all(len(key) < 1000 for key in deferred._scripts)


def test_ops_may_run_in_the_middle_of_ops():
    """As they do in a signal handler that saves a checkpoint."""
    count, calls, w = tf.Variable(0.0), [], tf.Variable(X.T)

    def handler(frame, event, argument):
        if event == "call" and np.geterr()["over"] == "ignore":
            calls.append(count.assign_add(tf.reduce_mean(tf.nn.relu(tf.constant([1.0])))))

    def step():
        x = tf.nn.relu(tf.constant(X))
        return tf.reduce_mean(x @ tf.constant(X.T)), gradient(lambda w: tf.nn.softmax(tf.nn.relu(x @ w)), w)

    sys.setprofile(handler)
    try:
        results = [step() for _ in range(3)]
    finally:
        sys.setprofile(None)
    assert float(count) == len(calls) > 0
    np.testing.assert_allclose([mean for mean, _ in results], (np.maximum(X, 0) @ X.T).mean(), 1e-6)
