"""Adds checks to a trace, which stop it where a NaN or an infinity first leaves the call that made it.

Inside one call they are no fault: many ops compute both sides of a `where`. So each value only carries the blame,
a number for the first op on the way to it that was not finite, and is checked if another call uses it.
"""

import functools
import linecache
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorgraph.graph.basics import Check, Constant, rank
from tensorgraph.graph.builder import Builder, bind
from tensorgraph.graph.context import Source, eagerly, using
from tensorgraph.graph.convert import convert
from tensorgraph.graph.dtypes import int32
from tensorgraph.graph.errors import InvalidArgumentError
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.primitive import Effect
from tensorgraph.graph.tensor import Tensor
from tensorgraph.primitives import elementwise as ew
from tensorgraph.primitives.custom import CustomGradient
from tensorgraph.primitives.deferred import deferrable
from tensorgraph.primitives.lists import ListGet
from tensorgraph.primitives.reductions import reduce
from tensorgraph.primitives.variables import ReadVariable

NOBODY = 2**31 - 1  # The blame for a finite value.


class Fault(NamedTuple):
    op: str
    spec: Any
    source: Source | None
    given: bool = False  # The op did not make it.

    def error(self, is_nan: bool) -> InvalidArgumentError:
        found, source = f"{'NaN' if is_nan else 'Inf'} in a {self.spec}", self.source
        message = f"{self.op} was given {found}" if self.given else f"{self.op} made {found}"
        if source is not None:
            code = linecache.getline(source.file, source.line).strip()
            message += f", {'in the gradient of' if source.gradient else 'at'} {source}" + f": {code}" * bool(code)
        if self.given:
            message += "\nIt came from what is not checked, such as a constant, a variable or an argument."
        return InvalidArgumentError(None, None, message)


def is_inexact(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype.kind in "fc"


def computes(node: Node) -> bool:
    """An op that only passes elements on is never at fault."""
    passes_on = node.primitive.moves or isinstance(node.primitive, Constant | ReadVariable | ListGet | CustomGradient)
    return any(map(is_inexact, node.outputs)) and (isinstance(node.primitive, ew.Cast) or not passes_on)


def operands(node: Node) -> list[Any]:
    """Those that may hand on the blame. A scalar that `where` picks is how ops spell a result that is not finite."""
    return [x for x in node.args if is_inexact(x) and (x.dims != () or not isinstance(node.primitive, ew.Where))]


def leaves(made: Source | None, user: Node) -> bool:
    """Whether a node takes a value out of the call that made it. The gradient of a call belongs to it."""
    return _call(made) != _call(user.source) or bool(user.primitive.effect & Effect.WRITE)


def _call(source: Source | None) -> Any:
    return source and source._replace(gradient=False)


@dataclass(frozen=True, eq=False)
class Blame(Check):
    faults: Sequence[Fault] = field(repr=False)

    def reference(self, condition: Any, *blame: int) -> list[Any]:
        if not condition:
            raise self.faults[blame[0] // 2].error(bool(blame[0] % 2))
        return []


def with_checks(graph: Graph, results: int) -> Graph:
    """The outputs after so many `results` are only kept for a gradient."""
    with eagerly():
        return _region(graph, graph.outputs[:results], [])


def _region(graph: Graph, results: Sequence[Value], faults: list[Fault]) -> Graph:
    leaving = set(results).union(x for node in graph.nodes for x in node.args if _is_taken(x, node))
    blames: dict[Any, Tensor] = {}
    finite: set[Value] = set()

    def blame(x: Tensor, fault: Fault, earlier: Sequence[Tensor] = ()) -> Tensor:
        faults.append(fault)
        worst = _worst(x)
        return ew.where(worst >= 0, functools.reduce(ew.minimum, earlier, worst + 2 * (len(faults) - 1)), NOBODY)

    env: dict[Any, Any] = {}
    with Builder(graph.name) as builder:
        bind(env, graph.inputs, [builder.input(x.spec) for x in graph.inputs])
        for node in graph.nodes:
            with using(source=node.source):
                primitive = node.primitive
                if regions := primitive.regions:
                    taken = [[y for y in region.outputs if _is_taken(y, node)] for region in regions]
                    primitive = type(primitive)(*[_region(*pair, faults) for pair in zip(regions, taken)])
                bind(env, node.outputs, primitive.apply(*[env.get(x, x) for x in node.args]))
                inherited = [blames[x] for x in node.args if x in blames]
                unchecked = [x for x in operands(node) if x not in blames and x not in finite]
                if not inherited and not _makes(node):
                    finite.update(node.outputs if operands(node) and not unchecked and not regions else ())
                    continue
                inherited += [blame(env[x], Fault(node.type, x.spec, node.source, True)) for x in unchecked]
                for y in filter(is_inexact, node.outputs):
                    blames[y] = blame(env[y], Fault(node.type, y.spec, node.source), inherited)
                    if y in leaving:
                        Blame("Not finite.", faults)(blames[y] == NOBODY, blames.pop(y))
                        finite.add(y)
        return builder.finish([env[y] for y in graph.outputs])


def _is_taken(x: Any, user: Node) -> bool:
    return isinstance(x, Value) and x.node is not None and leaves(x.node.source, user)


def _makes(node: Node) -> bool:
    """A branch or a loop answers for what its own call computes in it. The rest is checked inside."""
    inside = [node, *(inner for region in node.primitive.regions for inner in region.walk())]
    return any(computes(n) and not n.primitive.regions and _call(n.source) == _call(node.source) for n in inside)


@deferrable
def _worst(x: Tensor) -> Tensor:
    """1 if there is a NaN, else 0 if there is an infinity, else a negative number."""
    return reduce("max", ew.where(x != x, convert(1, int32), ew.cast(x - x != 0, int32) - 1), list(range(rank(x))))
