"""Users' functions on a GPU.

A thread takes each example of a custom op. A kernel that is registered for the GPU is called by all threads, of which
there is one for each element of its result. A C function gets the device's pointers, and last the stream.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from tensorgraph.graph.errors import OpError
from tensorgraph.kernels import cache
from tensorgraph.kernels.cpu.externals import Layout
from tensorgraph.kernels.cuda.source import Source, type_name, user_name
from tensorgraph.primitives.native import EXTERNALS, External


class OnGpu(External):
    may_fail = is_imported = False

    def __init__(self, implementation: Any, layout: Layout, together: bool) -> None:
        super().__init__(implementation.label, f"gpu.{cache.key(str(len(EXTERNALS)))}")
        self.function, self.layout, self.together = implementation.function, layout, together
        self.source = None if implementation.in_c else self._source(implementation.returns(layout))

    def _source(self, returns: bool) -> Source:
        layout = self.layout
        kinds = [type_name(dtype) + "*" for dtype, _ in layout.inputs + layout.results] + ["i64"] * layout.numbers
        count, arrays, numbers = layout.split(names := [f"p{k}" for k in range(len(kinds))])
        operands = [
            f"view({pointer}, at * {step}, {_tuple(sizes or [1])}, numpy.{dtype.name})"
            + "[0]" * (not sizes and (returns or k < len(layout.inputs)))
            for k, (dtype, pointer, step, sizes) in enumerate(arrays)
        ]
        target = f"{operands.pop()} = " if returns else ""
        operands += [_tuple([numbers.pop(0) for _ in range(length)]) for length in layout.tuples]
        first, step = "i64(cuda.blockIdx.x) * i64(cuda.blockDim.x) + i64(cuda.threadIdx.x)", "i64(cuda.gridsize(1))"
        lines = [
            f"def kernel({', '.join(names)}):",
            f"at = {'i64(0)' if self.together else first}",
            f"while at < {count}:",
            f"    {target}{user_name(self.symbol)}({', '.join(operands)})",
            f"    at += {1 if self.together else step}",
        ]
        return Source("\n    ".join(lines), tuple(kinds))

    def launch(self, run: Any, arrays: Sequence[Any], numbers: Sequence[int]) -> None:
        words = [*(array.address for array in arrays), *numbers]
        count, parts, others = self.layout.split(words)
        for result in arrays[len(self.layout.inputs) :]:
            run.issue(run.gpu.clear(result.address, result.nbytes))
        if self.source is None:
            sizes = [size for *_, sizes in parts for size in sizes]
            for k in range(count):
                starts = [at + k * step * math.prod(shape) * dtype.size for dtype, at, step, shape in parts]
                run.issue(self._command([*starts, *sizes, *others]))
        elif count:
            threads = max(1, math.prod(parts[len(self.layout.inputs)][3])) if self.together else count
            run.issue(run.gpu.launch(self.source, words, threads))

    def _command(self, words: Sequence[int]) -> Any:
        function = ctypes.cast(self.function, ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * (len(words) + 1)))

        def command(stream: int | None) -> None:
            if status := function(*words, stream or 0):
                raise self.error(status)

        return command


def _tuple(items: Sequence[Any]) -> str:
    return "(" + "".join(f"i64({item}), " for item in items) + ")"


def prepared(implementation: Any, layout: Layout, gpu: Any, is_for_gpu: bool) -> External | str:
    """The function as the GPU runs it, or why it cannot. There an exception would go unnoticed."""
    if not is_for_gpu:
        if implementation.in_c:
            return "it is machine code for the CPU"
        if not (unit := implementation.on_cpu(layout, False)).is_portable:
            return "it needs Numba's run time or a native library"
        if implementation.returns(layout) and not unit.callee.returns:
            return "it returns more than a number"
        if unit.may_fail:
            return "it may raise"
    elif implementation.returns(layout):
        return "a kernel for the GPU must fill the arrays that it is given"
    function = OnGpu(implementation, layout, is_for_gpu)
    if function.source is not None:
        gpu.enter()
        try:
            gpu.function(function.source)
        except OpError:
            raise
        except Exception as error:
            return f"Numba's CUDA target cannot compile it: {error}"
    return function
