"""The devices that ops can run on: the CPU, and NVIDIA's GPUs."""

import contextlib
import importlib.util
import os
import re
from typing import Any, NamedTuple

from tensorgraph.graph.absent import how_to_install
from tensorgraph.graph.context import State, on_device, use_by_default
from tensorgraph.graph.errors import UnavailableError
from tensorgraph.graph.tensor import CPU_NAME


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


_SIGNS_OF_A_DRIVER = "/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"  # The last is WSL's.


def _find_gpus() -> tuple[list[Any], str]:
    """The GPUs, and what to tell someone who asks for one that is not there."""
    simulated = os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")
    if not simulated and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return [], " CUDA_VISIBLE_DEVICES hides any GPU."
    if not simulated and not any(map(os.path.exists, _SIGNS_OF_A_DRIVER)):
        return [], " This machine has no NVIDIA GPU, or no driver for it."
    if not simulated and not importlib.util.find_spec("numba_cuda"):
        return [], f" The cuda extra is missing. {how_to_install('cuda')}"
    from tensorgraph.kernels.cuda.device import find_devices

    try:
        return find_devices(simulated), ""
    except UnavailableError as error:
        return [], " " + error.message


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_found, _why_not = _find_gpus()
GPUS = {PhysicalDevice(f"/physical_device:GPU:{k}", "GPU"): gpu for k, gpu in enumerate(_found)}
_visible: list[PhysicalDevice] = []  # Of the GPUs.
_growth: dict[PhysicalDevice, bool] = {}
_shares: list[LogicalDeviceConfiguration] = []
_NAME = r"(?:/?(?:job:localhost|replica:0|task:0))*(?:/?(?:device:)?([a-z_]+)(?::(\d+|\*))?)?"


def _of_type(devices: list[Any], device_type: str | None) -> list[Any]:
    return [device for device in devices if device_type in (None, device.device_type)]


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware of one type, "CPU" or "GPU", or of all."""
    return _of_type([_CPU, *GPUS], device_type)


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """The devices of one type, or of all, that `tf.device` can name."""
    counts = {"CPU": max(len(_shares), 1), "GPU": len(_visible)}
    return _of_type(
        [LogicalDevice(f"/device:{kind}:{k}", kind) for kind in counts for k in range(counts[kind])], device_type
    )


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The hardware that ops may use."""
    return _of_type([_CPU, *_visible], device_type)


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """Chooses the hardware of one type, or of all, that ops may use. The CPU cannot be hidden.

    The GPUs are numbered anew, and the first becomes the default device.
    """
    chosen = list(map(_physical, devices if isinstance(devices, list) else [devices]))
    if not chosen and device_type == "CPU":
        raise ValueError("The CPU cannot be hidden.")
    if device_type in (None, "GPU"):
        _visible[:] = _of_type(list(dict.fromkeys(chosen)), "GPU")
        for k, device in enumerate(_visible):
            GPUS[device].name = CPU_NAME.replace("CPU:0", f"GPU:{k}")
        use_by_default(GPUS[_visible[0]] if _visible else None)


def set_logical_device_configuration(device: PhysicalDevice, logical_devices: Any) -> None:
    """Gives the CPU a name for each configuration: "/CPU:0", "/CPU:1" and so on."""
    if _physical(device) != _CPU:
        raise ValueError("A GPU cannot be split or limited. Its memory is taken as it is needed.")
    if any(share != LogicalDeviceConfiguration() for share in logical_devices):
        raise ValueError("A share of the CPU takes no memory limit, priority or ordinal.")
    _shares[:] = logical_devices


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    """What `set_logical_device_configuration` was given, if anything."""
    return list(_shares) or None if _physical(device) == _CPU else None


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """A hint for a GPU, whose memory is always taken as it is needed."""
    if _physical(device) == _CPU:
        raise ValueError("Memory growth is a setting of GPUs.")
    _growth[device] = bool(enable)


def get_memory_growth(device: PhysicalDevice) -> bool | None:
    """What `set_memory_growth` was given, if anything."""
    return _growth.get(_physical(device))


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """For a GPU, its "device_name" and "compute_capability"."""
    return GPUS[device].details() if _physical(device) in GPUS else {}


def get_memory_info(device: str) -> dict[str, int]:
    """The bytes that tensors take on a GPU: the "current" number, and the "peak"."""
    return _gpu(device).memory_info()


def reset_memory_stats(device: str) -> None:
    """Starts the peak of `get_memory_info` anew."""
    _gpu(device).reset_peak()


def _physical(device: Any) -> PhysicalDevice:
    if device not in list_physical_devices():
        raise ValueError(f"{device!r} is not among the physical devices, which are {list_physical_devices()}.")
    return device


def _gpu(name: str) -> Any:
    if not (found := _named(name)) or found[0] is None:
        raise ValueError(f"Only the memory of a GPU is counted, and {name!r} is none.")
    return found[0]


def _parsed(device_name: str | LogicalDevice | None) -> tuple[str, int] | None:
    """The type and the number of a device that exists. None if the name leaves it open."""
    name = device_name.name if isinstance(device_name, LogicalDevice) else device_name or ""
    match = re.fullmatch(_NAME, name, re.IGNORECASE) if isinstance(name, str) else None
    if match is None:
        raise ValueError(f'{name!r} does not name a device of this process, as "/CPU:0" does.')
    if not match[1]:
        return None
    kind, index = match[1].upper(), int((match[2] or "0").replace("*", "0"))
    if f"/device:{kind}:{index}" not in (names := [known.name for known in list_logical_devices()]):
        raise RuntimeError(f"There is no device {name}, only {', '.join(names)}.{_why_not * (kind == 'GPU')}")
    return kind, index


def _named(device_name: str | LogicalDevice | None) -> list[Any]:
    """The GPU, or None for the CPU. The list is empty if the name leaves the device open."""
    found = _parsed(device_name)
    return [GPUS[_visible[found[1]]] if found[0] == "GPU" else None] if found else []


def full_name(device_name: str | LogicalDevice | None) -> str:
    """As `tensor.device` spells it. A name that leaves the device open stands for the default one."""
    if found := _parsed(device_name):
        return CPU_NAME.replace("CPU:0", "{}:{}".format(*found))
    return State.default_device.name if State.default_device else CPU_NAME


def device(device_name: str | LogicalDevice | None) -> contextlib.AbstractContextManager[None]:
    """A block whose ops and functions run on a device, such as "/CPU:0" or "/GPU:0". None is the default one."""
    found = [State.default_device] if device_name is None else _named(device_name)
    return _Block(*found) if found else contextlib.nullcontext()


class _Block(contextlib.AbstractContextManager[None]):
    """It can be entered again."""

    def __init__(self, device: Any) -> None:
        self._device, self._entered = device, list[Any]()

    def __enter__(self) -> None:
        self._entered.append(on_device(self._device))
        self._entered[-1].__enter__()

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(None, None, None)


def set_default_device(device_name: str | LogicalDevice | None) -> None:
    """Where ops run outside any `tf.device` block, in every thread. None is the first GPU, or else the CPU."""
    use_by_default(*_named(device_name) or _named("GPU" if _visible else "CPU"))


def _forget_gpus() -> None:
    global _why_not
    _why_not = ' A forked process cannot use the driver of its parent. Start it with the method "spawn".'
    GPUS.clear()
    set_visible_devices([], "GPU")


set_visible_devices(list_physical_devices())
if GPUS:
    os.register_at_fork(after_in_child=_forget_gpus)
