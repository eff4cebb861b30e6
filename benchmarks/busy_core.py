"""Each training step on all threads while another process keeps a core busy, against one thread on a quiet machine.

Times are means, in milliseconds, so that a step which stalls counts in full. The median of three rounds is shown.
"""

import contextlib
import statistics
import subprocess
import sys
import time

from rows import agree, apart, arguments, build

SECONDS = 1.0


@contextlib.contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE) as hog:
        try:
            hog.stdout.readline()
            yield
        finally:
            hog.kill()


def mean_time(name, threads, busy):
    import tensorgraph as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    work = build("tensorgraph", name)
    loss = float(work())
    with busy_core() if busy else contextlib.nullcontext():
        calls, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < SECONDS:
            work()
            calls += 1
    return loss, seconds / calls * 1e3


if __name__ == "__main__":
    names = arguments(__doc__).only
    print(f"{'':18}{'one thread':>12}{'all, quiet':>12}{'all, busy':>12}  busy / one")
    for name in names:
        rounds = [[apart(mean_time, name, *how) for how in [(1, False), (0, False), (0, True)]] for _ in range(3)]
        agree(*[loss for each in rounds for loss, _ in each])
        one, quiet, busy = (statistics.median(ms for _, ms in column) for column in zip(*rounds))
        print(f"{name:18}{one:12.2f}{quiet:12.2f}{busy:12.2f}{busy / one:11.2f}x", flush=True)
