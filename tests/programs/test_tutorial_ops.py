"""The ops of word2vec, of detectors and of averaged weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorgraph as tf


def test_log_uniform_samples_have_the_counts_that_they_claim():
    sampled, expected, _ = tf.random.log_uniform_candidate_sampler([[0, 1, 2, 3]], 4, 20_000, False, 4, seed=1)
    assert_allclose(expected[0], 20_000 * np.diff(np.log([1, 2, 3, 4, 5])) / np.log(5), rtol=1e-5)
    assert_allclose(np.bincount(sampled), expected[0], rtol=0.06)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "compiled"])
def test_unique_samples_do_not_repeat(wrap):
    sampled, _, counts = wrap(lambda: tf.random.uniform_candidate_sampler([[0]], 1, 6, True, 6, seed=1))()
    assert sorted(sampled.numpy()) == list(range(6)) and 0.6 < counts[0] <= 1
    with pytest.raises(ValueError, match="7 different classes out of 6"):
        tf.random.uniform_candidate_sampler([[0]], 1, 7, True, 6)


def test_sampled_losses_over_every_class_are_the_full_ones():
    weights, biases, x = np.float32([[1, 2], [0, -1], [3, 1]]), np.float32([0, 1, -1]), np.float32([[1, -1]])
    logits, everything = (x @ weights.T + biases)[0], ([0, 1, 2], [[1.0]], [1.0] * 3)
    softmax = tf.nn.sampled_softmax_loss(weights, biases, [[2]], x, 3, 3, sampled_values=everything)
    assert_allclose(softmax, [np.logaddexp.reduce(logits) - logits[2]], rtol=1e-5)
    nce = tf.nn.nce_loss(weights, biases, [[2]], x, 3, 3, sampled_values=everything)
    assert_allclose(nce, [np.logaddexp(0, [-logits[2], *logits]).sum()], rtol=1e-5)


def test_crops_of_a_ramp_are_ramps():
    images = np.arange(18).reshape(2, 3, 3, 1)
    crops = tf.image.crop_and_resize(images, [[0, 0.25, 1, 0.75], [0.5, 1, 0, 2]], [1, 0], [2, 2], "bilinear", -1)
    assert_allclose(crops[..., 0], [[[9.5, 10.5], [15.5, 16.5]], [[5, -1], [2, -1]]])
    assert_allclose(tf.image.crop_and_resize(images, [[0, 0, 0.6, 1]], [0], [1, 1], "nearest"), [[[[4]]]])


def test_a_moving_average_trails_its_variable():
    weight, averages = tf.Variable(1.0), tf.train.ExponentialMovingAverage(0.75)
    assert averages.average(weight) is None
    averages.apply([weight])
    weight.assign(5.0)
    tf.function(lambda: averages.apply([weight]))()
    assert float(averages.average(weight)) == 2.0


@pytest.mark.parametrize("norm", [lambda x: tf.norm(x, ord=3), lambda x: tf.linalg.global_norm([x])])
def test_other_norms_have_no_nan_gradient_at_zero(norm):
    x = tf.Variable([0.0, 0.0])
    with tf.GradientTape() as tape:
        size = norm(x)
    assert_allclose(tape.gradient(size, x), [0, 0])


def test_shards_of_a_reshuffled_dataset_are_reported():
    mixed = tf.data.Dataset.zip(tf.data.Dataset.range(8).shuffle(8), tf.data.Dataset.range(8))
    mixed.shard(2, 0)
    with pytest.warns(UserWarning, match="reshuffle_each_iteration"):
        mixed.shard(2, 1)
