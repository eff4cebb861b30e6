"""The functions of a file. Calling one applies the rule of each of its nodes, under the active trace."""

import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorgraph.formats import tensors
from tensorgraph.graph.builder import Builder, interpret
from tensorgraph.graph.context import eagerly
from tensorgraph.graph.errors import InvalidArgumentError, OpError
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives.loop import While
from tensorgraph.savedmodel import limits
from tensorgraph.savedmodel.attributes import FunctionName
from tensorgraph.savedmodel.flows import ROUTING, Flow, Node, Output, function_flow
from tensorgraph.savedmodel.importing import RULES, dereferenced, unsupported
from tensorgraph.savedmodel.rebuilding import rebuilt

WRITERS = {"WriteFile", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "CreateSummaryFileWriter"}
_COUNTS = ("num", "num_split", "num_partitions")  # Attributes that give a number of results.

# The values of each function that is being applied, for the custom gradients that capture them.
_active = contextvars.ContextVar[Mapping[str, Mapping[Output, Any]]]("active")


def active_tensor(function: str, name: str) -> Tensor | None:
    return _active.get({}).get(function, {}).get(Output.named(name))


class Extent(NamedTuple):
    nodes: int
    depth: int


class Library:
    def __init__(self, definitions: Sequence[Any], folder: Path | None = None) -> None:
        self.folder = folder  # The only one that its functions may read from.
        self.bundle: Any = None  # What RestoreV2 reads, while variables are restored.
        self.gradients: dict[str, Callable[[], Any]] = {}  # For each type: the gradient and its captures.
        self.kept: dict[str, list[str]] = {}  # For each function, the nodes that gradients capture.
        self.streams: dict[Any, Tensor] = {}  # The state of each random op that has a seed.
        self._definitions = {d.signature.name: d for d in definitions}
        self._functions: dict[str | Flow, StoredFunction] = {}

    def __getitem__(self, key: str | Flow) -> "StoredFunction":
        if key not in self._functions:
            if isinstance(key, str) and key not in self:
                raise limits.damaged(f"the function {key} is missing")
            flow = key if isinstance(key, Flow) else function_flow(key, self._definitions, self.kept.get(key, ()))
            self._functions[key] = StoredFunction(self, flow)
        return self._functions[key]

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def callees(self, node: Node) -> Iterator["StoredFunction"]:
        named = [f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
        parts = [flow for part in node.parts.values() for flow in (part if isinstance(part, list) else [part])]
        return map(self.__getitem__, [*(name for name in (node.op, *named) if name in self), *parts])

    def reached(self, functions: Iterable["StoredFunction"]) -> Iterator[Node]:
        """The nodes that these functions need, and those of the functions that they call."""
        pending = list(dict.fromkeys(functions))
        seen = set(pending)
        for function in pending:
            for node in function.original.needed.values():
                yield node
                pending += (new := [callee for callee in self.callees(node) if callee not in seen])
                seen.update(new)

    def missing_ops(self, functions: Iterable["StoredFunction"]) -> list[str]:
        return sorted(op for op in {node.op for node in self.reached(functions)} if not self.has_op(op))

    def has_op(self, op: str) -> bool:
        return op in RULES or op in ROUTING or op in self

    def lacking(self, functions: Iterable["StoredFunction"]) -> Exception:
        """One error for all the ops that these functions reach and we lack."""
        notes = dict.fromkeys(WRITERS, " (refused, since it writes files)")
        return unsupported("the ops " + ", ".join(op + notes.get(op, "") for op in self.missing_ops(functions)))


class StoredFunction:
    def __init__(self, library: Library, flow: Flow) -> None:
        self.library, self.original, self.name = library, flow, flow.name
        self._extent: Extent | None = None

    @functools.cached_property
    def flow(self) -> Flow:
        return rebuilt(self.original)

    def extent(self, depth: int = 0) -> Extent:
        """Its size with all calls written out, which must be within the limits. Recursion is too deep."""
        limits.check(depth + (self._extent.depth if self._extent else 0), limits.NESTING, "levels of nesting")
        if self._extent is None:
            count, deepest, size = len(self.flow.steps), 0, 0
            for node in self.flow.steps:
                size += _checked_size(node)
                for inner in (callee.extent(depth + 1) for callee in self.library.callees(node)):
                    count += inner.nodes * (2 if node.op.endswith("While") else 1)  # A loop may be traced again.
                    deepest = max(deepest, inner.depth + 1)
            limits.check(size, limits.BYTES, "bytes of constants in one function")
            self._extent = Extent(limits.check(count, limits.NODES, "nodes in one function"), deepest)
        return self._extent

    def __call__(self, *args: Any) -> list[Tensor]:
        self.extent()
        if len(args) != len(self.flow.arguments):
            raise limits.damaged(f"{self.name} takes {len(self.flow.arguments)} tensors, but is given {len(args)}")
        values = dict(zip(self.flow.arguments, args))

        def value(x: Output) -> Any:
            if x not in values:
                raise limits.damaged(f"{self.name} has no tensor {x.node}:{x.position}")
            return values[x]

        token = _active.set({**_active.get({}), self.name: values})
        try:
            for node in self.flow.steps:
                results = self._apply(node, list(map(value, node.inputs)))
                for k, result in enumerate(results if isinstance(results, list | tuple) else [results]):
                    values.setdefault(Output(node.name, k), result)
        finally:
            _active.reset(token)
        return [dereferenced(value(x)) for x in self.flow.results]

    def _apply(self, node: Node, inputs: list[Any]) -> Any:
        if node.op in self.library:
            return self.library[node.op](*map(dereferenced, inputs))
        if node.op not in RULES:
            raise self.library.lacking([self])
        rule = RULES[node.op]
        try:
            attrs = {name: node.get(name) for name in rule.attrs if name in node.attr} | dict(node.parts)
            attrs |= {name: x for name, x in [("library", self.library), ("node", node)] if name in rule.attrs}
            inputs[rule.references :] = map(dereferenced, inputs[rule.references :])
            return rule.function(*inputs, **{name: self._resolved(value) for name, value in attrs.items()})
        except OpError:
            raise
        except limits.MISFITS as error:
            message = f"Cannot apply the {node.op} op {node.name} of {self.name}: {error}"
            raise InvalidArgumentError(None, None, message) from error

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._resolved, value))
        if isinstance(value, Flow):
            return self.library[value]
        return self.library[value.name] if isinstance(value, FunctionName) else value


def _checked_size(node: Node) -> int:
    """The bytes that a node's tensors take once they are decoded."""
    size = 0
    for name, attr in node.attr.items():
        if name in _COUNTS:
            limits.check(attr.i, limits.COUNT, f"results of the op {node.name}")
        for tensor in [attr.tensor] if attr.HasField("tensor") else attr.list.tensor:
            sizes = [dim.size for dim in tensor.tensor_shape.dim]
            size += limits.size_in_bytes(sizes, tensors.dtype_from_proto(tensor.dtype))
    return size


def initialize(step: Callable[[], Any]) -> None:
    """Runs ops that fill variables and tables, once it is plain that they end and fit in memory."""
    with eagerly(), Builder("initializer") as builder:
        step()
        graph = builder.finish([])
    for node in graph.walk():
        if isinstance(node.primitive, While):
            raise unsupported("a loop in an initializer")
        for y in node.outputs:
            if y.dtype.kind != "h":
                limits.check(limits.size_in_bytes(y.dims or (), y.dtype), limits.BYTES, "bytes in a computed tensor")
    interpret(graph, builder.captured)
