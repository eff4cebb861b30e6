"""Variables beyond the conformance corpus: partial updates, copies, subclasses and TensorFlow 1's names."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import tensorgraph as tf

START = [[8.0, 6.0], [4.0, 2.0], [1.0, 3.0]]


def rows(values, indices):
    return tf.IndexedSlices(tf.constant(values), tf.constant(indices))


UPDATES = {
    "scatter_add": (lambda v: v.scatter_add(rows([[1.0, 2.0]] * 2, [2, 2])), [[8, 6], [4, 2], [3, 7]]),
    "scatter_sub of a scalar": (lambda v: v.scatter_sub(rows(1.0, [0, 2])), [[7, 5], [4, 2], [0, 2]]),
    "scatter_mul": (lambda v: v.scatter_mul(rows([[2.0, 0.0]], [1])), [[8, 6], [8, 0], [1, 3]]),
    "scatter_div": (lambda v: v.scatter_div(rows(2.0, [0, 0])), [[2, 1.5], [4, 2], [1, 3]]),
    "scatter_min": (lambda v: v.scatter_min(rows(3.0, [1])), [[8, 6], [3, 2], [1, 3]]),
    "scatter_max": (lambda v: v.scatter_max(rows(3.0, [[1]])), [[8, 6], [4, 3], [1, 3]]),
    "scatter_update": (lambda v: v.scatter_update(tf.IndexedSlices([[0, 9]], [1])), [[8, 6], [0, 9], [1, 3]]),
    "batch_scatter_update": (
        lambda v: v.batch_scatter_update(rows([[0.0], [5.0], [7.0]], [[1], [0], [1]])),
        [[8, 0], [5, 2], [1, 7]],
    ),
    "scatter_nd_sub": (lambda v: v.scatter_nd_sub([[0, 1]], [1]), [[8, 5], [4, 2], [1, 3]]),
    "scatter_nd_max": (lambda v: v.scatter_nd_max([[2]], [[2, 2]]), [[8, 6], [4, 2], [2, 3]]),
    "reversed slice": (lambda v: v[::-2, 0].assign([0, 9]), [[9, 6], [4, 2], [0, 3]]),
    "broadcast slice": (lambda v: v[tf.constant(1) :, None].assign(0), [[8, 6], [0, 0], [0, 0]]),
    "whole slice": (lambda v: v[...].assign(-v), [[-8, -6], [-4, -2], [-1, -3]]),
}


@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("traced", [False, True])
def test_partial_update(name, traced):
    update, expected = UPDATES[name]
    v = tf.Variable(START)
    before = v.read_value()
    result = tf.function(update)(v) if traced else update(v)
    assert result.numpy().tolist() == v.numpy().tolist() == expected
    assert before.numpy().tolist() == START


@pytest.mark.parametrize(
    "update,message",
    [
        (lambda v: v.scatter_add(rows(1.0, [0, 3])), "3 is out of range"),
        (lambda v: v.scatter_add(rows(1.0, [-1])), "-1 is out of range"),
        (lambda v: v.scatter_add(rows([1.0], [0])), "updates of shape"),
        (lambda v: v[0].assign([1, 2, 3]), "shape"),
        (lambda v: v.assign_add([1, 2]), "shape"),
    ],
)
def test_bad_update_changes_nothing(update, message):
    v = tf.Variable(START)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        update(v)
    assert v.numpy().tolist() == START


def test_a_delta_of_unknown_size_is_not_broadcast():
    v = tf.Variable([1.0, 2.0])
    add = tf.function(v.assign_add, input_signature=[tf.TensorSpec([None])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        add([1.0])
    assert add([1.0, 2.0]).numpy().tolist() == [2, 4]


def test_augmented_assignment_is_refused():
    v = tf.Variable(1)
    with pytest.raises(RuntimeError, match="assign_add"):
        v += 1


def test_updates_from_many_threads_all_count():
    v = tf.Variable(0)
    threads = [threading.Thread(target=lambda: [v.assign_add(1) for _ in range(2000)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert int(v) == 8000


def test_python_protocols():
    v, n = tf.Variable([1.0, 2.0], name="w"), tf.Variable(2)
    assert repr(v) == "<tf.Variable 'w:0' shape=(2,) dtype=float32, numpy=array([1., 2.], dtype=float32)>"
    assert [float(x) for x in v] == [1, 2] and len(v) == 2 and np.mean(v) == 1.5
    assert (f"{n:03d}", "abc"[n], bool(n), n.assign(0, read_value=False), bool(n)) == ("002", "c", 1, None, 0)


class Bounded(tf.Variable):
    def __init__(self, value, bound):
        super().__init__(value, constraint=abs, name="bounded", aggregation=tf.VariableAggregation.SUM)
        self.bound = bound


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_a_copy_keeps_everything_but_the_storage(clone):
    v = Bounded([1.0], bound=3)
    other = clone(v)
    v.scatter_add(rows(1.0, [0]))
    assert (type(other), other.bound, other.name, other.constraint) == (Bounded, 3, "bounded:0", abs)
    assert other.aggregation is tf.VariableAggregation.SUM and other.numpy().tolist() == [1]


def test_a_function_that_slices_a_variable_does_not_keep_it():
    held = [tf.Variable([1.0, 2.0])]
    first, alive = tf.function(lambda: held[0][0]).get_concrete_function(), weakref.ref(held[0])
    held.clear()
    gc.collect()
    with tf.GradientTape():
        assert alive() is None and float(first()) == 1


def test_creators_nest_from_the_inside_out():
    def suffix(text):
        return lambda make, name, **rest: make(name=name + text, **rest)

    with tf.variable_creator_scope(suffix("_outer")), tf.variable_creator_scope(suffix("_inner")):
        assert tf.Variable(1, name="v").name == "v_inner_outer:0"


def test_initializers_with_a_seed_repeat():
    make = tf.random_uniform_initializer(2, 3, seed=1)
    again = type(make).from_config(make.get_config())
    assert make([9]).numpy().tolist() == again([9]).numpy().tolist()
    assert 2 <= make([9]).numpy().min() < make([9]).numpy().max() < 3
    assert tf.constant_initializer([1, 2])([2, 1], tf.float64).numpy().tolist() == [[1.0], [2.0]]


@pytest.mark.parametrize("name", [None, "CPU", "cpu:0", "/device:CPU:0", tf.ones(1).device])
def test_names_of_the_cpu(name):
    with tf.device(name):
        assert tf.Variable(1).device.endswith("CPU:0")


@pytest.mark.parametrize("name,error", [("/GPU:0", RuntimeError), ("CPU:7", RuntimeError), ("a b", ValueError)])
def test_other_devices_are_refused(name, error):
    with pytest.raises(error, match=name):
        tf.device(name)
    assert tf.config.list_physical_devices("GPU") == []


def test_get_variable():
    v1 = tf.compat.v1
    with v1.variable_scope("net", initializer=tf.ones_initializer()) as scope, v1.variable_scope("layer"):
        w, plain = v1.get_variable("w", [2]), v1.Variable(1, name="plain")
    assert (w.name, w.numpy().tolist(), plain.name) == ("net/layer/w:0", [1, 1], "net/layer/plain:0")
    assert isinstance(plain, tf.Variable) and isinstance(w, v1.Variable)
    with v1.variable_scope(scope, reuse=v1.AUTO_REUSE):
        assert v1.get_variable("layer/w") is w
        with pytest.raises(ValueError, match=r"shape \(2,\)"):
            v1.get_variable("layer/w", [3])
    assert v1.get_variable("count", [], tf.int32).numpy() == 0
    assert 0.1 < np.abs(v1.get_variable("glorot", [50, 100])).max() <= 0.2
