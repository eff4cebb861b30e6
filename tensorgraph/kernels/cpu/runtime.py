"""What programs need besides their own code, as native functions in one table.

Memory comes in blocks, whose references are counted and which go back to free lists, so that a steady call
neither calls malloc nor touches a fresh page. A block is a header and then its data.
"""

import sys
from collections.abc import Callable
from typing import Any

from tensorgraph.kernels.cpu.code import Cell, Code, Module, Reg
from tensorgraph.kernels.settings import MOST_THREADS

REFERENCES, CLASS, KIND, BYTES, EXTRA, DIMS = range(6)  # The words of a header. The sizes follow from DIMS on.
ARRAY, LIST, OBJECT = range(3)  # The kinds.
OBJECT_WORD = LENGTH = EXTRA
ITEMS = 8  # The word at which a list's data starts.

OK, RAISED, NO_MEMORY, NOT_CONTIGUOUS = range(4)  # What a program returns.
CACHED_BYTES = 2**30  # The most that the free lists hold.
CLASSES = 256
POOL_WORDS = 64
HUGE_PAGE = 2**21

# The words of the table: functions, and then the state that they share.
SIGNATURES = {
    "allocate": ("ptr", "ptr i64"),
    "retain": ("void", "ptr ptr"),
    "release": ("void", "ptr ptr"),
    "unshare": ("ptr", "ptr ptr i64"),
    "list_set": ("ptr", "ptr ptr i64 ptr"),
    "drain": ("void", "ptr"),
    "parallel": ("void", "ptr ptr ptr i64 i64"),
    "reset": ("void", "ptr"),
    "stop": ("void", "ptr"),
    "drop": ("void", "ptr"),
    "host": ("i64", "ptr i64 ptr ptr"),
    "poll": ("i64", "ptr"),
    "enter": ("ptr", "ptr ptr i64"),
    "call": ("ptr", "ptr ptr i64"),
    "unchanged": ("ptr", "ptr ptr i64"),
}
WORDS = {name: k for k, name in enumerate([*SIGNATURES, "threads", "lock", "in_use", "cached", "free"])}
WORDS["pool"] = WORDS["free"] + CLASSES
WORDS["workers"] = WORDS["pool"] + POOL_WORDS
TABLE_WORDS = WORDS["workers"] + MOST_THREADS


def header_bytes(rank: int) -> int:
    return -(-(DIMS + rank) // 8) * 64


def call(table: Reg, name: str, *args: Any) -> Any:
    return table.code.call(SIGNATURES[name][0], table.at(WORDS[name]).load("ptr"), *args)


def atomic(op: str, address: Reg, value: Any) -> Reg:
    return address.code.emit("i64", f"atomicrmw {op} {address}, {address.code.integer(value)} seq_cst")


def peek(address: Reg) -> Reg:
    return address.code.emit("i64", f"load atomic i64, {address} seq_cst, align 8")


def retain(code: Code, table: Reg, block: Reg) -> None:
    """Adds a reference to a block, which may be null."""
    with code.when(block.differs(0)):
        atomic("add", block.at(REFERENCES), 1)


def _lock(table: Reg) -> None:
    with table.code.forever() as locked:
        table.code.jump_if(atomic("xchg", table.at(WORDS["lock"]), 1).equals(0), locked)
        table.code.call("i32", "sched_yield")


def _unlock(table: Reg) -> None:
    table.code.line(f"store atomic i64 0, {table.at(WORDS['lock'])} release, align 8")


def _class_bytes(number: Reg) -> Reg:
    """Four classes to each doubling, so that at most a fifth of a block is wasted."""
    return ((number & 3) + 5) << (number >> 2)


def allocate(code: Code, table: Reg, size: Reg) -> None:
    """A block of so many bytes, header included, with one reference. Null if there is no memory."""
    null = code.constant("ptr", 0)
    with code.when((size < 0) | (size > 2**46)):
        code.leave(null)
    shift = 61 - code.intrinsic("ctlz", "i64", ["i64"], size - 1, code.constant("i1", 0))
    number = shift * 4 + ((size - 1) >> shift & 3)
    head, cached, room = table.at(WORDS["free"]).at(number), table.at(WORDS["cached"]), _class_bytes(number)
    _lock(table)
    found = Cell(head.load("ptr"))
    with code.when(found.get().differs(0)) as otherwise:
        head.store(found.get().load("ptr"))
        cached.store(cached.load() - room)
        _unlock(table)
        otherwise()
        _unlock(table)
        huge = room >= 2 * HUGE_PAGE
        with code.when(
            code.call("i32", "posix_memalign", found.address, code.select(huge, HUGE_PAGE, 64), room).differs(0)
        ):
            code.leave(null)
        if sys.platform == "linux":
            with code.when(huge):
                code.call("i32", "madvise", found.get(), room, code.constant("i32", 14))  # MADV_HUGEPAGE
    block = found.get()
    atomic("add", table.at(WORDS["in_use"]), room)
    for word, value in [(REFERENCES, 1), (CLASS, number), (KIND, ARRAY), (BYTES, size)]:
        block.at(word).store(value)
    code.leave(block)


def release(code: Code, table: Reg, block: Reg) -> None:
    """Drops a reference to a block, which may be null."""
    with code.when(block.equals(0)):
        code.leave()
    with code.when(atomic("sub", block.at(REFERENCES), 1) > 1):
        code.leave()
    kind, number = block.at(KIND).load(), block.at(CLASS).load()
    with code.when(kind.equals(LIST)), code.count(0, block.at(LENGTH).load()) as k:
        call(table, "release", table, block.at(k + ITEMS).load("ptr"))
    with code.when(kind.equals(OBJECT)):
        call(table, "drop", block.at(OBJECT_WORD).load("ptr"))
    head, cached = table.at(WORDS["free"]).at(number), table.at(WORDS["cached"])
    atomic("sub", table.at(WORDS["in_use"]), _class_bytes(number))
    _lock(table)
    with code.when((total := cached.load() + _class_bytes(number)) <= CACHED_BYTES) as otherwise:
        block.store(head.load("ptr"))
        head.store(block)
        cached.store(total)
        _unlock(table)
        otherwise()
        _unlock(table)
        code.call("void", "free", block)


def unshare(code: Code, table: Reg, block: Reg, size: Reg) -> None:
    """Trades a reference for the only one to a block with the same contents and at least `size` bytes."""
    old = block.at(BYTES).load()
    with code.when(peek(block.at(REFERENCES)).equals(1) & (size <= old)):
        code.leave(block)
    copy = call(table, "allocate", table, code.select(size <= old, old, size * 2))
    with code.when(copy.differs(0)):
        copy.at(KIND).store(kind := block.at(KIND).load())
        code.copy(copy.at(EXTRA), block.at(EXTRA), old - 8 * EXTRA)
        with code.when(kind.equals(LIST)), code.count(0, block.at(LENGTH).load()) as k:
            retain(code, table, block.at(k + ITEMS).load("ptr"))
    call(table, "release", table, block)
    code.leave(copy)


def list_set(code: Code, table: Reg, items: Reg, index: Reg, item: Reg) -> None:
    """Trades references to a list and an item for one to the list with that item."""
    items = call(table, "unshare", table, items, (code.minimum(index, 2**50) + ITEMS + 1) * 8)
    with code.when(items.equals(0)) as otherwise:
        call(table, "release", table, item)
        otherwise()
        with code.when(index >= (length := items.at(LENGTH).load())):
            code.clear(items.at(length + ITEMS), (index + 1 - length) * 8)
            items.at(LENGTH).store(index + 1)
        call(table, "release", table, (slot := items.at(index + ITEMS)).load("ptr"))
        slot.store(item)
    code.leave(items)


def drain(code: Code, table: Reg) -> None:
    """Gives the memory of the free lists back, once nothing else uses the table."""
    with code.count(0, CLASSES) as number, code.forever() as empty:
        head = table.at(WORDS["free"]).at(number)
        code.jump_if((block := head.load("ptr")).equals(0), empty)
        head.store(block.load("ptr"))
        code.call("void", "free", block)


def define(module: Module, functions: list[Callable[..., None]]) -> None:
    """Adds the functions, and a `main` that puts them into the table."""
    main = Code(module, "i64", ["ptr"] * 3)
    for function in functions:
        result, parameters = SIGNATURES[function.__name__]
        code = Code(module, result, parameters.split())
        function(code, *code.parameters)
        main.parameters[0].at(WORDS[function.__name__]).store(module.define(code, "noinline"))
    main.leave(OK)
    module.define(main, name="main")
