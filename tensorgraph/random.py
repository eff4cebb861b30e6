"""`tf.random`: random numbers, from a global seed, a stateless seed or a Generator."""

from tensorgraph.graph.absent import absent
from tensorgraph.ops.random import experimental
from tensorgraph.ops.random.candidates import log_uniform_candidate_sampler, uniform_candidate_sampler
from tensorgraph.ops.random.generator import (
    Algorithm,
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from tensorgraph.ops.random.stateful import categorical, gamma, normal, poisson, shuffle, truncated_normal, uniform
from tensorgraph.ops.random.stateless import (
    fold_in,
    split,
    stateless_binomial,
    stateless_categorical,
    stateless_gamma,
    stateless_normal,
    stateless_poisson,
    stateless_truncated_normal,
    stateless_uniform,
)
from tensorgraph.ops.random.streams import set_seed

__all__ = [
    "Algorithm",
    "Generator",
    "categorical",
    "create_rng_state",
    "experimental",
    "fold_in",
    "gamma",
    "get_global_generator",
    "log_uniform_candidate_sampler",
    "normal",
    "poisson",
    "set_global_generator",
    "set_seed",
    "shuffle",
    "split",
    "stateless_binomial",
    "stateless_categorical",
    "stateless_gamma",
    "stateless_normal",
    "stateless_poisson",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
    "uniform_candidate_sampler",
]
__getattr__ = absent(__name__)
