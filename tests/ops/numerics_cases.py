"""More spellings and edge cases of nn, linalg, random, signal and image, in the op sweep's form.

With real TensorFlow, `python numerics_cases.py` records what it computes in numerics_expected.npz.
"""

import sys
from operator import attrgetter
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "conformance"))
from sweep import SPD, SQ, A, D, F, I, P, Table, U, record, save

RECORDING = Path(__file__).with_name("numerics_expected.npz")
CASES = Table()
c = CASES.add
inf, nan = float("inf"), float("nan")


def op(name, *makers, g=1, tol=None, **keywords):
    symbol = attrgetter(name.split(":")[0])
    c(name, lambda tf, *xs: symbol(tf)(*xs, **keywords), *makers, g=g, tol=tol)


def on_complex(name, fn, *shapes, g=1):
    """A function of complex128 tensors, with real inputs and outputs so that gradients are compared."""

    def parts(tf, *xs):
        results = tf.nest.flatten(fn(tf, *[tf.complex(a, b) for a, b in zip(xs[::2], xs[1::2])]))
        return [part(y) for y in results for part in (tf.math.real, tf.math.imag)]

    c(name + ":complex", parts, *[D(*shape) for shape in shapes for _ in "ri"], g=g, tol=1e-7)


def hermitian(tf, a):
    return tf.matmul(a, a, adjoint_b=True) + tf.eye(3, dtype=a.dtype)


# Activations and losses
op("nn.crelu", F(2, 3), axis=0)
op("nn.silu:beta", F(4), beta=1.7)
op("nn.selu:kink", A([-1.0, 0.0, 1.0]))
op("nn.leaky_relu:int", A([-3, 4]))
op("nn.gelu:tail", A([-9.0, -5.0, 5.0]))
op("nn.softmax:half", F(2, 3, dtype="float16"), axis=0)
op("nn.softmax_cross_entropy_with_logits:axis", A(np.eye(3)[:, :2]), F(3, 2), axis=0)
op("nn.softmax_cross_entropy_with_logits:int_labels", A([[0, 1, 0]]), F(1, 3))
op("nn.softmax_cross_entropy_with_logits:shared_labels", A([0.25, 0.75]), F(3, 2))
op("nn.sparse_softmax_cross_entropy_with_logits:scalar", A(1), F(3))
op("nn.sparse_softmax_cross_entropy_with_logits:masked", A([0, 2]), A([[1.0, -inf, 0.0], [-inf, 3.0, 1.0]]))
op("nn.sparse_softmax_cross_entropy_with_logits:empty", I(0, 3, 0), F(0, 3))
op("nn.log_poisson_loss", A([0.5, 1.0, 4.0]), F(3), compute_full_loss=True)
op("nn.compute_average_loss", F(4, 2))
op("nn.compute_average_loss:weights", F(4), P(4, 1), global_batch_size=16)
op("nn.compute_average_loss:row_weights", F(4, 2), P(4))
op("nn.scale_regularization_loss", F(3))
op("nn.bias_add:first", F(2, 3, 2, 2), F(3), data_format="NCHW")
op("nn.moments:half", F(8, 2, dtype="float16"), axes=0)
c("nn.moments:second_order", lambda tf, x: tf.nn.moments(x, [0])[0] ** 2, F(3, 2), g=2)
c("nn.weighted_moments", lambda tf, x, w: tf.nn.weighted_moments(x, [0], w), F(4, 2), P(4, 1))
op("nn.lrn", F(1, 2, 2, 5), depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)
op("nn.embedding_lookup:max_norm", F(5, 3), A([[4, 0], [4, 2]]), max_norm=1.5)
c("nn.embedding_lookup:shards", lambda tf, a, b: tf.nn.embedding_lookup([a, b], [0, 4, 2, 3]), F(3, 2), F(2, 2))

# Windows
IMAGE = U(-1, 1, 2, 6, 5, 2)
op("nn.conv1d:list_stride", F(2, 8, 2), F(3, 2, 3), stride=[1, 2, 1], padding="VALID")
op("nn.conv2d:two_batch_axes", F(2, 2, 4, 4, 1), F(2, 2, 1, 3), strides=1, padding="VALID")
op("nn.conv2d:empty_batch", F(0, 4, 4, 1), F(2, 2, 1, 3), strides=1, padding="VALID")
op("nn.convolution:1d", F(2, 7, 2), F(2, 2, 2), dilations=[3])
op("nn.depthwise_conv2d:explicit", IMAGE, F(2, 2, 2, 3), strides=[1] * 4, padding=[[0, 0], [1, 0], [0, 2], [0, 0]])
op("nn.conv3d_transpose", F(1, 2, 2, 2, 2), F(2, 2, 2, 1, 2), output_shape=[1, 4, 4, 4, 1], strides=2)
op("nn.conv_transpose", F(1, 3, 2), F(3, 2, 2), output_shape=[1, 7, 2], strides=2, padding="VALID")
op("nn.atrous_conv2d_transpose", F(1, 4, 4, 2), F(2, 2, 1, 2), output_shape=[1, 6, 6, 1], rate=2, padding="VALID")
c(
    "nn.conv2d_transpose:run_time_batch",
    lambda tf, x, w: tf.nn.conv2d_transpose(x, w, tf.stack([tf.shape(x)[0], 4, 4, 1]), 2),
    F(2, 2, 2, 3),
    F(3, 3, 1, 3),
)
op("nn.max_pool2d:explicit", IMAGE, ksize=2, strides=2, padding=[[0, 0], [1, 0], [1, 1], [0, 0]])
op("nn.max_pool3d", F(1, 3, 4, 3, 2), ksize=2, strides=[1, 2, 1], padding="SAME")
op("nn.avg_pool3d", F(1, 3, 4, 3, 2), ksize=2, strides=2, padding="SAME")
op("nn.pool:max", IMAGE, window_shape=[2, 2], pooling_type="MAX", strides=[2, 2], padding="SAME")
op("nn.pool:dilated_max", IMAGE, window_shape=[2, 2], pooling_type="MAX", dilations=[2, 3])
op("nn.pool:dilated_avg", F(2, 7, 1), window_shape=[3], pooling_type="AVG", dilations=[2])

# Products
op("matmul:wider", I(-99, 99, 2, 3, dtype="int8"), I(-99, 99, 3, 2, dtype="int8"), output_type="int32")
on_complex("matmul", lambda tf, a, b: tf.matmul(a, b, adjoint_a=True, adjoint_b=True), (3, 2), (4, 3))
op("linalg.matvec:transposed", F(2, 3, 4), F(2, 3), transpose_a=True)
op("tensordot:scalars", F(2, 3), F(3, 2), axes=[1, 0])
op("tensordot:negative", F(2, 3, 4), F(3, 4), axes=[[-1, -2], [1, 0]])
for equation, *shapes in [
    ("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)), ("i...j,j->...i", (2, 3, 4), (4,)),
    ("iij,jkk->ik", (2, 2, 3), (3, 4, 4)), ("iii->i", (3, 3, 3)), ("ij,ij->ij", (2, 3), (2, 3)),
    ("ab,cd,bc,d->a", (2, 3), (4, 2), (3, 4), (2,)), (",ij->ji", (), (2, 3)), ("bA, Aa", (2, 3), (3, 4)),
    ("ij,jk->", (2, 3), (3, 2)), ("ij,jk->ki", (2, 0), (0, 3)), ("bi,bi,bi->b", (2, 3), (2, 3), (2, 3)),
]:  # fmt: skip
    c("einsum:" + equation, lambda tf, *xs, e=equation: tf.einsum(e, *xs), *[F(*shape) for shape in shapes])

# Matrices
for order in (1, 2, inf):
    op(f"norm:matrix_{order}", D(3, 2, 4), ord=order, axis=(2, 0), keepdims=True, tol=1e-7)
op("norm:cubic", F(2, 3), ord=3, axis=-1)
on_complex("norm", lambda tf, a: tf.norm(a), (2, 3))
op("linalg.diag:rectangle", F(2, 2), k=-1, num_rows=3, num_cols=4, padding_value=9)
op("linalg.diag:rows_only", F(2), k=1, num_rows=3)
op("linalg.diag:int", A([1, 2]))
op("linalg.set_diag:below", F(2, 3, 4), F(2, 2), k=-1)
op("linalg.diag_part:above", F(4, 3), k=1)
for align in ("RIGHT_LEFT", "LEFT_RIGHT", "RIGHT_RIGHT"):
    op("linalg.diag:" + align, F(2, 4, 3), k=(-1, 2), align=align)
    op("linalg.diag_part:" + align, F(2, 3, 4), k=(-2, 2), align=align, padding_value=7)
    op("linalg.set_diag:" + align, F(4, 3), F(3, 3), k=(-2, 0), align=align)
op("linalg.tensor_diag", F(2, 3))
op("linalg.tensor_diag_part", F(2, 3, 2, 3))
op("linalg.band_part:bool", A(np.ones((3, 3), bool)), A(1), A(0))
op("linalg.trace:int", I(-9, 9, 3, 4))
op("linalg.cholesky:indefinite", A([[[1.0, 2.0], [2.0, 1.0]], [[4.0, 0.0], [0.0, 9.0]]]), g=0)
op("linalg.triangular_solve:large", SPD(70, 70, dtype="float64"), D(70, 1), g=0)
op("linalg.triangular_solve:adjoint", SPD(3, 3), F(2, 3, 2), adjoint=True, g=2)
op("linalg.inv:adjoint", SQ(3, 3), adjoint=True)
op("linalg.inv:empty", F(2, 0, 0), g=0)
op("linalg.det:singular", A([[1.0, 2.0], [2.0, 4.0]]), g=0)
op("linalg.det:second_order", SQ(3, 3, dtype="float64"), g=2)
c("linalg.slogdet", lambda tf, a: tf.linalg.slogdet(a).log_abs_determinant, SQ(2, 3, 3))
op("linalg.lstsq:wide", D(2, 4), D(2, 2), l2_regularizer=0.5, tol=1e-7)
op("linalg.lstsq:deficient", A([[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]], "float64"), D(3, 1), fast=False, g=0)
op("linalg.pinv:deficient", A([[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]), g=0)
op("linalg.pinv:wide", D(2, 2, 4), rcond=1e-3, tol=1e-7)
op("linalg.matrix_rank", A([[[1.0, 2.0], [2.0, 4.0]], [[1.0, 0.0], [0.0, 1e-3]]]))
c("linalg.expm:scales", lambda tf, a: tf.linalg.expm(a * np.array([0.01, 4])[:, None, None]), D(2, 3, 3), tol=1e-7)
op("linalg.sqrtm", SPD(2, 3, 3, dtype="float64"), tol=1e-7)
op("linalg.lu", SQ(2, 4, 4), g=0)
c("linalg.lu_solve", lambda tf, a, b: tf.linalg.lu_solve(*tf.linalg.lu(a), b), SQ(3, 3), F(3, 2), g=0)
c(
    "linalg.lu_inverse",
    lambda tf, a: [f(*tf.linalg.lu(a)) for f in (tf.linalg.lu_matrix_inverse, tf.linalg.lu_reconstruct)],
    SQ(2, 3, 3),
    g=0,
)
c("linalg.qr:wide", lambda tf, a: [x * x for x in tf.linalg.qr(a)], D(2, 2, 4), g=2, tol=1e-7)
c("linalg.qr:full", lambda tf, a: tf.linalg.qr(a, full_matrices=True).r ** 2, D(4, 2), g=0)
c("linalg.svd:wide", lambda tf, a: [x * x for x in tf.linalg.svd(a)], D(2, 2, 4), g=2, tol=1e-7)
c("linalg.svd:full", lambda tf, a: [x * x for x in tf.linalg.svd(a, full_matrices=True)], D(3, 3), tol=1e-7)
c("linalg.eigh:second_order", lambda tf, a: [x * x for x in tf.linalg.eigh(a)], SPD(3, 3, dtype="float64"), g=2)
c("linalg.eig", lambda tf, a: [tf.reduce_sum(abs(x) ** 3) for x in tf.linalg.eig(a)], D(4, 4), tol=1e-7)
on_complex("linalg.solve", lambda tf, a, b: tf.linalg.solve(a, b, adjoint=True), (3, 3), (3, 2))
on_complex("linalg.det", lambda tf, a: tf.linalg.det(a), (3, 3), g=0)
on_complex("linalg.cholesky", lambda tf, a: tf.linalg.cholesky(hermitian(tf, a)), (3, 3))
on_complex("linalg.eigh", lambda tf, a: [abs(x) for x in tf.linalg.eigh(hermitian(tf, a))], (3, 3))
on_complex("linalg.qr", lambda tf, a: [abs(x + 0) ** 2 for x in tf.linalg.qr(a)], (4, 3))
on_complex("linalg.svd", lambda tf, a: tf.matmul(*tf.linalg.svd(a)[1:], adjoint_b=True), (4, 3))
on_complex("linalg.expm", lambda tf, a: tf.linalg.expm(a), (3, 3))

# TensorFlow's own random streams
SEED = A([3, -4])
for dtype in ("float16", "float32", "float64"):
    c("stateless_uniform:" + dtype, lambda tf, s, t=dtype: tf.random.stateless_uniform([3, 3], s, -1, 2, t), SEED)
    c("stateless_normal:" + dtype, lambda tf, s, t=dtype: tf.random.stateless_normal([7], s, 1, 2, t), SEED)
for dtype in ("int32", "int64"):
    c("stateless_uniform:" + dtype, lambda tf, s, t=dtype: tf.random.stateless_uniform([5], s, -7, 900, t), SEED)
    c("split:" + dtype, lambda tf, s: [tf.random.split(s, 3), tf.random.fold_in(s, s[0])], A([1, 2], dtype))
c("stateless_categorical", lambda tf, s, x: tf.random.stateless_categorical(x, 8, s), SEED, F(1, 5))
c("stateless_categorical:one", lambda tf, s, x: tf.random.stateless_categorical(x, 1, s), SEED, F(6, 5))
c(
    "stateless_dropout",
    lambda tf, s, x: tf.nn.experimental.stateless_dropout(x, 0.4, s, noise_shape=[6, 1]),
    SEED,
    F(6, 2),
)
c("stateless_random_crop", lambda tf, s, x: tf.image.stateless_random_crop(x, [2, 3, 2, 2], s), SEED, IMAGE)
c("stateless_random_flip", lambda tf, s, x: tf.image.stateless_random_flip_left_right(x, s), SEED, F(6, 1, 2, 1))
c("stateless_random_brightness", lambda tf, s, x: tf.image.stateless_random_brightness(x, 0.3, s), SEED, IMAGE)

# Signals
for name in ("fft", "ifft", "fft2d", "ifft3d"):
    on_complex("signal." + name, lambda tf, x, name=name: getattr(tf.signal, name)(x), (2, 3, 4))
for length in (4, 5):
    c(f"signal.rfft2d:{length}", lambda tf, x: abs(tf.signal.rfft2d(x)) ** 2, U(-1, 1, 2, 3, length), tol=2e-4)
    on_complex(f"signal.irfft:{length}", lambda tf, x, n=length: tf.signal.irfft(x, [n]), (2, 3))
c("signal.rfft:cropped", lambda tf, x: abs(tf.signal.rfft(x, [4])), F(2, 7), g=0)
c("signal.irfft2d", lambda tf, x: tf.signal.irfft2d(tf.signal.rfft2d(x), [3, 5]), F(3, 5))
c("signal.shift", lambda tf, x: [tf.signal.fftshift(x), tf.signal.ifftshift(x, axes=-1)], F(4, 5))
for kind in (1, 2, 3, 4):
    op(f"signal.dct:{kind}", F(2, 5), type=kind)
    op(f"signal.idct:{kind}", F(2, 6), type=kind, norm="ortho" if kind > 1 else None)
op("signal.dct:padded", F(5), n=7)
op("signal.frame:axis", F(7, 2), frame_length=3, frame_step=2, axis=0, pad_end=True, pad_value=5)
op("signal.frame:too_short", F(2), frame_length=5, frame_step=2, g=0)
op("signal.overlap_and_add", F(2, 3, 5), frame_step=2)
c(
    "signal.windows",
    lambda tf: [
        w(n, periodic=p)
        for w in (tf.signal.hann_window, tf.signal.hamming_window)
        for n in (1, 6, 7)
        for p in (True, False)
    ],
)
c("signal.stft:odd", lambda tf, x: tf.signal.stft(x, 6, 4, pad_end=True), F(2, 13))
c(
    "signal.inverse_stft",
    lambda tf, x: tf.signal.inverse_stft(tf.signal.stft(x, 6, 2), 6, 2, window_fn=tf.signal.inverse_stft_window_fn(2)),
    F(16),
)
c("signal.mel", lambda tf: tf.signal.linear_to_mel_weight_matrix(5, 17, 16000, 80.0, 7600.0))
op("signal.mfccs_from_log_mel_spectrograms", F(2, 6))

# Images
RGB, BYTES = U(0, 1, 2, 4, 5, 3), I(0, 256, 4, 5, 3, dtype="uint8")
for method in ("bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
    # TensorFlow's plain bicubic filter is a table of 1024 steps.
    op("image.resize:" + method, F(7, 4, 1), size=[3, 9], method=method, tol=2e-3 if method == "bicubic" else None)
    op("image.resize:antialias_" + method, F(1, 9, 4, 1), size=[4, 5], method=method, antialias=True)
op("image.resize:aspect", F(4, 6, 1), size=[5, 5], preserve_aspect_ratio=True)
op("image.resize:tensor_size", D(1, 3, 3, 1), A([2, 5]), g=0)
op("image.resize_with_pad", RGB, target_height=7, target_width=4)
op("image.resize_with_crop_or_pad", RGB, target_height=7, target_width=2)
op("image.central_crop", F(7, 8, 1), central_fraction=0.5)
op("image.pad_to_bounding_box", BYTES, offset_height=1, offset_width=0, target_height=6, target_width=7)
op("image.crop_to_bounding_box", RGB, A(1), A(2), target_height=2, target_width=3)
c("image.rot90", lambda tf, x, k: [tf.image.rot90(x, n) for n in (0, 1, 2, -1, k, k + 1)], F(2, 3, 1), A(2))
op("image.extract_patches", IMAGE, sizes=[1, 2, 3, 1], strides=[1, 2, 2, 1], rates=[1, 2, 1, 1], padding="SAME")
for name in [
    "flip_up_down",
    "transpose",
    "rgb_to_grayscale",
    "rgb_to_hsv",
    "hsv_to_rgb",
    "rgb_to_yuv",
    "yuv_to_rgb",
    "per_image_standardization",
    "total_variation",
    "image_gradients",
    "sobel_edges",
]:
    op("image." + name, RGB, g=name != "hsv_to_rgb")  # TensorFlow lacks that gradient.
op("image.rgb_to_grayscale:bytes", BYTES)
op("image.per_image_standardization:bytes", BYTES)
op("image.grayscale_to_rgb", F(2, 2, 1))
c(
    "image.convert_image_dtype:integers",
    lambda tf, x: [tf.image.convert_image_dtype(x, t) for t in (tf.int8, tf.uint8, tf.uint16, tf.int32)],
    BYTES,
)
op("image.convert_image_dtype:saturate", U(-1, 2, 9), dtype="uint8", saturate=True)
for name, amount in {"brightness": 0.2, "contrast": 1.5, "gamma": 0.6, "hue": -0.3, "saturation": 1.8}.items():
    c("image.adjust_" + name, lambda tf, x, f="adjust_" + name, a=amount: getattr(tf.image, f)(x, a), RGB)
op("image.adjust_brightness:bytes", BYTES, delta=0.2)
op("image.psnr", BYTES, BYTES, max_val=255)
op("image.ssim", RGB, RGB, max_val=1.0, filter_size=3)
op("image.ssim:map", U(0, 1, 5, 5, 2), U(0, 1, 5, 5, 2), max_val=1.0, filter_size=4, return_index_map=True)
c(
    "image.non_max_suppression",
    lambda tf, b, s: [tf.image.non_max_suppression(b, s, n, *t) for n, *t in [(9,), (2, 0.1), (9, 0.2, 0.0), (0,)]],
    U(0, 1, 12, 4),
    F(12),
)
op("image.non_max_suppression:no_boxes", F(0, 4), F(0), max_output_size=3)

if __name__ == "__main__":
    import tensorflow

    save(RECORDING, *record(tensorflow, CASES))
