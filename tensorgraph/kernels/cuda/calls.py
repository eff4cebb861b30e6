"""Calls of a program: their hold on the variables, and the choice between walking it and replaying it."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tensorgraph.graph.bounded import Bounded
from tensorgraph.graph.errors import InternalError, OpError
from tensorgraph.graph.ir import Value
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.kernels import settings
from tensorgraph.kernels.cuda.arrays import DeviceArray, DeviceTensor, Resident, resident, to_device
from tensorgraph.kernels.cuda.graphs import CudaGraph, NeedsHost, Recording
from tensorgraph.kernels.cuda.run import Run, as_tensor
from tensorgraph.passes.boundary import is_array

GRAPHS = 8  # The most that are kept for one set of shapes.
COPIED_BYTES = 2**20  # Copying so much takes far less time than the host needs for one launch.


class Call:
    """The hold of one call on its variables. The locks of those that it writes are taken in one order."""

    def __init__(self, program: Any, args: Sequence[Any]) -> None:
        self.program, self.args = program, args
        self.locks = sorted([args[k]._array.lock for k in program.written], key=id)
        if not all(type(args[k]._array) is Resident for k in program.variables):
            self.variables(writing=False)  # To move one takes its lock, so that is done while no other is held.

    @functools.cached_property
    def handles(self) -> dict[Value, Tensor]:
        return {self.program.graph.inputs[k]: self.args[k] for k in self.program.handles}

    def variables(self, writing: bool = True) -> dict[Value, DeviceArray]:
        """Their memory. A written one is copied if anything else holds it, an earlier result of this included."""
        program, args, inputs = self.program, self.args, self.program.graph.inputs
        written = program.written if writing else ()
        return {
            inputs[k]: resident(program.gpu, args[k]._array, inputs[k].spec.element.dtype, k in written)
            for k in program.variables
        }

    def __enter__(self) -> Self:
        for lock in self.locks:
            lock.acquire()
        return self

    def __exit__(self, *error: Any) -> None:
        for lock in self.locks:
            lock.release()

    @contextlib.contextmanager
    def unlocked(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


class Runner:
    """A function of eager tensors of one set of shapes. From its second call on it replays graphs."""

    def __init__(self, program: Any, sizes: Sequence[int]) -> None:
        self.program, self.key, self.sizes = program, tuple(sizes), [np.array(size, np.int64) for size in sizes]
        graph = program.graph
        self.recordable = all(is_array(x.spec) or x.spec.is_variable for x in graph.inputs)
        self.recordable &= all(is_array(y.spec) for y in graph.outputs)

    def inputs(self, args: Sequence[Any]) -> list[Any]:
        gpu, declared = self.program.gpu, self.program.graph.inputs
        gpu.enter()
        return [to_device(gpu, x) if is_array(own.spec) else x._array for x, own in zip(args, declared)] + self.sizes

    def walk(self, *args: Any) -> list[Tensor]:
        inputs = self.inputs(args)
        with Call(self.program, args) as call:
            return self._walk(call, inputs)[0]

    def _walk(self, call: Call, inputs: list[Any]) -> tuple[list[Tensor], int]:
        run, gpu = Run(self.program, call), self.program.gpu
        results = run.main(inputs)
        run.wait()
        tensors = [as_tensor(y, x.spec) for y, x in zip(results, self.program.graph.outputs)]
        return [gpu.tensor(y._array, y.dtype) if type(y) is EagerTensor else y for y in tensors], run.issued

    def __call__(self, *args: Any) -> list[Tensor]:
        inputs, kept = self.inputs(args), self.program.replays
        with Call(self.program, args) as call:
            if (replays := kept.get(self.key)) is not None:
                try:
                    if (outputs := replays.replay(call, inputs)) is not None:
                        return list(map(DeviceTensor, outputs))
                except NeedsHost:
                    self.recordable, kept[self.key] = False, None
            results, launches = self._walk(call, inputs)
            if self.recordable and replays is None and launches:
                kept[self.key] = Replays(self.program, inputs, [y.spec for y in results], COPIED_BYTES * launches)
            return results


class Replays:
    """A graph has addresses in it. Small tensors are copied to and from fixed ones, and the rest choose the graph."""

    def __init__(self, program: Any, inputs: Sequence[Any], results: Sequence[Spec], copied_bytes: int) -> None:
        self.program, self.results, self.copied_bytes = program, results, copied_bytes
        self.arrays = [k for k, x in enumerate(inputs) if type(x) is DeviceArray]
        self.graphs, self.misses, self.captures = Bounded(GRAPHS), Bounded(64), 0
        self.fixed: dict[int, DeviceArray] = {}  # By position among the inputs and then the outputs.
        self.copied: dict[int, DeviceArray] = {}  # The inputs that are in them.

    def replay(self, call: Call, inputs: list[Any]) -> list[DeviceArray] | None:
        program, gpu, fixed = self.program, self.program.gpu, self.fixed
        outputs = [DeviceArray.empty(gpu, spec.dims, spec.dtype) for spec in self.results]
        given, count = [*inputs, *outputs], len(inputs)
        moving = [*self.arrays, *range(count, len(given))]
        key = [x.address for x in call.variables().values()]
        key += [given[k].address for k in moving if given[k].nbytes > self.copied_bytes]
        known = (*key, settings.tensor_float_32_execution_enabled())
        with gpu.lock:
            if (graph := self.graphs.get(known)) is None:
                self.misses[known] = self.misses.get(known, 0) + 1
                if self.captures and self.misses[known] < 2 << self.captures // GRAPHS:  # They may never come again.
                    return None
                for k in moving:
                    if k not in fixed and given[k].nbytes <= self.copied_bytes:
                        fixed[k] = DeviceArray.empty(gpu, given[k].shape, given[k].dtype)
                placed = [fixed.get(k, x) for k, x in enumerate(given)]
                graph = self.graphs[known] = self._capture(call, placed[:count], placed[count:])
                self.misses[known], self.captures = 0, self.captures + 1
            for k, place in fixed.items():
                if k < count and (self.copied.get(k) is not given[k] or given[k].is_foreign()):
                    place.fill(given[k])
                    self.copied[k] = given[k]
            gpu.driver.cuGraphLaunch(graph.handle, None)
            for k, place in fixed.items():
                if k >= count:
                    given[k].fill(place)
            if graph.status is not None:
                program.verify(graph.status)
        return outputs

    def _capture(self, call: Call, inputs: list[Any], outputs: list[DeviceArray]) -> CudaGraph:
        for k in self.program.variables:
            call.args[k]._array.value.in_graph = True
        try:
            return Recording(self.program, call, outputs).record(inputs)
        except OpError as error:  # Walking needs less memory, and meets no error in a branch that is not taken.
            if isinstance(error, InternalError):
                warnings.warn(f"{self.program.graph.name} runs without a CUDA graph: {error}", stacklevel=2)
            raise NeedsHost from None
