"""Decorators that change how a function is differentiated."""

import contextvars
import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.eager.recorder import Recorder
from tensorgraph.eager.variable import Variable
from tensorgraph.graph import nest
from tensorgraph.graph.backprop import dense
from tensorgraph.graph.builder import Builder, replay
from tensorgraph.graph.context import note_variable, state, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.tensor import Tensor, TensorLike
from tensorgraph.primitives import views
from tensorgraph.primitives.custom import CustomGradient

MAX_ORDER = 4  # A gradient function may call the function that it belongs to, so tracing must stop somewhere.
_being_traced = contextvars.ContextVar[tuple[Any, ...]]("gradient_functions", default=())


class _Reads(Recorder):
    """Notes the trainable variables that a block uses, and records nothing."""

    def note_variable(self, variable: Variable | None) -> None:
        if variable is not None and variable.trainable:
            self._variables[id(variable)] = variable

    def variables(self, but: Sequence[Any] = ()) -> list[Variable]:
        found = [v for v in self._variables.values() if not any(v is other for other in but)]
        return sorted(found, key=lambda variable: variable._serial)


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that returns its result and a function for its gradient.

    That one takes the gradient of each result, and returns one for each positional argument. If `f` uses
    trainable variables, it also takes `variables=`, and returns a pair whose second part has theirs.
    """
    if f is None:
        return custom_gradient

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with _Reads() as reads:
            result, gradient = f(*args, **kwargs)
        inputs = [x for x in nest.flatten(args) if _is_data(x)]  # This leaves out a method's `self`.
        variables = reads.variables(but=nest.flatten((args, kwargs)))
        if variables and not _takes_variables(gradient):
            raise TypeError(
                f"{getattr(f, '__name__', f)} uses the variables {[v.name for v in variables]}, so its "
                "gradient function must take the keyword argument `variables`."
            )

        def backward(*cotangents: Tensor) -> list[Any]:
            if not variables:
                return _counted(gradient(*cotangents), inputs, "arguments")
            for_inputs, for_variables = gradient(*cotangents, variables=variables)
            return _counted(for_inputs, inputs, "arguments") + _counted(for_variables, variables, "variables")

        return _with_gradient(result, [*inputs, *variables], backward, getattr(f, "__code__", f))

    return decorated


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function so that its gradient calls it again, instead of keeping its inner values."""

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = nest.split((args, kwargs))
        with using(recorders=()), _Reads() as reads:
            result = f(*args, **kwargs)
        variables = reads.variables()
        for variable in variables:
            note_variable(variable)

        def backward(*cotangents: Tensor) -> list[Any]:
            with Recorder() as recorder:
                apart = [views.identity(x) if isinstance(x, Tensor) else x for x in leaves]
                sources = [recorder._watch(x) for x in [x for x in apart if isinstance(x, Tensor)] + variables]
                args, kwargs = tree.build(apart)
                again = [convert(y) for y in nest.flatten(f(*args, **kwargs)) if y is not None]
            found = recorder._pull_back(again, cotangents, sources)
            return [c if c is None else dense(c, x) for c, x in zip(found, sources)]

        tensors = [x for x in leaves if isinstance(x, Tensor)]
        return _with_gradient(result, tensors + variables, backward, getattr(f, "__code__", f))

    return decorated


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function so that its gradient is that of the identity."""

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        return _with_gradient(f(*args, **kwargs), nest.flatten(args), lambda *cotangents: cotangents, f)

    return decorated


def _is_data(x: Any) -> bool:
    return x is None or isinstance(x, TensorLike | numbers.Number | str | bytes) or hasattr(x, "__array__")


def _takes_variables(gradient: Callable[..., Any]) -> bool:
    parameters = inspect.signature(gradient).parameters
    return "variables" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _counted(gradients: Any, sources: Sequence[Any], what: str) -> list[Any]:
    found = nest.flatten(gradients)
    if len(found) != len(sources):
        raise ValueError(f"The gradient function returned {len(found)} gradients for {len(sources)} {what}.")
    return found


def _with_gradient(result: Any, inputs: Sequence[Any], backward: Callable[..., Any], owner: Any) -> Any:
    """`result` again, but `backward` takes its cotangents to those of the inputs."""
    leaves, tree = nest.split(result)
    outputs = [convert(y) for y in leaves if y is not None]
    positions = [k for k, x in enumerate(inputs) if isinstance(x, TensorLike)]
    operands = [x.handle if isinstance(x, Variable) else convert(x) for x in (inputs[k] for k in positions)]
    dtypes = [inputs[k].dtype for k in positions]

    def as_tensors(*cotangents: Tensor) -> list[Any]:
        found = backward(*cotangents)
        return [None if found[k] is None else convert(found[k], hint=t) for k, t in zip(positions, dtypes)]

    function, needed = (as_tensors, []) if state.builder is None else _closed(as_tensors, outputs, owner)
    marked = iter(CustomGradient(function, len(outputs), len(operands))(*outputs, *operands, *needed))
    return tree.build(None if y is None else next(marked) for y in leaves)


def _closed(backward: Callable[..., Any], outputs: Sequence[Tensor], owner: Any) -> tuple[Any, list[Tensor]]:
    """A gradient function whose captures are arguments, so that it works in any copy of the graph."""
    token = _being_traced.set((*_being_traced.get(), owner))
    try:
        if _being_traced.get().count(owner) > MAX_ORDER:
            raise LookupError(f"A custom gradient that calls itself has derivatives up to order {MAX_ORDER}.")
        with Builder("gradient") as builder:
            found = backward(*[builder.input(y.spec) for y in outputs])
            graph = builder.finish([c for c in found if c is not None])
    except Exception as error:  # It counts only if the gradient is asked for.
        return functools.partial(_raise, error), []
    finally:
        _being_traced.reset(token)
    present = [c is not None for c in found]

    def replayed(*args: Tensor) -> list[Any]:
        results = iter(replay(graph, args))
        return [next(results) if there else None for there in present]

    return replayed, builder.captured


def _raise(error: Exception, *args: Tensor) -> None:
    raise error
