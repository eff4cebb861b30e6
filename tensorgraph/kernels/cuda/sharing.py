"""Memory that is shared with other libraries, by DLPack and by the CUDA array interface.

NumPy makes and takes the capsules, and so sees to their lifetimes. It is shown the device's address as if it were
the host's, and never reads it.
"""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorgraph.graph.dtypes import DType, as_dtype, bfloat16
from tensorgraph.kernels.cuda.arrays import DeviceArray
from tensorgraph.kernels.cuda.gpu import Gpu
from tensorgraph.kernels.cuda.libraries import C

CPU, CUDA = 1, 2  # DLDeviceType
UINT, BFLOAT = 1, 4  # DLDataTypeCode
LEGACY_STREAM, NO_STREAM = 1, -1


class _Head(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def head(capsule: Any) -> _Head:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise ValueError("This is not a DLPack capsule, or it has been used already.")
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return _Head.from_address(
        get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name) + 32 * (name != b"dltensor")
    )


def interface(array: DeviceArray) -> dict[str, Any]:
    address = array.address
    (array.memory if isinstance(array.memory, DeviceArray) else array).foreign = True
    common = {"shape": array.shape, "typestr": array.dtype.numpy.str, "data": (address, False), "version": 3}
    return common | {"strides": None, "stream": LEGACY_STREAM}


def to_capsule(array: DeviceArray, stream: Any = None, dl_device: Any = None, copy: Any = None, **options: Any) -> Any:
    gpu = array.gpu
    if dl_device is not None and tuple(dl_device) != (CUDA, gpu.ordinal):
        if dl_device[0] != CPU or copy is False:
            raise BufferError(f"A tensor on GPU {gpu.ordinal} cannot be exported to the DLPack device {dl_device}.")
        return array.download().__dlpack__(**options)
    gpu.enter()
    array = array.copy() if copy else array
    described = interface(array) | ({"typestr": "<u2"} if array.dtype is bfloat16 else {})
    if stream not in (None, LEGACY_STREAM, NO_STREAM):
        gpu.synchronize()
    capsule = np.asarray(SimpleNamespace(__array_interface__=described, keeps=array)).__dlpack__(**options)
    tensor = head(capsule)
    tensor.device_type, tensor.device_id = CUDA, gpu.ordinal
    tensor.code = BFLOAT if array.dtype is bfloat16 else tensor.code
    return capsule


def from_capsule(capsule: Any, find: Callable[[int], Gpu]) -> DeviceArray:
    tensor = head(capsule)
    gpu, before = find(tensor.device_id), (tensor.device_type, tensor.device_id, tensor.code)
    tensor.device_type, tensor.device_id, tensor.code = CPU, 0, UINT if tensor.code == BFLOAT else tensor.code
    try:
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    finally:  # The producer's deleter may look at them.
        tensor.device_type, tensor.device_id, tensor.code = before
    return _borrowed(gpu, view, bfloat16 if tensor.code == BFLOAT else as_dtype(view.dtype))


def from_interface(owner: Any, find: Callable[[int], Gpu], gpu: Gpu) -> DeviceArray:
    """`gpu` is the one to ask where the memory is."""
    described = owner.__cuda_array_interface__
    if described.get("mask") is not None:
        raise ValueError("A masked array cannot be a tensor.")
    gpu.enter()
    if address := described["data"][0]:
        gpu.driver.cuPointerGetAttribute(
            ctypes.byref(ordinal := ctypes.c_int()), C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
        )
        (gpu := find(ordinal.value)).enter()
    if described.get("stream") not in (None, LEGACY_STREAM):
        gpu.driver.cuStreamSynchronize(described["stream"])
    view = np.asarray(SimpleNamespace(__array_interface__={**described, "version": 3}, keeps=owner))
    return _borrowed(gpu, view, as_dtype(view.dtype))


def _borrowed(gpu: Gpu, view: np.ndarray, dtype: DType) -> DeviceArray:
    shape, contiguous, memory = view.shape, view.flags.c_contiguous, _Borrowed(gpu, view)
    del view  # A debugger that showed it would read the device's address.
    if not contiguous:
        raise ValueError("An array on a GPU must be contiguous and row-major to be shared. Make it so first.")
    array = DeviceArray(gpu, shape, dtype, memory)
    array.foreign = True
    return array


class _Borrowed:
    def __init__(self, gpu: Gpu, view: np.ndarray) -> None:
        self.address, self._gpu, self._view = view.ctypes.data if view.size else 0, gpu, view

    def __del__(self) -> None:
        """Our kernels may have yet to read it, and its owner may reuse it at once on another stream, as JAX does."""
        self._gpu.clean_up("cuStreamSynchronize", None)
