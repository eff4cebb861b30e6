"""The kernels of the yardstick at a GPU's sizes, compiled but not run. It needs `-p really_compiled`."""

import importlib
import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode
from gpu_support import GPU, TESTS
from really_compiled import CAPABILITIES

import tensorgraph as tf
from tensorgraph.kernels.cuda import arrays, intrinsics, program, run
from tensorgraph.kernels.cuda.source import Geometry, Source

WORKLOADS = "call infer_one ode_loop gelu softmax layer_norm where_sum mlp_step lenet_step lstm_step transformer_step"
MEMORY_BOUND = "gelu", "softmax", "layer_norm", "where_sum"


def sources_of(name, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    sizes, sources = runpy.run_path(str(TESTS.parent / "benchmarks" / "gpu.py"))["SIZES"], {}
    monkeypatch.setattr(importlib.import_module("inputs"), "SIZES", sizes)

    class Zeros(np.random.RandomState):
        standard_normal = staticmethod(lambda shape: np.zeros(shape, np.float32))

    monkeypatch.setattr(np.random, "RandomState", Zeros)
    with tf.device("/CPU:0"):
        work, _ = importlib.import_module("with_tf").build(name, tf)
    monkeypatch.setattr(GPU, "geometry", Geometry())
    monkeypatch.setattr(GPU, "function", sources.setdefault)
    monkeypatch.setattr(GPU, "upload", lambda *args: None)
    monkeypatch.setattr(arrays, "Memory", lambda *args: SimpleNamespace(address=256))
    monkeypatch.setattr(run.Run, "issue", lambda *args: None)
    monkeypatch.setattr(program.Program, "verify", lambda *args: None)
    work()
    return list(sources)


def usage(ptx, capability, **options):
    """What the assembler reports: bytes of stack, of spilled stores and of spilled loads."""
    options = LinkerOptions(arch="sm_{}{}".format(*capability), ptxas_options="-v", no_cache=True, **options)
    (linker := Linker(ObjectCode.from_ptx(ptx.encode()), options=options)).link("cubin")
    pattern = r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
    return {tuple(map(int, found)) for found in re.findall(pattern, linker.get_info_log())}


@pytest.mark.parametrize("name", WORKLOADS.split())
def test_no_register_spills(name, monkeypatch, checked=set()):  # noqa: B006  (Workloads have kernels in common.)
    sources = sources_of(name, monkeypatch)
    assert len(sources) == 1 if name in MEMORY_BOUND else sources
    for source in set(sources) - checked:
        ptx = intrinsics.compile_ptx(source, CAPABILITIES[0])
        assert [usage(ptx, each) for each in CAPABILITIES] == [{(0, 0, 0)}] * len(CAPABILITIES), source.text
        narrow = re.findall(r"(ld|st)\.global\.f32", ptx)
        assert name not in MEMORY_BOUND or set(narrow) == ({"st"} if name == "where_sum" else set())
    checked.update(sources)


def test_a_spill_would_be_seen():
    loads = "".join(f"    v{k} = p[{k}]\n" for k in range(64)) + "    cuda.syncthreads()\n"
    stores = "".join(f"    p[{64 - k}] = v{k}\n" for k in range(64))
    ptx = intrinsics.compile_ptx(Source(f"def kernel(p):\n{loads}{stores}", ("f64*",)), CAPABILITIES[0])
    assert max(usage(ptx, CAPABILITIES[0], max_register_count=24)) > (0, 0, 0)
