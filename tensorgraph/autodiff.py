"""Automatic differentiation, forward and reverse."""

from tensorgraph.eager.forward import ForwardAccumulator
from tensorgraph.eager.tape import GradientTape

__all__ = ["ForwardAccumulator", "GradientTape"]
