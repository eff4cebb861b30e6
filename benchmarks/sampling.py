"""Effective samples per second of NUTS in tensorgraph and in NumPyro, on three models, in one run.

    python benchmarks/sampling.py --peers-python /path/to/python

Both run 4 chains of 1,000 tuning draws and 1,000 kept ones, in float32 and in parallel, with a diagonal mass, a target
acceptance of 0.8 and no progress bar. NumPyro has a CPU device for each chain, and its whole run is under one `pmap`,
so that a second run compiles nothing. The effective sample size is ArviZ's bulk estimate for the worst parameter,
averaged over the seeds. Times leave out imports, and are of a whole call:

  cold     the first in a process, with an empty code cache
  warm     the first in a second process, which finds the cache that the first left (JAX's persistent one for NumPyro)
  again    the fastest of the later calls, which have other seeds
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

CHAINS, GROUPS = 4, 85
random = np.random.default_rng(0)
# Rubin (1981), "Estimation in parallel randomized experiments".
EFFECTS, SIGMA = np.float32([28, 8, -3, 7, -1, 1, 18, 12]), np.float32([15, 10, 16, 11, 9, 11, 10, 18])
FEATURES = random.standard_normal((1000, 25), np.float32)
LABELS = np.int32(random.logistic(size=1000) < FEATURES @ random.normal(0, 0.5, 25))
GROUP, X = random.integers(GROUPS, size=1000, dtype=np.int32), random.standard_normal(1000, np.float32)
Y = np.float32(random.normal(random.normal(1, 0.5, GROUPS)[GROUP] + random.normal(-0.5, 0.3, GROUPS)[GROUP] * X, 0.7))


# Each model is written once. `draw(name, distribution, *parameters)` makes a random variable in either library.
def schools(draw, ops):
    mu, tau = draw("mu", "Normal", 0.0, 5.0), draw("tau", "HalfCauchy", 5.0)
    draw("y", "Normal", mu + tau * draw("eta", "Normal", ops.zeros(8), 1.0), SIGMA)


def logistic(draw, ops):
    intercept, weights = draw("intercept", "Normal", 0.0, 1.0), draw("weights", "Normal", ops.zeros(25), 1.0)
    draw("y", "Bernoulli", logits=intercept + ops.matvec(FEATURES, weights))


def hierarchical(draw, ops):
    """An intercept and a slope for each group, not centred."""

    def by_row(name):
        mean, spread = draw(f"{name}_mean", "Normal", 0.0, 5.0), draw(f"{name}_spread", "HalfNormal", 2.0)
        return ops.take(mean + spread * draw(name, "Normal", ops.zeros(GROUPS), 1.0), GROUP)

    draw("y", "Normal", by_row("intercept") + by_row("slope") * X, draw("noise", "HalfNormal", 2.0))


MODELS = {"schools": (schools, EFFECTS), "logistic": (logistic, LABELS), "hierarchical": (hierarchical, Y)}


def with_tensorgraph(function, data, draws, cache):
    os.environ["TENSORGRAPH_CACHE_DIR"] = cache
    import tensorgraph as tf
    from tensorgraph import probability as prob

    def draw(name, kind, *args, **kwargs):
        return getattr(prob, kind)(*[0.0] * (kind == "HalfCauchy"), *args, **kwargs, name=name)

    ops = argparse.Namespace(zeros=tf.zeros, matvec=tf.linalg.matvec, take=tf.gather)
    return lambda seed: dict(
        prob.sample(prob.Model(function, draw, ops).observe(y=data), draws, draws, CHAINS, seed, progressbar=False)
    )


def with_numpyro(function, data, draws, cache):
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.set_host_device_count(CHAINS)
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def draw(name, kind, *args, **kwargs):
        distribution = getattr(numpyro.distributions, kind)(*args, **kwargs)
        return numpyro.sample(name, distribution, obs=data if name == "y" else None)

    @jax.pmap
    def chain(key):
        ops = argparse.Namespace(zeros=jax.numpy.zeros, matvec=jax.numpy.dot, take=lambda x, i: x[i])
        mcmc = MCMC(NUTS(lambda: function(draw, ops)), num_warmup=draws, num_samples=draws, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    return lambda seed: jax.device_get(chain(jax.random.split(jax.random.PRNGKey(seed), CHAINS)))


def work(library, model, draws, runs, folder):
    run, results = globals()[f"with_{library}"](*MODELS[model], int(draws), f"{folder}/cache"), []
    for seed in range(int(runs)):
        start = time.perf_counter()
        found = run(seed)
        results.append((time.perf_counter() - start, found))
    Path(folder, "results").write_bytes(pickle.dumps(results))


def measure(python, library, model, draws):
    """The three times, the effective sample size, and each parameter's mean and standard deviation."""
    import arviz

    with tempfile.TemporaryDirectory() as folder:

        def process(runs):
            subprocess.run([python, __file__, "--work", library, model, str(draws), str(runs), folder], check=True)
            return pickle.loads(Path(folder, "results").read_bytes())

        [(cold, _)], ((warm, _), *later) = process(1), process(4)
    tables = [np.concatenate([found[k].reshape(CHAINS, draws, -1) for k in sorted(found)], -1) for _, found in later]
    size = np.mean([min(arviz.ess(table[..., k]) for k in range(table.shape[-1])) for table in tables])
    return (
        (cold, warm, min(seconds for seconds, _ in later)),
        size,
        np.mean(tables, (0, 1, 2)),
        np.std(tables, (0, 1, 2)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has NumPyro")
    parser.add_argument("--draws", type=int, default=1000, help="of each chain, and as many to tune")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--work", nargs=5, help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.work:
        return work(*args.work)
    print(f"{'tensorgraph':>47}{'NumPyro':>27}\n{'':20}{'  seconds    ESS      ESS/s' * 2}    ratio")
    for model in args.models:
        times, size, mean, spread = measure(sys.executable, "tensorgraph", model, args.draws)
        peer_times, peer_size, peer_mean, peer_spread = measure(args.peers_python, "numpyro", model, args.draws)
        error = 5 * np.sqrt((1 / size + 1 / peer_size) / 3)
        np.testing.assert_allclose((mean - peer_mean) / spread, 0, atol=error)
        np.testing.assert_allclose(spread, peer_spread, rtol=2 * error)
        for label, ours, theirs in zip(["cold", "warm", "again"], times, peer_times):
            cells = [f"{t:9.3f}{n:7.0f}{n / t:11,.0f}" for t, n in [(ours, size), (theirs, peer_size)]]
            print(f"{model:14}{label:6}{''.join(cells)}{size / ours / (peer_size / theirs):8.1f}x", flush=True)


if __name__ == "__main__":
    main()
