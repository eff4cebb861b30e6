"""Settings of GPUs, and the older spellings that programs still open with."""

from tensorgraph.eager.devices import (
    LogicalDeviceConfiguration,
    get_device_details,
    get_memory_growth,
    get_memory_info,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    reset_memory_stats,
    set_logical_device_configuration,
    set_memory_growth,
    set_visible_devices,
)
from tensorgraph.graph.absent import absent
from tensorgraph.kernels.settings import enable_tensor_float_32_execution, tensor_float_32_execution_enabled

__all__ = [
    "VirtualDeviceConfiguration",
    "enable_op_determinism",
    "enable_tensor_float_32_execution",
    "get_device_details",
    "get_memory_growth",
    "get_memory_info",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "reset_memory_stats",
    "set_memory_growth",
    "set_virtual_device_configuration",
    "set_visible_devices",
    "tensor_float_32_execution_enabled",
]
VirtualDeviceConfiguration = LogicalDeviceConfiguration
set_virtual_device_configuration = set_logical_device_configuration


def enable_op_determinism() -> None:
    """Does nothing: results repeat anyway, but for a convolution on a GPU where cuDNN has no way that does."""


__getattr__ = absent(__name__)
