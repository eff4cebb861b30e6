"""A debug mode that stops the process when a kernel writes outside a buffer. TENSORGRAPH_GUARDS=1 turns it on.

While a kernel runs, each buffer that it writes stands between guard bytes, in memory of its own, wherever the plan
has put it. A new buffer is first filled with NaNs where it belongs. So an element that is never written shows, and so
does an operand that is still in the same memory.
"""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tensorgraph.graph.ir import Node
from tensorgraph.kernels import settings
from tensorgraph.kernels.cpu.code import Code, Module, Reg
from tensorgraph.kernels.cpu.scope import Scope
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Idx

GUARD_BYTES, GUARD, UNWRITTEN = 1024, 0xA5, 0xFF
MESSAGE = "tensorgraph: a kernel wrote outside its buffer.\n"


def guarded_kernel(scope: Scope, addresses: dict[Buffer, Reg], node: Node) -> contextlib.AbstractContextManager[None]:
    """Guards a kernel's results, and the variables that it assigns."""
    if not settings.guards():
        return contextlib.nullcontext()
    kernel, count = node.primitive, len(node.args)
    stored = kernel.stored()
    assigned, results = [buffer for buffer in kernel.buffers[:count] if buffer in stored], kernel.buffers[count:]
    elements = {buffer: math.prod(buffer.shape) for buffer in (*assigned, *results)}
    return guarded(scope, addresses, elements, kept=elements if kernel.reuses else assigned)


@contextlib.contextmanager
def guarded(
    scope: Scope, addresses: dict[Buffer, Reg], elements: Mapping[Buffer, Idx], kept: Collection[Buffer] = ()
) -> Iterator[None]:
    """Changes the addresses of buffers of so many elements for the length of a block. Those not `kept` are new."""
    if not settings.guards() or not elements:
        yield
        return
    code, homes = scope.code, {buffer: addresses[buffer] for buffer in elements}
    sizes = {buffer: scope.number(count * buffer.dtype.size) for buffer, count in elements.items()}
    enter, leave = _enter(code.module), _leave(code.module)
    for buffer, home in homes.items():
        addresses[buffer] = code.call("ptr", enter, home, sizes[buffer], 0 if buffer in kept else sizes[buffer])
    yield
    for buffer, home in homes.items():
        code.call("void", leave, home, sizes[buffer], addresses[buffer])
    addresses.update(homes)


def _fill(target: Reg, byte: int, size: Any) -> None:
    code = target.code
    code.intrinsic("memset", "void", ["ptr", "i64"], target, code.constant("i8", byte), size, code.constant("i1", 0))


def _enter(module: Module) -> Reg:
    """A function that gives a guarded copy of a buffer, of which it first spoils so many bytes."""
    code = Code(module, "ptr", ["ptr", "i64", "i64"])
    home, size, spoilt = code.parameters
    room = (size + 2 * GUARD_BYTES + 63) & -64
    memory = code.call("ptr", "aligned_alloc", 64, room)
    _fill(memory, GUARD, room)
    _fill(home, UNWRITTEN, spoilt)
    code.copy(copy := memory.at(GUARD_BYTES, "i8"), home, size)
    code.leave(copy)
    return module.define(code, "noinline")


def _leave(module: Module) -> Reg:
    """A function that checks the guards of a copy, and brings it home."""
    code = Code(module, "void", ["ptr", "i64", "ptr"])
    home, size, copy = code.parameters
    before, after = copy.at(-GUARD_BYTES, "i8"), copy.at(size, "i8")
    uneven = code.call("i32", "memcmp", before, before.at(1, "i8"), GUARD_BYTES - 1)
    with code.when((uneven | code.call("i32", "memcmp", before, after, GUARD_BYTES)).differs(0)):
        text = Reg(code, f"[{len(MESSAGE)} x i8]", f'c"{MESSAGE}"')
        (message := code.allocate(text.type)).store(text, 1)
        code.call("i64", "write", code.constant("i32", 2), message, len(MESSAGE))
        code.call("void", "abort")
    code.copy(home, copy, size)
    code.call("void", "free", before)
    return module.define(code, "noinline")
