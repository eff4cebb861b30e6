"""Shows a scheduler what each node of a fused graph must follow, checks its answer, and orders the nodes by it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorgraph.graph.basics import Check, Constant
from tensorgraph.graph.ir import Graph, Node, Value
from tensorgraph.loops.cost import work
from tensorgraph.loops.nest import Nest
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.kernel import Kernel
from tensorgraph.primitives.lists import ListSet
from tensorgraph.primitives.loop import While


@dataclass(frozen=True, eq=False)
class Task:
    """A kernel, or any other step of a compiled function, as a scheduler sees it."""

    index: int
    """Its place in the order of the program."""
    name: str
    cost: int | None
    """Roughly how many scalar operations it takes, or None if that is known only at run time."""
    after: tuple["Task", ...] = field(repr=False)
    """The tasks that must end before it starts, for their results or their effects."""
    pinned: bool
    """Whether it must run alone, on the calling thread. All but plain loop kernels must."""

    def __str__(self) -> str:
        return f"task {self.index} ({self.name})"


Step = Task | Sequence[Sequence[Task]]
Scheduler = Callable[[Sequence[Task], int], Iterable[Step]]


@dataclass(eq=False)
class Lanes:
    """Lists of kernels that run at the same time, on at most `threads` threads, or with 0 on as many as an op may."""

    lanes: list[list[Node]]
    threads: int


def order(graph: Graph, scheduler: Scheduler, threads: int, limit: int = 0) -> dict[Node, Lanes]:
    """Orders a graph and its regions in place. Returns the lanes of each node that runs beside others."""
    together: dict[Node, Lanes] = {}
    for region in [graph, *(region for node in graph.walk() for region in node.primitive.regions)]:
        nodes = [node for node in region.nodes if not isinstance(node.primitive, Constant)]
        if len(nodes) < 2:
            continue
        tasks = _tasks(nodes)
        steps = _checked(scheduler, tasks, threads)
        region.nodes = [node for node in region.nodes if isinstance(node.primitive, Constant)]
        for step in steps:
            group = Lanes([[nodes[task.index] for task in lane] for lane in step], limit)
            region.nodes += (members := [node for lane in group.lanes for node in lane])
            together |= dict.fromkeys(members if len(step) > 1 else (), group)
    return together


def _tasks(nodes: Sequence[Node]) -> tuple[Task, ...]:
    """An effect is whatever may stop the program or be seen from outside, such as a check, a loop or a callback.

    Nothing moves ahead of one, since it may be what makes the rest safe. No assignment falls behind one.
    """
    tasks: list[Task] = []
    writers: dict[Value, Task] = {}
    readers: dict[Value, list[Task]] = defaultdict(list)  # Of each value, since it was last overwritten.
    variables: dict[Value, None] = {}
    effect: list[Task] = []
    assignments: list[Task] = []  # Since that effect.
    for index, node in enumerate(nodes):
        inside = [node, *(inner for region in node.primitive.regions for inner in region.walk())]
        uses, assigned = node.uses(), [x for inner in inside for x in assigned_by(inner)]
        after = [*effect, *(writers[x] for x in uses if x in writers)]
        in_python = any(isinstance(inner.primitive, Host) for inner in inside)  # It may assign any variable.
        # Were an update in place to pass another reader, it would have to make a copy.
        in_place = getattr(node.primitive, "reuses", False) or isinstance(node.primitive, ListSet)
        for value in [*(variables if in_python else assigned), *node.args[:in_place]]:
            after += readers.pop(value, ())
        if is_effect := any(isinstance(inner.primitive, Check | Host | While) for inner in inside):
            after += assignments
        nest: Any = getattr(node.primitive, "work", None)
        plain = isinstance(nest, Nest)
        cost = sum(map(work, nest.stages)) if plain else None if nest or len(inside) > 1 else 0
        known = cost if isinstance(cost, int) and not isinstance(node.primitive, Host) else None
        tasks.append(task := Task(index, _name(node), known, tuple(dict.fromkeys(after)), not plain))
        writers |= dict.fromkeys([*node.outputs, *assigned], task)
        for value in uses:
            readers[value].append(task)
        variables |= {value: None for value in uses if value.spec.is_variable}
        if is_effect:
            effect, assignments = [task], []
        elif assigned:
            assignments.append(task)
    return tuple(tasks)


def assigned_by(node: Node) -> list[Value]:
    """The variables that a kernel writes."""
    stored = node.primitive.stored() if isinstance(node.primitive, Kernel) else ()
    return [x for buffer, x in zip(node.primitive.buffers, node.args) if buffer in stored] if stored else []


def _name(node: Node) -> str:
    return str(node.primitive) if isinstance(node.primitive, Kernel | Host) else node.type


def _checked(scheduler: Scheduler, tasks: Sequence[Task], threads: int) -> list[list[list[Task]]]:
    """The scheduler's steps, each as a list of lanes."""

    def refused(reason: str) -> ValueError:
        name = getattr(scheduler, "__name__", type(scheduler).__name__)
        return ValueError(f"The order from the scheduler {name!r} is refused: {reason}.")

    def listed(items: Any) -> list[Any]:
        if not isinstance(items, Iterable):
            raise refused(f"it must be a list in which each step is a task or a list of lists of tasks, not {items}")
        return list(items)

    steps, own, done = [], set(tasks), set[Task]()
    for step in listed(scheduler(tasks, threads)):
        lanes = [[step]] if isinstance(step, Task) else list(filter(None, map(listed, listed(step))))
        running: dict[Task, int] = {}
        for number, lane in enumerate(lanes):
            for task in lane:
                if not isinstance(task, Task) or task not in own:
                    raise refused(f"{task!r} is not one of the tasks that it was given")
                if task in done or task in running:
                    raise refused(f"{task} is in it twice")
                if task.pinned and len(lanes) > 1:
                    raise refused(f"{task} is pinned, so it cannot run beside others")
                if early := [other for other in task.after if other not in done and running.get(other) != number]:
                    raise refused(f"{task} must come after {early[0]}")
                running[task] = number
        done.update(running)
        steps.append(lanes)
    if missing := [task for task in tasks if task not in done]:
        raise refused(f"{missing[0]} is not in it")
    return steps
