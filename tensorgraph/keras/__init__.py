"""The commonly used part of Keras 3, written on tensorgraph's public API. See docs/keras.md."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras import (
    activations,
    backend,
    callbacks,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    random,
    regularizers,
    saving,
    utils,
)  # fmt: skip
from tensorgraph.keras.layers import Input, InputSpec, Layer
from tensorgraph.keras.models import Model, Sequential
from tensorgraph.keras.symbols import KerasTensor

__all__ = [
    "Input", "InputSpec", "KerasTensor", "Layer", "Model", "Sequential", "activations", "backend", "callbacks",
    "constraints", "initializers", "layers", "losses", "metrics", "models", "ops", "optimizers", "random",
    "regularizers", "saving", "utils",
]  # fmt: skip
__getattr__ = absent(__name__)
