"""From emitted text to code in this process. With a warm cache, Numba is never imported."""

import ctypes
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from tensorgraph.graph.context import PACKAGE
from tensorgraph.graph.ir import Graph
from tensorgraph.kernels import IMPORTED_AT, cache, fingerprint, settings
from tensorgraph.kernels.cpu import objects, python, runtime, target, tensors, threads
from tensorgraph.kernels.cpu.code import Module
from tensorgraph.kernels.cpu.program import Emitter, emit_program
from tensorgraph.passes.memory import Plan
from tensorgraph.primitives import native

LINKER_LIBRARIES = 32
# The functions of the table that a library which is compiled ahead of time has too.
WITHOUT_PYTHON: list[Any] = [runtime.allocate, runtime.retain, runtime.release, runtime.unshare, runtime.list_set]
WITHOUT_PYTHON += [threads.parallel, threads.reset]
lock = threading.RLock()  # Held while compiling, which shares interned expressions and LLVM's context.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
_numbers = itertools.count()


@functools.cache
def _back_end() -> str:
    """What decides the object code besides the text. Each release of llvmlite goes with one of Numba."""
    folder, names = Path(runtime.__file__).parent, ("externals", "numba_bridge", "objects", "routines", "target")
    sources = [(folder / f"{name}.py").read_bytes() for name in names]
    return cache.key(llvmlite.__version__, repr(sources))


def _stamp() -> str | None:
    """What decides the code of a program besides its description. None if that is unsure, or is not to be trusted."""
    if os.environ.get("TENSORGRAPH_VERIFY") or (sources := _sources()) is None:
        return None
    switches = sorted(f"{name}={os.environ[name]}" for name in os.environ if name.startswith("TENSORGRAPH_"))
    return cache.key(sources, _back_end(), repr(target.host()), sys.version, *switches)


@functools.cache
def _sources() -> str | None:
    """The state of the compiler's files, unless one has changed since the package was imported."""
    folders = [Path(PACKAGE, name) for name in ("graph", "loops", "primitives", "passes", "kernels")]
    files = {str(path): path.stat() for folder in folders for path in folder.rglob("*.py")}
    if not files or any(status.st_ctime >= IMPORTED_AT - 1 for status in files.values()):
        return None
    return repr(sorted((path, status.st_size, status.st_ctime_ns) for path, status in files.items()))


@functools.lru_cache(1)
def _linker(generation: int) -> Any:
    """LLVM keeps 9 KB for each library that a linker ever had. It frees a linker along with the last of them."""
    return llvm.create_lljit_compiler(target.host().machine())


@functools.cache
def _unit(name: str) -> bytes:
    if name.startswith(native.UNIT):  # It may end in a number of lanes.
        user: Any = native.EXTERNALS.get(name) or native.EXTERNALS[name.rpartition(".")[0]]
        return user.bitcode(name)
    if (found := cache.read(key := cache.key(_back_end(), llvm.get_process_triple(), name))) is None:
        from tensorgraph.kernels.cpu.numba_bridge import compile_unit

        cache.write(key, found := [compile_unit(name)])
    return found[0]


def compile_program(text: str, routines: Sequence[str], symbol: str, processor: target.Target) -> list[bytes]:
    """Object files, of which the first exports the program around the `main` of the text."""
    return objects.compile_text(text, map(_unit, ["program", *routines]), symbol, processor)


def load(graph: Graph, plan: Plan, kind: type[Emitter] = Emitter) -> tuple[int, Any]:
    """The address of a fused graph's program, and an object that keeps it loaded."""
    return _load(
        kind.__name__ + fingerprint.of_program(graph, plan), lambda: emit_program(graph, plan, target.host(), kind)
    )


def _load(description: str, emit: Callable[[], tuple[str, Sequence[str]]]) -> tuple[int, Any]:
    """Object code is kept under a hash of its text. A second entry leads there from a description of the program."""
    stamp = _stamp()
    shortcut = stamp and cache.key(stamp, description)
    key = found[0].decode() if shortcut and (found := cache.read(shortcut)) else None
    if key is None or (files := cache.read(key)) is None:
        text, routines = emit()
        if (files := cache.read(key := cache.key(_back_end(), repr(target.host()), text))) is None:
            cache.write(key, files := compile_program(text, routines, f"tensorgraph_{key}", target.host()))
        if shortcut:
            cache.write(shortcut, [key.encode()])
    return link(files, f"tensorgraph_{key}")


def link(files: Sequence[bytes], symbol: str) -> tuple[int, Any]:
    """The address of a symbol of some object files, and an object that keeps them loaded."""
    library = llvm.JITLibraryBuilder().add_current_process().export_symbol(symbol)
    for function in native.imports_of(files):
        library.import_symbol(function.symbol, function.address)
    for file in files:
        library.add_object_img(file)
    number = next(_numbers)
    tracker = library.link(_linker(number // LINKER_LIBRARIES), f"program{number}")
    return tracker[symbol], tracker


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Runtime:
    """The table of native functions, of which a process has one. It is never freed: workers outlive Python."""

    def __init__(self) -> None:
        module = Module()
        builtins: list[Any] = [python.enter, tensors.call, tensors.unchanged]
        runtime.define(module, [*WITHOUT_PYTHON, python.drop, python.host, python.poll, *builtins])
        address, library = _load(text := module.text(), lambda: (text, ()))
        library.detach()
        self.table = np.zeros(runtime.TABLE_WORDS, np.int64)
        self.address = self.table.ctypes.data
        pointer, spare = ctypes.c_void_p, (ctypes.c_int64 * 2)()
        ctypes.CFUNCTYPE(ctypes.c_int, *[pointer] * 5)(address)(spare, spare, self.address, None, None)
        self.table[runtime.WORDS["threads"]] = settings.start_threads()
        self.allocate = self._function("allocate", pointer, ctypes.c_int64)
        self.retain = self._function("retain", None, pointer)
        self.release = self._function("release", None, pointer)
        reset = self._function("reset", None)
        reset()
        os.register_at_fork(after_in_child=reset)
        addresses = {function.__name__: int(self.table[runtime.WORDS[function.__name__]]) for function in builtins}
        self._methods = {name: _MethodDef(b"compiled", at, 0x80, None) for name, at in addresses.items()}  # FASTCALL
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _function(self, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
        kind = ctypes.PYFUNCTYPE(result, ctypes.c_void_p, *parameters)
        return functools.partial(kind(int(self.table[runtime.WORDS[name]])), self.address)

    def builtin(self, name: str, owner: Any) -> Callable[..., Any]:
        """A function of the table as a built-in one whose `self` is `owner`, so that a call needs no ctypes."""
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(self._methods[name]), owner, None)

    def entry(self, program: int) -> Callable[..., int]:
        return self.builtin("enter", np.array([program, self.address], np.uint64))


@functools.cache
def the_runtime() -> Runtime:
    """Call it first with `lock` held."""
    return Runtime()
