"""From an optimised graph to machine code, and the run time that calls it. It is imported on first use."""

import time
from typing import Any

from tensorgraph.graph.context import hooks

IMPORTED_AT = time.time()


def _compile(graph: Any) -> Any:
    from tensorgraph.kernels.compiled import Compiled

    return Compiled(graph)


def _run_primitive(primitive: Any, args: Any) -> Any:
    from tensorgraph.kernels.compiled import run_primitive

    return run_primitive(primitive, args)


def _replacement(primitive: Any, args: Any) -> Any:
    from tensorgraph.kernels.registry import replacement

    return replacement(primitive, args)


hooks.compile, hooks.compile_primitive, hooks.replacement = _compile, _run_primitive, _replacement
