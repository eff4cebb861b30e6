"""`tf.estimator.inputs`: an `input_fn` for a table in memory."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorgraph as tf
from tensorgraph.feature_column.tables import as_columns, is_table, row_count
from tensorgraph.graph.absent import absent

__all__ = ["numpy_input_fn", "pandas_input_fn"]


def numpy_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int = 1000,
    num_threads: int = 1,
) -> Callable[[], Any]:
    """Batches of a dict of arrays or a DataFrame, and of its labels. The last two arguments are hints."""
    if not is_table(x):
        raise ValueError(f"x must be a dict of columns or a DataFrame, not a {type(x).__name__}.")
    features, labels = dict(as_columns(x)), as_columns(y)
    count = row_count(features, labels)
    rows = tf.data.Dataset.from_tensor_slices(features if y is None else (features, labels))
    return lambda: (rows.shuffle(max(count, 1)) if shuffle else rows).repeat(num_epochs).batch(batch_size)


def pandas_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int = 1000,
    num_threads: int = 1,
    target_column: str = "target",
) -> Callable[[], Any]:
    """The same, for a DataFrame and labels that have the same index. `target_column` is a hint."""
    labels = y.values() if isinstance(y, Mapping) else [y]
    if hasattr(x, "iloc") and not all(x.index.equals(own.index) for own in labels if hasattr(own, "iloc")):
        raise ValueError("The features and the labels have different indexes, so their rows may not belong together.")
    return numpy_input_fn(x, y, batch_size, num_epochs, shuffle)


__getattr__ = absent(__name__)
