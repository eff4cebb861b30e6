"""Finds the syntax tree of a code object, and makes sure that it is the code that is running."""

import __future__

import ast
import dis
import functools
import inspect
import linecache
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from tensorgraph.function.autograph.syntax import children

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda
_NAMED = frozenset(dis.hasname + dis.hasfree + dis.hasconst)
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "CONTAINS_OP", "IS_OP")
_INNER = "ag__function"


class NoSource(Exception):
    """Its message is the reason."""


def find(code: types.CodeType, scope: dict[str, Any]) -> FunctionNode:
    """A private copy of the function's tree, without decorators, defaults and annotations."""
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, scope))
        for node, owner in _definitions(text).get((code.co_firstlineno, code.co_name), ()):
            if _compiles_to(candidate := _bare(_copy(node, owner)), code):
                return candidate
        linecache.checkcache(code.co_filename)  # The module may have been reloaded.
    if not text:
        raise NoSource(f"there is no source for {code.co_filename}")
    raise NoSource(f"the text of {code.co_filename} is no longer that of the running code")


@functools.lru_cache(16)
def _definitions(text: str) -> dict[tuple[int, str], list[tuple[FunctionNode, str]]]:
    """By first line and name: functions, each with the name of the class around it."""
    found: dict[tuple[int, str], list[tuple[FunctionNode, str]]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it first read the text.
            pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((first.lineno, node.name), []).append((node, owner))
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append((node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in children(node)]
    return found


def _copy(node: Any, owner: str) -> Any:
    """A copy in which private names are spelt as the class `owner` mangles them."""
    if isinstance(node, list):
        return [_copy(item, owner) for item in node]
    if not isinstance(node, ast.AST):
        return node
    owner = node.name if isinstance(node, ast.ClassDef) else owner
    made: Any = type(node)(**{field: _copy(value, owner) for field, value in ast.iter_fields(node)})
    field = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}.get(type(node))
    name = getattr(node, field) if field else ""
    if field and name.startswith("__") and not name.endswith("__") and owner.strip("_"):
        setattr(made, field, f"_{owner.lstrip('_')}{name}")
    return ast.copy_location(made, node)


def _bare(node: Any) -> FunctionNode:
    """The running function has all of these already."""
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    node.decorator_list, node.type_params, node.returns = [], [], None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return node


def compile_like(node: FunctionNode, code: types.CodeType, more_free: Iterable[str] = ()) -> types.CodeType:
    """Compiles a function in the file of `code`, with its free variables."""
    module: Any = ast.parse(f"def outer({', '.join(dict.fromkeys([*code.co_freevars, *more_free]))}): pass")
    if isinstance(node, ast.Lambda):
        module.body[0].body = [ast.copy_location(ast.Expr(node), node)]
    else:
        node.name = _INNER  # Its own name may be that of a global that it uses.
        module.body[0].body = [node]
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        [outer] = _nested(compile(module, code.co_filename, "exec", flags, dont_inherit=True))
    [inner] = _nested(outer)
    return inner


def _nested(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


def _compiles_to(node: FunctionNode, code: types.CodeType) -> bool:
    try:
        compiled = compile_like(node, code)
    except SyntaxError:
        return False
    if (compiled.co_flags ^ code.co_flags) & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return False
    if compiled.replace(co_name=code.co_name, co_flags=code.co_flags) == code:
        return True
    theirs, ours = list(_tokens(code)), list(_tokens(compiled))
    if any("@pytest_ar" in token for _, token in theirs):  # pytest rewrites assert statements.
        asserts = [n for n in ast.walk(node) if isinstance(n, ast.Assert)]
        lines = {line for n in asserts for line in range(n.lineno, (n.end_lineno or 0) + 1)}
        theirs, ours = ([t for t in side if t[0] not in lines and t[1][0] != "jump"] for side in (theirs, ours))
    return {token for _, token in theirs} == {token for _, token in ours}


def _tokens(code: types.CodeType) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """By line, the names, constants, operators and jumps of some code, with what is sure of their places.

    Bytecode itself also depends on what is around a function, and on how a notebook cuts up its cell.
    """
    yield None, ("arguments", code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    previous: Any = None, None
    for instruction in dis.get_instructions(code):
        name, value, at = instruction.opname, instruction.argval, instruction.positions
        value = code.co_consts[instruction.arg or 0] if name == "KW_NAMES" else value
        if name.startswith(("RETURN", "RERAISE", "RAISE", "JUMP")):
            previous = None, None
        if isinstance(value, types.CodeType):
            yield from _tokens(value)
            continue
        if at is None or not at.end_col_offset or (isinstance(value, str) and "<locals>" in value):
            continue
        line, end = at.lineno, (at.end_lineno, at.end_col_offset)
        if "_FAST" in name:  # Two of these may be one instruction, so a neighbour stands for the column.
            for local in value if isinstance(value, tuple) else [value]:
                yield line, ("local", line, local, previous[1] if previous[0] == line else None)
                previous = line, local
        elif isinstance(value, tuple):  # It may be a call's keywords, whose place varies.
            yield line, ("tuple", repr(value))
        elif name in _OPERATORS or name.startswith("UNARY"):
            yield line, (name, end, value)
        elif instruction.opcode in _NAMED and value is not None:
            yield line, ("name", end, value if isinstance(value, str | frozenset) else repr(value))
        elif name.startswith("JUMP") or "JUMP_BACKWARD" in name:
            yield line, ("jump", end)
