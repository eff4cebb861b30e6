"""The least time that each heavy workload could take on this machine, from limits that are measured right after it.

Arithmetic is held to the peak of fused multiply-adds on all cores, counting the products that the model states.
A workload that streams is held to the time in which all cores copy, or read, as many bytes.
"""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import inputs
import llvmlite.binding as llvm
import numpy as np

CHAINS = 12  # Independent sums, enough to hide the latency of two units.
SECONDS = 0.4


class Floor(NamedTuple):
    seconds: float
    limit: str


def operations(name, s=inputs.SIZES):
    """A step makes each product three times, but needs no gradient of the data."""
    f, h, d, t = s["filters"], s["hidden"], s["model"], s["tokens"]
    products = dict(
        matmul=s["square"] ** 3,
        mlp_step=s["batch"] * s["width"] * (2 * 784 + 3 * (s["width"] + 10)),
        lenet_step=s["images"] * (2 * 24**2 * 25 * f + 3 * (8**2 * 25 * f * f + 16 * f * 50 + 50 * 10)),
        lstm_step=s["steps"] * 32 * 4 * h * (2 * 32 + 3 * h),
        transformer_step=8 * t * d * (2 * 3 * d + 3 * (9 * d + 2 * t)),
    )
    return 2 * products.get(name, 0)


def stream(name, s=inputs.SIZES):
    """What a workload does to how many floats."""
    copy = "copy", s["rows"] * s["columns"]
    read = "read", 512 * s["vocabulary"]
    return dict(gelu=("copy", s["elements"]), softmax=copy, layer_norm=copy, where_sum=read).get(name)


def loop(name, lanes, chains, step):
    """LLVM's text for name(from, to, count), whose loop does step(k) for each chain of vectors."""
    vector, numbers = f"<{lanes} x float>", range(chains)
    lines = [f"define void @{name}(ptr %from, ptr %to, i64 %count) {{", "start:", "br label %loop", "loop:"]
    lines += ["%i = phi i64 [0, %start], [%next, %loop]"]
    lines += [f"%a{k} = phi V [splat (float {k}.0), %start], [%b{k}, %loop]" for k in numbers]
    for k in numbers:
        lines += [f"%j{k} = add i64 %i, {k * lanes}", f"%x{k} = getelementptr float, ptr %from, i64 %j{k}"]
        lines += [f"%y{k} = getelementptr float, ptr %to, i64 %j{k}", step.replace("#", str(k))]
    lines += [f"%next = add i64 %i, {chains * lanes}", "%more = icmp slt i64 %next, %count"]
    lines += ["br i1 %more, label %loop, label %end", "end:"]
    lines += [f"store volatile V %b{k}, ptr %to, align 4" for k in numbers]
    return "\n".join([*lines, "ret void", "}\n"]).replace("V", vector)


class Machine:
    def __init__(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        fma = f"%b# = call V @llvm.fmuladd.v{lanes}f32(V %a#, V splat (float 0.5), V splat (float 1.0))"
        text = loop("fma", lanes, CHAINS, fma)
        text += loop("read", lanes, 4, "%v# = load V, ptr %x#, align 4\n%b# = fadd V %a#, %v#")
        copy = f"%b# = load V, ptr %x#, align 4\nstore V %b#, ptr %y#, align {4 * lanes}"
        text += loop("copy", lanes, 4, copy) + loop("copy_past_caches", lanes, 4, copy + ", !nontemporal !{i32 1}")
        target = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features.flatten())
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), target)
        self.engine.finalize_object()
        self.cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

    def best(self, name, count, memory=True):
        """The most floats a second that all cores get through together, when each has `count`."""
        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        function, repeats = kind(self.engine.get_function_address(name)), max(1, 2**26 // count)
        block = np.ones((self.cores, 2, (count if memory else 0) // 1024 * 1024 + 1536), np.float32)

        def work(pair):
            source, target = (-(-side.ctypes.data // 64) * 64 for side in pair)
            for _ in range(repeats):
                function(source, target, count)

        times, end = [], time.perf_counter() + SECONDS
        with ThreadPoolExecutor(self.cores) as pool:
            while len(times) < 5 or time.perf_counter() < end:
                start = time.perf_counter()
                list(pool.map(work, block))
                times.append(time.perf_counter() - start)
        return self.cores * count * repeats / min(times)

    def floor(self, name):
        """None for a workload that is all overhead."""
        if work := operations(name):
            peak = 2 * self.best("fma", 2**30, memory=False)
            return Floor(work / peak, f"{peak / 1e9:.0f} GFLOP/s")
        if streamed := stream(name):
            how, count = streamed
            ways = ["copy", "copy_past_caches"] if how == "copy" else [how]
            rate = max(self.best(way, -(-count // self.cores)) for way in ways)
            return Floor(count / rate, f"a {how} at {4 * rate / 1e9:.0f} GB/s")
