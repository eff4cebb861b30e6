"""The memory that each training step needs beside PyTorch's, and whether ours stays flat. It needs Linux and glibc.

A step is first run twice, which imports, compiles and makes the optimizer's state. Then all that a step merely works
in goes back to the system: our free blocks, the arena among them; PyTorch's gradients; and whatever malloc holds.
The figure is how far the resident size peaks above that during ten more steps. The buffers that PyTorch's libraries
keep for themselves cannot be given back, so they are not counted against it.
"""

import ctypes
import gc
import itertools
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
from rows import STEPS, agree, apart, arguments, build

LIBC = ctypes.CDLL(None)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def settled():
    gc.collect()
    LIBC.malloc_trim(0)
    return megabytes("VmRSS")


def drop_free_blocks():
    from tensorgraph.kernels.cpu.runtime import CLASSES, WORDS
    from tensorgraph.kernels.loader import the_runtime

    table = the_runtime().table
    assert table[WORDS["in_use"]] < 2**16, "A step has kept memory that would not be counted."
    for head in range(WORDS["free"], WORDS["free"] + CLASSES):
        while block := int(table[head]):
            table[head] = ctypes.c_int64.from_address(block).value
            LIBC.free(ctypes.c_void_p(block))
    table[WORDS["cached"]] = 0


def drop_gradients():
    import torch

    for found in gc.get_objects():
        if issubclass(type(found), torch.optim.Optimizer):
            found.zero_grad()


def needed(framework, name):
    work = build(framework, name)
    loss = [float(work()) for _ in range(2)]
    (drop_gradients if framework == "torch" else drop_free_blocks)()
    before = settled()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    for _ in range(10):
        work()
    return loss, megabytes("VmHWM") - before


def growth(kind):
    """The resident size after each quarter of the calls."""
    import tensorgraph as tf

    warnings.simplefilter("ignore")
    w, data, numbers = tf.Variable(tf.ones([8, 8])), np.ones((5000, 8), np.float32), itertools.count(1)

    def step(x):
        with tf.GradientTape() as tape:
            y = tf.tanh(x @ w)
        w.assign_sub(1e-9 * tape.gradient(y, w))
        return y

    plain, general, sized = tf.function(step), tf.function(step, [tf.TensorSpec([None, 8])]), tf.function(tf.negative)
    count, call = {
        "calls": (100_000, lambda: plain(data[:2000])),
        "sizes": (40_000, lambda: general(data[: next(numbers) * 37 % 5000])),
        "traces": (1200, lambda: sized(data[: next(numbers)])),
        "functions": (1200, lambda: tf.function(lambda x, k=next(numbers): x * float(k))(data[:4])),  # noqa: B008
    }[kind]
    sizes = []
    for _ in range(4):
        for _ in range(count // 4):
            call()
        sizes.append(settled())
    return count, sizes


FLAT = {
    "calls": "steps of one shape",
    "sizes": "steps of 5,000 batch sizes",
    "traces": "shapes, each traced",
    "functions": "functions, each dropped",
}

if __name__ == "__main__":
    args = arguments(__doc__, ",".join([STEPS, *FLAT]))
    print(f"{'MiB':18}{'tensorgraph':>12}{'PyTorch':>10}")
    for name in (name for name in args.only if name not in FLAT):
        losses, (ours, theirs) = zip(
            apart(needed, "tensorgraph", name), apart(needed, "torch", name, python=args.peers_python)
        )
        agree(*losses)
        print(f"{name:18}{ours:12.1f}{theirs:10.1f}", flush=True)
    print("\nMiB resident after each quarter of")
    for kind in (name for name in args.only if name in FLAT):
        with tempfile.TemporaryDirectory() as cache:
            count, sizes = apart(growth, kind, TENSORGRAPH_CACHE_DIR=cache)
        print(f"{count:>8,} {FLAT[kind]:28}" + "".join(f"{size:8.1f}" for size in sizes), flush=True)
