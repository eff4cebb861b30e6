"""Turns expressions into instructions, for one value of each loop variable but one, which fills a vector."""

import contextlib
import functools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorgraph.graph.dtypes import DType, float32
from tensorgraph.kernels.cpu import math
from tensorgraph.kernels.cpu.code import Cell, Code, Reg, vector
from tensorgraph.loops import scalar
from tensorgraph.loops.arrays import Buffer
from tensorgraph.loops.expr import Expr, Idx, as_index, never_negative, stride, substitution, vars_of, walk
from tensorgraph.loops.nest import Store, likely, regrouped

UNROLL = 4  # Vectors that a reduction adds up side by side, to hide the latency of each.

# For floats, signed and unsigned integers.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"), "sub": ("fsub", "sub", "sub"), "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"), "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"), "or": ("", "or", "or"), "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"), "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"), "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"), "ne": ("fcmp une", "icmp ne", "icmp ne"),
}  # fmt: skip
_INTRINSICS = {
    "abs": "fabs",
    "fma": "fmuladd",
    "sqrt": "sqrt",
    "floor": "floor",
    "rint": "rint",
    "copysign": "copysign",
}


def register_type(dtype: DType) -> str:
    return "i1" if dtype.is_bool else memory_type(dtype)


def memory_type(dtype: DType) -> str:
    if dtype.is_floating and dtype.size > 2:
        return "float" if dtype is float32 else "double"
    return f"i{8 * dtype.size}"


class Scope:
    """Remembers what it has computed. A scope inside it sees all that, and adds nothing to it."""

    def __init__(self, code: Code, address: Callable[[Buffer, Idx], tuple[Reg, Idx]], vector_bytes: int) -> None:
        self.code, self.address, self.vector_bytes = code, address, vector_bytes
        self.values: dict[Any, Reg] = {}
        self.firsts: dict[Expr, Reg] = {}  # Of each loop variable, in the first lane.
        self.var: Expr | None = None  # The one that differs from lane to lane.
        self.lanes = 1
        self.mask: Reg | None = None  # The lanes that may touch memory.

    def inside(self, var: Expr | None = None, first: Any = None, lanes: int = 1) -> "Scope":
        inner = object.__new__(Scope)
        vars(inner).update(vars(self), values=dict(self.values))
        if var is not None:
            inner.firsts = self.firsts | {var: self.code.integer(first)}
        if lanes > 1:
            inner.var, inner.lanes = var, lanes
        return inner

    @contextlib.contextmanager
    def loops(self, variables: Sequence[Expr]) -> Iterator["Scope"]:
        with contextlib.ExitStack() as stack:
            scope = self.inside()
            for var in variables:
                scope = scope.inside(var, stack.enter_context(self.code.count(0, scope.number(var.extent))))
            yield scope

    def vectors(self, var: Expr, lanes: int, body: Callable[["Scope"], Any], start: Any = 0, count: Any = None) -> None:
        """Runs the body for `count` values of a variable, or for all, a vector at a time."""
        count = self.number(var.extent) if count is None else count
        done = 0
        for width in self._widths(count, lanes):
            stop = count - (count - done) % width
            with self.code.count(done, stop, width) as position:
                body(self.inside(var, position if start == 0 else position + start, width))
            done = stop

    def _widths(self, count: Any, lanes: int) -> list[int]:
        """Then come single vectors, and what is left as one narrow vector if that is known, else one by one.

        LLVM takes a vector apart if it is longer than a register and not a power of two.
        """
        single = min(lanes, self.vector_bytes // 4)
        if not isinstance(count, int):
            return list(dict.fromkeys([lanes, single, 1]))
        rest = count % lanes
        widths = [rest] if rest.bit_count() == 1 else [single * (rest >= single), rest % single]
        return [width for width in (lanes, *widths) if 0 < width <= count]

    def number(self, index: Idx) -> Any:
        """An index in the first lane: an int, or a register."""
        if isinstance(index, int):
            return index
        if (key := ("first", index)) not in self.values:
            self.values[key] = _evaluate(index, lambda atom: self.firsts.get(atom) or self.value(atom))
        return self.values[key]

    def index(self, index: Idx) -> Reg:
        """An index in every lane."""
        if self.var not in vars_of(index):
            return self.code.integer(self.number(index))
        return _evaluate(index, self.wide)

    def wide(self, expr: Expr) -> Reg:
        return self.code.splat(self.value(expr), self.lanes)

    def value(self, expr: Expr) -> Reg:
        """A vector if the expression differs from lane to lane, else a scalar."""
        if expr not in self.values:
            if expr.op == "cast" or expr.op in math.FUNCTIONS:
                self.value(expr.args[0])  # Here, where the stack is not yet deep in a formula.
            self.values[expr] = self._compute(expr)
        return self.values[expr]

    def _compute(self, expr: Expr) -> Reg:
        op, args, code = expr.op, expr.args, self.code
        lanes = self.lanes if self.var in expr.vars else 1
        match op:
            case "const":
                return code.constant(register_type(expr.dtype), _literal(expr))
            case "var" if lanes == 1:
                return self.firsts[expr]
            case "var":
                return code.splat(self.firsts[expr], lanes) + code.lane_numbers(lanes)
            case "size":
                return self.value(args[0])
            case "index":
                return self.index(args[0])
            case "idiv":
                return self._floor_divide(lanes, *args)
            case "load":
                loaded = self._access(expr, None)
                return loaded.differs(0) if expr.dtype.is_bool else loaded
            case "when":
                return self._when(lanes, *args)
            case "select" if lanes > 1 and self.var not in args[0].vars and (side := _skippable(*args[1:])):
                holds = args[0] if side is args[1] else scalar.eq(args[0], False)
                return self._when(lanes, holds, side, args[2] if side is args[1] else args[1])
            case "call":
                return self._call(lanes, expr.dtype, *args)
            case "reduce":
                return self.reduce([expr])[0]
            case "cast" if (formula := math.cast_formula(args[0], expr.dtype)) is not None:
                return self.value(formula)
            case "cast" | "truncate" | "bitcast":
                return self.value(args[0]).to(_conversion(op, args[0].dtype, expr.dtype), register_type(expr.dtype))
            case "pow":
                return self.value(math.power(*args))
            case _ if op in math.FUNCTIONS:
                return self.value(math.FUNCTIONS[op](*args))
        return self.operate(op, args[-1].dtype, *[code.splat(self.value(arg), lanes) for arg in args])

    def operate(self, op: str, dtype: DType, *args: Reg) -> Reg:
        code, a, b = self.code, args[0], args[-1]
        kind = 0 if dtype.is_floating else 1 if dtype.kind == "i" else 2
        if op == "select":
            return code.select(*args)
        if op in ("max", "min"):
            first = self.operate("lt", dtype, *(args[::-1] if op == "max" else args))
            chosen = code.select(first, a, b)  # One instruction on x86, and right if `b` is a NaN.
            return code.select(self.operate("ne", dtype, a, a), a, chosen) if kind == 0 else chosen
        if op == "neg":
            return code.emit(a.type, f"fneg {a}") if kind == 0 else 0 - a
        if kind and op == "abs":
            return code.select(a < 0, 0 - a, a) if kind == 1 else a
        if kind and op in ("div", "rem"):  # Dividing by 0, or the smallest integer by -1, would trap.
            traps = b.equals(0) | b.equals(-1) if kind == 1 else b.equals(0)
            result = code.emit(a.type, f"{_INSTRUCTIONS[op][kind]} {a}, {code.select(traps, 1, b).name}")
            return code.select(traps, 0 - a, result) if op == "div" else result
        if op in _INSTRUCTIONS:
            result_type = vector("i1", a.lanes) if op in scalar.COMPARISONS else a.type
            return code.emit(result_type, f"{_INSTRUCTIONS[op][kind]} {a}, {b.name}")
        if op in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[op], a.type, [a.type], *args)
        return _call_library(code, op.removeprefix(math.LIBRARY) + "f" * (dtype is float32), args)

    def _call(self, lanes: int, dtype: DType, symbol: str, *operands: Expr) -> Reg:
        """Calls a user's function. A masked lane repeats one that is not, since a 0 may make it loop for ever."""
        code, cells = self.code, []
        for operand in operands:
            value = code.splat(self.value(operand), lanes)
            if self.mask and lanes > 1:
                bits = code.emit(f"i{lanes}", f"bitcast {self.mask} to i{lanes}")
                first = code.intrinsic("cttz", bits.type, [bits.type], bits, code.constant("i1", 0))
                stand_in = code.splat(code.emit(value.element, f"extractelement {value}, {first}"), lanes)
                value = code.select(self.mask, value, stand_in)
            cells.append(Cell(value.to("zext", "i8") if operand.dtype.is_bool else value).address)
        result = Cell(Reg(code, vector(memory_type(dtype), lanes), "zeroinitializer"))
        code.call("i64", f"{symbol}.{lanes}", *cells, result.address)
        return result.get().differs(0) if dtype.is_bool else result.get()

    def _floor_divide(self, lanes: int, dividend: Idx, divisor: Idx) -> Reg:
        a, b = (self.code.splat(self.index(index), lanes) for index in (dividend, divisor))
        b = b if isinstance(divisor, int) else self.code.select(b.equals(0), 1, b)
        if never_negative(dividend):
            return a // b
        flip = self.code.select(a < 0, a.like(-1), 0)
        return (a ^ flip) // b ^ flip

    def store(self, store: Store) -> None:
        value = self.wide(store.value) if self.var in store.target.vars else self.value(store.value)
        self._access(store.target, value.to("zext", "i8") if store.value.dtype.is_bool else value)

    def prefetch(self, load: Expr) -> None:
        """Asks for the memory of adjacent lanes, which need not exist. A gather is left alone."""
        base, offset = self.address(*load.args)
        adjacent = self.var is not None and stride(offset, self.var) == 1
        if adjacent and all(atom.op != "load" or not atom.vars for atom in walk([offset])):
            first = base.at(self.number(offset * load.dtype.size), "i8")
            for line in range(0, self.lanes * load.dtype.size, 64):
                self.code.prefetch(first.at(line, "i8"))

    def _access(self, load: Expr, stored: Reg | None) -> Any:
        """Loads or stores, in the widest way that the spacing of the lanes allows."""
        code, element, align = self.code, memory_type(load.dtype), load.dtype.size
        base, offset = self.address(*load.args)
        lanes = self.lanes if self.var in vars_of(offset) else 1
        type, step = vector(element, lanes), stride(offset, self.var) if self.var and lanes > 1 else 1
        mask = self.mask if self.mask and lanes > 1 else code.constant(vector("i1", lanes), 1)
        nothing = Reg(code, type, "zeroinitializer")

        def adjacent() -> Any:
            address = base.at(self.number(offset), element)
            if stored is not None:
                return address.store(stored, align)
            if mask is self.mask:
                return code.intrinsic("masked.load", type, [type, "ptr"], address, mask, nothing)
            return address.load(type, align)

        def scattered() -> Any:
            if step is None:
                addresses = base.at(self.index(offset), element)
            else:
                steps = code.lane_numbers(lanes) * code.splat(code.integer(self.number(step)), lanes)
                addresses = base.at(self.number(offset), element).at(steps, element)
            if stored is not None:
                return code.intrinsic("masked.scatter", "void", [type, addresses.type], stored, addresses, mask)
            return code.intrinsic("masked.gather", type, [type, addresses.type], addresses, mask, nothing)

        if step == 1 or step is None or isinstance(step, int) or stored is not None:
            return adjacent() if step == 1 else scattered()
        self.number(offset)
        result = Cell(nothing)  # The spacing is known only at run time, and it is usually 1.
        with code.when(self.number(step).equals(1)) as otherwise:
            result.set(adjacent())
            otherwise()
            result.set(scattered())
        return result.get()

    def _when(self, lanes: int, condition: Expr, a: Expr, b: Expr) -> Reg:
        code, inner, holds = self.code, self.inside(), self.value(condition)
        other, anywhere = code.splat(self.value(b), lanes), holds
        if holds.lanes > 1:
            inner.mask = holds & self.mask if self.mask else holds
            anywhere = code.intrinsic("vector.reduce.or", "i1", [holds.type], inner.mask)
        result = Cell(other)
        with code.when(anywhere):
            found = code.splat(inner.value(a), lanes)
            result.set(code.select(holds, found, other) if holds.lanes > 1 else found)
        return result.get()

    def reduce(self, reductions: Sequence[Expr]) -> list[Reg]:
        """Does reductions over the same variables in one loop.

        In a vector scope each lane has its own total. Otherwise the lanes share the last variable out.
        """
        code, variables = self.code, reductions[0].args[1]
        starts = [self.value(scalar.const(scalar.identity(r.args[0], r.dtype), r.dtype)) for r in reductions]

        def accumulate(scope: Scope, totals: Sequence[Cell]) -> None:
            for reduction, cell in zip(reductions, totals):
                (op, _, *factors), dtype, total = reduction.args, reduction.dtype, cell.get()
                values = [code.splat(scope.value(factor), total.lanes) for factor in factors]
                if len(values) == 2 and dtype.is_floating:
                    cell.set(self.operate("fma", dtype, *values, total))
                else:
                    term = self.operate("mul", dtype, *values) if len(values) == 2 else values[0]
                    cell.set(self.operate(op, dtype, term, total))

        if self.lanes > 1:
            lanes = [self.lanes if self.var in reduction.vars else 1 for reduction in reductions]
            cells = [Cell(code.splat(start, count)) for start, count in zip(starts, lanes)]
            with self.loops(variables) as scope:
                for load in _next_columns(reductions, self.var, self.lanes):
                    scope.prefetch(load)
                accumulate(scope, cells)
            return [cell.get() for cell in cells]
        merged, change = regrouped(variables, [factor for r in reductions for factor in r.args[2:]])
        if len(merged) < len(variables):  # Longer loops fill more lanes, so each total is shorter and more exact.
            return self.reduce(
                [scalar.reduction(r.args[0], tuple(merged), *map(change, r.args[2:])) for r in reductions]
            )
        last, widest = variables[-1], UNROLL * self.vector_bytes // max(reductions[0].dtype.size, 4)
        if isinstance(last.extent, int) and last.extent < 4 * widest:
            widest //= UNROLL
        widths = self._widths(last.extent, widest)
        totals = {width: [Cell(code.splat(start, width)) for start in starts] for width in widths}
        with self.loops(variables[:-1]) as outer:
            outer.vectors(last, widest, lambda scope: accumulate(scope, totals[scope.lanes]))
        results = []
        for k, (reduction, start) in enumerate(zip(reductions, starts)):
            op, dtype = reduction.args[0], reduction.dtype
            sums = [self._across(op, dtype, cells[k].get()) for cells in totals.values()] or [start]
            results.append(functools.reduce(functools.partial(self.operate, op, dtype), sums))
        return results

    def _across(self, op: str, dtype: DType, values: Reg) -> Reg:
        """Combines the lanes, by halves."""
        if values.lanes == 1:
            return values
        half = values.lanes // 2
        low, high = (self.code.shuffle(values, values, range(start, start + half)) for start in (0, half))
        total = self._across(op, dtype, self.operate(op, dtype, low, high))
        odd = values.lanes % 2
        return self.operate(op, dtype, total, self.code.shuffle(values, values, [2 * half])) if odd else total


def _next_columns(reductions: Sequence[Expr], column: Any, lanes: int) -> list[Expr]:
    """Going down the columns of a large array is slow, unless the pass before has asked for them."""
    last, later = reductions[0].args[1][-1], substitution({column: as_index(column) + lanes})
    loads = [expr for expr in walk(reductions) if expr.op == "load" and likely(expr.args[0].shape) >= 2**18]
    return [later(x) for x in loads if stride(x.args[1], column) == 1 and likely([stride(x.args[1], last) or 0]) >= 64]


def _skippable(a: Expr, b: Expr) -> Expr | None:
    """Of the sides of a choice against a constant, the other, if it reads memory and holds no more choices."""
    side = b if a.op == "const" else a if b.op == "const" else None
    ops = {expr.op for expr in walk([side])} if side and side.height <= 8 else set()
    return side if "load" in ops and ops.isdisjoint(["select", "when", "reduce"]) else None


def _call_library(code: Code, name: str, args: Sequence[Reg]) -> Reg:
    """Calls a function of the C library on each lane. The lanes are in a function apart, to keep kernels small."""
    type, element = args[0].type, args[0].element
    if args[0].lanes == 1:
        return code.call(type, name, *args)
    lanewise = Code(code.module, "void", ["ptr"] * len(args))
    with lanewise.count(0, args[0].lanes) as lane:
        places = [parameter.at(lane, element) for parameter in lanewise.parameters]
        places[0].store(lanewise.call(element, name, *[place.load(element, 1) for place in places]), 1)
    cells = list(map(Cell, args))
    code.call("void", code.module.define(lanewise, "noinline"), *[cell.address for cell in cells])
    return cells[0].get()


def _evaluate(index: Idx, atom: Callable[[Expr], Reg]) -> Reg:
    """The terms that move least come first, so that LLVM can take their sum out of the inner loops."""
    total: Any = None
    for atoms, factor in sorted(index.terms.items(), key=lambda term: (not term[0], -abs(term[1]))):
        term = functools.reduce(operator.mul, [*map(atom, atoms), *[factor] * (factor != 1 or not atoms)])
        total = term if total is None else total + term
    return total


def _literal(expr: Expr) -> Any:
    if not expr.dtype.is_floating or expr.dtype.size == 2:
        return expr.args[0]
    return "0x" + struct.pack(">d", scalar.value_of(expr)).hex().upper()


def _conversion(op: str, source: DType, target: DType) -> str:
    if op == "bitcast":
        return op
    if source.is_floating:
        widening = "fpext" if target.size > source.size else "fptrunc"
        return widening if target.is_floating else "fptoui" if target.is_unsigned else "fptosi"
    if target.is_floating:
        return "sitofp" if source.kind == "i" else "uitofp"
    return "trunc" if target.size < source.size else "sext" if source.kind == "i" else "zext"
