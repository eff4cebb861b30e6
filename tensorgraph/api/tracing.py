"""Top-level names."""

from tensorgraph.function.control_flow import case, cond, switch_case, while_loop
from tensorgraph.function.function import function
from tensorgraph.function.functional import foldl, foldr, map_fn, scan
from tensorgraph.function.tensor_array import TensorArray
from tensorgraph.function.trace import (
    control_dependencies,
    executing_eagerly,
    group,
    init_scope,
    inside_function,
    no_op,
)

__all__ = [
    "TensorArray", "case", "cond", "control_dependencies", "executing_eagerly", "foldl", "foldr", "function",
    "group", "init_scope", "inside_function", "map_fn", "no_op", "scan", "switch_case", "while_loop",
]  # fmt: skip
