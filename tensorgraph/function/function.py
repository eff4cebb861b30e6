"""`@function`: traces a Python function once for each kind of argument, and runs the traces compiled."""

import collections
import copy
import functools
import inspect
import linecache
import sys
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tensorgraph.function.arguments import Arguments, Identity, Kwargs, Parameters, covers, fit
from tensorgraph.function.concrete import ConcreteFunction, as_results
from tensorgraph.function.inspecting import Inspectable, Tracing, differences
from tensorgraph.function.notices import EagerFallbackWarning, RetracingWarning, warn
from tensorgraph.function.steady import MAX_ENTRIES, KnownCalls, SteadyCalls, functions_run_eagerly
from tensorgraph.function.trace import NeedsRealVariables, NoSourceError, converted, endless_recursion
from tensorgraph.function.tracebacks import shortened
from tensorgraph.graph import nest
from tensorgraph.graph.bounded import Bounded
from tensorgraph.graph.context import state, user_source
from tensorgraph.graph.convert import convert
from tensorgraph.graph.ir import Value
from tensorgraph.graph.shapes import TensorSpec
from tensorgraph.graph.spec import Spec
from tensorgraph.graph.tensor import TensorLike

MAX_TRACES = 256  # Of one function. The oldest goes first.
_FREQUENT, _RECENT = 5, 10  # So many traces in so many calls are reported.


class Function(SteadyCalls, Inspectable):
    """A Python function and its traces. As a method, it has separate traces for each instance."""

    __slots__ = ("__self__",)  # Bindings to one instance share a __dict__.
    __name__: str
    __qualname__: str

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        autograph: bool = True,
        reduce_retracing: bool = False,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"tf.function needs something to call, but got {python_function!r}.")
        if input_signature is not None:
            input_signature = _checked_signature(input_signature)
        self.__name__ = self.__qualname__ = type(python_function).__name__
        functools.update_wrapper(self, python_function, updated=())
        self.__self__: Any = None
        self._function, self.input_signature = python_function, input_signature
        self._autograph, self._reduce_retracing = autograph, reduce_retracing
        self.traces: dict[Any, ConcreteFunction] = Bounded(MAX_TRACES)  # By (context, tree, kinds).
        self._routes = Bounded(MAX_ENTRIES)  # The same keys, for calls that a trace covers.
        self._steady = KnownCalls()
        self._tracing: list[Any] = []
        self._methods: dict[int, Kwargs] = {}
        self._lock = threading.RLock()
        self._pin_variables = self._untraceable = self._warned = False
        self._calls = self._count = 0
        self._traced_at: collections.deque[tuple[int, Any]] = collections.deque(maxlen=_FREQUENT)
        self._history: collections.deque[Tracing] = collections.deque(maxlen=MAX_TRACES)
        if autograph and (code := getattr(python_function, "__code__", None)):
            linecache.getlines(code.co_filename)  # Read now, before the file is edited.

    @property
    def python_function(self) -> Callable[..., Any]:
        return self._function if self.__self__ is None else types.MethodType(self._function, self.__self__)

    @functools.cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.python_function)

    @property
    def __signature__(self) -> inspect.Signature:
        return self.parameters.signature

    def __get__(self, instance: Any, owner: Any = None) -> "Function":
        if instance is None or self.__self__ is not None:
            return self
        method = object.__new__(type(self))
        method.__dict__ = self._methods.get(id(instance)) or self._new_method(instance)
        method.__self__ = instance
        return method

    def _new_method(self, instance: Any) -> Kwargs:
        fresh = vars(self._untraced(self._function))
        try:
            weakref.finalize(instance, self._methods.pop, id(instance), None).atexit = False
        except TypeError:
            fresh["_instance"] = instance  # Kept alive, so that no other object gets its id.
        return self._methods.setdefault(id(instance), fresh)

    def _untraced(self, function: Callable[..., Any]) -> "Function":
        return Function(function, self.input_signature, self._autograph, self._reduce_retracing)

    def _call(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, Any, Arguments | None]:
        if functions_run_eagerly():
            return converted(self.python_function)(*args, **kwargs), None, None
        args, kwargs = self._bind(args, kwargs)
        if not ((self._untraceable and state.builder is None) or _inlining()):
            try:
                concrete, arguments = self._find(args, kwargs)
            except NoSourceError as error:
                if state.builder is not None:
                    raise
                reason = str(error)
            else:
                concrete.reads.check()
                return concrete.run(arguments), concrete, arguments
            warn(f"{self.__name__} runs eagerly, which is slow. {reason}", EagerFallbackWarning)
            self._untraceable = True
        args, kwargs = nest.map_structure(_as_tensor_if_array, (args, kwargs))
        return as_results(converted(self.python_function)(*args, **kwargs), self.__name__), None, None

    def _checker(self, concrete: ConcreteFunction) -> Callable[[], None] | None:
        return concrete.reads.check if concrete.reads else None

    def _bind(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[tuple[Any, ...], Kwargs]:
        try:
            args, kwargs = self.parameters.bind(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}(): {error}") from None
        if self.input_signature is None:
            return args, kwargs
        count = len(self.input_signature)
        if len(args) < count or (not self.parameters.names[count:] and len(args) > count):
            raise TypeError(f"The input_signature of {self.__name__} has {count} arguments, but got {len(args)}.")
        names = [self.parameters.label((0, k))[0] for k in range(count)]
        return (*map(fit, args, self.input_signature, names), *args[count:]), kwargs

    def _find(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[ConcreteFunction, Arguments]:
        """The trace for bound arguments, which is made if there is none."""
        arguments = Arguments(args, kwargs, self._pin_variables)
        key = state.trace_context, arguments.tree, arguments.kinds
        if (concrete := self._routes.get(key)) is None:
            with self._lock:
                concrete = self._covering(key) or self._add(key, arguments, args, kwargs)
                if concrete is not None and not _captures_symbols(concrete):
                    self._routes[key] = concrete
        if concrete is None or (
            arguments.variables and not arguments.variables.keys().isdisjoint(map(id, concrete.captured_inputs))
        ):
            self._pin_variables = True
            return self._find(args, kwargs)
        return concrete, arguments

    def _covering(self, key: Any) -> ConcreteFunction | None:
        """The most specific of the traces that can serve."""
        best = None
        for other, concrete in list(self.traces.items()):
            if other[:2] == key[:2] and covers(other[2], key[2]) and (not best or covers(best.kinds, other[2])):
                best = concrete
        return best

    def _add(self, key: Any, arguments: Arguments, args: Any, kwargs: Kwargs) -> ConcreteFunction | None:
        """A new trace, or None if it must be made with the real variables."""
        kinds = tuple(self._generalised(key, args, kwargs))
        if (declared := self.traces.get((*key[:2], kinds))) is not None:  # The caller knows less of the shapes.
            return declared
        if key in self._tracing:
            raise endless_recursion(self.__name__)
        self._tracing.append(key)
        try:
            concrete = self._trace(arguments, kinds)
        except NeedsRealVariables as signal:
            if signal.args[0] is not arguments.variables:
                raise
            return None
        finally:
            self._tracing.pop()
        if not _captures_symbols(concrete):  # Such a trace is of use only to the one around it.
            self._keep((*key[:2], concrete.kinds), concrete)
        return concrete

    def _generalised(self, key: Any, args: tuple[Any, ...], kwargs: Kwargs) -> Sequence[Any]:
        kinds = key[2]
        if self.input_signature is not None:
            args = (*self.input_signature, *args[len(self.input_signature) :])
            return Arguments(args, kwargs, self._pin_variables).kinds
        for other in list(self.traces) if self._reduce_retracing else ():
            if other[:2] == key[:2]:
                joined = [
                    a.join(b) if type(a) is type(b) is Spec and a.dtype is b.dtype else a
                    for a, b in zip(kinds, other[2])
                ]
                kinds = joined if covers(joined, other[2]) else kinds
        return kinds

    def _trace(self, arguments: Arguments, kinds: Sequence[Any]) -> ConcreteFunction:
        """Traces again after variables are made, so that the trace that is kept only uses them."""
        if self.input_signature is not None:
            declared = nest.flatten(self.input_signature, expand_composites=True)
            arguments.leaves[: len(declared)] = declared  # For their names.
        for _ in range(2):
            self._count += 1
            concrete = ConcreteFunction(self.python_function, arguments, self.parameters, self._autograph, kinds)
            key = state.trace_context, concrete.tree, concrete.kinds
            self._history.append(Tracing(self._count, key, user_source(), concrete.created))
            if not concrete.created:
                return concrete
        raise ValueError(
            f"{self.__name__} creates the tf.Variable {concrete.created[0]!r} every time that it runs, but a "
            "trace can create variables only once. Create it outside, or only if it does not exist yet."
        )

    def _keep(self, key: Any, concrete: ConcreteFunction) -> None:
        self.traces[key] = concrete
        self._routes.clear()  # The new trace may suit some calls better.
        self._steady.clear()
        forget = functools.partial(_forget, key, self.traces, self._routes)
        objects = [kind.ref() for kind in key[2] if type(kind) is Identity and kind.is_weak]
        concrete.watchers = [weakref.ref(target, forget) for target in objects]
        if state.builder is None:
            self._traced_at.append((self._calls, key))
            first = self._traced_at[0][0]
            if len(self._traced_at) == _FREQUENT and 0 < self._calls - first < _RECENT and not self._warned:
                self._warned = True
                warn(self._why_retraced(self._traced_at[-2][1], key), RetracingWarning)

    def _why_retraced(self, before: Any, now: Any) -> str:
        changes = ["its device, strategy or interceptors changed"] * (before[0] != now[0])
        changes += differences(self.parameters, before, now)
        return (
            f"{self.__name__} was traced {_FREQUENT} times in its last {_RECENT} calls, which is slow: "
            f"{'; '.join(changes[:3]) or 'the structure of its arguments changes'}. Pass tensors in place of "
            "Python values, and for shapes that vary use an input_signature or reduce_retracing=True."
        )

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, in which TensorSpecs may stand for tensors."""
        try:
            if self.input_signature is not None and not (args or kwargs):
                args = self.input_signature
            concrete, arguments = self._find(*self._bind(args, kwargs))
            return concrete if self.input_signature is not None else concrete.named_like(arguments)
        except Exception as error:
            shortened(error)
            raise

    def concrete_functions(self) -> list[ConcreteFunction]:
        """The traces made so far, oldest first."""
        return list(self.traces.values())

    def experimental_get_tracing_count(self) -> int:
        """How many times the Python function has been traced."""
        return self._count

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """One line for each trace."""
        return "\n".join(concrete.pretty_printed_signature(verbose) for concrete in self.traces.values())

    def _resolved(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[ConcreteFunction, Arguments]:
        return self._find(*self._bind(args, kwargs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and vars(self) is vars(other)

    def __hash__(self) -> int:
        return id(vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        if self.__self__ is not None:
            return getattr(copy.deepcopy(self.__self__, memo), self.__name__)
        function = copy.deepcopy(self._function, memo)  # A plain function is its own copy; a method is not.
        return self if function is self._function else self._untraced(function)

    def __reduce__(self) -> Any:
        if self.__self__ is not None:
            return getattr, (self.__self__, self.__name__)
        module = sys.modules.get(self.__module__)
        if functools.reduce(lambda x, name: getattr(x, name, None), self.__qualname__.split("."), module) is self:
            return self.__qualname__
        return Function, (self._function, self.input_signature, self._autograph, self._reduce_retracing)

    def __repr__(self) -> str:
        return f"<tf.function {self.__qualname__}>"


def _checked_signature(input_signature: Any) -> tuple[Any, ...]:
    if not isinstance(input_signature, list | tuple):
        raise TypeError(f"An input_signature is a list or a tuple, but got {input_signature!r}.")
    for leaf in nest.flatten(input_signature, expand_composites=True):
        if not isinstance(leaf, TensorSpec):
            raise TypeError(f"An input_signature holds only TensorSpecs, but got {leaf!r}.")
    return tuple(input_signature)


def _inlining() -> bool:
    """Whether a part of the context has to see every call's own tensors, so that no trace can stand in for Python."""
    return any(getattr(part, "inlines", False) for part in state.trace_context)


def _as_tensor_if_array(leaf: Any) -> Any:
    return convert(leaf) if hasattr(type(leaf), "__array__") and not isinstance(leaf, TensorLike) else leaf


def _captures_symbols(concrete: ConcreteFunction) -> bool:
    return any(isinstance(x, Value) for x in concrete.captured_inputs)


def _forget(key: Any, traces: dict[Any, Any], routes: dict[Any, Any], dead: Any) -> None:
    """Drops a trace when an object that it was made for is gone."""
    traces.pop(key, None)
    routes.clear()


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """Makes a function that is traced into a graph, and compiled, for each kind of argument that it gets.

    Tensors and arrays count by shape and dtype, and other arguments by value. `input_signature` fixes one
    trace for the leading arguments; `reduce_retracing` forgets sizes that have been seen to vary. With
    `autograph`, Python's control flow works on tensors. Every function is compiled, so `jit_compile` and
    the `experimental_` arguments are only hints.
    """
    if experimental_autograph_options:
        raise NotImplementedError("AutoGraph has no optional features; leave experimental_autograph_options out.")
    relaxed = bool(reduce_retracing or experimental_relax_shapes)
    make = functools.partial(Function, input_signature=input_signature, autograph=autograph, reduce_retracing=relaxed)
    return make if func is None else make(func)
