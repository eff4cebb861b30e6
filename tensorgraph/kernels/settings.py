"""How many threads compiled code uses, whether it checks itself, and how exactly a GPU multiplies."""

import os

_threads, _started, _tensor_float_32 = 0, False, True
MOST_THREADS = 1024


def get_intra_op_parallelism_threads() -> int:
    """The number that was set, or 0 for one thread on each core that the process may use."""
    return _threads


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many threads one compiled op may use. It must be called before any function is compiled."""
    global _threads
    if not 0 <= num_threads <= MOST_THREADS:
        raise ValueError(f"The number of threads must be between 0 and {MOST_THREADS}, not {num_threads}.")
    if _started and num_threads != _threads:
        raise RuntimeError("The number of threads cannot change once a compiled function has run.")
    _threads = int(num_threads)


def start_threads() -> int:
    """The number to use from now on."""
    global _started
    _started = True
    return threads_wanted()


def threads_wanted() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _threads or min(cores or 1, MOST_THREADS)


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """Whether a GPU may round float32 to 10 bits of fraction in matmul and convolution. By default it may."""
    global _tensor_float_32
    _tensor_float_32 = bool(enabled)


def tensor_float_32_execution_enabled() -> bool:
    """What `enable_tensor_float_32_execution` has set."""
    return _tensor_float_32


def guards() -> bool:
    """Whether programs are compiled with guard bytes around their buffers."""
    return bool(os.environ.get("TENSORGRAPH_GUARDS"))
