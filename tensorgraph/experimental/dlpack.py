"""Exchanging tensors with other libraries without a copy. A write on their side shows in the tensor."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorgraph.eager.devices import GPUS
from tensorgraph.graph.absent import absent
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.tensor import EagerTensor, Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tf_tensor: Any) -> Any:
    """A DLPack capsule of an eager tensor, which one consumer may take."""
    tensor = convert(tf_tensor)
    return tensor._alias().__dlpack__()  # type: ignore[attr-defined]


def from_dlpack(dlcapsule: Any) -> Tensor:
    """A tensor on the memory of a DLPack capsule, or of an object with `__dlpack__` or `__cuda_array_interface__`."""
    if GPUS and (shared := next(iter(GPUS.values())).shared(dlcapsule)) is not None:
        return shared
    wrapped = SimpleNamespace(__dlpack__=lambda **options: dlcapsule, __dlpack_device__=lambda: (1, 0))
    array = np.from_dlpack(dlcapsule if hasattr(dlcapsule, "__dlpack__") else wrapped)
    return EagerTensor(array, as_dtype(array.dtype))


__getattr__ = absent(__name__)
