"""One call of a program while it runs: its hold on the variables, and its way back into Python."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Self

from tensorgraph.graph.basics import Check
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.errors import OperandError, OpError
from tensorgraph.graph.ir import Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor, concrete
from tensorgraph.kernels import blocks


class RunningCall:
    """Entering it puts the variables' memory into `arrays`, and locks those that are written.

    So concurrent calls lose no update. The locks are taken in one order, and let go while Python runs.
    """

    __slots__ = ("args", "arrays", "locks", "program")

    def __init__(self, program: Any, args: Sequence[Any], arrays: list[Any]) -> None:
        self.program, self.args, self.arrays = program, args, arrays
        self.locks = sorted([args[k]._array.lock for k in program.written], key=id)

    def __enter__(self) -> Self:
        args, arrays = self.args, self.arrays
        self._lock()
        try:
            for k in self.program.written:
                args[k]._array.writable()
        except BaseException:
            self.__exit__()
            raise
        for k in self.program.variables:
            arrays[k] = args[k]._array.array
        return self

    def _lock(self) -> None:
        for lock in self.locks:
            lock.acquire()

    def __exit__(self, *error: Any) -> None:
        for lock in self.locks:
            lock.release()

    def __call__(self, site: int, address: int, pointers: int) -> None:
        """Runs a host node, or raises for a check that failed."""
        node, words = self.program.sites[site], ctypes.cast(address, blocks.WORDS)
        with _blamed_on(node):
            if isinstance(node.primitive, Check):
                node.primitive.reference(False, *words[: len(node.args) - 1])
            primitive, operands, count = node.primitive.primitive, [], 0
            for arg in node.args:
                if isinstance(arg, Value) and arg.spec.is_variable:
                    arg = self.args[self.program.positions[arg]]
                elif isinstance(arg, Value):
                    arg, count = concrete(blocks.borrow(words[count], arg.spec), arg.spec), count + 1
                operands.append(arg)
            tensors = operands[: primitive.operands]
            reaches_variables = primitive.effect & (Effect.WORLD | Effect.WRITE)
            with self._lending(pointers) if reaches_variables else contextlib.nullcontext(), eagerly():
                results = primitive.execute(*tensors, *map(int, operands[len(tensors) :]))
            for result, output in zip(results, node.outputs, strict=True):
                _check_result(primitive, result, output.spec)
            for k, (result, output) in enumerate(zip(results, node.outputs)):
                words[count + k] = blocks.give(result._array, output.spec)

    @contextlib.contextmanager
    def _lending(self, pointers: int) -> Iterator[None]:
        """Python may assign a variable or keep its value meanwhile. The program then goes on with other memory."""
        arrays = self.arrays
        before = {k: sys.getrefcount(arrays[k]) for k in self.program.written}
        self.__exit__()
        try:
            yield
        finally:
            self._lock()
        for k in self.program.variables:
            storage = self.args[k]._array
            if storage.array is not arrays[k] or (k in before and sys.getrefcount(arrays[k]) != before[k]):
                arrays[k] = storage.writable()
                ctypes.cast(pointers, blocks.WORDS)[k] = arrays[k].ctypes.data


def _check_result(primitive: Any, result: Tensor, spec: Spec) -> None:
    """The program relies on the type that was promised."""
    if result.dtype is not spec.dtype or (spec.element is None and not spec.covers(result.spec)):
        raise OperandError(f"{primitive} gave a {result.spec} where a {spec} was expected.")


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
