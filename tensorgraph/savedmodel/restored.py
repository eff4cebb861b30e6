"""Loaded functions. Each saved trace is traced again from its ops, so it compiles like any other."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tensorgraph.function.arguments import Arguments, Kwargs, covers, fit
from tensorgraph.function.concrete import ConcreteFunction
from tensorgraph.function.function import Function
from tensorgraph.graph import nest
from tensorgraph.graph.errors import FailedPreconditionError, UnimplementedError
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec, dims_of
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import views
from tensorgraph.savedmodel.limits import damaged, readable

Call = tuple[tuple[Any, ...], Kwargs]
ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


class SavedTrace:
    """`body` goes from the tensors in `arguments` to those in `results`, both structures of TensorSpecs."""

    def __init__(
        self, body: Callable[..., Sequence[Tensor]], arguments: Call, results: Any, signature: inspect.Signature
    ) -> None:
        self.body, self._given, self.results, self.signature = body, arguments, results, signature
        self._order = [id(leaf) for leaf in nest.flatten(arguments) if isinstance(leaf, TensorSpec)]
        bound = signature.bind(*arguments[0], **arguments[1])
        bound.apply_defaults()
        self.arguments = bound.args, bound.kwargs
        self.kinds = Arguments(*self.arguments).kinds

    def fitted(self, call: Call) -> Call | None:
        """The arguments of a call as this trace takes them, or None if it does not."""
        try:
            call = fit(call, self.arguments, "")
        except (TypeError, ValueError):
            return None
        kinds = zip(self.kinds, Arguments(*call).kinds)
        return call if all(type(mine) is Spec or covers([mine], [theirs]) for mine, theirs in kinds) else None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(map(id, nest.flatten(self.arguments)), nest.flatten((args, kwargs))))
        outputs = self.body(*[given[key] for key in self._order])
        if len(outputs) != sum(isinstance(leaf, TensorSpec) for leaf in nest.flatten(self.results)):
            raise damaged("a function does not return what its description says")
        remaining = iter(outputs)
        return nest.map_structure(
            lambda leaf: _as_declared(next(remaining), leaf) if isinstance(leaf, TensorSpec) else leaf, self.results
        )

    def concrete(self, name: str) -> ConcreteFunction:
        function = ConcreteFunction.from_signature(_named(self, name, self.signature), *self.arguments)
        vars(function)["_reshaped"] = functools.partial(self._reshaped, name)
        return function

    def _reshaped(self, name: str, shapes: Mapping[str, Any]) -> ConcreteFunction:
        """The same ops on inputs of other shapes, by name. A Session, and so a server, runs those too."""
        arguments = nest.map_structure(lambda x: TensorSpec(shapes[x.name], x.dtype, x.name), self._given)
        results = nest.map_structure(lambda _: TensorSpec(None), self.results)
        return SavedTrace(self.body, arguments, results, self.signature).concrete(name)


def _as_declared(x: Tensor, spec: TensorSpec) -> Tensor:
    if not isinstance(x, Tensor):
        raise damaged("a function returns something that is not a tensor")
    return x if x.shape.is_subtype_of(spec.shape) else views.ensure_shape(x, dims_of(spec.shape))


def _named(function: Callable[..., Any], name: str, signature: inspect.Signature) -> Callable[..., Any]:
    named: Any = functools.partial(function)
    named.__name__ = named.__qualname__ = name
    named.__signature__ = signature
    return named


class RestoredFunction(Function):
    """A function without its Python, which takes only what one of its saved traces takes."""

    def __init__(
        self, name: str, signature: inspect.Signature, input_signature: Any, saved: Callable[[], list[SavedTrace]]
    ) -> None:
        self._saved = functools.cache(readable(saved))
        super().__init__(_named(self._run, name, signature), input_signature, autograph=False)

    def _choose(self, call: Call) -> tuple[SavedTrace, Call]:
        """The most specific trace that takes the arguments as they are, else the first to convert them."""
        kinds = Arguments(*call).kinds
        fitting = [(trace, fitted) for trace in self._saved() if (fitted := trace.fitted(call)) is not None]
        if not fitting:
            options = "".join(f"\n  {self._shown(trace.arguments)}" for trace in self._saved())
            raise ValueError(
                f"No saved trace takes the call {self._shown(call)}. "
                "A loaded function cannot be traced again, "
                + (f"and it was saved for:{options}" if options else "and it was never called before it was saved.")
            )
        exact = [pair for pair in fitting if covers(pair[0].kinds, kinds)]
        return functools.reduce(lambda a, b: b if covers(a[0].kinds, b[0].kinds) else a, exact or fitting[:1])

    def _shown(self, call: Call) -> str:
        arguments = Arguments(*call)
        names = [".".join(self.parameters.label(path)) for path in arguments.tree.paths()]
        return f"{self.__name__}({', '.join(f'{name}={kind}' for name, kind in zip(names, arguments.kinds))})"

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        trace, (args, kwargs) = self._choose((args, kwargs))
        return trace(*args, **kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: Kwargs) -> Call:
        return self._choose(super()._bind(args, kwargs))[1]

    def _covering(self, key: Any) -> ConcreteFunction | None:
        """A more specific trace may be saved than any that has been needed so far."""
        found = super()._covering(key)
        if found is None:
            return None
        rivals = [trace.kinds for trace in self._saved() if len(trace.kinds) == len(found.kinds)]
        return None if any(covers(kinds, key[2]) and not covers(kinds, found.kinds) for kinds in rivals) else found

    def _generalised(self, key: Any, args: tuple[Any, ...], kwargs: Kwargs) -> Sequence[Any]:
        return self._choose((args, kwargs))[0].kinds

    @readable
    def concrete_functions(self) -> list[ConcreteFunction]:
        return [self.get_concrete_function(*trace.arguments[0], **trace.arguments[1]) for trace in self._saved()]

    def __get__(self, instance: Any, owner: Any = None) -> Function:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"The loaded function {self.__name__} cannot be copied or pickled. Load it again.")

    def __deepcopy__(self, memo: Any) -> NoReturn:
        self.__reduce__()


def concrete_or_failing(name: str, trace: Callable[[], SavedTrace], signature: inspect.Signature) -> Any:
    """If the trace cannot be made, a function that says why when it is called: the rest of the model works."""
    try:
        return readable(trace)().concrete(name)
    except (UnimplementedError, FailedPreconditionError) as error:
        problem = error

    def fail(*args: Any, **kwargs: Any) -> NoReturn:
        raise problem

    return Function(_named(fail, name, signature), autograph=False)
