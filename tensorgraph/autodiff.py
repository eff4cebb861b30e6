"""Automatic differentiation, forward and reverse."""

from tensorgraph.eager.forward import ForwardAccumulator
from tensorgraph.eager.tape import GradientTape
from tensorgraph.graph.absent import absent

__all__ = ["ForwardAccumulator", "GradientTape"]
__getattr__ = absent(__name__)
