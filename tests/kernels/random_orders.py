"""A scheduler that takes every liberty that it is given."""

import random


def shuffled(seed):
    def scheduler(tasks, threads):
        chance, done, left = random.Random(seed), set(), list(tasks)

        def take(lane, pinned_too):
            seen = done.union(lane)
            able = [task for task in left if seen.issuperset(task.after) and (pinned_too or not task.pinned)]
            if able:
                lane.append(able[-1] if chance.random() < 0.5 else chance.choice(able))
                left.remove(lane[-1])

        while left:
            lanes = [[] for _ in range(chance.choice([1, 2, 2, 3]))]
            for _ in range(chance.randint(1, 8)):
                take(chance.choice(lanes), len(lanes) == 1)
            done.update(*lanes)
            yield lanes

    return scheduler
