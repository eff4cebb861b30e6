"""Variables: the resource variables of TensorFlow 2, and the reference variables of TensorFlow 1."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.basics import dims
from tensorgraph.graph.convert import convert, from_array
from tensorgraph.graph.dtypes import as_dtype, int32
from tensorgraph.graph.tensor import Tensor
from tensorgraph.ops import gathering, scattering
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives import variables, views
from tensorgraph.primitives.deferred import deferrable, static
from tensorgraph.primitives.indexing import Scatter
from tensorgraph.savedmodel.exporting import op, ops, saves
from tensorgraph.savedmodel.forms.composed import divide
from tensorgraph.savedmodel.forms.indexing import MASKS, with_slice
from tensorgraph.savedmodel.forms.shapes import shape
from tensorgraph.savedmodel.functions import Library
from tensorgraph.savedmodel.importing import Reference, loads, unsupported


@saves(variables.ReadVariable)
def save_read(primitive: variables.ReadVariable, handle: Tensor) -> Tensor:
    return op("ReadVariableOp", handle, _output_shapes=[handle.spec.element.shape])


@saves(variables.AssignVariable)
def save_assign(primitive: variables.AssignVariable, handle: Tensor, value: Tensor) -> list[Tensor]:
    declared = handle.spec.element
    return ops(
        "AssignVariableOp", handle, value if declared.covers(value.spec) else views.ensure_shape(value, declared.dims)
    )


loads("ReadVariableOp", pure=False)(lambda handle: variables.read(handle))
loads("VarIsInitializedOp", "IsVariableInitialized", references=1, pure=False)(lambda variable: convert(True))
loads("DisableCopyOnRead", pure=False)(lambda handle: [])
loads("ResourceGatherNd", pure=False)(lambda handle, indices: gathering.gather_nd(variables.read(handle), indices))
loads("VariableShape", pure=False)(
    lambda handle, *, out_type=int32: deferrable(shape)(variables.read(handle), out_type=out_type)
)


@loads("ResourceGather", pure=False)
def gather_rows(handle: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gathering.gather(variables.read(handle), indices, axis=batch_dims, batch_dims=batch_dims)


def _handle(variable: Any) -> Tensor:
    return variable.handle if isinstance(variable, Reference) else variable


def _updates(of_reference: str, of_resource: str = "", count: int = 1, attrs: Sequence[str] = ()) -> Any:
    """Registers `new values = rule(*old values, *other inputs)` for ops on `count` variables of either kind."""

    def register(rule: Callable[..., Any]) -> None:
        def update(*args: Any, **given: Any) -> Any:
            handles = list(map(_handle, args[:count]))
            new = deferrable(rule)(*map(variables.read, handles), *args[count:], **given)
            for handle, value in zip(handles, new if count > 1 else [new]):
                variables.assign(handle, value)
            return args[0]

        loads(of_reference, of_resource or f"Resource{of_reference}", pure=False, references=count, attrs=attrs)(update)

    return register


@loads("Assign", "AssignVariableOp", pure=False, references=1)
def assign(variable: Any, value: Tensor) -> Any:
    variables.assign(_handle(variable), value)
    return variable


def _by_rows(how: str, sign: int = 1) -> Callable[..., Tensor]:
    def scatter(x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
        rows = views.broadcast(rows, [*dims(indices), *dims(x)[1:]])
        return Scatter(0, how)(x, indices, rows if sign > 0 else -rows)

    return scatter


_updates("AssignAdd", "AssignAddVariableOp")(lambda x, amount: x + amount)
_updates("AssignSub", "AssignSubVariableOp")(lambda x, amount: x - amount)
_updates("StridedSliceAssign", attrs=MASKS)(with_slice)
_updates("ScatterUpdate")(_by_rows("set"))
_updates("ScatterSub")(_by_rows("add", -1))
_updates("ScatterDiv")(lambda x, indices, rows: divide(x, _by_rows("mul")(views.zeros_like(x) + 1, indices, rows)))
for _how in ("Add", "Mul", "Min", "Max"):
    _updates(f"Scatter{_how}")(_by_rows(_how.lower()))
for _how in ("Update", "Add", "Sub", "Min", "Max"):
    _updates(f"ScatterNd{_how}")(getattr(scattering, f"tensor_scatter_nd_{_how.lower()}"))

_updates("ApplyGradientDescent")(lambda x, rate, gradient: x - rate * gradient)


@_updates("ApplyMomentum", count=2, attrs=["use_nesterov"])
def momentum(x: Tensor, total: Tensor, rate: Tensor, g: Tensor, keep: Tensor, use_nesterov: bool = False) -> Any:
    total = total * keep + g
    return x - rate * (g + total * keep if use_nesterov else total), total


@_updates("ResourceApplyKerasMomentum", "ResourceApplyKerasMomentum", 2, ["use_nesterov"])
def velocity(x: Tensor, step: Tensor, rate: Tensor, g: Tensor, keep: Tensor, use_nesterov: bool = False) -> Any:
    step = step * keep - rate * g
    return x + (step * keep - rate * g if use_nesterov else step), step


@_updates("ApplyAdam", count=3, attrs=["use_nesterov"])
def adam(x: Tensor, m: Tensor, v: Tensor, *args: Tensor, use_nesterov: bool = False) -> Any:
    power1, power2, rate, beta1, beta2, epsilon, g = args
    m, v = m + (g - m) * (1 - beta1), v + (g * g - v) * (1 - beta2)
    direction = m * beta1 + g * (1 - beta1) if use_nesterov else m
    return x - rate * ew.sqrt(1 - power2) / (1 - power1) * direction / (ew.sqrt(v) + epsilon), m, v


@_updates("ApplyRMSProp", count=3)
def rms_prop(x: Tensor, square: Tensor, step: Tensor, *args: Tensor) -> Any:
    rate, rho, keep, epsilon, g = args
    square = square + (g * g - square) * (1 - rho)
    step = step * keep + rate * g / ew.sqrt(square + epsilon)
    return x - step, square, step


def restored_slice(array: np.ndarray, extents: Iterable[Sequence[int]]) -> np.ndarray:
    """A partitioned variable's part of a tensor. Each extent is a start and a length, or empty for a whole axis."""
    return array[(*(slice(extent[0], sum(extent)) if extent else slice(None) for extent in extents), ...)]


@loads("RestoreV2", pure=False)
def restore(prefix: Tensor, names: Tensor, slices: Tensor, *, library: Library) -> Any:
    """Reads the model's own variables, whatever the prefix. A slice is the whole shape and then `0,5:-`."""
    if library.bundle is None:
        raise unsupported("a function that reads a checkpoint")
    found = []
    for name, requests in itertools.groupby(zip(static(names), static(slices), strict=True), lambda pair: pair[0]):
        array = library.bundle.read(name.decode())
        for _, text in requests:
            axes = text.split()[-1].split(b":") if text else []
            part = restored_slice(array, [[int(n) for n in axis.split(b",") if n != b"-"] for axis in axes])
            found.append(from_array(part, as_dtype(part.dtype)))
    return found
