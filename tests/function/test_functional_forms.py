"""The arguments of cond, case, while_loop, map_fn, scan and TensorArray that whole programs seldom use."""

import pytest

import tensorgraph as tf


def slope(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x) + x
    return tape.gradient(y, x)


def doubled(x, **options):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (0, x), **options)[1]


RESULTS = {
    "bare loop variable": (lambda x: tf.while_loop(lambda y: y[0] < 5, lambda y: y * 2, x), [8, 16, 24]),
    "no iterations allowed": (lambda x: doubled(x, maximum_iterations=0), [1, 2, 3]),
    "no back_prop": (lambda x: slope(lambda y: doubled(y, back_prop=False), x), [1, 1, 1]),
    "case unpacks": (lambda x: tf.case([(x[0] > 5, lambda: [x]), (x[0] > 0, lambda: [-x])]), [-1, -2, -3]),
    "numbered branches": (lambda x: tf.switch_case(tf.argmin(x), [(1, lambda: x), (0, lambda: -x)]), [-1, -2, -3]),
    "map to rows": (
        lambda x: tf.map_fn(lambda y: tf.stack([y, 1.0]), x, fn_output_signature=tf.TensorSpec([2])),
        [[1, 1], [2, 1], [3, 1]],
    ),
    "map of nothing": (lambda x: tf.map_fn(tf.square, x[:0]), []),
    "reversed scan": (lambda x: tf.scan(lambda a, y: a * 10 + y, x, 4.0, reverse=True), [4321, 432, 43]),
    "fold to a dict": (lambda x: tf.foldr(lambda a, y: {"s": a["s"] * 10 + y}, x, {"s": 0.0})["s"], 321),
    "unstack grows": (lambda x: tf.TensorArray(x.dtype, 0, True).unstack(x).write(4, 5.0).stack(), [1, 2, 3, 0, 5]),
}
ERRORS = {
    "exclusive": (lambda x: tf.case([(x[0] > 0, lambda: x), (x[1] > 0, lambda: x)], exclusive=True), "2 of"),
    "no default": (lambda x: tf.case([(x[0] < 0, lambda: x), (x[1] < 0, lambda: x)]), "no default"),
    "gap in branches": (lambda x: tf.switch_case(0, {0: lambda: x, 2: lambda: x}), "numbered 0, 1, 2"),
    "body's structure": (lambda x: tf.while_loop(lambda a, b: a[0] < 2, lambda a, b: [a + 1], [x, x]), "structure"),
    "map's dtype": (lambda x: tf.map_fn(lambda y: y > 0, x), "fn_output_signature"),
    "uneven rows": (lambda x: tf.map_fn(lambda pair: pair, (x, x[1:])), "3 and 2 rows"),
    "fold of nothing": (lambda x: tf.foldl(tf.add, x[:0]), "at least one row"),
    "uneven elements": (lambda x: tf.TensorArray(x.dtype, 2).write(0, x).write(1, x[1:]), "infer_shape=False"),
    "too many rows": (lambda x: tf.TensorArray(x.dtype, 2).unstack(x), "3 rows into a TensorArray of size 2"),
    "read past the end": (lambda x: tf.TensorArray(x.dtype, 1).write(0, x).read(1), "read index 1"),
}
MODES = pytest.mark.parametrize("mode", [lambda f: f, tf.function], ids=["eager", "traced"])


@MODES
@pytest.mark.parametrize("name", RESULTS)
def test_results(mode, name):
    function, expected = RESULTS[name]
    assert mode(function)(tf.constant([1.0, 2.0, 3.0])).numpy().tolist() == expected


@MODES
@pytest.mark.parametrize("name", ERRORS)
def test_errors(mode, name):
    function, words = ERRORS[name]
    with pytest.raises(ValueError, match=words):
        mode(function)(tf.constant([1.0, 2.0, 3.0]))
