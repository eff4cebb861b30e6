"""Top-level names: variables, devices and differentiation."""

from tensorgraph.eager.custom_gradient import custom_gradient, grad_pass_through, recompute_grad
from tensorgraph.eager.devices import device
from tensorgraph.eager.module import Module
from tensorgraph.eager.naming import get_current_name_scope, name_scope
from tensorgraph.eager.recorder import UnconnectedGradients
from tensorgraph.eager.slices import IndexedSlices
from tensorgraph.eager.tape import GradientTape, gradients, hessians
from tensorgraph.eager.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)
from tensorgraph.function.vmap import vectorized_map
from tensorgraph.ops import assignment  # noqa: F401
from tensorgraph.ops.initializers import (
    constant_initializer,
    ones_initializer,
    random_normal_initializer,
    random_uniform_initializer,
    zeros_initializer,
)

__all__ = [
    "GradientTape",
    "IndexedSlices",
    "Module",
    "UnconnectedGradients",
    "Variable",
    "VariableAggregation",
    "VariableSynchronization",
    "constant_initializer",
    "custom_gradient",
    "device",
    "get_current_name_scope",
    "grad_pass_through",
    "gradients",
    "hessians",
    "name_scope",
    "ones_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "recompute_grad",
    "variable_creator_scope",
    "vectorized_map",
    "zeros_initializer",
]
