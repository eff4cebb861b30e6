"""Compiles the Python parts of a program with Numba. No other file uses Numba's internals.

A program is one Numba function whose body is an intrinsic: the vector code that we emit, linked with the irregular
kernels that Numba compiles from Python. As in Numba's own ahead-of-time compiler, what it generates is taken
instead of being loaded, so that it can be cached and later run without Numba.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from tensorgraph.graph.dtypes import DType, as_dtype
from tensorgraph.graph.errors import UnknownError
from tensorgraph.kernels.cpu.routines import ROUTINES


class _Unloaded(codegen.CPUCodeLibrary):
    """Links what Numba generates, and leaves optimising it to the end, when it is done once."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@intrinsic
def _emitted(typing_context: Any, table: Any, arguments: Any, callback: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "main"), args)

    return types.int64(table, arguments, callback), generate


def _program(table: Any, arguments: Any, callback: Any) -> int:
    return _emitted(table, arguments, callback)


def _lowered(function: Callable[..., Any], result: Any, parameters: list[Any], name: str) -> bytes:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    context = cpu_target.target_context
    library = _Unloaded(context.codegen(), name)
    compiled = compiler.compile_extra(
        cpu_target.typing_context, context, function, tuple(parameters), result, flags, {}, library
    )
    library.finalize()
    library.get_function(compiled.fndesc.llvm_func_name).name = name
    return bytes(library._final_module.as_bitcode())


@global_compiler_lock
def compile_unit(name: str) -> bytes:
    """The bitcode of the program's entry, or of a routine, whose name ends in the types of its parameters."""
    if name == "program":
        return _lowered(_program, types.int64, [types.voidptr] * 3, name)
    routine, *kinds = name.split(".")[1:]
    parameters = [types.int64 if kind == "n" else types.CPointer(getattr(types, kind)) for kind in kinds]
    return _lowered(ROUTINES[routine], types.void, parameters, name)


@intrinsic
def _propagate(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        exception = builder.inttoptr(args[0], callconv.excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, exception)
        context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(address), generate


@numba.njit
def _raise(address: int) -> None:
    _propagate(address)


class Callee(NamedTuple):
    """A user's function, in Numba's calling convention."""

    label: str
    symbol: str
    code: str
    address: int
    returns: bool  # It returns a scalar, and does not fill arrays.
    owner: Any  # It keeps the address valid.

    def error(self, status: int) -> BaseException:
        """A positive status points to the exception."""
        try:
            if status > 0:
                _raise(status)
        except BaseException as error:
            return error
        return UnknownError(None, None, f"{self.label} failed.")


class Jitted:
    """A user's function, and what Numba makes of it for a `Layout`."""

    def __init__(self, label: str, function: Any, options: dict[str, Any]) -> None:
        self.label, self.jit = label, numba.jit(**options | {"nopython": True, "no_cfunc_wrapper": True})
        self.dispatcher = self.jit(function)

    def _compile(self, dispatcher: Any, layout: Any, filling: bool) -> Any:
        inputs = [_type(dtype, rank, True) for dtype, rank in layout.inputs]
        results = [_type(dtype, rank or 1, False) for dtype, rank in layout.results if filling]
        parameters = (*inputs, *results, *(types.UniTuple(types.int64, length) for length in layout.tuples))
        try:
            dispatcher.compile(parameters)
        except Exception as error:
            given = ", ".join(
                dtype.name + (f"[{', '.join(':' * rank)}]" if rank else "") for dtype, rank in layout.inputs
            )
            raise TypeError(f"Numba cannot compile {self.label} for ({given}).\n{error}") from None
        return dispatcher.overloads[parameters]

    def returned(self, layout: Any) -> list[DType]:
        found = self._compile(self.dispatcher, layout, False).signature.return_type
        parts = list(found) if isinstance(found, types.BaseTuple) and len(layout.results) > 1 else [found]
        elements = [types.unliteral(part.dtype if isinstance(part, types.Array) else part) for part in parts]
        ranks = [rank for _, rank in layout.results]
        numbers = all(isinstance(element, types.Number | types.Boolean) for element in elements)
        if not numbers or [getattr(part, "ndim", 0) for part in parts] != ranks:
            wanted = " and ".join(f"an array of rank {rank}" if rank else "a number" for rank in ranks)
            raise TypeError(f"{self.label} must return {wanted}, but it returns {found}.")
        return [as_dtype(element.name) for element in elements]

    def compiled(self, layout: Any, returns: bool) -> Callee:
        direct = returns and [rank for _, rank in layout.results] == [0]
        dispatcher = self.jit(self._filling(layout)) if returns and not direct else self.dispatcher
        result = self._compile(dispatcher, layout, not direct)
        if not returns and result.signature.return_type != types.none:
            raise TypeError(f"{self.label} is given arrays for its results, so it must fill them and return nothing.")
        name, library = result.fndesc.llvm_func_name, result.library
        if "objmode_dispatcher" in (code := library.get_llvm_str()):
            raise TypeError(f"{self.label} cannot use numba.objmode. To call Python, use tf.numpy_function.")
        return Callee(self.label, name, code, library.get_pointer_to_function(name), direct, result)

    def _filling(self, layout: Any) -> Callable[..., None]:
        """A function that stores what the user's returns."""
        self.returned(layout)
        counts = {"x": len(layout.inputs), "y": len(layout.results), "r": len(layout.results), "t": len(layout.tuples)}
        x, y, r, t = ("".join(f"{letter}{k}, " for k in range(count)) for letter, count in counts.items())
        lines = [f"def filling({x}{y}{t}):", f"{r[:-2]} = function({x}{t})"]
        lines += [f"store(y{k}, r{k})" if rank else f"y{k}[0] = r{k}" for k, (_, rank) in enumerate(layout.results)]
        store = _storing(f"{self.label} has returned an array of another shape than its signature gives.")
        exec("\n    ".join(lines), names := {"function": self.dispatcher, "store": store, "__name__": __name__})
        return names["filling"]


@functools.cache
def _storing(problem: str) -> Any:
    @numba.njit
    def store(target: Any, source: Any) -> None:
        if source.shape != target.shape:
            raise ValueError(problem)
        for k, element in enumerate(source.flat):
            target.flat[k] = element

    return store


def _type(dtype: DType, rank: int, readonly: bool) -> Any:
    element = numba.from_dtype(dtype.numpy)
    return types.Array(element, rank, "C", readonly) if rank else element
