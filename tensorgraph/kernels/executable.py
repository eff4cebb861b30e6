"""One loaded program, and the Python that stands between it and tensors."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.errors import OperandError, OpError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor
from tensorgraph.kernels import blocks, loader
from tensorgraph.kernels.cpu import runtime, target
from tensorgraph.kernels.cpu.program import emit_program
from tensorgraph.passes.boundary import is_native_variable
from tensorgraph.passes.pipeline import optimise

Runner = Callable[..., list[Tensor]]
_NOTHING = np.empty(0)


class Executable:
    """A graph compiled for some types of argument, given as for `specialise`."""

    def __init__(self, traced: Graph, specs: Sequence[Spec | int], symbols: int = 0) -> None:
        with loader.lock:
            self.optimised = _, graph, plan = optimise(traced, specs, symbols)
            emitted = emit_program(graph, plan, target.host())
            address, self._library = loader.load(emitted.text, emitted.routines)
            self._enter = loader.the_runtime().entry(address)
        self._sites, inputs = emitted.sites, graph.inputs[: len(specs)]
        self._positions = plan.arguments
        given = list(plan.arguments)[len(graph.inputs) :]
        constants = [value.node.primitive for value in given if value.node]
        self._constants = [
            np.ascontiguousarray(c.array).reshape(c.array.shape) for c in constants if isinstance(c, Constant)
        ]
        self._fresh = [(value.dims, value.dtype.numpy) for value in given[len(self._constants) :]]
        self._returned = [value for value in dict.fromkeys(graph.outputs) if value not in plan.arguments]
        places = plan.arguments | {value: len(plan.arguments) + k for k, value in enumerate(self._returned)}
        self._results = [(places[value], value.dtype, value.spec) for value in graph.outputs]
        self._boxed = [(k, value.spec) for k, value in enumerate(inputs) if value in plan.blocks]
        self._variables = [k for k, value in enumerate(inputs) if value.spec.is_variable]
        self._native = [
            k for k in self._variables if is_native_variable(inputs[k].spec) and isinstance(specs[k], Spec)
        ]
        assigned = {node.args[0] for node in self.optimised.graph.walk() if node.type == "AssignVariable"}
        originals = self.optimised.graph.inputs
        self._written = [k for k in self._native if originals[k] in assigned]

    def runner(self, sizes: Sequence[int] = ()) -> Runner:
        """A function from eager tensors to eager tensors, for these values of the run-time sizes."""
        fixed = [*(np.array(size, np.int64) for size in sizes), *self._constants]
        run = functools.partial(self._run, fixed)
        if self._sites or self._boxed or self._variables or self._returned:
            return run
        if any(dtype.kind == "h" for _, dtype, _ in self._results):
            return run
        enter, fresh, results, empty = self._enter, self._fresh, self._results, np.empty

        def run_plainly(*args: Any) -> list[Tensor]:
            """Only small arrays go in and out. Then the time in Python is all that counts."""
            arrays = [*[x._array for x in args], *fixed, *[empty(shape, dtype) for shape, dtype in fresh]]
            if enter(self, *arrays):
                return run(*args)
            return [EagerTensor(arrays[k], dtype) for k, dtype, _ in results]

        return run_plainly

    def _run(self, fixed: list[np.ndarray], *args: Any) -> list[Tensor]:
        arrays = [x._array for x in args]
        arrays += fixed
        arrays += [np.empty(shape, dtype) for shape, dtype in self._fresh]
        arrays.append(words := np.empty(len(self._returned), np.int64))
        owners = [blocks.Owner(blocks.give(arrays[k], spec)) for k, spec in self._boxed]
        for owner, (k, _) in zip(owners, self._boxed):
            arrays[k] = np.array(owner.block, np.int64)
        locks = [storage.lock for storage in sorted([arrays[k] for k in self._written], key=id)]
        for k in self._variables:
            arrays[k] = _NOTHING
        callback = functools.partial(self._call_back, args, arrays, locks) if self._sites else None
        for lock in locks:
            lock.acquire()
        try:
            self._bind_variables(args, arrays)
            status = self._enter(callback, *arrays)
            if status == runtime.NOT_CONTIGUOUS:
                arrays[:] = [np.require(array, requirements="CA") for array in arrays]
                status = self._enter(callback, *arrays)
        finally:
            for lock in locks:
                lock.release()
        if status:
            raise blocks.out_of_memory()
        arrays[-1:] = map(blocks.take, words.tolist(), [value.spec for value in self._returned])
        return [
            _tensor(args[k]._array if k < len(args) else arrays[k], spec)
            if k >= len(args) or not spec.is_variable
            else args[k]
            for k, _, spec in self._results
        ]

    def _bind_variables(self, args: Sequence[Any], arrays: list[Any]) -> None:
        for k in self._written:
            args[k]._array.writable()
        for k in self._native:
            arrays[k] = args[k]._array.array

    def _call_back(
        self, args: Any, arrays: list[Any], locks: list[Any], site: int, address: int, pointers: int
    ) -> None:
        node, words = self._sites[site], ctypes.cast(address, blocks.WORDS)
        with _blamed_on(node):
            if isinstance(node.primitive, Check):
                node.primitive.reference(False, *words[: len(node.args) - 1])
            operands, count = [], 0
            for k, arg in enumerate(node.args):
                if not isinstance(arg, Value) or arg.spec.is_variable:
                    operands.append(args[self._positions[arg]] if isinstance(arg, Value) else arg)
                    continue
                operand = _tensor(blocks.borrow(words[count], arg.spec), arg.spec)
                is_size = k >= len(node.args[: node.primitive.primitive.operands])
                operands.append(int(operand) if is_size else operand)
                count += 1
            reaches = node.primitive.effect & (Effect.WORLD | Effect.WRITE)
            with (
                self._lending_variables(args, arrays, locks, pointers)
                if reaches
                else contextlib.nullcontext(),
                eagerly(),
            ):
                results = node.primitive.primitive.execute(*operands)
            for result, output in zip(results, node.outputs, strict=True):
                _check_result(node, result, output.spec)
            for k, (result, output) in enumerate(zip(results, node.outputs)):
                words[count + k] = blocks.give(result._array, output.spec)

    @contextlib.contextmanager
    def _lending_variables(
        self, args: Any, arrays: list[Any], locks: list[Any], pointers: int
    ) -> Iterator[None]:
        """Python may assign a variable or keep its value meanwhile. The program then goes on with other memory."""
        before = {k: sys.getrefcount(arrays[k]) for k in self._written}
        for lock in locks:
            lock.release()
        try:
            yield
        finally:
            for lock in locks:
                lock.acquire()
        for k in self._native:
            storage = args[k]._array
            if storage.array is not arrays[k] or (k in before and sys.getrefcount(arrays[k]) != before[k]):
                arrays[k] = storage.writable()
                ctypes.cast(pointers, blocks.WORDS)[k] = arrays[k].ctypes.data


def _tensor(value: Any, spec: Spec) -> EagerTensor:
    return Handle(value, spec) if spec.dtype.kind == "h" else EagerTensor(value, spec.dtype)


def _check_result(node: Node, result: Tensor, spec: Spec) -> None:
    """The program relies on the type that was promised."""
    fits = spec.dims is None or (
        len(spec.dims) == len(result.dims)
        and all(size is UNKNOWN or size == n for size, n in zip(spec.dims, result.dims))
    )
    if result.dtype is not spec.dtype or not fits:
        raise OperandError(f"{node.primitive.primitive} gave a {result.spec} where a {spec} was expected.")


@contextlib.contextmanager
def _blamed_on(node: Node) -> Iterator[None]:
    """Adds the user's line to an error, since the traceback of a compiled call cannot show it."""
    try:
        yield
    except Exception as error:
        if node.source is not None:
            where = f'  File "{node.source.file}", line {node.source.line}, in {node.source.function}'
            if isinstance(error, OpError):
                error.message += "\n" + where
            else:
                error.add_note(where)
        raise
