"""What users can tell AutoGraph, and ask of it."""

import functools
from collections.abc import Callable
from typing import Any

from tensorgraph.function.autograph import calls
from tensorgraph.function.trace import current_trace


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """A decorator for a function that is traced as it is written, with all that it calls."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        if (trace := current_trace()) is None:
            return func(*args, **kwargs)
        before, trace.autograph = trace.autograph, False
        try:
            return func(*args, **kwargs)
        finally:
            trace.autograph = before

    return unconverted


def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> None:
    """As a statement of a loop on tensors, limits it to `maximum_iterations`.

    The rest are hints: a loop finds out by itself which sizes change.
    """


def to_graph(entity: Callable[..., Any], recursive: bool = True, experimental_optional_features: None = None) -> Any:
    """The function with control flow that works on symbolic tensors."""
    _check_options(recursive, experimental_optional_features)
    return calls.convert_callable(entity, None)


def to_code(entity: Callable[..., Any], recursive: bool = True, experimental_optional_features: None = None) -> str:
    """The source of the converted function."""
    _check_options(recursive, experimental_optional_features)
    return calls.to_code(entity)


def _check_options(recursive: bool, features: Any) -> None:
    if not recursive or features:
        raise NotImplementedError("AutoGraph is always recursive, and has no optional features.")


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """Does nothing: AutoGraph keeps no log."""
