"""The devices that ops can run on. For now that is the CPU alone."""

import contextlib
import re
from typing import Any, NamedTuple


class PhysicalDevice(NamedTuple):
    """A piece of hardware."""

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """What `tf.device` can name: a physical device, or a share of one."""

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """Describes one share of a physical device."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_shares: list[LogicalDeviceConfiguration] = []
_NAME = r"(?:/?(?:job:localhost|replica:0|task:0))*(?:/?(?:device:)?([a-z_]+)(?::(\d+|\*))?)?"


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware of one type, such as "CPU", or of all."""
    return [_CPU] if device_type in (None, "CPU") else []


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices of one type, or of all, that `tf.device` can name."""
    count = max(len(_shares), 1) if list_physical_devices(device_type) else 0
    return [LogicalDevice(f"/device:CPU:{index}", "CPU") for index in range(count)]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that ops may use."""
    return list_physical_devices(device_type)


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Chooses the hardware of one type, or of all, that ops may use. The CPU cannot be hidden."""
    chosen = devices if isinstance(devices, list) else [devices]
    for device in chosen:
        _require_cpu(device)
    if not chosen and device_type == "CPU":
        raise ValueError("The CPU cannot be hidden.")


def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Any) -> None:
    """Gives the CPU a name for each configuration: "/CPU:0", "/CPU:1" and so on."""
    _require_cpu(device)
    if any(share != LogicalDeviceConfiguration() for share in logical_devices):
        raise ValueError("A share of the CPU takes no memory limit, priority or ordinal.")
    _shares[:] = logical_devices


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """What `set_logical_device_configuration` was given, if anything."""
    _require_cpu(device)
    return list(_shares) or None


def _require_cpu(device: Any) -> None:
    if device != _CPU:
        raise ValueError(f"{device!r} is not among the physical devices, which are {[_CPU]}.")


def device(device_name: str | LogicalDevice | None) -> contextlib.AbstractContextManager[None]:
    """A block whose ops run on a device, such as "/CPU:0"."""
    name = device_name.name if isinstance(device_name, LogicalDevice) else device_name or ""
    match = re.fullmatch(_NAME, name, re.IGNORECASE) if isinstance(name, str) else None
    if match is None:
        raise ValueError(f'{name!r} does not name a device of this process, as "/CPU:0" does.')
    kind, index = match.groups("0")
    names = [known.name for known in list_logical_devices()]
    if match[1] and f"/device:{kind.upper()}:{index.replace('*', '0')}" not in names:
        raise RuntimeError(f"There is no device {name}. tensorgraph runs on the CPU only: {', '.join(names)}.")
    return contextlib.nullcontext()
