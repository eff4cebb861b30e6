"""Devices, and how functions run."""

from tensorgraph.config import experimental, threading
from tensorgraph.eager.devices import (
    LogicalDevice,
    LogicalDeviceConfiguration,
    PhysicalDevice,
    get_logical_device_configuration,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_default_device,
    set_logical_device_configuration,
    set_visible_devices,
)
from tensorgraph.function.steady import functions_run_eagerly, run_functions_eagerly
from tensorgraph.graph.absent import absent

__all__ = [
    "LogicalDevice",
    "LogicalDeviceConfiguration",
    "PhysicalDevice",
    "experimental",
    "functions_run_eagerly",
    "get_logical_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "run_functions_eagerly",
    "set_default_device",
    "set_logical_device_configuration",
    "set_visible_devices",
    "threading",
]
__getattr__ = absent(__name__)
