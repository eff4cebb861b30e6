"""How many threads compiled code uses."""

from tensorgraph.graph.absent import absent
from tensorgraph.kernels.settings import get_intra_op_parallelism_threads, set_intra_op_parallelism_threads

__all__ = [
    "get_inter_op_parallelism_threads",
    "get_intra_op_parallelism_threads",
    "set_inter_op_parallelism_threads",
    "set_intra_op_parallelism_threads",
]
_between_ops = 0


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Limits how many ops run at once. A program runs one at a time, so every limit is kept."""
    global _between_ops
    if num_threads < 0:
        raise ValueError(f"The number of threads must not be negative, but it is {num_threads}.")
    _between_ops = num_threads


def get_inter_op_parallelism_threads() -> int:
    """The limit that was set, or 0 for none."""
    return _between_ops


__getattr__ = absent(__name__)
