"""`tf.feature_column`: how the columns of a table become the inputs of a model."""

from tensorgraph.feature_column.dense import DenseFeatures
from tensorgraph.feature_column.makers import (
    bucketized_column,
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
    crossed_column,
    embedding_column,
    indicator_column,
    make_parse_example_spec,
    numeric_column,
    weighted_categorical_column,
)
from tensorgraph.graph.absent import absent

__all__ = [
    "DenseFeatures", "bucketized_column", "categorical_column_with_hash_bucket", "categorical_column_with_identity",
    "categorical_column_with_vocabulary_file", "categorical_column_with_vocabulary_list", "crossed_column",
    "embedding_column", "indicator_column", "make_parse_example_spec", "numeric_column", "weighted_categorical_column",
]  # fmt: skip
__getattr__ = absent(__name__)
