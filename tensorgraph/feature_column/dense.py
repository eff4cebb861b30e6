"""The layer that makes a network's input of a table."""

import math
from typing import Any

import tensorgraph as tf
from tensorgraph.feature_column.checks import side_by_side
from tensorgraph.feature_column.columns import BucketizedColumn, Categorical, EmbeddingColumn, combine, sorted_columns


class DenseFeatures(tf.Module):
    """Gives float32[batch, inputs] for a dict of features. The columns come in the order of their names."""

    def __init__(self, feature_columns: Any, trainable: bool = True, name: str | None = None) -> None:
        super().__init__(name)
        self._columns = sorted_columns(feature_columns)
        self.embeddings: dict[str, Any] = {}
        for column in self._columns:
            if isinstance(column, Categorical) and not isinstance(column, BucketizedColumn):
                raise ValueError(
                    f"Wrap the categorical column {column.name!r} in an embedding_column or indicator_column."
                )
            if isinstance(column, EmbeddingColumn):
                options: Any = {"trainable": trainable and column.trainable, "name": "embedding_weights"}
                self.embeddings[column.name] = tf.Variable(_first_embeddings(column), **options)

    def __call__(self, features: Any) -> Any:
        problem = "Only a forest takes missing values. Fill them in or give a default_value: there is a NaN or an "
        parts, names = [self._dense(column, features) for column in self._columns], [c.name for c in self._columns]
        return side_by_side(parts, names, tf.math.is_finite, problem + "infinity in the column")

    def _dense(self, column: Any, features: Any) -> Any:
        if isinstance(column, EmbeddingColumn):
            table = self.embeddings[column.name]
            return combine(table, column.categorical_column, features, column.combiner, column.max_norm)
        return column._counts(features) if isinstance(column, BucketizedColumn) else column._values(features)


def _first_embeddings(column: EmbeddingColumn) -> Any:
    shape = [column.categorical_column.num_buckets, column.dimension]
    if column.tensor_name_in_ckpt is not None:
        values = tf.train.load_variable(column.ckpt_to_load_from, column.tensor_name_in_ckpt)
    elif column.initializer is not None:
        values = column.initializer(shape, dtype=tf.float32)
    else:
        values = tf.random.truncated_normal(shape, stddev=1 / math.sqrt(column.dimension))
    if list(values.shape) != shape:
        raise ValueError(f"The column {column.name!r} needs embeddings of shape {shape}, not {list(values.shape)}.")
    return tf.cast(values, tf.float32)
