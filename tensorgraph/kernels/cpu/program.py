"""Emits the main function of a program: its kernels in order, with If and While around them.

Each block is held by a numbered slot, which is null while it holds none. So whenever the program stops, on an
error too, releasing every slot frees all that it has.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.basics import Check, Constant, Size
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.code import Cell, Code, Module, Reg
from tensorgraph.kernels.cpu.launch import launch
from tensorgraph.kernels.cpu.runtime import DIMS, ITEMS, KIND, LENGTH, header_bytes
from tensorgraph.kernels.cpu.scope import Scope
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.loops.arrays import Routine
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.fuse import Kernel
from tensorgraph.passes.memory import Plan, fixed_bytes
from tensorgraph.primitives import lists
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.loop import While

POLL_WORK = 2**22  # Scalar operations between two looks at the clock.


class Emitted(NamedTuple):
    text: str
    routines: list[str]
    sites: list[Node]  # The checks and host nodes, by the number that the callback gets.


def emit_program(graph: Graph, plan: Plan, target: Target) -> Emitted:
    """main(table, arguments, callback). After the plan's arguments comes an array for the other results' blocks."""
    emitter = Emitter(plan, target)
    emitter.main(graph)
    return Emitted(emitter.code.module.text(), list(emitter.routines), emitter.sites)


class Emitter:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        self.code = code = Code(Module(), "i64", ["ptr"] * 3)
        self.table, self.arguments, self.callback = code.parameters
        self.sites: list[Node] = []
        self.routines: dict[str, None] = {}
        self.stack: dict[Value, Reg] = {}
        self.in_loop = False
        self.word_count = self.spare_count = 0
        self.status, self.budget = Cell(code.integer(runtime.NO_MEMORY)), Cell(code.integer(POLL_WORK))
        self.last_poll = Cell(code.integer(0))
        self.slots, self.word_memory = Reg(code, "ptr", "%slots"), Reg(code, "ptr", "%words")

    def main(self, graph: Graph) -> None:
        code, plan = self.code, self.plan
        self.arena = self.allocate(self.spare(), plan.arena_bytes + 64).at(8) if plan.arena_bytes else None
        for value in graph.inputs:
            if value in plan.blocks:
                self.slot(value).store(block := self.argument(value).load("ptr"))
                runtime.retain(self.code, self.table, block)
        self.region(graph)
        results = [value for value in dict.fromkeys(graph.outputs) if value not in plan.arguments]
        for value in dict.fromkeys(graph.outputs):
            if value in plan.arguments and value not in self.plan.direct and value.node is not None:
                code.copy(self.argument(value), self.address(value), int(fixed_bytes(value.spec)))
        held = self.held(results, results)
        for k, slot in enumerate(held):
            self.arguments.at(len(plan.arguments)).load("ptr").at(k).store(self.emptied(slot))
        self.status.set(runtime.OK)
        code.label("exit")
        count = len(plan.blocks) + self.spare_count
        with code.count(0, count) as k:
            self.release(self.slots.at(k))
        code.leave(self.status.get())
        code.at_start(f"%slots = alloca [{count} x ptr]", f"%words = alloca [{self.word_count} x i64]")
        code.at_start(f"store [{count} x ptr] zeroinitializer, ptr %slots")
        code.module.define(code, name="main")

    # Where values are.

    def argument(self, value: Value) -> Reg:
        return self.arguments.at(self.plan.arguments[value]).load("ptr")

    def slot(self, value: Value) -> Reg:
        return self.slots.at(self.plan.blocks[value])

    def block(self, value: Value) -> Reg:
        return self.slot(value).load("ptr")

    def spare(self) -> Reg:
        """A slot for a block that belongs to no value."""
        self.spare_count += 1
        return self.slots.at(len(self.plan.blocks) + self.spare_count - 1)

    def address(self, value: Value) -> Reg:
        """Of an array's elements."""
        if value in self.plan.blocks:
            return self.block(value).at(header_bytes(len(value.dims)), "i8")
        if value in self.plan.direct:
            return self.argument(value)
        if value in self.plan.arena:
            return self.arena.at(self.plan.arena[value], "i8")
        if value not in self.stack:
            self.stack[value] = self.code.allocate(f"[{int(fixed_bytes(value.spec))} x i8]", 16)
        return self.stack[value]

    def number(self, size: Any) -> Any:
        return size if isinstance(size, int) else self.address(size).load()

    def truth(self, value: Value) -> Reg:
        return self.address(value).load("i8", 1).differs(0)

    def words(self, values: Sequence[Any]) -> Reg:
        """The values in memory, until this is next called."""
        self.word_count = max(self.word_count, len(values))
        for k, value in enumerate(values):
            self.word_memory.at(k).store(value)
        return self.word_memory

    # Blocks.

    def filled(self, slot: Reg, block: Reg) -> Reg:
        slot.store(block)
        self.code.jump_if(block.equals(0), "exit")
        return block

    def allocate(self, slot: Reg, size: Any) -> Reg:
        return self.filled(slot, runtime.call(self.table, "allocate", self.table, size))

    def product(self, factors: Sequence[Any]) -> Any:
        """It saturates, so that an absurd size is refused instead of wrapping around."""
        total: Any = 1
        for factor in sorted(factors, key=lambda factor: not isinstance(factor, int)):
            exact = isinstance(total, int) and isinstance(factor, int)
            total = (
                total * factor
                if exact
                else self.code.intrinsic(
                    "smul.fix.sat", "i64", ["i64"], total, factor, self.code.constant("i32", 0)
                )
            )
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
        runtime.call(self.table, "release", self.table, self.emptied(slot))

    @contextlib.contextmanager
    def temporary(self, size: Any) -> Iterator[Reg]:
        if size == 0:
            yield self.code.constant("ptr", 0)
        else:
            yield self.allocate(slot := self.spare(), size + 64).at(8)
            self.release(slot)

    def held(self, values: Sequence[Value], dying: Sequence[Value]) -> list[Reg]:
        """Slots with a reference to each value as a block. The last use of a dying one takes its own."""
        slots = []
        for k, value in enumerate(values):
            slots.append(slot := self.spare())
            if value not in self.plan.blocks:
                size = int(fixed_bytes(value.spec))
                self.code.copy(self.new_array(slot, value, value.dims), self.address(value), size)
            elif value in set(dying) and value not in set(values[k + 1 :]):
                slot.store(self.emptied(self.slot(value)))
            else:
                slot.store(block := self.block(value))
                runtime.retain(self.code, self.table, block)
        return slots

    def receive(self, value: Value, slot: Reg) -> None:
        """Makes the block in a spare slot the contents of a value."""
        if value in self.plan.blocks:
            self.slot(value).store(self.emptied(slot))
        else:
            data = slot.load("ptr").at(header_bytes(len(value.dims)), "i8")
            self.code.copy(self.address(value), data, int(fixed_bytes(value.spec)))
            self.release(slot)

    def assign(self, targets: Sequence[Value], sources: Sequence[Value], dying: Sequence[Value]) -> None:
        """All at once, since a source may be among the targets."""
        code, pairs = self.code, list(zip(targets, sources, strict=True))
        small = [(target, source) for target, source in pairs if target not in self.plan.blocks]
        large = [(target, source) for target, source in pairs if target in self.plan.blocks]
        copies = [code.allocate(f"[{int(fixed_bytes(target.spec))} x i8]", 16) for target, _ in small]
        for copy, (target, source) in zip(copies, small):
            code.copy(copy, self.address(source), int(fixed_bytes(target.spec)))
        slots = self.held([source for _, source in large], dying)
        for value in dying:
            if value in self.plan.blocks and value not in {source for _, source in large}:
                self.release(self.slot(value))
        for slot, (target, _) in zip(slots, large):
            self.receive(target, slot)
        for copy, (target, _) in zip(copies, small):
            code.copy(self.address(target), copy, int(fixed_bytes(target.spec)))

    # Nodes.

    def region(self, graph: Graph) -> None:
        for value in self.plan.dying[graph]:
            self.release(self.slot(value))
        for node in graph.nodes:
            self.node(node, self.plan.dying[node])

    def node(self, node: Node, dying: list[Value]) -> None:
        code, args = self.code, node.args
        [result] = node.outputs[:1] or [None]
        match node.primitive:
            case Kernel():
                self.kernel(node, dying)
            case If():
                self.branch(node, dying)
            case While():
                self.loop(node, dying)
            case Check():
                with code.when(self.truth(args[0]) ^ 1):
                    self.call_host(node, self.words(list(map(self.number, args[1:]))))
            case Host():
                tensors = [x for x in args if isinstance(x, Value) and not x.spec.is_variable]
                slots, results = self.held(tensors, dying), [self.spare() for _ in node.outputs]
                self.call_host(
                    node, words := self.words([slot.load("ptr") for slot in slots] + [0] * len(results))
                )
                for k, slot in enumerate(results):
                    slot.store(words.at(len(slots) + k).load("ptr"))
                for slot in slots:
                    self.release(slot)
                for output, slot in zip(node.outputs, results):
                    self.receive(output, slot)
            case Size(axis=axis):
                self.address(result).store(self.block(args[0]).at(DIMS + axis).load())
            case lists.ListNew():
                size = self.product([8, length := self.number(args[0])])
                block = self.allocate(self.slot(result), size + 8 * ITEMS)
                block.at(KIND).store(runtime.LIST)
                block.at(LENGTH).store(length)
                code.clear(block.at(ITEMS), size)
            case lists.ListLength():
                self.address(result).store(self.block(args[0]).at(LENGTH).load())
            case lists.ListHas():
                items, index, found = (
                    self.block(args[0]),
                    code.integer(self.number(args[1])),
                    Cell(code.constant("i1", 0)),
                )
                with code.when((index >= 0) & (index < items.at(LENGTH).load())):
                    found.set(items.at(index + ITEMS).load("ptr").differs(0))
                self.address(result).store(found.get().to("zext", "i8"), 1)
            case lists.ListGet():
                runtime.retain(
                    self.code,
                    self.table,
                    item := self.block(args[0]).at(self.number(args[1]) + ITEMS).load("ptr"),
                )
                (slot := self.spare()).store(item)
                self.receive(result, slot)
            case lists.ListSet():
                items, item = map(self.emptied, self.held(args[:2], dying))
                self.filled(
                    self.slot(result),
                    runtime.call(self.table, "list_set", self.table, items, self.number(args[2]), item),
                )
            case other:
                assert isinstance(other, Constant), other
        for value in dying:
            self.release(self.slot(value))

    def call_host(self, node: Node, words: Reg) -> None:
        self.sites.append(node)
        self.stop_unless_ok(
            runtime.call(self.table, "host", self.callback, len(self.sites) - 1, words, self.arguments)
        )

    def stop_unless_ok(self, status: Reg) -> None:
        with self.code.when(status.differs(runtime.OK)):
            self.status.set(status)
            self.code.jump("exit")

    def kernel(self, node: Node, dying: list[Value]) -> None:
        kernel, code = node.primitive, self.code
        pairs = list(zip(kernel.buffers, [*node.args, *node.outputs], strict=True))
        addresses = {buffer: self.address(value) for buffer, value in pairs[kernel.reuses : len(node.args)]}
        scope = Scope(code, lambda buffer, offset: (addresses[buffer], offset), self.target.vector_bytes)
        for buffer, value in pairs[len(node.args) :]:
            if kernel.reuses and value in self.plan.blocks:
                block = self.emptied(self.held(node.args[:1], dying)[0])
                self.filled(self.slot(value), runtime.call(self.table, "unshare", self.table, block, 0))
            elif kernel.reuses:
                code.copy(self.address(value), self.address(node.args[0]), int(fixed_bytes(value.spec)))
            elif value in self.plan.blocks:
                self.new_array(self.slot(value), value, list(map(scope.number, buffer.shape)))
            addresses[buffer] = self.address(value)
        if isinstance(routine := kernel.work, Routine):
            buffers = [kernel.buffers[len(node.args)], *routine.scratch, *routine.inputs]
            name = ".".join(
                ["routine", routine.name, *(b.dtype.name for b in buffers), *"n" * len(routine.numbers)]
            )
            self.routines[name] = None
            results = code.allocate(
                "[2 x ptr]"
            )  # Numba's functions take two pointers first, for what they return.
            code.call(
                "i32",
                name,
                results,
                results.at(1),
                *map(addresses.get, buffers),
                *map(scope.number, routine.numbers),
            )
            self.spend(POLL_WORK // 64)
        else:
            launch(self, kernel.work, addresses)

    def spend(self, work: Any) -> None:
        if self.in_loop:
            self.budget.set(self.budget.get() - work)

    def branch(self, node: Node, dying: list[Value]) -> None:
        def run(region: Graph) -> None:
            self.region(region)
            own = [y for y in dict.fromkeys(region.outputs) if y.graph is region or y in set(dying)]
            self.assign(node.outputs, region.outputs, own)

        with self.code.when(self.truth(node.args[0])) as otherwise:
            run(node.primitive.then)
            otherwise()
            run(node.primitive.otherwise)

    def loop(self, node: Node, dying: list[Value]) -> None:
        code, body = self.code, node.primitive.body
        counter, carries, going = (
            self.address(body.inputs[0]),
            body.inputs[1:],
            Cell(self.truth(node.args[0])),
        )
        inside = set(body.free_values())
        self.assign(carries, node.args[1:], [x for x in dying if x.node is not node and x not in inside])
        counter.store(0)
        outside, self.in_loop = self.in_loop, True
        with code.forever() as end:
            code.jump_if(going.get() ^ 1, end)
            self.region(body)
            going.set(self.truth(body.outputs[0]))
            self.assign(
                carries, body.outputs[1:], [y for y in dict.fromkeys(body.outputs) if y.graph is body]
            )
            counter.store(counter.load() + 1)
            self.spend(64)
            with code.when(self.budget.get() < 0):
                self.budget.set(POLL_WORK)
                self.stop_unless_ok(runtime.call(self.table, "poll", self.last_poll.address))
        self.in_loop = outside
        self.assign(node.outputs, body.inputs, body.inputs)
