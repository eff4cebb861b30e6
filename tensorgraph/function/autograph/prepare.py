"""Says some statements of one scope in simpler ones, before they are analysed."""

import ast
from typing import Any

from tensorgraph.function.autograph.syntax import assign, call, load, located, receiver

_ARRAY_METHODS = ("write", "unstack", "scatter", "split")


def prepare(body: list[Any], own: set[str]) -> list[Any]:
    """`own` are the function's local names."""
    return _Prepare(own).visit(ast.Module(body, [])).body


class _Prepare(ast.NodeTransformer):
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
        array = receiver(node.value, _ARRAY_METHODS)
        if isinstance(array, ast.Name) and array.id in self._own:
            return ast.copy_location(assign(array.id, call("written", load(array.id), node.value)), node)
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
        return located([assign(subject, node.subject)], node) + chain
