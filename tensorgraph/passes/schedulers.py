"""The schedulers that are built in."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

from tensorgraph.loops.cost import PARALLEL_WORK
from tensorgraph.passes.order import Step, Task

LARGE = 40 * PARALLEL_WORK  # From here a kernel keeps all threads busy by itself.
TRIVIAL = PARALLEL_WORK // 100
EFFICIENCY = 0.7  # Threads that share a small kernel pass its operands between their caches.
HANDOVER = PARALLEL_WORK  # What it costs to share out work and wait for it.


def sequential(tasks: Sequence[Task], threads: int) -> Sequence[Task]:
    """One task at a time, in the order of the program. A large kernel still uses all threads."""
    return tasks


def parallel(tasks: Sequence[Task], threads: int) -> Iterator[Step]:
    """Runs independent small kernels at the same time where that should save time, and all else in order."""
    progress = _Progress(tasks)
    while progress.ready:
        first = tasks[progress.ready[0]]
        if _is_small(first) and progress.trivial:  # Such as a check, behind which another branch may be waiting.
            yield (task := tasks[progress.trivial[0]])
            progress.finish([task])
            continue
        lanes = progress.lanes(threads) if _is_small(first) else []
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
    return cost if cost < PARALLEL_WORK else cost / threads**EFFICIENCY + HANDOVER


class _Progress:
    """`ready` is a heap of the indices of the tasks that wait for nothing, and `trivial` of the cheapest of them."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks, self.waiting = tasks, {task: len(task.after) for task in tasks}
        self.followers: dict[Task, list[Task]] = {task: [] for task in tasks}
        for task in tasks:
            for earlier in task.after:
                self.followers[earlier].append(task)
        self.ready: list[int] = []
        self.trivial: list[int] = []
        for task in tasks:
            self.offer(task)

    def offer(self, task: Task) -> None:
        if not self.waiting[task]:
            heapq.heappush(self.ready, task.index)
            if task.cost is not None and task.cost <= TRIVIAL:
                heapq.heappush(self.trivial, task.index)

    def finish(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            del self.waiting[task]
        for follower in (follower for task in tasks for follower in self.followers[task] if follower in self.waiting):
            self.waiting[follower] -= 1
            self.offer(follower)
        for heap in (self.ready, self.trivial):
            while heap and self.tasks[heap[0]] not in self.waiting:
                heapq.heappop(heap)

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
