"""Heads and networks. Functions run eagerly here, which saves compiling; test_estimator_exports.py compiles them."""

import json
import shutil
from pathlib import Path

import estimator_tables
import numpy as np
import pandas as pd
import pytest
from estimator_tables import AGE, CITY, table, two_heads
from sklearn import linear_model, metrics

import tensorgraph as tf

fc, estimator = tf.feature_column, tf.estimator
X = [fc.numeric_column("x", 2)]
FEATURES = {"x": np.random.default_rng(0).normal(size=(60, 2)), "w": np.arange(60) % 3 + 0.5}
SCORE = FEATURES["x"] @ [2, -1] + np.random.default_rng(1).normal(size=60)
CLASSES = np.digitize(SCORE, [-1, 1])
BAD_INPUT = ValueError, tf.errors.InvalidArgumentError


@pytest.fixture(autouse=True)
def eagerly():
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def fitted(head, labels, folder):
    """Its metrics over uneven batches, and its predictions."""
    model = estimator.LinearEstimator(head, X, folder).train(lambda: (FEATURES, labels), steps=5)
    predictions = next(model.predict(lambda: FEATURES, yield_single_examples=False))
    return model.evaluate(estimator.inputs.numpy_input_fn(FEATURES, labels, 25)), predictions


def assert_has(found, expected):
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_binary_metrics_are_scikit_learns(tmp_path):
    head, y = estimator.binary_classification_head("w", [0.7], ["no", "yes"]), SCORE > 0
    found, predictions = fitted(head, np.where(y, "yes", "no"), tmp_path)
    p, weighted = predictions["logistic"][:, 0], {"sample_weight": FEATURES["w"]}
    expected = {
        "auc": metrics.roc_auc_score(y, p, **weighted),
        "auc_precision_recall": metrics.average_precision_score(y, p, **weighted),
        "average_loss": metrics.log_loss(y, p, **weighted),
        "label/mean": (share := np.average(y, weights=FEATURES["w"])),
        "accuracy_baseline": max(share, 1 - share),
        "global_step": 5,
    }
    for name in ("accuracy", "precision", "recall"):
        for suffix, threshold in (("", 0.5), ("/positive_threshold_0.7", 0.7)):
            expected[name + suffix] = getattr(metrics, f"{name}_score")(y, p > threshold, **weighted)
    assert_has(found, expected)
    assert predictions["classes"][:, 0].tolist() == np.where(p > 0.5, b"yes", b"no").tolist()
    assert {key: x.shape[1] for key, x in predictions.items()} == {
        "logits": 1, "logistic": 1, "probabilities": 2, "class_ids": 1, "classes": 1,
        "all_class_ids": 2, "all_classes": 2,
    }  # fmt: skip


def test_auc_counts_ties_as_half():
    head, y, logits = estimator.BinaryClassHead(), [0, 1, 1, 0, 1], [0.0, 0.0, 1e-4, 1e-4, 2e-4]
    found = head.update_metrics(head.metrics(), {}, tf.constant(logits)[:, None], y)
    assert found["auc"].result() == pytest.approx(metrics.roc_auc_score(y, logits))


def test_multi_class_metrics_are_scikit_learns(tmp_path):
    found, predictions = fitted(estimator.multi_class_head(3, "w", name="c"), CLASSES, tmp_path)
    said, weighted = predictions["class_ids"][:, 0], {"sample_weight": FEATURES["w"]}
    expected = {
        "accuracy/c": metrics.accuracy_score(CLASSES, said, **weighted),
        "precision/c": metrics.precision_score(CLASSES, said, average="macro", zero_division=0, **weighted),
        "recall/c": metrics.recall_score(CLASSES, said, average="macro", **weighted),
        "average_loss/c": metrics.log_loss(CLASSES, predictions["probabilities"], **weighted),
    }
    assert_has(found, expected)


@pytest.mark.parametrize("form", ["matrix", "frame", "words"])
def test_multi_label_metrics_are_scikit_learns(form, tmp_path):
    y = np.stack([SCORE > 0, FEATURES["x"][:, 1] > 1], 1)
    labels = {"matrix": y, "frame": pd.DataFrame(y, columns=["z", "a"]), "words": np.where(y, ["z", "a"], "")}[form]
    head = estimator.multi_label_head(2, label_vocabulary=["z", "a"], classes_for_class_based_metrics=["a"])
    found, predictions = fitted(head, labels, tmp_path)
    p = predictions["probabilities"]
    expected = {
        "auc": metrics.roc_auc_score(y, p, average="micro"),
        "auc/a": metrics.roc_auc_score(y[:, 1], p[:, 1]),
        "accuracy": 1 - metrics.hamming_loss(y, p > 0.5),
        "precision": metrics.precision_score(y, p > 0.5, average="micro"),
        "recall": metrics.recall_score(y, p > 0.5, average="micro"),
        "average_loss": metrics.log_loss(y.ravel(), p.ravel()),
    }
    assert_has(found, expected)


def test_regression_metrics_are_scikit_learns(tmp_path):
    y = np.stack([SCORE, -SCORE + 1], 1)
    found, predictions = fitted(estimator.regression_head("w", 2), y, tmp_path)
    error = metrics.mean_squared_error(y, predictions["predictions"], sample_weight=FEATURES["w"])
    assert_has(found, {"average_loss": error, "label/mean": 0.5})


@pytest.mark.parametrize(("reduction", "expected"), [("sum", 2 * 1 + 3 * 4), ("sum_over_batch_size", 7)])
def test_weights_and_reductions(reduction, expected):
    head = estimator.regression_head(fc.numeric_column("w"), loss_reduction=reduction)
    assert float(head.loss([1, 2], [[0.0], [0.0]], {"w": [2, 3]})) == expected


def test_a_head_of_ones_own_beside_a_loss_fn(tmp_path):
    class Median(estimator.Head):
        name, logits_dimension = "median", 1

        def loss(self, labels, logits):
            return tf.reduce_mean(abs(logits[:, 0] - tf.cast(labels, tf.float32)))

        def predictions(self, logits):
            return {"value": logits[:, 0]}

        def metrics(self):
            return {"error": tf.metrics.MeanAbsoluteError()}

        def update_metrics(self, eval_metrics, features, logits, labels):
            eval_metrics["error"].update_state(labels[:, None], logits)

    other = estimator.regression_head(loss_fn=lambda labels, logits: abs(labels - logits), name="other")
    found, predictions = fitted(estimator.multi_head([Median(), other]), {"median": SCORE, "other": SCORE}, tmp_path)
    error = metrics.mean_absolute_error(SCORE, predictions["median", "value"])
    assert_has(found, {"error/median": error, "average_loss/other": error})
    assert error < abs(SCORE).mean()


def test_a_linear_regressor_finds_least_squares(tmp_path):
    model = estimator.LinearRegressor(X, tmp_path, optimizer="SGD").train(lambda: (FEATURES, SCORE), steps=60)
    expected = linear_model.LinearRegression().fit(FEATURES["x"], SCORE).coef_
    np.testing.assert_allclose(model.get_variable_value("linear/linear_model/x/weights")[:, 0], expected, atol=1e-3)


def test_resuming_is_the_same_as_never_stopping(tmp_path):
    data = table(40)
    whole = two_heads(tmp_path / "whole", batch_norm=True).train(lambda: data, steps=6)
    for max_steps in (2, 6, 3):
        parts = two_heads(tmp_path / "parts", batch_norm=True).train(lambda: data, max_steps=max_steps)
    assert parts.latest_checkpoint().endswith("model.ckpt-6")
    for name in whole.get_variable_names():
        np.testing.assert_array_equal(parts.get_variable_value(name), whole.get_variable_value(name))


def test_steps_checkpoints_and_hooks(tmp_path):
    config, seen = estimator.RunConfig(tmp_path, save_checkpoints_steps=2, keep_checkpoint_max=3), []
    writer, reader = (estimator.DNNRegressor([2], X, config=config, dropout=0.5) for _ in range(2))
    three = estimator.inputs.numpy_input_fn(FEATURES, SCORE, 20)
    assert writer.train(three, steps=10).evaluate(three) == reader.evaluate(three)
    writer.train(three, [lambda trainer: seen.append(trainer.updater.iteration)], steps=2).train(three)
    assert seen == [4, 5]
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["model.ckpt-5", "model.ckpt-6", "model.ckpt-8"]
    assert reader.evaluate(three, checkpoint_path=tmp_path / "model.ckpt-6")["global_step"] == 6
    assert reader.evaluate(three)["global_step"] == 8
    specs = estimator.TrainSpec(three, 9), estimator.EvalSpec(three)
    assert estimator.train_and_evaluate(reader, *specs)[0]["global_step"] == 9


def test_a_warm_start_and_a_new_learning_rate(tmp_path):
    def weights(folder, rate, **options):
        model = estimator.LinearRegressor(X, tmp_path / folder, optimizer=tf.optimizers.SGD(rate), **options)
        return model.train(lambda: (FEATURES, SCORE), steps=1).get_variable_value("linear/linear_model/x/weights")

    first = weights("a", 0.1)
    assert first.all()
    assert (weights("a", 0.0) == first).all()
    assert (weights("b", 0.0, warm_start_from=tmp_path / "a") == first).all()


@pytest.mark.parametrize("how", ["model_dir", "warm_start_from"])
def test_ftrl_goes_on_from_weights_that_it_did_not_learn(how, tmp_path):
    data, name = lambda: (FEATURES, SCORE), "linear/linear_model/x/weights"
    before = estimator.LinearRegressor(X, tmp_path / "a", optimizer="SGD").train(data, steps=60)
    expected, options = before.get_variable_value(name), {"model_dir": tmp_path / "b", how: before.model_dir}
    after = estimator.LinearRegressor(X, **options).train(data, steps=1)
    np.testing.assert_allclose(after.get_variable_value(name), expected, atol=1e-3)


def test_ftrl_by_rows_takes_the_steps_of_keras(tmp_path):
    ids, y = np.array([[0, 1, 1], [3, 0, 3]]), np.float32([[2, 0.01, 0], [-3, 1, -1]])
    column, optimizer = fc.categorical_column_with_identity("k", 5), tf.optimizers.Ftrl(0.3, -0.5, 0.1, 0.5, 0.1)
    model = estimator.LinearRegressor([column], tmp_path, optimizer=optimizer)
    for _ in range(2):
        model.train(lambda: tf.data.Dataset.from_tensor_slices(({"k": ids}, y)))
    w, b = tf.Variable(tf.zeros([5])), tf.Variable(0.0)
    for k in (0, 1, 0, 1):
        optimizer.minimize(lambda k=k: tf.reduce_mean((tf.gather(w, ids[k]) + b - y[k]) ** 2), [w, b])
    found = model.get_variable_value("linear/linear_model/k/weights")[:, 0]
    np.testing.assert_allclose(found, w, atol=1e-6)
    assert np.flatnonzero(found).tolist() == [0, 3]


def test_a_failed_run_loses_nothing(tmp_path):
    model = estimator.LinearRegressor(X, tmp_path, optimizer="SGD").train(lambda: (FEATURES, SCORE), steps=1)
    before = model.evaluate(lambda: (FEATURES, SCORE))
    with pytest.raises(estimator.NanLossDuringTrainingError):
        model.train(lambda: ({"x": FEATURES["x"] * 1e6}, SCORE), steps=20)
    assert model.evaluate(lambda: (FEATURES, SCORE)) == before


def test_a_model_dir_of_another_model_is_refused(tmp_path):
    estimator.DNNRegressor([2], X, tmp_path).train(lambda: (FEATURES, SCORE))
    for units, columns, what in [([3], X, "hiddenlayer_0"), ([2], [fc.numeric_column("y", 2)], "column y")]:
        with pytest.raises(ValueError, match=f"another model: .*{what}"):
            estimator.DNNRegressor(units, columns, tmp_path).train(lambda: (FEATURES, SCORE))


def test_a_model_dir_with_words_in_another_order_is_refused(tmp_path):
    def train(words, classes):
        column = fc.categorical_column_with_vocabulary_list("c", list(words))
        model = estimator.LinearClassifier([column], tmp_path, label_vocabulary=list(classes))
        model.train(lambda: ({"c": ["a"]}, ["y"]))

    train("ab", "ny")
    for words, classes, what in [("ba", "ny", "categories of c"), ("ab", "yn", "classes")]:
        with pytest.raises(ValueError, match=f"another model: .*{what}"):
            train(words, classes)


@pytest.mark.parametrize(
    ("head", "labels", "problem"),
    [
        (estimator.multi_class_head(3), [0, 3], r"\[0, 3\), but one is 3"),
        (estimator.multi_class_head(3), [0, 0.5], "integer"),
        (estimator.multi_class_head(3), ["a", "b"], "label_vocabulary"),
        (estimator.multi_class_head(2, label_vocabulary=["a", "b"]), ["a", "c"], "lacks.*c"),
        (estimator.multi_class_head(2, label_vocabulary=["a", "b"]), ["a", None], "lacks"),
        (estimator.multi_class_head(2, label_vocabulary=[-1, 1]), [1, None], "lacks.*nan"),
        (estimator.binary_classification_head(), [0, -1], r"\[0, 1\]"),
        (estimator.binary_classification_head(), [0, None], "nan"),
        (estimator.multi_label_head(3), [0, 1], "3 value"),
        (estimator.regression_head(), [0, None], "finite"),
        (estimator.regression_head(), [0, "?"], "holds text"),
    ],
)
def test_an_error_names_the_label(head, labels, problem, tmp_path):
    with pytest.raises(BAD_INPUT, match=f"'né à'.*{problem}"):
        estimator.LinearEstimator(head, X, tmp_path).train(lambda: ({"x": np.eye(2)}, pd.Series(labels, name="né à")))


@pytest.mark.parametrize(
    ("use", "problem"),
    [
        (lambda m: m.train(lambda: (FEATURES, SCORE), steps=1, max_steps=1), "either"),
        (lambda m: m.train(lambda: (FEATURES, SCORE), steps=0), "at least 1"),
        (lambda m: m.train(lambda: FEATURES), "no labels"),
        (lambda m: m.train(lambda: (FEATURES["x"], SCORE)), "dict of columns"),
        (lambda m: m.train(lambda: (FEATURES, SCORE[1:])), "differ in their rows"),
        (lambda m: m.train(lambda: (FEATURES | {"w": -FEATURES["w"]}, SCORE)), "weight column 'w'.*negative"),
        (lambda m: m.train(lambda: tf.data.Dataset.from_tensor_slices((FEATURES, SCORE))), "'x'"),
        (lambda m: m.train(lambda: tf.data.Dataset.from_tensors((FEATURES, SCORE)).take(0)), "empty"),
        (lambda m: m.evaluate(lambda: ({"x": np.zeros((0, 2)), "w": []}, [])), "empty"),
        (lambda m: m.evaluate(estimator.inputs.numpy_input_fn(FEATURES, SCORE, num_epochs=None)), "endless"),
        (lambda m: m.export_saved_model(m.model_dir), "no trained model"),
        (lambda m: list(m.train(lambda: (FEATURES, SCORE)).predict(lambda: FEATURES, "nope")), "no prediction"),
        (lambda m: estimator.LinearRegressor(X, m.model_dir, optimizer="Nadam"), "optimizer must be"),
        (lambda m: estimator.DNNRegressor([1], [AGE, CITY], m.model_dir), "'city'"),
        (lambda m: estimator.multi_head([estimator.regression_head()]), "name"),
    ],
)
def test_bad_calls(use, problem, tmp_path):
    with pytest.raises(BAD_INPUT, match=problem):
        use(estimator.LinearRegressor(X, tmp_path, weight_column="w"))


@pytest.mark.parametrize("name", estimator_tables.MODELS)
def test_stored_model_dirs_keep_opening(name, tmp_path):
    stored = Path(__file__).with_name("stored") / "1"
    model = estimator_tables.MODELS[name](shutil.copytree(stored / name, tmp_path / name))
    expected = json.loads((stored / "expected.json").read_text())[name]
    np.testing.assert_allclose(estimator_tables.probabilities(model), expected, atol=1e-5)


def test_the_labels_of_each_head_must_have_the_index_of_the_features():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    with pytest.raises(ValueError, match="different indexes"):
        estimator.inputs.pandas_input_fn(frame, {"a": frame.x, "b": frame.x[::-1]})


def test_an_error_says_what_was_given_instead(tmp_path):
    with pytest.raises(TypeError, match=r"hidden_units must be a list.*not 4"):
        estimator.DNNRegressor(4, X, tmp_path)
    with pytest.raises(ValueError, match=r"must give tuples.*not a list"):
        estimator.LinearRegressor(X, tmp_path).train(lambda: [FEATURES, SCORE])
