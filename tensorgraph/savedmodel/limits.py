"""How much a graph may declare. Each limit is checked before anything is built or allocated."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.errors import DataLossError, OpError, ResourceExhaustedError

NODES = 1_000_000  # Of a function, with those of every call, branch and loop in it.
NESTING = 40  # Of calls, branches and loops.
OBJECT_NESTING = 100
COUNT = 65_536  # Of the results of an op, and of the items of a list of objects.
RANK = 32
BYTES = 2**31  # Of the constants of a function, and of a tensor that is computed while loading.

# What code raises when the parts of a file do not fit one another.
MISFITS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def damaged(reason: str) -> DataLossError:
    return DataLossError(None, None, f"The graph is damaged: {reason}.")


def readable(read: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose only input is the file: if it stumbles, the file is at fault."""

    @functools.wraps(read)
    def checked(*args: Any) -> Any:
        try:
            return read(*args)
        except OpError:
            raise
        except MISFITS as error:
            raise damaged(f"its parts do not fit together ({type(error).__name__}: {error})") from error

    return checked


def check(amount: int, limit: int, what: str) -> int:
    if amount > limit:
        raise ResourceExhaustedError(None, None, f"The graph has {amount:,} {what}, and the limit is {limit:,}.")
    return amount


def size_in_bytes(sizes: Iterable[Any], dtype: DType) -> int:
    """Of the sizes that are known. An empty tensor counts as if it were not, since it must have strides."""
    sizes = list(sizes)
    check(len(sizes), RANK, "axes in a tensor")
    return math.prod(max(size, 1) for size in sizes if type(size) is int) * dtype.numpy.itemsize
