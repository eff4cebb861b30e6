"""A graph compiled for a GPU, and the choice between walking it and replaying it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.bounded import Bounded
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.errors import InternalError, OpError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import loader, settings
from tensorgraph.kernels.callback import blamed_on
from tensorgraph.kernels.cuda import complexes
from tensorgraph.kernels.cuda.arrays import DeviceArray, DeviceTensor, Resident, resident, to_device
from tensorgraph.kernels.cuda.expressions import on_host
from tensorgraph.kernels.cuda.gpu import Gpu
from tensorgraph.kernels.cuda.graphs import CudaGraph, NeedsHost, Recording, Scratch
from tensorgraph.kernels.cuda.nests import Launch, render
from tensorgraph.kernels.cuda.products import LOWERINGS
from tensorgraph.kernels.cuda.run import Run, as_tensor
from tensorgraph.loops.arrays import Buffer, Routine
from tensorgraph.passes.boundary import is_array, is_native_variable
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.pipeline import optimise
from tensorgraph.passes.placement import Target
from tensorgraph.primitives import variables
from tensorgraph.primitives.loop import While

GRAPHS = 8  # The most that are kept for one set of shapes.
COPIED_BYTES = 2**20  # Copying so much takes far less time than the host needs for one launch.


class Steps(NamedTuple):
    """What a kernel node does. The functions are as `on_host` makes them."""

    shapes: dict[Buffer, Callable[..., Sequence[int]]]  # Of its results, and then of its temporaries.
    launches: Sequence[Launch]
    numbers: Callable[..., Sequence[int]]


class Program:
    """Takes the arguments of `specialise`. The last `sizes` of the traced inputs are int64 scalars on the host."""

    def __init__(self, gpu: Gpu, traced: Graph, specs: Sequence[Spec | int], symbols: int = 0, sizes: int = 0) -> None:
        with loader.lock:
            self.optimised = optimise(traced, specs, symbols, target := Target(_lowering, symbols + sizes))
        specialised, self.graph = self.optimised.graph, self.optimised.fused
        self.gpu, inputs = gpu, self.graph.inputs
        self.handles = [k for k, x in enumerate(inputs) if x.spec.is_variable]
        self.variables = [k for k in self.handles if is_native_variable(inputs[k].spec) and isinstance(specs[k], Spec)]
        assigned = {node.args[0] for node in specialised.walk() if node.primitive == variables.assign}
        self.written = {k for k in self.variables if specialised.inputs[k] in assigned}
        constants = [(node, node.primitive) for node in _of(Constant, self.graph)]
        self.constants = {node: DeviceArray.of(gpu, c.array, c.dtype) for node, c in constants}
        # Fusion keeps these nodes and their order.
        checks, loops = (
            list(zip(_of(kind, specialised), _of(kind, self.graph), strict=True)) for kind in (Check, While)
        )
        self.checks = [node for before, node in checks if before.args[0] in target.on_device]
        self.status_words = max([len(node.args) for node in self.checks], default=0)
        self.loops_on_data = {node for before, node in loops if before.outputs[0] in target.on_device}
        self.dying: dict[Node | Graph, set[Value]] = {}
        self._note_deaths(self.graph)
        self.handed_over = {
            node: self.dying[node].intersection(node.args).difference(node.primitive.body.free_values())
            for _, node in loops
        }
        self._steps: dict[tuple[Node, frozenset[Buffer]], Steps] = {}

    def _note_deaths(self, graph: Graph) -> None:
        """A region's own values die after their last use, or with the region."""
        last: dict[Value, Node | Graph] = dict.fromkeys(graph.inputs, graph)
        for node in graph.nodes:
            last |= {x: node for x in node.uses() if x in last} | dict.fromkeys(node.outputs, node)
            for region in node.primitive.regions:
                self._note_deaths(region)
        self.dying[graph] = set()
        self.dying |= {node: set() for node in graph.nodes}
        for value, user in (last | {y: graph for y in graph.outputs if y in last}).items():
            self.dying[user].add(value)

    def steps(self, node: Node, by_value: frozenset[Buffer]) -> Steps:
        if (found := self._steps.get((node, by_value))) is None:
            kernel: Kernel = node.primitive
            work, made = kernel.work, list(kernel.buffers[len(node.args) :])
            with loader.lock:
                if isinstance(work, Routine):
                    launches, numbers = [], work.numbers
                else:
                    launches, numbers = render(work, self.gpu.geometry, by_value, bool(self.checks)), []
                    made += [buffer for buffer in work.rows if any(buffer in launch.buffers for launch in launches)]
                found = Steps({buffer: on_host(buffer.shape) for buffer in made}, launches, on_host(numbers))
            self._steps[node, by_value] = found
        return found

    def verify(self, status: DeviceArray) -> None:
        """Waits for the GPU, and raises if a check has failed there."""
        site, *numbers = status.download().tolist()
        if site:
            with blamed_on(node := self.checks[site - 1]):
                node.primitive.reference(False, *numbers[: len(node.args) - 1])

    def runner(self, sizes: Sequence[int] = ()) -> "Runner":
        return Runner(self, sizes)


def _lowering(primitive: Any, dtype: DType) -> Any:
    if dtype.is_complex:
        return complexes.lowering(primitive)
    return LOWERINGS.get(type(primitive)) if dtype.is_floating else None


def _of(kind: type, graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if isinstance(node.primitive, kind)]


class Call:
    """The hold of one call on its variables. The locks of those that it writes are taken in one order."""

    def __init__(self, program: Program, args: Sequence[Any]) -> None:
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

    def __init__(self, program: Program, sizes: Sequence[int]) -> None:
        self.program, self.sizes = program, [np.array(size, np.int64) for size in sizes]
        graph = program.graph
        self.recordable = all(is_array(x.spec) or x.spec.is_variable for x in graph.inputs)
        self.recordable &= all(is_array(y.spec) for y in graph.outputs)
        self.replays: Replays | None = None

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
        results = zip(run.main(inputs), self.program.graph.outputs)
        run.wait()
        placed = [
            (DeviceArray.of(gpu, y, x.dtype) if type(y) is np.ndarray and is_array(x.spec) else y, x)
            for y, x in results
        ]
        return [as_tensor(y, x.spec) for y, x in placed], run.issued

    def __call__(self, *args: Any) -> list[Tensor]:
        inputs = self.inputs(args)
        with Call(self.program, args) as call:
            if (replays := self.replays) is not None:
                try:
                    if (outputs := replays.replay(call, inputs)) is not None:
                        return list(map(DeviceTensor, outputs))
                except NeedsHost:
                    self.recordable, self.replays = False, None
            results, launches = self._walk(call, inputs)
            if self.recordable and self.replays is None and launches:
                self.replays = Replays(self.program, inputs, [y.spec for y in results], COPIED_BYTES * launches)
            return results


class Replays:
    """A graph has addresses in it. Small tensors are copied to and from fixed ones, and the rest choose the graph."""

    def __init__(self, program: Program, inputs: Sequence[Any], results: Sequence[Spec], copied_bytes: int) -> None:
        self.program, self.results, self.copied_bytes = program, results, copied_bytes
        self.arrays = [k for k, x in enumerate(inputs) if type(x) is DeviceArray]
        self.scratch, self.graphs, self.misses, self.captures = Scratch(program.gpu), Bounded(GRAPHS), Bounded(64), 0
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
            return Recording(self.program, call, self.scratch, outputs).record(inputs)
        except OpError as error:  # Walking needs less memory, and meets no error in a branch that is not taken.
            if isinstance(error, InternalError):
                warnings.warn(f"{self.program.graph.name} runs without a CUDA graph: {error}", stacklevel=2)
            raise NeedsHost from None
