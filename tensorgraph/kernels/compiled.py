"""The programs of one traced graph.

The first call gets a program for exactly its shapes. Once a size has been seen to vary, the next program takes
it at run time, with one symbol for sizes that were equal.
"""

import contextlib
import functools
import gc
from collections.abc import Iterator, Sequence
from typing import Any

from tensorgraph.graph.bounded import Bounded, fill, holds_code
from tensorgraph.graph.builder import Builder
from tensorgraph.graph.context import eagerly, state
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.primitive import Primitive
from tensorgraph.graph.spec import UNKNOWN, Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import loader, registry
from tensorgraph.kernels.executable import Executable, Runner
from tensorgraph.primitives.families import Replaceable

RUNNERS, PROGRAMS = 1024, 64  # The most that a graph keeps.
Types = tuple[Any, ...]  # For each argument its Spec, or the position of an earlier one that is the same variable.


class Compiled:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._programs: dict[Any, dict[Types, Executable]] = holds_code(Bounded(PROGRAMS))  # For each device.
        self._runners: dict[Types, Runner] = holds_code(Bounded(RUNNERS))

    def __call__(self, args: Sequence[Tensor]) -> list[Tensor]:
        return self.specialised(args)(*args)

    def specialised(self, args: Sequence[Tensor]) -> Runner:
        """A function of any arguments that have these types, and repeat the same variables."""
        types = _types(args)
        runner = self._runners.get(key := (state.device, types))
        return fill(self._runners, key, functools.partial(self._runner, types)) if runner is None else runner

    def _runner(self, types: Types) -> Runner:
        # New sizes for a program that exists do not wait for what another thread is compiling.
        found = None if state.device else self._existing(types)
        with contextlib.nullcontext() if found else loader.lock:
            program, sizes = found or self._program(types)
            return program.runner(sizes)

    def program(self, args: Sequence[Tensor]) -> tuple[Executable, list[int]]:
        """The one that a call runs, and the values of its run-time sizes."""
        with loader.lock:
            return self._program(_types(args))

    def programs(self) -> dict[Types, Executable]:
        """Those for the current device, oldest first."""
        return dict(self._programs.get(state.device, {}))

    def _existing(self, types: Types) -> tuple[Executable, list[int]] | None:
        for known, program in self.programs().items():
            if _outline(known) == _outline(types) and (sizes := _bind(known, types)) is not None:
                return program, sizes
        return None

    def _program(self, types: Types) -> tuple[Executable, list[int]]:
        if found := self._existing(types):
            return found
        programs = self._programs.setdefault(state.device, Bounded(PROGRAMS))
        relatives = [known for known in programs if _outline(known) == _outline(types)]
        symbols: dict[int, int] = {}
        wanted = list(types)
        for k, spec in enumerate(types):
            if isinstance(spec, Spec):
                varied = [any(known[k].dims[axis] != n for known in relatives) for axis, n in enumerate(spec.dims)]
                dims = [symbols.setdefault(n, -1 - len(symbols)) if v else n for n, v in zip(spec.dims, varied)]
                wanted[k] = spec._replace(dims=tuple(dims))
        with _without_collections():
            program = (state.device.executable if state.device else Executable)(self.graph, wanted, len(symbols))
        programs[tuple(wanted)] = program
        return program, list(symbols)


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes many objects that last until it ends, and each collection would go through all of them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _types(args: Sequence[Tensor]) -> Types:
    firsts: dict[int, int] = {}
    types: list[Any] = []
    for k, arg in enumerate(args):
        spec = arg.spec
        first = firsts.setdefault(id(arg._array), k) if spec.is_variable else k
        types.append(spec if first == k else first)
    return tuple(types)


def _outline(types: Types) -> list[Any]:
    return [spec._replace(dims=len(spec.dims)) if isinstance(spec, Spec) else spec for spec in types]


def _bind(known: Types, types: Types) -> list[int] | None:
    """The values of a program's symbols for these types, if it can take them."""
    sizes: dict[int, int] = {}
    for pattern, spec in zip(known, types):
        for wanted, size in zip(pattern.dims, spec.dims) if isinstance(spec, Spec) else ():
            if (sizes.setdefault(wanted, size) if wanted < 0 else wanted) != size:
                return None
    return list(sizes.values())


def run_primitive(primitive: Primitive, args: Sequence[Any]) -> list[Tensor]:
    """Runs one eager op as a program of its own. Calls that differ only in their first axes come to share one."""
    if registry.KERNELS and isinstance(primitive, Replaceable) and (call := registry.eager_call(primitive, args)):
        return call.eagerly(*args)
    tensors = args[: primitive.operands]
    specs = tuple([Spec(x.dtype, x.dims and (UNKNOWN, *x.dims[1:])) for x in tensors])
    return _one_node(primitive, specs, tuple(args[len(tensors) :]))(tensors)


@functools.lru_cache(256)
def _one_node(primitive: Primitive, specs: tuple[Spec, ...], sizes: tuple[int, ...]) -> Compiled:
    with eagerly(), Builder(primitive.name) as builder:
        return Compiled(builder.finish(primitive.apply(*map(builder.input, specs), *sizes)))
