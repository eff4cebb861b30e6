"""Which scheduler orders the kernels of a program, and how many may run at once."""

import functools
from typing import Any

from tensorgraph.graph.bounded import forget_code
from tensorgraph.kernels import plugins
from tensorgraph.kernels.settings import MOST_THREADS, threads_wanted
from tensorgraph.passes.order import Scheduler
from tensorgraph.passes.schedulers import parallel, sequential

_between_ops, _scheduler = 0, "parallel"
SCHEDULERS: dict[str, Scheduler] = {"sequential": sequential, "parallel": parallel}


def register_scheduler(name: str, scheduler: Scheduler | None = None) -> Any:
    """Offers `scheduler(tasks, threads)` to `tf.config.threading.set_scheduler`. Without one it is a decorator.

    It is called for a function's body, and for that of each branch and loop, when they are compiled for the CPU.
    It returns the steps in order. A step is a task, or a list of lanes that run at the same time. A lane is a list
    of tasks that one thread runs in turn.
    """
    if isinstance(name, str) and scheduler is None:
        return functools.partial(register_scheduler, name)
    if not isinstance(name, str) or not callable(scheduler):
        raise TypeError(f"register_scheduler takes a name and a function, not {name!r} and {scheduler!r}.")
    if name in ("sequential", "parallel"):
        raise ValueError(f"The scheduler {name!r} is built in. Choose another name.")
    SCHEDULERS[name] = scheduler
    if name == _scheduler:
        forget_code()
    return scheduler


def set_scheduler(name: str) -> None:
    """Chooses what orders the kernels of compiled functions: "parallel", "sequential" or a registered one."""
    global _scheduler
    plugins.load()
    if name not in SCHEDULERS:
        raise ValueError(f"There is no scheduler called {name!r}. There are: {', '.join(map(repr, SCHEDULERS))}.")
    if name != _scheduler:
        _scheduler = name
        forget_code()


def get_scheduler() -> str:
    """The name of the scheduler in use."""
    return _scheduler


def scheduling() -> tuple[Scheduler, int, int] | None:
    """The arguments of the pass `order`, unless it would change nothing."""
    scheduler, threads = SCHEDULERS[_scheduler], min(_between_ops, MOST_THREADS) or threads_wanted()
    idle = scheduler is sequential or (scheduler is parallel and threads == 1)
    return None if idle else (scheduler, threads, _between_ops and threads)


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Sets how many kernels may run at the same time. With 0, it is as many as the threads of one op."""
    global _between_ops
    if num_threads < 0:
        raise ValueError(f"The number of threads must not be negative, but it is {num_threads}.")
    if num_threads != _between_ops:
        _between_ops = int(num_threads)
        forget_code()


def get_inter_op_parallelism_threads() -> int:
    """The number that was set, or 0."""
    return _between_ops
