"""Times one epoch of a shuffled, batched and scaled MNIST in tensorgraph and in tf.data, in one run.

    python benchmarks/input_pipeline.py --peers-python /path/to/python --data /path/to/mnist

Each library runs in a process of its own, and the two take turns. An epoch is a Python `for` loop that
receives every batch. The first epoch, which compiles, is shown apart from the median of the later ones.
"""

import argparse
import gzip
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

TARGET = 3.0


def read_idx(folder, name, header):
    path = next(folder.glob(f"{name}*"))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return np.frombuffer(file.read(), np.uint8, offset=header)


def measure(library, folder, epochs):
    tf = importlib.import_module(library)
    images = read_idx(folder, "train-images", 16).reshape(-1, 28, 28, 1)
    labels = read_idx(folder, "train-labels", 8)
    rows, auto = tf.data.Dataset.from_tensor_slices((images, labels)), tf.data.AUTOTUNE

    def scale(image, label):
        return tf.cast(image, tf.float32) / 255, label

    pipelines = {
        "map, shuffle, batch": rows.map(scale).shuffle(60000).batch(128),
        "shuffle, map, batch": rows.shuffle(60000).map(scale).batch(128),
        "shuffle, batch, map": rows.shuffle(60000).batch(128).map(scale),
        "shuffle, batch, parallel map, prefetch": rows.shuffle(60000).batch(128).map(scale, auto).prefetch(auto),
    }
    results = {}
    for name, dataset in pipelines.items():
        results[name] = []
        for _ in range(epochs + 1):
            start = time.perf_counter()
            for _ in dataset:
                pass
            results[name].append(time.perf_counter() - start)
        # Each image must arrive once, scaled, and with its own label.
        found = sum(x.numpy().sum((1, 2, 3), np.float64) @ (y.numpy() + 1) for x, y in dataset)
        np.testing.assert_allclose(found, images.sum((1, 2, 3)) @ (labels + 1) / 255, rtol=1e-6)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has TensorFlow")
    parser.add_argument("--data", type=Path, required=True, help="the folder of MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=3, help="timed epochs in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--library", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.library:
        return print(json.dumps(measure(args.library, args.data, args.epochs)))

    pythons = {"tensorgraph": sys.executable, "tensorflow": args.peers_python}
    rounds = {library: [] for library in pythons}
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    for _ in range(args.rounds):
        for library, python in pythons.items():
            command = [python, __file__, *sys.argv[1:], "--library", library]
            rounds[library].append(json.loads(subprocess.check_output(command, env=environment)))

    print(f"{'ms for an epoch (the first)':40}{'tensorgraph':>16}{'tf.data':>16}{'speed-up':>10}")
    ratios = []
    for name in rounds["tensorgraph"][0]:
        steady = [statistics.median(t for run in runs for t in run[name][1:]) for runs in rounds.values()]
        cells = [f"{1e3 * t:.1f} ({1e3 * runs[0][name][0]:.0f})" for t, runs in zip(steady, rounds.values())]
        ratios.append(steady[1] / steady[0])
        print(f"{name:40}{cells[0]:>16}{cells[1]:>16}{ratios[-1]:9.1f}x")
    return None if min(ratios) >= TARGET else f"Not every row reaches {TARGET}x."


if __name__ == "__main__":
    sys.exit(main())
