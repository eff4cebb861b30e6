"""Grows a forest: ranks the values once, and gives each tree to a thread. Only fitting imports this, and so Numba."""

import contextlib
import functools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba
import numpy as np

from tensorgraph.estimator.splitting import BUCKETS, NODE, grow_tree
from tensorgraph.kernels import cache, settings

_LARGEST = np.finfo(np.float32).max  # An infinity counts as this.
_compiling = threading.Lock()


class Tree(NamedTuple):
    """A leaf is its own `left`. A `test` of a feature is its number, plus their count if missing values go right."""

    test: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    values: np.ndarray  # A row for each leaf.
    gains: np.ndarray  # How much each feature has lowered the impurity.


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
            return jit(cache=True)(grow_tree)
    shutil.rmtree(folder, ignore_errors=True)
    return jit()(grow_tree)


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
        ranks = ranks, ranks.T.copy()
        numbers = np.concatenate([np.append(values, np.float32(np.nan)) for values in distinct])
        starts = np.cumsum(absent + 1) - (absent + 1)
        return list(pool.map(grow, seeds))
    finally:
        pool.shutdown(cancel_futures=True)  # So that Ctrl-C waits only for the trees that are begun.
