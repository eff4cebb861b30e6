"""Makes a function of each kernel, and the code that calls it, on several threads if it is large."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.code import Code, Reg
from tensorgraph.kernels.cpu.products import product_tasks
from tensorgraph.kernels.cpu.scope import Scope
from tensorgraph.kernels.cpu.stages import Tasks, row_tasks, stage_tasks, tidied
from tensorgraph.kernels.cpu.target import Target
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Idx, substitution, upper_bound, vars_of
from tensorgraph.loops.nest import Nest, Stage, extents
from tensorgraph.passes.schedule import row_size

PARALLEL_WORK = 100_000  # Scalar operations from which another thread is worth waking.
INLINE_WORK = 4_000  # Up to here a kernel in a loop is written in line, so that its values stay in registers.
STACK_SCRATCH = 2**16  # Bytes.
_COSTS = {"exp": 12, "expm1": 16, "tanh": 16, "sigmoid": 16, "log": 20, "log1p": 24, "div": 4, "sqrt": 4}
_COSTS |= dict.fromkeys(["const", "var", "size", "index"], 0)
_COSTS |= dict.fromkeys(
    "pow sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh erf erfc lgamma".split(), 200
)


class Caller(Protocol):
    code: Code
    table: Reg
    target: Target
    in_loop: bool

    def temporary(self, size: Any) -> Any:
        """A context with memory of so many bytes."""

    def words(self, values: Sequence[Any]) -> Reg: ...

    def spend(self, work: Any) -> None: ...


def launch(caller: Caller, nest: Nest, addresses: dict[Buffer, Reg]) -> None:
    target = caller.target
    if nest.outer:
        return _launch(caller, nest, row_tasks(nest), nest.stages, addresses)
    for stage in map(tidied, nest.stages):
        if 0 not in extents(stage.vars):
            tasks = product_tasks(stage, nest.unstored, target) or stage_tasks(
                stage, nest.unstored, target.vector_bytes
            )
            _launch(caller, nest, tasks, [stage], addresses)


def _work(stage: Stage) -> Idx:
    """Roughly how many scalar operations a stage takes."""
    each: Idx = sum(_COSTS.get(expr.op, 1) for expr in stage.expressions())
    for reduction in stage.reductions()[:1]:
        steps = math.prod(upper_bound(size) if vars_of(size) else size for size in extents(reduction.args[1]))
        each = each + steps * (1 if len(reduction.args) == 4 else each)
    return each * math.prod(extents(stage.vars))


def _launch(
    caller: Caller, nest: Nest, tasks: Tasks, stages: Sequence[Stage], addresses: dict[Buffer, Reg]
) -> None:
    code, width = caller.code, caller.target.vector_bytes
    outside = Scope(code, lambda buffer, offset: (addresses[buffer], offset), width)
    sizes = [_scratch_bytes(buffer, nest) for buffer in tasks.scratch]
    total, work = sum(sizes), sum(map(_work, stages))
    on_stack = isinstance(total, int) and total <= STACK_SCRATCH
    count = outside.number(math.prod(tasks.shape))
    caller.spend(outside.number(work))

    def emit(code: Code, pointers: dict[Buffer, Reg], scratch: Reg | None, begin: Any, end: Any) -> None:
        in_row = substitution(dict.fromkeys(nest.outer, 0))
        scope = Scope(
            code, lambda b, offset: (pointers[b], in_row(offset) if b in nest.rows else offset), width
        )
        for k, buffer in enumerate(tasks.scratch):
            own = (
                code.allocate(f"[{sizes[k]} x i8]", 64)
                if scratch is None
                else scratch.at(scope.number(sum(sizes[:k])), "i8")
            )
            pointers[buffer] = own
        tasks.emit(scope, begin, end)

    if (
        caller.in_loop
        and on_stack
        and isinstance(work, int)
        and work <= INLINE_WORK
        and isinstance(count, int)
    ):
        return emit(code, dict(addresses), None, 0, count)
    inner = Code(code.module, "void", ["ptr noalias"] * (len(addresses) + 1) + ["i64", "i64"])
    *pointers, scratch, begin, end = inner.parameters
    emit(inner, dict(zip(addresses, pointers)), None if on_stack else scratch, begin, end)
    function = code.module.define(inner, "noinline")
    shared = count != 1 and not (isinstance(work, int) and work < PARALLEL_WORK)
    each = 0 if on_stack else outside.number(total)
    copies = caller.table.at(runtime.WORDS["threads"]).load() if shared else 1
    with caller.temporary(0 if on_stack else each * copies) as memory:
        if not shared:
            code.call("void", function, *addresses.values(), memory, 0, count)
        elif isinstance(work, int):
            _share(caller, function, [*addresses.values(), memory], each, count)
        else:
            with code.when(outside.number(work) < PARALLEL_WORK) as otherwise:
                code.call("void", function, *addresses.values(), memory, 0, count)
                otherwise()
                _share(caller, function, [*addresses.values(), memory], each, count)


def _share(caller: Caller, function: Reg, pointers: list[Reg], scratch_bytes: Any, count: Any) -> None:
    """Runs a kernel on the pool. The last pointer is to the scratch memory of all threads."""
    code = caller.code
    task = Code(code.module, "void", ["ptr", "i64", "i64", "i64"])
    packed, begin, end, thread = task.parameters
    *others, scratch = [packed.at(k).load("ptr") for k in range(len(pointers))]
    task.call(
        "void", function, *others, scratch.at(thread * packed.at(len(pointers)).load(), "i8"), begin, end
    )
    words = caller.words([*pointers, scratch_bytes])
    runtime.call(caller.table, "parallel", caller.table, code.module.define(task), words, count)


def _scratch_bytes(buffer: Buffer, nest: Nest) -> Idx:
    size = row_size(buffer, nest.outer if buffer in nest.rows else ()) * buffer.dtype.size
    return (size + 63) // 64 * 64
