"""Scalar expressions and the polynomials that index memory.

Expressions are interned: two that compute the same thing are one object, and `==` is identity.
"""

import functools
import itertools
import math
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from tensorgraph.graph.dtypes import DType, int64

_INTERNED: "weakref.WeakValueDictionary[Any, Expr]" = weakref.WeakValueDictionary()
_remembered = functools.lru_cache(1024)  # The layers of a model repeat the same arithmetic.
_NO_VARS: frozenset[Any] = frozenset()


class Expr:
    """`op` applied to `args`. Besides arithmetic, which `scalar` builds, the ops are:

    const(bits)   var(name, extent)   load(buffer, offset)   index(polynomial)
    size(load)                    a run-time size, so never negative
    idiv(index, index)            division that rounds down
    when(condition, a, b)         like select, but `a` touches memory only where the condition holds
    reduce(op, vars, *factors)    combines the one factor with `op`, or sums the product of two
    call(symbol, *operands)       a user's function
    """

    __slots__ = ("__weakref__", "args", "dtype", "height", "op", "order", "reduces", "vars")
    op: str
    dtype: DType
    args: tuple[Any, ...]
    vars: frozenset["Expr"]  # The loop variables that it depends on.
    reduces: bool  # Whether it holds a reduction.
    height: int  # The longest chain of operations in it.
    order: int  # Sorts the terms of a polynomial the same way in every process.

    def __new__(cls, op: str, dtype: DType, *args: Any) -> "Expr":
        self = _INTERNED.get(key := (op, dtype, args))
        if self is None:
            self = _INTERNED[key] = object.__new__(cls)
            self.op, self.dtype, self.args = op, dtype, args
            self.order = hash(tuple(map(_order, (op, *args))))
            self.reduces, self.height, self.vars = op == "reduce", 1, _NO_VARS
            for arg in args:
                if type(arg) is Expr:
                    self.reduces, self.height = self.reduces or arg.reduces, max(self.height, arg.height + 1)
                if type(arg) in (Expr, Index):
                    self.vars = self.vars | arg.vars if self.vars else arg.vars
            if op == "var":
                self.vars = frozenset([self])
            elif op == "reduce":
                self.vars = self.vars.union(*[vars_of(var.extent) for var in args[1]]).difference(args[1])
        return self

    @property
    def extent(self) -> "Idx":
        return self.args[1]


Monomial: TypeAlias = tuple[Expr, ...]


class Index:
    """A polynomial with integer coefficients over int64 expressions. A constant is a plain int."""

    __slots__ = ("_hash", "order", "terms", "vars")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: [atom.order for atom in term[0]]))
        self._hash = hash(frozenset(terms.items()))
        self.order = hash(tuple((_order(atoms), factor) for atoms, factor in self.terms.items()))
        self.vars = _NO_VARS.union(*(atom.vars for atoms in terms for atom in atoms))

    def __add__(self, other: "Idx") -> "Idx":
        return _sum(self, other)

    def __mul__(self, other: "Idx") -> "Idx":
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Idx":
        return self * -1

    def __sub__(self, other: "Idx") -> "Idx":
        return self + -other

    def __rsub__(self, other: "Idx") -> "Idx":
        return -self + other

    def __floordiv__(self, divisor: "Idx") -> "Idx":
        return _divide(self, divisor)

    def __rfloordiv__(self, dividend: "Idx") -> "Idx":
        return _divide(dividend, self)

    def __mod__(self, divisor: "Idx") -> "Idx":
        # In this form, splitting an offset into axes and joining them again cancels by itself.
        return self - self // divisor * divisor

    def __rmod__(self, dividend: "Idx") -> "Idx":
        return dividend - dividend // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._hash == other._hash and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash


Idx: TypeAlias = Any  # An int or an Index.


def _order(part: Any) -> int:
    if type(part) is Expr:
        return part.order
    if isinstance(part, str):
        return zlib.crc32(part.encode())
    if isinstance(part, tuple):
        return hash(tuple(map(_order, part)))
    return part if isinstance(part, int) else part.order


def vars_of(part: Any) -> frozenset[Expr]:
    return part.vars if type(part) is Expr or type(part) is Index else _NO_VARS


def terms_of(index: Idx) -> dict[Monomial, int]:
    return index.terms if isinstance(index, Index) else {(): index}


def polynomial(terms: Iterable[tuple[Monomial, int]]) -> Idx:
    total: dict[Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    return Index(total) if any(total) else total.get((), 0)


@_remembered
def _sum(a: Index, b: Idx) -> Idx:
    return polynomial([*a.terms.items(), *terms_of(b).items()])


@_remembered
def _product(a: Index, b: Idx) -> Idx:
    pairs = itertools.product(a.terms.items(), terms_of(b).items())
    return polynomial((tuple(sorted(x + y, key=_order)), m * n) for (x, m), (y, n) in pairs)


@_remembered
def as_index(expr: Expr) -> Idx:
    """An int64 expression as an index."""
    return expr.args[0] if expr.op == "index" else Index({(expr,): 1})


def as_expr(index: Idx) -> Expr:
    return Expr("index", int64, index)


def new_var(name: str, extent: Idx) -> Expr:
    return Expr("var", int64, name, extent)


@_remembered
def _divide(dividend: Idx, divisor: Idx) -> Idx:
    if divisor == 0:  # Only the index into an empty array divides by zero, and it is never used.
        return 0
    quotient, rest = _split(dividend, divisor)
    if within(rest, divisor):
        return quotient
    if isinstance(divisor, int):
        if isinstance(rest, int):
            return quotient + rest // divisor
        for factor in sorted({math.gcd(divisor, n) for n in rest.terms.values()} - {1}, reverse=True):
            multiples, small = _split(rest, factor)
            if within(small, factor):
                return quotient + multiples // (divisor // factor)
        (atoms, factor), *others = rest.terms.items()
        if not others and factor == 1 and len(atoms) == 1 and atoms[0].op == "idiv":
            return quotient + atoms[0].args[0] // (atoms[0].args[1] * divisor)
    return quotient + as_index(Expr("idiv", int64, rest, divisor))


def _split(index: Idx, divisor: Idx) -> tuple[Idx, Idx]:
    """(q, r) with index = q * divisor + r, where q takes the terms that the divisor divides."""
    (by_atoms, by_factor), *others = terms_of(divisor).items()
    quotient, rest = [], []
    for atoms, factor in terms_of(index).items():
        left = list(atoms)
        for atom in by_atoms:
            if atom in left:
                left.remove(atom)
        if not others and factor % by_factor == 0 and len(left) == len(atoms) - len(by_atoms):
            quotient.append((tuple(left), factor // by_factor))
        else:
            rest.append((atoms, factor))
    return polynomial(quotient), polynomial(rest)


@_remembered
def upper_bound(index: Idx) -> Idx | None:
    """The largest value over all loop variables, in terms of sizes alone. None if it is not known."""
    total = 0
    for atoms, factor in terms_of(index).items():
        ranges = list(map(_range, atoms))
        ends: list[Any] = [high if factor > 0 else low for low, high in ranges]
        # A product's factors must be known not to be negative, unless the one that may be stands alone.
        if None in ends or (len(atoms) > 1 and None in [low for low, _ in ranges]):
            return None
        total = total + math.prod(ends, start=factor)
    return total


def _range(atom: Expr) -> tuple[Idx | None, Idx | None]:
    if atom.op == "size":
        return as_index(atom), as_index(atom)
    if atom.op == "var":
        return 0, upper_bound(atom.extent - 1)
    if atom.op == "idiv" and isinstance(atom.args[1], int) and never_negative(atom.args[0]):
        high = upper_bound(atom.args[0])
        return 0, high // atom.args[1] if isinstance(high, int) else None
    if atom.op == "min" and all(arg.op == "index" for arg in atom.args):
        return None, next((arg.args[0] for arg in atom.args if isinstance(arg.args[0], int)), None)
    return None, None


@_remembered
def never_negative(index: Idx) -> bool:
    """True only if that can be proved."""
    if all(n >= 0 and all(_range(atom)[0] is not None for atom in m) for m, n in terms_of(index).items()):
        return True
    worst = upper_bound(-index)
    return worst is not None and all(factor <= 0 for factor in terms_of(worst).values())


def within(index: Idx, size: Idx) -> bool:
    """Whether 0 <= index < size can be proved."""
    return never_negative(index) and never_negative(size - 1 - index)


@_remembered
def stride(index: Idx, var: Expr) -> Idx | None:
    """How far the index moves when `var` grows by one, or None if that varies."""
    moving = []
    for atoms, factor in terms_of(index).items():
        dependent = [atom for atom in atoms if var in atom.vars]
        if dependent == [var]:
            moving.append((tuple(atom for atom in atoms if atom is not var), factor))
        elif dependent:
            return None
    return polynomial(moving)


def walk(roots: Iterable[Any]) -> Iterator[Expr]:
    """Each expression under the roots once, those inside indices and extents included."""
    seen: set[Expr] = set()
    pending = list(roots)[::-1]
    while pending:
        part = pending.pop()
        if type(part) is Expr:
            if part not in seen:
                seen.add(part)
                yield part
                pending += part.args[::-1]
        elif type(part) is Index:
            for atoms in part.terms:
                pending += atoms
        elif isinstance(part, tuple):
            pending += part


def substitution(values: dict[Expr, Idx]) -> Callable[[Any], Any]:
    """A function that puts indices in place of loop variables, in an expression or an index."""
    done: dict[Any, Any] = {}

    def atom(expr: Expr) -> Idx:
        if expr in values:
            return values[expr]
        if expr.op == "idiv":
            return visit(expr.args[0]) // visit(expr.args[1])
        return as_index(visit(expr))

    def rebuild(part: Any) -> Any:
        if isinstance(part, Index):
            return sum(math.prod(map(atom, atoms), start=factor) for atoms, factor in part.terms.items())
        if part.op != "reduce":
            return Expr(part.op, part.dtype, *map(visit, part.args))
        op, old, *factors = part.args
        new = tuple(new_var(var.args[0], visit(var.extent)) for var in old)
        inner = substitution(values | {a: as_index(b) for a, b in zip(old, new) if a is not b})
        return Expr("reduce", part.dtype, op, new, *map(inner, factors))

    def visit(part: Any) -> Any:
        if vars_of(part).isdisjoint(values):
            return part
        if part not in done:
            done[part] = rebuild(part)
        return done[part]

    return visit
