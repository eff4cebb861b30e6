"""The names of one function, and which of them and of their parts a block of it may change."""

import ast
import collections
import copy
from collections.abc import Iterator
from typing import Any

from tensorgraph.function.autograph import syntax
from tensorgraph.function.autograph.liveness import Live
from tensorgraph.function.autograph.syntax import bound, call, in_scope, load, path, receiver, root, thunk

_LIST_METHODS = ("append", "extend", "insert", "pop", "reverse", "clear", "update")
_FRESH = (ast.List, ast.Dict, ast.ListComp, ast.DictComp, ast.BinOp)


class Scope:
    def __init__(self, function: Any, outer_containers: set[str]) -> None:
        body = [function.body] if isinstance(function, ast.Lambda) else function.body
        self.globals = syntax.declared(body, ast.Global)
        self.declared = self.globals | syntax.declared(body, ast.Nonlocal)
        self.parameters = set(syntax.parameters(function))
        self.own = (bound(body) | self.parameters) - self.declared
        self.containers = (outer_containers - self.own) | (_fresh_containers(body) - self.declared)
        # A nested function may change these whenever it is called.
        nested = [n for inner in in_scope(body) if isinstance(inner, syntax.FUNCTIONS) for n in ast.walk(inner)]
        self._shared = {name for n in nested if isinstance(n, ast.Nonlocal) for name in n.names} & self.own
        changed = {path(receiver(n, _LIST_METHODS)) for n in nested}
        self._shared_containers = {name for name in self.containers & self.own if name in changed}

    def state(self, block: list[Any], live: Live, repeats: bool) -> ast.expr:
        """Code that makes the `places.State` of a block, for when it has to become a graph."""
        rebound, mutated, parts = self._changes(block)
        names = rebound | mutated
        lent = (_lent(block) & self.containers) - names - {root(x) for x in parts.values()}
        read = collections.Counter(_consumed(block))
        spent = {name for name in read.keys() - rebound if repeats or read[name] > 1 or name in live.after}
        mention = thunk(list(map(load, sorted(names | lent | spent))))
        groups = rebound, mutated, names & live.carried, names & live.after, lent, spent
        return thunk(call("State", mention, *(tuple(sorted(group)) for group in groups), _places(parts, names)))

    def _changes(self, block: list[Any]) -> tuple[set[str], set[str], dict[str, Any]]:
        """The names that are rebound, those whose values are changed, and the attributes and items that are set.

        These last are by their text, which ends in "[]" if it may be any item.
        """
        rebound, mutated, parts = bound(block), set[str](), dict[str, Any]()
        for node in in_scope(block):
            if isinstance(node, ast.Call):
                rebound |= self._shared
                mutated |= self._shared_containers
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                mutated.add(node.target.id)
            stored = isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
            target = node if stored else receiver(node, _LIST_METHODS)
            base = root(target)
            if base is None or not (stored or base in self.containers or path(target) in self.containers):
                continue
            if base in rebound or (not stored and (isinstance(target, ast.Name) or not path(target))):
                mutated.add(base)
                continue
            while not path(target.value):
                target = target.value
            parts[path(target) or f"{path(target.value)}[]"] = target
        return rebound, mutated, parts


def _places(parts: dict[str, Any], names: set[str]) -> list[ast.expr]:
    """Code that makes a `places.Part` for each part that is not within another, or within one of the names."""
    places: list[ast.expr] = []
    for text, target in parts.items():
        covering = [other.removesuffix("[]") for other in [*parts, *names] if other != text]
        if any(text.startswith((other + ".", other + "[")) for other in covering):
            continue
        owner = thunk(copy.deepcopy(target.value))
        if text.endswith("[]"):
            places.append(call("Contents", text.removesuffix("[]"), owner))
        elif isinstance(target, ast.Attribute):
            places.append(call("Attribute", text, owner, target.attr))
        else:
            places.append(call("Item", text, owner, target.slice))
    return places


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
