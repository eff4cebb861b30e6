"""Which names a piece of syntax binds and reads, and shorthands for making more syntax."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

RUNTIME = "ag__"  # The module `runtime`, in converted code. Every name that we add starts with it too.
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*FUNCTIONS, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def children(node: ast.AST) -> list[ast.AST]:
    """A quicker `ast.iter_child_nodes`: walking trees is most of a conversion's time."""
    found: list[ast.AST] = []
    for field in () if type(node) in (ast.Name, ast.Constant) else node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[Any]:
    """All nodes but those inside nested functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += children(node)


def contains(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(nodes))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that are assigned or deleted."""
    names: set[str] = set()
    private: set[ast.AST] = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and node not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)  # A definition, an exception handler or a pattern.
    return names


def declared(nodes: Iterable[ast.AST], kind: Any) -> set[str]:
    """The names in `global` or in `nonlocal` statements."""
    return {name for node in in_scope(nodes) if isinstance(node, kind) for name in node.names}


def parameters(function: Any) -> list[str]:
    arguments = function.args
    listed = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [argument.arg for argument in listed if argument]


def read(nodes: Iterable[Any]) -> set[str]:
    """The names whose values are used, by nested functions too."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Store):
                names.add(node.id)
        elif isinstance(node, FUNCTIONS):
            body = node.body if isinstance(node.body, list) else [node.body]
            own = (bound(body) | set(parameters(node))) - declared(body, ast.Nonlocal)
            names |= (read(body) - own) | read([node.args, *getattr(node, "decorator_list", ())])
        elif isinstance(node, COMPREHENSIONS):
            own = bound([generator.target for generator in node.generators])
            names |= (read(children(node)) - own) | read([node.generators[0].iter])
        elif node is not None:
            names |= read(children(node))
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
    return names


def path(node: ast.AST) -> str | None:
    """The text of a name followed by attributes and constant subscripts. None for other expressions."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (base := path(node.value)):
        return f"{base}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and (base := path(node.value)):
        return f"{base}[{node.slice.value!r}]"
    return None


def root(node: Any) -> str | None:
    """The name that attributes and subscripts start from."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def receiver(node: ast.AST, methods: tuple[str, ...]) -> Any:
    """The object, if this is a call of one of these methods."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in methods:
        return node.func.value
    return None


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def expression(value: Any) -> ast.expr:
    if isinstance(value, list):
        return ast.Tuple(list(map(expression, value)), ast.Load())
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def runtime(name: str) -> ast.expr:
    return ast.Attribute(load(RUNTIME), name, ast.Load())


def call(name: str, *args: Any) -> ast.Call:
    return ast.Call(runtime(name), list(map(expression, args)), [])


def assign(name: str, value: Any) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], expression(value))


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: Any, *names: str) -> ast.Lambda:
    return ast.Lambda(signature(*names), expression(body))


def located(nodes: list[Any], where: ast.AST) -> list[Any]:
    """New nodes, at the place of the one that they replace."""
    return [ast.copy_location(node, where) for node in nodes]
