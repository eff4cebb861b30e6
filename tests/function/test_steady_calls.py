"""Calls like an earlier one go through native code that checks their arguments and makes their results."""

import gc
import sys
import warnings
import weakref

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.function.notices import StaleStateWarning
from tensorgraph.kernels import loader
from tensorgraph.kernels.cpu.runtime import WORDS

OFTEN = 40  # Enough for every short way to be taken.
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


def steady(function, *args):
    compiled = tf.function(function)
    for _ in range(OFTEN):
        compiled(*args)
    return compiled


def test_a_steady_call_runs_no_python_but_its_entry():
    weights, frames = tf.Variable(GRID), []
    scale = steady(lambda x: x * weights, x := tf.constant(GRID))
    sys.setprofile(lambda frame, event, arg: event == "call" and frames.append(frame.f_code.co_name))
    result = scale(x)
    sys.setprofile(None)
    assert frames == ["__call__", "check"]
    np.testing.assert_array_equal(result, GRID * GRID)


OTHERS = {
    "shape": lambda: tf.constant(GRID.reshape(3, 2)),
    "rank": lambda: tf.constant(GRID[..., None]),
    "dtype": lambda: tf.constant(GRID, tf.int32),
    "strides": lambda: tf.constant(GRID)[::-1],
    "variable": lambda: tf.Variable(-GRID),
    "array": lambda: GRID + 1,
    "number": lambda: 2.5,
}


@pytest.mark.parametrize("make", OTHERS.values(), ids=OTHERS)
def test_other_arguments_are_told_apart(make):
    double = steady(lambda x: x + x, usual := tf.constant(GRID))
    for _ in range(3):
        other = make()
        result, wanted = double(other), 2 * np.array(other)
        assert result.shape == wanted.shape and result.numpy().dtype.kind == wanted.dtype.kind
        np.testing.assert_array_equal(result, wanted)
        np.testing.assert_array_equal(double(usual), 2 * GRID)


def test_other_counts_of_arguments_are_told_apart():
    x = tf.constant(1.0)
    total = steady(lambda *xs, more=0: sum(xs, tf.constant(10.0)) + more, x, x)
    assert [float(y) for y in (total(x), total(), total(x, x, x), total(x, x, more=5), total(x, x))] == [
        11,
        10,
        13,
        17,
        12,
    ]


def test_variables_are_read_afresh_in_any_layout():
    weights = tf.Variable(GRID)
    scale = steady(lambda x: x * weights, ones := tf.ones([2, 3]))
    for value in (tf.constant(-GRID), tf.transpose(tf.constant(GRID.reshape(3, 2))), tf.constant(GRID)[:, ::-1]):
        weights.assign(value)
        np.testing.assert_array_equal([scale(ones), scale(ones)], [value, value])


def test_results_have_their_structure_and_are_new_each_time():
    x = tf.constant(GRID)
    several = steady(lambda x: {"same": x, "large": tf.tile(x, [5000, 1]), "none": None, "pair": (x > 2, 7)}, x)
    first, second = several(x), several(x + 1)
    np.testing.assert_array_equal(first["large"], np.tile(GRID, [5000, 1]))
    np.testing.assert_array_equal([first["same"], first["pair"][0], second["pair"][0]], [GRID, GRID > 2, GRID > 1])
    assert first["none"] is None and int(first["pair"][1]) == 7 and steady(lambda x: None, x)(x) is None


def test_a_failed_check_raises_and_nothing_leaks():
    table, good, bad = tf.Variable(tf.ones([3, 20_000])), tf.constant([2]), tf.constant([3])
    look_up = steady(lambda index: (tf.gather(table, index), index + 1), good)

    def counts():
        for _ in range(5):
            look_up(good)
            with pytest.raises(tf.errors.InvalidArgumentError, match="Index 3 is out of range"):
                look_up(bad)
        gc.collect()
        held = [good, good._array, bad._array, table.handle._array.array, tf.float32, tf.int32.numpy]
        return [*map(sys.getrefcount, held), int(loader.the_runtime().table[WORDS["in_use"]])]

    counts()
    before = counts()
    assert counts() == before


def test_a_steady_function_is_freed_with_what_it_captured():
    weights = tf.Variable(GRID)
    storage, scale = weakref.ref(weights.handle._array), steady(weights.__mul__, tf.constant(GRID))
    del weights, scale
    gc.collect()
    assert storage() is None


class Settings:
    rate = 1.0


CHANGES = {
    "settings.rate": lambda settings, table, array: setattr(settings, "rate", 3.0),
    r"table\['rate'\]": lambda settings, table, array: table.update(rate=3.0),
    "array": lambda settings, table, array: array.fill(3),
}


@pytest.mark.parametrize("label", CHANGES)
def test_stale_state_is_reported_at_once_however_late(label):
    settings, table, array, x = Settings(), {"rate": 2.0, "gone": 1.0}, np.ones(2, np.float32), tf.ones([2])

    def scale(x):
        return x * settings.rate * table["rate"] * table["gone"] * array

    compiled = steady(scale, x)
    with warnings.catch_warnings(action="error"):
        del table["gone"]
        table["rate"] = float("2")
        for _ in range(OFTEN):
            compiled(x)
    CHANGES[label](settings, table, array)
    with pytest.warns(StaleStateWarning, match=label):
        assert compiled(x).numpy().tolist() == [2, 2]


def test_steady_writes_spare_snapshots_and_skip_other_arguments():
    total, one = tf.Variable(tf.zeros([500])), tf.constant(1.0)
    add = steady(lambda x: total.assign(total + x)[0], one)
    snapshot = total.read_value()[3:]
    assert [float(add(x)) for x in (one, tf.ones([500]), one, one)] == [OFTEN + k for k in (1, 2, 3, 4)]
    assert set(snapshot.numpy()) == {OFTEN}


def test_the_latest_call_keeps_its_code_loaded():
    triple = steady(lambda x: x * 3, x := tf.constant(GRID))
    latest = triple._steady.latest
    del triple
    gc.collect()
    np.testing.assert_array_equal(latest(x), GRID * 3)
