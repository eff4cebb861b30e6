"""The first call of each training step beside JAX's, in seconds: the median of three fresh processes.

cold    The cache is empty. Numba has been imported, but not used. All else counts, the lazy imports too.
alone   The same, with Numba's import.
warm    An earlier process has made the same call.
"""

import importlib
import statistics
import tempfile
import time

from rows import agree, apart, arguments, build


def first_call(framework, name, *imported):
    for module in imported:
        importlib.import_module(module)
    work, start = build(framework, name), time.perf_counter()
    return float(work()), time.perf_counter() - start


def one_round(name, peers):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        losses, seconds = zip(
            apart(first_call, "jax", name, python=peers),
            apart(first_call, "tensorgraph", name, "numba", TENSORGRAPH_CACHE_DIR=first),
            apart(first_call, "tensorgraph", name, TENSORGRAPH_CACHE_DIR=second),
            apart(first_call, "tensorgraph", name, TENSORGRAPH_CACHE_DIR=second),
        )
    agree(*losses)
    return seconds


if __name__ == "__main__":
    args = arguments(__doc__)
    print(f"{'':18}{'JAX':>8}{'cold':>8}{'alone':>8}{'warm':>8}  cold / JAX")
    for name in args.only:
        times = list(map(statistics.median, zip(*[one_round(name, args.peers_python) for _ in range(3)])))
        print(f"{name:18}" + "".join(f"{t:8.2f}" for t in times) + f"{times[1] / times[0]:11.2f}x", flush=True)
