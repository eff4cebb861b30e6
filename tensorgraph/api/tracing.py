"""Top-level names."""

from tensorgraph.function.function import function

__all__ = ["function"]
