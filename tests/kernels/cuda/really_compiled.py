"""A pytest plugin, `-p really_compiled`, that checks all that a GPU would be given, without one.

Kernels are rendered for a real GPU, compiled by numba-cuda, and linked to cubins for sm_80 and sm_90. The stand-in
for the driver then runs the LLVM code that numba-cuda made, on the CPU. So this covers what the simulator cannot:
Numba's types, our intrinsics and the layout of the parameters. NVVM's own optimiser and libdevice are not run.
"""

import ctypes
import itertools
import json
import os
import queue
import re
import threading
from unittest import mock

import llvmlite.binding as llvm
import numpy as np

from tensorgraph.kernels.cuda import compiler, intrinsics, simulator
from tensorgraph.kernels.cuda.simulator import driver
from tensorgraph.kernels.cuda.source import Geometry

# isort: split
from numba.cuda.cudadrv import nvvm

CAPABILITIES = (8, 0), (9, 0)
PTX = {}  # Of each source so far.
_MODULES, _numbers, _here = {}, itertools.count(), threading.local()
_SHARED = np.zeros(3 * 1024, "V16")
_STAND_INS = """
declare i32 @thread_index()
declare i32 @exchange(i32, i32)
define i32 @host.read.ptx.sreg.tid.x() { %x = call i32 @thread_index()  ret i32 %x }
define {i32, i1} @host.shfl.sync.i32(i32 %mask, i32 %mode, i32 %x, i32 %distance, i32 %clamp) {
  %y = call i32 @exchange(i32 %x, i32 %distance)
  %pair = insertvalue {i32, i1} zeroinitializer, i32 %y, 0
  ret {i32, i1} %pair
}
define float @fmul_rn(float %a, float %b) { %c = fmul float %a, %b  ret float %c }
define double @dmul_rn(double %a, double %b) { %c = fmul double %a, %b  ret double %c }
"""


def compile_kernel(self, source, capability):
    with mock.patch.object(nvvm, "compile_ir", wraps=nvvm.compile_ir) as compile_ir:
        PTX[source] = ptx = intrinsics.compile_ptx(source, CAPABILITIES[0])
    [(name, parameters)] = re.findall(r"\.entry\s+([\w$]+)\((.*?)\)", ptx, re.DOTALL)
    assert re.findall(r"\.param (\S+)", parameters) == [".u64"] * len(source.parameters)
    for each in CAPABILITIES:
        assert (cubin := compiler.link(ptx, each)).startswith(b"\x7fELF") and name.encode() in cubin
    _MODULES[source.text, tuple(source.parameters)] = name, compile_ir.call_args.args[0]
    return [b"kernel", json.dumps([[source.text, source.parameters], source.parameters]).encode()]


def _exchange(value, distance):
    _here.mail[_here.thread ^ distance, distance].put(value)
    return _here.mail[_here.thread, distance].get(timeout=60)


_INT = ctypes.c_int32
_CALLBACKS = {
    "thread_index": ctypes.CFUNCTYPE(_INT)(lambda: _here.thread),
    "host.read.ptx.sreg.ctaid.x": ctypes.CFUNCTYPE(_INT)(lambda: _here.block),
    "host.read.ptx.sreg.nctaid.x": ctypes.CFUNCTYPE(_INT)(lambda: _here.grid),
    "host.read.ptx.sreg.ntid.x": ctypes.CFUNCTYPE(_INT)(lambda: _here.barrier.parties),
    "host.barrier0": ctypes.CFUNCTYPE(None)(lambda: _here.barrier.wait(60) and None),
    "exchange": ctypes.CFUNCTYPE(_INT, _INT, _INT)(_exchange),
    "cudaGraphSetConditional": ctypes.CFUNCTYPE(None, ctypes.c_int64, _INT)(lambda *args: _here.set_conditional(*args)),
}
for _name in itertools.product(["tid", "ntid", "ctaid", "nctaid"], "yz"):  # Numba reads all three axes at once.
    _CALLBACKS["host.read.ptx.sreg.{}.{}".format(*_name)] = ctypes.CFUNCTYPE(_INT)(lambda: 0)
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
_MACHINE = llvm.Target.from_default_triple().create_target_machine(opt=0, reloc="pic", codemodel="small")
_LINKER = llvm.create_lljit_compiler(_MACHINE)


class HostKernel:
    def __init__(self, source, set_conditional):
        (name, texts), self.set_conditional = _MODULES[source[0], tuple(source[1])], set_conditional
        self.waits, module = "syncthreads" in source[0] or "shuffle" in source[0], llvm.parse_assembly(_STAND_INS)
        for text in texts:
            text = re.sub(r"(?m)^target .*", "", text).replace("llvm.nvvm.", "host.").replace("__nv_", "")
            module.link_in(llvm.parse_assembly(text.replace("addrspacecast", "bitcast").replace(" addrspace(3)", "")))
        library = llvm.JITLibraryBuilder().add_object_img(_MACHINE.emit_object(module)).add_current_process()
        for symbol, function in _CALLBACKS.items():
            library.import_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
        library.import_symbol("shared_memory", _SHARED.ctypes.data).export_symbol(name)
        self.library = library.link(_LINKER, f"kernel{next(_numbers)}")
        self.function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(source[1]))(self.library[name])

    def __call__(self, grid, block, shared_bytes, arguments):
        words, barrier = [int(getattr(x, "address", x)) for x in arguments], threading.Barrier(block)
        mail = {(thread, 1 << k): queue.SimpleQueue() for thread in range(block * self.waits) for k in range(5)}
        _SHARED.view(np.uint8)[:] = 0xFF

        def run(thread):
            vars(_here).update(
                thread=thread, grid=grid, barrier=barrier, mail=mail, set_conditional=self.set_conditional
            )
            for _here.block in range(grid):
                self.function(*words)
                if self.waits:
                    barrier.wait(60)

        threads = [threading.Thread(target=run, args=(k,)) for k in range(block)]
        for thread in threads:
            thread.start() if self.waits else thread.run()
        for thread in threads * self.waits:
            thread.join()
        assert (_SHARED.view(np.uint8)[shared_bytes:] == 0xFF).all() and not barrier.broken


simulator.Simulator.geometry = Geometry(wide=2**11)  # So that tests reach wide accesses with little data.
simulator.Simulator.compile, driver.Kernel = compile_kernel, HostKernel
with mock.patch.dict(os.environ, NUMBA_ENABLE_CUDASIM="1"):  # For tensorgraph alone: Numba has read it already.
    import tensorgraph.eager.devices  # noqa: F401


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(PTX)} kernels compiled for sm_80 and sm_90")
