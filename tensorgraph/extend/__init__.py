"""Your own ops, kernels and schedulers."""

from tensorgraph.extend.kernels import register_kernel, remove_kernel
from tensorgraph.extend.ops import CustomOp, array_op, get_op, scalar_op
from tensorgraph.graph.absent import absent
from tensorgraph.kernels.plugins import PluginWarning
from tensorgraph.kernels.scheduling import register_scheduler
from tensorgraph.passes.order import Task

__all__ = [
    "CustomOp",
    "PluginWarning",
    "Task",
    "array_op",
    "get_op",
    "register_kernel",
    "register_scheduler",
    "remove_kernel",
    "scalar_op",
]
__getattr__ = absent(__name__)
