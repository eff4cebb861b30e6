"""The inputs and outputs of TensorFlow's ops, which a file spells by name and never infers.

A line of opdefs.txt is `Op inputs -> name:type ...`. A type is the attribute that holds it, `N*T` for N
tensors of one type, `T[]` for a list of any types, or `-` if it is fixed. Only the ops that we write, or
that have more than one output name, need a line.
"""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from tensorgraph.graph.dtypes import DType


class OpDef(NamedTuple):
    inputs: list[str]
    outputs: dict[str, str]

    def type_attrs(self, inputs: Sequence[DType], outputs: Sequence[DType], given: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that the dtypes imply, and the `given` ones, which must fix all lengths but one."""
        return _bind(list(self.outputs.values()), outputs, given) | _bind(self.inputs, inputs, given) | dict(given)

    def labels(self, attrs: Mapping[str, Any]) -> list[str]:
        """How a function refers to each output, after the name of its node."""
        return [f"{name}:{k}" for name, kind in self.outputs.items() for k in range(_length(kind, attrs) or 0)]

    def starts(self, attr: Mapping[str, Any]) -> dict[str, int]:
        """The position of the first output of each name, from a node's attribute messages."""
        starts, position = {}, 0
        for name, kind in self.outputs.items():
            starts[name], counter = position, _counter(kind)
            position += (attr[counter].i or len(attr[counter].list.type)) if counter in attr else not counter
        return starts


def _counter(kind: str) -> str:
    """The attribute that gives the length of a list."""
    return kind[:-2] if kind.endswith("[]") else kind.rpartition("*")[0]


def _length(kind: str, attrs: Mapping[str, Any]) -> int | None:
    found = attrs.get(_counter(kind)) if _counter(kind) else 1
    return found if found is None or isinstance(found, int) else len(found)


def _bind(kinds: Sequence[str], dtypes: Sequence[DType], given: Mapping[str, Any]) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    lengths, rest = [_length(kind, given) for kind in kinds], list(dtypes)
    for kind, length in zip(kinds, lengths):
        count = len(dtypes) - sum(filter(None, lengths)) if length is None else length
        taken, rest = rest[:count], rest[count:]
        if _counter(kind):
            attrs[_counter(kind)] = taken if kind.endswith("[]") else count
        if taken and not kind.endswith("[]"):
            attrs[kind.rpartition("*")[2]] = taken[0]
    attrs.pop("-", None)
    return attrs


def _parse(line: str) -> tuple[str, OpDef]:
    left, right = line.split("->")
    name, *inputs = left.split()
    return name, OpDef(inputs, dict(output.split(":") for output in right.split()))


OPDEFS = dict(map(_parse, resources.files(__package__).joinpath("opdefs.txt").read_text().splitlines()))
