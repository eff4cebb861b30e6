"""From TensorFlow's functions to primitives: each node calls its rule in `forms/`, under the active trace."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tensorgraph.graph.basics import dims
from tensorgraph.graph.dtypes import int64
from tensorgraph.graph.errors import DataLossError, NotYetKnown, UnimplementedError
from tensorgraph.graph.known import constant_value
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import views
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.elementwise import Cast, cast
from tensorgraph.savedmodel.attributes import FunctionName, decode_attr
from tensorgraph.savedmodel.opdefs import OPDEFS


class Rule(NamedTuple):
    function: Callable[..., Any]
    attrs: list[str]


RULES: dict[str, Rule] = {}


def loads(*kinds: str, pure: bool = True) -> Callable[[Any], Any]:
    """Registers `rule(*inputs, **attributes)` for ops.

    Its keyword-only parameters name the attributes that it wants, and give the defaults that files omit.
    """

    def register(rule: Any) -> Any:
        wanted = [p.name for p in inspect.signature(rule).parameters.values() if p.kind is p.KEYWORD_ONLY]
        RULES.update(dict.fromkeys(kinds, Rule(deferrable(rule) if pure else rule, wanted)))
        return rule

    return register


def unsupported(what: str) -> UnimplementedError:
    return UnimplementedError(None, None, f"This model uses {what}, which tensorgraph cannot load.")


def made_by(x: Any, kind: Any) -> Any:
    """The node that computes a tensor, if its primitive is of this class."""
    node = getattr(x, "node", None)
    return node if node is not None and isinstance(node.primitive, kind) else None


def stacked(x: Tensor) -> list[Tensor] | None:
    """The scalars that a vector was stacked from, if it was."""
    concat = made_by(x, views.Concat)
    if concat is None or x.ndim != 1:
        return None
    parts = [made_by(part, views.Reshape) for part in concat.args]
    return [part.args[0] for part in parts] if all(part and part.args[0].dims == () for part in parts) else None


def size_of(x: Tensor) -> Any:
    """An integer scalar as a size: an int if it is known, or else the int64 that it was made from."""
    if (value := constant_value(x)) is not None:
        return int(value.item())
    narrowing = made_by(x, Cast)
    return narrowing.args[0] if narrowing and narrowing.args[0].dtype is int64 else cast(x, int64)


def sizes_of(x: Tensor) -> list[Any]:
    """The elements of an integer tensor as sizes."""
    if (value := constant_value(x)) is not None:
        return value.ravel().tolist()
    if (reshape := made_by(x, views.Reshape)) is not None:
        return sizes_of(reshape.args[0])
    if (scalars := stacked(x)) is not None:
        return list(map(size_of, scalars))
    flat = views.reshape(x, [-1])
    if not isinstance(count := dims(flat)[0], int):
        raise NotYetKnown("The number of sizes must be known.")
    partly = [None] * count if x.known is None else x.known.ravel().tolist()
    return [size if type(size) is int else size_of(views.row(flat, k)) for k, size in enumerate(partly)]


class Library:
    """The functions of a file."""

    def __init__(self, definitions: Sequence[Any], assets: Sequence[str]) -> None:
        self.assets = assets  # The only files that they may read.
        self._functions = {d.signature.name: StoredFunction(self, d) for d in definitions}

    def __getitem__(self, name: str) -> "StoredFunction":
        if name not in self._functions:
            raise _damaged(f"the function {name} is missing")
        return self._functions[name]

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def missing_ops(self, names: Sequence[str]) -> list[str]:
        """The ops without a rule that these functions can reach."""
        reached, missing = list(names), set()
        for name in reached:
            for node in self[name].nodes:
                reached += [callee for callee in _callees(node) if callee not in reached and callee in self]
                if node.op not in RULES and node.op not in self:
                    missing.add(node.op)
        return sorted(missing)


def _callees(node: Any) -> Iterator[str]:
    yield node.op
    for attr in node.attr.values():
        yield from (function.name for function in [attr.func, *attr.list.func])


def _producer(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def _damaged(reason: str) -> DataLossError:
    return DataLossError(None, None, f"The SavedModel is damaged: {reason}.")


class StoredFunction:
    """A function of the file. Calling it applies the rule of each of its nodes."""

    def __init__(self, library: Library, definition: Any) -> None:
        self.library, self.definition, self.name = library, definition, definition.signature.name
        self.arguments = [argument.name for argument in definition.signature.input_arg]
        self.results = [definition.ret.get(result.name, "") for result in definition.signature.output_arg]

    @functools.cached_property
    def by_name(self) -> Mapping[str, Any]:
        return {node.name: node for node in self.definition.node_def}

    @functools.cached_property
    def nodes(self) -> list[Any]:
        """Those that the results and effects need, each after its inputs, and else in the file's order."""
        needed = dict.fromkeys(self._sorted([*self.results, *self.definition.control_ret.values()]))
        return [self.by_name[name] for name in self._sorted([name for name in self.by_name if name in needed])]

    def _sorted(self, references: Sequence[str]) -> Iterator[str]:
        done, entered, stack = set(self.arguments), set(), list(map(_producer, references[::-1]))
        while stack:
            name = stack.pop()
            if name in done:
                continue
            if name not in self.by_name:
                raise _damaged(f"{self.name} has no node {name!r}")
            waits = [other for other in map(_producer, self.by_name[name].input) if other not in done]
            if not waits:
                done.add(name)
                yield name
            elif name in entered:
                raise _damaged(f"{name} of {self.name} depends on itself")
            else:
                entered.add(name)
                stack += [name, *waits[::-1]]

    def origin(self, reference: str) -> Any:
        """The argument's name or the node that a value comes from, looking through Identity ops."""
        node = self.by_name.get(_producer(reference))
        return self.origin(node.input[0]) if node and node.op == "Identity" else node or reference

    def __call__(self, *args: Tensor) -> list[Tensor]:
        if len(args) != len(self.arguments):
            raise _damaged(f"{self.name} takes {len(self.arguments)} tensors, but is given {len(args)}")
        values: dict[str, Sequence[Tensor]] = {name: [x] for name, x in zip(self.arguments, args)}

        def value(reference: str) -> Tensor:
            name, *output = reference.split(":")
            if not output:
                return values[name][0]
            definition = OPDEFS.get(self.by_name[name].op)
            first = list(definition.outputs).index(output[0]) if definition else 0
            if self.by_name[name].op in self.library:
                signature = self.library[self.by_name[name].op].definition.signature
                first = [result.name for result in signature.output_arg].index(output[0])
            return values[name][first + int(output[1])]

        for node in self.nodes:
            results = self._apply(node, [value(x) for x in node.input if not x.startswith("^")])
            values[node.name] = results if isinstance(results, list | tuple) else [results]
        return list(map(value, self.results))

    def _apply(self, node: Any, inputs: list[Tensor]) -> Any:
        if node.op in self.library:
            return self.library[node.op](*inputs)
        rule, wanted = RULES[node.op]
        attrs = {name: self._resolved(decode_attr(node.attr[name])) for name in wanted if name in node.attr}
        return rule(*inputs, **attrs, **({"library": self.library} if "library" in wanted else {}))

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._resolved, value))
        return self.library[value.name] if isinstance(value, FunctionName) else value
