"""Random forests beside scikit-learn's, with the same number of trees and of threads.

    python benchmarks/forests.py --mnist FOLDER

Both have their default settings. On the small sets, the score is the mean over five folds, each with its own seed.
"Fit" is `train` on arrays in memory, with writing its checkpoint, against `fit`. The kernel is compiled beforehand.
"One row" is the median of `next(forest.predict(lambda: {"x": row}))`, which gives every prediction of the head,
against `predict(row)` with `n_jobs=1`, which is the quickest that scikit-learn is for one row. The rows differ.
The last column is that speed-up if the `input_fn` makes a Dataset of the row.
The second table fits a tenth of MNIST and all of it. Memory is the peak that `train` allocates, by tracemalloc.
"""

import argparse
import math
import os
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn import datasets, ensemble, metrics, model_selection

import tensorgraph as tf
from tensorgraph.demo.mnist import read_folder, read_subset


def timed(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def our_forest(x, y, trees, seed, scratch):
    columns = [tf.feature_column.numeric_column("x", x.shape[1])]
    options = {"model_dir": tempfile.mkdtemp(dir=scratch), "n_trees": trees, "base_random_seed": seed}
    if y.dtype.kind == "f":
        return tf.estimator.TensorForestRegressor(columns, **options)
    return tf.estimator.TensorForestClassifier(columns, n_classes=int(y.max()) + 1, **options)


def compare(x, y, test_x, test_y, trees, threads, seed, scratch):
    """The scores, the seconds to fit and those for one row: ours, and then scikit-learn's."""
    regress = y.dtype.kind == "f"
    kind = ensemble.RandomForestRegressor if regress else ensemble.RandomForestClassifier
    ours, theirs = our_forest(x, y, trees, seed, scratch), kind(trees, n_jobs=threads, random_state=seed)
    our_forest(x[:2000], y[:2000], 1, seed, scratch).train(lambda: ({"x": x[:2000]}, y[:2000]))
    fits = timed(ours.train, lambda: ({"x": x}, y)), timed(theirs.fit, x, y)
    key, score = ("predictions", metrics.r2_score) if regress else ("class_ids", metrics.accuracy_score)
    answers = np.concatenate([row[key] for row in ours.predict(lambda: {"x": test_x})])
    scores = score(test_y, answers), score(test_y, theirs.predict(test_x))

    def one_row(row):
        return next(ours.predict(lambda: {"x": row}))

    def in_dataset(row):
        return next(ours.predict(lambda: tf.data.Dataset.from_tensors({"x": row})))

    rows, theirs.n_jobs = test_x[:100, None], 1
    np.testing.assert_allclose([one_row(row)[key][0] for row in rows[:5]], answers[:5], rtol=1e-5)
    calls = (one_row, rows), (in_dataset, rows), (theirs.predict, rows[:30])
    latencies = [[timed(call, row) for row in some] for call, some in calls]
    return *scores, *fits, *map(statistics.median, latencies)


def growth(x, y, trees, scratch):
    """The seconds and the bytes of a fit."""
    seconds = min(timed(our_forest(x, y, trees, 0, scratch).train, lambda: ({"x": x}, y)) for _ in range(2))
    tracemalloc.start()
    our_forest(x, y, trees, 0, scratch).train(lambda: ({"x": x}, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST's IDX files; by default the built-in subset")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    splits = {}
    for name in ("digits", "breast_cancer", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        x, folds = x.astype(np.float32), model_selection.KFold(5, shuffle=True, random_state=0).split(x)
        splits[name.replace("_", " ")] = [(x[train], y[train], x[test], y[test]) for train, test in folds]
    parts = read_folder(args.mnist) if args.mnist else read_subset()
    mnist = [each for images, labels in parts for each in (images.reshape(-1, 784).astype(np.float32), labels)]
    splits["MNIST" if args.mnist else "MNIST subset"] = [mnist]
    print(f"{args.trees} trees on {args.threads} threads. Each pair is ours, and then scikit-learn's.\n")
    print(
        "| Data | Accuracy or R² | Fit (s) | Speed-up | One row (us) | Speed-up | With a Dataset |\n"
        + "| --- " * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, folds in splits.items():
            runs = [compare(*fold, args.trees, args.threads, seed, scratch) for seed, fold in enumerate(folds)]
            scores, (*fits, plain, dataset, theirs) = np.mean(runs, 0)[:2], np.median(runs, 0)[2:]
            cells = [f"{scores[0]:.4f}, {scores[1]:.4f}", f"{fits[0]:.2f}, {fits[1]:.2f}", f"{fits[1] / fits[0]:.1f}x"]
            cells += [f"{plain * 1e6:.0f}, {theirs * 1e6:.0f}", f"{theirs / plain:.0f}x", f"{theirs / dataset:.0f}x"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            assert scores[0] >= scores[1] - (0.02 if name == "diabetes" else 0.01) or args.trees < 100, name
        size, trees = len(mnist[0]), max(args.trees // 3, 1)
        small, large = (growth(mnist[0][:count], mnist[1][:count], trees, scratch) for count in (size // 10, size))
    print(f"\n| {trees} trees | {size // 10} rows | {size} rows | Growth | That of n log n |\n" + "| --- " * 5 + "|")
    for name, a, b in zip(("Seconds", "MB"), np.divide(small, [1, 1e6]), np.divide(large, [1, 1e6])):
        print(f"| {name} | {a:.2f} | {b:.2f} | {b / a:.1f}x | {10 * math.log(size, size // 10):.1f}x |")


if __name__ == "__main__":
    main()
