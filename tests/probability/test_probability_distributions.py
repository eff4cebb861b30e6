"""Densities, moments and samples against SciPy's."""

import math
import os

import numpy as np
import pytest
from scipy import special, stats

import tensorgraph as tf
from tensorgraph import probability as prob
from tensorgraph.probability import distributions as d

INF, NAN = math.inf, math.nan


def truncated(loc, scale, low, high):
    return stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)


# A distribution, SciPy's for the same parameters, and sets of those: the first is ordinary, and the rest are extreme.
CASES = {
    "Normal": (d.Normal, stats.norm, [(1, 2), (-1e6, 2**-10)]),
    "Cauchy": (d.Cauchy, stats.cauchy, [(1, 2), (0, 2**-70)]),
    "HalfCauchy": (d.HalfCauchy, stats.halfcauchy, [(1, 2), (0, 2**-70)]),
    "Laplace": (d.Laplace, stats.laplace, [(1, 2), (0, 0.25)]),
    "Logistic": (d.Logistic, stats.logistic, [(1, 2), (0, 2**-10)]),
    "Gumbel": (d.Gumbel, stats.gumbel_r, [(1, 2), (-50, 1)]),
    "StudentT": (d.StudentT, stats.t, [(5, 1, 2), (0.25, 0, 1), (1.5, 0, 1), (2**40, 0, 1), (INF, 0, 1)]),
    "HalfNormal": (d.HalfNormal, lambda s: stats.halfnorm(0, s), [(2,), (2**-10,)]),
    "LogNormal": (d.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), [(0.5, 0.75), (-20, 4)]),
    "Uniform": (d.Uniform, lambda a, b: stats.uniform(a, b - a), [(-1, 3), (0, 1)]),
    "TruncatedNormal": (
        d.TruncatedNormal,
        truncated,
        [(1, 2, 0, 3), (0, 1, 50, INF), (9, 1, -INF, 1), (0, 1, -INF, INF)],
    ),
    "Exponential": (d.Exponential, lambda r: stats.expon(0, 1 / r), [(2,), (2**-20,)]),
    "Gamma": (d.Gamma, lambda a, r: stats.gamma(a, 0, 1 / r), [(3, 2), (1, 2), (0.25, 1), (2**20, 2**20)]),
    "Gamma-log": (lambda a, r: d.Gamma(a, log_rate=r), lambda a, r: stats.gamma(a, 0, np.exp(-r)), [(3, 1)]),
    "Chi2": (d.Chi2, stats.chi2, [(3,), (2,), (1,)]),
    "InverseGamma": (d.InverseGamma, lambda a, s: stats.invgamma(a, 0, s), [(5, 2), (2**20, 2**20)]),
    "Beta": (d.Beta, stats.beta, [(2, 3), (1, 1), (0.5, 0.5), (2**20, 2**20), (1, 2**40)]),
    "Weibull": (d.Weibull, lambda k, s: stats.weibull_min(k, 0, s), [(1.5, 2), (1, 2), (0.5, 1)]),
    "Pareto": (d.Pareto, lambda a, s: stats.pareto(a, 0, s), [(5, 2), (0.5, 1)]),
    "Bernoulli": (lambda p: d.Bernoulli(probs=p), stats.bernoulli, [(0.25,), (0,), (1,)]),
    "Bernoulli-logits": (d.Bernoulli, lambda x: stats.bernoulli(special.expit(x)), [(1,), (-80,), (INF,)]),
    "Binomial": (
        lambda n, p: d.Binomial(n, probs=p),
        stats.binom,
        [(10, 0.25), (3, 0), (3, 1), (0, 0.5), (2**23, 0.5)],
    ),
    "Binomial-logits": (d.Binomial, lambda n, x: stats.binom(n, special.expit(x)), [(10, 1), (3, -80)]),
    "Geometric": (lambda p: d.Geometric(probs=p), lambda p: stats.geom(p, -1), [(0.25,), (1,), (2**-16,)]),
    "NegativeBinomial": (
        lambda n, p: d.NegativeBinomial(n, probs=p),
        lambda n, p: stats.nbinom(n, 1 - p),
        [(2.5, 0.75), (3, 0), (2**20, 2**-18)],
    ),
    "Poisson": (d.Poisson, stats.poisson, [(3.5,), (0,), (2**22,)]),
    "Poisson-log": (lambda x: d.Poisson(log_rate=x), lambda x: stats.poisson(np.exp(x)), [(1,), (-80,)]),
}
POINTS = [-100, -1, 0, 2**-30, 0.5, 1, 1.5, 2, 3, 10, 50, 51, 2**22]
each_case = pytest.mark.parametrize(("make", "oracle", "parameters"), CASES.values(), ids=CASES)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy's, at the edges.


def log_density(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen.dist, "pmf") else frozen.logpdf(x)


@each_dtype
@each_case
def test_log_prob(make, oracle, parameters, dtype):
    columns, x = np.array(parameters, float).T, np.array([*POINTS, NAN])[:, None]
    expected = log_density(oracle(*columns), x)
    if make is d.Laplace:  # SciPy takes the logarithm of a density that has underflowed.
        expected = -np.abs(x - columns[0]) / columns[1] - np.log(2 * columns[1])
    batch = make(*columns.astype(dtype))
    assert (batch.batch_shape, batch.event_shape) == ([len(parameters)], [])
    found = batch.log_prob(x).numpy()
    assert found.dtype == dtype
    tolerance = 2e-5 if dtype is np.float32 else 2e-8
    np.testing.assert_allclose(found, expected.astype(dtype), tolerance, tolerance)
    np.testing.assert_array_equal(batch.log_prob([[INF], [-INF]]), -INF)


@each_case
def test_python_numbers_take_the_dtype_of_a_tensor(make, oracle, parameters):
    plain, expected = make(*parameters[0]), log_density(oracle(*parameters[0]), 1)
    assert plain.log_prob(1).dtype == tf.float32
    np.testing.assert_allclose(plain.log_prob(tf.constant(1, tf.float64)), expected, 1e-12)
    np.testing.assert_allclose(
        make(tf.constant(parameters[0][0], tf.float64), *parameters[0][1:]).log_prob(1), expected
    )


@each_case
def test_moments(make, oracle, parameters):
    for own in parameters:
        ours, (mean, variance) = make(*map(np.float64, own)), oracle(*map(float, own)).stats()
        if make is d.HalfCauchy or (make is d.StudentT and own[0] <= 1):  # SciPy says infinity.
            mean = variance = NAN
        np.testing.assert_allclose([ours.mean(), ours.variance(), ours.stddev()], [mean, variance, variance**0.5], 1e-5)


@each_dtype
@each_case
def test_cdf(make, oracle, parameters, dtype):
    columns, x = np.array(parameters, float).T, np.array([*POINTS, INF, -INF, NAN])[:, None]
    found = make(*columns.astype(dtype)).cdf(x).numpy()
    assert found.dtype == dtype
    np.testing.assert_allclose(found, oracle(*columns).cdf(x), 1e-6, 1e-7)


@each_case
def test_entropy_and_mode(make, oracle, parameters):
    ours, frozen = make(*map(np.float64, parameters[0])), oracle(*parameters[0])
    if not isinstance(ours, d.Binomial | d.NegativeBinomial | d.Poisson):
        np.testing.assert_allclose(ours.entropy(), frozen.entropy())
        assert make(*np.array(parameters, np.float32).T).entropy().shape == [len(parameters)]
    if not isinstance(ours, d.Uniform):
        assert ours.mode().dtype == ours.dtype
        others = frozen.ppf(np.linspace(1e-4, 1 - 1e-4, 5000))
        assert log_density(frozen, ours.mode().numpy()) >= log_density(frozen, others).max() - 1e-12


@each_dtype
@each_case
def test_samples(make, oracle, parameters, dtype):
    draws = make(*np.array(parameters, dtype).T).sample(1500, seed=1).numpy()
    assert draws.shape == (1500, len(parameters))
    for own, x in zip(parameters, draws.T.astype(float)):
        frozen, half = oracle(*map(float, own)), np.spacing(abs(dtype(x))).astype(float) / 2
        # Spreading each draw over the values that round to it makes the quantiles uniform, also for counts.
        low, high = frozen.cdf((x - 1, x) if hasattr(frozen.dist, "pmf") else (x - half, x + half))
        assert stats.kstest(low + (high - low) * np.random.default_rng(0).random(len(x)), "uniform")[1] > 1e-4, own


def test_compiled_densities_with_unknown_sizes():
    cases = list(CASES.values())[:: 1 if os.environ.get("TENSORGRAPH_FULL_SWEEP") else 5]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float64)])
    def densities(x):
        return [make(own[0][0] + 0 * x, *own[0][1:]).log_prob(x) for make, _, own in cases]

    for found, (_, oracle, own) in zip(densities(np.array(POINTS[:-1], float)), cases):
        np.testing.assert_allclose(found, log_density(oracle(*own[0]), POINTS[:-1]), 1e-10)


CONTINUOUS = {name: case for name, case in CASES.items() if not hasattr(case[1](*case[2][0]).dist, "pmf")}


@pytest.mark.parametrize(("make", "oracle", "parameters"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_gradients(make, oracle, parameters):
    """Of the density, and of the expectation of a bounded function through the samples."""
    own, points = np.array(parameters[0], float), (np.arange(4000) + 0.5) / 4000
    x, tensors = oracle(*own).ppf(0.4), [tf.constant(value) for value in own]
    middle = tf.constant(oracle(*own).median())
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([*tensors, middle])
        below = make(*tensors).cdf(middle)
        density, mean = make(*tensors).log_prob(x), tf.reduce_mean(tf.atan(make(*tensors).sample(8000, seed=0)))
    for found, function, tolerance in [
        (density, lambda p: oracle(*p).logpdf(x), 1e-6),
        (mean, lambda p: np.arctan(oracle(*p).ppf(points)).mean(), 0.012),
    ]:
        expected = [(function(own + h) - function(own - h)) / 2e-4 for h in 1e-4 * np.eye(len(own))]
        np.testing.assert_allclose(tape.gradient(found, tensors), expected, atol=tolerance)
    np.testing.assert_allclose(tape.gradient(below, middle), oracle(*own).pdf(middle))


def test_small_gradients_of_samples():
    df, a = tf.constant(np.float64(8)), tf.constant(np.array([0.3, 1, 2.7]))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([df, a])
        square = tf.reduce_mean(d.StudentT(df, 0, 1).sample(40_000, seed=0) ** 2)
        share = tf.reduce_mean(d.Dirichlet(a).sample(20_000, seed=0)[:, 0])
        density = d.Gamma(a[1], 1).log_prob(2)
    np.testing.assert_allclose(tape.gradient(square, df), -2 / 6**2, rtol=0.1)  # Of df / (df - 2).
    np.testing.assert_allclose(tape.gradient(share, a), np.array([3.7, -0.3, -0.3]) / 16, rtol=0.05)
    np.testing.assert_allclose(tape.gradient(density, a)[1], math.log(2) - special.digamma(1))


@pytest.mark.parametrize(("make", "oracle", "parameters"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_support_transforms(make, oracle, parameters):
    for own in parameters if make is d.TruncatedNormal else parameters[:1]:
        ours, u = make(*map(np.float64, own)), np.array([-3, 0, 0.5, 2])
        support = ours.experimental_default_event_space_bijector()
        x = support.forward(u)
        stretch = np.log((support.forward(u + 1e-5) - support.forward(u - 1e-5)) / 2e-5)
        np.testing.assert_allclose(support.inverse(x), u, atol=1e-10)
        np.testing.assert_allclose(support.forward_log_det_jacobian(u), stretch, atol=1e-7)
        found = ours._unconstrained_log_prob(tf.constant(u), x)
        np.testing.assert_allclose(found, oracle(*own).logpdf(x) + stretch, atol=1e-7)


def test_the_simplex_transform():
    ours, u = d.Dirichlet(np.array([0.5, 1, 2, 3])), np.array([0.3, -1, 2])
    x = ours.support.forward(u)
    jacobian = [(ours.support.forward(u + h) - ours.support.forward(u - h))[:-1] / 2e-5 for h in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(ours.support.inverse(x), u)
    np.testing.assert_allclose(ours.support.forward_log_det_jacobian(u), stretch := np.linalg.slogdet(jacobian)[1])
    expected = stats.dirichlet([0.5, 1, 2, 3]).logpdf(x.numpy()) + stretch
    np.testing.assert_allclose(ours._unconstrained_log_prob(u, x), expected)


LOC, TRIL, P = np.array([1.0, -2, 0]), np.array([[2, 0, 0], [1, 0.5, 0], [-1, 0.25, 1]]), np.array([0.2, 0.5, 0.3])
NORMAL = stats.multivariate_normal(LOC, TRIL @ TRIL.T)
VECTORS = {
    "Dirichlet": (lambda b: d.Dirichlet(b(5 * P)), stats.dirichlet(5 * P)),
    "Multinomial": (lambda b: d.Multinomial(7, probs=b(P)), stats.multinomial(7, P)),
    "Multinomial-logits": (lambda b: d.Multinomial(b(7.0), np.log(P) + 1), stats.multinomial(7, P)),
    "Diag": (lambda b: d.MultivariateNormalDiag(LOC, b(P)), stats.multivariate_normal(LOC, P**2)),
    "Diag-identity": (lambda b: d.MultivariateNormalDiag(b(LOC)), stats.multivariate_normal(LOC)),
    "TriL": (lambda b: d.MultivariateNormalTriL(b(LOC), TRIL + np.triu(np.ones(3), 1)), NORMAL),
    "TriL-tensor": (lambda b: d.MultivariateNormalTriL(LOC, tf.constant(b(TRIL))), NORMAL),
    "TriL-identity": (lambda b: d.MultivariateNormalTriL(b(LOC)), stats.multivariate_normal(LOC)),
    "FullCovariance": (lambda b: d.MultivariateNormalFullCovariance(LOC, b(TRIL @ TRIL.T)), NORMAL),
}


@pytest.mark.parametrize(("make", "oracle"), VECTORS.values(), ids=VECTORS)
def test_vectors(make, oracle):
    ours = make(lambda x: np.stack([x, x]))
    assert (ours.batch_shape, ours.event_shape) == ([2], [3])
    mean, covariance = (x() if callable(x) else x for x in (oracle.mean, oracle.cov))
    np.testing.assert_allclose(ours.mean(), [mean] * 2)
    np.testing.assert_allclose(ours.variance(), [np.diag(covariance)] * 2)
    np.testing.assert_allclose(ours.covariance(), [covariance] * 2, atol=1e-12)
    if not isinstance(ours, d.Multinomial):
        np.testing.assert_allclose(ours.entropy(), [oracle.entropy()] * 2)
    x = ours.sample([3000], seed=0).numpy()
    density = getattr(oracle, "logpmf", None) or oracle.logpdf
    np.testing.assert_allclose(ours.log_prob(x[:4]), [[density(event) for event in row] for row in x[:4]])
    spread, x = np.sqrt(np.diag(covariance)), x.reshape(-1, 3)
    np.testing.assert_allclose((x.mean(0) - mean) / spread, 0, atol=0.05)
    np.testing.assert_allclose((np.cov(x.T) - covariance) / np.outer(spread, spread), 0, atol=0.07)
    assert ours.support.contains(ours._typical([2, 3])).numpy().all()


@pytest.mark.parametrize("size", [1, 5, 12])
def test_covariances_that_are_tensors(size):
    random = np.random.default_rng(0)
    root, x = random.normal(size=(size, 2 * size)), random.normal(size=size)
    covariance, scale = root @ root.T, tf.constant(np.float64(1))
    with tf.GradientTape() as tape:
        tape.watch(scale)
        found = d.MultivariateNormalFullCovariance(covariance_matrix=scale * covariance).log_prob(x)
    np.testing.assert_allclose(found, stats.multivariate_normal(cov=covariance).logpdf(x))
    np.testing.assert_allclose(tape.gradient(found, scale), (x @ np.linalg.solve(covariance, x) - size) / 2)
    assert np.isnan(d.MultivariateNormalTriL(x, tf.zeros([size, size])).log_prob(0 * x))


def test_the_edges_of_vectors():
    found = d.Dirichlet([1, 2, 3]).log_prob([[0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0.5], [-0.5, 1, 0.5]])
    np.testing.assert_allclose(found, [math.log(60 / 8), -INF, -INF, -INF], 1e-6)
    found = d.Multinomial(2, probs=[0.5, 0.5, 0]).log_prob([[1, 1, 0], [1, 0, 1], [1, 0, 0], [1.5, 0.5, 0]])
    np.testing.assert_allclose(found, [math.log(0.5), -INF, -INF, -INF], 1e-6)
    np.testing.assert_allclose(d.Dirichlet([[2, 4], [0.5, 4]]).mode(), [[0.25, 0.75], [NAN, NAN]])
    shares = d.Dirichlet([1e-3] * 3).sample(900, seed=0).numpy()
    np.testing.assert_allclose(shares.sum(1), 1, 1e-6)
    np.testing.assert_allclose(shares.mean(0), 1 / 3, atol=0.06)


@pytest.mark.parametrize(
    "ours", [d.Categorical(probs=[[0, 0.25, 0.75]] * 2), d.Categorical([[-INF, 0, math.log(3)]] * 2)]
)
def test_categorical(ours):
    assert (ours.batch_shape, ours.event_shape, ours.dtype) == ([2], [], tf.int32)
    np.testing.assert_allclose(ours.prob([[-1], [0], [1], [1.5], [2], [3]])[:, 0], [0, 0, 0.25, 0, 0.75, 0], 1e-6)
    np.testing.assert_allclose([ours.mean(), ours.variance()], [[1.75] * 2, [3 / 16] * 2], 1e-6)
    np.testing.assert_allclose(ours.cdf([[-1], [0], [1.5], [2]])[:, 0], [0, 0, 0.25, 1], 1e-6)
    np.testing.assert_allclose([ours.mode(), ours.entropy()], [[2] * 2, [stats.entropy([1, 3])] * 2], 1e-6)
    np.testing.assert_allclose(np.bincount(ours.sample(2000, seed=0).numpy().ravel()) / 4000, [0, 0.25, 0.75], 0.1)


@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        (d.Normal, {"loc": 0, "scale": -1}, "scale must be positive"),
        (d.Gamma, {"concentration": -0.5, "rate": 1}, "concentration must be positive"),
        (d.Uniform, {"low": 2, "high": 1}, "low must be less than high"),
        (d.Bernoulli, {"probs": 1.5}, "probs must be between 0 and 1"),
    ],
)
def test_invalid_parameters(kind, parameters, message):
    assert np.isnan(kind(**parameters).log_prob(1))
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"'x', {message}"):
        kind(**parameters, validate_args=True, name="x")


def checked_normal(covariance):
    return d.MultivariateNormalFullCovariance(covariance_matrix=covariance, validate_args=True)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: prob.Bernoulli(name="x"), ValueError, "'x' needs exactly one of logits and probs"),
        (lambda: prob.Poisson(1, 1), ValueError, "exactly one of rate and log_rate"),
        (lambda: prob.Normal([0, 0], [1, 1, 1], name="x"), ValueError, r"'x' do not fit.*loc has shape \(2,\)"),
        (lambda: prob.Dirichlet(1.0, name="x"), ValueError, "'x' do not fit"),
        (lambda: prob.Normal(tf.zeros([]), tf.ones([], tf.float64), name="x"), TypeError, "'x'.*scale is float64"),
        (lambda: d.Cauchy(0, 1, allow_nan_stats=False).mean(), tf.errors.InvalidArgumentError, "undefined"),
        (lambda: d.Beta(1, 1, validate_args=True).log_prob(2), tf.errors.InvalidArgumentError, "outside the support"),
        (lambda: d.Normal(0, 1).sample(seed=0.5), TypeError, "A seed is an integer"),
        (lambda: d.Poisson(1).entropy(), NotImplementedError, "Poisson has no formula for its entropy"),
        (lambda: d.Dirichlet([2, 2, 2]).log_prob([1]), ValueError, r"event of 'Dirichlet' has shape \(3,\)"),
        (lambda: d.Multinomial(3, [0]).log_prob([1, 2]), ValueError, "An event of"),
        (lambda: d.MultivariateNormalDiag([0, 0]).log_prob(1), ValueError, "An event of"),
        (lambda: d.MultivariateNormalTriL([0, 0], [[2]]), ValueError, "scale_tril must be square"),
        (lambda: d.MultivariateNormalDiag([0], [0], validate_args=True), tf.errors.InvalidArgumentError, "definite"),
        (lambda: checked_normal([[1, 2], [2, 1]]), tf.errors.InvalidArgumentError, "positive definite"),
        (lambda: checked_normal([[1, 0.9], [0, 1]]), tf.errors.InvalidArgumentError, "symmetric"),
    ],
)
def test_errors(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_seeds():
    normal = d.Normal(0, 1)
    assert normal.sample(seed=3) == normal.sample(seed=3) != normal.sample(seed=[3, 4])
    tf.random.set_seed(0)
    first, second = normal.sample(), normal.sample()
    tf.random.set_seed(0)
    assert normal.sample() == first != second


def test_a_variable_as_a_parameter_is_read_at_each_use():
    normal = d.Normal(loc := tf.Variable(0.0), 1)
    loc.assign(3)
    with tf.GradientTape() as tape:
        density = normal.log_prob(5)
    assert tape.gradient(density, loc) == 2


def test_samples_of_a_batch_whose_size_is_unknown():
    draw = tf.function(lambda loc: prob.Normal(loc, 1e-3, sample_shape=2), input_signature=[tf.TensorSpec([None])])
    np.testing.assert_allclose(draw([1.0, 2, 3]), [[1, 2, 3]] * 2, atol=0.01)
