"""Loop nests: what one kernel runs."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer, Part, Shape, offset
from tensorgraph.loops.expr import Expr, Idx, as_index, new_var, stride, substitution, upper_bound, vars_of, walk

LIKELY_SIZE = 128  # What a run-time size counts as where only speed is at stake.


class Store(NamedTuple):
    target: Expr  # The load that would read the value back.
    value: Expr

    @property
    def buffer(self) -> Buffer:
        return self.target.args[0]


@dataclass
class Stage:
    """Loops around stores that are done in turn. A load of an earlier target gives the value just stored."""

    vars: tuple[Expr, ...]
    stores: list[Store]
    in_order: bool = False  # Iterations may write the same place.

    @classmethod
    def of(cls, buffer: Buffer, part: Part) -> "Stage":
        variables, index = scalar.loop_vars("i", part.domain)
        stores: list[Store] = []
        for position, value in part.writes(index):
            target = buffer[position]
            value = scalar.apply(part.combine, target, value) if part.combine else value
            stores += map(Store, target.args, value.args) if buffer.dtype.is_complex else [Store(target, value)]
        return cls(variables, stores, part.in_order)

    def expressions(self) -> list[Expr]:
        """All that it computes. A target is among them only if it is read too."""
        offsets = [store.target.args[1] for store in self.stores]
        return list(walk([*(store.value for store in self.stores), *offsets, *self.vars]))

    def loads(self) -> list[Expr]:
        return [expr for expr in self.expressions() if expr.op == "load"]

    def reductions(self) -> list[Expr]:
        return [expr for expr in walk(s.value for s in self.stores if s.value.reduces) if expr.op == "reduce"]

    def plain_reductions(self) -> list[Expr]:
        """Its reductions, if each is the whole value of a store and none is a product."""
        found = self.reductions()
        values = {store.value for store in self.stores}
        return found if all(len(expr.args) == 3 and expr in values for expr in found) else []

    def changed(self, variables: Iterable[Expr], change: Callable[[Any], Any]) -> "Stage":
        stores = [Store(change(store.target), change(store.value)) for store in self.stores]
        return Stage(tuple(variables), stores, self.in_order)


@dataclass
class Nest:
    """For each value of the `outer` variables, which lead those of every stage, runs the stages in turn."""

    stages: list[Stage]
    outer: tuple[Expr, ...] = ()
    unstored: set[Buffer] = field(default_factory=set)  # Read only by the iteration that computes them.
    rows: list[Buffer] = field(default_factory=list)  # Read only for the same values of `outer`.


def extents(variables: Iterable[Expr]) -> Shape:
    return tuple(var.extent for var in variables)


def at_most(variables: Iterable[Expr]) -> Shape:
    """The extents, with the largest that it can be for one that depends on outer loops."""
    return tuple(upper_bound(size) if vars_of(size) else size for size in extents(variables))


def flat(variables: Sequence[Expr]) -> Idx:
    """The row-major position of an iteration."""
    return offset(list(map(as_index, variables)), extents(variables))


def in_blocks(var: Expr, size: int) -> tuple[Expr, Expr, Idx]:
    """Two loops for one, of which the inner has up to `size` iterations, and the index that they make."""
    outer = new_var(var.args[0] + " block", (var.extent + size - 1) // size)
    inner = new_var(var.args[0] + " within", scalar.extreme("min", size, var.extent - size * as_index(outer)))
    return outer, inner, size * as_index(outer) + as_index(inner)


def likely(sizes: Iterable[Idx]) -> int:
    return math.prod(size if isinstance(size, int) else LIKELY_SIZE for size in sizes)


def runs_along_rows(reduction: Expr, variables: Sequence[Expr]) -> bool:
    """Whether a reduction reads memory in order by its own last variable, rather than by the stage's."""
    if not variables:
        return True
    offsets = [expr.args[1] for expr in walk(reduction.args[2:]) if expr.op == "load"]

    def jumps(var: Expr) -> int:
        return sum(stride(at, var) not in (0, 1) for at in offsets)

    inner, outer = reduction.args[1][-1], variables[-1]
    return (jumps(inner), -min(likely([inner.extent]), 8)) < (jumps(outer), -min(likely([outer.extent]), 8))


def regrouped(variables: Sequence[Expr], roots: Sequence[Any]) -> tuple[list[Expr], Callable[[Any], Any]]:
    """Loops that suit the memory which `roots` touch, and the substitution that goes with them.

    A loop is split where its variable is divided, and two are merged where they only ever move as one.
    """
    variables, steps = list(variables), []
    while found := _split(variables, roots) or _merged(variables, roots):
        variables, values = found
        steps.append(substitution(values))
        roots = list(map(steps[-1], roots))
    return variables, lambda part: functools.reduce(lambda done, step: step(done), steps, part)


def tidied(stage: Stage, fixed: int = 0) -> Stage:
    """The stage with the loops that suit its memory, from the first `fixed` on."""
    roots = [part for store in stage.stores for part in store]
    variables, change = regrouped(stage.vars[fixed:], roots)
    return stage.changed((*stage.vars[:fixed], *variables), change)


def _split(variables: list[Expr], roots: Sequence[Any]) -> tuple[list[Expr], dict[Expr, Idx]] | None:
    for expr in walk(roots):
        if expr.op == "idiv" and isinstance(size := expr.args[1], int):
            for k, var in enumerate(variables):
                whole = isinstance(var.extent, int) and var.extent > size and var.extent % size == 0
                if whole and expr.args[0] == as_index(var):
                    high, low = (new_var(var.args[0] + "h", var.extent // size), new_var(var.args[0] + "l", size))
                    return [*variables[:k], high, low, *variables[k + 1 :]], {var: flat([high, low])}
    return None


def _merged(variables: list[Expr], roots: Sequence[Any]) -> tuple[list[Expr], dict[Expr, Idx]] | None:
    parts = [*roots, *(arg for expr in walk(roots) for arg in expr.args)]
    indices = {part for part in parts if vars_of(part) and not isinstance(part, Expr)}
    for k, (high, low) in enumerate(itertools.pairwise(variables)):
        if vars_of(high.extent) or vars_of(low.extent):
            continue
        steps = [(stride(index, high), stride(index, low)) for index in indices]
        if all(a is not None and b is not None and a == b * low.extent for a, b in steps):
            both = new_var(high.args[0] + low.args[0], high.extent * low.extent)
            return [*variables[:k], both, *variables[k + 2 :]], {high: 0, low: as_index(both)}
    return None
