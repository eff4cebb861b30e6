"""Built-in functions that follow a recipe, in the form that `cpu.tensors` reads."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from tensorgraph.graph.tensor import EagerTensor, Handle, Tensor
from tensorgraph.kernels import blocks, loader
from tensorgraph.kernels.cpu import runtime, tensors
from tensorgraph.primitives.variables import Storage


def _builtin(name: str, *parts: Any, needs: Any = None) -> Callable[..., Any]:
    """An int is a word and None is null. A tuple is its parts, and a list has its length before them.

    Anything else is an object. The function keeps those alive, and what else it `needs`.
    """
    words: list[int] = []
    objects = [needs]
    _write(parts, words, objects)
    return loader.the_runtime().builtin(name, (np.array(words, np.uint64), objects))


def _write(parts: Iterable[Any], words: list[int], objects: list[Any]) -> None:
    for part in parts:
        if type(part) in (list, tuple):
            _write((len(part), *part) if type(part) is list else part, words, objects)
        elif part is None or isinstance(part, int):
            words.append(part or 0)
        else:
            words.append(id(part))
            objects.append(part)


def unchanged(steps: Sequence[tuple[Callable[..., Any], Any, int, Sequence[Any], int]]) -> Callable[[], bool]:
    """See `tensors.unchanged`. Here a step has a sequence of keys, which may be empty."""
    rows = [(f, root, earlier, id(keys[0]) if keys else None, expected) for f, root, earlier, keys, expected in steps]
    with loader.lock:  # Perhaps no program has started the run time yet.
        return _builtin("unchanged", rows, needs=steps)


@functools.cache
def _numpy_functions() -> dict[str, int]:
    """PyArray_NewFromDescr and PyArray_SetBaseObject, whose places in NumPy's table are part of its ABI."""
    kind = ctypes.PYFUNCTYPE(blocks.WORDS, ctypes.py_object, ctypes.c_char_p)
    table = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(_ARRAY_API, None)
    return {"new_array": table[94], "set_base": table[282]}


def _out_of_memory() -> NoReturn:
    raise blocks.out_of_memory()


def direct_call(
    program: Any,
    operands: Sequence[Tensor | None],
    otherwise: Callable[..., Any],
    like: Sequence[Tensor] = (),
    check: Callable[[], Any] | None = None,
    pack: Callable[[list[Tensor]], Any] = list,
) -> Callable[..., Any]:
    """A function that runs an Executable. Its arguments are the leading operands, which are None here.

    They must have the dtypes and shapes of `like`, if that is given. `check` is called once they are known to fit.
    """
    head = _numpy_functions() | {
        "program": program.address,
        "table": loader.the_runtime().address,
        "callback": program.failed_check,
        "keeps_gil": program.is_brief,
        "slots": len(operands) + len(program.fresh) + len(program.returned) + 1,
        "check": check,
        "otherwise": otherwise,
        "out_of_memory": _out_of_memory,
        "pack": pack,
        "tensor_type": EagerTensor,
        "array_type": np.ndarray,
    }
    variables = set(program.variables)
    return _builtin(
        "call",
        tuple(head[name] for name in tensors.HEAD),
        sum(x is None for x in operands),
        [(x.dtype, list(x.dims)) for x in like],
        [(x, Handle, Storage) if k in variables else (x, EagerTensor, None) for k, x in enumerate(operands)],
        [(list(dims), dtype) for dims, dtype in program.fresh],
        [(len(spec.dims), runtime.header_bytes(len(spec.dims)), spec.dtype.numpy) for spec in program.returned],
        [(k, spec.dtype) for k, spec in program.results],
        needs=program,
    )
