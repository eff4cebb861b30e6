"""What a call in converted code really calls: the user's functions converted, and libraries' as they are."""

import ast
import functools
import inspect
import os
import sys
import sysconfig
import threading
import types
from collections.abc import Callable
from typing import Any

from tensorgraph.function.autograph import iterables, overloads, source
from tensorgraph.function.autograph.rewrite import BLOCK_PREFIX, rewrite
from tensorgraph.function.autograph.syntax import RUNTIME
from tensorgraph.function.tensor_list import TensorList
from tensorgraph.function.trace import Trace, current_trace
from tensorgraph.function.tracebacks import BLOCK
from tensorgraph.graph.context import PACKAGE, state, user_source

_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_LIBRARIES = {"numpy", "pandas", "scipy", "matplotlib", "numba", "tqdm", "pytest", "_pytest", "IPython", "google"}
# Our functions that are given Python to run as it is, or that convert it themselves.
_TAKE_PYTHON = {"function", "py_function", "numpy_function", "from_generator", "do_not_convert", "unconverted"}
_TAKE_PYTHON |= {"scalar_op", "array_op", "register_kernel"}
_SEEDING = {"default_rng", "RandomState", "Random", "Generator", "seed"}
_MAX_CODES = 4096
_converting = threading.RLock()  # Parsing changes the warning filters for a while.
_codes: dict[tuple[types.CodeType, str], types.CodeType | str] = {}  # Converted, or else the reason.


def callee(function: Any) -> Any:
    if state.builder is None:
        return function
    trace = current_trace()
    if trace is not None and not trace.autograph:
        return function
    if type(function) in (type, types.BuiltinFunctionType) and function in overloads.BUILTINS:
        return overloads.BUILTINS[function]
    if type(function) is types.BuiltinMethodType and function.__qualname__ == "dict.get":
        return functools.partial(overloads.dict_get, function.__self__)
    if trace is not None and _is_random(function):
        return functools.partial(_draw, trace, function)
    if _is_ours(function):
        function = convert_callable(function, trace)
        return function if function.__name__ in _TAKE_PYTHON else functools.partial(_call_ours, function, trace)
    return convert_callable(function, trace)


def iterated(function: Any) -> Any:
    """A callee whose result goes straight to a loop."""
    if state.builder is not None:
        if _is_ours(function) and function.__qualname__ == "range_":  # tf.range, and not Dataset.range.
            return iterables.tensor_range(function)
        if type(function) is type and function in overloads.ITERATED:
            return overloads.ITERATED[function]
    return callee(function)


def _is_ours(function: Any) -> bool:
    plain = function.__func__ if type(function) is types.MethodType else function
    return type(plain) is types.FunctionType and plain.__code__.co_filename.startswith(PACKAGE)


def _call_ours(function: Any, trace: Trace | None, /, *args: Any, **kwargs: Any) -> Any:
    """Converts the functions that one of ours is given, since it will call them."""
    if function.__name__ in overloads.ON_LISTS and any(type(x) is TensorList for x in (*args, *kwargs.values())):
        function = overloads.ON_LISTS[function.__name__]

    def given(value: Any) -> Any:
        return convert_callable(value, trace) if type(value) in (types.FunctionType, types.MethodType) else value

    return function(*map(given, args), **{name: given(value) for name, value in kwargs.items()})


def _is_random(function: Any) -> bool:
    """Whether this draws from NumPy's or Python's generators, or makes one."""
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else None
    if owner is None or inspect.ismodule(owner):
        return (inspect.isroutine(function) or inspect.isclass(function)) and (
            getattr(function, "__name__", "") in _SEEDING and _in_random_module(function)
        )
    return any(map(_in_random_module, type(owner).__mro__))


def _in_random_module(thing: Any) -> bool:
    return f"{getattr(thing, '__module__', '')}.".startswith(("numpy.random.", "random."))


def _draw(trace: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    result, owner = function(*args, **kwargs), getattr(function, "__self__", None)
    if function.__name__ in _SEEDING:
        if any(seed is not None for seed in (*args, *kwargs.values())):
            trace.seeded = True
    elif not trace.seeded and "state" not in function.__name__:
        library = "random" if type(owner).__module__ == "random" else "np.random"
        line = user_source()
        trace.draws[line and line._replace(call=0)] = f"{library}.{function.__name__}"
    return result


def convert_callable(function: Any, trace: Trace | None) -> Any:
    kind = type(function)
    if kind is types.FunctionType:
        return _convert_function(function, trace)
    if kind is types.MethodType:
        inner = convert_callable(function.__func__, trace)
        return function if inner is function.__func__ else types.MethodType(inner, function.__self__)
    if kind is functools.partial:
        return functools.partial(convert_callable(function.func, trace), *function.args, **function.keywords)
    method = inspect.getattr_static(kind, "__call__", None)
    if type(method) is types.FunctionType and (inner := _convert_function(method, trace)) is not method:
        return types.MethodType(inner, function)
    return function


def _convert_function(function: types.FunctionType, trace: Trace | None) -> types.FunctionType:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    if _is_library(function):
        return _with_wrapped_converted(function, cells, trace)
    if trace is not None:
        trace.reads.note_function(function)
    if RUNTIME in cells or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return function
    key = code, code.co_filename  # Equal code may be in two files.
    if (converted := _codes.get(key)) is None:
        if len(_codes) >= _MAX_CODES:
            _codes.clear()
        converted = _codes[key] = _convert_code(code, function.__globals__)
    if isinstance(converted, str):
        if trace is not None:
            trace.sourceless[code.co_filename] = converted
        return function
    from tensorgraph.function.autograph import runtime  # It imports this module.

    return _remade(function, converted, cells | {RUNTIME: types.CellType(runtime)})


def _is_library(function: types.FunctionType) -> bool:
    file, package = function.__code__.co_filename, str(function.__globals__.get("__name__")).partition(".")[0]
    standard = package in sys.stdlib_module_names and file.startswith(_STANDARD)
    return standard or package in _LIBRARIES or file.startswith(PACKAGE)


def _with_wrapped_converted(function: Any, cells: dict[str, types.CellType], trace: Trace | None) -> Any:
    """A library's decorator stays as it is, around the user's function converted."""
    wrapped = getattr(function, "__wrapped__", None)
    if wrapped is None or function.__code__.co_name in _TAKE_PYTHON:
        return function
    if (inner := convert_callable(wrapped, trace)) is wrapped:
        return function
    holding, replacement = types.CellType(wrapped), types.CellType(inner)
    swapped = {name: replacement if _holds_same(cell, holding) else cell for name, cell in cells.items()}
    return _remade(function, function.__code__, swapped)


def _holds_same(a: types.CellType, b: types.CellType) -> bool:
    try:
        return a.cell_contents is b.cell_contents
    except ValueError:  # It is empty.
        return False


def _remade(function: types.FunctionType, code: types.CodeType, cells: dict[str, types.CellType]) -> Any:
    closure = tuple(cells[name] for name in code.co_freevars)
    made = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__dict__ = function.__kwdefaults__, function.__dict__
    return made


def converted_tree(code: types.CodeType, scope: dict[str, Any]) -> source.FunctionNode:
    return rewrite(source.find(code, scope), has_class="__class__" in code.co_freevars)


def _convert_code(code: types.CodeType, scope: dict[str, Any]) -> types.CodeType | str:
    try:
        with _converting:
            compiled = source.compile_like(converted_tree(code, scope), code, [RUNTIME])
    except source.NoSource as reason:
        return str(reason)
    return _renamed(compiled, code.co_name, code.co_qualname)


def _renamed(code: types.CodeType, name: str, qualname: str) -> types.CodeType:
    """Gives blocks the name of their function, and real nested functions the names that they had."""

    def inner(constant: Any, outer: str) -> Any:
        if not isinstance(constant, types.CodeType):
            return constant
        if constant.co_name.startswith(BLOCK_PREFIX):
            consts = tuple(inner(c, outer) for c in constant.co_consts)
            return constant.replace(co_name=name, co_qualname=BLOCK, co_consts=consts)
        return _renamed(constant, constant.co_name, f"{outer}.<locals>.{constant.co_name}")

    consts = tuple(inner(constant, qualname) for constant in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualname, co_consts=consts)


def to_code(entity: Callable[..., Any]) -> str:
    function: Any = inspect.unwrap(getattr(entity, "__func__", entity))
    try:
        node = converted_tree(function.__code__, function.__globals__)
    except source.NoSource as reason:
        raise ValueError(f"Cannot convert {function.__name__}: {reason}.") from None
    if isinstance(node, ast.FunctionDef):
        node.name = function.__name__
    return ast.unparse(node)
