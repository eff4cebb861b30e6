"""Python's numbers, containers and iterators under control flow on tensors."""

import types

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.function.notices import StaleStateWarning, TracingWarning

pytestmark = pytest.mark.filterwarnings("error::tensorgraph.function.notices.TracingWarning")


def running_mean(xs):
    mean, count = 0.0, 0
    for x in xs:
        count += 1
        mean += (x - mean) / count
    return mean, mean * count, 0.5 * count


def counts_of_other_kinds(xs):
    total, positive = 0.0, 0
    for i in range(len(xs)):
        total += xs[i] / (i + 1)
        if xs[i] > 0:
            positive += 1
    return total / len(xs), tf.maximum(total, positive), total * (positive / len(xs))


def numbered_elements(xs):
    total, elements = 0.0, iter(tf.data.Dataset.from_tensor_slices(xs))
    for i, x in enumerate(elements, 1):
        total += x * i
    return total + next(elements, 100.0)


def record(history, value):
    history.append(value)


def list_filled_by_a_helper(xs):
    history, shape = [xs[0]], [1, 1]
    for x in xs:
        if x > 0:
            record(history, tf.reshape(x, shape)[0, 0])
    return tf.stack(history), shape[0] * [7]


def lists_in_containers(xs):
    layers, by_name = [[], []], {"a": [], "b": []}
    for x in xs:
        for k, name in enumerate(by_name):
            layers[k].append(x * k)
            if x > k:
                by_name[name].append(x)
    return tf.stack(layers[1]), tf.stack(by_name["b"])


def parts_that_both_branches_add(xs):
    found, box = {}, types.SimpleNamespace()
    if xs[0] > 0:
        found["first"], box.sign = xs[0], 1.0
    else:
        found["first"], box.sign = xs[1], -1.0
    return found["first"] * box.sign


def set_by_some_iteration(xs):
    for x in xs:
        if x < 0:
            continue
        last = x
    return last


@pytest.mark.parametrize(
    "program",
    [
        running_mean,
        counts_of_other_kinds,
        numbered_elements,
        list_filled_by_a_helper,
        lists_in_containers,
        parts_that_both_branches_add,
        set_by_some_iteration,
    ],
)
def test_a_trace_gives_what_python_gives(program):
    traced = tf.function(program, input_signature=[tf.TensorSpec([None])])
    for xs in tf.constant([3.0, -1.0, 0.5]), tf.constant([-2.0, 4.0, -8.0]):
        for actual, expected in zip(*(tf.nest.flatten(f(xs)) for f in (traced, program)), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_a_variable_that_no_iteration_sets_is_an_error():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`last` .* no iteration set it"):
        tf.function(set_by_some_iteration)(tf.constant([-1.0, -2.0]))


def test_an_int_that_may_overflow_does_not_mix_with_floats():
    @tf.function
    def shrink(x, n):
        scale = 1
        for _ in range(n):
            scale *= 1000
        return x / scale

    with pytest.raises(TypeError, match="float32 and int32"):
        shrink(tf.constant(1.0), tf.constant(4))


def test_len_of_a_dataset_argument():
    length = tf.function(lambda data: len(data))
    assert [int(length(tf.data.Dataset.range(n).batch(2))) for n in (3, 9)] == [2, 5]
    with pytest.raises(tf.errors.InvalidArgumentError, match="infinite"):
        length(tf.data.Dataset.range(3).batch(2).repeat())


def test_an_iterator_that_both_branches_go_through_is_reported():
    @tf.function
    def shift(x):
        pairs = zip([1.0], [2.0])
        if x > 0:
            for a, _ in pairs:
                x += a
        else:
            for _, b in pairs:
                x -= b
        return x

    with pytest.warns(TracingWarning, match="`pairs` is a Python iterator"):
        shift(tf.constant(1.0))


def test_mapping_over_no_rows_keeps_the_shape_of_a_row():
    squares = tf.function(lambda x: tf.map_fn(tf.square, x), input_signature=[tf.TensorSpec([None, 3])])
    assert squares(tf.ones([0, 3])).shape == (0, 3)


def test_changed_items_are_reported_by_name():
    rates, options, mask, key = [1.0], {"gain": 1.0, "bias": 0.0}, np.ones(2, np.float32), "bias"
    scaled = tf.function(lambda x: x * rates[0] * options.get("gain") * mask + options[key])
    scaled(tf.constant(1.0))
    for label, owner, index in [
        (r"rates\[0\]", rates, 0),
        (r"options\['gain'\]", options, "gain"),
        (r"options\['bias'\]", options, "bias"),
        ("mask", mask, 1),
    ]:
        owner[index] = 5.0
        with pytest.warns(StaleStateWarning, match=f"^`{label}` changed"):
            scaled(tf.constant(1.0))


def test_numpy_of_a_symbolic_tensor_says_why_not():
    with pytest.raises(AttributeError, match="being traced"):
        tf.function(lambda x: x.numpy())(tf.constant(1))


def test_tracebacks_can_be_shown_whole():
    def depth():
        with pytest.raises(ValueError, match="reshape") as caught:
            tf.function(lambda x: tf.reshape(x, [3]))(tf.ones(2))
        return len(caught.traceback)

    short = depth()
    tf.debugging.disable_traceback_filtering()
    try:
        assert not tf.debugging.is_traceback_filtering_enabled() and depth() > short
    finally:
        tf.debugging.enable_traceback_filtering()
