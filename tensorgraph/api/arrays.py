"""Top-level names."""

from tensorgraph.graph.convert import convert as constant
from tensorgraph.graph.convert import convert as convert_to_tensor

__all__ = ["constant", "convert_to_tensor"]
