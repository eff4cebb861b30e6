"""The kinds of column. Each is a value that says how to read a batch, and holds no variable.

TensorFlow's sparse tensors are dense and padded here: "", -1 and NaN stand for no value.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.feature_column.checks import as_categories, as_matrix, as_numbers, feature, require
from tensorgraph.keras.configs import converted

_MIXER = 0xC6A4A7935BD1E995  # That of TensorFlow's FingerprintCat64.


class Column:
    """What all columns have. `size` is the number of inputs that it gives a model, or else that of its categories."""

    name: Any
    size: Any

    def _sources(self) -> list[tuple[str, Any]]:
        """The features that it reads, and how each is parsed from an Example."""
        raise NotImplementedError


class Categorical(Column):
    num_buckets: Any
    size = property(lambda self: self.num_buckets)

    def _lookup(self, features: Any) -> tuple[Any, Any]:
        """A row of ids for each example, and their weights. Padding weighs nothing, and an unknown id is negative."""
        raise NotImplementedError

    def _known(self, features: Any) -> tuple[Any, Any]:
        """The same, with id 0 and no weight in place of those that are unknown."""
        ids, weights = self._lookup(features)
        return tf.maximum(ids, 0), tf.where(ids < 0, 0.0, weights)

    def _counts(self, features: Any) -> Any:
        ids, weights = self._known(features)
        return tf.reduce_sum(tf.one_hot(ids, self.num_buckets) * weights[..., None], 1)


def _listed(dtype: Any) -> Any:
    dtype, padding = (tf.string, "") if dtype == tf.string else (tf.int64, -1)
    return tf.io.FixedLenSequenceFeature((), dtype, True, padding)


@dataclass(frozen=True)
class NumericColumn(Column):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: Any
    normalizer_fn: Callable[[Any], Any] | None

    name = property(lambda self: self.key)
    size = property(lambda self: math.prod(self.shape))

    def _sources(self) -> list[tuple[str, Any]]:
        dtype = tf.int64 if self.dtype.is_integer else tf.float64 if self.dtype == tf.float64 else tf.float32
        return [(self.key, tf.io.FixedLenFeature(self.shape, dtype, self.default_value))]

    def _values(self, features: Any) -> Any:
        """float32[batch, size], in which NaN is a missing value."""
        what = f"column {self.key!r}"
        given = as_matrix(feature(features, self.key), what, self.size)
        x = as_numbers(given, what, tf.float32 if given.dtype.is_floating and self.dtype.is_integer else self.dtype)
        if x.dtype.is_integer and x.dtype != given.dtype:
            fits = tf.cast(x, tf.float64) == tf.cast(given, tf.float64)
            require(fits, f"The {what} has the dtype {x.dtype.name}, which cannot hold", given)
        if self.default_value is not None and x.dtype.is_floating:
            x = tf.where(tf.math.is_nan(x), tf.constant(np.ravel(self.default_value), x.dtype), x)
        if self.normalizer_fn is not None:
            x = as_matrix(converted(self.normalizer_fn)(tf.reshape(x, [-1, *self.shape])), what, self.size)
        return tf.cast(x, tf.float32)


@dataclass(frozen=True)
class BucketizedColumn(Categorical):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    name = property(lambda self: f"{self.source_column.name}_bucketized")
    num_buckets = property(lambda self: (len(self.boundaries) + 1) * self.source_column.size)

    def _sources(self) -> list[tuple[str, Any]]:
        return self.source_column._sources()

    def _values(self, features: Any) -> Any:
        """The number of each value's bucket, or NaN."""
        x = self.source_column._values(features)
        passed = tf.reduce_sum(tf.cast(x[..., None] >= np.array(self.boundaries, np.float32), tf.float32), -1)
        return tf.where(tf.math.is_nan(x), x, passed)

    def _lookup(self, features: Any) -> tuple[Any, Any]:
        buckets = self._values(features)
        require(~tf.math.is_nan(buckets), f"The column {self.source_column.key!r} has a NaN. Give it a default_value.")
        return tf.cast(buckets, tf.int64) + np.arange(0, self.num_buckets, len(self.boundaries) + 1), buckets * 0 + 1


@dataclass(frozen=True)
class Keyed(Categorical):
    """The categories of one feature."""

    key: str
    dtype: Any

    name = property(lambda self: self.key)

    def _sources(self) -> list[tuple[str, Any]]:
        return [(self.key, _listed(self.dtype))]

    def _lookup(self, features: Any) -> tuple[Any, Any]:
        what = f"column {self.key!r}"
        x, present = as_categories(feature(features, self.key), what, self.dtype)
        return as_matrix(self._ids(x), what), as_matrix(tf.cast(present, tf.float32), what)

    def _ids(self, x: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class HashedCategoricalColumn(Keyed):
    hash_bucket_size: int

    num_buckets = property(lambda self: self.hash_bucket_size)

    def _ids(self, x: Any) -> Any:
        return tf.strings.to_hash_bucket_fast(x if x.dtype == tf.string else tf.as_string(x), self.hash_bucket_size)


@dataclass(frozen=True)
class VocabularyListCategoricalColumn(Keyed):
    vocabulary_list: tuple[Any, ...]
    default_value: int
    num_oov_buckets: int

    num_buckets = property(lambda self: len(self.vocabulary_list) + self.num_oov_buckets)

    @functools.cached_property
    def _table(self) -> Any:
        return vocabulary_table(self.vocabulary_list, self.default_value, self.num_oov_buckets)

    def _ids(self, x: Any) -> Any:
        return self._table.lookup(x)


def vocabulary_table(words: tuple[Any, ...], default: int = -1, oov_buckets: int = 0) -> Any:
    dtype = tf.string if isinstance(words[0], str | bytes) else tf.int64
    with tf.init_scope():
        entries = tf.lookup.KeyValueTensorInitializer(list(words), np.arange(len(words)), dtype, tf.int64)
        if oov_buckets:
            return tf.lookup.StaticVocabularyTable(entries, oov_buckets)
        return tf.lookup.StaticHashTable(entries, default)


@dataclass(frozen=True)
class IdentityCategoricalColumn(Keyed):
    number_buckets: int
    default_value: int | None

    num_buckets = property(lambda self: self.number_buckets)

    def _ids(self, x: Any) -> Any:
        fits = (x >= -1) & (x < self.num_buckets)
        if self.default_value is not None:
            return tf.where(fits, x, tf.constant(self.default_value, tf.int64))
        require(fits, f"The column {self.key!r} has no default_value and must be in [0, {self.num_buckets}), not", x)
        return x


@dataclass(frozen=True)
class WeightedCategoricalColumn(Categorical):
    categorical_column: Categorical
    weight_feature_key: str
    dtype: Any

    name = property(lambda self: f"{self.categorical_column.name}_weighted_by_{self.weight_feature_key}")
    num_buckets = property(lambda self: self.categorical_column.num_buckets)

    def _sources(self) -> list[tuple[str, Any]]:
        weights = tf.io.FixedLenSequenceFeature((), tf.int64 if self.dtype.is_integer else tf.float32, True)
        return [*self.categorical_column._sources(), (self.weight_feature_key, weights)]

    def _lookup(self, features: Any) -> tuple[Any, Any]:
        (ids, present), what = self.categorical_column._lookup(features), f"column {self.weight_feature_key!r}"
        weights = as_numbers(as_matrix(feature(features, self.weight_feature_key), what), what)
        require(tf.shape(weights) == tf.shape(ids), f"The {what} must have a weight for each of its categories.")
        weights = tf.where(present == 0, 0.0, weights * present)
        require(tf.math.is_finite(weights), f"The {what} must be finite, but has", weights)
        return ids, weights


def _fingerprint(text: Any) -> Any:
    """All 64 bits, from two remainders: 2**62 is -1 modulo 5."""
    low, rest = (tf.strings.to_hash_bucket_fast(text, buckets) for buckets in (2**62, 5))
    return tf.bitwise.bitwise_or(low, tf.bitwise.left_shift((low - rest) % 5, 62))


def _chain(first: Any, second: Any) -> Any:
    """One uint64 hash of two."""
    xor, mixer = tf.bitwise.bitwise_xor, tf.constant(np.uint64(_MIXER))

    def fold(x: Any) -> Any:
        return xor(x, tf.bitwise.right_shift(x, 47))

    return fold(fold(xor(xor(first, mixer), fold(second * mixer) * mixer) * mixer) * mixer)


@dataclass(frozen=True)
class CrossedColumn(Categorical):
    keys: tuple[Any, ...]
    hash_bucket_size: int
    hash_key: int | None

    name = property(lambda self: "_X_".join(sorted(getattr(key, "name", key) for key in self.keys)))
    num_buckets = property(lambda self: self.hash_bucket_size)

    def _sources(self) -> list[tuple[str, Any]]:
        named = [(key, None) for key in self.keys if isinstance(key, str)]  # Text or integers will do.
        return [source for key in self.keys if not isinstance(key, str) for source in key._sources()] + named

    def _lookup(self, features: Any) -> tuple[Any, Any]:
        ids, weights = tf.constant([[self.hash_key or 0xDECAFCAFFE]], tf.uint64), tf.ones([1, 1])
        for key in sorted(self.keys, key=lambda key: isinstance(key, str)):  # TensorFlow takes plain features last.
            if isinstance(key, str):
                x, what = feature(features, key), f"column {key!r}"
                if x.dtype.is_floating:  # TensorFlow drops the fraction.
                    x = tf.sign(x) * tf.floor(abs(x))
                x, present = as_categories(as_matrix(x, what), what, x.dtype if x.dtype == tf.string else tf.int64)
                x, present = _fingerprint(x) if x.dtype == tf.string else x, tf.cast(present, tf.float32)
            else:
                x, present = key._lookup(features)
            pairs = [tf.shape(x)[0], tf.shape(ids)[1] * tf.shape(x)[1]]
            ids = tf.reshape(_chain(ids[:, :, None], tf.bitcast(x, tf.uint64)[:, None]), pairs)
            weights = tf.reshape(weights[:, :, None] * present[:, None], pairs)
        return tf.cast(ids % self.hash_bucket_size, tf.int64), weights


@dataclass(frozen=True)
class IndicatorColumn(Column):
    categorical_column: Categorical

    name = property(lambda self: f"{self.categorical_column.name}_indicator")
    size = property(lambda self: self.categorical_column.num_buckets)

    def _sources(self) -> list[tuple[str, Any]]:
        return self.categorical_column._sources()

    def _values(self, features: Any) -> Any:
        return self.categorical_column._counts(features)


@dataclass(frozen=True)
class EmbeddingColumn(Column):
    categorical_column: Categorical
    dimension: int
    combiner: str
    initializer: Any
    ckpt_to_load_from: Any
    tensor_name_in_ckpt: str | None
    max_norm: float | None
    trainable: bool

    name = property(lambda self: f"{self.categorical_column.name}_embedding")
    size = property(lambda self: self.dimension)

    def _sources(self) -> list[tuple[str, Any]]:
        return self.categorical_column._sources()


def combine(table: Any, column: Categorical, features: Any, combiner: str, max_norm: float | None = None) -> Any:
    """The weighted rows of a table for each example's categories, in one. It is zero for an example that has none."""
    ids, weights = column._known(features)
    weights = (weights if combiner == "sum" else tf.maximum(weights, 0))[..., None]
    total = tf.reduce_sum(tf.nn.embedding_lookup(table, ids, max_norm) * weights, 1)
    if combiner == "sum":
        return total
    scale = tf.reduce_sum(weights, 1) if combiner == "mean" else tf.sqrt(tf.reduce_sum(weights * weights, 1))
    return tf.math.divide_no_nan(total, scale)


def sorted_columns(feature_columns: Any) -> list[Any]:
    """By name, which is the order of a model's inputs."""
    columns = [feature_columns] if isinstance(feature_columns, Column) else list(feature_columns or ())
    if not columns or not all(isinstance(column, Column) for column in columns):
        raise ValueError(f"feature_columns must be a list of tf.feature_column's columns, not {feature_columns!r}.")
    columns.sort(key=lambda column: column.name)
    for before, column in itertools.pairwise(columns):
        if before.name == column.name:
            raise ValueError(f"Two feature columns are called {column.name!r}.")
    return columns


def meaning(column: Any) -> Any:
    """The words and boundaries that its ids stand for, as plain data."""
    if isinstance(column, CrossedColumn):
        return [column.hash_key, *(key if isinstance(key, str) else meaning(key) for key in column.keys)]
    if hasattr(column, "categorical_column"):
        return meaning(column.categorical_column)
    listed = getattr(column, "vocabulary_list", ()) or getattr(column, "boundaries", ())
    return [x.decode(errors="replace") if isinstance(x, bytes) else x for x in listed]


def sources(columns: Any, seen: Any) -> dict[str, list[Any]]:
    """For each key, the ways in which it is read. If only a cross reads it, it is of its `seen` dtype, or else text."""
    found: dict[str, list[Any]] = {}
    for key, how in (source for column in columns for source in column._sources()):
        ways = found.setdefault(key, [])
        ways += [] if how is None or how in ways else [how]
    return {key: ways or [_listed(seen.get(key, tf.string))] for key, ways in found.items()}


def parsable(how: Any) -> Any:
    """An Example holds no float64."""
    return how._replace(dtype=tf.float32) if how.dtype == tf.float64 else how
