"""Runs chains on threads, a slice of time each in turn, so that they advance together and can be stopped."""

import concurrent.futures as futures
import contextlib
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import tensorgraph as tf
from tensorgraph.probability import nuts
from tensorgraph.probability.draws import Draws
from tensorgraph.probability.model import Model, whole_number
from tensorgraph.probability.posterior import Posterior, generator

SLICE_SECONDS = 0.02
UNIFORM_ROWS = 2**13


class _Chain:
    def __init__(
        self, posterior: Posterior, width: int, random: np.random.Generator, init: Any, tune: int, draws: int
    ) -> None:
        self.state = nuts.State.at(*posterior.start(random, init), width)
        self.done, self._tune, self.length = 0, tune, tune + draws
        self.kept: list[np.ndarray] = []
        self.divergences, self._pace = 0, 16  # The steps that one call may take.
        self._random, self._rows = random, self.state.records.shape[0]
        self.normals, self.uniforms = self._new_normals(), self._new_uniforms()

    def _new_normals(self) -> Any:
        return tf.constant(self._random.standard_normal([self._rows, *self.state.q.shape]), self.state.q.dtype)

    def _new_uniforms(self) -> Any:
        return tf.constant(self._random.random([UNIFORM_ROWS, 3]))

    def advance(self, program: Any, settings: nuts.Settings, data: Any) -> "_Chain":
        """Random numbers are renewed only when they are used up, so the draws do not depend on where a call ends."""
        state, deadline = self.state, time.perf_counter() + SLICE_SECONDS
        with tf.device("CPU"):
            while self.done < self.length and (start := time.perf_counter()) < deadline:
                used, first = int(state.used.numpy()), self.done // self._rows * self._rows
                until = np.array([min(first + self._rows, self.length), min(used + self._pace, UNIFORM_ROWS)])
                program(state, settings, data, self.normals, self.uniforms, tf.constant(until))
                done, steps = int(state.done.numpy()), int(state.used.numpy()) - used
                self._pace = 1 + int(steps * SLICE_SECONDS / (time.perf_counter() - start))
                if done > (skipped := max(self.done, self._tune)):
                    self.kept.append(state.records[skipped - first : done - first].numpy())
                    self.divergences += int(self.kept[-1][:, -1].sum())
                if used + steps == UNIFORM_ROWS:
                    self.uniforms = self._new_uniforms()
                    state.used.assign(0)
                if done == first + self._rows:
                    self.normals = self._new_normals()
                self.done = done
        return self


def sample(
    model: Model,
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    seed: Any = None,
    *,
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    init: Mapping[str, Any] | None = None,
    cores: int | None = None,
    progressbar: bool = True,
) -> Draws:
    """Draws from a model's posterior by NUTS. Each chain first adapts for `tune` draws, which are not kept.

    A higher `target_accept` gives smaller steps and fewer divergences. `init` has starting values by name. The result
    depends on `seed` and not on `cores`, the number of threads. After Ctrl-C it has the draws made so far.
    """
    draws, tune, chains = whole_number("draws", draws), whole_number("tune", tune, 0), whole_number("chains", chains)
    threads = tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count() or 1
    cores = whole_number("cores", threads if cores is None else cores)
    if not 0 < target_accept < 1:
        raise ValueError(f"`target_accept` must be between 0 and 1, not {target_accept!r}.")
    if whole_number("max_tree_depth", max_tree_depth) > nuts.DEEPEST:
        raise ValueError(f"`max_tree_depth` can be at most {nuts.DEEPEST}, not {max_tree_depth}.")
    with tf.device("CPU"):
        posterior = Posterior(model)
        density, settings = posterior.traced(), nuts.Settings.of(tune, target_accept, max_tree_depth)
        runs = [_Chain(posterior, density.width, own, init, tune, draws) for own in generator(seed).spawn(chains)]
        args = runs[0].state, settings, posterior.data, runs[0].normals, runs[0].uniforms, tf.zeros([2], tf.int64)
        program = nuts.program(density).get_concrete_function(*args)
        program(*args)  # It is compiled here, where Ctrl-C can reach it.
    try:
        _run(runs, cores, progressbar, program, settings, posterior.data)
    except KeyboardInterrupt:
        if (draws := min(run.done for run in runs) - tune) <= 0:
            raise
        warnings.warn(f"Sampling was interrupted, so each chain has only {draws} draws.", stacklevel=2)
    rows = np.stack([np.concatenate(run.kept)[:draws] for run in runs])
    stats: dict[str, Any] = {
        name: rows[..., density.width + k].astype(kind) for k, (name, kind) in enumerate(nuts.STATS.items())
    }
    if count := stats["diverging"].sum():
        warnings.warn(
            f"{count} of {chains * draws} draws ended in a divergence, so the draws may miss a part of the posterior. "
            "Raise `target_accept`, or reparameterise the model.",
            stacklevel=2,
        )
    if (share := np.mean(stats["tree_depth"] == max_tree_depth)) > 0.2:
        warnings.warn(
            f"{share:.0%} of the draws reached `max_tree_depth`, so the chains may not have mixed. Raise it or `tune`, "
            "or reparameterise the model.",
            stacklevel=2,
        )
    return Draws(posterior.unpacked(rows), stats, posterior.model)


def _run(chains: list[_Chain], cores: int, progressbar: bool, *args: Any) -> None:
    with contextlib.ExitStack() as stack:
        if progressbar:
            from tqdm.auto import tqdm

            bar = stack.enter_context(tqdm(total=sum(chain.length for chain in chains), desc="NUTS", unit="draw"))
        stack.callback((pool := futures.ThreadPoolExecutor(cores, "chain")).shutdown, cancel_futures=True)
        running = {pool.submit(chain.advance, *args) for chain in chains}
        while running:
            paused, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
            resting = [future.result() for future in paused]
            running |= {pool.submit(chain.advance, *args) for chain in resting if chain.done < chain.length}
            if progressbar:
                bar.set_postfix(divergences=str(sum(chain.divergences for chain in chains)), refresh=False)
                bar.update(sum(chain.done for chain in chains) - bar.n)
