"""The thread pool, as native code.

A job is a number of tasks, cut into shares. The caller takes shares from the front and the workers from the
back, so each tends to meet the same data again, and nobody waits for a worker that has not begun. A caller that
finds the pool in use does its job alone. An idle worker spins briefly and then sleeps.
"""

import sys

from tensorgraph.kernels.cpu.code import Cell, Code, Reg
from tensorgraph.kernels.cpu.runtime import POOL_WORDS, WORDS, atomic, peek

# The words of the pool. SHARES holds the next share from the front, above it the end of those left,
# and above that how many threads may join.
IN_USE, STARTED, NUMBERED, SLEEPING, FUNCTION, ARGUMENTS, TASKS, SHARE_COUNT, STOPPING = range(9)
SHARES, DONE, MUTEX, WAKE = 16, 24, 32, 48
SHARES_PER_THREAD = 4
SPIN_NANOSECONDS, LATE_NANOSECONDS = 200_000, 30_000


def now(code: Code) -> Reg:
    """Nanoseconds on the monotonic clock."""
    time = code.allocate("[2 x i64]")
    code.call("i32", "clock_gettime", code.constant("i32", 6 if sys.platform == "darwin" else 1), time)
    return time.load() * 10**9 + time.at(1).load()


def _has_shares(shares: Reg, thread: Reg) -> Reg:
    return ((shares & 0xFFFF) < (shares >> 16 & 0xFFFF)) & (thread < shares >> 32)


def _work(code: Code, pool: Reg, thread: Reg, from_front: bool) -> None:
    """Does shares until none is left. The job cannot end, and so cannot change, while one is held."""
    with code.forever() as end:
        shares = peek(pool.at(SHARES))
        code.jump_if(_has_shares(shares, thread) ^ 1, end)
        fewer = shares + 1 if from_front else shares - (1 << 16)
        pair = code.emit("{i64, i1}", f"cmpxchg {pool.at(SHARES)}, {shares}, {fewer} seq_cst seq_cst")
        with code.when(code.emit("i1", f"extractvalue {pair}, 1")):
            share = (shares if from_front else fewer >> 16) & 0xFFFF
            tasks, count = pool.at(TASKS).load(), pool.at(SHARE_COUNT).load()
            bounds = tasks * share // count, tasks * (share + 1) // count
            code.call("void", pool.at(FUNCTION).load("ptr"), pool.at(ARGUMENTS).load("ptr"), *bounds, thread)
            atomic("add", pool.at(DONE), 1)


def _worker(code: Code, table: Reg) -> None:
    pool = table.at(WORDS["pool"])
    thread = atomic("add", pool.at(NUMBERED), 1) + 1
    with code.forever():
        with code.when(peek(pool.at(STOPPING)).differs(0)):
            code.leave(code.constant("ptr", 0))
        _work(code, pool, thread, from_front=False)
        deadline = now(code) + SPIN_NANOSECONDS
        with code.forever() as awake:
            with code.count(0, 2**13):
                code.jump_if(_has_shares(peek(pool.at(SHARES)), thread), awake)
            code.call("i32", "sched_yield")  # If another thread wants this core, the best time is between jobs.
            with code.when(now(code) > deadline):
                code.call("i32", "pthread_mutex_lock", pool.at(MUTEX))
                atomic("add", pool.at(SLEEPING), 1)
                with code.when(peek(pool.at(STOPPING)).equals(0) & (_has_shares(peek(pool.at(SHARES)), thread) ^ 1)):
                    code.call("i32", "pthread_cond_wait", pool.at(WAKE), pool.at(MUTEX))
                atomic("sub", pool.at(SLEEPING), 1)
                code.call("i32", "pthread_mutex_unlock", pool.at(MUTEX))
                code.jump(awake)


def _wait(code: Code, pool: Reg, count: Reg, start: Reg) -> None:
    """A worker that is late has lost its core to another process. Sleeping lets it finish on this one."""
    finished = now(code)
    deadline = finished + ((finished - start) >> 1) + LATE_NANOSECONDS
    with code.forever() as done:
        with code.count(0, 1024):
            code.jump_if(peek(pool.at(DONE)).equals(count), done)
        with code.when(now(code) > deadline):
            code.call("i32", "usleep", code.constant("i32", 20))


def _wake(code: Code, pool: Reg) -> None:
    code.call("i32", "pthread_mutex_lock", pool.at(MUTEX))
    code.call("i32", "pthread_cond_broadcast", pool.at(WAKE))
    code.call("i32", "pthread_mutex_unlock", pool.at(MUTEX))


def parallel(code: Code, table: Reg, function: Reg, arguments: Reg, tasks: Reg, threads: Reg) -> None:
    """Calls function(arguments, begin, end, thread) on ranges that cover the tasks, on at most so many threads."""
    pool, null = table.at(WORDS["pool"]), code.constant("ptr", 0)
    alone = Cell((threads < 2) | (tasks < 2))
    with code.when(alone.get() ^ 1):
        alone.set(atomic("xchg", pool.at(IN_USE), 1).differs(0))
    with code.when(alone.get()):
        code.call("void", function, arguments, 0, tasks, 0)
        code.leave()
    worker = Code(code.module, "ptr", ["ptr"])
    _worker(worker, *worker.parameters)
    with code.count(pool.at(STARTED).load(), threads - 1) as k:
        handle = table.at(WORDS["workers"]).at(k)
        with code.when(code.call("i32", "pthread_create", handle, null, code.module.define(worker), table).differs(0)):
            handle.store(0)
        pool.at(STARTED).store(threads - 1)
    count = code.minimum(tasks, threads * SHARES_PER_THREAD)
    for word, value in [(FUNCTION, function), (ARGUMENTS, arguments), (TASKS, tasks), (SHARE_COUNT, count), (DONE, 0)]:
        pool.at(word).store(value)
    atomic("xchg", pool.at(SHARES), (count << 16) + (threads << 32))
    start = now(code)
    with code.when(peek(pool.at(SLEEPING)) > 0):
        _wake(code, pool)
    _work(code, pool, code.integer(0), from_front=True)
    _wait(code, pool, count, start)
    atomic("xchg", pool.at(IN_USE), 0)


def stop(code: Code, table: Reg) -> None:
    """Ends the workers of an idle pool, and waits for them."""
    pool = table.at(WORDS["pool"])
    atomic("xchg", pool.at(STOPPING), 1)
    _wake(code, pool)
    with code.count(0, pool.at(STARTED).load()) as k:
        handle = table.at(WORDS["workers"]).at(k).load()
        with code.when(handle.differs(0)):
            code.call("i32", "pthread_join", handle, code.constant("ptr", 0))


def reset(code: Code, table: Reg) -> None:
    """Makes a pool that has no workers yet: at the start, and in the child of a fork."""
    pool, null = table.at(WORDS["pool"]), code.constant("ptr", 0)
    code.clear(pool, 8 * POOL_WORDS)
    code.call("i32", "pthread_mutex_init", pool.at(MUTEX), null)
    code.call("i32", "pthread_cond_init", pool.at(WAKE), null)
    with code.when(atomic("xchg", table.at(WORDS["lock"]), 0).differs(0)):  # A thread was changing the free lists.
        code.clear(table.at(WORDS["cached"]), 8 * (WORDS["pool"] - WORDS["cached"]))
