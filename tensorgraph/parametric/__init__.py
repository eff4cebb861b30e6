"""Layers as functions, in the style of NNabla's. A call makes its parameters on first use, and shares them after."""

from tensorgraph.graph.absent import absent
from tensorgraph.parametric.directory import (
    ParameterDirectory,
    clear_parameters,
    get_parameter_or_create,
    get_parameters,
    parameter_scope,
)
from tensorgraph.parametric.functions import average_pooling, max_pooling, top_n_error
from tensorgraph.parametric.initializers import ConstantInitializer, NormalInitializer, UniformInitializer
from tensorgraph.parametric.linear import affine, convolution, deconvolution, embed
from tensorgraph.parametric.normalizations import (
    batch_normalization,
    group_normalization,
    instance_normalization,
    layer_normalization,
)
from tensorgraph.parametric.recurrent import gru, lstm, lstm_cell, rnn

__all__ = [
    "ConstantInitializer",
    "NormalInitializer",
    "ParameterDirectory",
    "UniformInitializer",
    "affine",
    "average_pooling",
    "batch_normalization",
    "clear_parameters",
    "convolution",
    "deconvolution",
    "embed",
    "get_parameter_or_create",
    "get_parameters",
    "group_normalization",
    "gru",
    "instance_normalization",
    "layer_normalization",
    "lstm",
    "lstm_cell",
    "max_pooling",
    "parameter_scope",
    "rnn",
    "top_n_error",
]
__getattr__ = absent(__name__)
