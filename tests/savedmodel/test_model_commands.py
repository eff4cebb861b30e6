"""`tensorgraph show` and `tensorgraph run`."""

from pathlib import Path

import numpy as np
import pytest
from test_graph_defs import hub_module
from test_hostile_graphs import edited

import tensorgraph as tf
from tensorgraph.cli import main

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = tf.Module()
    root.scale = tf.Variable([1.0, 10.0], name="red\x1b[31m")
    scale = tf.function(
        lambda x, n: {"y": x * root.scale, "m": n + 1}, [tf.TensorSpec([None, 2]), tf.TensorSpec([], "int8")]
    )
    shout = tf.function(lambda text: tf.strings.upper(text), [tf.TensorSpec(None, tf.string)])
    tf.saved_model.save(root, "my model", {"serving_default": scale, "shout": shout})
    np.savez("both.npz", x=[[1.0, 2.0]], n=3)
    arrays = {"x": [[1, 2]], "n": 3, "large": 300, "a=b": ["hi"], "pickled": np.array([None])}
    for name, array in arrays.items():
        np.save(name, array)


def test_show(capsys):
    assert main(["show", "my model/"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:4] == [
        "Tags: serve",
        "Signature serving_default",
        "  input  n: int8 []",
        "  input  x: float32 [None, 2]",
    ]
    assert {"  input  text: string of any shape", r"  scale (red\x1b[31m): float32 [2]", "  Mul: 1"} <= set(lines)


def test_show_a_model_of_tensorflow_1(capsys):
    assert main(["show", str(Path(__file__).with_name("exchange") / "tf1_cond_while" / "model")]) == 0
    out = capsys.readouterr().out
    assert "  Switch: " in out and "SaveV2" not in out and "unsupported" not in out


@pytest.mark.parametrize("inputs", [["both.npz"], ["x=x.npy", "n=n.npy"], ["x=both.npz", "--tags", "serve", "n=n.npy"]])
def test_run(inputs, capsys):
    assert main(["run", "my model", *inputs]) == 0
    assert capsys.readouterr().out == "m: int8 []\n4\ny: float32 [1, 2]\n[[ 1. 20.]]\n"


def test_inputs_keep_the_names_that_a_server_knows(capsys):
    """TensorFlow keeps arguments under identifiers, and the names of their specs in lower case."""

    def rename(graph):
        objects = graph.object_graph_def
        for bare in (node.bare_concrete_function for node in objects.nodes):
            if bare.argument_keywords == ["n", "x"]:
                bare.argument_keywords[:] = ["N", "x-1"]

    tf.saved_model.save(tf.saved_model.load(edited(Path("my model"), rename)), "again")
    for folder in ("my model", "again"):
        assert main(["run", folder, "x-1=x.npy", "N=n.npy"]) == 0
        assert "[[ 1. 20.]]" in capsys.readouterr().out


def test_run_to_a_file():
    assert main(["run", "my model", "--signature", "shout", "a=b.npy", "--out", "results.npz"]) == 0
    assert np.load("results.npz")["output_0"].tolist() == [b"HI"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", "nowhere"], "no SavedModel in nowhere"),
        (["show", "my model", "--tags", "train"], "whose tags are [['serve']]"),
        (["run", "my model", "x=x.npy"], "takes the inputs ['n', 'x'], but got ['x']"),
        (["run", "my model", "x.npy"], "NAME=FILE"),
        (["run", "my model", "x=absent.npy"], "absent.npy: No such file"),
        (["run", "my model", "x=pickled.npy"], "pickled.npy is not"),
        (["run", "my model", "both.npz", "n=n.npy"], "twice: n"),
        (["run", "my model", "x=n.npy", "n=n.npy"], "x: float32 [None, 2]"),
        (["run", "my model", "x=x.npy", "n=large.npy"], "n: int8 []"),
        (["run", "my model", "--signature", "other"], "serving_default, shout"),
        (["run", "hub", "--signature", "size"], "Mystery"),
    ],
)
def test_mistakes(words, message, capsys, tmp_path):
    hub_module(tmp_path / "hub")
    assert main(words) == 1
    assert message in capsys.readouterr().err
