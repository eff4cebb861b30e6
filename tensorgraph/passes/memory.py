"""Decides where each value of a fused graph lives, and when it dies.

stack      fixed and tiny, so that a loop can keep it in registers
argument   memory of the caller: inputs, variables, constants and small results
arena      fixed in size and seen by kernels alone; values that are not alive together share memory
block      counted references, for all else: run-time sizes, lists, and whatever is handed on
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tensorgraph.graph.basics import Constant
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.graph.spec import is_static
from tensorgraph.passes.boundary import is_array
from tensorgraph.passes.kernel import Kernel
from tensorgraph.passes.order import Lanes
from tensorgraph.primitives.branch import If

ALIGNMENT = 64
STACK_BYTES = 128
RESULT_BYTES = 2**15  # Up to here the caller allocates a result. Larger ones are blocks, whose memory is reused.


@dataclass
class Plan:
    arguments: dict[Value, int] = field(default_factory=dict)  # Inputs, constants, then small results.
    direct: set[Value] = field(default_factory=set)  # Those that live there. Other results are copied there.
    arena: dict[Value, int] = field(default_factory=dict)  # Offsets.
    blocks: dict[Value, int] = field(default_factory=dict)  # Numbers of the slots that hold them.
    arena_bytes: int = 0
    gaps: dict[Node, list[tuple[int, float]]] = field(default_factory=dict)  # Of the arena, while a node runs.
    dying: dict[Node | Lanes | Graph, list[Value]] = field(default_factory=dict)  # Blocks, after a step or on entry.
    together: dict[Node, Lanes] = field(default_factory=dict)  # For each node that runs beside others.

    def steps(self, graph: Graph) -> list[Node | Lanes]:
        return list(dict.fromkeys(self.together.get(node, node) for node in graph.nodes))


def byte_count(value: Value) -> int:
    """Of an array whose shape is fixed."""
    return math.prod(value.dims) * value.dtype.size


def _fixed_bytes(value: Value) -> float:
    """The size of a value, or infinity if it is not an array of fixed shape."""
    return byte_count(value) if is_array(value.spec) and is_static(value.dims) else math.inf


def plan_memory(graph: Graph, together: dict[Node, Lanes]) -> Plan:
    plan = Plan(together=together)
    constants = [node.outputs[0] for node in graph.walk() if isinstance(node.primitive, Constant)]
    given = dict.fromkeys(graph.inputs + constants)
    small = [value for value in graph.outputs if _fixed_bytes(value) <= RESULT_BYTES]
    plan.arguments = {value: k for k, value in enumerate(given | dict.fromkeys(small))}
    for value in graph.inputs:
        if not is_array(value.spec) and not value.spec.is_variable:
            plan.blocks[value] = len(plan.blocks)
    made = [value for value in small if value.node is not None and isinstance(value.node.primitive, Kernel)]
    plan.direct = {*given, *made}.difference(plan.blocks)
    _Planner(plan).region(graph, plan.blocks)
    return plan


class _Planner:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.gaps: list[tuple[int, float]] = [(0, math.inf)]  # Of the arena, in order.
        self.top = 0  # The end of what the current lane has used.

    def region(self, graph: Graph, owned: Iterable[Value]) -> None:
        """`owned` are the blocks from outside that this region has to release, if it does not return them."""
        plan, uses = self.plan, {node: dict.fromkeys(node.uses()) for node in graph.nodes}
        last: dict[Value, Any] = dict.fromkeys(owned, graph)
        for step in (steps := plan.steps(graph)):
            lanes = step.lanes if isinstance(step, Lanes) else [[step]]
            for node in (node for lane in lanes for node in lane):
                last |= {value: node for value in (*uses[node], *node.outputs) if value in last or value.node is node}
            if len(lanes) > 1:  # What two lanes read lives until both have ended.
                readers = Counter(x for lane in lanes for x in {x for node in lane for x in uses[node]})
                last |= {value: step for value, count in readers.items() if count > 1 and value in last}
        last |= dict.fromkeys(graph.outputs)
        deaths: dict[Any, list[Value]] = {}
        for value, user in last.items():
            deaths.setdefault(user, []).append(value)
        handed_on = set(graph.outputs).union(*map(_handed_on, graph.nodes))
        plan.dying[graph] = deaths.get(graph, [])

        def visit(step: Node | Lanes) -> None:
            for value in step.outputs if isinstance(step, Node) else ():
                self.house(value, isinstance(value.node.primitive, Kernel) and value not in handed_on)
            dead = deaths.get(step, [])
            plan.dying[step] = [value for value in dead if value in plan.blocks]
            self.node(step) if isinstance(step, Node) else self.lanes(step, visit)
            for value in dead:
                if value in plan.arena:
                    self.free(plan.arena[value], _footprint(value))

        for step in steps:
            visit(step)

    def node(self, node: Node) -> None:
        plan = self.plan
        plan.gaps[node] = [] if node in plan.together else list(self.gaps)
        for region in node.primitive.regions:
            for value in region.inputs:
                self.house(value, False)
            # A branch takes over what dies in it, so that it can update a list or an array in place.
            taken = [v for v in plan.dying[node] if v.node is not node] if isinstance(node.primitive, If) else []
            self.region(region, [*taken, *(value for value in region.inputs if value in plan.blocks)])

    def lanes(self, group: Lanes, visit: Callable[[Node], None]) -> None:
        """All that one lane has used is set aside until the last has its memory."""
        aside = []
        for lane in group.lanes:
            self.top = self.gaps[-1][0]
            for node in lane:
                visit(node)
            aside += [*self.gaps[:-1], (self.gaps[-1][0], self.top)]
            self.gaps = [(self.top, math.inf)]
        for start, end in aside:
            if start < end:
                self.free(start, int(end) - start)

    def house(self, value: Value, private: bool) -> None:
        plan, size = self.plan, _fixed_bytes(value)
        if value not in plan.direct and size > STACK_BYTES:
            if private and size < math.inf:
                plan.arena[value] = self.allocate(_footprint(value))
            else:
                plan.blocks[value] = len(plan.blocks)

    def allocate(self, size: int) -> int:
        k, (start, end) = next((k, gap) for k, gap in enumerate(self.gaps) if gap[1] - gap[0] >= size)
        self.gaps[k : k + 1] = [(start + size, end)] if start + size < end else []
        self.plan.arena_bytes = max(self.plan.arena_bytes, start + size)
        self.top = max(self.top, start + size)
        return start

    def free(self, start: int, size: int) -> None:
        k, end = bisect.bisect(self.gaps, (start, 0)), float(start + size)
        if self.gaps[k][0] == end:
            end = self.gaps.pop(k)[1]
        if k and self.gaps[k - 1][1] == start:
            k -= 1
            start = self.gaps.pop(k)[0]
        self.gaps.insert(k, (start, end))


def _handed_on(node: Node) -> list[Value]:
    """The values whose memory a node keeps or passes on, rather than only reading it."""
    if isinstance(node.primitive, Kernel):
        return [node.args[0], *node.outputs] if node.primitive.reuses else []
    inside = [value for region in node.primitive.regions for value in region.outputs]
    return [value for value in (*node.args, *inside) if isinstance(value, Value)]


def _footprint(value: Value) -> int:
    # One line more, so that arrays whose sizes are powers of two do not compete for the same cache sets.
    return (byte_count(value) // ALIGNMENT + 1) * ALIGNMENT
