"""Gives a user's function the form in which programs call it: a loop over examples, in a unit of bitcode.

The unit's symbol is a hash of its code, taken after Numba has read every global and helper. So a program that names it
can come from the cache, and is never stale. Code that needs Numba's run time stays where Numba has put it.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tensorgraph.graph.dtypes import DType, float32, float64, int64
from tensorgraph.kernels import cache, loader
from tensorgraph.kernels.cpu import target
from tensorgraph.kernels.cpu.code import Code, Module, Reg
from tensorgraph.kernels.cpu.scope import Scope, memory_type
from tensorgraph.loops import scalar
from tensorgraph.primitives.native import UNIT, External, imported

_IN_LIBM = "|".join([*dir(math), "exp2|fmax|fmin|rint|round|nearbyint"])
_PORTABLE = re.compile(rf"llvm\..*|mem(set|cpy|move)|({_IN_LIBM})f?")
_SET_BY_NUMBA = re.compile(
    r"^(@\S*(NumbaEnv|numba\.dynamic|unresolved)\S*) = .*", re.MULTILINE
)  # As it loads the code.
_VECTOR_MATH = re.compile(r"@((?:llvm\.)?(exp|expm1|tanh|log|log1p)(f|\.f32|\.f64|))\(")


class Layout(NamedTuple):
    """The dtypes and ranks of one example, and the lengths of the tuples of ints that follow them.

    A call takes pointers to the inputs and results, the number of examples, for each input 1 if it has examples and 0
    if they share it, the sizes of each input and result in one example, and those ints.
    """

    inputs: tuple[tuple[DType, int], ...]
    results: tuple[tuple[DType, int], ...]
    tuples: tuple[int, ...] = ()

    def split(self, parameters: Sequence[Any]) -> tuple[Any, list[tuple[DType, Any, Any, list[Any]]], list[Any]]:
        """The number of examples; for each array its dtype, pointer, step and sizes; and the other ints."""
        arrays = self.inputs + self.results
        count, *rest = parameters[len(arrays) :]
        steps, numbers = rest[: len(self.inputs)] + [1] * len(self.results), iter(rest[len(self.inputs) :])
        sizes = [[next(numbers) for _ in range(rank)] for _, rank in arrays]
        return count, list(zip([dtype for dtype, _ in arrays], parameters, steps, sizes)), list(numbers)

    @property
    def numbers(self) -> int:
        return 1 + len(self.inputs) + sum(rank for _, rank in self.inputs + self.results) + sum(self.tuples)

    @property
    def is_scalar(self) -> bool:
        return len(self.results) == 1 and not any(rank for _, rank in self.inputs + self.results)


class Unit(External):
    """`callee` is the user's `function` as machine code: an External, or what Numba has compiled."""

    status, is_imported = int64, False

    def __init__(self, label: str, function: Any, callee: Any, layout: Layout) -> None:
        self.function, self.callee, self.layout = function, callee, layout
        self._symbol: str = callee.symbol
        self._code = "" if isinstance(callee, External) else _SET_BY_NUMBA.sub(r"\1 = external global ptr", callee.code)
        if layout.is_scalar:
            self._code = _VECTOR_MATH.sub(r"@ours.\1(", self._code)
        module = self._module()
        self.may_fail = set(re.findall(r"ret i64 (\S+)", str(module.get_function("unit")))) != {"0"}
        self.is_portable = bool(self._code) and _is_portable(module)
        if self._code and not self.is_portable:
            self._symbol, self._code = imported(label, callee.address).symbol, ""
            module = self._module()
        super().__init__(label, UNIT + cache.key(str(module)))
        self._whole = module

    def bitcode(self, name: str) -> bytes:
        """The unit, or for a name that ends in a number, `f(*inputs, result)` for so many scalars."""
        module = self._whole.clone() if name == self.symbol else self._module(int(name.rpartition(".")[2]))
        module.get_function("unit").name = name
        return bytes(module.as_bitcode())

    @functools.cached_property
    def address(self) -> int:
        with loader.lock:
            code = _machine().emit_object(llvm.parse_bitcode(self.bitcode(self.symbol)))
            address, library = loader.link([code], self.symbol)
            library.detach()
        return address

    def error(self, status: int) -> BaseException:
        return self.callee.error(status)

    def _module(self, lanes: int = 0) -> Any:
        wrapper = Module()
        wrapper.define(self._loop(wrapper, lanes), name="unit")
        for name, op, suffix in dict.fromkeys(_VECTOR_MATH.findall(self._code.replace("@ours.", "@"))):
            wrapper.define(_math(wrapper, op, float32 if suffix in ("f", ".f32") else float64), "", "ours." + name)
        module = llvm.parse_assembly(wrapper.text())
        layout = module.triple, module.data_layout = target.host().triple, str(_machine().target_data)
        if self._code:
            linked = llvm.parse_assembly(self._code)
            linked.triple, linked.data_layout = layout
            module.link_in(linked)
        return _optimised(module)

    def _loop(self, module: Module, lanes: int) -> Code:
        layout, in_c = self.layout, isinstance(self.callee, External)
        pointers = ["ptr noalias"] * len(layout.inputs + layout.results)
        code = Code(module, "i64", pointers + ["i64"] * layout.numbers * (not lanes))
        fixed = [lanes, *[1] * len(layout.inputs)] if lanes else []
        count, arrays, numbers = layout.split([*code.parameters, *fixed])
        spare, raised = code.allocate("ptr"), code.allocate("ptr")
        with code.count(0, count) as k:
            starts, operands = [], list[Any]()
            for position, (dtype, pointer, step, sizes) in enumerate(arrays):
                size = math.prod(sizes) * dtype.size
                starts.append(start := pointer.at(k * step * size, "i8"))
                if position < len(layout.inputs):
                    operands += _array(start, dtype, sizes) if sizes else _scalar(start, dtype)
                elif in_c or not self.callee.returns:
                    code.clear(start, size)
                    operands += _array(start, dtype, sizes or [1])
            if in_c:
                all_sizes = [size for *_, sizes in arrays for size in sizes]
                status = code.call("i32", self._symbol, *starts, *all_sizes, *numbers).to("sext", "i64")
            else:
                result = starts[-1] if self.callee.returns else spare
                status = code.call("i32", self._symbol, result, raised, *operands, *numbers).to("sext", "i64")
                # Numba gives 0 for a value, -2 for None, and 1 with a pointer to an exception.
                status = code.select(status > 0, raised.load(), code.select(status.equals(-2), 0, status))
            with code.when(status.differs(0) if not lanes else code.constant("i1", 0)):
                code.leave(status)
        code.leave(0)
        return code


def _scalar(address: Reg, dtype: DType) -> list[Reg]:
    kind = memory_type(dtype.real_dtype)
    return [address.at(k, kind).load(kind, dtype.real_dtype.size) for k in range(1 + dtype.is_complex)]


def _array(address: Reg, dtype: DType, sizes: Sequence[Any]) -> list[Any]:
    """The fields of an array of Numba's, whose memory has no owner."""
    null, strides = address.like(0), [math.prod(sizes[axis + 1 :]) * dtype.size for axis in range(len(sizes))]
    return [null, null, math.prod(sizes), dtype.size, address, *sizes, *strides]


def _math(module: Module, op: str, dtype: DType) -> Code:
    """Our formula for a function of the C library, since a loop that calls that stays scalar."""
    code, x = Code(module, memory_type(dtype), [memory_type(dtype)]), scalar.Expr("parameter", dtype)
    scope = Scope(code, None, 0)  # type: ignore[arg-type]
    scope.values[x] = code.parameters[0]
    code.leave(scope.value(scalar.apply(op, x)))
    return code


@functools.cache
def _machine() -> Any:
    return target.host().machine(3)


def _optimised(module: Any) -> Any:
    """Only `unit` keeps its name. Numba's have counters and addresses in them, which would change the hash."""
    for item in _defined(module):
        item.linkage = "internal"
    module.verify()
    options = llvm.PipelineTuningOptions(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = True
    options.loop_unrolling = False  # It would come first, and leave no loop to vectorise.
    with options, llvm.create_pass_builder(_machine(), options) as builder:
        builder.getModulePassManager().run(module, builder)
    for k, item in enumerate(_defined(module)):
        item.name = f"local.{k}"
    return module


def _defined(module: Any) -> list[Any]:
    return [x for x in (*module.functions, *module.global_variables) if not x.is_declaration and x.name != "unit"]


def _is_portable(module: Any) -> bool:
    """Whether it needs nothing but the C library."""
    others = [x.name for x in (*module.functions, *module.global_variables) if not x.name.startswith("local.")]
    return all(name == "unit" or _PORTABLE.fullmatch(name) for name in others)
