"""What a user waits for and what a fused sum allocates: `python benchmarks/startup.py`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

TIMED = "import time, numpy; start = time.perf_counter(); {}; print(time.perf_counter() - start)"

# The run time counts its own blocks, and tracemalloc sees NumPy's.
WHERE_SUM = """
import tracemalloc
import numpy as np
import tensorgraph as tf
from tensorgraph.kernels.cpu.runtime import WORDS
from tensorgraph.kernels.loader import the_runtime

keep, x = tf.constant(np.random.rand(512, 1) < 0.5), tf.random.normal([512, 60000])
total = tf.function(lambda keep, x: tf.reduce_sum(tf.where(keep, x, 0.0)))
native = lambda: int(the_runtime().table[[WORDS["in_use"], WORDS["cached"]]].sum())
the_runtime().table[WORDS["cached"] : WORDS["pool"]] = 0  # Forget the free blocks, so that new ones show.
before = native()
total(keep, x)
tracemalloc.start()
total(keep, x)
print(native() - before + tracemalloc.get_traced_memory()[1])
"""


def run(*args, **env):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *args], env=os.environ | env, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()[-1], time.perf_counter() - start


def main():
    for code in ("import tensorgraph", "import tensorgraph as tf; tf.reduce_sum(tf.ones([3]))"):
        seconds = statistics.median(float(run("-c", TIMED.format(code))[0]) for _ in range(9))
        print(f"after NumPy, {code}: {seconds:.3f} s")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            last, seconds = run("-m", "tensorgraph", "demo", TENSORGRAPH_CACHE_DIR=cache)
            print(f"demo, {state} cache: {seconds:.1f} s, {last}, {len(os.listdir(cache))} programs in the cache")
    print(f"a sum of where() over 512 x 60000 allocates {int(run('-c', WHERE_SUM)[0]):,} bytes")


if __name__ == "__main__":
    main()
