"""Top-level names."""

from tensorgraph.eager.module import Module
from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.tape import GradientTape
from tensorgraph.eager.variable import Variable

__all__ = ["GradientTape", "IndexedSlices", "Module", "Variable"]
