"""How compiled code uses threads."""

from tensorgraph.graph.absent import absent
from tensorgraph.kernels.scheduling import (
    get_inter_op_parallelism_threads,
    get_scheduler,
    set_inter_op_parallelism_threads,
    set_scheduler,
)
from tensorgraph.kernels.settings import get_intra_op_parallelism_threads, set_intra_op_parallelism_threads

__all__ = [
    "get_inter_op_parallelism_threads",
    "get_intra_op_parallelism_threads",
    "get_scheduler",
    "set_inter_op_parallelism_threads",
    "set_intra_op_parallelism_threads",
    "set_scheduler",
]
__getattr__ = absent(__name__)
