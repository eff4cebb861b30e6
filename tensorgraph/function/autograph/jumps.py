"""Turns return, break and continue into flags, so that every block runs to its end and can be a function.

What follows a statement that may jump goes under a guard: an `if` that no flag is set. Afterwards guards
and loops have an attribute `flags`, with those that skip the guard or stop the loop.
"""

import ast
import itertools
from typing import Any

from tensorgraph.function.autograph.syntax import assign, bound, call, contains, in_scope, load, located, runtime, thunk

RETURNED, RESULT = "ag__returned", "ag__result"
_LOOPS = (ast.For, ast.While)
_TRIES = (ast.Try, ast.TryStar)
Block = list[Any]


def escapes(block: Block) -> bool:
    """Whether control may leave a block other than at its end or by an exception."""
    return contains(block, ast.Return, ast.Yield, ast.YieldFrom) or _has_own(block, ast.Break, ast.Continue)


def _has_own(block: Block, *kinds: type) -> bool:
    """Whether there is a break or a continue that is not an inner loop's."""
    for node in block:
        inner = node.orelse if isinstance(node, _LOOPS) else [x for part in _blocks(node) for x in part]
        if isinstance(node, kinds) or _has_own(inner, *kinds):
            return True
    return False


def _blocks(node: ast.stmt) -> list[Block]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return []
    own = [getattr(node, field) for field in ("body", "orelse", "finalbody") if hasattr(node, field)]
    return own + [part.body for part in getattr(node, "handlers", getattr(node, "cases", ()))]


def _ends(block: Block, surely: bool) -> bool:
    """Whether the end of a block is out of reach. Only `surely` allows for a `with` that swallows errors."""
    parts: list[Block]
    for node in block:
        if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            return True
        if isinstance(node, ast.While) and getattr(node.test, "value", 0) is True:
            parts = [] if _has_own(node.body, ast.Break) else [[ast.Break()]]
        elif isinstance(node, _LOOPS):
            parts = [] if _has_own(node.body, ast.Break) else [node.orelse]
        elif isinstance(node, _TRIES):
            parts = [node.body + node.orelse, *(handler.body for handler in node.handlers)]
        elif isinstance(node, ast.Match):
            last = node.cases[-1]
            total = last.guard is None and isinstance(last.pattern, ast.MatchAs) and not last.pattern.pattern
            parts = _blocks(node) if total else []
        else:
            parts = [] if surely and isinstance(node, ast.With) else _blocks(node)
        if parts and all(_ends(part, surely) for part in parts):
            return True
    return False


def lower(body: Block) -> Block:
    """A function's body, with flags for its jumps. In a generator, those that pass a `yield` stay."""
    nodes = list(in_scope(body))
    native = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    native = native or any(escapes(node.finalbody) for node in nodes if isinstance(node, _TRIES))
    returns = not native and any(isinstance(node, ast.Return) and node not in body for node in nodes)
    lowering = _Lowering(returns)
    if not returns:
        return lowering.block(body, None)[0]
    if not _ends(body, surely=False):
        body = [*body, *located([ast.Return(None)], body[-1])]
    start, end = _cleared([RETURNED]), [ast.Return(call("result", load(RESULT)))]
    return [*located(start, body[0]), *lowering.block(body, None)[0], *located(end, body[-1])]


def _cleared(flags: Any) -> Block:
    """Assignments that change nothing where no flag is set, but let the trace know it."""
    unread = [assign(RESULT, runtime("UNREAD"))] if RETURNED in flags else []
    return [assign(flag, False) for flag in sorted(flags)] + unread


def _guard(flags: set[str], block: Block) -> Any:
    names = sorted(flags)
    known: Block = [assign(names[0], True)] if len(names) == 1 else []
    guard: Any = ast.If(call("going", *map(load, names)), _cleared(names) + block, known)
    guard.flags = names
    return ast.copy_location(guard, block[0])


class _Lowering:
    """Each method returns new statements, and the flags that they may set. `loop` is None in a native one."""

    def __init__(self, returns: bool) -> None:
        self._returns = returns
        self._numbers = itertools.count()

    def block(self, block: Block, loop: int | None) -> tuple[Block, set[str]]:
        done: Block = []
        for k, node in enumerate(block):
            rest = block[k + 1 :]
            if rest and isinstance(node, ast.If) and escapes([node]):
                # If one branch always jumps, the rest belongs in the other and needs no guard.
                for jumping, other in (node.body, node.orelse), (node.orelse, node.body):
                    if rest and _ends(jumping, surely=True) and escapes(jumping):
                        other += rest
                        rest = []
            made, flags = self._statement(node, loop)
            done += made
            if not rest:
                return done, flags
            if flags:
                inner, more = self.block(rest, loop)
                return [*done, _guard(flags, inner)], flags | more
        return done, set()

    def _statement(self, node: Any, loop: int | None) -> tuple[Block, set[str]]:
        if isinstance(node, ast.Return) and self._returns:
            return located([assign(RESULT, node.value), assign(RETURNED, True)], node), {RETURNED}
        if isinstance(node, ast.Break | ast.Continue) and loop is not None:
            flag = f"ag__{type(node).__name__.lower()}{loop}"
            return located([assign(flag, True)], node), {flag}
        if isinstance(node, _LOOPS):
            return self._loop(node, loop)
        flags: set[str] = set()
        for part in _blocks(node):
            part[:], found = self.block(part, loop)
            if isinstance(node, _TRIES) and part is node.orelse and part and flags:
                part[:] = [_guard(flags, list(part))]
            flags = flags | found
        return [node], flags

    def _loop(self, node: Any, outer: int | None) -> tuple[Block, set[str]]:
        kinds = (ast.Yield, ast.YieldFrom) if self._returns else (ast.Yield, ast.YieldFrom, ast.Return)
        tries = [inner for inner in in_scope(node.body) if isinstance(inner, _TRIES)]
        native = contains([node], *kinds) or any(escapes(inner.finalbody) for inner in tries)
        number = None if native else next(self._numbers)
        node.body, flags = self.block(node.body, number)
        node_else = list(node.orelse)
        orelse, later = self.block(node.orelse, outer)
        if native:
            node.orelse = orelse
            return [node], later
        stops = flags - {f"ag__continue{number}"}
        node.body, node.orelse, node.flags = located(_cleared(flags), node) + node.body, [], sorted(stops)
        after = [_guard(stops, orelse)] if orelse and stops else orelse
        # What the `else` sets, a path that breaks may have set first. Neither sees the other's value.
        shared = sorted(bound([s for s in node_else if isinstance(s, ast.Assign)]) & bound(node.body))
        before = _cleared(stops - {RETURNED}) + [assign(x, call("or_unread", thunk(load(x)))) for x in shared if stops]
        return [*located(before, node), node, *after], later | (stops & {RETURNED})
