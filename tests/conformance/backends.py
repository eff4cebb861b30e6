"""Where the traced modes of a sweep run: all on the NumPy interpreter, and a fixed sample compiled too."""
import contextlib
import os
import zlib

COMPILE_ALL = os.environ.get("TENSORGRAPH_FULL_SWEEP") == "1"


def with_backends(pairs, one_in=8):
    """Adds a back end to each (case, mode). The sample depends on the names alone, so new cases do not move it."""
    for name, mode in pairs:
        if mode.endswith("eager") or mode == "shapes":
            yield name, mode, "default"
            continue
        yield name, mode, "interpreted"
        if COMPILE_ALL or zlib.crc32(f"{name}-{mode}".encode()) % one_in == 0:
            yield name, mode, "compiled"


def running_on(tf, backend):
    if backend != "interpreted" or tf.__name__ != "tensorgraph":
        return contextlib.nullcontext()
    from tensorgraph.graph.context import using

    return using(interpreting=True)
