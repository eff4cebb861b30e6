"""ConcreteFunction: one trace, and the way from Python arguments to its graph and back."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.eager.variable import Variable
from tensorgraph.function.arguments import Arguments, Identity, Kwargs, Parameters, VariableKind, fit
from tensorgraph.function.inspecting import Inspectable
from tensorgraph.function.notices import StaleStateWarning, warn
from tensorgraph.function.steady import KnownCalls, SteadyCalls
from tensorgraph.function.trace import NeedsRealVariables, Trace, converted, current_trace
from tensorgraph.graph import nest
from tensorgraph.graph.context import note_variable, state
from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Value
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import views
from tensorgraph.primitives.call import Call


class ConcreteFunction(SteadyCalls, Inspectable):
    """One trace. The inputs of `graph` are the tensor arguments, flattened, and then `captured_inputs`."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        parameters: Parameters,
        autograph: bool = False,
        kinds: Sequence[Any] | None = None,  # More general ones than those of the arguments.
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.tree, self.kinds = arguments.tree, tuple(kinds or arguments.kinds)
        self._parameters = parameters
        with Trace(self.name, autograph, arguments.variables) as trace:
            leaves = self._stand_ins(trace, arguments)
            args, kwargs = self.tree.build(leaves)
            try:
                results = converted(function)(*args, **kwargs)
            except Exception as error:
                if isinstance(error, KeyError):  # Perhaps of a dict that knows variables by their ids.
                    trace.pin_variables()
                if (explained := trace.explained(error)) is error:
                    raise
                raise explained from None
            outputs, self._results = nest.split(as_results(results, self.name), expand_composites=True)
            self._present = [output is not None for output in outputs]
            self.graph = trace.finish([output for output in outputs if output is not None])
        self.captured_inputs, self.created, self.reads = trace.captured, trace.created, trace.reads
        self.reads.settle()
        self.call = Call(self.graph)
        self._steady, self._calls = KnownCalls(), 0
        self.watchers: list[Any] = []  # Weak references that drop the trace when its arguments are gone.
        self._leaves = [kind if type(kind) is Identity else leaf for kind, leaf in zip(self.kinds, leaves)]
        self._names = _given_names(arguments)
        self.graph.captured = self.captured_inputs
        self.graph.input_names = [n for n, k in zip(self._input_names, self.kinds) if type(k) in (Spec, VariableKind)]
        own = {id(leaf) for leaf, kind in zip(leaves, self.kinds) if type(kind) is VariableKind}
        self._variables = [ref for key, ref in trace.variables.items() if key not in own]
        for source, name in () if self.created else trace.draws.items():
            warn(
                f"{name} ran once, while {self.name} was traced, so every call gets the same random "
                "numbers. Use tf.random, or tf.numpy_function.",
                StaleStateWarning,
                source,
            )

    @classmethod
    def from_signature(
        cls, function: Callable[..., Any], args: Sequence[Any], kwargs: Kwargs | None = None, autograph: bool = False
    ) -> "ConcreteFunction":
        """Traces a function once, on structures of TensorSpecs and Python values."""
        return cls(function, Arguments(tuple(args), kwargs or {}, True), Parameters(function), autograph)

    def named_like(self, arguments: Arguments) -> "ConcreteFunction":
        """This trace, with the names that the TensorSpecs among some arguments have."""
        names = [new or old for new, old in zip(_given_names(arguments), self._names)]
        if names == self._names:
            return self
        renamed = copy.copy(self)
        renamed._names, renamed._steady = names, KnownCalls()
        return renamed

    def _stand_ins(self, trace: Trace, arguments: Arguments) -> list[Any]:
        leaves = list(arguments.leaves)
        for k, kind in enumerate(self.kinds):
            if isinstance(kind, Spec):
                leaves[k] = trace.input(kind)
            elif isinstance(kind, VariableKind):
                stand_in: Any = Variable._from_handle(trace.input(kind.spec), like=leaves[k])
                stand_in.ref = functools.partial(
                    _pin, arguments.variables
                )  # As a key, it would have to be the real one.
                leaves[k] = leaves[kind.first] if kind.first < k else stand_in
        trace.evaluated = {x: given for x, given in zip(trace.graph.inputs, arguments.tensors) if given is not None}
        return leaves

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], Kwargs]:
        """`(args, kwargs)`, with a named TensorSpec for each tensor. Variables and composites stay."""
        leaves = [leaf.ref() if type(leaf) is Identity else leaf for leaf in self._leaves]
        names = {id(leaf): name for leaf, name in zip(leaves, self._input_names)}
        return nest.map_structure(
            lambda x: TensorSpec(x.shape, x.dtype, names[id(x)]) if isinstance(x, Value) else x, self.tree.build(leaves)
        )

    @property
    def _input_names(self) -> list[str]:
        paths = self.tree.paths()
        return [name or "_".join(self._parameters.label(path)) for name, path in zip(self._names, paths)]

    @property
    def structured_outputs(self) -> Any:
        return self.pack(self.graph.outputs)

    @property
    def inputs(self) -> list[Value]:
        return list(self.graph.inputs)

    @property
    def outputs(self) -> list[Value]:
        return list(self.graph.outputs)

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda x: getattr(x, "shape", None), self.structured_outputs)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda x: getattr(x, "dtype", None), self.structured_outputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Those that the trace has captured and read."""
        return tuple(variable for ref in self._variables if (variable := ref()) is not None)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @functools.cached_property
    def pack(self) -> Callable[[Sequence[Tensor]], Any]:
        """From the graph's outputs to what the function returns."""
        tree, present = self._results, self._present
        if all(present):
            return nest.packer(tree)

        def pack(tensors: Sequence[Tensor]) -> Any:
            flat = iter(tensors)
            return tree.build([next(flat) if there else None for there in present])

        return pack

    def run(self, arguments: Arguments) -> Any:
        """Runs or inlines the graph, on arguments that are known to fit it."""
        if any(tensor is None for tensor in arguments.tensors):
            raise TypeError(f"{self.name} needs tensors. A TensorSpec is for get_concrete_function.")
        tensors = arguments.tensors
        if state.builder is not None or state.recorders:
            for variable in (*self.variables, *(arguments.leaves[k] for k in arguments.variables.values())):
                note_variable(variable)
        if state.builder is not None:
            if (trace := current_trace()) is not None:
                trace.reads.include(self.reads)
            tensors = list(map(_narrowed, tensors, self.graph.inputs))
        return self.pack(self.call(*tensors, *self.captured_inputs))

    def _call(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, Any, Arguments | None]:
        arguments = self._arguments(args, kwargs)
        return self.run(arguments), self, arguments

    def _resolved(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple["ConcreteFunction", Arguments]:
        return self, self._arguments(args, kwargs)

    def _arguments(self, args: tuple[Any, ...], kwargs: Kwargs) -> Arguments:
        """Tensors are converted and checked. Python values may be left out, and must not differ."""
        wanted, wanted_by_name = self.structured_input_signature
        positional = [self._parameters.label((0, k))[0] for k in range(len(wanted))]
        declared = dict(zip(positional, wanted)) | wanted_by_name
        given = dict(zip(positional, args)) | kwargs
        if len(given) != len(args) + len(kwargs) or not given.keys() <= declared.keys():
            given = self._by_tensor_names(args, kwargs, declared)
        for name, value in declared.items():
            if name in given:
                declared[name] = fit(given[name], value, name)
            elif Arguments((value,), {}).tensors:
                raise TypeError(f"{self.name} is missing the argument `{name}`.")
        arguments = Arguments(
            tuple(declared.pop(name) for name in positional),
            declared,
            pin_variables=not any(type(kind) is VariableKind for kind in self.kinds),
        )
        if arguments.tree != self.tree:
            raise TypeError(f"{self.name} was traced for arguments like {self.tree}, not {arguments.tree}.")
        for name, mine, theirs in zip(self._input_names, self.kinds, arguments.kinds):
            if type(mine) is type(theirs) is VariableKind and mine.first == theirs.first:
                mine, theirs = mine.spec, theirs.spec
            if type(mine) is type(theirs) is Spec:
                if mine.covers(theirs) or (state.builder is not None and mine.dtype is theirs.dtype):
                    continue
            elif type(mine) is type(theirs) and mine == theirs:
                continue
            raise TypeError(f"{self.name} was traced with `{name}` = {mine}, and cannot take {theirs}.")
        return arguments

    def _by_tensor_names(self, args: tuple[Any, ...], kwargs: Kwargs, declared: Kwargs) -> Kwargs:
        """The flat way to call: one argument for each TensorSpec, by position or by its name."""
        leaves, tree = nest.split(list(declared.values()))
        names = [leaf.name or "" for leaf in leaves if isinstance(leaf, TensorSpec)]
        flat = dict(zip(names, args)) | kwargs
        if len(flat) != len(args) + len(kwargs) or flat.keys() != set(names):
            raise TypeError(
                f"{self.name} takes the arguments ({', '.join(declared)}), but got {len(args)} by position "
                f"and ({', '.join(kwargs)}) by name."
            )
        return dict(zip(declared, tree.build(flat[x.name or ""] if isinstance(x, TensorSpec) else x for x in leaves)))

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The arguments that the trace takes and, if `verbose`, what it returns."""
        arguments = ", ".join(f"{name}: {kind}" for name, kind in zip(self._input_names, self.kinds))
        results = ", ".join(str(output.spec) for output in self.graph.outputs)
        return f"{self.name}({arguments})" + (f" -> ({results})" if verbose else "")

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature()}>"


def as_results(results: Any, name: str) -> Any:
    """What a function returns, with tensors for all leaves but None."""

    def as_result(leaf: Any) -> Tensor | None:
        try:
            return None if leaf is None else convert(leaf)
        except TypeError:
            raise TypeError(
                f"{name} must return tensors, None or structures of them, not a {type(leaf).__name__}."
            ) from None

    return nest.map_structure(as_result, results, expand_composites=True)


def _given_names(arguments: Arguments) -> list[str | None]:
    return [leaf.name if isinstance(leaf, TensorSpec) else None for leaf in arguments.leaves]


def _narrowed(tensor: Tensor, declared: Value) -> Tensor:
    """A caller's trace may know less about a shape than the signature that it calls."""
    fits = declared.spec.covers(tensor.spec) or tensor.spec.element is not None
    return tensor if fits else views.ensure_shape(tensor, declared.dims)


def _pin(passed: Any) -> None:
    raise NeedsRealVariables(passed)
