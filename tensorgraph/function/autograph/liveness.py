"""Which variables may still be read after each `if` and each loop. Only those need to leave its graph."""

import ast
from typing import Any, NamedTuple

from tensorgraph.function.autograph.syntax import FUNCTIONS, bound, in_scope, read


class Live(NamedTuple):
    after: set[str]  # Read after the statement.
    carried: set[str]  # Those, and what a later iteration or an earlier closure may read.


class Liveness:
    """Works on a body whose jumps are flags. Statements with jumps that stayed are never graphs."""

    def __init__(self, body: list[Any], always: set[str]) -> None:
        self.of: dict[ast.AST, Live] = {}
        self._always = always
        self._closures = [(getattr(node, "lineno", 0), read([node])) for node in in_scope(body) if _is_closure(node)]
        self._everything = read(body)
        self._block(body, set())

    def _block(self, block: list[Any], live: set[str]) -> set[str]:
        for node in reversed(block):
            live = self._statement(node, live | self._always)
        return live

    def _note(self, node: ast.stmt, after: set[str], carried: set[str]) -> None:
        closed = [names for line, names in self._closures if line < node.lineno]
        self.of[node] = Live(after, carried.union(*closed))

    def _statement(self, node: Any, after: set[str]) -> set[str]:
        if isinstance(node, ast.If):
            self._note(node, after, after)
            return self._block(node.body, after) | self._block(node.orelse, after) | read([node.test])
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, after)
        if isinstance(node, ast.With):
            targets = [item.optional_vars for item in node.items if item.optional_vars]
            return (self._block(node.body, after) - bound(targets)) | read(node.items)
        if isinstance(node, ast.Try | ast.TryStar):
            return self._try(node, after)
        if isinstance(node, ast.Match):
            cases = [self._block(case.body, after) | read([case.pattern, case.guard]) for case in node.cases]
            return after.union(read([node.subject]), *cases)
        if isinstance(node, ast.Break | ast.Continue):
            return self._everything
        if isinstance(node, ast.Raise | ast.Return):
            return read([node])
        targets = [node] if not isinstance(node, ast.Assign) else node.targets
        sure = not any(isinstance(inner, ast.NamedExpr) for inner in in_scope(targets))
        return (after - bound(targets) if sure else after) | read([node])

    def _loop(self, node: Any, after: set[str]) -> set[str]:
        is_for = isinstance(node, ast.For)
        head = self._block(node.orelse, after) | (set() if is_for else read([node.test]))
        if not is_for and isinstance(node.test, ast.NamedExpr):
            killed = {node.test.target.id}
        else:
            killed = bound([node.target]) if is_for else set()
        while True:
            inside = self._block(node.body, head | set(getattr(node, "flags", ())))
            wider = head | (inside - killed) | (read([node.target]) if is_for else set())
            if wider == head:
                self._note(node, after, head | (set() if is_for else inside))
                return head | (read([node.iter]) if is_for else set())
            head = wider

    def _try(self, node: Any, after: set[str]) -> set[str]:
        always = self._always
        self._always = always | self._block(node.finalbody, set())
        after = self._block(node.finalbody, after)
        handlers = [self._block(handler.body, after) | read([handler.type]) for handler in node.handlers]
        rest = self._block(node.orelse, after)
        self._always = self._always.union(*handlers)  # An exception may come at any point.
        live = self._block(node.body, rest) | self._always
        self._always = always
        return live


def _is_closure(node: ast.AST) -> bool:
    return isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp))
