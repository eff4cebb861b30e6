"""Writes LLVM's assembly language. It is plain text, which is several times quicker to make than objects.

No name or string of the user's ever gets in here: symbols are numbered, and messages stay in Python.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(op: str, reflected: bool = False) -> Callable[..., "Reg"]:
    def method(self: "Reg", other: Any) -> "Reg":
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        result = vector("i1", self.lanes) if "cmp" in op else self.type
        return self.code.emit(result, f"{op} {a}, {b.name}")

    return method


class Reg:
    """A typed value. The operators are those of signed integers."""

    __slots__ = ("code", "element", "lanes", "name", "type")

    def __init__(self, code: "Code", type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name
        lanes, _, element = type[1:-1].partition(" x ") if type[0] == "<" else ("1", "", type)
        self.lanes, self.element = int(lanes), element

    def like(self, value: Any) -> "Reg":
        return value if isinstance(value, Reg) else self.code.constant(self.type, value)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")  # Only for what is not negative.
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__ = _operator("icmp slt"), _operator("icmp sle")
    __gt__, __ge__ = _operator("icmp sgt"), _operator("icmp sge")
    equals, differs = _operator("icmp eq"), _operator("icmp ne")

    def to(self, op: str, element: str) -> "Reg":
        type = vector(element, self.lanes)
        return self if type == self.type else self.code.emit(type, f"{op} {self} to {type}")

    def at(self, index: Any, element: str = "i64") -> "Reg":
        """The address of an element of the array that this points to."""
        if isinstance(index, int) and not index:
            return self
        index = self.code.integer(index)
        return self.code.emit(vector("ptr", index.lanes), f"getelementptr {element}, {self}, {index}")

    def load(self, type: str = "i64", align: int = 8) -> "Reg":
        return self.code.emit(type, f"load {type}, {self}, align {align}")

    def store(self, value: Any, align: int = 8) -> None:
        self.code.line(f"store {self.code.integer(value)}, {self}, align {align}")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Cell:
    """A local variable."""

    def __init__(self, value: Reg) -> None:
        self.type, self.address = value.type, value.code.allocate(value.type)
        self.set(value)

    def get(self) -> Reg:
        return self.address.load(self.type, 1)

    def set(self, value: Any) -> None:
        self.address.store(value, 1)


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, str] = {}  # From text to name, so that identical kernels are compiled once.

    def define(self, code: "Code", attributes: str = "", name: str = "") -> Reg:
        text = code.text(attributes)
        name = self.functions.setdefault(text, name or f"f{len(self.functions)}")
        return Reg(code, "ptr", "@" + name)

    def text(self) -> str:
        definitions = [text.replace("@@", "@" + name, 1) for text, name in self.functions.items()]
        return "\n".join([*self.declarations.values(), *definitions])


class Code:
    """The body of one function."""

    def __init__(self, module: Module, result: str, parameters: Sequence[str]) -> None:
        self.module, self.result = module, result
        self._signature = ", ".join(f"{type} %p{k}" for k, type in enumerate(parameters))
        self.parameters = [Reg(self, type.split()[0], f"%p{k}") for k, type in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def text(self, attributes: str) -> str:
        body = "\n".join(self._entry + self._lines)
        end = "ret void" if self.result == "void" else "unreachable"
        return f"define {self.result} @@({self._signature}) nounwind {attributes} {{\n{body}\n{end}\n}}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    @contextlib.contextmanager
    def at_start(self) -> Iterator[None]:
        """What is written in this block comes before all else."""
        rest, self._lines = self._lines, self._entry
        yield
        self._lines = rest

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, type: str, instruction: str) -> Reg:
        result = Reg(self, type, self.fresh("%v"))
        self._lines.append(f"{result.name} = {instruction}")
        return result

    def constant(self, type: str, literal: Any) -> Reg:
        result = Reg(self, type, "null" if type == "ptr" and not literal else str(literal))
        if result.lanes > 1:
            result.name = f"splat ({result.element} {literal})"
        return result

    def integer(self, value: Any) -> Reg:
        return value if isinstance(value, Reg) else Reg(self, "i64", str(max(-(2**63), min(value, 2**63 - 1))))

    def lane_numbers(self, lanes: int) -> Reg:
        return Reg(self, vector("i64", lanes), "<" + ", ".join(f"i64 {k}" for k in range(lanes)) + ">")

    def allocate(self, type: str, align: int = 0) -> Reg:
        """Memory on the stack, for the length of the call."""
        result = Reg(self, "ptr", self.fresh("%s"))
        self._entry.append(f"{result.name} = alloca {type}" + (f", align {align}" if align else ""))
        return result

    def call(self, result: str, function: Any, *args: Any) -> Any:
        """Calls a pointer, or by name a function that is defined elsewhere."""
        args = tuple(map(self.integer, args))
        if isinstance(function, str):
            types = ", ".join(arg.type for arg in args)
            self.module.declarations[function] = f"declare {result} @{function}({types}) nounwind"
            function = Reg(self, "ptr", "@" + function)
        instruction = f"call {result} {function.name}({', '.join(map(str, args))})"
        return self.line(instruction) if result == "void" else self.emit(result, instruction)

    def intrinsic(self, name: str, result: str, types: Sequence[str], *args: Any) -> Any:
        """Calls one of LLVM's intrinsics, which are overloaded on `types`."""
        names = [re.sub(r"<(\d+) x (.*)>", r"v\1\2", type) for type in types]
        suffix = re.sub("|".join(_SUFFIXES), lambda found: _SUFFIXES[found[0]], ".".join(names))
        return self.call(result, f"llvm.{name}.{suffix}", *args)

    def select(self, condition: Reg, a: Any, b: Any) -> Reg:
        a = b.like(a) if isinstance(b, Reg) else self.integer(a)
        return self.emit(a.type, f"select {condition}, {a}, {a.like(b)}")

    def minimum(self, a: Any, b: Any) -> Reg:
        return self.intrinsic("smin", "i64", ["i64"], a, b)

    def splat(self, value: Reg, lanes: int) -> Reg:
        if value.lanes == lanes:
            return value
        if value.name[0] != "%":
            return self.constant(vector(value.type, lanes), value.name)
        one = self.emit(f"<1 x {value.type}>", f"insertelement <1 x {value.type}> poison, {value}, i32 0")
        return self.shuffle(one, one, [0] * lanes)

    def shuffle(self, a: Reg, b: Reg, lanes: Sequence[int]) -> Reg:
        if len(lanes) == 1:
            return self.emit(a.element, f"extractelement {a}, i32 {lanes[0]}")
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.emit(vector(a.element, len(lanes)), f"shufflevector {a}, {b}, <{len(lanes)} x i32> <{picks}>")

    def transpose(self, square: Sequence[Reg]) -> Sequence[Reg]:
        """Each round swaps the blocks off the diagonal, for blocks twice as large as the round before."""
        size, rows = len(square), list(square)
        for block in (1 << k for k in range(size.bit_length() - 1)):
            for top in (k for k in range(size) if not k & block):
                first = [size + k - block if k & block else k for k in range(size)]
                pair = rows[top], rows[top + block]
                rows[top], rows[top + block] = (self.shuffle(*pair, [k + up for k in first]) for up in (0, block))
        return rows

    def copy(self, target: Reg, source: Reg, size: Any) -> None:
        self.intrinsic("memmove", "void", ["ptr", "ptr", "i64"], target, source, size, self.constant("i1", 0))

    def clear(self, target: Reg, size: Any) -> None:
        self.intrinsic("memset", "void", ["ptr", "i64"], target, self.constant("i8", 0), size, self.constant("i1", 0))

    def prefetch(self, address: Reg) -> None:
        """Asks for a line of data to be read into the nearest cache. Any address is allowed."""
        self.intrinsic("prefetch", "void", ["ptr"], address, *[self.constant("i32", n) for n in (0, 3, 1)])

    def label(self, name: str) -> None:
        self.line(f"br label %{name}\n{name}:")

    def jump(self, name: str) -> None:
        self.line(f"br label %{name}\n{self.fresh('dead')}:")

    def leave(self, value: Any = None) -> None:
        self.line(f"ret {'void' if value is None else self.integer(value)}\n{self.fresh('dead')}:")

    def jump_if(self, condition: Reg, name: str) -> None:
        following = self.fresh("next")
        self.line(f"br {condition}, label %{name}, label %{following}\n{following}:")

    @contextlib.contextmanager
    def when(self, condition: Reg) -> Iterator[Callable[[], None]]:
        """A block that runs if the condition holds. Calling what it gives starts the other branch."""
        then, labels = self.fresh("then"), [self.fresh("else")]
        self.line(f"br {condition}, label %{then}, label %{labels[0]}\n{then}:")

        def otherwise() -> None:
            labels.append(self.fresh("end"))
            self.line(f"br label %{labels[1]}\n{labels[0]}:")

        yield otherwise
        self.label(labels[-1])

    def either(self, condition: "Reg | bool", first: Callable[[], Any], second: Callable[[], Any]) -> None:
        """Only the side that is taken gets written, if the condition is known."""
        if isinstance(condition, bool):
            return (first if condition else second)()
        with self.when(condition) as otherwise:
            first()
            otherwise()
            second()

    @contextlib.contextmanager
    def forever(self) -> Iterator[str]:
        """A loop. It gives the label to jump to in order to end it."""
        start, end = self.fresh("loop"), self.fresh("done")
        self.label(start)
        yield end
        self.line(f"br label %{start}\n{end}:")

    @contextlib.contextmanager
    def count(self, start: Any, stop: Any, step: int = 1) -> Iterator[Reg]:
        if isinstance(start, int) and isinstance(stop, int) and 0 < stop - start <= step:
            yield self.integer(start)
            return
        counter = Cell(self.integer(start))
        with self.forever() as end:
            current = counter.get()
            self.jump_if(current >= stop, end)
            yield current
            counter.set(self.emit("i64", f"add nsw {current}, {step}"))
