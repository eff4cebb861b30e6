"""`@function`: traces a Python function once for each kind of argument, and runs the traces compiled."""

import functools
from collections.abc import Callable
from typing import Any

from tensorgraph.graph import nest
from tensorgraph.graph.builder import Builder
from tensorgraph.graph.context import note_variable
from tensorgraph.graph.convert import convert
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.call import Call


class ConcreteFunction:
    """One trace. The inputs of `graph` are the tensor arguments, flattened, and then `captured_inputs`."""

    def __init__(self, python_function: Callable[..., Any], leaves: list[Any], tree: nest.Tree) -> None:
        with Builder(getattr(python_function, "__name__", "function")) as builder:
            inputs = [
                builder.input(Spec(x.dtype, dims_of(x.shape))) if isinstance(x, TensorSpec) else x
                for x in leaves
            ]
            args, kwargs = tree.build(inputs)
            results, self._results = nest.split(python_function(*args, **kwargs), expand_composites=True)
            self._present = [result is not None for result in results]
            self.graph = builder.finish([convert(result) for result in results if result is not None])
        self.structured_input_signature = tree.build(leaves)
        self.structured_outputs = self._pack(self.graph.outputs)
        self.captured_inputs, self._variables = builder.captured, list(builder.variables.values())
        self._call = Call(self.graph)

    def _pack(self, tensors: Any) -> Any:
        flat = iter(tensors)
        return self._results.build([next(flat) if present else None for present in self._present])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for ref in self._variables:
            note_variable(ref())
        tensors = [x for x in nest.flatten((args, kwargs), True) if isinstance(x, Tensor)]
        return self._pack(self._call(*tensors, *self.captured_inputs))


class Function:
    def __init__(self, python_function: Callable[..., Any], input_signature: Any = None) -> None:
        functools.update_wrapper(self, python_function)
        self.python_function, self.input_signature = python_function, input_signature
        self.traces: dict[Any, ConcreteFunction] = {}

    def __get__(self, instance: Any, owner: Any) -> Any:
        if instance is None:
            return self
        bound = Function(self.python_function.__get__(instance), self.input_signature)
        return vars(instance).setdefault(self.python_function.__name__, bound)

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        leaves, tree = nest.split(
            (tuple(self.input_signature), {}) if self.input_signature else (args, kwargs), True
        )
        leaves = [TensorSpec.from_tensor(x) if isinstance(x, Tensor) else x for x in leaves]
        key = (tree, *leaves)
        if key not in self.traces:
            self.traces[key] = ConcreteFunction(self.python_function, leaves, tree)
        return self.traces[key]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_concrete_function(*args, **kwargs)(*args, **kwargs)


def function(func: Any = None, input_signature: Any = None, autograph: bool = True) -> Any:
    if func is None:
        return functools.partial(function, input_signature=input_signature, autograph=autograph)
    return Function(func, input_signature)
