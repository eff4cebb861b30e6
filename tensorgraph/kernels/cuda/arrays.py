"""Arrays, tensors and variables in a GPU's memory. Code that knows only NumPy gets a copy, made when it asks."""

import math
import operator
import sys
from typing import Any

import numpy as np

from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.kernels.cuda.expressions import WIDEST
from tensorgraph.kernels.cuda.gpu import STAGED_BYTES, Gpu, Memory
from tensorgraph.primitives.variables import Storage


class DeviceArray:
    """Row-major elements in `memory`, or as yet only on the `host`, or both. Memory is whatever has an `address`."""

    __slots__ = ("dtype", "foreign", "gpu", "host", "in_graph", "memory", "shape")

    def __init__(self, gpu: Gpu, shape: Any, dtype: DType, memory: Any = None, host: Any = None) -> None:
        self.gpu, self.shape, self.dtype, self.memory, self.host = gpu, tuple(shape), dtype, memory, host
        self.foreign = False  # Another library can write it, so no copy of it stays true.
        self.in_graph = False  # A CUDA graph has its address.

    @classmethod
    def empty(cls, gpu: Gpu, shape: Any, dtype: DType) -> "DeviceArray":
        return cls(gpu, shape, dtype, Memory(gpu, math.prod(shape) * dtype.size))

    @classmethod
    def of(cls, gpu: Gpu, array: np.ndarray, dtype: DType) -> "DeviceArray":
        """Of an array that nobody will change."""
        return cls(gpu, array.shape, dtype, host=np.require(array, None, ["C", "A"]))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size

    @property
    def address(self) -> int:
        if self.memory is None:
            with self.gpu.lock:
                if self.memory is None:
                    self.gpu.enter()
                    self.gpu.upload((memory := Memory(self.gpu, self.nbytes)).address, self.host)
                    self.memory, self.host = memory, self.host if self.nbytes <= STAGED_BYTES else None
        return self.memory.address

    def download(self) -> np.ndarray:
        """A new array."""
        if (host := self.host) is not None and not self.is_foreign():
            return host.copy()
        self.gpu.download(array := np.empty(self.shape, self.dtype.numpy), self.address)
        return array

    def numpy(self) -> np.ndarray:
        """An array that must not be changed."""
        if (host := self.host) is None or self.is_foreign():
            self.host = host = self.download()
        return host

    def is_foreign(self) -> bool:
        return self.foreign or (isinstance(self.memory, DeviceArray) and self.memory.is_foreign())

    def reshaped(self, shape: tuple[int, ...]) -> "DeviceArray":
        """A view, whose memory is the array that it views."""
        if self.memory is None:
            return DeviceArray(self.gpu, shape, self.dtype, host=self.host.reshape(shape))
        return DeviceArray(self.gpu, shape, self.dtype, self.memory if isinstance(self.memory, DeviceArray) else self)

    def fill(self, source: "DeviceArray") -> "DeviceArray":
        """Overwrites the elements, which nothing else may see."""
        if source.memory is None:
            self.gpu.upload(self.overwritten(), source.host)
        else:
            self.gpu.copy(self.overwritten(), source.address, self.nbytes)(None)
        return self

    def overwritten(self) -> int:
        """The address, for writing to."""
        address, self.host = self.address, None
        return address

    def copy(self) -> "DeviceArray":
        self.gpu.enter()
        return DeviceArray.empty(self.gpu, self.shape, self.dtype).fill(self)

    def owns_memory(self) -> bool:
        return not self.foreign and not isinstance(self.memory, DeviceArray)


class DeviceTensor(EagerTensor):
    __slots__ = ("_value",)

    def __init__(self, value: DeviceArray) -> None:
        self._value, self.dtype = value, value.dtype

    _array = known = property(lambda self: self._value.numpy())
    dims = property(operator.attrgetter("_value.shape"))
    spec = property(lambda self: Spec(self.dtype, self._value.shape))

    @property
    def device(self) -> str:
        return self._value.gpu.name

    def _alias(self) -> "DeviceTensor":
        return DeviceTensor(self._value)

    def numpy(self) -> Any:
        array = self._value.download()
        return array if array.ndim else array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A tensor on a GPU cannot become a NumPy array without a copy.")
        return np.asarray(self._value.download(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        from tensorgraph.kernels.cuda.sharing import to_capsule

        return to_capsule(self._value, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, self._value.gpu.ordinal  # kDLCUDA

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from tensorgraph.kernels.cuda.sharing import interface

        return interface(self._value)


def to_device(gpu: Gpu, x: Tensor) -> DeviceArray:
    """The elements of a tensor, where kernels can read them."""
    if type(x) is not DeviceTensor or x._value.gpu is not gpu:
        return DeviceArray.of(gpu, x._array, x.dtype)
    value = x._value
    return value.copy() if value.memory is not None and value.address % WIDEST else value


class Resident(Storage):
    """What a variable's storage turns into while its value is on a GPU. A write by the CPU turns it back."""

    __slots__ = ()
    value: Any = vars(Storage)["array"]  # The same slot.
    array: Any = property(lambda self: self.value.numpy())

    def replace(self, array: np.ndarray) -> None:
        self.__class__, self.array, self.owned = Storage, array, False  # type: ignore[assignment]

    def writable(self) -> np.ndarray:
        self.replace(self.array)
        return self.writable()

    def spare(self, shape: tuple[int, ...]) -> None:
        """Tensors that were read from the variable share its copy on the host."""


def _is_alone(storage: Any) -> bool:
    return storage.value.owns_memory() and sys.getrefcount(storage.value) <= 2  # This attribute and the argument.


def resident(gpu: Gpu, storage: Any, dtype: DType, writing: bool = False) -> DeviceArray:
    """A variable's value, which moves to the GPU. For writing, it is copied if anything else can see it."""
    if type(storage) is not Resident or storage.value.gpu is not gpu:
        with storage.lock:
            storage.__class__, storage.value = Resident, DeviceArray.of(gpu, storage.array, dtype)
    if writing:
        if not _is_alone(storage):
            storage.value = storage.value.copy()
        storage.value.overwritten()
    return storage.value


def assign(storage: Any, value: DeviceArray) -> None:
    """A variable that a CUDA graph uses keeps its address if it can. Foreign memory never becomes a variable's."""
    with storage.lock:
        fits = type(storage) is Resident and (storage.value.gpu, storage.value.shape) == (value.gpu, value.shape)
        if fits and storage.value.in_graph and _is_alone(storage):
            storage.value.fill(value)
        else:
            storage.__class__, storage.value = Resident, value.copy() if value.is_foreign() else value
