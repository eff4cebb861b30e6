"""Feature columns against TensorFlow's, and on tables as users have them."""

import json
import os
import subprocess
from pathlib import Path

import column_cases
import numpy as np
import pandas as pd
import pytest
from column_cases import FEATURES

import tensorgraph as tf

fc = tf.feature_column
CASES = column_cases.cases(tf)
EXPECTED = json.loads(Path(__file__).with_name("dense.json").read_text())
words = fc.categorical_column_with_vocabulary_list


def dense(column, table):
    features = next(iter(tf.estimator.inputs.pandas_input_fn(table)()))
    return fc.DenseFeatures([column])(features).numpy().tolist()


@pytest.mark.parametrize("name", CASES)
def test_columns_give_what_tensorflow_gives(name):
    np.testing.assert_allclose(fc.DenseFeatures(CASES[name])(FEATURES), EXPECTED[name], atol=1e-4, rtol=1e-6)


def test_compiled_columns_take_rows_of_any_width():
    layers = {name: fc.DenseFeatures(CASES[name]) for name in ("cross of rows", "weighted sqrtn", "identity")}
    specs = {key: tf.TensorSpec([None] * x.ndim, tf.constant(x).dtype) for key, x in FEATURES.items()}
    found = tf.function(lambda features: {name: f(features) for name, f in layers.items()}, [specs])(FEATURES)
    for name, x in found.items():
        np.testing.assert_allclose(x, EXPECTED[name], atol=1e-4)


@pytest.mark.skipif("TF_PYTHON" not in os.environ, reason="set TF_PYTHON to a Python with TensorFlow")
def test_the_expected_values_are_tensorflows():
    printed = subprocess.check_output([os.environ["TF_PYTHON"], column_cases.__file__], timeout=900)
    assert json.loads(printed) == EXPECTED


@pytest.mark.parametrize(
    ("values", "vocabulary"),
    [
        *((pd.Series(["é", None, "b"], dtype=kind), ["é", "b"]) for kind in (object, "str", "string", "category")),
        *((pd.Series([5, None, 0], dtype=kind), [5, 0]) for kind in (object, "Int8", "Float64", float, "category")),
        (pd.Series(["é", np.nan, 7]), ["é", "7"]),
        (pd.Series([True, None, False], dtype="boolean"), [True, False]),
        (pd.Series([["é"], [], ("b", "unknown")]), ["é", "b"]),
        (pd.Series([[5], None, np.array([0, 9])]), [5, 0]),
        (pd.Series(pd.to_datetime(["2020-01-02", None, "2021-03-04"])), ["2020-01-02 00:00:00", "2021-03-04 00:00:00"]),
    ],
    ids=lambda x: str(getattr(x, "dtype", "")),
)
def test_categories_from_pandas(values, vocabulary):
    column = fc.indicator_column(words("né à", vocabulary))
    assert dense(column, pd.DataFrame({"né à": values})) == [[1, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize("kind", [object, "Int64", "UInt8", "Float32", "boolean", "category", float])
def test_numbers_from_pandas(kind):
    table = pd.DataFrame({0: pd.Series([1, None, 0], dtype=kind)})
    assert dense(fc.numeric_column("0", default_value=7), table) == [[1], [7], [0]]


def test_text_that_is_all_missing_and_a_vocabulary_from_unique():
    column = words("c", pd.Series(["a", None, "b"]).unique())
    assert column.vocabulary_list == ("a", "b")
    assert dense(fc.indicator_column(column), pd.DataFrame({"c": [np.nan]})) == [[0, 0]]


@pytest.mark.parametrize("text", ["é\nb c\n", "\ufeffé\r\nb c\r\n\r\n", "é\rb c"])
def test_a_vocabulary_file_as_editors_save_it(text, tmp_path):
    (path := tmp_path / "words").write_bytes(text.encode())
    assert fc.categorical_column_with_vocabulary_file("c", path).vocabulary_list == ("é", "b c")


def test_padding_is_not_crossed_and_examples_parse_to_the_same_inputs():
    columns = [fc.indicator_column(fc.crossed_column(["tags", "job"], 9)), fc.numeric_column("n", default_value=2)]

    def example(**lists):
        feature = {key: {"bytes_list": {"value": value}} for key, value in lists.items()}
        return tf.train.Example(features={"feature": feature}).SerializeToString()

    batch = [example(tags=[b"a", b"b"], job=[b"c"]), example(tags=[b"a"], job=[b"c"]), example()]
    found = fc.DenseFeatures(columns)(tf.io.parse_example(batch, fc.make_parse_example_spec(columns))).numpy()
    assert found[:, :-1].sum(1).tolist() == [2, 1, 0]
    assert found[1:2].tolist() == fc.DenseFeatures(columns)({"tags": ["a"], "job": ["c"], "n": [2]}).numpy().tolist()


@pytest.mark.parametrize(
    ("column", "values", "problem"),
    [
        (fc.numeric_column("né à"), None, "is missing"),
        (fc.numeric_column("né à"), [1, "?"], "holds text"),
        (fc.numeric_column("né à"), [1, None], "NaN"),
        (fc.numeric_column("né à"), [1, 1e300], "infinity"),
        (fc.numeric_column("né à", 3), [[1, 2], [3, 4]], "3 value"),
        (fc.bucketized_column(fc.numeric_column("né à"), [0]), [1, None], "NaN"),
        (fc.indicator_column(words("né à", ["a"])), [1, 2], "must hold text"),
        (fc.indicator_column(words("né à", ["a"])), [1.5, None], "must hold text"),
        (fc.indicator_column(words("né à", [1])), ["a", "b"], "must hold integers"),
        (fc.indicator_column(words("né à", [1])), [1, 1.5], "must hold integers"),
        (fc.indicator_column(words("né à", [2**53])), [2**53 + 1, None], "lost digits"),
        (fc.indicator_column(words("né à", [1])), [10**24, 1], "lost digits"),
        (fc.numeric_column("né à"), [1j, 2], "holds text"),
        (fc.numeric_column("né à"), [np.timedelta64(1, "ns")] * 2, "holds text"),
        (fc.indicator_column(fc.categorical_column_with_identity("né à", 3)), [0, 3], "not 3"),
    ],
)
def test_an_error_names_the_column(column, values, problem):
    table = pd.DataFrame({"other": [0, 0]} | ({"né à": values} if values else {}))
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=problem) as caught:
        dense(column, table)
    assert "'né à'" in str(caught.value)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_a_dataset_names_the_column_that_cannot_be_a_tensor(kind):
    with pytest.raises(ValueError, match="'né à'"):
        tf.data.Dataset.from_tensor_slices(({"n": [1, 2], "né à": kind(["a", None])}, [0, 1]))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: words("c", ["a", "a"]), "more than once"),
        (lambda: words("c", []), "list of strings"),
        (lambda: words("c", "abc"), "list of strings"),
        (lambda: words("c", ["a"], default_value=0, num_oov_buckets=1), "either"),
        (lambda: fc.bucketized_column(fc.numeric_column("x"), [1, 1]), "increase"),
        (lambda: fc.crossed_column(["a", fc.categorical_column_with_hash_bucket("b", 2)], 5), "Cross its key"),
        (lambda: fc.embedding_column(fc.numeric_column("x"), 2), "categorical"),
        (lambda: fc.embedding_column(words("c", ["a"]), 2, "max"), "combiner"),
        (lambda: fc.DenseFeatures([words("c", ["a"])]), "Wrap"),
        (lambda: fc.DenseFeatures([fc.numeric_column("x")] * 2), "Two"),
    ],
)
def test_bad_arguments(make, problem):
    with pytest.raises(ValueError, match=problem):
        make()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.ma.array([1.0, -999.0], mask=[False, True]), [[1], [7]]),
        ([tf.constant(1.0), tf.constant(2.0)], [[1], [2]]),
        ([np.array(1.0), None], [[1], [7]]),
        ([tf.constant([1.0]), tf.constant([2.0, 3.0])], [[1, 7], [2, 3]]),
    ],
)
def test_masks_are_gaps_and_tensors_are_not(values, expected):
    assert dense(fc.numeric_column("x", len(expected[0]), default_value=7), {"x": values}) == expected


@pytest.mark.parametrize("given", [tf.constant(["a", "b"]), {"b", np.nan, "a"}])
def test_a_vocabulary_from_a_tensor_or_a_set_with_a_gap(given):
    assert dense(fc.indicator_column(words("x", given)), {"x": ["b", "a"]}) == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match=r"'x' must be a flat list.*\(2, 1\)"):
        words("x", np.array([["a"], ["b"]]))


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_dense_features_take_pandas_columns_with_gaps(form):
    frame = pd.DataFrame({"c": pd.Categorical(["b", None]), "n": pd.array([None, 2], "Int64")})
    layer = fc.DenseFeatures([fc.indicator_column(words("c", ["a", "b"])), fc.numeric_column("n", default_value=7)])
    assert layer(form(frame)).numpy().tolist() == [[0, 1, 7], [0, 0, 2]]


def test_an_integer_does_not_wrap_around():
    column = fc.numeric_column("n", dtype=tf.uint8)
    assert dense(column, {"n": [0, 255]}) == [[0], [255]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="'n' has the dtype uint8, which cannot hold 300"):
        dense(column, {"n": [0, 300]})


def test_a_series_leaves_arithmetic_to_a_tensor():
    series = pd.Series([1.0, 2.0])
    assert (series * tf.Variable(2.0)).numpy().tolist() == [2, 4]
    assert (series > tf.constant(1.0)).numpy().tolist() == [False, True]
