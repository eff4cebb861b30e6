"""From LLVM's text to object files. A large program is cut into parts, which threads compile side by side.

Each part has an LLVM context of its own. So threads share nothing, and all that LLVM allocated is freed after it.
"""

import contextlib
import ctypes
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tensorgraph.kernels import settings
from tensorgraph.kernels.cpu.target import Target

PART_LINES = 700  # A part costs as much to set up as some 40 lines do to compile.
_unlocked = ffi.lib._lib  # llvmlite's own calls take turns, since they usually share one context.
_machines: dict[tuple[Target, int], list[Any]] = {}
_DEFINITION, _NAME = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL), re.compile(r"@([\w.]+)")


def compile_text(text: str, units: Iterable[bytes], symbol: str, target: Target) -> list[bytes]:
    """The first file holds the bitcode `units`, and exports their `program` as `symbol`.

    The names that the files share start with it too, so that several programs can be linked together.
    """
    parts, shared = _parts(text)
    exports = {name: f"{symbol}.{name}" for name in shared} | {"program": symbol}
    pending, done, threads = list(range(1, len(parts))), dict[int, bytes](), []

    def compiled(k: int) -> bytes:
        return _compile(parts[k], () if k else units, exports, target)

    def work() -> None:
        with contextlib.suppress(Exception):  # None is left, or one has failed and is tried again below.
            while k := pending.pop():
                done[k] = compiled(k)

    try:
        with contextlib.suppress(RuntimeError):  # No thread can start while Python shuts down.
            for _ in parts[1 : settings.threads_wanted()]:
                (thread := threading.Thread(target=work)).start()
                threads.append(thread)
        done[0] = compiled(0)
        work()
    finally:
        pending.clear()
        for thread in threads:
            thread.join()
    return [done.get(k) or compiled(k) for k in range(len(parts))]


def _parts(text: str) -> tuple[list[str], list[str]]:
    """Modules, and the names that they share. A function that may be inlined is in each that uses it."""
    bodies = {_NAME.findall(body[: body.index("(")])[0]: body for body in _DEFINITION.findall(text)}
    heads = {name: body[: body.index("{\n")] for name, body in bodies.items()}
    apart = dict.fromkeys(name for name, head in heads.items() if "noinline" in head or name == "main")
    groups: list[list[str]] = [[], ["main"]] if "optnone" in heads["main"] else [["main"]]
    room = -1 if groups[1:] else PART_LINES - bodies["main"].count("\n")
    for name in filter("main".__ne__, apart):
        if room < 0:
            groups.append([])
            room = PART_LINES
        groups[-1].append(name)
        room -= bodies[name].count("\n")
    declarations = _DEFINITION.sub("", text)

    def module(group: list[str]) -> str:
        included, pending = {}, list(group)
        while pending:
            if (name := pending.pop()) in bodies and name not in included:
                elsewhere = name in apart and name not in group
                included[name] = heads[name].replace("define", "declare", 1) if elsewhere else bodies[name]
                pending += _NAME.findall(included[name])
        return "\n".join([declarations, *included.values()])

    units = [name for name in _NAME.findall(declarations) if name.startswith("routine.")]
    return (list(map(module, groups)), [*apart, *units]) if groups[1:] else ([text], [])


@contextlib.contextmanager
def _borrowed(target: Target, effort: int) -> Iterator[Any]:
    """A machine that no other thread has. They are slow to make, so they are kept."""
    idle = _machines.setdefault((target, effort), [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = target.machine(effort)
    yield machine
    idle.append(machine)


def _compile(text: str, units: Iterable[bytes], exports: dict[str, str], target: Target) -> bytes:
    with (
        _borrowed(target, 0 if re.search("^define.*optnone", text, re.MULTILINE) else 2) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        layout = module.triple, module.data_layout = target.triple, str(machine.target_data)
        for unit in units:
            linked = llvm.parse_bitcode(unit, context)
            linked.triple, linked.data_layout = layout
            module.link_in(linked)
        module.verify()
        for item in (*module.functions, *module.global_variables):
            if (name := item.name) in exports:
                item.name = exports[name]
            elif not item.is_declaration:
                item.linkage = "internal"
        _optimise(module, machine)
        return _emit(module, machine)


def _optimise(module: Any, machine: Any) -> None:
    options = llvm.PipelineTuningOptions(speed_level=1)  # The vectors are explicit, so little is left to find.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    with options, llvm.create_pass_builder(machine, options) as builder:
        passes = builder.getModulePassManager()
        _unlocked.LLVMPY_RunNewModulePassManager(passes, module, builder)
        ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # llvmlite never does.
        passes.detach()


def _emit(module: Any, machine: Any) -> bytes:
    with ffi.OutputString() as error:
        if not (buffer := _unlocked.LLVMPY_TargetMachineEmitToMemory(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
