"""A function that a user has written for an op, in Numba's Python or in C, and how it is applied to tensors."""

import ctypes
import dis
import functools
import inspect
import math
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorgraph.graph.context import state
from tensorgraph.graph.dtypes import DType, float32
from tensorgraph.graph.spec import Spec, as_operand
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import loader
from tensorgraph.kernels.cpu.externals import Layout, Unit
from tensorgraph.loops import scalar
from tensorgraph.primitives import views
from tensorgraph.primitives.elementwise import cast
from tensorgraph.primitives.native import Element, External, imported

OPTIONS = {"error_model": "numpy", "boundscheck": True}  # Unless the user's own `njit` says otherwise.


class Definition:
    """What the user gave. Like Python, and unlike Numba, it follows a global that is given another value."""

    def __init__(self, label: str, function: Any) -> None:
        self.label, self.options = label, OPTIONS | getattr(function, "targetoptions", {})
        self.function = function = getattr(function, "py_func", function)
        self.in_c = isinstance(function, ctypes._CFuncPtr)  # type: ignore[attr-defined]
        if not self.in_c and not inspect.isfunction(function):
            raise TypeError(f"{label} must be a Python function, a jitted one or a ctypes one, not {function!r}.")
        if self.in_c and not function:
            raise ValueError(f"{label} is a null pointer.")
        self._names = [] if self.in_c else list(dict.fromkeys(_globals_of(function.__code__)))
        self._latest: tuple[list[Any], Implementation] | None = None

    def current(self) -> "Implementation":
        f = self.function
        cells = [] if self.in_c else [cell.cell_contents for cell in f.__closure__ or ()]
        values = [*(f.__globals__.get(name) for name in self._names), *cells]
        if self._latest is None or not all(map(_same, values, self._latest[0])):
            if not self.in_c:
                scope = {name: f.__globals__[name] for name in ("__name__", *self._names) if name in f.__globals__}
                f = types.FunctionType(f.__code__, scope, f.__name__, None, tuple(map(types.CellType, cells)))
            self._latest = values, Implementation(self.label, f, self.options)
        return self._latest[1]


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

    def layout(self, inputs: Sequence[tuple[DType, int]], results: Sequence[Spec], tuples: Sequence[Any]) -> Layout:
        wanted = tuple((widened(spec.dtype), len(spec.dims)) for spec in results)
        layout = Layout(tuple((widened(dtype), rank) for dtype, rank in inputs), wanted, tuple(map(len, tuples)))
        if len(results) == 1 and not results[0].dims and self.returns(layout):
            return layout._replace(results=((self.returned(layout)[0], 0),))  # It is cast afterwards, by our rules.
        return layout


def apply(
    function: External,
    layout: Layout,
    inputs: Sequence[Tensor],
    leading: Sequence[Any],
    results: Sequence[Spec],
    tuples: Sequence[Sequence[Any]],
) -> list[Tensor]:
    """Calls a function for each position in the `leading` axes. `results` are those of one example."""
    operands, steps, sizes = [], [], []
    for x, (dtype, rank) in zip(inputs, layout.inputs):
        own, core = x.dims[: len(x.dims) - rank], x.dims[len(x.dims) - rank :]
        steps.append(int(any(size != 1 for size in own)))
        if steps[-1] and own != leading:
            x = views.broadcast(x, [*map(as_operand, (*leading, *core))])
        operands.append(cast(x, dtype))
        sizes += core
    numbers = [math.prod(leading), *steps, *sizes, *(n for part in [*(y.dims for y in results), *tuples] for n in part)]
    shapes = [tuple(map(as_operand, (*leading, *y.dims))) for y in results]
    specs = [Spec(dtype, shape) for (dtype, _), shape in zip(layout.results, shapes)]
    return [cast(y, spec.dtype) for y, spec in zip(function(operands, specs, [*map(as_operand, numbers)]), results)]


def why_not_fused(unit: Unit) -> str | None:
    if unit.may_fail:
        return "it may raise"
    if any(dtype.is_complex for dtype, _ in unit.layout.inputs + unit.layout.results):
        return "it works on complex numbers"
    return None


def run(
    implementation: Implementation,
    inputs: Sequence[Tensor],
    ranks: Sequence[int],
    leading: Sequence[Any],
    results: Sequence[Spec],
    tuples: Sequence[Sequence[Any]] = (),
    is_for_gpu: bool = False,
) -> tuple[list[Tensor] | None, str]:
    """Applies a function on the current device. Gives its results, or None if it cannot run there, and a remark."""
    layout = implementation.layout([(x.dtype, rank) for x, rank in zip(inputs, ranks)], results, tuples)
    on_gpu = state.device is not None
    function = (
        implementation.on_gpu(layout, state.device, is_for_gpu) if on_gpu else implementation.on_cpu(layout, True)
    )
    if isinstance(function, str):
        return None, function
    remark = ""
    if layout.is_scalar and state.builder is not None and implementation.returns(layout):
        if (reason := why_not_fused(unit := implementation.on_cpu(layout, not on_gpu))) is None:
            operands = [cast(x, widened(x.dtype)) for x in inputs]
            return [cast(Element(unit, layout.results[0][0])(*operands), results[0].dtype)], ""
        remark = f"{implementation.label} is not fused, because {reason}"
    return apply(function, layout, inputs, leading, results, tuples), remark
