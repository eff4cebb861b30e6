"""A library holds the code of custom ops, unless that needs the process which built it."""

import numpy as np
import pytest
from c_library import Failed, build, needs_cc, signature, slow

import tensorgraph as tf
from tensorgraph.cli import main

pytestmark = [needs_cc, slow, pytest.mark.filterwarnings("ignore:The model uses the custom ops")]


def test_both_kinds_are_linked(tmp_path):
    cube = tf.extend.scalar_op(lambda x: x**3 if x > 0 else np.exp(x), name="cube")
    pick = tf.extend.array_op("(n),()->()", lambda x, k: x[k], name="element")
    function = signature(lambda x, k: {"y": pick(cube(x), k)}, x=[None], k=([2], tf.int32))
    run = build(tmp_path, tf.Module(), {"run": function}).create()
    x = np.arange(40, dtype=np.float32)
    assert run("run", x=x, k=np.int32([0, 39]))["y"].tolist() == [1, 39**3]
    with pytest.raises(Failed, match="element failed"):
        run("run", x=x, k=np.int32([0, 40]))


def test_one_that_allocates_is_refused_by_name(tmp_path, capsys):
    op = tf.extend.array_op("(n)->()", lambda x: np.zeros(len(x))[0], name="allocating")
    tf.saved_model.save(tf.Module(), tmp_path / "model", signature(lambda x: {"y": op(x)}, x=[3]))
    assert main(["compile", str(tmp_path / "model"), "--out", str(tmp_path / "out")]) != 0
    assert "only this process has: allocating" in capsys.readouterr().err
