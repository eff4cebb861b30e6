"""Reading one column of a batch, with errors that name it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.feature_column.tables import as_array, is_table


def require(holds: Any, problem: str, shown: Any = None) -> None:
    """Raises InvalidArgumentError when it runs, unless all of `holds` is true. It shows the first value at fault."""

    def fail() -> None:
        culprit = [] if shown is None else [tf.boolean_mask(shown, ~holds)[0]]
        tf.debugging.Assert(tf.reduce_all(holds), [problem, *culprit])

    tf.cond(tf.reduce_all(holds), lambda: None, fail)


def feature(features: Any, key: str, rows: slice | None = None) -> Any:
    """The tensor of a column, which has a row for each example."""
    if not is_table(features):
        raise ValueError(f"The features must be a dict of columns or a DataFrame, to find {key!r} in.")
    if key not in features:
        raise ValueError(f"The column {key!r} is missing. The features are {', '.join(map(repr, features))}.")
    if getattr(x := features[key], "ndim", None) == 0:
        raise ValueError(f"The column {key!r} is a scalar, but needs a row for each example. Batch the dataset.")
    x = as_array(x) if hasattr(x, "iloc") or np.ma.is_masked(x) else x
    return tf.convert_to_tensor(x if rows is None else x[rows])


def as_matrix(x: Any, what: str, width: int | None = None) -> Any:
    """A row for each example, of `width` values if that is given."""
    if x.shape.rank == 0:
        raise ValueError(f"The {what} must have a row for each example, not be a scalar. Batch the dataset.")
    found = x.shape[1:].num_elements()
    if width is not None and found not in (None, width):
        raise ValueError(f"The {what} must have {width} value(s) in each row, but a batch has shape {x.shape}.")
    return (
        x
        if x.shape.rank == 2 and found is None and not width
        else tf.reshape(x, [tf.shape(x)[0], width or found or -1])
    )


def as_numbers(x: Any, what: str, dtype: Any = tf.float32) -> Any:
    if x.dtype == tf.string:
        raise ValueError(f"The {what} must be numeric, but holds text.")
    return tf.cast(x, dtype)


def as_categories(x: Any, what: str, dtype: Any) -> tuple[Any, Any]:
    """Strings or int64s, and which are present. pandas gives floats for integers with gaps, and for only gaps."""
    if dtype == tf.string and x.dtype.is_floating:
        require(tf.math.is_nan(x), f"The {what} must hold text, but has the number", x)
        x = tf.fill(tf.shape(x), "")
    if (dtype == tf.string) != (x.dtype == tf.string):
        raise ValueError(f"The {what} must hold {'text' if dtype == tf.string else 'integers'}, not {x.dtype.name}.")
    if dtype == tf.string:
        return x, tf.strings.length(x) > 0
    if x.dtype.is_floating:
        x = tf.where(tf.math.is_nan(x), -tf.ones_like(x), x)
        require(x == tf.floor(x), f"The {what} must hold integers, but has", x)
        require(abs(x) < 2.0**53, f"The {what} must be read as text, since as floats it has lost digits of", x)
    x = tf.cast(x, tf.int64)
    return x, x != -1


def side_by_side(parts: Sequence[Any], names: Sequence[str], allowed: Callable[[Any], Any], problem: str) -> Any:
    """Joins matrices, whose values must be `allowed`. One check serves them all, since a table may be wide."""
    x = tf.concat(parts, 1)
    owners = [f"'{name}'." for name, part in zip(names, parts) for _ in range(part.shape[1])]
    require(tf.reduce_all(allowed(x), 0), problem, tf.constant(owners))
    return x
