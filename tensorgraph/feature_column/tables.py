"""From a table as pandas or NumPy has it to arrays that can be tensors. pandas is never imported."""

import numbers
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

import tensorgraph as tf

_ARRAYS, _ROWS = (tf.Tensor, tf.Variable, np.ndarray), (list, tuple, set)


def is_missing(item: Any) -> bool:
    """None, NaN, and pandas's NA and NaT."""
    return item is None or ((item == item) is not True and (item == item) is not np.True_)


def _plain(item: Any) -> Any:
    """A tensor or an array as Python values, so that it is not taken for a gap."""
    return np.asarray(item).tolist() if isinstance(item, _ARRAYS) else item


def _is_number(item: Any) -> bool:
    return isinstance(item, numbers.Number | np.bool_) and not isinstance(item, complex)


def as_array(values: Any) -> Any:
    """Numbers with NaN for a gap, or else text with "". Rows that are lists are padded with gaps."""
    if tf.is_tensor(values) or (type(values) is np.ndarray and values.dtype.kind in "biuf"):
        return values
    if np.ma.is_masked(values):
        values = values.tolist()
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mM":  # In nanoseconds they would become integers.
        array = array.astype(f"{array.dtype.kind}8[us]")
    array = array.astype(object)
    if array.ndim == 1 and any(isinstance(row, _ROWS) for row in map(_plain, array)):
        rows = [list(row) if isinstance(row, _ROWS) else [row] for row in map(_plain, array)]
        width = max(1, *map(len, rows))
        array = np.array([row + [None] * (width - len(row)) for row in rows], object)
    items = [None if is_missing(item) else item for item in map(_plain, array.ravel().tolist())]
    if all(item is None or _is_number(item) for item in items):
        whole = items and all(isinstance(x, numbers.Integral | np.bool_) and abs(int(x)) < 2**63 for x in items)
        return np.array(items, np.int64 if whole else np.float64).reshape(array.shape)
    texts = [b"" if item is None else item if isinstance(item, bytes) else str(item).encode() for item in items]
    return np.array(texts, object).reshape(array.shape)


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def as_columns(table: Any) -> Any:
    """A dict of arrays. A DataFrame or a named Series gives an OrderedDict, so that its order and names are kept."""
    if isinstance(table, Mapping) and not isinstance(table, OrderedDict):
        return {str(key): as_array(values) for key, values in table.items()}
    if is_table(table):
        columns = OrderedDict((str(key), as_array(values)) for key, values in table.items())
        if len(columns) < len(names := list(map(str, table))):
            raise ValueError(f"The table has two columns called {max(names, key=names.count)!r}.")
        return columns
    if not tf.is_tensor(table) and isinstance(name := getattr(table, "name", None), str):
        return OrderedDict({name: as_array(table)})
    return None if table is None else as_array(table)


def row_count(features: Any, labels: Any = None) -> int:
    """That of all the columns."""
    named = labels if isinstance(labels, Mapping) else {} if labels is None else {"labels": labels}
    counts = {x.shape[0]: key for key, x in [*features.items(), *named.items()] if len(x.shape)}
    if len(counts) > 1:
        raise ValueError(f"The columns differ in their rows: {', '.join(f'{k!r} has {n}' for n, k in counts.items())}.")
    return next(iter(counts), 0)
