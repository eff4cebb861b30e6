"""Which calls share a trace, what a trace reports, and where its source comes from."""

import copy
import dataclasses
import functools
import gc
import inspect
import linecache
import pickle
import random
import traceback
import warnings
import weakref

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.function import function as functions
from tensorgraph.function.notices import EagerFallbackWarning, RetracingWarning, StaleStateWarning
from tensorgraph.graph.context import using

pytestmark = pytest.mark.filterwarnings("error::tensorgraph.function.notices.TracingWarning")
ONE, TWO, TEN = map(tf.constant, (1.0, 2.0, 10.0))


def subtract(a, b, scale=1.0):
    return (a - b) * scale


@pytest.mark.parametrize(
    "call",
    [
        lambda f, a, b: f(a, b),
        lambda f, a, b: f(b=b, a=a),
        lambda f, a, b: f(a, b=b, scale=1.0),
        lambda f, a, b: f(np.array(a), b),
    ],
)
@pytest.mark.parametrize("concrete", [False, True])
def test_repeated_calls_feed_each_tensor_to_its_parameter(call, concrete):
    f = tf.function(subtract)
    f = f.get_concrete_function(ONE, ONE) if concrete else f
    pairs = [(ONE, ONE), (TEN, TWO), (TWO, TEN), (TEN, TEN)]
    assert [float(call(f, a, b)) for a, b in pairs] == [0, 8, -8, 0]


def test_repeated_calls_tell_structures_and_objects_apart():
    f = tf.function(lambda model, d, v: d["a"] * model.k - d["b"] + v)
    first, second, u, v = tf.Module(), tf.Module(), tf.Variable(100.0), tf.Variable(200.0)
    first.k, second.k = 2.0, 3.0
    for _ in range(2):
        assert float(f(first, {"b": ONE, "a": TEN}, u)) == 119
        assert float(f(first, {"a": ONE, "b": TEN}, v)) == 192
        assert float(f(second, {"b": ONE, "a": TEN}, v)) == 229


def test_python_numbers_that_compare_equal_are_traced_apart():
    f = tf.function(lambda x: tf.constant(repr(x)))
    with using(interpreting=True):
        assert [f(x).numpy() for x in (1, 1.0, True, -0.0)] == [b"1", b"1.0", b"True", b"-0.0"]


def test_an_argument_that_dies_takes_its_trace_along():
    f, model = tf.function(lambda model, x: model.w * x), tf.Module()
    model.w = tf.Variable(2.0)
    f(model, ONE), f(model, ONE)
    storage = weakref.ref(model.w.handle._array)
    del model
    gc.collect()
    assert not f.traces and storage() is None


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(functions, "MAX_TRACES", 3)
    f = tf.function(lambda k: k)
    for k in range(5):
        f.get_concrete_function(k)
    assert [c.structured_input_signature[0] for c in f.concrete_functions()] == [(2,), (3,), (4,)]


def test_the_context_is_part_of_the_key():
    f = tf.function(lambda x: x + 1)
    f(ONE)
    with using(trace_context=("elsewhere",)):
        f(ONE)
    f(ONE)
    assert f.experimental_get_tracing_count() == 2


def test_a_variable_that_is_passed_and_also_captured_is_one_variable():
    w, other = tf.Variable(3.0), tf.Variable(5.0)

    @tf.function
    def slope(v):
        with tf.GradientTape() as tape:
            y = w * w * v
        return tape.gradient(y, v)

    assert [float(slope(v)) for v in (other, w, other)] == [9, 27, 9]


@pytest.mark.parametrize("key", [id, lambda v: v.ref()])
def test_slots_are_found_by_the_variable_that_was_passed(key):
    a, b, slots = tf.Variable(1.0), tf.Variable(2.0), {}

    @tf.function
    def accumulate(v):
        if key(v) not in slots:
            slots[key(v)] = tf.Variable(0.0)
        return slots[key(v)].assign_add(v)

    assert [float(accumulate(v)) for v in (a, b, a, b)] == [1, 2, 2, 4]


def test_variables_made_in_nested_traces_get_their_own_random_values():
    made = []

    @tf.function
    def layer(x):
        if not made:
            made.extend(tf.Variable(tf.random.normal(tf.shape(x)) + x) for _ in range(2))
        return made[0] - made[1]

    difference = tf.function(lambda x: layer(x * 100))(tf.ones(8))
    assert np.all(difference.numpy() != 0) and np.all(abs(made[0].numpy() - 100) < 6)


def test_an_inner_function_may_close_over_tensors_of_the_outer_trace():
    @tf.function
    def outer(x):
        inner = tf.function(lambda: y * 2)
        y = x + 1
        first = inner()
        y = x + 10
        return first, inner()

    assert list(map(float, outer(ONE))) == [4, 22]


def test_signature_names_and_flat_calls():
    f = tf.function(lambda d, k: d["a"] * k - d["b"])
    concrete = f.get_concrete_function({"a": tf.TensorSpec([]), "b": tf.TensorSpec([], name="bias")}, 3)
    [specs, _], _ = concrete.structured_input_signature
    assert (specs["a"].name, specs["b"].name) == ("d_a", "bias")
    assert float(concrete(d_a=TEN, bias=ONE)) == float(concrete({"a": TEN, "b": ONE})) == 29
    with pytest.raises(TypeError, match=r"shape \(\), but it has .* shape \(2,\)"):
        concrete({"a": tf.ones(2), "b": ONE})


def test_a_signature_holds_for_callers_that_know_less_and_for_dataclasses():
    @dataclasses.dataclass
    class Point:
        x: object

    f = tf.function(lambda p: p.x * p.x.shape[0], input_signature=[Point(tf.TensorSpec([2]))])
    outer = tf.function(lambda x: f(Point(x)) + f(Point(x)), input_signature=[tf.TensorSpec([None])])
    assert outer([1.0, 2.0]).numpy().tolist() == [4, 8] and f.experimental_get_tracing_count() == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        outer([1.0])
    with pytest.raises(TypeError, match="`p` must have dtype float32"):
        f(Point(tf.ones(3)))


class Scale(tf.Module):
    rate = 2.0

    def __init__(self):
        self.options = {"shift": 0.0}
        self.child = tf.Module()
        self.child.w = tf.Variable(1.0)

    @tf.function
    def __call__(self, x):
        return x * self.rate * self.child.w + self.options["shift"]


@pytest.mark.parametrize(
    "change,name",
    [
        (lambda m: setattr(m, "rate", 3.0), "self.rate"),
        (lambda m: setattr(m.child, "w", tf.Variable(5.0)), "self.child.w"),
        (lambda m: m.options.update(shift=1.0), r"self.options\['shift'\]"),
    ],
)
def test_stale_state_is_reported_once_by_name(change, name):
    model = Scale()
    for _ in range(50):
        model(ONE)
    change(model)
    with pytest.warns(StaleStateWarning, match=name) as caught:
        assert [float(model(ONE)) for _ in range(3)] == [2, 2, 2]
    assert [w.filename for w in caught] == [__file__]


def test_state_that_is_equal_unread_or_set_by_the_trace_is_not_stale():
    model = Scale()

    @tf.function
    def run(x, training):
        model.training = training
        return model(x) if model.training else x

    for _ in range(2):
        assert [float(run(ONE, training)) for training in (True, False)] == [2, 1]
        model.rate, model.unread, model.options["other"] = float("2"), object(), 1


@pytest.mark.parametrize("draw", [random.random, np.random.rand, np.random.default_rng(0).normal])
def test_frozen_random_numbers_are_reported(draw):
    with pytest.warns(StaleStateWarning, match="same random numbers"):
        tf.function(lambda x: x + draw()).get_concrete_function(ONE)


def test_random_numbers_that_are_meant_to_be_fixed_are_not():
    made = []

    @tf.function
    def f(x):
        if not made:
            made.append(tf.Variable(np.random.rand(2)))
        return made[0]

    f.get_concrete_function(ONE)
    tf.function(lambda x: x + np.random.default_rng(1).normal()).get_concrete_function(ONE)


def test_retracing_shows_what_changed():
    f = tf.function(lambda x, batch: x)
    with pytest.warns(RetracingWarning, match=r"`batch.ids` was float32\[4\] and is now float32\[5\]"):
        for n in range(1, 6):
            with using(interpreting=True):
                f(ONE, {"ids": tf.ones(n)})


def test_copies_and_pickles_of_methods():
    model = Scale()
    model(ONE)
    assert model.__call__ == model.__call__ != Scale().__call__
    assert list(inspect.signature(model.__call__).parameters) == ["x"]
    for clone in copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)):
        method = clone(model.__call__)
        method.__self__.child.w.assign(4.0)
        assert (float(method(ONE)), float(model(ONE))) == (8, 2)


def test_a_traceback_has_one_frame_for_each_of_the_users_functions():
    def layer(x):
        for _ in tf.range(2):
            if x[0] > 0:
                x = x + tf.ones(3)
        return x

    with pytest.raises(ValueError) as caught:
        tf.function(functools.partial(layer))(tf.ones(2))
    frames = traceback.extract_tb(caught.value.__traceback__)[1:]
    assert [(f.name, f.line) for f in frames] == [("layer", "x = x + tf.ones(3)")]


CELL = """
import math
def shrink(x):
    while x > math.sqrt(4.0):
        x = round_down(x, by=2.0)
    return x
def round_down(x, by):
    return tf.floor(x / by)
"""


def test_a_notebook_cell_is_converted(monkeypatch):
    name, scope = "<ipython-input-1-cell>", {"tf": tf}
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(True), name))
    exec(compile(CELL, name, "exec"), scope)
    concrete = tf.function(scope["shrink"]).get_concrete_function(ONE)
    assert float(concrete(TEN)) == 2


@pytest.mark.parametrize("old,new", [("x > m", "x < m"), ("by=2", "by=3"), ("while", "if   "), ("by=2", "to=2")])
def test_source_that_is_not_the_running_code_is_not_used(monkeypatch, old, new):
    name, scope, edited = f"<cell {new}>", {"tf": tf}, CELL.replace(old, new)
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, edited.splitlines(True), name))
    exec(compile(CELL, name, "exec"), scope)
    shrink = tf.function(scope["shrink"])
    with pytest.warns(EagerFallbackWarning, match="no longer that of the running code"):
        assert float(shrink(TEN)) == 2
    with warnings.catch_warnings(action="error"):
        assert shrink(tf.constant([9.0])).numpy().tolist() == [2]


def test_a_loop_counted_by_a_constant_tensor_is_not_unrolled():
    def count(x):
        i = tf.constant(0)
        while i < 500 and i >= 0:
            i, x = i + 1, x + 1
        while True:
            i, x = i + 1, x + 1
            if i == 1000:
                break
        k = tf.constant(0)
        while True:
            k, x = k + 1, x + 1
            if k == 1000:
                return x

    concrete = tf.function(count).get_concrete_function(ONE)
    assert float(concrete(ONE)) == 2001 and len(list(concrete.graph.walk())) < 250


def test_explain_prints_the_compiled_graph(capsys):
    tf.function(lambda x: tf.exp(x)).explain(tf.ones(3))
    assert "exp" in capsys.readouterr().out


def test_a_lambda_with_star_arguments_inside_another_on_its_line():
    assert int(tf.function((lambda c: lambda *xs: xs[0] + c if xs[0] > 0 else c)(1))(tf.constant(2))) == 3
    assert int(tf.function((lambda: lambda **xs: xs["x"] if xs["x"] > 0 else 0)())(x=tf.constant(2))) == 2
