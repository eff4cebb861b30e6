"""Custom ops: the object that a user calls, and the primitive with its rules."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorgraph.extend.signatures import Signature
from tensorgraph.function.autograph.syntax import RUNTIME
from tensorgraph.function.notices import warn
from tensorgraph.function.trace import converted, current_trace
from tensorgraph.graph.backprop import dense
from tensorgraph.graph.basics import dims, rank
from tensorgraph.graph.context import hooks, on_device, state
from tensorgraph.graph.convert import convert, first_tensor
from tensorgraph.graph.dtypes import DType, as_dtype
from tensorgraph.graph.errors import DTypeError, NotFoundError
from tensorgraph.graph.ir import Node
from tensorgraph.graph.primitive import Cotangents, Primitive
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.kernels import plugins, registry
from tensorgraph.kernels.cpu.externals import Layout
from tensorgraph.kernels.implementations import Defined, Definition, Example, Implementation, widened
from tensorgraph.primitives import views
from tensorgraph.primitives.batching import Batch
from tensorgraph.primitives.call import Call
from tensorgraph.primitives.checks import broadcast_dims, not_negative
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import cast

THREADED = 2**17  # From so many elements on, an eager call of a scalar op is a program.


class CustomOp(Defined):
    """An op that `scalar_op` or `array_op` has made. Call it on tensors."""

    def __init__(self, function: Any, signature: str | None, name: str | None, dtype: Any, gradient: Any) -> None:
        self.name: str = name or getattr(function, "__name__", "op")
        self._definition = definition = Definition(self.name, function)
        if definition.in_c and signature is None:
            raise TypeError("scalar_op needs a Python function. That may call a ctypes one.")
        if not definition.in_c and RUNTIME in definition.function.__code__.co_freevars:
            raise TypeError(f"Define {self.name} outside the tf.function, since AutoGraph has rewritten it there.")
        parameters = [] if definition.in_c else list(inspect.signature(definition.function).parameters.values())
        if any(p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters):
            raise TypeError(f"{self.name} cannot have *args, **kwargs or keyword-only parameters.")
        if not definition.in_c and not parameters:
            raise TypeError(f"{self.name} must take at least one argument.")
        self._signature = Signature(",".join(["()"] * len(parameters)) + "->()" if signature is None else signature)
        count, results = len(self._signature.inputs), len(self._signature.results)
        unnamed = [inspect.Parameter(f"x{k}", inspect.Parameter.POSITIONAL_ONLY) for k in range(count)]
        self.__signature__ = inspect.Signature(parameters[:count] or unnamed)
        self.__name__, self.__doc__ = self.name, function.__doc__
        typed, what = (count + results, "inputs and results") if definition.in_c else (results, "results")
        given = dtype if isinstance(dtype, list | tuple) else [dtype] * typed
        if len(given) != typed:
            raise ValueError(f"{self.name} has {typed} {what}, but {len(given)} dtypes.")
        dtypes = [None if each is None else as_dtype(each) for each in given]
        if definition.in_c and not all(dtypes):
            raise TypeError(f"Give `dtype` for {self.name}, since a C function cannot tell what it points to.")
        self._takes, self._dtypes, self._differentiated = dtypes[:-results], dtypes[-results:], False
        self._gradient: Any = None if gradient is None else self.gradient(gradient)
        registry.OPS[self.name] = self

    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Sets the gradient, as a decorator. `function(upstream, result, *inputs)` gives one for each input, or None.

        It is written in ops, custom ones too, so it has gradients of its own. Of several results it gets tuples.
        """
        if not callable(function):
            raise TypeError(f"The gradient of {self.name} must be a function, not {function!r}.")
        self._gradient = function
        Call.revision += self._differentiated
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._signature.inputs):
            try:
                bound = self.__signature__.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}: {error}.") from None
            bound.apply_defaults()
            args = bound.args
        if state.builder is not None and not self._definition.in_c and (trace := current_trace()) is not None:
            trace.reads.note_function(self._definition.function)
        tensors = map(convert, args, self._takes) if self._takes else _tensors(args)
        results = Custom(self, self._definition.current())(*tensors)
        return results[0] if len(results) == 1 else tuple(results)

    def __deepcopy__(self, memo: Any) -> "CustomOp":
        return self

    def __repr__(self) -> str:
        return f"<tf.extend.CustomOp {self.name} {self._signature.text}>"


def scalar_op(function: Any = None, *, name: str | None = None, dtype: Any = None, gradient: Any = None) -> Any:
    """Makes an op of a function of numbers, in Numba's Python. It broadcasts, and fuses into compiled loops.

    Without `function` it is a decorator. Unless `dtype` is given, the result has the widest dtype among the operands
    that are of its kind, such as float.
    """
    make = functools.partial(CustomOp, signature=None, name=name, dtype=dtype, gradient=gradient)
    return make if function is None else make(function)


def array_op(
    signature: str, function: Any = None, *, name: str | None = None, dtype: Any = None, gradient: Any = None
) -> Any:
    """Makes an op of a function of arrays, in Numba's Python or from ctypes. Without `function` it is a decorator.

    `signature` gives the shapes, as in "(n),(k)->(n+k-1)", and the op maps over any axes in front of those. The
    function returns its results, or fills arrays that come after its inputs. These have `dtype`, or the first input's.
    For a C function `dtype` is required, and covers the inputs too.
    """
    if not isinstance(signature, str):
        raise TypeError(f'array_op first takes a signature such as "(n)->(n)", not {signature!r}.')
    make = functools.partial(CustomOp, signature=signature, name=name, dtype=dtype, gradient=gradient)
    return make if function is None else make(function)


def get_op(name: str) -> CustomOp:
    """The custom op that was last defined under a name, by this program or by an installed plug-in."""
    if name not in registry.OPS:
        plugins.load()
    if name not in registry.OPS:
        problem = f"There is no custom op called {name!r}. Import the module that defines it, or install its plug-in."
        raise NotFoundError(None, None, problem)
    return registry.OPS[name]


def _kind(dtype: DType) -> str:
    return "i" if dtype.is_integer else dtype.kind


def _tensors(args: Sequence[Any]) -> list[Tensor]:
    """Python's numbers, and lists of them, take the dtype of a tensor of their own kind if they fit it."""
    if all(isinstance(x, Tensor) for x in args):
        return list(args)
    args = [x if type(x) in (int, float, list, tuple) and first_tensor([x]) is None else convert(x) for x in args]
    like = {_kind(x.dtype.real_dtype): x.dtype.real_dtype for x in reversed(args) if isinstance(x, Tensor)}

    def hint(data: np.ndarray) -> DType | None:
        dtype = like.get(data.dtype.kind)
        return None if dtype and dtype.is_integer and (data.astype(dtype.numpy) != data).any() else dtype

    return [x if isinstance(x, Tensor) else convert(x, hint=hint(np.array(x))) for x in args]


def _like_operands(found: DType, operands: Sequence[Tensor], of_arrays: bool) -> DType:
    """Numba makes 64 bits of most things, as soon as a constant takes part. But an index or a count needs them."""
    if of_arrays and found.is_integer:
        return found
    dtypes = [x.dtype if found.is_complex else x.dtype.real_dtype for x in operands]
    return max([dtype for dtype in dtypes if _kind(dtype) == _kind(found)] or [found], key=lambda dtype: dtype.size)


@dataclass(frozen=True)
class Custom(Primitive):
    op: CustomOp
    implementation: Implementation
    multiple = True
    name = property(lambda self: self.op.name)

    def _dtypes(self, args: Sequence[Tensor]) -> list[DType]:
        signature, given = self.op._signature, self.op._dtypes
        for dtype in filter(None, [*(x.dtype for x in args), *given]):
            if dtype.kind not in "biufc":
                raise DTypeError(f"{self.name} is a custom op, which works on numbers and bools, not on {dtype.name}.")
        inputs = tuple((widened(x.dtype), rank) for x, rank in zip(args, signature.ranks))
        layout = Layout(inputs, tuple((inputs[0][0], len(shape)) for shape in signature.results))
        if not self.implementation.returns(layout):
            return [dtype or args[0].dtype for dtype in given]
        return [
            dtype or _like_operands(found, args, any(signature.ranks))
            for dtype, found in zip(given, self.implementation.returned(layout))
        ]

    def _example(self, args: Sequence[Tensor]) -> Example:
        fronts, shapes = self.op._signature.split(self.name, [x.dims for x in args])
        inputs = [Spec(x.dtype, x.dims[len(front) :]) for x, front in zip(args, fronts)]
        results = [Spec(dtype, not_negative(self, shape)) for dtype, shape in zip(self._dtypes(args), shapes)]
        return Example(inputs, results, fronts, broadcast_dims(self, *fronts) or ())

    def infer(self, *args: Tensor) -> list[Spec]:
        if any(x.dims is None for x in args):
            return [Spec(dtype, None) for dtype in self._dtypes(args)]
        example = self._example(args)
        return [Spec(y.dtype, (*example.leading, *y.dims)) for y in example.results]

    def choose(self, *args: Tensor) -> tuple[Any, list[str]]:
        """There is no call if the host must stand in for a GPU."""
        kernel, lines = registry.choose(self.op, example := self._example(args))
        function = kernel.implementation() if kernel else self.implementation
        call, remark = function.prepare(example, kernel is not None and any(self.op._signature.ranks))
        if call is None:
            warn(remark := f"{self.name} runs on the host and not on the GPU, because {remark}", RuntimeWarning)
        return call, [*lines, *filter(None, [remark])]

    def execute(self, *args: Tensor) -> Sequence[Tensor]:
        call = registry.eager_call(self, args)
        if call.element is None or math.prod(call.results[0].dims) < THREADED or state.interpreting:
            return call.eagerly(*args)
        with on_device(None):
            return hooks.compile_primitive(self, args)

    def batch(self, batch: Batch, *args: Tensor) -> Sequence[Tensor]:
        triples = list(zip(args, batch.mapped, self.op._signature.ranks))
        leading = max(rank(x) - mapped - own for x, mapped, own in triples)
        return self(*[batch.widened(x, leading + own) if mapped else x for x, mapped, own in triples])

    def vjp(self, node: Node, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        self.op._differentiated = True
        if self.op._gradient is None:
            raise LookupError(f"The custom op {self.name} has no gradient. Give it one with @{self.name}.gradient.")
        seeds = [
            dense(c, y) if y.spec.differentiable else views.zeros_like(y) for c, y in zip(cotangents, node.outputs)
        ]
        found = _pulled_back(self, [*seeds, *node.outputs, *node.args], list(wanted))
        return [found.get(k) for k in range(len(node.args))]

    def gradients(self, wanted: Sequence[bool], *tensors: Tensor) -> dict[int, Tensor]:
        """Calls the user's function on cotangents, results and inputs. Gives what is wanted, by position."""
        count, inputs = len(self.op._signature.results), tensors[-len(wanted) :]
        first = tensors[:2] if count == 1 else (tensors[:count], tensors[count : 2 * count])
        found = converted(self.op._gradient)(*first, *inputs)
        found = found if isinstance(found, list | tuple) else [found]
        if len(found) != len(inputs):
            raise ValueError(f"The gradient of {self.name} must give {len(inputs)} results, not {len(found)}.")
        triples = enumerate(zip(found, inputs, wanted))
        return {k: cast(convert(c, hint=x.dtype), x.dtype) for k, (c, x, want) in triples if want and c is not None}

    def __str__(self) -> str:
        return self.name


@deferrable
def _pulled_back(primitive: Custom, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> dict[int, Tensor]:
    """The gradient of an array op is written for one example, so it is mapped over any leading axes."""
    signature, inputs = primitive.op._signature, tensors[-len(wanted) :]
    ranks = [*map(len, signature.results * 2), *signature.ranks]
    leading = dims(tensors[0])[: rank(tensors[0]) - ranks[0]]
    cores = [dims(x)[rank(x) - own :] for x, own in zip(tensors, ranks)]
    if not leading or not any(ranks):
        found = primitive.gradients(wanted, *tensors)
    else:
        found, count, mapped = {}, math.prod(leading), [rank(x) > own for x, own in zip(tensors, ranks)]
        rows = [
            views.reshape(views.broadcast(x, [*leading, *core]), [count, *core]) if is_mapped else x
            for x, core, is_mapped in zip(tensors, cores, mapped)
        ]

        def example(*tensors: Tensor) -> list[Tensor]:
            found.update(primitive.gradients(wanted, *tensors))
            return list(found.values())

        stacked = Batch(count, mapped).call(example, *rows)
        found = {k: views.reshape(y, [*leading, *dims(y)[1:]]) for k, y in zip(found, stacked)}
    shapes = {k: [*leading, *cores[k - len(wanted)]] for k in found}
    return {k: views.unbroadcast(views.broadcast(y, shapes[k]), inputs[k]) for k, y in found.items()}
