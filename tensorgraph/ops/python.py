"""Python functions as ops: they run on real values at every call of a traced function."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorgraph.eager.tape import GradientTape
from tensorgraph.graph import errors
from tensorgraph.graph.context import eagerly, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import DType, as_dtype, resource
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Handle, Tensor
from tensorgraph.primitives import views
from tensorgraph.primitives.host import Callback

_RECORDING = Spec(resource)
_OP_ERRORS = {
    (ValueError, TypeError): errors.InvalidArgumentError,
    (StopIteration,): errors.OutOfRangeError,
    (MemoryError,): errors.ResourceExhaustedError,
    (NotImplementedError,): errors.UnimplementedError,
    (Exception,): errors.UnknownError,
}


def call_user(function: Callable[..., Any], *args: Any) -> Any:
    """Calls the user's Python. What that raises is then also the OpError that TensorFlow would make of it."""
    try:
        return function(*args)
    except errors.OpError:
        raise
    except Exception as error:
        raise _also_op_error(error).with_traceback(error.__traceback__) from error


def _also_op_error(error: Exception) -> errors.OpError:
    op_error = next(found for kinds, found in _OP_ERRORS.items() if isinstance(error, kinds))
    kind = type(error)
    if not isinstance(error, StopIteration):  # That would silently end a loop around the op.
        with contextlib.suppress(TypeError):  # Some classes cannot be derived from.
            derived: Any = type(kind.__name__, (op_error, kind), {"__module__": kind.__module__})
            both = derived.__new__(derived, *error.args)
            vars(both).update(vars(error), node_def=None, op=None, message=str(error))
            both.args = error.args
            return both
    return op_error(None, None, repr(error))


@dataclass(frozen=True, eq=False)
class NumpyFunction(Callback):
    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return []


@dataclass(frozen=True, eq=False)
class PyFunction(Callback):
    """Its last result is a recording of the call, which is made once a gradient has asked for it.

    A gradient is one of these too. It takes the recording first, and goes on with the same tape.
    """

    records: bool = False
    resumes: bool = False

    def execute(self, *args: Any) -> Sequence[Tensor]:
        with eagerly():
            if not self.records:
                return [*self.function(*args), Handle(None, _RECORDING)]
            tape, earlier, _ = args[0]._array if self.resumes else (GradientTape(persistent=True), None, None)
            inputs = [] if earlier is None else [args[0], *earlier]
            inputs += map(views.identity, args[len(inputs) :])
            with tape:
                tape.watch([x for x in inputs if x.spec.differentiable])
                outputs = self.function(*inputs)
        return [*outputs, Handle((tape, inputs, outputs), _RECORDING)]

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        node.primitive = replace(self, records=True)
        asked = [k for k, want in enumerate(wanted) if want]
        seeded = [k for k, cotangent in enumerate(cotangents) if cotangent is not None]

        def backward(recording: Tensor, *args: Tensor) -> list[Tensor]:
            tape, inputs, outputs = recording._array
            sources = [inputs[k] for k in asked]
            found = tape.gradient([outputs[k] for k in seeded], sources, list(args[len(inputs) :]))
            return [views.zeros_like(x) if g is None else convert(g) for g, x in zip(found, sources)]

        results = [node.args[k].spec.forgetting(lambda size: True) for k in asked]
        gradient = PyFunction(self.label, backward, [*results, _RECORDING], resumes=True)
        found = dict(zip(asked, gradient(node.outputs[-1], *node.args, *(cotangents[k] for k in seeded))))
        return [found.get(k) for k in range(len(wanted))]


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: Any = None) -> Any:
    """Calls `func` on eager tensors, also inside a traced function. Gradients flow to `inp`.

    `Tout` is the dtype of the result, or a list of them. With `Tout` alone, this is a decorator.
    """
    if func is None or inp is None:
        return _decorator(py_function, func, Tout)
    dtypes, inputs = _dtypes(Tout), list(map(convert, inp))

    def run(*args: Tensor) -> list[Tensor]:
        return _results("py_function", call_user(func, *args), dtypes, convert)

    if state.builder is None:
        return _like(Tout, run(*inputs))
    return _like(Tout, PyFunction("py_function", run, [*_unshaped(dtypes), _RECORDING])(*inputs)[:-1])


def numpy_function(func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: Any = None) -> Any:
    """Calls `func` on NumPy arrays, also inside a traced function. It has no gradient."""
    if func is None or inp is None:
        return _decorator(numpy_function, func, Tout)
    dtypes = _dtypes(Tout)

    def run(*args: Any) -> list[Tensor]:
        returned = call_user(func, *[x.numpy() for x in args])
        return _results("numpy_function", returned, dtypes, lambda x, dtype: convert(x, _unless_typed(x, dtype)))

    return _like(Tout, NumpyFunction("numpy_function", run, _unshaped(dtypes))(*map(convert, inp)))


def _decorator(op: Callable[..., Any], func: Any, Tout: Any) -> Any:
    if func is None:
        return functools.partial(op, Tout=Tout)

    @functools.wraps(func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        def call(*values: Any) -> Any:
            return func(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

        return op(call, [*args, *kwargs.values()], Tout)

    return wrapped


def _dtypes(Tout: Any) -> list[DType]:
    if Tout is None:
        raise TypeError("Tout must give the dtypes that the function returns; use [] for none.")
    listed = Tout if isinstance(Tout, list | tuple) else [Tout]
    return [item.dtype if isinstance(item, TensorSpec) else as_dtype(item) for item in listed]


def _unshaped(dtypes: list[DType]) -> list[Spec]:
    return [Spec(dtype, None) for dtype in dtypes]


def _like(Tout: Any, results: Sequence[Tensor]) -> Any:
    return list(results) if isinstance(Tout, list | tuple) else results[0]


def _unless_typed(value: Any, dtype: DType) -> DType | None:
    return None if isinstance(value, np.ndarray | np.generic) else dtype


def _results(label: str, returned: Any, dtypes: list[DType], tensor: Callable[..., Tensor]) -> list[Tensor]:
    values = returned if isinstance(returned, list | tuple) else [] if returned is None else [returned]
    if len(dtypes) == 1 and len(values) != 1 and returned is not None:
        values = [returned]
    if dtypes and len(values) != len(dtypes):
        raise errors.OperandError(f"{label} returned {len(values)} values, but Tout has {len(dtypes)}.")
    results = list(map(tensor, values, dtypes))
    for result, dtype in zip(results, dtypes):
        if result.dtype is not dtype:
            raise errors.DTypeError(f"{label} returned {result.dtype.name} where Tout has {dtype.name}.")
    return results
