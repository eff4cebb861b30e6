"""The commonly used part of Keras 3, written on tensorgraph's public API. See docs/keras.md."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras import activations, backend, constraints, initializers, optimizers, regularizers

__all__ = "activations backend constraints initializers optimizers regularizers".split()
__getattr__ = absent(__name__)
