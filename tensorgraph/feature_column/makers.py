"""The functions that check a column's arguments and make it."""

import collections
import numbers
import os
from pathlib import Path
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.feature_column import columns
from tensorgraph.feature_column.tables import as_array, is_missing
from tensorgraph.keras.configs import one_of

COMBINERS = "mean", "sqrtn", "sum"


def at_least(least: int, value: Any, what: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{what} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError(f"The key of a column must be a string, not {key!r}.")
    return str(key)


def _categorical(column: Any) -> columns.Categorical:
    if not isinstance(column, columns.Categorical):
        raise ValueError(f"Expected a categorical, bucketized or crossed column, but got {column!r}.")
    return column


def _text_or_integer(key: str, dtype: Any) -> Any:
    if (dtype := tf.as_dtype(dtype)) != tf.string and not dtype.is_integer:
        raise ValueError(f"The dtype of the column {key!r} must be string or an integer, not {dtype.name}.")
    return dtype


def vocabulary(words: Any, what: str) -> tuple[Any, ...]:
    """Distinct strings or integers. Gaps are left out, so that a Series' `unique()` will do."""
    if isinstance(words, str):
        raise ValueError(f"{what} must be a list of strings or of integers, not the string {words!r}.")
    given = np.asarray(words) if tf.is_tensor(words) else words
    if getattr(given, "ndim", 1) != 1:
        raise ValueError(f"{what} must be a flat list, not one of shape {given.shape}.")
    words = [word for word in given if not is_missing(word)]
    words = sorted(words) if isinstance(given, set) else words
    array = as_array(words)
    if not words or (array.dtype.kind == "f" and (array % 1).any()):
        raise ValueError(f"{what} must be a list of strings or of integers, not {words!r}.")
    if array.dtype != object:
        words = array.astype(np.int64).tolist()
    elif not all(isinstance(word, str | bytes) for word in words):
        words = [text.decode() for text in array]
    [(word, count)] = collections.Counter(words).most_common(1)
    if count > 1:
        raise ValueError(f"{what} has {word!r} more than once.")
    return tuple(words)


def numeric_column(
    key: str, shape: Any = (1,), default_value: Any = None, dtype: Any = tf.float32, normalizer_fn: Any = None
) -> columns.NumericColumn:
    """Numbers. `default_value` stands in for a NaN, and for a feature that a serialized Example lacks."""
    sizes = [shape] if isinstance(shape, numbers.Integral) else shape
    shape, dtype = tuple(at_least(1, size, f"A size of the column {key!r}") for size in sizes), tf.as_dtype(dtype)
    if not (dtype.is_integer or dtype.is_floating):
        raise ValueError(f"The dtype of the numeric column {key!r} cannot be {dtype.name}.")
    if default_value is not None:
        if np.shape(default_value) not in ((), shape):
            raise ValueError(f"The default_value of the column {key!r} must be a number or have shape {shape}.")
        default_value = _tuples(np.broadcast_to(default_value, shape).tolist())
    if not (normalizer_fn is None or callable(normalizer_fn)):
        raise TypeError(f"The normalizer_fn of the column {key!r} must be a function, not {normalizer_fn!r}.")
    return columns.NumericColumn(_key(key), shape, default_value, dtype, normalizer_fn)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def bucketized_column(source_column: Any, boundaries: Any) -> columns.BucketizedColumn:
    """The range that a number is in. A boundary belongs to the range above it."""
    if not isinstance(source_column, columns.NumericColumn) or len(source_column.shape) > 1:
        raise ValueError(f"source_column must be a numeric column of numbers or vectors, not {source_column!r}.")
    edges = np.asarray(boundaries, float)
    if edges.ndim != 1 or not edges.size or not (np.diff(edges) > 0).all():
        raise ValueError(f"The boundaries of the column {source_column.key!r} must increase, but are {boundaries!r}.")
    return columns.BucketizedColumn(source_column, tuple(edges.tolist()))


def categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: Any = tf.string
) -> columns.HashedCategoricalColumn:
    """Categories that need no list: each is hashed to a bucket, the same one as in TensorFlow."""
    size = at_least(1, hash_bucket_size, f"The hash_bucket_size of the column {key!r}")
    return columns.HashedCategoricalColumn(_key(key), _text_or_integer(key, dtype), size)


def categorical_column_with_vocabulary_list(
    key: str, vocabulary_list: Any, dtype: Any = None, default_value: int = -1, num_oov_buckets: int = 0
) -> columns.VocabularyListCategoricalColumn:
    """Listed categories. Another is hashed to one of `num_oov_buckets`, or gets `default_value`: by default no id."""
    words = vocabulary(vocabulary_list, f"The vocabulary of the column {key!r}")
    own = tf.int64 if isinstance(words[0], int) else tf.string
    if (dtype := _text_or_integer(key, dtype or own)).is_integer != own.is_integer:
        raise ValueError(f"The column {key!r} has dtype {dtype.name}, but a vocabulary of {own.name}.")
    if at_least(0, num_oov_buckets, f"The num_oov_buckets of the column {key!r}") and default_value != -1:
        raise ValueError(f"Give the column {key!r} either num_oov_buckets or a default_value.")
    if default_value >= len(words):
        raise ValueError(f"The default_value of the column {key!r} must be an id below {len(words)}.")
    return columns.VocabularyListCategoricalColumn(_key(key), dtype, words, default_value, num_oov_buckets)


def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: Any,
    vocabulary_size: int | None = None,
    dtype: Any = tf.string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
) -> columns.VocabularyListCategoricalColumn:
    """The same, from the first `vocabulary_size` lines of a UTF-8 file. It is read now, and blank lines are skipped."""
    lines = Path(path := os.fsdecode(vocabulary_file)).read_text("utf-8-sig").split("\n")
    words = [int(line) if tf.as_dtype(dtype).is_integer else line for line in lines if line.strip()]
    if vocabulary_size is not None and not 0 < vocabulary_size <= len(words):
        raise ValueError(f"The column {key!r} has a vocabulary_size of {vocabulary_size}, but {path} has {len(words)}.")
    default = -1 if default_value is None else default_value
    return categorical_column_with_vocabulary_list(key, words[:vocabulary_size], dtype, default, num_oov_buckets or 0)


def categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> columns.IdentityCategoricalColumn:
    """Integers in [0, num_buckets) as categories. Another gets `default_value`, and without one is an error."""
    size = at_least(1, num_buckets, f"The num_buckets of the column {key!r}")
    if default_value is not None and not 0 <= default_value < size:
        raise ValueError(f"The default_value of the column {key!r} must be in [0, {size}), not {default_value}.")
    return columns.IdentityCategoricalColumn(_key(key), tf.int64, size, default_value)


def weighted_categorical_column(
    categorical_column: Any, weight_feature_key: str, dtype: Any = tf.float32
) -> columns.WeightedCategoricalColumn:
    """Categories that count as much as the numbers in the same places of another feature."""
    key = _key(weight_feature_key)
    return columns.WeightedCategoricalColumn(_categorical(categorical_column), key, tf.as_dtype(dtype))


def crossed_column(keys: Any, hash_bucket_size: int, hash_key: int | None = None) -> columns.CrossedColumn:
    """Each combination of the categories of some features or columns, hashed to the same bucket as in TensorFlow."""
    if isinstance(keys, str) or len(keys) < 2:
        raise ValueError(f"A cross needs a list of two or more keys or columns, not {keys!r}.")
    for key in keys:
        if not isinstance(key, str) and isinstance(
            _categorical(key), columns.HashedCategoricalColumn | columns.WeightedCategoricalColumn
        ):
            raise ValueError(f"The hashed or weighted column {key.name!r} cannot be crossed. Cross its key.")
    leaves = tuple(leaf for key in keys for leaf in (key.keys if isinstance(key, columns.CrossedColumn) else [key]))
    return columns.CrossedColumn(leaves, at_least(1, hash_bucket_size, "hash_bucket_size"), hash_key)


def indicator_column(categorical_column: Any) -> columns.IndicatorColumn:
    """An input for each category, which counts how often an example has it."""
    return columns.IndicatorColumn(_categorical(categorical_column))


def embedding_column(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    ckpt_to_load_from: Any = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> columns.EmbeddingColumn:
    """A learnt vector for each category. `combiner` joins those of one example. The lookup is always safe."""
    if (ckpt_to_load_from is None) != (tensor_name_in_ckpt is None):
        raise ValueError("Give both ckpt_to_load_from and tensor_name_in_ckpt, or neither.")
    if not (initializer is None or callable(initializer)):
        raise ValueError(f"The initializer must be callable, not {initializer!r}.")
    checked = (
        _categorical(categorical_column),
        at_least(1, dimension, "dimension"),
        one_of("combiner", combiner, *COMBINERS),
    )
    return columns.EmbeddingColumn(*checked, initializer, ckpt_to_load_from, tensor_name_in_ckpt, max_norm, trainable)


def make_parse_example_spec(feature_columns: Any) -> dict[str, Any]:
    """What `tf.io.parse_example` needs to read the features of these columns. Categories come padded."""
    listed = [column for each in feature_columns for column in columns.sorted_columns([each])]
    for key, ways in (found := columns.sources(listed, {})).items():
        if len(ways) > 1:
            raise ValueError(f"The columns parse {key!r} in two ways: {ways[0]} and {ways[1]}.")
    return {key: columns.parsable(how) for key, [how] in found.items()}
