"""The run time's functions that talk to CPython: the way in, and the ways back."""

import contextlib
from collections.abc import Iterator, Sequence

from tensorgraph.kernels.cpu.code import Cell, Code, Reg
from tensorgraph.kernels.cpu.runtime import NOT_CONTIGUOUS, OK, RAISED
from tensorgraph.kernels.cpu.threads import now

# Where NumPy's PyArrayObject has these fields, in bytes after the object's head. They are part of its ABI.
ARRAY_DATA, ARRAY_FLAGS = object.__basicsize__, object.__basicsize__ + 48
CONTIGUOUS_AND_ALIGNED = 0x101
POLL_NANOSECONDS = 10**8
POLL_KEY = 0x706F6C6C  # In the dict of a thread's state, for a function that `poll` calls.


def _int(code: Code, number: Reg | int) -> Reg:
    return code.call("ptr", "PyLong_FromLongLong", number)


@contextlib.contextmanager
def _holding_gil(code: Code) -> Iterator[None]:
    thread = code.call("i32", "PyGILState_Ensure")
    yield
    code.call("void", "PyGILState_Release", thread)


def enter(code: Code, program: Reg, objects: Reg, count: Reg) -> None:
    """A built-in function of (callback, *arrays). Its `self` is an array of the program's and the table's address.

    It returns the program's status.
    """
    addresses = program.at(ARRAY_DATA, "i8").load("ptr")
    arguments = code.emit("ptr", f"alloca ptr, {count}")
    with code.count(1, count) as k:
        array = objects.at(k).load("ptr")
        with code.when(is_contiguous(array) ^ 1):
            code.leave(_int(code, NOT_CONTIGUOUS))
        arguments.at(k - 1).store(array.at(ARRAY_DATA, "i8").load("ptr"))
    context = [addresses.at(1).load("ptr"), arguments, objects.load("ptr")]
    status = run_program(addresses.load("ptr"), context, False)
    with code.when(status.equals(RAISED)):
        code.leave(code.constant("ptr", 0))
    code.leave(_int(code, status))


def is_contiguous(array: Reg) -> Reg:
    return (array.at(ARRAY_FLAGS, "i8").load("i32", 4) & CONTIGUOUS_AND_ALIGNED).equals(CONTIGUOUS_AND_ALIGNED)


def run_program(program: Reg, context: Sequence[Reg], keeps_gil: Reg | bool) -> Reg:
    """Gives the program's status."""
    code, status = program.code, program.code.allocate("i64")

    def run() -> None:
        code.call("i32", program, status, code.allocate("ptr"), *context)  # As Numba's functions are called.

    def run_without_gil() -> None:
        thread = code.call("ptr", "PyEval_SaveThread")
        run()
        code.call("void", "PyEval_RestoreThread", thread)

    code.either(keeps_gil, run, run_without_gil)
    return status.load()


def host(code: Code, callback: Reg, site: Reg, words: Reg, arguments: Reg) -> None:
    """Calls callback((site, words, arguments)). If it raises, the exception stays set for `enter` to return."""
    with _holding_gil(code):
        packed = code.call("ptr", "PyTuple_New", 3)
        for k, number in enumerate([site, words.to("ptrtoint", "i64"), arguments.to("ptrtoint", "i64")]):
            code.call("i32", "PyTuple_SetItem", packed, k, _int(code, number))
        result = code.call("ptr", "PyObject_CallObject", callback, packed)
        for used in (packed, result):
            code.call("void", "Py_DecRef", used)
    code.leave(code.select(result.equals(0), RAISED, OK))


def drop(code: Code, held: Reg) -> None:
    """Drops a reference to an object, on any thread."""
    with _holding_gil(code):
        code.call("void", "Py_DecRef", held)


def poll(code: Code, last: Reg) -> None:
    """Lets Python handle signals such as Ctrl-C, if it has not had the chance for a while."""
    status, time = Cell(code.integer(OK)), now(code)
    with code.when(last.load().equals(0)):
        last.store(time)
    with code.when(time - last.load() > POLL_NANOSECONDS):
        with _holding_gil(code):
            status.set(code.select(code.call("i32", "PyErr_CheckSignals") < 0, RAISED, OK))
            with code.when(status.get().equals(OK)):  # Only the main thread gets signals.
                key = _int(code, POLL_KEY)
                check = code.call("ptr", "PyDict_GetItem", code.call("ptr", "PyThreadState_GetDict"), key)
                code.call("void", "Py_DecRef", key)
                with code.when(check.differs(0)):
                    result = code.call("ptr", "PyObject_CallNoArgs", check)
                    status.set(code.select(result.equals(0), RAISED, OK))
                    code.call("void", "Py_DecRef", result)
        last.store(now(code))
    code.leave(status.get())
