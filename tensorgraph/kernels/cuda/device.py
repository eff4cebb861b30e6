"""A GPU as the rest of the package sees it: the place where eager ops and compiled functions run."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.bounded import Bounded, fill, holds_code
from tensorgraph.graph.builder import Builder
from tensorgraph.graph.context import eagerly, on_device, state
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.errors import UnavailableError
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.kernels.cuda import sharing
from tensorgraph.kernels.cuda.arrays import DeviceArray, DeviceTensor, assign, resident, to_device
from tensorgraph.kernels.cuda.gpu import Gpu, Platform, open_driver
from tensorgraph.kernels.cuda.libraries import OLDEST_CAPABILITY, Driver
from tensorgraph.kernels.cuda.program import Program
from tensorgraph.passes.boundary import is_array
from tensorgraph.passes.placement import is_like_sizes
from tensorgraph.primitives import variables, views
from tensorgraph.primitives.custom import CustomGradient
from tensorgraph.primitives.deferred import Deferred

EXACT_SHAPES = 32  # An eager op gets programs for so many shapes. From then on its sizes are taken at run time.


def find_devices(simulated: bool) -> list["Device"]:
    if simulated:
        from tensorgraph.kernels.cuda.simulator import Simulator

    driver, count = open_driver(platform := Simulator() if simulated else Platform())
    devices: list[Device] = []
    devices += [Device(platform, driver, ordinal, devices) for ordinal in range(count)]
    if not (usable := [device for device in devices if device.capability >= OLDEST_CAPABILITY]):
        raise UnavailableError(None, None, "No GPU here has a compute capability of 7.5 or more.")
    return usable


class Device(Gpu):
    def __init__(self, platform: Platform, driver: Driver, ordinal: int, everyone: Sequence["Device"]) -> None:
        super().__init__(platform, driver, ordinal)
        self._everyone, self._runners, self._programs = everyone, holds_code(Bounded(4096)), holds_code(Bounded(1024))
        self._variety: collections.Counter[Any] = collections.Counter()

    def executable(self, traced: Graph, specs: Sequence[Spec | int], symbols: int = 0) -> Program:
        return Program(self, traced, specs, symbols)

    def tensor(self, array: np.ndarray, dtype: DType) -> Tensor:
        """It is uploaded when a kernel first reads it."""
        return EagerTensor(array, dtype) if dtype.kind in "sh" else DeviceTensor(DeviceArray.of(self, array, dtype))

    def shared(self, source: Any) -> Any:
        """A tensor on the memory of another library's array or of a DLPack capsule, if that is on a GPU."""
        find = self._everyone.__getitem__
        if hasattr(source, "__dlpack__") and source.__dlpack_device__()[0] == sharing.CUDA:
            source = source.__dlpack__(stream=sharing.LEGACY_STREAM)
        elif hasattr(source, "__cuda_array_interface__"):  # Managed memory too, which DLPack calls another device.
            return DeviceTensor(sharing.from_interface(source, find, self))
        elif hasattr(source, "__dlpack__"):
            return None
        on_gpu = sharing.head(source).device_type == sharing.CUDA
        return DeviceTensor(sharing.from_capsule(source, find)) if on_gpu else None

    def copied(self, source: Any) -> Tensor:
        """A tensor with the elements that another library's array has now."""
        return DeviceTensor(self.shared(source)._value.copy())

    def execute(self, primitive: Primitive, args: Sequence[Any]) -> Sequence[Tensor]:
        """Runs one eager op."""
        if state.interpreting or isinstance(primitive, Deferred):
            return primitive.execute(*args)
        if isinstance(primitive, Constant):
            return [self.tensor(primitive.array, primitive.dtype)]
        if primitive in (variables.read, variables.assign) and args[0].spec.element.dtype.kind in "biufc":
            return self._use_variable(primitive, *args)
        tensors = args[: primitive.operands]
        lowers = (primitive.lower or primitive.expand or primitive.choose) and not primitive.effect
        if not lowers or not all(is_array(x.spec) for x in tensors):
            return primitive.execute(*args)
        if isinstance(primitive, views.Identity | CustomGradient):
            return [DeviceTensor(to_device(self, x)) for x in tensors[: len(primitive.specs(*args))]]
        key = primitive, tuple(x.spec for x in tensors), tuple(args[len(tensors) :])
        if (found := self._runners.get(key)) is None:
            found = self._runners[key] = self._plan(*key, primitive.specs(*args))
        return found(*args)

    def _use_variable(self, primitive: Primitive, handle: Tensor, *value: Tensor) -> Sequence[Tensor]:
        self.enter()
        if not value:
            with handle._array.lock:
                return [DeviceTensor(resident(self, handle._array, handle.spec.element.dtype))]
        primitive.infer(handle, *value)
        assign(handle._array, to_device(self, *value))
        return []

    def _plan(self, primitive: Primitive, types: Sequence[Spec], sizes: Sequence[int], results: Sequence[Spec]) -> Any:
        """A function of the op's arguments."""
        if not all(map(is_array, results)):
            return primitive.execute
        if isinstance(primitive, views.Reshape | views.EnsureShape):
            return lambda x, *sizes: [DeviceTensor(to_device(self, x).reshaped(results[0].dims))]
        runner = functools.cache(lambda: self._runner(primitive, types, sizes))
        like_sizes = all(map(is_like_sizes, [*types, *results]))

        def run(*args: Any) -> Sequence[Tensor]:
            tensors = args[: len(types)]
            if like_sizes and all(type(x) is not DeviceTensor or x._value.host is not None for x in tensors):
                with on_device(None):  # Arithmetic on shapes stays on the host, as in a compiled function.
                    return [self.tensor(y._array, y.dtype) for y in primitive.execute(*args)]
            return runner().walk(*tensors)

        return run

    def _runner(self, primitive: Primitive, types: Sequence[Spec], sizes: Sequence[int]) -> Any:
        outline = str(primitive), *[(spec.dtype, len(spec.dims)) for spec in types]
        self._variety[outline] += 1
        if self._variety[outline] <= EXACT_SHAPES:
            return Program(self, _one_node(primitive, types, sizes), types).runner()
        symbols: dict[int, int] = {}
        loose = [
            spec._replace(dims=tuple(symbols.setdefault(n, -1 - len(symbols)) if n > 1 else n for n in spec.dims))
            for spec in types
        ]
        pattern = [n if abs(n) <= 1 else None for n in sizes]
        given = [n for n in sizes if abs(n) > 1]
        if (program := self._programs.get(key := (primitive, *loose, *pattern))) is None:
            vague = [Spec(spec.dtype, tuple(UNKNOWN if n < 0 else n for n in spec.dims)) for spec in loose]
            specs = loose + [Spec(int64)] * len(given)
            graph = _one_node(primitive, vague, pattern)
            program = fill(self._programs, key, lambda: Program(self, graph, specs, len(symbols), len(given)))
        return program.runner([*given, *symbols])


def _one_node(primitive: Primitive, types: Sequence[Spec], sizes: Sequence[int | None]) -> Graph:
    """A size of None is one more input."""
    with eagerly(), Builder(primitive.name) as builder:
        args = [*map(builder.input, types), *[builder.input(Spec(int64)) if n is None else n for n in sizes]]
        return builder.finish(primitive.apply(*args))
