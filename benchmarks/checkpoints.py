"""Saves and restores a large checkpoint in tensorgraph and in TensorFlow, in one run.

    python benchmarks/checkpoints.py --peers-python /path/to/python [--megabytes 2048] [--folder DIR]

Each library runs in a process of its own. A save of ours is on the disk when it returns, and one of TensorFlow's
is not, so its save is timed twice: until it returns, and until `fsync` has made its files as safe. Each library then
restores the other's file, which is in the page cache, and checks every value. The times are the best of the rounds.
Extra memory is the growth of the peak resident size over the size before the call, which needs Linux.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TENSORS = 16
LIBRARIES = ["tensorgraph", "tensorflow"]


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def timed(function, *args):
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident("VmRSS"), time.perf_counter()
    function(*args)
    return time.perf_counter() - start, resident("VmHWM") - before


def sync(paths):
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def serve(library, megabytes):
    """Does what each line of input asks, and answers with a line."""
    tf = importlib.import_module(library)
    values = np.random.default_rng(0).random(megabytes * 2**18 // TENSORS, np.float32)
    variables = [tf.Variable(values + k) for k in range(TENSORS)]
    checkpoint = tf.train.Checkpoint(variables=variables)
    for line in sys.stdin:
        action, prefix = json.loads(line)
        if action == "save":
            seconds, memory = timed(checkpoint.write, prefix)
            synced, _ = timed(sync, [*Path(prefix).parent.glob(f"{library}.*"), Path(prefix).parent])
            results = {"save (s)": seconds, "save, on disk (s)": seconds + synced, "save, extra MiB": memory}
        elif action == "restore":
            for variable in variables:
                variable.assign(-values)
            for path in Path(prefix).parent.glob(f"{Path(prefix).name}.*"):
                with path.open("rb") as file:  # Into the page cache.
                    while file.read(1 << 20):
                        pass
            seconds, memory = timed(lambda path: checkpoint.read(path).assert_consumed(), prefix)
            assert all(np.array_equal(variable.numpy(), values + k) for k, variable in enumerate(variables))
            results = {"restore (s)": seconds, "restore, extra MiB": memory}
        else:
            results = {}
        print(json.dumps(results), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has TensorFlow")
    parser.add_argument("--megabytes", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.library:
        return serve(args.library, args.megabytes)

    workers, rows = {}, {}
    for library, python in zip(LIBRARIES, [sys.executable, args.peers_python]):
        command = [python, __file__, "--library", library, "--megabytes", str(args.megabytes)]
        quiet = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
        workers[library] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=quiet
        )

    def ask(library, action, prefix=""):
        print(json.dumps([action, prefix]), file=workers[library].stdin, flush=True)
        for name, figure in json.loads(workers[library].stdout.readline()).items():
            rows.setdefault(name, {}).setdefault(library, []).append(figure)

    for library in LIBRARIES:
        ask(library, "start")
    for turn in range(args.rounds):
        order = LIBRARIES[:: -1 if turn % 2 else 1]
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            for library in order:
                ask(library, "save", f"{folder}/{library}")
            for library, other in zip(order, reversed(order)):
                ask(library, "restore", f"{folder}/{other}")
    for worker in workers.values():
        worker.communicate()

    print(f"{args.megabytes} MiB in {TENSORS} tensors; the largest has {args.megabytes / TENSORS:g} MiB")
    print(f"{'':20}{'tensorgraph':>12}{'TensorFlow':>12}{'speed-up':>10}")
    for name, figures in rows.items():
        is_time = name.endswith("(s)")
        ours, theirs = ((min if is_time else max)(figures[library]) for library in LIBRARIES)
        print(f"{name:20}{ours:12.2f}{theirs:12.2f}" + (f"{theirs / ours:9.2f}x" if is_time else ""))


if __name__ == "__main__":
    main()
