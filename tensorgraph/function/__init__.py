"""From Python functions to graphs: tracing, the trace cache and control flow."""

from typing import Any

from tensorgraph.graph.context import hooks


def _vectorized_map(fn: Any, elems: Any) -> Any:
    from tensorgraph.function.vmap import vectorize

    return vectorize(fn, elems, [])


hooks.vectorized_map = _vectorized_map
