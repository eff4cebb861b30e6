"""Other spellings and edge cases of the array ops, against the values and errors recorded from TensorFlow."""
import builtins

import pytest
from backends import running_on, with_backends
from checks import bad_argument
from spellings import CASES, RECORDED
from sweep import Recording, compare

RECORDING = Recording(RECORDED)
REFUSED = {name: entry["error"] for name, entry in RECORDING.index.items() if "error" in entry}
UNRANKED = [(name, "unranked") for name, mode in RECORDING.pairs() if mode == "dynamic"]


def test_recording_covers_the_table():
    assert sorted(RECORDING.index) == sorted(CASES)


@pytest.mark.parametrize("name,mode,backend", list(with_backends(RECORDING.pairs(), one_in=32)))
def test_spelling(tf, name, mode, backend):
    with running_on(tf, backend):
        RECORDING.check(tf, CASES[name], mode)


@pytest.mark.parametrize("name,mode,backend", list(with_backends(UNRANKED, one_in=32)))
def test_unknown_ranks(tf, name, mode, backend):
    case = CASES[name]
    inputs = case.inputs(tf)
    function = tf.function(case.forward(tf), [tf.TensorSpec(None, x.dtype) for x in inputs], autograph=False)
    with running_on(tf, backend):
        results = function(*inputs)
    compare(results, RECORDING.get(name, "value"))
    for traced, result in zip(function.get_concrete_function().structured_outputs, results):
        assert traced.shape.is_compatible_with(result.shape)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_eagerly(tf, name):
    with pytest.raises(getattr(builtins, REFUSED[name], None) or getattr(tf.errors, REFUSED[name])):
        CASES[name].run(tf, "eager")


@pytest.mark.parametrize("name,mode,backend", list(with_backends(
    [(name, mode) for name in REFUSED for mode in ["function", "dynamic"][:1 + bool(CASES[name].makers)]], one_in=32)))
def test_refused_when_traced(tf, name, mode, backend):
    with running_on(tf, backend), pytest.raises(bad_argument(tf)):
        CASES[name].run(tf, mode)
