"""The builder of one trace, and what user code can ask about being traced."""

import collections
import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from tensorgraph.function import tracebacks
from tensorgraph.function.reads import Reads
from tensorgraph.graph.builder import Builder
from tensorgraph.graph.context import Source, eagerly, state
from tensorgraph.graph.ir import Value


class NeedsRealVariables(BaseException):
    """Abandons a trace that depends on which variables were passed, and not only on their types."""


class NoSourceError(TypeError):
    """Python met a symbolic tensor in code that AutoGraph could not convert."""


class Trace(Builder):
    def __init__(self, name: str, autograph: bool, passed_variables: Collection[int] = ()) -> None:
        super().__init__(name)
        self.autograph = autograph
        self.reads = Reads(name)
        self.created: list[str] = []  # The names of the variables made.
        self.draws: dict[Source | None, str] = {}  # Calls of NumPy's or Python's random functions.
        self.seeded = False  # The code seeds a generator itself, so its draws are meant to be constants.
        self.decided = 0  # How many conditions on tensors had values that were known.
        self.sourceless: dict[str, str] = {}  # By file name, why a function was not converted.
        self.unmerged: dict[str, Exception] = {}  # By name, why control flow has left a local undefined.
        self.assigned: dict[Any, Any] = {}  # For each variable that an open loop is the first to set.
        self._passed = passed_variables  # The ids of their handles.

    def lift(self, tensor: Any) -> Value:
        if id(tensor) in self._passed:  # The function has another way to reach it.
            self.pin_variables()
        return super().lift(tensor)

    def pin_variables(self) -> None:
        if self._passed:
            raise NeedsRealVariables(self._passed)

    def variable_created(self, variable: Any) -> None:
        self.pin_variables()  # It may be an optimizer's slot for one of them.
        self.created.append(variable.name)
        super().variable_created(variable)

    def explained(self, error: Exception) -> Exception:
        """The error that says what went wrong, where Python's own shows only a symptom."""
        entries = tracebacks.entries(error)
        codes = [entry.tb_frame.f_code for entry in entries if tracebacks.is_users(entry)]
        if not codes:
            return error
        if isinstance(error, NameError) and (name := re.search(r"'(\w+)'", str(error))):
            return self.unmerged.get(name[1], error).with_traceback(error.__traceback__)
        if isinstance(error, RecursionError) and str(error).startswith("maximum"):
            counts = collections.Counter(code.co_name for code in codes)
            counts["<lambda>"] //= 4  # Each side of a conditional expression runs in one.
            return endless_recursion(counts.most_common(1)[0][0])
        reason = self.sourceless.get(codes[-1].co_filename)
        wants_value = entries[-1].tb_frame.f_code in (Value.__bool__.__code__, Value.__len__.__code__)
        if reason and wants_value:
            message = f"{codes[-1].co_name} has control flow on a tensor, and cannot be converted: {reason}."
            return NoSourceError(message).with_traceback(error.__traceback__)
        return error


def endless_recursion(name: str) -> RecursionError:
    return RecursionError(
        f"{name} is recursive, and its trace would never end: both sides of a condition on a tensor are "
        "traced. Write it as a loop, or recurse on a Python value."
    )


def current_trace() -> Trace | None:
    builder = state.builder
    while builder is not None and not isinstance(builder, Trace):
        builder = builder.parent
    return builder


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as AutoGraph converts it, if the trace being made uses AutoGraph."""
    trace = current_trace()
    if state.builder is None or (trace is not None and not trace.autograph):
        return function
    from tensorgraph.function.autograph.calls import convert_callable  # Only tracing needs it.

    return convert_callable(function, trace)


def executing_eagerly() -> bool:
    """Whether ops run at once, as they do outside a traced function."""
    return state.builder is None


def inside_function() -> bool:
    """Whether a function is being traced."""
    return state.builder is not None


def init_scope() -> contextlib.AbstractContextManager[None]:
    """A block that runs eagerly, once, even while a function is traced. Tapes do not see it."""
    return eagerly()


@contextlib.contextmanager
def control_dependencies(control_inputs: Iterable[Any] | None) -> Iterator[None]:
    """A block that runs after `control_inputs`. That always holds: effects happen in program order."""
    if state.builder is None:
        for control in filter(callable, control_inputs or ()):
            control()
    yield


def group(*inputs: Any, name: str | None = None) -> None:
    """Waits for ops that have been written already, which is to say that it does nothing."""


def no_op(name: str | None = None) -> None:
    """Does nothing."""
