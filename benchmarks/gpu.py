"""Runs the GPU tests, and then the yardstick on the GPU beside PyTorch, torch.compile and JAX.

Every call is followed by a wait for the GPU. TF32 is off in all frameworks, so that their results can be compared.
"""

import argparse
import functools
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
sys.path[:0] = str(ROOT / "benchmarks" / "yardstick"), str(ROOT)
SIZES = dict(elements=2**26, rows=2**15, columns=2048, vocabulary=2**17, square=4096, batch=1024, width=4096)
SIZES |= dict(images=512, filters=32, steps=100, hidden=256, tokens=512, model=512)
PEERS = "jax torch-compile torch".split()  # The last is the standard for results.
TWICE_TORCH = "lenet_step", "lstm_step"
TEST_SECONDS = 210  # A kernel that never ends must not take the yardstick's time too.
COMPARED = 2**20  # Of a larger result, only about so many elements are compared.


def moved_bytes(sizes):
    """For each workload that is bound by memory, what it has to read and write."""
    rows = 8 * sizes["rows"] * sizes["columns"]
    return dict(gelu=8 * sizes["elements"], softmax=rows, layer_norm=rows, where_sum=4 * 512 * sizes["vocabulary"])


class Result:
    """It stays on the GPU until it is looked at."""

    def __init__(self, value, fetch):
        self.value, self.fetch = value, fetch

    def __array__(self, dtype=None, copy=None):
        array = np.asarray(self.fetch(self.value))
        return array if array.size <= COMPARED else array.ravel()[:: array.size // COMPARED + 1].copy()


def prepare(framework, device):
    """Sends a framework's work to the GPU. Returns how to wait for it, and how to fetch a value."""
    if framework == "jax":
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_default_device", jax.devices(device)[0])
        return lambda: None, np.asarray  # Its workloads wait by themselves.
    if framework == "tensorgraph":
        import tensorgraph as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)
        return the_gpu().synchronize, np.asarray
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    from_numpy = torch.from_numpy
    torch.from_numpy = lambda array: from_numpy(array).to(device)
    torch.nn.LSTM.__init__ = functools.partialmethod(torch.nn.LSTM.__init__, device=device)
    return getattr(torch, device).synchronize, lambda tensor: tensor.detach().cpu().numpy()


def worker(framework, folder, device):
    import run

    run.enter("yardstick")
    (wait, fetch), build = prepare(framework, device), run.builder(framework)

    def on_gpu(name):
        if (built := build(name)) is None:
            return None

        def work():
            value = built[0]()
            wait()
            return Result(value, fetch)

        return work, lambda: list(map(fetch, built[1]()))

    run.builder = lambda framework: on_gpu
    run.worker(framework, folder, "yardstick")


def the_gpu():
    import tensorgraph as tf
    from tensorgraph.eager.devices import GPUS

    tf.device("/GPU:0")  # It says why, if there is none.
    return GPUS[tf.config.get_visible_devices("GPU")[0]]


def copy_bandwidth(gpu, size):
    """Bytes read and written in a second by the driver's own copy, timed as the workloads are."""
    from tensorgraph.kernels.cuda.gpu import Memory

    gpu.enter()
    target, source, times = Memory(gpu, size), Memory(gpu, size), []
    for _ in range(30):
        start = time.perf_counter()
        gpu.copy(target.address, source.address, size)(None)
        gpu.synchronize()
        times.append(time.perf_counter() - start)
    return 2 * size / statistics.median(times)


def run_tests():
    files = sorted((ROOT / "tests" / "kernels" / "cuda").glob("gpu_*.py"))
    workers = ["-n", str(min(8, os.cpu_count()))] if importlib.util.find_spec("xdist") else []
    sweep = {"TENSORGRAPH_FULL_SWEEP": "1"} if workers and os.cpu_count() >= 8 else {}
    limit = ["timeout", "--verbose", "--signal=INT", "--kill-after=15", str(TEST_SECONDS)]  # pytest then still reports.
    command = [*limit, sys.executable, "-m", "pytest", "-q", "--tb=short", *workers, *files]
    return subprocess.run(command, cwd=ROOT, env=sweep | os.environ, stdin=subprocess.DEVNULL).returncode


def report(name, row, frameworks, bandwidth, moved):
    """Prints a row, and returns the targets that it misses."""
    seconds = {f: reply["seconds"] for f, reply in row.items() if "error" not in reply}
    cells = [f"{seconds[f] * 1e6:.1f}" if f in seconds else "error" if f in row else "-" for f in frameworks]
    ours, ratios = seconds.pop("tensorgraph", None), []
    if ours and seconds:
        ratios.append((min(seconds.values()) / ours, 0.9, "the fastest peer"))
    if ours and name in moved:
        ratios.append((moved[name] / ours / bandwidth, 0.8, "a copy's bandwidth"))
    if ours and name in TWICE_TORCH and "torch" in seconds:
        ratios.append((seconds["torch"] / ours, 2, "PyTorch eager"))
    notes = ", ".join(f"{ratio:.2f}x {what}" for ratio, _, what in ratios)
    print(f"{name:18}" + "".join(f"{cell:>15}" for cell in cells) + "  " + notes, flush=True)
    misses = [f"{name}: {ratio:.2f}x {what}, for {target}x" for ratio, target, what in ratios if ratio < target]
    return misses + [f"{name}, {f}: {reply['error']}" for f, reply in row.items() if "error" in reply]


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    parser.add_argument("--peers-device", default="cuda", choices=["cuda", "cpu"], help="cpu, to try out this script")
    parser.add_argument("--frameworks", default=",".join(["tensorgraph", *PEERS]))
    parser.add_argument("--only", help="some of the workloads, with commas between them")
    parser.add_argument("--no-tests", action="store_true")
    args = parser.parse_args()
    os.environ.setdefault("YARDSTICK_SIZES", ",".join(f"{key}={size}" for key, size in SIZES.items()))
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    os.environ |= dict(XLA_PYTHON_CLIENT_PREALLOCATE="false", TENSORGRAPH_CACHE_DIR=f"{folder}/cache")
    import inputs
    import run

    gpu, frameworks = the_gpu(), args.frameworks.split(",")
    misses = [] if args.no_tests or not run_tests() else ["the tests failed, or ran out of time"]
    bandwidth = copy_bandwidth(gpu, 4 * inputs.SIZES["elements"])
    print(f"{gpu.details()['device_name']}: a copy moves {bandwidth / 1e9:,.0f} GB/s")
    processes = {
        f: subprocess.Popen(
            [
                sys.executable if f == "tensorgraph" else args.peers_python,
                __file__,
                "--worker",
                f,
                folder,
                args.peers_device,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for f in frameworks
    }
    print(f"{'us per call':18}" + "".join(f"{f:>15}" for f in frameworks))
    for name in args.only.split(",") if args.only else run.WORKLOADS:
        misses += report(name, run.measure(name, processes, folder), frameworks, bandwidth, moved_bytes(inputs.SIZES))
    for process in processes.values():
        process.communicate()
    sys.exit("\n".join(["Missed:", *misses]) if misses else 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        worker(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(scratch)
