"""`enable_check_numerics` names the line that is marked `# here`, in every mode."""

import inspect
import sys
import threading

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph import keras

X = [0.0, 1.0, -1.0]


@pytest.fixture(autouse=True)
def checking():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()
    assert sys.getprofile() is None


def gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def unranked(function):
    return tf.function(function, input_signature=[tf.TensorSpec(None)])


MODES = {"eager": lambda function: function, "compiled": tf.function, "unranked": unranked}


def first_of_two(x):
    a = tf.sqrt(x)  # here
    b = tf.math.log(x)
    return b + a


def later_hidden(x):
    y = 1 / x  # here
    return tf.tanh(y)


def in_control_flow(x):
    for i in tf.range(100):
        if i > 3:
            x = x * 1e10  # here
    return x


def narrowed(x):
    return tf.cast(tf.cast(x * 1e6, tf.float16), tf.float32)  # here


def in_complex_numbers(x):
    return tf.abs(1 / tf.complex(x, x))  # here


def in_python(x):
    return tf.numpy_function(lambda x: np.full_like(x, np.nan), [x], tf.float32) * 0  # here


def in_a_composite(x):
    return tf.math.reduce_std(x * 1e30)  # here


def from_a_constant(x):
    mask = tf.reshape(tf.constant([[-np.inf], [0.0], [0.0]]), [3])
    return x + mask  # here


def root(x):
    y = tf.abs(x)
    y = tf.sqrt(y)  # here
    return y * 3


def roots_in_a_loop(x):
    x = tf.abs(x)
    for _ in tf.range(2):
        x = tf.sqrt(x)  # here
    return x


FAULTS = {
    first_of_two: "sqrt made NaN",
    later_hidden: "divide made Inf",
    in_control_flow: "multiply made Inf",
    narrowed: "Cast made Inf in a float16",
    in_complex_numbers: "divide made NaN in a complex64",
    in_python: "made NaN",
    in_a_composite: "made Inf",
    from_a_constant: "add was given Inf",
}


def marked(function):
    lines, first = inspect.getsourcelines(function)
    [(number, line)] = [(k, line) for k, line in enumerate(lines, first) if "# here" in line]
    return f"{__file__}:{number}: {line.strip()}"


def message(function, *args):
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        function(*args)
    return caught.value.message


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("function", FAULTS)
def test_it_names_the_line(function, mode):
    said = message(MODES[mode](function), tf.constant(X))
    assert FAULTS[function] in said and f", at {marked(function)}" in said


GRADIENTS = {
    "eager": lambda f: lambda x: gradient(f, x),
    "compiled": lambda f: tf.function(lambda x: gradient(f, x)),
    "of a compiled call": lambda f: lambda x: gradient(tf.function(f), x),
}


@pytest.mark.parametrize("mode", GRADIENTS)
@pytest.mark.parametrize("function", [root, roots_in_a_loop])
def test_it_names_the_line_whose_gradient_is_at_fault(function, mode):
    assert f"made Inf in a float32[3], in the gradient of {marked(function)}" in message(
        GRADIENTS[mode](function), tf.constant(X)
    )


@pytest.mark.parametrize("mode", GRADIENTS)
def test_a_custom_gradient_has_lines_of_its_own(mode):
    @tf.custom_gradient
    def function(x):
        def backward(upstream):
            return upstream / x  # here

        return x * 2, backward

    assert marked(function) in message(GRADIENTS[mode](function), tf.constant(X))


def inside_a_loop(x):
    for i in tf.range(2):
        if i == 0:
            x = x + tf.math.xlogy(x * 0, x * x) * tf.math.divide_no_nan(x, x)
    return x


HARMLESS = {
    "xlogy": lambda x: tf.math.xlogy(x, x * x),
    "divide_no_nan": lambda x: tf.math.divide_no_nan(1.0, x),
    "norm": lambda x: tf.norm(x * 0),
    "unselected": lambda x: tf.sqrt(tf.where(x > 0, x, 1.0)),
    "only moved": lambda x: tf.concat([x, tf.fill([2], np.inf)], 0)[:3],
    "inside a loop": inside_a_loop,
}


@pytest.mark.parametrize("mode", GRADIENTS)
@pytest.mark.parametrize("name", HARMLESS)
def test_what_stays_inside_an_op_is_no_fault(name, mode):
    checked = GRADIENTS[mode](HARMLESS[name])(tf.constant(X))
    tf.debugging.disable_check_numerics()
    np.testing.assert_allclose(checked, gradient(HARMLESS[name], tf.constant(X)), rtol=1e-6)


def test_a_function_that_has_run_is_checked_without_a_new_trace_and_then_is_not():
    function, x = tf.function(first_of_two), tf.constant(X)
    for _ in range(2):
        tf.debugging.disable_check_numerics()
        assert all(np.isnan(function(x)[2]) for _ in range(3))
        tf.debugging.enable_check_numerics()
        tf.debugging.enable_check_numerics(stack_height_limit=5, path_length_limit=10)
        assert marked(first_of_two) in message(function, x)
    assert function.experimental_get_tracing_count() == 1


def test_eager_ops_are_checked_after_an_error_and_when_they_repeat_or_are_large():
    for x in [tf.constant(X)] * 20 + [tf.tile(tf.constant([X]), [2**16, 8])]:
        tf.nn.softmax(x), tf.math.xlogy(x, x * x)
        assert "made NaN" in message(tf.math.xlogy, x, x)
        assert "was given Inf" in message(tf.nn.softmax, tf.fill(x.shape, np.inf))


def test_a_compiled_step_stops_before_it_spoils_a_variable():
    v = tf.Variable([1.0, 2.0])
    assert "divide made Inf" in message(tf.function(lambda: v.assign_sub(v / 0.0)))
    assert v.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_fit_names_the_op_that_diverges(run_eagerly):
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    x, y = np.ones([2, 2], np.float32), np.zeros([2, 1], np.float32)
    model.fit(x, y, verbose=0)
    assert "made Inf" in message(lambda: model.fit(x * 1e30, y, verbose=0))


def test_other_threads_are_not_checked():
    results = []
    thread = threading.Thread(target=lambda: results.append(tf.sqrt(-1.0)))
    thread.start()
    thread.join(60)
    assert np.isnan(results[0])


def test_it_cannot_be_switched_inside_a_trace():
    with pytest.raises(RuntimeError, match=r"outside any tf\.function"):
        tf.function(tf.debugging.enable_check_numerics)()
