"""The native function that sums a vector over the workers. Eager ops and compiled programs both call it.

It holds MPI's addresses and handles, so it is compiled in each process and never cached.
"""

import ctypes
from typing import Any

import llvmlite.binding as llvm

from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.errors import AbortedError
from tensorgraph.kernels import loader
from tensorgraph.kernels.cpu import target
from tensorgraph.kernels.cpu.code import Cell, Code, Module, Reg
from tensorgraph.primitives.native import External

FINISHED = 0  # The signature of a worker whose program has ended.
SPINS, POLLS = 500, 10_000  # After so many polls a worker yields its core, and then, unless all have come, sleeps.
NAP_MICROSECONDS = 100
TICK = 2**20  # Each exchange takes the workers' clock to the next multiple of this.
_ENDED, _ELSEWHERE, _TOO_LONG = 1, 2, 3


class Exchange(External):
    """`(x, total, count, signature)`. The workers first compare signatures and counts, in a message of fixed type.

    So one that is doing something else makes all of them raise, where MPI would hang or add the wrong things.
    """

    def __init__(self, mpi: Any, comm: Any, clock: ctypes.c_int64, dtype: DType) -> None:
        self._mpi, self._comm, self._library = mpi, comm, ctypes.CDLL(mpi.__file__)
        code = Code(Module(), "i32", ["ptr", "ptr", "i64", "i64"])
        ticks = code.integer(ctypes.addressof(clock)).to("inttoptr", "ptr")
        ticks.store((ticks.load() | (TICK - 1)) + 1)
        self._emit(code, mpi.Datatype.fromcode(dtype.numpy.char))
        code.module.define(code, name="exchange")
        with loader.lock:
            machine_code = target.host().machine().emit_object(llvm.parse_assembly(code.module.text()))
            address, self._loaded = loader.link([machine_code], "exchange")
        super().__init__("The collective op AllReduce", f"imported.all_reduce_{dtype.name}", address)

    def _emit(self, code: Code, kind: Any) -> None:
        x, total, count, signature = code.parameters
        with code.when(count >= 2**31):
            code.leave(code.constant("i32", _TOO_LONG))
        mine, all_ = code.allocate("[2 x i64]"), code.allocate("[2 x i64]")
        mine.store(word := signature * 2**31 + count)
        mine.at(1).store(word * -1)
        self._reduce(code, [mine, all_, 2], self._mpi.INT64_T, self._mpi.MAX, may_sleep=True)
        greatest, least = all_.load(), all_.at(1).load() * -1
        with code.when(least.differs(greatest)):
            code.leave(code.select(least.equals(FINISHED), _ENDED, _ELSEWHERE).to("trunc", "i32"))
        self._reduce(code, [x, total, count], kind, self._mpi.SUM, may_sleep=False)
        code.leave(code.constant("i32", 0))

    def _reduce(self, code: Code, arguments: list[Any], kind: Any, op: Any, may_sleep: bool) -> None:
        """MPI's own waiting would keep a core from the very worker that it waits for.

        A handle is an int or a pointer, and in a register either does as 64 bits.
        """
        request, done, status = code.allocate("i64"), code.allocate("i32"), code.allocate("[16 x i64]")
        handles = [ctypes.c_int64(x.handle).value for x in (kind, op, self._comm)]
        code.call("i32", self._function(code, "MPI_Iallreduce"), *arguments, *handles, request)
        polls = Cell(code.integer(0))
        with code.forever() as end:
            code.call("i32", self._function(code, "MPI_Test"), request, done, status)
            code.jump_if(done.load("i32", 4).differs(0), end)
            polls.set(polls.get() + 1)
            with code.when(polls.get() > SPINS):
                code.either(
                    may_sleep and polls.get() > POLLS,
                    lambda: code.call("i32", "usleep", NAP_MICROSECONDS),
                    lambda: code.call("i32", "sched_yield"),
                )

    def _function(self, code: Code, name: str) -> Reg:
        return code.integer(ctypes.cast(self._library[name], ctypes.c_void_p).value).to("inttoptr", "ptr")

    def error(self, status: int) -> BaseException:
        if status == _TOO_LONG:
            return ValueError("A tensor that passes between workers must have fewer than 2**31 elements.")
        what = "has ended its program" if status == _ENDED else "is at another collective op, or has another shape"
        return AbortedError(
            None,
            None,
            f"Worker {self._comm.rank} is waiting for the others, but one of them {what}. All workers must make the "
            "same variables, run the same steps and read the same metrics, in the same order.",
        )
