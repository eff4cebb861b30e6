"""One call of a fused graph. The host walks it, and puts its kernels on the stream without waiting for them.

A value is a DeviceArray, or as eager code holds it if it is on the host, or a tuple of values for a list. Memory is
freed with its last reference.

A check on data does not stop the host either. If it fails it sets the status, after which kernels do nothing, and
the error is raised when the host next waits: at the end of the call at the latest.
"""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check, Constant, Size
from tensorgraph.graph.context import eagerly, silence
from tensorgraph.graph.dtypes import DType, int64
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor, concrete
from tensorgraph.kernels.callback import blamed_on, check_result
from tensorgraph.kernels.cuda.arrays import DeviceArray, DeviceTensor, to_device
from tensorgraph.kernels.cuda.gpu import Command
from tensorgraph.kernels.cuda.nests import STATUS
from tensorgraph.kernels.cuda.routines import ROUTINES
from tensorgraph.kernels.cuda.source import Source
from tensorgraph.loops.arrays import Buffer, ExternalCall, Routine
from tensorgraph.passes.boundary import Host, is_array
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.placement import Sizes
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.native import EXTERNALS


@functools.cache
def _reporter(kinds: tuple[str, ...]) -> Source:
    """A kernel that keeps which check failed first, and the numbers for its message."""
    lines = [f"        status[{k + 1}] = n{k}" + "[0]" * ("*" in kind) for k, kind in enumerate(kinds)]
    head = f"def kernel(status, holds, site{''.join(f', n{k}' for k in range(len(kinds)))}):"
    body = ["    if (status[0] == 0) & (holds[0] == 0):", "        status[0] = site", *lines]
    return Source("\n".join([head, *body]), ("i64*", "u8*", "i64", *kinds))


class Run:
    def __init__(self, program: Any, call: Any) -> None:
        self.program, self.gpu, self.call = program, program.gpu, call
        self.values: dict[Value, Any] = {}
        self.status: Any = None
        self.unverified, self.issued = False, 0

    def issue(self, command: Command) -> None:
        self.issued += 1
        command(None)

    def empty(self, shape: Sequence[int], dtype: DType, value: Value | None = None) -> DeviceArray:
        return DeviceArray.empty(self.gpu, shape, dtype)

    def copy(self, target: DeviceArray, source: DeviceArray) -> DeviceArray:
        self.issue(self.gpu.copy(target.address, source.address, target.nbytes))
        return target

    def constant(self, array: np.ndarray, dtype: DType) -> DeviceArray:
        return DeviceArray.of(self.gpu, array, dtype)

    def array(self, value: Value) -> DeviceArray:
        found = self.values[value]
        return found if type(found) is DeviceArray else self.constant(found, value.dtype)

    def wait(self) -> None:
        """Comes before anything that the host does with data."""
        if self.unverified:
            self.unverified = False
            self.program.verify(self.status)

    def on_host(self, value: Any) -> Any:
        return value if type(value) is int else self.fetched(self.values[value])

    def fetched(self, found: Any) -> Any:
        if type(found) is not DeviceArray:
            return found
        self.wait()
        return found.numpy()

    def main(self, inputs: Sequence[Any]) -> list[Any]:
        program = self.program
        self.values |= zip(program.graph.inputs, inputs)
        self.values |= self.call.variables()
        if program.checks:
            self.status = self.empty([program.status_words], int64)
            self.issue(self.gpu.clear(self.status.address, 8))
        return self.region(program.graph)

    def region(self, graph: Graph) -> list[Any]:
        values, dying = self.values, self.program.dying
        for node in graph.nodes:
            values |= zip(node.outputs, self.node(node))
            for value in dying[node]:
                values.pop(value, None)
        results = [values[y] for y in graph.outputs]
        for value in dying[graph]:
            values.pop(value, None)
        return results

    def node(self, node: Node) -> Sequence[Any]:
        match primitive := node.primitive:
            case Kernel():
                return self.kernel(node)
            case Sizes(primitive=inner):
                operands = [self.on_host(x) for x in node.args]
                count = len(operands[: inner.operands])
                result = silence().run(inner.reference, *operands[:count], *map(int, operands[count:]))
                return [np.asarray(result, node.outputs[0].dtype.numpy)]
            case Constant():
                return [self.program.constants[node]]
            case Size(axis=axis):
                return [np.array(self.values[node.args[0]].shape[axis], np.int64)]
            case Check():
                return self.check(node)
            case If():
                return self.branch(node)
            case While():
                return self.loop(node)
            case Host():
                return self.host(node)
        count = len(node.args[: primitive.operands])  # It is an op on a list, which does not look into the items.
        sizes = [int(self.on_host(size)) for size in node.args[count:]]
        result = primitive.reference(*[self.values[x] for x in node.args[:count]], *sizes)
        return [np.array(result) if type(result) in (int, bool) else result]

    def kernel(self, node: Node) -> Sequence[DeviceArray]:
        kernel, values, count = node.primitive, self.values, len(node.args)
        named = dict(zip(kernel.buffers, node.args))
        by_value = frozenset(buffer for buffer, x in named.items() if _is_number(values[x]))

        def number(buffer: Buffer) -> int:
            return int(self.on_host(named[buffer]))

        arrays: dict[Buffer, Any] = {STATUS: self.status}
        steps = self.program.steps(node, by_value)
        if kernel.reuses:
            arrays[kernel.buffers[count]] = self.taken(node)
        for buffer, value in itertools.zip_longest(steps.shapes, node.outputs):
            if buffer not in arrays:
                arrays[buffer] = self.empty(steps.shapes[buffer](number), buffer.dtype, value)
        results = [arrays[buffer] for buffer in kernel.buffers[count:]]
        if isinstance(routine := kernel.work, ExternalCall):
            function: Any = EXTERNALS[routine.name]
            inputs = [self.array(named[buffer]) for buffer in routine.inputs]
            function.launch(self, [*inputs, *results[:-1]], steps.numbers(number))
            return results
        if isinstance(routine, Routine):
            if results[0].nbytes:
                inputs = [self.array(named[buffer]) for buffer in routine.inputs]
                ROUTINES[routine.name](self, results[0], inputs, steps.numbers(number))
            return results
        for launch in steps.launches:
            if (threads := launch.threads(number)[0]) > 0:
                arrays |= {b: self.array(named[b]) for b in launch.buffers if b not in arrays and b not in by_value}
                arguments = [number(b) if b in by_value else arrays[b].address for b in launch.buffers]
                self.issue(self.gpu.launch(launch.source, arguments, threads, launch.shared_bytes))
        return results

    def taken(self, node: Node) -> DeviceArray:
        """The first argument itself if nothing else can see it, or else a copy."""
        base, values = node.args[0], self.values
        last = base in self.program.dying[node] and type(values[base]) is DeviceArray
        if last and values[base].owns_memory() and sys.getrefcount(values[base]) <= 2:  # The dict and the argument.
            values[base].overwritten()
            return values[base]
        source = self.array(base)
        return self.copy(self.empty(source.shape, source.dtype, node.outputs[0]), source)

    def check(self, node: Node) -> Sequence[Any]:
        condition, *numbers = [self.values.get(x, x) for x in node.args]
        if type(condition) is DeviceArray:
            kinds = tuple("i64*" if type(n) is DeviceArray else "i64" for n in numbers)
            numbers = [n.address if type(n) is DeviceArray else int(n) for n in numbers]
            site = self.program.checks.index(node) + 1
            self.issue(self.gpu.launch(_reporter(kinds), [self.status.address, condition.address, site, *numbers]))
            self.unverified = True
        elif not condition:
            self.wait()
            with blamed_on(node):
                node.primitive.reference(False, *[int(self.on_host(x)) for x in node.args[1:]])
        return []

    def branch(self, node: Node) -> Sequence[Any]:
        return self.region(node.primitive.regions[0 if self.on_host(node.args[0]) else 1])

    def loop(self, node: Node) -> Sequence[Any]:
        body, values, count = node.primitive.body, self.values, 0
        going, carries = self.on_host(node.args[0]), [values[x] for x in node.args[1:]]
        for value in self.program.handed_over[node]:
            del values[value]
        while going:
            values |= zip(body.inputs, [np.array(count, np.int64), *carries])
            del carries  # So that the body can update them in place.
            going, *carries = self.region(body)
            going, count = self.fetched(going), count + 1
        return [np.array(count, np.int64), *carries]

    def host(self, node: Node) -> Sequence[Any]:
        """Python may assign a variable or keep its value meanwhile. The run then goes on with other memory."""
        self.wait()
        primitive, count = node.primitive.primitive, len(node.args[: node.primitive.primitive.operands])
        handles = self.call.handles
        tensors = [handles[x] if x in handles else as_tensor(self.values[x], x.spec) for x in node.args[:count]]
        sizes = [int(self.on_host(size)) for size in node.args[count:]]
        for variable in handles:
            self.values.pop(variable, None)
        with blamed_on(node):
            with self.call.unlocked(), eagerly():
                results = primitive.execute(*tensors, *sizes)
            for result, output in zip(results, node.outputs, strict=True):
                check_result(primitive, result, output.spec)
        self.gpu.enter()
        self.values |= self.call.variables()
        return [to_device(self.gpu, y) if is_array(x.spec) else y._array for x, y in zip(node.outputs, results)]


def _is_number(value: Any) -> bool:
    return type(value) is np.ndarray and not value.ndim and value.dtype.kind in "bi"


def _downloaded(value: Any, spec: Spec) -> Any:
    if spec.is_list:
        return tuple(None if item is None else _downloaded(item, spec.element) for item in value)
    return value.numpy() if type(value) is DeviceArray else value


def as_tensor(value: Any, spec: Spec) -> Tensor:
    return DeviceTensor(value) if type(value) is DeviceArray else concrete(_downloaded(value, spec), spec)
