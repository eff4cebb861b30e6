"""Compiled estimators from training to serving: loaded here, by TensorFlow, and by `tensorgraph serve`."""

import functools
import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from estimator_tables import AGE, CITY, CROSS, MODELS, ROWS, probabilities, table, trained, two_heads
from sklearn import metrics

import tensorgraph as tf
from tensorgraph.formats.messages import SavedModel

export = tf.estimator.export
EXAMPLES = [
    tf.train.Example(
        features={
            "feature": {
                "âge in years": {"float_list": {"value": [age]}},
                "city": {"bytes_list": {"value": [city.encode()] * bool(city)}},
                "tags": {"bytes_list": {"value": [tag.encode() for tag in tags if tag]}},
            }
        }
    ).SerializeToString()
    for age, city, tags in zip(*ROWS.values())
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimators")
    return functools.cache(lambda name: trained(name, folder / name))


def test_two_heads_train_and_open_again(models):
    first = models("two_heads")
    (frame, labels), model = table(), two_heads(first.model_dir)
    found = model.evaluate(lambda: (frame, labels))
    predictions = next(model.predict(lambda: frame, yield_single_examples=False))
    topics, won = predictions["topics", "logits"], predictions["won", "logits"]
    assert found["global_step"] == 60
    assert found["auc/topics"] == pytest.approx(metrics.roc_auc_score(labels["topics"], topics, average="micro"))
    assert found["auc/won"] == pytest.approx(metrics.roc_auc_score(labels["won"], won, sample_weight=frame.weight))
    assert min(found["accuracy/topics"], found["accuracy/won"]) > 0.8
    assert found["loss"] == pytest.approx(found["loss/topics"] + 2 * found["loss/won"])


@pytest.mark.skipif(not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="the server compiles every signature")
def test_two_heads_resume_and_are_served(models, tmp_path):
    (frame, labels), model = table(), two_heads(shutil.copytree(models("two_heads").model_dir, tmp_path / "copy"))
    expected = probabilities(model.train(lambda: (frame, labels), max_steps=70))
    assert model.get_variable_value("global_step") == 70
    model.export_saved_model(tmp_path / "m")
    server = runpy.run_path(str(Path(__file__).parent.parent / "serving" / "servers.py"))["Server"]
    rows = [dict(zip(ROWS, row)) for row in zip(*ROWS.values())]
    with server(tmp_path, "--model_name=m", f"--model_base_path={tmp_path / 'm'}") as running:
        status, reply = running.http("m:predict", {"instances": rows})
        assert status == 200, reply
        np.testing.assert_allclose([row["won/probabilities"] for row in reply["predictions"]], expected, atol=1e-5)
        status, reply = running.http("m:classify", {"examples": rows, "signature_name": "won"})
        assert status == 200, reply
        np.testing.assert_allclose([[score for _, score in row] for row in reply["results"]], expected, atol=1e-5)
        status, reply = running.http("m:predict", {"instances": [rows[0] | {"âge in years": np.nan}]})
        assert status == 400
        assert "âge in years" in reply["error"]


def test_a_loaded_forest_gives_the_same_answers(models, tmp_path):
    model = models("forest")
    signatures = tf.saved_model.load(model.export_saved_model(tmp_path)).signatures
    assert set(signatures) == {"serving_default", "predict", "classification", "regression"}
    found = signatures["classification"](tf.constant(EXAMPLES))
    np.testing.assert_allclose(found["scores"], probabilities(model), atol=1e-6)
    assert found["classes"].numpy().tolist() == [[b"0", b"1"]] * 3


def test_signatures_follow_the_receiver(models, tmp_path):
    model, paths = models("forest"), []
    (notes := tmp_path / "notes").write_text("hello")
    spec = tf.feature_column.make_parse_example_spec([AGE, CITY, CROSS])
    both = {"both": tf.TensorSpec([None, 2], tf.string)}
    custom = export.ServingInputReceiver(
        lambda given: {"city": given["both"][:, 0], AGE.key: tf.strings.to_number(given["both"][:, 1])}, both
    )
    for receiver, expected in [
        (
            export.build_parsing_serving_input_receiver_fn(spec),
            {"serving_default": "classify inputs", "classification": "classify inputs"}
            | {"regression": "regress inputs", "predict": "predict examples"},
        ),
        (
            export.build_raw_serving_input_receiver_fn({"city": tf.constant(["a"]), AGE.key: tf.TensorSpec([None])}),
            dict.fromkeys(["serving_default", "predict"], f"predict city {AGE.key}"),
        ),
        (lambda: custom, dict.fromkeys(["serving_default", "predict"], "predict both")),
    ]:
        paths.append(Path(os.fsdecode(model.export_saved_model(tmp_path / "m", receiver, {"a/notes": notes}))))
        found = SavedModel.FromString((paths[-1] / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def
        described = {key: " ".join([x.method_name.split("/")[-1], *sorted(x.inputs)]) for key, x in found.items()}
        assert {key: x for key, x in described.items() if x} == expected
        assert (paths[-1] / "assets.extra/a/notes").read_text() == "hello"
    assert sorted((tmp_path / "m").iterdir()) == paths


IN_TENSORFLOW = """
import json, sys
import tensorflow as tf

paths, rows, examples = json.load(sys.stdin)
found = {}
for name, path in paths.items():
    model, own = tf.saved_model.load(path), "won/" * (name == "two_heads")
    predict, classify = model.signatures["serving_default"], model.signatures[own + "classification"]
    given = {key: tf.constant(rows[spec.name]) for key, spec in predict.structured_input_signature[1].items()}
    scores = classify(tf.constant(list(map(bytes.fromhex, examples))))["scores"]
    found[name] = [predict(**given)[own + "probabilities"].numpy().tolist(), scores.numpy().tolist()]
print(json.dumps(found))
"""


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_tensorflow_gives_the_same_answers(models, tmp_path):
    paths = {name: os.fsdecode(models(name).export_saved_model(tmp_path / name)) for name in MODELS}
    job = json.dumps([paths, ROWS, [example.hex() for example in EXAMPLES]]).encode()
    printed = subprocess.check_output([os.environ["TF_PYTHON"], "-c", IN_TENSORFLOW], input=job, timeout=900)
    for name in MODELS:
        np.testing.assert_allclose(json.loads(printed)[name], [probabilities(models(name))] * 2, atol=1e-5)
