"""Emits the main function of a program: its kernels in order, with If and While around them."""

import collections
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.basics import Check, Constant, Size
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.kernels import fingerprint
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.code import Cell, Code, Module, Reg
from tensorgraph.kernels.cpu.frame import POLL_WORK, Frame
from tensorgraph.kernels.cpu.guards import guarded_kernel
from tensorgraph.kernels.cpu.launch import JOB, launch, scope_over
from tensorgraph.kernels.cpu.runtime import DIMS, ITEMS, KIND, LENGTH
from tensorgraph.kernels.cpu.scope import Scope, memory_type
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.loops.arrays import Buffer, ExternalCall, Routine
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.memory import Plan, byte_count
from tensorgraph.passes.order import Lanes, assigned_by
from tensorgraph.primitives import lists
from tensorgraph.primitives.branch import If
from tensorgraph.primitives.loop import While

FEW_IN_LOOP = 16  # Up to so many copies of a kernel in a loop are each written out, since they may go in line.
LONG = 1000  # Nodes from which `main` is left unoptimised, since LLVM's time grows with their square.


def sites_of(graph: Graph) -> list[Node]:
    """The checks and host nodes, by the number that the callback gets."""
    return [node for node in graph.walk() if isinstance(node.primitive, Check | Host)]


def emit_program(
    graph: Graph, plan: Plan, target: Target, kind: type["Emitter"] | None = None
) -> tuple[str, list[str]]:
    """The program's text, and the routines that it calls.

    After the plan's arguments, the program takes an array in which it leaves the blocks of the other results.
    """
    emitter = (kind or Emitter)(graph, plan, target)
    for value in graph.inputs:
        if value in plan.blocks:
            emitter.share(emitter.slot(value), emitter.argument(plan.arguments[value]).load("ptr"))
    emitter.region(graph)
    results = dict.fromkeys(graph.outputs)
    for value in results:
        if value in plan.arguments and value not in plan.direct and value.node is not None:
            emitter.code.copy(emitter.argument(plan.arguments[value]), emitter.address(value), byte_count(value))
    for k, slot in enumerate(emitter.held([value for value in results if value not in plan.arguments], results)):
        emitter.argument(len(plan.arguments)).at(k).store(emitter.emptied(slot))
    emitter.close("noinline optnone" if len(list(graph.walk())) >= LONG and not emitter.tight else "", "main")
    return emitter.code.module.text(), [
        name for name in emitter.code.module.declarations if name.startswith("routine.")
    ]


def _assigned_in(loop: Node) -> set[Value]:
    """Python code may assign any variable."""
    nodes = list(loop.primitive.body.walk())
    if any(isinstance(node.primitive, Host) for node in nodes):
        return {x for x in loop.uses() if x.spec.is_variable}
    return {x for node in nodes for x in assigned_by(node)}


class Emitter(Frame):
    def __init__(self, graph: Graph, plan: Plan, target: Target) -> None:
        super().__init__(plan, target, Module())
        self.sites = {node: k for k, node in enumerate(sites_of(graph))}
        kernels = [node.primitive for node in graph.walk() if isinstance(node.primitive, Kernel)]
        self.copies = collections.Counter(map(fingerprint.of_kernel, kernels))
        self.calls = 0  # Of launchers.
        self.tight = False  # There is a loop whose time does not go into such calls.
        self.assigned: set[Value] = set()  # The variables that the innermost loop may change.
        self.launchers: dict[str, tuple[Reg, bool]] = {}

    def region(self, graph: Graph) -> None:
        self.regions.append(graph)
        for value in self.plan.dying[graph]:
            self.release(self.slot(value))
        self.run(self.plan.steps(graph))
        self.regions.pop()

    def run(self, steps: Sequence[Node | Lanes]) -> None:
        for step in steps:
            self.lanes(step) if isinstance(step, Lanes) else self.node(step, self.plan.dying[step])
            for value in self.plan.dying[step]:
                self.release(self.slot(value))

    def lanes(self, group: Lanes) -> None:
        """The lanes are the tasks of one job for the pool. A kernel in one finds the pool in use, and runs alone."""
        values = (x for lane in group.lanes for node in lane for x in (*node.args, *node.outputs))
        shared, functions = list(filter(self.on_stack, dict.fromkeys(values))), []
        for lane in group.lanes:
            with self.lane(shared, "noinline optnone" if len(lane) >= LONG else "noinline") as function:
                self.run(lane)
            functions += function
        pointers = self.reachable(shared)
        words, job = self.words([*pointers, runtime.OK, *functions]), Code(self.code.module, "void", JOB)
        frame, begin, end, _ = job.parameters
        with job.count(begin, end) as k:
            status = job.call("i64", frame.at(k + len(pointers) + 1).load("ptr"), frame)
            with job.when(status.differs(runtime.OK)):
                runtime.atomic("xchg", frame.at(len(pointers)), status)
        self.call("parallel", job.module.define(job), words, len(functions), group.threads or self.threads)
        self.stop_unless_ok(words.at(len(pointers)).load())
        self.spend(POLL_WORK // 8)

    def node(self, node: Node, dying: list[Value]) -> None:
        match node.primitive:
            case Kernel():
                self.kernel(node, dying)
            case If():
                self.branch(node, dying)
            case While():
                self.loop(node, dying)
            case Host():
                self.host(node, dying)
            case Check():
                with self.code.when(self.truth(node.args[0]) ^ 1):
                    self.call_back(node, self.words(list(map(self.number, node.args[1:]))))
            case Size(axis=axis):
                self.address(node.outputs[0]).store(self.block(node.args[0]).at(DIMS + axis).load())
            case Constant():
                pass  # It is among the arguments.
            case _:
                self.list_op(node.primitive, node.args, node.outputs[0], dying)

    def list_op(self, primitive: Any, args: Any, result: Value, dying: list[Value]) -> None:
        code = self.code
        match primitive:
            case lists.ListNew():
                size = self.product([8, length := self.number(args[0])])
                block = self.allocate(self.slot(result), size + 8 * ITEMS)
                block.at(KIND).store(runtime.LIST)
                block.at(LENGTH).store(length)
                code.clear(block.at(ITEMS), size)
            case lists.ListLength():
                self.address(result).store(self.block(args[0]).at(LENGTH).load())
            case lists.ListHas():
                items, index = self.block(args[0]), code.integer(self.number(args[1]))
                found = Cell(code.constant("i1", 0))
                with code.when((index >= 0) & (index < items.at(LENGTH).load())):
                    found.set(items.at(index + ITEMS).load("ptr").differs(0))
                self.address(result).store(found.get().to("zext", "i8"), 1)
            case lists.ListGet():
                item = self.block(args[0]).at(self.number(args[1]) + ITEMS).load("ptr")
                self.receive(result, self.share(self.spare(), item))
            case lists.ListSet():
                items, item = map(self.emptied, self.held(args[:2], dying))
                self.filled(self.slot(result), self.call("list_set", items, self.number(args[2]), item))
            case _:
                raise NotImplementedError(primitive)

    def host(self, node: Node, dying: list[Value]) -> None:
        """The callback finds the operands' blocks in the words, and leaves those of the results after them."""
        slots = self.held([x for x in node.args if isinstance(x, Value) and not x.spec.is_variable], dying)
        words = self.words([slot.load("ptr") for slot in slots] + [0] * len(node.outputs))
        self.call_back(node, words)
        for k, output in enumerate(node.outputs):
            (slot := self.spare()).store(words.at(len(slots) + k).load("ptr"))
            self.receive(output, slot)
        for slot in slots:
            self.release(slot)

    def call_back(self, node: Node, words: Reg) -> None:
        self.stop_unless_ok(runtime.call(self.table, "host", self.callback, self.sites[node], words, self.arguments))

    def kernel(self, node: Node, dying: list[Value]) -> None:
        kernel, count, self.gaps = node.primitive, len(node.args), self.plan.gaps[node]
        pairs = list(zip(kernel.buffers, [*node.args, *node.outputs], strict=True))
        addresses = {buffer: self.address(value) for buffer, value in pairs[kernel.reuses : count]}
        scope = scope_over(self.code, addresses, self.target)
        for buffer, value in pairs[count:]:
            if kernel.reuses and value in self.plan.blocks:
                block = self.emptied(self.held(node.args[:1], dying)[0])
                self.filled(self.slot(value), self.call("unshare", block, 0))
            elif kernel.reuses:
                self.code.copy(self.address(value), self.address(node.args[0]), byte_count(value))
            elif value in self.plan.blocks:
                self.new_array(self.slot(value), value, list(map(scope.number, buffer.shape)))
            addresses[buffer] = self.address(value)
        with guarded_kernel(scope, addresses, node):
            if isinstance(kernel.work, ExternalCall):
                self.external(kernel.work, kernel.buffers[count], scope, addresses)
            elif isinstance(kernel.work, Routine):
                self.routine(kernel.work, kernel.buffers[count], scope, addresses)
            elif self.copies[fingerprint.of_kernel(kernel)] > (FEW_IN_LOOP if self.in_loop else 1):
                self.repeated(kernel, addresses)
            else:
                invariant = [b for b, x in pairs if x.graph in self.outside and x not in self.assigned]
                launch(self, kernel.work, addresses, invariant)

    def repeated(self, kernel: Kernel, addresses: dict[Buffer, Reg]) -> None:
        """All the copies of a kernel call one function, whose arguments are their buffers."""
        if (key := fingerprint.of_kernel(kernel)) not in self.launchers:
            assert not isinstance(kernel.work, Routine)
            frame = Frame(Plan(), self.target, self.code.module, len(kernel.buffers))
            launch(frame, kernel.work, dict(zip(kernel.buffers, frame.buffers)))
            self.launchers[key] = frame.close(), frame.allocates
        (launcher, may_fail), null = self.launchers[key], self.code.constant("ptr", 0)
        status = self.code.call(
            "i64", launcher, self.table, null, null, *[addresses.get(b, null) for b in kernel.buffers]
        )
        if may_fail:
            self.stop_unless_ok(status)
        self.spend(POLL_WORK)
        self.calls += 1

    def routine(self, routine: Routine, result: Buffer, scope: Scope, addresses: dict[Buffer, Reg]) -> None:
        buffers = [result, *routine.scratch, *routine.inputs]
        name = ".".join(["routine", routine.name, *(b.dtype.name for b in buffers), *"n" * len(routine.numbers)])
        unused = self.code.allocate("[2 x ptr]")  # Numba's functions first take pointers for a result and an error.
        numbers = map(scope.number, routine.numbers)
        self.code.call("i32", name, unused, unused.at(1), *map(addresses.get, buffers), *numbers)
        self.spend(POLL_WORK // 64)

    def external(self, call: ExternalCall, result: Buffer, scope: Scope, addresses: dict[Buffer, Reg]) -> None:
        *pointers, status = [addresses[buffer] for buffer in (*call.inputs, result, *call.scratch)]
        kind = memory_type([result, *call.scratch][-1].dtype)
        status.store(self.code.call(kind, call.name, *pointers, *map(scope.number, call.numbers)), 4)
        self.spend(POLL_WORK // 64)

    def branch(self, node: Node, dying: list[Value]) -> None:
        def run(region: Graph) -> None:
            self.region(region)
            self.assign(node.outputs, region.outputs, [*dying, *(y for y in region.outputs if y.graph is region)])

        then, otherwise = node.primitive.regions
        self.code.either(self.truth(node.args[0]), lambda: run(then), lambda: run(otherwise))

    def loop(self, node: Node, dying: list[Value]) -> None:
        code, body = self.code, node.primitive.body
        counter, carries, going = self.address(body.inputs[0]), body.inputs[1:], Cell(self.truth(node.args[0]))
        self.assign(carries, node.args[1:], set(dying).difference(body.free_values()))
        counter.store(0)
        calls, assigned, self.assigned = self.calls, self.assigned, _assigned_in(node)
        with self.looping() as end:
            code.jump_if(going.get() ^ 1, end)
            self.region(body)
            going.set(self.truth(body.outputs[0]))
            self.assign(carries, body.outputs[1:], [y for y in body.outputs if y.graph is body])
            counter.store(counter.load() + 1)
            self.spend(64)
            self.poll()
        self.tight |= self.calls - calls < LONG // 4
        self.assigned = assigned
        self.assign(node.outputs, body.inputs, body.inputs)
