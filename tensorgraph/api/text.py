"""Top-level names."""

from tensorgraph.ops.debugging import Assert, assert_equal, assert_greater, assert_less, assert_rank
from tensorgraph.ops.printing import print
from tensorgraph.ops.python import numpy_function, py_function
from tensorgraph.ops.strings import as_string
from tensorgraph.primitives.reports import get_logger

__all__ = [
    "Assert",
    "as_string",
    "assert_equal",
    "assert_greater",
    "assert_less",
    "assert_rank",
    "get_logger",
    "numpy_function",
    "print",
    "py_function",
]
