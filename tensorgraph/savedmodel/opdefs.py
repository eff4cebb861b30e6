"""The inputs and outputs of TensorFlow's ops, which a file spells by name and never infers.

A line of opdefs.txt is `Op inputs -> name:type ...`. A type is the attribute that holds it, `N*T` for N
tensors of one type, `T[]` for a list of any types, or `-` if it is fixed. Only the ops that we write, or
that have more than one output name, need a line. ParseExampleV2 has only the outputs that we support.
"""

from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

from tensorgraph.graph.dtypes import DType


class OpDef(NamedTuple):
    inputs: list[str]
    outputs: dict[str, str]

    def type_attrs(self, inputs: Sequence[DType], outputs: Sequence[DType]) -> dict[str, Any]:
        return _bind(list(self.outputs.values()), outputs) | _bind(self.inputs, inputs)

    def output(self, index: int) -> str:
        """How a function refers to an output, after the name of its node."""
        return f"{next(iter(self.outputs))}:{index}" if len(self.outputs) == 1 else f"{list(self.outputs)[index]}:0"


def _bind(kinds: Sequence[str], dtypes: Sequence[DType]) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    count, rest = len(dtypes) - len(kinds) + 1, list(dtypes)  # At most one of the kinds is a list.
    for kind in kinds:
        if kind.endswith("[]"):
            attrs[kind[:-2]], rest = rest[:count], rest[count:]
        elif "*" in kind:
            number, kind = kind.split("*")
            attrs[number], attrs[kind], rest = count, rest[0], rest[count:]
        else:
            attrs[kind] = rest.pop(0)
    attrs.pop("-", None)
    return attrs


def _parse(line: str) -> tuple[str, OpDef]:
    left, right = line.split("->")
    name, *inputs = left.split()
    return name, OpDef(inputs, dict(output.split(":") for output in right.split()))


OPDEFS = dict(map(_parse, resources.files(__package__).joinpath("opdefs.txt").read_text().splitlines()))
