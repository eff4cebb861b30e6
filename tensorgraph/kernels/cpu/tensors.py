"""A whole call in native code, from tensors to tensors. For a small program the time in Python is all that counts.

The built-in functions here follow a recipe: a row of words, in which an object is its address. `kernels.recipes`
writes them. A list in a recipe is its length and then its items.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from tensorgraph.graph.tensor import EagerTensor
from tensorgraph.kernels.cpu import runtime
from tensorgraph.kernels.cpu.code import Cell, Code, Reg
from tensorgraph.kernels.cpu.python import ARRAY_DATA, is_contiguous, run_program
from tensorgraph.primitives.variables import Storage

TYPE = object.__basicsize__ - 8  # The last word of an object's head.
ARRAY_RANK, ARRAY_DIMS = ARRAY_DATA + 8, ARRAY_DATA + 16
WRITABLE = 0x400

# The words with which the recipe of `call` starts.
HEAD = (
    "program table callback keeps_gil slots "
    "check otherwise out_of_memory pack "  # Python functions. `check` may be null.
    "tensor_type array_type new_array set_base"
).split()


def _slot(kind: type, name: str) -> int:
    """Where the objects of a class keep an attribute, in bytes."""
    probe: Any = object.__new__(kind)
    setattr(probe, name, kind)
    words = (ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(probe))[:]
    return 8 * (len(words) - 1 - words[::-1].index(id(kind)))


TENSOR_ARRAY, TENSOR_DTYPE = _slot(EagerTensor, "_array"), _slot(EagerTensor, "dtype")
STORAGE_ARRAY = _slot(Storage, "array")


def _field(target: Reg, offset: int) -> Reg:
    return target.at(offset, "i8").load("ptr")


def _kept(target: Reg) -> Reg:
    target.code.call("void", "Py_IncRef", target)
    return target


class Recipe:
    """Reads the words in order."""

    def __init__(self, code: Code, owner: Reg) -> None:
        self.code = code
        self._cursor = Cell(_field(code.call("ptr", "PyTuple_GetItem", owner, 0), ARRAY_DATA))

    def skip(self, count: Any) -> Reg:
        start = self._cursor.get()
        self._cursor.set(start.at(count))
        return start

    def number(self) -> Reg:
        return self.skip(1).load()

    def pointer(self) -> Reg:
        return self.skip(1).load("ptr")

    def items(self) -> contextlib.AbstractContextManager[Reg]:
        return self.code.count(0, self.number())


@contextlib.contextmanager
def _references(code: Code, count: Reg) -> Iterator[Reg]:
    """Room for references, which are null at first and are dropped after the block. Jump to "exit" to end it."""
    held = code.emit("ptr", f"alloca ptr, {count}")
    code.clear(held, count * 8)
    yield held
    code.label("exit")
    with code.count(0, count) as k:
        code.call("void", "Py_DecRef", held.at(k).load("ptr"))


def _made(target: Reg) -> Reg:
    """Null comes with an exception."""
    target.code.jump_if(target.equals(0), "exit")
    return target


def unchanged(code: Code, owner: Reg, args: Reg, count: Reg) -> None:
    """Whether each step gives the object that it should. A step is (function, root, earlier step, key, expected).

    The function gets the root, or if that is null the result of the earlier step, and then the key if there is one.
    """
    recipe, same = Recipe(code, owner), Cell(code.integer(0))
    steps = recipe.number()
    with _references(code, steps) as found:
        with code.count(0, steps) as k:
            function, root, earlier = recipe.pointer(), recipe.pointer(), found.at(recipe.number()).load("ptr")
            (pair := code.allocate("[2 x ptr]")).store(code.select(root.equals(0), earlier, root))
            pair.at(1).store(key := recipe.pointer())
            length, null = code.select(key.equals(0), 1, 2), code.constant("ptr", 0)
            result = code.call("ptr", "PyObject_Vectorcall", function, pair, length, null)
            found.at(k).store(_made(result))
            code.jump_if(result.differs(recipe.pointer()), "exit")
        same.set(1)
    with code.when(code.call("ptr", "PyErr_Occurred").differs(0)):
        code.leave(code.constant("ptr", 0))
    code.leave(code.call("ptr", "PyBool_FromLong", same.get()))


def call(code: Code, owner: Reg, args: Reg, count: Reg) -> None:
    """Runs a program on tensors and gives `pack(results)`, or `otherwise(*args)` if they do not fit it.

    After the head come lists: the patterns of the arguments, the program's operands, the results that the caller
    allocates, those that come back as blocks, and the tensors to return.
    """
    recipe, null = Recipe(code, owner), code.constant("ptr", 0)
    start = recipe.skip(len(HEAD))
    head = {name: start.at(k).load("ptr") for k, name in enumerate(HEAD)}
    slots, result, filled = start.at(HEAD.index("slots")).load(), Cell(null), Cell(code.integer(0))
    arguments, blocks = (code.emit("ptr", f"alloca ptr, {slots}") for _ in range(2))

    def add(array: Reg) -> None:
        arrays.at(k := filled.get()).store(array)
        arguments.at(k).store(_field(array, ARRAY_DATA))
        filled.set(k + 1)

    def new_array(rank: Reg, dims: Reg, data: Reg = null, flags: int = 0) -> Reg:
        layout = rank.to("trunc", "i32"), dims, null, data, code.constant("i32", flags), null
        return code.call("ptr", head["new_array"], head["array_type"], _kept(recipe.pointer()), *layout)

    with _references(code, slots) as arrays:
        code.jump_if(count.differs(recipe.number()), "misfit")
        with recipe.items() as k:
            _match(recipe, args.at(k).load("ptr"), head)
        with recipe.items() as k:
            add(_kept(_operand(recipe, args.at(k), head)))
        with code.when(head["check"].differs(0)):
            code.call("void", "Py_DecRef", _made(code.call("ptr", "PyObject_CallNoArgs", head["check"])))
        with recipe.items():
            rank = recipe.number()
            add(_made(new_array(rank, recipe.skip(rank))))
        arguments.at(filled.get()).store(blocks)
        context = head["table"], arguments, head["callback"]
        status = run_program(head["program"], context, head["keeps_gil"].differs(0))
        with code.when(status.equals(runtime.NO_MEMORY)):
            code.call("ptr", "PyObject_CallNoArgs", head["out_of_memory"])
        code.jump_if(status.differs(runtime.OK), "exit")
        with recipe.items() as k:
            block = blocks.at(k).load("ptr")
            add(
                _made(
                    array := new_array(
                        recipe.number(), block.at(runtime.DIMS), block.at(recipe.number(), "i8"), WRITABLE
                    )
                )
            )
            code.call("i32", head["set_base"], array, _owner_of(block, head["table"]))
        outputs = _made(code.call("ptr", "PyList_New", length := recipe.number()))
        arrays.at(filled.get()).store(outputs)
        with code.count(0, length) as k:
            tensor = _made(code.call("ptr", "PyType_GenericAlloc", head["tensor_type"], 0))
            tensor.at(TENSOR_ARRAY, "i8").store(_kept(arrays.at(recipe.number()).load("ptr")))
            tensor.at(TENSOR_DTYPE, "i8").store(_kept(recipe.pointer()))
            code.call("i32", "PyList_SetItem", outputs, k, tensor)
        result.set(code.call("ptr", "PyObject_CallOneArg", head["pack"], outputs))
        code.jump("exit")
        code.label("misfit")
        with code.count(0, filled.get()) as k:  # A variable that is held would be copied before it is written.
            code.call("void", "Py_DecRef", arrays.at(k).load("ptr"))
        code.leave(code.call("ptr", "PyObject_Vectorcall", head["otherwise"], args, count, null))
    code.leave(result.get())


def _of_type(target: Reg, kind: Reg) -> Reg:
    target.code.jump_if(_field(target, TYPE).differs(kind), "misfit")
    return target


def _match(recipe: Recipe, tensor: Reg, head: dict[str, Reg]) -> None:
    """A pattern is a dtype and a list of sizes."""
    code = recipe.code
    array = _of_type(_field(_of_type(tensor, head["tensor_type"]), TENSOR_ARRAY), head["array_type"])
    code.jump_if(_field(tensor, TENSOR_DTYPE).differs(recipe.pointer()), "misfit")
    rank = array.at(ARRAY_RANK, "i8").load("i32", 4).to("zext", "i64")
    code.jump_if(rank.differs(recipe.number()), "misfit")
    with code.count(0, rank) as axis:
        code.jump_if(_field(array, ARRAY_DIMS).at(axis).load().differs(recipe.number()), "misfit")


def _operand(recipe: Recipe, argument: Reg, head: dict[str, Reg]) -> Reg:
    """It is a tensor or null for the argument, then the tensor's class, then for a variable its storage's."""
    code, tensor = recipe.code, Cell(recipe.pointer())
    with code.when(tensor.get().equals(0)):
        tensor.set(argument.load("ptr"))
    array = Cell(_field(_of_type(tensor.get(), recipe.pointer()), TENSOR_ARRAY))
    with code.when((storage_type := recipe.pointer()).differs(0)):
        array.set(_field(_of_type(array.get(), storage_type), STORAGE_ARRAY))
    code.jump_if(is_contiguous(_of_type(array.get(), head["array_type"])) ^ 1, "misfit")
    return array.get()


def _owner_of(block: Reg, table: Reg) -> Reg:
    """A capsule that releases the block when it goes."""
    code, ending = block.code, Code(block.code.module, "void", ["ptr"])
    [capsule] = ending.parameters
    context = ending.call("ptr", "PyCapsule_GetContext", capsule)
    held = ending.call("ptr", "PyCapsule_GetPointer", capsule, ending.constant("ptr", 0))
    runtime.call(context, "release", context, held)
    capsule = _made(code.call("ptr", "PyCapsule_New", block, code.constant("ptr", 0), code.module.define(ending)))
    code.call("i32", "PyCapsule_SetContext", capsule, table)
    return capsule
