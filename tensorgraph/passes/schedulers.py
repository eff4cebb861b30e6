"""The schedulers that are built in."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

from tensorgraph.loops.cost import PARALLEL_WORK
from tensorgraph.passes.order import Step, Task

LARGE = 40 * PARALLEL_WORK  # From here a kernel keeps all threads busy by itself.
HANDOVER = PARALLEL_WORK  # What it costs to share out work and wait for it.


def sequential(tasks: Sequence[Task], threads: int) -> Sequence[Task]:
    """One task at a time, in the order of the program. A large kernel still uses all threads."""
    return tasks


def parallel(tasks: Sequence[Task], threads: int) -> Iterator[Step]:
    """Runs independent small kernels at the same time where that should save time, and all else in order."""
    progress = _Progress(tasks)
    while progress.ready:
        lanes = progress.lanes(threads) if _is_small(tasks[progress.ready[0]]) else []
        chosen = [task for lane in lanes for task in lane]
        slowest = max([sum(task.cost or 0 for task in lane) for lane in lanes], default=0)
        if len(lanes) > 1 and 1.1 * slowest + 2 * HANDOVER < sum(_alone(task, threads) for task in chosen):
            progress.finish(chosen)
            yield lanes
        else:
            for _ in range(1 + len(chosen) // 16):  # More than one after a long search, so that the time is linear.
                yield (task := tasks[progress.ready[0]])
                progress.finish([task])


def _is_small(task: Task) -> bool:
    return not task.pinned and task.cost is not None and task.cost < LARGE


def _alone(task: Task, threads: int) -> float:
    """How long a kernel takes when it has all the threads."""
    cost = task.cost or 0
    return cost if cost < PARALLEL_WORK else cost / threads + HANDOVER


class _Progress:
    """`ready` is a heap of the indices of the tasks that wait for nothing."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks, self.waiting = tasks, {task: len(task.after) for task in tasks}
        self.followers: dict[Task, list[Task]] = {task: [] for task in tasks}
        for task in tasks:
            for earlier in task.after:
                self.followers[earlier].append(task)
        self.ready = [task.index for task in tasks if not task.after]

    def finish(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            del self.waiting[task]
        for follower in (follower for task in tasks for follower in self.followers[task] if follower in self.waiting):
            self.waiting[follower] -= 1
            if not self.waiting[follower]:
                heapq.heappush(self.ready, follower.index)
        while self.ready and self.tasks[self.ready[0]] not in self.waiting:
            heapq.heappop(self.ready)

    def lanes(self, count: int) -> list[list[Task]]:
        """Gives the next task to the lightest lane that can take one, until only the heaviest can."""
        nearest = [self.tasks[k] for k in sorted(self.ready[: 32 * count], reverse=True)]
        free = [task for task in nearest if task in self.waiting and _is_small(task)]
        lanes = [_Lane() for _ in range(min(count, len(free)))]
        while able := [lane for lane in lanes if free or lane.next]:
            lane = min(able, key=lambda lane: lane.cost)
            if len(able) == 1 and lane.tasks and all(other.cost <= lane.cost for other in lanes):
                break
            task = self.tasks[heapq.heappop(lane.next)] if lane.next else free.pop()
            lane.tasks.append(task)
            lane.cost += task.cost or 0
            for follower in filter(_is_small, self.followers[task]):
                lane.met[follower] += 1
                if lane.met[follower] == self.waiting[follower]:
                    heapq.heappush(lane.next, follower.index)
        return [lane.tasks for lane in lanes]


class _Lane:
    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.cost = 0
        self.met: Counter[Task] = Counter()  # How many of a task's predecessors are in this lane.
        self.next: list[int] = []  # A heap of those that wait for nothing else.
