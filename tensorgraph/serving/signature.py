"""One signature of a loaded model: what it takes, its programs, and what a call of it costs."""

import itertools
import operator
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorgraph.graph import nest
from tensorgraph.graph.basics import Size
from tensorgraph.graph.bounded import Bounded
from tensorgraph.graph.errors import InvalidArgumentError, OpError
from tensorgraph.graph.ir import Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.shapes import TensorShape
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.kernels.executable import Runner
from tensorgraph.primitives.deferred import Deferred
from tensorgraph.savedmodel.signatures import working
from tensorgraph.serving.failures import brief, invalid, without_paths

Arrays = dict[str, np.ndarray]
Sizes = tuple[int | None, ...]
QUICK_SECONDS = 1e-3
_ARRAY = operator.attrgetter("_array")
_ONE_VALUE_EACH = ((1,), (None, 1))  # TF Serving checks no shapes, and its own examples send these a flat list.


class Signature:
    def __init__(self, function: Any, method: str, folder: Path) -> None:
        function = working(function)
        self.inputs = {spec.name: spec for spec in nest.flatten(function.structured_input_signature)}
        self.outputs, self.method = sorted(function.structured_outputs), method
        self.writes = any(node.primitive.effect & Effect.WRITE for node in function.graph.walk())
        self.is_steady = _is_steady(function)
        self.lock: Any = None  # Shared by the signatures of a model, if any of them writes variables.
        self._function, self._folder = function, folder
        self._dtypes = [spec.dtype for spec in self.inputs.values()]
        self._declared = {name: _sizes(spec.shape) for name, spec in self.inputs.items()}
        self._traces: dict[tuple[Sizes, ...], Any] = Bounded(32)
        self._quick: dict[Any, Runner] = Bounded(1024)  # By the shapes of a call.
        batched = all(sizes is None or sizes[:1] == (None,) for sizes in self._declared.values())
        self.can_batch = bool(self.inputs) and batched and not self.writes

    def warm(self) -> None:
        """Compiles for all sizes. Of an input that has no rank we know nothing, unless it may hold tf.Examples."""
        texts = {name for name, spec in self.inputs.items() if spec.dtype.kind == "s"}
        guesses = tuple((None,) if sizes is None and name in texts else sizes for name, sizes in self._declared.items())
        if None not in guesses:
            self._trace(guesses)

    def check_names(self, names: Any) -> None:
        if names != self.inputs.keys():
            problems = [f"{brief(name)} is missing" for name in self.inputs if name not in names]
            problems += [f"{brief(name)} is not one of them" for name in names if name not in self.inputs]
            raise invalid(f"The signature takes the inputs {list(self.inputs)}: {', '.join(problems[:8])}.")

    def fit(self, name: str, shape: Sequence[int]) -> Sizes:
        """The sizes of the trace that takes an input of this shape."""
        declared = self._declared[name]
        if declared is not None and len(declared) == len(shape):
            for wanted, size in zip(declared, shape):
                if wanted is not None and wanted != size:
                    break
            else:
                return declared
        if declared is None or (declared in _ONE_VALUE_EACH and len(shape) == 1):
            return (None,) * len(shape)
        raise invalid(f"The input {name!r} must have the shape {self.inputs[name].shape}, but has {tuple(shape)}.")

    def quick(self, arrays: Arrays) -> Runner | None:
        """The program for these shapes, if it is known to be over so soon that a thread would not pay."""
        return self._quick.get(tuple([x.shape for x in arrays.values()]))

    def __call__(self, arrays: Arrays, runner: Runner | None = None) -> Arrays:
        """The arrays are in the order of `inputs`, and have their dtypes."""
        given = list(map(EagerTensor, arrays.values(), self._dtypes))
        try:
            results = runner(*given) if runner else self._timed(given)
        except OpError as error:
            public = without_paths(error, self._folder)
            if isinstance(error, InvalidArgumentError):
                public.message += f" The shapes of the inputs: { {name: x.shape for name, x in arrays.items()} }."
            raise public from None
        return dict(zip(self.outputs, map(np.asarray, map(_ARRAY, results))))

    def _timed(self, given: list[EagerTensor]) -> list[Tensor]:
        shapes = tuple([x.dims for x in given])
        function = self._trace(tuple(map(self.fit, self.inputs, shapes)))
        captured = function.captured_inputs
        runner, start = function.call.compiled.specialised([*given, *captured]), time.perf_counter()
        results = runner(*given, *captured)
        if self.is_steady and self.lock is None and time.perf_counter() - start < QUICK_SECONDS:
            self._quick[shapes] = lambda *args: runner(*args, *captured)
        return results

    def _trace(self, sizes: tuple[Any, ...]) -> Any:
        if (function := self._traces.get(sizes)) is None:
            shapes, function = dict(zip(self.inputs, sizes)), self._function
            if shapes != self._declared:
                function = function._reshaped(shapes)
            _compile(function, self.inputs, shapes)
            self._traces[sizes] = function
        return function


def _sizes(shape: TensorShape) -> Sizes | None:
    return None if shape.rank is None else tuple(shape.as_list())


def _compile(function: Any, specs: Mapping[str, Any], shapes: Mapping[str, Sizes]) -> None:
    """Shows the compiler three calls, without running them. It takes at run time the sizes that it sees vary.

    So there is a program for a single row, one for inputs that agree in their open axes, and one for all the rest.
    """
    distinct = itertools.count(100)
    for choose in (lambda axis: 1, lambda axis: axis + 2, lambda axis: next(distinct)):
        stand_ins = []
        for name, spec in specs.items():
            shape = [choose(axis) if size is None else size for axis, size in enumerate(shapes[name])]
            stand_ins.append(EagerTensor(np.broadcast_to(np.zeros((), spec.dtype.numpy), shape), spec.dtype))
        function.call.compiled.specialised([*stand_ins, *function.captured_inputs])


def _is_steady(function: Any) -> bool:
    """Whether the time of a call depends on the shapes of its inputs, and not on their values."""
    graph = function.graph
    data = set(graph.inputs[: len(graph.inputs) - len(function.captured_inputs)])
    if any(x.dtype.kind == "s" for x in data):  # A string may have any length.
        return False
    for node in graph.nodes:
        primitive = node.primitive
        if primitive.regions or primitive.effect & Effect.WORLD or isinstance(primitive, Deferred):
            return False
        from_data = [isinstance(x, Value) and x in data for x in node.args]
        if primitive.operands is not None and any(from_data[primitive.operands :]):
            return False
        if any(from_data) and not isinstance(primitive, Size):
            data.update(node.outputs)
    return True
