"""One call of a program while it runs: its hold on the variables, and its way back into Python."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from tensorgraph.graph.basics import Check
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.errors import OperandError, OpError
from tensorgraph.graph.ir import Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor, concrete
from tensorgraph.kernels import blocks
from tensorgraph.kernels.cpu import python


class Writing:
    """A block in which some variables are locked, and have memory that nothing else sees.

    So concurrent calls lose no update. The locks are taken in one order.
    """

    __slots__ = ("storages",)

    def __init__(self, written: Sequence[int], args: Sequence[Any]) -> None:
        self.storages = sorted([args[k]._array for k in written], key=id)

    def __enter__(self) -> Self:
        self._lock()
        try:
            for storage in self.storages:
                storage.writable()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _lock(self) -> None:
        for storage in self.storages:
            storage.lock.acquire()

    def __exit__(self, *error: Any) -> None:
        for storage in self.storages:
            storage.lock.release()


class RunningCall(Writing):
    """Entering it also puts the variables' memory into `arrays`. The locks are let go while Python runs."""

    __slots__ = ("args", "arrays", "program")

    def __init__(self, program: Any, args: Sequence[Any], arrays: list[Any]) -> None:
        super().__init__(program.written, args)
        self.program, self.args, self.arrays = program, args, arrays

    def __enter__(self) -> Self:
        super().__enter__()
        for k in self.program.variables:
            self.arrays[k] = self.args[k]._array.array
        return self

    def __call__(self, site: int, address: int, pointers: int) -> None:
        """Runs a host node, or raises for a check that failed."""
        node, words = self.program.sites[site], ctypes.cast(address, blocks.WORDS)
        if isinstance(node.primitive, Check):
            failed_check(self.program.sites, site, address, pointers)
        with blamed_on(node):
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
                check_result(primitive, result, output.spec)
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


@contextlib.contextmanager
def polling(check: Callable[[], None]) -> Iterator[None]:
    """Loops that this thread runs call `check` whenever they look for Ctrl-C, and stop if it raises."""
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))()
    thread = ctypes.cast(address, ctypes.py_object).value
    thread[python.POLL_KEY] = check
    try:
        yield
    finally:
        del thread[python.POLL_KEY]


def failed_check(sites: Sequence[Node], site: int, address: int, pointers: int) -> None:
    with blamed_on(node := sites[site]):
        node.primitive.reference(False, *ctypes.cast(address, blocks.WORDS)[: len(node.args) - 1])


def check_result(primitive: Any, result: Tensor, spec: Spec) -> None:
    """The program relies on the type that was promised."""
    if result.dtype is not spec.dtype or (spec.element is None and not spec.covers(result.spec)):
        raise OperandError(f"{primitive} gave a {result.spec} where a {spec} was expected.")


@contextlib.contextmanager
def blamed_on(node: Node) -> Iterator[None]:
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
