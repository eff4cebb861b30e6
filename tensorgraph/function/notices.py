"""The warnings about tracing. Each has a class, so that a program can silence it or make it an error."""

import warnings

from tensorgraph.graph.context import Source, user_source


class TracingWarning(UserWarning):
    """A traced function does something that its author is unlikely to have meant."""


class StaleStateWarning(TracingWarning):
    """A trace holds on to a Python value that has changed, or that was meant to."""


class RetracingWarning(TracingWarning):
    """A function is traced again and again."""


class EagerFallbackWarning(TracingWarning):
    """A function runs eagerly, because it branches on a tensor in code whose source cannot be found."""


def warn(message: str, category: type[Warning] = TracingWarning, source: Source | None = None) -> None:
    """Warns at the user's line."""
    file, line, *_ = source or user_source() or ("<unknown>", 0)
    warnings.warn_explicit(message, category, file, line)
