"""TensorFlow 1's control flow, rebuilt as If and While from the edges alone.

A loop is the nodes of one frame, from its Enter ops to its Exit ops. A branch is the nodes that are alive
only on one side of a Switch. The outermost ones become single nodes, and then their parts are rebuilt.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorgraph.savedmodel import limits
from tensorgraph.savedmodel.flows import ROUTING, Flow, Node, Output
from tensorgraph.savedmodel.importing import unsupported

SWITCHES = ("Switch", "_SwitchN")
Sides = frozenset[tuple[Output, int]]  # Each is a predicate, and the output of its Switch that is taken.


def rebuilt(flow: Flow) -> Flow:
    """With no routing ops, but in the parts of its new nodes."""
    if not any(node.op in ROUTING for node in flow.needed.values()):
        return flow
    for node in flow.needed.values():
        if node.op in ROUTING and len(node.inputs) < 1 + (node.op in SWITCHES):
            raise limits.damaged(f"{node.name} lacks an input")
    flow = _with_branches(_with_loops(flow))
    for node in flow.needed.values():
        if node.op in ROUTING:
            raise _tangled(node)
    return flow


def _tangled(node: Node) -> Exception:
    return unsupported(f"control flow that is not a plain cond or while_loop, at the {node.op} op {node.name}")


def _part(
    name: str,
    nodes: Iterable[Node],
    aliases: Mapping[str, Output],
    results: Sequence[Output],
    arguments: Sequence[Output],
    effects: Sequence[str] = (),
) -> Flow:
    """Some nodes by themselves. Every output of an alias is read as the value that it is given."""
    inside = {node.name: node for node in nodes}

    def moved(node: Node) -> Node:
        inputs = [aliases.get(x.node, x) for x in node.inputs]
        return node._replace(inputs=inputs, after=[other for other in node.after if other in inside])

    moved_nodes = {name: moved(node) for name, node in inside.items()}
    return Flow(name, moved_nodes, arguments, [aliases.get(x.node, x) for x in results], effects)


def _replaced(flow: Flow, new: Iterable[Node]) -> Flow:
    nodes = flow.needed | {node.name: node for node in new}
    return Flow(flow.name, nodes, flow.arguments, flow.results, flow.effects)


def _with_loops(flow: Flow) -> Flow:
    frames: dict[str, tuple[bytes, ...]] = {}  # Those that a node's outputs are in, outermost first.
    members = defaultdict[bytes, list[tuple[Node, int]]](list)
    for node in flow.steps:
        within = max((frames.get(name, ()) for name in node.needs), key=len, default=())
        if node.op == "Enter":
            within = (*within, node.attr["frame_name"].s)
            limits.check(len(within), limits.NESTING, "loops inside one another")
        frames[node.name] = within[:-1] if node.op == "Exit" else within
        if within:
            members[within[0]].append((node, len(within)))
    return _replaced(flow, [new for nodes in members.values() for new in _loop(nodes)])


def _loop(members: Sequence[tuple[Node, int]]) -> list[Node]:
    """The While for the nodes of a frame, each with its depth, and what becomes of its Enter and Exit ops."""

    def own(op: str) -> dict[str, Node]:
        return {node.name: node for node, depth in members if node.op == op and depth == 1}

    enters, exits, conditions, nexts = own("Enter"), own("Exit"), own("LoopCond"), own("NextIteration")
    switches = {name: node for name, node in own("Switch").items() if node.inputs[1].node in conditions}
    carries, merges = {}, {}  # The next value of each variable, and the variable of each Merge.
    for name, node in own("Merge").items():
        firsts, laters = ([x for x in node.inputs if x.node in kind] for kind in (enters, nexts))
        if len(firsts) == len(laters) == 1:
            merges[name], carries[firsts[0]] = firsts[0], laters[0]
    variables = [*carries, *(Output(name) for name in enters if Output(name) not in carries)]
    aliases = merges | {name: merges.get(node.inputs[0].node, node.inputs[0]) for name, node in switches.items()}
    if len(conditions) != 1 or not all(aliases.get(node.inputs[0].node) in carries for node in exits.values()):
        raise _tangled(members[0][0])
    inside = [
        node._replace(op="Identity") if node.name in nexts or node.name in conditions else node
        for node, _ in members
        if not any(node.name in kind for kind in (enters, exits, aliases))
    ]
    [condition] = conditions
    parts = {
        "cond": _part(condition, inside, aliases, [Output(condition)], variables),
        "body": _part(condition, inside, aliases, [carries.get(x, x) for x in variables], variables),
    }
    loop, positions = Node(f"{condition}:while", "While", variables, parts=parts), {x: k for k, x in enumerate(carries)}
    return [
        loop,
        # A reference variable is read once if it starts a loop variable, and else at each use.
        *(node._replace(op="Snapshot" if Output(name) in carries else "Identity") for name, node in enters.items()),
        *(_result(node, loop, positions[aliases[node.inputs[0].node]]) for node in exits.values()),
    ]


def _result(node: Node, source: Node, position: int) -> Node:
    return Node(node.name, "Identity", [Output(source.name, position)])


class _Liveness:
    """The sides that must be taken for each node and each value to be alive."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.nodes = flow, dict[str, Sides]()
        for node in flow.steps:
            sides = [self.of(x) for x in node.inputs]
            if node.op == "Merge":
                self.nodes[node.name] = frozenset.intersection(*sides)
            else:
                self.nodes[node.name] = frozenset().union(*sides, *(self.nodes[name] for name in node.after))
            limits.check(len(self.nodes[node.name]), limits.NESTING, "branches inside one another")

    def of(self, x: Output) -> Sides:
        sides = self.nodes.get(x.node, frozenset())
        if x.node in self.nodes and (node := self.flow.needed[x.node]).op in SWITCHES:
            return sides | {(self.flow.origin(node.inputs[1]), x.position)}
        return sides


def _with_branches(flow: Flow) -> Flow:
    """Merge ops that share any node of their branches become one If, so that no effect happens twice."""
    live, neighbours = _Liveness(flow), defaultdict[str, list[str]](list)
    for node in flow.steps:
        for name in node.needs:
            if live.nodes.get(name):
                neighbours[name].append(node.name)
                neighbours[node.name].append(name)
    groups: dict[str, list[Node]] = {}
    leaders: dict[str, str] = {}
    for node in flow.steps:
        pending = [node.name] if node.op == "Merge" and not live.nodes[node.name] else []
        for name in pending:
            if name not in leaders:
                leaders[name] = node.name
                pending += neighbours[name]
    for node in flow.steps:
        if node.name in leaders:
            groups.setdefault(leaders[node.name], []).append(node)
    return _replaced(flow, [new for group in groups.values() for new in _choice(group, live)])


def _choice(group: Sequence[Node], live: _Liveness) -> list[Node]:
    """The If or Case for some Merge ops and the nodes that lead to them, and what becomes of the Merge ops."""
    nodes, inside = live.flow.needed, {node.name for node in group}
    merges = [node for node in group if not live.nodes[node.name]]
    outer = dict.fromkeys(name for node in group for name in node.needs if name not in inside and name in nodes)
    switches = [nodes[name] for name in outer if nodes[name].op in SWITCHES]
    if len({live.flow.origin(node.inputs[1]) for node in switches}) != 1:
        raise _tangled(merges[0])
    first, aliases = switches[0], {node.name: node.inputs[0] for node in switches}
    count = 2 if first.op == "Switch" else limits.check(first.attr["num_outs"].i, limits.COUNT, "branches")
    arguments = list(
        dict.fromkeys(aliases.get(x.node, x) for node in group for x in node.inputs if x.node not in inside)
    )
    after = [name for node in (*group, *switches) for name in node.after if name not in inside and name not in aliases]
    branches = []
    for k in range(count):
        side = live.flow.origin(first.inputs[1]), k
        results = [[x for x in merge.inputs if side in live.of(x)] for merge in merges]
        if any(len(found) != 1 for found in results):
            raise _tangled(merges[0])
        own = [node for node in group if side in live.nodes[node.name]]
        effects = [name for merge in merges for name in merge.after if side in live.nodes[name]]
        branches.append(_part(merges[0].name, own, aliases, [x for [x] in results], arguments, effects))
    op, parts = "Case", dict[str, Any](branches=branches)
    if first.op == "Switch":
        op, parts = "If", {"else_branch": branches[0], "then_branch": branches[1]}
    choice = Node(f"{merges[0].name}:if", op, [first.inputs[1], *arguments], after, parts=parts)
    return [choice, *(_result(merge, choice, k) for k, merge in enumerate(merges))]
