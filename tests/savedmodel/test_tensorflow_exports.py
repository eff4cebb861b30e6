"""Models that real TensorFlow and Keras export load, compile, match, fine-tune and save again."""

import re

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.context import using

KERAS = "unet masked_recurrent mobile_blocks mobile_blocks_training temporal_convolutions attention"
NUMERIC = f"{KERAS} custom_gradient nested_loops reference_variables".split()
TUNED = NUMERIC + "text_layers number_layers sound_events sentence_encoder examples word_embeddings".split()
MODELS = [*TUNED, "training_step", "seldom_traced"]


@pytest.fixture(scope="module")
def exports(tensorflow, once):
    def export(folder):
        return folder, tensorflow({name: ("exported", name, str(folder / name)) for name in [*MODELS, "frozen"]})

    folder, found = once("exports", export)
    assert {name: error for name, error in found.items() if isinstance(error, str)} == {}
    return {name: (folder / name, *record) for name, record in found.items()}


def check(replies, expected):
    for reply, wanted in zip(replies, expected, strict=True):
        assert reply.keys() == wanted.keys()
        for key, want in wanted.items():
            if (want := np.asarray(want)).dtype.kind == "f":
                np.testing.assert_allclose(reply[key], want, 2e-4, 2e-4, err_msg=key, strict=True)
            else:
                np.testing.assert_array_equal(reply[key], want, err_msg=key, strict=True)


def loss(serve, request):
    return sum(tf.reduce_sum(y * y) for y in serve(**request).values() if y.dtype.is_floating)


@pytest.mark.parametrize("name", MODELS)
def test_compiles_and_matches(exports, name, capsys):
    path, requests, replies, _ = exports[name]
    serve = tf.saved_model.load(path).signatures["serving_default"]
    check([serve(**request) for request in requests], replies)
    tf.function(serve).explain(**requests[0])
    on_host = re.findall(r"\n  (\w+)", capsys.readouterr().out.rpartition("On the host:")[2])
    assert name not in NUMERIC or set(on_host) <= {"StringFormat", "Fail"}  # The message of an Assert.


def test_frozen_graph(exports):
    _, data, x, expected = exports["frozen"]
    graph_def = tf.compat.v1.GraphDef.FromString(data)
    assert {"Enter", "Switch", "_SwitchN"} <= {node.op for node in graph_def.node}
    imported = tf.function(lambda x: tf.graph_util.import_graph_def(graph_def, {"x:0": x}, ["Identity:0"]))
    np.testing.assert_allclose(imported(x)[0], expected, 2e-4, 2e-4, strict=True)


@pytest.mark.parametrize("name", TUNED)
def test_fine_tunes(exports, name, interpreted):
    path, [request, *_], _, expected = exports[name]
    loaded = tf.saved_model.load(path)
    serve, weights = (
        loaded.signatures["serving_default"],
        [v for v in loaded.trainable_variables if v.dtype.is_floating],
    )
    with tf.GradientTape() as tape:
        total = loss(serve, request)
    found = [tf.convert_to_tensor(g) for g in tape.gradient(total, weights, unconnected_gradients="zero")]
    if expected is not None:
        for got, want in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, want, 2e-3, 2e-4 * max(1, abs(want).max()))
        return
    step = 1e-3 / float(tf.linalg.global_norm(found))  # TensorFlow cannot do these, so a small step checks them.
    for weight, gradient in zip(weights, found):
        weight.assign_sub(step * gradient)
    assert float(total - loss(serve, request)) == pytest.approx(1e-6 / step, rel=0.1)


@pytest.fixture(scope="module")
def saved_again(exports, once):
    def save(folder):
        with using(interpreting=True):
            for name in MODELS:
                tf.saved_model.save(tf.saved_model.load(exports[name][0]), folder / name)
        return folder

    return once("saved_again", save)


@pytest.mark.parametrize("name", MODELS)
def test_saved_again_and_loaded_here(exports, saved_again, name, interpreted):
    serve = tf.saved_model.load(saved_again / name).signatures["serving_default"]
    check([serve(**request) for request in exports[name][1]], exports[name][2])


def test_saved_again_and_loaded_by_tensorflow(tensorflow, exports, saved_again):
    found = tensorflow({name: ("served", str(saved_again / name), exports[name][1]) for name in MODELS})
    assert {name: error for name, error in found.items() if isinstance(error, str)} == {}
    for name, replies in found.items():
        print(name)  # Shows which one failed.
        check(replies, exports[name][2])
