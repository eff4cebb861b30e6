"""Random variables, interceptors and models."""

import copy
import inspect
import threading
import types

import numpy as np
import pytest
from scipy import stats

import tensorgraph as tf
from tensorgraph import probability as prob

DATA = np.array([0.5, 1.5, -1])


def regression(loc=0.0):
    mu = prob.Normal(loc, 5.0, name="mu")
    sigma = prob.HalfNormal(2.0, name="sigma")
    return prob.Normal(mu, sigma, sample_shape=3, name="y")


def log_joint(mu, sigma, y=DATA, loc=0):
    return stats.norm(loc, 5).logpdf(mu) + stats.halfnorm(0, 2).logpdf(sigma) + stats.norm(mu, sigma).logpdf(y).sum()


def fixing(name, value):
    return lambda make, *args, **kwargs: make(*args, **kwargs | ({"value": value} if kwargs["name"] == name else {}))


def test_a_random_variable_acts_as_its_value():
    x = prob.Normal(tf.zeros(2), 1.0, value=[1, 2], name="x")
    assert (x.shape, x.dtype, x.name, len(x), tf.is_tensor(x)) == ([2], tf.float32, "x", 2, True)
    assert isinstance(x, prob.RandomVariable) and isinstance(x.distribution, prob.distributions.Normal)
    results = [2 * x - x, np.ones(2) * x, abs(-x), tf.identity(x), tf.stack([*x]), tf.function(lambda y: y)(x)]
    results += [x.numpy(), np.asarray(x), tf.Variable(x), copy.deepcopy(x), tf.reshape(x[:, None], [2])]
    for result in results:
        np.testing.assert_array_equal(result, [1, 2])
    assert (np.mean(x), float(prob.Normal(0, 1, value=3)), f"{prob.Normal(0, 1, value=3):.1f}") == (1.5, 3, "3.0")
    np.testing.assert_allclose(x.log_prob(x), stats.norm.logpdf([1, 2]), 1e-6)
    assert repr(x) == "<RandomVariable 'x': Normal shape=(2,) dtype=float32 numpy=[1. 2.]>"
    assert list(inspect.signature(tf.probability.StudentT).parameters)[:3] == ["df", "loc", "scale"]


def test_gradients_reach_a_random_variable_and_its_parameters():
    scale = tf.Variable(2.0)
    with tf.GradientTape(persistent=True) as tape:
        x = prob.Normal(0.0, scale)
        y = 3 * x
    np.testing.assert_allclose([tape.gradient(y, scale), tape.gradient(y, x)], [1.5 * x, 3], 1e-6)
    with pytest.raises((TypeError, ValueError), match="Expected a tensor"):
        tape.gradient(y, types.SimpleNamespace(value=x.value))


@pytest.mark.parametrize("sample_shape", [4, [4], (4,), np.int64(4), tf.TensorShape([4]), tf.constant([4])])
def test_sample_shape(sample_shape):
    x = prob.Dirichlet(tf.ones([2, 3]), sample_shape=sample_shape)
    assert (x.shape, x.sample_shape) == ([4, 2, 3], [4])


def test_interceptors_nest_from_the_inside_out():
    seen = []

    def outer(constructor, *args, **kwargs):
        seen.append((constructor, kwargs.get("value")))
        return 2 * constructor(*args, **kwargs)

    def inner(constructor, *args, **kwargs):
        return prob.interceptable(constructor)(*args, **kwargs, value=1.0) + prob.Uniform(value=0.5)

    with prob.interception(outer), prob.interception(inner):
        assert prob.Normal(0.0, 1.0) == 3
    assert seen == [(prob.Normal, 1.0), (prob.Uniform, 0.5)]


def test_an_interceptor_in_two_steps():
    class Swap(prob.Interceptor):
        def before(self, f, *args, **kwargs):
            return prob.Laplace, args, kwargs | {"value": 7.0}

        def after(self, rv, *args, **kwargs):
            self.kind = type(rv.distribution)
            return rv + kwargs["value"]

    with prob.interception(Swap()) as swap:
        assert prob.Normal(0.0, 1.0, name="x") == 14
    assert swap.kind is prob.distributions.Laplace


def test_interceptors_survive_exceptions_and_stay_in_their_thread():
    def failing(constructor, *args, **kwargs):
        raise KeyError

    with prob.tape() as tape:
        with pytest.raises(KeyError), prob.interception(failing):
            with pytest.raises(KeyError):
                prob.Normal(0, 1, name="a")
            prob.Normal(0, 1, name="b")
        thread = threading.Thread(target=regression)
        thread.start()
        thread.join(60)
        c = prob.Normal(0, 1, name="c")
    prob.Normal(0, 1, name="d")
    assert list(tape) == ["c"] and tape["c"] is c


def test_a_trace_serves_only_its_own_interceptors():
    draw = tf.function(lambda x: x + prob.Normal(0.0, 1e-9, name="z"))
    x, one, two = tf.constant(10.0), fixing("z", 1.0), fixing("z", 2.0)
    for _ in range(3):
        assert draw(x) == 10
        for interceptor, expected in (one, 11), (two, 12):
            with prob.interception(interceptor):
                assert draw(x) == expected
    assert draw.experimental_get_tracing_count() == 3
    with prob.condition(z=5.0):
        assert draw(x) == 15


def test_collectors_see_into_a_traced_model():
    model = tf.function(regression)
    for _ in range(2):
        with prob.interception(prob.CollectVariablesInfo()) as info, prob.tape() as tape, prob.condition(mu=1.0):
            y = model()
        normal, half = prob.distributions.Normal, prob.distributions.HalfNormal
        assert list(info.result.items()) == [("mu", (normal, [])), ("sigma", (half, [])), ("y", (normal, [3]))]
        np.testing.assert_array_equal([tape["y"], tape["y"].distribution.mean() * y], [y, y])
    np.testing.assert_allclose(prob.make_log_joint_fn(model)(mu=1, sigma=2, y=DATA), log_joint(1, 2), 1e-6)


@pytest.mark.parametrize("run", [lambda f: f, tf.function])
def test_the_log_joint_and_its_gradient(run):
    @run
    def with_gradient(mu):
        with tf.GradientTape() as tape:
            tape.watch(mu)
            value = prob.make_log_joint_fn(regression)(loc=3.0, mu=mu, sigma=2.0, y=DATA)
        return value, tape.gradient(value, mu)

    expected = log_joint(1, 2, loc=3), 2 / 25 + (DATA - 1).sum() / 4
    np.testing.assert_allclose(with_gradient(tf.constant(1.0)), expected, 1e-6)


def test_a_model():
    prior = prob.Model(regression, loc=3.0)
    model = prior.observe(y=DATA)
    assert [(name, info.shape) for name, info in model.variables.items()] == [("mu", []), ("sigma", []), ("y", [3])]
    assert (list(model.observed), list(model.unobserved), prior.observed) == (["y"], ["mu", "sigma"], {})
    assert model.test_point() == pytest.approx({"mu": 3, "sigma": stats.halfnorm(0, 2).mean()})
    np.testing.assert_allclose(model.log_prob(mu=1, sigma=2), log_joint(1, 2, loc=3), 1e-6)
    np.testing.assert_allclose(model.observe(mu=0).log_prob(sigma=2), log_joint(0, 2, loc=3), 1e-6)
    assert model.log_prob(mu=1, sigma=-2) == -np.inf
    assert repr(model) == "<Model: mu ~ Normal, sigma ~ HalfNormal, y ~ Normal[3] observed>"


def wider(constructor, *args, **kwargs):
    return constructor(3.0, 5.0, name="mu") if kwargs["name"] == "mu" else constructor(*args, **kwargs)


def test_interceptors_around_a_model_cannot_lose_its_values():
    model = prob.Model(regression).observe(y=DATA)
    with prob.interception(wider), prob.interception(lambda make, *args, **kwargs: 1 * make(*args, **kwargs)):
        found = [prob.make_log_joint_fn(regression)(mu=1, sigma=2, y=DATA), model.log_prob(mu=1, sigma=2)]
    with prob.condition(sigma=2, y=DATA + 1):
        found.append(model.log_prob(mu=1))
    np.testing.assert_allclose(found, [log_joint(1, 2, loc=3)] * 2 + [log_joint(1, 2, DATA + 1)], 1e-6)


def test_a_model_keeps_the_interceptors_under_which_it_was_made():
    def shifted(make, *args, **kwargs):
        return make(args[0] + 3, *args[1:], **kwargs) if kwargs["name"] == "mu" else make(*args, **kwargs)

    with prob.interception(shifted), prob.condition(sigma=2):
        model = prob.Model(regression).observe(y=DATA)
        inside = model.log_prob(mu=1)
    assert model.test_point() == {"mu": 3}
    np.testing.assert_allclose([inside, model.log_prob(mu=1)], log_joint(1, 2, loc=3), 1e-6)


def test_a_log_joint_inside_a_model_adds_no_variables():
    def model():
        mu = prob.Normal(0.0, 1.0, name="mu")
        prob.Deterministic(prob.make_log_joint_fn(regression)(mu=mu, sigma=2, y=DATA), name="score")

    assert list(prob.Model(model).variables) == ["mu", "score"]


def test_a_tape_does_not_see_the_runs_of_a_model():
    with prob.tape() as tape:
        mu = prob.Normal(0.0, 1.0, name="mu", value=1)
        found = prob.Model(regression).observe(y=DATA).log_prob(mu=mu, sigma=2)
    assert list(tape) == ["mu"]
    np.testing.assert_allclose(found, log_joint(1, 2), 1e-6)


def test_a_constructor_of_the_user_is_part_of_a_model():
    @prob.interceptable
    def unit(name, value=None):
        return prob.RandomVariable(prob.distributions.Normal(0, 1, name=name), value=value)

    np.testing.assert_allclose(prob.Model(unit, name="x").log_prob(x=2), stats.norm.logpdf(2), 1e-6)


@pytest.mark.parametrize("value", [2**24 + 1, True])
def test_a_deterministic_keeps_the_dtype_of_a_tensor(value):
    x = tf.constant(value)
    made = [prob.Deterministic(x)]
    assert prob.make_log_joint_fn(lambda: made.append(prob.Deterministic(x, name="x")))() == 0
    assert [(rv.dtype, rv.numpy()) for rv in made] == [(x.dtype, value)] * 2


def test_predictive_draws():
    def counts():
        rate = prob.Gamma(6.0, 2.0, name="rate")
        prob.Poisson(prob.Deterministic(2 * rate, name="double"), name="y")

    model = prob.Model(counts).observe(y=[1, 2, 3, 4])
    prior = model.sample_prior_predictive(2000, seed=0)
    assert stats.kstest(prior["rate"], stats.gamma(6, 0, 0.5).cdf)[1] > 1e-3
    np.testing.assert_array_equal(prior["double"], 2 * prior["rate"])
    np.testing.assert_allclose(np.cov(prior["y"].T), 6 + 6 * np.eye(4), 0.15)
    rates = np.repeat([[1.0], [50.0]], 500, 1)
    y = model.sample_posterior_predictive({"rate": rates}, seed=0)["y"]
    assert y.shape == (2, 500, 4)
    np.testing.assert_allclose([y.mean((1, 2)), y.var((1, 2))], [[2, 100]] * 2, 0.12)


def single(kind, *args, **kwargs):
    return prob.Model(lambda: (prob.Normal(0, 1, name="x"), kind(*args, **kwargs, name="y")))


def conditioned(**values):
    with prob.condition(**values):
        regression()


def branching():
    if prob.Normal(0, 1, name="x") > 0:
        prob.Normal(0, 1, name="y", value=2)


ERRORS = {
    "in a branch": (lambda: prob.sample(prob.Model(branching)), "'y' is made in a branch"),
    "unseen": (lambda: prob.Model(prob.RandomVariable, prob.distributions.Normal(0, 1, name="y")), "cannot see 'y'"),
    "no name": (lambda: prob.Model(lambda: prob.Gamma(1, 1)), r"Gamma at .*programs.py:\d+ has no name"),
    "duplicate": (lambda: prob.Model(lambda: [regression(), regression()]), "Duplicate name.*'mu'"),
    "unknown observation": (lambda: prob.Model(regression).observe(z=1), "named 'z'. It has: mu, sigma, y"),
    "unknown condition": (lambda: conditioned(muu=1), "named 'muu'"),
    "unknown value": (lambda: prob.make_log_joint_fn(regression)(mu=0, sigma=1, y=DATA, z=1), "named 'z'"),
    "missing value": (lambda: prob.Model(regression).log_prob(mu=0, y=DATA), "value for.*'sigma'"),
    "None as a value": (lambda: prob.make_log_joint_fn(regression)(mu=0, sigma=1, y=None), "value for.*'y'"),
    "wrong shape": (lambda: prob.Model(regression).observe(y=DATA[:, None]), r"'y' has shape \(3,\).*\(3, 1\)"),
    "scalar data": (lambda: prob.Model(regression).observe(y=1), "'y' has shape"),
    "no data": (lambda: prob.Model(regression).observe(y=None), "'y' have missing values"),
    "text": (lambda: prob.Model(regression).observe(y=["a", "b", "c"]), "'y' must be numbers"),
    "wide value": (lambda: prob.Model(regression).log_prob(mu=[0], sigma=1, y=DATA), "'mu' has shape"),
    "NaN": (lambda: prob.Model(regression).observe(y=[0, np.nan, 0]), r"'y' are outside the support.*y\[1\] is nan"),
    "negative": (lambda: single(prob.HalfCauchy, 0, 1).observe(y=[1, -2]), r"HalfCauchy: y\[1\] is -2"),
    "fraction": (lambda: single(prob.Poisson, 1).observe(y=1.5), "Poisson: y is 1.5"),
    "fraction for integers": (lambda: single(prob.Bernoulli, 0).observe(y=[0.5]), "'y' is outside its support"),
    "too many": (lambda: single(prob.Binomial, 3, 0).observe(y=4), "Binomial: y is 4"),
    "no such class": (lambda: single(prob.Categorical, [0, 0]).observe(y=[1, 2]), r"y\[1\] is 2"),
    "no simplex": (lambda: single(prob.Dirichlet, [1, 1]).observe(y=[0.5, 0.6]), "'y' are outside"),
    "discrete": (lambda: prob.sample(single(prob.Poisson, 1)), "'y' is an unobserved Poisson"),
    "nothing free": (lambda: prob.sample(single(prob.Poisson, 1).observe(x=0, y=1)), "no unobserved"),
    "noise": (lambda: prob.sample(prob.Model(lambda: prob.Normal(tf.random.normal([]), 1, name="x"))), "draws random"),
    "infinite start": (lambda: prob.sample(single(prob.Gamma, 2, 1).observe(y=0)), "'y': its log density is -inf"),
    "bad parameter": (lambda: prob.find_map(single(prob.Normal, 0, -1)), "'y': its log density is nan"),
    "bad init": (lambda: prob.fit(single(prob.Beta, 1, 1), init={"y": 2}), "'y': its value is outside"),
    "unknown init": (lambda: prob.sample(single(prob.Beta, 1, 1), init={"z": 2}), "named 'z'"),
    "no draws": (lambda: prob.sample(prob.Model(regression), draws=0), "`draws` must be"),
    "target": (lambda: prob.sample(prob.Model(regression), target_accept=80), "`target_accept` must be"),
    "flat draws": (lambda: prob.Model(regression).sample_posterior_predictive({"mu": [0]}), r"'mu'.*\(chains, draws\)"),
}


@pytest.mark.parametrize(("attempt", "message"), ERRORS.values(), ids=ERRORS)
def test_errors(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
