"""Rewrites a function so that its control flow, calls and attribute reads go through `runtime`.

Branches and loop bodies become nested functions that share the variables as `nonlocal`. Every node keeps
its line, so tracebacks and debuggers show the user's own text.
"""

import ast
import copy
import itertools
from typing import Any

from tensorgraph.function.autograph import jumps, syntax
from tensorgraph.function.autograph.liveness import Liveness
from tensorgraph.function.autograph.prepare import prepare
from tensorgraph.function.autograph.scope import Scope
from tensorgraph.function.autograph.syntax import bound, call, contains, load, located, path, thunk

BLOCK_PREFIX = "ag__block"
_NOT_IN_LAMBDAS = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_NO_TYPES: dict[str, Any] = {"returns": None, "type_params": []}


def rewrite(node: Any, has_class: bool) -> Any:
    """Converts a FunctionDef or a Lambda in place."""
    first = syntax.parameters(node)[:1]
    return ast.fix_missing_locations(_Function(node, first[0] if first and has_class else None, set()).run())


def _is_named(function: ast.AST, *names: str) -> bool:
    return (path(function) or "").rpartition(".")[2] in names


class _Function(ast.NodeTransformer):
    def __init__(self, node: Any, instance: str | None, outer_containers: set[str]) -> None:
        self._node, self._instance, self._scope = node, instance, Scope(node, outer_containers)
        self._numbers = itertools.count()

    def run(self) -> Any:
        node, scope = self._node, self._scope
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return node
        docstring = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
        body = jumps.lower(prepare(node.body, scope.own))
        inspects = not syntax.read(body).isdisjoint(("locals", "eval", "exec"))
        self._live = Liveness(body, scope.declared | (scope.own if inspects else set())).of
        # An annotation makes a name local, and gives it no value.
        local = sorted((bound(body) | scope.own) - scope.declared - scope.parameters)
        names = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in local]
        node.body = docstring + self._declarations(scope.declared) + names + self._block(body)
        return node

    def _declarations(self, names: set[str]) -> list[Any]:
        kinds = (ast.Global, names & self._scope.globals), (ast.Nonlocal, names - self._scope.globals)
        return [kind(sorted(chosen)) for kind, chosen in kinds if chosen]

    def _block(self, block: list[Any]) -> list[Any]:
        return self.visit(ast.Module(block, [])).body

    def _define(self, block: list[Any], *parameters: str) -> Any:
        """A nested function that runs some statements."""
        body = self._declarations(bound(block)) + self._block(block)
        name = f"{BLOCK_PREFIX}{next(self._numbers)}"
        return ast.FunctionDef(name, syntax.signature(*parameters), body or [ast.Pass()], [], **_NO_TYPES)

    def _statement(self, node: ast.stmt, definitions: list[Any], name: str, *args: Any) -> list[Any]:
        header = getattr(node, "test", None) or getattr(node, "iter", node)
        statement = ast.Expr(ast.copy_location(call(name, *args), header if hasattr(header, "lineno") else node))
        return located([*definitions, statement], node)

    def visit_If(self, node: ast.If) -> Any:
        if jumps.escapes(node.body + node.orelse):
            return self.generic_visit(node)
        state = self._scope.state(node.body + node.orelse, self._live[node], repeats=False)
        then, otherwise = self._define(node.body), self._define(node.orelse)
        args = self._test(node.test), load(then.name), load(otherwise.name), state, hasattr(node, "flags")
        return self._statement(node, [then, otherwise], "if_", *args)

    def _loop_options(self, node: Any) -> list[Any]:
        """The flags that stop a loop, and the limit that `set_loop_options` gives it."""
        calls = [s.value for s in node.body if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)]
        limits = [
            limit
            for c in calls
            if _is_named(c.func, "set_loop_options")
            for limit in (*c.args[2:3], *(k.value for k in c.keywords if k.arg == "maximum_iterations"))
        ]
        return [tuple(node.flags), thunk(copy.deepcopy(limits[0])) if limits else None]

    def visit_While(self, node: ast.While) -> Any:
        if not hasattr(node, "flags"):
            return self.generic_visit(node)
        state = self._scope.state([node.test, *node.body], self._live[node], repeats=True)
        options = self._loop_options(node)
        test, body = self._define([]), self._define(node.body)
        test.body = [*self._declarations(bound([node.test])), ast.Return(self._test(node.test))]
        return self._statement(node, [test, body], "while_", load(test.name), load(body.name), state, *options)

    def visit_For(self, node: ast.For) -> Any:
        if not hasattr(node, "flags"):
            return self.generic_visit(node)
        block = [ast.copy_location(ast.Assign([node.target], load("ag__item")), node.target), *node.body]
        state, options = self._scope.state(block, self._live[node], repeats=True), self._loop_options(node)
        body = self._define(block, "ag__item")
        return self._statement(node, [body], "for_", self._iterable(node.iter), load(body.name), state, *options)

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        if node.exc is not None:
            node.exc = ast.copy_location(call("raised", node.exc), node)
        return node

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.guard, node.body = node.guard and self.visit(node.guard), self._block(node.body)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        if any(_is_named(getattr(d, "func", d), "do_not_convert") for d in node.decorator_list):
            return node
        return _Function(node, None, self._scope.containers).run()

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return _Function(node, None, self._scope.containers).run()

    def _leave(self, node: ast.AST) -> ast.AST:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = _leave  # Methods are converted when they are called.

    def _test(self, node: Any) -> Any:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and not contains(node.values[1:], *_NOT_IN_LAMBDAS):
            return self._logical(node, [call("condition", self._test(value)) for value in node.values])
        return self.visit(node)

    def _logical(self, node: ast.BoolOp, values: list[Any]) -> Any:
        result = values[-1]
        for value in reversed(values[:-1]):
            result = call("and_" if isinstance(node.op, ast.And) else "or_", value, thunk(result))
        return ast.copy_location(result, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if contains(node.values[1:], *_NOT_IN_LAMBDAS):
            return self.generic_visit(node)
        return self._logical(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return ast.copy_location(call("not_", self._test(node.operand)), node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if contains([node.body, node.orelse], *_NOT_IN_LAMBDAS):
            return self.generic_visit(node)
        branches = thunk(self.visit(node.body)), thunk(self.visit(node.orelse))
        return ast.copy_location(call("if_else", self._test(node.test), *branches), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        lazy = not contains(node.comparators, *_NOT_IN_LAMBDAS)
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = call("is_in", node.left, node.comparators[0])
            return ast.copy_location(found if isinstance(node.ops[0], ast.In) else call("not_", found), node)
        if len(node.ops) == 1 or not lazy:
            return node
        links = [
            [thunk(ast.Compare(load("a"), [op], [load("b")]), "a", "b"), thunk(right)]
            for op, right in zip(node.ops, node.comparators)
        ]
        return ast.copy_location(call("chain", node.left, *links), node)

    def visit_Call(self, node: ast.Call) -> Any:
        name = path(node.func)
        if name and name.startswith(syntax.RUNTIME):
            node.args = [self.visit(argument) for argument in node.args]
            return node
        if name == "super" and not node.args and self._instance:  # A block has no first argument to go by.
            node.args = [load("__class__"), load(self._instance)]
        if name in ("sum", "list", "tuple", "min", "max") and isinstance(next(iter(node.args), 0), ast.GeneratorExp):
            first: Any = node.args[0]
            node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        self.generic_visit(node)
        if name == "zip" and [type(x) for x in node.args] == [ast.Starred] and not node.keywords:
            starred: Any = node.args[0]
            return ast.copy_location(call("unzip", call("callee", node.func), starred.value), node)
        node.func = ast.copy_location(call("callee", node.func), node.func)
        return node

    def _iterable(self, node: Any) -> Any:
        """What a loop goes through. A range, a zip and the like then need not make their items."""
        if not isinstance(node, ast.Call) or not _is_named(node.func, "range", "enumerate", "zip", "reversed"):
            return self.visit(node)
        is_builtin = (
            path(node.func) in {"enumerate", "zip", "reversed"} - self._scope.own
        )  # Others need real arguments.
        node.args = list(map(self._iterable if is_builtin else self.visit, node.args))
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        node.func = ast.copy_location(call("iterated", self.visit(node.func)), node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if contains([node], ast.Lambda, ast.GeneratorExp, *_NOT_IN_LAMBDAS):  # These see the last item.
            return self.generic_visit(node)
        step = call("add", load("ag__list"), self.visit(node.elt))
        for generator in reversed(node.generators):
            for test in reversed(generator.ifs):
                step = call("when", load("ag__list"), self._test(test), thunk(step))
            if isinstance(generator.target, ast.Name):
                each = thunk(step, generator.target.id)
            else:
                once = ast.comprehension(generator.target, syntax.expression([load("ag__item")]), [], 0)
                each = thunk(ast.ListComp(step, [once]), "ag__item")
            step = call("each", load("ag__list"), self._iterable(generator.iter), each)
        return ast.copy_location(call("collect", thunk(step, "ag__list")), node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        text = path(node) or node.attr
        if text.startswith(syntax.RUNTIME):
            return node
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(call("attribute", node.value, node.attr, text), node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Slice | ast.Tuple):
            return ast.copy_location(call("item", node.value, node.slice), node)
        return node
