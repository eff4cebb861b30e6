"""One loaded program, and the Python that stands between it and tensors."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.dtypes import as_dtype
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.spec import Spec, is_static
from tensorgraph.graph.tensor import EagerTensor, Tensor, concrete
from tensorgraph.kernels import blocks, loader, recipes
from tensorgraph.kernels.callback import RunningCall, Writing, failed_check
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.program import Emitter, sites_of
from tensorgraph.kernels.scheduling import scheduling
from tensorgraph.passes.boundary import is_array, is_native_variable
from tensorgraph.passes.pipeline import optimise
from tensorgraph.primitives import variables
from tensorgraph.primitives.loop import While
from tensorgraph.primitives.native import Element, Native

Runner = Callable[..., list[Tensor]]
BRIEF_ELEMENTS = 2**16
_NOTHING = np.empty(0)


class Direct(functools.partial[list[Tensor]]):
    """A runner that gets from tensors to tensors in native code."""

    guarded: Callable[..., Any]
    """(like, rest, check, pack) -> a function of arguments like those, which gives NotImplemented for any others."""


class Executable:
    """A graph compiled for some types of argument, given as for `specialise`."""

    def __init__(self, traced: Graph, specs: Sequence[Spec | int], symbols: int = 0) -> None:
        with loader.lock:
            self.optimised = specialised, graph, plan = optimise(traced, specs, symbols, None, scheduling())
            self.sites = sites_of(graph)
            self.address, self._library = loader.load(graph, plan)
            self._enter = loader.the_runtime().entry(self.address)
        self.positions, inputs = plan.arguments, graph.inputs[: len(specs)]
        others = list(plan.arguments)[len(graph.inputs) :]
        made_by = [value.node.primitive for value in others if value.node]
        self._constants = [np.require(c.array, None, ["C", "A"]) for c in made_by if isinstance(c, Constant)]
        self.fresh = [(value.dims, value.dtype.numpy) for value in others[len(self._constants) :]]
        returned = [value for value in dict.fromkeys(graph.outputs) if value not in plan.arguments]
        places = plan.arguments | {value: len(plan.arguments) + k for k, value in enumerate(returned)}
        self.returned = [value.spec for value in returned]
        self.results = [(places[value], value.spec) for value in graph.outputs]
        self._boxed = [(k, value.spec) for k, value in enumerate(inputs) if value in plan.blocks]
        handles = [k for k, value in enumerate(inputs) if value.spec.is_variable]
        self.variables = [k for k in handles if is_native_variable(inputs[k].spec) and isinstance(specs[k], Spec)]
        self._unseen = [k for k in handles if k not in self.variables]
        assigned = {node.args[0] for node in specialised.walk() if node.primitive == variables.assign}
        self.written = [k for k in self.variables if specialised.inputs[k] in assigned]
        self.failed_check, self.is_brief = functools.partial(failed_check, self.sites), _is_brief(specialised)

    def _fixed(self, sizes: Sequence[int]) -> list[np.ndarray]:
        return [*(np.array(size, np.int64) for size in sizes), *self._constants]

    def instrumented(self, kind: type[Emitter], log: np.ndarray, sizes: Sequence[int]) -> Runner:
        """A runner of the same kernels as another emitter writes them, with one more argument."""
        other = copy.copy(self)
        with loader.lock:
            other.address, other._library = loader.load(self.optimised.fused, self.optimised.plan, kind)
        enter = loader.the_runtime().entry(other.address)
        other._enter = lambda *args: enter(*args, log)
        return functools.partial(other._run, self._fixed(sizes))

    def runner(self, sizes: Sequence[int] = ()) -> Runner:
        """A function from eager tensors to eager tensors, for these values of the run-time sizes."""
        fixed = self._fixed(sizes)
        run = functools.partial(self._run, fixed)
        only_arrays = all(is_array(spec) for _, spec in self.results) and not self._boxed and not self._unseen
        if not only_arrays or not all(isinstance(site.primitive, Check) for site in self.sites):
            return run
        constants = [EagerTensor(array, as_dtype(array.dtype)) for array in fixed]
        given = [None] * (len(self.positions) - len(self.fresh) - len(fixed))
        call = recipes.direct_call(self, [*given, *constants], run)

        def guarded(like: Sequence[Tensor], rest: Sequence[Tensor], check: Any, pack: Any) -> Callable[..., Any]:
            call = recipes.direct_call(self, [*given[: len(like)], *rest, *constants], _misfit, like, check, pack)
            return functools.partial(_within, Writing(self.written, [*like, *rest]), call) if self.written else call

        runner = Direct((lambda *args: _within(Writing(self.written, args), call, *args)) if self.written else call)
        runner.guarded = guarded
        return runner

    def _run(self, fixed: list[np.ndarray], *args: Any) -> list[Tensor]:
        words = np.empty(len(self.returned), np.int64)
        arrays = [*[x._array for x in args], *fixed, *[np.empty(*kind) for kind in self.fresh], words]
        boxes = [blocks.Owner(blocks.give(arrays[k], spec)) for k, spec in self._boxed]
        for box, (k, _) in zip(boxes, self._boxed):
            arrays[k] = np.array(box.block, np.int64)
        for k in self._unseen:
            arrays[k] = _NOTHING
        with RunningCall(self, args, arrays) as call:
            status = self._enter(call, *arrays)
            if status == runtime.NOT_CONTIGUOUS:
                self._make_contiguous(args, arrays)
                status = self._enter(call, *arrays)
        if status:
            raise blocks.out_of_memory()
        arrays[-1:] = map(blocks.take, words.tolist(), self.returned)
        arrays[: len(args)] = [x._array for x in args]
        return [concrete(arrays[k], spec) for k, spec in self.results]

    def _make_contiguous(self, args: Sequence[Any], arrays: list[Any]) -> None:
        """The tensors and variables keep the copies, so that the next call needs none."""
        for k, x in enumerate(args):
            if not (arrays[k].flags.c_contiguous and arrays[k].flags.aligned):
                arrays[k] = np.array(arrays[k], order="C")
                if k in self.variables:
                    x._array.replace(arrays[k])
                else:
                    x._array = arrays[k]


def _misfit(*args: Any) -> Any:
    return NotImplemented


def _within(block: Writing, function: Callable[..., Any], *args: Any) -> Any:
    with block:
        return function(*args)


def _is_brief(graph: Graph) -> bool:
    """Whether a program is sure to be over so soon that other threads would gain nothing from the GIL."""
    nodes = list(graph.walk())
    values = [*graph.inputs, *(y for node in nodes for y in node.outputs)]
    open_ended = any(isinstance(node.primitive, While | Native | Element) for node in nodes)
    if open_ended or not all(is_static(x.dims) for x in values):
        return False
    return sum(math.prod(x.dims) for x in values) <= BRIEF_ELEMENTS
