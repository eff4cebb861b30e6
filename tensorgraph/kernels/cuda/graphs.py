"""Calls as CUDA graphs.

A run is first written down as commands, with its loops unrolled, its lists resolved and all of its memory in hand.
Only then is a stream captured, so that nothing is allocated, loaded or waited for meanwhile. An If or a While on data
becomes a conditional node. A run that needs the host for anything else cannot be recorded.
"""

import contextlib
import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.kernels.cuda.arrays import DeviceArray
from tensorgraph.kernels.cuda.gpu import Command, Gpu, Memory
from tensorgraph.kernels.cuda.libraries import C, ConditionalNode, made
from tensorgraph.kernels.cuda.run import Run
from tensorgraph.kernels.cuda.source import Source
from tensorgraph.passes.boundary import is_array

MOST_STEPS = 50_000  # Nodes that a recording may go through.
_DECIDE = Source(
    "def kernel(handle, holds, status):\n    set_conditional(handle, u32((holds[0] != 0) & (status[0] == 0)))",
    ("i64", "u8*", "i64*"),
)
_COPY = Source(
    """\
def kernel(target, source, target_bytes, source_bytes, size):
    at = i64(cuda.blockIdx.x) * i64(cuda.blockDim.x) + i64(cuda.threadIdx.x)
    while at * 16 < size:
        if at * 16 + 16 <= size:
            store(target, at * 4, load4(source, at * 4))
        else:
            for k in range(at * 16, size):
                target_bytes[k] = source_bytes[k]
        at += i64(cuda.gridDim.x) * i64(cuda.blockDim.x)
""",
    ("u32*", "u32*", "u8*", "u8*", "i64"),
)
_COUNT = Source("def kernel(counter):\n    counter[0] += 1", ("i64*",))


class NeedsHost(Exception):
    """The run cannot be recorded."""


class _Loan:
    """Memory for a temporary. All graphs of a GPU run in turn, so any later command may use it once this is gone."""

    memory: Any = None

    def __init__(self, gpu: Gpu, size: int) -> None:
        step = 1 << max(size.bit_length() - 3, 2)  # Four sizes to each doubling.
        size = -(-size // step) * step
        self.free = gpu.scratch.setdefault(size, [])
        while self.free and self.memory is None:
            self.memory = self.free.pop()()
        self.memory = self.memory or Memory(gpu, size)
        self.address = self.memory.address

    def __del__(self, weak: Any = weakref.ref) -> None:
        if self.memory is not None:
            self.free.append(weak(self.memory))


class Recording(Run):
    def __init__(self, program: Any, call: Any, outputs: Sequence[DeviceArray]) -> None:
        super().__init__(program, call)
        self.outputs, self.targets, self.steps = outputs, dict(zip(program.graph.outputs, outputs)), 0
        self.commands: list[Command] = []
        self.memory: dict[Any, Any] = {}  # The temporaries and the constants, which the graph keeps alive.

    def record(self, inputs: Sequence[Any]) -> "CudaGraph":
        for target, result in zip(self.outputs, self.main(inputs), strict=True):
            self.put(target, result)
        return CudaGraph(self.gpu, self.commands, self.memory, self.status if self.unverified else None)

    def constant(self, array: np.ndarray, dtype: DType) -> DeviceArray:
        return self.memory.setdefault((dtype, array.shape, array.tobytes()), super().constant(array, dtype))

    def issue(self, command: Command) -> None:
        self.commands.append(command)

    def empty(self, shape: Sequence[int], dtype: DType, value: Value | None = None) -> DeviceArray:
        if value in self.targets:
            return self.targets[value]
        loan = _Loan(self.gpu, math.prod(shape) * dtype.size)
        self.memory[loan.address] = loan.memory
        return DeviceArray(self.gpu, shape, dtype, loan)

    def copy(self, target: DeviceArray, source: DeviceArray) -> DeviceArray:
        """By a kernel, which knows only addresses. A copy node may remember an allocation that is freed later."""
        if size := target.nbytes:
            self.issue(self.gpu.launch(_COPY, [target.address, source.address] * 2 + [size], -(-size // 16)))
        return target

    def wait(self) -> NoReturn:
        raise NeedsHost

    def node(self, node: Node) -> Sequence[Any]:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise NeedsHost
        return super().node(node)

    def put(self, target: DeviceArray, result: Any) -> DeviceArray:
        """What a graph passes on has a fixed shape."""
        if result.shape != target.shape:
            raise NeedsHost
        source = result if type(result) is DeviceArray else self.constant(result, target.dtype)
        return target if source is target else self.copy(target, source)

    def like(self, value: Value, result: Any) -> DeviceArray:
        if not is_array(value.spec):
            raise NeedsHost
        return self.put(self.empty(result.shape, value.dtype), result)

    @contextlib.contextmanager
    def apart(self) -> Iterator[list[Command]]:
        outer, self.commands = self.commands, []
        yield self.commands
        self.commands = outer

    def conditional(self, kind: int, condition: DeviceArray, bodies: Sequence[list[Command]]) -> None:
        gpu, status = self.gpu, self.status or self.constant(np.zeros(1, np.int64), int64)
        arguments = condition.address, status.address
        gpu.function(_DECIDE)
        self.issue(lambda stream: _add_conditional(gpu, stream, kind, arguments, bodies))

    def branch(self, node: Node) -> Sequence[Any]:
        if type(condition := self.values[node.args[0]]) is not DeviceArray:
            return super().branch(node)
        with self.apart() as then:
            results = list(map(self.like, node.outputs, self.region(node.primitive.then)))
        with self.apart() as otherwise:
            list(map(self.put, results, self.region(node.primitive.otherwise)))
        self.conditional(C.CU_GRAPH_COND_TYPE_IF, condition, [then, otherwise])
        return results

    def loop(self, node: Node) -> Sequence[Any]:
        body: Graph = node.primitive.body
        if node not in self.program.loops_on_data:
            return super().loop(node)
        state = [self.like(x, self.values[first]) for x, first in zip(body.outputs, node.args)]
        counter = self.put(self.empty((), int64), np.array(0, np.int64))
        self.values |= zip(body.inputs, [counter, *state[1:]])
        with self.apart() as commands:
            results = self.region(body)
            # All at once, since a result may be another carry.
            moves = [y is not own and any(y is x for x in state) for y, own in zip(results, state)]
            results = [self.like(x, y) if move else y for x, y, move in zip(body.outputs, results, moves)]
            list(map(self.put, state, results))
            self.issue(self.gpu.launch(_COUNT, [counter.address]))
        self.conditional(C.CU_GRAPH_COND_TYPE_WHILE, state[0], [commands])
        return [counter, *state[1:]]


def _capture(gpu: Gpu, graph: int, commands: Sequence[Command]) -> None:
    """Adds the commands to a graph. The stream does not block, so other threads may go on using the default one."""
    driver = gpu.driver
    stream = gpu.idle_streams.pop() if gpu.idle_streams else made(driver.cuStreamCreate, C.CU_STREAM_NON_BLOCKING)
    with contextlib.ExitStack() as stack:
        stack.callback(gpu.idle_streams.append, stream)
        driver.cuStreamBeginCaptureToGraph(stream, graph, None, None, 0, C.CU_STREAM_CAPTURE_MODE_RELAXED)
        stack.callback(driver.cuStreamEndCapture, stream, ctypes.byref(ctypes.c_void_p()))
        for command in commands:
            command(stream)


def _add_conditional(gpu: Gpu, stream: int, kind: int, arguments: Sequence[int], bodies: Sequence[Any]) -> None:
    driver, graph, last, count = gpu.driver, ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    edges = ctypes.c_void_p()
    found = [ctypes.byref(ctypes.c_int()), None, *map(ctypes.byref, [graph, last, edges, count])]
    driver.cuStreamGetCaptureInfo_v3(stream, *found)
    handle = made(driver.cuGraphConditionalHandleCreate, graph, gpu.context, 0, 0, kind=ctypes.c_uint64)
    decide = gpu.launch(_DECIDE, [handle, *arguments])
    decide(stream)
    driver.cuStreamGetCaptureInfo_v3(stream, *found)
    node = ConditionalNode(
        C.CU_GRAPH_NODE_TYPE_CONDITIONAL, handle=handle, type=kind, size=len(bodies), ctx=gpu.context
    )
    added = ctypes.c_void_p(made(driver.cuGraphAddNode_v2, graph, last, edges, count, ctypes.byref(node)))
    mode = C.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    driver.cuStreamUpdateCaptureDependencies_v2(stream, ctypes.byref(added), None, 1, mode)
    for body, commands in zip(node.phGraph_out[: len(bodies)], bodies):
        _capture(gpu, body, [*commands, decide] if kind == C.CU_GRAPH_COND_TYPE_WHILE else commands)


class CudaGraph:
    def __init__(self, gpu: Gpu, commands: Sequence[Command], memory: Any, status: DeviceArray | None) -> None:
        self.memory, self.status, driver = memory, status, gpu.driver
        graph = made(driver.cuGraphCreate, 0)
        _capture(gpu, graph, commands)  # If it fails, the driver does not say whose the graph is, so it is left.
        try:
            self.handle = made(driver.cuGraphInstantiateWithFlags, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, gpu.clean_up, "cuGraphExecDestroy", self.handle).atexit = False
