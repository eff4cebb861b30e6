"""Digests that are equal only for kernels, or for whole programs, that can run the same machine code.

Every field of every object counts unless it is listed here, and an unknown kind of object is an error. So a
change to the compiler's data can cost a compile, but cannot bring back the wrong code.
"""

import dataclasses
import hashlib
import weakref
from typing import Any

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.dtypes import DType
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import UNKNOWN
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, Index
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.memory import Plan

_PLAIN, _SEQUENCES = (int, str, float, type(None)), (tuple, list)
_kernels: "weakref.WeakKeyDictionary[Kernel, str]" = weakref.WeakKeyDictionary()


def of_kernel(kernel: Kernel) -> str:
    """Buffers count by their types and by where they appear, so the layers of a model have the same one."""
    if kernel not in _kernels:
        _kernels[kernel] = _Description(_fields(kernel, "origins")).digest
    return _kernels[kernel]


def of_program(graph: Graph, plan: Plan) -> str:
    return _Description([graph, plan]).digest


def _fields(x: Any, *but: str) -> list[Any]:
    return [value for name, value in vars(x).items() if name not in but]


class _Description:
    """Has a line for each object, in which the objects that it holds are the numbers of their lines."""

    def __init__(self, root: Any) -> None:
        self.names: dict[int, str] = {id(UNKNOWN): "?"}
        self.lines: list[str] = []
        self.lines.append(self.name(root))
        self.digest = hashlib.sha256("\n".join(self.lines).encode()).hexdigest()

    def name(self, x: Any) -> str:
        if (known := self.names.get(id(x))) is not None:
            return known
        if type(x) is Expr:  # Most are, so they come first.
            return self.added(x, [x.op, x.dtype.name, *map(self.name, x.args)])
        if isinstance(x, _PLAIN):
            return repr(x)
        if isinstance(x, _SEQUENCES):
            return f"({' '.join(map(self.name, x))})"
        if isinstance(x, dict):
            return self.name(list(x.items()))
        if isinstance(x, set):
            return f"({' '.join(sorted(map(self.name, x)))})"
        return self.added(x, [type(x).__name__, *map(self.name, _parts(x))])

    def added(self, x: Any, words: list[str]) -> str:
        self.lines.append(" ".join(words))
        return self.names.setdefault(id(x), f"#{len(self.lines)}")


def _parts(x: Any) -> Any:
    match x:
        case Index():
            return x.terms.items()
        case DType():
            return [x.name]
        case Buffer():  # Its definition has become a kernel, and its order only sorts the terms of sums of integers.
            return x.definition is None, *_fields(x, "definition", "order")
        case Value():
            return x.spec, x.node is None
        case Node():
            return x.primitive, x.args, x.outputs
        case Graph():
            return x.inputs, x.nodes, x.outputs
        case Kernel():
            return [of_kernel(x)]
        case Constant() | Check() | Host():  # Their arrays, messages and ops stay in Python.
            return ()
        case _ if dataclasses.is_dataclass(x):
            return _fields(x)
    raise TypeError(f"A {type(x).__name__} has no fingerprint.")
