"""The Numba kernel that grows one tree, in arrays that it is given.

It sees the ranks of values, so a node sorts nothing: it counts its rows into a histogram over the ranks that it has,
which gets finer as the nodes get smaller. So a level of a tree costs O(rows).
A class counts as a one-hot target, whose squared error is Gini's impurity, so one kernel serves both kinds of forest.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

SMALL = 1500  # A node with so few rows reads them from a copy by rows, which stays in the cache for its subtree.
BUCKETS = 256  # The most that a histogram has, besides the one for missing values.
_inner = register_jitable(_nrt=False, error_model="numpy")  # It allocates nothing, so it need not count references.

# Rows whose rank is at most `below` go left, and the others have at least `above`. The right child follows the left.
NODE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "feature", "below", "above", "left", "missing_right")]
    + [("gain", np.float64), ("urgency", np.float64)],
    align=True,
)


@_inner
def _best_cut(sums: Any, used: Any, count: int, total: Any, running: Any) -> tuple[float, int, int]:
    """The best gain, after which of the `used` buckets it cuts, and the side for missing values. It clears `sums`.

    A row of `sums` has a weight and then the weighted sums of the targets.
    """
    best, cut, right, missing = -1.0, 0, 0, sums[BUCKETS, 0] > 0
    for side in range(1 + missing):
        for k in range(len(total)):
            running[k] = 0.0 if side else sums[BUCKETS, k]
        for at in range(count - 1 + side):
            running[0] += sums[used[at], 0]
            share, spread = running[0] / total[0], 0.0
            for k in range(1, len(total)):
                running[k] += sums[used[at], k]
                spread += (running[k] - share * total[k]) ** 2
            if share < 1 and spread > best * running[0] * (1 - share):
                best, cut, right = spread / (running[0] * (1 - share)), at, side if missing else int(share < 0.5)
    used[count] = BUCKETS
    for at in range(count + 1):
        for k in range(len(total)):
            sums[used[at], k] = 0.0
    return best, cut, right


@_inner
def _find_split(node: Any, ranks: Any, absent: Any, rows: Any, slots: Any, terms: Any, total: Any, work: Any) -> None:
    """Tries so many random features, and more until one has varied among the node's rows."""
    tries, order, random, picked, sums, used, running = work
    size = len(rows)
    room = min(BUCKETS, 16 + 4 * size)
    for drawn in range(len(order)):
        if drawn >= tries and node.gain >= 0:
            break
        random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)  # Knuth's MMIX.
        other = drawn + (np.int64(random[0] >> np.uint64(33)) * (len(order) - drawn) >> 31)
        order[drawn], order[other] = order[other], order[drawn]
        feature = order[drawn]
        column, missing = ranks[feature], np.uint32(absent[feature])
        for i in range(size):
            picked[i] = column[rows[i]]
        least, most, top = missing, np.uint32(0), np.uint32(0)
        for i in range(size):
            least, top = min(least, picked[i]), max(top, picked[i])
            most = max(most, picked[i] if picked[i] < missing else np.uint32(0))
        if least == top:
            continue
        low, high, shift = np.int64(least), np.int64(most), 0
        while (high - low) >> shift >= room:
            shift += 1
        for i in range(size):
            bucket = np.uint32(BUCKETS if picked[i] == missing else (picked[i] - low) >> shift)
            sums[bucket, 0] += terms[i, 0]
            sums[bucket, np.uint64(slots[i] + 1)] += terms[i, 1]
            for k in range(2, terms.shape[1]):
                sums[bucket, k] += terms[i, k]
        count = 0
        for at in range(((high - low) >> shift) + 1):
            used[count] = at
            count += sums[at, 0] > 0
        gain, cut, right = _best_cut(sums, used, count, total, running)
        if gain > node.gain:
            node.gain, node.feature, node.missing_right = gain, feature, right
            node.below = min(low + ((np.int64(used[cut]) + 1) << shift) - 1, high)


@_inner
def _partition(node: Any, column: Any, missing: int, rows: Any, spare: Any) -> int:
    """Moves the rows that go left to the front, in their order, and returns their number."""
    limit, lefts, rights, below, above = node.below, 0, 0, 0, missing
    for i in range(len(rows)):
        rows[lefts] = spare[rights] = row = rows[i]
        rank = int(column[row])
        right = node.missing_right if rank == missing else int(rank > limit)
        lefts, rights = lefts + 1 - right, rights + right
        below, above = max(below, rank if rank <= limit else 0), min(above, rank if rank > limit else missing)
    for i in range(rights):
        rows[lefts + i] = spare[i]
    node.below, node.above = below, above
    return lefts


@_inner
def _sift(heap: Any, size: int, at: int, new: int, nodes: Any) -> None:
    """Puts a node into a gap in a heap, which has the most urgent on top."""
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = right if nodes[heap[right]].urgency > nodes[heap[left]].urgency else left
        heap[at], at = heap[child], child
    while at and nodes[heap[(at - 1) // 2]].urgency < nodes[new].urgency:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = new


def grow_tree(ranks: Any, absent: Any, examples: Any, rows: Any, least: int, tree: Any, spare: Any, work: Any) -> int:
    """Splits the leaf that gains most, until none can be split or `nodes` is full. Returns the number of nodes."""
    (labels, targets, weights), (nodes, totals), (heap, moved, slots, terms) = examples, tree, spare
    nodes[0].stop, count, seen, waiting = len(rows), 1, 0, 0
    limited = len(nodes) < 2 * len(rows) - 1  # If all will fit, the order is free, and depth first is quickest.
    while True:
        for number in range(seen, count):
            node, total, mixed = nodes[number], totals[number], False
            node.left, node.gain, own = number, -1.0, rows[node.start : node.stop]
            for i in range(len(own)):
                slots[i], terms[i, 0] = labels[own[i]], weights[own[i]]
                total[0] += terms[i, 0]
                for k in range(targets.shape[1]):
                    terms[i, k + 1] = terms[i, 0] * targets[own[i], k]
                    total[slots[i] + k + 1] += terms[i, k + 1]
                    mixed |= (slots[i] != slots[0]) | (targets[own[i], k] != targets[own[0], k])
            if mixed and len(own) >= least:
                _find_split(node, ranks[0] if len(own) > SMALL else ranks[1].T, absent, own, slots, terms, total, work)
            if node.gain >= 0:
                node.urgency = node.gain if limited else number
                waiting += 1
                _sift(heap, waiting, waiting - 1, number, nodes)
        if not waiting or count + 2 > len(nodes):
            return count
        node, waiting = nodes[heap[0]], waiting - 1
        _sift(heap, waiting, 0, heap[waiting], nodes)
        own = rows[node.start : node.stop]
        column = ranks[0][node.feature] if len(own) > SMALL else ranks[1].T[node.feature]
        middle = node.start + _partition(node, column, absent[node.feature], own, moved)
        nodes[count].start, nodes[count].stop = node.start, middle
        nodes[count + 1].start, nodes[count + 1].stop = middle, node.stop
        node.left, seen, count = count, count, count + 2
