"""Random forests. Prediction runs eagerly here, which saves compiling; test_estimator_exports.py compiles it."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble, metrics, model_selection, tree

import tensorgraph as tf
from tensorgraph.estimator import growing

fc, estimator = tf.feature_column, tf.estimator
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(400, 3))


@pytest.fixture(autouse=True)
def eagerly(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def fit(x, y, weights=None, **options):
    columns, features = (
        [fc.numeric_column("x", x.shape[1])],
        {"x": x, "w": np.ones(len(x)) if weights is None else weights},
    )
    options = {"base_random_seed": 0, "n_trees": 10, "weight_column": "w"} | options
    if y.dtype.kind == "f":
        return estimator.TensorForestRegressor(columns, **options).train(lambda: (features, y))
    return estimator.TensorForestClassifier(columns, n_classes=int(y.max()) + 1, **options).train(lambda: (features, y))


def answers(model, x):
    batch = next(model.predict(lambda: x if isinstance(x, dict) else {"x": x}, yield_single_examples=False))
    return batch.get("class_ids", batch.get("predictions")).squeeze()


@pytest.mark.parametrize(("name", "slack"), [("digits", 0.01), ("breast_cancer", 0.01), ("diabetes", 0.02)])
def test_the_defaults_are_as_accurate_as_scikit_learns(name, slack):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    kind = ensemble.RandomForestRegressor if name == "diabetes" else ensemble.RandomForestClassifier
    score, gaps = metrics.r2_score if name == "diabetes" else metrics.accuracy_score, []
    for train, test in model_selection.KFold(3, shuffle=True, random_state=0).split(x):
        ours = score(y[test], answers(fit(x[train], y[train], n_trees=100), x[test]))
        gaps.append(ours - kind(random_state=0).fit(x[train], y[train]).score(x[test], y[test]))
    assert np.mean(gaps) > -slack


@pytest.mark.parametrize("max_nodes", [3, 12, 41])
@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_a_tree_is_scikit_learns_on_the_same_sample(task, max_nodes):
    random = np.random.default_rng(1)
    x, weights = random.integers(0, 12, (2500, 3)).astype(float), random.uniform(0.5, 2, 2500).astype(np.float32)
    y = x[:, :2] * x[:, 1:] + random.normal(0, 20, (2500, 2))
    x[random.random(x.shape) < 0.1] = np.nan
    sample = np.random.default_rng(np.random.SeedSequence(0).spawn(1)[0]).integers(2500, size=2500)
    if task == "classes":
        y, theirs, options = np.digitize(y[:, 0], [10, 40]), tree.DecisionTreeClassifier, {"num_splits_to_consider": 3}
    else:
        theirs, options = tree.DecisionTreeRegressor, {"label_dimension": 2}
    ours = fit(x, y, weights, n_trees=1, max_nodes=max_nodes, **options)
    theirs = theirs(max_leaf_nodes=(max_nodes + 1) // 2).fit(x, y, weights * np.bincount(sample, minlength=2500))
    np.testing.assert_allclose(answers(ours, x[sample]), theirs.predict(x[sample]), rtol=1e-4)
    np.testing.assert_allclose(ours.feature_importances(True)["x"], theirs.feature_importances_, atol=1e-5)


def test_the_same_seed_gives_the_same_trees_on_any_number_of_threads(monkeypatch):
    def thresholds(threads, seed):
        monkeypatch.setattr(growing.settings, "threads_wanted", lambda: threads)
        return fit(NOISE, NOISE[:, 0] > 0.5, base_random_seed=seed).get_variable_value("forest/thresholds").tolist()

    assert thresholds(1, 7) == thresholds(4, 7) != thresholds(1, 8)


@pytest.mark.parametrize(
    "values",
    [
        [1, np.nan],
        [np.inf, np.nan],
        [-np.inf, np.nan],
        [-np.inf, np.inf],
        [1, np.nextafter(np.float32(1), 2), np.nextafter(np.nextafter(np.float32(1), 2), 2)],
        [0, 1e-30, 1, 1e30, np.nan],
    ],
)
def test_any_two_values_can_be_told_apart(values):
    x, y = np.repeat(np.float32(values), 30)[:, None], np.repeat(np.arange(len(values)), 30)
    assert (answers(fit(np.c_[x, np.zeros_like(x), np.full_like(x, np.nan)], y), np.c_[x, x, x]) == y).all()


@pytest.mark.parametrize("count", [5000, pytest.param(70000, marks=pytest.mark.skipif(
    not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="wide ranks need a kernel of their own"))])  # fmt: skip
def test_splits_are_not_limited_to_a_few_hundred_places(count):
    x = np.arange(count, dtype=float)[:, None]
    assert np.abs(answers(fit(x, x[:, 0], n_trees=3), x[::50]) - x[::50, 0]).mean() < 1


def test_a_missing_value_that_training_never_had_follows_most_rows():
    for limit, expected in ((-1, 1), (1, 0)):
        assert answers(fit(NOISE[:, :1], NOISE[:, 0] > limit), np.array([[np.nan]])) == expected


def test_rows_without_weight_do_not_count_and_one_row_is_enough():
    assert (answers(fit(NOISE, NOISE[:, 0], np.arange(400) == 5), NOISE) == np.float32(NOISE[5, 0])).all()


def test_categories_and_importances_from_a_frame():
    city = np.random.default_rng(2).choice(["a", "b", "c", "d", None], 400)
    frame = pd.DataFrame({"city": city, "x": NOISE[:, 0], "tags": [["p", "q"][: k % 3] for k in range(400)]})
    labels = pd.Series(np.where(frame.city.isin(["a", "c"]) | frame.city.isna(), "yes", "no"))
    tags = fc.categorical_column_with_hash_bucket("tags", 4)
    columns = [fc.categorical_column_with_vocabulary_list("city", list("abcd")), fc.indicator_column(tags)]
    columns.append(fc.bucketized_column(fc.numeric_column("x"), [-1, 0, 1]))
    model = estimator.TensorForestClassifier(columns, label_vocabulary=["no", "yes"], n_trees=20, base_random_seed=0)
    found = model.train(estimator.inputs.pandas_input_fn(frame, labels)).evaluate(lambda: (frame, labels))
    assert (found["accuracy"], found["global_step"]) == (1, 4)
    assert answers(model, {"city": ["b", "unknown"], "x": [np.nan, 0], "tags": [[], []]}).tolist() == [0, 1]
    assert sum((shares := model.feature_importances()).values()) == pytest.approx(1)
    assert shares["city"] > 0.8
    with pytest.raises(tf.errors.InvalidArgumentError, match="'tags' has several values"):
        estimator.TensorForestClassifier([tags]).train(lambda: (frame, labels == "yes"))


def test_training_again_says_that_it_replaces_the_forest_and_reads_up_to_max_steps():
    model = estimator.TensorForestRegressor([fc.numeric_column("x")], n_trees=5, base_random_seed=0)
    x = np.repeat([0.0, 1, 2], 30)
    model.train(estimator.inputs.numpy_input_fn({"x": x}, x, 30), max_steps=4)
    with pytest.warns(UserWarning, match="replaces the forest"):
        model.train(estimator.inputs.numpy_input_fn({"x": x}, -x, 30), max_steps=4)
    assert (answers(model.train(None, max_steps=4), x) == -x).all()


@pytest.mark.filterwarnings("ignore:This replaces the forest")
def test_the_model_dir_is_read_only_when_it_changes(tmp_path, monkeypatch):
    reader = estimator.TensorForestRegressor([fc.numeric_column("x", 3)], tmp_path / "m")
    with pytest.raises(ValueError, match="no trained model"):
        answers(reader, NOISE)
    for value in (1.0, 2.0):
        fit(NOISE, np.full(400, value), model_dir=tmp_path / "m")
        assert (answers(reader, NOISE) == value).all()
    monkeypatch.setattr(tf.train, "load_checkpoint", None)
    assert (answers(reader, NOISE) == 2).all()


@pytest.mark.skipif(not os.environ.get("TENSORGRAPH_FULL_SWEEP"), reason="compiles the kernel twice")
def test_the_kernel_is_cached_in_our_folder_and_damage_costs_only_a_compile(tmp_path):
    program = """if True:
        import sys, tensorgraph as tf
        model = tf.estimator.TensorForestRegressor([tf.feature_column.numeric_column("x")], sys.argv[1], n_trees=2)
        assert "numba" not in sys.modules
        model.train(lambda: ({"x": [1, 2]}, [1, 2]))
    """
    cache = tmp_path / "cache"
    for _ in range(2):
        command = [sys.executable, "-c", program, tmp_path / "model"]
        for path in (kept := list(cache.rglob("*.nb?"))):
            path.write_bytes(b"damaged")
        subprocess.run(command, env=os.environ | {"TENSORGRAPH_CACHE_DIR": str(cache)}, check=True, timeout=900)
    assert kept


def test_the_kernel_counts_among_the_files_of_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGRAPH_CACHE_DIR", str(tmp_path))
    (kernel := tmp_path / "forests/package/tree.1.nbc").parent.mkdir(parents=True)
    kernel.touch()
    assert list(growing.cache.entries()) == [kernel]
