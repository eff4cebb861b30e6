"""Grows the trees of a random forest, each by one call of a Numba kernel. Only fitting imports this, and so Numba.

Values are replaced by their ranks once. A node then sorts nothing: it counts its rows into a histogram over the
ranks that it has, which gets finer as the nodes get smaller. So a level of a tree costs O(rows).
A class counts as a one-hot target, whose squared error is Gini's impurity, so one kernel serves both kinds of forest.
"""

import contextlib
import functools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from tensorgraph.kernels import cache, settings

SMALL = 1500  # A node with so few rows reads them from a copy by rows, which stays in the cache for its subtree.
BUCKETS = 256  # The most that a histogram has, besides the one for missing values.
_LARGEST = np.finfo(np.float32).max  # An infinity counts as this.
_compiling = threading.Lock()
_inner = register_jitable(_nrt=False, error_model="numpy")  # It allocates nothing, so it need not count references.

# Rows whose rank is at most `below` go left, and the others have at least `above`. The right child follows the left.
NODE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "feature", "below", "above", "left", "missing_right")]
    + [("gain", np.float64), ("urgency", np.float64)],
    align=True,
)


class Tree(NamedTuple):
    """A leaf is its own `left`. A `test` of a feature is its number, plus their count if missing values go right."""

    test: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    values: np.ndarray  # A row for each leaf.
    gains: np.ndarray  # How much each feature has lowered the impurity.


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


def _grow(ranks: Any, absent: Any, examples: Any, rows: Any, least: int, tree: Any, spare: Any, work: Any) -> int:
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
                _find_split(node, ranks[0] if len(own) > SMALL else ranks[1], absent, own, slots, terms, total, work)
            if node.gain >= 0:
                node.urgency = node.gain if limited else number
                waiting += 1
                _sift(heap, waiting, waiting - 1, number, nodes)
        if not waiting or count + 2 > len(nodes):
            return count
        node, waiting = nodes[heap[0]], waiting - 1
        _sift(heap, waiting, 0, heap[waiting], nodes)
        own = rows[node.start : node.stop]
        column = ranks[0][node.feature] if len(own) > SMALL else ranks[1][node.feature]
        middle = node.start + _partition(node, column, absent[node.feature], own, moved)
        nodes[count].start, nodes[count].stop = node.start, middle
        nodes[count + 1].start, nodes[count + 1].stop = middle, node.stop
        node.left, seen, count = count, count, count + 2


@functools.cache
def _kernel(signature: Any) -> Any:
    """Numba keeps it in our cache folder, or nowhere. What it finds there it runs, so that must be the user's own."""
    jit = functools.partial(numba.njit, [signature], nogil=True, error_model="numpy")
    folder = cache.directory() / "forests"
    place = {"CACHE_DIR": str(folder), "CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    with contextlib.suppress(Exception), contextlib.ExitStack() as undo:  # A bad cache only costs a compile.
        for path in (folder.parent, folder):
            path.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid == os.getuid() and not folder.stat().st_mode & 0o077:
            undo.callback(vars(numba.config).update, {name: getattr(numba.config, name) for name in place})
            vars(numba.config).update(place)
            return jit(cache=True)(_grow)
    shutil.rmtree(folder, ignore_errors=True)
    return jit()(_grow)


def _rank(column: np.ndarray) -> np.ndarray:
    """Overwrites floats with their ranks, in which NaN comes last. Returns the distinct numbers."""
    distinct = np.unique(np.clip(column, -_LARGEST, _LARGEST, out=column))
    few = len(distinct) < 1024  # Then searching is quicker than sorting again.
    column.view(np.uint32)[:] = np.searchsorted(distinct, column) if few else np.unique(column, return_inverse=True)[1]
    return distinct[~np.isnan(distinct)]


def grow_forest(
    columns: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    outputs: int,
    seeds: list[Any],
    max_nodes: int | None,
    tries: int,
    least: int,
) -> list[Tree]:
    """A tree for each seed. `columns` is float32[features, rows], and is overwritten.

    A row has `targets` in the outputs from its label on, and zero in the others. Its weight is positive.
    """
    width, size = columns.shape
    pool = ThreadPoolExecutor(settings.threads_wanted())

    def grow(seed: Any) -> Tree:
        random = np.random.default_rng(seed)
        draws = np.bincount(random.integers(size, size=size), minlength=size)
        rows = np.flatnonzero(draws).astype(np.uint32)
        room = min(2 * len(rows) - 1, max_nodes or 2 * size)
        nodes, totals = np.zeros(room, NODE), np.zeros((room, 1 + outputs))
        heap, moved, slots, picked = np.zeros((4, len(rows)), np.uint32)
        spare = heap, moved, slots, np.zeros((len(rows), 1 + targets.shape[1]))
        histogram = np.zeros((BUCKETS + 1, 1 + outputs)), np.zeros(BUCKETS + 1, np.uint32), np.zeros(1 + outputs)
        work = tries, np.arange(width), random.integers(2**63, size=1, dtype=np.uint64), picked, *histogram
        args = ranks, absent, (labels, targets, weights * draws), rows, least, (nodes, totals), spare
        with _compiling:
            kernel = _kernel(numba.typeof((*args, work)).types)
        count = kernel(*args, work)
        nodes, is_leaf = nodes[:count], nodes["left"][:count] == np.arange(count)
        feature, sums = np.where(is_leaf, 0, nodes["feature"]), totals[:count][is_leaf]
        low, high = (numbers[starts[feature] + np.where(is_leaf, 0, nodes[side])] for side in ("below", "above"))
        middle = low / 2 + high / 2  # It is NaN if only missing values go right, and may have been rounded up.
        threshold = np.where(np.isnan(high), _LARGEST, np.where(middle < high, middle, low))
        return Tree(
            (feature + width * nodes["missing_right"]).astype(np.int32),
            np.where(is_leaf, np.inf, threshold).astype(np.float32),
            nodes["left"].astype(np.int32),
            (sums[:, 1:] / sums[:, :1]).astype(np.float32),
            np.bincount(feature, np.where(is_leaf, 0, nodes["gain"]), width),
        )

    try:
        distinct = list(pool.map(_rank, columns))
        absent = np.array([len(values) for values in distinct])  # The rank of a missing value.
        ranks: Any = columns.view(np.uint32)
        ranks = ranks.astype(np.uint16) if ranks.max() < 2**16 else ranks  # Deep nodes mostly wait for memory.
        ranks = ranks, np.asfortranarray(ranks)
        numbers = np.concatenate([np.append(values, np.float32(np.nan)) for values in distinct])
        starts = np.cumsum(absent + 1) - (absent + 1)
        return list(pool.map(grow, seeds))
    finally:
        pool.shutdown(cancel_futures=True)  # So that Ctrl-C waits only for the trees that are begun.
