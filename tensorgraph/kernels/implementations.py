"""A function that a user has written for an op, in Numba's Python or in C, and how it is applied to tensors."""

import ctypes
import dis
import functools
import inspect
import math
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorgraph.graph.context import silence, state
from tensorgraph.graph.dtypes import DType, float32
from tensorgraph.graph.spec import Dims, Spec, as_operand
from tensorgraph.graph.tensor import EagerTensor, Tensor
from tensorgraph.kernels import loader
from tensorgraph.kernels.cpu.externals import Layout, Unit
from tensorgraph.loops import scalar
from tensorgraph.primitives import views
from tensorgraph.primitives.elementwise import Cast, cast
from tensorgraph.primitives.native import Element, External, imported

OPTIONS = {"error_model": "numpy", "boundscheck": True}  # Unless the user's own `njit` says otherwise.


class Definition:
    """What the user gave. Like Python, and unlike Numba, it follows a global that is given another value."""

    def __init__(self, label: str, function: Any) -> None:
        given = {**getattr(function, "targetoptions", {}), "locals": getattr(function, "locals", None)}
        self.label, self.options = label, OPTIONS | {name: value for name, value in given.items() if value is not None}
        self.function = function = getattr(function, "py_func", function)
        self.in_c = isinstance(function, ctypes._CFuncPtr)  # type: ignore[attr-defined]
        if not self.in_c and not inspect.isfunction(function):
            raise TypeError(f"{label} must be a Python function, a jitted one or a ctypes one, not {function!r}.")
        if self.in_c and not function:
            raise ValueError(f"{label} is a null pointer.")
        self._names = [] if self.in_c else ["__name__", *dict.fromkeys(_globals_of(function.__code__))]
        self._latest: tuple[list[Any], Implementation] | None = None

    def current(self) -> "Implementation":
        f = self.function
        cells = [] if self.in_c else [cell.cell_contents for cell in f.__closure__ or ()]
        names = [name for name in self._names if name in f.__globals__]
        values = [self._seen(x) for x in (*cells, *(f.__globals__[name] for name in names))]
        if self._latest is None or len(values) != len(self._latest[0]) or not all(map(_same, values, self._latest[0])):
            if not self.in_c:
                scope, closure = dict(zip(names, values[len(cells) :])), map(types.CellType, values[: len(cells)])
                f = types.FunctionType(f.__code__, scope, f.__name__, f.__defaults__, tuple(closure))
            self._latest = values, Implementation(self.label, f, self.options)
        return self._latest[1]

    def _seen(self, value: Any) -> Any:
        """Another custom op stands for its function."""
        if isinstance(value, Defined) and value._definition is not self and not value._definition.in_c:
            return value._definition.current().jitted(True).dispatcher
        return value


class Defined:
    """A custom op, as far as the function of another needs to know it."""

    _definition: Definition


def _globals_of(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from _globals_of(instruction.argval)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float) and repr(a) == repr(b))


def _remembered(method: Callable[..., Any]) -> Callable[..., Any]:
    """For methods that compile. The results go with their object."""

    @functools.wraps(method)
    def remembered(self: Any, *args: Any) -> Any:
        if (key := (method, *args)) not in self.known:
            with loader.lock:
                self.known[key] = method(self, *args)
        return self.known[key]

    return remembered


def widened(dtype: DType) -> DType:
    """Numba has no halves, so a function meets them as float32."""
    return float32 if scalar.is_half(dtype) else dtype


class Implementation:
    """A function whose globals no longer change, with its machine code for each layout."""

    def __init__(self, label: str, function: Any, options: dict[str, Any]) -> None:
        self.label, self.function, self.options, self.known = label, function, options, dict[Any, Any]()
        self.in_c = not inspect.isfunction(function)

    def returns(self, layout: Layout) -> bool:
        """Whether it returns its results, rather than filling arrays that it is given."""
        if self.in_c:
            return False
        count, without = self.function.__code__.co_argcount, len(layout.inputs) + len(layout.tuples)
        if count not in (without, without + len(layout.results)):
            raise TypeError(
                f"{self.label} must take {without} arguments, or {without + len(layout.results)} with its results, "
                f"but it takes {count}."
            )
        return count == without

    @_remembered
    def jitted(self, checked: bool) -> Any:
        from tensorgraph.kernels.cpu.numba_bridge import Jitted

        return Jitted(self.label, self.function, self.options if checked else self.options | {"boundscheck": False})

    @_remembered
    def returned(self, layout: Layout) -> list[DType]:
        """The dtypes that Numba finds for what it returns. Of the layout's results only the ranks count."""
        return self.jitted(True).returned(layout)

    @_remembered
    def on_cpu(self, layout: Layout, checked: bool) -> Unit:
        if self.in_c:
            callee = imported(self.label, ctypes.cast(self.function, ctypes.c_void_p).value)
        else:
            callee = self.jitted(checked).compiled(layout, self.returns(layout))
        return Unit(self.label, self.function, callee, layout)

    @_remembered
    def on_gpu(self, layout: Layout, gpu: Any, is_for_gpu: bool) -> External | str:
        """Or why it cannot run there."""
        from tensorgraph.kernels.cuda.externals import prepared

        return prepared(self, layout, gpu, is_for_gpu)

    def prepare(self, example: "Example", is_for_gpu: bool) -> tuple["KernelCall | None", str]:
        """A call on the current device, or None if it cannot run there, and a remark."""
        inputs, results = (tuple((widened(x.dtype), len(x.dims)) for x in specs) for specs in example[:2])
        layout, on_cpu = Layout(inputs, results, tuple(map(len, example.tuples))), state.device is None
        if direct := [rank for _, rank in results] == [0] and self.returns(layout):
            layout = layout._replace(results=((self.returned(layout)[0], 0),))  # It is cast afterwards, by our rules.
        function = self.on_cpu(layout, True) if on_cpu else self.on_gpu(layout, state.device, is_for_gpu)
        if isinstance(function, str):
            return None, function
        if not (direct and layout.is_scalar):
            return KernelCall(function, layout, example), ""
        unit = self.on_cpu(layout, on_cpu)
        if unit.may_fail or any(dtype.is_complex for dtype, _ in layout.inputs + layout.results):
            reason = "it may raise" if unit.may_fail else "it works on complex numbers"
            return KernelCall(function, layout, example), f"{self.label} is not fused, because {reason}"
        return KernelCall(function, layout, example, Element(unit, layout.results[0][0])), ""


class Example(NamedTuple):
    """What a function gets and gives, and the axes in front of that: those of each input, and of all together."""

    inputs: Sequence[Spec]
    results: Sequence[Spec]
    fronts: Sequence[Dims]
    leading: Dims
    tuples: Sequence[Sequence[Any]] = ()
    transposed: Sequence[bool] = ()  # The inputs whose last two axes are still to be swapped.


class KernelCall:
    """Calls a function for each example in tensors of known shapes: at once, or from the graph being specialised."""

    def __init__(self, function: External, layout: Layout, example: Example, element: Element | None = None) -> None:
        self.function, self.element, leading = function, element, example.leading
        steps = [int(any(size != 1 for size in front)) for front in example.fronts]
        shapes = [tuple(map(as_operand, (*leading, *x.dims))) for x in (*example.inputs, *example.results)]
        spread = [
            shape if step and front != leading else None for shape, step, front in zip(shapes, steps, example.fronts)
        ]
        flags = example.transposed or [False] * len(steps)
        self.inputs = list(zip(flags, spread, [dtype for dtype, _ in layout.inputs]))
        self.results = [Spec(dtype, shape) for (dtype, _), shape in zip(layout.results, shapes[len(steps) :])]
        self.casts = [Cast(y.dtype) for y in example.results]
        sizes = [n for part in (*(x.dims for x in (*example.inputs, *example.results)), *example.tuples) for n in part]
        self.numbers = list(map(as_operand, [math.prod(leading), *steps, *sizes]))

    def __call__(self, *args: Tensor) -> list[Tensor]:
        operands = []
        for x, (transposed, shape, dtype) in zip(args, self.inputs):
            x = views.move_axis(x, len(x.dims) - 1, -2) if transposed else x
            operands.append(cast(x if shape is None or self.element else views.broadcast(x, shape), dtype))
        results = [self.element(*operands)] if self.element else self.function(operands, self.results, self.numbers)
        return [cast(y, to.dtype) for y, to in zip(results, self.casts)]

    def eagerly(self, *args: Tensor) -> list[Tensor]:
        """The same in NumPy, which is several times quicker, and which no tape sees."""
        arrays = []
        for x, (transposed, shape, dtype) in zip(args, self.inputs):
            array = x._array.mT if transposed else x._array
            array = np.asarray(array if shape is None else np.broadcast_to(array, shape), dtype.numpy, "C")
            arrays.append(array if array.flags.aligned else array.copy())
        results = [np.empty(y.dims, y.dtype.numpy) for y in self.results]
        self.function.run(arrays + results, self.numbers)
        return [
            EagerTensor(y if y.dtype == to.dtype.numpy else np.asarray(silence().run(to.reference, y)), to.dtype)
            for y, to in zip(results, self.casts)
        ]
