"""`explain` and `profile`, and the record of why a function was traced."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorgraph.function.arguments import Arguments, Kwargs, Parameters, covers
from tensorgraph.graph.context import Source, state
from tensorgraph.graph.printer import place
from tensorgraph.graph.tensor import Tensor

if TYPE_CHECKING:
    from tensorgraph.kernels.inspection.explanation import Explanation
    from tensorgraph.kernels.inspection.profile import Profile


class Tracing(NamedTuple):
    """One run of the Python function."""

    number: int
    key: Any  # (context, tree, kinds)
    caller: Source | None
    created: Sequence[str]  # The names of variables.


def differences(parameters: Parameters, before: Any, now: Any) -> list[str]:
    """The arguments of one key that a trace for another cannot take."""

    def by_name(key: Any) -> dict[str, Any]:
        return {".".join(parameters.label(path)): kind for path, kind in zip(key[1].paths(), key[2])}

    old, new = by_name(before), by_name(now)
    return [
        f"`{name}` was {old.get(name, 'absent')} and is now {new.get(name, 'absent')}"
        for name in old | new
        if not covers([old.get(name)], [new.get(name)])
    ]


def _reason(parameters: Parameters, earlier: Sequence[Tracing], key: Any) -> str:
    """What kept the most similar of the earlier traces from serving."""
    if earlier[-1].created and earlier[-1].key == key:
        return f"trace {earlier[-1].number} created variables ({', '.join(earlier[-1].created[:3])}), so it is not kept"

    def distance(other: Tracing) -> tuple[bool, int]:
        context, tree, kinds = other.key
        return tree != key[1], (context != key[0]) + sum(not covers([a], [b]) for a, b in zip(kinds, key[2]))

    nearest = min(reversed(earlier), key=distance)
    changes = differences(parameters, nearest.key, key)
    if not changes and nearest.key[1] != key[1]:
        changes = [f"the arguments were arranged as {nearest.key[1]} and are now {key[1]}"]
    if nearest.key[0] != key[0]:
        old, new = (", ".join(getattr(x, "name", type(x).__name__) for x in k[0]) or "none" for k in (nearest.key, key))
        changes.insert(0, f"the device or scope was {old} and is now {new}")
    if not changes:
        return f"trace {nearest.number} would have served, but is no longer kept"
    more = [f"and {len(changes) - 3} more"] if len(changes) > 3 else []
    return f"since trace {nearest.number}, {'; '.join(changes[:3] + more)}"


def _retraces(concrete: Any, history: Sequence[Tracing]) -> list[str]:
    keys = {tracing.key: tracing.number for tracing in history}
    current, lines = keys.get((state.trace_context, concrete.tree, concrete.kinds)), []
    for k, (number, key, caller, _) in enumerate(history):
        reason = _reason(concrete._parameters, history[:k], key) if k else "the first" + " on record" * (number > 1)
        where = f", at {place(caller)}" if caller else ""
        lines.append(f"{number}{' (this one)' * (number == current)}{where}: {reason}")
    return lines


class Inspectable:
    """All that these methods take is the function's own arguments. Options belong to what they return."""

    _history: Sequence[Tracing] = ()

    def _resolved(self, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, Arguments]:
        """The trace for a call, and its arguments."""
        raise NotImplementedError

    def explain(self, /, *args: Any, **kwargs: Any) -> None:
        """Prints the `explanation` for these arguments, or in a notebook shows it with a picture.

        Only a terminal gets the short text, since a program that reads it needs every node.
        """
        explanation = self.explanation(*args, **kwargs)
        if type(sys.stdout).__module__.startswith("ipykernel."):  # Not if a program is capturing what is printed.
            from IPython.display import display

            display(explanation)
        else:
            print(explanation.text(full=not getattr(sys.stdout, "isatty", bool)()))

    def explanation(self, /, *args: Any, **kwargs: Any) -> "Explanation":
        """How the function is traced, optimised and fused for these arguments. It is compiled, but does not run."""
        from tensorgraph.kernels.inspection.explanation import Explanation

        concrete, inputs = self._inputs("explain", args, kwargs)
        variables = {id(variable.handle): variable.name.removesuffix(":0") for variable in concrete.variables}
        names = [*concrete.graph.input_names, *(variables.get(id(x), "") for x in concrete.captured_inputs)]
        traces = _retraces(concrete, list(self._history))
        return Explanation(concrete.pretty_printed_signature(), traces, concrete.call.compiled, inputs, names)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Calls the function, and gives the time, GFLOP/s and GB/s of each kernel and each line.

        Variables change as they do in one ordinary call. No tape sees it.
        """
        from tensorgraph.kernels.inspection.profile import Profile

        if state.builder is not None:
            raise RuntimeError("profile runs the function, so it cannot be called while another is being traced.")
        concrete, inputs = self._inputs("profile", args, kwargs)
        return Profile(concrete.pretty_printed_signature(), concrete.call.compiled, inputs, concrete.pack)

    def _inputs(self, purpose: str, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, list[Tensor]]:
        concrete, arguments = self._resolved(args, kwargs)
        if any(tensor is None for tensor in arguments.tensors):
            raise TypeError(f"{purpose} needs the tensors of a call, since code is compiled for their shapes.")
        return concrete, [*arguments.tensors, *concrete.captured_inputs]
