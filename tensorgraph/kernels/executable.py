"""One loaded program, and the Python that stands between it and tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.ir import Graph
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import EagerTensor, Tensor, concrete
from tensorgraph.kernels import blocks, loader
from tensorgraph.kernels.callback import RunningCall
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.program import sites_of
from tensorgraph.passes.boundary import is_native_variable
from tensorgraph.passes.pipeline import optimise
from tensorgraph.primitives import variables

Runner = Callable[..., list[Tensor]]
_NOTHING = np.empty(0)


class Executable:
    """A graph compiled for some types of argument, given as for `specialise`."""

    def __init__(self, traced: Graph, specs: Sequence[Spec | int], symbols: int = 0) -> None:
        with loader.lock:
            self.optimised = specialised, graph, plan = optimise(traced, specs, symbols)
            self.sites = sites_of(graph)
            address, self._library = loader.load(graph, plan)
            self._enter = loader.the_runtime().entry(address)
        self.positions, inputs = plan.arguments, graph.inputs[: len(specs)]
        others = list(plan.arguments)[len(graph.inputs) :]
        made_by = [value.node.primitive for value in others if value.node]
        self._constants = [np.require(c.array, None, ["C", "A"]) for c in made_by if isinstance(c, Constant)]
        self._fresh = [(value.dims, value.dtype.numpy) for value in others[len(self._constants) :]]
        returned = [value for value in dict.fromkeys(graph.outputs) if value not in plan.arguments]
        places = plan.arguments | {value: len(plan.arguments) + k for k, value in enumerate(returned)}
        self._returned = [value.spec for value in returned]
        self._results = [(places[value], value.spec) for value in graph.outputs]
        self._boxed = [(k, value.spec) for k, value in enumerate(inputs) if value in plan.blocks]
        handles = [k for k, value in enumerate(inputs) if value.spec.is_variable]
        self.variables = [k for k in handles if is_native_variable(inputs[k].spec) and isinstance(specs[k], Spec)]
        self._unseen = [k for k in handles if k not in self.variables]
        assigned = {node.args[0] for node in specialised.walk() if node.primitive == variables.assign}
        self.written = [k for k in self.variables if specialised.inputs[k] in assigned]

    def runner(self, sizes: Sequence[int] = ()) -> Runner:
        """A function from eager tensors to eager tensors, for these values of the run-time sizes."""
        fixed = [*(np.array(size, np.int64) for size in sizes), *self._constants]
        run = functools.partial(self._run, fixed)
        handles = any(spec.dtype.kind == "h" for _, spec in self._results)
        if self.sites or self._boxed or self._unseen or self.written or self._returned or handles:
            return run
        enter, fresh, read, empty = self._enter, self._fresh, self.variables, np.empty
        results = [(k, spec.dtype) for k, spec in self._results]

        def run_plainly(*args: Any) -> list[Tensor]:
            """For a pure function with small results, where the time in Python is all that counts."""
            arrays = []
            for x in args:  # Loops, because in Python 3.11 a comprehension costs a call.
                arrays.append(x._array)
            for k in read:
                arrays[k] = arrays[k].array
            arrays += fixed
            for shape, dtype in fresh:
                arrays.append(empty(shape, dtype))
            if enter(None, *arrays):
                return run(*args)
            outputs: list[Tensor] = []
            for k, kind in results:
                outputs.append(EagerTensor(arrays[k], kind))
            return outputs

        return run_plainly

    def _run(self, fixed: list[np.ndarray], *args: Any) -> list[Tensor]:
        words = np.empty(len(self._returned), np.int64)
        arrays = [*[x._array for x in args], *fixed, *[np.empty(*kind) for kind in self._fresh], words]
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
        arrays[-1:] = map(blocks.take, words.tolist(), self._returned)
        arrays[: len(args)] = [x._array for x in args]
        return [concrete(arrays[k], spec) for k, spec in self._results]

    def _make_contiguous(self, args: Sequence[Any], arrays: list[Any]) -> None:
        """The tensors and variables keep the copies, so that the next call needs none."""
        for k, x in enumerate(args):
            if not (arrays[k].flags.c_contiguous and arrays[k].flags.aligned):
                arrays[k] = np.array(arrays[k], order="C")
                if k in self.variables:
                    x._array.replace(arrays[k])
                else:
                    x._array = arrays[k]
