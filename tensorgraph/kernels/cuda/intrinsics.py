"""The meaning on a GPU of the names in a kernel's source. This is the only file that imports numba-cuda."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from llvmlite import ir

from tensorgraph.kernels.cuda.source import MATH, TYPES, Source, defined, users_in

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda refers to it, and NumPy 2.5 has dropped it.

from numba import cuda  # noqa: E402
from numba.cuda import cgutils, dispatcher, types  # noqa: E402
from numba.cuda.extending import intrinsic  # noqa: E402

_SHARED = 3  # The address space.


def _call(builder: Any, name: str, result: Any, args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _of_one_type(emit: Callable[[Any, Any, Any], Any], count: int) -> Any:
    """A function of `count` operands whose result has their type, which `emit(builder, type, args)` writes."""

    def typed(*kinds: Any) -> Any:
        [kind] = set(map(types.unliteral, kinds))
        return kind(*[kind] * count), lambda context, builder, signature, args: emit(builder, kind, args)

    forms = [lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c)]
    return intrinsic(forms[count - 1])


def _libdevice(single: str, double: str, count: int) -> Any:
    def emit(builder: Any, kind: Any, args: Any) -> Any:
        return _call(builder, "__nv_" + (single if kind.bitwidth == 32 else double), args[0].type, args)

    return _of_one_type(emit, count)


def _integer(op: str) -> Any:
    return _of_one_type(lambda builder, kind, args: getattr(builder, "us"[kind.signed] + op)(*args), 2)


@intrinsic
def select(_: Any, condition: Any, a: Any, b: Any) -> Any:
    [kind] = {types.unliteral(a), types.unliteral(b)}
    return kind(types.boolean, kind, kind), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def truncate(_: Any, x: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], x, kind.instance_type)

    return kind.instance_type(x, kind), emit


@intrinsic
def bitcast(_: Any, x: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind.instance_type))

    return kind.instance_type(x, kind), emit


def _vector(builder: Any, pointer: Any, offset: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(pointer.type.pointee, count).as_pointer())


def _wide_load(count: int) -> Any:
    def load(_: Any, pointer: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector = builder.load(_vector(builder, args[0], args[1], count), align=count * pointer.dtype.bitwidth // 8)
            lanes = [builder.extract_element(vector, ir.IntType(32)(k)) for k in range(count)]
            return context.make_tuple(builder, signature.return_type, lanes)

        return types.UniTuple(pointer.dtype, count)(pointer, types.int64), emit

    return intrinsic(load)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _vector(builder, args[0], args[1], len(values))
        vector = address.type.pointee(ir.Undefined)
        for k, lane in enumerate(cgutils.unpack_tuple(builder, args[2])):
            vector = builder.insert_element(vector, lane, ir.IntType(32)(k))
        builder.store(vector, address, align=len(values) * pointer.dtype.bitwidth // 8)

    return types.void(pointer, types.int64, types.UniTuple(pointer.dtype, len(values))), emit


@intrinsic
def shared(_: Any, offset: Any, kind: Any) -> Any:
    """A pointer to so many bytes into the block's shared memory, whose size the launch gives."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if (memory := builder.module.globals.get("shared_memory")) is None:
            memory = ir.GlobalVariable(builder.module, ir.ArrayType(ir.IntType(8), 0), "shared_memory", _SHARED)
            memory.linkage, memory.align = "external", 16
        start = builder.addrspacecast(memory, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [args[0]]), context.get_value_type(signature.return_type))

    return types.CPointer(kind.instance_type)(types.int64, kind), emit


@intrinsic
def view(_: Any, pointer: Any, example: Any, shape: Any, kind: Any) -> Any:
    """One of the arrays of a shape that lie one after another from a pointer on."""
    result = types.Array(kind.instance_type, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element, sizes = context.get_data_type(result.dtype), cgutils.unpack_tuple(builder, args[2])
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(element))]
        for size in reversed(sizes):
            strides.insert(0, builder.mul(strides[0], size))
        start = builder.gep(builder.bitcast(args[0], ir.IntType(8).as_pointer()), [builder.mul(args[1], strides[0])])
        array = context.make_array(result)(context, builder)
        data = builder.bitcast(start, element.as_pointer())
        context.populate_array(array, data=data, shape=sizes, strides=strides[1:], itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return result(pointer, types.int64, shape, kind), emit


@intrinsic
def set_conditional(_: Any, handle: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call(builder, "cudaGraphSetConditional", ir.VoidType(), args)

    return types.void(types.int64, types.uint32), emit


_OPERANDS = dict.fromkeys(["atan2", "pow", "hypot", "fmod", "copysign"], 2) | {"fma": 3}
NAMES = TYPES | {name: _libdevice(name + "f", name, _OPERANDS.get(name, 1)) for name in MATH}
NAMES |= {
    "cuda": cuda,
    "times": _libdevice("fmul_rn", "dmul_rn", 2),
    "quotient": _integer("div"),
    "remainder": _integer("rem"),
    "select": select,
    "truncate": truncate,
    "bitcast": bitcast,
    "load2": _wide_load(2),
    "load4": _wide_load(4),
    "store": store,
    "shared": shared,
    "view": view,
    "shuffle_xor": cuda.shfl_xor_sync,
    "set_conditional": set_conditional,
}


def signature(source: Source) -> Any:
    kinds = [getattr(types, TYPES[name.rstrip("*")].__name__) for name in source.parameters]
    return types.void(*[types.CPointer(kind) if "*" in name else kind for kind, name in zip(kinds, source.parameters)])


def compile_ptx(source: Source, capability: tuple[int, int]) -> str:
    users = {name: cuda.jit(device=True)(user.function) for name, user in users_in(source.text).items()}
    # For a function that a kernel calls, numba-cuda would open a device of its own to ask for the capability.
    with mock.patch.object(dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=capability)):
        return cuda.compile_ptx(defined(source.text, NAMES | users), signature(source), cc=capability)[0]
