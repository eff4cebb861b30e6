"""Posteriors against closed forms and quadrature, and the calibration of the sampler."""

import gc
import itertools
import os
import signal
import threading
import warnings

import numpy as np
import pytest
from scipy import special, stats

import tensorgraph as tf
from tensorgraph import probability as prob
from tensorgraph.passes.boundary import Host
from tensorgraph.passes.pipeline import optimise
from tensorgraph.probability import nuts, posterior, sampling

FULL = bool(os.environ.get("TENSORGRAPH_FULL_SWEEP"))
pytestmark = pytest.mark.filterwarnings("ignore:.*ended in a divergence")
EFFECTS, SIGMA = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])


def schools():
    mu = prob.Normal(0.0, 5.0, name="mu")
    tau = prob.HalfCauchy(0.0, 5.0, name="tau")
    eta = prob.Normal(tf.zeros(8), 1.0, name="eta")
    return prob.Normal(mu + tau * eta, SIGMA, name="y")


SCHOOLS = prob.Model(schools).observe(y=EFFECTS)


def sample(model, *args, **kwargs):
    return prob.sample(model, *args, **{"seed": 0, "progressbar": False} | kwargs)


def assert_mean(x, expected):
    """Within 4.5 standard errors, which come from the means of 40 batches."""
    means = np.reshape(x, (40, -1)).astype(float).mean(1)
    assert abs(means.mean() - expected) < 4.5 * means.std(ddof=1) / 40**0.5


def assert_follows(x, frozen):
    for share in 0.05, 0.3, 0.5, 0.7, 0.95:
        assert_mean(x < frozen.ppf(share), share)


def test_conjugate_posteriors():
    def model():
        prob.Normal(prob.Normal(1.0, 2.0, name="mean"), 0.5, name="heights")
        prob.Bernoulli(probs=prob.Beta(2.0, 3.0, name="bias"), name="flips")
        prob.Poisson(prob.Gamma(np.float64(2), 0.5, name="rate"), name="counts")
        prob.Normal(0.0, tf.sqrt(prob.InverseGamma(3.0, 2.0, name="variance")), name="errors")
        prob.Multinomial(10, probs=prob.Dirichlet([1.0, 2.0, 0.5], name="shares"), name="votes", value=[7, 3, 0])

    data = {"heights": [3, 4], "flips": [True, True, False, True], "counts": [4, 0, 7], "errors": [1, -2]}
    draws = sample(prob.Model(model).observe(**data), 4000)
    assert (draws["mean"].dtype, draws["rate"].dtype, draws["shares"].shape) == (np.float32, np.float64, (4, 4000, 3))
    assert_follows(draws["mean"], stats.norm(28.25 / 8.25, 8.25**-0.5))
    assert_follows(draws["bias"], stats.beta(5, 4))
    assert_follows(draws["rate"], stats.gamma(13, 0, 1 / 3.5))
    assert_follows(draws["variance"], stats.invgamma(4, 0, 4.5))
    for k, count in enumerate([8, 5, 0.5]):
        assert_follows(draws["shares"][..., k], stats.beta(count, 13.5 - count))


def test_eight_schools_against_quadrature():
    mu, tau = np.meshgrid(np.linspace(-20, 30, 300), np.exp(np.linspace(-12, 7, 400)))
    marginal = stats.norm.logpdf(EFFECTS, mu[..., None], np.hypot(SIGMA, tau[..., None])).sum(-1)
    weight = special.softmax(marginal + stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5) + np.log(tau))
    draws = sample(SCHOOLS, 100_000 if FULL else 10_000, target_accept=0.95)
    for function in lambda mu, tau: mu, lambda mu, tau: mu**2, lambda mu, tau: tau, lambda mu, tau: np.log(tau) ** 2:
        assert_mean(function(draws["mu"], draws["tau"]), np.sum(weight * function(mu, tau)))
    first = (EFFECTS[0] * tau**2 + mu * SIGMA[0] ** 2) / (tau**2 + SIGMA[0] ** 2)
    assert_mean(draws["mu"] + draws["tau"] * draws["eta"][..., 0], np.sum(weight * first))
    assert 0.92 < draws.stats["acceptance_rate"].mean() < 0.99


def test_simulation_based_calibration():
    """The rank of the true value among the draws is uniform, if the data come from the model."""
    random, ranks = np.random.default_rng(0), []
    for seed in range(600 if FULL else 60):
        mu, tau, eta = random.normal(0, 5), abs(5 * random.standard_cauchy()), random.normal(size=8)
        y = random.normal(mu + tau * eta, SIGMA)
        draws = sample(SCHOOLS.observe(y=y), 990, 400, 1, seed=seed, target_accept=0.95)
        found = draws["mu"][0], draws["tau"][0], draws["eta"][0, :, 0]
        ranks.append([np.sum(x[::10] < truth) for x, truth in zip(found, (mu, tau, eta[0]))])
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 10, minlength=10))[1] > 1e-3


def test_bounds_that_depend_on_other_variables():
    def model():
        high = prob.Uniform(0.0, 1.0, name="high")
        prob.Deterministic(prob.Uniform(0.0, high, name="x") / high, name="ratio")
        prob.Deterministic(prob.HalfCauchy(high, 1.0, name="above") - high, name="excess")
        prob.Uniform(0.0, prob.Pareto(0.5, 1.0, name="most"), name="y")
        prob.Normal(5.0 if high > 0.5 else 4.0, 2.0, name="step")

    draws = sample(prob.Model(model).observe(y=[3, 40, 20]), 5000, target_accept=0.7)
    assert_follows(draws["high"], stats.uniform())
    assert_follows(draws["ratio"], stats.uniform())
    assert_follows(draws["excess"], stats.halfcauchy())
    assert_follows(draws["most"], stats.pareto(3.5, 0, 40))
    assert_mean(draws["x"], 0.25)
    assert_mean(draws["step"], 4.5)


LOC, SCALE = np.array([0, 500, -2000.0]), np.array([1e-3, 1, 1e3])
SCALED = prob.Model(lambda: prob.Normal(LOC, SCALE, name="x"))


def test_the_mass_adapts_to_scales_that_differ():
    draws = sample(SCALED, 2000)
    for k in range(3):
        assert_follows(draws["x"][..., k], stats.norm(LOC[k], SCALE[k]))
    assert draws.stats["n_steps"].mean() < 8 and draws.divergences == 0
    assert np.ptp(draws.stats["step_size"], 1).max() == 0
    np.testing.assert_allclose(draws.stats["lp"], stats.norm.logpdf(draws["x"], LOC, SCALE).sum(-1))
    with pytest.warns(UserWarning, match="of the draws reached `max_tree_depth`"):
        assert sample(SCALED, 50, 15, max_tree_depth=2, init={"x": LOC}).stats["n_steps"].max() <= 3


def recursive_transition(q, p, step, scale, uniforms):
    """A draw of SCALED by the recursive algorithm, and its steps. A tree lists (q, p, weight) along its growth."""
    rows = []

    def energy(q, p):
        return (p @ p + np.sum(((q - LOC) / SCALE) ** 2)) / 2

    def turned(old, new):
        spans = [np.array([point[1] for point in span]) for span in (old + new, old + new[:1], old[-1:] + new)]
        return any(span.sum(0) @ end <= 0 for span in spans for end in (span[0], span[-1]))

    def grow(end, depth, stride):
        if depth:
            old = grow(end, depth - 1, stride)
            new = old and grow(old[-1], depth - 1, stride)
            return None if not new or turned(old, new) else old + new
        half = end[1] + stride / 2 * (LOC - end[0]) / SCALE**2
        there = end[0] + stride * half
        momentum = half + stride / 2 * (LOC - there) / SCALE**2
        rows.append(next(uniforms))
        return [(there, momentum, np.exp(start - energy(there, momentum)))]

    start, tree = energy(q, p), [(q, p, 1)]
    for depth in range(10):
        if not (new := grow(tree[-1], depth, step * scale)):
            break
        weights = np.array([point[2] for point in new])
        offer = np.flatnonzero(np.array(rows)[-len(new) :, 0] * weights.cumsum() < weights)[-1]
        if rows[-1][1] < weights.sum() / sum(point[2] for point in tree):
            q = new[offer][0]
        stop, tree = turned(tree, new), tree + new
        if rows[-1][2] < 0.5:
            tree, step = tree[::-1], -step
        if stop:
            break
    return q, step, len(rows)


@pytest.mark.parametrize("step", [0.11, 0.7])
def test_the_loop_follows_the_recursive_algorithm(step):
    """A sampler with a wrong test for U-turns has a bias that is too small to see in its moments."""
    target, scale = posterior.Posterior(SCALED), SCALE * [1, 0.3, 2]
    chain = sampling._Chain(target, 3, np.random.default_rng(0), {"x": LOC}, 0, 100)
    chain.state.step.assign(step)
    chain.state.scale.assign(scale)
    q, normals, uniforms = LOC, chain.normals.numpy(), iter(chain.uniforms.numpy())
    while chain.done < 100:
        chain.advance(nuts.program(target.traced()), nuts.Settings.of(0, 0.8, 10), target.data)
    for p, row in zip(normals, np.concatenate(chain.kept)):
        q, step, steps = recursive_transition(q, p, step, scale, uniforms)
        assert row[3 + list(nuts.STATS).index("n_steps")] == steps
        np.testing.assert_allclose((row[:3] - q) / SCALE, 0, atol=1e-8)


def test_draws_depend_on_the_seed_alone(monkeypatch):
    first = sample(SCHOOLS, 1500, 100, cores=1)
    monkeypatch.setattr(sampling, "SLICE_SECONDS", 1e-3)
    np.testing.assert_array_equal(sample(SCHOOLS, 1200, 100, 3, cores=3)["eta"], first["eta"][:3, :1200])
    assert len(np.unique([first["mu"][:, -1], sample(SCHOOLS, 1500, 100, seed=1)["mu"][:, -1]])) == 8


def test_a_program_is_shared_until_the_model_changes():
    prior = np.zeros(300)

    def density():
        return posterior.Posterior(prob.Model(lambda: prob.Normal(prior, 1, name="x"))).traced()

    program = nuts.program(density())
    assert nuts.program(density()) is program
    prior[150] = 1
    assert nuts.program(density()) is not program


def test_inference_follows_all_that_a_model_reads():
    state = {"number": 0.0, "tensor": tf.zeros(300), "variable": tf.Variable(0.0)}
    shift = tf.function(lambda: state["number"] + tf.reduce_mean(state["tensor"]) + state["variable"])
    model = prob.Model(lambda: prob.Normal(shift(), 1, name="x"))
    found = [prob.find_map(model)["x"]]
    state["variable"].assign(1)
    for change in {}, {"number": 1.0}, {"tensor": tf.ones(300)}:
        state |= change
        found.append(prob.find_map(model)["x"])
    for value in 2.0, 3.0:  # A new variable may get the address of one that has gone.
        del state["variable"]
        gc.collect()
        state["variable"] = tf.Variable(value)
        found.append(prob.find_map(model)["x"])
    np.testing.assert_allclose(found, range(6), atol=1e-4)


def test_validation_does_not_stop_inference_at_a_wild_value():
    def model():
        prob.Normal(0.0, prob.HalfCauchy(0.0, 5.0, name="s", validate_args=True), name="y", validate_args=True)

    target = posterior.Posterior(prob.Model(model).observe(y=1))
    density = target.traced()
    assert not any(np.isfinite(density.with_gradient(tf.constant([u]), target.data)[0]) for u in (-200.0, 200.0))


def test_the_loop_is_native_and_allocates_nothing():
    x = np.ones([100, 40], np.float32)
    model = prob.Model(lambda: prob.Bernoulli(tf.linalg.matvec(x, prob.Normal(x[0], 1, name="w")), name="y"))
    target = posterior.Posterior(model.observe(y=x[:, 0]))
    chain = sampling._Chain(target, 40, np.random.default_rng(0), None, 1, 1)
    args = chain.state, nuts.Settings.of(1, 0.8, 10), target.data, chain.normals, chain.uniforms, np.zeros(2, int)
    traced = nuts.program(target.traced()).get_concrete_function(*args)
    graph, fused, plan = optimise(traced.graph, [value.spec for value in traced.graph.inputs])
    assert [node.type for node in graph.nodes].count("While") == 1
    assert [node.type for node in graph.walk()].count("matmul") == 2  # One for the density, and one for its gradient.
    assert not plan.blocks and not any(isinstance(node.primitive, Host) for node in fused.walk())


def test_divergences_are_counted_and_shown(capsys):
    with pytest.warns(UserWarning, match=r"\d+ of 2000 draws ended in a divergence"):
        draws = sample(SCHOOLS, 500, target_accept=0.3, progressbar=True)
    assert draws.divergences == draws.stats["diverging"].sum() > 0
    last = capsys.readouterr().err.split("\r")[-1]
    assert "6000/6000" in last and f"divergences={draws.divergences}" in last


@pytest.mark.parametrize("tune", [100, 10**9])
def test_ctrl_c_keeps_the_draws_so_far(tune, monkeypatch):
    advance, calls = sampling._Chain.advance, itertools.count()

    def interrupting(chain, *args):
        if chain.done > 200 and next(calls) == 4:
            os.kill(os.getpid(), signal.SIGINT)
        return advance(chain, *args)

    monkeypatch.setattr(sampling._Chain, "advance", interrupting)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(UserWarning, match="interrupted") if tune == 100 else pytest.raises(KeyboardInterrupt):
            draws = sample(SCHOOLS, 10**9, tune, 2, cores=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not any(thread.name.startswith("chain") for thread in threading.enumerate())
    if tune == 100:
        np.testing.assert_array_equal(draws["mu"][:, :100], sample(SCHOOLS, 100, tune, 2)["mu"])


def test_to_arviz():
    arviz = pytest.importorskip("arviz")
    draws = sample(SCHOOLS)
    data = draws.to_arviz(SCHOOLS.sample_posterior_predictive(draws, seed=0))
    assert data.posterior["eta"].shape == data.posterior_predictive["y"].shape == (4, 1000, 8)
    assert data.sample_stats["diverging"].sum() == draws.divergences
    np.testing.assert_array_equal(data.observed_data["y"], EFFECTS)
    assert arviz.rhat(data)["mu"] < 1.01 and arviz.ess(data)["tau"] > 1000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_find_map(dtype):
    random = np.random.default_rng(0)
    x = (random.normal(size=(200, 3)) * [1, 30, 0.1] + 5).astype(dtype)
    y = x @ [2, -1, 40] + random.normal(size=200)

    def model():
        prob.Normal(tf.linalg.matvec(x, prob.Normal(np.zeros(3, dtype), 10, name="w")), 1, name="y")
        prob.Gamma(dtype(3), 2, name="rate")
        prob.Beta(dtype(2), 5, name="share")

    found = prob.find_map(prob.Model(model).observe(y=y))
    ridge = np.linalg.solve(x.T @ x.astype(float) + np.eye(3) / 100, x.T @ y)
    tolerance = 1e-3 if dtype is np.float32 else 1e-7
    np.testing.assert_allclose([*found["w"], found["rate"], found["share"]], [*ridge, 1, 0.2], tolerance)


def test_find_map_warns_of_a_density_without_a_maximum():
    with pytest.warns(UserWarning, match="not reached a maximum"):
        prob.find_map(prob.Model(lambda: prob.Normal(0, prob.HalfNormal(1, name="s"), name="y", value=[0, 0])))


def test_mean_field_is_exact_for_independent_variables():
    def model():
        prob.Normal(LOC, SCALE, name="x")
        prob.LogNormal(1.0, 0.5, name="positive")
        prob.Normal(prob.Normal(0.0, 1.0, name="mean"), 1.0, name="y", value=3.0)

    fitted = prob.fit(prob.Model(model), seed=0)
    np.testing.assert_allclose(fitted.elbo[-1000:].mean(), stats.norm(0, 2**0.5).logpdf(3), atol=0.01)
    draws = fitted.sample(4000, seed=0)
    for k in range(3):
        assert_follows(draws["x"][..., k], stats.norm(LOC[k], SCALE[k]))
    assert_follows(draws["positive"], stats.lognorm(0.5, 0, np.e))
    assert_follows(draws["mean"], stats.norm(1.5, 0.5**0.5))
    with pytest.warns(UserWarning, match="has not converged"):
        prob.fit(prob.Model(model), 20, seed=0)


def test_mean_field_takes_the_conditional_spread_of_correlated_variables():
    covariance = np.array([[1, 0.9], [0.9, 1]])
    model = prob.Model(lambda: prob.MultivariateNormalFullCovariance([3, -3], covariance, name="x"))
    x = prob.fit(model, seed=0).sample(20_000, seed=0)["x"][0]
    np.testing.assert_allclose([x.mean(0), x.std(0)], [[3, -3], [0.19**0.5] * 2], 0.04)


def test_a_model_follows_the_data_that_its_function_reads():
    state = {"counts": [1, 2], "x": [1.0, 2.0, 3.0]}

    def function():
        rate = prob.Gamma(1.0, 1.0, name="rate")
        prob.Poisson(rate, value=state["counts"], name="counts")
        prob.Normal(rate * state["x"], 1e-6, name="y")

    model = prob.Model(function)
    state["x"] = [5.0]
    found = model.sample_posterior_predictive({"rate": np.full([1, 1], 2.0)}, seed=0)
    assert found["y"].shape == (1, 1, 1) and found["y"].item() == pytest.approx(10, abs=1e-3)
    state["counts"] = [3, -1]
    with pytest.raises(ValueError, match=r"counts\[1\] is -1"):
        prob.find_map(model)
    state["counts"] = [3, 4, 5]
    assert posterior.Posterior(model).model.observed["counts"].numpy().tolist() == [3, 4, 5]
    state["x"] = [0.0]
    with warnings.catch_warnings(action="ignore"):  # So few draws may diverge.
        draws = prob.sample(model, 2, 2, 1, seed=0, progressbar=False)
    assert draws._observed["counts"].tolist() == [3, 4, 5]


def test_a_generator_is_no_model():
    def function():
        yield prob.Normal(0.0, 1.0, name="x")

    for use in prob.Model, lambda f: prob.make_log_joint_fn(f)():
        with pytest.raises(TypeError, match="Leave out `yield`"):
            use(function)
