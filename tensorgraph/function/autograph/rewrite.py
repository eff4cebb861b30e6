"""Rewrites a function so that its control flow, calls and attribute reads go through `runtime`.

Branches and loop bodies become nested functions that share the variables as `nonlocal`. Every node keeps
its line, so tracebacks and debuggers show the user's own text.
"""

import ast
import collections
import copy
import itertools
from collections.abc import Iterator
from typing import Any

from tensorgraph.function.autograph import jumps, syntax
from tensorgraph.function.autograph.liveness import Liveness
from tensorgraph.function.autograph.syntax import bound, call, contains, in_scope, load, located, path, thunk

BLOCK_PREFIX = "ag__block"
_LIST_METHODS = ("append", "extend", "insert", "pop", "reverse", "clear", "update")
_ARRAY_METHODS = ("write", "unstack", "scatter", "split")
_NOT_IN_LAMBDAS = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_NO_TYPES: dict[str, Any] = {"returns": None, "type_params": []}
_FRESH = (ast.List, ast.Dict, ast.ListComp, ast.DictComp, ast.BinOp)


def rewrite(node: Any, has_class: bool) -> Any:
    """Converts a FunctionDef or a Lambda in place."""
    first = syntax.parameters(node)[:1]
    return ast.fix_missing_locations(_Function(node, first[0] if first and has_class else None, set()).run())


def _method_call(node: ast.AST, names: tuple[str, ...]) -> Any:
    """The object, if this is a call of one of these methods."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in names:
        return node.func.value
    return None


def _is_named(function: ast.AST, *names: str) -> bool:
    return (path(function) or "").rpartition(".")[2] in names


def _lent(block: list[Any]) -> set[str]:
    """The names that are given to calls."""
    calls = [node for node in in_scope(block) if isinstance(node, ast.Call)]
    given = [x for node in calls for x in (*node.args, *(keyword.value for keyword in node.keywords))]
    return {x.id for x in given if isinstance(x, ast.Name)}


def _consumed(block: list[Any]) -> Iterator[str]:
    """A name for each loop that goes through it, and for each `next` of it."""
    for node in in_scope(block):
        advances = isinstance(node, ast.Call) and path(node.func) == "next" and node.args
        source = node.args[0] if advances else getattr(node, "iter", None)
        if isinstance(source, ast.Name):
            yield source.id


class _Prepare(ast.NodeTransformer):
    """Says some statements of one scope in simpler ones, before they are analysed."""

    def __init__(self, own: set[str]) -> None:
        self._own = own

    def _leave(self, node: ast.AST) -> ast.AST:
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = _leave

    def _drop(self, node: ast.AST) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)

    visit_Global = visit_Nonlocal = _drop  # Every block gets its own declarations.

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else self._drop(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """A TensorArray that is written to changes, as it does eagerly."""
        array = _method_call(node.value, _ARRAY_METHODS)
        if isinstance(array, ast.Name) and array.id in self._own:
            return ast.copy_location(syntax.assign(array.id, call("written", load(array.id), node.value)), node)
        if array is not None:
            node.value = ast.copy_location(call("discarded", node.value), node)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        """A match on plain values is a chain of comparisons, which a tensor can take."""
        self.generic_visit(node)
        subject = f"ag__subject{node.lineno}"
        chain: list[Any] = []
        for case in reversed(node.cases):
            options = case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]
            values = [option.value for option in options if isinstance(option, ast.MatchValue)]
            wildcard = isinstance(case.pattern, ast.MatchAs) and case.pattern.name is None
            if len(values) < len(options) and not wildcard:
                return node
            equal: list[Any] = [ast.Compare(load(subject), [ast.Eq()], [value]) for value in values]
            tests = equal if len(equal) < 2 else [ast.BoolOp(ast.Or(), equal)]
            tests += [case.guard] if case.guard else []
            test = ast.BoolOp(ast.And(), tests) if len(tests) > 1 else next(iter(tests), None)
            chain = located([ast.If(test, list(case.body), chain)], case.pattern) if test else list(case.body)
        return located([syntax.assign(subject, node.subject)], node) + chain


class _Function(ast.NodeTransformer):
    def __init__(self, node: Any, instance: str | None, outer_containers: set[str]) -> None:
        self._node, self._instance = node, instance
        self._numbers = itertools.count()
        body = [node.body] if isinstance(node, ast.Lambda) else node.body
        self._globals, self._nonlocals = (syntax.declared(body, kind) for kind in (ast.Global, ast.Nonlocal))
        self._parameters = set(syntax.parameters(node))
        self._own = (bound(body) | self._parameters) - self._globals - self._nonlocals
        self._containers = (outer_containers - self._own) | (
            self._fresh_containers(body) - self._globals - self._nonlocals
        )
        # A nested function may change these whenever it is called.
        nested = [n for inner in in_scope(body) if isinstance(inner, syntax.FUNCTIONS) for n in ast.walk(inner)]
        self._shared = {name for n in nested if isinstance(n, ast.Nonlocal) for name in n.names} & self._own
        changed = {path(_method_call(n, _LIST_METHODS)) for n in nested}
        self._shared_containers = {name for name in self._containers & self._own if name in changed}

    @staticmethod
    def _fresh_containers(body: list[Any]) -> set[str]:
        """The paths of the lists and dicts that the function makes, so that no caller sees them change."""
        names = set()
        for node in in_scope(body):
            if isinstance(node, ast.Assign | ast.AnnAssign):
                target: Any = node.targets[0] if isinstance(node, ast.Assign) else node.target
                several = isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)
                pairs = zip(target.elts, getattr(node.value, "elts", ())) if several else [(target, node.value)]
                for name, value in pairs:
                    made = isinstance(value, ast.Call) and path(value.func) in ("list", "dict")
                    if (made or isinstance(value, _FRESH)) and (text := path(name)):
                        names.add(text)
        return names

    def run(self) -> Any:
        node = self._node
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return node
        docstring = node.body[:1] if ast.get_docstring(node, clean=False) is not None else []
        prepared = _Prepare(self._own).visit(ast.Module(node.body, [])).body
        body = jumps.lower(prepared)
        inspects = not syntax.read(body).isdisjoint(("locals", "eval", "exec"))
        self._live = Liveness(body, self._globals | self._nonlocals | (self._own if inspects else set())).of
        # An annotation makes a name local, and gives it no value.
        local = sorted((bound(body) | self._own) - self._globals - self._nonlocals - self._parameters)
        names = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in local]
        node.body = docstring + self._declarations(self._globals | self._nonlocals) + names + self._block(body)
        return node

    def _declarations(self, names: set[str]) -> list[Any]:
        kinds = (ast.Global, names & self._globals), (ast.Nonlocal, names - self._globals)
        return [kind(sorted(chosen)) for kind, chosen in kinds if chosen]

    def _block(self, block: list[Any]) -> list[Any]:
        return self.visit(ast.Module(block, [])).body

    def _define(self, block: list[Any], *parameters: str) -> Any:
        """A nested function that runs some statements."""
        body = self._declarations(bound(block)) + self._block(block)
        name = f"{BLOCK_PREFIX}{next(self._numbers)}"
        return ast.FunctionDef(name, syntax.signature(*parameters), body or [ast.Pass()], [], **_NO_TYPES)

    def _state(self, node: Any, parts: list[Any]) -> ast.expr:
        """Code that lists all that some statements may change, for when they have to become a graph."""
        names, copied = bound(parts), set()
        changed: dict[str, Any] = {}  # By its text, an attribute or an item. "[]" ends that of any item.
        for inner in in_scope(parts):
            if isinstance(inner, ast.Call):
                names |= self._shared
                copied |= self._shared_containers
            stored = isinstance(inner, ast.Attribute | ast.Subscript) and not isinstance(inner.ctx, ast.Load)
            target = inner if stored else _method_call(inner, _LIST_METHODS)
            if isinstance(inner, ast.AugAssign) and not isinstance(inner.target, ast.Attribute | ast.Subscript):
                copied |= bound([inner.target])
            base = syntax.root(target)
            if base is None or not (stored or base in self._containers or path(target) in self._containers):
                continue
            if base in names or (not stored and (isinstance(target, ast.Name) or not path(target))):
                copied.add(base)
                continue
            while not path(target.value):
                target = target.value
            changed[path(target) or f"{path(target.value)}[]"] = target
        rebound, names = names, names | copied
        places = []
        for text, target in changed.items():
            covering = [other.removesuffix("[]") for other in [*changed, *names] if other != text]
            if not any(text.startswith((other + ".", other + "[")) for other in covering):
                key = target.attr if isinstance(target, ast.Attribute) else target.slice
                kind = "Contents" if text.endswith("[]") else "Attribute" if isinstance(key, str) else "Item"
                keys = [] if kind == "Contents" else [key]
                places.append(call(kind, text.removesuffix("[]"), thunk(copy.deepcopy(target.value)), *keys))
        after, carried = self._live[node]
        groups = [tuple(sorted(names & group)) for group in (rebound, copied, carried, after)]
        lent = (_lent(parts) & self._containers) - names - {syntax.root(x) for x in changed.values()}
        read = collections.Counter(_consumed(parts))
        once = isinstance(node, ast.If)
        spent = {name for name in read.keys() - rebound if not once or read[name] > 1 or name in after}
        groups += [tuple(sorted(lent)), tuple(sorted(spent))]
        return thunk(call("State", thunk(list(map(load, sorted(names | lent | spent)))), *groups, places))

    def _statement(self, node: ast.stmt, definitions: list[Any], name: str, *args: Any) -> list[Any]:
        header = getattr(node, "test", None) or getattr(node, "iter", node)
        statement = ast.Expr(ast.copy_location(call(name, *args), header if hasattr(header, "lineno") else node))
        return located([*definitions, statement], node)

    def visit_If(self, node: ast.If) -> Any:
        if jumps.escapes(node.body + node.orelse):
            return self.generic_visit(node)
        state = self._state(node, node.body + node.orelse)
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
        state, options = self._state(node, [node.test, *node.body]), self._loop_options(node)
        test, body = self._define([]), self._define(node.body)
        test.body = [*self._declarations(bound([node.test])), ast.Return(self._test(node.test))]
        return self._statement(node, [test, body], "while_", load(test.name), load(body.name), state, *options)

    def visit_For(self, node: ast.For) -> Any:
        if not hasattr(node, "flags"):
            return self.generic_visit(node)
        block = [ast.copy_location(ast.Assign([node.target], load("ag__item")), node.target), *node.body]
        state, options = self._state(node, block), self._loop_options(node)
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
        return _Function(node, None, self._containers).run()

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return _Function(node, None, self._containers).run()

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
        is_builtin = path(node.func) in {"enumerate", "zip", "reversed"} - self._own  # Others need real arguments.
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
