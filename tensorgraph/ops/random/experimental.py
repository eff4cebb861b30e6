"""`tf.random.experimental`."""

from tensorgraph.graph.absent import absent
from tensorgraph.ops.random.generator import (
    Algorithm,
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from tensorgraph.ops.random.stateless import fold_in as stateless_fold_in
from tensorgraph.ops.random.stateless import split as stateless_split
from tensorgraph.ops.random.stateless import stateless_shuffle
from tensorgraph.ops.random.streams import get_state, set_state

__all__ = [
    "Algorithm",
    "Generator",
    "create_rng_state",
    "get_global_generator",
    "get_state",
    "set_global_generator",
    "set_state",
    "stateless_fold_in",
    "stateless_shuffle",
    "stateless_split",
]
__getattr__ = absent("tensorgraph.random.experimental")
