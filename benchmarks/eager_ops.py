"""Times large eager ops and their gradients beside PyTorch's, in turns, and checks that the results agree."""

import argparse
import pickle
import re
import statistics
import subprocess
import sys
import time

import numpy as np

ROUNDS, ROUND_SECONDS = 3, 0.08

# The op, its options, and the shapes of its operands. Images are [batch, height, width, channels].
CASES = [
    ("matmul", {}, (256, 256), (256, 256)),
    ("matmul", {}, (1024, 1024), (1024, 1024)),
    ("matmul", {}, (333, 777), (777, 501)),
    ("matmul", {}, (32, 128, 64), (32, 64, 128)),
    ("matmul", {}, (16, 127, 256), (256, 300)),
    ("conv", {"stride": 1, "pad": 1}, (32, 32, 32, 64), (3, 3, 64, 64)),
    ("conv", {"stride": 1, "pad": 0}, (128, 28, 28, 1), (5, 5, 1, 16)),
    ("conv", {"stride": 2, "pad": 1}, (17, 57, 57, 35), (3, 3, 35, 70)),
    ("conv", {"stride": 2, "pad": 3}, (8, 224, 224, 3), (7, 7, 3, 64)),
    ("conv", {"stride": 1, "pad": 0}, (32, 14, 14, 256), (1, 1, 256, 256)),
    ("depthwise", {"stride": 1, "pad": 1}, (32, 56, 56, 32), (3, 3, 32, 1)),
    ("depthwise", {"stride": 2, "pad": 2}, (15, 29, 29, 100), (5, 5, 100, 1)),
    ("max_pool", {"size": 2, "stride": 2}, (64, 32, 32, 64)),
    ("max_pool", {"size": 3, "stride": 2}, (15, 55, 55, 50)),
    ("avg_pool", {"size": 2, "stride": 2}, (64, 32, 32, 64)),
    ("avg_pool", {"size": 3, "stride": 1}, (15, 27, 27, 50)),
    ("classify", {}, (512, 128), (128, 1000)),  # BLAS's threads and ours take turns.
    ("softmax", {}, (4096, 1024)),
    ("softmax", {}, (777, 301)),
    ("softmax", {}, (20000, 10)),
    ("log_softmax", {}, (4096, 1024)),
    ("log_softmax", {}, (37, 30011)),
    ("sigmoid", {}, (1000, 1000)),
    ("sigmoid", {}, (100, 1000)),
    ("one_hot", {"depth": 1000}, (4096,)),
    ("top_k", {"k": 5}, (512, 1000)),
    ("top_k", {"k": 100}, (16, 50000)),
]
WITHOUT_GRADIENT = ("one_hot",)


def operands(case):
    op, options, *shapes = case
    rng = np.random.default_rng(0)
    if op == "one_hot":
        return [rng.integers(options["depth"], size=shapes[0])]
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def weights_like(result):
    return np.random.default_rng(1).standard_normal(result.shape, np.float32)


def with_tensorgraph(case, gradient):
    """Returns the work, and a function from what it gives to arrays."""
    import tensorgraph as tf

    def sliding(op):
        return lambda x, w, stride, pad: op(x, w, [1, stride, stride, 1], [[0, 0], [pad, pad], [pad, pad], [0, 0]])

    op = {
        "matmul": tf.matmul,
        "conv": sliding(tf.nn.conv2d),
        "depthwise": sliding(tf.nn.depthwise_conv2d),
        "max_pool": lambda x, size, stride: tf.nn.max_pool2d(x, size, stride, "VALID"),
        "avg_pool": lambda x, size, stride: tf.nn.avg_pool2d(x, size, stride, "VALID"),
        "classify": lambda a, b: tf.nn.softmax(a @ b),
        "softmax": tf.nn.softmax,
        "log_softmax": tf.nn.log_softmax,
        "sigmoid": tf.sigmoid,
        "one_hot": tf.one_hot,
        "top_k": lambda x, k: tf.math.top_k(x, k).values,
    }[case[0]]
    xs, options = list(map(tf.constant, operands(case))), case[1]
    seed = tf.constant(weights_like(op(*xs, **options)))

    def backward():
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = op(*xs, **options)
        return tape.gradient(y, xs, seed)

    return backward if gradient else lambda: [op(*xs, **options)], lambda results: [y.numpy() for y in results]


def with_torch(case, gradient):
    import torch
    import torch.nn.functional as F

    name, options = case[:2]
    op = {
        "matmul": torch.matmul,
        "conv": lambda x, w, stride, pad: F.conv2d(x, w, None, stride, pad),
        "depthwise": lambda x, w, stride, pad: F.conv2d(x, w, None, stride, pad, groups=len(w)),
        "max_pool": lambda x, size, stride: F.max_pool2d(x, size, stride),
        "avg_pool": lambda x, size, stride: F.avg_pool2d(x, size, stride),
        "classify": lambda a, b: (a @ b).softmax(-1),
        "softmax": lambda x: x.softmax(-1),
        "log_softmax": lambda x: x.log_softmax(-1),
        "sigmoid": torch.sigmoid,
        "one_hot": lambda x, depth: torch.zeros(len(x), depth).scatter_(1, x[:, None], 1.0),
        "top_k": lambda x, k: x.topk(k).values,
    }[name]
    orders = [(0, 3, 1, 2), (2, 3, 0, 1) if name == "depthwise" else (3, 2, 0, 1)]

    def theirs(array, order):  # Channels stay last in memory, which is the quicker layout on a CPU.
        x = torch.from_numpy(array)
        return x.permute(order).contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def ours(x, order):
        return (x.permute(*np.argsort(order)) if x.ndim == 4 else x).detach().numpy()

    xs = [x.requires_grad_(gradient) for x in map(theirs, operands(case), orders)]
    seed = theirs(weights_like(ours(op(*xs, **options), orders[0])), orders[0])
    work = (lambda: torch.autograd.grad(op(*xs, **options), xs, seed)) if gradient else lambda: [op(*xs, **options)]
    return work, lambda results: list(map(ours, results, orders))


def one_round(work):
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def worker(build):
    """A case gets its results for an answer, and None gets the time of the last case."""
    work = None
    while sys.stdin.buffer.peek():
        if request := pickle.load(sys.stdin.buffer):
            work, arrays = build(*request)
        pickle.dump(arrays(work()) if request else one_round(work), sys.stdout.buffer)
        sys.stdout.flush()


def ask(process, request):
    time.sleep(0.05)  # Lets the other's threads stop spinning.
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def measure(processes, case, gradient):
    ours, theirs = (ask(process, (case, gradient)) for process in processes)
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-3, 1e-4 * np.abs(wanted).max(), err_msg=str(case))
    rounds = [[ask(process, None) for process in processes] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def title(case):
    op, options, *shapes = case
    return " ".join([op, *("x".join(map(str, shape)) for shape in shapes), *(f"{k}={v}" for k, v in options.items())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    args = parser.parse_args()
    processes = [
        subprocess.Popen([python, "-B", __file__, "--worker", name], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for python, name in [(sys.executable, "tensorgraph"), (args.peers_python, "torch")]
    ]
    print(f"{'us: ours, PyTorch, ours / PyTorch':56}{'forward':>26}{'with its gradient':>26}")
    ratios = []
    for case in (case for case in CASES if re.search(args.only, title(case))):
        times = [measure(processes, case, gradient) for gradient in {False, case[0] not in WITHOUT_GRADIENT}]
        ratios += [ours / theirs for ours, theirs in times]
        cells = [f"{ours * 1e6:10.0f}{theirs * 1e6:9.0f}{ours / theirs:6.2f}x" for ours, theirs in times]
        print(f"{title(case):56}{''.join(cells)}", flush=True)
    for process in processes:
        process.communicate()
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x of PyTorch's time, at worst {max(ratios):.2f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        worker(with_torch if sys.argv[2] == "torch" else with_tensorgraph)
    else:
        main()
