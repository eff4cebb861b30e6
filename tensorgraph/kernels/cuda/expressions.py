"""Turns expressions into lines of a kernel's source, for one thread."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorgraph.graph.context import silence
from tensorgraph.graph.dtypes import DType
from tensorgraph.kernels.cpu.math import cast_formula
from tensorgraph.kernels.cuda.source import MATH, PLAIN, Source, defined, type_name, user_name
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, Idx, never_negative, terms_of, upper_bound, walk
from tensorgraph.loops.nest import Store

WIDEST = 16  # Bytes in one access. Every buffer is aligned to as many.
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_OPERATORS |= {"shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_OF_FLOATS = {"mul": "times", "abs": "fabs", "rem": "fmod"} | {name: name for name in MATH}


class Text:
    """One function, as it is being written. Scalars that the host knows are `by_value`."""

    def __init__(self, by_value: Iterable[Buffer]) -> None:
        self.by_value = set(by_value)
        self.parameters: dict[Buffer, str] = {}
        self._lines: list[str] = []
        self._depth = self._count = 1

    def parameter(self, buffer: Buffer) -> str:
        return self.parameters.setdefault(buffer, f"p{len(self.parameters)}")

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def name(self, text: str) -> str:
        self._count += 1
        self.line(f"v{self._count} = {text}")
        return f"v{self._count}"

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + ":")
        self._depth += 1
        length = len(self._lines)
        yield
        if length == len(self._lines):
            self.line("pass")
        self._depth -= 1

    @contextlib.contextmanager
    def count(self, start: Any, stop: str, step: Any) -> Iterator[str]:
        counter = self.name(f"i64({start})")
        with self.block(f"while {counter} < {stop}"):
            yield counter
            self.line(f"{counter} += {step}")

    def source(self) -> Source:
        kinds = ["i64" if buffer in self.by_value else type_name(buffer.dtype) + "*" for buffer in self.parameters]
        return Source("\n".join([f"def kernel({', '.join(self.parameters.values())}):", *self._lines]), tuple(kinds))


class Scope:
    """Remembers what it has computed. A scope inside it sees all that, and adds nothing to it."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.values: dict[Any, str] = {}  # Of expressions, and of buffers that have one element for each row.
        self.rows: dict[Buffer, tuple[str, Callable[[Idx], Idx]]] = {}  # In shared memory: where, and the offset.
        self._wide: dict[Expr, Sequence[Expr]] = {}  # The loads that one access does together with a load.

    def inside(self) -> "Scope":
        inner = Scope(self.text)
        inner.values, inner.rows = dict(self.values), self.rows
        return inner

    def at(self, variables: Sequence[Expr], position: str) -> "Scope":
        """A scope in which the variables have the values of a row-major position."""
        inner, text = self.inside(), self.text
        inner.values = {x: name for x, name in self.values.items() if not set(variables) & getattr(x, "vars", set())}
        narrow = _is_narrow(math.prod(var.extent for var in variables))
        for var in reversed(variables[1:]):
            size = self.index(var.extent)
            rest = text.name(_unsigned_quotient(position, size, narrow))
            inner.values[var], position = text.name(f"{position} - {rest} * {size}"), rest
        inner.values |= dict.fromkeys(variables[:1], position)
        return inner

    def index(self, index: Idx) -> str:
        terms = [
            " * ".join([*map(self.value, atoms), *[str(_wrapped(factor))] * (factor != 1 or not atoms)])
            for atoms, factor in terms_of(index).items()
        ]
        return terms[0] if len(terms) == 1 and " " not in terms[0] else f"({' + '.join(terms)})"

    def value(self, expr: Expr) -> str:
        if expr not in self.values:
            self.values[expr] = self._compute(expr)
        return self.values[expr]

    def _compute(self, expr: Expr) -> str:
        op, args, name, kind = expr.op, expr.args, self.text.name, type_name(expr.dtype)
        match op:
            case "const":
                return name(_literal(expr))
            case "size":
                return self.value(args[0])
            case "index":
                return name(f"i64({self.index(args[0])})")
            case "idiv":
                return name(self._floor_divide(*args))
            case "load":
                return self._load(expr)
            case "when":
                condition, result = self.value(args[0]), name(self.value(args[2]))
                with self.text.block(f"if {condition}"):
                    self.text.line(f"{result} = {self.inside().value(args[1])}")
                return result
            case "call":
                call = f"{user_name(args[0])}({', '.join(map(self.value, args[1:]))})"
                return name(call if expr.dtype.is_bool else f"{kind}({call})")
            case "reduce":
                return self._reduce(expr)
            case "cast" if (formula := cast_formula(args[0], expr.dtype)) is not None:
                return self.value(formula)
            case "cast":
                return name(f"{kind}({self.value(args[0])})")
            case "truncate" | "bitcast":
                return name(f"{op}({self.value(args[0])}, {kind})")
            case "sigmoid":
                small = scalar.apply("exp", scalar.neg(scalar.apply("abs", args[0])))
                return self.value(scalar.div(scalar.select(scalar.lt(args[0], 0), small, 1), scalar.add(small, 1)))
        return self.operate(op, args[-1].dtype, *map(self.value, args))

    def operate(self, op: str, dtype: DType, *args: str) -> str:
        name, kind, a, b = self.text.name, type_name(dtype), args[0], args[-1]
        if op == "select":
            return name(f"select({', '.join(args)})")
        if op in ("max", "min"):
            first = f"({a} {'>' if op == 'max' else '<'} {b})" + f" | ({a} != {a})" * dtype.is_floating
            return name(f"select({first}, {a}, {b})")
        if dtype.is_floating and op in _OF_FLOATS:
            return name(f"{_OF_FLOATS[op]}({', '.join(args)})")
        if op == "neg":
            return name(f"-{a}" if dtype.is_floating else f"{kind}({kind}(0) - {a})")
        if op == "abs":
            return name(f"select({a} < {kind}(0), {kind}({kind}(0) - {a}), {a})")
        if dtype.is_integer and op in ("div", "rem"):  # Dividing by 0, or the smallest integer by -1, is undefined.
            odd = name(f"({b} == {kind}(0))" + f" | ({b} == {kind}(-1))" * (dtype.kind == "i"))
            result = f"{'quotient' if op == 'div' else 'remainder'}({a}, select({odd}, {kind}(1), {b}))"
            return name(f"select({odd}, {kind}({kind}(0) - {a}), {result})" if op == "div" else result)
        result = f"{a} {_OPERATORS[op]} {b}"
        return name(f"{kind}({result})" if dtype.is_integer and op not in scalar.COMPARISONS else result)

    def _floor_divide(self, dividend: Idx, divisor: Idx) -> str:
        a, b = self.index(dividend), self.index(divisor)
        b = b if isinstance(divisor, int) else f"select({b} == 0, i64(1), i64({b}))"
        if never_negative(dividend):
            return _unsigned_quotient(a, b, _is_narrow(dividend) and _is_narrow(divisor))
        flip = self.text.name(f"i64({a}) >> 63")
        return f"{_unsigned_quotient(f'{a} ^ {flip}', b, False)} ^ {flip}"

    def start(self, reduction: Expr) -> str:
        """A new running total."""
        identity = scalar.identity(reduction.args[0], reduction.dtype)
        return self.text.name(self.value(scalar.const(identity, reduction.dtype)))

    def accumulate(self, total: str, op: str, terms: Sequence[Expr]) -> None:
        self.widen(terms)
        combine = functools.partial(self.operate, op, terms[0].dtype)
        self.text.line(f"{total} = {combine(total, functools.reduce(combine, map(self.value, terms)))}")

    def _reduce(self, reduction: Expr) -> str:
        op, variables, *factors = reduction.args
        total, scope = self.start(reduction), self
        with contextlib.ExitStack() as loops:
            for var in variables:
                scope = scope.at([var], loops.enter_context(self.text.count(0, scope.index(var.extent), 1)))
            scope.accumulate(total, op, [functools.reduce(scalar.mul, factors)])
        return total

    def _place(self, access: Expr) -> tuple[str, Idx]:
        buffer, offset = access.args
        if buffer in self.rows:
            return self.rows[buffer][0], self.rows[buffer][1](offset)
        return self.text.parameter(buffer), offset

    def _adjacent(self, accesses: Iterable[Expr]) -> dict[Expr, Sequence[Expr]]:
        """For each access that is part of an aligned run of two or four, that run."""
        runs: dict[Expr, Sequence[Expr]] = {}
        there = {
            (x.args[0], self.rows[x.args[0]][1](x.args[1]) if x.args[0] in self.rows else x.args[1]): x
            for x in accesses
        }
        for width in (2, 4):
            for (buffer, offset), first in there.items():
                if width * first.dtype.size <= WIDEST and not any(n % width for n in terms_of(offset).values()):
                    run: list[Any] = [there.get((buffer, offset + k)) for k in range(width)]
                    runs |= dict.fromkeys(run, run) if all(run) else {}
        return runs

    def widen(self, roots: Sequence[Expr]) -> None:
        """Lets the loads that these expressions are sure to make be wide."""
        loads, pending, seen = [], list(roots), set(self.values)
        while pending:
            if (expr := pending.pop()) not in seen and expr.op != "reduce":
                seen.add(expr)
                loads += [expr] * (expr.op == "load")
                pending += [arg for arg in expr.args[:: 2 if expr.op == "when" else 1] if isinstance(arg, Expr)]
        self._wide = self._adjacent(loads)

    def _load(self, load: Expr) -> str:
        buffer, name, test = load.args[0], self.text.name, " != 0" * load.dtype.is_bool
        if buffer in self.values:
            return self.values[buffer]
        if buffer in self.text.by_value:
            return name(f"{type_name(load.dtype)}({self.text.parameter(buffer)}){test}")
        run = self._wide.get(load, [load])
        pointer, offset = self._place(run[0])
        if len(run) == 1:
            return name(f"{pointer}[{self.index(offset)}]{test}")
        lanes = name(f"load{len(run)}({pointer}, {self.index(offset)})")
        for k, lane in enumerate(run):
            if lane not in self.values:
                self.values[lane] = name(f"{lanes}[{k}]{test}")
        return self.values[load]

    def evaluate(self, stores: Sequence[Store]) -> None:
        """Does the stores in registers."""
        self.widen([store.value for store in stores])
        for store in stores:
            self.values[store.target] = self.value(store.value)

    def store(self, targets: Sequence[Expr]) -> None:
        """Puts into memory what `evaluate` has left."""
        runs = self._adjacent(targets)
        for run in dict.fromkeys(tuple(runs.get(target, [target])) for target in targets):
            pointer, offset = self._place(run[0])
            lanes = ", ".join(f"u8({self.values[x]})" if x.dtype.is_bool else self.values[x] for x in run)
            at = self.index(offset)
            self.text.line(f"{pointer}[{at}] = {lanes}" if len(run) == 1 else f"store({pointer}, {at}, ({lanes}))")


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _is_narrow(index: Idx) -> bool:
    bound = upper_bound(index)
    return isinstance(bound, int) and 0 <= bound < 2**32


def _unsigned_quotient(a: str, b: str, narrow: bool) -> str:
    """A GPU divides in 32 bits several times as fast."""
    kind = "u32" if narrow else "u64"
    return f"i64(quotient({kind}({a}), {kind}({b})))"


def _literal(expr: Expr) -> str:
    kind, number = type_name(expr.dtype), scalar.value_of(expr)
    if expr.dtype.is_bool:
        return str(number)
    if kind[0] == "f" and not math.isfinite(number):
        return f"bitcast(u{kind[1:]}({expr.args[0]}), {kind})"
    return f"{kind}({expr.args[0] if kind[0] == 'u' else number!r})"


def on_host(indices: Sequence[Idx]) -> Callable[[Callable[[Buffer], int]], Sequence[int]]:
    """A function that gives the indices, from one that gives the scalars which they read."""
    if all(isinstance(index, int) for index in indices):
        return lambda number: indices
    text = Text(expr.args[0] for expr in walk(indices) if expr.op == "load")
    text.line(f"return [{', '.join(map(Scope(text).index, indices))}]")
    function, buffers = defined(text.source().text, PLAIN), list(text.parameters)
    return lambda number: list(map(int, silence().run(function, *[np.int64(number(x)) for x in buffers])))
