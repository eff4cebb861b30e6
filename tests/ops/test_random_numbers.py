"""Seeds, streams and distributions, beyond the conformance corpus."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorgraph as tf

N = 20000
SEED = [1, 2]


@pytest.fixture(autouse=True)
def unseed():
    yield
    tf.random.set_seed(None)


def test_seeded_ops_give_tensorflows_numbers():
    tf.random.set_seed(5)
    first, second = (tf.random.uniform([2], seed=1) for _ in range(2))
    np.testing.assert_allclose(
        [first, second, tf.random.normal([2], seed=1)],
        [[0.3875184, 0.7485455], [0.9647, 0.2685586], [-1.37689, -0.01258316]],
        atol=1e-6,
        rtol=1e-5,
    )
    tf.random.set_seed(None)
    assert tf.random.uniform([3], 0, 100, tf.int32, seed=7).numpy().tolist() == [87, 87, 25]


def test_generator_gives_tensorflows_numbers():
    generator = tf.random.Generator.from_seed(1)
    np.testing.assert_allclose(
        [generator.normal([2]), generator.uniform([2])],
        [[0.4384227, -0.5343984], [0.2645696, 0.2492341]],
        atol=1e-6,
        rtol=1e-5,
    )
    assert generator.state.numpy().tolist() == [1025, 0, 0]
    assert generator.split(2)[1].state.numpy().tolist() == [0, 0, 5023477788091584457]
    assert generator.make_seeds(1).numpy().tolist() == [[-5225725901448213686], [0]]
    assert tf.random.Generator.from_seed([2**63, 3]).state.numpy().tolist() == [0, -(2**63), 3]


def test_traced_ops_with_one_seed_move_in_step():
    both = tf.function(lambda x: (tf.random.shuffle(x, seed=3), tf.random.shuffle(x, seed=3)))
    tf.random.set_seed(1)
    (a, b), (c, d) = both(tf.range(20)), both(tf.range(20))
    tf.random.set_seed(1)
    assert list(a) == list(b) == list(both(tf.range(20))[0]) != list(c) == list(d)


def test_a_seed_gives_the_same_numbers_eagerly_and_compiled():
    def draw():
        dropped = tf.nn.dropout(tf.ones([9]), 0.5)
        return [dropped, tf.random.normal([3]), tf.random.gamma([3], 0.7), tf.random.poisson([3], 30.0)]

    runs = []
    for function in (draw, tf.function(draw)):
        tf.random.set_seed(9)
        runs.append(np.concatenate(function()))
    np.testing.assert_allclose(*runs, atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float16, tf.float32, tf.float64])
def test_normal_numbers_have_the_same_bits_eagerly_and_compiled(dtype):
    def draw(seed):
        kinds = tf.random.stateless_normal, tf.random.stateless_truncated_normal
        return [kind([N], seed, 0.3, 1.7, dtype) for kind in kinds]

    np.testing.assert_array_equal(draw(SEED), tf.function(draw)(tf.constant(SEED)))


@pytest.mark.parametrize("dtype,tolerance", [(tf.float32, 1e-6), (tf.float64, 1e-14)])
def test_normal_numbers_are_box_and_mullers(dtype, tolerance):
    u, v = tf.random.stateless_uniform([N, 2], SEED, dtype=dtype).numpy().astype(float).T
    expected = np.sqrt(-2 * np.log(u)) * [np.sin(2 * np.pi * v), np.cos(2 * np.pi * v)]
    np.testing.assert_allclose(tf.random.stateless_normal([N, 2], SEED, dtype=dtype), expected.T, 0, tolerance)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_threads_never_share_numbers(wrap):
    draw = wrap(lambda: tf.random.uniform([], dtype=tf.float64))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: float(draw()), range(2000)))) == 2000


def child_draw(_):
    return float(tf.random.uniform([], dtype=tf.float64))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_unseeded_children_do_not_repeat_their_parent():
    child_draw(None)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert len({*pool.map(child_draw, range(2), 1), child_draw(None)}) == 3


def assert_counts_follow(samples, mass):
    """Kolmogorov's test, at a level of about 1e-5."""
    observed = np.cumsum(np.bincount(samples.numpy())) / N
    assert np.abs(observed - np.cumsum([mass(k) for k in range(len(observed))])).max() < 2.5 / N**0.5


@pytest.mark.parametrize("rate", [0.05, 1.0, 6.5, 300.0])
def test_poisson(rate):
    samples = tf.random.stateless_poisson([N], SEED, rate)
    assert_counts_follow(samples, lambda k: math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)))


@pytest.mark.parametrize("n,p", [(1, 0.5), (7, 0.9), (200, 0.3), (3, 0.0), (3, 1.0), (0, 0.4)])
def test_binomial(n, p):
    samples = tf.random.stateless_binomial([N], SEED, n, p)
    assert_counts_follow(samples, lambda k: math.comb(n, k) * p**k * (1 - p) ** (n - k))


@pytest.mark.parametrize("alpha,cdf", [(0.5, lambda x: math.erf(x**0.5)), (2.0, lambda x: 1 - (1 + x) * math.exp(-x))])
def test_gamma(alpha, cdf):
    samples = np.sort(tf.random.stateless_gamma([N], SEED, alpha, 3.0))
    assert np.abs([cdf(3 * x) for x in samples] - np.arange(N) / N).max() < 2.5 / N**0.5


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_gamma_has_the_gradients_of_its_mean(wrap):
    alpha, beta = tf.Variable([0.3, 2.0, 80.0]), tf.Variable([2.0, 2.0, 2.0])

    def gradients():
        with tf.GradientTape() as tape:
            mean = tf.reduce_mean(tf.random.stateless_gamma([N, 3], SEED, alpha, beta), 0)
        return tape.gradient(mean, [alpha, beta])

    np.testing.assert_allclose(wrap(gradients)(), [1 / beta, -alpha / beta**2], rtol=0.05)


def test_parameters_out_of_range_end_the_rejection_loops():
    assert np.isnan(tf.random.gamma([], [0.0, -1.0, np.nan])).all()
    np.testing.assert_array_equal(tf.random.poisson([], [0.0, -1.0, np.inf, np.nan]), [0, 0, np.inf, np.nan])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: tf.random.normal(tf.shape(x)),
        lambda x: tf.random.truncated_normal(tf.shape(x)),
        lambda x: tf.random.gamma([], x),
        lambda x: tf.random.poisson([], x),
        lambda x: tf.nn.dropout(x, 0.5),
        tf.random.shuffle,
    ],
)
@pytest.mark.parametrize("shape", [[None, 3], None])
def test_sizes_may_be_known_only_at_run_time(draw, shape):
    traced = tf.function(draw, input_signature=[tf.TensorSpec(shape)]).get_concrete_function()
    assert shape is None or traced.structured_outputs.shape == shape
    for rows in (0, 5):
        x = tf.reshape(tf.range(1.0, 3 * rows + 1), [rows, 3])
        tf.random.set_seed(2)
        expected = draw(x)
        tf.random.set_seed(2)
        np.testing.assert_allclose(traced(x), expected, atol=1e-6, rtol=1e-5)


def test_an_eager_draw_that_is_large_enough_to_be_compiled():
    large = tf.random.stateless_uniform([800, 1000], [1, 2])
    np.testing.assert_array_equal(large[0], tf.random.stateless_uniform([1000], [1, 2]))
