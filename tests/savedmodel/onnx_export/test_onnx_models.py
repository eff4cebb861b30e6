"""Whole models as ONNX files: what is accepted, how things are named, what is refused, and how it is written."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tensorgraph as tf
from tensorgraph.cli import main
from tensorgraph.savedmodel.onnx import writer

pytestmark = pytest.mark.usefixtures("interpreted")
layers, EXCHANGE = tf.keras.layers, Path(__file__).parents[1] / "exchange"
VECTOR = [tf.TensorSpec([None])]


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def lenet(x):
    for filters in (6, 300):
        x = x if filters == 6 else layers.ZeroPadding2D(((1, 0), (2, 3)))(layers.Concatenate()([x, x * x]))
        x = layers.MaxPooling2D()(layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(filters, 3)(x))))
    return layers.Dense(10, "softmax")(layers.Dense(20, "leaky_relu")(layers.Flatten()(x)))


def recurrent(x):
    return layers.GRU(3)(layers.Bidirectional(layers.LSTM(5, return_sequences=True))(layers.Masking()(x)))


def transformer(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return x + layers.Dense(8, "elu")(layers.Dropout(0.5)(layers.Dense(16, "gelu")(x)))


@pytest.mark.parametrize(
    ("build", "shape", "counts"),
    [
        (
            lenet,
            [12, 12, 1],
            {"Transpose": 2, "Conv": 2, "Clip": 2, "LeakyRelu": 1, "Softmax": 1, "Sqrt": 0, "Sub": 0},
        ),
        (recurrent, [None, 4], {"Loop": 3, "ScatterND": 0}),
        (transformer, [None, 8], {"LayerNormalization": 1, "Gelu": 1, "Elu": 1, "Softmax": 1, "Mod": 0}),
    ],
    ids=["lenet", "recurrent", "transformer"],
)
def test_keras_models_become_the_usual_ops(exported, build, shape, counts):
    model = tf.keras.Model(x := tf.keras.Input(shape), build(x))
    for weight in model.weights:
        weight.assign_add(abs(floats(*weight.shape)) / 50)
    file = exported(model)
    assert {op: file.ops().count(op) for op in counts} == counts
    for batch, length in [(1, 7), (3, 2)]:
        x = floats(batch, *[size or length for size in shape])
        np.testing.assert_allclose(file(x)[0], model(x).numpy(), 1e-4, 1e-5, strict=True)


def test_keras_export_has_the_format(tmp_path):
    model = tf.keras.Sequential([tf.keras.Input([3], name="pixels"), layers.Dense(2)])
    model.export(tmp_path / "m.onnx", format="onnx")
    [y] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"pixels": floats(4, 3)})
    np.testing.assert_allclose(y, floats(4, 3) @ model.weights[0].numpy(), 1e-5, 1e-6)


@pytest.mark.parametrize(
    "name",
    "control_flow_tensorarray keras_attention keras_cnn_batchnorm keras_lstm keras_mlp lookup_asset module_variables "
    "tf1_cond_while tf1_ref_variables".split(),
)
def test_models_that_tensorflow_wrote(tmp_path, name):
    case, arrays = json.loads((EXCHANGE / name / "case.json").read_text()), np.load(EXCHANGE / name / "io.npz")

    def named(values):
        found = {key: arrays[value["npz"]] for key, value in values["dict"].items()}
        return {key: x.astype("U").astype(object) if x.dtype.kind == "S" else x for key, x in found.items()}

    step = next(step for step in case["steps"] if step["op"] == "signature")
    command = ["export-onnx", str(EXCHANGE / name / case["path"]), str(tmp_path / "m.onnx")]
    assert main([*command, "--signature", step["name"], "--tags", "serve"]) == 0
    expected = named(step["expect"])
    results = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(list(expected), named(step["kwargs"]))
    for got, want in zip(results, expected.values()):
        assert got.shape == want.shape
        assert (got == want).all() if want.dtype == object else np.allclose(got, want, 1e-4, 1e-5)


def test_every_kind_of_model(exported, tmp_path):
    root = tf.Module()
    root.w = tf.Variable(2.0)
    root.f, root.g = tf.function(lambda x: x * root.w, VECTOR), tf.function(lambda x: x + root.w, VECTOR)
    tf.saved_model.save(root, tmp_path / "saved", {"serving_default": root.f, "other": root.g})
    loaded, x = tf.saved_model.load(tmp_path / "saved"), np.array([5], "float32")
    models = [root.f, root.f.get_concrete_function(), tmp_path / "saved", str(tmp_path / "saved"), loaded, loaded.f]
    assert [exported(model)(x)[0] for model in models] == [10] * 6
    root.w.assign(3.0)
    assert (exported(loaded, signature="other")(x), exported(root.g, [tf.TensorSpec([1])])(x)) == ([7], [8])


def test_an_input_signature_gives_ranks_to_a_saved_model(exported, tmp_path):
    root = tf.Module()
    root.f = tf.function(lambda a, b: {"y": a - b}, [tf.TensorSpec(None)] * 2)
    tf.saved_model.save(root, tmp_path / "saved", root.f)
    file = exported(tmp_path / "saved", [tf.TensorSpec([None, 2]), tf.TensorSpec([2])])
    assert file.shapes == {"a": ["a_dim0", 2], "b": [2], "y": ["a_dim0", 2]}
    np.testing.assert_array_equal(file(floats(3, 2), floats(2))[0], floats(3, 2) - floats(2))


def test_names(exported):
    def function(x, more, unused):
        return {"x": x + more["a"], "pair": (x, tf.boolean_mask(x, x > 0), None), "same": x, "one": tf.constant(1)}

    specs = [tf.TensorSpec([None]), {"a": tf.TensorSpec([None])}, tf.TensorSpec([None, 2], name="my input")]
    file = exported(function, specs, axis_names={"x": {0: "batch"}, "more_a": {0: "batch"}})
    assert file.shapes == {
        **{name: ["batch"] for name in ("x", "more_a", "x_", "pair_0", "same")},
        **{"my input": ["my input_dim0", 2], "pair_1": ["pair_1_dim0"], "one": []},
    }
    file = exported(lambda x: [x + k for k in range(11)], VECTOR)
    assert list(file.shapes) == ["x", *(f"output_{k}" for k in range(11))]
    assert file(np.zeros(1, "float32")) == list(range(11))


def test_every_obstacle_is_named_and_the_old_file_stays(tmp_path):
    count = tf.Variable(0)

    def function(x):
        count.assign_add(1)
        if x[0, 0] > 0:
            x = tf.linalg.qr(x)[0]
        y = tf.py_function(np.sort, [x], tf.float32)
        return tf.strings.as_string(y + 1)

    (tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(tf.errors.UnimplementedError) as error:
        tf.onnx.export(function, tmp_path / "m.onnx", [tf.TensorSpec([2, 2])])
    first = function.__code__.co_firstlineno
    for words, line in [("a change to a variable", 1), ("Qr", 3), ("py_function", 4), ("AsString", 5)]:
        assert any(words in x and x.endswith(f"{__file__}:{first + line}") for x in str(error.value).splitlines())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (tf.function(abs), {}, "give an input_signature"),
        (tf.keras.Sequential([layers.Dense(1)]), {}, "never been called"),
        (tf.Module(), {}, "no signature 'serving_default'"),
        (abs, {"input_signature": [tf.TensorSpec(None)]}, "known rank"),
        (abs, {"input_signature": VECTOR, "axis_names": {"y": {0: "n"}}}, r"open axes are \{'x': \[0\]\}"),
        *[
            (abs, {"input_signature": VECTOR, "axis_names": {"x": names}}, "a name for each axis")
            for names in (["batch"], {0: 5}, {0: ""})
        ],
        (abs, {"input_signature": VECTOR, "tags": "serve"}, "not a folder"),
        (lambda x: tf.print(x), {"input_signature": VECTOR}, "Print"),
        (lambda x: None, {"input_signature": VECTOR}, "no result"),
        (lambda x: tf.gather([1], 4), {"input_signature": VECTOR}, "Index 4 is out of range"),
    ],
)
def test_bad_arguments(tmp_path, model, options, words):
    with pytest.raises((ValueError, tf.errors.OpError), match=words):
        tf.onnx.export(model, tmp_path / "new" / "m.onnx", **options)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{tmp}/none", "{tmp}/m.onnx"], "none"),
        (["{model}", "{tmp}"], "Is a directory"),
        (["{model}", "{tmp}/m.onnx", "--signature", "x"], "It has: serving_default, train"),
        (["{model}", "{tmp}/m.onnx", "--tags", "gpu"], "must pick one graph"),
        (["{model}", "{tmp}/m.onnx", "--signature", "train"], "\n  a change to a variable\n"),
    ],
)
def test_the_command_says_what_is_wrong(tmp_path, capsys, arguments, words):
    places = {"tmp": tmp_path, "model": EXCHANGE / "training_step" / "model"}
    assert main(["export-onnx", *(word.format(**places) for word in arguments)]) == 1
    assert words in capsys.readouterr().err
    assert not os.listdir(tmp_path)


def test_without_the_extra(tmp_path):
    script = "import sys; sys.modules['onnx'] = None; from tensorgraph.cli import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", script, "export-onnx", EXCHANGE / "keras_mlp" / "model", tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "tensorgraph[onnx]" in done.stderr and "Traceback" not in done.stderr


def test_large_weights_go_beside_the_file_and_are_replaced_with_it(exported, tmp_path, monkeypatch):
    w, b, x = tf.Variable(floats(200, 100)), tf.Variable(floats(200)), floats(1, 100)
    function = tf.function(lambda x: tf.matmul(x, w, transpose_b=True) + b, [tf.TensorSpec([1, 100])])
    seen = []
    for limit in (1000, 1000, 10**6):
        monkeypatch.setattr(writer, "INLINE_LIMIT", limit)
        w.assign_add(tf.ones_like(w))
        np.testing.assert_allclose(exported(function)(x)[0], x @ w.numpy().T + b.numpy(), 1e-4, 1e-4)
        seen.append(set(os.listdir(tmp_path)))
        assert ((tmp_path / "model.onnx").stat().st_size < 1000) == (limit == 1000)
    assert list(map(len, seen)) == [2, 2, 1] and seen[0] != seen[1]


@pytest.mark.parametrize("limit", [1000, 10**6])
def test_a_full_disk_leaves_the_old_model(tmp_path, monkeypatch, limit):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(writer, "INLINE_LIMIT", limit)
    tf.onnx.export(lambda x: x * floats(500), tmp_path / "m.onnx", VECTOR)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        tf.onnx.export(lambda x: x * -floats(500), tmp_path / "m.onnx", VECTOR)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
