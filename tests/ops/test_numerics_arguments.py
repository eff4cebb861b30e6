"""What TensorFlow on a CPU cannot be the oracle for: channels-first layouts, unknown ranks and our errors."""

import numpy as np
import pytest

import tensorgraph as tf
from tensorgraph.graph.context import using


def normal(*shape):
    return tf.constant(np.random.default_rng(shape).normal(size=shape), tf.float32)


IMAGES, SQUARE, W = normal(2, 6, 4, 4), normal(2, 3, 3), normal(3, 2, 4, 4)
PADS = [[0, 0], [1, 2], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    "op",
    [
        lambda x, order, f: tf.nn.conv2d(x, W, order([1, 2, 1, 1]), order(PADS), f),
        lambda x, order, f: tf.nn.depthwise_conv2d(x, W, 1, "SAME", f, [2, 1]),
        lambda x, order, f: tf.nn.conv2d_transpose(x, W, order([2, 12, 4, 4]), [2, 1], "SAME", f),
        lambda x, order, f: tf.nn.max_pool(x, order([1, 3, 2, 1]), 1, "VALID", f),
        lambda x, order, f: tf.nn.avg_pool2d(x, 2, [2, 1], "SAME", f),
        lambda x, order, f: tf.nn.space_to_depth(x, 2, f),
        lambda x, order, f: tf.nn.depth_to_space(x, 2, f),
    ],
)
def test_channels_first_is_the_transpose_of_channels_last(op):
    last = op(IMAGES, list, "NHWC")
    first = op(tf.transpose(IMAGES, [0, 3, 1, 2]), lambda xs: [xs[k] for k in (0, 3, 1, 2)], "NCHW")
    np.testing.assert_allclose(first, np.transpose(last, [0, 3, 1, 2]), atol=1e-5)


UNRANKED = {
    "conv2d": (lambda x: tf.nn.conv2d(x, W, 1, "SAME"), IMAGES),
    "max_pool": (lambda x: tf.nn.max_pool(x, 2, 2, "SAME"), IMAGES),
    "bias_add": (lambda x: tf.nn.bias_add(x, [1.0, 2.0, 3.0]), SQUARE),
    "softmax": (lambda x: tf.nn.softmax(x, 1), SQUARE),
    "cross_entropy": (lambda x: tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-x), x), SQUARE),
    "sparse": (lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(tf.argmin(x, -1), x), SQUARE),
    "moments": (lambda x: tf.nn.moments(x, [0, 1])[1], SQUARE),
    "einsum": (lambda x: tf.einsum("...ij,...kj", x, x), SQUARE),
    "tensordot": (lambda x: tf.tensordot(x, x, [[1], [2]]), SQUARE),
    "norm": (lambda x: tf.norm(x, axis=-1), SQUARE),
    "inv": (tf.linalg.inv, SQUARE),
    "det": (tf.linalg.det, SQUARE),
    "expm": (tf.linalg.expm, SQUARE),
    "qr": (lambda x: tf.linalg.qr(x).r, SQUARE),
    "diag": (lambda x: tf.linalg.diag(tf.linalg.diag_part(x)), SQUARE),
    "stft": (lambda x: abs(tf.signal.stft(x, 3, 1)), IMAGES),
    "resize": (lambda x: tf.image.resize(x, [3, 5]), IMAGES),
    "grayscale": (tf.image.rgb_to_grayscale, SQUARE),
}


def with_gradient(op, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = op(x)
        loss = tf.sin(y)
    return y, tape.gradient(loss, x)


@pytest.mark.parametrize("name", UNRANKED)
def test_unknown_rank(name):
    op, x = UNRANKED[name]
    with using(interpreting=True):
        traced = tf.function(lambda x: with_gradient(op, x), input_signature=[tf.TensorSpec(None)])(x)
        for got, expected in zip(traced, with_gradient(op, x)):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "op",
    [
        lambda x: tf.linalg.solve(SQUARE, x),
        lambda x: tf.linalg.svd(x)[0],
        lambda x: tf.linalg.logdet(x @ tf.transpose(x)),
        lambda x: tf.signal.irfft(tf.signal.rfft(x), [5]),
    ],
)
def test_host_ops_vectorize(op):
    rows = normal(4, 3, 3)
    mapped = tf.vectorized_map(op, rows, fallback_to_while_loop=False)
    np.testing.assert_allclose(mapped, [op(row) for row in rows], rtol=1e-4, atol=1e-5)


def test_a_matrix_that_is_not_finite_spoils_only_its_own_results():
    x = tf.constant([np.diag([3.0, 2.0]), np.full((2, 2), np.nan)])
    for values in (tf.linalg.svd(x)[0], tf.linalg.eigvalsh(x)[:, ::-1], tf.linalg.eigvals(x)):
        np.testing.assert_array_equal(values, [[3, 2], [np.nan, np.nan]])


def test_sqrtm_at_the_edges():
    roots = tf.linalg.sqrtm([[[2.0, 2.0], [2.0, 2.0]], [[1.0, 4.0], [0.0, 1.0]], [[-1.0, 0.0], [0.0, 1.0]]])
    np.testing.assert_allclose(roots, [np.ones((2, 2)), [[1, 2], [0, 1]], np.full((2, 2), np.nan)], atol=1e-6)


def test_hue_turns_in_images_with_negative_values():
    turned = tf.image.adjust_hue([[[-0.5, -0.2, -0.9], [0.5, -0.2, -0.9]]], 0.2)
    np.testing.assert_allclose(turned, [[[-0.9, -0.2, -0.46], [-0.48, 0.5, -0.9]]], atol=1e-6)


def test_total_variation_of_bytes_does_not_wrap_around():
    assert tf.image.total_variation(np.uint8([[[3], [1]], [[255], [0]]])) == 2 + 255 + 252 + 1


BAD = [
    (lambda: tf.nn.conv2d(IMAGES, W, [2, 1, 1, 1], "SAME"), "strides must be 1 for the batch"),
    (lambda: tf.nn.conv2d(IMAGES, W, [1, 1, 1], "SAME"), "strides must have 1, 2 or 4 entries"),
    (lambda: tf.nn.conv2d(IMAGES, W, 1, "FULL"), "SAME or VALID, not FULL"),
    (lambda: tf.nn.conv2d(IMAGES, W, 1, "SAME", "HWCN"), "data_format"),
    (lambda: tf.nn.conv2d(IMAGES[0], W, 1, "SAME"), r"rank 4, but got shape \[6, 4, 4\]"),
    (lambda: tf.nn.depthwise_conv2d(IMAGES, W[:, :, :2], 1, "SAME"), "depthwise filter"),
    (lambda: tf.nn.conv2d_transpose(IMAGES, W, [2, 9, 9, 4], 2), "shape"),
    (lambda: tf.nn.space_to_depth(IMAGES, 4), "block_size"),
    (lambda: tf.nn.bias_add(IMAGES, [1.0]), r"bias of shape \[1\]"),
    (lambda: tf.nn.dropout(IMAGES, 1.0), "rate"),
    (lambda: tf.nn.dropout(IMAGES, tf.constant(1.5)), "rate"),
    (lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([[0], [1]], SQUARE[0, :2]), "one axis less"),
    (lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([0, 3], SQUARE[0, :2]), "Label 3 is out of range"),
    (lambda: tf.nn.sigmoid_cross_entropy_with_logits([[0.0], [1.0]], [1.0, 2.0]), "one shape"),
    (lambda: tf.einsum("ij,jk->ik", SQUARE[0], SQUARE[0, :1]), "sizes 3 and 1 differ"),
    (lambda: tf.einsum("ij->ik", SQUARE[0]), "label k"),
    (lambda: tf.einsum("ij", SQUARE), "does not fit its labels"),
    (lambda: tf.einsum("i.j", SQUARE), "not an einsum equation"),
    (lambda: tf.norm(SQUARE, "nuc", [1, 2]), "nuc"),
    (lambda: tf.linalg.cholesky(SQUARE[:, :2]), "square"),
    (lambda: tf.linalg.inv(tf.ones([2, 2])), "not invertible"),
    (lambda: tf.linalg.set_diag(SQUARE, tf.ones([2, 2])), r"need shape \[2, 3\]"),
    (lambda: tf.random.uniform([2], 3, 3, tf.int32), "minval < maxval"),
    (lambda: tf.random.normal([-2, -3]), "negative size"),
    (lambda: tf.random.stateless_normal([2], [1, 2, 3]), r"shape \[2\]"),
    (lambda: tf.random.stateless_normal([2], [1, 2], alg="threefry"), "threefry"),
    (lambda: tf.image.resize(IMAGES, [2, 2], "sinc"), "sinc"),
    (lambda: tf.image.random_crop(IMAGES, [2, 7, 4, 4]), "Cannot crop"),
]


@pytest.mark.parametrize("call,message", BAD)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
