"""The driver's functions. Work is done at once unless its stream is being captured."""

import bisect
import collections
import ctypes
import itertools
import json
import threading
from collections.abc import Callable
from ctypes import c_int, c_int64, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorgraph.kernels.cuda.libraries import OLDEST_DRIVER, C, ConditionalNode
from tensorgraph.kernels.cuda.simulator.kernels import Kernel, Pointer
from tensorgraph.kernels.cuda.source import TYPES

MEMORY_BYTES, ALIGNMENT = 2**30, 256
CONTEXT, POOL = 1, 2  # Handles.


class Refused(Exception):
    def __init__(self, reason: str, status: int = 1) -> None:
        super().__init__(reason)
        self.status = status


def need(condition: Any, reason: str, status: int = 1) -> None:
    if not condition:
        raise Refused(reason, status)


def put(address: int, value: Any, kind: Any = c_void_p) -> None:
    kind.from_address(address).value = value


@dataclass
class FakeGraph:
    """A chain: each node depends on the one before."""

    nodes: list[Callable[[], Any]] = field(default_factory=list)
    bodies: list["FakeGraph"] = field(default_factory=list)
    unused_handles: set[int] = field(default_factory=set)
    capturing: bool = False
    is_body: bool = False


@dataclass
class FakeStream:
    graph: int | None = None  # The one that it is captured to.
    last: Any = field(default_factory=c_void_p)  # The number of the node that the next one follows.


class FakeDriver:
    def __init__(self) -> None:
        self.reason: Any = ctypes.create_string_buffer(b"")
        self.objects: dict[int, Any] = {}
        self.allocations: dict[int, np.ndarray] = {}
        self.used = self.peak = 0
        self._starts: list[int] = []
        self._pool: dict[int, list[np.ndarray]] = collections.defaultdict(list)
        self._handles, self._thread, self._conditions = itertools.count(16), threading.local(), dict[int, int]()
        self._started, self._captures = False, 0

    def new(self, address: int, thing: Any) -> None:
        self.objects[handle := next(self._handles)] = thing
        put(address, handle)

    def get(self, handle: Any, kind: type) -> Any:
        need(isinstance(self.objects.get(handle), kind), f"{handle} is not a live {kind.__name__}")
        return self.objects[handle]

    def destroy(self, handle: int, kind: type) -> None:
        self.get(handle, kind)
        del self.objects[handle]

    def need_context(self) -> None:
        need(getattr(self._thread, "context", None) == CONTEXT, "the thread has no current context", 201)

    def memory(self, address: int | None, size: int | None = None) -> np.ndarray:
        """Bytes of a live allocation: so many, or all the rest."""
        if not address and not size:
            return np.empty(0, np.uint8)
        start = self._starts[bisect.bisect(self._starts, address or 0) - 1] if self._starts else 0
        whole, at = self.allocations.get(start, ()), (address or 0) - start
        need(0 <= at < len(whole) and at + (size or 0) <= len(whole), f"{size} bytes at {address} are not allocated")
        return self.allocations[start][at:][:size]

    def elements(self, address: int, dtype: Any, shape: Any, strides: Any) -> np.ndarray:
        size = np.dtype(dtype).itemsize
        need(address and address % size == 0 and min(strides) >= 0, "a null or misaligned array, or a negative stride")
        memory = self.memory(address, size * (1 + sum((n - 1) * step for n, step in zip(shape, strides))))
        return np.ndarray(shape, dtype, memory, 0, [step * size for step in strides])

    def enqueue(self, stream: int | None, work: Callable[[], Any]) -> None:
        self.need_context()
        if stream is None:
            return work()
        found = self.get(stream, FakeStream)
        need(found.graph, "nothing orders this stream with the default one")
        nodes = self.objects[found.graph].nodes
        need((found.last.value or 0) == len(nodes), "this would not depend on the last node")
        nodes.append(work)
        found.last.value = len(nodes)

    def _not_captured(self, stream: int | None) -> None:
        self.need_context()
        need(stream is None, "a graph must not allocate, free, wait or read the host's memory", 900)

    def cuInit(self, flags: int) -> None:
        self._started = not flags

    def cuDriverGetVersion(self, out: int) -> None:
        put(out, OLDEST_DRIVER, c_int)

    def cuGetErrorString(self, status: int, out: int) -> None:
        put(out, ctypes.addressof(self.reason))

    def cuDeviceGetCount(self, out: int) -> None:
        need(self._started, "cuInit comes first", 3)
        put(out, 1, c_int)

    def cuDeviceGet(self, out: int, ordinal: int) -> None:
        need(ordinal == 0, "there is one device", 101)
        put(out, 0, c_int)

    def cuDeviceGetName(self, out: int, length: int, device: int) -> None:
        (ctypes.c_char * length).from_address(out).value = b"Numba's simulator"

    def cuDeviceGetAttribute(self, out: int, attribute: int, device: int) -> None:
        put(out, 9 * (attribute == C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), c_int)

    def cuDevicePrimaryCtxRetain(self, out: int, device: int) -> None:
        put(out, CONTEXT)

    def cuCtxSetCurrent(self, context: int) -> None:
        self._thread.context = context

    def cuCtxPushCurrent_v2(self, context: int) -> None:
        vars(self._thread).setdefault("stack", []).append(getattr(self._thread, "context", None))
        self._thread.context = context

    def cuCtxPopCurrent_v2(self, out: int) -> None:
        self._thread.context = self._thread.stack.pop()

    def cuDeviceGetMemPool(self, out: int, device: int) -> None:
        put(out, POOL)

    def cuMemPoolSetAttribute(self, pool: int, attribute: int, value: int) -> None:
        if attribute == C.CU_MEMPOOL_ATTR_USED_MEM_HIGH:
            need(c_uint64.from_address(value).value == 0, "the peak can only be reset")
            self.peak = self.used

    def cuMemPoolGetAttribute(self, pool: int, attribute: int, out: int) -> None:
        put(out, self.peak if attribute == C.CU_MEMPOOL_ATTR_USED_MEM_HIGH else self.used, c_uint64)

    def cuMemPoolTrimTo(self, pool: int, keep: int) -> None:
        need(pool == POOL, "no such pool")

    def cuMemAllocAsync(self, out: int, size: int, stream: int | None) -> None:
        self._not_captured(stream)
        need(0 < size <= MEMORY_BYTES - self.used, "no room", C.CUDA_ERROR_OUT_OF_MEMORY)
        if self._pool[size]:
            memory = self._pool[size].pop()
        else:
            whole = np.empty(size + ALIGNMENT, np.uint8)
            memory = whole[-whole.ctypes.data % ALIGNMENT :][:size]
            bisect.insort(self._starts, memory.ctypes.data)
        memory[: 2**20] = 0xFF  # NaN, or -1, for whoever reads it before it is written.
        self.allocations[memory.ctypes.data] = memory
        self.used += size
        self.peak = max(self.peak, self.used)
        put(out, memory.ctypes.data)

    def cuMemFreeAsync(self, address: int, stream: int | None) -> None:
        self._not_captured(stream)
        memory = self.allocations.pop(address)
        self._pool[len(memory)].append(memory)
        self.used -= len(memory)

    def cuMemcpyHtoD_v2(self, target: int, source: int, size: int, stream: int | None = None) -> None:
        self._not_captured(stream)
        ctypes.memmove(self.memory(target, size).ctypes.data, source, size)

    cuMemcpyHtoDAsync_v2 = cuMemcpyHtoD_v2

    def cuMemcpyDtoH_v2(self, target: int, source: int, size: int) -> None:
        self.need_context()
        ctypes.memmove(target, self.memory(source, size).ctypes.data, size)

    def cuMemcpyDtoDAsync_v2(self, target: int, source: int, size: int, stream: int | None) -> None:
        need(abs(target - source) >= size > 0, "the copy is empty, or overlaps itself")
        self.enqueue(stream, lambda: np.copyto(self.memory(target, size), self.memory(source, size)))

    def cuMemsetD32Async(self, address: int, value: int, count: int, stream: int | None) -> None:
        self.enqueue(stream, lambda: self.elements(address, np.uint32, [count], [1]).fill(value))

    def cuPointerGetAttribute(self, out: int, attribute: int, address: int) -> None:
        self.memory(address)
        put(out, 0, c_int)

    def cuModuleLoadData(self, out: int, image: int) -> None:
        self.need_context()
        need(not self._captures, "a module is loaded in a capture")
        text, parameters = json.loads(ctypes.string_at(image))
        self.new(out, (Kernel(text, self._conditions.__setitem__), parameters))

    def cuModuleGetFunction(self, out: int, module: int, name: int) -> None:
        need(ctypes.string_at(name) == b"kernel", "no such function", 500)
        put(out, module)

    def cuLaunchKernel(self, function: int, *how: Any) -> None:
        (grid, *flat), (block, *thin), (shared_bytes, stream, pointers, extra) = how[:3], how[3:6], how[6:]
        need(flat == thin == [1, 1] and 0 < grid < 2**31 and 0 < block <= 1024 and not extra, "a bad grid or block")
        need(shared_bytes <= 48 * 1024, "too much shared memory")
        kernel, kinds = self.get(function, tuple)
        need(len(kinds) <= 32764 // 8, "too many parameters")
        words = [c_int64.from_address(at).value for at in (c_uint64 * len(kinds)).from_address(pointers)]

        def argument(kind: str, word: int) -> Any:
            if "*" not in kind:
                return np.int64(word)
            memory, dtype = self.memory(word), np.dtype(TYPES[kind[:-1]])
            return Pointer(memory[: len(memory) // dtype.itemsize * dtype.itemsize].view(dtype))

        self.enqueue(stream, lambda: kernel(grid, block, shared_bytes, list(map(argument, kinds, words))))

    def cuStreamCreate(self, out: int, flags: int) -> None:
        self.need_context()
        need(flags == C.CU_STREAM_NON_BLOCKING, "while a blocking stream is captured, the default one cannot be used")
        self.new(out, FakeStream())

    def cuStreamSynchronize(self, stream: int | None) -> None:
        self._not_captured(stream if stream in self.objects else None)

    def cuStreamBeginCaptureToGraph(
        self, stream: int, graph: int, nodes: Any, edges: Any, count: int, mode: int
    ) -> None:
        found, target = self.get(stream, FakeStream), self.get(graph, FakeGraph)
        need(not (found.graph or target.capturing or target.nodes or count), "it is in use")
        need(mode == C.CU_STREAM_CAPTURE_MODE_RELAXED, "a collection may free memory meanwhile")
        found.graph, found.last.value, target.capturing = graph, None, True
        self._captures += 1

    def cuStreamGetCaptureInfo_v3(
        self, stream: int, status: int, _: Any, graph: int, last: int, edges: int, count: int
    ) -> None:
        found = self.get(stream, FakeStream)
        put(status, bool(found.graph), c_int)
        put(graph, found.graph)
        put(last, ctypes.addressof(found.last))
        put(edges, None)
        put(count, bool(found.last.value), c_uint64)

    def cuStreamUpdateCaptureDependencies_v2(self, stream: int, nodes: int, edges: Any, count: int, flags: int) -> None:
        need(count == 1 and flags == C.CU_STREAM_SET_CAPTURE_DEPENDENCIES, "graphs here are chains")
        self.get(stream, FakeStream).last.value = c_void_p.from_address(nodes).value

    def cuStreamEndCapture(self, stream: int, out: int) -> None:
        found = self.get(stream, FakeStream)
        put(out, found.graph)
        self.get(found.graph, FakeGraph).capturing, found.graph = False, None
        self._captures -= 1

    def cuGraphCreate(self, out: int, flags: int) -> None:
        self.new(out, FakeGraph())

    def cuGraphDestroy(self, graph: int) -> None:
        need(not self.get(graph, FakeGraph).is_body, "a body belongs to its node")
        self.destroy(graph, FakeGraph)

    def cuGraphConditionalHandleCreate(self, out: int, graph: int, context: int, default: int, flags: int) -> None:
        need(context == CONTEXT and not flags, "a bad context or flags")
        self.get(graph, FakeGraph).unused_handles.add(handle := next(self._handles))
        put(out, handle, c_uint64)

    def cuGraphAddNode_v2(self, out: int, graph: int, last: int, edges: Any, count: int, address: int) -> None:
        found, node = self.get(graph, FakeGraph), ConditionalNode.from_address(address)
        handle, repeats = node.handle, node.type == C.CU_GRAPH_COND_TYPE_WHILE
        need(node.node_type == C.CU_GRAPH_NODE_TYPE_CONDITIONAL and node.ctx == CONTEXT, "a bad type or context")
        need(1 <= node.size <= 2 - repeats and not any([*node.reserved0, *node.rest]), "a bad size, or reserved bytes")
        need(count == 1 and c_void_p.from_address(last).value == len(found.nodes), "it would not follow the last node")
        found.unused_handles.remove(handle)
        bodies, handles = [FakeGraph(is_body=True) for _ in range(node.size)], (c_void_p * node.size)()
        for k, body in enumerate(bodies):
            self.new(ctypes.addressof(handles) + 8 * k, body)

        def run(handles: Any = handles) -> None:  # The array is valid for as long as the node is.
            while repeats and self._conditions.pop(handle):
                _play(bodies[0])
            for body in [] if repeats else bodies[0 if self._conditions.pop(handle) else 1 :][:1]:
                _play(body)

        found.nodes.append(run)
        found.bodies += bodies
        node.phGraph_out = handles
        put(out, len(found.nodes))

    def cuGraphInstantiateWithFlags(self, out: int, graph: int, flags: int) -> None:
        self.need_context()
        pending = [found := self.get(graph, FakeGraph)]
        while pending:
            need(not ((each := pending.pop()).capturing or each.unused_handles), "the graph is not finished")
            pending += each.bodies
        self.new(out, list(found.nodes))

    def cuGraphLaunch(self, executable: int, stream: int | None) -> None:
        self._not_captured(stream)
        _play(FakeGraph(self.get(executable, list)))

    def cuGraphExecDestroy(self, executable: int) -> None:
        self.destroy(executable, list)


def _play(graph: FakeGraph) -> None:
    for node in graph.nodes:
        node()
