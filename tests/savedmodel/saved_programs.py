"""Programs that between them use every form of every primitive. Each is `(tf, *tensors) -> tensors`."""

import numpy as np

from tensorgraph.primitives.host import Raise

PROGRAMS = {}
rng = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def program(*inputs, order=0, name=None, ranked=True):
    """With `order`, the program also returns its gradients up to that order."""

    def register(function):
        PROGRAMS[name or function.__name__] = differentiated(function, order), inputs, ranked
        return function

    return register


def differentiated(function, order):
    def run(tf, *xs):
        sources = [x for x in xs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            ys = differentiated(function, order - 1)(tf, *xs)
            total = sum(tf.reduce_sum(tf.sin(y)) for y in ys)
        return ys + [tf.convert_to_tensor(g) for g in tape.gradient(total, sources) if g is not None]

    return run if order else lambda tf, *xs: tf.nest.flatten(function(tf, *xs))


def convolution(name, x, w, **options):
    def convolve(tf, x, w):
        return getattr(tf.nn, f"conv{len(x.shape) - 2}d")(tf.ensure_shape(x, shape), w, **options)

    shape = (None,) * (len(x) - 1) + x[-1:]
    filters = floats(*w) / 4
    program(floats(*x), floats(), order=1, name=name)(lambda tf, x, k: convolve(tf, x, k * filters))


convolution("conv1d", (2, 9, 3), (3, 3, 2), stride=2, padding="SAME")
convolution("conv2d_padded", (2, 5, 6, 2), (3, 2, 2, 3), strides=[2, 1], padding=[[0, 0], [1, 2], [0, 1], [0, 0]])
convolution("conv2d_dilated", (1, 7, 7, 2), (2, 3, 2, 3), strides=1, padding="SAME", dilations=2)
convolution("conv2d_groups", (2, 5, 5, 4), (2, 2, 2, 6), strides=1, padding="VALID")
convolution(
    "conv3d_dilated", (1, 5, 4, 4, 2), (2, 2, 2, 2, 2), strides=[1] * 5, padding="SAME", dilations=[1, 2, 1, 1, 1]
)


@program(floats(2, 6, 5, 2), order=2)
def pools(tf, x):
    padding = [[0, 0], [1, 1], [0, 1], [0, 0]]
    return tf.nn.max_pool2d(x, 3, 2, padding), tf.nn.avg_pool2d(x, 2, 2, "SAME")


@program(floats(2, 7, 2), floats(1, 4, 4, 3, 2), order=2)
def pools_of_one_and_three_axes(tf, line, volume):
    return [pool(x, 2, 2, "SAME") for pool in (tf.nn.max_pool, tf.nn.avg_pool) for x in (line, volume)]


@program(floats(3, 1), floats(2, 3, 4), floats(4, 2), order=2)
def broadcasts_and_products(tf, a, b, c):
    return (a * b) @ c, tf.matmul(b, b, transpose_a=True), tf.nn.log_softmax(b), tf.math.cumprod(b, 1)


@program(floats(6, 4), np.int32(-2), np.int32(9), order=1)
def slices(tf, x, k, far):
    return (x[k:], x[::k, 1], x[4:0:-3], x[far:], x[far:, ::2], x[k:far:-1], x[k], tf.pad(x, [[far, 0], [1, 2]]))


@program(floats(3, 4), np.array([[3, 0], [3, 1]], "int16"), floats(2, 4), order=1)
def gathers_and_scatters(tf, x, indices, rows):
    scatters = [tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_max, tf.tensor_scatter_nd_min]
    product = tf.math.unsorted_segment_prod(x, [1, 0, 1], 3)
    return tf.gather(x, indices, axis=1), product, [scatter(x, [[2], [0]], rows) for scatter in scatters]


@program(np.array([2, np.nan, -0.0, np.inf, 0, -np.inf, -3, 2], "float32"), np.array([3, -128, 3, 127], "int8"))
def sorts(tf, x, n):
    return [tf.argsort(y, direction=way, stable=True) for y in (x, n) for way in ("ASCENDING", "DESCENDING")]


for dtype in ("int8", "int16", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float64"):

    @program(np.array([[5, 2], [3, 7]], dtype), name=f"arithmetic_{dtype}")
    def arithmetic(tf, x):
        y = tf.transpose(x)
        parts = [x + y, x * y, x // y, x % y, abs(x), tf.maximum(x, y), tf.nn.relu(x), x == y, x < y, x @ y]
        return (parts, tf.reduce_sum(x), tf.reduce_max(x), tf.argmin(x), tf.cumsum(x), tf.where(x > y, x, y), x**2)


@program(floats(2, 3, 3) + 1j * floats(2, 3, 3))
def complex_numbers(tf, z):
    product = tf.matmul(z, z, transpose_a=True)
    return product, abs(z), tf.cast(z, tf.float64), tf.math.conj(z), tf.signal.ifft2d(z), tf.linalg.svd(z)[0]


@program(floats(4, 3), np.int32(3), order=1)
def loop_with_branch_and_array(tf, x, n):
    def step(i, h, rows):
        h = tf.cond(i % 2 == 0, lambda: tf.tanh(h * x[i]), lambda: h + x[i])
        return i + 1, h, rows.write(i, h)

    _, h, rows = tf.while_loop(lambda i, *_: i < n, step, (0, x[0], tf.TensorArray(tf.float32, n + 1)))
    return h, rows.stack(), rows.read(1) * rows.read(0)


@program(floats(3, 2), order=2)
def nested_loops(tf, x):
    return tf.scan(lambda h, row: tf.foldl(lambda a, b: tf.sin(a * b), row, h), x, 1.0)


@program(floats(3), order=2)
def second_order_loop(tf, x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y) * x), (0, x))[1]


@program(np.int32(3))
def growing_shapes(tf, n):
    shapes = [tf.TensorShape([None])]
    grown = tf.while_loop(lambda x: tf.size(x) < 9, lambda x: [tf.concat([x, x + n], 0)], [n[None]], shapes)
    unwritten = tf.TensorArray(tf.int32, n, element_shape=[2])
    return grown, unwritten.stack(), unwritten.read(1), tf.where(tf.range(n) != 1)


@program(np.array([7, 11], "int32"))
def random_numbers(tf, seed):
    uniform = tf.random.stateless_uniform
    return uniform([5], seed), uniform([3], seed, 0, 9, tf.int64), tf.random.stateless_normal([2, 3], seed)


@program(floats(2, 3), ranked=False)
def unknown_rank(tf, x):
    return tf.reduce_sum(x * 2), tf.reduce_mean(x, -1), tf.shape(x), tf.nn.softmax(x), tf.transpose(x)


@program(np.array([b" Ab,c ", "é1".encode()], object), floats(2))
def text(tf, words, x):
    s = tf.strings
    return [
        [s.length(words, "UTF8_CHAR"), s.lower(words), s.upper(words), s.strip(words), s.substr(words, 0, 2)],
        [s.regex_replace(words, "[a-c]", "_"), s.regex_full_match(words, ".1"), s.join([words, words], "-")],
        [s.as_string(x, 2), s.to_number(s.as_string(x)), s.to_hash_bucket_fast(words, 99), words + "!"],
        [s.reduce_join(words, separator="+"), s.split(words[0], ","), s.format("{} {{}}", x, placeholder="{{}}")],
        [s.unicode_decode(words[1], "UTF-8"), s.unicode_split(words[1], "UTF-8"), tf.gather(words, [1, 1])],
        s.bytes_split(words[1]),
    ]


EXAMPLE = b"\n\x0c\n\n\n\x01a\x12\x05\x1a\x03\n\x01\x03"  # {"a": [3]}


@program(np.array([EXAMPLE] * 2, object), np.array([b"1,x", b",yz"], object))
def parsing(tf, examples, lines):
    features = {"a": tf.io.FixedLenFeature([], tf.int64), "b": tf.io.FixedLenFeature([2], tf.float32, [1.0, 2.0])}
    return [
        tf.io.parse_example(examples, features),
        tf.io.decode_csv(lines, [[5], [""]]),
        [tf.io.decode_raw(lines, tf.uint8), tf.io.decode_raw(lines, tf.int16, fixed_length=4)],
        tf.io.decode_base64(tf.io.encode_base64(lines)),
        tf.io.parse_tensor(tf.io.serialize_tensor(lines), tf.string),
    ]


@program(np.array([[0.3, 0.8], [0.6, 0.1]], "float32"), np.array([5, 12], "int32"))
def elementwise(tf, x, n):
    names = "expm1 log1p sigmoid tan asin acos atan sinh cosh asinh atanh erf erfc lgamma floor rint sqrt exp log"
    bits = tf.bitwise
    return [
        [getattr(tf.math, name)(x) for name in names.split()],
        [tf.acosh(x + 1), tf.atan2(x, 1 - x), tf.math.imag(tf.complex(x, -x)), tf.stop_gradient(x)],
        [op(n, 3) for op in (bits.bitwise_or, bits.bitwise_xor, bits.left_shift, bits.right_shift)],
        [bits.invert(n), tf.math.cumulative_logsumexp(x), tf.sin(x) % 0.25],
    ]


@program(floats(3, 3), floats(3, 2))
def factorizations(tf, x, b):
    linalg, a = tf.linalg, x @ tf.transpose(x) + tf.eye(3)
    return [
        [linalg.cholesky(a), linalg.solve(a, b), linalg.triangular_solve(a, b), linalg.slogdet(x), linalg.lu(x)],
        [abs(linalg.qr(x)[1]), linalg.eigvalsh(a), tf.sort(abs(linalg.eigvals(x)))],
        tf.signal.irfft(tf.signal.rfft(b)),
    ]


@program(floats(2), np.array([b"b", b"?", b"b"], object))
def state_and_reports(tf, x, words):
    """Each call leaves the state as it found it."""
    if not STATE:
        with tf.init_scope():
            entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [5, 7])
            STATE.update(fixed=tf.lookup.StaticHashTable(entries, -1), v=tf.Variable([0.0, 0.0]))
            STATE.update(open=tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0]))
            STATE.update(dice=tf.random.Generator.from_seed(1), file=tf.saved_model.Asset(__file__))
    fixed, changing = STATE["fixed"], STATE["open"]
    changing.insert(words[:1], x[None])
    found = [fixed.lookup(words), fixed.size(), changing.lookup(words), changing.export(), STATE["v"].assign(x) + 1]
    changing.remove(words)
    STATE["dice"].reset_from_seed(1)
    tf.debugging.assert_less(x, 9.0)
    tf.print("", end="")
    tf.cond(x[0] > 9, Raise(KeyError("large")), list)
    steps = {"a": tf.io.FixedLenSequenceFeature([], tf.int64)}
    return [
        [found, changing.size(), STATE["dice"].uniform([2]), tf.unique(words)],
        tf.custom_gradient(lambda y: (y + 1, lambda dy: dy * y))(x),
        tf.io.parse_single_sequence_example(tf.strings.substr(words[0], 0, 0) + SEQUENCE, None, steps)[1]["a"],
        tf.strings.substr(tf.io.read_file(STATE["file"]), 0, 20),
    ]


STATE = {}
SEQUENCE = b"\x12\x0e\n\x0c\n\x01a\x12\x07\n\x05\x1a\x03\n\x01\x03"  # The list {"a": [[3]]}
