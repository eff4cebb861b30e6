"""Makes a function of each kernel, and the code that calls it, on several threads if it is large."""

import contextlib
import math
from collections.abc import Collection
from typing import Any

from tensorgraph.kernels.cpu.code import Code, Reg
from tensorgraph.kernels.cpu.frame import Frame
from tensorgraph.kernels.cpu.guards import guarded
from tensorgraph.kernels.cpu.products import Product
from tensorgraph.kernels.cpu.scope import Scope
from tensorgraph.kernels.cpu.stages import Tasks, blocked, row_tasks, stage_tasks
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.kernels.cpu.tiling import Tiling
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.cost import PARALLEL_WORK, work
from tensorgraph.loops.expr import Idx, substitution
from tensorgraph.loops.nest import Nest, Stage, extents, tidied
from tensorgraph.passes.kernel import loaded_by
from tensorgraph.passes.schedule import row_size

INLINE_WORK = 4_000  # Operations up to which a kernel in a loop is written in line, to keep its values in registers.
STACK_SCRATCH = 2**16  # Bytes.
JOB = ["ptr", "i64", "i64", "i64"]  # What the pool passes: the words, a range of tasks, and the number of the thread.


def launch(frame: Frame, nest: Nest, addresses: dict[Buffer, Reg], invariant: Collection[Buffer] = ()) -> None:
    """`invariant` are the buffers that are the same in every iteration of the loop around the kernel."""
    if nest.outer:
        return _launch(frame, nest, row_tasks(nest), sum(map(work, nest.stages)), addresses)
    for stage in map(tidied, nest.stages):
        if 0 in extents(stage.vars):
            continue
        if tiling := Tiling.of(stage, frame.target):
            tasks = Product(stage, nest.unstored, tiling, invariant).tasks()
        else:
            tasks = stage_tasks(blocked(stage), nest.unstored, frame.target.vector_bytes)
        used = {*loaded_by([stage]), *(store.buffer for store in stage.stores)}  # A concat may have hundreds.
        own = {buffer: address for buffer, address in addresses.items() if buffer in used}
        with contextlib.ExitStack() as temporaries:
            for packing in tasks.once:
                memory, is_new = frame.kept_by_loop(_bytes(packing))
                with frame.code.when(is_new):
                    _fill(frame, packing, memory, own)
            for packing in tasks.before:
                size = scope_over(frame.code, own, frame.target).number(_bytes(packing))
                _fill(frame, packing, temporaries.enter_context(frame.temporary(size)), own)
            _launch(frame, nest, tasks, work(stage), own)


def _bytes(stage: Stage) -> Idx:
    buffer = stage.stores[0].buffer
    return math.prod(buffer.shape) * buffer.dtype.size


def _fill(frame: Frame, stage: Stage, memory: Reg, addresses: dict[Buffer, Reg]) -> None:
    """Computes a buffer that only one kernel knows of, and adds it to that kernel's addresses."""
    buffer = stage.stores[0].buffer
    addresses[buffer] = memory
    with guarded(scope_over(frame.code, addresses, frame.target), addresses, {buffer: math.prod(buffer.shape)}):
        launch(frame, Nest([stage]), addresses)


def scope_over(code: Code, addresses: dict[Buffer, Reg], target: Target, nest: Nest | None = None) -> Scope:
    """A scope that finds buffers at these addresses. Of a nest's `rows`, only the current row is there."""
    rows, in_row = (nest.rows, substitution(dict.fromkeys(nest.outer, 0))) if nest else ([], None)

    def address(buffer: Buffer, offset: Idx) -> tuple[Reg, Idx]:
        return addresses[buffer], in_row(offset) if in_row and buffer in rows else offset

    return Scope(code, address, target.vector_bytes)


def _launch(frame: Frame, nest: Nest, tasks: Tasks, total: Idx, addresses: dict[Buffer, Reg]) -> None:
    code, outside = frame.code, scope_over(frame.code, addresses, frame.target)
    sizes = [_scratch_bytes(buffer, nest) for buffer in tasks.scratch]
    count, cost, scratch_bytes = map(outside.number, (math.prod(tasks.shape), total, sum(sizes)))
    on_stack = isinstance(scratch_bytes, int) and scratch_bytes <= STACK_SCRATCH
    frame.spend(cost)

    def emit(code: Code, pointers: dict[Buffer, Reg], scratch: Any, begin: Any, end: Any) -> None:
        scope = scope_over(code, pointers, frame.target, nest)
        scratch = code.allocate(f"[{scratch_bytes} x i8]", 64) if on_stack else scratch
        for k, buffer in enumerate(tasks.scratch):
            pointers[buffer] = scratch.at(scope.number(sum(sizes[:k])), "i8")
        with guarded(scope, pointers, {buffer: _scratch_elements(buffer, nest) for buffer in tasks.scratch}):
            tasks.emit(scope, begin, end)

    if frame.in_loop and on_stack and isinstance(cost, int) and cost <= INLINE_WORK:
        return emit(code, dict(addresses), None, 0, count)
    inner = Code(code.module, "void", ["ptr noalias"] * (len(addresses) + 1) + ["i64", "i64"])
    alone = count == 1 or cost < PARALLEL_WORK
    span = (0, count) if alone is True and isinstance(count, int) else inner.parameters[-2:]
    emit(inner, dict(zip(addresses, inner.parameters)), inner.parameters[-3], *span)
    function = code.module.define(inner, "noinline")
    threads = 1 if alone is True else frame.threads
    with frame.temporary(0 if on_stack else scratch_bytes * threads) as scratch:
        pointers = [*addresses.values(), scratch]
        code.either(
            alone,
            lambda: code.call("void", function, *pointers, 0, count),
            lambda: _share(frame, function, pointers, scratch_bytes, count),
        )


def _share(frame: Frame, function: Reg, pointers: list[Reg], scratch_bytes: Any, count: Any) -> None:
    """Runs a kernel on the pool. The last pointer is to the scratch memory of all threads."""
    code = frame.code
    task = Code(code.module, "void", JOB)
    packed, begin, end, thread = task.parameters
    *others, scratch = [packed.at(k).load("ptr") for k in range(len(pointers))]
    task.call("void", function, *others, scratch.at(thread * packed.at(len(pointers)).load(), "i8"), begin, end)
    words = frame.words([*pointers, scratch_bytes])
    frame.call("parallel", code.module.define(task), words, count, frame.threads)


def _scratch_elements(buffer: Buffer, nest: Nest) -> Idx:
    return row_size(buffer, nest.outer if buffer in nest.rows else ())


def _scratch_bytes(buffer: Buffer, nest: Nest) -> Idx:
    return (_scratch_elements(buffer, nest) * buffer.dtype.size + 63) // 64 * 64
