"""Where the values of a running program are, and how they are handed on.

Each block is held by a numbered slot, which is null while it holds none. So whenever the program stops, on an
error too, releasing every slot frees all that it has.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tensorgraph.graph.ir import Graph, Value
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.code import Cell, Code, Module, Reg
from tensorgraph.kernels.cpu.runtime import DIMS, header_bytes
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.passes.memory import Plan, byte_count

STACK_ARENA = 2**13  # Bytes.
POLL_WORK = 2**22  # Scalar operations between two looks at the clock.


class Frame:
    """A function like main(table, arguments, callback, *buffers), as it is being written."""

    def __init__(self, plan: Plan, target: Target, module: Module, buffers: int = 0) -> None:
        self.plan, self.target = plan, target
        self.code = code = Code(module, "i64", ["ptr"] * (3 + buffers))
        self.table, self.arguments, self.callback, *self.buffers = code.parameters
        self.regions: list[Graph] = []  # Those being written, outermost first.
        self.outside: list[Graph] = []  # Those of them that are around the innermost loop.
        self._kept: list[int] = []  # Slots that the innermost loop releases when it ends.
        self._status, self._budget = Cell(code.integer(runtime.NO_MEMORY)), Cell(code.integer(POLL_WORK))
        self._last_poll = Cell(code.integer(0))
        self._slots, self._words = Reg(code, "ptr", "%slots"), Reg(code, "ptr", "%words")
        self._slot_count, self._word_count = len(plan.blocks), 0
        self._stack: dict[Value, Reg] = {}
        self.gaps: Sequence[tuple[int, float]] = ()  # Of the arena, where the current kernel's temporaries may go.
        self._arena_bytes = plan.arena_bytes
        if plan.arena_bytes <= STACK_ARENA:
            self._arena = code.allocate(f"[{plan.arena_bytes} x i8]", 64)
        else:
            self._arena = self.allocate(self.spare(), Reg(code, "i64", "%arena")).at(8)

    def close(self, attributes: str = "", name: str = "") -> Reg:
        """Ends the function."""
        code = self.code
        self._status.set(runtime.OK)
        code.label("exit")
        with code.count(0, self._slot_count) as k:
            self.release(self._slots.at(k))
        code.leave(self._status.get())
        with code.at_start():  # Only now is it known how many there are.
            code.line(f"%slots = alloca [{self._slot_count} x ptr]\n%words = alloca [{self._word_count} x i64]")
            code.line(f"%arena = add {code.integer(self._arena_bytes + 64)}, 0")
            code.clear(self._slots, 8 * self._slot_count)
        return code.module.define(code, attributes, name)

    @contextlib.contextmanager
    def lane(self, shared: Sequence[Value], attributes: str) -> Iterator[list[Reg]]:
        """For the length of a block, code goes into a function that another thread can run on this frame.

        The function takes the address of `reachable(shared)`, and is left in the list that the block gets.
        """
        names = "code", "table", "arguments", "_slots", "_arena", "_words", "_status", "_budget", "_stack"
        before, made = [getattr(self, name) for name in names], list[Reg]()
        self.code = code = Code(self.code.module, "i64", ["ptr"])
        pointers = [code.parameters[0].at(k).load("ptr") for k in range(4 + len(shared))]
        self.table, self.arguments, self._slots, self._arena, *addresses = pointers
        self._stack, self._words = dict(zip(shared, addresses)), Reg(code, "ptr", "%words")
        self._status, self._budget = Cell(code.integer(runtime.NO_MEMORY)), Cell(code.integer(0))
        yield made
        self._status.set(runtime.OK)
        code.label("exit")
        code.leave(self._status.get())
        with code.at_start():
            code.line(f"%words = alloca [{self._word_count} x i64]")
        made.append(code.module.define(code, attributes))
        vars(self).update(zip(names, before))

    def reachable(self, shared: Sequence[Value]) -> list[Reg]:
        return [self.table, self.arguments, self._slots, self._arena, *map(self.address, shared)]

    def on_stack(self, value: Value) -> bool:
        return not any(value in place for place in (self.plan.blocks, self.plan.direct, self.plan.arena))

    @property
    def threads(self) -> Reg:
        """How many one kernel may use."""
        return self.table.at(runtime.WORDS["threads"]).load()

    @property
    def allocates(self) -> bool:
        return self._slot_count > 0

    def call(self, name: str, *args: Any) -> Any:
        return runtime.call(self.table, name, self.table, *args)

    def stop_unless_ok(self, status: Reg) -> None:
        with self.code.when(status.differs(runtime.OK)):
            self._status.set(status)
            self.code.jump("exit")

    @property
    def in_loop(self) -> bool:
        return bool(self.outside)

    @contextlib.contextmanager
    def looping(self) -> Iterator[str]:
        """A loop of the program. It gives the label to jump to in order to end it."""
        before, self.outside, self._kept = (self.outside, self._kept), list(self.regions), []
        with self.code.forever() as end:
            yield end
        for number in self._kept:
            self.release(self._slots.at(number))
        self.outside, self._kept = before

    def kept_by_loop(self, size: int) -> tuple[Reg, Reg]:
        """Memory that lasts until the innermost loop ends, and whether it is still to be filled."""
        slot = self.spare()
        self._kept.append(self._slot_count - 1)
        with self.code.when(is_new := slot.load("ptr").equals(0)):
            self.allocate(slot, size + 64)
        return slot.load("ptr").at(8), is_new

    def spend(self, work: Any) -> None:
        """Counts work that is done in a loop."""
        if self.in_loop:
            self._budget.set(self._budget.get() - work)

    def poll(self) -> None:
        """Gives Ctrl-C a chance, if enough work has been done since the last."""
        with self.code.when(self._budget.get() < 0):
            self._budget.set(POLL_WORK)
            self.stop_unless_ok(runtime.call(self.table, "poll", self._last_poll.address))

    def argument(self, position: int) -> Reg:
        """It is loaded at each use, because a callback may move a variable."""
        return self.arguments.at(position).load("ptr")

    def slot(self, value: Value) -> Reg:
        return self._slots.at(self.plan.blocks[value])

    def block(self, value: Value) -> Reg:
        return self.slot(value).load("ptr")

    def spare(self) -> Reg:
        """A slot for a block that belongs to no value."""
        self._slot_count += 1
        return self._slots.at(self._slot_count - 1)

    def address(self, value: Value) -> Reg:
        """Of an array's elements."""
        if value in self.plan.blocks:
            return self.block(value).at(header_bytes(len(value.dims)), "i8")
        if value in self.plan.direct:
            return self.argument(self.plan.arguments[value])
        if value in self.plan.arena:
            return self._arena.at(self.plan.arena[value], "i8")
        if value not in self._stack:
            self._stack[value] = self.code.allocate(f"[{byte_count(value)} x i8]", 16)
        return self._stack[value]

    def number(self, size: Any) -> Any:
        return size if isinstance(size, int) else self.address(size).load()

    def truth(self, value: Value) -> Reg:
        return self.address(value).load("i8", 1).differs(0)

    def words(self, values: Sequence[Any]) -> Reg:
        """The values in memory, until this is next called."""
        self._word_count = max(self._word_count, len(values))
        for k, value in enumerate(values):
            self._words.at(k).store(value)
        return self._words

    def filled(self, slot: Reg, block: Reg) -> Reg:
        """Puts a new block into a slot. If it is null, memory has run out."""
        slot.store(block)
        self.code.jump_if(block.equals(0), "exit")
        return block

    def allocate(self, slot: Reg, size: Any) -> Reg:
        return self.filled(slot, self.call("allocate", size))

    def product(self, factors: Sequence[Any]) -> Any:
        """It saturates, so that an absurd size is refused instead of wrapping around."""
        total = math.prod(factor for factor in factors if isinstance(factor, int))
        for factor in factors:
            if not isinstance(factor, int):
                total = self.code.intrinsic("smul.fix.sat", "i64", ["i64"], total, factor, self.code.constant("i32", 0))
        return total

    def new_array(self, slot: Reg, value: Value, dims: Sequence[Any]) -> Reg:
        header = header_bytes(len(dims))
        block = self.allocate(slot, self.product([value.dtype.size, *dims]) + header)
        for axis, size in enumerate(dims):
            block.at(DIMS + axis).store(size)
        return block.at(header, "i8")

    def emptied(self, slot: Reg) -> Reg:
        block = slot.load("ptr")
        slot.store(self.code.constant("ptr", 0))
        return block

    def release(self, slot: Reg) -> None:
        self.call("release", self.emptied(slot))

    def share(self, slot: Reg, block: Reg) -> Reg:
        """Gives a slot a reference of its own to a block."""
        slot.store(block)
        runtime.retain(self.code, self.table, block)
        return slot

    @contextlib.contextmanager
    def temporary(self, size: Any) -> Iterator[Reg]:
        if size == 0:
            yield self.code.constant("ptr", 0)
        elif isinstance(size, int) and self.gaps and self.plan.arena_bytes > STACK_ARENA:
            gaps, size = self.gaps, -(-size // 64) * 64
            taken = next(start for start, end in gaps if end - start >= size)
            self.gaps = [(start + size * (start == taken), end) for start, end in gaps]
            self._arena_bytes = max(self._arena_bytes, taken + size)
            yield self._arena.at(taken, "i8")
            self.gaps = gaps
        else:
            yield self.allocate(slot := self.spare(), size + 64).at(8)
            self.release(slot)

    def held(self, values: Sequence[Value], dying: Iterable[Value]) -> list[Reg]:
        """Spare slots with a reference to each value as a block. The last use of a dying one takes its own."""
        slots, last, dying = [], {value: k for k, value in enumerate(values)}, set(dying)
        for k, value in enumerate(values):
            slots.append(slot := self.spare())
            if value not in self.plan.blocks:
                self.code.copy(self.new_array(slot, value, value.dims), self.address(value), byte_count(value))
            elif value in dying and last[value] == k:
                slot.store(self.emptied(self.slot(value)))
            else:
                self.share(slot, self.block(value))
        return slots

    def receive(self, value: Value, slot: Reg) -> None:
        """Makes the block in a spare slot the contents of a value."""
        if value in self.plan.blocks:
            self.slot(value).store(self.emptied(slot))
        else:
            data = slot.load("ptr").at(header_bytes(len(value.dims)), "i8")
            self.code.copy(self.address(value), data, byte_count(value))
            self.release(slot)

    def assign(self, targets: Sequence[Value], sources: Sequence[Value], dying: Iterable[Value]) -> None:
        """All at once, since a source may be among the targets."""
        code, pairs = self.code, list(zip(targets, sources, strict=True))
        small = {target: source for target, source in pairs if target not in self.plan.blocks}
        large = {target: source for target, source in pairs if target in self.plan.blocks}
        copies = {target: code.allocate(f"[{byte_count(target)} x i8]", 16) for target in small}
        for target, source in small.items():
            code.copy(copies[target], self.address(source), byte_count(target))
        for target, slot in zip(large, self.held(list(large.values()), dying)):
            self.receive(target, slot)
        for target in small:
            code.copy(self.address(target), copies[target], byte_count(target))
