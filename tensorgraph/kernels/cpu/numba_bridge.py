"""Compiles the Python parts of a program with Numba. No other file uses Numba's internals.

A program is one Numba function whose body is an intrinsic: the vector code that we emit, linked with the irregular
kernels that Numba compiles from Python. As in Numba's own ahead-of-time compiler, what it generates is taken
instead of being loaded, so that it can be cached and later run without Numba.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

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
